// Line tables say which lines have GPU code, but not where a function begins and ends, so that is found from tokens.
// One file often holds host code too, and a GPU lambda or a Python kernel can be nested in a host function.
#include "report/pack/source_excerpt.h"

#include <algorithm>
#include <ranges>
#include <vector>

#include "common/strings.h"
#include "report/pack/source_tokens.h"
#include "schema/omissions.h"

namespace cudarr {
namespace {

// A longer statement holds a table, a long string or a lambda. Only its requested lines are retained.
constexpr uint32_t kMaxStatementLines = 12;

uint32_t count_text_lines(std::string_view text) {
  return std::ranges::count(text, '\n') + (text.empty() || text.ends_with('\n') ? 0 : 1);
}

struct CodeToken {
  std::string_view text;
  uint32_t line = 0, last_line = 0;
  size_t indent = 0;  // Of its line.
  bool starts_line = false;
  bool starts_statement = false;  // It starts a line outside brackets, and no backslash continues the line before.
};

// Without white space, comments and, in C++, preprocessor directives.
std::vector<CodeToken> list_code_tokens(std::span<const SourceToken> source_tokens, bool is_python) {
  std::vector<CodeToken> tokens;
  uint32_t line = 1, previous_line = 0;
  size_t indent = 0, depth = 0;
  bool continued = false, in_directive = false;
  for (const auto [kind, text] : source_tokens) {
    const uint32_t first_line = std::exchange(line, line + std::ranges::count(text, '\n'));
    const bool starts_line = first_line != previous_line;
    if (text == "\n") indent = 0;
    if (starts_line && (text == " " || text == "\t")) ++indent;
    if (kind == SourceToken::kComment || static_cast<unsigned char>(text[0]) <= ' ' || text == kByteOrderMark) continue;
    previous_line = line;
    const bool starts_logical_line = !std::exchange(continued, text == "\\") && starts_line;
    if (starts_logical_line) in_directive = !is_python && text == "#";
    if (in_directive) continue;
    const bool closes = text == ")" || text == "]" || (is_python && text == "}");
    // An unbalanced bracket must not join the rest of the file to its statement.
    if (starts_logical_line && indent == 0 && !closes) depth = 0;
    tokens.push_back({text, first_line, line, indent, starts_line, starts_logical_line && depth == 0});
    if (text == "(" || text == "[" || (is_python && text == "{")) ++depth;
    if (closes && depth > 0) --depth;
  }
  return tokens;
}

class LineSelector {
 public:
  LineSelector(std::span<const SourceToken> tokens, bool is_python, uint32_t line_count, const ExcerptRequest& request)
      : request_(request),
        is_python_(is_python),
        tokens_(list_code_tokens(tokens, is_python)),
        retained_(line_count + 1) {
    for (const CodeToken& token : tokens_) {
      if (token.starts_statement || statements_.empty()) statements_.push_back({&token});
      statements_.back().last_line = token.last_line;
      statements_.back().has_lambda |= token.text == "lambda";
    }
  }

  // Indexed by line number.
  std::vector<bool> select_lines() && {
    for (const uint32_t line : request_.context_lines) retain_lines(line, line);
    for (const uint32_t line : request_.cited_lines) retain_statement(line);
    for (const uint32_t line : request_.device_lines) retain_statement(line);
    if (is_python_)
      retain_python_functions();
    else
      retain_cuda_functions();
    return std::move(retained_);
  }

 private:
  struct Statement {
    const CodeToken* first = nullptr;
    uint32_t last_line = 0;
    bool has_lambda = false;
  };
  using StatementIterator = std::vector<Statement>::const_iterator;

  void retain_lines(uint32_t first, uint32_t last) {
    for (uint64_t line = first; line <= last && line < retained_.size(); ++line) retained_[line] = true;
  }

  StatementIterator find_statement(uint32_t line) const {
    const auto found = std::ranges::lower_bound(statements_, line, {}, &Statement::last_line);
    return found != statements_.end() && found->first->line <= line ? found : statements_.end();
  }

  void retain_statement(uint32_t line) {
    retain_lines(line, line);
    const auto statement = find_statement(line);
    if (statement != statements_.end() && statement->last_line - statement->first->line < kMaxStatementLines)
      retain_lines(statement->first->line, statement->last_line);
  }

  // ---- Python

  // The innermost `def` that is or encloses `statement`.
  StatementIterator find_python_function(StatementIterator statement) const {
    for (size_t indent = SIZE_MAX;; --statement) {
      if (statement->first->indent < indent && statement->first->text == "def") return statement;
      indent = std::min(indent, statement->first->indent);
      if (indent == 0 || statement == statements_.begin()) return statements_.end();
    }
  }

  void retain_python_functions() {
    uint32_t last_retained_line = 0;
    for (const uint32_t line : request_.device_lines) {
      const auto statement = line > last_retained_line ? find_statement(line) : statements_.cend();
      // The function around a decorator or a lambda can be host code.
      if (statement == statements_.end() || statement->first->text == "@" || statement->has_lambda) continue;
      auto first = find_python_function(statement);
      if (first == statements_.end()) continue;
      const auto end = std::find_if(std::next(first), statements_.cend(),
                                    [&](const Statement& next) { return next.first->indent <= first->first->indent; });
      while (first != statements_.begin() && std::prev(first)->first->text == "@") --first;
      last_retained_line = std::prev(end)->last_line;
      retain_lines(first->first->line, last_retained_line);
    }
  }

  // ---- CUDA C++ and PTX

  struct Block {
    const CodeToken* header = nullptr;  // The first token of what precedes the opening brace.
    bool is_device_function = false;
    bool is_in_function = false;  // It is a function's body, or lies in one.
  };

  // Libraries hide __device__ in macros, so outside other functions a name from the GPU code counts too.
  Block classify_block(std::span<const CodeToken> header, bool is_in_function) const {
    Block block{header.data(), false, is_in_function};
    for (std::string_view previous; const CodeToken& token : header) {
      block.is_in_function |= token.text == "(";
      block.is_device_function |= token.text == "__global__" || token.text == "__device__" ||
                                  (!is_in_function && token.text == "(" && previous != "operator" &&
                                   request_.device_functions.contains(previous));
      previous = token.text;
    }
    return block;
  }

  void close_block(Block& block, uint32_t last_line) {
    if (!std::exchange(block.is_device_function, false)) return;
    const auto line = request_.device_lines.lower_bound(block.header->line);
    if (line != request_.device_lines.end() && *line <= last_line) retain_lines(block.header->line, last_line);
  }

  void retain_cuda_functions() {
    std::vector<Block> blocks;
    const CodeToken* header = tokens_.data();
    for (const CodeToken& token : tokens_) {
      // A macro call has no semicolon, so a gap between lines also starts a header.
      if (&token > header && token.starts_statement && token.text != "{" && token.line > (&token - 1)->last_line + 1)
        header = &token;
      if (token.text == "{")
        blocks.push_back(classify_block({header, &token}, !blocks.empty() && blocks.back().is_in_function));
      if (token.text == "}" && !blocks.empty()) {
        // Branches of #if can leave braces unbalanced. A function still ends at a brace with its own indentation.
        for (Block& block : blocks)
          if (&block == &blocks.back() ||
              (block.is_device_function && token.starts_line && token.indent <= block.header->indent))
            close_block(block, token.line);
        blocks.pop_back();
      }
      if (token.text == "{" || token.text == "}" || token.text == ";") header = &token + 1;
    }
  }

  const ExcerptRequest& request_;
  bool is_python_;
  std::vector<CodeToken> tokens_;
  std::vector<Statement> statements_;
  std::vector<bool> retained_;
};

// A part of a string or a comment would be parsed as code, so a token that spans an omitted line becomes "...".
std::string join_retained_lines(std::span<const SourceToken> tokens, const SourceFile& source,
                                const std::set<uint32_t>& device_lines) {
  std::string text;
  uint32_t line = 1;
  for (const SourceToken& token : tokens) {
    const uint32_t end_line = line + std::ranges::count(token.text, '\n') + 1;
    const bool is_complete = std::ranges::none_of(std::views::iota(line, end_line),
                                                  [&](uint32_t number) { return is_line_omitted(source, number); });
    for (const auto part : token.text | std::views::split('\n')) {
      if (!part.empty() && !is_line_omitted(source, line))
        text += is_complete || device_lines.contains(line) ? std::string_view(part) : "...";
      if (line + 1 == end_line) break;
      text += '\n';
      ++line;
    }
  }
  return text;
}

}  // namespace

uint64_t reduce_to_excerpt(SourceFile& source, const ExcerptRequest& request) {
  const std::vector<SourceToken> tokens = tokenize_source(source.text, source.path);
  const uint32_t line_count = count_text_lines(source.text);
  const std::vector<bool> retained =
      LineSelector(tokens, source.path.ends_with(".py"), line_count, request).select_lines();
  uint64_t omitted_count = 0;
  for (uint32_t line = 1; line <= line_count; ++line) {
    if (retained[line] || is_line_omitted(source, line)) continue;
    source.omitted_lines.resize(line_count);
    source.omitted_lines[line - 1] = 1;
    ++omitted_count;
  }
  if (omitted_count == 0) return 0;
  source.text = join_retained_lines(tokens, source, request.device_lines);
  if (count_text_lines(source.text) < line_count) source.text += '\n';
  return omitted_count;
}

std::set<uint32_t> list_retained_lines(const SourceFile& source) {
  std::set<uint32_t> lines;
  for (const uint32_t line : std::views::iota(1U, count_text_lines(source.text) + 1))
    if (!is_line_omitted(source, line)) lines.insert(lines.end(), line);
  return lines;
}

}  // namespace cudarr
