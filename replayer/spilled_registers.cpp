// Where a kernel has no free register, the inline engine spills one to local memory above the stack. cudarr 0.1.0 read
// it back at a stop, but the debugger API gives zeros there. The trace does not say which register was spilled, and
// builds with the fix wrote the same version number, so both are inferred from the stopped warps:
//
// - The uniform pair that holds the log's cursor is missing from `clobbered` only where 0.1.0 read it back.
// - A general register is spilled only in a run of instructions across which no scratch register is free.
// - With the fix, the spilled register is either unknown or replayed from the steps. Replaying also fills in the dead
//   scratch registers, which 0.1.0 always left unknown.
//
// A zero that a recorded step wrote is not lost, since a cursor takes it from that step.
#include "replayer/spilled_registers.h"

#include <algorithm>
#include <map>
#include <ranges>

#include "sass/analysis/liveness.h"

namespace cudarr {
namespace {

// The recorder spills only if the first this many instructions of a run use up the free registers.
constexpr size_t kSpillWindow = 4;

bool is_general(Register reg) { return reg.kind == RegisterKind::kGeneral; }

bool is_zero(const LaneValues& values, LaneMask lanes) {
  for (const unsigned lane : lanes)
    if (!values.known.has(lane) || values.lanes[lane] != 0) return false;
  return true;
}

std::vector<Register> find_cursor_candidates(const StoppedWarp& warp) {
  std::vector<Register> candidates;
  if (std::ranges::any_of(warp.clobbered, is_uniform)) return candidates;
  for (const Register low : warp.registers.get_known_registers())
    if (low.kind == RegisterKind::kUniform && low.number % 2 == 0 && is_zero(warp.registers[low], warp.active) &&
        is_zero(warp.registers[low + 1], warp.active))
      candidates.insert(candidates.end(), {low, low + 1});
  return candidates;
}

class SpillAnalysis {
 public:
  explicit SpillAnalysis(const Code& code) : code_(code) {
    for (const Instruction& instruction : code.instructions) referenced_.add(instruction);
  }

  // A scratch register that no instruction references is free everywhere. This saves most kernels the liveness
  // analysis.
  bool has_unused_register(const StoppedWarp& warp) const {
    return std::ranges::any_of(warp.clobbered, [&](Register reg) { return is_general(reg) && !referenced_.has(reg); });
  }

  bool was_replayed(const StoppedWarp& warp, InstructionIndex next) {
    return std::ranges::any_of(warp.clobbered, [&](Register reg) {
      return !get_live(next).has(reg) && warp.registers.read(reg, warp.active.lowest());
    });
  }

  std::vector<Register> find_candidates(const StoppedWarp& warp, InstructionIndex next) {
    std::vector<Register> zeros;
    size_t unknown_count = 0;
    for (unsigned number = 0; number < get_register_count(RegisterKind::kGeneral); ++number) {
      const Register reg = Register{} + number;
      if (!get_live(next).has(reg)) continue;
      if (is_zero(warp.registers[reg], warp.active)) zeros.push_back(reg);
      if (!warp.registers.read(reg, warp.active.lowest())) ++unknown_count;
    }
    if (unknown_count == 1) return {};  // That one is the spilled register.
    RegisterSet used;                   // From `first` to `next`. The spilled register is not among them.
    for (InstructionIndex first = next; !exhausts_free_registers(warp, first); used.add(code_[first])) {
      if (first.value == 0 || code_[first - 1].flow != Flow::kNext) return {};
      first = first - 1;
    }
    std::erase_if(zeros, [&](Register reg) { return used.has(reg); });
    return zeros;
  }

 private:
  const RegisterSet& get_live(InstructionIndex index) {
    if (live_.empty()) live_ = compute_live_registers(code_);
    return live_[index.value];
  }

  bool exhausts_free_registers(const StoppedWarp& warp, InstructionIndex first) {
    RegisterSet occupied = get_live(first);
    for (const Instruction& instruction :
         std::span(code_.instructions).subspan(first.value) | std::views::take(kSpillWindow)) {
      occupied.add(instruction);
      if (instruction.flow != Flow::kNext) break;
    }
    return std::ranges::all_of(warp.clobbered, [&](Register reg) { return !is_general(reg) || occupied.has(reg); });
  }

  const Code& code_;
  RegisterSet referenced_;
  std::vector<RegisterSet> live_;
};

using RegistersByWarp = std::vector<std::pair<WarpId, std::vector<Register>>>;

RegistersByWarp find_untrusted_zeros(TraceReader& reader, const Stop& stop) {
  RegistersByWarp untrusted;
  std::map<const Code*, SpillAnalysis> analyses;
  for (const StoppedWarp& warp : stop.warps) {
    if (warp.clobbered.empty() || warp.active.empty()) continue;  // The inline engine was not tracing it.
    untrusted.emplace_back(warp.warp, find_cursor_candidates(warp));
    const auto code = reader.get_code(reader.warps()[warp.warp.value].code);
    const auto next = warp.next[warp.active.lowest()];
    if (!code || !next) continue;
    SpillAnalysis& analysis = analyses.try_emplace(*code, **code).first->second;
    if (analysis.has_unused_register(warp)) continue;
    if (analysis.was_replayed(warp, *next)) return {};
    untrusted.emplace_back(warp.warp, analysis.find_candidates(warp, *next));
  }
  return untrusted;
}

}  // namespace

std::set<WarpId> invalidate_spilled_registers(TraceReader& reader) {
  constexpr std::string_view kAffectedVersion = "0.1.0";
  std::set<WarpId> changed;
  if (!std::ranges::contains(reader.runs(), kAffectedVersion, &Run::recorder_version)) return changed;
  for (const Stop& stop : reader.get_stops().value_or(std::span<const Stop>())) {
    if (reader.runs()[stop.run.value].recorder_version != kAffectedVersion) continue;
    for (const auto& [warp, registers] : find_untrusted_zeros(reader, stop)) {
      for (const Register reg : registers) {
        const LaneMask active = (*reader.find_stopped_warp(warp))->active;
        reader.invalidate_stopped_register(warp, reg, get_affected_lanes(reg, active));
        changed.insert(warp);
      }
    }
  }
  return changed;
}

}  // namespace cudarr
