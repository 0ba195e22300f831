// C expressions over a thread's variables, registers and memory, shown as gdb shows them.
//
//   Evaluator evaluator(trace);
//   CUDARR_TRY(expression, Expression::parse("x[i] + 1"));
//   const Scope scope{cursor, lane};
//   CUDARR_TRY(value, evaluator.evaluate(expression, scope));
//   out << evaluator.format(value, scope);
//
// A value that was not recorded is not an error: it is a Value with an Absence, and so is what is computed from
// it. Errors come from an invalid expression, such as a name that is not in scope.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/result.h"
#include "replayer/cursor.h"
#include "replayer/expression/frames.h"
#include "replayer/expression/value.h"

namespace cudarr {

struct SyntaxTree;

// Parsing needs no scope, so an expression is parsed once and evaluated anywhere. Copies are cheap.
class Expression {
 public:
  // An error has three lines: what is wrong, the text, and a caret under the error's position.
  static Result<Expression> parse(std::string_view text);

  const std::string& text() const;
  const SyntaxTree& tree() const { return *tree_; }

 private:
  explicit Expression(std::shared_ptr<const SyntaxTree> tree) : tree_(std::move(tree)) {}
  std::shared_ptr<const SyntaxTree> tree_;
};

// Where names are looked up: one frame of one lane, before the cursor's step.
struct Scope {
  const Cursor& cursor;
  unsigned lane = 0;
  const Frame* frame = nullptr;  // One of backtrace(cursor, lane). Null is the innermost, which needs no backtrace.
  bool use_last_known_value =
      false;  // Each variable that is <optimized out> takes its last known value, if it has one.
};

// The registers and memory that one evaluation read. Its result stays the same until one of these changes, or, if
// `follows_code`, until the thread moves to an instruction at which a variable has another location.
struct ValueDependencies {
  std::vector<Register> registers;
  std::vector<MemoryExtent> memory;
  bool follows_code = false;  // It names $pc, or a local variable or parameter.
};

struct NamedValue {
  std::string name;
  Value value;
};

struct PastValue {
  Value value;
  StepPosition position;  // The last position at which the variable had a location.
};

struct Format {
  char letter = 0;  // One of gdb's x, z, o, t, d, u, c, a, f and s; 0 shows each type in its own way.
  // As `print` does, put a pointer's or reference's type before it. `info locals` and `compute_backtrace` do not.
  bool pointer_type = true;
  bool padded = false;        // With x and t, keep leading zeros, as `x` does.
  bool scalars_only = false;  // Show "..." for a struct or array, as in the arguments of a frame.
  bool show_reasons =
      true;  // "<not recorded: why>" for a top-level value, not just "<not recorded>"; also for "<assumed>".
};

inline constexpr std::string_view kAssumedSuffix =
    " <assumed>";  // Ends an assumed value that is shown without reasons.

Result<char> parse_format_letter(std::string_view letters);  // "x" of `print/x`.

// Holds the debug information and types of one trace, so it must outlive its values.
class Evaluator {
 public:
  explicit Evaluator(const Trace& trace);
  Evaluator(Evaluator&&) noexcept;
  ~Evaluator();

  // Asked for each name that starts with $ and is no register: "$", "$$", "$$2", "$1", "$foo". nullopt causes an error.
  using History = std::function<std::optional<Value>(std::string_view name)>;
  void set_history(History history);

  Result<Value> evaluate(const Expression& expression, const Scope& scope, ValueDependencies* reads = nullptr);
  // Before the program starts there is no thread: only literals and history.
  Result<Value> evaluate(const Expression& expression);

  // For `watch -l`: rereads the memory or registers of `earlier`, with its type. It must have a location.
  Result<Value> reload(const Value& earlier, const Scope& scope, ValueDependencies* reads = nullptr);
  // For `x`: where a pointer or an integer points, or where an array or struct lies. The size is that of the object.
  Result<MemoryExtent> get_memory_extent(const Value& value, const Scope& scope);

  // If the expression is <optimized out>: its value with Scope::use_last_known_value, if that is known.
  Result<std::optional<PastValue>> evaluate_last_known(const Expression& expression, const Scope& scope);

  // What the function that holds `in_callee` has returned, just after its return. Nullopt for void, or without -G.
  Result<std::optional<Value>> get_return_value(InstructionIndex in_callee, const Scope& after_return);

  // Locals come innermost block first. Without -G there are none, and only a kernel has arguments: those that
  // it was launched with, whatever it has done to them since.
  Result<std::vector<NamedValue>> get_locals(const Scope& scope);
  Result<std::vector<NamedValue>> get_arguments(const Scope& scope);
  Result<std::vector<std::string>> list_names(
      const Scope& scope);  // All that can be named there, sorted: for completion.

  // Both take an expression or the name of a type, and give what follows gdb's "type = ".
  Result<std::string> whatis(std::string_view text, const Scope& scope);
  Result<std::string> ptype(std::string_view text, const Scope& scope);

  // What follows gdb's "$1 = ". The text is safe for a terminal. A scope lets it show strings and what references name.
  std::string format(const Value& value, const Scope& scope, const Format& format = {});
  std::string format(const Value& value, const Format& format = {});

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace cudarr
