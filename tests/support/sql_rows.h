// The rows of a query as plain text, to compare with what a test expects.
#pragma once

#include <stdexcept>
#include <string>
#include <vector>

#include "query/database.h"
#include "tests/support/paths.h"

namespace cudarr::test {

using Rows = std::vector<std::string>;

// "1|text|NULL|0.5"
inline std::string format_row(std::span<const sql::Cell> cells) {
  std::string text;
  for (const sql::Cell& cell : cells) {
    if (&cell != cells.data()) text += '|';
    if (const auto* integer = cell.as<int64_t>())
      text += std::to_string(*integer);
    else if (const auto* real = cell.as<double>())
      text += format_text("{}", *real);
    else if (const auto* blob = cell.as<sql::Blob>())
      text += sql::format_hex_digits(*blob);
    else
      text += cell.get_text().value_or("NULL");
  }
  return text;
}

class Queries : sql::RowSink {
 public:
  explicit Queries(const std::vector<std::string>& paths, sql::InterruptCheck interrupted = {})
      : database_(open(paths, std::move(interrupted))) {}

  // A failure is a last row that starts with "error: ".
  Rows operator()(std::string_view script) {
    if (const Result<> done = database_.run(script, *this); !done) rows_.push_back("error: " + done.error().message);
    return std::exchange(rows_, {});
  }

  // All rows, with a line break between them.
  std::string text(std::string_view script) {
    std::string lines;
    for (const std::string& row : (*this)(script)) lines += (lines.empty() ? "" : "\n") + row;
    return lines;
  }

  sql::TraceSet& traces() { return database_.traces(); }

 private:
  static sql::Database open(const std::vector<std::string>& paths, sql::InterruptCheck interrupted) {
    auto database = sql::TraceSet::find(paths, std::move(interrupted)).and_then(sql::Database::open);
    if (!database) throw std::runtime_error(database.error().message);
    return *std::move(database);
  }

  void begin(std::span<const sql::ColumnHeader>) override {}
  void end() override {}
  Result<> add_row(std::span<const sql::Cell> cells) override {
    rows_.push_back(format_row(cells));
    return {};
  }

  sql::Database database_;
  Rows rows_;
};

inline Queries open_fixture_queries(std::string_view name) { return Queries({get_fixture_path(name).string()}); }

}  // namespace cudarr::test
