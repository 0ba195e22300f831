// Making values, taking them apart, and C's conversions and operators on them. Operands must have been read from memory
// already. What is computed from an unknown value is unknown for the same reason, and still has the right type.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "common/result.h"
#include "replayer/expression/type.h"
#include "replayer/expression/value.h"

namespace cudarr {

// What follows a backslash in C, and the character that each denotes.
inline constexpr std::string_view kEscapeLetters = "abtnvfr\\'\"";
inline constexpr std::string_view kEscapedCharacters = "\a\b\t\n\v\f\r\\'\"";

inline constexpr uint64_t kMaxValueBytes = uint64_t{1} << 18;  // More than a block's shared memory.

Value make_value(const Type* type, Bytes bytes);
Value make_number(const Type* type, Number number);  // Converted to that scalar type.
Value make_bool(bool truth);
Value make_absent(const Type* type, Absence absence, std::string reason = {});
inline Value make_absent_like(const Type* type, const Value& cause) {
  return make_absent(type, cause.absence, cause.reason);
}
// An object in memory that has not been read yet.
Value make_unread(const Type* type, MemoryLocation location, unsigned bank = 0);
inline bool is_unread(const Value& value) { return value.memory && value.is_complete() && value.bytes.empty(); }

// Sets `absence` and `reason` if a byte other than padding is not known, and clears them if not.
void update_absence(Value& value, Absence absence, const std::string& reason);
// A member or an element, which is unread if its aggregate is.
Value get_subobject(const Value& aggregate, const Member& part);
Value get_member(Value aggregate, std::span<const Member* const> path);
// Turns the bytes that hold a bit-field into its value.
void extract_bit_field(Value& value);

uint64_t get_integer_bits(const Value& value);  // Its first 8 bytes, with the sign extended if the type has one.
double get_float_value(const Value& value);

Result<Value> convert(const Value& value, const Type* type);                               // Between scalars.
const Type* get_common_type(const Type& left, const Type& right);                          // Of two arithmetic types.
Result<Value> apply_unary_operator(std::string_view operator_text, const Value& operand);  // + - ~ !
Result<Value> apply_binary_operator(std::string_view operator_text, const Value& left,
                                    const Value& right);  // All but && || @.

}  // namespace cudarr
