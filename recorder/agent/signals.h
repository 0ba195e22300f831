// Delays SIGINT and SIGTERM until the recorder has taken a snapshot of the GPU, which would be gone once the signal had
// ended the process. The program's own handler, or the default action, then runs on the thread that got the signal.
#pragma once

#include "recorder/protocol/protocol.h"

namespace cudarr::agent {

void delay_interrupts(protocol::Ring& ring);

}  // namespace cudarr::agent
