#include "schema/codec/codec.h"

#include <algorithm>
#include <deque>
#include <utility>

#include "common/byte_writer.h"
#include "schema/codec/rows.h"

namespace cudarr {
namespace {

std::unexpected<Error> make_encoding_error() { return fail("its coding is not valid"); }

// ---- Control flow: runs of consecutive instructions with the same lanes, each under one byte of flags.

constexpr unsigned kAfterGap = 1, kReexecuted = 2;  // In the byte that precedes the runs.
constexpr unsigned kJumps = 1, kNewActive = 2, kValuesUnknown = 4;
constexpr unsigned kGuardShift = 3, kLengthShift = 5, kLongRun = 7;
enum GuardCode : uint8_t { kAllExecute, kNoneExecutes, kNewGuard, kSameGuard };

bool continues_run(const Step& last, const Step& step) {
  return step.instruction == last.instruction + 1 && step.active == last.active && step.executed == last.executed &&
         step.values_known == last.values_known;
}

struct ControlFlowState {
  uint64_t next = 0;
  LaneMask active = LaneMask::all();
  LaneMask guard;
};

void put_run(Bytes& out, ControlFlowState& state, const Step& step, size_t length) {
  const GuardCode guard = step.executed == step.active                   ? kAllExecute
                          : step.executed.empty()                        ? kNoneExecutes
                          : step.executed == (state.guard & step.active) ? kSameGuard
                                                                         : kNewGuard;
  const bool jumps = step.instruction.value != state.next, new_active = step.active != state.active;
  out.push_back((jumps ? kJumps : 0) | (new_active ? kNewActive : 0) | (step.values_known ? 0 : kValuesUnknown) |
                guard << kGuardShift | std::min<size_t>(length - 1, kLongRun) << kLengthShift);
  if (length > kLongRun) append_uleb(out, length - 1 - kLongRun);
  if (jumps) append_sleb(out, static_cast<int64_t>(step.instruction.value - state.next));
  if (new_active) append(out, (state.active = step.active).bits);
  if (guard == kNewGuard) append(out, (state.guard = step.executed).bits);
  state.next = step.instruction.value + length;
}

bool is_reexecuted(const StepChunk& chunk) { return !chunk.steps.empty() && chunk.steps.front().is_reexecuted; }

void put_control_flow(Bytes& out, const StepChunk& chunk) {
  out.push_back((chunk.after_gap ? kAfterGap : 0) | (is_reexecuted(chunk) ? kReexecuted : 0));
  ControlFlowState state;
  for (size_t first = 0, end = 0; first < chunk.steps.size(); first = end) {
    for (end = first + 1; end < chunk.steps.size() && continues_run(chunk.steps[end - 1], chunk.steps[end]);) ++end;
    put_run(out, state, chunk.steps[first], end - first);
  }
}

Result<bool> get_control_flow(ByteReader& in, const Code& code, size_t count, std::vector<Step>& steps) {
  if (count > kMaxChunkSteps) return fail("it has more than {} steps", kMaxChunkSteps);
  steps.resize(count);
  const unsigned chunk_flags = in.read<uint8_t>();
  const size_t instructions = code.instructions.size();
  ControlFlowState state;
  for (size_t decoded_count = 0; decoded_count < count;) {
    const unsigned flags = in.read<uint8_t>();
    size_t length = (flags >> kLengthShift) + 1;
    if (length > kLongRun) length += std::min<uint64_t>(in.read_uleb(), count);
    if ((flags & kJumps) != 0) state.next += in.read_sleb();
    if ((flags & kNewActive) != 0) state.active.bits = in.read<uint32_t>();
    const unsigned guard = flags >> kGuardShift & 3;
    if (guard == kNewGuard) state.guard.bits = in.read<uint32_t>();
    if (length > count - decoded_count) return make_encoding_error();
    if (state.next > instructions || length > instructions - state.next) return fail("a step lies outside the code");
    Step step{InstructionIndex(state.next), state.active, state.active, (flags & kValuesUnknown) == 0};
    step.is_reexecuted = (chunk_flags & kReexecuted) != 0;
    if (guard != kAllExecute) step.executed &= guard == kNoneExecutes ? LaneMask{} : state.guard;
    for (size_t i = 0; i < length; ++i, ++step.instruction.value) steps[decoded_count + i] = step;
    decoded_count += length;
    state.next += length;
  }
  if (in.failed() || !in.at_end()) return make_encoding_error();
  return (chunk_flags & kAfterGap) != 0;
}

// ---- Single words: masks, predicates and uniform registers.

enum WordTag : uint8_t { kUnchanged, kZeroWord, kFullWord, kDifference };

void put_word(OutStreams& out, uint32_t word, uint32_t before, uint32_t full) {
  const WordTag tag = word == before ? kUnchanged : word == 0 ? kZeroWord : word == full ? kFullWord : kDifference;
  out[kTags].push_back(tag);
  if (tag == kDifference) append_sleb(out[kNumbers], static_cast<int32_t>(word - before));
}

uint32_t get_word(InStreams& in, uint32_t before, uint32_t full) {
  switch (in[kTags].read<uint8_t>() & 3) {
    case kUnchanged:
      return before;
    case kZeroWord:
      return 0;
    case kFullWord:
      return full;
    default:
      return before + static_cast<uint32_t>(in[kNumbers].read_sleb());
  }
}

// The bits that a single word may have.
uint32_t get_word_mask(Register reg, LaneMask executed) {
  return reg.kind == RegisterKind::kPredicate ? executed.bits : reg.kind == RegisterKind::kUniform ? ~0U : 1U;
}

// ---- Values.

// Calls visit(register, its words, the step's lanes, context) for all that the steps wrote, until it returns false.
// Encoder and decoder both go through this, so they cannot disagree on what predicts what.
template <class Visit>
bool for_each_result(const Code& code, StepChunk& chunk, Visit visit) {
  LatestWords latest;
  std::array<uint16_t, kMaxChunkSteps> last_visit{};  // By instruction: 1 more than its latest step that has words.
  for (size_t i = 0; i < chunk.steps.size(); ++i) {
    const Step& step = chunk.steps[i];
    if (!has_words(step)) continue;
    const Instruction& instruction = code[step.instruction];
    if (instruction.writes.empty()) continue;
    const size_t visit_before = std::exchange(last_visit[step.instruction.value % last_visit.size()], i + 1);
    const Step* before = visit_before != 0 ? &chunk.steps[visit_before - 1] : nullptr;
    RowContext context{nullptr, &latest, &instruction};
    if (before != nullptr && before->instruction == step.instruction)
      context.previous = &chunk.words[before->first_word];
    uint32_t* words = &chunk.words[step.first_word];
    for (const Register reg : instruction.writes) {
      if (!visit(reg, words, step.executed, context)) return false;
      words += count_step_words(reg);
      if (context.previous != nullptr) context.previous += count_step_words(reg);
    }
    latest.record_writes(instruction, &chunk.words[step.first_word]);
  }
  return true;
}

uint32_t get_previous_word(const RowContext& context) { return context.previous != nullptr ? *context.previous : 0; }

void clear_other_lanes(LaneMask lanes, uint32_t* row) {
  if (lanes == LaneMask::all()) return;
  for (unsigned lane = 0; lane < kLanes; ++lane) row[lane] &= broadcast_lane_bit(lanes, lane);
}

// ---- Evidence, in a re-executed chunk.

// Calls visit(instruction, step, write index, changed lanes) for each register that a step with words wrote.
template <class Visit>
void for_each_evidence(const Code& code, const StepChunk& chunk, Visit visit) {
  if (!is_reexecuted(chunk)) return;
  for (const Step& step : chunk.steps) {
    const Instruction& instruction = code[step.instruction];
    for (size_t index = 0; has_words(step) && index < instruction.writes.size(); ++index)
      visit(instruction, step, index, get_changed_lanes(step, instruction.writes[index]));
  }
}

LaneMask put_subset(OutStreams& out, LaneMask subset, LaneMask superset) {
  put_word(out, (subset & superset).bits, 0, superset.bits);
  return subset & superset;
}

LaneMask get_subset(InStreams& in, LaneMask superset) { return LaneMask{get_word(in, 0, superset.bits)} & superset; }

void put_evidence(OutStreams& out, const Code& code, const StepChunk& chunk) {
  for_each_evidence(code, chunk, [&](const Instruction& instruction, const Step& step, size_t index, LaneMask changed) {
    const ResultEvidence evidence = get_result_evidence(instruction, step, chunk.words, index);
    const LaneMask known = put_subset(out, evidence.known, changed);
    put_subset(out, evidence.observed, put_subset(out, evidence.confirmed, known));
    if (known != changed) out[kTags].push_back(std::to_underlying(evidence.reason));
  });
}

void get_evidence(InStreams& in, const Code& code, StepChunk& chunk) {
  for_each_evidence(code, chunk, [&](const Instruction& instruction, const Step& step, size_t index, LaneMask changed) {
    ResultEvidence evidence{get_subset(in, changed)};
    evidence.confirmed = get_subset(in, evidence.known);
    evidence.observed = get_subset(in, evidence.confirmed);
    // A reason that a later version added is read as kNone.
    if (const auto reason = UnknownReason{evidence.known != changed ? in[kTags].read<uint8_t>() : uint8_t{0}};
        reason < UnknownReason::kCount)
      evidence.reason = reason;
    set_result_evidence(instruction, step, chunk.words, index, evidence);
  });
}

void put_patches(OutStreams& out, RowEncoder& rows, std::vector<Patch>& patches) {
  append_uleb(out[kNumbers], patches.size());
  Patch last;
  for (Patch& patch : patches) {
    append_uleb(out[kTags], patch.before - last.before);
    out[kTags].push_back(std::to_underlying(patch.reason) << 2 | std::to_underlying(patch.reg.kind));
    out[kTags].push_back(patch.reg.number - last.reg.number);
    put_word(out, patch.lanes.bits, last.lanes.bits, ~0U);
    put_word(out, patch.values.known.bits, last.values.known.bits, patch.lanes.bits);
    clear_other_lanes(patch.values.known, patch.values.lanes.data());
    if (!patch.values.known.empty()) rows.put(patch.values.lanes.data(), patch.values.known, {});
    last = patch;
  }
}

Result<> get_patches(InStreams& in, RowDecoder& rows, StepChunk& chunk) {
  const uint64_t count = in[kNumbers].read_uleb();
  if (count > (kMaxChunkWords - chunk.words.size()) / kLanes) return fail("it has more patches than the limit");
  chunk.patches.resize(count);
  const Patch start;
  const Patch* last = &start;
  for (Patch& patch : chunk.patches) {
    const uint64_t distance = in[kTags].read_uleb();
    if (distance >= chunk.steps.size() - last->before) return fail("a patch lies outside its steps");
    patch.before = last->before + distance;
    const unsigned kinds = in[kTags].read<uint8_t>();
    patch.reason = static_cast<PatchReason>(kinds >> 2);
    patch.reg = Register{static_cast<RegisterKind>(kinds & 3), last->reg.number} + in[kTags].read<uint8_t>();
    if (patch.reason > PatchReason::kInferred || !is_valid_register(patch.reg)) return make_encoding_error();
    patch.lanes.bits = get_word(in, last->lanes.bits, ~0U);
    patch.values.known.bits = get_word(in, last->values.known.bits, patch.lanes.bits);
    if (!patch.values.known.empty() && !rows.get(patch.values.lanes.data(), patch.values.known, {}))
      return make_encoding_error();
    last = &patch;
  }
  return {};
}

constexpr std::array kRegisterKinds = {RegisterKind::kGeneral, RegisterKind::kUniform, RegisterKind::kPredicate,
                                       RegisterKind::kUniformPredicate};

}  // namespace

PackedChunk pack_chunk(const Code& code, const StepChunk& chunk) {
  OutStreams out;
  put_control_flow(out[kControlFlow], chunk);
  StepChunk normalized = chunk;  // Becomes what the decoder will see, whatever the caller left in idle lanes.
  RowEncoder rows(out);
  for_each_result(code, normalized, [&](Register reg, uint32_t* words, LaneMask lanes, const RowContext& context) {
    if (reg.kind == RegisterKind::kGeneral) {
      clear_other_lanes(lanes, words);
      rows.put(words, lanes, context);
    } else {
      if (reg.kind == RegisterKind::kUniformPredicate) *words = *words != 0 ? 1 : 0;
      put_word(out, *words &= get_word_mask(reg, lanes), get_previous_word(context), get_word_mask(reg, lanes));
    }
    return true;
  });
  put_evidence(out, code, normalized);
  put_patches(out, rows, normalized.patches);
  return {static_cast<uint32_t>(chunk.steps.size()), join_streams(out)};
}

Result<bool> unpack_control_flow(const Code& code, const PackedChunk& packed, std::vector<Step>& steps) {
  CUDARR_TRY(in, InStreams::split(packed.bytes, kControlFlow + 1));
  return get_control_flow(in[kControlFlow], code, packed.step_count, steps);
}

Result<StepChunk> unpack_chunk(const Code& code, const PackedChunk& packed) {
  CUDARR_TRY(in, InStreams::split(packed.bytes));
  StepChunk chunk;
  CUDARR_TRY(after_gap, get_control_flow(in[kControlFlow], code, packed.step_count, chunk.steps));
  chunk.after_gap = after_gap;
  size_t words = 0;
  for (Step& step : chunk.steps) {
    step.first_word = words;
    words += count_step_words(code[step.instruction], step);
  }
  if (words > kMaxChunkWords) return fail("it has more values than the limit");
  chunk.words.resize(words);

  RowDecoder rows(in);
  const bool valid = for_each_result(code, chunk, [&](Register reg, uint32_t* to, LaneMask lanes, const auto& context) {
    if (reg.kind == RegisterKind::kGeneral) return rows.get(to, lanes, context);
    *to = get_word(in, get_previous_word(context), get_word_mask(reg, lanes)) & get_word_mask(reg, lanes);
    return true;
  });
  if (!valid) return make_encoding_error();
  get_evidence(in, code, chunk);
  CUDARR_CHECK(get_patches(in, rows, chunk));
  if (!in.is_fully_consumed()) return make_encoding_error();
  return chunk;
}

Bytes pack_registers(std::span<const Registers> warps) {
  OutStreams out;
  RowEncoder rows(out);
  const Registers none;
  const Registers* before = &none;
  uint32_t known = 0;
  for (const Registers& registers : warps) {
    std::array<unsigned, kRegisterKinds.size()> counts{};
    for (const Register reg : registers.get_known_registers()) counts[std::to_underlying(reg.kind)] = reg.number + 1;
    for (const RegisterKind kind : kRegisterKinds) {
      append_uleb(out[kTags], counts[std::to_underlying(kind)]);
      for (unsigned number = 0; number < counts[std::to_underlying(kind)]; ++number) {
        const Register reg = Register{kind} + number;
        const LaneValues& values = registers[reg];
        put_word(out, values.known.bits, known, ~0U);
        if (values.known.empty()) continue;
        known = values.known.bits;
        rows.put(values.lanes.data(), values.known, {(*before)[reg].lanes.data()});
      }
    }
    before = &registers;
  }
  return join_streams(out);
}

Result<std::vector<Registers>> unpack_registers(std::span<const uint8_t> packed, size_t warps, MemoryBudget& budget) {
  CUDARR_TRY(in, InStreams::split(packed));
  CUDARR_CHECK(budget.consume(warps + 1, sizeof(Registers)));
  std::vector<Registers> all(warps);
  RowDecoder rows(in);
  std::deque<LaneValues> decoded;
  const Registers none;
  const Registers* before = &none;
  uint32_t known = 0;
  for (Registers& registers : all) {
    for (const RegisterKind kind : kRegisterKinds) {
      const uint64_t count = in[kTags].read_uleb();
      if (count > get_register_count(kind)) return make_encoding_error();
      CUDARR_CHECK(budget.consume(count, 3 * sizeof(LaneValues)));  // One here, and up to two in a growing Registers.
      for (unsigned number = 0; number < count; ++number) {
        const Register reg = Register{kind} + number;
        const LaneMask lanes{get_word(in, known, ~0U)};
        if (lanes.empty()) continue;
        known = lanes.bits;
        LaneValues& values = decoded.emplace_back(LaneValues{lanes});
        if (!rows.get(values.lanes.data(), lanes, {(*before)[reg].lanes.data()})) return make_encoding_error();
        registers.set(reg, lanes, values);
      }
    }
    before = &registers;
  }
  if (!in.is_fully_consumed()) return make_encoding_error();
  return all;
}

Result<Registers> unpack_keyframe(std::span<const uint8_t> packed) {
  MemoryBudget budget(kMiB);
  CUDARR_TRY(one, unpack_registers(packed, 1, budget));
  return std::move(one.front());
}

}  // namespace cudarr
