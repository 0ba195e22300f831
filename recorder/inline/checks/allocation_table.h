// Keeps the tables of probe_format.h synchronized with the program's allocations, copies and memsets.
#pragma once

#include <map>
#include <set>
#include <vector>

#include "recorder/host_log/application.h"
#include "recorder/inline/rewrite/probe_format.h"

namespace cudarr {

// No kernel may run from a change until flush() has returned.
class AllocationTable {
 public:
  AllocationTable(DeviceAddress tables, bool tracks_writes) : tables_(tables), tracks_writes_(tracks_writes) {}

  Result<> apply_event(const HostEvent& event, AgentControl& agent);
  // For a kernel that writes through TMA or surfaces: marks each allocation that an argument points into as written.
  Result<> assume_written(const Launch& launch, AgentControl& agent);
  Result<> flush(AgentControl& agent);

  // A graph still uses what a caching allocator freed when the graph was captured.
  bool has_caching_allocator() const { return has_caching_allocator_; }
  uint64_t get_unchecked_count() const { return unchecked_count_; }  // Allocations that were too large, or too many.

 private:
  struct LiveEntry {
    uint64_t size = 0;
    MemoryKind kind = MemoryKind::kDevice;
    uint32_t entry = 0;
    DeviceAddress written;
    bool fully_written = false;  // All its bits are known to be set.
  };
  using Allocations = std::map<DeviceAddress, LiveEntry>;
  using Granules = std::array<uint32_t, probe::kGranules>;

  Result<> add(const Allocation& allocation, AgentControl& agent);
  void remove(const Free& freed);
  void release(LiveEntry& live);
  Result<DeviceAddress> allocate_bitmap(uint64_t size, AgentControl& agent);
  Result<> mark_written(AddressRange range, AgentControl& agent);

  void map_range(AddressRange range, uint32_t entry);
  void set_page(uint64_t page, uint32_t word);
  Granules* get_granules(uint64_t page);

  DeviceAddress tables_;
  bool tracks_writes_;
  bool has_caching_allocator_ = false;
  uint64_t unchecked_count_ = 0;
  Allocations outer_, nested_;

  std::map<uint32_t, uint32_t> directory_;  // Its words that are not 0.
  std::map<uint32_t, Granules> granules_;   // By offset.
  std::set<uint32_t> changed_pages_, changed_granules_;
  std::vector<uint32_t> free_entries_, free_granules_;
  uint32_t next_entry_ = probe::kPadding + sizeof(probe::Entry), next_granules_ = probe::kGranuleTables;

  std::map<uint64_t, std::vector<DeviceAddress>> free_bitmaps_;  // By size.
  AddressRange unused_bitmap_memory_;
};

}  // namespace cudarr
