// An NVIDIA GPU core dump, plain or gzipped, from driver 525 on. Nothing in it is trusted.
#pragma once

#include <filesystem>
#include <memory>

#include "postmortem/snapshot.h"

namespace cudarr {

// Whether the file begins as one does. It may still be truncated or damaged.
bool is_core_dump(const std::filesystem::path& path);

struct CoreDump {
  // Reads the tables of devices, grids and warps. The snapshot reads everything else on demand.
  static Result<CoreDump> open(const std::filesystem::path& path);

  std::unique_ptr<Snapshot> snapshot;
  std::vector<Device> devices;
  // Dumps have these since driver 565. Otherwise they are empty, or 0.
  std::string driver_version, cuda_version;
  int64_t timestamp = 0;  // Seconds since 1970.
};

}  // namespace cudarr
