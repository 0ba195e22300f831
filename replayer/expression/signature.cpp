#include "replayer/expression/signature.h"

#include <algorithm>

#include "common/strings.h"
#include "common/text.h"
#include "replayer/expression/frames.h"
#include "replayer/expression/syntax.h"

namespace cudarr {
namespace {

constexpr size_t kNone = std::string_view::npos;

std::string strip_comments(std::string_view source) {
  std::string text;
  while (!source.empty()) {
    const std::string_view end = source.starts_with("//") ? "\n" : source.starts_with("/*") ? "*/" : "";
    text += end.empty() ? source[0] : ' ';
    source.remove_prefix(end.empty() ? 1 : std::min(source.find(end, 2), source.size() - end.size()) + end.size());
  }
  return text;
}

struct BracketedList {
  std::vector<std::string_view> items;
  std::string_view rest;  // What follows it.
};

// The list in the brackets with which the text begins.
std::optional<BracketedList> split_list(std::string_view text) {
  if (!text.starts_with('(')) return std::nullopt;
  BracketedList list;
  int depth = 0;
  for (size_t at = 0, start = 1; at < text.size(); ++at) {
    depth += std::string_view("(<[{").contains(text[at]) - std::string_view(")>]}").contains(text[at]);
    if (depth > 1 || (depth == 1 && text[at] != ',')) continue;
    list.items.push_back(trim(text.substr(start, at - start)));
    start = at + 1;
    if (depth == 1) continue;
    list.rest = text.substr(start);
    return list;
  }
  return std::nullopt;
}

// "const float* x" and "int n[]" have a name; "unsigned int" and "const Foo" have none.
DeclaredParameter split_declaration(std::string_view text) {
  text = trim(text.substr(0, text.find('=')));
  if (parse_type_name(text)) return {.type = std::string(text)};
  const bool array = text.ends_with(']');
  if (array) text = trim(text.substr(0, text.find('[')));
  size_t start = text.size();
  while (start > 0 && is_identifier_char(text[start - 1])) --start;
  if (start == 0 || text.substr(0, start).ends_with("::")) return {};
  return {std::string(text.substr(start)), array ? "" : std::string(trim(text.substr(0, start)))};
}

// The lines around the one that the kernel's first instruction belongs to.
std::string get_source_near_entry(const Trace& trace, const Code& code) {
  constexpr uint32_t kLinesAround = 40;
  const Frame entry = get_frames_at(code, code.entry).back();
  const auto sources = trace.get_sources();
  if (!sources) return {};
  const auto file = std::ranges::find(*sources, entry.file, &SourceFile::path);
  if (file == sources->end() || file->edited) return {};
  std::string text;
  const uint32_t first = std::max(entry.line, kLinesAround + 1) - kLinesAround;
  for (uint32_t offset = 0; offset <= 2 * kLinesAround; ++offset)
    text.append(trace.get_source_line(entry.file, first + offset).value_or("")).push_back('\n');
  return text;
}

}  // namespace

std::vector<DeclaredParameter> parse_source_parameters(std::string_view source, std::string_view function) {
  constexpr size_t kMaxSourceLength = 20'000;
  const std::string text = strip_comments(source.substr(0, kMaxSourceLength));
  std::vector<BracketedList> definitions;
  for (size_t at = 0; !function.empty() && (at = text.find(function, at)) != kNone; at += function.size()) {
    if (at > 0 && is_identifier_char(text[at - 1])) continue;
    auto list = split_list(trim(std::string_view(text).substr(at + function.size())));
    if (list && trim(list->rest).starts_with('{')) definitions.push_back(std::move(*list));
  }
  if (definitions.size() != 1) return {};
  std::vector<DeclaredParameter> parameters;
  for (const std::string_view item : definitions.front().items) {
    if (item.contains('#') || item.contains("...")) return {};
    parameters.push_back(split_declaration(item));
  }
  return parameters;
}

std::vector<DeclaredParameter> get_declared_parameters(const Trace& trace, const Kernel& kernel, const Code& code) {
  return get_declared_parameters(kernel, get_source_near_entry(trace, code));
}

std::vector<DeclaredParameter> get_declared_parameters(const Kernel& kernel, std::string_view source) {
  const size_t count = kernel.layout.parameters.size();
  auto parameters = parse_source_parameters(source, get_unqualified_name(get_function_name(kernel.symbol)));
  if (parameters.size() != count) parameters.assign(count, {});
  const std::string signature = demangle(kernel.symbol);
  const std::string name = get_function_name(kernel.symbol) + "(";
  const size_t start = signature.find(name);
  const auto types =
      start == kNone ? std::nullopt : split_list(std::string_view(signature).substr(start + name.size() - 1));
  if (types && types->items.size() == count)
    for (size_t index = 0; index < count; ++index) parameters[index].type = types->items[index];
  return parameters;
}

}  // namespace cudarr
