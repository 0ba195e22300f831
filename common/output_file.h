// Writes a file that the user named, without destroying or exposing anything.
//
//   CUDARR_TRY(file, OutputFile::create({"bug.html", &kPageFile, {trace.path()}}));
//   CUDARR_CHECK(file.write(page));
//   CUDARR_CHECK(file.commit());
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "common/result.h"
#include "common/system.h"

namespace cudarr {

struct FileKind {
  std::string_view name;  // For messages: "a trace".
  // Whether a file is of this kind, from its first and last 4 KiB. Null for a kind that never replaces a file.
  bool (*matches)(std::string_view head, std::string_view tail) = nullptr;
};

struct OutputTarget {
  std::filesystem::path path;  // "-" is standard output. A symbolic link is followed, and stays a link.
  const FileKind* kind = nullptr;
  // The files whose data the output holds. It cannot replace one, and is no more readable than any of them.
  std::vector<std::filesystem::path> originals;
  bool allow_stream = false;  // Whether `path` may be standard output, a pipe or a character device.
};

// Fails unless OutputFile::create() can succeed. A file at `target.path` must be writable, and empty or of the target's
// kind. Leaves the directory as it was, and does not open a pipe.
Result<> check_output(const OutputTarget& target);

// The data goes to a temporary file beside the target, so an old file stays as it was until commit(). A stream is
// written directly.
class OutputFile {
 public:
  // The temporary file is hidden, and the destructor removes it.
  static Result<OutputFile> create(OutputTarget target);
  // For data that is worth keeping when it is incomplete. The temporary file is "NAME.partial.EXTENSION", and stays.
  static Result<OutputFile> create_partial(OutputTarget target);

  OutputFile(OutputFile&& other) noexcept;
  ~OutputFile();

  const std::filesystem::path& path() const { return target_.path; }
  // For writers that open the file themselves. Empty for a stream.
  const std::filesystem::path& temporary_path() const { return temporary_path_; }
  const Descriptor& descriptor() const { return file_; }

  Result<> write(std::string_view contents) const;
  Result<> commit();

 private:
  OutputFile(OutputTarget target, bool partial) : target_(std::move(target)), partial_(partial) {}
  Result<> open_descriptor();

  OutputTarget target_;
  bool partial_;
  std::filesystem::path temporary_path_;
  Descriptor file_;
};

Result<> write_output(OutputTarget target, std::string_view contents);

// Whether `path` is "-" or an alias such as /dev/stdout.
bool is_standard_output(const std::filesystem::path& path);

}  // namespace cudarr
