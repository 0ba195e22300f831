#include "recorder/stop_capture.h"

#include <algorithm>
#include <ranges>

#include "common/plural.h"
#include "postmortem/stopped_warp.h"
#include "sass/target/abi.h"

namespace cudarr {
namespace {

// A streamed warp has more history than a ring holds. This many times --history go into the trace.
constexpr uint64_t kFaultHistoryFactor = 16, kOtherHistoryFactor = 2;

// The state that a replay of a warp's steps produces.
struct ReplayedState {
  Registers registers;
  std::array<std::optional<InstructionIndex>, kLanes> last;

  void add(const Code& code, const StepChunk& chunk) {
    if (chunk.after_gap) *this = {};
    replay_chunk(code, chunk, registers, [&](const Step& step) {
      for (const unsigned lane : step.executed) last[lane] = step.instruction;
    });
  }
};

// A register that the recorder uses as scratch cannot be read, but its last write may be among steps that are
// about to be dropped. There can be millions of those, so they are replayed only if the program still needs one.
Result<> recover_scratch_registers(WarpHistory& history, LiveWarp& live) {
  StoppedWarp& stopped = live.stopped;
  const auto is_live_and_unknown = [&](Register reg) {
    for (const unsigned lane : stopped.valid & ~stopped.registers[reg].known)
      if (live.is_live(reg, lane)) return true;
    return false;
  };
  if (std::ranges::none_of(stopped.clobbered, is_live_and_unknown)) return {};
  ReplayedState replayed;
  history.pack();
  for (const PackedChunk& packed : history.packed()) {
    CUDARR_TRY(chunk, unpack_chunk(history.kernel().code(), packed));
    replayed.add(history.kernel().code(), chunk);
  }
  stopped.registers.fill_from(replayed.registers);
  return {};
}

// Lanes that are inside a driver routine, or have only just left it, hold the routine's values.
void invalidate_routine_registers(const Code& code, const ReplayedState& replayed, LiveWarp& live) {
  StoppedWarp& stopped = live.stopped;
  LaneMask lanes = stopped.in_driver;
  for (const unsigned lane : stopped.valid) {
    const auto last = replayed.last[lane];
    const bool called = last && may_call_outside(code[*last]);
    if (called && stopped.next[lane] == *last + 1) lanes |= LaneMask::only(lane);
    if (!stopped.in_driver.has(lane)) continue;
    stopped.next[lane] = find_driver_call(code, stopped.registers, lane, called ? last : std::nullopt);
  }
  invalidate_registers(stopped.registers, lanes);
}

std::vector<Register> find_mismatched_registers(const ReplayedState& replayed, const LiveWarp& live) {
  std::vector<Register> found;
  for (const Register reg : replayed.registers.get_known_registers()) {
    const LaneValues &expected = replayed.registers[reg], &actual = live.stopped.registers[reg];
    bool differs = false;
    for (const unsigned lane : expected.known & actual.known & live.stopped.valid)
      differs |= expected.lanes[lane] != actual.lanes[lane] && (!live.is_live || live.is_live(reg, lane));
    if (differs) found.push_back(reg);
  }
  return found;
}

bool has_arguments(const Launch& launch, const KernelLayout& layout, std::span<const uint8_t> constants) {
  return std::ranges::all_of(layout.parameters, [&](const Parameter& parameter) {
    const size_t end = size_t{parameter.offset} + parameter.size;
    return end <= launch.arguments.size() && layout.parameter_base + end <= constants.size() &&
           std::ranges::equal(std::span(launch.arguments).subspan(parameter.offset, parameter.size),
                              constants.subspan(layout.parameter_base + parameter.offset, parameter.size));
  });
}

}  // namespace

std::optional<LaunchId> StopCapture::find_launch(const LoadedKernel& kernel, const GridInfo* grid,
                                                 std::span<const uint8_t> constants) const {
  std::vector<Launch> candidates;
  for (const StartedLaunches& started : sources_.application.get_started_launches())
    for (const Launch& launch : started.launches)
      if (&sources_.kernels[launch.kernel] == &kernel &&
          (grid == nullptr || (launch.grid == grid->size && launch.block == grid->block_size)))
        candidates.push_back(launch);
  if (candidates.size() > 1)
    std::erase_if(candidates,
                  [&](const Launch& launch) { return !has_arguments(launch, kernel.image->layout, constants); });
  return candidates.size() == 1 ? std::optional(candidates.front().id) : std::nullopt;
}

std::optional<Exception> StopCapture::get_exception(const Code& code, const LiveWarp& live,
                                                    std::optional<FaultKind> running) const {
  const WarpState& state = live.state;
  if (live.stopped.exception) return live.stopped.exception;  // A failed check.
  std::optional<InstructionIndex> error_instruction;
  if (state.error_pc) {
    const auto copied = sources_.inline_engine.find_instruction(*state.error_pc);
    error_instruction = copied ? copied->second : code.find(*state.error_pc);
  }
  return get_warp_exception(code, state, live.stopped, error_instruction, running);
}

Result<> StopCapture::finalize_warp(BlockWarp& warp, std::optional<FaultKind> running) {
  WarpHistory& history = warp.history;
  const bool is_faulting = warp.live && warp.live->has_fault();
  if (sources_.options.selection.empty()) {
    if (warp.live) CUDARR_CHECK(recover_scratch_registers(history, *warp.live));
    CUDARR_CHECK(history.retain_last_steps(sources_.options.history *
                                           (is_faulting ? kFaultHistoryFactor : kOtherHistoryFactor)));
  }
  if (!warp.live) return {};

  LiveWarp& live = *warp.live;
  const Code& code = history.kernel().code();
  CUDARR_TRY(chunks, history.unpack_chunks());
  ReplayedState replayed;
  for (const StepChunk& chunk : chunks) replayed.add(code, chunk);
  invalidate_routine_registers(code, replayed, live);
  live.stopped.mismatched = find_mismatched_registers(replayed, live);
  auto& exception = live.stopped.exception = get_exception(code, live, running);
  if (exception && exception->kind == FaultKind::kAssert && !exception->lanes.empty()) {
    const unsigned lane = exception->lanes.lowest();
    if (const auto text = replayed.registers.read_pair(kFirstResult, lane))
      exception->message = read_text(snapshot_, live.state, lane, DeviceAddress(*text));
  }
  memory_.save_warp(code, history.warp, live.state, live.stopped, chunks);
  return {};
}

Result<> StopCapture::read_block(const std::vector<WarpState>& states, std::optional<FaultKind> running) {
  const DebuggerApi& api = sources_.debugger.api();
  CUDARR_TRY(grid, read_grid(api, states.front().slot.device, states.front().grid));
  CUDARR_TRY(kernel, sources_.kernels.find(grid, states.front().slot.device));
  StoppedBlock& block = blocks_.emplace_back(kernel, grid);
  if (const auto decoded = sources_.kernels.decode_at(*kernel, stop_pcs_); !decoded && kernel->untraced.empty())
    block.problems.push_back(decoded.error().message);

  const Bytes constants = read_constant_bank(api, grid.device, grid.id, 0).value_or(Bytes());
  Warp common{.launch = find_launch(*kernel, &grid, constants),
              .grid_size = grid.size,
              .block_size = grid.block_size,
              .block = states.front().block,
              .windows = read_windows(kernel->code(), constants)};
  for (const WarpState& state : states) {
    CUDARR_TRY(stopped, read_stopped_warp(snapshot_, kernel->code(), state));
    common.index = state.get_warp_index(grid.block_size);
    block.warps.push_back({WarpHistory(*kernel, common), LiveWarp{state, std::move(stopped)}});
  }
  CUDARR_CHECK(sources_.inline_engine.recover(block));
  sources_.step_engine.recover(block);

  std::ranges::sort(block.warps, {}, [](const BlockWarp& warp) {
    return std::tuple(!warp.live, warp.live && !warp.live->has_fault(), warp.history.warp.index);
  });
  for (BlockWarp& warp : block.warps) {
    if (warp.live) warp.live->stopped.warp = WarpId(warp_count_);
    ++warp_count_;
  }
  const LiveWarp& first = *block.warps.front().live;
  memory_.save_block(*kernel->image, grid, first.state, first.stopped.warp);
  for (BlockWarp& warp : block.warps) CUDARR_CHECK(finalize_warp(warp, running));
  return {};
}

Result<> StopCapture::read_orphan(const SmException& exception) {
  stop_.orphan = describe_exception(exception.exception);
  if (!exception.error_pc) return {};
  const auto copied = sources_.inline_engine.find_instruction(*exception.error_pc);
  LoadedKernel* kernel = copied ? copied->first : sources_.kernels.find(*exception.error_pc);
  if (kernel == nullptr) return {};
  std::ignore = sources_.kernels.decode(*kernel);  // The lines are there without it.
  orphan_kernel_ = kernel;
  stop_.orphan->instruction = copied ? copied->second : kernel->code().find(*exception.error_pc);
  stop_.orphan_launch = find_launch(*kernel, nullptr, {});
  return {};
}

Result<> StopCapture::read(const StopSite& site, std::optional<FaultKind> running) {
  for (const WarpState& state : site.blocks | std::views::join) {
    for (const unsigned lane : state.valid) stop_pcs_.push_back(state.pc[lane]);
    if (state.error_pc) stop_pcs_.push_back(*state.error_pc);
  }
  for (const std::vector<WarpState>& states : site.blocks) CUDARR_CHECK(read_block(states, running));
  if (site.orphan) CUDARR_CHECK(read_orphan(*site.orphan));
  (running ? other_running_count_ : stop_.other_faulted_warps) = site.other_warp_count;
  for (const StartedLaunches& started : sources_.application.get_started_launches())
    for (const Launch& launch : started.launches)
      stop_.last_started = std::max(stop_.last_started.value_or(launch.id), launch.id);

  std::ranges::sort(stop_.unmapped, {}, &AddressRange::start);
  for (const HostMapping& mapping : sources_.application.read_host_mappings())
    if (std::ranges::any_of(stop_.unmapped, [&](AddressRange page) { return page.overlaps(mapping.range); }))
      stop_.host_mappings.push_back(mapping);
  return {};
}

Result<> StopCapture::write(Output& output) {
  std::vector<WarpId> ids;
  uint64_t missing = 0;
  for (StoppedBlock& block : blocks_) {
    for (BlockWarp& warp : block.warps) {
      CUDARR_TRY(id, output.add_steps(warp.history));
      ids.push_back(id);
      if (!warp.live) continue;
      warp.live->stopped.warp = id;
      stop_.warps.push_back(std::move(warp.live->stopped));
    }
    missing += count_block_warps(block.grid.block_size) - block.warps.size();
    if (!block.problems.empty())
      output.add_loss(LossKind::kHistoryLost, block.problems.size(),
                      format_text("A stopped warp lacks history: {}.", block.problems.front()));
  }
  for (MemoryImage& image : stop_.memory) image.warp = ids[image.warp.value];
  if (orphan_kernel_ != nullptr) {
    CUDARR_TRY(code, output.add_code(*orphan_kernel_));
    stop_.orphan_kernel = orphan_kernel_->function.id;
    stop_.orphan_code = code;
  }
  if (sources_.options.selection.empty())
    output.add_loss(
        LossKind::kWarpsExited, missing,
        format_text("{} of a stopped block had exited and left no history.", format_count(missing, "warp")));
  output.add_loss(
      LossKind::kWarpsNotKept, other_running_count_,
      format_text("{} in other blocks had not finished either.", format_count(other_running_count_, "warp")));
  return output.add_stop(stop_);
}

}  // namespace cudarr
