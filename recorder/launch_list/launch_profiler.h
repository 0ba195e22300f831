// Runs a program without the debugger, and lists its launches with how long each took.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "recorder/job/process.h"

namespace cudarr {

struct ProfiledLaunch {
  LaunchId id;
  KernelId kernel;
  Dim3 grid, block;
  uint64_t stream = 0, graph = 0;
  std::optional<uint64_t> duration;  // Nanoseconds. Absent if it had not ended when the process did.
};

struct ProfiledProcess {
  uint32_t process = 0;
  std::optional<uint32_t> rank;
  std::vector<std::string> kernels;  // Symbols, by KernelId.
  std::vector<ProfiledLaunch> launches;
  std::vector<Loss> losses;
};

struct LaunchProfile {
  std::vector<ProfiledProcess> processes;  // Those that launched anything, by rank.
  Exit exit;
};

// In the CUDA toolkit or a Python package, or else just its name, for the loader to find.
std::string find_cupti();

// Signals go to the program. Returns when it and every process that started CUDA have ended.
Result<LaunchProfile> profile_launches(std::vector<std::string> command, const std::filesystem::path& agent);

}  // namespace cudarr
