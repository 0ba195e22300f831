#include "postmortem/listing_cache.h"

#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <cstdlib>
#include <ranges>

#include "common/system.h"
#include "cubin/module.h"
#include "schema/container/compression.h"

namespace cudarr {
namespace {

namespace fs = std::filesystem;

constexpr unsigned kEntryVersion = 1;

std::string compute_digest(std::string_view text) {
  const XXH128_hash_t hash = XXH3_128bits(text.data(), text.size());
  return format_text("{:016x}{:016x}", hash.high64, hash.low64);
}

std::string make_entry_name(const fs::path& program, std::string_view architecture,
                            std::span<const uint8_t> machine_code) {
  std::error_code ignored;
  return compute_digest(format_text(
      "{} {} {} {} {} {}", kEntryVersion, fs::canonical(program, ignored).string(), fs::file_size(program, ignored),
      fs::last_write_time(program, ignored).time_since_epoch().count(), architecture, as_text(machine_code)));
}

// An entry is a zstd frame of the lines, and then a digest of its name and that frame.
std::optional<std::vector<std::string>> load_entry(const fs::path& entry) {
  const std::string bytes = read_file(entry).value_or("");
  const std::string frame = bytes.substr(0, bytes.size() - std::min(bytes.size(), compute_digest("").size()));
  if (bytes != frame + compute_digest(entry.filename().string() + frame)) return std::nullopt;
  MemoryBudget budget(kMaxFrameBytes);
  const auto text = decompress(as_bytes(frame), budget);
  if (!text) return std::nullopt;
  std::vector<std::string> lines;
  for (const auto line : std::views::split(as_text(*text), '\n')) lines.emplace_back(std::string_view(line));
  std::error_code ignored;
  fs::last_write_time(entry, fs::file_time_type::clock::now(), ignored);
  return lines;
}

bool is_private(const fs::path& directory) {
  struct stat status{};
  return stat(directory.c_str(), &status) == 0 && status.st_uid == geteuid() && (status.st_mode & 077) == 0;
}

}  // namespace

std::filesystem::path get_cache_directory(std::string_view name) {
  const char* cache = std::getenv("XDG_CACHE_HOME");
  const char* home_directory = std::getenv("HOME");
  if (cache != nullptr && *cache == '/') return std::filesystem::path(cache) / "cudarr" / name;
  return home_directory != nullptr && *home_directory == '/'
             ? std::filesystem::path(home_directory) / ".cache/cudarr" / name
             : "";
}

// Also removes the entries that were used longest ago, down to the limit.
bool ListingCache::prepare_directory() const {
  std::error_code error;
  fs::create_directories(directory_.parent_path(), error);
  mkdir(directory_.c_str(), 0700);
  if (!is_private(directory_)) return false;
  std::vector<std::pair<fs::file_time_type, fs::path>> entries;
  for (fs::directory_iterator entry(directory_, error); !error && entry != end(entry); entry.increment(error))
    entries.emplace_back(entry->last_write_time(error), entry->path());
  std::ranges::sort(entries, std::greater());
  uint64_t total = 0;
  for (const auto& [time, path] : entries) {
    const uint64_t size = fs::file_size(path, error);
    total += error ? 0 : size;
    if (total > limit_) fs::remove(path, error);
  }
  return true;
}

// Recorders that write one entry at once write the same bytes, and a reader that sees only some of them misses.
void ListingCache::store(const std::string& name, const std::vector<std::string>& lines) {
  if (!writable_) writable_ = prepare_directory();
  if (!*writable_) return;
  std::string text;
  for (const std::string& line : lines) text += (text.empty() ? "" : "\n") + line;
  const std::string frame(as_text(compress(as_bytes(text), CompressionLevel::kFast)));
  std::ignore = write_file(directory_ / name, frame + compute_digest(name + frame));
}

Result<std::vector<std::string>> ListingCache::get_listing(const Disassembler& disassembler,
                                                           std::string_view architecture,
                                                           std::span<const uint8_t> machine_code) {
  const std::string name = make_entry_name(disassembler.program(), architecture, machine_code);
  if (auto lines = is_private(directory_) ? load_entry(directory_ / name) : std::nullopt;
      lines && lines->size() == machine_code.size() / kInstructionBytes)
    return std::move(*lines);
  CUDARR_TRY(lines, disassembler.disassemble(architecture, machine_code));
  if (!directory_.empty()) store(name, lines);
  return std::move(lines);
}

}  // namespace cudarr
