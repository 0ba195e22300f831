#include "cli/sql_shell/row_output.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "common/text.h"

namespace cudarr {
namespace {

using sql::Cell;
using sql::ColumnHeader;

// The shortest text that reads back as the same number, and as a real one.
std::string format_real(double number) {
  if (std::isinf(number)) return number > 0 ? "Inf" : "-Inf";
  const std::string text = format_text("{}", number);
  return text.find_first_of(".e") == std::string::npos ? text + ".0" : text;
}

class Printer : public sql::RowSink {
 public:
  explicit Printer(std::ostream& out) : out_(out) {}

 protected:
  Result<> write(std::string_view text) {
    if (out_ << text) return {};
    return fail("cannot write the rows");
  }

  std::ostream& out_;
};

// Columns are as wide as the first rows need, so that a result of any length takes little memory.
class TablePrinter final : public Printer {
 public:
  using Printer::Printer;

  void begin(std::span<const ColumnHeader> headings) override {
    if (!columns_.empty()) out_ << '\n';
    columns_.clear();
    buffered_rows_.assign(1, {});
    for (const ColumnHeader& heading : headings) {
      buffered_rows_[0].push_back(format_cell(heading.name, false));
      columns_.push_back({heading.is_bit_pattern, get_display_width(buffered_rows_[0].back())});
    }
  }

  Result<> add_row(std::span<const Cell> cells) override {
    std::vector<std::string> texts;
    for (size_t i = 0; i < cells.size(); ++i) {
      texts.push_back(format_cell(cells[i], columns_[i].bits));
      if (buffered_rows_.empty()) continue;
      columns_[i].width = std::max(columns_[i].width, get_display_width(texts.back()));
      columns_[i].numeric |= cells[i].as<int64_t>() != nullptr || cells[i].as<double>() != nullptr;
    }
    if (buffered_rows_.empty()) return write(format_row(texts));
    buffered_rows_.push_back(std::move(texts));
    if (buffered_rows_.size() > kMeasuredRowCount) end();
    return {};
  }

  void end() override {
    if (buffered_rows_.empty()) return;
    std::vector<std::string> rules;
    rules.reserve(columns_.size());
    for (const ColumnLayout& column : columns_) rules.emplace_back(column.width, '-');
    buffered_rows_.insert(buffered_rows_.begin() + 1, std::move(rules));
    for (const auto& texts : std::exchange(buffered_rows_, {})) out_ << format_row(texts);
  }

 private:
  static constexpr size_t kMeasuredRowCount = 1000;

  struct ColumnLayout {
    bool bits = false;
    size_t width = 0;
    bool numeric = false;
  };

  static std::string format_cell(const Cell& cell, bool bits) {
    if (const auto* integer = cell.as<int64_t>())
      return bits ? format_text("{:#x}", static_cast<uint64_t>(*integer)) : std::to_string(*integer);
    if (const auto* real = cell.as<double>()) return format_real(*real);
    if (const auto* blob = cell.as<sql::Blob>()) return format_text("x'{}'", sql::format_hex_digits(*blob));
    std::string text = escape_unprintable(cell.get_text().value_or("NULL"));
    std::ranges::replace(text, '\t', ' ');
    return text;
  }

  static size_t get_display_width(std::string_view text) {
    return std::ranges::count_if(text, [](char byte) { return (byte & 0xc0) != 0x80; });
  }

  std::string format_row(const std::vector<std::string>& texts) const {
    std::string line;
    for (size_t i = 0; i < texts.size(); ++i) {
      const std::string padding(columns_[i].width - std::min(columns_[i].width, get_display_width(texts[i])), ' ');
      line += (columns_[i].numeric ? padding + texts[i] : texts[i] + padding) + "  ";
    }
    line.erase(line.find_last_not_of(' ') + 1);
    return line + '\n';
  }

  std::vector<ColumnLayout> columns_;
  std::vector<std::vector<std::string>>
      buffered_rows_;  // The headings and the first rows; empty once they are written.
};

class CsvPrinter final : public Printer {
 public:
  using Printer::Printer;

  void begin(std::span<const ColumnHeader> headings) override {
    std::vector<Cell> names;
    for (const ColumnHeader& heading : headings) names.emplace_back(heading.name);
    out_ << format_row(names);
  }

  Result<> add_row(std::span<const Cell> cells) override { return write(format_row(cells)); }
  void end() override {}

 private:
  static bool could_be_formula(std::string_view text) {
    const size_t first = text.find_first_not_of(" \t\n");
    if (first == std::string_view::npos || !std::string_view("=+-@").contains(text[first])) return false;
    double number = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
    return error != std::errc() || end != text.data() + text.size() || !std::isfinite(number);
  }

  static std::string escape_field(std::string_view raw) {
    std::string text = escape_unprintable(raw, true);
    if (could_be_formula(text)) text.insert(0, 1, '\'');
    // Some spreadsheets split at semicolons or tabs. Empty text is quoted so that it differs from NULL.
    if (!text.empty() && text.find_first_of(",\"\n;\t") == std::string::npos) return text;
    std::string quoted = "\"";
    for (const char letter : text) quoted.append(letter == '"' ? 2 : 1, letter);
    return quoted + '"';
  }

  const std::string& format_row(std::span<const Cell> cells) {
    line_.clear();
    for (const Cell& cell : cells) {
      if (const auto* integer = cell.as<int64_t>())
        line_ += std::to_string(*integer);
      else if (const auto text = cell.get_text())
        line_ += escape_field(*text);
      else if (const auto* real = cell.as<double>())
        line_ += format_real(*real);
      else if (const auto* blob = cell.as<sql::Blob>())
        line_ += sql::format_hex_digits(*blob);
      line_ += ',';
    }
    line_.back() = '\n';
    return line_;
  }

  std::string line_;
};

class JsonPrinter final : public Printer {
 public:
  using Printer::Printer;

  void begin(std::span<const ColumnHeader> headings) override {
    keys_.clear();
    std::set<std::string> used_keys;
    for (const ColumnHeader& heading : headings) {
      // A parser would keep only one of two values with the same key.
      std::string key = heading.name;
      for (int repeat = 1; !used_keys.insert(key).second; ++repeat) key = format_text("{}:{}", heading.name, repeat);
      keys_.push_back((keys_.empty() ? "{" : ", ") + format_json_value(key) + ": ");
    }
    first_ = true;
    out_ << '[';
  }

  Result<> add_row(std::span<const Cell> cells) override {
    std::string text = std::exchange(first_, false) ? "\n  " : ",\n  ";
    for (size_t i = 0; i < cells.size(); ++i) text.append(keys_[i]).append(format_json_value(cells[i]));
    return write(text += '}');
  }

  void end() override { out_ << (first_ ? "]\n" : "\n]\n"); }

 private:
  static std::string format_json_value(const Cell& cell) {
    if (const auto* integer = cell.as<int64_t>()) return std::to_string(*integer);
    if (const auto text = cell.get_text())
      return nlohmann::json(*text).dump(-1, ' ', true, nlohmann::json::error_handler_t::replace);
    if (const auto* real = cell.as<double>()) {
      // JSON has no infinity, but parsers read a number that is too large as one.
      if (std::isinf(*real)) return *real > 0 ? "9e999" : "-9e999";
      return format_real(*real);
    }
    if (const auto* blob = cell.as<sql::Blob>()) return '"' + sql::format_hex_digits(*blob) + '"';
    return "null";
  }

  std::vector<std::string> keys_;  // Each with the punctuation around it.
  bool first_ = true;
};

}  // namespace

std::unique_ptr<sql::RowSink> make_row_printer(RowFormat format, std::ostream& out) {
  if (format == RowFormat::kCsv) return std::make_unique<CsvPrinter>(out);
  if (format == RowFormat::kJson) return std::make_unique<JsonPrinter>(out);
  return std::make_unique<TablePrinter>(out);
}

}  // namespace cudarr
