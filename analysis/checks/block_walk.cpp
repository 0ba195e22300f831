#include "analysis/checks/block_walk.h"

#include <algorithm>
#include <bit>

#include "replayer/memory/memory.h"
#include "replayer/summarize.h"
#include "sass/target/target.h"

namespace cudarr {
namespace {

constexpr uint64_t kMaxSharedBytes = 256 << 10;
constexpr uint32_t kMaxPollLoopLength = 32;  // Instructions.

const Access* find_shared_access(const Instruction& instruction) {
  const auto found = std::ranges::find_if(instruction.accesses, [](const Access& access) {
    return access.space == Space::kShared || access.space == Space::kGeneric;
  });
  return found == instruction.accesses.end() ? nullptr : &*found;
}

// Machine code does not mark a shared load as volatile. But the compiler would have moved any other out of a loop in
// which neither its address nor the memory changes.
bool is_in_polling_loop(const Code& code, uint32_t at, const Access& load) {
  const auto may_change_load = [&](const Instruction& instruction) {
    const Access* access = find_shared_access(instruction);
    return is_block_barrier(instruction) || (access != nullptr && access->kind != AccessKind::kRead) ||
           std::ranges::any_of(instruction.writes,
                               [&](Register reg) { return reg == load.base || reg == load.uniform; });
  };
  for (uint32_t end = at + 1; end < std::min<size_t>(at + kMaxPollLoopLength, code.instructions.size()); ++end) {
    const Instruction& branch = code.instructions[end];
    if (branch.flow != Flow::kBranch || branch.targets.size() != 1 || branch.targets[0].value > at) continue;
    const uint32_t first = branch.targets[0].value;
    return at - first < kMaxPollLoopLength &&
           std::ranges::none_of(std::span(code.instructions).subspan(first, end - first), may_change_load);
  }
  return false;
}

// A bit for each barrier that the instruction may name.
uint32_t get_barrier_mask(const Instruction& instruction) {
  const Operand& number = instruction.operands.front();
  return number.kind == OperandKind::kImmediate ? 1U << (number.value % 16) : ~0U;
}

class BlockWalker {
 public:
  BlockWalker(const Trace& trace, const SharedMemoryUsage& code, std::span<const std::unique_ptr<BlockCheck>> checks)
      : trace_(trace), code_(code), checks_(checks), cell_shift_(std::countr_zero(code.cell_size)) {}

  Result<BlockWalkResult> run(std::span<const WarpId> warps) && {
    const auto index_of = [&](WarpId id) { return trace_.warp(id).index; };
    // An index that comes twice is of launches that could not be distinguished.
    if (code_.has_mixed_barriers || std::ranges::adjacent_find(warps, {}, index_of) != warps.end())
      return BlockWalkResult{};
    const Warp& first_warp = trace_.warp(warps.front());
    for (const WarpId id : warps)
      if (const Warp& warp = trace_.warp(id); warp.from_entry && warp.code == first_warp.code && warp.index < kLanes)
        CUDARR_CHECK(add_warp(id));
    const bool all_warps = warp_states_.size() * kLanes >= first_warp.block_size.volume();
    CUDARR_TRY(base, uses_shared_memory_ && !checks_.empty() ? find_shared_base(trace_, warps.front()) : std::nullopt);
    result_.is_complete =
        all_warps && std::ranges::all_of(warp_states_, &WarpState::exits) && (base || !uses_shared_memory_);
    if (!base) return result_;
    base_ = *base;

    bool is_complete = all_warps;
    for (size_t phase = 0; phase < phase_count_; ++phase) {
      for (WarpState& warp_state : warp_states_) {
        if (phase >= warp_state.phase_ends.size()) continue;
        CUDARR_CHECK(walk_phase(warp_state, warp_state.phase_ends[phase]));
        is_complete = is_complete && (warp_state.exits || phase + 1 < warp_state.phase_ends.size());
      }
      for (const auto& check : checks_) check->end_phase(is_complete);
    }
    return result_;
  }

 private:
  struct WarpState {
    WarpId id;
    std::vector<WarpStep> phase_ends;  // Of its phases.
    bool exits = false;                // The last of them ends with its exit.
    std::optional<Cursor> cursor;
  };

  Result<> add_warp(WarpId id) {
    WarpState& warp_state = warp_states_.emplace_back(id);
    CUDARR_TRY(summaries, trace_.get_summaries(id));
    std::optional<WarpStep> gap;
    LaneMask exited;
    for (const ChunkSummary& summary : summaries) {
      for (const ChunkSummary::Mark& mark : summary.marks) {
        if (!gap && mark.barrier) warp_state.phase_ends.push_back(summary.first + mark.step);
        if (!gap && !mark.barrier) gap = summary.first + mark.step;
      }
      exited |= summary.exited;
      uses_shared_memory_ = uses_shared_memory_ || std::ranges::contains(summary.accessed_ranges, Space::kShared,
                                                                         &ChunkSummary::AccessedRange::space);
    }
    warp_state.phase_ends.push_back(gap.value_or(WarpStep(trace_.step_count(id))));
    warp_state.exits = !gap && exited == trace_.warp(id).lanes();
    phase_count_ = std::max(phase_count_, warp_state.phase_ends.size());
    return {};
  }

  Result<> walk_phase(WarpState& warp_state, WarpStep end) {
    if (!warp_state.cursor) {
      CUDARR_TRY(opened, Cursor::open(trace_, {warp_state.id}));
      warp_state.cursor = std::move(opened);
    }
    Cursor& cursor = *warp_state.cursor;
    SharedStep step{.cursor = cursor, .warp = cursor.warp().index};
    while (cursor.position().step < end && !cursor.at_end()) {
      if (!cursor.step().executed.empty()) {
        const SharedMemoryUsage::InstructionRole& role = code_.roles[cursor.step().instruction.value];
        step.may_have_synchronized = step.may_have_synchronized || role.is_polling_load;
        decode_shared_access(role.access, step);
        result_.may_have_synchronized =
            result_.may_have_synchronized || (step.may_have_synchronized && !step.lanes.empty());
        result_.has_unknown_address = result_.has_unknown_address || step.has_unknown_address;
        for (const auto& check : checks_) check->check_step(step);
        step.may_have_synchronized = step.may_have_synchronized || role.may_synchronize;
      }
      CUDARR_CHECK(cursor.advance());
    }
    return {};
  }

  void decode_shared_access(const Access* access, SharedStep& step) const {
    const Cursor& cursor = step.cursor;
    step.access = access;
    step.lanes = {};
    step.has_unknown_address = !cursor.instruction().decoded;
    if (access == nullptr) return;
    const LaneAddresses addresses = compute_lane_addresses(*access, cursor.registers());
    const auto& windows = cursor.warp().windows;
    const LaneMask executed = cursor.step().executed;
    step.has_unknown_address = access->kind != AccessKind::kRead && (!(executed & ~addresses.known).empty() ||
                                                                     (access->space == Space::kGeneric && !windows));
    step.cell_count = access->size >> cell_shift_;
    const uint32_t reserved = get_target(cursor.code().architecture).reserved_shared_size;
    for (const unsigned lane : executed& addresses.known) {
      const MemoryLocation at = make_memory_location(access->space, addresses.lanes[lane], windows);
      const uint64_t offset = at.address - base_;
      if (at.space != Space::kShared || offset < reserved || offset >= kMaxSharedBytes) continue;
      step.lanes |= LaneMask::only(lane);
      step.first_cell[lane] = offset >> cell_shift_;
      step.end_cell = std::max<size_t>(step.end_cell, step.first_cell[lane] + step.cell_count);
    }
  }

  const Trace& trace_;
  const SharedMemoryUsage& code_;
  std::span<const std::unique_ptr<BlockCheck>> checks_;
  unsigned cell_shift_;
  std::vector<WarpState> warp_states_;
  size_t phase_count_ = 0;
  bool uses_shared_memory_ = false;  // Some warp accesses shared memory.
  DeviceAddress base_;
  BlockWalkResult result_;
};

}  // namespace

bool may_observe_other_threads(const Instruction& instruction, const Access& access) {
  if (access.kind == AccessKind::kAtomic) return access.loaded.has_value();
  return access.kind == AccessKind::kRead &&
         (instruction.has_modifier("STRONG") || instruction.has_modifier("PHASECHK"));
}

SharedMemoryUsage::SharedMemoryUsage(const Code& code) : roles(code.instructions.size()) {
  uint32_t block_barriers = 0, counting_barriers = 0;
  for (uint32_t at = 0; at < roles.size(); ++at) {
    const Instruction& instruction = code.instructions[at];
    InstructionRole& role = roles[at];
    role.access = find_shared_access(instruction);
    if (role.access != nullptr && role.access->size % cell_size != 0) cell_size = role.access->size % 2 == 0 ? 2 : 1;
    has_access_without_address |=
        (role.access != nullptr && role.access->size == 0) || instruction.opcode.ends_with("GMMA");
    role.may_synchronize = !instruction.decoded || std::ranges::any_of(instruction.accesses, [&](const Access& access) {
      return may_observe_other_threads(instruction, access);
    });
    role.is_polling_load =
        role.access != nullptr && role.access->kind == AccessKind::kRead &&
        (role.may_synchronize || (role.access->space == Space::kShared && is_in_polling_loop(code, at, *role.access)));
    if (instruction.flow != Flow::kBarrier && instruction.opcode != "BAR") continue;
    const bool is_block_wide = is_block_barrier(instruction);
    role.may_synchronize = !is_block_wide && !instruction.has_modifier("ARV");
    if (instruction.operands.empty())
      uses_cluster = true;
    else
      (is_block_wide ? block_barriers : counting_barriers) |= get_barrier_mask(instruction);
  }
  has_mixed_barriers = (block_barriers & counting_barriers) != 0;
}

Result<BlockWalkResult> walk_block(const Trace& trace, std::span<const WarpId> warps, const SharedMemoryUsage& code,
                                   std::span<const std::unique_ptr<BlockCheck>> checks) {
  return BlockWalker(trace, code, checks).run(warps);
}

}  // namespace cudarr
