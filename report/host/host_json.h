// The allocation, the offset and the writer, as `report --json` gives them. docs/report.md lists the keys.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include "analysis/host/address_info.h"
#include "analysis/host/provenance.h"

namespace cudarr {

// {"allocation", "offset"}
nlohmann::ordered_json make_position_json(const AllocationOffset& position);

// An object with the member "argument".
nlohmann::ordered_json make_argument_json(const ArgumentOffset& position);

// {"space", "address", "allocation", "offset"}. The last two are null outside all allocations.
nlohmann::ordered_json make_address_json(const ResolvedAddress& address);

// The last recorded store, atomic, copy or memset to the bytes; null if `provenance` names none.
nlohmann::ordered_json make_writer_json(const Trace& trace, const Provenance& provenance);

}  // namespace cudarr
