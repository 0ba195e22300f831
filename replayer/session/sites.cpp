#include "replayer/session/sites.h"

#include <algorithm>
#include <functional>
#include <map>
#include <set>
#include <tuple>

#include "common/text.h"
#include "replayer/session/inline_levels.h"

namespace cudarr {
namespace {

using CodeVisitor = std::function<void(CodeId, const Code&)>;

Result<> for_each_code(const Trace& trace, const CodeVisitor& visit) {
  for (CodeId id; id.value < trace.code_count(); id = id + 1) {
    CUDARR_TRY(code, trace.get_code(id));
    visit(id, *code);
  }
  return {};
}

std::string remove_spaces(std::string_view text) {
  std::string compact(text);
  std::erase(compact, ' ');
  return compact;
}

std::string strip_template_arguments(std::string_view name) {
  std::string stripped;
  int depth = 0;
  for (const char c : name) {
    if (c == '<' && !stripped.ends_with("operator") && !stripped.ends_with("operator<")) ++depth;
    if (depth == 0) stripped += c;
    if (c == '>' && depth > 0) --depth;
  }
  return stripped;
}

bool ends_with_component(std::string_view full_name, std::string_view part, std::string_view separator) {
  return full_name.ends_with(part) &&
         (full_name.size() == part.size() || full_name.substr(0, full_name.size() - part.size()).ends_with(separator));
}

// For each source location, the innermost location in its chain of inlined calls that satisfies the predicate.
std::vector<LocationIndex> match_inline_chains(const Code& code,
                                               const std::function<bool(const SourceLocation&)>& is_match) {
  std::vector<LocationIndex> matches;
  for (const SourceLocation& location : code.locations) {
    const LocationIndex outer = location.caller ? matches[*location.caller] : std::nullopt;
    matches.push_back(is_match(location) ? LocationIndex(matches.size()) : outer);
  }
  return matches;
}

// With -G, as in gdb, a line or an inlined call has one site in each copy: its first instruction. The optimiser
// scatters and repeats a line, and a thread may pass only one of the pieces, so there each basic block through which a
// thread can come into the line has a site.
void add_entry_sites(CodeId id, const Code& code, const std::vector<LocationIndex>& matches,
                     std::vector<BreakpointSite>& sites) {
  const auto match = [&](InstructionIndex at) {
    return code[at].location ? matches[*code[at].location] : std::nullopt;
  };
  std::set<InstructionIndex> targets, entered_by_jump;
  for (InstructionIndex at; at.value < code.instructions.size(); at = at + 1)
    for (const InstructionIndex target : code[at].targets) {
      targets.insert(target);
      if (!match(at) || code[at].flow == Flow::kCall) entered_by_jump.insert(target);
    }

  std::set<std::tuple<uint32_t, LocationIndex, std::string_view>> copies;
  for (InstructionIndex at; at.value < code.instructions.size(); at = at + 1) {
    const bool begins_function = at.value == 0 || at == get_containing_function(code, at).first;
    if (!has_variables(code) && (begins_function || targets.contains(at) || code[at - 1].flow == Flow::kBranch))
      copies.clear();
    const LocationIndex found = match(at);
    if (!found) continue;
    const SourceLocation& location = code.locations[*found];
    const bool first = copies.emplace(code[at].function, location.caller, location.inlined).second;
    const bool continues = !begins_function && !has_variables(code) && match(at - 1) && !entered_by_jump.contains(at);
    if (first && !continues)
      sites.push_back({id, at, get_inline_level(code, code[at].location) - get_inline_level(code, found)});
  }
}

BreakpointSite make_body_site(CodeId id, const Code& code, const Function& function) {
  const InstructionIndex body = find_body_start(code, function);
  return {id, body, get_inline_level(code, code[body].location)};
}

std::vector<bool> match_files(const Code& code, std::string_view file) {
  std::vector<bool> file_matches;
  file_matches.reserve(code.files.size());
  for (const CodeFile& candidate : code.files) file_matches.push_back(matches_file_name(file, candidate.path));
  return file_matches;
}

// Whether a function ends on one of the lines before `end`, by the usual layout of braces.
bool has_function_end(const Trace& trace, std::string_view path, uint32_t first, uint32_t end) {
  for (uint32_t line = first; line < end; ++line) {
    const auto text = trace.get_source_line(path, line);
    if (text && text->contains('}') && !text->starts_with(' ') && !text->starts_with('\t')) return true;
    if (!text && line > 0) break;
  }
  return false;
}

Result<uint32_t> find_next_line_with_code(const Trace& trace, std::string_view file, uint32_t line) {
  bool any_lines = false;
  std::map<uint32_t, std::string_view> lines;  // With the path of each.
  CUDARR_CHECK(for_each_code(trace, [&](CodeId, const Code& code) {
    any_lines = any_lines || !code.locations.empty();
    const std::vector<bool> file_matches = match_files(code, file);
    for (const Instruction& instruction : code.instructions)
      for (LocationIndex at = instruction.location; at; at = code.locations[*at].caller)
        if (const SourceLocation& location = code.locations[*at]; file_matches[location.file])
          lines.emplace(location.line, code.files[location.file].path);
  }));
  if (!any_lines) return fail("The recorded code has no line information. Compile with -lineinfo or -G.");
  if (lines.empty()) return fail("No source file named {} has code in this recording.", file);
  const auto found = lines.lower_bound(line);
  if (found == lines.end())
    return fail("No line {} in the recorded code of \"{}\", which ends at line {}. Host code is not recorded.", line,
                file, lines.rbegin()->first);
  if (has_function_end(trace, found->second, line, found->first))
    return fail(
        "Line {} of \"{}\" is not in the recorded code, which goes on at line {}. It may be in host code, or in a "
        "kernel "
        "that was not recorded: cudarr record --kernel NAME",
        line, file, found->first);
  return found->first;
}

}  // namespace

bool matches_file_name(std::string_view user_input, std::string_view path) {
  if (user_input.starts_with("./")) user_input.remove_prefix(2);
  return ends_with_component(path, user_input, "/") ||
         (user_input.starts_with('/') && ends_with_component(user_input, path, "/"));
}

bool matches_function_name(std::string_view user_input, const std::string& symbol) {
  if (user_input == symbol) return true;
  const std::string requested_name = remove_spaces(user_input);
  const std::string name = get_function_name(symbol);
  const std::string signature = demangle(symbol);
  const std::string_view with_parameters =
      std::string_view(signature).substr(std::min(signature.find(name), signature.size()));
  return std::ranges::any_of(
      std::initializer_list<std::string>{name, strip_template_arguments(name), std::string(with_parameters)},
      [&](const std::string& form) { return ends_with_component(remove_spaces(form), requested_name, "::"); });
}

Result<std::vector<BreakpointSite>> find_line_sites(const Trace& trace, std::string_view file, uint32_t line) {
  CUDARR_TRY(code_line, find_next_line_with_code(trace, file, line));
  std::vector<BreakpointSite> sites;
  CUDARR_CHECK(for_each_code(trace, [&](CodeId id, const Code& code) {
    const std::vector<bool> file_matches = match_files(code, file);
    const auto is_match = [&](const SourceLocation& location) {
      return file_matches[location.file] && location.line == code_line;
    };
    const size_t before = sites.size();
    add_entry_sites(id, code, match_inline_chains(code, is_match), sites);
    for (BreakpointSite& site : std::span(sites).subspan(before))
      if (const Function& function = get_containing_function(code, site.instruction);
          has_variables(code) && site.instruction == function.first)
        site = make_body_site(id, code, function);
  }));
  if (sites.empty()) return fail("Line {} of \"{}\" has no instruction that a thread can come to.", code_line, file);
  return sites;
}

Result<std::vector<BreakpointSite>> find_function_sites(const Trace& trace, std::string_view name) {
  std::vector<BreakpointSite> sites;
  CUDARR_CHECK(for_each_code(trace, [&](CodeId id, const Code& code) {
    for (const Function& function : code.functions)
      if (function.count > 0 && matches_function_name(name, function.symbol))
        sites.push_back(make_body_site(id, code, function));
    const auto is_match = [&](const SourceLocation& location) {
      return location.caller && matches_function_name(name, location.inlined);
    };
    add_entry_sites(id, code, match_inline_chains(code, is_match), sites);
  }));
  if (sites.empty())
    return fail("Function \"{}\" not defined in the recorded GPU code. \"info functions\" lists those that are.", name);
  return sites;
}

Result<std::vector<BreakpointSite>> find_address_sites(const Trace& trace, DeviceAddress address) {
  std::vector<BreakpointSite> sites;
  CUDARR_CHECK(for_each_code(trace, [&](CodeId id, const Code& code) {
    if (const auto instruction = code.find(address)) sites.push_back({id, *instruction});
  }));
  if (sites.empty()) return fail("No recorded instruction begins at {:#x}.", address.value);
  return sites;
}

Result<std::vector<BreakpointSite>> find_kernel_sites(const Trace& trace) {
  std::vector<BreakpointSite> sites;
  CUDARR_CHECK(for_each_code(trace, [&](CodeId id, const Code& code) {
    sites.push_back(make_body_site(id, code, get_containing_function(code, code.entry)));
  }));
  return sites;
}

Result<std::vector<std::string>> list_function_names(const Trace& trace) {
  std::set<std::string> symbols, names;
  CUDARR_CHECK(for_each_code(trace, [&](CodeId, const Code& code) {
    for (const Function& function : code.functions) symbols.insert(function.symbol);
    for (const SourceLocation& location : code.locations) symbols.insert(location.inlined);
  }));
  for (const std::string& symbol : symbols)
    if (!symbol.empty()) names.insert(strip_template_arguments(get_function_name(symbol)));
  return std::vector(names.begin(), names.end());
}

}  // namespace cudarr
