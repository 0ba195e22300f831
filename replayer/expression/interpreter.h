// Evaluates a syntax tree. Objects in memory are read only when their value is needed, so `big[3]` reads one element.
#pragma once

#include "replayer/expression/catalog.h"
#include "replayer/expression/expression.h"
#include "replayer/expression/syntax.h"
#include "replayer/expression/thread_view.h"

namespace cudarr {

class Interpreter {
 public:
  // `thread` is null before the program has started. All must outlive this.
  Interpreter(Catalog& catalog, ThreadView* thread, const Evaluator::History& history)
      : catalog_(catalog), thread_(thread), history_(history) {}

  Result<Value> evaluate(const SyntaxTree& tree);
  // The type that the text names, or else that of the expression, which is not evaluated.
  struct TypeQueryResult {
    const Type* type = nullptr;
    bool named = false;
    std::optional<Space> points_into;
  };
  Result<TypeQueryResult> evaluate_type(std::string_view text);

  Result<Value> materialize(Value value);  // Follows a reference, and reads what is unread.

 private:
  Result<Value> evaluate_object(const Node& node);   // May be unread.
  Result<Value> evaluate_operand(const Node& node);  // Read, and with an array or function turned into a pointer.
  Result<Value> evaluate_for_type(Result<Value> (Interpreter::*evaluate_node)(const Node&), const Node& node,
                                  bool skip = true);
  Result<Value> dispatch(const Node& node);

  Result<Value> evaluate_name(const Node& node);
  Result<Value> evaluate_dollar_name(const Node& node);
  Result<Value> evaluate_unary(const Node& node);
  Result<Value> evaluate_binary(const Node& node);
  Result<Value> evaluate_logical(const Node& node);
  Result<Value> evaluate_repeat(const Node& node);
  Result<Value> evaluate_conditional(const Node& node);
  Result<Value> evaluate_subscript(const Node& node);
  Result<Value> evaluate_member(const Node& node);
  Result<Value> evaluate_cast(const Node& node);
  Result<Value> evaluate_sizeof(const Node& node);

  Result<Value> evaluate_bool(const Node& node, bool skip);
  Result<Value> decay_value(Value value);
  Result<Value> take_address(const Value& value, const Type* pointee);
  Result<Value> dereference(const Value& pointer);
  Result<Value> follow_reference(Value value);
  Result<> load_value(Value& value);
  Result<const Type*> resolve_type(const TypeName& name);  // Null if there is none.
  Result<const Type*> find_unshadowed_type(const Node& node);
  std::unexpected<Error> make_no_symbol_error(const std::string& name);

  Catalog& catalog_;
  ThreadView* thread_;
  const Evaluator::History& history_;
  bool types_only_ = false;               // In an operand that C would not evaluate.
  bool assumed_ = false;                  // Some operand that was evaluated is assumed, and so the result is.
  std::optional<size_t> error_position_;  // Of the innermost node that failed.
};

}  // namespace cudarr
