#include <algorithm>
#include <bit>
#include <cmath>
#include <ranges>

#include "replayer/expression/arithmetic.h"
#include "replayer/expression/printer.h"

namespace cudarr {
namespace {

uint64_t truncate_bits(uint64_t bits, uint64_t size) {
  return size >= 8 ? bits : bits & ((uint64_t{1} << (8 * size)) - 1);
}

std::string format_float_value(const Value& value) {
  const unsigned fraction_bits = value.type->strip_qualifiers().fraction_bits;
  const double number = get_float_value(value);
  if (std::isnan(number)) {
    const uint64_t bits = get_integer_bits(value);
    const bool negative = (bits >> ((8 * value.type->size) - 1) & 1) != 0;
    return format_text("{}nan({:#x})", negative ? "-" : "", bits & ((uint64_t{1} << fraction_bits) - 1));
  }
  // Enough digits to distinguish all values of the type: 17, 9, 5 and 4.
  const int digits = 1 + static_cast<int>(std::ceil((fraction_bits + 1) * std::log10(2)));
  return format_text("{:.{}g}", number, digits);
}

// All digits in base 2 or 16.
std::string format_digits(const Value& value, bool binary, bool padded) {
  std::string digits;
  for (const uint8_t byte : value.bytes | std::views::reverse)
    digits += binary ? format_text("{:08b}", byte) : format_text("{:02x}", byte);
  if (!padded) digits.erase(0, std::min(digits.find_first_not_of('0'), digits.size() - 1));
  return binary ? digits : "0x" + digits;
}

std::string format_decimal_value(const Value& value, bool is_signed) {
  __extension__ unsigned __int128 number = 0;
  const bool negative = is_signed && value.bytes.back() >= 0x80;
  for (const uint8_t byte : value.bytes | std::views::reverse)
    number = number << 8 | static_cast<uint8_t>(negative ? ~byte : byte);
  number += negative ? 1 : 0;
  std::string digits;
  for (; number != 0 || digits.empty(); number /= 10)
    digits.insert(digits.begin(), static_cast<char>('0' + (number % 10)));
  return negative ? "-" + digits : digits;
}

std::string format_character(uint8_t code, bool is_signed) {
  return format_text("{} '{}'", is_signed ? static_cast<int8_t>(code) : static_cast<int>(code),
                     escape_character(code, '\''));
}

std::string format_enum(const Value& value) {
  const Type& type = value.type->strip_qualifiers();
  uint64_t bits = truncate_bits(get_integer_bits(value), type.size);
  for (const Enumerator& enumerator : type.enumerators)
    if (truncate_bits(enumerator.value, type.size) == bits) return enumerator.name;
  const bool flags = std::ranges::all_of(type.enumerators, [](const Enumerator& enumerator) {
    return enumerator.value >= 0 && std::popcount(static_cast<uint64_t>(enumerator.value)) <= 1;
  });
  if (!flags || bits == 0 || type.enumerators.empty()) return format_decimal_value(value, type.is_signed);
  std::string names;
  for (const Enumerator& enumerator : type.enumerators) {
    if ((bits & enumerator.value) != 0) names += " | " + enumerator.name;
    bits &= ~static_cast<uint64_t>(enumerator.value);
  }
  if (bits != 0) names += format_text(" | unknown: {:#x}", bits);
  return format_text("({})", names.substr(3));
}

std::string format_by_type(const Value& value) {
  const Type& type = value.type->strip_qualifiers();
  if (type.kind == TypeKind::kFloat) return format_float_value(value);
  if (type.kind == TypeKind::kEnum) return format_enum(value);
  if (type.kind == TypeKind::kChar) return format_character(value.bytes[0], type.is_signed);
  if (type.kind == TypeKind::kBool && get_integer_bits(value) <= 1) return value.bytes[0] != 0 ? "true" : "false";
  // An argument of 64 unknown bits is most often an address.
  if (type.kind == TypeKind::kPointer || (type.untyped && type.size == 8)) return format_digits(value, false, false);
  return format_decimal_value(value, type.is_signed);
}

// Untyped bits are reinterpreted as a floating-point value. A typed number is shown unchanged.
std::string format_as_float(const Value& value) {
  const Type& type = value.type->strip_qualifiers();
  if (type.kind == TypeKind::kFloat) return format_float_value(value);
  if (!type.untyped || type.size == 1) return format_decimal_value(value, type.is_signed);
  return format_float_value(make_value(get_builtin(type.size == 8   ? "double"
                                                   : type.size == 4 ? "float"
                                                                    : "__half"),
                                       value.bytes));
}

}  // namespace

std::string escape_character(uint8_t character, char quote) {
  const auto plain = static_cast<char>(character);
  const size_t known = kEscapedCharacters.find(plain);
  if (known != std::string_view::npos && (plain == quote || (plain != '\'' && plain != '"')))
    return {'\\', kEscapeLetters[known]};
  return character >= ' ' && character < 0x7f ? std::string(1, plain) : format_text("\\{:03o}", character);
}

std::string format_scalar(const Value& value, const Format& format) {
  switch (format.letter) {
    case 'x':
    case 'a':
    case 'z':
    case 't':
      return format_digits(value, format.letter == 't',
                           format.letter == 'z' || (format.padded && format.letter != 'a'));
    case 'o':
      return value.bytes.size() > 8 ? format_digits(value, false, false)
                                    : format_text("{:#o}", truncate_bits(get_integer_bits(value), value.bytes.size()));
    case 'd':
    case 'u':
      return format_decimal_value(value, format.letter == 'd');
    case 'c':
      return format_character(static_cast<uint8_t>(to_integer(value).value_or(value.bytes[0])),
                              value.type->strip_qualifiers().is_signed);
    case 'f':
      return format_as_float(value);
    default:
      return format_by_type(value);
  }
}

}  // namespace cudarr
