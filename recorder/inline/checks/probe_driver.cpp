#include "recorder/inline/checks/probe_driver.h"

#include <algorithm>
#include <bit>

#include "common/plural.h"
#include "recorder/inline/rewrite/log_format.h"
#include "recorder/inline/rewrite/probe_sites.h"
#include "recorder/state/device_runtime.h"

namespace cudarr {
namespace {

constexpr uint32_t to_fault_bit(FaultKind kind) { return 1U << std::to_underlying(kind); }

}  // namespace

Result<DeviceAddress> ProbeDriver::get_tables_address(const LoadedKernel& kernel, AgentControl& agent) {
  if (!options_.has_probes()) return DeviceAddress();
  if (!table_) {
    const bool looks_up = options_.checks.needs_address_lookup();
    CUDARR_TRY(memory, agent.allocate(looks_up ? probe::kBytes : probe::kPadding));
    CUDARR_CHECK(agent.fill(memory.address, probe::kPadding + (looks_up ? sizeof(probe::Entry) : 0), 0));
    context_ = kernel.function.context;
    tables_ = memory.address;
    table_.emplace(tables_, options_.checks.uninit);
    uploaded_ = {};
  }
  return kernel.function.context == context_ ? tables_ : DeviceAddress();
}

void ProbeDriver::add_probed_kernel(const LoadedKernel& kernel, const ProbeSites& sites) {
  coverage_.add_probed_kernel(kernel.function.id, kernel.function.symbol, *kernel.image, sites);
  probed_.insert(kernel.function.id);
  if (!has_unprobed_writes(*kernel.image)) fully_probed_kernels_.insert(kernel.function.id);
  if (can_launch_kernels(*kernel.image)) launching_kernels_.insert(kernel.function.id);
}

void ProbeDriver::remove_context(uint64_t context) {
  if (context != context_ || !table_) return;
  untracked_allocation_count_ += table_->get_unchecked_count();
  coverage_.forget_live_allocations();
  table_.reset();
}

void ProbeDriver::count_allocation(const Allocation& allocation) {
  if (++allocation_count_ != options_.watch.value_or(WatchedRange()).allocation) return;
  watched_ = allocation;
  watched_is_live_ = true;
}

bool ProbeDriver::changes_tables(const LaunchRequest& request) const {
  return !events_.empty() ||
         (options_.checks.uninit && std::ranges::any_of(request.launches, [&](const Launch& launch) {
            return !fully_probed_kernels_.contains(launch.kernel);
          }));
}

bool ProbeDriver::knows_accessible_memory(const LaunchRequest& request) const {
  if (request.allocations_unlogged || request.graph_frees_memory) return false;
  const bool may_be_graph = request.launches.empty() || request.launches.front().graph != 0;
  return !may_be_graph ||
         (!table_->has_caching_allocator() && std::ranges::none_of(events_, [](const HostEvent& event) {
           const auto* allocation = std::get_if<Allocation>(&event.payload);
           return allocation != nullptr && allocation->parent;
         }));
}

void ProbeDriver::assume_all_written() {
  if (options_.checks.uninit && (events_.empty() || !is_unlogged_write(events_.back().payload)))
    events_.push_back({.payload = kUnloggedWrite});
}

Result<> ProbeDriver::prepare(const LaunchRequest& request, std::span<const Allocation> variables,
                              AgentControl& agent) {
  if (!options_.has_probes()) return {};
  std::vector<HostEvent> events = request.events;
  for (const Allocation& variable : variables) events.push_back({.payload = variable});
  for (HostEvent& event : events) {
    const auto* allocation = std::get_if<Allocation>(&event.payload);
    // A variable comes twice: with its kernel, and from the log.
    if (allocation != nullptr && allocation->kind == MemoryKind::kVariable &&
        !variables_.insert(allocation->address).second)
      continue;
    if (allocation != nullptr) count_allocation(*allocation);
    if (const auto* freed = std::get_if<Free>(&event.payload)) {
      variables_.erase(freed->address);
      watched_is_live_ &=
          !watched_ || freed->address != watched_->address || freed->nested != watched_->parent.has_value();
    }
    if (!options_.checks.needs_address_lookup()) continue;
    coverage_.count_event(event);
    events_.push_back(std::move(event));
  }
  // No probe sees what these kernels write, and they may find the addresses in memory.
  if (std::ranges::any_of(request.launches, [&](const Launch& launch) {
        return !probed_.contains(launch.kernel) || launching_kernels_.contains(launch.kernel);
      }))
    assume_all_written();

  bool disarmed = false;
  if (table_ && request.context == context_) {
    disarmed = options_.checks.needs_address_lookup() && !knows_accessible_memory(request);
    CUDARR_TRY(updated, update_tables(request, disarmed, agent));
    disarmed |= options_.checks.needs_address_lookup() && !updated;
  }
  coverage_.set_exported_allocation_count(request.exported_allocation_count);
  for (const Launch& launch : request.launches) coverage_.count_launch(launch, disarmed);
  return {};
}

std::array<uint32_t, 4> ProbeDriver::make_control(bool disarmed) const {
  const uint32_t armed = disarmed ? to_fault_bit(FaultKind::kNan) : ~0U;
  if (!watched_is_live_) return {armed};
  const DeviceAddress address = watched_->address + options_.watch->offset;
  return {armed, low_half(address), high_half(address), options_.watch->size};
}

Result<> ProbeDriver::upload_control(const std::array<uint32_t, 4>& control, AgentControl& agent) {
  if (std::exchange(uploaded_, control) == control) return {};
  const auto bytes = std::bit_cast<std::array<uint8_t, sizeof control>>(control);
  return agent.upload({tables_ + probe::kControl, Bytes(bytes.begin(), bytes.end())});
}

Result<bool> ProbeDriver::update_tables(const LaunchRequest& request, bool disarmed, AgentControl& agent) {
  if (make_control(disarmed) == uploaded_ && !changes_tables(request)) return true;
  // Kernels that are still running must continue seeing the tables as they were. The agent cannot wait for them while a
  // stream is being captured, and the launches then write memory that the tables lack.
  if (!agent.synchronize_all()) {
    assume_all_written();
    CUDARR_CHECK(upload_control(make_control(true), agent));
    return false;
  }
  CUDARR_CHECK(upload_control(make_control(disarmed), agent));
  for (const HostEvent& event : std::exchange(events_, {})) CUDARR_CHECK(table_->apply_event(event, agent));
  for (const Launch& launch : request.launches)
    if (!fully_probed_kernels_.contains(launch.kernel)) CUDARR_CHECK(table_->assume_written(launch, agent));
  CUDARR_CHECK(table_->flush(agent));
  return true;
}

void ProbeDriver::add_losses(Output& output) const {
  for (Loss& loss : coverage_.get_losses(untracked_allocation_count_ + (table_ ? table_->get_unchecked_count() : 0)))
    output.add_loss(loss.kind, loss.count, std::move(loss.detail));
  if (options_.watch && !watched_)
    output.add_loss(LossKind::kWatchUnmatched, 1,
                    format_text("Nothing was watched: the program made only {} before its last launch.",
                                format_count(allocation_count_, "allocation")));
  else if (options_.watch && options_.watch->offset >= watched_->size)
    output.add_loss(LossKind::kWatchUnmatched, 1,
                    format_text("The watched offset lies past the end of allocation {}, which has {}.",
                                options_.watch->allocation, format_count(watched_->size, "byte")));
}

}  // namespace cudarr
