#include "cli/debugger/printf.h"

#include "cli/debugger/arguments.h"
#include "cli/debugger/output.h"
#include "common/c_format.h"
#include "common/strings.h"
#include "common/text.h"

namespace cudarr {
namespace {

constexpr size_t kMaxFlagsLength = 7;  // Bounds the width and the precision.

// The text up to the first comma outside brackets and quotes.
std::string_view take_argument(std::string_view& text) {
  size_t end = 0;
  char quote = 0;
  for (int depth = 0; end < text.size() && (text[end] != ',' || depth > 0 || quote != 0); ++end) {
    const char c = text[end];
    if (c == '\\' && end + 1 < text.size())
      ++end;
    else if (quote != 0)
      quote = c == quote ? '\0' : quote;
    else if (c == '"' || c == '\'')
      quote = c;
    else
      depth += std::string_view("([").contains(c) - std::string_view(")]").contains(c);
  }
  const std::string_view argument = trim(text.substr(0, end));
  text = trim(text.substr(std::min(end + 1, text.size())));
  return argument;
}

Result<std::string> convert_number(const std::string& flags, bool wide, char letter, const Value& value) {
  if (std::string_view("eEfFgGaA").contains(letter)) {
    CUDARR_TRY(number, to_number(value));
    return format_with_snprintf("%" + flags + letter,
                                std::visit([](auto held) { return static_cast<double>(held); }, number));
  }
  CUDARR_TRY(integer, to_integer(value));
  if (letter == 'p') return format_with_snprintf("%#" + flags + "llx", static_cast<long long>(integer));
  if (wide && letter != 'c') return format_with_snprintf("%" + flags + "ll" + letter, static_cast<long long>(integer));
  return format_with_snprintf("%" + flags + letter, static_cast<int>(integer));
}

Result<std::string> convert_argument(Debugger& debugger, const std::string& flags, bool wide, char letter,
                                     const Value& value) {
  if (letter == 's' || !value.is_complete())
    return format_with_snprintf("%" + flags.substr(0, flags.find('.')) + "s",
                                format_value(debugger, value, {.pointer_type = false, .show_reasons = false}).c_str());
  CUDARR_TRY(text, convert_number(flags, wide, letter, value));
  return value.assumed ? text.append(kAssumedSuffix) : text;
}

}  // namespace

std::string unescape(std::string_view text) {
  std::string plain;
  for (size_t i = 0; i < text.size(); ++i) {
    const bool escaped = text[i] == '\\' && i + 1 < text.size();
    const char c = text[escaped ? ++i : i];
    plain += escaped && c == 'n' ? '\n' : escaped && c == 't' ? '\t' : c;
  }
  return plain;
}

Result<> print_formatted(Debugger& debugger, std::string_view arguments) {
  const std::string_view quoted = take_argument(arguments);
  if (quoted.size() < 2 || !quoted.starts_with('"') || !quoted.ends_with('"'))
    return fail("Bad format string. An example: printf \"%d\\n\", i");
  const std::string format = unescape(quoted.substr(1, quoted.size() - 2));
  std::string text;
  for (size_t at = 0; at < format.size(); ++at) {
    if (format[at] != '%' || format.substr(at, 2) == "%%") {
      text += format[format[at] == '%' ? ++at : at];
      continue;
    }
    const size_t length = format.find_first_not_of("-+ #.0123456789", at + 1);
    const size_t letter = format.find_first_not_of("hlzjt", length);
    if (letter == std::string::npos || !std::string_view("diuoxXcspeEfFgGaA").contains(format[letter]) ||
        length - at > kMaxFlagsLength)
      return fail("Unrecognized format specifier at \"{}\".", format.substr(at));
    if (arguments.empty()) return fail("Too few arguments for the format string.");
    CUDARR_TRY(value, evaluate(debugger, take_argument(arguments)));
    const bool wide = letter > length && format[length] != 'h';
    CUDARR_TRY(converted,
               convert_argument(debugger, format.substr(at + 1, length - at - 1), wide, format[letter], value));
    text += converted;
    at = letter;
  }
  if (!arguments.empty()) return fail("Too many arguments for the format string.");
  debugger.out << escape_unprintable(text, true);
  return {};
}

}  // namespace cudarr
