// Decides which of a faulting instruction's addresses were invalid, when a snapshot lacks the mappings that would tell.
#pragma once

#include "postmortem/captured_block.h"

namespace cudarr {

// The addresses of the pages that the faulting warp is known to have accessed successfully.
std::vector<uint64_t> list_valid_pages(const CapturedBlock& block);

// The GPU names a warp and an instruction, so one of that warp's addresses there is not mapped. This eliminates the
// pages that are known or presumed to be valid, and returns the least plausible of the rest. `argument_pointers` are
// those of the launch. Returns none unless a warp of `block` has an illegal address at a known instruction.
std::vector<AddressRange> infer_unmapped_pages(const CapturedBlock& block, std::span<const uint64_t> argument_pointers);

}  // namespace cudarr
