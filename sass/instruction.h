// A decoded GPU instruction. What depends on the GPU generation is in target/.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/ids.h"

namespace cudarr {

inline constexpr unsigned kInstructionBytes = 16;  // Since sm_70.

enum class RegisterKind : uint8_t {
  kGeneral,           // R0: 32 bits in each lane.
  kUniform,           // UR0: 32 bits for the warp.
  kPredicate,         // P0: a bit in each lane.
  kUniformPredicate,  // UP0: a bit for the warp.
};

// Never RZ, URZ, PT or UPT: those are decoded as the equivalent immediates.
struct Register {
  RegisterKind kind = RegisterKind::kGeneral;
  uint8_t number = 0;  // Under 8 for predicates.

  constexpr auto operator<=>(const Register&) const = default;
  constexpr Register operator+(unsigned n) const { return {kind, static_cast<uint8_t>(number + n)}; }
};

constexpr bool is_uniform(Register reg) {
  return reg.kind == RegisterKind::kUniform || reg.kind == RegisterKind::kUniformPredicate;
}

constexpr bool is_predicate(Register reg) {
  return reg.kind == RegisterKind::kPredicate || reg.kind == RegisterKind::kUniformPredicate;
}

// Returns the lanes whose value of `reg` changes when `lanes` write it: all lanes share a uniform register.
constexpr LaneMask get_affected_lanes(Register reg, LaneMask lanes) {
  return is_uniform(reg) ? LaneMask::all() : lanes;
}

std::string to_string(Register reg);
std::optional<Register> parse_register(std::string_view name);

enum class OperandKind : uint8_t {
  kRegister,   // `reg` and the `width - 1` after it.
  kImmediate,  // `value` holds the bits as the instruction uses them. RZ is 0; PT is 1.
  kMemory,     // [...] or c[...][...]: Instruction::accesses[value] describes it.
  kSpecial,    // SR_TID.X and the like, named by `text`.
  kOther,      // Branch targets, barriers, descriptors: only `text`.
};

struct Operand {
  OperandKind kind = OperandKind::kOther;
  bool written = false;   // A destination.
  bool negated = false;   // -R0
  bool inverted = false;  // ~R0 or !P0
  bool absolute = false;  // |R0|
  uint8_t width = 1;      // In registers.
  Register reg;
  uint64_t value = 0;
  std::string text;  // As disassembled.

  bool operator==(const Operand&) const = default;
};

enum class Space : uint8_t { kGlobal, kShared, kLocal, kConstant, kGeneric };
enum class AccessKind : uint8_t { kRead, kWrite, kAtomic };

std::string_view to_string(Space space);
std::string_view to_string(AccessKind kind);

// How each lane of an instruction accesses memory. Its address is base * scale + uniform + offset, truncated to 32 bits
// unless one of the two registers is wide.
struct Access {
  Space space = Space::kGlobal;
  AccessKind kind = AccessKind::kRead;
  uint16_t size = 0;  // Bytes for each lane; 0 when the operands do not give the address or the extent (TMA, textures).
  uint8_t bank = 0;   // Of constant memory.
  uint8_t scale = 1;
  bool wide_base = false;  // A pair of registers; otherwise one, zero-extended.
  bool wide_uniform = false;
  std::optional<Register> base;
  std::optional<Register> uniform;
  int64_t offset = 0;
  std::optional<Register> loaded;  // First register that receives the bytes as they lay in memory, if one does.
  std::optional<Register> stored;  // First register of the bytes stored, or of an atomic's operand.
  bool stores_zero = false;        // The source is RZ.

  bool operator==(const Access&) const = default;
};

enum class Flow : uint8_t {
  kNext,    // Falls through to the next instruction.
  kBranch,  // To one of `targets`, or to the next instruction if it is conditional.
  kCall,    // To `targets`, if known. A callee outside the Code, such as the driver's malloc, leaves no steps.
  kReturn,
  kExit,
  kTrap,
  kBarrier,   // Waits for other warps of the block.
  kWarpSync,  // Falls through to the next instruction, but other lanes of the warp may run first.
};

struct Guard {
  Register predicate;
  bool inverted = false;

  bool operator==(const Guard&) const = default;
};

struct Instruction {
  DeviceAddress address;  // In the original code.
  std::string text;       // "@P0 IMAD.WIDE R2, R0, 0x4, R6"; empty if no disassembler was available.
  std::string opcode;     // "IMAD"
  std::string modifiers;  // ".WIDE"
  bool decoded = false;   // If not, the opcode is one that cudarr lacks, and the lists below are empty.
  std::optional<Guard> guard;
  std::vector<Operand> operands;
  std::vector<Register> writes;  // Every register that it writes, once each. A step's values come in this order.
  std::vector<Register> reads;   // Every register that it reads, apart from the guard.
  std::vector<Access> accesses;
  Flow flow = Flow::kNext;
  std::vector<InstructionIndex> targets;
  uint32_t function = 0;             // Into Code::functions.
  std::optional<uint32_t> location;  // Into Code::locations: the innermost source line.

  bool has_modifier(std::string_view name) const;  // has_modifier("WIDE")
  bool operator==(const Instruction&) const = default;
};

}  // namespace cudarr
