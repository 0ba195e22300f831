// The tables of a core dump, checked against each other. Registers, memory and code stay in the file.
#pragma once

#include <map>
#include <tuple>

#include "postmortem/core_dump/sections.h"
#include "postmortem/snapshot.h"

namespace cudarr::core_dump {

struct DumpedWarp {
  WarpState state;
  RowId row, block_row;
  uint32_t lane_table = 0;
  std::array<uint8_t, kLanes> lane_rows{};  // Only valid lanes have a row.
  std::optional<uint32_t> shared_size;

  RowId get_lane_row(unsigned lane) const { return {lane_table, lane_rows[lane]}; }
};

struct DumpedGrid {
  GridInfo info;
  RowId row;
  uint64_t parameter_offset = 0;  // In constant bank 0.
};

// Devices and SMs are numbered by their rows.
struct DumpedDevice {
  Device description;
  bool has_context = false;
  std::vector<uint64_t> modules;
  std::map<uint64_t, DumpedGrid> grids;
  std::vector<std::vector<DumpedWarp>> sm_warps;
  std::vector<SmException> exceptions;
};

struct DumpTables {
  std::optional<MetadataRow> metadata;
  std::vector<DumpedDevice> devices;
  std::map<uint64_t, RowId> modules;  // By handle.
  std::vector<Section> regions;       // Of global memory: in order of address, disjoint, and not empty.
};

Result<DumpTables> read_tables(const SectionReader& sections);

}  // namespace cudarr::core_dump
