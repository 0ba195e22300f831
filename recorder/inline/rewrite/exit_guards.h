// Prevents uninstrumented code from losing a fault.
//
// Under any debugger, the fault of a store is dropped if its warp exits before the fault arrives. So each EXIT of the
// original becomes a jump to a fence, the EXIT itself, and a jump back. The jump has no guard, so lanes stay together.
#pragma once

#include <vector>

#include "cubin/module.h"
#include "recorder/inline/rewrite/rewriter.h"
#include "recorder/protocol/requests.h"

namespace cudarr {

struct ExitGuards {
  DeviceAddress address;
  Bytes code;
  std::vector<CodePatch> patches;

  // The address in the original that corresponds to `pc`.
  DeviceAddress get_original_pc(DeviceAddress pc) const;
};

// Needs no disassembly. Covers the kernel's own section.
Result<ExitGuards> guard_exits(const KernelImage& kernel, const CodeAllocator& allocate_code);

CodePatch make_jump_patch(DeviceAddress at, DeviceAddress target);

}  // namespace cudarr
