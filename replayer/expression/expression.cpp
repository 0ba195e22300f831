#include "replayer/expression/expression.h"

#include <algorithm>
#include <set>

#include "common/text.h"
#include "replayer/expression/arithmetic.h"
#include "replayer/expression/interpreter.h"
#include "replayer/expression/printer.h"
#include "sass/target/abi.h"

namespace cudarr {

Result<Expression> Expression::parse(std::string_view text) {
  CUDARR_TRY(tree, parse_expression(text));
  return Expression(std::make_shared<const SyntaxTree>(std::move(tree)));
}

const std::string& Expression::text() const { return tree_->text; }

Result<char> parse_format_letter(std::string_view letters) {
  if (letters.size() == 1 && std::string_view("xzotducafs").contains(letters[0])) return letters[0];
  return fail("Undefined output format \"{}\". The formats are x, z, o, t, d, u, c, a, f and s.",
              escape_unprintable(letters));
}

struct Evaluator::State {
  Interpreter make_interpreter(ThreadView* thread) { return {catalog, thread, history}; }

  Result<std::vector<NamedValue>> list_variables(const Scope& scope, bool parameters) {
    ThreadView thread(catalog, scope);
    CUDARR_TRY(found, thread.list_variables(parameters));
    for (NamedValue& named : found) {
      CUDARR_TRY(value, make_interpreter(&thread).materialize(std::move(named.value)));
      named = {escape_unprintable(named.name), std::move(value)};
    }
    return std::move(found);
  }

  Result<Interpreter::TypeQueryResult> evaluate_type(std::string_view text, const Scope& scope) {
    ThreadView thread(catalog, scope);
    return make_interpreter(&thread).evaluate_type(text);
  }

  Catalog catalog;
  History history;
};

Evaluator::Evaluator(const Trace& trace) : state_(std::make_unique<State>(Catalog(trace))) {}
Evaluator::Evaluator(Evaluator&&) noexcept = default;
Evaluator::~Evaluator() = default;

void Evaluator::set_history(History history) { state_->history = std::move(history); }

Result<Value> Evaluator::evaluate(const Expression& expression, const Scope& scope, ValueDependencies* reads) {
  ThreadView thread(state_->catalog, scope, reads);
  return state_->make_interpreter(&thread).evaluate(expression.tree());
}

Result<Value> Evaluator::evaluate(const Expression& expression) {
  return state_->make_interpreter(nullptr).evaluate(expression.tree());
}

Result<Value> Evaluator::reload(const Value& earlier, const Scope& scope, ValueDependencies* reads) {
  ThreadView thread(state_->catalog, scope, reads);
  if (!earlier.registers.empty()) return thread.read_registers(earlier.registers, earlier.type);
  if (!earlier.memory) return fail("The value is neither in memory nor in a register.");
  Value value{
      .type = earlier.type, .memory = earlier.memory, .bit_offset = earlier.bit_offset, .bit_size = earlier.bit_size};
  CUDARR_CHECK(thread.load_value(value));
  return value;
}

Result<MemoryExtent> Evaluator::get_memory_extent(const Value& value, const Scope& scope) {
  if (!value.type->is_scalar()) {
    if (value.memory) return *value.memory;
    return fail("The value is not in memory.");
  }
  if (value.type->is(TypeKind::kFloat)) return fail("A floating value is not an address.");
  CUDARR_CHECK(to_number(value));
  const Type* target = value.type->is(TypeKind::kPointer) ? value.type->strip_qualifiers().target : get_builtin("int");
  CUDARR_TRY(pointer, convert(value, state_->catalog.types().get_pointer_type(target)));
  return *ThreadView(state_->catalog, scope).make_pointee(pointer, target).memory;
}

Result<std::optional<PastValue>> Evaluator::evaluate_last_known(const Expression& expression, const Scope& scope) {
  Scope last_known_scope = scope;
  last_known_scope.use_last_known_value = true;
  ThreadView thread(state_->catalog, last_known_scope);
  CUDARR_TRY(value, state_->make_interpreter(&thread).evaluate(expression.tree()));
  if (!thread.last_known_position() || !value.is_complete()) return std::nullopt;
  return PastValue{std::move(value), *thread.last_known_position()};
}

Result<std::optional<Value>> Evaluator::get_return_value(InstructionIndex in_callee, const Scope& after_return) {
  constexpr uint64_t kMaxRegisterResultBytes = 32;
  const Scope innermost{after_return.cursor, after_return.lane};
  ThreadView thread(state_->catalog, innermost);
  CUDARR_TRY(debug, thread.get_debug_info());
  const Type* function = debug == nullptr ? nullptr : debug->find_function_type(in_callee);
  if (function == nullptr || function->kind != TypeKind::kFunction || function->target->is(TypeKind::kVoid))
    return std::nullopt;
  const Type* type = function->target;
  if (type->size > kMaxRegisterResultBytes)
    return make_absent(type, Absence::kNotRecorded, "cudarr cannot find so large a result");
  std::vector<Register> registers;
  for (unsigned word = 0; word * sizeof(uint32_t) < type->size; ++word) registers.push_back(kFirstResult + word);
  CUDARR_TRY(value, thread.read_registers(registers, type));
  return state_->make_interpreter(&thread).materialize(std::move(value));
}

Result<std::vector<NamedValue>> Evaluator::get_locals(const Scope& scope) {
  return state_->list_variables(scope, false);
}

Result<std::vector<NamedValue>> Evaluator::get_arguments(const Scope& scope) {
  return state_->list_variables(scope, true);
}

Result<std::vector<std::string>> Evaluator::list_names(const Scope& scope) {
  ThreadView thread(state_->catalog, scope);
  std::set<std::string> names = {"blockDim", "blockIdx", "gridDim", "threadIdx", "warpSize"};
  for (const bool parameters : {false, true}) {
    CUDARR_TRY(variables, thread.list_variables(parameters));
    for (const NamedValue& variable : variables) names.insert(escape_unprintable(variable.name));
  }
  CUDARR_TRY(debug, thread.get_debug_info());
  if (debug != nullptr)
    for (const std::string& name : debug->list_global_names()) names.insert(escape_unprintable(name));
  return std::vector(names.begin(), names.end());
}

Result<std::string> Evaluator::whatis(std::string_view text, const Scope& scope) {
  CUDARR_TRY(typed, state_->evaluate_type(text, scope));
  const bool alias =
      typed.named && typed.type->kind == TypeKind::kAlias && typed.type->target->name != typed.type->name;
  return format_space_prefix(typed.points_into) + format_type_name(alias ? *typed.type->target : *typed.type);
}

Result<std::string> Evaluator::ptype(std::string_view text, const Scope& scope) {
  CUDARR_TRY(typed, state_->evaluate_type(text, scope));
  return format_space_prefix(typed.points_into) + format_type_definition(*typed.type);
}

std::string Evaluator::format(const Value& value, const Scope& scope, const Format& format) {
  ThreadView thread(state_->catalog, scope);
  return format_value(value, format, &thread);
}

std::string Evaluator::format(const Value& value, const Format& format) { return format_value(value, format, nullptr); }

}  // namespace cudarr
