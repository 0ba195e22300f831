// SQLite over traces. Its tables read the traces directly, and nothing that it runs can write a file.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "common/result.h"
#include "query/cell.h"
#include "query/trace_set.h"

namespace cudarr::sql {

struct ColumnHeader {
  std::string name;
  bool is_bit_pattern = false;  // Comes directly from a column of addresses or masks.
};

// Takes the result of each statement that has columns. Once begun, a result is ended, even if its statement fails.
class RowSink {
 public:
  virtual ~RowSink() = default;
  virtual void begin(std::span<const ColumnHeader> headers) = 0;
  virtual Result<> add_row(std::span<const Cell> cells) = 0;  // Text and blobs are valid only during the call.
  virtual void end() = 0;
};

class Database {
 public:
  static Result<Database> open(TraceSet traces);
  Database(Database&&) noexcept;
  ~Database();

  // Runs statements up to the first that fails. `first_line` numbers the lines that an error quotes.
  Result<> run(std::string_view script, RowSink& sink, size_t first_line = 1);

  TraceSet& traces();

 private:
  struct State;
  explicit Database(std::unique_ptr<State> state);
  std::unique_ptr<State> state_;
};

// Whether the text holds only complete statements and comments, so that no more lines are needed.
bool is_complete(const std::string& script);

}  // namespace cudarr::sql
