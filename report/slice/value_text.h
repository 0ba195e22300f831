// Recorded values as text.
#pragma once

#include <string>

#include "analysis/slice/value.h"

namespace cudarr::chain {

// "-1", "0x7f00", "1.5" or "offset 16"; "?" if the value was not recorded.
std::string format_value(const TypedValue& value);

std::string format_symbol(const Symbol& symbol);

// "threadIdx.x (5)", or only the value if it has no name.
std::string format_named_value(const NamedValue& named);

}  // namespace cudarr::chain
