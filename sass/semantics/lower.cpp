#include "sass/semantics/lower.h"

#include <algorithm>
#include <unordered_map>
#include <utility>
#include <vector>

#include "sass/decode/decoder.h"
#include "sass/semantics/families.h"

namespace cudarr::sass {
namespace {

struct FamilyRule {
  Family family;
  const Rule* rule;
};

std::span<const FamilyRule> find_rules(std::string_view opcode) {
  static const auto kRulesByOpcode = [] {
    std::unordered_map<std::string_view, std::vector<FamilyRule>> rules;
    for (const RuleTable& table : kRuleTables)
      for (const Rule& rule : table.get_rules())
        for (std::string_view opcodes = rule.opcodes; !opcodes.empty();)
          rules[take_field(opcodes, ' ')].push_back({table.family, &rule});
    return rules;
  }();
  const auto found = kRulesByOpcode.find(opcode);
  return found == kRulesByOpcode.end() ? std::span<const FamilyRule>() : found->second;
}

// Returns the operands of `decoded` as tokens. The text loses a NaN's payload, so floating-point immediates take their
// values from `original`.
std::optional<std::vector<Token>> get_tokens(const Instruction& decoded, const Instruction& original) {
  std::vector<Token> tokens;
  tokens.reserve(decoded.operands.size());
  for (const Operand& operand : decoded.operands) {
    std::optional<Token> token = parse_operand(operand.text);
    if (!token) return std::nullopt;
    token->operand.width = operand.width;
    token->operand.written = operand.written;
    if (token->form == Form::kFloat) {
      if (original.operands.size() != decoded.operands.size()) return std::nullopt;
      token->operand.value = original.operands[tokens.size()].value;
    }
    tokens.push_back(std::move(*token));
  }
  return tokens;
}

// Adds the slots of the operands to Operation::inputs and Operation::outputs. Returns false if they are too many.
bool list_slots(Operation& operation) {
  bool fits = true;
  const auto add_slots = [&](SlotList& list, Slot first, unsigned count) {
    if (first == kZeroRow || first == kDiscardRow || first >= kTruePredicate) return;
    fits = fits && list.count + count <= SlotList::kCapacity;
    for (unsigned index = 0; fits && index < count; ++index) list.add(first + index);
  };
  for (const Source& source : operation.sources) add_slots(operation.inputs, source.slot, source.width);
  for (const PredicateSource& source : operation.predicate_sources) add_slots(operation.inputs, source.slot, 1);
  for (const Destination& result : operation.destinations) add_slots(operation.outputs, result.slot, result.width);
  for (const Slot slot : operation.predicate_destinations) add_slots(operation.outputs, slot, 1);
  return fits;
}

bool is_name_character(char c) {
  return (c >= '0' && c <= '9') || (c >= 'A' && c <= 'Z') || (c >= 'a' && c <= 'z') || c == '_';
}

// Replaces each register's name in `text` by its class, and each number by "imm".
std::string normalize_operand(std::string_view text) {
  std::string form;
  while (!text.empty()) {
    if (text.starts_with("-0x")) text.remove_prefix(1);
    const size_t length = std::max<size_t>(std::ranges::find_if_not(text, is_name_character) - text.begin(), 1);
    const std::string_view word = text.substr(0, length);
    const std::string_view stem = word.substr(0, word.find_last_not_of("0123456789") + 1);
    text.remove_prefix(length);
    if (word == "reuse" && form.ends_with('.')) {
      form.pop_back();
    } else if (word.starts_with("0x")) {
      form += "imm";
    } else {
      const bool is_numbered =
          stem == "R" || stem == "UR" || stem == "P" || stem == "UP" || stem == "B" || stem == "SB";
      form += is_numbered && !form.ends_with('.') ? stem : word;
    }
  }
  return form;
}

}  // namespace

Operation lower(const Instruction& instruction, const Target& target) {
  Instruction decoded = {.address = instruction.address};
  decode_instruction({.text = instruction.text, .offset = instruction.address.value}, decoded);
  Operation initial;
  const bool has_valid_guard = !decoded.guard || has_slots(decoded.guard->predicate);
  if (decoded.guard && has_valid_guard) initial.guard = {get_slot(decoded.guard->predicate), decoded.guard->inverted};
  if (decoded.decoded && (instruction.text.starts_with("@!PT ") || instruction.text.starts_with("@!UPT "))) {
    initial.family = Family::kNoOperation;
    return initial;
  }

  if (const auto tokens = get_tokens(decoded, instruction); tokens && decoded.decoded && has_valid_guard) {
    Match match = {.instruction = decoded, .target = target};
    for (const auto [family, rule] : find_rules(decoded.opcode)) {
      Operation operation = initial;
      operation.family = rule->lower != nullptr ? family : Family::kNoOperation;
      if (!match_rule(*rule, *tokens, match, operation)) continue;
      if (rule->lower != nullptr && !rule->lower(match, operation)) continue;
      if (operation.evaluator == nullptr || list_slots(operation)) return operation;
    }
  }
  initial.unsupported_form = get_form(instruction);
  return initial;
}

std::string get_form(const Instruction& instruction) {
  const Statement statement = split_statement(instruction.text);
  std::string form = std::string(statement.opcode).append(statement.modifiers);
  std::string_view separator = " ";
  for (const std::string_view text : statement.operands) {
    const std::optional<Token> token = parse_operand(text);
    form += std::exchange(separator, ", ");
    form += token && token->form == Form::kFloat ? "fimm" : normalize_operand(text);
  }
  return form;
}

}  // namespace cudarr::sass
