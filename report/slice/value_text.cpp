#include "report/slice/value_text.h"

#include <cmath>

#include "analysis/host/host_view.h"
#include "analysis/slice/numbers.h"
#include "common/format.h"

namespace cudarr::chain {
namespace {

std::string format_real(double number, bool is_double) {
  if (std::isnan(number)) return "NaN";
  return is_double ? format_text("{}", number) : format_text("{}", static_cast<float>(number));
}

}  // namespace

std::string format_value(const TypedValue& value) {
  if (!value.number) return "?";
  if (value.allocation_offset) return format_text("offset {}", *value.allocation_offset);
  const uint64_t number = *value.number;
  if (value.bits == 1) return number != 0 ? "true" : "false";
  if (is_floating(value.type)) {
    std::string first = format_real(decode_real(value), value.bits == 64);
    if (value.type == ValueType::kFloat || number >> 16 == 0) return first;
    return format_text("({}, {})", first, format_real(decode_real(value, true), false));
  }
  if (number > 9 && (value.type == ValueType::kAddress || value.type == ValueType::kBits || looks_like_pointer(number)))
    return format_text("{:#x}", number);
  if (value.type == ValueType::kUnsigned) return std::to_string(number);
  return std::to_string(value.bits == 64 ? static_cast<int64_t>(number) : static_cast<int32_t>(number));
}

std::string format_symbol(const Symbol& symbol) {
  return symbol.is_stack_top ? "the top of the stack" : symbol.identifier;
}

std::string format_named_value(const NamedValue& named) {
  if (named.symbol.identifier.empty()) return format_value(named.value);
  return format_text("{} ({})", format_symbol(named.symbol), format_value(named.value));
}

}  // namespace cudarr::chain
