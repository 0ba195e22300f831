// What `cudarr record` was asked to do.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "common/selection.h"
#include "recorder/state/checks.h"
#include "schema/host.h"

namespace cudarr {

struct LineBound {
  std::string file;  // The end of a path; empty for any file.
  uint32_t line = 0;
};

struct StepProgress {
  uint64_t steps = 0;
  double seconds = 0;
  std::optional<uint64_t> expected;  // The estimated total, if one is available.
};

struct RecordOptions {
  static constexpr uint32_t kDefaultHistory = 256, kMaxHistory = 2048;
  static constexpr uint64_t kDefaultMaxSize = 4 << 20;

  std::vector<std::string> command;
  std::string program;  // Its name, for the trace.
  std::filesystem::path output, agent;
  bool replace_output = false;  // Otherwise a name that is taken gets a number.
  std::string version;

  std::optional<Engine> engine;  // Otherwise inline wherever it supports the kernel.
  Selection selection;
  uint32_t history = kDefaultHistory;
  std::optional<uint64_t> max_size;  // Otherwise kDefaultMaxSize, or no limit for a selection.
  std::optional<double> hang_after;  // Seconds.
  Checks checks;
  std::optional<WatchedRange> watch;  // Not together with a selection.

  std::optional<LineBound> from;  // These bound the step engine.
  std::optional<uint64_t> steps;
  std::function<void(const StepProgress&)> on_progress;

  bool has_probes() const { return checks.needs_gpu_probes() || watch; }
  bool traces_all() const { return selection.empty() || has_probes(); }  // Also the blocks that are not selected.
};

}  // namespace cudarr
