// Counts what the probes of --check and --watch do not cover. Each gap becomes a loss, so that no verdict omits it.
#pragma once

#include <map>
#include <set>

#include "common/data_loss.h"
#include "recorder/inline/rewrite/probe_sites.h"
#include "schema/host.h"

namespace cudarr {

class CheckCoverage {
 public:
  explicit CheckCoverage(const Checks& checks) : checks_(checks) {}

  void add_probed_kernel(KernelId id, const std::string& symbol, const KernelImage& kernel, const ProbeSites& sites);
  // `disarmed` indicates that its probes do not check bounds or uninitialised reads.
  void count_launch(const Launch& launch, bool disarmed);
  void count_event(const HostEvent& event);
  void set_exported_allocation_count(uint64_t count) { exported_allocation_count_ = count; }
  // A new allocation table knows none of the allocations that are live now.
  void forget_live_allocations() { forgotten_allocations_.merge(live_allocations_); }

  uint64_t get_checked_launch_count() const { return checked_launch_count_; }
  // `untracked_allocation_count` is the number that the allocation tables had no entry for.
  std::vector<Loss> get_losses(uint64_t untracked_allocation_count) const;

 private:
  struct ProbedKernel {
    std::string symbol;
    UncheckedAccesses accesses;
    bool uses_heap = false;
    uint64_t launch_count = 0;
  };

  void count_allocation(const Allocation& allocation);
  void add_launch_losses(std::vector<Loss>& losses) const;
  void add_access_losses(std::vector<Loss>& losses) const;
  void add_allocation_losses(uint64_t untracked_allocation_count, std::vector<Loss>& losses) const;

  Checks checks_;
  std::map<KernelId, ProbedKernel> kernels_;
  uint64_t checked_launch_count_ = 0, unprobed_launch_count_ = 0, disarmed_launch_count_ = 0;
  std::map<MemoryKind, uint64_t> unchecked_allocation_counts_;
  uint64_t exported_allocation_count_ = 0;
  std::set<DeviceAddress> mapped_allocations_;  // Those that no caching allocator has divided into blocks.
  std::set<DeviceAddress> live_allocations_, forgotten_allocations_;
  uint64_t forgotten_allocation_count_ = 0;  // Of those that were still live at a launch.
};

}  // namespace cudarr
