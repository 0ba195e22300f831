#include "emulator/device_printf.h"

#include <algorithm>
#include <bit>
#include <cstdlib>

#include "common/c_format.h"
#include "common/strings.h"

namespace cudarr::emulator {
namespace {

constexpr uint32_t kMaxPrintfArguments = 32;  // The driver prints further specifications as they are.
constexpr int kMaxPrintfWidth = 1024;         // Of a field and of a precision.

class PrintfFormatter {
 public:
  PrintfFormatter(std::string_view format, const PrintfArguments& arguments) : rest_(format), arguments_(arguments) {}

  PrintfResult format_all() {
    while (!rest_.empty()) {
      const std::string_view start = rest_;
      if (!consume('%') || consume('%')) {
        result_.text += start.front();
        rest_.remove_prefix(start.front() == '%' ? 0 : 1);
      } else if (result_.argument_count >= kMaxPrintfArguments || !format_conversion()) {
        result_.text += start.substr(0, start.size() - rest_.size());
      }
    }
    return std::move(result_);
  }

 private:
  bool consume(char character) {
    const bool found = rest_.starts_with(character);
    rest_.remove_prefix(found ? 1 : 0);
    return found;
  }

  std::string_view consume_any(std::string_view characters) {
    const std::string_view run = rest_.substr(0, rest_.find_first_not_of(characters));
    rest_.remove_prefix(run.size());
    return run;
  }

  // Each argument is aligned to its size.
  uint64_t read_argument(uint32_t size) {
    offset_ = (offset_ + size - 1) / size * size + size;
    ++result_.argument_count;
    const std::optional<uint64_t> value = arguments_.read_integer(offset_ - size, size);
    is_known_ = is_known_ && value;
    return value.value_or(0);
  }

  int read_width() {
    const int width =
        consume('*') ? static_cast<int>(read_argument(4)) : parse_integer<int>(consume_any("0123456789")).value_or(0);
    return std::clamp(width, -kMaxPrintfWidth, kMaxPrintfWidth);
  }

  // Returns false if no valid specification follows the '%'.
  bool format_conversion() {
    is_known_ = true;
    std::string specification = "%" + std::string(consume_any("-+ #0"));
    if (const int width = read_width(); width != 0)
      specification += (width < 0 ? "-" : "") + std::to_string(std::abs(width));
    if (const int precision = consume('.') ? read_width() : -1; precision >= 0)
      specification += "." + std::to_string(precision);
    const std::string_view length = consume_any("hl");
    if (rest_.empty() || !std::string_view("cdiouxXpeEfFgGaAs").contains(rest_.front())) return false;
    const char letter = rest_.front();
    rest_.remove_prefix(1);
    const std::string text = format_argument(specification, length, letter);
    result_.text += is_known_ ? text : kUnknownText;
    return true;
  }

  std::string format_argument(const std::string& specification, std::string_view length, char letter) {
    if (std::string_view("eEfFgGaA").contains(letter))
      return format_with_snprintf(specification + letter, std::bit_cast<double>(read_argument(8)));
    if (letter == 'p') return format_with_snprintf(specification + letter, std::bit_cast<void*>(read_argument(8)));
    if (letter == 's') {
      const uint64_t address = read_argument(8);
      const std::optional<std::string> text = address == 0 ? "(null)" : arguments_.read_string(address);
      is_known_ = is_known_ && text;
      return format_with_snprintf(specification + letter, text.value_or("").c_str());
    }
    if (letter != 'c' && length.starts_with('l'))
      return format_with_snprintf(specification + "ll" + letter, static_cast<long long>(read_argument(8)));
    const std::string_view narrow = letter != 'c' && (length == "h" || length == "hh") ? length : "";
    return format_with_snprintf(specification + std::string(narrow) + letter, static_cast<int>(read_argument(4)));
  }

  std::string_view rest_;
  const PrintfArguments& arguments_;
  PrintfResult result_;
  uint32_t offset_ = 0;   // Of the end of the last argument.
  bool is_known_ = true;  // Whether all the arguments of the current conversion are.
};

}  // namespace

PrintfResult format_device_printf(std::string_view format, const PrintfArguments& arguments) {
  return PrintfFormatter(format, arguments).format_all();
}

}  // namespace cudarr::emulator
