#include "recorder/state/checks.h"

#include <algorithm>
#include <charconv>
#include <ranges>

namespace cudarr {
namespace {

constexpr std::pair<std::string_view, bool Checks::*> kChecks[] = {
    {"bounds", &Checks::bounds}, {"nan", &Checks::nan}, {"uninit", &Checks::uninit}, {"races", &Checks::races}};

// If `text` starts with `sign`, parses the number that follows and removes both.
template <class Number>
bool parse_prefixed_number(std::string_view& text, std::string_view sign, Number& number) {
  if (!text.starts_with(sign)) return true;
  text.remove_prefix(sign.size());
  const bool hexadecimal = text.starts_with("0x");
  const auto [end, error] =
      std::from_chars(text.data() + (hexadecimal ? 2 : 0), text.data() + text.size(), number, hexadecimal ? 16 : 10);
  text.remove_prefix(end - text.data());
  return error == std::errc();
}

}  // namespace

Result<> Checks::add(const std::string& names) {
  constexpr auto kUsage = "--check takes all, or some of bounds, nan, uninit and races, and not \"{}\"";
  if (names.empty()) return fail(kUsage, names);
  for (const auto part : std::views::split(names, ',')) {
    const std::string_view requested(part);
    bool known = false;
    for (const auto& [name, check] : kChecks)
      if (requested == name || requested == "all") known = this->*check = true;
    if (!known) return fail(kUsage, requested);
  }
  return {};
}

std::string Checks::format_names() const {
  std::string text;
  for (const auto& [name, check] : kChecks)
    if (this->*check) text += format_text("{}{}", text.empty() ? "" : ",", name);
  return text;
}

Result<WatchedRange> WatchedRange::parse(const std::string& text) {
  WatchedRange range;
  std::string_view rest = text;
  if (parse_prefixed_number(rest, "", range.allocation) && parse_prefixed_number(rest, "+", range.offset) &&
      parse_prefixed_number(rest, ":", range.size) && rest.empty() && range.allocation > 0 && range.size > 0 &&
      range.size <= 1U << 31)
    return range;
  return fail(
      "--watch takes ALLOCATION+OFFSET:BYTES, such as 3+5684:4, and not \"{}\". The table `allocations` of an earlier "
      "trace has the numbers.",
      text);
}

}  // namespace cudarr
