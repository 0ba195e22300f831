#include <nlohmann/json.hpp>

#include "replayer/source_location.h"
#include "report/lines.h"
#include "report/pack/source_tokens.h"
#include "report/page/page_data.h"

namespace cudarr::page {
namespace {

using Json = nlohmann::json;

constexpr size_t kMaxSourceLineSize = 400;

// Each line as pieces, and each piece as a letter for its colour and then its text.
std::vector<std::vector<std::string>> highlight_lines(const Trace& trace, const std::string& path, uint64_t last) {
  std::string text;
  last = std::min<uint64_t>(last, trace.count_source_lines(path));
  for (uint64_t number = 1; number <= last; ++number)
    text.append(trace.get_source_line(path, number).value_or("")).push_back('\n');
  std::vector<std::vector<std::string>> lines(1);
  size_t length = 0;
  for (auto [kind, rest] : tokenize_source(text, path)) {
    if (kind == SourceToken::kName) kind = SourceToken::kOther;
    for (size_t end = 0; end != std::string_view::npos; rest.remove_prefix(std::min(end, rest.size() - 1) + 1)) {
      end = rest.find('\n');
      const std::string piece = length < kMaxSourceLineSize
                                    ? truncate_text(escape_unprintable(rest.substr(0, end)), kMaxLineSize - length)
                                    : "";
      std::vector<std::string>& line = lines.back();
      if (!piece.empty() && (line.empty() || line.back()[0] != kind)) line.emplace_back(1, kind);
      if (!piece.empty()) line.back() += piece;
      length += piece.size();
      if (end == std::string_view::npos) break;
      lines.emplace_back();
      length = 0;
    }
  }
  lines.pop_back();
  return lines;
}

}  // namespace

Json Sources::add_reference(std::string_view path, uint32_t line) {
  if (path.empty()) return {};
  File& file = files_.try_emplace(std::string(path), files_.size()).first->second;
  file.lines.insert(line);
  return {file.index, line};
}

Json Sources::make_files_json(const Trace& trace, size_t budget) {
  constexpr uint64_t kMaxContextLineCount = 60;
  Json files = Json::array();
  for (const auto& [path, file] : files_) {
    const auto lines = highlight_lines(trace, path, *file.lines.rbegin() + kMaxContextLineCount);
    // Nearest lines first, so that the budget runs out far from those that matter.
    Json included = Json::object();
    size_t remaining_size = budget / files_.size();
    for (uint64_t distance = 0; distance <= kMaxContextLineCount && remaining_size > 0; ++distance) {
      for (const uint64_t line : file.lines) {
        for (const uint64_t number : {line - distance, line + distance}) {
          if (number == 0 || number > lines.size() || remaining_size == 0 || !trace.get_source_line(path, number) ||
              !included_lines_[path].insert(number).second)
            continue;
          remaining_size -=
              std::min(remaining_size, (included[std::to_string(number)] = lines[number - 1]).dump().size());
        }
      }
    }
    files[file.index] = {{"path", escape_unprintable(path)},
                         {"name", escape_unprintable(get_base_name(path))},
                         {"lines", std::move(included)}};
  }
  return files;
}

}  // namespace cudarr::page
