// Sentences on how much of a run the checks of its steps covered.
#pragma once

#include <string>

#include "analysis/checks/coverage.h"

namespace cudarr {

std::string format_coverage(const CoverageNote& note);

}  // namespace cudarr
