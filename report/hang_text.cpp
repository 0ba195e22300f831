#include "report/hang_text.h"

#include <algorithm>
#include <array>
#include <utility>

#include "analysis/location_key.h"
#include "common/format.h"
#include "common/number_ranges.h"
#include "common/plural.h"
#include "common/strings.h"
#include "replayer/source_location.h"
#include "report/host/call_sites.h"
#include "report/host/host_text.h"

namespace cudarr {
namespace {

constexpr size_t kMaxListedThreadGroups = 3;  // Applies to the locations in a sentence, and to the warps at each.

std::string format_loop_location(const SpinLoop& loop) {
  const Code& code = *loop.code;
  const LocationKey first = get_location_key(code, loop.head), last = get_location_key(code, loop.tail);
  if (first == last) return describe_location(code, loop.head);
  if (first.file.empty() || first.file != last.file)
    return format_text("{} to {}", describe_location(code, loop.head), describe_location(code, loop.tail));
  return format_text("{}:{}-{}", get_base_name(first.file), std::min(first.line, last.line),
                     std::max(first.line, last.line));
}

// "warps 1 to 3", "lanes 0 to 15 of warp 2"
std::string format_group_threads(const Trace& trace, const ThreadGroup& group) {
  std::set<unsigned> full_warps;
  std::vector<std::string> parts;
  for (const auto& [id, lanes] : group.threads) {
    const Warp& warp = trace.warp(id);
    std::set<unsigned> lane_numbers;
    for (const unsigned lane : lanes) lane_numbers.insert(lane);
    if (lanes == warp.lanes())
      full_warps.insert(warp.index);
    else
      parts.push_back(format_text("{} of warp {}", format_ranges("lane", lane_numbers), warp.index));
  }
  if (!full_warps.empty()) parts.insert(parts.begin(), format_ranges("warp", full_warps));
  if (parts.size() > kMaxListedThreadGroups) {
    const size_t omitted_count = parts.size() - kMaxListedThreadGroups;
    parts.resize(kMaxListedThreadGroups);
    parts.push_back("lanes of " + format_count(omitted_count, "more warp"));
  }
  return join_strings(parts, " and ");
}

std::string format_group_location(const Code& code, const ThreadGroup& group) {
  if (!group.instruction) return "an unknown location";
  return (group.is_at_barrier ? "the barrier at " : "") + describe_location(code, *group.instruction);
}

std::string format_forecast_loop(const SpinLoop& loop) {
  const std::string location = format_loop_location(loop);
  const std::string_view exit_text = loop.has_exit ? "" : " The loop has no exit.";
  if (loop.forecast == ForecastOutcome::kRepeats)
    return format_text(
        "Emulated forwards from the stop, it repeats the loop at {}, and nothing in its block changes.{}", location,
        exit_text);
  if (loop.forecast == ForecastOutcome::kUnknownCondition)
    return format_text("It is in the loop at {}. Whether it would leave depends on unknown values.{}", location,
                       exit_text);
  return format_text(
      "Emulated forwards from the stop, it is still in the loop at {} after its block has executed {}.{}", location,
      format_count(loop.forecast_step_count, "warp instruction"), exit_text);
}

// "lacks 1 of 2 expected arrivals, and lacks 672 transaction bytes"
std::string format_pending_counts(const emulator::MemoryBarrier& state) {
  const int64_t byte_count = state.pending_byte_count;
  const std::string arrivals = format_count(state.expected_arrival_count, "expected arrival");
  const std::string bytes = format_count(byte_count < 0 ? -byte_count : byte_count, "transaction byte");
  if (state.pending_arrival_count == 0 && byte_count != 0)
    return format_text("has had its {}, but {} {}", arrivals, byte_count > 0 ? "lacks" : "has an excess of", bytes);
  std::string text = format_text("lacks {} of {}", state.pending_arrival_count, arrivals);
  if (byte_count == 0) return text;
  return format_text("{}, and {} {}", text, byte_count > 0 ? "lacks" : "has an excess of", bytes);
}

struct HangFactFormatter {
  std::string operator()(const SpinLoop& loop) const {
    if (loop.forecast) return format_forecast_loop(loop);
    return format_text("It has iterated the loop at {} at least {} times{}.", format_loop_location(loop),
                       loop.iteration_count, loop.has_exit ? "" : ", and the loop has no exit");
  }

  std::string operator()(const PolledMemory& poll) const {
    const std::string text =
        format_text("The loop polls the {} {}", format_count(poll.size, "byte"), format_address(poll.address));
    if (!poll.value) return text + ". The value there is unknown.";
    if (poll.read_count == 0) return format_text("{}. The value there is {}.", text, *poll.value);
    return format_text("{}, and read {} there the last {} times.", text, *poll.value, poll.read_count);
  }

  std::string operator()(const MemoryBarrierWait& wait) const {
    const std::string text = format_text("It waits for the mbarrier {}", format_address(wait.address));
    if (!wait.state) return text + ", whose state is unknown.";
    return format_text("{}. The current phase, of parity {}, {}.", text, wait.state->parity ? 1 : 0,
                       format_pending_counts(*wait.state));
  }

  std::string operator()(const BlockCompletion& completion) const {
    return format_text("Emulated forwards from the stop, its block finishes after {}, so it may be slow and not hung.",
                       format_count(completion.step_count, "warp instruction"));
  }

  std::string operator()(const CounterUpdates& updates) const {
    return format_text("In a rerun, {} changed it with atomics, and {} did not.",
                       format_ranges("block", updates.updating_blocks), format_ranges("block", updates.missing_blocks));
  }

  std::string operator()(const BarrierWait& wait) const {
    std::vector<std::string> missing;
    for (const ThreadGroup& group :
         std::span(wait.missing).first(std::min(wait.missing.size(), kMaxListedThreadGroups)))
      missing.push_back(format_group_threads(trace, group) + " at " + format_group_location(*wait.code, group));
    if (wait.missing.size() > kMaxListedThreadGroups)
      missing.push_back("others at " + format_count(wait.missing.size() - kMaxListedThreadGroups, "more location"));
    return format_text("At {}: {}. {}", format_group_location(*wait.code, wait.waiting),
                       format_group_threads(trace, wait.waiting),
                       missing.empty() ? "No thread of the block that still runs is missing from it."
                                       : "Missing from it: " + join_strings(missing, "; ") + ".");
  }

  const Trace& trace;
};

}  // namespace

std::string format_hang_fact(const Trace& trace, const HangFact& fact) {
  return std::visit(HangFactFormatter{trace}, fact);
}

std::string_view get_kind_name(const HangFact& fact) {
  constexpr std::array kNames = {"spin_loop",    "polled_memory", "counter_updates",
                                 "barrier_wait", "mbarrier_wait", "block_completion"};
  static_assert(kNames.size() == std::variant_size_v<HangFact>);
  return kNames[fact.index()];
}

void append_call_sites(const HangFact& fact, std::vector<HostCallSite>& sites) {
  if (const auto* poll = std::get_if<PolledMemory>(&fact)) append_call_sites(poll->address, sites);
}

}  // namespace cudarr
