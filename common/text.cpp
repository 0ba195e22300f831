#include "common/text.h"

#include <cxxabi.h>

#include <array>
#include <bit>
#include <cstdlib>
#include <memory>

#include "common/format.h"

namespace cudarr {
namespace {

// The length of the character that `text` begins with, or 0 if it must not reach a terminal.
size_t get_printable_length(std::string_view text) {
  const auto first_byte = static_cast<uint8_t>(text[0]);
  if (first_byte < 0x80) return (first_byte >= ' ' && first_byte != 0x7f) || first_byte == '\t' ? 1 : 0;
  const size_t length = std::countl_one(first_byte);
  if (length < 2 || length > 4 || length > text.size()) return 0;
  char32_t character = first_byte & (0x7fU >> length);
  for (const char byte : text.substr(1, length - 1)) {
    if ((byte & 0xc0) != 0x80) return 0;
    character = character << 6 | (byte & 0x3f);
  }
  constexpr std::array<char32_t, 5> kMinCodePoint = {0, 0, 0xa0, 0x800, 0x10000};
  const bool valid = character >= kMinCodePoint[length] && character <= 0x10ffff && (character & ~0x7ffU) != 0xd800;
  const bool reorders = (character >= 0x202a && character <= 0x202e) || (character >= 0x2066 && character <= 0x2069);
  return valid && !reorders ? length : 0;
}

}  // namespace

std::string escape_unprintable(std::string_view text, bool multiline) {
  std::string safe;
  while (!text.empty()) {
    const size_t length = multiline && text[0] == '\n' ? 1 : get_printable_length(text);
    if (length == 0)
      safe += format_text("\\x{:02x}", static_cast<uint8_t>(text[0]));
    else
      safe += text.substr(0, length);
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return safe;
}

std::string demangle(const std::string& symbol) {
  if (!symbol.starts_with("_Z")) return symbol;
  const std::unique_ptr<char, void (*)(void*)> name(abi::__cxa_demangle(symbol.c_str(), nullptr, nullptr, nullptr),
                                                    std::free);
  if (!name) return symbol;
  // nvcc puts static device functions and variables in a namespace of its own, which the source does not have.
  std::string text = name.get();
  for (size_t at = 0, end = 0; (at = text.find("_INTERNAL_", at)) != std::string::npos; at = end) {
    end = std::min(text.find_first_of(":<>(), ", at), text.size());
    if ((at != 0 && !std::string_view("<(, ").contains(text[at - 1])) || text.compare(end, 2, "::") != 0) continue;
    text.erase(at, end + 2 - at);
    end = at;
  }
  return text;
}

std::string get_function_name(const std::string& symbol) {
  std::string name = demangle(symbol);
  // Numba puts its compiler's options in such a tag.
  for (size_t tag = 0; (tag = name.find("[abi:", tag)) != std::string::npos;)
    name.erase(tag, std::min(name.find(']', tag), name.size()) - tag + 1);
  size_t end = name.rfind(')');
  const bool has_parameters =
      name != symbol || (name.ends_with(')') && !name.ends_with("operator()")) || name.ends_with(") const");
  if (!has_parameters || end == std::string::npos) return name;
  for (int depth = 0; end > 0; --end) {
    depth += (name[end] == ')') - (name[end] == '(');
    if (depth == 0) break;
  }
  // Only a template's name begins with its result, which ends at the last space outside brackets.
  size_t start = 0;
  const size_t limit = std::min(end, name.find("operator"));
  int depth = 0;
  for (size_t i = 0; i < limit; ++i) {
    depth += std::string_view("<({").contains(name[i]) - std::string_view(">)}").contains(name[i]);
    if (depth == 0 && name[i] == ' ' && name.compare(i, 6, " const") != 0) start = i + 1;
  }
  return name.substr(start, end - start);
}

std::string format_size(uint64_t bytes) {
  if (bytes < 1024) return format_text("{} byte{}", bytes, bytes == 1 ? "" : "s");
  constexpr std::array<std::string_view, 6> kUnits = {"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  const unsigned power = (std::bit_width(bytes) - 1) / 10;
  const double amount = static_cast<double>(bytes) / static_cast<double>(uint64_t{1} << (10 * power));
  std::string number = format_text("{:.{}f}", amount, amount < 10 ? 1 : 0);
  if (number.ends_with(".0")) number.resize(number.size() - 2);
  return format_text("{} {}", number, kUnits[power - 1]);
}

std::string to_string(Dim3 coordinates) {
  return format_text("({},{},{})", coordinates.x, coordinates.y, coordinates.z);
}

std::string format_dimensions(Dim3 size) {
  return size.y == 1 && size.z == 1 ? std::to_string(size.x) : to_string(size);
}

}  // namespace cudarr
