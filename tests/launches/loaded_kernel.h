// Does for the emulator what the driver does when it loads a cubin.
#pragma once

#include <functional>
#include <map>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "cubin/module.h"
#include "emulator/launch.h"
#include "emulator/program.h"
#include "tests/launches/capture.h"

namespace cudarr::test {

// Stands for the address at which the driver loads a module. No allocation is near it.
inline constexpr DeviceAddress kModuleBase(0x6000'0000'0000);

struct LoadedVariable {
  uint64_t address = 0;  // In global memory; or the offset in kVariableBank, if `is_constant`.
  bool is_constant = false;
  Bytes initial_bytes;                    // Relocated.
  std::vector<uint64_t> pointer_offsets;  // Of the 64-bit words in `initial_bytes` that hold addresses of functions.
};

struct LoadedKernel {
  KernelImage image;  // Decoded.
  std::vector<ConstantBank> banks;
  std::map<std::string, LoadedVariable> variables;  // Of the module, by symbol.

  emulator::Program create_program() const;
  // Without the values that the host has stored in __constant__ variables.
  emulator::Launch create_launch(const LaunchShape& shape, const Bytes& parameters) const;
};

// The kernels of `cubin` that `symbols` names, by symbol. `variables` get the addresses that they had on the GPU; the
// code and the other variables get addresses that no allocation has. This runs nvdisasm once.
Result<std::map<std::string, LoadedKernel>> load_kernels(const Bytes& cubin, const std::set<std::string>& symbols,
                                                         std::span<const CapturedVariable> variables);

// The variables of `cubin` in global and constant memory, by symbol, without addresses.
Result<std::map<std::string, LoadedVariable>> list_variables(const Bytes& cubin);

// Calls `visit` for each launch, module by module.
Result<> for_each_launch(Capture& capture, const std::function<void(const LoadedKernel&, CapturedLaunch&)>& visit);

// Makes `capture` compress better: zeros its debug sections and the kernels that it does not launch.
Result<> clear_unused_code(Capture& capture);

}  // namespace cudarr::test
