// The sentences for one link of a chain.
#pragma once

#include <string>

#include "analysis/slice/link.h"

namespace cudarr::chain {

// "-2147467296 = 42950 * 50000, which is 2147500000 and overflows a signed 32-bit integer"
std::string format_link_text(const Trace& trace, const Link& link);

// Sentences on who wrote a loaded value; empty for other links.
std::string format_writer_details(const Trace& trace, const Link& link);

}  // namespace cudarr::chain
