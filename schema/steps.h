// What warps executed, and the registers that follow from it.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "common/ids.h"
#include "sass/code.h"
#include "schema/evidence.h"

namespace cudarr {

using Row = std::array<uint32_t, kLanes>;

// With a table instead of a shift, a loop over lanes compiles to vector instructions.
inline constexpr Row kLaneBit = [] {
  Row bits{};
  for (unsigned lane = 0; lane < kLanes; ++lane) bits[lane] = 1U << lane;
  return bits;
}();

// All ones if `lanes` has `lane`, and otherwise 0.
inline uint32_t broadcast_lane_bit(LaneMask lanes, unsigned lane) {
  return (lanes.bits & kLaneBit[lane]) != 0 ? ~0U : 0U;
}

// One register in all lanes. A uniform register repeats its value in each; a predicate is 0 or 1.
struct LaneValues {
  LaneMask known;
  Row lanes{};  // 0 where not known.

  bool operator==(const LaneValues&) const = default;
};

// One instruction of one warp.
struct Step {
  InstructionIndex instruction;
  LaneMask active;           // The lanes that were at the instruction.
  LaneMask executed;         // The active lanes whose guard predicate was true.
  bool values_known = true;  // If not, it has no words, and what it wrote is unknown until a Patch sets it.
  uint32_t first_word = 0;   // Into StepChunk::words.
  // The emulator computed it, so a ResultEvidence for each written register follows the words of its values. The steps
  // of a chunk agree in this.
  bool is_reexecuted = false;

  bool operator==(const Step&) const = default;
};

enum class PatchReason : uint8_t {
  kDriverRoutine,  // Lanes returned from uninstrumented code, such as malloc.
  kLateResult,     // An earlier asynchronous instruction (wgmma) has written its result.
  kObserved,       // The recorder read the register from the GPU.
  kMissingSteps,   // The warp executed unrecorded steps. Memory may have changed too.
  kInferred,       // The stopped state implies the value that the register had before the lane's first step.
};

// A change of a register that no step accounts for. It takes effect just before step `before` of its chunk.
struct Patch {
  uint32_t before = 0;
  PatchReason reason = PatchReason::kObserved;
  Register reg;
  LaneMask lanes;  // Those that change: to `values` where these are known, and otherwise to unknown.
  LaneValues values;

  bool operator==(const Patch&) const = default;
};

inline constexpr size_t kMaxChunkSteps = 4096;

constexpr unsigned get_register_count(RegisterKind kind) {
  return kind == RegisterKind::kGeneral || kind == RegisterKind::kUniform ? 256 : 8;
}
constexpr bool is_valid_register(Register reg) {
  return reg.kind <= RegisterKind::kUniformPredicate && reg.number < get_register_count(reg.kind);
}

// How many words a step has for a register that it writes: one for each lane of a general register (0 in lanes that
// did not execute), a mask for a predicate (likewise), the value of a uniform register, 0 or 1 for a uniform predicate.
constexpr unsigned count_step_words(Register reg) { return reg.kind == RegisterKind::kGeneral ? kLanes : 1; }

// How many words a step of this instruction has, if it has any.
inline unsigned count_step_words(const Instruction& instruction) {
  unsigned words = 0;
  for (const Register reg : instruction.writes) words += count_step_words(reg);
  return words;
}

inline bool has_words(const Step& step) { return step.values_known && !step.executed.empty(); }

inline constexpr unsigned kEvidenceWords = 4;  // The members of ResultEvidence, in their order.

// How many words `step` has, with those of its evidence.
inline unsigned count_step_words(const Instruction& instruction, const Step& step) {
  if (!has_words(step)) return 0;
  return count_step_words(instruction) + (step.is_reexecuted ? kEvidenceWords * instruction.writes.size() : 0);
}

// The lanes in which `step` changes `reg`, if it writes it: a uniform register changes in all lanes.
LaneMask get_changed_lanes(const Step& step, Register reg);

// What `step` wrote to `reg`; known in no lane if it does not write it, or its values were not recorded.
LaneValues get_written_values(const Instruction& instruction, const Step& step, std::span<const uint32_t> chunk_words,
                              Register reg);
std::optional<uint32_t> get_written_value(const Instruction& instruction, const Step& step,
                                          std::span<const uint32_t> chunk_words, Register reg, unsigned lane);

// The evidence for what `step` wrote to instruction.writes[write_index]. What a GPU recorded is observed.
ResultEvidence get_result_evidence(const Instruction& instruction, const Step& step,
                                   std::span<const uint32_t> chunk_words, size_t write_index);
// `step` is re-executed, and has words.
void set_result_evidence(const Instruction& instruction, const Step& step, std::span<uint32_t> chunk_words,
                         size_t write_index, const ResultEvidence& evidence);

// Consecutive steps of a warp, at most kMaxChunkSteps. A step that no lane executed has no words.
struct StepChunk {
  bool after_gap = false;  // Steps are missing before this chunk, so no register carries over into it.
  std::vector<Step> steps;
  std::vector<uint32_t> words;  // Step by step, in the order of Instruction::writes.
  std::vector<Patch> patches;   // In order of `before`, which is under steps.size().

  bool operator==(const StepChunk&) const = default;
};

// All registers of a warp, each unknown at first.
class Registers {
 public:
  const LaneValues& operator[](Register reg) const;
  std::optional<uint32_t> read(Register reg, unsigned lane) const;
  std::optional<uint64_t> read_pair(Register low, unsigned lane) const;
  std::vector<Register> get_known_registers() const;  // Those known in some lane, in order.

  void set(Register reg, LaneMask lanes, const LaneValues& values);
  void apply(const Patch& patch) { set(patch.reg, patch.lanes, patch.values); }
  void apply(const Instruction& instruction, const Step& step, std::span<const uint32_t> chunk_words);

  void fill_from(const Registers& other);  // Copies from `other` the lanes that are unknown here.

  bool operator==(const Registers& other) const;

 private:
  LaneValues& get_or_create_slot(Register reg);

  std::array<std::vector<LaneValues>, 4> by_kind_;
};

// The registers before the first of `chunks`, given those after the last: a lane is known if no step or patch changed
// it.
Registers derive_registers_before(const Code& code, std::span<const StepChunk> chunks, Registers after);

// Where the generic address space shows shared and local memory. Each window is 4 GiB or less, and aligned to its size.
struct AddressWindows {
  DeviceAddress shared, local;
};

struct MemoryLocation {
  Space space = Space::kGlobal;  // kGeneric only where the windows are unknown.
  DeviceAddress address;

  auto operator<=>(const MemoryLocation&) const = default;
};

MemoryLocation resolve_generic_address(DeviceAddress address, const std::optional<AddressWindows>& windows);

// The location that `lane` accesses, given `registers` before the instruction; nullopt if an operand is unknown.
std::optional<MemoryLocation> locate_access(const Access& access, const Registers& registers, unsigned lane,
                                            const std::optional<AddressWindows>& windows);

// The addresses of all lanes, computed much faster than lane by lane. Generic addresses are not yet resolved.
struct LaneAddresses {
  LaneMask known;
  std::array<uint64_t, kLanes> lanes;  // Meaningless where not known.
};
LaneAddresses compute_lane_addresses(const Access& access, const Registers& registers);

inline MemoryLocation make_memory_location(Space space, uint64_t address,
                                           const std::optional<AddressWindows>& windows) {
  if (space == Space::kGeneric) return resolve_generic_address(DeviceAddress(address), windows);
  return {space, DeviceAddress(address)};
}

// A recorded warp. It may have no steps, when only its state at a stop is known.
struct Warp {
  RunId run;
  uint32_t device = 0;
  std::optional<LaunchId> launch;  // Unknown if the hooks did not see it, or could not distinguish it from another.
  KernelId kernel;
  CodeId code;
  Dim3 grid_size, block_size;
  Dim3 block;
  uint32_t index = 0;               // In its block: lane 0 is thread 32 * index, counted with x fastest.
  bool from_entry = false;          // Its first step is the kernel's first instruction.
  std::optional<uint64_t> started;  // The GPU's clock at its entry, in nanoseconds.
  std::optional<AddressWindows> windows;

  LaneMask lanes() const { return LaneMask::first(block_size.volume() - (uint64_t{index} * kLanes)); }
  Dim3 get_thread_coordinates(unsigned lane) const {
    return block_size.to_coordinates((uint64_t{index} * kLanes) + lane);
  }
};

}  // namespace cudarr
