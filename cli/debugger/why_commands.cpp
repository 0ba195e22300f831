// `run_why`: where a value came from.
#include <algorithm>
#include <array>

#include "analysis/fault/diagnosis.h"
#include "cli/debugger/arguments.h"
#include "cli/debugger/commands.h"
#include "cli/debugger/output.h"
#include "common/plural.h"
#include "common/text.h"
#include "report/slice/chain_formatter.h"
#include "report/text_report.h"

namespace cudarr {
namespace {

constexpr size_t kAllLines = 200;

ValueType get_value_type(const Value& value) {
  const std::string type = format_type_name(value);
  if (type.ends_with('*')) return ValueType::kAddress;
  if (type.contains("bfloat16")) return ValueType::kBfloat16;
  if (type.contains("half")) return ValueType::kHalf;
  if (type.ends_with("float") || type.ends_with("double")) return ValueType::kFloat;
  const auto number = to_number(value);
  if (!number) return ValueType::kUnknown;
  return std::holds_alternative<uint64_t>(*number) ? ValueType::kUnsigned : ValueType::kSigned;
}

struct WhyRequest {
  std::string_view expression;
  std::optional<ValueType> type;
  bool all = false;
};

Result<WhyRequest> parse_why_request(std::string_view arguments) {
  constexpr std::string_view kLetters = "duafhb";
  constexpr std::array kTypes = {ValueType::kSigned, ValueType::kUnsigned, ValueType::kAddress,
                                 ValueType::kFloat,  ValueType::kHalf,     ValueType::kBfloat16};
  WhyRequest request;
  for (const char letter : take_format(arguments)) {
    if (!kLetters.contains(letter)) return fail("why takes the formats d, u, a, f, h (half) and b (bfloat16).");
    request.type = kTypes[kLetters.find(letter)];
  }
  std::string_view rest = arguments;
  request.all = take_word(rest) == "-all";
  request.expression = request.all ? rest : arguments;
  return request;
}

// A value has a history if it is stored in a register or in memory, or is computed from one such value.
Result<Chain> explain_value(Debugger& debugger, const WhyRequest& request, ChainStart start) {
  CUDARR_TRY(expression, Expression::parse(request.expression));
  CUDARR_TRY(scope, debugger.session.get_scope());
  ValueDependencies reads;
  CUDARR_TRY(value, debugger.session.evaluator().evaluate(expression, scope, &reads));
  if (value.absence == Absence::kOptimizedOut)
    return fail("{} is optimized out here. Go back to where it is used, and ask there.",
                escape_unprintable(request.expression));
  if (value.bytes.size() > 8)
    return fail("{} is larger than 8 bytes: ask about one member or element.", escape_unprintable(request.expression));
  const bool has_storage = value.memory || !value.registers.empty();
  if (!has_storage && reads.memory.size() == 1 && reads.memory[0].size <= 8) value.memory = reads.memory[0];
  if (!has_storage && reads.memory.empty()) value.registers = reads.registers;
  const std::vector<Register>& registers = value.registers;
  if (!value.memory &&
      (registers.empty() || registers.size() > 2 || (registers.size() == 2 && registers[1] != registers[0] + 1)))
    return fail(
        "{} has no single storage location, so it has no history of its own: ask about a variable, a register or "
        "memory.",
        escape_unprintable(request.expression));
  const bool has_declared_type = has_storage && !request.expression.starts_with('$');
  start.type = request.type.value_or(has_declared_type ? get_value_type(value) : ValueType::kUnknown);
  const Trace& trace = debugger.session.trace();
  if (value.memory)
    return slice_memory_value(trace, start, value.memory->location, value.memory->size, value.memory->bank);
  if (scope.frame != nullptr && scope.frame->call_depth > 0) {
    if (!scope.frame->call) return fail("This frame's registers were set before the recorded history begins.");
    start.step_position = *scope.frame->call;
  }
  return slice_register_value(trace, start, registers[0], registers.size());
}

Result<Chain> explain_position(Debugger& debugger, const ChainStart& start) {
  const Trace& trace = debugger.session.trace();
  for (const Fault& fault : debugger.faults)
    if (fault.position == start.step_position && fault.lane == start.lane)
      return diagnose_fault(trace, fault, debugger.faults).transform([](Diagnosis diagnosis) {
        return std::move(diagnosis.chain);
      });
  return slice_control_dependence(trace, start);
}

Result<> go_to_link(Debugger& debugger, uint64_t number) {
  if (debugger.links.empty()) return fail("There is no link to go to: ask \"why EXPRESSION\" first.");
  if (number == 0 || number > debugger.links.size())
    return fail("The latest chain has {}.", format_count(debugger.links.size(), "numbered link"));
  return show_stop(debugger, debugger.session.jump(debugger.links[number - 1]), true);
}

Result<> run_why(Debugger& debugger, std::string_view arguments) {
  if (const auto number = parse_number(arguments.substr(arguments.starts_with('#') ? 1 : 0)))
    return go_to_link(debugger, *number);
  CUDARR_TRY(request, parse_why_request(arguments));
  CUDARR_CHECK(debugger.session.get_cursor());
  const ThreadPosition position = *debugger.session.position();
  const ChainStart start{position.step_position, position.lane};
  CUDARR_TRY(complete_chain,
             request.expression.empty() ? explain_position(debugger, start) : explain_value(debugger, request, start));
  const FormattedChain chain =
      format_chain(debugger.session.trace(), complete_chain, request.all ? kAllLines : kChainLines);
  debugger.links.clear();
  for (const Link& link : chain.links)
    if (link.step_position && link.kind != LinkKind::kSymptom)
      debugger.links.push_back({*link.step_position, link.lane});
  const std::vector<std::string> lines = format_chain_lines(chain, true);
  for (const std::string& line : lines) debugger.print_line("{}", escape_unprintable(line));
  if (lines.empty()) debugger.print_line("The recorded steps hold nothing that led here.");
  return {};
}

}  // namespace

std::vector<Command> get_why_commands() {
  return {{"why", "", "[/FORMAT] [-all] [EXPRESSION] | NUMBER",
           "Follow a value back to its origin, or go to a numbered link of the latest chain.\n"
           "Without an expression it explains the fault, or else the condition that sent the thread here.\n"
           "A format says what a register holds: d, u, a (a pointer), f, h (half) or b (bfloat16). -all leaves out no "
           "link.",
           run_why, RepeatMode::kNever, CompletionKind::kExpression}};
}

}  // namespace cudarr
