// An entry in the table of opcodes, which is in opcodes.cpp.
#pragma once

#include <optional>
#include <string_view>

#include "sass/decode/operand_widths.h"
#include "sass/instruction.h"

namespace cudarr::sass {

// The execution unit of an instruction, which determines when its results are ready.
enum class Unit : uint8_t { kArithmetic, kDouble, kSlow, kMatrix, kScoreboard, kWarpgroup };

// What an opcode does at one of its [address] operands.
struct MemoryUse {
  Space space = Space::kGlobal;
  AccessKind kind = AccessKind::kRead;
  enum Extent : uint8_t {
    kRegisters,      // get_data_size bytes for each lane, which pass through its registers.
    kDirect,         // get_data_size bytes for each lane, which do not.
    kRows,           // A lane names a row of a matrix that is distributed over the warp.
    kBarrier,        // An mbarrier object.
    kUnknownExtent,  // The operand does not give the address or the extent.
  } extent = kRegisters;
};

// The number that ends a control instruction.
enum class Label : uint8_t {
  kNone,
  kTarget,   // A code address, or with a register before it, what that register is relative to.
  kAddress,  // A code address, as a value.
};

struct Opcode {
  std::string_view names;  // Of all opcodes that this entry describes, with spaces between them.
  // The operands at the start that are written: R for data and P for a predicate, in lower case if it may be missing.
  std::string_view results;
  WidthRule* widths = nullptr;
  Unit unit = Unit::kArithmetic;
  std::array<std::optional<MemoryUse>, 2> memory;  // For each [address] operand; one without is not an access.
  Flow flow = Flow::kNext;
  Label label = Label::kNone;
};

const Opcode* find_opcode(std::string_view name);

}  // namespace cudarr::sass
