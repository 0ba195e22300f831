// Removes the data that `pack --redact` selects from a trace.
#pragma once

#include <array>
#include <set>
#include <string>
#include <string_view>

#include "replayer/trace_builder.h"

namespace cudarr {

enum class Redaction : uint8_t { kSource, kValues, kPaths, kNames };
using Redactions = std::set<Redaction>;

inline constexpr std::array<std::string_view, 4> kRedactionNames = {"source", "values", "paths", "names"};

Result<Redactions> parse_redactions(std::string_view list);  // "source,values", or "all"

// Each redaction leaves a loss, named "redacted_" and its own name.
bool is_redacted(const Trace& trace, Redaction redaction);

// `builder` holds one trace, and `faults` are that trace's faults.
struct Fault;
Result<> redact(TraceBuilder& builder, const Redactions& redactions, std::span<const Fault> faults);

}  // namespace cudarr
