#include "recorder/inline/rewrite/rewriter.h"

#include <algorithm>

#include "recorder/inline/rewrite/probes.h"

namespace cudarr {

using namespace sm90;

namespace {

// Emits one segment. A value is stored as soon as that costs no wait, and at the latest before it is overwritten.
class SegmentWriter {
 public:
  struct Context {
    Assembler& out;
    Relocator& relocator;
    Routines& routines;
    const Code& code;
    TracedCopy& copy;
    const LogMemory& memory;
  };

  SegmentWriter(const Context& context, Segment& segment)
      : context_(context), out_(context.out), plan_(context.copy.plan), segment_(segment), cursor_(plan_.cursor) {}

  Register predicate() const { return segment_.predicate.value_or(Register{RegisterKind::kPredicate}); }

  void write(uint32_t id, Label retry, Label stub) {
    segment_.begin = out_.position();
    const uint32_t count = segment_.steps.size(), body_end = count - (segment_.terminated ? 1 : 0);
    for (uint32_t i = 0; i < segment_.atomic_prefix_length; ++i)
      segment_.steps[i].position = context_.relocator.emit(segment_.first + i);
    begin_record(retry, stub);
    for (uint32_t i = segment_.atomic_prefix_length; i < body_end; ++i) write_step(i);
    end_record(id);
    if (segment_.terminated) segment_.steps.back().position = context_.relocator.emit(segment_.first + body_end);
    out_.wait_until_idle();
    segment_.end = out_.position();
  }

 private:
  enum class LaneState : uint8_t { kAbsent, kNumber, kOffset };

  void begin_record(Label retry, Label stub) {
    const Register temporary = segment_.temporary;
    out_.wait_until_idle();
    if (segment_.spilled) out_.emit(store_local(spill_slot::kScratch, temporary));
    segment_.saved = out_.position();
    if (!segment_.predicate) {
      out_.emit(save_predicates(temporary));
      out_.emit(store_local(spill_slot::kPredicates, temporary));
    }

    out_.bind(retry);
    out_.emit(uniform_add(cursor_, cursor_, segment_.size));
    segment_.reserved = out_.position();
    out_.emit(move(temporary, context_.memory.page_size - kSlack));
    out_.emit(test_bits(predicate(), temporary, cursor_, kZero, kA & kB));
    if (segment_.predicate) out_.emit(vote(temporary, std::nullopt));
    out_.branch(stub, Guard{predicate(), true});
    if (!segment_.predicate) {
      out_.emit(load_local(temporary, spill_slot::kPredicates));
      out_.emit(restore_predicates(temporary));
      out_.emit(vote(temporary, std::nullopt));
      out_.wait_until_idle();
    }
    segment_.lanes_stored = store_word(kLanesOffset);

    lane_ = segment_.lane_carried ? LaneState::kOffset : LaneState::kAbsent;
    if (lane_ == LaneState::kAbsent && segment_.lane != temporary) read_lane();
  }

  void write_step(uint32_t index) {
    PlannedStep& step = segment_.steps[index];
    const Instruction& instruction = context_.code[segment_.first + index];
    queue_until(step.first_write);
    store_pending([&](uint32_t slot) {
      const Register reg = segment_.slots[slot].reg;
      const bool late = slot >= step.first_late;
      const bool free_now = reg.kind == RegisterKind::kGeneral && out_.is_ready(reg) && lane_is_ready();
      return late || free_now || std::ranges::find(instruction.writes, reg) != instruction.writes.end();
    });

    RegisterSet named;
    named.add(instruction);
    if (plan_.cursor_evicts && (named.has(cursor_) || named.has(cursor_ + 1)))
      step.position = emit_with_restored_uniforms(segment_.first + index);
    else
      step.position = context_.relocator.emit(segment_.first + index);
    if (step.logged) queue_until(step.first_write + instruction.writes.size());
    // A stop cannot read these from their spill slots, and would lose every step from this one on.
    store_pending([&](uint32_t slot) { return plan_.is_cursor(segment_.slots[slot].reg); });
  }

  void end_record(uint32_t id) {
    queue_until(segment_.slots.size());
    store_pending([&](uint32_t slot) { return segment_.slots[slot].reg.kind == RegisterKind::kGeneral; });
    store_pending([](uint32_t) { return true; });
    if (segment_.lane != segment_.temporary) ensure_lane_offset();  // The next segment may depend on it.
    out_.emit(move(temporary(), id));
    segment_.complete = store_word(kIdOffset) + 1;
    const InstructionIndex last = segment_.first + segment_.steps.size() - 1;
    if (segment_.terminated && context_.code[last].flow == Flow::kExit) prepare_exit(last);
    if (segment_.spilled) out_.emit(load_local(temporary(), spill_slot::kScratch));
    segment_.restored = out_.position();
    out_.wait_until_idle();
  }

  // Under a debugger, the fault of a store is lost if its warp exits first. The fence also makes the records visible
  // before the header refers to them; host memory needs the slower system fence.
  void prepare_exit(InstructionIndex exit) {
    const std::optional<Guard>& guard = context_.code[exit].guard;
    if (const auto in_pool = find_dead_predicate(plan_, context_.code, exit)) {
      context_.routines.test_pool(*in_pool, temporary(), guard);
      out_.emit(fence_gpu().only_if(guard));
      out_.emit(fence_system().only_if(Guard{*in_pool}));
    } else {
      out_.emit(fence_system().only_if(guard));
    }
    context_.routines.store_cursor(offsetof(PageHeader, exit), temporary(), guard);
  }

  void move_uniforms(uint32_t save_to, uint32_t load_from) {
    for (unsigned half = 0; half < 2; ++half) {
      out_.emit(move(temporary(), cursor_ + half));
      out_.emit(store_local(save_to + (4 * half), temporary()));
    }
    for (unsigned half = 0; half < 2; ++half) {
      out_.emit(load_local(temporary(), load_from + (4 * half)));
      out_.emit(to_uniform(cursor_ + half, temporary()));
    }
    out_.wait_until_idle();
  }

  Position emit_with_restored_uniforms(InstructionIndex index) {
    context_.routines.store_cursor(offsetof(PageHeader, saved_cursor), temporary());
    const Position range_begin = out_.position();
    move_uniforms(spill_slot::kCursor, spill_slot::kUniforms);
    const Position position = context_.relocator.emit(index);
    move_uniforms(spill_slot::kUniforms, spill_slot::kCursor);
    context_.copy.saved_cursor_ranges.emplace_back(range_begin, out_.position());
    return position;
  }

  // The values of the slots before `end` are now in their registers, or in flight.
  void queue_until(size_t end) {
    for (; queued_ < end; ++queued_)
      if (!segment_.slots[queued_].computed) pending_.push_back(queued_);
  }

  void store_pending(const auto& should_store) {
    std::vector<uint32_t> later;
    for (const uint32_t slot : std::exchange(pending_, {})) {
      if (should_store(slot))
        store(segment_.slots[slot]);
      else
        later.push_back(slot);
    }
    pending_ = std::move(later);
  }

  void store(Slot& slot) {
    switch (slot.reg.kind) {
      case RegisterKind::kGeneral:
        ensure_lane_offset();
        out_.emit(store_global({cursor_, segment_.lane, slot.offset}, slot.reg));
        slot.stored = out_.position() - 1;
        return;
      case RegisterKind::kPredicate:
        out_.emit(vote(temporary(), slot.reg));
        break;
      case RegisterKind::kUniform:
        if (plan_.is_cursor(slot.reg))
          out_.emit(load_local(temporary(), spill_slot::kUniforms + (4 * (slot.reg.number - cursor_.number))));
        else
          out_.emit(move(temporary(), slot.reg));
        break;
      case RegisterKind::kUniformPredicate:
        // It is passed in the cursor's lowest bit, which is otherwise 0.
        out_.emit(uniform_logic(cursor_, cursor_, 1, kA | kB).only_if(Guard{slot.reg}));
        out_.emit(move(temporary(), cursor_));
        out_.emit(uniform_logic(cursor_, cursor_, 1, kA & ~kB));
        break;
    }
    slot.stored = store_word(slot.offset);
  }

  Position store_word(int32_t offset) {
    out_.emit(store_global({cursor_, kZero, offset}, segment_.temporary));
    return out_.position() - 1;
  }

  // For an instruction that is about to write it.
  Register temporary() {
    if (segment_.lane == segment_.temporary) lane_ = LaneState::kAbsent;
    return segment_.temporary;
  }

  bool lane_is_ready() const { return lane_ == LaneState::kOffset && out_.is_ready(segment_.lane); }

  void read_lane() {
    out_.emit(read_special(segment_.lane, Special::kLane));
    lane_ = LaneState::kNumber;
  }

  void ensure_lane_offset() {
    if (lane_ == LaneState::kAbsent) read_lane();
    if (lane_ == LaneState::kNumber) out_.emit(multiply_add(segment_.lane, segment_.lane, 4, kZero));
    lane_ = LaneState::kOffset;
  }

  const Context& context_;
  Assembler& out_;
  const Plan& plan_;
  Segment& segment_;
  Register cursor_;
  LaneState lane_ = LaneState::kAbsent;
  uint32_t queued_ = 0;
  std::vector<uint32_t> pending_;
};

}  // namespace

Result<RewrittenKernel> rewrite(const KernelImage& kernel, const CopyOptions& options,
                                const CodeAllocator& allocate_code) {
  const Code& code = kernel.code;
  CUDARR_TRY(plan, plan_tracing(kernel, options.checks, options.watching));
  TracedCopy copy{.plan = std::move(plan), .number = options.number, .first_id = options.first_id};
  Assembler out(copy.plan.read_scoreboard, copy.plan.write_scoreboard);
  Relocator relocator(out, kernel, copy.plan);
  Routines routines(out, copy.plan, options);

  CUDARR_CHECK(relocator.emit_mirror());
  copy.mirrored = relocator.mirrored_ranges();
  copy.mirror_end = out.position();
  routines.emit_prologue(relocator.label(code.entry));
  if (!options.trace_all) {
    // The jump to this copy has replaced the first instruction.
    if (code[code.entry].flow != Flow::kNext || !code[code.entry].targets.empty())
      return fail("its first instruction, `{}`, cannot be moved", code[code.entry].text);
    relocator.emit(code.entry);
    out.emit(jump());
    out.add_fixup(Field::kAbsolute, {{}, code[code.entry].address.value + kInstructionBytes});
  }

  struct Stub {
    Label start, retry;
    Register predicate;
  };
  std::vector<Stub> stubs;
  const SegmentWriter::Context context{out, relocator, routines, code, copy, options.memory};
  Probes probes(out, routines, code, copy, options);
  for (Segment& segment : copy.plan.segments) {
    out.bind(segment.after_routine ? out.new_label() : relocator.label(segment.first));
    probes.emit_before(segment);
    SegmentWriter writer(context, segment);
    stubs.push_back({out.new_label(), out.new_label(), writer.predicate()});
    writer.write(options.first_id + stubs.size() - 1, stubs.back().retry, stubs.back().start);
    probes.emit_after(segment);
  }
  for (size_t i = 0; i < stubs.size(); ++i) {
    out.bind(stubs[i].start);
    routines.emit_stub(copy.plan.segments[i], stubs[i].predicate, stubs[i].retry);
  }
  probes.emit_stubs();
  copy.routine_begin = out.position();
  routines.emit_page_routine();
  copy.snapshot_begin = out.position();
  if (options.watching) copy.saved_cursor_ranges.push_back(routines.emit_snapshot_routine());
  out.pad();

  CUDARR_TRY(address, allocate_code(out.bytes()));
  copy.address = address;
  copy.size = out.bytes();
  copy.entry = address + (uint64_t{copy.mirror_end.value} * kInstructionBytes);
  return RewrittenKernel{std::move(copy), out.link(address)};
}

}  // namespace cudarr
