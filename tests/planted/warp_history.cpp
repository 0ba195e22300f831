#include "tests/planted/warp_history.h"

#include <cstddef>
#include <set>

#include "replayer/cursor.h"
#include "tests/planted/layout.h"
#include "tests/support/must.h"

namespace cudarr::test::planted {
namespace {

// Tracks RegisterResult::varying through registers and local memory.
class VariationTracker {
 public:
  explicit VariationTracker(DeviceAddress buffers_address)
      : tickets_{buffers_address + offsetof(Buffers, tickets), sizeof(Buffers::tickets)} {}

  // The lanes in which the current step of `cursor` computes a varying value for `reg`.
  LaneMask find_varying_result(const Cursor& cursor, Register reg) {
    const Instruction& instruction = cursor.instruction();
    if (instruction.opcode == "BMOV") return LaneMask::all();
    LaneMask lanes;
    for (const Access& access : instruction.accesses) {
      if (access.space == Space::kConstant) {
        if (is_driver_constant(cursor, access)) return LaneMask::all();
        continue;
      }
      const uint64_t offset = access.loaded ? sizeof(uint32_t) * (reg.number - access.loaded->number) : 0;
      for (const unsigned lane : cursor.step().executed) {
        const auto location = locate(cursor, access, lane);
        if (location &&
            (tickets_.contains(location->address) ||
             (location->space == Space::kLocal && local_words_.contains({lane, location->address + offset}))))
          lanes |= LaneMask::only(lane);
      }
      return lanes;
    }
    for (const Register source : instruction.reads) lanes |= get_varying_lanes(cursor, source);
    return lanes;
  }

  LaneMask get_varying_lanes(const Cursor& cursor, Register reg) {
    return registers_[reg] | ~cursor.registers()[reg].known;
  }

  void apply_step(const Cursor& cursor, std::span<const RegisterResult> results) {
    for (const Access& access : cursor.instruction().accesses)
      if (access.kind == AccessKind::kWrite) apply_store(cursor, access);
    for (const RegisterResult& result : results) registers_[result.reg] = result.varying;
  }

  static std::optional<MemoryLocation> locate(const Cursor& cursor, const Access& access, unsigned lane) {
    return locate_access(access, cursor.registers(), lane, cursor.warp().windows);
  }

 private:
  // Bank 0 holds the dimensions of the block and the grid, then the driver's constants, and then the arguments.
  static bool is_driver_constant(const Cursor& cursor, const Access& access) {
    return access.bank == 0 && std::cmp_greater_equal(access.offset, 2 * sizeof(Dim3)) &&
           std::cmp_less(access.offset, cursor.trace().kernel(cursor.warp().kernel).layout.parameter_base);
  }

  void apply_store(const Cursor& cursor, const Access& access) {
    for (const unsigned lane : cursor.step().executed) {
      const auto location = locate(cursor, access, lane);
      if (!location || location->space != Space::kLocal) continue;
      for (unsigned word = 0; word < access.size / sizeof(uint32_t); ++word) {
        const std::pair key(lane, location->address + (word * sizeof(uint32_t)));
        if (access.stored && get_varying_lanes(cursor, *access.stored + word).has(lane))
          local_words_.insert(key);
        else
          local_words_.erase(key);
      }
    }
  }

  AddressRange tickets_;
  std::map<Register, LaneMask> registers_;
  std::set<std::pair<unsigned, DeviceAddress>> local_words_;  // By lane and address.
};

RegisterResult read_result(const Cursor& cursor, size_t write_index, VariationTracker& tracker) {
  const Instruction& instruction = cursor.instruction();
  const Step& step = cursor.step();
  const Register reg = instruction.writes[write_index];
  RegisterResult result{
      .reg = reg, .values = cursor.registers()[reg], .varying = tracker.get_varying_lanes(cursor, reg)};
  if (step.executed.empty()) return result;
  const LaneMask changed = get_changed_lanes(step, reg);
  const LaneValues written = get_written_values(instruction, step, cursor.chunk().words, reg);
  for (const unsigned lane : changed) result.values.lanes[lane] = written.lanes[lane];
  result.values.known = (result.values.known & ~changed) | (written.known & changed);
  result.varying = (result.varying & ~changed) | (tracker.find_varying_result(cursor, reg) & changed);
  result.evidence = get_result_evidence(instruction, step, cursor.chunk().words, write_index);
  return result;
}

void add_planted_accesses(const Cursor& cursor, AddressRange faulting_page, WarpHistory& history) {
  for (const Access& access : cursor.instruction().accesses) {
    if (access.space != Space::kGlobal) continue;
    for (const unsigned lane : cursor.step().executed) {
      const auto location = VariationTracker::locate(cursor, access, lane);
      if (!location || !faulting_page.contains(location->address)) continue;
      history.planted_addresses.emplace(lane, location->address);
      if (!history.first_planted_step) history.first_planted_step = history.steps.size();
    }
  }
}

}  // namespace

WarpHistory read_warp_history(const Trace& trace, WarpId warp, DeviceAddress buffers_address) {
  WarpHistory history;
  VariationTracker tracker(buffers_address);
  for (Cursor cursor = value_or_throw(Cursor::open(trace, {warp, WarpStep(0)})); !cursor.at_end();
       value_or_throw(cursor.advance())) {
    HistoryStep step{cursor.step()};
    for (const Patch& patch : cursor.chunk().patches) {
      if (&cursor.chunk().steps[patch.before] != &cursor.step()) continue;
      step.is_guard_unknown |= patch.reason == PatchReason::kMissingSteps;
      if (patch.reason == PatchReason::kInferred) history.inferred_registers.push_back(patch);
    }
    for (size_t index = 0; index < cursor.instruction().writes.size(); ++index)
      step.results.push_back(read_result(cursor, index, tracker));
    tracker.apply_step(cursor, step.results);
    add_planted_accesses(cursor, {buffers_address + kFaultingPageOffset, kPageSize}, history);
    for (const unsigned lane : step.step.active) history.step_indices[lane].push_back(history.steps.size());
    history.steps.push_back(std::move(step));
  }
  return history;
}

}  // namespace cudarr::test::planted
