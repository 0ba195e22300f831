#include <algorithm>
#include <ctime>
#include <iostream>
#include <memory>
#include <set>

#include "analysis/fault/faults.h"
#include "analysis/host/data_loss.h"
#include "analysis/host/launch_count.h"
#include "analysis/host/reruns.h"
#include "cli/subcommand.h"
#include "cli/trace_input.h"
#include "common/plural.h"
#include "common/strings.h"
#include "postmortem/core_dump/core_dump.h"
#include "replayer/source_location.h"
#include "report/lines.h"
#include "report/share.h"
#include "report/text_report.h"
#include "report/verdict_text.h"

namespace cudarr {
namespace {

std::string format_date(int64_t seconds) {
  const std::time_t time = seconds;
  std::tm parts{};
  std::array<char, 64> text{};
  if (gmtime_r(&time, &parts) == nullptr) return "an unknown date";
  return {text.data(), std::strftime(text.data(), text.size(), "%F %T UTC", &parts)};
}

class InfoWriter : LineWriter {
 public:
  explicit InfoWriter(const Trace& trace) : trace_(trace) {}

  Result<std::string> write() && {
    if (is_core_dump(trace_.path()))
      write_line("{}: a GPU core dump. What follows describes the {} trace that cudarr makes of it.",
                 trace_.path().string(), format_size(trace_.file_size()));
    else
      write_line("{}: {}, format {}{}", trace_.path().string(), format_size(trace_.file_size()),
                 trace_.format_version(), trace_.is_finished() ? "" : ", unfinished (it opens more slowly)");
    for (RunId id; id.value < trace_.runs().size(); id = id + 1) {
      const Run& run = trace_.runs()[id.value];
      if (is_rerun(trace_, id))
        write_line("  Run again for {}", format_rerun_selection(*run.rerun));
      else
        write_run(run);
    }
    CUDARR_TRY(found, search_for_faults(trace_));
    if (found.faults.empty()) {
      write_line("  Verdict: {}", describe_verdict(find_verdict(trace_, found, RunId()), found, RunId()));
    } else {
      CUDARR_TRY(fault_signature, compute_signature(trace_, found.faults.front()));
      write_line("  Fault: {}", fault_signature);
    }
    CUDARR_CHECK(write_contents());
    CUDARR_CHECK(write_data_loss());
    CUDARR_CHECK(write_disclosures());
    return take_text();
  }

 private:
  void write_run(const Run& run) {
    const auto or_unknown = [](const std::string& text) { return text.empty() ? "unknown" : text; };
    const bool is_dump = run.engine == Engine::kCoreDump;
    if (is_dump)
      write_line("  {} was dumped at {}", run.program, run.started != 0 ? format_date(run.started) : "an unknown date");
    else
      write_line("  {}{} started at {} and {}", run.program, run.rank ? format_text(" (rank {})", *run.rank) : "",
                 format_date(run.started), describe_ending(run));
    std::vector<std::string> devices;
    devices.reserve(run.devices.size());
    for (const Device& device : run.devices)
      devices.push_back(format_text("{} ({})", device.name, device.architecture));
    write_line("  On {}, driver {}, CUDA {}", devices.empty() ? "an unknown GPU" : join_strings(devices),
               or_unknown(run.driver_version), or_unknown(run.cuda_version));
    if (is_dump) return write_line("  Converted from a core dump by cudarr {}", or_unknown(run.recorder_version));
    write_line("  Recorded by cudarr {} with the {} engine{}", or_unknown(run.recorder_version),
               run.engine == Engine::kInline ? "inline" : "step", run.selection.empty() ? "" : " and " + run.selection);
    if (!run.checks.empty()) write_line("  Checks: {}", run.checks);
  }

  Result<> write_contents() {
    CUDARR_TRY(events, trace_.get_events());
    std::array<uint64_t, std::variant_size_v<decltype(HostEvent::payload)>> counts{};
    std::vector<uint64_t> launches(trace_.kernels().size());
    for (const HostEvent& event : events) {
      ++counts[event.payload.index()];
      if (const auto* launch = std::get_if<Launch>(&event.payload)) ++launches[launch->kernel.value];
    }
    const auto count = [&]<class Kind>(const Kind& kind) { return counts[decltype(HostEvent::payload)(kind).index()]; };
    write_line("");
    write_line("Holds");
    if (trace_.has_loss(LossKind::kNoHostLog) && events.empty()) {
      std::ranges::fill(launches, 1);  // A core dump has a kernel for each launch.
      write_kernels(launches, "");
      return {};
    }
    write_line("  Host calls: {}",
               join_strings(std::vector{
                   format_count(count(Launch{}), "launch", "launches"), format_count(count(Allocation{}), "allocation"),
                   format_count(count(Free{}), "free"), format_count(count(Copy{}), "copy", "copies"),
                   format_count(count(Memset{}), "memset"), format_text("{} on streams and events", count(Order{}))}));
    bool lacks_launches = false;
    for (RunId run; run.value < trace_.runs().size(); run = run + 1) {
      CUDARR_TRY(launch_count, count_launches(trace_, run));
      lacks_launches |= !launch_count.exact || launch_count.logged < launch_count.total;
    }
    write_kernels(launches, lacks_launches ? "at least " : "");
    return {};
  }

  void write_kernels(const std::vector<uint64_t>& launches, std::string_view qualifier) {
    struct KernelHistory {
      std::set<std::pair<std::optional<LaunchId>, uint64_t>> blocks;
      uint64_t warps = 0, steps = 0;
    };
    std::vector<KernelHistory> histories(launches.size());
    for (size_t id = 0; id < trace_.warps().size(); ++id) {
      const Warp& warp = trace_.warp(WarpId(id));
      KernelHistory& history = histories[warp.kernel.value];
      history.blocks.emplace(warp.launch, warp.grid_size.to_linear_index(warp.block));
      ++history.warps;
      history.steps += trace_.step_count(WarpId(id));
    }
    for (size_t id = 0; id < histories.size(); ++id) {
      const KernelHistory& history = histories[id];
      write_line("  {}: {}{}; {}", get_short_name(trace_.kernel(KernelId(id)).symbol), qualifier,
                 format_count(launches[id], "launch", "launches"),
                 history.warps == 0
                     ? "no history recorded"
                     : format_text("{} of {} in {}", format_count(history.steps, "step"),
                                   format_count(history.warps, "warp"), format_count(history.blocks.size(), "block")));
    }
  }

  Result<> write_data_loss() {
    CUDARR_TRY(gaps, find_data_losses(trace_));
    write_line("");
    write_line("Lacks");
    write_line("  The steps of all other warps, and memory that no recorded step or stop shows.");
    for (const Loss& gap : gaps)
      write_line("  {}{}", gap.severity() == LossSeverity::kWarning ? "Warning: " : "", gap.detail);
    return {};
  }

  Result<> write_disclosures() {
    write_line("");
    write_line("Reveals, if you send it");
    CUDARR_TRY(disclosures, list_disclosures(trace_));
    for (const std::string& text : disclosures) write_line("  {}", text);
    return {};
  }

  const Trace& trace_;
};

}  // namespace

Result<std::string> format_trace_info(const Trace& trace) { return InfoWriter(trace).write(); }

Subcommand make_info_command() {
  auto path = std::make_shared<std::string>();
  auto input = std::make_shared<TraceInput>();
  return {.name = "info",
          .help = "Say what a trace holds and lacks, and what it would reveal if sent",
          .options = {{"TRACE", "FILE", "The trace, or a GPU core dump", path.get(), true},
                      input->make_source_option(),
                      input->make_timeout_option()},
          .run = [path, input]() -> Result<int> {
            CUDARR_TRY(trace, input->open(*path));
            CUDARR_TRY(text, format_trace_info(trace));
            std::cout << text;
            return 0;
          }};
}

}  // namespace cudarr
