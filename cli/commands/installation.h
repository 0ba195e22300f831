// The parts of cudarr that are not in its own program.
#pragma once

#include <filesystem>

#include "common/result.h"

namespace cudarr {

inline std::filesystem::path get_installed_file(const char* name) {
  std::error_code ignored;
  return std::filesystem::canonical("/proc/self/exe", ignored).parent_path().parent_path() / "lib/cudarr" / name;
}

inline std::filesystem::path get_agent_path() { return get_installed_file("libcudarr_agent.so"); }

inline std::unexpected<Error> fail_without_cuda() {
  return fail("this cudarr was built without NVIDIA's headers, so it cannot record. ./dev build fetches them.");
}

}  // namespace cudarr
