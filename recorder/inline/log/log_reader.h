// Turns the records in a page back into steps. See log_format.h.
#pragma once

#include <span>
#include <vector>

#include "recorder/inline/rewrite/rewriter.h"
#include "recorder/state/history.h"

namespace cudarr {

struct Record {
  const Segment* segment = nullptr;
  std::span<const uint8_t> bytes;

  uint32_t read_word(int32_t offset) const;  // `offset` is relative to the record's end.
  LaneMask lanes() const { return {read_word(kLanesOffset)}; }
};

PageHeader read_page_header(std::span<const uint8_t> page);
Warp make_warp(const PageHeader& header);  // Of a page of the pool.
uint32_t get_header_warp_index(const PageHeader& header, Dim3 block_size);

std::optional<Record> find_record_ending_at(const TracedCopy& copy, std::span<const uint8_t> page, uint32_t cursor);

// The records of a pool page that end after `consumed` and no later than `cursor`, oldest first. Both are page offsets.
Result<std::vector<Record>> read_page(const TracedCopy& copy, std::span<const uint8_t> page, uint32_t consumed,
                                      uint32_t cursor);

struct RingContents {
  std::vector<Record> records;  // Oldest first.
  bool from_entry = false;
  bool damaged = false;  // Older records belong to another warp.
};

// Reads the records that remain in a ring before `cursor`. The `overwritten` bytes after it may hold part of a newer
// record.
RingContents read_ring(const Code& code, const TracedCopy& copy, std::span<const uint8_t> page, uint32_t cursor,
                       uint32_t overwritten);

// The lanes that executed step `index` of the record.
LaneMask get_executed_lanes(const Code& code, const Record& record, size_t index);

// Adds the record's first `count` steps.
void add_record(WarpHistory& history, const Plan& plan, const Record& logged, size_t count);
inline void add_record(WarpHistory& history, const Plan& plan, const Record& record) {
  add_record(history, plan, record, record.segment->steps.size());
}

}  // namespace cudarr
