#include "emulator/cluster.h"

#include <algorithm>

#include "emulator/constant_banks.h"
#include "emulator/convergence.h"
#include "sass/target/abi.h"

namespace cudarr::emulator {
namespace {

// Removes `lanes` from the active group and from the suspended ones.
void remove_lanes(Warp& warp, LaneMask lanes) {
  warp.active &= ~lanes;
  for (SuspendedGroup& group : warp.groups) group.lanes &= ~lanes;
  std::erase_if(warp.groups, [](const SuspendedGroup& group) { return group.lanes.empty(); });
}

}  // namespace

void Warp::suspend(LaneMask lanes, const Wait& wait) {
  if (lanes.empty()) return;
  active &= ~lanes;
  const auto same = std::ranges::find_if(
      groups, [&](const SuspendedGroup& group) { return group.pc == pc && group.wait == wait && !group.is_parked; });
  if (same != groups.end())
    same->lanes |= lanes;
  else
    groups.push_back({lanes, pc, wait});
}

void Warp::wake(WaitKind kind, uint32_t id) {
  LaneMask lanes;
  for (const SuspendedGroup& group : groups)
    if (group.wait.kind == kind && group.wait.id == id) lanes |= group.lanes;
  if (lanes.empty()) return;
  resume_lanes(*this, lanes);
  acquire();
  cluster->timeout_count = 0;
}

void Warp::yield() {
  cluster->is_interrupted = true;
  if (!groups.empty()) yield_to_other_groups(*this);
}

void Warp::acquire() { doubtful_spaces |= cluster->missing_store_spaces; }

void Warp::lose(LaneMask lanes, LossCause cause, UnknownReason reason) {
  lanes &= live;
  if (lanes.empty()) return;
  cluster->result.lost.push_back({cause, reason, {block->index, index, lanes, InstructionIndex(current_instruction)}});
  cluster->add_missing_stores(*this, cluster->program.instructions[current_instruction].reachable_stores);
  lost |= lanes;
  exit(lanes);
}

LaneMask Warp::require_known(LaneMask lanes, sass::Slot first, unsigned count, LossCause cause) {
  for (unsigned slot = first; slot < first + count; ++slot) {
    const LaneMask unknown_lanes = lanes & registers.unknown[slot];
    if (unknown_lanes.empty()) continue;
    lose(unknown_lanes, cause, registers.reasons[slot][unknown_lanes.lowest()]);
    lanes &= ~unknown_lanes;
  }
  return lanes;
}

void Warp::set_results_unknown(const DecodedInstruction& instruction, LaneMask lanes, UnknownReason reason) {
  for (const sass::Slot slot : instruction.written_slots)
    registers.set_unknown(slot, sass::is_uniform_slot(slot) ? LaneMask::all() : lanes, reason);
}

void Warp::raise_fault(FaultKind kind, LaneMask lanes, Space space, const LaneAddresses& addresses) {
  RunResult& result = cluster->result;
  if (result.faults.size() < RunResult::kMaxFaultCount) {
    Fault& fault = result.faults.emplace_back(
        kind, LaneGroup{block->index, index, lanes, InstructionIndex(current_instruction)}, space);
    for (const unsigned lane : lanes) fault.addresses[lane] = addresses[lane];
    fault.step = result.step_count;
  }
  if (kind == FaultKind::kInvalidPc || kind == FaultKind::kAssert || kind == FaultKind::kTrap) park(live);
  if (cluster->options.fault_policy == FaultPolicy::kContinue) return;
  if (kind == FaultKind::kAssert) return cluster->end_run(RunStatus::kAssert);
  cluster->end_run(kind == FaultKind::kTrap ? RunStatus::kTrap : RunStatus::kFault);
}

void Warp::jump(LaneMask lanes, uint32_t target) {
  if (lanes == active) {
    pc = target;
  } else if (!lanes.empty()) {
    active &= ~lanes;
    groups.push_back({lanes, target});
  }
}

void Warp::exit(LaneMask lanes) {
  live &= ~lanes;
  remove_lanes(*this, lanes);
  release_barriers(*this);
}

void Warp::park(LaneMask lanes) {
  std::vector<SuspendedGroup> parked;
  if (!(active & lanes).empty()) parked.push_back({active & lanes, pc, {}, true});
  for (const SuspendedGroup& group : groups)
    if (!(group.lanes & lanes).empty()) parked.push_back({group.lanes & lanes, group.pc, group.wait, true});
  remove_lanes(*this, lanes);
  groups.insert(groups.begin(), parked.begin(), parked.end());
}

Dim3 Warp::get_thread_index(unsigned lane) const {
  return cluster->launch.block_size.to_coordinates((index * kLanes) + lane);
}

void Block::wake(WaitKind kind, uint32_t id) {
  for (Warp& warp : warps) warp.wake(kind, id);
}

Page& Cluster::load_page(uint64_t address) {
  const uint64_t page_index = address / kPageBytes, first = page_index * kPageBytes;
  Page* page = &memory.get_page(DeviceAddress(address));

  // Code takes the generic addresses of its parameters and of __constant__ variables.
  const DriverConstantOffsets& offsets = *program.target.driver_constants;
  const auto map_bank = [&](unsigned bank_index, uint16_t window_offset, uint16_t window_start) {
    const ConstantValue window = read_constant(launch, 0, window_offset, 8);
    const uint64_t base = window.bits - window_start, size = launch.constant_banks[bank_index].bytes.size();
    if (window.reason != UnknownReason::kNone || window.bits == 0) return;
    if (first - base >= size && (base - first >= kPageBytes || size == 0)) return;
    const auto [entry, is_new] = constant_pages.try_emplace((page_index * kConstantBankCount) + bank_index);
    const Page& source = *std::exchange(page, &entry->second);
    if (!is_new) return;
    page->write(0, source.bytes, source.get_reasons());
    for (uint32_t offset = 0; offset < kPageBytes; ++offset) {
      if (first + offset - base >= size) continue;
      const ConstantValue byte = read_constant(launch, bank_index, first + offset - base, 1);
      page->bytes[offset] = byte.bits;
      page->set_reason(offset, 1, byte.reason);
    }
  };
  if (page->get_reasons() != nullptr) {
    map_bank(0, offsets.parameter_window, offsets.parameter_window_start);
    map_bank(kVariableBank, offsets.variable_window, 0);
  }

  page_cache[page_index % page_cache.size()] = {page_index, page};
  return *page;
}

void Cluster::end_run(RunStatus status) {
  if (result.status == RunStatus::kRunning) result.status = status;
  is_interrupted = true;
}

void Cluster::add_missing_stores(Warp& warp, uint8_t spaces) {
  if (options.ignores_missing_global_stores) spaces &= ~get_space_bit(Space::kGlobal);
  warp.doubtful_spaces |= spaces;
  missing_store_spaces |= spaces & ~get_space_bit(Space::kLocal);
  if ((spaces & get_space_bit(Space::kGlobal)) != 0) memory.has_missing_stores = true;
}

}  // namespace cudarr::emulator
