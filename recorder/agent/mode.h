// The purpose of this process's job. It is available before CUDA starts, and in processes that never use CUDA.
#pragma once

#include <cstdlib>

#include "recorder/protocol/protocol.h"

namespace cudarr::agent {

enum class Mode : uint8_t { kNone, kRecord, kProfile };

inline const char* get_job_directory() { return std::getenv(protocol::kDirectoryVariable); }

inline Mode get_mode() {
  if (get_job_directory() == nullptr) return Mode::kNone;
  return std::getenv(protocol::kCuptiVariable) != nullptr ? Mode::kProfile : Mode::kRecord;
}

}  // namespace cudarr::agent
