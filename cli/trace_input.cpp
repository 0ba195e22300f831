#include "cli/trace_input.h"

#include <unistd.h>

#include <iostream>

#include "cli/prompt.h"
#include "postmortem/conversion/dump_trace.h"
#include "postmortem/core_dump/core_dump.h"
#include "postmortem/listing_cache.h"

namespace cudarr {
namespace {

// Says on stderr that re-execution is taking long, and lets Ctrl-C end it.
class HistoryProgress {
 public:
  explicit HistoryProgress(std::chrono::seconds timeout) : timeout_(timeout) {}
  HistoryProgress(const HistoryProgress&) = delete;
  HistoryProgress& operator=(const HistoryProgress&) = delete;
  ~HistoryProgress() {
    if (is_terminal_ && shown_.count() > 0) std::cerr << "\r\033[K";
    InterruptCatcher::set_interrupted(false);
  }

  bool update() {
    const auto now = std::chrono::steady_clock::now();
    if (!catcher_) {
      catcher_.emplace();
      start_ = now;
    }
    const auto elapsed = std::chrono::floor<std::chrono::seconds>(now - start_);
    if (elapsed > shown_ && (is_terminal_ || shown_.count() == 0)) {
      shown_ = elapsed;
      std::cerr << format_text("{}cudarr: computing the history ({} s of at most {}; Ctrl-C skips the rest){}",
                               is_terminal_ ? "\r" : "", elapsed.count(), timeout_.count(), is_terminal_ ? "" : "\n");
    }
    return !InterruptCatcher::interrupted();
  }

 private:
  std::chrono::seconds timeout_, shown_{0};
  std::chrono::steady_clock::time_point start_;
  std::optional<InterruptCatcher> catcher_;
  bool is_terminal_ = isatty(STDERR_FILENO) != 0;
};

}  // namespace

Option TraceInput::make_timeout_option() {
  return {"--history-timeout", "SECONDS",
          format_text("The time for computing a core dump's history (default: {})", HistoryOptions().timeout.count()),
          &history_timeout};
}

Option TraceInput::make_source_option() {
  return {"--source-directory", "DIRECTORY", "Read a core dump's source files from this directory", &source_directory};
}

Result<Trace> TraceInput::open(const std::string& path) const {
  DumpOptions options{.version = CUDARR_VERSION, .listing_directory = get_cache_directory("listings")};
  if (source_directory) {
    CUDARR_TRY(directory, SourceDirectory::open(*source_directory));
    options.sources = std::move(directory);
  }
  constexpr uint64_t kMaxTimeout = 1'000'000;
  if (history_timeout) options.history.timeout = std::chrono::seconds(std::min(*history_timeout, kMaxTimeout));
  HistoryProgress progress(options.history.timeout);
  options.history.report_progress = [&] { return progress.update(); };
  return is_core_dump(path) ? convert_core_dump(path, options) : Trace::open(path);
}

}  // namespace cudarr
