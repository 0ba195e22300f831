// Single-steps one warp through the debugger API, and logs each instruction. It knows no encoding, only decoded code.
#pragma once

#include "recorder/debugger/warps.h"
#include "recorder/state/history.h"

namespace cudarr {

class WarpStepper {
 public:
  // After kUnsteppable the history ends, and the warp runs on when the GPU is resumed.
  enum class Outcome : uint8_t { kStepped, kAtBarrier, kExited, kFaulted, kUnsteppable };

  WarpStepper(const DebuggerApi& api, const WarpState& state, WarpHistory history)
      : api_(&api), state_(state), history_(std::move(history)) {}

  // For a warp whose stepping begins in the middle of its kernel: starts the history with all its registers.
  Result<> observe_registers();
  // Logs the kernel's first instruction, which has just run.
  Result<> log_entry();

  // Rereads the warp's state, which may change while others are stepped. Returns whether the warp still exists.
  Result<bool> refresh();
  // At a barrier it first only logs the arrival, so that the block's other warps can be brought there too.
  Result<Outcome> step();

  const WarpState& state() const { return state_; }
  WarpHistory& history() { return history_; }
  bool has_lost_steps() const { return lost_steps_; }

 private:
  const Code& code() const { return history_.kernel().code(); }
  Result<std::optional<WarpState>> read_state() const;
  Result<> observe_register(Register reg, LaneMask lanes);
  void apply_patch(PatchReason reason, Register reg, LaneMask lanes, const LaneValues& values);
  // Returns nullopt if the driver does not give the guard.
  Result<std::optional<LaneMask>> find_executing_lanes(const Instruction& instruction, LaneMask lanes);
  Result<> log_step(InstructionIndex index, LaneMask lanes, LaneMask executed, bool values_known);
  Result<bool> step_instruction(uint32_t flags);  // False if the driver cannot resume the warp alone.
  Result<Outcome> leave_routine();
  Result<> update_state(const WarpState& current, LaneMask expected);

  const DebuggerApi* api_;
  WarpState state_;
  WarpHistory history_;
  Registers known_;  // The register values that a replay of the history would compute.
  // Lanes that wait at an instruction are shown there again when they continue, but executed it once.
  std::array<std::optional<InstructionIndex>, kLanes> waiting_at_;
  std::array<DeviceAddress, kLanes> return_to_{};  // After each lane's last call.
  bool lost_steps_ = false;
};

}  // namespace cudarr
