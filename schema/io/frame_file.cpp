#include "schema/io/frame_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>
#include <xxhash.h>

#include <array>
#include <cerrno>
#include <utility>

#include "common/byte_writer.h"
#include "schema/container/trace_file.h"
#include "schema/container/zip.h"
#include "schema/messages/messages.h"

namespace cudarr {
namespace {

// The high bit and the line end show up a transfer that took the file for text.
constexpr std::array<char, 8> kMagic = {'\x89', 'C', 'U', 'D', 'A', 'R', 'R', '\n'};
constexpr std::array<char, 8> kEndMagic = {'\x89', 'I', 'N', 'D', 'E', 'X', '\r', '\n'};

struct FileHeader {
  std::array<char, 8> magic = kMagic;
  uint32_t version = kFormatVersion;
  uint32_t inverted_version = ~kFormatVersion;  // Tells a damaged version from a newer one.
};

struct FrameHeader {
  FrameLabel label;
  uint32_t size = 0;
  uint32_t checksum = 0;
};

struct Trailer {
  uint64_t index = 0;
  std::array<char, 8> magic = kEndMagic;
};

static_assert(sizeof(FileHeader) == 16 && sizeof(FrameHeader) == 16 && sizeof(Trailer) == 16);

uint32_t checksum(FrameLabel label, std::span<const uint8_t> contents) {
  return static_cast<uint32_t>(XXH3_64bits_withSeed(contents.data(), contents.size(), std::bit_cast<uint64_t>(label)));
}

template <class T>
std::span<std::byte> bytes_of(T& value) {
  return std::as_writable_bytes(std::span(&value, 1));
}

std::string_view name_of(FrameKind kind) {
  constexpr std::array<std::string_view, 13> kNames = {"run",      "kernels",   "host stacks", "host events", "source",
                                                       "code",     "warps",     "losses",      "steps",       "stop",
                                                       "keyframe", "summaries", "index"};
  return kind <= FrameKind::kIndex ? kNames[std::to_underlying(kind)] : "unknown";
}

}  // namespace

const FileKind kTraceFile = {"a trace", [](std::string_view head, std::string_view) {
                               return head.starts_with(std::string_view(kMagic.data(), kMagic.size()));
                             }};

Result<FrameWriter> FrameWriter::create(const std::filesystem::path& path) {
  FrameWriter writer;
  writer.path_ = path;
  writer.file_ = Descriptor(::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  if (!writer.file_) return fail("cannot create {}: {}", path.string(), describe_errno());
  Bytes header;
  append(header, FileHeader{});
  CUDARR_CHECK(writer.write(header));
  return writer;
}

Result<> FrameWriter::write(std::span<const uint8_t> bytes) {
  if (!file_) return fail("cannot write {}: it was closed, or an earlier write failed", path_.string());
  auto written = write_all(file_, as_text(bytes), path_.native());
  if (written) size_ += bytes.size();
  if (!written) file_ = {};  // Nothing after half a frame could be found again.
  return written;
}

Result<> FrameWriter::add(FrameLabel label, std::span<const uint8_t> contents) {
  if (contents.size() > kMaxFrameBytes)
    return fail("cannot write {}: its {} frame is over the size limit", path_.string(), name_of(label.kind));
  const FrameEntry entry{label, static_cast<uint32_t>(contents.size()), size_};
  Bytes frame;
  frame.reserve(sizeof(FrameHeader) + contents.size());
  append(frame, FrameHeader{label, entry.size, checksum(label, contents)});
  append_bytes(frame, contents);
  CUDARR_CHECK(write(frame));
  frames_.push_back(entry);
  return {};
}

Result<> FrameWriter::close() {
  Bytes trailer;
  append(trailer, Trailer{size_});
  CUDARR_CHECK(add({FrameKind::kIndex}, encode(frames_)));
  CUDARR_CHECK(write(trailer));
  file_ = {};
  return {};
}

Result<FrameReader> FrameReader::open(const std::filesystem::path& path) {
  FrameReader reader;
  reader.path_ = path;
  reader.file_ = Descriptor(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));  // A pipe must not make it wait.
  struct stat status{};
  if (!reader.file_ || fstat(reader.file_.get(), &status) != 0)
    return fail("cannot open {}: {}", path.string(), describe_errno());
  if (!S_ISREG(status.st_mode))
    return fail("cannot open {}: it is {}", path.string(),
                S_ISDIR(status.st_mode) ? "a directory" : "not a regular file");
  reader.size_ = status.st_size;
  if (is_zip(reader.file_)) {
    CUDARR_TRY(unzipped, unzip_trace(path, reader.size_));
    reader.file_ = std::move(unzipped.file);
    reader.size_ = unzipped.size;
  }
  CUDARR_CHECK(reader.read_header());
  if (!reader.read_index()) reader.scan();
  return reader;
}

Result<> FrameReader::read_at(uint64_t offset, std::span<std::byte> into) const {
  const ssize_t count = TEMP_FAILURE_RETRY(pread(file_.get(), into.data(), into.size(), static_cast<off_t>(offset)));
  if (count < 0) return fail("cannot read {}: {}", path_.string(), describe_errno());
  if (std::cmp_not_equal(count, into.size())) return fail("cannot read {}: it has become shorter", path_.string());
  return {};
}

Result<> FrameReader::read_header() {
  if (size_ == 0) return fail("{} is empty, not a cudarr trace", path_.string());
  FileHeader header{{}};
  if (size_ >= sizeof header) CUDARR_CHECK(read_at(0, bytes_of(header)));
  if (header.magic != kMagic) return fail("{} is not a cudarr trace. `cudarr record` makes one.", path_.string());
  if (header.version != ~header.inverted_version || header.version == 0)
    return fail("{} is damaged in its header", path_.string());
  if (header.version > kFormatVersion)
    return fail("{} has format version {}, and this cudarr reads up to {}. It needs a newer cudarr.", path_.string(),
                header.version, kFormatVersion);
  version_ = header.version;
  return {};
}

Result<FrameEntry> FrameReader::frame_at(uint64_t offset) const {
  FrameHeader header;
  if (offset > size_ - sizeof header) return fail("no frame begins there");
  CUDARR_CHECK(read_at(offset, bytes_of(header)));
  if (header.size > std::min(kMaxFrameBytes, size_ - offset - sizeof header)) return fail("the frame is not whole");
  return FrameEntry{header.label, header.size, offset};
}

Result<> FrameReader::read_index() {
  Trailer trailer;
  CUDARR_CHECK(read_at(size_ - sizeof trailer, bytes_of(trailer)));
  if (trailer.magic != kEndMagic) return fail("it has no index");
  CUDARR_TRY(index, frame_at(trailer.index));
  CUDARR_TRY(contents, read(index));
  MemoryBudget budget = MemoryBudget::for_file(size_);
  CUDARR_CHECK(decode(contents, budget, frames_));
  uint64_t offset = sizeof(FileHeader);
  for (FrameEntry& frame : frames_) {
    if (frame.size > kMaxFrameBytes) return fail("a frame is too large");
    frame.offset = offset;
    offset += sizeof(FrameHeader) + frame.size;
  }
  if (index.label.kind != FrameKind::kIndex || offset != index.offset) return fail("the index does not fit the file");
  return {};
}

void FrameReader::scan() {
  cut_short_ = true;
  frames_.clear();
  for (auto frame = frame_at(sizeof(FileHeader)); frame && frame->label.kind != FrameKind::kIndex && read(*frame);
       frame = frame_at(frame->offset + sizeof(FrameHeader) + frame->size))
    frames_.push_back(*frame);
}

Result<Bytes> FrameReader::read(const FrameEntry& frame) const {
  FrameHeader header;
  Bytes contents(frame.size);
  const std::array<iovec, 2> parts = {{{&header, sizeof header}, {contents.data(), contents.size()}}};
  const ssize_t count = TEMP_FAILURE_RETRY(preadv(file_.get(), parts.data(), 2, static_cast<off_t>(frame.offset)));
  if (count < 0) return fail("cannot read {}: {}", path_.string(), describe_errno());
  if (std::cmp_not_equal(count, sizeof header + frame.size) || header.label != frame.label ||
      header.size != frame.size || header.checksum != checksum(frame.label, contents))
    return damaged(frame, {"its checksum is wrong"});
  return contents;
}

std::unexpected<Error> FrameReader::damaged(const FrameEntry& frame, const Error& why) const {
  if (why.message == kNeedsNewerReader) return fail("{} {}", path_.string(), why.message);
  return fail("{} is damaged in its {} frame at byte {}: {}", path_.string(), name_of(frame.label.kind), frame.offset,
              why.message);
}

}  // namespace cudarr
