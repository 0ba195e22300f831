// Reads and writes a trace as a file: a header, checksummed frames, and their index. It decodes only the index.
#pragma once

#include <algorithm>
#include <filesystem>
#include <span>
#include <vector>

#include "common/ids.h"
#include "common/result.h"
#include "common/system.h"
#include "schema/container/container.h"
#include "schema/limits.h"
#include "schema/messages/messages.h"

namespace cudarr {

class FrameWriter {
 public:
  static Result<FrameWriter> create(const std::filesystem::path& path);

  Result<> add(FrameLabel label, std::span<const uint8_t> contents);
  uint64_t size() const { return size_; }
  Result<> close();  // Writes the index.

 private:
  FrameWriter() = default;
  Result<> write(std::span<const uint8_t> bytes);

  std::filesystem::path path_;
  Descriptor file_;
  uint64_t size_ = 0;
  std::vector<FrameEntry> frames_;
};

class FrameReader {
 public:
  static Result<FrameReader> open(const std::filesystem::path& path);

  const std::filesystem::path& path() const { return path_; }
  void set_path(std::filesystem::path path) { path_ = std::move(path); }
  uint64_t size() const { return size_; }
  uint32_t version() const { return version_; }
  bool cut_short() const { return cut_short_; }
  std::span<const FrameEntry> frames() const { return frames_; }  // Without the index.

  Result<Bytes> read(const FrameEntry& frame) const;  // Its checksum has held.
  // Prefixes an error about the contents of a frame with that frame and its file.
  std::unexpected<Error> damaged(const FrameEntry& frame, const Error& why) const;

 private:
  FrameReader() = default;
  Result<> read_at(uint64_t offset, std::span<std::byte> into) const;
  Result<> read_header();
  Result<FrameEntry> frame_at(uint64_t offset) const;
  Result<> read_index();
  void scan();

  std::filesystem::path path_;
  Descriptor file_;
  uint64_t size_ = 0;
  uint32_t version_ = 0;
  bool cut_short_ = false;
  std::vector<FrameEntry> frames_;
};

// Writes a list as frames of `batch` items at most.
template <class T>
Result<> add_list(FrameWriter& frames, FrameKind kind, std::span<const T> items, size_t batch = kMaxFrameItems) {
  for (size_t first = 0; first < items.size(); first += batch) {
    const auto some = items.subspan(first, std::min(batch, items.size() - first));
    CUDARR_CHECK(frames.add({kind, static_cast<uint16_t>(some.size())}, encode(some)));
  }
  return {};
}

}  // namespace cudarr
