#include "cli/debugger/arguments.h"

#include <limits>

#include "common/strings.h"
#include "replayer/session/inline_levels.h"
#include "replayer/source_location.h"

namespace cudarr {
namespace {

constexpr uint64_t kMaxRangeLength = 100'000;

std::string_view strip_quotes(std::string_view text) {
  const bool quoted = text.size() >= 2 && (text.front() == '\'' || text.front() == '"') && text.back() == text.front();
  return quoted ? text.substr(1, text.size() - 2) : text;
}

// The colon after a file's name, which is not one of a pair.
size_t find_file_colon(std::string_view text) {
  for (size_t i = 0; i < text.size(); ++i) {
    if (text.substr(i).starts_with("::"))
      ++i;
    else if (text[i] == ':')
      return i;
  }
  return std::string_view::npos;
}

Result<std::string> get_default_file(Debugger& debugger) {
  if (!debugger.list_state.file.empty()) return debugger.list_state.file;
  const Trace& trace = debugger.session.trace();
  for (CodeId id; id.value < trace.code_count(); id = id + 1) {
    CUDARR_TRY(code, trace.get_code(id));
    if (!code->instructions.empty() && (*code)[code->entry].location)
      return std::string(get_user_line(*code, code->entry).file);
  }
  return fail("The recorded code has no line information. Compile with -lineinfo or -G.");
}

Result<std::vector<BreakpointSite>> find_sites_in_file(const Trace& trace, std::string_view file,
                                                       std::string_view function) {
  CUDARR_TRY(all, find_function_sites(trace, function));
  std::vector<BreakpointSite> sites;
  for (const BreakpointSite& site : all) {
    CUDARR_TRY(code, trace.get_code(site.code));
    const LocationIndex location_index = get_shown_location(*code, site.instruction, site.hidden_levels);
    if (location_index && matches_file_name(file, code->files[code->locations[*location_index].file].path))
      sites.push_back(site);
  }
  if (sites.empty()) return fail("Function \"{}\" not defined in \"{}\".", function, file);
  return sites;
}

}  // namespace

std::string_view take_word(std::string_view& text) {
  const std::string_view word = text.substr(0, text.find_first_of(kWhitespace));
  text = trim(text.substr(word.size()));
  return word;
}

std::string_view take_format(std::string_view& text) { return text.starts_with('/') ? take_word(text).substr(1) : ""; }

Result<uint64_t> parse_number(std::string_view text) {
  if (text.empty()) return fail("A number is missing.");
  const auto number = parse_integer<uint64_t>(text);
  if (!number) return fail("Invalid number \"{}\".", text);
  return *number;
}

Result<std::vector<unsigned>> parse_numbers(std::string_view text) {
  std::vector<unsigned> numbers;
  while (!text.empty()) {
    const std::string_view word = take_word(text);
    const size_t dash = word.find('-', 1);
    CUDARR_TRY(first, parse_number(word.substr(0, dash)));
    CUDARR_TRY(last, dash == std::string_view::npos ? first : parse_number(word.substr(dash + 1)));
    if (last < first || last - first > kMaxRangeLength || last > std::numeric_limits<unsigned>::max())
      return fail("Invalid range \"{}\".", word);
    for (uint64_t number = first; number <= last; ++number) numbers.push_back(number);
  }
  return numbers;
}

Result<Value> evaluate(Debugger& debugger, const Expression& expression) {
  Session& session = debugger.session;
  if (!session.position()) return session.evaluator().evaluate(expression);
  CUDARR_TRY(scope, session.get_scope());
  return session.evaluator().evaluate(expression, scope);
}

Result<Value> evaluate(Debugger& debugger, std::string_view text) {
  CUDARR_TRY(expression, Expression::parse(text));
  return evaluate(debugger, expression);
}

Result<int64_t> evaluate_integer(Debugger& debugger, std::string_view text) {
  return evaluate(debugger, text).and_then(to_integer);
}

Result<uint64_t> evaluate_count(Debugger& debugger, std::string_view text) {
  CUDARR_TRY(count, text.empty() ? 1 : evaluate_integer(debugger, text));
  if (count <= 0) return fail("The count must be 1 or more, and is {}.", count);
  return count;
}

Result<std::optional<FileLine>> parse_line(Debugger& debugger, std::string_view text) {
  text = strip_quotes(text);
  const size_t colon = find_file_colon(text);
  const bool has_file = colon != std::string_view::npos;
  std::string_view digits = trim(text.substr(has_file ? colon + 1 : 0));
  const int sign = has_file ? 0 : digits.starts_with('+') - digits.starts_with('-');
  if (sign != 0) digits.remove_prefix(1);
  const auto number = parse_number(digits);
  if (!number) return std::nullopt;
  int64_t line = std::min<uint64_t>(*number, std::numeric_limits<int32_t>::max());
  if (has_file) return FileLine{std::string(strip_quotes(trim(text.substr(0, colon)))), static_cast<uint32_t>(line)};
  CUDARR_TRY(file, get_default_file(debugger));
  if (sign != 0) {
    CUDARR_TRY(frame, debugger.session.get_frame());
    if (!frame->file.empty()) file = frame->file;
    line = std::max<int64_t>(frame->line + (sign * line), 1);
  }
  return FileLine{file, static_cast<uint32_t>(line)};
}

Result<std::vector<BreakpointSite>> parse_location(Debugger& debugger, std::string_view text) {
  Session& session = debugger.session;
  if (text.empty()) {
    CUDARR_TRY(frame, session.get_frame());
    CUDARR_TRY(cursor, session.get_cursor());
    const unsigned level = get_inline_level(cursor->code(), cursor->code()[frame->instruction].location);
    return std::vector<BreakpointSite>{
        {cursor->warp().code, frame->instruction, level - std::min(level, frame->inline_depth)}};
  }
  if (text.starts_with('*')) {
    CUDARR_TRY(address, evaluate_integer(debugger, text.substr(1)));
    return find_address_sites(session.trace(), DeviceAddress(address));
  }
  CUDARR_TRY(line, parse_line(debugger, text));
  if (line) return find_line_sites(session.trace(), line->file, line->line);
  text = strip_quotes(text);
  const size_t colon = find_file_colon(text);
  if (colon == std::string_view::npos) return find_function_sites(session.trace(), text);
  return find_sites_in_file(session.trace(), strip_quotes(text.substr(0, colon)),
                            strip_quotes(trim(text.substr(colon + 1))));
}

}  // namespace cudarr
