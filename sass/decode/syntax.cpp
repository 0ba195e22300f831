#include "sass/decode/syntax.h"

#include <algorithm>
#include <charconv>

#include "common/strings.h"

namespace cudarr::sass {
namespace {

bool consume(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

// Removes and returns what comes before the first of `separators`, and drops that separator.
std::string_view take_until(std::string_view& text, std::string_view separators) {
  const std::string_view head = text.substr(0, text.find_first_of(separators));
  text.remove_prefix(std::min(head.size() + 1, text.size()));
  return head;
}

bool is_digit(char c) { return c >= '0' && c <= '9'; }

std::optional<int64_t> parse_hex_literal(std::string_view text) {
  const bool negative = consume(text, "-");
  if (!consume(text, "0x")) return std::nullopt;
  const auto magnitude = parse_integer<uint64_t>(text, 16);
  if (!magnitude) return std::nullopt;
  return static_cast<int64_t>(negative ? -*magnitude : *magnitude);
}

bool is_float(std::string_view text) {
  if (!consume(text, "-")) consume(text, "+");
  if (text == "INF" || text == "QNAN" || text == "SNAN") return true;
  return !text.empty() && is_digit(text.front()) && is_digit(text.back());
}

bool is_name(std::string_view text) {
  const auto in_name = [](char c) { return is_digit(c) || c == '_' || ((c | 0x20) >= 'a' && (c | 0x20) <= 'z'); };
  return !text.empty() && std::ranges::all_of(text, in_name);
}

bool add_term(std::string_view term, Address& address) {
  if (const auto offset = parse_hex_literal(term)) {
    address.offset = *offset;
    return true;
  }
  const std::string_view name = take_until(term, ".");
  const std::optional<Register> reg = parse_register(name);
  if (!reg && name != "RZ" && name != "URZ") return false;
  (name.starts_with('U') ? address.uniform : address.base) = reg;
  while (!term.empty()) {
    const std::string_view suffix = take_until(term, ".");
    if (suffix == "64" || suffix == "U32") {
      address.base_width = suffix == "64" ? 2 : 1;
    } else if (suffix == "X4" || suffix == "X8" || suffix == "X16") {
      std::from_chars(suffix.begin() + 1, suffix.end(), address.scale);
    } else {
      return false;
    }
  }
  return true;
}

// Reads "[R2.64+UR4+-0x10]". What may follow it, such as .H0_H0, selects a part of the value.
bool parse_address(std::string_view text, Address& address) {
  if (!consume(text, "[")) return false;
  for (std::string_view sum = take_until(text, "]"); !sum.empty();)
    if (!add_term(take_until(sum, "+"), address)) return false;
  return true;
}

bool parse_bracketed(std::string_view text, Token& token) {
  token.form = Form::kAddress;
  token.operand.kind = OperandKind::kMemory;
  if (text.starts_with('[')) return parse_address(text, token.address);

  const std::string_view selector_with_brackets = text.substr(text.find('['));
  const std::string_view prefix = take_until(text, "[");
  const std::string_view selector = take_until(text, "]");
  if (prefix == "c") {
    token.form = Form::kConstant;
    const auto bank = parse_hex_literal(selector);
    token.address.bank = bank.value_or(0);
    return bank && parse_address(trim(text), token.address);
  }
  if (prefix == "tmem" || prefix == "idesc") {
    token.form = Form::kDescriptor;
    token.operand.kind = OperandKind::kOther;
    const bool is_valid = text.empty() && parse_address(selector_with_brackets, token.address) && !token.address.base;
    token.descriptor = token.address.uniform;
    token.descriptor_width = 1;
    return is_valid;
  }
  if (prefix != "cx" && prefix != "desc" && prefix != "gdesc") return false;
  token.descriptor = parse_register(selector);
  if (!token.descriptor && selector != "URZ") return false;
  if (prefix == "gdesc") token.descriptor_width = 4;  // One pair for each of two matrices.
  if (prefix == "cx") token.form = Form::kConstant;
  if (text.starts_with('[')) return parse_address(text, token.address);
  token.form = Form::kDescriptor;
  token.operand.kind = OperandKind::kOther;
  return true;
}

bool parse_named(std::string_view text, Token& token) {
  Operand& operand = token.operand;
  const std::string_view name = take_until(text, ".|");
  const bool predicate = name.starts_with('P') || name.starts_with("UP");
  if (const auto reg = parse_register(name)) {
    token.form = predicate ? Form::kPredicate : Form::kData;
    operand.kind = OperandKind::kRegister;
    operand.reg = *reg;
  } else if (name == "RZ" || name == "URZ" || name == "SRZ" || name == "PT" || name == "UPT") {
    token.form = predicate ? Form::kPredicate : Form::kData;
    operand.kind = OperandKind::kImmediate;
    operand.value = predicate ? 1 : 0;
  } else if (name == "PR" || name == "UPR") {
    token.form = Form::kPredicates;
    operand.reg.kind = name == "PR" ? RegisterKind::kPredicate : RegisterKind::kUniformPredicate;
  } else if (name.starts_with("SR")) {
    token.form = Form::kSpecial;
    operand.kind = OperandKind::kSpecial;
  } else {
    return is_name(name) || name.starts_with('{');
  }
  return true;
}

}  // namespace

Statement split_statement(std::string_view text) {
  Statement statement;
  if (consume(text, "@")) statement.guard = take_until(text, " ");
  const std::string_view mnemonic = take_until(text, " ");
  statement.opcode = mnemonic.substr(0, mnemonic.find('.'));
  statement.modifiers = mnemonic.substr(statement.opcode.size());
  // A register and the offset that goes with it, as in "BRX R2 -0x330", have only a space between them.
  while (!text.empty()) {
    // A set, as in "DEPBAR {2,1}", is one operand, and the last.
    // The constant of a 16-bit operation has a space in it: "c[0x0] [0x1e8].H0_H0".
    const bool has_space = !text.starts_with(' ') && text.substr(0, text.find(',')).contains("] [");
    const std::string_view operand = take_until(text, text.starts_with('{') ? "" : has_space ? "," : ", ");
    if (!operand.empty()) statement.operands.push_back(operand);
  }
  return statement;
}

std::optional<Token> parse_operand(std::string_view text) {
  Token token;
  Operand& operand = token.operand;
  operand.text = text;
  if (const auto integer = parse_hex_literal(text); integer || is_float(text)) {
    token.form = integer ? Form::kInteger : Form::kFloat;
    operand.kind = OperandKind::kImmediate;
    operand.value = integer.value_or(0);
    return token;
  }
  operand.negated = consume(text, "-");
  operand.inverted = consume(text, "~") || consume(text, "!");
  operand.absolute = consume(text, "|");
  if (!(text.contains('[') ? parse_bracketed(text, token) : parse_named(text, token))) return std::nullopt;
  return token;
}

}  // namespace cudarr::sass
