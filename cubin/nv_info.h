// The compiler's metadata on each function, in .nv.info, .nv.info.FUNCTION and .nv.callgraph.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <span>
#include <unordered_map>
#include <vector>

#include "sass/code.h"

namespace cudarr {

struct FunctionInfo {
  uint32_t parameter_base = 0;
  std::vector<Parameter> parameters;
  std::map<CodeOffset, std::vector<CodeOffset>> branch_targets;  // Of each BRX.
  Dim3 required_block;                                           // From .reqntid; zeros without it.
  Dim3 required_cluster{1, 1, 1};                                // From .reqnctapercluster.
  bool grid_counts_clusters = false;                             // .blocksareclusters
};

FunctionInfo read_function_info(std::span<const uint8_t> section);

// From .nv.info, by the index of the function's symbol.
std::unordered_map<uint32_t, uint32_t> read_register_counts(std::span<const uint8_t> section);

// Functions are the indexes of their symbols.
struct CallGraph {
  std::multimap<uint32_t, uint32_t> calls;
  std::set<uint32_t> indirect_callers;
};

CallGraph read_call_graph(std::span<const uint8_t> section);

}  // namespace cudarr
