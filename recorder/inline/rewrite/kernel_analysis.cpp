#include "recorder/inline/rewrite/kernel_analysis.h"

#include <algorithm>

#include "sass/decode/opcodes.h"
#include "sass/target/sm90_encoder.h"

namespace cudarr {
namespace {

constexpr uint32_t kLoopFrequencyFactor = 8, kMaxLoopDepth = 4;

bool resizes_registers(const Instruction& instruction) { return instruction.opcode == "USETMAXREG"; }

Result<> check_supported(const Instruction& instruction) {
  if (!instruction.decoded) return fail("it has an instruction that cudarr does not know: `{}`", instruction.text);
  const bool direct_call = instruction.flow == Flow::kCall && instruction.reads.empty();
  const bool needs_target = instruction.flow == Flow::kBranch || instruction.opcode == "BSSY" ||
                            begins_collective(instruction) || (direct_call && !may_call_outside(instruction));
  if (instruction.opcode == "JMP" || instruction.opcode == "JMX" || instruction.opcode == "JMXU" ||
      (needs_target && instruction.targets.empty()))
    return fail("it is not known where `{}` goes", instruction.text);
  return {};
}

// The length of the atomic prefix that begins at `first`.
Result<uint32_t> get_atomic_prefix_length(const Code& code, size_t first) {
  const Instruction& instruction = code.instructions[first];
  if (!begins_collective(instruction) && (!ends_segment(instruction) || instruction.writes.empty())) return 0;
  RegisterSet guards;
  for (size_t i = first; i < code.instructions.size(); ++i) {
    const Instruction& member = code.instructions[i];
    // Guards are logged after the prefix, so it must not overwrite them.
    if (member.guard) guards.add(member.guard->predicate);
    const bool changes_guard = std::ranges::any_of(member.writes, [&](Register reg) { return guards.has(reg); });
    const bool jumps = member.flow != Flow::kNext && member.flow != Flow::kWarpSync && member.flow != Flow::kBarrier;
    if (changes_guard || jumps) break;
    if (!begins_collective(instruction) || member.opcode == "ENDCOLLECTIVE") return i + 1 - first;
  }
  return fail("nothing can be logged around `{}`", instruction.text);
}

Result<> find_blocks(const Code& code, KernelAnalysis& analysis) {
  const size_t count = code.instructions.size();
  analysis.starts_block.resize(count + 1);
  analysis.entered_indirectly.resize(count + 1);
  analysis.atomic_prefix_length.resize(count);
  for (const Function& function : code.functions)
    analysis.starts_block[function.first.value] = analysis.entered_indirectly[function.first.value] = true;
  for (size_t i = 0; i < count; i += std::max(analysis.atomic_prefix_length[i], 1U)) {
    const Instruction& instruction = code.instructions[i];
    CUDARR_TRY(prefix_length, get_atomic_prefix_length(code, i));
    analysis.atomic_prefix_length[i] = prefix_length;
    if (prefix_length > 0) continue;
    for (const InstructionIndex target : instruction.targets) analysis.starts_block[target.value] = true;
    if (ends_segment(instruction)) analysis.starts_block[i + 1] = true;
    if (instruction.flow == Flow::kCall) analysis.entered_indirectly[i + 1] = true;
  }
  for (size_t i = 0; i < count; ++i)
    for (size_t inside = i + 1; inside < i + analysis.atomic_prefix_length[i]; ++inside)
      if (analysis.starts_block[inside]) return fail("it jumps into the middle of `{}`", code.instructions[i].text);
  return {};
}

// Lanes that have yielded stay apart. Some can then enter a collective barrier again before the others have left it,
// and pass it alone. A delay does that to the original too, and tracing is one. Inlined, as in optimised code,
// successive barriers are different ones.
bool may_reenter_barrier(const Code& code, const KernelAnalysis& analysis) {
  bool yields = false, calls_barrier = false;
  for (size_t i = 0; i < code.instructions.size(); ++i) {
    const Instruction& instruction = code.instructions[i];
    yields |= instruction.opcode == "YIELD";
    calls_barrier |= begins_collective(instruction) && instruction.function != code[code.entry].function &&
                     std::ranges::contains(std::span(code.instructions).subspan(i, analysis.atomic_prefix_length[i]),
                                           Flow::kBarrier, &Instruction::flow);
  }
  return yields && calls_barrier;
}

std::vector<uint32_t> estimate_frequencies(const Code& code) {
  std::vector<int> change(code.instructions.size() + 1);
  for (size_t i = 0; i < code.instructions.size(); ++i) {
    for (const InstructionIndex target : code.instructions[i].targets) {
      if (code.instructions[i].flow != Flow::kBranch || target.value > i) continue;
      ++change[target.value];
      --change[i + 1];
    }
  }
  std::vector<uint32_t> frequencies;
  uint32_t depth = 0;
  for (const int by : change) {
    depth += by;
    frequencies.push_back(1);
    for (uint32_t loop = 0; loop < std::min(depth, kMaxLoopDepth); ++loop) frequencies.back() *= kLoopFrequencyFactor;
  }
  return frequencies;
}

void find_registers(const KernelImage& kernel, KernelAnalysis& analysis) {
  RegisterSet reserved_registers;
  reserved_registers.add(kStackPointer);
  unsigned declared = kernel.layout.registers;
  for (const Instruction& instruction : kernel.code.instructions) {
    if (resizes_registers(instruction)) declared = std::min(declared, sm90::kRegistersAfterSetMax);
    if (get_timing(instruction) != Timing::kAsynchronous) continue;
    reserved_registers.add(instruction);
    analysis.written_asynchronously.add(instruction.writes);
  }
  for (unsigned number = 0; declared > 0 && number < sm90::count_usable_registers(declared); ++number)
    if (const Register reg = Register{} + number; !reserved_registers.has(reg))
      analysis.scratch_candidates.push_back(reg);
}

}  // namespace

bool ends_segment(const Instruction& instruction) {
  return instruction.flow != Flow::kNext || resizes_registers(instruction);
}

bool begins_collective(const Instruction& instruction) {
  return instruction.opcode == "WARPSYNC" && instruction.has_modifier("COLLECTIVE");
}

Result<KernelAnalysis> analyze_kernel(const KernelImage& kernel) {
  const Code& code = kernel.code;
  if (!get_target(code.architecture).has_encoder)
    return fail("the inline engine takes sm_90 code, and this is {}", code.architecture);
  for (const Instruction& instruction : code.instructions) CUDARR_CHECK(check_supported(instruction));
  KernelAnalysis analysis{.frequency = estimate_frequencies(code)};
  CUDARR_CHECK(find_blocks(code, analysis));
  if (may_reenter_barrier(code, analysis))
    return fail(
        "its lanes can reach a barrier in a called function apart, as at a grid sync with -G, and tracing that "
        "could change its results");
  find_registers(kernel, analysis);
  return analysis;
}

}  // namespace cudarr
