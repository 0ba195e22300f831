// Converts each frame's contents to and from its compressed Cap'n Proto message. Decoding checks the message's own
// structure; validate.h checks its ids and indexes.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "schema/container/container.h"
#include "schema/host.h"
#include "schema/limits.h"
#include "schema/stop.h"
#include "schema/summary.h"

namespace cudarr {

Bytes encode(std::span<const FrameEntry> index);
Bytes encode(const Run& run);
Bytes encode(std::span<const Kernel> kernels);
Bytes encode(std::span<const HostStack> stacks);
Bytes encode(std::span<const HostEvent> events);
Bytes encode(const SourceFile& source);
Bytes encode(std::span<const Loss> losses);
Bytes encode(const Code& code);
Bytes encode(std::span<const Warp> warps);
Bytes encode(const Stop& stop);
Bytes encode(std::span<const ChunkSummary> summaries);

// The decode() overloads that take a vector append to it.
using EncodedFrame = std::span<const uint8_t>;
Result<> decode(EncodedFrame frame, MemoryBudget& budget, std::vector<FrameEntry>& index);  // Without offsets.
Result<> decode(EncodedFrame frame, MemoryBudget& budget, Run& run);
Result<> decode(EncodedFrame frame, MemoryBudget& budget, std::vector<Kernel>& kernels);
Result<> decode(EncodedFrame frame, MemoryBudget& budget, std::vector<HostStack>& stacks);
Result<> decode(EncodedFrame frame, MemoryBudget& budget, std::vector<HostEvent>& events);
Result<> decode(EncodedFrame frame, MemoryBudget& budget, SourceFile& source);
Result<> decode(EncodedFrame frame, MemoryBudget& budget, std::vector<Loss>& losses);
Result<> decode(EncodedFrame frame, MemoryBudget& budget, Code& code);
Result<> decode(EncodedFrame frame, MemoryBudget& budget, std::vector<Warp>& warps);
Result<> decode(EncodedFrame frame, MemoryBudget& budget, Stop& stop);  // Without its run.
// Without `first` and `steps`, which the index gives.
Result<> decode(EncodedFrame frame, MemoryBudget& budget, std::vector<ChunkSummary>& summaries, InstructionSets& sets);

}  // namespace cudarr
