#include "emulator/grid.h"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <thread>

#include "emulator/constant_banks.h"

namespace cudarr::emulator {
namespace {

constexpr uint64_t kSliceStepCount = 2048, kBatchStepCount = 16384;

class GridRunner {
 public:
  GridRunner(const Program& program, const Launch& launch, GlobalMemory& memory, const GridOptions& options)
      : program_(program),
        launch_(launch),
        memory_(memory),
        options_(options),
        grid_size_{launch.grid_size.x / launch.cluster_size.x, launch.grid_size.y / launch.cluster_size.y,
                   launch.grid_size.z / launch.cluster_size.z},
        cluster_warp_count_(launch.cluster_size.volume() * ((launch.block_size.volume() + kLanes - 1) / kLanes)) {}

  uint64_t get_cluster_count() const { return grid_size_.volume(); }

  // Runs clusters until none is left. A thread keeps several only while all that it has are polling.
  void run_thread() {
    std::vector<Resident> residents;
    std::vector<BlockRunner> idle_runners;
    Totals totals;
    Batch batch;
    uint64_t last_progress = 0, polling_step_count = 0;
    bool is_blocked = true;
    while (true) {
      if (is_ended_) std::erase_if(residents, [&](const Resident& resident) { return !may_fail_first(resident); });
      if ((is_blocked || residents.empty()) && !start_cluster(residents, idle_runners, batch)) {
        if (residents.empty()) break;
        std::this_thread::yield();
      }
      is_blocked = true;
      for (size_t index = 0; index < residents.size();) {
        BlockRunner& runner = residents[index].runner;
        const uint64_t first_step = runner.get_result().step_count;
        const bool is_finished = runner.run(kSliceStepCount) != RunStatus::kRunning;
        const uint64_t step_count = runner.get_result().step_count - first_step;
        totals.step_count += step_count;
        polling_step_count += step_count;
        if (is_finished || !runner.is_polling()) {
          is_blocked = false;
          if (polling_thread_count_.load(std::memory_order_relaxed) != 0) ++progress_count_;
          polling_step_count = 0;
        }
        if (!is_finished) {
          ++index;
          continue;
        }
        finish_cluster(residents[index], runner.get_result().status, totals);
        batch.cluster_step_count = runner.get_result().step_count;
        idle_runners.push_back(std::move(runner));
        residents.erase(residents.begin() + index);
      }
      if (std::exchange(totals.is_polling, is_blocked) != is_blocked) {
        polling_thread_count_ += is_blocked ? 1 : -1;
        has_polled_ = true;
      }

      // The step limit also applies to all the polling since any cluster of the grid did something else.
      if (std::exchange(last_progress, progress_count_.load()) != progress_count_) polling_step_count = 0;
      if (polling_step_count > options_.run.max_step_count)
        finish_cluster(residents.front(), RunStatus::kStepLimit, totals);
      if (totals.step_count >= kReportStepCount) report_totals(totals);
    }
    report_totals(totals);
  }

  GridResult take_result() { return std::move(result_); }

 private:
  static constexpr uint64_t kReportStepCount = 1 << 20;

  struct Resident {
    BlockRunner runner;
    Dim3 block_index;
  };

  // Consecutive clusters that one thread has claimed. Short ones share pages, so threads would contend for those.
  struct Batch {
    uint64_t next = 0, end = 0;
    uint64_t cluster_step_count = kBatchStepCount;  // Of the thread's last cluster.
  };

  // What one thread has not yet added to `result_`.
  struct Totals {
    uint64_t step_count = 0, completed_block_count = 0, finished_block_count = 0;
    bool is_polling = false;
  };

  // Once the run has ended, a lower cluster goes on unless it waits for others, so that the lowest failure is reported.
  bool may_fail_first(const Resident& resident) const {
    return launch_.grid_size.to_linear_index(resident.block_index) < end_index_ && !resident.runner.is_polling();
  }

  // Requires `mutex_`.
  void end_run(uint64_t block_index) {
    end_index_ = std::min(end_index_.load(), block_index);
    is_ended_ = true;
  }

  bool start_cluster(std::vector<Resident>& residents, std::vector<BlockRunner>& idle_runners, Batch& batch) {
    if (idle_runners.empty() && !residents.empty() && allocated_warp_count_ >= options_.max_resident_warp_count)
      return false;
    if (batch.next == batch.end) {
      if (is_ended_ || next_cluster_ >= get_cluster_count()) return false;
      const uint64_t size = has_polled_ ? 1 : std::max<uint64_t>(kBatchStepCount / (batch.cluster_step_count + 1), 1);
      batch.next = next_cluster_.fetch_add(size);
      batch.end = batch.next + size;
    }
    if (batch.next >= get_cluster_count()) return false;
    const Dim3 cluster = grid_size_.to_coordinates(batch.next++), size = launch_.cluster_size;
    const Dim3 block_index = {cluster.x * size.x, cluster.y * size.y, cluster.z * size.z};
    if (launch_.grid_size.to_linear_index(block_index) >= end_index_) return false;
    if (idle_runners.empty()) {
      allocated_warp_count_ += cluster_warp_count_;
      idle_runners.push_back(*BlockRunner::create(program_, launch_, memory_, options_.run));
    }
    residents.push_back({std::move(idle_runners.back()), block_index});
    idle_runners.pop_back();
    residents.back().runner.start(block_index);
    return true;
  }

  void finish_cluster(const Resident& resident, RunStatus status, Totals& totals) {
    const RunResult& run = resident.runner.get_result();
    const bool is_failed = status != RunStatus::kCompleted || !run.faults.empty();
    totals.finished_block_count += launch_.cluster_size.volume();
    if (status == RunStatus::kCompleted) totals.completed_block_count += launch_.cluster_size.volume();
    if (!is_failed && run.output.empty()) return;

    const std::scoped_lock lock(mutex_);
    if (result_.output.size() < GridResult::kMaxOutputBytes) result_.output += run.output;
    if (!is_failed) return;
    const auto ends_run = [](const BlockResult& block) { return block.result.status > RunStatus::kIncomplete; };
    const auto get_index = [&](const BlockResult& block) {
      return launch_.grid_size.to_linear_index(block.block_index);
    };
    std::vector<BlockResult>& blocks = result_.failed_blocks;
    BlockResult block = {resident.block_index, run};
    block.result.status = status;
    if (ends_run(block)) end_run(get_index(block));
    const auto position = std::ranges::upper_bound(blocks, get_index(block), {}, get_index);
    blocks.insert(position, std::move(block));
    const auto fatal = std::ranges::find_if(blocks, ends_run);
    if (fatal != blocks.end())
      result_.status = fatal->result.status;
    else if (status == RunStatus::kIncomplete && result_.status == RunStatus::kCompleted)
      result_.status = status;
    if (blocks.size() > GridResult::kMaxBlockResultCount)
      blocks.erase(blocks.end() - (fatal == blocks.end() - 1 ? 2 : 1));
  }

  void report_totals(Totals& totals) {
    const std::scoped_lock lock(mutex_);
    result_.step_count += std::exchange(totals.step_count, 0);
    result_.completed_block_count += std::exchange(totals.completed_block_count, 0);
    finished_block_count_ += std::exchange(totals.finished_block_count, 0);
    if (!options_.report_progress || end_index_ == 0 || options_.report_progress(finished_block_count_)) return;
    if (!is_ended_) result_.status = RunStatus::kStopped;
    end_run(0);
  }

  const Program& program_;
  const Launch& launch_;
  GlobalMemory& memory_;
  const GridOptions& options_;
  const Dim3 grid_size_;  // In clusters.
  const uint64_t cluster_warp_count_;

  std::atomic<bool> is_ended_ = false, has_polled_ = false;
  std::atomic<uint64_t> end_index_ = UINT64_MAX;  // The linear index of the lowest block that ended the run.
  std::atomic<int> polling_thread_count_ = 0;
  std::atomic<uint64_t> progress_count_ = 0;  // Slices that did not only poll, counted while some thread polls.
  std::atomic<uint64_t> allocated_warp_count_ = 0;
  alignas(64) std::atomic<uint64_t> next_cluster_ = 0;

  alignas(64) std::mutex mutex_;  // Guards the rest.
  GridResult result_;
  uint64_t finished_block_count_ = 0;
};

}  // namespace

Result<GridResult> run_grid(const Program& program, const Launch& launch, GlobalMemory& memory,
                            const GridOptions& options) {
  CUDARR_CHECK(prepare_launch(program.get_decoded(), launch));
  GridRunner runner(program, launch, memory, options);
  const unsigned thread_count = options.thread_count != 0 ? options.thread_count : std::thread::hardware_concurrency();
  {
    std::vector<std::jthread> threads;
    for (unsigned index = 1; index < std::min<uint64_t>(thread_count, runner.get_cluster_count()); ++index)
      threads.emplace_back([&runner] { runner.run_thread(); });
    runner.run_thread();
  }
  return runner.take_result();
}

}  // namespace cudarr::emulator
