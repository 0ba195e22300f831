#include "cli/dap/variables.h"

#include <cctype>

#include "cli/dap/memory.h"
#include "cli/debugger/arguments.h"
#include "cli/debugger/output.h"
#include "common/text.h"
#include "replayer/expression/arithmetic.h"
#include "replayer/session/inline_levels.h"

namespace cudarr::dap {
namespace {

constexpr uint64_t kMaxPageSize = 10'000;

Format make_format(bool hexadecimal) { return {.letter = hexadecimal ? 'x' : '\0', .pointer_type = false}; }

// An expression with an operator before or after it. What has no expression has no parts with one.
std::string compose_expression(std::string_view before, const std::string& expression, std::string_view after) {
  if (expression.empty()) return {};
  bool plain = true;
  for (size_t i = 0; i < expression.size(); ++i) {
    if (expression.compare(i, 2, "->") == 0)
      ++i;
    else if (std::isalnum(static_cast<unsigned char>(expression[i])) == 0)
      plain = plain && std::string_view("_$.:[]").contains(expression[i]);
  }
  return format_text("{}{}{}", before, plain ? expression : '(' + expression + ')', after);
}

bool is_non_null_pointer(const Value& value) {
  return value.type->is(TypeKind::kPointer) && to_bool(value).value_or(false);
}

uint64_t get_element_count(const Value& value) {
  return value.type->is(TypeKind::kArray) ? value.type->strip_qualifiers().count : 0;
}

bool has_children(const Value& value) {
  if (!is_non_null_pointer(value))
    return !value.type->strip_qualifiers().members.empty() || get_element_count(value) > 0;
  const Type& target = *value.type->strip_qualifiers().target;
  return target.size > 0 && !target.is(TypeKind::kVoid) && !target.is(TypeKind::kFunction);
}

}  // namespace

Result<std::vector<ListedScope>> Variables::list_scopes(const FrameContext& frame_context) {
  CUDARR_TRY(scope, target_.select_context(frame_context));
  CUDARR_TRY(arguments, target_.session().evaluator().get_arguments(scope));
  const auto reference = [&](Kind kind) { return nodes_.add({frame_context, kind}); };
  std::vector<ListedScope> listed;
  if (has_variables(scope.cursor.code())) listed.push_back({"Locals", "locals", reference(Kind::kLocals)});
  if (!arguments.empty()) listed.push_back({"Arguments", "arguments", reference(Kind::kArguments)});
  listed.push_back({"Registers", "registers", reference(Kind::kRegisters)});
  listed.push_back({"CUDA", "", reference(Kind::kCoordinates)});
  return listed;
}

Result<Variables::Node*> Variables::find_node(int64_t reference) {
  if (Node* found = nodes_.find(reference)) return found;
  return fail("There is no variable with the reference {} at this stop.", reference);
}

Result<std::vector<Variables::Part>> Variables::evaluate_all(const std::vector<std::string>& expressions) {
  std::vector<Part> parts;
  for (const std::string& expression : expressions) {
    CUDARR_TRY(value, cudarr::evaluate(target_.debugger(), expression));
    parts.push_back({expression.substr(expression.starts_with('$') ? 1 : 0), expression, std::move(value)});
  }
  return parts;
}

Result<Variables::Part> Variables::dereference(const Part& pointer, const Scope& scope) {
  Evaluator& evaluator = target_.session().evaluator();
  CUDARR_TRY(extent, evaluator.get_memory_extent(pointer.value, scope));
  CUDARR_TRY(value,
             evaluator.reload(make_unread(pointer.value.type->strip_qualifiers().target, extent.location, extent.bank),
                              scope));
  value.assumed |= pointer.value.assumed;
  return Part{compose_expression("*", pointer.name, ""), compose_expression("*", pointer.expression, ""),
              std::move(value)};
}

Result<std::vector<Variables::Part>> Variables::get_named_children(const Node& node, const Scope& scope) {
  std::vector<Part> parts;
  switch (node.kind) {
    case Kind::kCoordinates:
      return evaluate_all({"threadIdx", "blockIdx", "blockDim", "gridDim"});
    case Kind::kRegisters: {
      std::vector<std::string> names = {"$pc"};
      for (const Register reg : get_used_registers(scope.cursor)) names.push_back('$' + to_string(reg));
      return evaluate_all(names);
    }
    case Kind::kLocals:
    case Kind::kArguments: {
      Evaluator& evaluator = target_.session().evaluator();
      CUDARR_TRY(variables, node.kind == Kind::kLocals ? evaluator.get_locals(scope) : evaluator.get_arguments(scope));
      std::map<std::string, unsigned> seen;
      for (auto& [name, value] : variables) {
        const unsigned inner = seen[name]++;  // Only the innermost can be asked for by its name.
        parts.push_back(
            {inner == 0 ? name : format_text("{} (outer {})", name, inner), inner == 0 ? name : "", std::move(value)});
      }
      return parts;
    }
    case Kind::kValue:
      break;
  }

  const bool indirect = node.parent_value.value.type->is(TypeKind::kPointer);
  CUDARR_TRY(object, indirect ? dereference(node.parent_value, scope) : node.parent_value);
  if (indirect && !object.value.type->is_record()) return std::vector{object};
  for (const Member& member : object.value.type->strip_qualifiers().members) {
    const std::string name = escape_unprintable(member.name);
    Value value = get_subobject(object.value, member);
    if (member.is_base)
      parts.push_back(
          {'<' + name + '>', compose_expression('(' + name + ')', object.expression, ""), std::move(value)});
    else if (name.empty())  // Its members are named as if they were the outer object's.
      parts.push_back({format_text("<anonymous at {}>", member.offset), object.expression, std::move(value)});
    else
      parts.push_back({name, compose_expression("", node.parent_value.expression, (indirect ? "->" : ".") + name),
                       std::move(value)});
  }
  return parts;
}

Result<Variable> Variables::make_variable(Part part, const FrameContext& frame_context, const Scope& scope,
                                          const Format& format) {
  Evaluator& evaluator = target_.session().evaluator();
  Value& value = part.value;
  if (value.type->is(TypeKind::kReference))
    value = cudarr::evaluate(target_.debugger(), part.expression).value_or(value);
  if (is_unread(value)) {
    CUDARR_TRY(read, evaluator.reload(value, scope));
    read.assumed |= value.assumed;
    value = std::move(read);
  }

  const bool anonymous = part.name.starts_with("<anonymous");
  Variable variable{.name = part.name,
                    .type = escape_unprintable(format_type_name(value)),
                    .expression = anonymous ? "" : part.expression,
                    .elements = get_element_count(value)};
  const auto expression = Expression::parse(variable.expression);
  CUDARR_TRY(text, expression ? format_value(target_.debugger(), *expression, value, scope, format)
                              : evaluator.format(value, scope, format));
  variable.text = std::move(text);

  std::optional<MemoryExtent> extent = value.type->is(TypeKind::kPointer) ? std::nullopt : value.memory;
  if (is_non_null_pointer(value)) {
    CUDARR_TRY(pointed, evaluator.get_memory_extent(value, scope));
    extent = pointed;
  }
  if (extent) variable.memory = format_memory_reference(target_, frame_context.position, *extent);
  if (has_children(value)) variable.reference = nodes_.add({frame_context, Kind::kValue, std::move(part)});
  return variable;
}

Result<std::vector<Variable>> Variables::list_children(int64_t reference, Page page, bool hexadecimal) {
  CUDARR_TRY(parent, find_node(reference));
  CUDARR_TRY(scope, target_.select_context(parent->frame_context));
  const Value& value = parent->parent_value.value;
  const uint64_t elements = parent->kind == Kind::kValue ? get_element_count(value) : 0;
  if (!(elements > 0 ? page.indexed : page.named)) return std::vector<Variable>();
  CUDARR_TRY(named, get_named_children(*parent, scope));

  const uint64_t total = elements > 0 ? elements : named.size();
  const uint64_t remaining_count = total - std::min(total, page.start);
  const uint64_t count = page.count == 0 ? remaining_count : std::min(remaining_count, page.count);
  const auto element = [&](uint64_t index) {
    const Type* type = value.type->strip_qualifiers().target;
    const std::string name = format_text("[{}]", index);
    return Part{name, compose_expression("", parent->parent_value.expression, name),
                get_subobject(value, {.type = type, .offset = index * type->size})};
  };
  std::vector<Variable> listed;
  for (uint64_t index = page.start; listed.size() < std::min(count, kMaxPageSize); ++index) {
    CUDARR_CHECK(target_.session().timeline().check_interrupt());
    const Part part = elements > 0 ? element(index) : named[index];
    CUDARR_TRY(variable, make_variable(part, parent->frame_context, scope, make_format(hexadecimal)));
    if (parent->kind == Kind::kRegisters && part.value.type->is_integral() && part.value.is_complete() && !hexadecimal)
      variable.text =
          format_text("{} ({})", format_value(target_.debugger(), part.value, make_format(true)), variable.text);
    parent->expressions[variable.name] = variable.expression;
    listed.push_back(std::move(variable));
  }
  if (count > kMaxPageSize) listed.push_back({"...", format_text("{} more", count - kMaxPageSize)});
  return listed;
}

Result<Variable> Variables::evaluate(const ScopedExpression& subject, bool hexadecimal) {
  CUDARR_TRY(scope, target_.select_context(subject.frame_context));
  CUDARR_TRY(value, cudarr::evaluate(target_.debugger(), subject.expression));
  return make_variable({subject.expression, subject.expression, std::move(value)}, subject.frame_context, scope,
                       make_format(hexadecimal));
}

Result<ScopedExpression> Variables::find_scoped_expression(int64_t reference, const std::string& name) {
  CUDARR_TRY(parent, find_node(reference));
  if (!parent->expressions.contains(name)) CUDARR_CHECK(list_children(reference, {}, false));
  const auto found = parent->expressions.find(name);
  if (found == parent->expressions.end()) return fail("There is no variable named {} there.", name);
  if (found->second.empty()) return fail("No expression names {} here.", name);
  return ScopedExpression{parent->frame_context, found->second};
}

}  // namespace cudarr::dap
