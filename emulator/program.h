// A kernel's code, decoded once for the emulator.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "common/ids.h"
#include "sass/code.h"

namespace cudarr::emulator {

// A routine of the driver, such as vprintf or __assertfail, and one way in which the code refers to it.
struct ExternalSymbol {
  std::string name;
  std::optional<InstructionIndex> instruction;  // A call whose target the driver fills in.
  std::optional<uint32_t> bank_offset;          // The entry of constant bank 4 that holds its address.
  std::optional<DeviceAddress> address;         // Its address on the GPU.
};

struct DecodedProgram;

// Immutable, so threads may share it.
class Program {
 public:
  // `code` must outlive the program. An instruction without semantics is not an error until a lane executes it.
  explicit Program(const Code& code, std::span<const ExternalSymbol> external_symbols = {});
  Program(Program&&) noexcept;
  Program& operator=(Program&&) noexcept;
  ~Program();

  const Code& get_code() const;
  bool is_supported(InstructionIndex index) const;  // Whether the instruction has semantics.
  const DecodedProgram& get_decoded() const { return *decoded_; }

 private:
  std::unique_ptr<DecodedProgram> decoded_;
};

}  // namespace cudarr::emulator
