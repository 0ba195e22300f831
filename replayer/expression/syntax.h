// The parsed form of an expression.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/result.h"
#include "replayer/expression/value.h"

namespace cudarr {

enum class TokenKind : uint8_t { kEnd, kName, kDollar, kLiteral, kOperator };

struct Token {
  TokenKind kind = TokenKind::kEnd;
  std::string_view text;
  size_t position = 0;
  Value value;  // Of a literal.
};

bool is_identifier_char(char c);
std::string get_unqualified_name(std::string_view name);  // "fill" of "ns::fill<float>".

// The last token is kEnd.
Result<std::vector<Token>> tokenize(std::string_view text);

// Three lines: the message, the text, and a caret under `position`.
std::unexpected<Error> fail_at(std::string_view text, size_t position, std::string_view message);

struct TypeName {
  struct Derivation {
    char declarator_kind = '*';  // *, &, [ for an array, or c for const.
    uint64_t count = 0;
  };
  std::string base;                     // "unsigned long", "ns::Ring<int,3>"
  std::vector<Derivation> derivations;  // From the base outwards.
  std::optional<Space> space;           // Of cuda-gdb's @shared and the like.
  unsigned bank = 0;
  bool is_unambiguous = false;  // It cannot be read as an expression.
};

// Nullopt unless the entire text has the form of a type.
std::optional<TypeName> parse_type_name(std::string_view text);

enum class NodeKind : uint8_t {
  kLiteral,
  kName,
  kDollar,
  kUnary,
  kBinary,
  kConditional,
  kIndex,
  kMember,
  kCast,
  kSizeOf,  // Of its operand or, without one, of `type`.
};

struct Node {
  NodeKind kind = NodeKind::kLiteral;
  std::string text;  // The name or the operator.
  size_t position = 0;
  std::vector<Node> operands;
  Value literal;
  TypeName type;
  unsigned height = 0;
};

struct SyntaxTree {
  std::string text;
  Node root;
};

Result<SyntaxTree> parse_expression(std::string_view text);

}  // namespace cudarr
