#include "report/slice/link_json.h"

#include <nlohmann/json.hpp>
#include <utility>

#include "analysis/slice/link_evidence.h"
#include "report/host/host_json.h"
#include "report/slice/check_statement_text.h"

namespace cudarr {
namespace {

std::string_view get_finding_name(FindingKind kind) {
  switch (kind) {
    case FindingKind::kSignedOverflow:
      return "signed_overflow";
    case FindingKind::kOverflow:
      return "overflow";
    case FindingKind::kUnsignedWraparound:
      return "unsigned_wraparound";
    case FindingKind::kNegativeAsUnsigned:
      return "negative_as_unsigned";
    case FindingKind::kFirstNan:
      return "first_nan";
    case FindingKind::kFirstInfinity:
      return "first_infinity";
    case FindingKind::kAllBitsSet:
    case FindingKind::kInt64Max:
    case FindingKind::kIntMax:
    case FindingKind::kIntMin:
      return "sentinel_value";
    case FindingKind::kNullPointer:
      return "null_pointer";
    case FindingKind::kHostPointer:
      return "host_pointer";
    case FindingKind::kFreedPointer:
      return "freed_pointer";
    case FindingKind::kMisalignedPointer:
      return "misaligned_pointer";
    case FindingKind::kOutOfBoundsRead:
      return "out_of_bounds_read";
    case FindingKind::kReadAfterFree:
      return "read_after_free";
    case FindingKind::kRace:
      return "race";
  }
  std::unreachable();
}

nlohmann::ordered_json make_finding_json(const Link& link) {
  if (link.finding) return get_finding_name(link.finding->kind);
  if (link.kind != LinkKind::kFinding) return nullptr;
  if (const auto* check = std::get_if<CheckStatement>(&link.statement)) return get_kind_name(*check);
  if (std::holds_alternative<chain::UninitializedAllocation>(link.statement)) return "uninitialized_memory";
  if (const auto* cause = std::get_if<HostCause>(&link.statement)) {
    if (std::holds_alternative<host_cause::UninitializedAllocation>(cause->detail)) return "uninitialized_memory";
    if (std::holds_alternative<host_cause::UnorderedWork>(cause->detail)) return "unordered_work";
    if (std::holds_alternative<host_cause::IneffectiveWait>(cause->detail)) return "ineffective_wait";
  }
  return nullptr;
}

}  // namespace

void add_link_fields(const Trace& trace, const Link& link, nlohmann::ordered_json& object) {
  const auto* memory = std::get_if<chain::MemoryOrigin>(&link.statement);
  object["finding"] = make_finding_json(link);
  object["memory"] = memory != nullptr ? make_address_json(memory->address) : nullptr;
  object["writer"] = memory != nullptr ? make_writer_json(trace, memory->provenance) : nullptr;
  const ValueEvidence evidence = find_link_evidence(trace, link);
  object["evidence"] = to_string(evidence.level);
  object["unknown_reason"] = evidence.reason == UnknownReason::kNone
                                 ? nlohmann::ordered_json()
                                 : nlohmann::ordered_json(to_string(evidence.reason));
}

}  // namespace cudarr
