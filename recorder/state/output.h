// The trace that is being recorded.
#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <set>

#include "common/output_file.h"
#include "recorder/host_log/application.h"
#include "recorder/job/trace_names.h"
#include "recorder/state/history.h"
#include "recorder/symbolize/sources.h"
#include "schema/io/writer.h"

namespace cudarr {

// The file is made when there is first something to write, so a program that never uses CUDA leaves an older trace of
// that name as it was. Any thread may call these functions.
class Output {
 public:
  Output(TraceName name, Run run) : name_(std::move(name)), run_(std::move(run)) {}

  std::filesystem::path path();  // Empty until something has been written.
  uint64_t size();

  Result<> add_kernel(const LoadedKernel& kernel);  // In order of their ids.
  Result<CodeId> add_code(const LoadedKernel& kernel);
  // Writes the warp if it is new, and all but the last `buffered_chunk_count` of its packed chunks.
  Result<WarpId> add_steps(WarpHistory& history, size_t buffered_chunk_count = 0);
  Result<> add_stop(const Stop& stop);
  void add_loss(LossKind kind, uint64_t count, std::string detail);

  Result<> update_run(const std::function<void(Run&)>& change);
  Result<> close(Application& application);

 private:
  Result<TraceWriter*> get_writer();
  Result<> add_source(const SourceFile& source);

  TraceName name_;
  std::filesystem::path path_;
  std::recursive_mutex mutex_;
  Run run_;
  std::optional<OutputFile> replacement_;  // Only if an older trace has the name.
  std::optional<TraceWriter> writer_;
  std::map<KernelId, CodeId> codes_;
  DeviceSources device_sources_{name_.job_directory};
  std::set<std::string> sources_;
  std::vector<Loss> losses_;
};

}  // namespace cudarr
