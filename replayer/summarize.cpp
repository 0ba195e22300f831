#include "replayer/summarize.h"

#include <algorithm>
#include <array>
#include <utility>

namespace cudarr {
namespace {

constexpr size_t kSpaceCount = std::to_underlying(Space::kGeneric) + 1;
constexpr uint64_t kSmallestWindow = uint64_t{1} << 24;

// Gathers the bytes that a chunk accesses, and covers them with a few ranges.
class Footprint {
 public:
  void add(const Access& access, LaneMask lanes, const LaneAddresses& addresses,
           const std::optional<AddressWindows>& windows) {
    if (lanes.empty()) return;
    Span all;
    for (const unsigned lane : lanes) all.add(addresses.lanes[lane]);
    const MemoryLocation first = make_memory_location(access.space, all.first, windows),
                         last = make_memory_location(access.space, all.last, windows);
    // Generic addresses that lie so close cannot have a window between them.
    if (access.space != Space::kGeneric || (first.space == last.space && all.last - all.first < kSmallestWindow))
      return add_span(access, first.space, {first.address.value, last.address.value});
    std::array<Span, kSpaceCount> spans;
    for (const unsigned lane : lanes) {
      const MemoryLocation at = make_memory_location(access.space, addresses.lanes[lane], windows);
      spans[std::to_underlying(at.space)].add(at.address.value);
    }
    for (size_t space = 0; space < kSpaceCount; ++space)
      if (spans[space].first <= spans[space].last) add_span(access, static_cast<Space>(space), spans[space]);
  }

  void add_single_address(const Access& access, uint64_t address) {
    add_span(access, access.space, {address, address});
  }

  std::vector<ChunkSummary::AccessedRange> compute_covering_ranges() {
    std::vector<ChunkSummary::AccessedRange> accessed_ranges;
    for (size_t i = 0; i < spans_.size(); ++i) {
      const auto space = static_cast<Space>(i / 2);
      for (const Span span : reduce_spans(std::move(spans_[i]), space == Space::kGlobal ? 8 : 2))
        accessed_ranges.push_back(
            {space, i % 2 != 0, {DeviceAddress(span.first), std::min(span.last - span.first, UINT64_MAX - 1) + 1}});
    }
    return accessed_ranges;
  }

 private:
  struct Span {
    uint64_t first = UINT64_MAX, last = 0;

    void add(uint64_t address) { *this = {std::min(first, address), std::max(last, address)}; }
  };

  void add_span(const Access& access, Space space, Span span) {
    span.last += std::min<uint64_t>(access.size - 1, UINT64_MAX - span.last);
    auto& stored_spans = spans_[(2 * std::to_underlying(space)) + (access.kind == AccessKind::kRead ? 0 : 1)];
    if (!stored_spans.empty() && span.first <= stored_spans.back().last && span.last >= stored_spans.back().first) {
      stored_spans.back().add(span.first);
      stored_spans.back().add(span.last);
    } else {
      stored_spans.push_back(span);
    }
  }

  static std::vector<Span> merge_nearby_spans(std::span<const Span> sorted, uint64_t max_gap) {
    std::vector<Span> merged;
    for (const Span span : sorted) {
      if (!merged.empty() && (span.first <= merged.back().last || span.first - merged.back().last <= max_gap))
        merged.back().last = std::max(merged.back().last, span.last);
      else
        merged.push_back(span);
    }
    return merged;
  }

  // Merges `spans` across all but the widest gaps.
  static std::vector<Span> reduce_spans(std::vector<Span> spans, size_t max_count) {
    std::ranges::sort(spans, {}, &Span::first);
    spans = merge_nearby_spans(spans, 1);
    if (spans.size() <= max_count) return spans;
    std::vector<uint64_t> gaps;
    for (size_t i = 1; i < spans.size(); ++i) gaps.push_back(spans[i].first - spans[i - 1].last);
    std::ranges::nth_element(gaps, gaps.end() - max_count);
    return merge_nearby_spans(spans, *(gaps.end() - max_count));
  }

  std::array<std::vector<Span>, 2 * kSpaceCount> spans_;
};

std::vector<InstructionIndex> collect_instructions(std::span<const Step> steps) {
  std::vector<InstructionIndex> all;
  std::array<uint32_t, 1024> recent{};  // Drops most repeats before the sort.
  for (const Step& step : steps) {
    const uint32_t index = step.instruction.value;
    if (std::exchange(recent[index % recent.size()], index + 1) != index + 1) all.push_back(step.instruction);
  }
  std::ranges::sort(all);
  all.erase(std::ranges::unique(all).begin(), all.end());
  return all;
}

// Runs through a warp's chunks in order.
class Summarizer {
 public:
  Summarizer(const Warp& warp, const Code& code) : warp_(warp), code_(code) {}

  // Advances `registers` from the start of `chunk` to its end.
  ChunkSummary summarize_chunk(const StepChunk& chunk, Registers& registers) {
    summary_ = {.step_count = static_cast<uint32_t>(chunk.steps.size()), .patched = !chunk.patches.empty()};
    Footprint footprint;
    if (chunk.after_gap) record_gap(0);
    auto patch = chunk.patches.begin();
    for (uint32_t i = 0; i < chunk.steps.size(); ++i) {
      for (; patch != chunk.patches.end() && patch->before == i; ++patch) {
        if (patch->reason == PatchReason::kMissingSteps) record_gap(i);
        registers.apply(*patch);
      }
      const Step& step = chunk.steps[i];
      const Instruction& instruction = code_[step.instruction];
      record_barrier(i, step, instruction);
      if (step.executed.empty()) continue;
      if (instruction.flow == Flow::kExit) summary_.exited |= step.executed;
      if (!instruction.decoded || calls_driver(code_, chunk.steps, i)) summary_.unknown_writes = true;
      for (const Access& access : instruction.accesses) record_access(access, step.executed, registers, footprint);
      registers.apply(instruction, step, chunk.words);
    }
    summary_.accessed_ranges = footprint.compute_covering_ranges();
    return std::move(summary_);
  }

 private:
  void record_gap(uint32_t step) {
    if (summary_.marks.empty() || summary_.marks.back().step != step) summary_.marks.push_back({step});
    summary_.unknown_writes = true;
    waiting_ = {};
  }

  // Lanes may reach a barrier in groups, while others run on to their exit. The barrier is complete when a waiting lane
  // executes again.
  void record_barrier(uint32_t index, const Step& step, const Instruction& instruction) {
    if (!(step.active & waiting_).empty()) {
      summary_.marks.push_back({index, barrier_});
      waiting_ = {};
    }
    if (step.executed.empty() || !is_block_barrier(instruction)) return;
    waiting_ |= step.executed;
    barrier_ = step.instruction;
  }

  void record_access(const Access& access, LaneMask lanes, const Registers& registers, Footprint& footprint) {
    // Many instructions have a constant as an operand, at an address that is the same in all lanes.
    if (access.space == Space::kConstant && !access.base && !access.uniform && access.size != 0)
      return footprint.add_single_address(access, static_cast<uint32_t>(access.offset));
    const LaneAddresses addresses = compute_lane_addresses(access, registers);
    footprint.add(access, lanes & addresses.known, addresses, warp_.windows);
    const bool has_unknown_address =
        !(lanes & ~addresses.known).empty() || (access.space == Space::kGeneric && !warp_.windows);
    if (has_unknown_address && access.kind != AccessKind::kRead) summary_.unknown_writes = true;
  }

  const Warp& warp_;
  const Code& code_;
  ChunkSummary summary_;
  LaneMask waiting_;
  InstructionIndex barrier_;
};

}  // namespace

bool is_block_barrier(const Instruction& instruction) {
  if (instruction.flow != Flow::kBarrier) return false;
  return std::ranges::count_if(instruction.operands, [](const Operand& operand) {
           const bool predicate = operand.kind == OperandKind::kRegister ? operand.reg.kind >= RegisterKind::kPredicate
                                                                         : operand.text.ends_with("PT");
           return !predicate && !operand.written;
         }) == 1;
}

bool calls_driver(const Code& code, std::span<const Step> steps, size_t index) {
  const Step& call = steps[index];
  const Instruction& instruction = code[call.instruction];
  if (instruction.flow != Flow::kCall) return false;
  const InstructionIndex following = call.instruction + 1;
  if (std::ranges::contains(instruction.targets, following)) return false;
  LaneMask pending = call.executed;
  for (const Step& step : steps.subspan(index + 1)) {
    if (pending.empty()) break;
    if (!(step.active & pending).empty() && step.instruction == following) return true;
    pending &= ~step.active;
  }
  return !pending.empty() && instruction.targets.empty();
}

Result<Registers> get_initial_registers(TraceReader& reader, WarpId warp, size_t chunk) {
  const Warp& warp_info = reader.warps()[warp.value];
  if (chunk == 0 && warp_info.from_entry) return Registers();
  CUDARR_TRY(stopped, reader.find_stopped_warp(warp));
  if (stopped == nullptr) return Registers();
  CUDARR_TRY(code, reader.get_code(warp_info.code));
  Registers registers = stopped->registers;
  // Undoing a chunk only invalidates registers, so the chunks may be processed in any order.
  for (size_t index = chunk; index < reader.get_chunks(warp).size(); ++index) {
    CUDARR_TRY(steps, reader.read_chunk(warp, index));
    if (steps.after_gap && index != chunk) return Registers();
    registers = derive_registers_before(*code, {&steps, 1}, std::move(registers));
  }
  return registers;
}

Result<> summarize_warp(TraceReader& reader, WarpId warp, InstructionSets& sets, const ChunkVisitor& visit) {
  if (reader.get_chunks(warp).empty()) return {};
  CUDARR_TRY(code, reader.get_code(reader.warps()[warp.value].code));
  Summarizer summarizer(reader.warps()[warp.value], *code);
  Registers registers;
  for (size_t index = 0; index < reader.get_chunks(warp).size(); ++index) {
    CUDARR_TRY(chunk, reader.read_chunk(warp, index));
    if (index == 0 || chunk.after_gap) {
      CUDARR_TRY(start, get_initial_registers(reader, warp, index));
      registers = std::move(start);
    }
    const Registers before = registers;
    ChunkSummary summary = summarizer.summarize_chunk(chunk, registers);
    summary.first = reader.get_chunks(warp)[index].first;
    summary.instructions = sets.intern(collect_instructions(chunk.steps));
    CUDARR_CHECK(visit(index, before, std::move(summary)));
  }
  return {};
}

}  // namespace cudarr
