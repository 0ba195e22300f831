#include "cli/dap/breakpoints.h"

#include "cli/dap/memory.h"
#include "cli/debugger/arguments.h"
#include "common/strings.h"
#include "replayer/session/inline_levels.h"

namespace cudarr::dap {
namespace {

Result<uint64_t> parse_ignore_count(std::string_view hit_condition) {
  if (hit_condition.starts_with(">=")) hit_condition = trim(hit_condition.substr(2));
  const auto number = hit_condition.empty() ? 1 : parse_number(hit_condition);
  if (!number || *number == 0) return fail("A hit count is a number from 1: the first hit that is to stop.");
  return *number - 1;
}

}  // namespace

std::vector<Result<ResolvedBreakpoint>> EditorBreakpoints::replace(BreakpointKind kind, const Source& source,
                                                                   std::span<const RequestedBreakpoint> requested) {
  const Result<MatchedFile> file = kind == BreakpointKind::kLine ? sources_.match_file(source) : MatchedFile{};
  const std::string key = source.reference > 0 && file ? file->recorded : source.path;
  std::vector<unsigned> stale_numbers;
  for (const auto& [number, entry] : entries_)
    if (entry.kind == kind && entry.source == key) stale_numbers.push_back(number);

  const auto resolve = [&](const RequestedBreakpoint& request) -> Result<ResolvedBreakpoint> {
    CUDARR_CHECK(file);
    const auto existing =
        std::ranges::find(stale_numbers, request, [&](unsigned number) { return entries_.at(number).requested; });
    CUDARR_TRY(number, existing != stale_numbers.end() ? *existing : add({kind, key, request}, file->recorded));
    std::erase(stale_numbers, number);
    return ResolvedBreakpoint{number, entries_.at(number).line, file->warning};
  };
  std::vector<Result<ResolvedBreakpoint>> resolved;
  for (const RequestedBreakpoint& request : requested) resolved.push_back(resolve(request));
  for (const unsigned number : stale_numbers) {
    target_.session().remove_breakpoint(number);
    entries_.erase(number);
  }
  return resolved;
}

Result<unsigned> EditorBreakpoints::add(Entry entry, const std::string& file) {
  CUDARR_TRY(ignore, parse_ignore_count(entry.requested.hit_condition));
  CUDARR_TRY(breakpoint, locate(entry.kind, file, entry.requested));
  breakpoint.ignore_count = ignore;
  if (!entry.requested.condition.empty()) {
    CUDARR_TRY(condition, Expression::parse(entry.requested.condition));
    breakpoint.condition = condition;
  }
  if (entry.kind == BreakpointKind::kLine) {
    const BreakpointSite& site = breakpoint.sites.front();
    CUDARR_TRY(code, target_.trace().get_code(site.code));
    if (const LocationIndex location_index = get_shown_location(*code, site.instruction, site.hidden_levels))
      entry.line = code->locations[*location_index].line;
  }
  CUDARR_TRY(number, target_.session().add_breakpoint(std::move(breakpoint)));
  entries_.emplace(number, std::move(entry));
  return number;
}

Result<Breakpoint> EditorBreakpoints::locate(BreakpointKind kind, const std::string& file,
                                             const RequestedBreakpoint& requested) {
  const auto make_breakpoint = [](std::string text, Result<std::vector<BreakpointSite>> sites) -> Result<Breakpoint> {
    CUDARR_CHECK(sites);
    return Breakpoint{.text = std::move(text), .sites = std::move(*sites)};
  };
  switch (kind) {
    case BreakpointKind::kLine:
      if (requested.number < 1 || !std::in_range<uint32_t>(requested.number))
        return fail("There is no line {}.", requested.number);
      return make_breakpoint(format_text("{}:{}", file, requested.number),
                             find_line_sites(target_.trace(), file, requested.number));
    case BreakpointKind::kFunction:
      if (requested.name.empty()) return fail("The name of a function is missing.");
      CUDARR_CHECK(target_.select_context({target_.stop()}));
      return make_breakpoint(requested.name, parse_location(target_.debugger(), requested.name));
    case BreakpointKind::kInstruction: {
      CUDARR_TRY(base, parse_address(requested.name));
      return make_breakpoint('*' + format_hex_address(base + requested.number),
                             find_address_sites(target_.trace(), base + requested.number));
    }
    case BreakpointKind::kData:
      break;
  }
  const auto data_entry = data_ids_.find(requested.name);
  if (data_entry == data_ids_.end()) return fail("\"{}\" names no data of this session.", requested.name);
  return make_watchpoint(data_entry->second, requested.access, requested.condition);
}

// Memory that threads share is watched by address. A thread's own variable may move, and is followed.
Result<Breakpoint> EditorBreakpoints::make_watchpoint(const ScopedExpression& subject, WatchKind access,
                                                      const std::string& condition) {
  CUDARR_CHECK(target_.select_context(subject.frame_context));
  if (!condition.empty()) CUDARR_CHECK(evaluate(target_.debugger(), condition));
  CUDARR_TRY(expression, Expression::parse(subject.expression));
  CUDARR_TRY(value, evaluate(target_.debugger(), expression));
  const Space space = value.memory ? value.memory->location.space : Space::kLocal;
  const bool by_location = space != Space::kLocal && space != Space::kConstant;
  CUDARR_TRY(watchpoint, target_.session().make_watch(expression, access, by_location));
  return Breakpoint{.text = (by_location ? "-location " : "") + subject.expression, .watch = std::move(watchpoint)};
}

Result<std::string> EditorBreakpoints::register_data_id(const ScopedExpression& subject) {
  CUDARR_CHECK(make_watchpoint(subject, WatchKind::kWrite, ""));
  return data_ids_.emplace(format_text("{}:{}", data_ids_.size() + 1, subject.expression), subject).first->first;
}

std::optional<BreakpointKind> EditorBreakpoints::get_kind(unsigned number) const {
  const auto found = entries_.find(number);
  return found == entries_.end() ? std::nullopt : std::optional(found->second.kind);
}

std::vector<unsigned> EditorBreakpoints::take_deleted() {
  std::vector<unsigned> deleted;
  for (const auto& [number, entry] : entries_)
    if (!target_.session().breakpoints().contains(number)) deleted.push_back(number);
  for (const unsigned number : deleted) entries_.erase(number);
  return deleted;
}

}  // namespace cudarr::dap
