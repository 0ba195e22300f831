// What the recorder read from a stopped GPU. This is raw state: replay determines which step and lanes faulted.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/ids.h"
#include "schema/steps.h"

namespace cudarr {

enum class FaultKind : uint8_t {
  kIllegalAddress,
  kMisalignedAddress,
  kOutOfRange,  // Of shared or local memory. A stack overflow can arrive as this.
  kInvalidAddressSpace,
  kStackOverflow,
  kAssert,
  kTrap,
  kIllegalInstruction,
  kInvalidPc,
  kOther,
  kHang,         // The warp was running when --hang-after stopped the GPU.
  kInterrupted,  // The warp was running when Ctrl-C stopped the GPU.
  // Failed checks. The first three stop the warp before the instruction, which therefore has no step.
  kOutOfBounds,
  kUninitialised,
  kNan,  // The instruction is the store.
  kRace,
};

struct Exception {
  FaultKind kind = FaultKind::kOther;
  std::string driver_name;  // "WARP_MMU_FAULT"; empty if the driver raised none.
  // The instruction that the hardware reports. A fault is imprecise, so the warp has often run a few more steps, in a
  // loop even through this instruction again. The values that it loaded and computed after the fault are invalid.
  std::optional<InstructionIndex> instruction;
  LaneMask lanes;       // Exact for an assert, a trap or a check. For an access: all lanes, or none.
  std::string message;  // The condition of a failed assert.
};

// A load on which the exit of a loop depends, and which reads the same value at the same address in each iteration.
struct PolledLoad {
  InstructionIndex instruction;
  MemoryLocation location;
  uint8_t size = 0;               // At most 8.
  std::optional<uint64_t> value;  // Absent if that memory is unknown.

  bool operator==(const PolledLoad&) const = default;
};

enum class ForecastOutcome : uint8_t {
  kBlockExits,        // Every thread of the block exited. The forecast has no loop.
  kRepeats,           // No instruction of the block gave a new result any more.
  kStillRunning,      // The lanes were in the loop when the run ended, but they may leave it later.
  kUnknownCondition,  // They were kept in the loop where a branch depended on an unknown value.
};

// What some lanes did when their block alone was emulated forwards from the stop. None of it is history.
struct Forecast {
  static constexpr size_t kMaxPollCount = 4;

  LaneMask lanes;
  ForecastOutcome outcome = ForecastOutcome::kBlockExits;
  uint32_t step_count = 0;      // Warp instructions that the block executed.
  InstructionIndex head, tail;  // Of the loop: `tail` branches back to `head`.
  bool has_exit = false;
  std::vector<PolledLoad> polls;

  bool operator==(const Forecast&) const = default;
};

// A warp that had not exited.
struct StoppedWarp {
  WarpId warp;
  LaneMask valid;      // The lanes that had not exited.
  LaneMask active;     // Those that were to run next.
  LaneMask in_driver;  // Those inside a driver routine; for them `next` is the call.
  std::array<std::optional<InstructionIndex>, kLanes> next;  // What each lane would execute next.
  Registers registers;                                       // After its last step.
  std::vector<Register> clobbered;   // The recorder's scratch registers, whose values may be unknown.
  std::vector<Register> mismatched;  // These differ from what the steps give: the history is unreliable.
  uint32_t shared_size = 0;          // Shared addresses from here on are out of range.
  std::optional<Exception> exception;
  // For each lane, the calls that it is inside, innermost first. Empty unless the stack's memory could not be read.
  std::vector<std::vector<InstructionIndex>> calls;
  std::vector<Forecast> forecasts;  // Only for a hang in a core dump. Their lanes are disjoint.
};

// Memory as it was at the stop.
struct MemoryImage {
  Space space = Space::kGlobal;
  WarpId warp;  // Shared: a warp of the block. Local: with `lane`. Constant: a warp of the launch.
  uint8_t lane = 0;
  uint8_t bank = 0;
  DeviceAddress address;
  Bytes bytes;
};

struct AddressRange {
  DeviceAddress start;
  uint64_t size = 0;

  bool contains(DeviceAddress address) const { return address >= start && address - start < size; }
  bool overlaps(AddressRange other) const {
    return size != 0 && other.size != 0 && (contains(other.start) || other.contains(start));
  }
  bool operator==(const AddressRange&) const = default;
};

struct HostMapping {
  AddressRange range;
  std::string name;  // "heap", "stack", "anonymous", or a file's name without its directory.
};

struct Stop {
  RunId run;
  std::vector<StoppedWarp> warps;  // The first with an exception is the primary fault.
  // An exception that no warp owns, because the warp had exited or its code is unknown.
  std::optional<Exception> orphan;
  std::optional<KernelId> orphan_kernel;
  std::optional<CodeId> orphan_code;
  std::optional<LaunchId> orphan_launch;
  uint32_t other_faulted_warps = 0;      // Seen in blocks that were not recorded; a lower bound.
  std::optional<LaunchId> last_started;  // Host events after this launch were only queued, or ran concurrently.
  std::optional<AddressRange> stack;     // Each thread's, in local memory.
  std::vector<MemoryImage> memory;
  // The global pages that a reported instruction accessed and that are not mapped on the GPU. All were tested.
  std::vector<AddressRange> unmapped;
  std::vector<HostMapping> host_mappings;  // Those that overlap `unmapped`.
  // The driver's mappings of global memory, in order of address and disjoint. Only a core dump with that memory has
  // them.
  std::vector<AddressRange> mappings;
  bool is_unmapped_inferred = false;  // The pages in `unmapped` could not be tested, and were found by elimination.
};

}  // namespace cudarr
