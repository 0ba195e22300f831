// Random access to the bytes of a file that may be gzipped.
#pragma once

#include <filesystem>
#include <memory>
#include <span>

#include "common/ids.h"
#include "common/result.h"

namespace cudarr::core_dump {

// Error messages are clauses that follow the file's name. Any thread may call `read`.
class DumpFile {
 public:
  // This decompresses all of a gzipped file once, to index it.
  static Result<std::unique_ptr<DumpFile>> open(const std::filesystem::path& path);
  virtual ~DumpFile() = default;

  virtual uint64_t get_size() const = 0;  // After decompression.
  bool contains(uint64_t offset, uint64_t size) const { return offset <= get_size() && size <= get_size() - offset; }
  // The file must contain the range.
  virtual Result<> read(uint64_t offset, std::span<uint8_t> bytes) const = 0;
};

// The first `size` bytes after decompression. Fewer if there are no more, and none unless `path` is a regular file.
Bytes read_file_prefix(const std::filesystem::path& path, unsigned size);

}  // namespace cudarr::core_dump
