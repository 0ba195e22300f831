// How far the value of a link can be trusted.
#pragma once

#include "analysis/slice/link.h"
#include "replayer/evidence.h"

namespace cudarr {

// That of the link's result or, if it has none, the lowest of the values that it states.
ValueEvidence find_link_evidence(const Trace& trace, const Link& link);

}  // namespace cudarr
