// Which launches, copies and memsets the host log proves to have ended before others began.
#pragma once

#include <map>
#include <span>
#include <vector>

#include "schema/host.h"

namespace cudarr {

// Events are named by their index in the log.
class HostOrder {
 public:
  explicit HostOrder(std::span<const HostEvent> events);

  // False unless both are work for the GPU, in one run.
  bool happens_before(size_t earlier, size_t later) const;
  // The run's other work that is proved to lie neither before nor after `event`. Valid until the next call.
  std::span<const size_t> get_concurrent_events(size_t event) const;

 private:
  class Builder;
  static constexpr uint32_t kNoQueue = UINT32_MAX;
  using Clock = std::map<uint32_t, size_t>;  // For each queue, the latest of its events that has ended.
  struct Work {
    uint32_t queue = kNoQueue;
    uint32_t clock = 0;  // Into clocks_: what had ended in other queues when it began.
  };

  std::span<const HostEvent> events_;
  std::vector<Work> work_;
  std::vector<Clock> clocks_;
  mutable std::map<size_t, std::vector<size_t>> concurrent_;
};

}  // namespace cudarr
