// Gives each process of a job a trace of its own, even if other machines write to the same directory.
#pragma once

#include <filesystem>
#include <optional>

#include "common/result.h"

namespace cudarr {

struct TraceName {
  std::filesystem::path requested_path;  // "train.cdr"
  bool replace = false;                  // Whether a trace from before the job may be replaced.
  std::optional<uint32_t> rank;
  std::filesystem::path
      job_directory;  // The job's directory, in which its processes record the names that they have claimed.
};

// Before the job starts. Leaves the directory as it was.
Result<> check_writable(const TraceName& name);

// "train.cdr" or "train.rank3.cdr", or if that is taken "train-2.cdr" or "train-2.rank3.cdr", and so on.
Result<std::filesystem::path> claim_trace_path(const TraceName& name);

}  // namespace cudarr
