#include "postmortem/reexecution/kernel_model.h"

#include <algorithm>
#include <cstring>

#include "analysis/host/arguments.h"
#include "sass/analysis/control_flow.h"
#include "sass/semantics/lower.h"
#include "sass/target/abi.h"
#include "sass/target/target.h"

namespace cudarr::reexecution {
namespace {

emulator::MemoryImage read_bank(const Snapshot& snapshot, const GridInfo& grid, unsigned index) {
  emulator::MemoryImage bank;
  for (const MemoryImage& part : snapshot.read_constant_bank(grid, index)) {
    if (part.address.value < bank.bytes.size() || part.address.value >= kConstantBankBytes) continue;
    bank.bytes.resize(part.address.value);
    bank.reasons.resize(part.address.value, UnknownReason::kUnavailableMemory);
    bank.bytes.insert(bank.bytes.end(), part.bytes.begin(), part.bytes.end());
    bank.reasons.resize(bank.bytes.size(), UnknownReason::kNone);
  }
  return bank;
}

// A dump without constant memory lacks this word.
void add_stack_top(const CapturedBlock& block, emulator::MemoryImage& bank) {
  const auto& offsets = get_target(block.kernel->code.architecture).launch_constants;
  if (!block.stack_top || !offsets || offsets->stack_top + sizeof(uint32_t) > bank.reasons.size() ||
      bank.reasons[offsets->stack_top] == UnknownReason::kNone)
    return;
  std::memcpy(&bank.bytes[offsets->stack_top], &*block.stack_top, sizeof(uint32_t));
  std::fill_n(&bank.reasons[offsets->stack_top], sizeof(uint32_t), UnknownReason::kNone);
}

emulator::Launch make_emulator_launch(const Snapshot& snapshot, const CapturedBlock& block) {
  emulator::Launch launch{
      .grid_size = block.grid.size, .block_size = block.grid.block_size, .cluster_size = block.grid.cluster_size};
  for (unsigned index = 0; index < emulator::kConstantBankCount; ++index)
    launch.constant_banks[index] = read_bank(snapshot, block.grid, index);
  // The emulator would fill an empty bank 0 with placeholders.
  if (launch.constant_banks[0].bytes.empty()) launch.constant_banks[0] = {{0}, {UnknownReason::kUnavailableMemory}};
  if (block.grid.windows) {
    launch.shared_window = block.grid.windows->shared;
    launch.local_window = block.grid.windows->local;
  }
  launch.static_shared_size = block.kernel->layout.static_shared;
  const auto resident = std::ranges::find_if(block.warps, [](const CapturedWarp& warp) { return bool(warp.state); });
  std::optional<uint32_t> shared_size;
  if (resident != block.warps.end()) {
    shared_size = snapshot.read_shared_size(*resident->state);
    if (const auto stack = snapshot.read_stack_range(*resident->state))
      launch.stack_range = {stack->start, stack->size};
  }
  add_stack_top(block, launch.constant_banks[0]);
  constexpr uint32_t kMaxSharedBytes = 228 << 10;
  launch.dynamic_shared_size =
      std::max(shared_size.value_or(kMaxSharedBytes), launch.static_shared_size) - launch.static_shared_size;
  return launch;
}

// A call through constant bank 4 goes to a routine of the driver, and __assertfail does not return.
bool is_assert_call(const KernelImage& kernel, InstructionIndex index) {
  constexpr uint32_t kMaxDistance = 24;
  const Code& code = kernel.code;
  if (code[index].flow != Flow::kCall || !code[index].targets.empty()) return false;
  const auto direct = std::ranges::find(kernel.unresolved, index, &UnresolvedSymbol::instruction);
  if (direct != kernel.unresolved.end()) return direct->symbol == "__assertfail";
  if (kernel.external_callees.empty() || code[index].reads.empty() ||
      std::ranges::any_of(kernel.external_callees, [](const std::string& name) { return name != "__assertfail"; }))
    return false;
  for (uint32_t distance = 1; distance <= std::min(index.value, kMaxDistance); ++distance)
    if (const Instruction& earlier = code[index - distance];
        std::ranges::contains(earlier.writes, code[index].reads.front()))
      return std::ranges::any_of(earlier.accesses, [](const Access& access) {
        return access.space == Space::kConstant && access.bank == kAddressBank;
      });
  return false;
}

bool has_unknown_successor(const Instruction& instruction) {
  return !instruction.decoded || instruction.flow == Flow::kReturn ||
         (instruction.flow == Flow::kBranch && instruction.targets.empty());
}

}  // namespace

std::vector<emulator::ExternalSymbol> list_external_symbols(const KernelImage& kernel) {
  std::vector<emulator::ExternalSymbol> symbols;
  symbols.reserve(kernel.unresolved.size() + kernel.unresolved_bank_entries.size());
  for (const UnresolvedSymbol& symbol : kernel.unresolved)
    symbols.push_back({.name = symbol.symbol, .instruction = symbol.instruction});
  for (const UnresolvedBankEntry& entry : kernel.unresolved_bank_entries)
    symbols.push_back({.name = entry.symbol, .bank_offset = entry.offset});
  return symbols;
}

void SnapshotMemory::read_page(DeviceAddress first, emulator::Page& page) const {
  if (snapshot_.read_global(first, page.bytes)) return;
  const std::span<const AddressRange> mappings = snapshot_.get_mappings();
  const bool lacks_mappings = snapshot_.get_absent_memory().global && !is_near_null(first);
  page.set_reason(0, emulator::kPageBytes,
                  lacks_mappings ? UnknownReason::kUnavailableMemory : UnknownReason::kUnmapped);
  // The mapping of a module's variables need not fill its pages.
  auto mapping = std::ranges::upper_bound(mappings, first, {}, &AddressRange::start);
  if (mapping != mappings.begin()) --mapping;
  for (const AddressRange range{first, emulator::kPageBytes};
       mapping != mappings.end() && (mapping->start <= first || range.contains(mapping->start)); ++mapping) {
    if (!mapping->overlaps(range)) continue;
    const DeviceAddress start = std::max(first, mapping->start);
    const auto offset = static_cast<uint32_t>(start - first);
    const auto size = static_cast<uint32_t>(std::min(range.size - offset, mapping->size - (start - mapping->start)));
    const bool is_read = snapshot_.read_global(start, std::span(page.bytes).subspan(offset, size));
    page.set_reason(offset, size, is_read ? UnknownReason::kNone : UnknownReason::kUnavailableMemory);
  }
}

KernelModel::KernelModel(const Snapshot& snapshot, const CapturedBlock& block)
    : snapshot_(snapshot),
      program_(block.kernel->code, list_external_symbols(*block.kernel)),
      launch_(make_emulator_launch(snapshot, block)),
      operations_(get_code().instructions.size()),
      predecessors_(operations_.size()) {
  const Code& code = get_code();
  std::vector<InstructionIndex> function_exits;
  for (InstructionIndex index; index.value < code.instructions.size(); index = index + 1) {
    if (!code[index].guard && code[index].flow == Flow::kTrap) continue;
    if (!code[index].guard && is_assert_call(*block.kernel, index)) {
      assert_calls_.push_back(index);
      continue;
    }
    if (has_unknown_successor(code[index]) ||
        (code[index].flow == Flow::kCall && code[index].targets.empty() && code.functions.size() > 1))
      function_exits.push_back(index);
    for (const InstructionIndex successor : get_successors(code, index)) {
      auto& predecessors = predecessors_[successor.value];
      if (!has_unknown_successor(code[index]) || successor == index + 1)
        if (predecessors.empty() || predecessors.back() != index) predecessors.push_back(index);
    }
  }
  may_leave_function_ = find_ancestors(std::move(function_exits), false);
}

const sass::Operation& KernelModel::get_operation(InstructionIndex index) {
  auto& operation = operations_[index.value];
  if (operation) return *operation;
  operation = std::make_unique<sass::Operation>(sass::lower(get_code()[index], get_target(get_code().architecture)));
  const auto constant = operation->constant;
  if (!constant || constant->bank >= emulator::kConstantBankCount) return *operation;
  const emulator::MemoryImage& bank = launch_.constant_banks[constant->bank];
  const size_t size = std::min<size_t>(sizeof(uint32_t) * constant->width, sizeof(uint64_t));
  if (constant->offset + size <= bank.bytes.size() &&
      std::ranges::all_of(std::span(bank.reasons).subspan(constant->offset, size),
                          [](UnknownReason reason) { return reason == UnknownReason::kNone; })) {
    uint64_t value = 0;
    std::memcpy(&value, &bank.bytes[constant->offset], size);
    sass::bind_constant(*operation, value);
  }
  return *operation;
}

bool KernelModel::has_unknown_predecessor(InstructionIndex index) const {
  const Code& code = get_code();
  if (index == code.functions[code[index].function].first) return true;
  const Instruction& previous = code[index - 1];
  return (previous.flow == Flow::kCall && !std::ranges::binary_search(assert_calls_, index - 1)) || !previous.decoded;
}

std::vector<bool> KernelModel::find_ancestors(std::vector<InstructionIndex> pending, bool enters_callers) const {
  std::vector<bool> reached(predecessors_.size());
  while (!pending.empty()) {
    const InstructionIndex index = pending.back();
    pending.pop_back();
    if (reached[index.value]) continue;
    reached[index.value] = true;
    for (const InstructionIndex predecessor : get_predecessors(index))
      if (enters_callers || predecessor + 1 == index || get_code()[predecessor].flow != Flow::kCall)
        pending.push_back(predecessor);
  }
  return reached;
}

bool KernelModel::may_reach(InstructionIndex from, InstructionIndex target) {
  if (from.value >= predecessors_.size() || may_leave_function_[from.value]) return true;
  const auto [entry, is_inserted] = ancestors_.try_emplace(target);
  if (is_inserted) entry->second = find_ancestors({target}, true);
  return entry->second[from.value];
}

bool KernelModel::may_repeat(InstructionIndex index) {
  return has_unknown_successor(get_code()[index]) ||
         std::ranges::any_of(get_successors(get_code(), index),
                             [&](InstructionIndex successor) { return may_reach(successor, index); });
}

bool KernelModel::is_live(Register reg, InstructionIndex index) {
  if (!live_registers_)
    live_registers_ = std::ranges::all_of(get_code().instructions, &Instruction::decoded)
                          ? compute_live_registers(get_code())
                          : std::vector<RegisterSet>();
  return !live_registers_->empty() && (*live_registers_)[index.value].has(reg);
}

bool reads_launch_state(const Instruction& instruction, const sass::Operation& operation) {
  if (operation.family == sass::Family::kUnsupported) return false;
  if (!instruction.accesses.empty())
    return std::ranges::all_of(instruction.accesses,
                               [](const Access& access) { return access.space == Space::kConstant; });
  return instruction.opcode.ends_with("LEPC") ||
         std::ranges::contains(instruction.operands, OperandKind::kSpecial, &Operand::kind);
}

std::vector<Guard> list_branch_conditions(const Instruction& instruction) {
  if (instruction.flow != Flow::kExit && (instruction.flow != Flow::kBranch || instruction.targets.size() != 1))
    return {};
  if (instruction.has_modifier("DIV") || instruction.has_modifier("CONV") || instruction.has_modifier("ANY") ||
      !std::ranges::all_of(instruction.reads, is_predicate))
    return {};
  std::vector<Guard> conditions;
  if (instruction.guard) conditions.push_back(*instruction.guard);
  for (const Operand& operand : instruction.operands)
    if (operand.kind == OperandKind::kRegister) conditions.push_back({operand.reg, operand.inverted});
  if (std::ranges::any_of(conditions, [](const Guard& each) { return !sass::has_slots(each.predicate); })) return {};
  return conditions;
}

}  // namespace cudarr::reexecution
