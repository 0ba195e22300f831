// The messages of `record --follow`. Only a build with the recorder defines this function.
#pragma once

#include "recorder/record.h"

namespace cudarr {

// Calls record_reruns(), and prints each rerun and any reason for stopping early to stderr.
void follow_fault(const RecordOptions& options, const RecordedProcess& first, uint64_t max_reruns);

}  // namespace cudarr
