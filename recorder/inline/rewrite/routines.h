// The parts of a traced copy that acquire a log page for a warp. See log_format.h.
#pragma once

#include "recorder/inline/rewrite/assembler.h"
#include "recorder/inline/rewrite/plan.h"
#include "recorder/inline/rewrite/rewriter.h"

namespace cudarr {

class Routines {
 public:
  Routines(Assembler& out, const Plan& plan, const CopyOptions& options);

  // Where every warp starts, with all registers free. Falls through for a block that is not to be traced.
  void emit_prologue(Label traced);
  // Runs when the segment's record did not fit, and goes to `retry` with a cursor from which it will.
  void emit_stub(Segment& segment, Register predicate, Label retry);
  // What stubs call in order to change to a new page of the pool. Preserves all the program's registers.
  void emit_page_routine();
  // Copies the warp's ring to a page of the pool, and continues at `resume`.
  void call_snapshot(Label resume);
  std::pair<Position, Position> emit_snapshot_routine();  // Returns the range in which the cursor is saved.

  // Stores the cursor in a field of its page's header, and leaves that value in `temporary`.
  void store_cursor(size_t field, Register temporary, const std::optional<Guard>& guard = {});
  // Sets `predicate` in the lanes that log to the pool and, if given, pass `guard`.
  void test_pool(Register predicate, Register temporary, const std::optional<Guard>& guard = {});

 private:
  void load_cursor(DeviceAddress address);
  sm90::Global make_cursor_operand(size_t offset, sm90::Source lane = sm90::kZero) const;
  void branch_if(Label label, Register a, sm90::Comparison comparison, sm90::Input b);

  void load_streamed_launch();
  void load_block_number();
  void filter_blocks(Label rejected);
  void acquire_page(Label refused);
  void acquire_ring();
  void write_header(bool first_page);
  void call(Label routine, Label resume);
  void emit_routine_entry(Label routine);
  void emit_routine_exit();
  void copy_from_ring(uint32_t first, uint32_t end);

  Assembler& out_;
  const CopyOptions& options_;
  Register cursor_;
  Register a_, b_, c_, d_, e_;  // In the page routine a_ holds the return offset throughout.
  Label page_routine_, snapshot_routine_;
};

}  // namespace cudarr
