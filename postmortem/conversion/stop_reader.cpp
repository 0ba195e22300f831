#include "postmortem/conversion/stop_reader.h"

#include <algorithm>
#include <ranges>

#include "common/selection.h"
#include "postmortem/stopped_warp.h"
#include "replayer/expression/frames.h"

namespace cudarr {
namespace {

// Lanes that are inside a driver routine hold its values. The assert routine leaves the stack pointer as it was.
void invalidate_driver_lanes(const Code& code, StoppedWarp& stopped, bool is_assert) {
  for (const unsigned lane : stopped.in_driver) stopped.next[lane] = find_driver_call(code, stopped.registers, lane);
  const LaneValues stack_pointer = stopped.registers[kStackPointer];
  invalidate_registers(stopped.registers, stopped.in_driver);
  if (is_assert) stopped.registers.set(kStackPointer, stopped.in_driver, stack_pointer);
}

// Without local memory the stack cannot be unwound, but the driver has done so.
Result<> read_calls(const Snapshot& snapshot, const Code& code, const WarpState& state, StoppedWarp& stopped) {
  constexpr size_t kMaxCallDepth = 2048;
  stopped.calls.resize(kLanes);
  for (const unsigned lane : state.valid) {
    CUDARR_TRY(return_addresses, snapshot.read_call_stack(state, lane));
    std::vector<InstructionIndex>& calls = stopped.calls[lane];
    for (const DeviceAddress address : return_addresses | std::views::take(kMaxCallDepth)) {
      const auto call = code.find(address - kInstructionBytes);
      // A lane that is inside a driver routine is shown at its call, so the frames up to that call are skipped.
      if (calls.empty() && state.in_driver.has(lane) && (!call || call == stopped.next[lane])) continue;
      if (!call || (code[*call].decoded && code[*call].flow != Flow::kCall)) break;
      calls.push_back(*call);
    }
  }
  return {};
}

// Adds the sizes of the frames of a lane to its stack pointer.
std::optional<uint32_t> infer_stack_top(const Code& code, const StoppedWarp& stopped, unsigned lane) {
  std::optional<InstructionIndex> instruction = stopped.next[lane];
  std::optional<uint32_t> pointer = stopped.registers.read(kStackPointer, lane);
  const auto calls = stopped.calls.empty() ? std::span<const InstructionIndex>() : stopped.calls[lane];
  for (size_t depth = 0; instruction && pointer; ++depth) {
    Registers registers;
    LaneValues values{.known = LaneMask::only(lane)};
    values.lanes[lane] = *pointer;
    registers.set(kStackPointer, values.known, values);
    pointer = compute_frame_base(code, *instruction, registers, lane);
    if (code[*instruction].function == code[code.entry].function) return pointer;
    instruction = depth < calls.size() ? std::optional(calls[depth]) : std::nullopt;
  }
  return std::nullopt;
}

class StopReader {
 public:
  StopReader(const Snapshot& snapshot, const Disassembler::DisassembleFunction& disassemble)
      : snapshot_(snapshot), disassemble_(disassemble) {}

  Result<CapturedStop> read() && {
    CUDARR_TRY(fault, find_fault(snapshot_, [](const WarpState&) { return false; }));
    stop_.is_fault = !fault.empty();
    CUDARR_TRY(site, stop_.is_fault ? Result<StopSite>(std::move(fault)) : find_running(snapshot_));
    stop_.other_warp_count = site.other_warp_count;
    for (const WarpState& state : site.blocks | std::views::join) {
      for (const unsigned lane : state.valid) pcs_.push_back(state.pc[lane]);
      if (state.error_pc) pcs_.push_back(*state.error_pc);
    }
    for (const std::vector<WarpState>& states : site.blocks) {
      CUDARR_TRY(grid, snapshot_.read_grid(states.front().slot.device, states.front().grid));
      CUDARR_TRY(kernel, get_kernel(grid));
      CUDARR_TRY(block, read_block(snapshot_, *kernel, states.front().block, states,
                                   stop_.is_fault ? std::nullopt : std::optional(FaultKind::kHang)));
      stop_.blocks.push_back(std::move(block));
    }
    if (site.orphan) CUDARR_CHECK(read_orphan(*site.orphan));
    return std::move(stop_);
  }

 private:
  Result<CapturedKernel> extract_kernel(uint64_t module_handle, DeviceAddress address) const {
    CUDARR_TRY(module, snapshot_.get_module(module_handle));
    const auto symbol = module->find_function_at(address);
    if (!symbol) return fail("the GPU module has no kernel at {:#x}", address.value);
    CUDARR_TRY(image, module->extract_kernel(*symbol, {.called_addresses = pcs_}));
    return CapturedKernel{.symbol = *symbol, .image = std::move(image)};
  }

  const CapturedKernel* add_kernel(CapturedKernel extracted, const std::optional<GridInfo>& grid) {
    CapturedKernel& kernel = stop_.kernels.emplace_back(std::move(extracted));
    kernel.grid = grid;
    if (!disassemble_) return &kernel;
    const Disassembler::Job job{kernel.image.code, kernel.image.machine_code};
    if (const auto decoded = Disassembler::decode({&job, 1}, disassemble_); !decoded)
      stop_.losses.push_back(
          {{}, LossKind::kHistoryLost, 1, format_text("There is no history: {}.", decoded.error().message)});
    return &kernel;
  }

  Result<const CapturedKernel*> get_kernel(const GridInfo& grid) {
    for (const CapturedKernel& kernel : stop_.kernels)
      if (kernel.grid->device == grid.device && kernel.grid->id == grid.id) return &kernel;
    CUDARR_TRY(kernel, extract_kernel(grid.module, grid.entry));
    return add_kernel(std::move(kernel), grid);
  }

  // A launch that has ended may no longer be among the grids, so the modules are searched too.
  Result<const CapturedKernel*> find_orphan_kernel(uint32_t device, DeviceAddress pc) {
    constexpr size_t kMaxSearchedGrids = 128, kMaxSearchedModules = 1024;
    pcs_.push_back(pc);
    CUDARR_TRY(grids, snapshot_.list_grids(device));
    for (const GridInfo& grid : grids | std::views::take(kMaxSearchedGrids)) {
      const auto module = snapshot_.get_module(grid.module);
      const auto symbol = module ? (*module)->find_function_at(pc) : std::nullopt;
      // The instruction is either in the grid's kernel, or in a function that is no kernel.
      if (!symbol || (symbol != (*module)->find_function_at(grid.entry) && (*module)->find_layout(*symbol))) continue;
      CUDARR_TRY(kernel, extract_kernel(grid.module, grid.entry));
      return add_kernel(std::move(kernel), grid);
    }
    const std::vector<uint64_t> modules = snapshot_.list_modules(device);
    for (const uint64_t module : modules | std::views::reverse | std::views::take(kMaxSearchedModules))
      if (auto kernel = extract_kernel(module, pc)) return add_kernel(std::move(*kernel), std::nullopt);
    return nullptr;
  }

  Result<> read_orphan(const SmException& exception) {
    OrphanException& orphan = stop_.orphan.emplace(exception.slot, describe_exception(exception.exception));
    if (!exception.error_pc) return {};
    CUDARR_TRY(kernel, find_orphan_kernel(exception.slot.device, *exception.error_pc));
    orphan.kernel = kernel;
    if (kernel != nullptr) orphan.exception.instruction = kernel->image.code.find(*exception.error_pc);
    return {};
  }

  const Snapshot& snapshot_;
  const Disassembler::DisassembleFunction& disassemble_;
  CapturedStop stop_;
  std::vector<DeviceAddress> pcs_;  // Of the lanes and the exceptions. A kernel's code includes their functions.
};

}  // namespace

Result<CapturedBlock> read_block(const Snapshot& snapshot, const CapturedKernel& kernel, Dim3 index,
                                 std::span<const WarpState> states, std::optional<FaultKind> running) {
  const GridInfo& grid = *kernel.grid;
  const Code& code = kernel.image.code;
  CapturedBlock block{grid, index, &kernel.image};
  for (uint32_t warp = 0; warp < count_block_warps(grid.block_size); ++warp)
    block.warps.push_back({{.device = grid.device,
                            .grid_size = grid.size,
                            .block_size = grid.block_size,
                            .block = index,
                            .index = warp,
                            .windows = grid.windows}});
  for (WarpState state : states) {
    const bool is_assert = describe_exception(state.exception).kind == FaultKind::kAssert;
    if (is_assert) state.in_driver |= state.exception_lanes;  // Before driver 575 nothing else says so.
    CUDARR_TRY(stopped, read_stopped_warp(snapshot, code, state));
    invalidate_driver_lanes(code, stopped, is_assert);
    if (snapshot.get_absent_memory().local) CUDARR_CHECK(read_calls(snapshot, code, state, stopped));
    const auto error_instruction = state.error_pc ? code.find(*state.error_pc) : std::nullopt;
    stopped.exception = get_warp_exception(code, state, stopped, error_instruction, running);
    if (const auto top = stopped.exception ? infer_stack_top(code, stopped, state.get_leader_lane()) : std::nullopt;
        top && *top > kLocalAddressLimit / 2 && *top <= kLocalAddressLimit)
      block.stack_top = top;
    CapturedWarp& warp = block.warps.at(state.get_warp_index(grid.block_size));
    warp.state = state;
    warp.stopped = std::move(stopped);
  }
  return block;
}

Result<CapturedStop> read_stop(const Snapshot& snapshot, const Disassembler::DisassembleFunction& disassemble) {
  return StopReader(snapshot, disassemble).read();
}

}  // namespace cudarr
