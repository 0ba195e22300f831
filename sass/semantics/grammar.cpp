#include "sass/semantics/grammar.h"

#include <algorithm>
#include <utility>

#include "common/strings.h"

namespace cudarr::sass {
namespace {

// In the order of Selector, after kNone.
constexpr std::string_view kSelectorNames[] = {"B0",    "B1",    "B2",    "B3",    "H0",     "H1",
                                               "H0_H0", "H1_H1", "H0_H1", "H1_H0", "H0_NH1", "F32"};

Selector parse_selector(std::string_view suffix) {
  const auto* name = std::ranges::find(kSelectorNames, suffix);
  return name == std::end(kSelectorNames) ? Selector::kNone : static_cast<Selector>(name - kSelectorNames + 1);
}

bool consume_optional_mark(std::string_view& text) {
  const bool optional = text.ends_with('?');
  text.remove_suffix(optional ? 1 : 0);
  return optional;
}

// `modifiers` is empty or starts with a dot.
bool match_modifiers(std::string_view pattern, std::string_view modifiers, std::vector<std::string_view>& groups) {
  if (pattern.empty()) return modifiers.empty();
  std::string_view alternatives = take_field(pattern, ' ');
  const bool optional = consume_optional_mark(alternatives);
  const auto try_alternative = [&](std::string_view alternative, std::string_view rest) {
    groups.push_back(alternative);
    if (match_modifiers(pattern, rest, groups)) return true;
    groups.pop_back();
    return false;
  };
  while (!alternatives.empty() && !modifiers.empty()) {
    const std::string_view alternative = take_field(alternatives, '|');
    if (!modifiers.substr(1).starts_with(alternative)) continue;
    const std::string_view rest = modifiers.substr(1 + alternative.size());
    if ((rest.empty() || rest.starts_with('.')) && try_alternative(alternative, rest)) return true;
  }
  return optional && try_alternative({}, modifiers);
}

// One item of Rule::operands.
struct OperandPattern {
  std::string_view letters, decorations;
  uint8_t width = 0;
  bool optional = false;

  explicit OperandPattern(std::string_view text) : optional(consume_optional_mark(text)) {
    const std::string_view head = take_field(text, ':');
    letters = head.substr(0, head.find_first_of("0123456789"));
    width = parse_integer<uint8_t>(head.substr(letters.size())).value_or(0);
    decorations = text;
  }

  bool has_letter(std::string_view any) const { return letters.find_first_of(any) != std::string_view::npos; }

  bool has_decoration(std::string_view name) const {
    for (std::string_view rest = decorations; !rest.empty();)
      if (take_field(rest, ':') == name) return true;
    return false;
  }

  uint8_t get_width(const Token& token) const { return width != 0 ? width : token.operand.width; }

  // Returns the sign bits of a floating-point operand, or 0 for any other.
  uint64_t get_sign_mask(const Token& token) const {
    if (has_decoration("half2")) return 0x8000'8000;
    if (has_decoration("float2")) return 0x8000'0000'8000'0000;
    if (has_decoration("float")) return uint64_t{1} << (get_width(token) == 2 ? 63 : 31);
    return 0;
  }

  bool accepts_kind(const Token& token) const {
    const Operand& operand = token.operand;
    const bool is_literal = operand.kind == OperandKind::kImmediate;
    switch (token.form) {
      case Form::kData:
        if (!is_literal && !has_slots(operand.reg, get_width(token))) return false;
        return has_letter("Rrvx") || (has_letter("u") && operand.text.contains("UR")) ||
               (has_letter("z") && is_literal);
      case Form::kPredicate:
        if (!is_literal && !has_slots(operand.reg)) return false;
        return has_letter(operand.inverted ? "p" : "pP") || (is_literal && has_letter(operand.inverted ? "o" : "tT"));
      case Form::kPredicates:
        return has_letter("m");
      case Form::kInteger:
        return has_letter("ivl");
      case Form::kFloat:
        return has_letter("fx");
      case Form::kAddress:
        return has_letter("a") && has_address_slots(token.address);
      case Form::kConstant:
        if (token.descriptor || operand.text.contains("cx[")) return false;
        if (has_letter("k")) return has_address_slots(token.address);
        return has_letter("cvx") && !token.address.base && !token.address.uniform && get_width(token) <= 2 &&
               std::in_range<uint16_t>(token.address.offset);
      case Form::kDescriptor:
        return has_letter("d") && (!token.descriptor || has_slots(*token.descriptor, token.descriptor_width));
      case Form::kSpecial:
        return has_letter("s");
      case Form::kName:
        return has_letter("n");
    }
    std::unreachable();
  }

  static bool has_address_slots(const Address& address) {
    return (!address.base || has_slots(*address.base, std::max<unsigned>(address.base_width, 1))) &&
           (!address.uniform || has_slots(*address.uniform));
  }

  bool accepts_suffix(std::string_view suffix) const {
    using enum Selector;
    const Selector selector = parse_selector(suffix);
    return has_decoration(suffix) || (selector >= kB0 && selector <= kB3 && has_decoration("bytes")) ||
           (selector >= kH0 && selector <= kH1 && has_decoration("halves")) ||
           (selector >= kH0H0 && selector <= kH1H0 && has_decoration("swizzle"));
  }

  bool accepts(const Token& token) const {
    const Operand& operand = token.operand;
    if (!accepts_kind(token)) return false;
    const bool is_float = get_sign_mask(token) != 0;
    if (operand.absolute && !is_float) return false;
    if (operand.negated && !is_float && (operand.inverted || !has_decoration("neg"))) return false;
    if (operand.inverted && token.form != Form::kPredicate && !has_decoration("not")) return false;
    const std::vector<std::string_view> suffixes = get_suffixes(token);
    const auto is_selector = [](std::string_view suffix) { return parse_selector(suffix) != Selector::kNone; };
    return std::ranges::count_if(suffixes, is_selector) <= 1 &&
           std::ranges::all_of(suffixes, [&](std::string_view suffix) { return accepts_suffix(suffix); });
  }
};

bool match_operands(std::string_view pattern, std::span<const Token> tokens, std::vector<const Token*>& matched) {
  if (pattern.empty()) return tokens.empty();
  const OperandPattern item(take_field(pattern, ' '));
  const auto try_token = [&](const Token* token) {
    matched.push_back(token);
    if (match_operands(pattern, tokens.subspan(token != nullptr ? 1 : 0), matched)) return true;
    matched.pop_back();
    return false;
  };
  return (!tokens.empty() && item.accepts(tokens.front()) && try_token(&tokens.front())) ||
         (item.optional && try_token(nullptr));
}

Slot get_operand_slot(const Token* token, Slot otherwise) {
  return token != nullptr && token->operand.kind == OperandKind::kRegister ? get_slot(token->operand.reg) : otherwise;
}

Source make_source(const OperandPattern& item, const Token& token) {
  const Operand& operand = token.operand;
  Source source = {.slot = get_operand_slot(&token, kZeroRow),
                   .width = item.get_width(token),
                   .kind = SourceKind::kRegister,
                   .negated = operand.negated,
                   .absolute = operand.absolute,
                   .inverted = operand.inverted};
  const uint64_t width_mask = source.width == 1 ? 0xffff'ffff : ~uint64_t{0};
  if (token.form == Form::kConstant) {
    source.kind = SourceKind::kConstant;
    source.slot = kConstantRow;
  } else if (operand.kind == OperandKind::kImmediate) {
    source.kind = SourceKind::kImmediate;
    source.xor_mask = operand.value & width_mask;
  }
  const uint64_t sign_mask = item.get_sign_mask(token);
  if (operand.absolute) source.and_mask = ~sign_mask;
  if (operand.negated) source.xor_mask ^= sign_mask != 0 ? sign_mask : width_mask;
  if (operand.inverted) source.xor_mask ^= width_mask;
  for (const std::string_view suffix : get_suffixes(token))
    source.selector = std::max(source.selector, parse_selector(suffix));
  return source;
}

// `access` is the decoder's description of the operand, if it has one.
AddressOperand make_address(const Address& address, const Access* access) {
  return {.offset = address.offset,
          .base = address.base ? get_slot(*address.base) : kZeroRow,
          .uniform = address.uniform ? get_slot(*address.uniform) : kZeroRow,
          .wide_base = access != nullptr ? access->wide_base : address.base_width == 2,
          .wide_uniform = access != nullptr && access->wide_uniform,
          .scale = address.scale,
          .bank = address.bank};
}

bool set_operands(std::string_view pattern, std::span<const Token> tokens, const Match& match, Operation& operation) {
  size_t destination_count = 0, predicate_destination_count = 0, source_count = 0, predicate_count = 0;
  size_t address_count = 0, written_count = 0, uniform_written_count = 0;
  for (const Token* token : match.tokens) {
    const OperandPattern item(take_field(pattern, ' '));
    if (token != nullptr && item.has_letter("RP") && token->operand.kind == OperandKind::kRegister) {
      ++written_count;
      uniform_written_count += is_uniform(token->operand.reg) ? 1 : 0;
    }
    if (item.has_letter("R")) {
      operation.destinations.at(destination_count++) = {get_operand_slot(token, kDiscardRow),
                                                        token != nullptr ? item.get_width(*token) : uint8_t{1}};
    } else if (item.has_letter("PT")) {
      operation.predicate_destinations.at(predicate_destination_count++) = get_operand_slot(token, kDiscardPredicate);
    } else if (item.has_letter("pto")) {
      const bool inverted = token != nullptr ? token->operand.inverted : item.has_decoration("false");
      operation.predicate_sources.at(predicate_count++) = {get_operand_slot(token, kTruePredicate), inverted};
    } else if (item.has_letter("ak")) {
      AddressOperand& address = operation.addresses.at(address_count++);
      if (token == nullptr) continue;
      const Operand& decoded = match.instruction.operands[token - tokens.data()];
      const bool is_access = decoded.kind == OperandKind::kMemory;
      address = make_address(token->address, is_access ? &match.instruction.accesses[decoded.value] : nullptr);
    } else if (item.has_letter("ruzifcvx")) {
      Source& source = operation.sources.at(source_count++);
      if (token == nullptr) continue;
      source = make_source(item, *token);
      if (token->form != Form::kConstant) continue;
      if (operation.constant) return false;
      operation.constant = {static_cast<uint16_t>(token->address.offset), token->address.bank, source.width};
    }
  }
  operation.is_uniform = written_count != 0 && uniform_written_count == written_count;
  return true;
}

}  // namespace

std::string_view take_field(std::string_view& text, char separator) {
  const std::string_view field = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(field.size() + 1, text.size()));
  return field;
}

std::vector<std::string_view> get_suffixes(const Token& token) {
  std::vector<std::string_view> suffixes;
  if (token.form == Form::kInteger || token.form == Form::kFloat || token.form == Form::kSpecial) return suffixes;
  std::string_view text = token.operand.text;
  text.remove_prefix(text.rfind(']') + 1);
  take_field(text, '.');
  while (!text.empty())
    if (const std::string_view suffix = trim(take_field(text, '.'), "|"); suffix != "reuse") suffixes.push_back(suffix);
  return suffixes;
}

bool Match::has(std::string_view alternative) const { return std::ranges::find(groups, alternative) != groups.end(); }

std::optional<unsigned> Match::find(std::initializer_list<std::string_view> alternatives) const {
  const auto* found =
      std::ranges::find_if(alternatives, [&](std::string_view each) { return !each.empty() && has(each); });
  return found == alternatives.end() ? std::nullopt : std::optional<unsigned>(found - alternatives.begin());
}

std::string_view Match::get_text(unsigned item) const {
  return has_operand(item) ? std::string_view(tokens[item]->operand.text) : std::string_view();
}

bool Match::has_suffix(unsigned item, std::string_view suffix) const {
  return has_operand(item) && std::ranges::count(get_suffixes(*tokens[item]), suffix) != 0;
}

bool match_rule(const Rule& rule, std::span<const Token> tokens, Match& match, Operation& operation) {
  match.groups.clear();
  match.tokens.clear();
  return match_modifiers(rule.modifiers, match.instruction.modifiers, match.groups) &&
         match_operands(rule.operands, tokens, match.tokens) && set_operands(rule.operands, tokens, match, operation);
}

}  // namespace cudarr::sass
