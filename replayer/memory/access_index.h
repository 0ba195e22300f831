// The recorded accesses of one warp that may concern some bytes of memory, found through the chunks' summaries.
#pragma once

#include <array>
#include <map>
#include <memory>
#include <optional>
#include <tuple>
#include <vector>

#include "replayer/trace.h"

namespace cudarr {

class AccessCache;

struct MemoryQuery {
  Space space = Space::kGlobal;
  AddressRange range;
  unsigned lane = 0;       // Of local memory.
  unsigned bank = 0;       // Of constant memory.
  bool allocated = false;  // By the host, so it is no part of the heap that the driver's routines use.
  AccessCache* cache = nullptr;
};

// Memory is reconstructed in runs of bytes that have the same history. Returns whether `range` has the run's first
// byte, and either way ends the run where the range begins or ends.
bool clip_run_to(AddressRange range, AddressRange& run);
Bytes slice_run_bytes(std::span<const uint8_t> bytes, DeviceAddress start,
                      AddressRange run);  // Of bytes that lie at `start`.

// One lane's access.
struct LaneMemoryAccess {
  enum Kind : uint8_t {
    kLoad = 1,
    kStore = 2,
    kAtomic = 4,
    kUnknownAddress = 8,  // It may write anywhere in the space: its address is unknown, or it calls a driver routine.
  };
  StepPosition position;
  Kind kind = kLoad;
  uint8_t lane = 0;
  bool contended = false;  // An atomic or volatile access: other threads are meant to race with it.
  bool read_only = false;  // A load of memory that nothing may write while the kernel runs.
  AddressRange range;
  std::optional<std::array<uint8_t, 16>> bytes;  // What it stored, or else what it found there.
};

using LaneAccessList = std::shared_ptr<const std::vector<LaneMemoryAccess>>;  // Of one chunk, in order of step.

// Caches the results of recent queries of one trace. Finding a chunk's accesses replays it, and displaying a variable
// at consecutive steps repeats the same query.
class AccessCache {
 public:
  LaneAccessList find(WarpId warp, size_t chunk, const MemoryQuery& query) const;  // Null on a cache miss.
  void add(WarpId warp, size_t chunk, const MemoryQuery& query, const LaneAccessList& lane_accesses);

 private:
  using Key = std::tuple<WarpId, size_t, Space, DeviceAddress, uint64_t, unsigned, unsigned, bool>;
  static Key make_key(WarpId warp, size_t chunk, const MemoryQuery& query);

  std::map<Key, LaneAccessList> entries_;
  size_t bytes_ = 0;
};

class WarpAccessIndex {
 public:
  static Result<WarpAccessIndex> find(const Trace& trace, WarpId warp, const MemoryQuery& query);

  WarpId warp() const { return warp_; }
  bool may_have(unsigned kinds) const { return (kinds_ & kinds) != 0; }

  struct Search {
    unsigned kinds = 0;
    uint64_t first = 0, end = 0;  // Steps.
    bool backwards = false;
  };
  // The accesses to the byte at `run.start` by the nearest step that has any. Shortens `run` to bytes for which the
  // result is the same.
  Result<std::vector<const LaneMemoryAccess*>> find_nearest(const Search& search, AddressRange& run);

 private:
  struct Candidate {
    size_t chunk = 0;
    uint64_t first = 0, end = 0;
    unsigned kinds = 0;
    LaneAccessList lane_accesses;  // Null until they are needed.
  };

  WarpAccessIndex(const Trace& trace, WarpId warp, const MemoryQuery& query)
      : trace_(&trace), warp_(warp), query_(query) {}
  Result<LaneAccessList> decode(const Candidate& candidate) const;
  Result<> load_accesses(Candidate& candidate) const;

  const Trace* trace_;
  WarpId warp_;
  MemoryQuery query_;
  unsigned kinds_ = 0;
  std::vector<Candidate> candidates_;
};

}  // namespace cudarr
