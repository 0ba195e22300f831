// Formats a fault, and the facts and caveats of its diagnosis.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "analysis/fault/diagnosis.h"

namespace cudarr {

// One line: "illegal address: 4-byte global read at 0x7fb2d9a01f00".
std::string format_headline(const Fault& fault);

// Each of these returns one or more complete sentences.
std::string format_fact(const Trace& trace, const Fact& fact);
std::string format_caveat(const Trace& trace, const Caveat& caveat);

// Why the stack of `diagnosis` does not reach the kernel, or an empty string if it does.
std::string format_stack_truncation(const Diagnosis& diagnosis);

// The stable names that `report --json` prints.
std::string_view get_fact_kind_name(const Fact& fact);
std::string_view get_caveat_kind_name(const Caveat& caveat);

// Appends to `call_sites` those that format_fact() names.
void append_fact_call_sites(const Fact& fact, std::vector<HostCallSite>& call_sites);

}  // namespace cudarr
