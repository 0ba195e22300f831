// The instructions of a Program, each bound to the function that executes it.
#pragma once

#include <cstdint>
#include <vector>

#include "emulator/program.h"
#include "sass/semantics/operation.h"
#include "sass/target/target.h"

namespace cudarr::emulator {

struct Warp;
struct DecodedInstruction;

// Executes `instruction` in `lanes`: the active lanes whose guard is true, at least one. `warp.pc` is already the next
// instruction. A handler that writes a uniform register must write it in all lanes.
using Handler = void (*)(Warp& warp, const DecodedInstruction& instruction, LaneMask lanes);

inline constexpr uint32_t kNoInstruction = UINT32_MAX;

struct DecodedInstruction {
  Handler handler = nullptr;             // Null if `operation.evaluator` alone executes it.
  bool is_unguarded_evaluation = false;  // It has neither a handler nor a guard.
  sass::Operation operation;
  // Runs first, for the active lanes whose guard is unknown. Without one, the results become unknown if the
  // instruction has no other effect, and otherwise the lanes are lost.
  Handler unknown_guard_handler = nullptr;
  const Instruction* instruction = nullptr;
  std::vector<sass::Slot> written_slots;
  uint64_t folded_value = 0;         // The result of an operation that has no inputs.
  uint32_t target = kNoInstruction;  // Of a direct branch or call.
  uint8_t reachable_stores = 0;      // get_space_bit() of each space that this or a later instruction may store to.
};

constexpr uint8_t get_space_bit(Space space) { return 1U << static_cast<unsigned>(space); }

// Returns the bits of the spaces that an address in `space` may select.
constexpr uint8_t get_space_bits(Space space) {
  if (space != Space::kGeneric) return get_space_bit(space);
  return get_space_bit(Space::kGlobal) | get_space_bit(Space::kShared) | get_space_bit(Space::kLocal);
}

struct DecodedProgram {
  const Code& code;
  const Target& target;
  std::vector<DecodedInstruction> instructions;  // Those of `code`, and one that faults with kInvalidPc.
  std::vector<ExternalSymbol> external_symbols;
  unsigned register_count = 0;             // Of the general registers that any instruction writes.
  unsigned tensor_memory_block_count = 0;  // The blocks that allocate tensor memory together: 0, 1 or 2.

  // The state of a warp that the instructions can change, and that a new block must reset.
  std::vector<sass::Slot> written_slots;
  unsigned convergence_barrier_count = 0;
  bool uses_resume_pc = false;
};

// Each of these sets the handlers of an instruction of its family, or leaves them null if it is not supported.
// bind_handlers() in program.cpp calls them.
void bind_matrix_handlers(DecodedProgram& program, DecodedInstruction& instruction);  // Also of textures.
void bind_control_handlers(DecodedProgram& program, DecodedInstruction& instruction);
void bind_memory_handlers(DecodedInstruction& instruction);
void bind_sync_handlers(DecodedInstruction& instruction);
void bind_warp_handlers(DecodedInstruction& instruction);

}  // namespace cudarr::emulator
