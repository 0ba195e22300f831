// Runs nvdisasm, and decodes what it prints.
#pragma once

#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "common/result.h"
#include "sass/code.h"

namespace cudarr {

// The package directories of the Python installations in the environment. Running Python to list them would take longer
// than disassembling.
std::vector<std::filesystem::path> find_python_package_directories();

class Disassembler {
 public:
  // Looks on the path, in the CUDA toolkit, in Triton's package, and beside this program. The error says how to get it.
  static Result<Disassembler> find();
  explicit Disassembler(std::filesystem::path program) : program_(std::move(program)) {}
  const std::filesystem::path& program() const { return program_; }

  // The text of each instruction, with branch targets as offsets from the first. Fails on an invalid encoding.
  Result<std::vector<std::string>> disassemble(std::string_view architecture,
                                               std::span<const uint8_t> machine_code) const;

  // Fills in code.instructions from their machine code, with one run of nvdisasm.
  Result<> decode(Code& code, std::span<const uint8_t> machine_code) const;

  // Decodes several jobs of one architecture, with one run of nvdisasm.
  struct Job {
    Code& code;
    std::span<const uint8_t> machine_code;
  };
  Result<> decode(std::span<const Job> jobs) const;

  // Decodes `jobs`, with `list` as the disassembler.
  using DisassembleFunction =
      std::function<Result<std::vector<std::string>>(std::string_view, std::span<const uint8_t>)>;
  static Result<> decode(std::span<const Job> jobs, const DisassembleFunction& list);

 private:
  std::filesystem::path program_;
};

}  // namespace cudarr
