// Caches nvdisasm's output between runs of cudarr: it is most of the cost of a first launch, and of opening a core
// dump.
#pragma once

#include <filesystem>

#include "sass/decode/disassembler.h"

namespace cudarr {

// Returns a path in the user's cache directory, or an empty path if there is none.
std::filesystem::path get_cache_directory(std::string_view name);

// An entry is named after the code and the nvdisasm that read it. One that is damaged, or cannot be written, is a miss.
class ListingCache {
 public:
  static constexpr uint64_t kDefaultLimit = 128 << 20;

  // An empty path turns the cache off.
  explicit ListingCache(std::filesystem::path directory, uint64_t limit = kDefaultLimit)
      : directory_(std::move(directory)), limit_(limit) {}

  // As Disassembler::get_listing.
  Result<std::vector<std::string>> get_listing(const Disassembler& disassembler, std::string_view architecture,
                                               std::span<const uint8_t> machine_code);

 private:
  bool prepare_directory() const;
  void store(const std::string& name, const std::vector<std::string>& lines);

  std::filesystem::path directory_;
  uint64_t limit_;
  std::optional<bool> writable_;  // Known from the first miss.
};

}  // namespace cudarr
