#include "recorder/symbolize/sources.h"

#include <sys/stat.h>
#include <unistd.h>

#include <iterator>

#include "common/system.h"
#include "postmortem/listing_cache.h"
#include "postmortem/source_directory.h"
#include "recorder/protocol/source_store.h"

namespace cudarr {
namespace {

bool share_top_directory(const std::filesystem::path& one, const std::filesystem::path& other) {
  return one.has_relative_path() && other.has_relative_path() && *std::next(one.begin()) == *std::next(other.begin());
}

bool can_create(std::filesystem::path path) {
  while (path.has_relative_path() && access(path.c_str(), F_OK) != 0) path = path.parent_path();
  return access(path.c_str(), W_OK | X_OK) == 0;
}

}  // namespace

std::string to_trace_path(const std::filesystem::path& path) {
  if (!path.is_absolute()) return path.lexically_normal();
  // The compiler may have reached the directory through a link, which the working directory's name never has.
  std::error_code error;
  const auto real = std::filesystem::weakly_canonical(path.parent_path(), error) / path.filename();
  if (error) return path.lexically_normal();
  const auto working_directory = std::filesystem::current_path(error);
  return share_top_directory(real, working_directory) ? real.lexically_relative(working_directory) : real;
}

std::optional<SourceFile> capture_source(const CodeFile& file) {
  struct stat status{};
  auto text = read_source_text(file.path);
  if (!text || stat(file.path.c_str(), &status) != 0) return std::nullopt;
  const bool edited = (file.size != 0 && file.size != text->size()) ||
                      (file.modified != 0 && std::cmp_not_equal(file.modified, status.st_mtime));
  return SourceFile{.path = to_trace_path(file.path), .text = std::move(*text), .edited = edited};
}

std::map<std::string, std::string> get_compiler_environment() {
  if (!can_create(get_cache_directory("cupy"))) return {{"CUPY_CACHE_IN_MEMORY", "1"}, {"PYCUDA_DISABLE_CACHE", "1"}};
  return {{"CUPY_CACHE_DIR", get_cache_directory("cupy")},
          {"CUPY_CACHE_SAVE_CUDA_SOURCE", "1"},
          {"PYCUDA_DISABLE_CACHE", "1"}};
}

std::optional<SourceFile> DeviceSources::read(const CodeFile& file) const {
  // CuPy names its file after a hash of what it compiles, in a directory that it deletes immediately.
  const std::string name = std::filesystem::path(file.path).filename();
  if (auto cached = name.ends_with(".cubin.cu") ? capture_source({get_cache_directory("cupy") / name}) : std::nullopt)
    return SourceFile{format_text("cupy-{:.8}.cu", name), std::move(cached->text)};
  if (auto text = load_stored_source(job_directory_, file).or_else([&] {
        return load_stored_source(job_directory_, {file.path});
      }))
    return SourceFile{to_trace_path(file.path), std::move(*text)};
  return capture_source(file);
}

const DeviceSources::Entry& DeviceSources::find(const CodeFile& file, std::string_view embedded) {
  const auto [found, is_new] = entries_.try_emplace({file.path, file.size, file.modified});
  Entry& entry = found->second;
  if (!is_new) return entry;
  entry.source = embedded.empty() ? read(file) : SourceFile{file.path, std::string(embedded)};
  const std::string requested_path = entry.source ? entry.source->path : to_trace_path(file.path);
  const auto get_text = [](const Entry& of) { return of.source ? of.source->text : ""; };
  for (unsigned number = 1;; ++number) {
    entry.path = add_path_suffix(requested_path, number);
    if (get_text(*by_path_.try_emplace(entry.path, &entry).first->second) == get_text(entry)) break;
  }
  if (entry.source) entry.source->path = entry.path;
  return entry;
}

}  // namespace cudarr
