#include "report/pack/source_tokens.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "common/strings.h"

namespace cudarr {
namespace {

using Words = std::set<std::string_view>;

Words split_words(std::string_view list) {
  Words words;
  for (const auto word : list | std::views::split(' ')) words.emplace(word);
  return words;
}

bool is_keyword(std::string_view word, bool is_python) {
  static const Words kCuda = split_words(
      "alignas alignof asm assert auto bool break case catch char class const const_cast consteval constexpr continue "
      "decltype default define delete do double dynamic_cast elif else endif enum explicit extern false float for "
      "friend goto if ifdef ifndef include inline int long mutable namespace new noexcept nullptr operator override "
      "pragma private protected public reinterpret_cast requires return short signed sizeof static static_assert "
      "static_cast struct switch template this throw true try typedef typename union unsigned using virtual void "
      "volatile while size_t int8_t int16_t int32_t int64_t uint8_t uint16_t uint32_t uint64_t float2 float4 int2 int4 "
      "dim3 __half __global__ __device__ __host__ __shared__ __constant__ __managed__ __restrict__ __forceinline__ "
      "__noinline__ __launch_bounds__ __syncthreads __syncwarp threadIdx blockIdx blockDim gridDim warpSize");
  static const Words kPython = split_words(
      "False None True and as assert async await break class continue def del elif else except finally for from global "
      "if import in is lambda nonlocal not or pass raise return try while with yield");
  return (is_python ? kPython : kCuda).contains(word);
}

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_letter(char c) { return ((c | 0x20) >= 'a' && (c | 0x20) <= 'z') || c == '_' || c == '$' || (c & 0x80) != 0; }

// The length of `text` up to and including the first `terminator` at or after index `from`.
size_t get_length_through(std::string_view text, std::string_view terminator, size_t from) {
  const size_t at = text.find(terminator, from);
  return at == std::string_view::npos ? text.size() : at + terminator.size();
}

size_t get_quoted_length(std::string_view text) {
  size_t at = 1;
  while (at < text.size() && text[at] != text[0] && text[at] != '\n') at += text[at] == '\\' ? 2 : 1;
  return at < text.size() && text[at] == text[0] ? at + 1 : std::min(at, text.size());
}

SourceToken read_token(std::string_view text, bool is_python) {
  using enum SourceToken::Kind;
  const auto take_while = [&](auto predicate) {
    return text.substr(0, std::ranges::find_if_not(text, predicate) - text.begin());
  };
  if (text.starts_with(is_python ? "#" : "//")) return {kComment, text.substr(0, text.find_first_of("\r\n"))};
  if (!is_python && text.starts_with("/*")) return {kComment, text.substr(0, get_length_through(text, "*/", 2))};
  if (is_python && (text.starts_with(R"(""")") || text.starts_with("'''")))
    return {kString, text.substr(0, get_length_through(text, text.substr(0, 3), 3))};
  if (!is_python && text.starts_with("R\"")) {
    const std::string_view delimiter = text.substr(2, text.find('(') - 2);
    return {kString, text.substr(0, get_length_through(text, ")" + std::string(delimiter) + '"', 2))};
  }
  if (text[0] == '"' || text[0] == '\'') return {kString, text.substr(0, get_quoted_length(text))};
  if (is_digit(text[0]))
    return {kNumber, take_while([](char c) { return is_digit(c) || is_letter(c) || c == '.' || c == '\''; })};
  if (text.starts_with(kByteOrderMark)) return {kOther, text.substr(0, kByteOrderMark.size())};
  if (!is_letter(text[0])) return {kOther, text.substr(0, 1)};
  const std::string_view word = take_while([](char c) { return is_digit(c) || is_letter(c); });
  return {is_keyword(word, is_python) ? kKeyword : kName, word};
}

}  // namespace

std::vector<SourceToken> tokenize_source(std::string_view text, std::string_view path) {
  std::vector<SourceToken> tokens;
  for (; !text.empty(); text.remove_prefix(tokens.back().text.size()))
    tokens.push_back(read_token(text, path.ends_with(".py")));
  return tokens;
}

}  // namespace cudarr
