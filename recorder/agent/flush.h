// Saves the program's buffered output. After a fault its own threads never return from the driver to write it.
#pragma once

#include "common/system.h"

namespace cudarr::agent {

// The thread flushes whenever the recorder asks, and kills the process when the recorder has exited.
void start_flush_thread(const Descriptor& socket);

}  // namespace cudarr::agent
