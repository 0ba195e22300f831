// The host side of probes: updates their tables before each launch.
#pragma once

#include <set>

#include "recorder/inline/checks/allocation_table.h"
#include "recorder/inline/checks/check_coverage.h"
#include "recorder/state/options.h"
#include "recorder/state/output.h"

namespace cudarr {

// It serves one context, the first to launch a kernel.
class ProbeDriver {
 public:
  explicit ProbeDriver(const RecordOptions& options) : options_(options), coverage_(options.checks) {}

  // Returns the address of the tables, or null if `kernel` gets no probes.
  Result<DeviceAddress> get_tables_address(const LoadedKernel& kernel, AgentControl& agent);
  void add_probed_kernel(const LoadedKernel& kernel, const ProbeSites& sites);  // Once its copy is installed.
  void remove_context(uint64_t context);

  // `variables` are those that enter the log with these launches.
  Result<> prepare(const LaunchRequest& request, std::span<const Allocation> variables, AgentControl& agent);
  bool is_watching(const LoadedKernel& kernel) const {
    return watched_is_live_ && probed_.contains(kernel.function.id);
  }
  uint64_t get_checked_launch_count() const { return coverage_.get_checked_launch_count(); }
  void add_losses(Output& output) const;

 private:
  void count_allocation(const Allocation& allocation);
  bool changes_tables(const LaunchRequest& request) const;
  bool knows_accessible_memory(const LaunchRequest& request) const;
  void assume_all_written();
  // Returns false if they cannot be changed now. The probes are then disarmed.
  Result<bool> update_tables(const LaunchRequest& request, bool disarmed, AgentControl& agent);
  Result<> upload_control(const std::array<uint32_t, 4>& control, AgentControl& agent);
  std::array<uint32_t, 4> make_control(bool disarmed) const;

  const RecordOptions& options_;
  uint64_t context_ = 0;
  DeviceAddress tables_;
  std::optional<AllocationTable> table_;
  std::vector<HostEvent> events_;  // Not yet applied to the table.
  std::set<KernelId> probed_, fully_probed_kernels_, launching_kernels_;
  std::array<uint32_t, 4> uploaded_{};  // The start of probe::Control.

  uint64_t allocation_count_ = 0;
  std::set<DeviceAddress> variables_;
  std::optional<Allocation> watched_;
  bool watched_is_live_ = false;
  CheckCoverage coverage_;
  uint64_t untracked_allocation_count_ = 0;  // By the tables of contexts that have ended.
};

}  // namespace cudarr
