// Reads source files for a trace.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "common/result.h"
#include "schema/host.h"

namespace cudarr {

// Returns nullopt if the file is missing, not a regular file, empty, too large, or not text.
std::optional<std::string> read_source_text(const std::filesystem::path& path);

// A directory that the user has named as holding the sources of a core dump. The paths in a dump are not trusted: they
// only select among the files below this directory, and never a hidden one.
class SourceDirectory {
 public:
  static Result<SourceDirectory> open(const std::filesystem::path& path);

  // The file whose path relative to this directory is the longest suffix of `file.path`.
  std::optional<SourceFile> find_source(const CodeFile& file) const;

 private:
  explicit SourceDirectory(std::filesystem::path root) : root_(std::move(root)) {}

  std::filesystem::path root_;  // Canonical.
};

}  // namespace cudarr
