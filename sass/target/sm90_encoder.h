// The machine code of sm_90 (Hopper): all that the inline engine knows of one GPU generation.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "sass/decode/opcodes.h"
#include "sass/instruction.h"
#include "sass/target/abi.h"
#include "sass/target/target.h"

namespace cudarr::sm90 {

inline constexpr unsigned kScoreboardCount = 6;
inline constexpr unsigned kMaxStall = 15;
inline constexpr unsigned kScoreboardDelay = 2;  // A wait sees a scoreboard only this many cycles after it was set.
inline constexpr unsigned kWarpSlotCount = 64;   // Of an SM.
inline constexpr unsigned kUniformRegisterCount = 63;
inline constexpr unsigned kFirstPreservedUniform = 36;  // A callee leaves those from here on as they are.
inline constexpr unsigned kPredicateRegisterCount = 7;
inline constexpr unsigned kRegistersAfterSetMax = 24;  // The fewest that USETMAXREG can leave a warp.

// Local memory above the stack that nothing else uses: driver routines write up to 0xfffdff, and the trap handler,
// which also runs at each preemption, from 0xffff88.
inline constexpr uint32_t kScratchLocalMemory = 0xfffe80;

// A thread may access this many registers, of those that its kernel declares.
constexpr unsigned count_usable_registers(unsigned declared) {
  return ((declared + 3) / 4 * 4 > 255 ? 255 : (declared + 3) / 4 * 4) - 2;
}

// Words of constant bank 0 that the driver fills in.
enum class Constant : uint16_t {
  kBlockSizeX = kHopperTarget.launch_constants->block_size,  // Y and Z follow, and then the grid's.
  kGridSizeX = kHopperTarget.launch_constants->grid_size,
  kGridSizeY = kGridSizeX + 4,
  kSharedWindow = kHopperTarget.windows->shared,
  kLocalWindow = kHopperTarget.windows->local,
  kGridId = 0x30,
};

enum class Special : uint8_t {
  kLane = 0x00,
  kVirtualId = 0x03,     // The warp's slot is in bits 8 to 14.
  kPackedThread = 0x20,  // X in bits 0 to 15, Y in 16 to 25, Z from 26.
  kBlockX = 0x25,
  kBlockY = 0x26,
  kBlockZ = 0x27,
  kLowerLanes = 0x39,
  kSm = 0x43,
};

// One instruction's 128 bits.
struct Word {
  uint64_t low = 0, high = 0;

  uint64_t field(unsigned first, unsigned bits) const;
  void set_field(unsigned first, unsigned bits, uint64_t value);

  unsigned stall() const { return field(105, 4); }
  void set_stall(unsigned cycles);
  std::optional<unsigned> write_scoreboard() const;
  std::optional<unsigned> read_scoreboard() const;
  void set_write_scoreboard(unsigned scoreboard) { set_field(110, 3, scoreboard); }
  void set_read_scoreboard(unsigned scoreboard) { set_field(113, 3, scoreboard); }
  unsigned waits() const { return field(116, 6); }  // A bit for each scoreboard.
  void set_waits(unsigned scoreboards) { set_field(116, 6, scoreboards); }
  void clear_reuse() { set_field(122, 4, 0); }  // The operand cache holds only until the next instruction.

  bool is_exit() const;
  void copy_guard(const Word& other) { set_field(12, 4, other.field(12, 4)); }
  void set_immediate(uint32_t value) { set_field(32, 32, value); }
  // In bytes: of BRA, BRX, CALL, RET, JMP and WARPSYNC. Relative ones count from the next instruction.
  int64_t target() const;
  void set_target(int64_t bytes);
  void set_convergence_point(int64_t bytes) { set_immediate(bytes); }  // Of BSSY.
  int64_t loaded_pc() const;                                           // Of LEPC.
  void set_loaded_pc(int64_t bytes) { set_field(24, 58, bytes); }
};

std::vector<Word> words(std::span<const uint8_t> machine_code);

struct Schedule {
  Timing timing = Timing::kFixed;
  // For kFixed: cycles after which a store, a vote or a move may read any of the results. 0 if it has none.
  uint8_t latency = 0;
};

Schedule get_schedule(const Instruction& instruction);

// An instruction of the recorder's own, with what an assembler needs in order to time it.
struct Op {
  Word word;
  std::vector<Register> writes, reads;
  Schedule schedule;

  Op only_if(const std::optional<Guard>& guard) &&;
};

// A general register, or RZ.
using Source = std::optional<Register>;
inline constexpr Source kZero;

// Truth tables for logic(), whose inputs are a, b and c.
inline constexpr uint8_t kA = 0xf0, kB = 0xcc, kC = 0xaa;

// The second input of an arithmetic instruction: a general or uniform register, or an immediate.
struct Input {
  Input(Register from) : reg(from) {}          // NOLINT(google-explicit-constructor)
  Input(uint32_t value) : immediate(value) {}  // NOLINT(google-explicit-constructor)
  std::optional<Register> reg;
  uint32_t immediate = 0;
};

enum class Comparison : uint8_t {
  kLess = 1,
  kEqual = 2,
  kLessOrEqual = 3,
  kGreater = 4,
  kNotEqual = 5,
  kGreaterOrEqual = 6
};
enum class Scope : uint8_t { kWeak, kGpu, kSystem };

// The address base + lane + offset: a uniform pair, an unsigned general register and 24 signed bits. Without a lane,
// the base can also be a pair of general registers.
struct Global {
  Register base;
  Source lane;
  int32_t offset = 0;
};

Op nop();
Op move(Register to, Input from);
Op read_special(Register to, Special special);
Op read_clock(Register pair);
Op read_constant(Register to, Constant constant, unsigned offset = 0, unsigned words = 1);
Op add(Register to, Source a, Input b);
Op add_low(Register to, Register carry, Source a, Input b);  // These two add 64 bits.
Op add_high(Register to, Source a, Input b, Register carry);
Op multiply_add(Register to, Source a, Input b, Source c);
Op shift_right(Register to, Register value, unsigned bits);
Op shift_pair_right(Register to, Register low, Register high, unsigned bits);  // Gives the lower word.
Op shift_left(Register to, Register value, Register bits);                     // By `bits` modulo 32.
Op logic(Register to, Source a, Input b, Source c, uint8_t table);
Op test_bits(Register nonzero, Source a, Input b, Source c, uint8_t table);
Op compare(Register to, Source a, Comparison comparison, Input b, const std::optional<Guard>& and_also = {});
Op vote(Register lanes, const std::optional<Register>& predicate);  // The active lanes in which it holds.
Op any_lane(Register to, Register predicate);
Op save_predicates(Register to);
Op restore_predicates(Register from);

Op to_uniform(Register uniform, Register from);
Op or_of_lanes(Register uniform, Register from);
Op uniform_move(Register to, uint32_t value);
Op uniform_add(Register to, Register a, uint32_t b);
Op uniform_logic(Register to, Register a, uint32_t b, uint8_t table);

Op load_global(Register to, const Global& from, Scope scope = Scope::kWeak, unsigned words = 1);
Op store_global(const Global& to, Source value, unsigned words = 1, Scope scope = Scope::kWeak);
Op atomic_add(Register old, const Global& at, Register amount);
Op atomic_or(const Global& at, Register bits);
Op load_local(Register to, uint32_t address);
Op store_local(uint32_t address, Register value);
Op fence_gpu();
Op fence_system();

// Their targets are set afterwards.
Op branch();
Op jump();
Op branch_to_offset(Register pair);

}  // namespace cudarr::sm90
