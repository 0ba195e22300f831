// Vector clocks over streams. The host runs ahead of the GPU, so the log's own order proves nothing, except that what
// the host had waited for is over before anything that it asked for later.
#include "replayer/order/host_order.h"

#include <algorithm>
#include <set>
#include <tuple>
#include <utility>

namespace cudarr {
namespace {

constexpr uint32_t kNonBlocking = 1;  // CU_STREAM_NON_BLOCKING

// The log does not hold a graph's edges, so the nodes of one replay are not ordered among themselves.
bool is_same_graph_launch(const HostEvent& one, const HostEvent& other) {
  const auto *first = std::get_if<Launch>(&one.payload), *second = std::get_if<Launch>(&other.payload);
  return first != nullptr && second != nullptr && first->graph != 0 && first->graph == second->graph &&
         first->replay == second->replay;
}

}  // namespace

class HostOrder::Builder {
 public:
  explicit Builder(HostOrder& order) : order_(order) {}

  void add(size_t index, const HostEvent& event) {
    if (const auto* order = std::get_if<Order>(&event.payload)) return add_order(event, *order);
    if (std::holds_alternative<Allocation>(event.payload) || std::holds_alternative<Free>(event.payload)) return;
    Queue& queue = enqueue(event);
    if (std::exchange(queue.has_advanced, false)) {
      queue.snapshot = order_.clocks_.size();
      order_.clocks_.push_back(queue.clock);
      consume_budget(queue.clock.size() * 16);
    }
    order_.work_[index] = {queue.number, queue.snapshot};
    queue.clock[queue.number] = index;
    // Of the calls that look synchronous, only a copy to the host is sure to have ended when it returns.
    const auto* copy = std::get_if<Copy>(&event.payload);
    if (copy != nullptr && !event.asynchronous && copy->kind == CopyKind::kDeviceToHost)
      merge_into_host(event.run, queue.clock);
  }

 private:
  struct Queue {
    uint32_t number = 0;
    bool blocking = false;      // It waits for the legacy stream, which waits for it.
    bool has_advanced = false;  // Whether the entries of other queues changed since the snapshot.
    uint32_t snapshot = 0;
    uint64_t host_version = 0;
    Clock clock;
  };
  struct Host {
    Clock clock;
    uint64_t version = 0;
    std::map<uint64_t, Clock> events;
  };
  struct DeviceState {
    std::set<Queue*> busy;           // Since the device was last synchronised.
    std::set<Queue*> busy_blocking;  // Since the legacy stream last waited for them.
  };

  Queue& get_queue(const HostEvent& event, uint64_t stream) {
    const auto number = static_cast<uint32_t>(queues_.size());
    return queues_.try_emplace({event.run, stream == 0 ? event.device : 0, stream}, Queue{number}).first->second;
  }

  // Past a budget that only a log of very many streams reaches, clocks stop advancing, so no order is inferred.
  bool consume_budget(size_t amount) {
    budget_ -= std::min(budget_, amount);
    return budget_ != 0;
  }

  // Returns whether `into` advanced for a queue other than `own_queue`.
  bool merge_clock(Clock& into, const Clock& from, uint32_t own_queue = kNoQueue) {
    if (!consume_budget(from.size())) return false;
    bool has_advanced = false;
    for (const auto& [queue, latest] : from) {
      const auto [entry, added] = into.try_emplace(queue, latest);
      if (added) consume_budget(16);
      has_advanced |= (added || entry->second < latest) && queue != own_queue;
      entry->second = std::max(entry->second, latest);
    }
    return has_advanced;
  }

  void merge_into_queue(Queue& queue, const Clock& clock) {
    queue.has_advanced |= merge_clock(queue.clock, clock, queue.number);
  }

  void merge_into_host(RunId run, const Clock& clock) {
    hosts_[run].version += merge_clock(hosts_[run].clock, clock) ? 1 : 0;
  }

  Queue& enqueue(const HostEvent& event) {
    Queue& queue = get_queue(event, event.stream);
    const Host& host = hosts_[event.run];
    if (std::exchange(queue.host_version, host.version) != host.version) merge_into_queue(queue, host.clock);
    DeviceState& device = devices_[{event.run, event.device}];
    if (event.stream == 0) {
      for (const Queue* other : std::exchange(device.busy_blocking, {})) merge_into_queue(queue, other->clock);
    } else if (queue.blocking) {
      merge_into_queue(queue, get_queue(event, 0).clock);
      device.busy_blocking.insert(&queue);
    }
    device.busy.insert(&queue);
    return queue;
  }

  void add_order(const HostEvent& event, const Order& order) {
    auto& events = hosts_[event.run].events;
    switch (order.kind) {
      case OrderKind::kStreamCreate:
        get_queue(event, event.stream).blocking = (order.flags & kNonBlocking) == 0;
        break;
      case OrderKind::kStreamDestroy:
        break;
      case OrderKind::kEventRecord:
        merge_clock(events[order.event] = {}, enqueue(event).clock);
        break;
      case OrderKind::kStreamWaitEvent:
        merge_into_queue(enqueue(event), events[order.event]);
        break;
      case OrderKind::kStreamSynchronize:
        merge_into_host(event.run, get_queue(event, event.stream).clock);
        break;
      case OrderKind::kEventSynchronize:
        merge_into_host(event.run, events[order.event]);
        break;
      case OrderKind::kDeviceSynchronize:
        for (const Queue* queue : std::exchange(devices_[{event.run, event.device}].busy, {}))
          merge_into_host(event.run, queue->clock);
    }
  }

  HostOrder& order_;
  std::map<std::tuple<RunId, uint32_t, uint64_t>, Queue> queues_;
  std::map<RunId, Host> hosts_;
  std::map<std::pair<RunId, uint32_t>, DeviceState> devices_;
  size_t budget_ = size_t{1} << 25;
};

HostOrder::HostOrder(std::span<const HostEvent> events) : events_(events), work_(events.size()), clocks_(1) {
  Builder builder(*this);
  for (size_t index = 0; index < events.size(); ++index) builder.add(index, events[index]);
}

bool HostOrder::happens_before(size_t earlier, size_t later) const {
  const Work first = work_[earlier], second = work_[later];
  if (earlier >= later || first.queue == kNoQueue || second.queue == kNoQueue) return false;
  if (is_same_graph_launch(events_[earlier], events_[later])) return false;
  if (first.queue == second.queue) return true;
  const Clock& clock = clocks_[second.clock];
  const auto ended = clock.find(first.queue);
  return ended != clock.end() && ended->second >= earlier;
}

std::span<const size_t> HostOrder::get_concurrent_events(size_t event) const {
  if (concurrent_.size() > 8 && !concurrent_.contains(event)) concurrent_.clear();
  const auto [entry, added] = concurrent_.try_emplace(event);
  for (size_t other = 0; added && other < events_.size(); ++other)
    if (other != event && work_[other].queue != kNoQueue && events_[other].run == events_[event].run &&
        !happens_before(std::min(other, event), std::max(other, event)))
      entry->second.push_back(other);
  return entry->second;
}

}  // namespace cudarr
