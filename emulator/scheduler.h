// Runs the warps of a cluster in turn.
#pragma once

#include "emulator/cluster.h"

namespace cudarr::emulator {

// Executes warp instructions until the run ends or the cluster's step count reaches `end_step`.
void run_cluster(Cluster& cluster, uint64_t end_step);

}  // namespace cudarr::emulator
