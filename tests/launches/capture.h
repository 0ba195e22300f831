// Launches as a GPU ran them: the code, the parameters, and memory before and after.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "common/ids.h"
#include "common/result.h"

namespace cudarr::test {

struct LaunchShape {
  Dim3 grid, block;
  Dim3 cluster;  // Zeros if the launch has no such attribute.
  uint32_t dynamic_shared_bytes = 0;
  uint32_t stack_bytes = 0;  // The context's limit for each thread.
};

struct CapturedRegion {
  uint64_t address = 0;
  Bytes before;
  Bytes after;  // Of the same size.
};

// A variable of the module, in global or constant memory. A region holds its bytes.
struct CapturedVariable {
  std::string symbol;
  uint64_t address = 0;
};

struct CapturedLaunch {
  std::string symbol;
  uint32_t module_index = 0;  // Into Capture::modules.
  LaunchShape shape;
  Bytes parameters;
  // The linear indices of the blocks whose accesses `regions` covers. Empty if it covers those of the whole grid.
  std::vector<uint64_t> block_indices;
  std::vector<CapturedVariable> variables;
  std::vector<CapturedRegion> regions;  // Disjoint.
};

struct Capture {
  std::vector<Bytes> modules;  // Cubins, as the compiler wrote them.
  std::vector<CapturedLaunch> launches;
};

// A capture file is one zstd frame.
Result<Capture> read_capture(const std::filesystem::path& path);
Result<> write_capture(const std::filesystem::path& path, const Capture& capture);

}  // namespace cudarr::test
