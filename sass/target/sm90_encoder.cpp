// An instruction is 128 bits: opcode 0-11, guard 12-15, destination 16-23, first source 24-31, second source or an
// immediate from 32, third source 64-71, and scheduling control from 105. Each constant here was read off compiled
// code, and the tests read every builder back through nvdisasm.
#include "sass/target/sm90_encoder.h"

#include <cstring>
#include <utility>

namespace cudarr::sm90 {
namespace {

__extension__ using Bits = unsigned __int128;

constexpr unsigned kNoScoreboard = 7;
constexpr uint64_t kRZ = 255, kURZ = 63, kPT = 7;

constexpr Schedule kArithmetic = {Timing::kFixed, 6};
constexpr Schedule kSlow = {Timing::kFixed, 13};  // Predicates, votes and the uniform unit.
constexpr Schedule kSlowest = {Timing::kFixed, 20};
constexpr Schedule kVariable = {Timing::kVariable, 0};

Op make_op(unsigned opcode, uint64_t high, Schedule schedule) {
  Op op{.word = {opcode | kPT << 12, high}, .schedule = schedule};
  op.word.set_write_scoreboard(kNoScoreboard);
  op.word.set_read_scoreboard(kNoScoreboard);
  op.word.set_stall(1);
  return op;
}

void set_register_field(Op& op, std::vector<Register>& list, unsigned first, Source reg, unsigned count) {
  op.word.set_field(first, 8, reg ? reg->number : kRZ);
  for (unsigned i = 0; reg && i < count; ++i) list.push_back(*reg + i);
}

void set_destination(Op& op, Source reg, unsigned count = 1) { set_register_field(op, op.writes, 16, reg, count); }
void set_source(Op& op, unsigned first, Source reg, unsigned count = 1) {
  set_register_field(op, op.reads, first, reg, count);
}

void set_predicate_destination(Op& op, Register predicate) {
  op.word.set_field(81, 3, predicate.number);
  op.writes.push_back(predicate);
}

// The top bits of an arithmetic opcode say what its second input is.
Op make_arithmetic_op(unsigned opcode, uint64_t high, Schedule schedule, const Input& b) {
  const bool uniform = b.reg && b.reg->kind == RegisterKind::kUniform;
  Op op = make_op(opcode | (!b.reg ? 0x800 : uniform ? 0xc00 : 0x200), high, schedule);
  if (b.reg)
    set_source(op, 32, b.reg);
  else
    op.word.set_immediate(b.immediate);
  op.word.set_field(91, 1, uniform ? 1 : 0);
  return op;
}

Op make_three_input_op(unsigned opcode, uint64_t high, Source to, Source a, const Input& b, Source c) {
  Op op = make_arithmetic_op(opcode, high, kArithmetic, b);
  set_destination(op, to);
  set_source(op, 24, a);
  set_source(op, 64, c);
  return op;
}

Op make_global_access(unsigned opcode, uint64_t high, const Global& address, unsigned base_field) {
  Op op = make_op(opcode, high, kVariable);
  const bool general = address.base.kind == RegisterKind::kGeneral;
  set_source(op, 24, general ? address.base : address.lane, general ? 2 : 1);
  op.word.set_field(90, 1, general ? 1 : 0);
  op.word.set_field(base_field, 6, general ? kURZ : address.base.number);
  op.word.set_field(40, 24, address.offset);
  if (!general) op.reads.insert(op.reads.end(), {address.base, address.base + 1});
  return op;
}

Op make_local_access(unsigned opcode, uint32_t address) {
  Op op = make_op(opcode, 0x100800, kVariable);
  set_source(op, 24, kZero);
  op.word.set_field(40, 24, address);
  return op;
}

Op make_uniform_arithmetic_op(unsigned opcode, uint64_t high, Register to, Register a, uint32_t b) {
  Op op = make_op(opcode, high | kURZ, kSlow);
  set_destination(op, to);
  set_source(op, 24, a);
  op.word.set_immediate(b);
  return op;
}

Op make_control_op(unsigned opcode, uint64_t high) {
  Op op = make_op(opcode, high, {});
  op.word.set_stall(6);
  return op;
}

uint64_t get_scope_bits(Scope scope) { return scope == Scope::kSystem ? 0x14000 : scope == Scope::kGpu ? 0xe000 : 0; }

int64_t sign_extend(uint64_t value, unsigned bits) { return static_cast<int64_t>(value << (64 - bits)) >> (64 - bits); }

}  // namespace

uint64_t Word::field(unsigned first, unsigned bits) const {
  return static_cast<uint64_t>((Bits{high} << 64 | low) >> first & ((Bits{1} << bits) - 1));
}

void Word::set_field(unsigned first, unsigned bits, uint64_t value) {
  const Bits mask = ((Bits{1} << bits) - 1) << first;
  const Bits all = ((Bits{high} << 64 | low) & ~mask) | (Bits{value} << first & mask);
  low = static_cast<uint64_t>(all);
  high = static_cast<uint64_t>(all >> 64);
}

void Word::set_stall(unsigned cycles) {
  set_field(105, 4, cycles);
  set_field(109, 1, cycles <= 2 ? 1 : 0);  // "Stay with this warp", which long stalls may not have.
}

std::optional<unsigned> Word::write_scoreboard() const {
  return field(110, 3) == kNoScoreboard ? std::nullopt : std::optional<unsigned>(field(110, 3));
}

std::optional<unsigned> Word::read_scoreboard() const {
  return field(113, 3) == kNoScoreboard ? std::nullopt : std::optional<unsigned>(field(113, 3));
}

bool Word::is_exit() const { return field(0, 12) == 0x94d; }

int64_t Word::target() const { return sign_extend(field(16, 8) | field(34, 48) << 8, 56) * 4; }

void Word::set_target(int64_t bytes) {
  set_field(16, 8, bytes >> 2);
  set_field(34, 48, bytes >> 10);
}

int64_t Word::loaded_pc() const { return sign_extend(field(24, 58), 58); }

std::vector<Word> words(std::span<const uint8_t> machine_code) {
  std::vector<Word> result(machine_code.size() / sizeof(Word));
  std::memcpy(static_cast<void*>(result.data()), machine_code.data(), result.size() * sizeof(Word));
  return result;
}

Op Op::only_if(const std::optional<Guard>& guard) && {
  if (guard) {
    word.set_field(12, 4, guard->predicate.number | (guard->inverted ? 8 : 0));
    reads.push_back(guard->predicate);
  }
  return std::move(*this);
}

Op nop() { return make_op(0x918, 0, {}); }

Op move(Register to, Input from) {
  Op op = make_arithmetic_op(0x02, 0xf00, kArithmetic, from);
  set_destination(op, to);
  return op;
}

Op read_special(Register to, Special special) {
  Op op = make_op(0x919, uint64_t{std::to_underlying(special)} << 8, kVariable);
  set_destination(op, to);
  return op;
}

Op read_clock(Register pair) {
  Op op = make_op(0x805, 0x15200, kSlowest);
  set_destination(op, pair, 2);
  return op;
}

Op read_constant(Register to, Constant constant, unsigned offset, unsigned words) {
  Op op = make_op(0xb82, words == 2 ? 0xa00 : 0x800, kVariable);
  set_destination(op, to, words);
  set_source(op, 24, kZero);
  op.word.set_field(38, 16, std::to_underlying(constant) + offset);
  return op;
}

Op add(Register to, Source a, Input b) { return make_three_input_op(0x10, 0x07ffe000, to, a, b, kZero); }

Op add_low(Register to, Register carry, Source a, Input b) {
  Op op = add(to, a, b);
  set_predicate_destination(op, carry);
  op.schedule = kSlow;
  return op;
}

Op add_high(Register to, Source a, Input b, Register carry) {
  Op op = make_three_input_op(0x10, 0x007fe400, to, a, b, kZero);
  op.word.set_field(87, 3, carry.number);
  op.reads.push_back(carry);
  return op;
}

Op multiply_add(Register to, Source a, Input b, Source c) { return make_three_input_op(0x24, 0x078e0200, to, a, b, c); }

Op shift_right(Register to, Register value, unsigned bits) {
  return make_three_input_op(0x19, 0x11600, to, kZero, bits, value);
}

Op shift_pair_right(Register to, Register low, Register high, unsigned bits) {
  return make_three_input_op(0x19, 0x1200, to, low, bits, high);
}

Op shift_left(Register to, Register value, Register bits) {
  return make_three_input_op(0x19, 0xe00, to, value, bits, kZero);
}

Op logic(Register to, Source a, Input b, Source c, uint8_t table) {
  return make_three_input_op(0x12, 0x078e0000 | uint64_t{table} << 8, to, a, b, c);
}

Op test_bits(Register nonzero, Source a, Input b, Source c, uint8_t table) {
  Op op = make_three_input_op(0x12, 0x07800000 | uint64_t{table} << 8, kZero, a, b, c);
  set_predicate_destination(op, nonzero);
  op.schedule = kSlow;
  return op;
}

Op compare(Register to, Source a, Comparison comparison, Input b, const std::optional<Guard>& and_also) {
  Op op = make_arithmetic_op(0x0c, 0x03f00070 | uint64_t{std::to_underlying(comparison)} << 12, kSlow, b);
  set_predicate_destination(op, to);
  set_source(op, 24, a);
  if (and_also) {
    op.word.set_field(87, 4, and_also->predicate.number | (and_also->inverted ? 8 : 0));
    op.reads.push_back(and_also->predicate);
  }
  return op;
}

Op vote(Register lanes, const std::optional<Register>& predicate) {
  Op op = make_op(0x806, 0xe0100, kSlow);
  set_destination(op, lanes);
  op.word.set_field(87, 3, predicate ? predicate->number : kPT);
  if (predicate) op.reads.push_back(*predicate);
  return op;
}

Op any_lane(Register to, Register predicate) {
  Op op = make_op(0x806, 0x100, kSlow);
  set_destination(op, kZero);
  set_predicate_destination(op, to);
  op.word.set_field(87, 3, predicate.number);
  op.reads.push_back(predicate);
  return op;
}

Op save_predicates(Register to) {
  Op op = make_arithmetic_op(0x03, 0, kSlow, (1U << kPredicateRegisterCount) - 1);
  set_destination(op, to);
  set_source(op, 24, kZero);
  for (uint8_t p = 0; p < kPredicateRegisterCount; ++p) op.reads.push_back({RegisterKind::kPredicate, p});
  return op;
}

Op restore_predicates(Register from) {
  Op op = make_arithmetic_op(0x04, 0, kSlowest, (1U << kPredicateRegisterCount) - 1);
  set_source(op, 24, from);
  for (uint8_t p = 0; p < kPredicateRegisterCount; ++p) op.writes.push_back({RegisterKind::kPredicate, p});
  return op;
}

Op to_uniform(Register uniform, Register from) {
  Op op = make_op(0x2ca, 0xe0000, kSlowest);
  set_destination(op, uniform);
  set_source(op, 24, from);
  op.word.set_stall(kMaxStall);  // It reads its source late, and no scoreboard says when.
  return op;
}

Op or_of_lanes(Register uniform, Register from) {
  Op op = make_op(0x3c4, 0x4000, kVariable);
  set_destination(op, uniform);
  set_source(op, 24, from);
  return op;
}

Op uniform_move(Register to, uint32_t value) {
  Op op = make_op(0x882, 0, kSlow);
  set_destination(op, to);
  op.word.set_immediate(value);
  return op;
}

Op uniform_add(Register to, Register a, uint32_t b) { return make_uniform_arithmetic_op(0x890, 0x0fffe000, to, a, b); }

Op uniform_logic(Register to, Register a, uint32_t b, uint8_t table) {
  return make_uniform_arithmetic_op(0x892, 0x0f8e0000 | uint64_t{table} << 8, to, a, b);
}

Op load_global(Register to, const Global& from, Scope scope, unsigned words) {
  Op op = make_global_access(0x981, 0x081e0100 | (words == 2 ? 0xa00 : 0x800) | get_scope_bits(scope), from, 32);
  set_destination(op, to, words);
  return op;
}

Op store_global(const Global& to, Source value, unsigned words, Scope scope) {
  Op op = make_global_access(0x986, 0x08100100 | (words == 2 ? 0xa00 : 0x800) | get_scope_bits(scope), to, 64);
  set_source(op, 32, value, words);
  return op;
}

Op atomic_add(Register old, const Global& at, Register amount) {
  Op op = make_global_access(0x9a8, 0x081ee100, at, 64);
  set_destination(op, old);
  set_source(op, 32, amount);
  return op;
}

Op atomic_or(const Global& at, Register bits) {
  Op op = make_global_access(0x98e, 0x0b10e100, at, 64);
  set_source(op, 32, bits);
  return op;
}

Op load_local(Register to, uint32_t address) {
  Op op = make_local_access(0x983, address);
  set_destination(op, to);
  return op;
}

Op store_local(uint32_t address, Register value) {
  Op op = make_local_access(0x387, address);
  set_source(op, 32, value);
  return op;
}

Op fence_gpu() { return make_control_op(0x992, 0xa000); }
Op fence_system() { return make_control_op(0x992, 0xb000); }
Op branch() { return make_control_op(0x947, 0x03800000); }
Op jump() { return make_control_op(0x94a, 0x03800000); }

Op branch_to_offset(Register pair) {
  Op op = make_control_op(0x949, 0x03800000);
  set_source(op, 24, pair, 2);
  return op;
}

}  // namespace cudarr::sm90
