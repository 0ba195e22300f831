#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>

#include "common/text.h"
#include "replayer/expression/arithmetic.h"
#include "replayer/expression/syntax.h"

namespace cudarr {
namespace {

constexpr size_t kMaxLength = size_t{64} << 10;

// Longer ones first.
constexpr std::array<std::string_view, 22> kMultiCharOperators = {
    "<<=", ">>=", "->", "::", "<<", ">>", "<=", ">=", "==", "!=", "&&",
    "||",  "++",  "--", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^="};
constexpr std::string_view kSingleCharOperators = "+-*/%&|^~!<>=?:.,@()[]";

bool is_digit(char c) { return c >= '0' && c <= '9'; }

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return lower;
}

size_t measure_number_literal(std::string_view text) {
  const bool hexadecimal = text.starts_with("0x") || text.starts_with("0X");
  const std::string_view exponents = hexadecimal ? "pP" : "eE";
  size_t length = 1;
  while (length < text.size() &&
         (is_identifier_char(text[length]) || text[length] == '.' ||
          (std::string_view("+-").contains(text[length]) && exponents.contains(text[length - 1]))))
    ++length;
  return length;
}

Result<Value> parse_float_literal(std::string_view digits, bool hexadecimal) {
  const char* last = digits.data() + digits.size();
  double number = 0;
  const auto [end, error] =
      std::from_chars(digits.begin(), last, number, hexadecimal ? std::chars_format::hex : std::chars_format::general);
  const std::string_view suffix(end, last);
  if (error == std::errc::result_out_of_range) return fail("The number is out of range.");
  if (error != std::errc() || (!suffix.empty() && suffix != "f" && suffix != "l")) return fail("Invalid number.");
  return make_number(get_builtin(suffix == "f" ? "float" : "double"), number);
}

Result<Value> parse_integer_literal(std::string_view digits, int base) {
  const char* last = digits.data() + digits.size();
  uint64_t number = 0;
  const auto [end, error] = std::from_chars(digits.begin(), last, number, base);
  const std::string_view suffix(end, last);
  constexpr std::array<std::string_view, 8> kSuffixes = {"", "u", "l", "ll", "ul", "ull", "lu", "llu"};
  if (error == std::errc::result_out_of_range) return fail("The number does not fit in 64 bits.");
  if (error != std::errc() || !std::ranges::contains(kSuffixes, suffix)) return fail("Invalid number.");
  // The first of int, unsigned, long and unsigned long that holds it, where a plain decimal skips unsigned.
  const bool is_unsigned = suffix.contains('u');
  const bool wide = suffix.contains('l') || number > (is_unsigned || base != 10 ? UINT32_MAX : INT32_MAX);
  return make_number(get_builtin_integer(wide ? 8 : 4, !is_unsigned && number <= (wide ? INT64_MAX : INT32_MAX)),
                     number);
}

Result<Value> parse_number_literal(std::string_view literal_text) {
  const std::string lower = lower_case(literal_text);
  const std::string_view text = lower;
  if (text.starts_with("0x"))
    return text.contains('p') ? parse_float_literal(text.substr(2), true) : parse_integer_literal(text.substr(2), 16);
  if (text.starts_with("0b")) return parse_integer_literal(text.substr(2), 2);
  if (text.contains('.') || text.contains('e')) return parse_float_literal(text, false);
  return parse_integer_literal(text, text.starts_with('0') ? 8 : 10);
}

size_t measure_character_literal(std::string_view text) {
  const size_t close = text.find('\'', text.starts_with("'\\") ? 3 : 1);
  return close == std::string_view::npos ? text.size() : close + 1;
}

std::optional<uint8_t> parse_character_code(std::string_view contents) {
  if (contents.size() == 1 && contents != "\\") return contents[0];
  if (contents.size() < 2 || contents[0] != '\\') return std::nullopt;
  if (const size_t known = kEscapeLetters.find(contents[1]); contents.size() == 2 && known != std::string_view::npos)
    return kEscapedCharacters[known];
  const bool hexadecimal = contents[1] == 'x';
  uint8_t code = 0;
  const auto [end, error] =
      std::from_chars(contents.begin() + (hexadecimal ? 2 : 1), contents.end(), code, hexadecimal ? 16 : 8);
  return error == std::errc() && end == contents.end() ? std::optional(code) : std::nullopt;
}

Result<Value> parse_character_literal(std::string_view text) {
  const auto code =
      text.size() > 2 && text.ends_with('\'') ? parse_character_code(text.substr(1, text.size() - 2)) : std::nullopt;
  if (!code) return fail("Invalid character constant.");
  return make_number(get_builtin("char"), uint64_t{*code});
}

Result<Token> read_token(std::string_view text) {
  const bool number = is_digit(text[0]) || (text[0] == '.' && text.size() > 1 && is_digit(text[1]));
  if (number || text[0] == '\'') {
    text = text.substr(0, number ? measure_number_literal(text) : measure_character_literal(text));
    CUDARR_TRY(value, number ? parse_number_literal(text) : parse_character_literal(text));
    return Token{.kind = TokenKind::kLiteral, .text = text, .value = value};
  }
  if (is_identifier_char(text[0])) {
    text = {text.begin(), std::ranges::find_if_not(text, is_identifier_char)};
    if (text == "true" || text == "false")
      return Token{.kind = TokenKind::kLiteral, .text = text, .value = make_bool(text == "true")};
    if (text == "nullptr" || text == "NULL")
      return Token{.kind = TokenKind::kLiteral, .text = text, .value = make_integer_value(0)};
    return Token{.kind = text[0] == '$' ? TokenKind::kDollar : TokenKind::kName, .text = text};
  }
  for (const std::string_view operator_text : kMultiCharOperators)
    if (text.starts_with(operator_text)) return Token{.kind = TokenKind::kOperator, .text = operator_text};
  if (kSingleCharOperators.contains(text[0])) return Token{.kind = TokenKind::kOperator, .text = text.substr(0, 1)};
  if (text[0] == '"') return fail("Expressions cannot hold strings. Compare their characters: text[0] == 'a'.");
  return fail("Invalid character '{}' in expression.", escape_unprintable(text.substr(0, 1)));
}

}  // namespace

// C++ names may hold any letter of Unicode.
bool is_identifier_char(char c) {
  const auto byte = static_cast<unsigned char>(c);
  return std::isalnum(byte) != 0 || c == '_' || c == '$' || byte >= 0x80;
}

std::string get_unqualified_name(std::string_view name) {
  name = name.substr(0, name.find('<'));
  const size_t colons = name.rfind("::");
  return std::string(colons == std::string_view::npos ? name : name.substr(colons + 2));
}

Result<std::vector<Token>> tokenize(std::string_view text) {
  if (text.size() > kMaxLength) return fail("The expression is longer than {}.", format_size(kMaxLength));
  std::vector<Token> tokens;
  for (size_t at = 0; (at = text.find_first_not_of(" \t\r\n", at)) != std::string_view::npos;) {
    auto token = read_token(text.substr(at));
    if (!token) return fail_at(text, at, token.error().message);
    token->position = at;
    at += token->text.size();
    tokens.push_back(std::move(*token));
  }
  tokens.push_back({.position = text.size()});
  return tokens;
}

std::unexpected<Error> fail_at(std::string_view text, size_t position, std::string_view message) {
  std::string padding;
  for (const char c : escape_unprintable(text.substr(0, position)))
    if ((c & 0xc0) != 0x80) padding += c == '\t' ? '\t' : ' ';  // One for each character, not each byte.
  return fail("{}\n  {}\n  {}^", message, escape_unprintable(text), padding);
}

}  // namespace cudarr
