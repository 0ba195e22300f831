// The typed parts of a link, as `report --json` gives them. docs/report.md lists the keys.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include "analysis/slice/link.h"

namespace cudarr {

// Adds "finding", "memory" and "writer" to `object`.
void add_link_fields(const Trace& trace, const Link& link, nlohmann::ordered_json& object);

}  // namespace cudarr
