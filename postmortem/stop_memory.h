// Saves the memory of a stopped GPU that a reader of the trace is likely to ask for.
#pragma once

#include <set>

#include "common/byte_reader.h"
#include "postmortem/snapshot.h"

namespace cudarr {

// Memory that cannot be read is left out, and so shows as unknown.
class MemorySaver {
 public:
  MemorySaver(const Snapshot& snapshot, Stop& stop) : snapshot_(snapshot), stop_(stop) {}

  // Once for each block, before its warps. `state` is absent if all of them had exited.
  void save_block(const KernelImage& kernel, const GridInfo& grid, const std::optional<WarpState>& state, WarpId warp);
  // Of a warp and its steps, which end with its registers at the stop. Warps that are saved first have priority in the
  // size limit. `state` is absent if the warp had exited.
  void save_warp(const Code& code, const Warp& warp, const std::optional<WarpState>& state, const StoppedWarp& stopped,
                 std::span<const StepChunk> steps);

 private:
  void save_constants(const KernelImage& kernel, const GridInfo& grid, WarpId warp);
  void save_argument_targets(const KernelLayout& layout, const MemoryImage& constants);
  void save_stacks(const WarpState& state, const StoppedWarp& stopped);
  void save_line(uint64_t address, WarpId warp);
  void probe_page(uint64_t address);

  const Snapshot& snapshot_;
  Stop& stop_;
  std::set<uint64_t> lines_, pages_;
  std::optional<InstructionIndex> reported_instruction_;  // In the block that is being saved.
};

// The word at `offset` of constant bank 0.
template <class T>
T read_constant_word(std::span<const uint8_t> constants, size_t offset) {
  ByteReader reader(constants);
  reader.read_bytes(offset);
  return reader.read<T>();
}

// Known only for the GPUs whose constant bank has a known layout.
std::optional<AddressWindows> read_windows(const Code& code, std::span<const uint8_t> constants);

// The global addresses that `lanes` access, given `registers` before `instruction`. Unknown ones are left out.
std::vector<uint64_t> list_global_addresses(const Instruction& instruction, const Registers& registers, LaneMask lanes,
                                            const std::optional<AddressWindows>& windows);

// The NUL-terminated string that a lane sees at a generic address, truncated to kMaxTextLength.
std::string read_text(const Snapshot& snapshot, const WarpState& warp, unsigned lane, DeviceAddress address);

}  // namespace cudarr
