// Sentences on the address of a race or of an uninitialized read of shared memory.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "analysis/checks/violation_diagnosis.h"

namespace cudarr {

std::string format_violation_fact(const Trace& trace, const ViolationFact& fact);

std::string_view get_kind_name(const ViolationFact& fact);  // For JSON: "shared_race".

// Appends the host call sites that the sentence for `fact` names.
void append_call_sites(const ViolationFact& fact, std::vector<HostCallSite>& sites);

}  // namespace cudarr
