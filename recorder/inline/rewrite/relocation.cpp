#include "recorder/inline/rewrite/relocation.h"

#include <algorithm>

#include "recorder/inline/rewrite/kernel_analysis.h"
#include "recorder/inline/rewrite/log_format.h"

namespace cudarr {

using namespace sm90;

namespace {

// The driver can put a kernel's functions far apart. A longer gap is left out of the mirror.
constexpr uint64_t kMaxMirroredGap = 128 << 10;

BranchTarget to_mirror_target(const MirroredRange& range, uint64_t original) {
  return {Assembler::kStart, original - range.start.value + range.offset};
}

bool is_indirect_jump(const Instruction& instruction) {
  if (instruction.flow == Flow::kCall)
    return std::ranges::any_of(instruction.reads, [](Register reg) { return reg.kind <= RegisterKind::kUniform; });
  return instruction.flow == Flow::kReturn || instruction.opcode.starts_with("BRX");
}

}  // namespace

std::optional<Register> find_dead_predicate(const Plan& plan, const Code& code, InstructionIndex index) {
  RegisterSet taken = plan.live[index.value];
  taken.add(code[index]);
  for (Register predicate{RegisterKind::kPredicate}; predicate.number < kPredicateRegisterCount;
       predicate = predicate + 1)
    if (!taken.has(predicate)) return predicate;
  return std::nullopt;
}

Relocator::Relocator(Assembler& out, const KernelImage& kernel, const Plan& plan)
    : out_(out), code_(kernel.code), plan_(plan), words_(words(kernel.machine_code)) {
  for (const Instruction& instruction : code_.instructions) {
    labels_.push_back(out.new_label());
    has_callees_ |= instruction.flow == Flow::kReturn && instruction.has_modifier("ABS");
    const DeviceAddress address = instruction.address;
    if (ranges_.empty())
      ranges_.push_back({address});
    else if (const MirroredRange last = ranges_.back();
             address - last.end > kMaxMirroredGap || high_half(address) != high_half(last.start))
      ranges_.push_back({.start = address, .offset = last.offset + (last.end - last.start)});
    ranges_.back().end = address + kInstructionBytes;
  }
}

Result<> Relocator::emit_mirror() {
  bool needed = has_callees_;
  for (InstructionIndex index; index.value < words_.size(); index = index + 1) {
    const Instruction& instruction = code_[index];
    if (!is_indirect_jump(instruction)) continue;
    needed |= !may_call_outside(instruction);
    const bool needs_range_test =
        may_call_outside(instruction) ? has_callees_ : instruction.has_modifier("ABS") && ranges_.size() > 1;
    if (needs_range_test &&
        (instruction.reads.front().kind != RegisterKind::kGeneral || !find_dead_predicate(plan_, code_, index)))
      return fail("it has no free predicate for resolving the target of `{}`", instruction.text);
  }
  if (!needed) return {};

  std::vector<bool> starts_segment(words_.size());
  for (const Segment& segment : plan_.segments) starts_segment[segment.first.value] = true;
  for (const MirroredRange& range : ranges_) {
    for (DeviceAddress address = range.start; address < range.end; address = address + kInstructionBytes) {
      // Other code may lie between the sections. A warp that goes there runs on untraced.
      const auto index = code_.find(address);
      const bool traced = index && starts_segment[index->value];
      out_.emit(traced ? branch() : jump());
      out_.add_fixup(traced ? Field::kRelative : Field::kAbsolute,
                     traced ? BranchTarget{label(*index)} : BranchTarget{{}, address.value});
    }
  }
  return {};
}

// Redirects the lanes whose absolute target is in one of `ranges` to its mirror. The others fall through.
void Relocator::emit_for_ranges(InstructionIndex index, std::span<const MirroredRange> ranges) {
  const Instruction& instruction = code_[index];
  for (const MirroredRange& range : ranges) {
    const Register inside = *find_dead_predicate(plan_, code_, index), target = instruction.reads.front();
    const uint32_t last = low_half(range.end - kInstructionBytes);
    out_.emit(compare(inside, target + 1, Comparison::kEqual, high_half(range.start), instruction.guard));
    out_.emit(compare(inside, target, Comparison::kGreaterOrEqual, low_half(range.start), Guard{inside}));
    out_.emit(compare(inside, target, Comparison::kLessOrEqual, last, Guard{inside}));
    out_.wait_until_idle();
    out_.emit(instruction, Op{.word = word(index)}.only_if(Guard{inside}).word);
    out_.add_fixup(Field::kAbsolute, to_mirror_target(range, word(index).target()));
  }
}

void Relocator::emit_outside_call(InstructionIndex index) {
  const Instruction& call = code_[index];
  if (is_indirect_jump(call) && has_callees_) emit_for_ranges(index, ranges_);
  const Label return_label = out_.new_label();
  out_.emit(move(kReturnAddress, 0).only_if(call.guard));
  out_.add_fixup(Field::kLowHalf, {return_label});
  out_.emit(move(kReturnAddress + 1, 0).only_if(call.guard));
  out_.add_fixup(Field::kHighHalf, {return_label});
  out_.wait_until_idle();
  out_.emit(call, word(index));
  out_.mark(return_label);

  // What the callee left in flight is not known.
  Op drain = nop();
  drain.word.set_waits((1U << kScoreboardCount) - 1);
  drain.word.set_stall(kMaxStall);
  out_.emit(drain);
}

Position Relocator::emit(InstructionIndex index) {
  const Instruction& instruction = code_[index];
  const uint64_t next = instruction.address.value + kInstructionBytes;
  if (may_call_outside(instruction)) {
    emit_outside_call(index);
    return out_.position() - 2;
  }
  if (instruction.flow == Flow::kTrap) {
    // The GPU ignores a trap outside a module, so the original's must run.
    out_.emit(jump().only_if(instruction.guard));
    out_.add_fixup(Field::kAbsolute, {{}, instruction.address.value});
    return out_.position() - 1;
  }

  const bool absolute = instruction.has_modifier("ABS");
  if (absolute && is_indirect_jump(instruction)) emit_for_ranges(index, std::span(ranges_).subspan(1));
  const Position position = out_.emit(instruction, word(index));
  const Field field = absolute ? Field::kAbsolute : Field::kRelative;
  if (instruction.opcode == "LEPC") {
    out_.add_fixup(Field::kLoadedPc, {{}, next + word(index).loaded_pc()});
  } else if (is_indirect_jump(instruction)) {
    const auto own = std::ranges::upper_bound(ranges_, instruction.address, {}, &MirroredRange::start) - 1;
    out_.add_fixup(field,
                   to_mirror_target(absolute ? ranges_.front() : *own, (absolute ? 0 : next) + word(index).target()));
  } else if (begins_collective(instruction)) {
    after_collective_ = out_.new_label();
    out_.add_fixup(field, {after_collective_});
  } else if (instruction.opcode == "ENDCOLLECTIVE") {
    if (after_collective_ != Assembler::kStart) out_.mark(std::exchange(after_collective_, Assembler::kStart));
  } else if (!instruction.targets.empty()) {
    out_.add_fixup(instruction.opcode == "BSSY" ? Field::kConvergence : field, {label(instruction.targets.front())});
  }
  return position;
}

}  // namespace cudarr
