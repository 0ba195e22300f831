// A kernel's machine code, with the functions that it can call and what ties both to the source.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/ids.h"
#include "sass/instruction.h"

namespace cudarr {

struct Function {
  std::string symbol;  // Mangled, without the "$kernel$" of a callee that was cloned into its kernel.
  InstructionIndex first;
  uint32_t count = 0;

  bool operator==(const Function&) const = default;
};

// A source line, and through `caller` the stack of calls that were inlined to reach it.
struct SourceLocation {
  uint32_t file = 0;  // Into Code::files.
  uint32_t line = 0;
  std::string inlined;             // The inlined function that holds the line, mangled; empty if none or unknown.
  std::optional<uint32_t> caller;  // Into Code::locations, always a lower index: where that function was called.

  bool operator==(const SourceLocation&) const = default;
};

struct CodeFile {
  std::string path;   // In a trace, relative to the working directory where it can be; names a SourceFile.
  uint64_t size = 0;  // As the compiler saw it; 0 if it did not say.
  uint64_t modified = 0;

  bool operator==(const CodeFile&) const = default;
};

// Where a function has put a register of its caller.
struct SavedRegister {
  Register reg;
  int32_t offset = 0;  // In local memory, from the frame's base.

  bool operator==(const SavedRegister&) const = default;
};

// How to find the caller, before each instruction from `first` up to the next rule's.
struct UnwindRule {
  InstructionIndex first;
  Register frame_register;  // The frame's base (the caller's stack pointer) is this register plus `frame_offset`.
  int32_t frame_offset = 0;
  // The return address is `return_base` plus the caller's value of this register (a pair if `wide_return`), which is
  // in `saved` or still in the register. Absent in a kernel, and where the compiler left no rule.
  std::optional<Register> return_register;
  bool wide_return = false;
  DeviceAddress return_base;
  std::vector<SavedRegister> saved;

  bool operator==(const UnwindRule&) const = default;
};

struct Code {
  std::string architecture;               // "sm_90"
  std::vector<Instruction> instructions;  // In order of address.
  InstructionIndex entry;
  std::vector<Function> functions;  // In order of address; together they cover every instruction.
  std::vector<CodeFile> files;
  std::vector<SourceLocation> locations;
  std::vector<UnwindRule> unwind;  // In order of `first`.
  Bytes debug_image;               // The relocated ELF if it describes variables (-G); otherwise empty.

  const Instruction& operator[](InstructionIndex index) const { return instructions[index.value]; }
  std::optional<InstructionIndex> find(DeviceAddress address) const;
  bool operator==(const Code&) const = default;
};

struct Parameter {
  uint32_t offset = 0;  // From the first parameter.
  uint32_t size = 0;

  bool operator==(const Parameter&) const = default;
};

// What a kernel needs in order to run.
struct KernelLayout {
  uint32_t registers = 0;       // For each thread, as declared.
  uint32_t parameter_base = 0;  // Where the parameters begin in constant bank 0.
  std::vector<Parameter> parameters;
  uint32_t static_shared = 0;  // Bytes, with those that the driver reserves at the start.

  bool operator==(const KernelLayout&) const = default;
};

}  // namespace cudarr
