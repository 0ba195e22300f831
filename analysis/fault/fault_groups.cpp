#include "analysis/fault/fault_groups.h"

#include <algorithm>
#include <tuple>

namespace cudarr {
namespace {

bool is_in_same_group(const Fault& left, const Fault& right) {
  const auto get_key = [](const Fault& fault) {
    return std::tie(fault.run, fault.kind, fault.wait_state, fault.kernel, fault.launch, fault.file, fault.line);
  };
  return get_key(left) == get_key(right) && (!left.file.empty() || left.instruction == right.instruction);
}

}  // namespace

std::vector<FaultGroup> group_faults(std::span<const Fault> faults) {
  std::vector<FaultGroup> groups;
  for (const Fault& fault : faults) {
    auto group = std::ranges::find_if(
        groups, [&](const FaultGroup& each) { return is_in_same_group(*each.first_fault, fault); });
    if (group == groups.end()) group = groups.insert(group, {&fault});
    if (fault.position) group->warps.insert(fault.position->warp);
    if (!fault.thread) continue;
    ++group->thread_count;
    group->first_warp_thread_count += fault.position->warp == group->first_fault->position->warp ? 1 : 0;
  }
  return groups;
}

}  // namespace cudarr
