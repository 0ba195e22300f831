#include "report/text_report.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <ranges>
#include <set>
#include <utility>

#include "analysis/fault/diagnosis.h"
#include "analysis/fault/fault_groups.h"
#include "analysis/fault/recursion.h"
#include "analysis/host/data_loss.h"
#include "analysis/host/launch_count.h"
#include "analysis/host/reruns.h"
#include "common/format.h"
#include "common/plural.h"
#include "common/text.h"
#include "replayer/source_location.h"
#include "report/coverage_text.h"
#include "report/fault_text.h"
#include "report/host/host_text.h"
#include "report/lines.h"
#include "report/outline.h"
#include "report/verdict_text.h"

namespace cudarr {
namespace {

constexpr std::string_view kReportPrefix = "cudarr: ";
constexpr size_t kMaxListed = 8;  // Of stack frames, other fault groups and kernels.
constexpr size_t kMaxQuoted = 4;
constexpr size_t kMaxSourceText = 160;

std::string format_block_and_thread(const Fault& fault) {
  if (!fault.block) return {};
  return "block " + to_string(*fault.block) + (fault.thread ? ", thread " + to_string(*fault.thread) : "");
}

bool is_shown(const Link& link) { return link.kind != LinkKind::kSymptom; }

class TextReportWriter : LineWriter {
 public:
  TextReportWriter(const Trace& trace, ReportOutline& outline) : trace_(trace), outline_(outline) {}

  Result<std::string> write(const FaultSearchResult& search_result) && {
    CUDARR_TRY(warnings, find_warnings(trace_));
    for (RunId id; id.value < trace_.runs().size(); id = id + 1) {
      const auto run_faults = std::ranges::equal_range(search_result.faults, id, {}, &Fault::run);
      if (is_rerun(trace_, id)) continue;
      if (id.value > 0) write_line("");
      stated_losses_.clear();
      CUDARR_CHECK(run_faults.empty() ? write_verdict(search_result, id) : write_faults(run_faults));
      if (!run_faults.empty() && !search_result.coverage[id.value].empty()) write_line("");
      for (const CoverageNote& note : search_result.coverage[id.value]) write_line("  {}", format_coverage(note));
      for (const Loss& loss : warnings)
        if (loss.run == id && !stated_losses_.contains(loss.kind)) write_line("  {}", loss.detail);
    }
    return take_text();
  }

 private:
  // The first line of a run's report.
  void write_title(RunId run, const std::string& summary, bool is_report_title) {
    const auto rank = trace_.runs()[run.value].rank;
    const std::string title = rank ? format_text("rank {}: {}", *rank, summary) : summary;
    if (is_report_title) {
      outline_.title_line = get_line_count();
      outline_.title = escape_unprintable(title);
    }
    write_line("{}{}", kReportPrefix, title);
  }

  std::string get_kernel_name(KernelId kernel) const { return get_short_name(trace_.kernel(kernel).symbol); }

  std::string get_source_text(std::string_view file, uint32_t number) const {
    std::string_view text = trace_.get_source_line(file, number).value_or("");
    text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
    return truncate_text(text, kMaxSourceText);
  }

  // "moe.cu:34   float w = ...", or the machine code where there is no line or no text.
  Result<std::string> format_location_and_source(const Fault& fault) const {
    if (!fault.code || !fault.instruction) return "";
    CUDARR_TRY(code, trace_.get_code(*fault.code));
    std::string text = get_source_text(fault.file, fault.line);
    if (text.empty()) text = (*code)[*fault.instruction].text;
    const std::string location = fault.file.empty() ? describe_location(*code, *fault.instruction)
                                                    : format_text("{}:{}", fault.file, fault.line);
    return text.empty() ? location : location + "   " + text;
  }

  Result<> write_faults(std::span<const Fault> faults) {
    const std::vector<FaultGroup> groups = group_faults(faults);
    const Fault& fault = faults.front();
    CUDARR_TRY(diagnosis, diagnose_fault(trace_, fault, faults));
    const FormattedChain formatted_chain = format_chain(trace_, diagnosis.chain);
    const bool is_primary = !outline_.fault;
    if (is_primary) {
      outline_.fault = fault;
      outline_.chain = select_shown_links(diagnosis.chain);
    }
    std::string summary = format_headline(fault);
    if (fault.is_still_running())
      summary += format_text(": {} of the recorded blocks had not finished",
                             format_count(std::ranges::count_if(faults, &Fault::is_still_running), "thread"));
    write_title(fault.run, summary, is_primary);
    CUDARR_CHECK(write_launch_and_thread(groups.front()));
    if (const HostCallSite& launch = diagnosis.launch_site; launch.line != 0) {
      const std::string text = get_source_text(launch.file, launch.line);
      write_line("  launched at {}{}", format_call_site(launch), text.empty() ? "" : "   " + text);
      outline_.call_sites.push_back(launch);
    }
    CUDARR_TRY(location, format_location_and_source(fault));
    if (!location.empty()) write_line("  {}", location);
    write_stack(diagnosis, fault);
    for (const Fact& fact : diagnosis.facts) {
      write_line("  {}", format_fact(trace_, fact));
      append_fact_call_sites(fact, outline_.call_sites);
    }
    CUDARR_CHECK(write_chain(formatted_chain, fault));
    if (std::ranges::any_of(diagnosis.chain.rerun_targets,
                            [&](const RerunTarget& end) { return can_follow(fault.run, end); }))
      write_line("  To follow it further back, record with --follow, which runs the program again.");
    write_cited_source(formatted_chain, fault, diagnosis.launch_site);
    CUDARR_CHECK(write_other_groups(groups));
    if (!diagnosis.caveats.empty()) write_line("");
    for (const Caveat& caveat : diagnosis.caveats) write_line("  {}", format_caveat(trace_, caveat));
    if (fault.unknown_thread && fault.unknown_thread->loss != nullptr)
      stated_losses_.insert(fault.unknown_thread->loss->kind);
    if (const Run& run = trace_.runs()[fault.run.value];
        !fault.position && run.termination_reason != TerminationReason::kFault)
      write_line("  {} {}.", run.program, describe_ending(run));
    return {};
  }

  Result<> write_launch_and_thread(const FaultGroup& group) {
    const Fault& fault = *group.first_fault;
    if (!fault.kernel) {
      write_line("  in an unknown kernel");
      return {};
    }
    CUDARR_TRY(host, HostView::create(trace_, fault.run, fault.launch));
    const Launch* launch = host.launch();
    std::string text = get_kernel_name(*fault.kernel);
    if (fault.position) {
      const Warp& warp = trace_.warp(fault.position->warp);
      const uint32_t shared = launch != nullptr ? launch->dynamic_shared : 0;
      text += format_text("<<<{}, {}{}>>>", format_dimensions(warp.grid_size), format_dimensions(warp.block_size),
                          shared != 0 ? format_text(", {}", shared) : "");
    }
    if (fault.launch)
      text += format_text(", launch {}", fault.launch->value);
    else if (!trace_.has_loss(fault.run, LossKind::kNoHostLog))
      text += ", launch unknown";
    if (launch != nullptr && launch->graph != 0)
      text += format_text(" (replay {} of graph {})", launch->replay, launch->graph);
    if (fault.block) text += ", " + format_block_and_thread(fault);
    if (group.first_warp_thread_count > 1)
      text += format_text(" and {} more of its warp", group.first_warp_thread_count - 1);
    write_line("  in {}{}", text, fault.wait_state == WaitState::kAtBarrier ? ", waiting at a barrier" : "");
    return {};
  }

  void write_stack(const Diagnosis& diagnosis, const Fault& fault) {
    std::span<const Frame> frames = diagnosis.stack.frames;
    while (frames.size() > 1 && is_library_file(frames.front().file) && !is_library_file(fault.file))
      frames = frames.subspan(1);
    if (frames.size() < 2 && diagnosis.is_stack_complete()) return;
    size_t listed_count = 0;
    for (bool innermost = true; !frames.empty() && listed_count < kMaxListed; innermost = false) {
      const auto [length, repeat_count] = innermost ? FrameCycle() : find_frame_cycle(frames);
      for (const Frame& frame : frames.first(length)) {
        std::string text = frame.function.empty() ? "an inlined function" : get_short_name(frame.function);
        if (!frame.file.empty() && !innermost) text += format_text(" at {}:{}", get_base_name(frame.file), frame.line);
        if (repeat_count > 1) text += format_text(" ({} times{})", repeat_count, length > 1 ? ", in turn" : "");
        write_line("    {} {}", innermost ? "in" : "called from", text);
      }
      listed_count += length;
      frames = frames.subspan(length * repeat_count);
    }
    if (!frames.empty()) write_line("    and {} more", format_count(frames.size(), "frame"));
    if (!diagnosis.is_stack_complete()) write_line("    The stack ends here: {}", format_stack_truncation(diagnosis));
  }

  // Without line information, the report has just named the faulting function, so its links need only their offsets.
  Result<FormattedChain> abbreviate_locations(FormattedChain chain, const Fault& fault) const {
    if (!fault.code || !fault.instruction || !fault.file.empty()) return chain;
    CUDARR_TRY(code, trace_.get_code(*fault.code));
    const std::string& symbol = code->functions[(*code)[*fault.instruction].function].symbol;
    for (FormattedLink& link : chain.links) {
      if (link.code == nullptr || !link.file.empty()) continue;
      const Instruction& instruction = (*link.code)[link.instruction];
      if (const Function& function = link.code->functions[instruction.function]; function.symbol == symbol)
        link.location_text = format_text("+{:#x}", instruction.address - (*link.code)[function.first].address);
    }
    return chain;
  }

  Result<> write_chain(const FormattedChain& chain, const Fault& fault) {
    CUDARR_TRY(abbreviated, abbreviate_locations(chain, fault));
    const std::vector<std::string> lines = format_chain_lines(abbreviated);
    if (lines.empty()) return {};
    write_line("");
    const bool explains_value = fault.access && fault.kind != FaultKind::kStackOverflow;
    write_line("  {}", fault.counterpart ? "What happened:"
                       : explains_value  ? "Where it came from:"
                                         : "How it got here:");
    size_t first_line = get_line_count();
    for (const FormattedLink& link : chain.links | std::views::filter(is_shown)) {
      const size_t end_line = first_line + (link.detail.empty() ? 1 : 2);
      outline_.links.push_back({link, std::exchange(first_line, end_line), end_line});
      outline_.call_sites.insert(outline_.call_sites.end(), link.call_sites.begin(), link.call_sites.end());
    }
    for (const std::string& text : lines) write_line("    {}", text);
    return {};
  }

  bool can_follow(RunId run, const RerunTarget& end) const {
    return trace_.runs()[run.value].engine == Engine::kInline && !find_rerun(trace_, run, end);
  }

  // Quotes up to kMaxQuoted source lines of `chain` that are not shown yet: findings first, then the earliest links.
  void write_cited_source(const FormattedChain& chain, const Fault& fault, const HostCallSite& launch_site) {
    using FileLine = std::pair<std::string_view, uint32_t>;
    std::set<FileLine> shown = {{fault.file, fault.line}, {launch_site.file, launch_site.line}};
    std::set<const FormattedLink*> quoted_links;
    for (const bool findings : {true, false})
      for (const FormattedLink& link : chain.links | std::views::reverse)
        if (link.kind >= (findings ? LinkKind::kFinding : LinkKind::kStep) && quoted_links.size() < kMaxQuoted &&
            !get_source_text(link.file, link.line).empty() && shown.emplace(link.file, link.line).second)
          quoted_links.insert(&link);
    size_t width = 0;
    for (const FormattedLink* link : quoted_links) width = std::max(width, link->location_text.size());
    if (quoted_links.empty()) return;
    write_line("");
    write_line("  In the source:");
    for (const FormattedLink* link : quoted_links)
      write_line("    {:{}}   {}", link->location_text, width, get_source_text(link->file, link->line));
  }

  Result<> write_other_groups(std::span<const FaultGroup> groups) {
    std::vector<std::string> lines;
    const FaultGroup& primary = groups.front();
    if (const size_t warps = primary.warps.size(); warps > 1 && primary.thread_count > primary.first_warp_thread_count)
      lines.push_back(format_text("{} of {} {} at the same location.",
                                  format_count(primary.thread_count - primary.first_warp_thread_count, "thread"),
                                  format_count(warps - 1, "other warp"),
                                  primary.first_fault->is_still_running() ? "stopped" : "failed"));
    for (const FaultGroup& group : groups.subspan(1).first(std::min(groups.size() - 1, kMaxListed))) {
      CUDARR_TRY(location, format_location_and_source(*group.first_fault));
      lines.push_back(format_other_group(group, *primary.first_fault));
      if (!location.empty()) lines.push_back("  " + location);
    }
    if (groups.size() - 1 > kMaxListed)
      lines.push_back(
          format_text("The faults table has {}.", format_count(groups.size() - 1 - kMaxListed, "more location")));
    CUDARR_TRY(stops, trace_.get_stops());
    for (const Stop& stop : stops)
      if (stop.run == primary.first_fault->run && stop.other_faulted_warps > 0)
        lines.push_back(format_text("At least {} {} in blocks that were not recorded.",
                                    format_count(stop.other_faulted_warps, "more warp"),
                                    primary.first_fault->is_still_running() ? "had not finished" : "faulted"));
    if (!lines.empty()) write_line("");
    for (const std::string& text : lines) write_line("  {}", text);
    return {};
  }

  std::string format_other_group(const FaultGroup& group, const Fault& primary) const {
    const Fault& fault = *group.first_fault;
    std::string summary = format_headline(fault);
    if (fault.is_still_running())
      summary = fault.wait_state == WaitState::kAtBarrier  ? "waiting at a barrier"
                : fault.wait_state == WaitState::kForLanes ? "waiting for other lanes of the warp"
                                                           : "running";
    std::string text = format_text("Also {}", summary);
    if (fault.kernel && fault.kernel != primary.kernel) text += " in " + get_kernel_name(*fault.kernel);
    if (group.thread_count > 1)
      return format_text("{}: {} threads, the first in {}", text, group.thread_count, format_block_and_thread(fault));
    return fault.block ? text + ": " + format_block_and_thread(fault) : text;
  }

  Result<> write_verdict(const FaultSearchResult& search_result, RunId id) {
    const Run& run = trace_.runs()[id.value];
    CUDARR_TRY(launches, count_launches(trace_, id));
    std::vector<const Kernel*> untraced;
    for (const Kernel& kernel : trace_.kernels())
      if (kernel.run == id && !kernel.untraced.empty()) untraced.push_back(&kernel);

    const Verdict verdict = find_verdict(trace_, search_result, id);
    const bool mentions_untraced = verdict.kind == VerdictKind::kClean && !untraced.empty();
    write_title(id,
                describe_verdict(verdict, search_result, id) +
                    (mentions_untraced ? ", but " + format_count(untraced.size(), "kernel") + " ran untraced" : ""),
                get_line_count() == 0);
    write_line("  {} {}, after {}{}.", run.program, describe_ending(run), format_qualifier(launches),
               format_count(launches.total, "kernel launch", "kernel launches"));
    write_history_size(id);
    for (const Kernel* kernel : std::span(untraced).first(std::min(untraced.size(), kMaxListed)))
      write_line("  {} ran untraced, so it has no history: {}", get_short_name(kernel->symbol), kernel->untraced);
    if (untraced.size() > kMaxListed) write_line("  `cudarr info` names the other {}.", untraced.size() - kMaxListed);
    if (verdict.kind == VerdictKind::kFault || verdict.kind == VerdictKind::kUnfinished) return {};
    for (const std::string& text : describe_check_coverage(verdict, run, launches)) write_line("  {}", text);
    for (const Loss& gap : verdict.check_gaps) stated_losses_.insert(gap.kind);
    if (run.checks.empty() && launches.total > 0 && run.engine == Engine::kInline)
      write_line("  If its results are wrong, record with --check all: that finds mistakes which do not crash.");
    return {};
  }

  void write_history_size(RunId run) {
    uint64_t warps = 0, steps = 0;
    for (size_t id = 0; id < trace_.warps().size(); ++id) {
      if (trace_.warp(WarpId(id)).run != run) continue;
      ++warps;
      steps += trace_.step_count(WarpId(id));
    }
    if (steps > 0) write_line("  The trace holds {} of {}.", format_count(steps, "step"), format_count(warps, "warp"));
  }

  const Trace& trace_;
  ReportOutline& outline_;
  std::set<LossKind> stated_losses_;  // Those that the current run's lines already state.
};

}  // namespace

std::vector<std::string> format_chain_lines(const FormattedChain& chain, bool with_numbers) {
  auto links = chain.links | std::views::filter(is_shown);
  size_t width = 0, code_width = 0, number = 0;
  for (const FormattedLink& link : links) {
    width = std::max(width, link.location_text.size() + 3);
    code_width = std::max(code_width, link.machine_code.empty() ? 0 : link.machine_code.size() + 3);
  }
  std::vector<std::string> lines;
  for (const FormattedLink& link : links) {
    const std::string label =
        with_numbers ? format_text("{:4}", link.step_position ? format_text("#{}", ++number) : "") : "";
    lines.push_back(
        format_text("{}{:{}}{:{}}{}", label, link.location_text, width, link.machine_code, code_width, link.text));
    if (!link.detail.empty()) lines.push_back(std::string(label.size() + width + code_width, ' ') + link.detail);
  }
  if (chain.omitted_count > 0)
    lines.push_back(format_count(chain.omitted_count, "more link was", "more links were") + " left out.");
  return lines;
}

std::string describe_ending(const Run& run) {
  switch (run.termination_reason) {
    case TerminationReason::kExited:
      return format_text("exited with status {}", run.status);
    case TerminationReason::kSignalled: {
      const char* name = sigabbrev_np(run.status);
      return format_text("was killed by signal {}{}", run.status, name != nullptr ? format_text(" (SIG{})", name) : "");
    }
    case TerminationReason::kEnded:
      return "ended without calling exit, as a process that is killed does";
    case TerminationReason::kFault:
      return "was stopped at a fault";
    case TerminationReason::kHang:
      return "was stopped as hung";
    case TerminationReason::kInterrupted:
      return "was interrupted";
    default:
      return "had not ended when the recording did";
  }
}

Result<std::string> format_search_result(const Trace& trace, const FaultSearchResult& search_result) {
  ReportOutline unused;
  return TextReportWriter(trace, unused).write(search_result);
}

Result<std::string> format_text_report(const Trace& trace) {
  CUDARR_TRY(search_result, search_for_faults(trace));
  return format_search_result(trace, search_result);
}

Result<ReportOutline> build_report_outline(const Trace& trace) {
  ReportOutline outline;
  CUDARR_TRY(search_result, search_for_faults(trace));
  CUDARR_TRY(text, TextReportWriter(trace, outline).write(search_result));
  for (const auto line : text | std::views::split('\n')) outline.lines.emplace_back(std::string_view(line));
  outline.lines.pop_back();
  outline.faults = std::move(search_result.faults);
  return outline;
}

}  // namespace cudarr
