// Sentences on why a thread had not finished.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "analysis/fault/hangs.h"

namespace cudarr {

std::string format_hang_fact(const Trace& trace, const HangFact& fact);

std::string_view get_kind_name(const HangFact& fact);  // For JSON: "spin_loop".

// Appends the host call sites that the sentence for `fact` names.
void append_call_sites(const HangFact& fact, std::vector<HostCallSite>& sites);

}  // namespace cudarr
