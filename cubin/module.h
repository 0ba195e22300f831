// A CUDA ELF image.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/result.h"
#include "sass/code.h"
#include "sass/target/abi.h"

namespace cudarr {

// An instruction that the driver completes with an address that is not in the module, such as that of malloc.
struct UnresolvedSymbol {
  InstructionIndex instruction;
  std::string symbol;
};

// An entry of constant bank 4 that the driver fills with the address of one of its routines.
struct UnresolvedBankEntry {
  uint32_t offset = 0;
  std::string symbol;
};

// A kernel as the module holds it. Its instructions have addresses, functions and source locations but are not yet
// decoded, except that an indirect branch has its `targets`.
struct KernelImage {
  Code code;
  Bytes machine_code;  // kInstructionBytes for each of code.instructions.
  KernelLayout layout;
  std::vector<UnresolvedSymbol> unresolved;  // They have 0 for the address: the true machine code is only on the GPU.
  std::string ptx;  // The text of code.files[0], if the kernel has no lines but those of its PTX.
  uint64_t omitted_instruction_count = 0;  // Instructions that it may call, but that exceeded ReachLimits.
  Dim3 required_block;                     // The only block size with which it runs; zeros if it has none.
  Dim3 required_cluster{1, 1, 1};          // The only cluster size with which it runs; ones if it has none.
  Dim3 grid_scale{1, 1, 1};                // Its cluster size, if the grid of a launch counts clusters.
  // The driver's routines that it calls by name, such as malloc. A name may be repeated.
  std::vector<std::string> external_callees;
  std::vector<UnresolvedBankEntry> unresolved_bank_entries;  // Of the whole module.
};

// A call through a pointer may go to any function of the module. In NCCL's that is 6 million instructions.
struct ReachLimits {
  uint64_t max_instructions = 500'000;              // If such calls add more than this, none is followed,
  std::span<const DeviceAddress> called_addresses;  // except into the functions at these addresses.
};

// The initial contents of a constant bank.
struct ConstantBank {
  unsigned index = 0;
  Bytes bytes;
};

struct Variable {
  std::string symbol;
  DeviceAddress address;
  uint64_t size = 0;
};

class Module {
 public:
  // An image whose addresses the driver has filled in.
  static Result<Module> open_relocated(Bytes image);
  // A cubin as the compiler wrote it. Its sections are laid out from `base`, and relocated as the driver would.
  static Result<Module> open_cubin(Bytes image, DeviceAddress base);
  Module(Module&&) noexcept;
  Module& operator=(Module&&) noexcept;
  ~Module();

  std::string architecture() const;
  std::vector<std::string> list_kernel_symbols() const;
  std::optional<KernelLayout> find_layout(std::string_view kernel) const;
  std::optional<std::string> find_function_at(DeviceAddress address) const;  // The symbol of the section that holds it.
  std::vector<Variable> list_variables() const;                              // Those in global memory.
  // The banks of the module and of `kernel`, other than bank 0: jump tables and literals (2), __constant__ variables
  // (3), and addresses (4).
  std::vector<ConstantBank> list_constant_banks(std::string_view kernel) const;
  std::string find_string_literal(DeviceAddress address) const;  // Empty unless one begins at `address`.

  // The kernel's section, and the sections of the module's functions that it may reach.
  Result<KernelImage> extract_kernel(std::string_view symbol, const ReachLimits& reach = {}) const;

 private:
  struct State;
  explicit Module(std::unique_ptr<State> state);
  std::unique_ptr<State> state_;
};

}  // namespace cudarr
