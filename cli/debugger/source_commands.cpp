// Commands that show source text and machine code.
#include "cli/debugger/arguments.h"
#include "cli/debugger/commands.h"
#include "cli/debugger/output.h"
#include "common/plural.h"
#include "common/strings.h"
#include "common/text.h"
#include "replayer/session/inline_levels.h"

namespace cudarr {
namespace {

constexpr uint32_t kListSize = 10;

Result<const SourceFile*> find_source(const Trace& trace, std::string_view name) {
  CUDARR_TRY(sources, trace.get_sources());
  auto found = std::ranges::find(sources, name, &SourceFile::path);
  if (found == sources.end())
    found =
        std::ranges::find_if(sources, [&](const SourceFile& source) { return matches_file_name(name, source.path); });
  if (found == sources.end())
    return fail("The recording holds no text of \"{}\". \"info sources\" lists the files that it has.", name);
  return &*found;
}

uint32_t count_source_lines(const SourceFile& source) {
  return std::ranges::count(source.text, '\n') + (source.text.empty() || source.text.ends_with('\n') ? 0 : 1);
}

Result<FileLine> get_site_line(const Trace& trace, const BreakpointSite& site) {
  CUDARR_TRY(code, trace.get_code(site.code));
  const LocationIndex location_index = get_shown_location(*code, site.instruction, site.hidden_levels);
  if (!location_index)
    return fail("That code has no line information. Compile with -lineinfo or -G; \"disassemble\" works without.");
  return FileLine{code->files[code->locations[*location_index].file].path, code->locations[*location_index].line};
}

// Unlike a breakpoint's, this line need not have code.
Result<FileLine> find_line(Debugger& debugger, std::string_view text) {
  CUDARR_TRY(line, parse_line(debugger, text));
  if (line) return *line;
  CUDARR_TRY(sites, parse_location(debugger, text));
  return get_site_line(debugger.session.trace(), sites.front());
}

Result<> show_lines(Debugger& debugger, std::string_view file, uint32_t first, uint32_t last) {
  CUDARR_TRY(source, find_source(debugger.session.trace(), file));
  const uint32_t count = count_source_lines(*source);
  if (first > count)
    return fail("Line number {} out of range; \"{}\" has {}.", first, source->path, format_count(count, "line"));
  last = std::min(last, count);
  for (uint32_t line = first; line <= last; ++line) show_source_line(debugger, source->path, line);
  debugger.list_state = {source->path, first, last + 1};
  return {};
}

uint32_t subtract_lines(uint32_t line, uint32_t count) { return line > count ? line - count : 1; }

Result<> show_around(Debugger& debugger, const FileLine& center) {
  const uint32_t first = subtract_lines(center.line, kListSize / 2);
  return show_lines(debugger, center.file, first, first + kListSize - 1);
}

Result<> list_range(Debugger& debugger, std::string_view from, std::string_view to) {
  CUDARR_TRY(first, find_line(debugger, from.empty() ? to : from));
  if (from.empty()) return show_lines(debugger, first.file, subtract_lines(first.line, kListSize - 1), first.line);
  CUDARR_TRY(last, to.empty() ? FileLine{.line = first.line + kListSize - 1} : find_line(debugger, to));
  if (last.line < first.line) return fail("Line {} comes before line {}.", last.line, first.line);
  return show_lines(debugger, first.file, std::max(first.line, 1U), last.line);
}

Result<> list_source(Debugger& debugger, std::string_view arguments) {
  const ListState shown = debugger.list_state;
  if (const size_t comma = arguments.rfind(','); comma != std::string_view::npos && !arguments.contains('<'))
    return list_range(debugger, trim(arguments.substr(0, comma)), trim(arguments.substr(comma + 1)));
  const bool continues_listing = arguments.empty() || arguments == "+" || arguments == "-";
  if (!continues_listing || shown.file.empty()) {
    CUDARR_TRY(center, find_line(debugger, continues_listing || arguments == "." ? "" : arguments));
    return show_around(debugger, center);
  }
  if (shown.center_line != 0) return show_around(debugger, {shown.file, shown.center_line});
  if (arguments != "-") return show_lines(debugger, shown.file, shown.next, shown.next + kListSize - 1);
  if (shown.first <= 1) return fail("Already at the start of {}.", shown.file);
  return show_lines(debugger, shown.file, subtract_lines(shown.first, kListSize), shown.first - 1);
}

struct InstructionRange {
  const Code* code;
  InstructionIndex first, end;
  bool is_entire_function;
};

Result<BreakpointSite> parse_site(Debugger& debugger, std::string_view text) {
  if (auto named = text.empty() ? parse_location(debugger, "") : find_function_sites(debugger.session.trace(), text);
      named || text.empty())
    return named.transform([](const std::vector<BreakpointSite>& sites) { return sites.front(); });
  CUDARR_TRY(sites, parse_location(debugger, format_text("*{}", text)));
  return sites.front();
}

Result<InstructionRange> parse_instruction_range(Debugger& debugger, std::string_view text) {
  const size_t comma = text.contains('<') ? std::string_view::npos : text.find(',');
  CUDARR_TRY(site, parse_site(debugger, trim(text.substr(0, comma))));
  CUDARR_TRY(code, debugger.session.trace().get_code(site.code));
  const Function& function = get_containing_function(*code, site.instruction);
  if (comma == std::string_view::npos)
    return InstructionRange{code, function.first, function.first + function.count, true};
  const std::string_view limit = trim(text.substr(comma + 1));
  CUDARR_TRY(number, evaluate_integer(debugger, limit.substr(limit.starts_with('+') ? 1 : 0)));
  const DeviceAddress address =
      limit.starts_with('+') ? (*code)[site.instruction].address + number : DeviceAddress(number);
  const auto end = std::ranges::lower_bound(code->instructions, address, {}, &Instruction::address);
  return InstructionRange{code, site.instruction, InstructionIndex(end - code->instructions.begin()), false};
}

Result<> disassemble(Debugger& debugger, std::string_view arguments) {
  const std::string_view modifier = take_format(arguments);
  if (!modifier.empty() && modifier != "s" && modifier != "m")
    return fail("Invalid disassembly modifier. /s shows the source too.");
  CUDARR_TRY(range, parse_instruction_range(debugger, arguments));
  const Code& code = *range.code;
  debugger.print_line(
      "Dump of assembler code{}:",
      range.is_entire_function
          ? " for function " +
                debugger.colorize(Style::kFunction, demangle(get_containing_function(code, range.first).symbol))
          : "");
  const SourceLocation* shown = nullptr;
  for (InstructionIndex index = range.first; index < range.end; index = index + 1) {
    const SourceLocation* location =
        code[index].location && !modifier.empty() ? &code.locations[*code[index].location] : nullptr;
    if (location != nullptr && location != shown) {
      if (shown != nullptr) debugger.out << '\n';
      const std::string& path = code.files[location->file].path;
      if (shown == nullptr || shown->file != location->file)
        debugger.print_line("{}:", debugger.colorize(Style::kFile, path));
      show_source_line(debugger, path, location->line);
      shown = location;
    }
    debugger.print_line("{}", format_instruction(debugger, code, index, !range.is_entire_function));
  }
  debugger.print_line("End of assembler dump.");
  return {};
}

Result<> info_line(Debugger& debugger, std::string_view arguments) {
  CUDARR_TRY(sites, parse_location(debugger, arguments));
  for (const BreakpointSite& site : sites) {
    CUDARR_TRY(line, get_site_line(debugger.session.trace(), site));
    CUDARR_TRY(code, debugger.session.trace().get_code(site.code));
    InstructionIndex first = site.instruction, end = site.instruction;
    while (!begins_line_table_row(*code, first)) first = first - 1;
    while (end.value + 1 < code->instructions.size() && (end == site.instruction || !begins_line_table_row(*code, end)))
      end = end + 1;
    debugger.print_line("Line {} of \"{}\" starts at address {:#x} {} and ends at {:#x} {}.", line.line,
                        debugger.colorize(Style::kFile, line.file), (*code)[first].address.value,
                        format_symbol(debugger, *code, first), (*code)[end].address.value,
                        format_symbol(debugger, *code, end));
  }
  return {};
}

Result<> info_symbol(Debugger& debugger, std::string_view arguments) {
  if (arguments.empty()) return fail("Argument required (an address in the code).");
  CUDARR_TRY(site, parse_site(debugger, arguments));
  CUDARR_TRY(code, debugger.session.trace().get_code(site.code));
  const Function& function = get_containing_function(*code, site.instruction);
  const uint64_t offset = (*code)[site.instruction].address - (*code)[function.first].address;
  debugger.print_line("{}{}", debugger.colorize(Style::kFunction, demangle(function.symbol)),
                      offset == 0 ? "" : format_text(" + {}", offset));
  return {};
}

Result<> info_source(Debugger& debugger, std::string_view) {
  CUDARR_TRY(cursor, debugger.session.get_cursor());
  CUDARR_TRY(line, find_line(debugger, ""));
  debugger.print_line("Current source file is {}", debugger.colorize(Style::kFile, line.file));
  const auto source = find_source(debugger.session.trace(), line.file);
  debugger.print_line("{}", source ? format_text("Contains {}.", format_count(count_source_lines(**source), "line"))
                                   : "The recording does not hold its text.");
  if (source && (*source)->edited)
    debugger.print_line("It was edited after it was compiled, so its lines may not match the code.");
  debugger.print_line(
      "Compiled for {} {}.", escape_unprintable(cursor->code().architecture),
      has_variables(cursor->code()) ? "with -G: lines and variables" : "with lines, but without variables (-G)");
  return {};
}

Result<> info_sources(Debugger& debugger, std::string_view) {
  CUDARR_TRY(sources, debugger.session.trace().get_sources());
  if (sources.empty()) debugger.print_line("The recording holds no source text.");
  for (const SourceFile& source : sources) debugger.print_line("{}", debugger.colorize(Style::kFile, source.path));
  return {};
}

Result<> info_functions(Debugger& debugger, std::string_view arguments) {
  CUDARR_TRY(names, list_function_names(debugger.session.trace()));
  for (const std::string& name : names)
    if (name.contains(arguments)) debugger.print_line("{}", debugger.colorize(Style::kFunction, name));
  return {};
}

}  // namespace

std::vector<Command> get_source_commands() {
  constexpr CompletionKind kCompletesLocation = CompletionKind::kLocation;
  return {
      {"list", "l", "[LOCATION | FIRST,LAST | - | .]",
       "Show source text: around a location, or the next ten lines.\n\"-\" shows the ten before, and \".\" those "
       "around "
       "the thread.",
       list_source, RepeatMode::kWithoutArguments, kCompletesLocation},
      {"disassemble", "disas", "[/s] [FUNCTION | ADDRESS | START,END | START,+BYTES]",
       "Show machine code; with /s, under its source lines.", disassemble, RepeatMode::kNever, kCompletesLocation},
      {"info line", "li", "[LOCATION]", "Show the address range of a line's code.", info_line, RepeatMode::kNever,
       kCompletesLocation},
      {"info symbol", "", "ADDRESS", "Name the function that holds an address.", info_symbol},
      {"info source", "", "", "Describe the current source file.", info_source},
      {"info sources", "", "", "List the files whose text the recording holds.", info_sources},
      {"info functions", "", "[TEXT]", "List the recorded functions, inlined ones too, whose names hold TEXT.",
       info_functions},
  };
}

}  // namespace cudarr
