#include "postmortem/core_dump/dump_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <list>
#include <mutex>

#include "common/system.h"

namespace cudarr::core_dump {
namespace {

constexpr size_t kGzipBlockBytes = 128 << 10, kMaxCachedGzipBlocks = 256;
constexpr size_t kMaxGzipCheckpoints = 1024;  // Each takes about 40 KiB.
constexpr uint64_t kMaxSkipsPerBlock = 64;    // Bounds the time that seeks take, in passes over the file.
constexpr size_t kGzipInputBytes = 64 << 10;

class PlainFile final : public DumpFile {
 public:
  static Result<PlainFile> open(const std::filesystem::path& path) {
    PlainFile file;
    file.descriptor_ = Descriptor(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));  // A pipe must not block.
    struct stat status{};
    if (!file.descriptor_ || fstat(file.descriptor_.get(), &status) != 0)
      return fail("cannot be opened: {}", describe_errno());
    if (!S_ISREG(status.st_mode)) return fail("is not a regular file");
    file.size_ = status.st_size;
    return file;
  }

  uint64_t get_size() const override { return size_; }

  Result<> read(uint64_t offset, std::span<uint8_t> bytes) const override {
    while (!bytes.empty()) {
      const ssize_t count =
          TEMP_FAILURE_RETRY(pread(descriptor_.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset)));
      if (count < 0) return fail("cannot be read: {}", describe_errno());
      if (count == 0) return fail("was truncated while it was being read");
      offset += count;
      bytes = bytes.subspan(count);
    }
    return {};
  }

 private:
  Descriptor descriptor_;
  uint64_t size_ = 0;
};

// A position in a gzip stream, which may have several members.
class GzipCursor {
 public:
  explicit GzipCursor(const PlainFile& file) : file_(file) { inflateInit2(&stream_, MAX_WBITS + 16); }
  GzipCursor(const GzipCursor& other)
      : file_(other.file_),
        input_offset_(other.input_offset_),
        block_index_(other.block_index_),
        is_between_members_(other.is_between_members_) {
    inflateCopy(&stream_, const_cast<z_stream*>(&other.stream_));
  }
  GzipCursor& operator=(const GzipCursor&) = delete;
  ~GzipCursor() { inflateEnd(&stream_); }

  uint64_t get_block_index() const { return block_index_; }

  // Replaces `block` with the next kGzipBlockBytes, or with fewer at the end of the stream.
  Result<> read_block(Bytes& block) {
    block.resize(kGzipBlockBytes);
    stream_.next_out = block.data();
    stream_.avail_out = block.size();
    std::array<uint8_t, kGzipInputBytes> input;  // NOLINT(*-member-init)
    // A block of zeros needs about 130 bytes of input.
    for (size_t limit = 512; stream_.avail_out > 0; limit = std::min(4 * limit, input.size())) {
      const size_t size = std::min<uint64_t>(limit, file_.get_size() - input_offset_);
      if (size == 0 && is_between_members_) break;
      CUDARR_CHECK(file_.read(input_offset_, std::span(input).first(size)));
      stream_.next_in = input.data();
      stream_.avail_in = size;
      const int status = inflate(&stream_, Z_NO_FLUSH);
      input_offset_ += size - stream_.avail_in;
      if (status == Z_BUF_ERROR) return fail("is truncated: its gzip stream ends after {} bytes", input_offset_);
      if (status != Z_OK && status != Z_STREAM_END)
        return fail("is damaged: its gzip stream is invalid before byte {} ({})", input_offset_,
                    stream_.msg != nullptr ? stream_.msg : zError(status));
      is_between_members_ = status == Z_STREAM_END;
      if (is_between_members_) inflateReset(&stream_);
    }
    block.resize(block.size() - stream_.avail_out);
    ++block_index_;
    return {};
  }

 private:
  const PlainFile& file_;
  z_stream stream_{};
  uint64_t input_offset_ = 0, block_index_ = 0;
  bool is_between_members_ = false;
};

// A read resumes decompression at the preceding checkpoint. The interval between checkpoints doubles whenever there are
// kMaxGzipCheckpoints, so memory does not depend on the size of the file.
class GzipFile final : public DumpFile {
 public:
  explicit GzipFile(PlainFile file) : file_(std::move(file)) {}

  Result<> build_index() {
    GzipCursor cursor(file_);
    for (Bytes block(kGzipBlockBytes); block.size() == kGzipBlockBytes; size_ += block.size()) {
      if (cursor.get_block_index() % checkpoint_interval_ == 0) add_checkpoint(cursor);
      CUDARR_CHECK(cursor.read_block(block));
    }
    return {};
  }

  uint64_t get_size() const override { return size_; }

  Result<> read(uint64_t offset, std::span<uint8_t> bytes) const override {
    const std::scoped_lock lock(mutex_);
    while (!bytes.empty()) {
      CUDARR_TRY(block, get_block(offset / kGzipBlockBytes));
      const size_t start = offset % kGzipBlockBytes, count = std::min(bytes.size(), kGzipBlockBytes - start);
      if (start + count > block->size()) return fail("was changed while it was being read");
      std::ranges::copy(std::span(*block).subspan(start, count), bytes.begin());
      offset += count;
      bytes = bytes.subspan(count);
    }
    return {};
  }

 private:
  struct CachedBlock {
    uint64_t index = 0;
    Bytes bytes;
  };

  void add_checkpoint(const GzipCursor& cursor) {
    checkpoints_.push_back(std::make_unique<GzipCursor>(cursor));
    if (checkpoints_.size() < kMaxGzipCheckpoints) return;
    checkpoint_interval_ *= 2;
    std::erase_if(checkpoints_, [&](const auto& each) { return each->get_block_index() % checkpoint_interval_ != 0; });
  }

  Result<const Bytes*> get_block(uint64_t index) const {
    if (const auto cached = std::ranges::find(cache_, index, &CachedBlock::index); cached != cache_.end()) {
      cache_.splice(cache_.begin(), cache_, cached);
      return &cached->bytes;
    }
    const GzipCursor& checkpoint = *checkpoints_[index / checkpoint_interval_];
    if (!cursor_ || cursor_->get_block_index() > index || cursor_->get_block_index() < checkpoint.get_block_index())
      cursor_ = std::make_unique<GzipCursor>(checkpoint);
    skipped_block_count_ += index - cursor_->get_block_index();
    if (skipped_block_count_ > kMaxSkipsPerBlock * ((size_ / kGzipBlockBytes) + 1))
      return fail("needs too many seeks in its gzip stream. Decompress it first.");
    Bytes block;
    while (cursor_->get_block_index() <= index) {
      if (auto status = cursor_->read_block(block); !status) {
        cursor_.reset();
        return std::unexpected(std::move(status).error());
      }
    }
    if (cache_.size() == kMaxCachedGzipBlocks) cache_.pop_back();
    return &cache_.emplace_front(index, std::move(block)).bytes;
  }

  PlainFile file_;
  uint64_t size_ = 0;
  uint64_t checkpoint_interval_ = 1;  // In blocks.
  std::vector<std::unique_ptr<GzipCursor>> checkpoints_;
  mutable std::mutex mutex_;
  mutable std::unique_ptr<GzipCursor> cursor_;
  mutable uint64_t skipped_block_count_ = 0;
  mutable std::list<CachedBlock> cache_;  // The most recently used first.
};

}  // namespace

Result<std::unique_ptr<DumpFile>> DumpFile::open(const std::filesystem::path& path) {
  constexpr std::array<uint8_t, 2> kGzipMagic = {0x1f, 0x8b};
  CUDARR_TRY(file, PlainFile::open(path));
  if (std::array<uint8_t, 2> magic{}; !file.read(0, magic) || magic != kGzipMagic)
    return std::make_unique<PlainFile>(std::move(file));
  auto gzip_file = std::make_unique<GzipFile>(std::move(file));
  CUDARR_CHECK(gzip_file->build_index());
  return gzip_file;
}

Bytes read_file_prefix(const std::filesystem::path& path, unsigned size) {
  std::error_code error;
  if (!std::filesystem::is_regular_file(path, error)) return {};
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(path.c_str(), "rbe"), gzclose);
  if (!file) return {};
  gzbuffer(file.get(), size);  // Otherwise damage further on would discard the prefix too.
  Bytes prefix(size);
  prefix.resize(std::max(gzread(file.get(), prefix.data(), size), 0));
  return prefix;
}

}  // namespace cudarr::core_dump
