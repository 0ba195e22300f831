#include "recorder/state/output.h"
#include "schema/container/trace_file.h"

namespace cudarr {

std::filesystem::path Output::path() {
  const std::scoped_lock lock(mutex_);
  return path_;
}

Result<TraceWriter*> Output::get_writer() {
  if (!writer_) {
    CUDARR_TRY(path, claim_trace_path(name_));
    // An older trace stays until close(). Otherwise there is nothing to lose, so even a partial trace has this name.
    std::error_code size_error;
    if (std::filesystem::file_size(path, size_error) != 0 && !size_error) {
      CUDARR_TRY(replacement, OutputFile::create_partial({path, &kTraceFile}));
      replacement_.emplace(std::move(replacement));
    }
    const std::filesystem::path current_path = replacement_ ? replacement_->temporary_path() : path;
    CUDARR_TRY(created, TraceWriter::create(current_path));
    path_ = current_path;
    writer_ = std::move(created);
    CUDARR_CHECK(writer_->set_run({}, run_));
  }
  return &*writer_;
}

uint64_t Output::size() {
  const std::scoped_lock lock(mutex_);
  return writer_ ? writer_->size() : 0;
}

Result<> Output::update_run(const std::function<void(Run&)>& change) {
  const std::scoped_lock lock(mutex_);
  change(run_);
  CUDARR_TRY(out, get_writer());
  return out->set_run({}, run_);
}

Result<> Output::add_kernel(const LoadedKernel& kernel) {
  const std::scoped_lock lock(mutex_);
  CUDARR_TRY(out, get_writer());
  if (kernel.image)
    for (const CodeFile& file : kernel.code().files) device_sources_.find(file, kernel.image->ptx);
  const Kernel record{.symbol = kernel.function.symbol,
                      .layout = kernel.image ? kernel.image->layout : KernelLayout(),
                      .untraced = kernel.untraced};
  return out->add_kernels({&record, 1});
}

Result<> Output::add_source(const SourceFile& source) {
  return sources_.insert(source.path).second ? writer_->add_source(source) : Result<>();
}

Result<CodeId> Output::add_code(const LoadedKernel& kernel) {
  const std::scoped_lock lock(mutex_);
  if (const auto found = codes_.find(kernel.function.id); found != codes_.end()) return found->second;
  CUDARR_TRY(out, get_writer());
  Code code = kernel.code();
  for (CodeFile& file : code.files) {
    const auto& [path, source] = device_sources_.find(file, kernel.image->ptx);
    if (source) CUDARR_CHECK(add_source(*source));
    file.path = path;
  }
  CUDARR_TRY(id, out->add_code(code));
  return codes_[kernel.function.id] = id;
}

Result<WarpId> Output::add_steps(WarpHistory& history, size_t buffered_chunk_count) {
  const std::scoped_lock lock(mutex_);
  if (!history.id) {
    CUDARR_TRY(code, add_code(history.kernel()));
    history.warp.device = history.kernel().function.device;
    history.warp.kernel = history.kernel().function.id;
    history.warp.code = code;
    CUDARR_TRY(id, writer_->add_warp(history.warp));
    history.id = id;
  }
  if (buffered_chunk_count == 0) history.pack();
  for (auto& chunks = history.packed(); chunks.size() > buffered_chunk_count; chunks.pop_front())
    CUDARR_CHECK(writer_->add_chunk(*history.id, chunks.front()));
  return *history.id;
}

Result<> Output::add_stop(const Stop& stop) {
  const std::scoped_lock lock(mutex_);
  CUDARR_TRY(out, get_writer());
  return out->add_stop(stop);
}

void Output::add_loss(LossKind kind, uint64_t count, std::string detail) {
  const std::scoped_lock lock(mutex_);
  if (count > 0) losses_.push_back({{}, kind, count, std::move(detail)});
}

Result<> Output::close(Application& application) {
  const std::scoped_lock lock(mutex_);
  CUDARR_TRY(out, get_writer());
  CUDARR_TRY(sources, application.write_log(*out, {}));
  for (const SourceFile& source : sources) CUDARR_CHECK(add_source(source));
  CUDARR_CHECK(out->add_losses(losses_));
  CUDARR_CHECK(out->close());
  if (!replacement_) return {};
  if (const auto committed = replacement_->commit(); !committed)
    return fail("the recording is in {}: {}", path_.string(), committed.error().message);
  path_ = replacement_->path();
  return {};
}

}  // namespace cudarr
