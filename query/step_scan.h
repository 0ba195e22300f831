// Iterates over the steps that match a filter, warp by warp and a chunk at a time, so memory does not grow with them.
//
// Warps are skipped by their index entries, and chunks by their summaries. Only a chunk's instructions and masks are
// decoded; its values and the registers are computed when a column requests the cursor.
#pragma once

#include "query/open_trace.h"
#include "query/table.h"

namespace cudarr::sql {

class StepScan : public Scan {
 public:
  Result<> start(const std::shared_ptr<OpenTrace>& opened, const Filter& filter) override;
  Result<bool> next() override;
  Result<uint64_t> get_row_id() override;
  double get_progress() const override;

  // The row: a step, and which of its rows.
  OpenTrace* trace = nullptr;
  WarpId warp_id;
  InstructionRef site;
  size_t row_in_step = 0;

  const Warp& warp() const { return *warp_; }
  const Step& step() const { return steps_[position_ - chunk_first_]; }
  StepPosition get_step_position() const { return {warp_id, WarpStep(position_)}; }
  Result<StepIndex> get_step_index();
  Result<const Cursor*> cursor() { return at_step_ != nullptr ? at_step_ : move_cursor(); }
  Result<std::optional<Step>> find_next_step();  // In the warp.
  // Compares this step with the one at which the warp faulted; `less` if it did not.
  Result<std::strong_ordering> compare_with_fault();

 protected:
  bool only_accesses = false;  // Steps that access no memory have no rows, and are skipped early.

  const Filter& filter() const { return *filter_; }
  bool matches(Pushdown level);
  std::optional<KeyRange> get_requested_addresses() const {
    return by_address_ ? std::optional(addresses_) : std::nullopt;
  }

  virtual bool begin_warp() { return true; }                         // False if the warp can have no rows.
  virtual Result<size_t> count_rows() = 0;                           // Of the step that has just been reached.
  virtual size_t get_row_id_in_step() const { return row_in_step; }  // The same whatever the filter.
  virtual bool may_have_rows(const Instruction&) { return true; }    // Called only if the filter has such conditions.

 private:
  Result<> select_warps();
  Result<const Cursor*> move_cursor();
  bool matches_instruction(InstructionIndex index);
  Result<bool> matches_chunk(size_t index);
  Result<> narrow_by_step_index(KeyRange numbers);
  Result<bool> enter_warp(WarpId id);
  Result<bool> load_next_chunk();
  bool matches_step();

  std::shared_ptr<OpenTrace> opened_;
  const Filter* filter_ = nullptr;
  bool by_instruction_ = false, by_address_ = false, by_step_ = false;
  KeyRange addresses_;             // Narrowed to the allocation, if the filter names one.
  std::span<const WarpId> warps_;  // The remaining warps.
  WarpId only_warp_;
  const Warp* warp_ = nullptr;

  uint64_t position_ = 0, chunk_end_ = 0, warp_end_ = 0;  // In the warp's steps.
  size_t row_count_ = 0;
  std::optional<StepIndex> step_index_;
  const Cursor* at_step_ = nullptr;  // Once cursor_ has been moved to this step.
  std::optional<std::optional<WarpStep>> fault_step_;

  std::optional<StepPosition> decoded_;  // The first step in steps_.
  uint64_t chunk_first_ = 0;
  std::vector<Step> steps_;
  std::vector<std::optional<bool>> instruction_matches_;  // For each instruction of site.code.
  bool any_instruction_matches_ = true;
  LazyCursor cursor_;
};

}  // namespace cudarr::sql
