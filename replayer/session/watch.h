// Finds where a value changes or is read, in either direction.
//
// There are two searches. An object in memory is searched for in the loads and stores of every warp that can reach it,
// and the summaries of chunks exclude most of them without decoding. Anything else (a register, a variable that moves
// from register to register, an element whose index changes) is evaluated step by step in the thread that it belongs
// to.
#pragma once

#include "replayer/expression/expression.h"
#include "replayer/session/timeline.h"

namespace cudarr {

enum class WatchKind : uint8_t { kWrite, kRead, kAccess };

struct WatchHit {
  ThreadPosition cause;  // The thread that wrote or read, just before it did.
  StepIndex number;
  InstructionIndex instruction;
  bool is_write = false;
  Value before, after;  // In execution order, for either search direction.
};

class Watch {
 public:
  // The expression belongs to this thread, and to this call if it names a local variable. With `by_location` it is
  // evaluated only now, and its address or register is watched.
  static Result<Watch> create(const Timeline& timeline, Evaluator& evaluator, const Expression& expression,
                              const Scope& scope, const Frame& frame, WatchKind kind, bool by_location);

  WatchKind kind() const { return kind_; }

  // The first hit in that direction among the steps with these numbers.
  Result<std::optional<WatchHit>> find(NumberRange numbers, Direction direction) const;

  // The value at the start of its thread's or call's history, as a hit with `after` alone.
  Result<std::optional<WatchHit>> get_initial_value() const;
  Result<std::vector<WatchHit>> find_all(size_t max_count) const;  // The first hits of the entire recording, in order.

 private:
  using HitVisitor = std::function<bool(WatchHit)>;  // Returns true to stop.
  struct Sample;

  Watch(const Timeline& timeline, Evaluator& evaluator, Expression expression)
      : timeline_(&timeline), evaluator_(&evaluator), expression_(std::move(expression)) {}

  Result<> bind_to_call(const Frame& frame);
  Result<int> get_call_depth(WarpStep step) const;
  bool is_in_frame(const Code& code, InstructionIndex instruction, int depth) const;
  Result<Value> evaluate(const Cursor& cursor, ValueDependencies* reads) const;
  Result<std::optional<Value>> evaluate_at(StepIndex number) const;

  bool needs_thread_scan() const;
  Result<> scan_thread(StepRange range, const HitVisitor& visit) const;
  std::optional<WatchHit> detect_change(const Sample& last, const Sample& now, const Instruction& cause) const;
  Result<std::optional<WatchHit>> find_in_steps(StepRange range, Direction direction) const;
  Result<std::optional<WatchHit>> find_in_thread(NumberRange numbers, Direction direction) const;

  std::span<const WarpId> get_warps_with_access(Space space) const;
  Result<std::optional<WatchHit>> find_in_warp(WarpId warp, StepRange range, Direction direction,
                                               const Value& object) const;
  Result<std::optional<WatchHit>> make_memory_hit(ThreadPosition cause, const Value& object) const;
  Result<std::optional<WatchHit>> find_in_memory(NumberRange numbers, Direction direction) const;

  const Timeline* timeline_;
  Evaluator* evaluator_;
  Expression expression_;
  WatchKind kind_ = WatchKind::kWrite;
  bool by_location_ = false;
  ThreadPosition owner_;
  Value value_;  // As it was when the watch was made.
  ValueDependencies reads_;

  // For an expression that names a local variable: the call that it belongs to.
  struct Call {
    uint32_t function = 0;
    std::optional<uint32_t> source_location;
    unsigned level = 0;
  };
  std::optional<Call> call_;
  StepRange lifetime_;  // `end` is the last position at which the value exists.
};

}  // namespace cudarr
