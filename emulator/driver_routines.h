// Models of the driver's routines that kernels call.
#pragma once

#include <string_view>

#include "emulator/cluster.h"

namespace cudarr::emulator {

// Runs the routine `name` for `lanes`, with the arguments and results of abi.h. Returns false if it has no model.
// The caller then returns the lanes that are still active to kReturnAddress.
bool call_driver_routine(Warp& warp, LaneMask lanes, std::string_view name);

}  // namespace cudarr::emulator
