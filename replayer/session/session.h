// A debugger's state and what it can do. It prints nothing: the prompt is one view of it.
#pragma once

#include "replayer/session/breakpoints.h"
#include "replayer/session/focus.h"
#include "replayer/session/moves.h"

namespace cudarr {

// Why a move ended.
struct StopEvent {
  enum class Reason : uint8_t {
    kDone,
    kHit,
    kFault,
    kExited,  // The thread is stopped at its EXIT.
    kEnd,     // The recording of the thread ends before the thread does.
    kStart,
  };
  Reason reason = Reason::kDone;
  bool new_frame = true;

  unsigned number = 0;  // For kHit, with a copy of the breakpoint: a temporary one is already deleted.
  std::optional<Breakpoint> breakpoint;
  std::optional<WatchHit> watch;
  bool watch_unordered = false;  // Nothing proves on which side of the move's start the hit lies.

  size_t fault = 0;  // For kFault: into Timeline::faults().

  uint64_t undecided_count = 0;      // How often a condition was skipped because a value was unknown.
  std::optional<Hit> unordered_hit;  // See HitSearch::unordered.
};

class Session {
 public:
  // The first of `faults` is the primary fault. `interrupted` is polled during all long work, which then fails.
  Session(const Trace& trace, std::vector<ThreadPosition> faults, std::function<bool()> interrupted = {});
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

  const Trace& trace() const { return timeline_.trace(); }
  const Timeline& timeline() const { return timeline_; }
  Evaluator& evaluator() { return evaluator_; }

  // Nullopt before the start. The functions below that need a thread then fail.
  const std::optional<ThreadPosition>& position() const { return position_; }
  Result<const Cursor*> get_cursor() const;
  const std::optional<InstructionIndex>& instruction() const { return instruction_; }  // The thread's next, if known.

  Result<const Backtrace*> get_backtrace();  // Without the inlined calls that are not yet entered.
  size_t selected_frame() const { return selected_; }
  Result<> select_frame(size_t index);
  Result<const Frame*> get_frame();
  Result<Scope> get_scope() { return get_scope(selected_); }  // Valid until the next move.
  Result<Scope> get_scope(size_t frame);

  // Runs one command of the user's. If it fails, the position is restored; if it moves, undo() reverts the move.
  Result<> run_transaction(const std::function<Result<>()>& command);
  Result<StopEvent> undo();

  Result<StopEvent> open();   // At the first fault, or else at the first step.
  Result<StopEvent> run();    // From before the first warp.
  Result<StopEvent> start();  // After the first kernel's prologue.
  Result<StopEvent> go_to_first_instruction();
  void kill();
  Result<StopEvent> resume(Direction direction);
  Result<StopEvent> step(StepMode stride, Direction direction, uint64_t instructions = 1);
  Result<StopEvent> finish(Direction direction);
  Result<StopEvent> until(const std::vector<BreakpointSite>& sites, bool in_callees, Direction direction);
  Result<StopEvent> seek(StepIndex number);
  Result<StopEvent> set_focus(const FocusCoordinates& requested);
  Result<StopEvent> jump(ThreadPosition position);  // Past any breakpoint.

  const Breakpoints& breakpoints() const { return breakpoints_; }
  Result<Breakpoint*> find_breakpoint(unsigned number);
  Result<unsigned> add_breakpoint(Breakpoint breakpoint);
  Result<> set_launch_breakpoint(bool enabled);  // As kLaunchBreakpoint.
  Result<> set_condition(unsigned number, std::optional<Expression> condition);
  void remove_breakpoint(unsigned number) { breakpoints_.erase(number); }
  Result<Watch> make_watch(const Expression& expression, WatchKind kind, bool by_location);

  const std::map<unsigned, ThreadPosition>& checkpoints() const { return checkpoints_; }
  Result<unsigned> add_checkpoint();
  Result<ThreadPosition> find_checkpoint(unsigned number) const;
  void remove_checkpoint(unsigned number) { checkpoints_.erase(number); }

 private:
  Result<ThreadPosition> require_position() const;
  Result<> set_position(std::optional<ThreadPosition> position);
  Result<ThreadPosition> get_start_position();
  Result<StopEvent> run_until(std::optional<ThreadPosition> from, Direction direction, std::optional<MoveResult> goal);
  Result<MoveResult> find_history_end(std::optional<ThreadPosition> from, Direction direction);
  Result<StopEvent> complete_move(const MoveResult& move_result, Direction direction);
  Result<std::optional<StopEvent>> process_hit(const Hit& hit, std::optional<ThreadPosition> from, Direction direction);

  Timeline timeline_;
  Evaluator evaluator_;

  std::optional<ThreadPosition> position_;
  std::optional<Cursor> cursor_;
  std::optional<InstructionIndex> instruction_;
  std::optional<Backtrace> stack_;
  size_t selected_ = 0;

  Breakpoints breakpoints_;
  unsigned last_breakpoint_ = 0;
  std::map<unsigned, ThreadPosition> checkpoints_;
  unsigned last_checkpoint_ = 0;
  std::vector<std::optional<ThreadPosition>> undo_stack_;  // Where each command that moved began.
  bool undone_ = false;
};

}  // namespace cudarr
