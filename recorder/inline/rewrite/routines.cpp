#include "recorder/inline/rewrite/routines.h"

#include <algorithm>

namespace cudarr {

using namespace sm90;

namespace {

constexpr Register kTest = {RegisterKind::kPredicate, 0};
constexpr Guard kIfSet = {kTest, false}, kIfClear = {kTest, true};
constexpr uint32_t kSavedPredicates = spill_slot::kRoutine + 20;

}  // namespace

Routines::Routines(Assembler& out, const Plan& plan, const CopyOptions& options)
    : out_(out),
      options_(options),
      cursor_(plan.cursor),
      a_(plan.routine[0]),
      b_(plan.routine[1]),
      c_(plan.routine[2]),
      d_(plan.routine[3]),
      e_(plan.routine[4]),
      page_routine_(out.new_label()),
      snapshot_routine_(out.new_label()) {}

void Routines::load_cursor(DeviceAddress address) {
  out_.emit(uniform_move(cursor_, low_half(address)));
  out_.emit(uniform_move(cursor_ + 1, high_half(address)));
}

Global Routines::make_cursor_operand(size_t offset, Source lane) const {
  return {cursor_, lane, static_cast<int32_t>(offset)};
}

void Routines::branch_if(Label label, Register a, Comparison comparison, Input b) {
  out_.emit(compare(kTest, a, comparison, b));
  out_.branch(label, kIfSet);
}

void Routines::store_cursor(size_t field, Register temporary, const std::optional<Guard>& guard) {
  // The distance to the page's last byte is both the value and the offset to the header.
  const uint32_t last = options_.memory.page_size - 1;
  out_.emit(move(temporary, last));
  out_.emit(logic(temporary, temporary, cursor_, kZero, kA & ~kB));
  out_.emit(store_global(make_cursor_operand(field - last, temporary), temporary, 1, Scope::kSystem).only_if(guard));
}

void Routines::test_pool(Register predicate, Register temporary, const std::optional<Guard>& guard) {
  out_.emit(move(temporary, high_half(options_.memory.pool)));
  out_.emit(compare(predicate, temporary, Comparison::kEqual, cursor_ + 1, guard));
}

// Loads into b_. The word changes only between launches, so the load may hit the cache.
void Routines::load_streamed_launch() {
  load_cursor(options_.memory.get_streamed_launch_address(options_.number));
  out_.emit(load_global(b_, make_cursor_operand(0)));
}

// Loads into c_.
void Routines::load_block_number() {
  out_.emit(read_special(c_, Special::kBlockZ));
  out_.emit(read_special(d_, Special::kBlockY));
  out_.emit(read_constant(b_, Constant::kGridSizeY));
  out_.emit(multiply_add(c_, c_, b_, d_));
  out_.emit(read_special(d_, Special::kBlockX));
  out_.emit(read_constant(b_, Constant::kGridSizeX));
  out_.emit(multiply_add(c_, c_, b_, d_));
}

// Leaves the block's number in c_. Past 2^32 blocks it may let too many through, which the recorder then drops.
void Routines::filter_blocks(Label rejected) {
  load_block_number();
  const Selection& selection = *options_.streamed_blocks;
  if (selection.has_all_blocks()) return;
  const Label accepted = out_.new_label();
  for (const SelectedRange& range : selection.blocks) {
    out_.emit(add(d_, c_, static_cast<uint32_t>(-range.first)));
    branch_if(accepted, d_, Comparison::kLessOrEqual, std::min<uint64_t>(range.last - range.first, ~0U));
  }
  for (const Dim3& coordinates : selection.block_coordinates) {
    out_.emit(read_special(b_, Special::kBlockX));
    out_.emit(read_special(d_, Special::kBlockY));
    out_.emit(read_special(e_, Special::kBlockZ));
    out_.emit(compare(kTest, b_, Comparison::kEqual, coordinates.x));
    out_.emit(compare(kTest, d_, Comparison::kEqual, coordinates.y, kIfSet));
    out_.emit(compare(kTest, e_, Comparison::kEqual, coordinates.z, kIfSet));
    out_.branch(accepted, kIfSet);
  }
  out_.branch(rejected);
  out_.bind(accepted);
}

// Given the block's number in c_, points the cursor at the start of a page of the pool. Preserves a_ and e_.
void Routines::acquire_page(Label refused) {
  const LogMemory& memory = options_.memory;
  load_cursor(memory.pool);
  out_.emit(
      load_global(b_, make_cursor_operand(offsetof(PoolControl, block_limit) + (4 * options_.number)), Scope::kSystem));
  out_.emit(to_uniform(cursor_, b_));  // The recorder may be changing it, and all lanes must take the same branch.
  branch_if(refused, c_, Comparison::kGreaterOrEqual, cursor_);

  // The lowest active lane takes the ticket.
  out_.emit(vote(b_, std::nullopt));
  out_.emit(read_special(c_, Special::kLowerLanes));
  out_.emit(test_bits(kTest, b_, c_, kZero, kA & kB));
  out_.emit(move(b_, 1));
  out_.emit(move(c_, 0));
  load_cursor(memory.control + offsetof(DeviceControl, tickets));
  out_.emit(atomic_add(c_, make_cursor_operand(0), b_).only_if(kIfClear));
  out_.emit(or_of_lanes(cursor_, c_));
  out_.emit(add(c_, b_, cursor_));
  load_cursor(memory.pool);
  out_.emit(logic(d_, c_, PoolControl::kGrantCount - 1, kZero, kA & kB));
  out_.emit(multiply_add(d_, d_, 4, kZero));

  const Label poll = out_.new_label();
  out_.bind(poll);
  out_.emit(store_global(make_cursor_operand(offsetof(PoolControl, latest_ticket)), c_, 1, Scope::kSystem));
  out_.emit(load_global(b_, make_cursor_operand(offsetof(PoolControl, page_grants), d_), Scope::kSystem));
  out_.emit(test_bits(kTest, b_, 0xffff, c_, (kA ^ kC) & kB));
  out_.branch(poll, kIfSet);
  out_.emit(shift_right(b_, b_, 16));
  branch_if(refused, b_, Comparison::kEqual, 0);

  out_.emit(move(c_, low_half(memory.pool)));
  out_.emit(multiply_add(d_, b_, memory.page_size, c_));
  load_streamed_launch();
  out_.emit(uniform_move(cursor_ + 1, high_half(memory.pool)));
  out_.emit(to_uniform(cursor_, d_));
  out_.emit(store_global(make_cursor_operand(offsetof(PageHeader, launch)), b_));
  // The header has the sizes and the windows in the order of the constant bank.
  constexpr size_t kCopied = offsetof(PageHeader, saved_cursor) - offsetof(PageHeader, block_size);
  static_assert(kCopied == static_cast<size_t>(Constant::kLocalWindow) + 8);
  for (unsigned offset = 0; offset < kCopied; offset += 4) {
    const Register word = offset % 8 == 0 ? c_ : d_;
    out_.emit(read_constant(word, Constant::kBlockSizeX, offset));
    out_.emit(store_global(make_cursor_operand(offsetof(PageHeader, block_size) + offset), word));
  }
}

// Points the cursor at the start of this warp slot's ring. Preserves a_ and e_.
void Routines::acquire_ring() {
  const LogMemory& memory = options_.memory;
  out_.emit(read_special(b_, Special::kSm));
  out_.emit(read_special(c_, Special::kVirtualId));
  out_.emit(move(d_, low_half(memory.rings)));
  out_.emit(shift_right(c_, c_, 8));
  out_.emit(multiply_add(d_, b_, kWarpSlotCount * memory.page_size, d_));
  out_.emit(logic(c_, c_, kWarpSlotCount - 1, kZero, kA & kB));
  out_.emit(multiply_add(d_, c_, memory.page_size, d_));
  out_.emit(uniform_move(cursor_ + 1, high_half(memory.rings)));
  out_.emit(to_uniform(cursor_, d_));
}

// With the cursor at a page's start. Where a_ is not needed, pairs of words go out in one store.
void Routines::write_header(bool first_page) {
  const auto store_pair = [&](size_t offset, Op (*first)(Register), const auto& second) {
    const Register low = first_page ? a_ : c_;
    out_.emit(first(low));
    out_.emit(second(b_));
    out_.emit(store_global(make_cursor_operand(offset), low, first_page ? 2 : 1));
    if (!first_page) out_.emit(store_global(make_cursor_operand(offset + 4), b_));
  };
  store_pair(
      offsetof(PageHeader, grid), [](Register to) { return read_constant(to, Constant::kGridId); },
      [](Register to) { return read_special(to, Special::kPackedThread); });
  store_pair(
      offsetof(PageHeader, block_x), [](Register to) { return read_special(to, Special::kBlockX); },
      [](Register to) { return read_special(to, Special::kBlockY); });
  store_pair(
      offsetof(PageHeader, block_z), [](Register to) { return read_special(to, Special::kBlockZ); },
      [&](Register to) { return move(to, (2 * options_.number) + (first_page ? 1 : 0)); });
  out_.emit(store_global(make_cursor_operand(offsetof(PageHeader, exit)), kZero, 2));
  if (first_page) out_.emit(read_clock(a_));
  out_.emit(store_global(make_cursor_operand(offsetof(PageHeader, started)), first_page ? Source(a_) : kZero, 2));
}

void Routines::emit_prologue(Label traced) {
  const Label ring = out_.new_label(), header = out_.new_label();
  const Label untraced = out_.new_label();
  const Label not_streamed = options_.trace_all ? ring : untraced;
  if (!options_.watching) {
    load_streamed_launch();
    branch_if(not_streamed, b_, Comparison::kEqual, 0);
    filter_blocks(not_streamed);
    acquire_page(ring);
    out_.branch(header);
  }
  out_.bind(ring);
  acquire_ring();
  out_.bind(header);
  write_header(true);
  out_.emit(uniform_add(cursor_, cursor_, kSlack));
  out_.branch(traced);
  out_.bind(untraced);
}

void Routines::emit_stub(Segment& segment, Register predicate, Label retry) {
  const Label pool = out_.new_label();
  segment.stub_begin = out_.position();
  out_.emit(uniform_add(cursor_, cursor_, -segment.size));
  store_cursor(offsetof(PageHeader, full), segment.temporary);
  test_pool(predicate, segment.temporary);
  out_.branch(pool, Guard{predicate});
  out_.emit(uniform_add(cursor_, cursor_, -options_.memory.capacity()));
  out_.branch(retry);

  out_.bind(pool);
  segment.stub_call = out_.position();
  out_.emit(store_local(spill_slot::kRoutine, a_));
  call(page_routine_, retry);
  segment.stub_end = out_.position();
}

// The program's value of a_ must have been saved.
void Routines::call(Label routine, Label resume) {
  const Label return_label = out_.new_label();
  out_.emit(move(a_, 0));
  out_.add_fixup(Field::kFromStart, {return_label});
  if (routine == snapshot_routine_) out_.emit(store_local(spill_slot::kReturnOffset, a_));
  out_.branch(routine);
  out_.bind(return_label);
  out_.emit(load_local(a_, spill_slot::kRoutine));
  out_.emit(load_local(b_, spill_slot::kRoutine + 4));
  out_.branch(resume);
}

void Routines::emit_routine_entry(Label routine) {
  out_.bind(routine);
  uint32_t spill_offset = spill_slot::kRoutine;
  for (const Register reg : {b_, c_, d_, e_}) out_.emit(store_local(spill_offset += 4, reg));
  out_.emit(save_predicates(b_));
  out_.emit(store_local(kSavedPredicates, b_));
}

void Routines::emit_routine_exit() {
  out_.emit(load_local(b_, kSavedPredicates));
  out_.emit(restore_predicates(b_));
  uint32_t spill_offset = spill_slot::kRoutine + 4;
  for (const Register reg : {c_, d_, e_}) out_.emit(load_local(reg, spill_offset += 4));
  out_.emit(move(b_, 0));
  out_.wait_until_idle();
  out_.emit(branch_to_offset(a_));
  out_.add_fixup(Field::kRelative, {Assembler::kStart});
}

void Routines::emit_page_routine() {
  const uint32_t last = options_.memory.page_size - 1;
  emit_routine_entry(page_routine_);
  out_.emit(move(e_, last));
  out_.emit(logic(e_, e_, cursor_, kZero, kA & kB));
  out_.emit(fence_system());
  store_cursor(offsetof(PageHeader, final_cursor), b_);

  const Label ring = out_.new_label(), header = out_.new_label();
  load_block_number();
  acquire_page(ring);
  out_.branch(header);
  out_.bind(ring);
  acquire_ring();
  out_.bind(header);
  write_header(false);
  // The cursor continues in the new page as it would have in a ring.
  out_.emit(add(e_, e_, cursor_));
  out_.emit(add(e_, e_, -options_.memory.capacity()));
  out_.emit(to_uniform(cursor_, e_));
  emit_routine_exit();
}

void Routines::call_snapshot(Label resume) {
  out_.emit(store_local(spill_slot::kRoutine, a_));
  call(snapshot_routine_, resume);
}

// From the ring that e_ points into, to the page at the cursor. Any number of lanes may be active, so each copies all.
void Routines::copy_from_ring(uint32_t first, uint32_t end) {
  const Label loop = out_.new_label();
  out_.emit(move(b_, high_half(options_.memory.rings)));
  out_.emit(move(d_, first));
  out_.bind(loop);
  out_.emit(logic(a_, e_, -options_.memory.page_size, d_, (kA & kB) | kC));
  out_.emit(load_global(c_, {a_, kZero}));
  out_.emit(store_global(make_cursor_operand(0, d_), c_));
  out_.emit(add(d_, d_, 4));
  branch_if(loop, d_, Comparison::kLess, end);
}

std::pair<Position, Position> Routines::emit_snapshot_routine() {
  const uint32_t last = options_.memory.page_size - 1;
  const Label done = out_.new_label();
  emit_routine_entry(snapshot_routine_);
  store_cursor(offsetof(PageHeader, saved_cursor), b_);
  out_.emit(store_global(make_cursor_operand(offsetof(PageHeader, return_offset) - last, b_), a_));
  const Position range_begin = out_.position();
  out_.emit(move(e_, cursor_));
  load_streamed_launch();
  branch_if(done, b_, Comparison::kEqual, 0);
  out_.emit(move(c_, 0));
  acquire_page(done);
  copy_from_ring(0, offsetof(PageHeader, final_cursor));
  copy_from_ring(kRowBytes, options_.memory.page_size);
  out_.emit(logic(c_, e_, last, kZero, ~kA & kB));
  out_.emit(fence_system());
  out_.emit(store_global(make_cursor_operand(offsetof(PageHeader, final_cursor)), c_, 1, Scope::kSystem));

  out_.bind(done);
  out_.emit(uniform_move(cursor_ + 1, high_half(options_.memory.rings)));
  out_.emit(to_uniform(cursor_, e_));
  out_.emit(load_local(a_, spill_slot::kReturnOffset));
  emit_routine_exit();
  return {range_begin, out_.position()};
}

}  // namespace cudarr
