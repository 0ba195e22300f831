// A thread's history as an expression graph. Moves, selects and spills are elided, and the halves of 64-bit values are
// joined. Nodes are created on first access, so a long history costs no more than the part that is followed.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "analysis/host/provenance.h"
#include "analysis/slice/link.h"
#include "common/result.h"
#include "replayer/cursor.h"
#include "sass/semantics/lane_evaluator.h"

namespace cudarr::chain {

struct ExpressionNode;

// A reference to a node, with the value that one instruction read.
class ValueRef {
 public:
  const ExpressionNode& operator*() const;  // Creates the node on first use.
  const ExpressionNode* operator->() const { return &**this; }
  bool is_immediate() const;
  bool is(uint64_t immediate) const { return is_immediate() && number == immediate; }
  int64_t as_signed() const { return bits == 64 ? static_cast<int64_t>(*number) : static_cast<int32_t>(*number); }

  unsigned bits = 32;  // 1, 32 or 64.
  std::optional<uint64_t> number;
  // The minimum and maximum of the same register in the lanes that did not fail.
  std::optional<std::pair<int32_t, int32_t>> passing_lane_range;

 private:
  friend class Graph;
  struct Cell;
  Cell* cell_ = nullptr;
};

struct ExpressionNode {
  Op op = Op::kOpaque;
  std::vector<ValueRef> operands;
  std::optional<Site> site;                      // Absent for an immediate, and where the recording has no step.
  ValueType operand_type = ValueType::kUnknown;  // The type as which the operands are interpreted.
  ValueType result_type = ValueType::kUnknown;
  std::string name;           // The identifier of a kBuiltin; the mnemonic or routine of a single opaque instruction.
  bool is_stack_top = false;  // kBuiltin.
  Relation relation = Relation::kEqual;  // kCompare: kLess, kGreater or kEqual; each also represents its negation.
  std::optional<ValueRef> carry;         // kCarriedAdd.
  std::optional<ValueRef> address;       // kLoad.
  MemoryLocation location;               // kLoad; for kArgument, the offset from the first parameter.
  unsigned size = 0;                     // Bytes, for both.
  unsigned source_lane = 0;              // kShuffle.
  UnknownValueReason reason = UnknownValueReason::kUnreadableStep;  // kUnknown.
  Register unwritten_register;                                      // For kNeverWritten.
  std::optional<WarpId> truncated_warp;  // kUnknown: the warp whose ring buffer had evicted the step.
};

struct Decision {
  ValueRef condition;
  Site site;
};

struct ValueRef::Cell {
  struct Use {
    StepPosition step_position;
    Register reg;
    unsigned lane = 0;
  };
  const ExpressionNode* node = nullptr;
  Cell* alias = nullptr;
  std::function<ValueRef()> find;
  std::optional<Use> use;
  const Decision* choice = nullptr;
  const Cell* low_half = nullptr;
};

// How the value of a kLoad got into memory.
struct StoredValue {
  Provenance provenance;
  std::optional<Site> site;       // The recorded write.
  std::optional<ValueRef> value;  // The value that it wrote.
};

class Graph {
 public:
  // `passing_lanes` are the lanes of `warp` that did not fail.
  // At most `max_lookups` definitions of registers are looked for.
  Graph(const Trace& trace, WarpId warp, LaneMask passing_lanes, size_t max_lookups)
      : trace_(trace), warp_(warp), passing_lanes_(passing_lanes), lookups_left_(max_lookups) {}
  Graph(const Graph&) = delete;

  const Trace& trace() const { return trace_; }
  sass::LaneEvaluator& get_evaluator() { return evaluator_; }
  // Fails if a part of the trace could not be read. The nodes that needed it are kUnknown.
  Result<> get_status() const { return error_ ? Result<>(std::unexpected(*error_)) : Result<>(); }

  // These read the registers before the cursor's step.
  ValueRef read(const Cursor& cursor, Register reg, unsigned lane);
  ValueRef lift_address(const Cursor& cursor, const Access& access, unsigned lane);
  ValueRef lift_load(const Cursor& cursor, const Access& access, unsigned lane, unsigned word,
                     std::optional<uint64_t> number);
  ValueRef lift_memory(const Cursor& cursor, unsigned lane, MemoryLocation location, unsigned bank, unsigned size,
                       std::optional<uint64_t> number);
  // The latest few conditions on which the lane's path to the cursor depended, the latest first.
  std::vector<Decision> find_decisions(const Cursor& cursor, unsigned lane);

  const StoredValue& find_stored_value(const ValueRef& load);
  // The conditions that selected this value between its definition and its use, the earliest first.
  std::vector<Decision> find_choices(const ValueRef& input);
  std::optional<Cursor> open_cursor(StepPosition step_position);
  std::optional<Site> find_site(StepPosition step_position, unsigned lane);

  ValueRef make(ExpressionNode node, unsigned bits, std::optional<uint64_t> number);
  ValueRef make_lazy(unsigned bits, std::optional<uint64_t> number, std::function<ValueRef()> find);
  ValueRef attach_choice(const ValueRef& value, Decision choice);
  ValueRef make_immediate(uint64_t number, unsigned bits = 32);
  ValueRef make_sum(const std::optional<Site>& site, unsigned bits, std::vector<ValueRef> operands);
  ValueRef make_product(const std::optional<Site>& site, const ValueRef& left, const ValueRef& right);
  ValueRef make_negation(const std::optional<Site>& site, const ValueRef& operand);
  ValueRef make_extension(const std::optional<Site>& site, const ValueRef& operand, ValueType type);
  ValueRef make_sign(const std::optional<Site>& site, const ValueRef& operand);
  ValueRef make_pair(const ValueRef& low, const ValueRef& high);

  // The quotient or remainder that a run of instructions computes, or else `input` itself.
  ValueRef collapse_division(const ValueRef& input);

 private:
  template <class T>
  std::optional<T> take_value(Result<T> result) {
    if (result) return std::move(*result);
    error_ = result.error();
    return std::nullopt;
  }
  ValueRef make_unknown(UnknownValueReason reason, Register reg = {});
  ValueRef find_definition(StepPosition before, Register reg, unsigned lane);
  ValueRef lift_step(StepPosition step_position, Register reg, unsigned lane);
  ValueRef load_constant(unsigned bank, ExpressionNode node, std::optional<uint64_t> number);
  void add_branches(const ValueRef::Cell::Use& use, std::vector<Decision>& found);
  // Calls `visit` with the lane's steps before `step_position` and the instruction that followed each, while it returns
  // true.
  void walk_back(StepPosition step_position, unsigned lane, InstructionIndex next,
                 const std::function<bool(StepPosition, const Step&, InstructionIndex)>& visit);
  std::optional<Decision> lift_decision(const Cursor& cursor, unsigned lane);

  const Trace& trace_;
  WarpId warp_;
  LaneMask passing_lanes_;
  std::optional<Error> error_;
  sass::LaneEvaluator evaluator_;
  std::deque<ValueRef::Cell> cells_;
  std::deque<ExpressionNode> nodes_;
  std::deque<Decision> choices_;
  size_t lookups_left_;
  std::map<StepPosition, Cursor>
      checkpoints_;  // A long chain goes back through a chunk, but a cursor only runs forwards.
  std::map<const ExpressionNode*, StoredValue> stored_;
  // These caches give each value one node, however often it is read.
  std::map<std::tuple<StepPosition, Register, unsigned>, ValueRef> definitions_, boundary_values_;
  std::map<std::tuple<WarpId, unsigned, uint64_t, unsigned>, ValueRef> constants_;
  std::map<std::pair<const ExpressionNode*, const ExpressionNode*>, ValueRef> pairs_;
  std::map<const ExpressionNode*, ValueRef> divisions_;
};

// At the end of a warp's history, the site is that of the instruction at which the lane was stopped.
Site get_site(const Cursor& cursor, unsigned lane);
inline bool same(const ValueRef& one, const ValueRef& other) { return &*one == &*other; }

// Whether `node` is an operation that can be printed as an equation, and all its operands are known.
bool has_equation(const ExpressionNode& node);

// What the cursor's step wrote to `reg`.
ValueRef lift(Graph& graph, const Cursor& cursor, Register reg, unsigned lane);
// A floating-point source operand of the cursor's step, with its sign. The step writes a register.
ValueRef lift_floating_source(Graph& graph, const Cursor& cursor, size_t index, unsigned lane);
// The 64-bit value whose halves these are; `number` is that value, if it is known.
ValueRef join(Graph& graph, const ValueRef& low, const ValueRef& high, std::optional<uint64_t> number);
std::optional<ValueRef> find_division(Graph& graph, const ValueRef& input);
// The compiler's own routines, for division and the like, have no source, so a call of one is a single operation.
std::optional<ValueRef> lift_routine_result(Graph& graph, const Cursor& cursor, Register reg, unsigned lane);

}  // namespace cudarr::chain
