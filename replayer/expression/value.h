// What an expression evaluates to. A value may be entirely or partly unknown, and then holds the reason.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "common/result.h"
#include "schema/steps.h"

namespace cudarr {

struct Type;  // Owned by the Evaluator that made the value.

enum class Absence : uint8_t {
  kNone,
  kOptimizedOut,  // The compiler gives the variable no location at this instruction.
  kNotRecorded,   // It has a location, whose contents were not recorded.
};

// Where an object lies in memory. Shared memory is the block's and local memory the lane's, as for read_memory.
struct MemoryExtent {
  MemoryLocation location;
  uint64_t size = 0;
  unsigned bank = 0;  // Of constant memory.

  bool operator==(const MemoryExtent&) const = default;
};

struct Value {
  const Type* type = nullptr;
  Bytes bytes;                       // Little-endian, and 0 where not known.
  std::vector<bool> known;           // For each byte.
  Absence absence = Absence::kNone;  // Of the first byte that is not known. Padding does not count.
  std::string reason;                // For kNotRecorded.
  bool assumed = false;              // It depends on a MemoryValue that is assumed.

  // The value's location, in memory or in registers. A computed value has neither.
  std::optional<MemoryExtent> memory;
  uint8_t bit_offset = 0, bit_size = 0;  // Of a bit-field, within `memory`.
  std::vector<Register> registers;       // Lowest part first.

  const Type* reference = nullptr;   // The reference through which the object was named, if it was.
  std::optional<Space> points_into;  // For a pointer that holds an offset in that space, and not a generic address.
  unsigned points_into_bank = 0;

  bool is_complete() const { return absence == Absence::kNone; }
  // Whether the bytes and their known flags are equal. A watchpoint compares values with this.
  bool has_same_contents(const Value& other) const { return bytes == other.bytes && known == other.known; }
};

using Number = std::variant<int64_t, uint64_t, double>;

// Of an integer, enum, pointer or floating value. The error says that the value is of another kind, or why it is
// unknown.
Result<Number> to_number(const Value& value);
Result<int64_t> to_integer(const Value& value);  // Truncates to an integer as C does.
Result<bool> to_bool(const Value& value);

// Values that come from no expression: for convenience variables, and for the units that `x` shows.
Value make_integer_value(int64_t number);
// `bytes` holds 1, 2, 4 or 8 bytes, which are taken as a signed integer.
Value make_raw_value(Bytes bytes);

std::string format_type_name(const Value& value);  // "const float *"

}  // namespace cudarr
