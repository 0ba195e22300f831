// The warps that the user selected for recording.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/ids.h"
#include "common/result.h"

namespace cudarr {

struct SelectedRange {
  uint64_t first = 0, last = 0;  // Inclusive.
};

// An empty list selects everything.
struct Selection {
  std::vector<std::string>
      kernels;  // Lists of shell patterns, for a name with or without its namespace and template arguments.
  std::vector<SelectedRange> launches;
  std::vector<SelectedRange> blocks;  // Linear indexes, x fastest. A block is selected by either list.
  std::vector<Dim3> block_coordinates;
  std::vector<SelectedRange> warps;
  std::string options;  // As they were typed.

  using Values = const std::vector<std::string>&;  // Of an option that may be repeated.
  static Result<Selection> parse(Values kernels, Values launches, Values blocks, Values warps);

  // Each takes one option's value, such as "3", "1,4-6", "10-" or, for blocks, "(3,1,0)".
  void add_kernels(std::string_view pattern);
  Result<> add_launches(std::string_view text);
  Result<> add_blocks(std::string_view text);
  Result<> add_warps(std::string_view text);
  void append_option(std::string_view option, std::string_view value);  // Adds to `options`.

  bool empty() const { return options.empty(); }
  bool has_kernel(const std::string& symbol) const;
  bool has_launch(LaunchId launch) const;
  bool has_launch_at_or_after(LaunchId launch) const;  // Whether `launch` or a later one is selected.
  bool has_all_blocks() const { return blocks.empty() && block_coordinates.empty(); }
  bool has_block(Dim3 grid, Dim3 block) const;
  uint64_t count_blocks(Dim3 grid) const;
  bool has_warp(uint32_t index) const;
  uint64_t count_warps(Dim3 grid, Dim3 block) const;
};

constexpr uint32_t count_block_warps(Dim3 block) { return (block.volume() + kLanes - 1) / kLanes; }

// The value of --max-size: "500K", "20M", "1.5GiB".
Result<uint64_t> parse_size(const std::string& text);

// Returns `text`, quoted if a shell would otherwise split or expand it.
std::string quote_shell_word(std::string_view text);

}  // namespace cudarr
