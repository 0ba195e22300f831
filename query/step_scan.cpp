#include "query/step_scan.h"

#include <algorithm>

#include "replayer/search.h"

namespace cudarr::sql {
namespace {

// No step has more rows: an instruction writes fewer than 2^11 registers, in 32 lanes.
constexpr unsigned kRowInStepBits = 16;
constexpr size_t kMaxWarpsPerBlock = 32;  // A block has no more.

// Keys are signed, so a range that crosses 2^63 or wraps has keys at both ends.
KeyRange to_key_range(AddressRange range) {
  const KeyRange keys{static_cast<int64_t>(range.start.value),
                      static_cast<int64_t>(range.start.value + std::max<uint64_t>(range.size, 1) - 1)};
  return keys.empty() ? KeyRange{} : keys;
}

// The part of [0, count) that lies in `keys`, without its end.
std::pair<uint64_t, uint64_t> clamp_key_range(KeyRange keys, uint64_t count) {
  if (keys.empty() || keys.high < 0) return {0, 0};
  return {std::min<uint64_t>(std::max<int64_t>(keys.low, 0), count),
          std::min(static_cast<uint64_t>(keys.high) + 1, count)};
}

}  // namespace

Result<> StepScan::start(const std::shared_ptr<OpenTrace>& opened, const Filter& filter) {
  if (opened != opened_) {
    cursor_ = {};
    decoded_.reset();
    opened_ = opened;
    trace = opened.get();
  }
  filter_ = &filter;
  by_instruction_ = filter.has(Pushdown::kInstruction) || filter.has(Pushdown::kSpace) || filter.has(Pushdown::kAccess);
  by_address_ = filter.has(Pushdown::kAddress) || filter.has(Pushdown::kAllocation);
  by_step_ = filter.has(Pushdown::kStep) || filter.has(Pushdown::kWarpStep);
  site.code = nullptr;
  row_in_step = row_count_ = position_ = chunk_end_ = warp_end_ = 0;
  warps_ = {};

  addresses_ = filter.get_bounding_range(Pushdown::kAddress);
  if (filter.has(Pushdown::kAllocation)) {
    CUDARR_TRY(lifetimes, trace->trace().get_allocations());
    const auto [first, end] = clamp_key_range(filter.get_bounding_range(Pushdown::kAllocation), lifetimes.size() + 1);
    if (first >= end || end == 1) return {};
    if (first + 1 == end)
      addresses_ =
          addresses_ & to_key_range({lifetimes[first - 1].allocation.address, lifetimes[first - 1].allocation.size});
  }
  return addresses_.empty() ? Result<>() : select_warps();
}

// A join calls this for each row of the other table, so it must not iterate over all warps.
Result<> StepScan::select_warps() {
  const Trace& source = trace->trace();
  const auto [first_step, end_step] =
      clamp_key_range(filter_->get_bounding_range(Pushdown::kStep), source.step_count());
  const auto [first_warp, end_warp] =
      clamp_key_range(filter_->get_bounding_range(Pushdown::kWarpId), source.warps().size());
  if (first_step >= end_step || first_warp >= end_warp) return {};
  if (first_warp + 1 == end_warp) {
    only_warp_ = WarpId(first_warp);
    warps_ = {&only_warp_, 1};
    return {};
  }
  std::span<const WarpId> selected = source.get_ordered_warps();
  if (filter_->has(Pushdown::kStep)) {
    CUDARR_TRY(first, source.get_step_position(StepIndex(first_step)));
    CUDARR_TRY(last, source.get_step_position(StepIndex(end_step - 1)));
    only_warp_ = first.warp;
    selected = {source.get_block_warps(first.warp).begin(), source.get_block_warps(last.warp).end()};
    if (first_step + 1 == end_step) selected = {&only_warp_, 1};
  }
  // Warps are in order of run, and then of launch, with unknown launches last.
  if (filter_->has(Pushdown::kLaunch) && source.warp(selected.front()).run == source.warp(selected.back()).run) {
    const auto [first, end] = clamp_key_range(filter_->get_bounding_range(Pushdown::kLaunch), UINT64_MAX);
    const auto launch_of = [&](WarpId id) { return source.warp(id).launch.value_or(LaunchId(UINT64_MAX)).value; };
    selected = {std::ranges::lower_bound(selected, first, {}, launch_of),
                std::ranges::lower_bound(selected, std::max(first, end), {}, launch_of)};
  }
  warps_ = selected;
  return {};
}

bool StepScan::matches(Pushdown level) {
  return std::ranges::all_of(filter_->conditions, [&](const Condition& condition) {
    return condition.pushdown != level || condition.matches(read_cell(condition.column));
  });
}

bool StepScan::matches_instruction(InstructionIndex index) {
  site.index = index;
  if (!by_instruction_) return true;
  std::optional<bool>& matched = instruction_matches_[index.value];
  if (!matched) matched = may_have_rows(site.instruction()) && matches(Pushdown::kInstruction);
  return *matched;
}

Result<bool> StepScan::matches_chunk(size_t index) {
  const Trace& source = trace->trace();
  if (filter_->has(Pushdown::kStep)) {
    CUDARR_TRY(first, source.get_step_number(get_step_position()));
    CUDARR_TRY(last, source.get_step_number({warp_id, WarpStep(chunk_end_ - 1)}));
    if (!filter_->overlaps(Pushdown::kStep, {*compute_key(first), *compute_key(last)})) return false;
  }
  // Testing one step is faster than searching a summary.
  if ((!by_instruction_ && !by_address_) || position_ + 1 == chunk_end_) return true;
  CUDARR_TRY(summaries, source.get_summaries(warp_id));
  const ChunkSummary& summary = summaries[index];
  const auto is_requested = [&](const ChunkSummary::AccessedRange& accessed) {
    const KeyRange keys = to_key_range(accessed.range) & addresses_;
    return !keys.empty() && filter_->overlaps(Pushdown::kAddress, keys);
  };
  if (by_address_ && std::ranges::none_of(summary.accessed_ranges, is_requested)) return false;
  return std::ranges::any_of(summary.instructions, [this](InstructionIndex each) { return matches_instruction(each); });
}

// Numbers rise along a warp, so those in a range are those of consecutive steps.
Result<> StepScan::narrow_by_step_index(KeyRange numbers) {
  const auto first_from = [&](uint64_t target_index) {
    return find_partition_step(WarpStep(position_), WarpStep(warp_end_), [&](WarpStep step) {
      return trace->trace().get_step_number({warp_id, step}).transform([&](StepIndex found) {
        return found.value < target_index;
      });
    });
  };
  const auto [first, end] = clamp_key_range(numbers, trace->trace().step_count());
  CUDARR_TRY(from, first_from(first));
  position_ = from.value;
  CUDARR_TRY(to, first_from(end));
  warp_end_ = to.value;
  return {};
}

Result<bool> StepScan::enter_warp(WarpId id) {
  warp_id = id;
  warp_ = &trace->trace().warp(id);
  position_ = warp_end_ = 0;
  if (!filter_->matches(Pushdown::kWarpId, id) || !matches(Pushdown::kLaunch) || !matches(Pushdown::kWarp))
    return false;
  if (site.code == nullptr || site.code_id != warp().code) {
    CUDARR_TRY(code, trace->trace().get_code(warp().code));
    site = {warp().code, code};
    if (by_instruction_) instruction_matches_.assign(code->instructions.size(), std::nullopt);
    // Where there are few warps, it is faster to test only the instructions that they ran.
    any_instruction_matches_ = !by_instruction_ || warps_.size() <= kMaxWarpsPerBlock;
    for (InstructionIndex index; !any_instruction_matches_ && index.value < code->instructions.size();
         index = index + 1)
      any_instruction_matches_ = matches_instruction(index);
  }
  if (!any_instruction_matches_ || !begin_warp()) return false;
  // Not in a join, which may come back to this warp for each row.
  if (warps_.size() > kMaxWarpsPerBlock) trace->trim_caches();
  fault_step_.reset();
  std::tie(position_, warp_end_) =
      clamp_key_range(filter_->get_bounding_range(Pushdown::kWarpStep), trace->trace().step_count(id));
  if (filter_->has(Pushdown::kStep)) CUDARR_CHECK(narrow_by_step_index(filter_->get_bounding_range(Pushdown::kStep)));
  return position_ < warp_end_;
}

// Advances from position_ to the first chunk that may have rows, and decodes it.
Result<bool> StepScan::load_next_chunk() {
  const Trace& source = trace->trace();
  while (position_ < warp_end_ || !warps_.empty()) {
    if (trace->is_interrupted()) return fail("{}", kInterruptedMessage);
    if (position_ >= warp_end_) {
      CUDARR_TRY(entered, enter_warp(warps_.front()));
      warps_ = warps_.subspan(1);
      if (!entered) continue;
    }
    const size_t index = source.find_chunk_index(get_step_position());
    const bool last = index + 1 == source.chunk_count(warp_id);
    chunk_end_ = last ? warp_end_ : std::min(warp_end_, source.get_chunk_start(warp_id, index + 1).value);
    CUDARR_TRY(matched, matches_chunk(index));
    if (!matched) {
      position_ = chunk_end_;
      continue;
    }
    if (const StepPosition first{warp_id, source.get_chunk_start(warp_id, index)}; decoded_ != first) {
      decoded_.reset();
      CUDARR_CHECK(source.read_control_flow(warp_id, index, steps_));
      decoded_ = first;
      chunk_first_ = first.step.value;
    }
    return true;
  }
  chunk_end_ = 0;
  return false;
}

bool StepScan::matches_step() {
  return filter_->matches(Pushdown::kWarpStep, position_) &&
         (!filter_->has(Pushdown::kStep) || filter_->matches(Pushdown::kStep, get_step_index()));
}

Result<bool> StepScan::next() {
  if (++row_in_step < row_count_) return true;
  row_in_step = 0;
  if (std::exchange(row_count_, 0) != 0) ++position_;
  for (;; ++position_) {
    if (position_ >= chunk_end_) {
      CUDARR_TRY(more, load_next_chunk());
      if (!more) return false;
    }
    if (only_accesses && (*site.code)[step().instruction].accesses.empty()) continue;
    step_index_.reset();
    at_step_ = nullptr;
    if (!matches_instruction(step().instruction) || (by_step_ && !matches_step())) continue;
    CUDARR_TRY(rows, count_rows());
    row_count_ = rows;
    if (row_count_ != 0) return true;
  }
}

Result<uint64_t> StepScan::get_row_id() {
  CUDARR_TRY(step_number, get_step_index());
  return (step_number.value << kRowInStepBits) + get_row_id_in_step();
}

double StepScan::get_progress() const {
  const size_t all = trace->trace().warps().size();
  if (all == 0) return 1;
  const double rest_of_warp = position_ < warp_end_ ? static_cast<double>(warp_end_ - position_) / warp_end_ : 0;
  return 1 - ((warps_.size() + rest_of_warp) / all);
}

Result<StepIndex> StepScan::get_step_index() {
  if (!step_index_) {
    CUDARR_TRY(found, trace->trace().get_step_number(get_step_position()));
    step_index_ = found;
  }
  return *step_index_;
}

Result<const Cursor*> StepScan::move_cursor() {
  CUDARR_TRY(moved, cursor_.seek(trace->trace(), get_step_position()));
  return at_step_ = moved;
}

Result<std::optional<Step>> StepScan::find_next_step() {
  const StepPosition next{warp_id, WarpStep(position_ + 1)};
  if (const size_t index = next.step.value - chunk_first_; index < steps_.size()) return steps_[index];
  if (next.step.value == trace->trace().step_count(warp_id)) return std::nullopt;
  CUDARR_TRY(chunk, trace->trace().get_chunk(warp_id, trace->trace().find_chunk_index(next)));
  if (chunk->after_gap) return std::nullopt;
  return chunk->steps.front();
}

Result<std::strong_ordering> StepScan::compare_with_fault() {
  if (!fault_step_) {
    CUDARR_TRY(found, trace->find_fault_step(warp_id));
    fault_step_ = found;
  }
  return *fault_step_ ? position_ <=> (*fault_step_)->value : std::strong_ordering::less;
}

}  // namespace cudarr::sql
