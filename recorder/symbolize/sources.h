// Source files, as a trace names and holds them.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <tuple>

#include "sass/code.h"
#include "schema/host.h"

namespace cudarr {

// The path relative to the working directory, unless the two have only the root in common.
std::string to_trace_path(const std::filesystem::path& path);

// The file's text under its to_trace_path(). Returns nullopt if it is missing, not a regular file, too large, or not
// text.
std::optional<SourceFile> capture_source(const CodeFile& file);

// CuPy would load cubins without lines from the user's cache, and store ones with lines there. So it gets a cache of
// its own, in which it also leaves the source of each. PyCUDA compiles afresh.
std::map<std::string, std::string> get_compiler_environment();

// The source of GPU code, read when a kernel is first launched: from what its compiler saved, or else from the disk.
class DeviceSources {
 public:
  struct Entry {
    std::string path;  // Two texts never share one.
    std::optional<SourceFile> source;
  };

  explicit DeviceSources(std::filesystem::path job_directory) : job_directory_(std::move(job_directory)) {}
  const Entry& find(const CodeFile& file, std::string_view embedded = {});

 private:
  std::optional<SourceFile> read(const CodeFile& file) const;

  std::filesystem::path job_directory_;
  std::map<std::tuple<std::string, uint64_t, uint64_t>, Entry> entries_;
  std::map<std::string, const Entry*> by_path_;
};

}  // namespace cudarr
