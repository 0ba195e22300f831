#include "report/race_text.h"

#include <array>

#include "common/format.h"
#include "replayer/source_location.h"
#include "report/host/call_sites.h"
#include "report/host/host_text.h"
#include "report/slice/check_statement_text.h"

namespace cudarr {
namespace {

struct ViolationFactFormatter {
  std::string operator()(const UninitializedSharedAddress& address) const {
    return format_text(
        "The address is at offset {} of the block's shared memory, which is uninitialized until the block writes it.",
        address.offset);
  }

  std::string operator()(const SharedRaceAddress& race) const {
    return format_text(
        "The address is at offset {} of the block's shared memory. Another warp accesses it at {}, and no "
        "__syncthreads lies between the two.",
        race.offset, describe_location(*race.code, race.counterpart));
  }

  std::string operator()(const StreamRaceAddress& race) const {
    return format_text("The address is {}.", format_address(race.address));
  }

  std::string operator()(const RacingOperation& operation) const {
    return format_text("On another stream, {} {}.", format_stream_operation(trace, *operation.call),
                       operation.is_ordered_after ? "writes it only afterwards, although this launch was to wait for it"
                                                  : "accesses it too, and nothing orders the two");
  }

  const Trace& trace;
};

}  // namespace

std::string format_violation_fact(const Trace& trace, const ViolationFact& fact) {
  return std::visit(ViolationFactFormatter{trace}, fact);
}

std::string_view get_kind_name(const ViolationFact& fact) {
  constexpr std::array kNames = {"uninitialized_shared", "shared_race", "stream_race", "racing_operation"};
  static_assert(kNames.size() == std::variant_size_v<ViolationFact>);
  return kNames[fact.index()];
}

void append_call_sites(const ViolationFact& fact, std::vector<HostCallSite>& sites) {
  if (const auto* race = std::get_if<StreamRaceAddress>(&fact)) append_call_sites(race->address, sites);
}

}  // namespace cudarr
