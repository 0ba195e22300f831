// A block of a stopped GPU, while the recorder reconstructs its state.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "recorder/debugger/warps.h"
#include "recorder/state/history.h"

namespace cudarr {

// What was read from a warp that had not exited.
struct LiveWarp {
  WarpState state;      // With the GPU's own code addresses.
  StoppedWarp stopped;  // In terms of the original code.
  // The registers that the program may still read, in each lane; if empty, all are taken to be.
  std::function<bool(Register, unsigned lane)> is_live;

  bool has_fault() const { return state.has_faulted() || state.broken || stopped.exception; }
};

struct BlockWarp {
  WarpHistory history;
  std::optional<LiveWarp> live;
};

// An engine adds the history that it has, and the warps that have exited, and undoes what it did to the rest.
struct StoppedBlock {
  LoadedKernel* kernel = nullptr;
  GridInfo grid;
  std::vector<BlockWarp> warps;
  std::vector<std::string> problems;  // The reasons why expected history is missing.
};

}  // namespace cudarr
