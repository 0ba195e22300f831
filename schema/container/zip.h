// A trace inside a zip, which issue trackers accept where they refuse a file type that they do not know.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <string_view>

#include "common/result.h"
#include "common/system.h"

namespace cudarr {

struct ZipEntry {
  std::string name;
  std::string_view contents;
};

Result<> write_zip(const std::filesystem::path& path, std::span<const ZipEntry> entries);

bool is_zip(const Descriptor& file);

struct UnzippedTrace {
  Descriptor file;  // In memory: no name in the zip is ever used as a path.
  uint64_t size = 0;
};

// The one entry whose name ends in ".cdr".
Result<UnzippedTrace> unzip_trace(const std::filesystem::path& path, uint64_t zip_size);

}  // namespace cudarr
