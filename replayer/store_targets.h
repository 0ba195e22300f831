// Which buffers a kernel can write, as far as its code shows.
#pragma once

#include <set>

#include "sass/code.h"

namespace cudarr {

struct StoreTargets {
  std::set<uint32_t> argument_offsets;  // Of the pointers from which global stores and atomics derive their addresses.
  bool has_unknown_target = false;      // Some address derives from something else. The set is then incomplete.
};

StoreTargets find_store_targets(const Code& code, const KernelLayout& layout);

}  // namespace cudarr
