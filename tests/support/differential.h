// Compares two recordings of the same warp, made in different runs.
//
// Lanes that have diverged may take their turns in another order, so each lane's steps are compared on their own: the
// same instructions, guards and values. Two values may differ only for a reason that holds between any two runs: the
// instruction reads a clock, an atomic or an address that the driver chose, or its inputs differed already. Addresses
// are checked where they are used, as offsets into their allocations.
#pragma once

#include <algorithm>
#include <set>
#include <string>
#include <vector>

#include "replayer/cursor.h"
#include "tests/support/must.h"

namespace cudarr::test {

struct ComparisonResult {
  uint64_t equal = 0, allowed_to_differ = 0, unknown = 0;  // Values, lane by lane.
  std::string differences;                                 // The first in each of a few lanes; empty if there is none.
};

namespace differential {

using Word = std::optional<uint32_t>;

struct LaneStep {
  uint64_t step = 0;
  const Instruction* instruction = nullptr;
  std::string code_position;
  bool executed = false;
  std::vector<Word> reads, writes;
  std::optional<MemoryLocation> location;
  std::string target;  // The location in words that hold for any run; empty if there are none.
};

inline std::string describe_location(const Trace& trace, MemoryLocation location) {
  if (location.space == Space::kShared || location.space == Space::kLocal)
    return format_text("{} {:#x}", to_string(location.space), location.address.value);
  if (location.space != Space::kGlobal) return "";
  size_t number = 0;
  for (const AllocationLifetime& lifetime : value_or_throw(trace.get_allocations())) {
    const Allocation& allocation = lifetime.allocation;
    number += allocation.name.empty() ? 1 : 0;
    if (AddressRange{allocation.address, allocation.size}.contains(location.address))
      return format_text("{} + {}", allocation.name.empty() ? format_text("allocation {}", number) : allocation.name,
                         location.address - allocation.address);
  }
  return "no allocation";
}

inline std::array<std::vector<LaneStep>, kLanes> collect_steps_by_lane(const Trace& trace, WarpId warp) {
  std::array<std::vector<LaneStep>, kLanes> lanes;
  for (Cursor cursor = value_or_throw(Cursor::open(trace, {warp, WarpStep(0)})); !cursor.at_end();
       value_or_throw(cursor.advance())) {
    const Instruction& instruction = cursor.instruction();
    const Function& function = cursor.code().functions[instruction.function];
    const std::string code_position =
        format_text("{}[{}]", function.symbol, cursor.step().instruction - function.first);
    for (const unsigned lane : cursor.step().active) {
      LaneStep step{cursor.position().step.value, &instruction, code_position, cursor.step().executed.has(lane)};
      for (const Register reg : instruction.reads) step.reads.push_back(cursor.registers().read(reg, lane));
      for (const Register reg : instruction.writes) step.writes.push_back(cursor.get_written(reg, lane));
      if (const auto access =
              instruction.accesses.empty() ? std::nullopt : cursor.get_lane_access(instruction.accesses[0], lane)) {
        step.location = access->location;
        step.target = describe_location(trace, access->location);
      }
      lanes[lane].push_back(std::move(step));
    }
  }
  return lanes;
}

// The driver allocates buffers and code at multiples of 256 bytes, high in a 47-bit space.
inline bool could_be_halves_of_addresses(uint32_t one, uint32_t other) {
  const auto is_high_half = [](uint32_t half) { return half >= 0x1000 && half <= 0x7fff; };
  return (one - other) % 256 == 0 || (is_high_half(one) && is_high_half(other));
}

class LaneComparison {
 public:
  explicit LaneComparison(ComparisonResult& comparison_result) : result_(comparison_result) {}

  // What is wrong, if anything.
  std::string compare(const LaneStep& one, const LaneStep& other) {
    if (one.code_position != other.code_position)
      return format_text("the other is at {} `{}`", other.code_position, other.instruction->text);
    if (one.executed != other.executed) return "its guard holds in only one";
    if (!one.executed) return "";
    if (!one.target.empty() && !other.target.empty() && one.target != other.target)
      return format_text("it accesses {}, and the other {}", one.target, other.target);
    for (size_t i = 0; i < one.writes.size(); ++i) {
      const Word a = one.writes[i], b = other.writes[i];
      if (a && b && a != b && !may_differ(one, other, *a, *b))
        return format_text("{} is {:#x}, and in the other {:#x}", to_string(one.instruction->writes[i]), *a, *b);
      ++(!a || !b ? result_.unknown : a == b ? result_.equal : result_.allowed_to_differ);
    }
    record_store(one, other);
    return "";
  }

 private:
  // A register that is unknown was never written, and holds what an earlier warp left.
  static bool input_varies(const LaneStep& one, const LaneStep& other, Register reg) {
    for (size_t i = 0; i < one.reads.size(); ++i)
      if (one.instruction->reads[i] == reg) return !one.reads[i] || one.reads[i] != other.reads[i];
    return false;
  }

  bool may_differ(const LaneStep& one, const LaneStep& other, uint32_t a, uint32_t b) const {
    const Instruction& instruction = *one.instruction;
    const Access* access = instruction.accesses.empty() ? nullptr : instruction.accesses.data();
    if (access != nullptr && access->kind == AccessKind::kAtomic) return true;
    if (access != nullptr && access->space != Space::kConstant) {
      if (one.location && is_varying(*one.location, access->size)) return true;
      return access->size >= 8 && could_be_halves_of_addresses(a, b);
    }
    const auto varies = [&](Register reg) { return input_varies(one, other, reg); };
    if (std::ranges::any_of(instruction.reads, varies)) return true;
    // BMOV saves a convergence barrier, whatever it holds.
    for (const char* source : {"SR_CLOCK", "SR_GLOBALTIMER", "SR_VIRT", "BMOV"})
      if (instruction.text.contains(source)) return true;
    const bool gives_address = access != nullptr || instruction.opcode == "LEPC" ||
                               instruction.text.contains("SR_SWIN") || instruction.text != other.instruction->text;
    return gives_address && could_be_halves_of_addresses(a, b);
  }

  bool is_varying(MemoryLocation first, unsigned size) const {
    const auto found = varying_.lower_bound(first);
    return found != varying_.end() && *found < MemoryLocation{first.space, first.address + size};
  }

  void record_store(const LaneStep& one, const LaneStep& other) {
    if (!one.location) return;
    const Access& access = one.instruction->accesses[0];
    if (access.kind == AccessKind::kRead) return;
    for (unsigned byte = 0; byte < access.size; ++byte) {
      const MemoryLocation location{one.location->space, one.location->address + byte};
      if (access.stored && input_varies(one, other, *access.stored + (byte / 4)))
        varying_.insert(location);
      else
        varying_.erase(location);
    }
  }

  ComparisonResult& result_;
  std::set<MemoryLocation> varying_;  // Bytes in which the lane stored something that differs between runs.
};

}  // namespace differential

// Unless `expect_complete`, the reference may end early.
inline ComparisonResult compare_warps(const Trace& reference, WarpId reference_warp, const Trace& trace, WarpId warp,
                                      bool expect_complete) {
  constexpr long kLanesListed = 4;
  const auto expected = differential::collect_steps_by_lane(reference, reference_warp);
  const auto found = differential::collect_steps_by_lane(trace, warp);
  ComparisonResult comparison_result;
  for (unsigned lane = 0; lane < kLanes && std::ranges::count(comparison_result.differences, '\n') < kLanesListed;
       ++lane) {
    differential::LaneComparison comparison(comparison_result);
    const auto &ones = expected[lane], &others = found[lane];
    std::string problem;
    for (size_t i = 0; i < std::min(ones.size(), others.size()) && problem.empty(); ++i)
      if (const std::string wrong = comparison.compare(ones[i], others[i]); !wrong.empty())
        problem = format_text("at the reference's step {} (the other's {}), {} `{}`: {}", ones[i].step, others[i].step,
                              ones[i].code_position, ones[i].instruction->text, wrong);
    if (problem.empty() && (expect_complete ? others.size() != ones.size() : others.size() < ones.size()))
      problem = format_text("the reference has {} steps, and the other {}", ones.size(), others.size());
    if (!problem.empty()) comparison_result.differences += format_text("lane {}: {}\n", lane, problem);
  }
  return comparison_result;
}

}  // namespace cudarr::test
