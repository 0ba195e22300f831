// Reduces a source file to the functions that GPU code was compiled from, and to some cited statements.
#pragma once

#include <cstdint>
#include <set>
#include <string>

#include "schema/host.h"

namespace cudarr {

struct ExcerptRequest {
  std::set<uint32_t> device_lines;  // Lines that have GPU code. Each retains the definition of its GPU function.
  std::set<std::string, std::less<>> device_functions;  // Names as they appear in a definition.
  std::set<uint32_t> cited_lines;                       // Each retains its statement.
  std::set<uint32_t> context_lines;                     // Each retains only itself.
};

// Empties all other lines of `source`, and marks them in SourceFile::omitted_lines. Where a function's extent is
// ambiguous, fewer lines are retained. Returns how many lines it has newly omitted.
uint64_t reduce_to_excerpt(SourceFile& source, const ExcerptRequest& request);

// The numbers of the lines that `source` holds, from 1.
std::set<uint32_t> list_retained_lines(const SourceFile& source);

}  // namespace cudarr
