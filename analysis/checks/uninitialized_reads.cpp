// Reads of shared memory that nothing in the block has written.
//
// Correct code often makes such a read and discards the value: the compiler hoists a load above its test, a wide load
// takes padding along, and a reduction reads past its end. So the value is followed through registers, shuffles and
// shared memory, and the read counts only once the value reaches global memory, an address or a branch. Where an
// instruction may or may not have let it through, it is dropped.
#include <algorithm>
#include <map>
#include <set>

#include "analysis/checks/block_walk.h"
#include "analysis/checks/taint_propagation.h"
#include "replayer/summarize.h"

namespace cudarr {
namespace {

constexpr size_t kMaxReads = 1 << 20;
constexpr uint32_t kNever = UINT32_MAX;

// A Taint is the index of one of these, plus 1.
struct UninitializedRead {
  StepPosition step_position;
  InstructionIndex instruction;
  uint8_t warp = 0, lane = 0;
  uint32_t phase = 0, cell = 0;
};

struct TaintCell {
  uint32_t first_written = kNever;  // A phase,
  uint32_t first_writers = 0;       // and a bit for each warp that wrote it then.
  Taint taint = 0;
};

class UninitializedCheck final : public BlockCheck {
 public:
  explicit UninitializedCheck(const SharedMemoryUsage& code) : code_(code), is_disabled_(code.uses_cluster) {}

  void check_step(const SharedStep& step) override {
    is_disabled_ = is_disabled_ || step.has_unknown_address;
    Taints& taints = taints_[step.warp];
    if (is_disabled_ || (taints.empty() && step.lanes.empty())) return;
    cells_.resize(std::max(cells_.size(), step.end_cell));
    results_.clear();
    if (!taints.empty()) follow_registers(step, taints);
    if (!step.lanes.empty()) access_cells(step, taints);
    if (!taints.empty() || !results_.empty()) commit_results(step.cursor, taints);
  }

  void end_phase(bool is_complete) override {
    is_disabled_ = is_disabled_ || !is_complete;
    for (const auto& [taint, use] : std::exchange(uses_, {})) {
      const UninitializedRead& read = reads_[taint - 1];
      const TaintCell& cell = cells_[read.cell];
      // A warp that comes later in the walk may have been earlier on the GPU.
      const bool raced = cell.first_written == read.phase && (cell.first_writers & ~(1U << read.warp)) != 0;
      if (!is_disabled_ && !raced && reported_.insert(read.instruction).second)
        violations_.push_back({FaultKind::kUninitialised, read.step_position, read.lane,
                               code_.roles[read.instruction.value].access, use});
    }
    ++phase_;
  }

  std::vector<CheckViolation> take_violations() override { return std::move(violations_); }

 private:
  static bool is_guard_observable(const Instruction& instruction) {
    return instruction.flow == Flow::kBranch || instruction.flow == Flow::kExit ||
           std::ranges::contains(instruction.accesses, AccessKind::kWrite, &Access::kind);
  }

  // The taint that the lane's step stores to global memory, or uses in an address or a branch.
  static Taint find_used_taint(const SharedStep& step, const Taints& taints, unsigned lane) {
    const Cursor& cursor = step.cursor;
    const Instruction& instruction = cursor.instruction();
    if (instruction.guard && is_guard_observable(instruction))
      if (const Taint taint = get_taint(taints, instruction.guard->predicate, lane)) return taint;
    if (!cursor.step().executed.has(lane)) return 0;
    for (const Access& access : instruction.accesses) {
      if (const Taint taint = get_taint(taints, access.base, lane)) return taint;
      for (unsigned word = 0; access.stored && 4 * word < access.size; ++word) {
        const Taint taint = get_taint(taints, *access.stored + word, lane);
        const auto at =
            taint != 0 ? locate_access(access, cursor.registers(), lane, cursor.warp().windows) : std::nullopt;
        if (at && at->space == Space::kGlobal) return taint;
      }
    }
    return 0;
  }

  void follow_registers(const SharedStep& step, const Taints& taints) {
    const Cursor& cursor = step.cursor;
    const Instruction& instruction = cursor.instruction();
    const auto tainted = [&](Register reg) { return taints.contains(reg); };
    if (std::ranges::none_of(instruction.reads, tainted) &&
        !(instruction.guard && tainted(instruction.guard->predicate)))
      return;
    for (const unsigned lane : cursor.step().active)
      if (const Taint taint = find_used_taint(step, taints, lane))
        uses_.try_emplace(taint, Counterpart{cursor.position(), lane});
    if (std::ranges::any_of(instruction.accesses, [](const Access& each) { return each.space != Space::kConstant; }))
      return;
    propagator_.propagate(cursor, taints, results_);
  }

  void commit_results(const Cursor& cursor, Taints& taints) {
    const Step& step = cursor.step();
    if (calls_driver(cursor.code(), cursor.chunk().steps, &step - cursor.chunk().steps.data())) taints.clear();
    for (const Register reg : cursor.instruction().writes) {
      if (!taints.contains(reg) && !results_.contains(reg)) continue;
      Row& row = taints[reg];
      for (const unsigned lane : get_changed_lanes(step, reg))
        row[lane] = get_taint(results_, reg, is_uniform(reg) ? step.executed.lowest() : lane);
      if (row == Row{}) taints.erase(reg);
    }
  }

  // Of the cells from `first` up to `end`, which one register receives. Nothing, if any of them holds a proper value.
  Taint load_taint(const SharedStep& step, unsigned lane, uint32_t first, uint32_t end) {
    for (uint32_t at = first; at < end; ++at)
      if (cells_[at].first_written != kNever && (cells_[at].taint == 0 || step.may_have_synchronized)) return 0;
    if (cells_[first].taint != 0 || reads_.size() == kMaxReads) return cells_[first].taint;
    reads_.push_back({step.cursor.position(), step.cursor.step().instruction, static_cast<uint8_t>(step.warp),
                      static_cast<uint8_t>(lane), phase_, first});
    return reads_.size();
  }

  void access_cells(const SharedStep& step, const Taints& taints) {
    const Access& access = *step.access;
    const Instruction& instruction = step.cursor.instruction();
    // An exchange, or the making of an mbarrier, leaves nothing of what was there.
    const bool replaces = access.kind == AccessKind::kWrite || instruction.has_modifier("EXCH");
    if (access.kind == AccessKind::kRead && !access.loaded) return;
    const unsigned cells_per_word = 4 / code_.cell_size;
    for (const unsigned lane : step.lanes) {
      for (unsigned word = 0, part = 0; part < step.cell_count; ++word, part += cells_per_word) {
        const uint32_t first = step.first_cell[lane] + part,
                       end = first + std::min(cells_per_word, step.cell_count - part);
        const Taint found = replaces ? 0 : load_taint(step, lane, first, end);
        if (found != 0 && access.loaded) results_[*access.loaded + word][lane] = found;
        if (access.kind == AccessKind::kRead) continue;
        const Taint stored_taint = access.stored ? get_taint(taints, *access.stored + word, lane) : 0;
        for (TaintCell& cell : std::span(cells_).subspan(first, end - first)) {
          cell.taint = stored_taint != 0 ? stored_taint : found;
          if (!replaces || cell.first_written < phase_) continue;
          cell.first_written = phase_;
          cell.first_writers |= 1U << step.warp;
        }
      }
    }
  }

  const SharedMemoryUsage& code_;
  bool is_disabled_;  // Something that the walk does not see may have written the memory.
  uint32_t phase_ = 0;
  std::vector<TaintCell> cells_;
  std::vector<UninitializedRead> reads_;
  std::array<Taints, kLanes> taints_;  // For each warp.
  Taints results_;                     // Of the current step.
  TaintPropagator propagator_;
  std::map<Taint, Counterpart> uses_;  // In this phase.
  std::set<InstructionIndex> reported_;
  std::vector<CheckViolation> violations_;
};

}  // namespace

std::unique_ptr<BlockCheck> make_uninitialized_check(const SharedMemoryUsage& code) {
  return std::make_unique<UninitializedCheck>(code);
}

}  // namespace cudarr
