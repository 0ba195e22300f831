// The words for a value's evidence level.
#pragma once

#include <string>

#include "replayer/evidence.h"

namespace cudarr {

// " [recomputed]", or " [unknown: it depends on ...]". Empty for a value that is observed or confirmed, and for an
// unknown one without a reason.
std::string format_evidence_suffix(const ValueEvidence& evidence);

}  // namespace cudarr
