#include "emulator/block_runner.h"

#include <algorithm>

#include "emulator/constant_banks.h"
#include "emulator/convergence.h"
#include "emulator/matrix.h"
#include "emulator/memory_access.h"
#include "emulator/scheduler.h"
#include "sass/target/abi.h"

namespace cudarr::emulator {
namespace {

void allocate_blocks(Cluster& cluster) {
  const Launch& launch = cluster.launch;
  cluster.blocks.resize(launch.cluster_size.volume());
  for (unsigned rank = 0; Block& block : cluster.blocks) {
    block.rank = rank++;
    block.shared_memory.bytes.resize(launch.static_shared_size + launch.dynamic_shared_size);
    block.warps.resize((launch.block_size.volume() + kLanes - 1) / kLanes);
    for (unsigned index = 0; Warp& warp : block.warps) {
      warp.cluster = &cluster;
      warp.block = &block;
      warp.index = index++;
      cluster.warps.push_back(&warp);
      for (unsigned lane = 0; lane < kLanes; ++lane) {
        const Dim3 thread = warp.get_thread_index(lane);
        warp.thread_indexes[0][lane] = thread.x;
        warp.thread_indexes[1][lane] = thread.y;
        warp.thread_indexes[2][lane] = thread.z;
      }
    }
  }
}

uint64_t get_stack_end(const Launch& launch) { return launch.stack_range->first.value + launch.stack_range->size; }

void reset_warp(Warp& warp, bool resets_all) {
  const Cluster& cluster = *warp.cluster;
  RegisterFile& registers = warp.registers;
  if (resets_all) registers.reset();
  for (const sass::Slot slot : cluster.program.written_slots) {
    registers.unknown[slot] = LaneMask::all();
    registers.partially_known[slot] = {};
    std::memset(&registers.reasons[slot], static_cast<int>(UnknownReason::kUninitialized),
                sizeof registers.reasons[slot]);
  }
  warp.live = warp.active = LaneMask::first(cluster.launch.block_size.volume() - (warp.index * kLanes));
  warp.pc = cluster.program.code.entry.value;
  warp.lost = warp.collective_lanes = {};
  warp.groups.clear();
  std::fill_n(warp.convergence_barriers.begin(), cluster.program.convergence_barrier_count, sass::LaneRow());
  warp.unknown_convergence_barriers = {};
  warp.yield_count = 0;
  if (cluster.program.uses_resume_pc) warp.resume_pcs = {};
  warp.strong_loads = {};
  warp.barrier_result_reason = UnknownReason::kUninitialized;
  warp.doubtful_spaces = 0;
  warp.cluster_barrier = {};
  warp.warpgroup_arrival_count = 0;
  warp.local_memory.reset(get_stack_end(cluster.launch), UnknownReason::kUninitialized);
}

void reset_block(Block& block, bool resets_all) {
  block.shared_memory.reasons.assign(block.shared_memory.bytes.size(), UnknownReason::kUninitialized);
  for (const unsigned barrier_index : LaneMask{std::exchange(block.used_barriers, 0)})
    block.barriers[barrier_index] = {};
  block.live_warps = LaneMask::first(block.warps.size()).bits;
  for (Warp& warp : block.warps) reset_warp(warp, resets_all);
  initialize_tensor_memory(block.warps.front().cluster->program, block);
}

UnknownReason get_byte_reason(const MemoryImage& image, size_t offset) {
  return offset < image.reasons.size() ? image.reasons[offset] : UnknownReason::kNone;
}

void restore_warp(Warp& warp, const WarpState& state) {
  const Launch& launch = warp.cluster->launch;
  const size_t instruction_count = warp.cluster->program.code.instructions.size();
  warp.registers = state.registers;
  warp.live &= state.live_lanes;
  warp.active = {};
  for_each_distinct_value(
      warp.live,
      [&](unsigned lane) { return std::min<size_t>(state.next_instructions[lane].value, instruction_count); },
      [&](LaneMask lanes, uint32_t pc) { warp.groups.push_back({lanes, pc}); });
  std::ranges::sort(warp.groups, std::greater(), &SuspendedGroup::pc);
  for (sass::LaneRow& members : warp.convergence_barriers) members.fill(~0U);
  warp.unknown_convergence_barriers.fill(LaneMask::all());
  warp.cluster_barrier.unknown_lanes = warp.live;
  warp.local_memory.reset(get_stack_end(launch), UnknownReason::kUnavailableMemory);
  for (const unsigned lane : warp.live) {
    const MemoryImage& stack = state.local_memory[lane];
    const size_t size = std::min<size_t>(stack.bytes.size(), launch.stack_range->size),
                 offset = stack.bytes.size() - size;
    warp.local_memory.write(lane, get_stack_end(launch) - size, std::span(stack.bytes).last(size),
                            stack.reasons.size() == stack.bytes.size() ? stack.reasons.data() + offset : nullptr);
  }
}

void restore_block(Block& block, const BlockState& state) {
  MemoryImage& shared = block.shared_memory;
  for (size_t offset = 0; offset < std::min(shared.bytes.size(), state.shared_memory.bytes.size()); ++offset) {
    shared.bytes[offset] = state.shared_memory.bytes[offset];
    shared.reasons[offset] = get_byte_reason(state.shared_memory, offset);
  }
  for (Warp& warp : block.warps) {
    const LaneMask lanes = warp.live;
    if (warp.index < state.warps.size()) restore_warp(warp, state.warps[warp.index]);
    warp.exit(warp.index < state.warps.size() ? lanes & ~warp.live : lanes);
  }
}

}  // namespace

Result<BlockRunner> BlockRunner::create(const Program& program, const Launch& launch, GlobalMemory& memory,
                                        const RunOptions& options) {
  CUDARR_TRY(prepared, prepare_launch(program.get_decoded(), launch));
  BlockRunner runner(std::make_unique<Cluster>(program.get_decoded(), std::move(prepared), memory, options));
  allocate_blocks(*runner.cluster_);
  runner.start({});
  return runner;
}

BlockRunner::BlockRunner(std::unique_ptr<Cluster> cluster) : cluster_(std::move(cluster)) {}
BlockRunner::BlockRunner(BlockRunner&&) noexcept = default;
BlockRunner& BlockRunner::operator=(BlockRunner&&) noexcept = default;
BlockRunner::~BlockRunner() = default;

void BlockRunner::start(Dim3 block_index) {
  Cluster& cluster = *cluster_;
  const Dim3 size = cluster.launch.cluster_size;

  const bool resets_all = std::exchange(cluster.has_external_writes, false) || cluster.options.observer != nullptr;
  for (Block& block : cluster.blocks) {
    const Dim3 offset = size.to_coordinates(block.rank);
    block.index = {block_index.x - (block_index.x % size.x) + offset.x,
                   block_index.y - (block_index.y % size.y) + offset.y,
                   block_index.z - (block_index.z % size.z) + offset.z};
    reset_block(block, resets_all);
  }
  cluster.result = {};
  cluster.current_warp = cluster.timeout_count = cluster.poll_count = 0;
  cluster.remaining_quantum = std::max(cluster.options.quantum, 1U);
  cluster.missing_store_spaces = 0;
  if (std::exchange(cluster.memory_generation, cluster.memory.get_generation()) != cluster.memory.get_generation())
    cluster.page_cache = {};
}

void BlockRunner::start(Dim3 block_index, std::span<const BlockState* const> states) {
  start(block_index);
  cluster_->has_external_writes = true;
  for (Block& block : cluster_->blocks) {
    std::ranges::fill(block.shared_memory.reasons, UnknownReason::kUnavailableMemory);
    if (block.rank < states.size() && states[block.rank] != nullptr) {
      restore_block(block, *states[block.rank]);
      continue;
    }
    for (Warp& warp : block.warps) {
      warp.current_instruction = warp.pc;
      warp.lose(warp.live, LossCause::kUnknownOperand, UnknownReason::kUnavailableMemory);
    }
  }
}

RunStatus BlockRunner::run(uint64_t max_step_count) {
  const uint64_t step_count = cluster_->result.step_count;
  run_cluster(*cluster_, step_count + std::min(max_step_count, UINT64_MAX - step_count));
  return cluster_->result.status;
}

void BlockRunner::release_block_barriers() {
  for (Block& block : cluster_->blocks)
    for (unsigned index = 0; index < block.barriers.size(); ++index) block.wake(WaitKind::kBlockBarrier, index);
  cluster_->result.status = RunStatus::kRunning;
  cluster_->result.pending.clear();
}

const RunResult& BlockRunner::get_result() const { return cluster_->result; }

unsigned BlockRunner::get_block_rank(Dim3 block_index) const {
  const Dim3 size = cluster_->launch.cluster_size;
  return size.to_linear_index({block_index.x % size.x, block_index.y % size.y, block_index.z % size.z});
}

const RegisterFile& BlockRunner::get_registers(unsigned block_rank, unsigned warp_index) const {
  return cluster_->blocks.at(block_rank).warps.at(warp_index).registers;
}

MemoryImage BlockRunner::read_shared_memory(unsigned block_rank, AddressRange range) const {
  const DeviceAddress window = *cluster_->launch.shared_window + (uint64_t{block_rank} << kClusterRankShift);
  return read_generic_memory(cluster_->blocks.at(block_rank).warps[0], 0,
                             {window + get_shared_offset(range.first), range.size});
}

MemoryImage BlockRunner::read_local_memory(unsigned block_rank, unsigned warp_index, unsigned lane,
                                           AddressRange range) const {
  return read_generic_memory(cluster_->blocks.at(block_rank).warps.at(warp_index), lane,
                             {*cluster_->launch.local_window + range.first.value, range.size});
}

const Launch& BlockRunner::get_launch() const { return cluster_->launch; }

bool BlockRunner::is_polling() const { return cluster_->poll_count > 2 * kMaxBlockWarps; }

}  // namespace cudarr::emulator
