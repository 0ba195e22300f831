#include "postmortem/reexecution/grid_search.h"

#include <algorithm>

#include "emulator/grid.h"
#include "sass/analysis/control_flow.h"
#include "sass/decode/decoder.h"

namespace cudarr::reexecution {
namespace {

constexpr uint64_t kMaxSearchBytes = uint64_t{1} << 30;
constexpr uint64_t kMaxBlockStepCount = 1 << 26;

// Whether removing the instruction changes nothing but the registers that it writes and global memory. Loads from
// global memory would read what the launch has already stored there, so its stores are never needed.
bool is_removable(const Instruction& instruction, bool needs_private_memory) {
  if (!instruction.decoded || instruction.flow != Flow::kNext) return false;
  if (instruction.accesses.empty()) return !instruction.writes.empty() && !instruction.opcode.starts_with("BMOV");
  return instruction.accesses.size() == 1 && !instruction.opcode.starts_with("SYNCS") &&
         std::ranges::all_of(instruction.accesses, [&](const Access& access) {
           return access.size != 0 &&
                  (access.kind == AccessKind::kRead || access.space == Space::kGlobal || !needs_private_memory);
         });
}

void add_address_registers(const Instruction& instruction, RegisterSet& registers) {
  RegisterSet data;
  for (const Access& access : instruction.accesses) {
    for (unsigned word = 0; access.stored && word * 4 < access.size; ++word) data.add(*access.stored + word);
    if (access.base) data.remove(*access.base);
    if (access.base && access.wide_base) data.remove(*access.base + 1);
  }
  for (const Register reg : instruction.reads)
    if (!data.has(reg)) registers.add(reg);
}

// For each instruction, whether it is in the slice.
std::vector<bool> find_needed_instructions(const KernelModel& model, InstructionIndex access,
                                           bool needs_private_memory) {
  const Code& code = model.get_code();
  std::vector<bool> is_needed(code.instructions.size());
  std::vector<RegisterSet> needed_before(code.instructions.size());
  RegisterSet all_registers;
  for (const Instruction& instruction : code.instructions) all_registers.add(instruction);
  std::vector<InstructionIndex> pending;
  for (InstructionIndex index; index.value < is_needed.size(); index = index + 1) pending.push_back(index);
  while (!pending.empty()) {
    const InstructionIndex index = pending.back();
    pending.pop_back();
    const Instruction& instruction = code[index];
    RegisterSet needed;
    for (const InstructionIndex successor : get_successors(code, index)) needed |= needed_before[successor.value];
    if (!instruction.decoded || instruction.flow == Flow::kCall || instruction.flow == Flow::kReturn)
      needed = all_registers;
    const bool is_result_needed =
        std::ranges::any_of(instruction.writes, [&](Register reg) { return needed.has(reg); });
    if (index == access || is_result_needed || !is_removable(instruction, needs_private_memory)) {
      is_needed[index.value] = true;
      for (const Register reg : instruction.writes)
        if (!instruction.guard) needed.remove(reg);
      if (index == access && !is_result_needed)
        add_address_registers(instruction, needed);
      else
        needed.add(instruction.reads);
      if (instruction.guard) needed.add(instruction.guard->predicate);
    }
    needed |= needed_before[index.value];
    if (needed == needed_before[index.value]) continue;
    needed_before[index.value] = needed;
    std::ranges::copy(model.get_predecessors(index), std::back_inserter(pending));
  }
  return is_needed;
}

}  // namespace

Code slice_code(const KernelModel& model, InstructionIndex access) {
  Code code = model.get_code();
  std::vector<bool> is_needed = find_needed_instructions(model, access, false);
  const auto reads_private_memory = [](const Access& each) {
    return each.kind != AccessKind::kWrite && each.space != Space::kGlobal && each.space != Space::kConstant;
  };
  for (size_t index = 0; index < is_needed.size(); ++index) {
    if (!is_needed[index] || std::ranges::none_of(code.instructions[index].accesses, reads_private_memory)) continue;
    is_needed = find_needed_instructions(model, access, true);
    break;
  }
  for (size_t index = 0; index < is_needed.size(); ++index) {
    if (is_needed[index]) continue;
    Instruction& instruction = code.instructions[index];
    instruction = {.address = instruction.address, .function = instruction.function};
    sass::decode_instruction({.text = "NOP"}, instruction);
  }
  return code;
}

Result<std::optional<Dim3>> search_grid(const KernelModel& model, const KernelImage& kernel, InstructionIndex access,
                                        TimeBudget& budget) {
  const Code code = slice_code(model, access);
  const emulator::Program program(code, list_external_symbols(kernel));
  const SnapshotMemory source(model.get_snapshot());
  emulator::GlobalMemory memory(source, kMaxSearchBytes);
  const emulator::GridOptions options{.run = {.max_step_count = kMaxBlockStepCount,
                                              .continues_after_unknown_address = true,
                                              .ignores_missing_global_stores = true},
                                      .report_progress = [&](uint64_t) { return budget.has_time_left(); }};
  CUDARR_TRY(result, emulator::run_grid(program, model.get_launch(), memory, options));
  for (const emulator::BlockResult& block : result.failed_blocks)
    for (const emulator::Fault& fault : block.result.faults)
      if (fault.group.instruction == access) return fault.group.block_index;
  return std::nullopt;
}

}  // namespace cudarr::reexecution
