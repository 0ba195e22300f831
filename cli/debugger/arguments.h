// Parses a command's arguments.
#pragma once

#include "cli/debugger/debugger.h"

namespace cudarr {

std::string_view take_word(std::string_view& text);    // Removes and returns the first word, and trims the rest.
std::string_view take_format(std::string_view& text);  // "4x" of "/4x rest"; empty if there is no slash.

Result<uint64_t> parse_number(std::string_view text);                // Decimal digits alone.
Result<std::vector<unsigned>> parse_numbers(std::string_view text);  // "1 3-5"

// In the selected frame or, before the start, in none.
Result<Value> evaluate(Debugger& debugger, const Expression& expression);
Result<Value> evaluate(Debugger& debugger, std::string_view text);
Result<int64_t> evaluate_integer(Debugger& debugger, std::string_view text);
Result<uint64_t> evaluate_count(Debugger& debugger, std::string_view text);  // Positive, and 1 if left out.

// LINE, +N, -N or FILE:LINE. Nothing if the text has another form.
struct FileLine {
  std::string file;
  uint32_t line = 0;
};
Result<std::optional<FileLine>> parse_line(Debugger& debugger, std::string_view text);

// Parses a line as above, FUNCTION, FILE:FUNCTION, *ADDRESS, or nothing for the selected frame's instruction.
Result<std::vector<BreakpointSite>> parse_location(Debugger& debugger, std::string_view text);

}  // namespace cudarr
