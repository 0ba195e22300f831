// Times kernels through CUPTI, for `cudarr launches`. The agent numbers them itself, as it does for a recording.
#pragma once

#include <cstdint>

#include "recorder/agent/event_log.h"

namespace cudarr::agent {

void start_timer(EventLog& log);  // Before cuInit.
void flush_timer();
uint32_t take_last_correlation();  // CUPTI's number for the calling thread's latest launch; 0 if there is no timer.

}  // namespace cudarr::agent
