#include "report/host/provenance_text.h"

#include <algorithm>
#include <map>

#include "common/format.h"
#include "common/plural.h"
#include "replayer/source_location.h"
#include "report/host/host_text.h"

namespace cudarr {
namespace {

constexpr size_t kMaxNamedKernels = 2;

// Trace::events() has succeeded, because the analysis found `index` there.
const HostEvent& get_host_event(const Trace& trace, size_t index) { return (*trace.get_events())[index]; }

std::string format_host_write(const HostEvent& event) {
  if (const auto* fill = std::get_if<Memset>(&event.payload)) return format_text("memset to {:#x}", fill->value);
  const CopyKind kind = std::get<Copy>(event.payload).kind;
  return kind == CopyKind::kHostToDevice || kind == CopyKind::kHostToHost ? "copy from the host"
                                                                          : "copy from device memory";
}

// "35 launches of advance and launch 2 (fill)"
std::string format_launch_names(const Trace& trace, std::span<const size_t> events) {
  std::vector<std::vector<size_t>> by_kernel;
  std::map<KernelId, size_t> indices;
  for (const size_t event : events) {
    const auto [entry, added] =
        indices.emplace(std::get<Launch>(get_host_event(trace, event).payload).kernel, indices.size());
    if (added) by_kernel.emplace_back();
    by_kernel[entry->second].push_back(event);
  }
  std::string text;
  size_t named_count = 0;
  for (size_t i = 0; i < std::min(by_kernel.size(), kMaxNamedKernels); ++i) {
    const HostEvent& latest = get_host_event(trace, by_kernel[i].front());
    if (i > 0) text += i + 1 == by_kernel.size() ? " and " : ", ";
    text += by_kernel[i].size() == 1
                ? format_launch_name(trace, latest)
                : format_text("{} launches of {}", by_kernel[i].size(),
                              get_short_name(trace.kernel(std::get<Launch>(latest.payload).kernel).symbol));
    named_count += by_kernel[i].size();
  }
  return named_count == events.size() ? text : format_text("{} and {} more", text, events.size() - named_count);
}

// A clause that starts with `prefix`; empty if `launches` is.
std::string format_intervening_launches(const Trace& trace, std::string_view prefix,
                                        const InterveningLaunches& launches) {
  if (launches.empty()) return {};
  const std::string_view qualifier = launches.log_lacks_launches ? "in the log, " : "";
  if (launches.candidate_events.empty())
    return format_text("{}{}{} ran without this buffer among the arguments", prefix, qualifier,
                       format_count(launches.other_count, "launch", "launches"));
  return format_text("{}{}{} {}may have written it", prefix, qualifier,
                     format_launch_names(trace, launches.candidate_events),
                     launches.candidates_have_pointer ? "got this buffer and " : "");
}

struct HostCauseFormatter {
  const Trace& trace;
  const HostEvent& event;

  std::string operator()(const host_cause::LastHostWrite& write) const {
    const std::string text =
        format_text("a {} {} {}", format_host_write(event), write.certain ? "wrote" : "is the last logged write to",
                    write.partial ? "part of it" : "it");
    if (write.certain && write.launches.empty()) return text + ", and no launch came between";
    return text + format_intervening_launches(trace, "; since then, ", write.launches);
  }

  std::string operator()(host_cause::ConfirmedHostWrite /*write*/) const {
    return format_text("a {} wrote it, and a rerun saw no kernel store it there", format_host_write(event));
  }

  std::string operator()(const host_cause::CopySource& copy) const {
    return "that copy read it " + format_address(copy.source);
  }

  std::string operator()(const host_cause::UninitializedAllocation& allocation) const {
    if (allocation.launches.empty()) return "no copy, memset or earlier launch has written it since this allocation";
    return "no copy or memset has written it since this allocation" +
           format_intervening_launches(trace, ", and ", allocation.launches);
  }

  std::string operator()(const host_cause::ReusedMemory& memory) const { return format_reuse(memory.previous); }

  std::string operator()(host_cause::UnorderedWork /*work*/) const {
    if (std::holds_alternative<Launch>(event.payload))
      return format_launch_name(trace, event) + " got this buffer too, and nothing orders it with this launch";
    return format_text("nothing orders this {} with the launch", format_host_write(event));
  }

  std::string operator()(const host_cause::IneffectiveWait& wait) const {
    return format_text("this waited for nothing, and so not for {}: the event was first recorded later, at {}",
                       format_launch_name(trace, get_host_event(trace, wait.launch_event)),
                       format_call_site(wait.recorded_at));
  }
};

struct WriterCaveatFormatter {
  const Trace& trace;

  std::string operator()(writer_caveat::NeverWritten caveat) const {
    return format_text("Nothing in this {} had written it.", caveat.space == Space::kShared ? "block" : "thread");
  }

  std::string operator()(writer_caveat::NoRecordedStore /*caveat*/) const {
    return "The recording holds no store that put it there.";
  }

  std::string operator()(writer_caveat::UnrecordedWrite /*caveat*/) const {
    return "A write that was not recorded put it there.";
  }

  std::string operator()(writer_caveat::ExternalWriter writer) const {
    using enum writer_caveat::ExternalWriter;
    const std::string_view subject = writer == kHost       ? "The host"
                                     : writer == kImporter ? "A process or device to which the program exported it"
                                                           : "Another process, API or mapping";
    return format_text("{} can write this memory directly, which leaves no record.", subject);
  }

  std::string operator()(writer_caveat::NoStoreInRerun /*caveat*/) const {
    return "A rerun saw no kernel store this value there.";
  }

  std::string operator()(const writer_caveat::UnrecordedOwnStores& stores) const {
    std::string text = "Steps of this launch that were not recorded may have changed it";
    if (stores.argument_number)
      text += format_text(": the kernel stores to this buffer through argument {}", *stores.argument_number);
    return text + ".";
  }

  std::string operator()(const writer_caveat::UnknownAtomicResults& atomics) const {
    return format_text("Atomics of this launch change it{}, such as that at {}; the values that they left are unknown.",
                       atomics.in_rerun ? " in a rerun" : "", describe_location(*atomics.code, atomics.instruction));
  }

  std::string operator()(const writer_caveat::DroppedLaunches& launches) const {
    return format_text("The log dropped {}{} since then, which may have written it.",
                       launches.is_lower_bound ? "at least " : "", format_count(launches.count, "launch", "launches"));
  }

  std::string operator()(writer_caveat::IncompleteLog /*caveat*/) const {
    return "The log is incomplete, so a call that it lacks may have written it.";
  }

  std::string operator()(const writer_caveat::LaunchesAfterStore& caveat) const {
    return format_intervening_launches(trace, "Since then, ", caveat.launches) + " too.";
  }

  std::string operator()(const writer_caveat::LaunchesAfterHostWrite& caveat) const {
    return format_text("After the {} at {}{}.", format_host_write(get_host_event(trace, caveat.event)),
                       format_call_site(caveat.call_site), format_intervening_launches(trace, ", ", caveat.launches));
  }

  std::string operator()(const writer_caveat::ConflictingValue& conflict) const {
    const HostEvent& event = get_host_event(trace, conflict.event);
    const std::string evidence = conflict.host_write_site
                                     ? format_text("The {} at {} wrote another value", format_host_write(event),
                                                   format_call_site(*conflict.host_write_site))
                                     : "It had another value in " + format_launch_name(trace, event);
    return format_text("{}{}.", evidence, format_intervening_launches(trace, "; ", conflict.launches));
  }

  std::string operator()(const writer_caveat::NoLoggedHostWrite& caveat) const {
    return format_text("The log has no copy or memset to it since its allocation{}.",
                       format_intervening_launches(trace, "; ", caveat.launches));
  }

  std::string operator()(const writer_caveat::NoHostWrite& caveat) const {
    return format_text("No copy or memset{} wrote it{}.", caveat.has_external_writer ? " of this process" : "",
                       format_intervening_launches(trace, "; ", caveat.launches));
  }

  std::string operator()(writer_caveat::InitialValue /*caveat*/) const {
    return "No copy, memset or earlier launch changed its initial value.";
  }
};

}  // namespace

std::string format_host_cause(const Trace& trace, const HostCause& cause) {
  return std::visit(HostCauseFormatter{trace, get_host_event(trace, cause.event)}, cause.detail);
}

std::string format_writer_caveats(const Trace& trace, std::span<const WriterCaveat> caveats) {
  std::string text;
  for (const WriterCaveat& caveat : caveats)
    text += (text.empty() ? "" : " ") + std::visit(WriterCaveatFormatter{trace}, caveat);
  return text;
}

}  // namespace cudarr
