#include "postmortem/stopped_warp.h"

#include "sass/target/abi.h"

namespace cudarr {

Result<StoppedWarp> read_stopped_warp(const Snapshot& snapshot, const Code& code, const WarpState& state) {
  CUDARR_TRY(registers, snapshot.read_registers(state));
  StoppedWarp stopped{.valid = state.valid, .active = state.active, .in_driver = state.in_driver};
  stopped.registers = std::move(registers);
  // With this size, no address is taken to be out of range.
  stopped.shared_size = snapshot.read_shared_size(state).value_or(1 << kClusterRankShift);
  for (const unsigned lane : state.valid & ~state.in_driver) stopped.next[lane] = code.find(state.pc[lane]);
  return stopped;
}

std::optional<InstructionIndex> find_driver_call(const Code& code, const Registers& registers, unsigned lane,
                                                 std::optional<InstructionIndex> last_call) {
  const DeviceAddress return_address(registers.read_pair(kReturnAddress, lane).value_or(0));
  const auto call = last_call ? last_call : code.find(return_address - kInstructionBytes);
  return call && (!code[*call].decoded || code[*call].flow == Flow::kCall) ? call : std::nullopt;
}

void invalidate_registers(Registers& registers, LaneMask lanes) {
  if (lanes.empty()) return;
  for (const Register reg : registers.get_known_registers()) registers.set(reg, get_affected_lanes(reg, lanes), {});
}

std::optional<Exception> get_warp_exception(const Code& code, const WarpState& state, const StoppedWarp& stopped,
                                            std::optional<InstructionIndex> error_instruction,
                                            std::optional<FaultKind> running) {
  if (state.has_faulted()) {
    Exception exception = describe_exception(state.exception);
    exception.lanes = state.exception_lanes;
    exception.instruction = error_instruction;
    // An exception inside a driver routine, such as an assert, is attributed to the call instruction.
    const LaneMask inside = state.in_driver & (exception.kind == FaultKind::kAssert ? exception.lanes : state.active);
    if (!exception.instruction && !inside.empty()) exception.instruction = stopped.next[inside.lowest()];
    return exception;
  }
  if (state.broken)
    return Exception{.kind = FaultKind::kTrap,
                     .instruction = code.find(state.pc[state.get_leader_lane()] - kInstructionBytes),
                     .lanes = state.active};
  if (running)
    return Exception{.kind = *running, .instruction = stopped.next[state.get_leader_lane()], .lanes = state.valid};
  return std::nullopt;
}

}  // namespace cudarr
