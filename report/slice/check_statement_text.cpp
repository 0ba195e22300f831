#include "report/slice/check_statement_text.h"

#include <array>
#include <utility>

#include "common/format.h"
#include "common/text.h"
#include "replayer/source_location.h"
#include "report/host/host_text.h"
#include "report/slice/value_text.h"

namespace cudarr {
namespace {

// "reads 1.5 there", or "reads it" if the value is unknown.
std::string format_checked_access(const chain::CheckedAccess& access) {
  if (!access.kind) return "accesses it";
  if (access.kind == AccessKind::kAtomic) return "updates it atomically";
  const bool is_read = access.kind == AccessKind::kRead;
  if (!access.value) return is_read ? "reads it" : "stores to it";
  return format_text("{} {} there", is_read ? "reads" : "stores", chain::format_value(*access.value));
}

class CheckStatementFormatter {
 public:
  CheckStatementFormatter(const Trace& trace, const Link& link) : trace_(trace), link_(link) {}

  std::string operator()(chain::ExitWithoutUpdate) const {
    return format_text("in a rerun, {} exited without changing it", format_thread_and_block());
  }

  std::string operator()(const chain::PolledValueWrite& write) const {
    const Warp &writer = get_warp(), &reader = trace_.warp(write.reader);
    const bool is_same_block = writer.block == reader.block && writer.launch == reader.launch;
    std::string thread = is_same_block ? format_thread() : format_thread_and_block();
    if (writer.launch != reader.launch && writer.launch) thread += format_text(" in launch {}", writer.launch->value);
    return format_text("{}{} wrote that {}{}", writer.run != reader.run ? "in a rerun, " : "", thread, write.value,
                       format_writer_state(write));
  }

  std::string operator()(const chain::UninitializedSharedRead& read) const {
    return format_text("{} {}, and no thread of the block had written it", format_thread(),
                       format_checked_access(read.access));
  }

  std::string operator()(chain::UninitializedUse use) const {
    constexpr std::array kUses = {"a branch", "a store", "an address"};
    return format_text("what was made from that value is used by {}, in {}", format_thread(),
                       kUses[std::to_underlying(use)]);
  }

  std::string operator()(const chain::SharedRaceAccess& race) const {
    return format_text("{}{} {}", format_thread(), race.is_counterpart ? ", of another warp," : "",
                       format_checked_access(race.access));
  }

  std::string operator()(chain::EnclosingBarrier barrier) const {
    return format_text("this barrier comes {} both", barrier == chain::EnclosingBarrier::kBefore ? "before" : "after");
  }

  std::string operator()(const chain::StreamRaceAccess& race) const {
    return format_text("{} {}{}", format_stream_operation(trace_, *race.launch), format_checked_access(race.access),
                       race.is_counterpart ? ", in " + format_thread_and_block() : "");
  }

  std::string operator()(const chain::StreamEnqueue& enqueue) const {
    const HostEvent& call = *enqueue.call;
    return format_text("{} was put on {}{}{}", format_stream_operation(trace_, call),
                       call.stream == 0 ? "the default stream" : format_text("stream {}", call.stream),
                       enqueue.has_different_host_threads ? format_text(" by host thread {}", call.thread) : "",
                       enqueue.lacks_wait ? ", with no wait for the former" : "");
  }

 private:
  const Warp& get_warp() const { return trace_.warp(link_.step_position->warp); }
  std::string format_thread() const { return "thread " + to_string(get_warp().get_thread_coordinates(link_.lane)); }
  std::string format_thread_and_block() const { return format_thread() + " of block " + to_string(get_warp().block); }

  std::string format_writer_state(const chain::PolledValueWrite& write) const {
    switch (write.state) {
      case chain::WriterState::kUnknown:
        return " and did not write there again in the recording";
      case chain::WriterState::kStopped:
        return ", has not written there since, and is stopped at " + describe_location(*link_.code, write.stopped_at);
      case chain::WriterState::kExited:
        return ", and then exited without writing there again";
    }
    std::unreachable();
  }

  const Trace& trace_;
  const Link& link_;
};

}  // namespace

std::string format_check_statement(const Trace& trace, const Link& link, const CheckStatement& statement) {
  return std::visit(CheckStatementFormatter(trace, link), statement);
}

std::string_view get_kind_name(const CheckStatement& statement) {
  constexpr std::array kNames = {"exit_without_update", "polled_value_write", "uninitialized_shared_read",
                                 "uninitialized_use",   "shared_race_access", "enclosing_barrier",
                                 "stream_race_access",  "stream_enqueue"};
  static_assert(kNames.size() == std::variant_size_v<CheckStatement>);
  return kNames[statement.index()];
}

std::string format_stream_operation(const Trace& trace, const HostEvent& event) {
  if (std::holds_alternative<Launch>(event.payload)) return format_launch_name(trace, event);
  return std::holds_alternative<Copy>(event.payload) ? "a copy" : "a memset";
}

}  // namespace cudarr
