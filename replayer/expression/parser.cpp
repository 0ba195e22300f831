// Parsing C needs to know which names are types, and here there is no scope to ask. So `(name)` is a cast if what
// follows can only begin an operand, or if the name is certain to be a type; `(name) - 1` is a subtraction.
#include <algorithm>
#include <array>
#include <ranges>

#include "replayer/expression/arithmetic.h"
#include "replayer/expression/syntax.h"
#include "sass/target/abi.h"

namespace cudarr {
namespace {

constexpr unsigned kMaxNesting = 100;

bool is_one_of(std::string_view text, std::initializer_list<std::string_view> choices) {
  return std::ranges::contains(choices, text);
}

// Higher binds tighter; 0 for what is no binary operator. gdb's @ lies between the shifts and the sums.
unsigned get_precedence(std::string_view operator_text) {
  constexpr std::array<std::string_view, 11> kLevels = {
      "||", "&&", "|", "^", "&", "== !=", "< > <= >=", "<< >>", "@", "+ -", "* / %"};
  for (unsigned level = 0; level < kLevels.size(); ++level)
    for (const auto candidate : std::views::split(kLevels[level], ' '))
      if (std::string_view(candidate) == operator_text) return level + 1;
  return 0;
}

class TokenStream {
 public:
  explicit TokenStream(std::vector<Token> tokens) : tokens_(std::move(tokens)) {}

  const Token& peek(size_t ahead = 0) const { return tokens_[std::min(position_ + ahead, tokens_.size() - 1)]; }
  const Token& consume() {
    const Token& token = peek();
    ++position_;
    return token;
  }
  bool consume(std::string_view text) {
    if (peek().text != text) return false;
    ++position_;
    return true;
  }
  bool is_at_end() const { return peek().kind == TokenKind::kEnd; }
  size_t get_position() const { return position_; }
  void rewind(size_t position) { position_ = position; }

  // "a::b::c", from a name or from "::".
  std::string consume_qualified_name() {
    std::string name(peek().kind == TokenKind::kName ? consume().text : "");
    while (peek().text == "::" && peek(1).kind == TokenKind::kName) {
      name += consume().text;
      name += consume().text;
    }
    return name;
  }

 private:
  std::vector<Token> tokens_;
  size_t position_ = 0;
};

// Parses a type name. On failure, the position of the token stream is unspecified.
class TypeParser {
 public:
  explicit TypeParser(TokenStream& tokens) : tokens_(tokens) {}

  std::optional<TypeName> parse() && {
    if (!parse_specifiers()) return std::nullopt;
    parse_pointers(type_.derivations);
    std::vector<TypeName::Derivation> inner;
    if (tokens_.peek().text == "(" && is_one_of(tokens_.peek(1).text, {"*", "&"})) {
      tokens_.consume();
      parse_pointers(inner);
      if (!tokens_.consume(")")) return std::nullopt;
    }
    if (!parse_dimensions()) return std::nullopt;
    type_.derivations.insert(type_.derivations.end(), inner.begin(), inner.end());
    if (type_.derivations.size() > kMaxNesting) return std::nullopt;
    return std::move(type_);
  }

 private:
  bool parse_specifiers() {
    std::vector<std::string_view> words;
    while (true) {
      const std::string_view word = tokens_.peek().text;
      if (is_one_of(word, {"signed", "unsigned", "char", "short", "int", "long"})) {
        words.push_back(tokens_.consume().text);
      } else if (word == "@") {
        if (!parse_address_space()) return false;
      } else if (parse_qualifier(type_.derivations) || tokens_.consume("struct") || tokens_.consume("class") ||
                 tokens_.consume("union") || tokens_.consume("enum")) {
        type_.is_unambiguous = true;
      } else if (tokens_.peek().kind != TokenKind::kName || !words.empty() || !type_.base.empty()) {
        break;
      } else if (!parse_named_base()) {
        return false;
      }
    }
    if (words.empty()) return !type_.base.empty();
    if (!type_.base.empty()) return false;
    type_.base = make_integer_name(words);
    type_.is_unambiguous = true;
    return true;
  }

  static std::string make_integer_name(const std::vector<std::string_view>& words) {
    const auto count = [&](std::string_view word) { return std::ranges::count(words, word); };
    std::string name = "int";
    if (count("long") > 0) name = count("long") > 1 ? "long long" : "long";
    if (count("short") > 0) name = "short";
    if (count("char") > 0) name = count("signed") > 0 ? "signed char" : "char";
    return count("unsigned") > 0 ? "unsigned " + name : name;
  }

  bool parse_named_base() {
    type_.base = tokens_.consume_qualified_name();
    // A variable may well be called `half`.
    if (find_builtin(type_.base) != nullptr && type_.base != "half") type_.is_unambiguous = true;
    while (tokens_.peek().text == "<") {
      for (int depth = 0;;) {
        if (tokens_.is_at_end() || is_one_of(tokens_.peek().text, {"&&", "||", "?"})) return false;
        const std::string_view text = tokens_.consume().text;
        type_.base += text;
        depth += (text == "<") - (text == ">") - (2 * (text == ">>"));
        if (depth < 0) return false;
        if (depth == 0) break;
      }
      if (tokens_.peek().text == "::") type_.base += tokens_.consume_qualified_name();
      type_.is_unambiguous = true;
    }
    return true;
  }

  bool parse_address_space() {
    tokens_.consume();
    const std::string_view name = tokens_.consume().text;
    for (const Space candidate : {Space::kGlobal, Space::kShared, Space::kLocal, Space::kConstant})
      if (name == to_string(candidate)) type_.space = candidate;
    if (name == "parameter") type_.space = Space::kConstant;
    if (name == "constant") type_.bank = kVariableBank;
    type_.is_unambiguous = true;
    return type_.space || name == "generic";
  }

  bool parse_qualifier(std::vector<TypeName::Derivation>& derivations) {
    if (!is_one_of(tokens_.peek().text, {"const", "volatile", "restrict", "__restrict", "__restrict__"})) return false;
    if (tokens_.consume().text == "const") derivations.push_back({'c'});
    return true;
  }

  void parse_pointers(std::vector<TypeName::Derivation>& derivations) {
    while (is_one_of(tokens_.peek().text, {"*", "&"})) {
      derivations.push_back({tokens_.consume().text[0]});
      type_.is_unambiguous = true;
      while (parse_qualifier(derivations)) {
      }
    }
  }

  bool parse_dimensions() {
    const size_t first = type_.derivations.size();
    while (tokens_.consume("[")) {
      const Token& count = tokens_.consume();
      if (count.kind != TokenKind::kLiteral || !count.value.type->is_integral() || !tokens_.consume("]")) return false;
      type_.derivations.push_back({'[', get_integer_bits(count.value)});
    }
    std::reverse(type_.derivations.begin() + first, type_.derivations.end());
    return true;
  }

  TokenStream& tokens_;
  TypeName type_;
};

class Parser {
 public:
  Parser(std::string_view text, std::vector<Token> tokens) : text_(text), tokens_(std::move(tokens)) {}

  Result<Node> parse() {
    CUDARR_TRY(root, parse_conditional());
    if (!tokens_.is_at_end()) return make_syntax_error("an operator");
    return std::move(root);
  }

 private:
  std::unexpected<Error> make_syntax_error(std::string_view expected) const {
    const Token& token = tokens_.peek();
    const bool assigns =
        token.kind == TokenKind::kOperator && token.text.ends_with('=') && get_precedence(token.text) == 0;
    if (assigns || is_one_of(token.text, {"++", "--"}))
      return fail_at(
          text_, token.position,
          format_text("A recording cannot be changed.{}", token.text == "=" ? " To compare, write ==." : ""));
    return fail_at(text_, token.position, format_text("A syntax error in expression: expected {}.", expected));
  }

  Result<> expect(std::string_view expected_text) {
    if (!tokens_.consume(expected_text)) return make_syntax_error(format_text("'{}'", expected_text));
    return {};
  }

  template <class... Operands>
  Result<Node> make_node(NodeKind kind, const Token& token, Operands&... operands) const {
    Node node{.kind = kind, .text = std::string(token.text), .position = token.position};
    (node.operands.push_back(std::move(operands)), ...);
    for (const Node& operand : node.operands) node.height = std::max(node.height, operand.height + 1);
    if (node.height > kMaxNesting) return make_depth_error(token);
    return node;
  }

  std::unexpected<Error> make_depth_error(const Token& token) const {
    return fail_at(text_, token.position, format_text("The expression is nested more than {} deep.", kMaxNesting));
  }

  Result<Node> parse_nested(Result<Node> (Parser::*rule)()) {
    if (depth_ == kMaxNesting) return make_depth_error(tokens_.peek());
    ++depth_;
    auto node = (this->*rule)();
    --depth_;
    return node;
  }

  Result<Node> parse_enclosed(std::string_view closing) {
    CUDARR_TRY(inside, parse_nested(&Parser::parse_conditional));
    CUDARR_CHECK(expect(closing));
    return std::move(inside);
  }

  Result<Node> parse_conditional() {
    CUDARR_TRY(condition, parse_binary(1));
    if (tokens_.peek().text != "?") return std::move(condition);
    const Token& operator_token = tokens_.consume();
    CUDARR_TRY(if_true, parse_enclosed(":"));
    CUDARR_TRY(if_false, parse_nested(&Parser::parse_conditional));
    return make_node(NodeKind::kConditional, operator_token, condition, if_true, if_false);
  }

  Result<Node> parse_binary(unsigned min_precedence) {
    auto left = parse_unary();
    while (left && get_precedence(tokens_.peek().text) >= min_precedence) {
      const Token& operator_token = tokens_.consume();
      CUDARR_TRY(right, parse_binary(get_precedence(operator_token.text) + 1));
      left = make_node(NodeKind::kBinary, operator_token, *left, right);
    }
    return left;
  }

  Result<Node> parse_unary() {
    const Token& token = tokens_.peek();
    if (is_one_of(token.text, {"-", "+", "!", "~", "*", "&", "sizeof"})) {
      tokens_.consume();
      const bool size = token.text == "sizeof";
      if (auto type = size ? parse_enclosed_type("(", ")", false) : std::nullopt)
        return attach_type(make_node(NodeKind::kSizeOf, token), *type);
      CUDARR_TRY(operand, parse_nested(&Parser::parse_unary));
      return make_node(size ? NodeKind::kSizeOf : NodeKind::kUnary, token, operand);
    }
    if (auto type = parse_enclosed_type("(", ")", true)) {
      CUDARR_TRY(operand, parse_nested(&Parser::parse_unary));
      return attach_type(make_node(NodeKind::kCast, token, operand), *type);
    }
    return parse_postfix();
  }

  static Result<Node> attach_type(Result<Node> node, TypeName& type) {
    if (node) node->type = std::move(type);
    return node;
  }

  std::optional<TypeName> parse_enclosed_type(std::string_view opening, std::string_view closing, bool before_operand) {
    const size_t start = tokens_.get_position();
    auto type = tokens_.consume(opening) ? TypeParser(tokens_).parse() : std::nullopt;
    if (type && tokens_.consume(closing)) {
      const Token& next = tokens_.peek();
      const bool operand =
          next.kind == TokenKind::kOperator ? is_one_of(next.text, {"(", "!", "~"}) : !tokens_.is_at_end();
      if (type->is_unambiguous || (before_operand && operand)) return type;
    }
    tokens_.rewind(start);
    return std::nullopt;
  }

  Result<Node> parse_postfix() {
    auto node = parse_primary();
    while (node && is_one_of(tokens_.peek().text, {"[", ".", "->", "("})) {
      const Token& operator_token = tokens_.consume();
      if (operator_token.text == "(")
        return fail_at(text_, operator_token.position, "A recording cannot call functions.");
      if (operator_token.text == "[") {
        CUDARR_TRY(index, parse_enclosed("]"));
        node = make_node(NodeKind::kIndex, operator_token, *node, index);
      } else {
        if (tokens_.peek().kind != TokenKind::kName) return make_syntax_error("the name of a member");
        node = make_node(NodeKind::kMember, tokens_.consume(), *node);
      }
    }
    return node;
  }

  Result<Node> parse_primary() {
    const Token& token = tokens_.peek();
    if (tokens_.consume("(")) return parse_enclosed(")");
    if (token.kind == TokenKind::kDollar) return make_node(NodeKind::kDollar, tokens_.consume());
    if (token.kind == TokenKind::kLiteral) return Node{.position = token.position, .literal = tokens_.consume().value};
    if (is_one_of(token.text, {"static_cast", "reinterpret_cast", "const_cast"})) {
      tokens_.consume();
      auto type = parse_enclosed_type("<", ">", true);
      return type ? parse_conversion(token, *type) : make_syntax_error("a type in < >");
    }
    auto builtin_type = tokens_.peek(1).text == "(" ? parse_type_name(token.text) : std::nullopt;
    if (builtin_type && builtin_type->is_unambiguous) return parse_conversion(tokens_.consume(), *builtin_type);
    std::string name = tokens_.consume_qualified_name();
    if (name.empty()) return make_syntax_error("a value");
    return Node{.kind = NodeKind::kName, .text = std::move(name), .position = token.position};
  }

  Result<Node> parse_conversion(const Token& token, TypeName& type) {
    CUDARR_CHECK(expect("("));
    CUDARR_TRY(operand, parse_enclosed(")"));
    return attach_type(make_node(NodeKind::kCast, token, operand), type);
  }

  std::string_view text_;
  TokenStream tokens_;
  unsigned depth_ = 0;
};

}  // namespace

std::optional<TypeName> parse_type_name(std::string_view text) {
  auto list = tokenize(text);
  if (!list) return std::nullopt;
  TokenStream tokens(std::move(*list));
  auto type = TypeParser(tokens).parse();
  return tokens.is_at_end() ? type : std::nullopt;
}

Result<SyntaxTree> parse_expression(std::string_view text) {
  CUDARR_TRY(tokens, tokenize(text));
  CUDARR_TRY(root, Parser(text, std::move(tokens)).parse());
  return SyntaxTree{std::string(text), std::move(root)};
}

}  // namespace cudarr
