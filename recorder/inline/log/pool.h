// The recorder's side of the page pool: it grants pages to streamed warps, and reclaims them once they are read.
#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "common/result.h"
#include "recorder/inline/rewrite/log_format.h"

namespace cudarr {

class Pool {
 public:
  // Reads the records of `page` that end after offset `consumed`, up to `cursor`. Returns whether the warp has now
  // exited.
  using Reader = std::function<Result<bool>(std::span<const uint8_t> page, uint32_t consumed, uint32_t cursor)>;

  static uint64_t get_required_size(uint32_t pages, uint32_t page_size);
  Pool(const LogMemory& memory, std::span<uint8_t> bytes);

  bool contains(DeviceAddress address) const {
    return address >= memory_.pool && address - memory_.pool < bytes_.size();
  }
  std::span<const uint8_t> get_page(DeviceAddress address) const;
  // The page that was granted last, among those whose headers match.
  std::optional<DeviceAddress> find_page(const std::function<bool(const PageHeader&)>& matches) const;
  void set_block_limit(uint32_t copy, uint32_t blocks);

  // Reads what warps have marked as ready, and returns whether there was any. On a stopped GPU all their records are
  // ready.
  Result<bool> drain(const Reader& reader, bool stopped);
  // Reads a page of a stopped GPU up to its warp's cursor, unless that has been done.
  Result<> read_up_to(DeviceAddress cursor, const Reader& reader);
  uint32_t get_nan_passing_copy() const { return control().nan_passing_copy; }
  uint64_t get_refusal_count() const { return refusal_count_; }

 private:
  struct Page {
    uint32_t number = 0;
    uint32_t consumed = 0;  // 0 until its first records are read.
    bool exited = false;    // Its warp has exited, so the page is free once the GPU resumes.
  };

  PoolControl& control() const { return *reinterpret_cast<PoolControl*>(bytes_.data()); }
  std::span<uint8_t> get_page_bytes(const Page& page) const;
  Result<> read(Page& page, uint32_t cursor, const Reader& reader);
  void grant_page(uint32_t page);
  void refuse_if_starved();

  LogMemory memory_;
  std::span<uint8_t> bytes_;
  std::vector<Page>
      pages_;  // In order of their tickets, so a warp's are in order. Every page is always granted to a ticket.
  uint32_t granted_ticket_count_ = 0;
  uint64_t refusal_count_ = 0;
  std::chrono::steady_clock::time_point last_grant_time_;
};

}  // namespace cudarr
