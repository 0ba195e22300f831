// Checks the cross-references of trace.capnp. The ids and indexes of a validated object need no further bounds checks.
#pragma once

#include <functional>

#include "common/result.h"
#include "schema/host.h"
#include "schema/stop.h"
#include "schema/summary.h"

namespace cudarr {

// The number of objects of each kind in a trace.
struct TraceCounts {
  size_t runs = 0, kernels = 0, stacks = 0, events = 0, codes = 0, warps = 0;
};

Result<> validate(const Kernel& kernel, const TraceCounts& counts);
Result<> validate(const HostStack& stack, const TraceCounts& counts);
Result<> validate(const HostEvent& event, const TraceCounts& counts);
Result<> validate(const Loss& loss, const TraceCounts& counts);
Result<> validate(const Warp& warp, const TraceCounts& counts);
Result<> validate(const Code& code);
Result<> validate(const ChunkSummary& summary, const Code& code);
Result<> validate(const Stop& stop, const TraceCounts& counts, std::span<const Warp> warps,
                  const std::function<Result<const Code*>(CodeId)>& get_code);

}  // namespace cudarr
