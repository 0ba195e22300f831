#include "replayer/expression/value.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "replayer/expression/arithmetic.h"

namespace cudarr {
namespace {

uint64_t extend_to_64_bits(uint64_t bits, unsigned width, bool is_signed) {
  if (width == 0 || width >= 64) return bits;
  const unsigned shift = 64 - width;
  return is_signed ? static_cast<uint64_t>(static_cast<int64_t>(bits << shift) >> shift) : bits << shift >> shift;
}

Bytes to_little_endian(uint64_t bits, uint64_t size) {
  Bytes bytes(size, static_cast<int64_t>(bits) < 0 ? 0xff : 0);
  std::copy_n(reinterpret_cast<const uint8_t*>(&bits), std::min<uint64_t>(size, sizeof(bits)), bytes.begin());
  return bytes;
}

uint64_t encode_float(double number, const Type& type) {
  if (type.size == 8) return std::bit_cast<uint64_t>(number);
  if (type.fraction_bits == get_builtin("__half")->fraction_bits)
    return std::bit_cast<uint16_t>(static_cast<_Float16>(number));
  const auto bits = std::bit_cast<uint32_t>(static_cast<float>(number));
  if (type.size == 4) return bits;
  return std::isnan(number) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;  // To nearest, and a tie to even.
}

// As the GPU does it: the nearest value that the type has, and 0 for a NaN.
uint64_t saturate_to_integer(double number, const Type& type) {
  const int width = static_cast<int>(8 * std::clamp<uint64_t>(type.size, 4, 8)) - (type.is_signed ? 1 : 0);
  const double limit = std::ldexp(1, width);
  if (number >= limit) return UINT64_MAX >> (64 - width);
  if (std::isnan(number) || (number < 0 && !type.is_signed)) return 0;
  return number < 0 ? static_cast<int64_t>(std::max(number, -limit)) : static_cast<uint64_t>(number);
}

// Whether all the bytes that matter of an object at `offset` are known.
bool are_bytes_known(const Value& value, const Type& type, uint64_t offset, uint64_t size, unsigned depth,
                     size_t& budget) {
  constexpr unsigned kMaxDepth = 50;
  if (offset > value.known.size() || size > value.known.size() - offset) return false;
  const auto first = value.known.begin() + offset;
  if (std::find(first, first + size, false) == first + size) return true;
  if (depth == kMaxDepth || budget == 0) return false;
  --budget;
  if (type.is_record())
    return std::ranges::all_of(type.strip_qualifiers().members, [&](const Member& member) {
      return are_bytes_known(value, *member.type, offset + member.offset, member.size(), depth + 1, budget);
    });
  if (!type.is(TypeKind::kArray)) return false;
  const Type& element = *type.strip_qualifiers().target;
  for (uint64_t at = 0; at < size; at += element.size)
    if (!are_bytes_known(value, element, offset + at, element.size, depth + 1, budget)) return false;
  return true;
}

}  // namespace

Value make_value(const Type* type, Bytes bytes) {
  const size_t size = bytes.size();
  return {.type = type, .bytes = std::move(bytes), .known = std::vector<bool>(size, true)};
}

Value make_number(const Type* type, Number number) {
  const double real = std::visit([](auto exact) { return static_cast<double>(exact); }, number);
  uint64_t bits = 0;
  if (type->is(TypeKind::kFloat)) {
    bits = encode_float(real, type->strip_qualifiers());
  } else if (type->is(TypeKind::kBool)) {
    bits = real != 0 ? 1 : 0;
  } else if (std::holds_alternative<double>(number)) {
    bits = saturate_to_integer(real, type->strip_qualifiers());
  } else {
    bits = std::holds_alternative<int64_t>(number) ? std::get<int64_t>(number) : std::get<uint64_t>(number);
  }
  return make_value(type, to_little_endian(bits, type->size));
}

Value make_bool(bool truth) { return make_value(get_builtin("bool"), {truth}); }

Value make_absent(const Type* type, Absence absence, std::string reason) {
  const uint64_t size = type->size <= kMaxValueBytes ? type->size : 0;
  return {.type = type,
          .bytes = Bytes(size),
          .known = std::vector<bool>(size),
          .absence = absence,
          .reason = std::move(reason)};
}

Value make_unread(const Type* type, MemoryLocation location, unsigned bank) {
  return {.type = type, .memory = MemoryExtent{location, type->size, bank}};
}

void update_absence(Value& value, Absence absence, const std::string& reason) {
  size_t budget = kMaxValueBytes;
  const bool is_complete = are_bytes_known(value, *value.type, 0, value.bytes.size(), 0, budget);
  value.absence = is_complete ? Absence::kNone : absence;
  value.reason = is_complete ? "" : reason;
}

void extract_bit_field(Value& value) {
  if (value.bit_size == 0) return;
  __extension__ unsigned __int128 word = 0;
  std::copy_n(value.bytes.begin(), std::min(value.bytes.size(), sizeof(word)), reinterpret_cast<uint8_t*>(&word));
  const uint64_t bits = extend_to_64_bits(static_cast<uint64_t>(word >> value.bit_offset), value.bit_size,
                                          value.type->strip_qualifiers().is_signed);
  value.bytes = to_little_endian(value.is_complete() ? bits : 0, value.type->size);
  value.known.assign(value.type->size, value.is_complete());
}

Value get_subobject(const Value& aggregate, const Member& part) {
  Value value{.type = part.type, .assumed = aggregate.assumed};
  const uint64_t size = part.size();
  const bool inside = part.offset <= aggregate.bytes.size() && size <= aggregate.bytes.size() - part.offset;
  if (!inside && !aggregate.memory)
    return aggregate.is_complete() ? make_absent(part.type, Absence::kNotRecorded, "it lies outside the object")
                                   : make_absent_like(part.type, aggregate);
  if (aggregate.memory) {
    value.memory = aggregate.memory;
    value.memory->location.address = aggregate.memory->location.address + part.offset;
    value.memory->size = size;
  }
  value.bit_offset = part.bit_offset;
  value.bit_size = part.bit_size;
  if (!inside) return value;
  value.bytes.assign(aggregate.bytes.begin() + part.offset, aggregate.bytes.begin() + part.offset + size);
  value.known.assign(aggregate.known.begin() + part.offset, aggregate.known.begin() + part.offset + size);
  update_absence(value, aggregate.is_complete() ? Absence::kNotRecorded : aggregate.absence, aggregate.reason);
  extract_bit_field(value);
  return value;
}

Value get_member(Value aggregate, std::span<const Member* const> path) {
  for (const Member* member : path) aggregate = get_subobject(aggregate, *member);
  return aggregate;
}

uint64_t get_integer_bits(const Value& value) {
  uint64_t bits = 0;
  std::copy_n(value.bytes.begin(), std::min(value.bytes.size(), sizeof(bits)), reinterpret_cast<uint8_t*>(&bits));
  return extend_to_64_bits(bits, 8 * std::min(value.bytes.size(), sizeof(bits)),
                           value.type->strip_qualifiers().is_signed);
}

double get_float_value(const Value& value) {
  const Type& type = value.type->strip_qualifiers();
  const uint64_t bits = get_integer_bits(value);
  if (type.size == 8) return std::bit_cast<double>(bits);
  if (type.fraction_bits == get_builtin("__half")->fraction_bits)
    return static_cast<double>(std::bit_cast<_Float16>(static_cast<uint16_t>(bits)));
  return std::bit_cast<float>(static_cast<uint32_t>(type.size == 4 ? bits : bits << 16));
}

Result<Number> to_number(const Value& value) {
  if (!value.type->is_scalar()) return fail("A value of type {} is not a number.", format_type_name(*value.type));
  if (value.type->size > sizeof(uint64_t)) return fail("Numbers of more than 64 bits can only be shown.");
  if (value.absence == Absence::kOptimizedOut) return fail("The value has been optimized out.");
  if (!value.is_complete()) return fail("The value was not recorded: {}.", value.reason);
  if (value.type->is(TypeKind::kFloat)) return get_float_value(value);
  if (value.type->strip_qualifiers().is_signed) return static_cast<int64_t>(get_integer_bits(value));
  return get_integer_bits(value);
}

Result<int64_t> to_integer(const Value& value) {
  CUDARR_TRY(number, to_number(value));
  return static_cast<int64_t>(get_integer_bits(make_number(get_builtin("long"), number)));
}

Result<bool> to_bool(const Value& value) {
  CUDARR_TRY(number, to_number(value));
  return std::visit([](auto exact) { return exact != 0; }, number);
}

Value make_integer_value(int64_t number) {
  return make_number(get_builtin_integer(std::in_range<int32_t>(number) ? 4 : 8, true), number);
}

Value make_raw_value(Bytes bytes) {
  const Type* type = get_untyped_bits(bytes.size());
  return make_value(type, std::move(bytes));
}

}  // namespace cudarr
