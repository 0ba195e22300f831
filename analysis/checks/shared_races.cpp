// Races on shared memory between the warps of a block.
//
// Between two barriers, one warp's access can be ordered after another's only if that warp has waited for something
// first. So two accesses race if neither warp had. Since the walk takes a phase warp by warp, a cell need remember only
// one access of each kind: if the first reader is this warp, no other has read it yet.
#include <algorithm>
#include <set>
#include <utility>

#include "analysis/checks/block_walk.h"

namespace cudarr {
namespace {

constexpr uint8_t kNoWarp = UINT8_MAX;

struct Accessor {
  WarpStep step;
  InstructionIndex instruction;
  uint8_t warp = kNoWarp;
  uint8_t lane = 0;
};

struct RaceCell {
  uint32_t phase = UINT32_MAX;  // In which the rest was last brought up to date.
  std::optional<uint32_t> value, value_at_barrier;
  Accessor reader;          // The first, unless its warp had stored there.
  Accessor first_modifier;  // The first store that may have changed the value.
  Accessor last_writer;     // The last.
  Accessor first_atomic;    // The first atomic.
};

class RaceCheck final : public BlockCheck {
 public:
  explicit RaceCheck(const SharedMemoryUsage& code) : code_(code) {}

  void check_step(const SharedStep& step) override {
    const Cursor& cursor = step.cursor;
    if (step.access == nullptr && cursor.instruction().opcode == "MEMBAR") fenced_warps_ |= 1U << step.warp;
    if (step.lanes.empty()) return;
    cells_.resize(std::max(cells_.size(), step.end_cell));
    warps_[step.warp] = cursor.position().warp;
    const Accessor accessor{cursor.position().step, cursor.step().instruction, static_cast<uint8_t>(step.warp)};
    switch (step.access->kind) {
      case AccessKind::kRead:
        if (!step.may_have_synchronized) check_read(step, accessor);
        last_read_ = {accessor, step.lanes, step.first_cell};
        break;
      case AccessKind::kWrite:
        // A volatile store after a fence raises a flag, and one plain load may be all that it takes to see it.
        has_release_store_ = has_release_store_ || (fenced_warps_ >> step.warp & 1) != 0;
        check_write(step, accessor);
        break;
      case AccessKind::kAtomic:
        note_speculative_load(step);
        check_atomic(step, accessor);
    }
  }

  void end_phase(bool /*is_complete*/) override {
    if (has_release_store_) {
      for (const Race& race : std::span(races_).subspan(confirmed_race_count_))
        reported_pairs_.erase(get_instruction_pair(race.first, race.second));
      races_.resize(confirmed_race_count_);
    }
    confirmed_race_count_ = races_.size();
    ++phase_;
    fenced_warps_ = 0;
    has_release_store_ = false;
    last_read_ = {};
  }

  std::vector<CheckViolation> take_violations() override {
    std::vector<CheckViolation> violations;
    for (auto [own, other] : races_) {
      // The violation is attributed to the reader.
      if (get_access_kind(other) == AccessKind::kRead) std::swap(own, other);
      if (speculative_loads_.contains(own.instruction) && get_access_kind(other) == AccessKind::kAtomic) continue;
      violations.push_back({FaultKind::kRace,
                            {warps_[own.warp], own.step},
                            own.lane,
                            code_.roles[own.instruction.value].access,
                            {StepPosition{warps_[other.warp], other.step}, other.lane}});
    }
    return violations;
  }

 private:
  using Race = std::pair<Accessor, Accessor>;

  static std::pair<InstructionIndex, InstructionIndex> get_instruction_pair(const Accessor& one,
                                                                            const Accessor& other) {
    return std::minmax(one.instruction, other.instruction);
  }

  AccessKind get_access_kind(const Accessor& accessor) const {
    return code_.roles[accessor.instruction.value].access->kind;
  }

  // Calls `visit` with each cell that the step accesses, and which of its lane's cells that is.
  void for_each_cell(const SharedStep& step, LaneMask lanes, Accessor& accessor, auto visit) {
    for (const unsigned lane : lanes) {
      accessor.lane = lane;
      for (unsigned part = 0; part < step.cell_count; ++part) {
        RaceCell& cell = cells_[step.first_cell[lane] + part];
        if (cell.phase != phase_) cell = {phase_, cell.value, cell.value};
        visit(cell, part);
      }
    }
  }

  void check_conflict(const Accessor& earlier, const Accessor& accessor) {
    if (earlier.warp == kNoWarp || earlier.warp == accessor.warp) return;
    if (reported_pairs_.insert(get_instruction_pair(accessor, earlier)).second) races_.emplace_back(accessor, earlier);
  }

  void check_read(const SharedStep& step, Accessor accessor) {
    LaneMask distinct;
    for (uint32_t last = UINT32_MAX; const unsigned lane : step.lanes)
      if (std::exchange(last, step.first_cell[lane]) != step.first_cell[lane]) distinct |= LaneMask::only(lane);
    for_each_cell(step, distinct, accessor, [&](RaceCell& cell, unsigned) {
      // It reads back what its warp stored, or else those stores already race.
      if (cell.last_writer.warp == accessor.warp) return;
      check_conflict(cell.first_modifier, accessor);
      check_conflict(cell.first_atomic, accessor);
      if (cell.reader.warp == kNoWarp) cell.reader = accessor;
    });
  }

  std::optional<uint32_t> get_stored_value(const SharedStep& step, unsigned lane, unsigned part) const {
    if (!step.access->stored) return step.access->stores_zero ? std::optional(0U) : std::nullopt;
    const unsigned byte = part * code_.cell_size;
    const auto word = step.cursor.registers().read(*step.access->stored + (byte / 4), lane);
    if (!word) return std::nullopt;
    return *word >> (8 * (byte % 4)) & UINT32_MAX >> (32 - (8 * code_.cell_size));
  }

  void check_write(const SharedStep& step, Accessor accessor) {
    const bool contended = step.may_have_synchronized || step.cursor.instruction().has_modifier("STRONG");
    for_each_cell(step, step.lanes, accessor, [&](RaceCell& cell, unsigned part) {
      const auto value = get_stored_value(step, accessor.lane, part);
      const auto last = std::exchange(cell.value, value);
      if (contended) return;
      if (value && last && value != last) check_conflict(cell.last_writer, accessor);
      check_conflict(cell.first_atomic, accessor);
      cell.last_writer = accessor;
      if (value && value == cell.value_at_barrier) return;
      check_conflict(cell.reader, accessor);
      if (cell.first_modifier.warp == kNoWarp) cell.first_modifier = accessor;
    });
  }

  void check_atomic(const SharedStep& step, Accessor accessor) {
    for_each_cell(step, step.lanes, accessor, [&](RaceCell& cell, unsigned) {
      cell.value.reset();
      if (step.may_have_synchronized) return;
      check_conflict(cell.last_writer, accessor);
      check_conflict(cell.reader, accessor);
      if (cell.first_atomic.warp == kNoWarp) cell.first_atomic = accessor;
    });
  }

  // A load that an atomic on the same bytes follows, as in a compare-and-swap loop, may well be out of date.
  void note_speculative_load(const SharedStep& step) {
    if (last_read_.accessor.warp != step.warp) return;
    for (const unsigned lane : step.lanes & last_read_.lanes)
      if (step.first_cell[lane] == last_read_.first_cell[lane]) {
        speculative_loads_.insert(last_read_.accessor.instruction);
        return;
      }
  }

  const SharedMemoryUsage& code_;
  std::vector<RaceCell> cells_;
  std::array<WarpId, kLanes> warps_;
  uint32_t phase_ = 0;
  uint32_t fenced_warps_ = 0;  // A bit for each warp.
  bool has_release_store_ = false;
  struct {
    Accessor accessor;
    LaneMask lanes;
    Row first_cell{};
  } last_read_;
  std::set<InstructionIndex> speculative_loads_;
  std::set<std::pair<InstructionIndex, InstructionIndex>> reported_pairs_;
  std::vector<Race> races_;
  size_t confirmed_race_count_ = 0;  // The races of the phases that have ended.
};

}  // namespace

std::unique_ptr<BlockCheck> make_race_check(const SharedMemoryUsage& code) { return std::make_unique<RaceCheck>(code); }

}  // namespace cudarr
