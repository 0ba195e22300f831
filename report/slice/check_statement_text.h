// The text of the links of a hang, a race or an uninitialized read.
#pragma once

#include <string>
#include <string_view>

#include "analysis/slice/link.h"

namespace cudarr {

// `statement` is that of `link`.
std::string format_check_statement(const Trace& trace, const Link& link, const CheckStatement& statement);

std::string_view get_kind_name(const CheckStatement& statement);  // For JSON: "shared_race_access".

// "launch 2 (fill)", "a copy" or "a memset".
std::string format_stream_operation(const Trace& trace, const HostEvent& event);

}  // namespace cudarr
