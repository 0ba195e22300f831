#include "report/host/call_sites.h"

namespace cudarr {

void append_call_sites(const AllocationInfo& info, std::vector<HostCallSite>& sites) {
  if (info.allocation.kind == MemoryKind::kVariable) return;
  sites.push_back(info.allocated_at);
  if (info.state != AllocationState::kLive) sites.push_back(info.released_at);
}

void append_call_sites(const AllocationOffset& position, std::vector<HostCallSite>& sites) {
  append_call_sites(position.base, sites);
}

void append_call_sites(const ResolvedAddress& address, std::vector<HostCallSite>& sites) {
  if (address.position) append_call_sites(*address.position, sites);
}

void append_call_sites(const AddressDiagnosis& diagnosis, std::vector<HostCallSite>& sites) {
  if (const auto* address = std::get_if<invalid_address::FromAllocation>(&diagnosis)) {
    append_call_sites(address->position, sites);
    if (address->freed_after_launch_at) sites.push_back(*address->freed_after_launch_at);
    if (address->other_position) append_call_sites(*address->other_position, sites);
  }
  if (const auto* address = std::get_if<invalid_address::Unallocated>(&diagnosis);
      address != nullptr && address->nearest)
    append_call_sites(*address->nearest, sites);
}

void append_call_sites(const HostCause& cause, std::vector<HostCallSite>& sites) {
  if (const auto* copy = std::get_if<host_cause::CopySource>(&cause.detail)) append_call_sites(copy->source, sites);
  if (const auto* reuse = std::get_if<host_cause::ReusedMemory>(&cause.detail))
    append_call_sites(reuse->previous, sites);
  if (const auto* wait = std::get_if<host_cause::IneffectiveWait>(&cause.detail)) sites.push_back(wait->recorded_at);
}

void append_call_sites(const WriterCaveat& caveat, std::vector<HostCallSite>& sites) {
  if (const auto* write = std::get_if<writer_caveat::LaunchesAfterHostWrite>(&caveat))
    sites.push_back(write->call_site);
  if (const auto* conflict = std::get_if<writer_caveat::ConflictingValue>(&caveat);
      conflict != nullptr && conflict->host_write_site)
    sites.push_back(*conflict->host_write_site);
}

}  // namespace cudarr
