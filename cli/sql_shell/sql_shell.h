// SQL on a trace that is already open, for `sql ...` in replay.
#pragma once

#include <memory>
#include <ostream>
#include <string_view>

#include "cli/prompt.h"
#include "common/result.h"
#include "replayer/trace.h"

namespace cudarr {

namespace sql {
class Database;
}

// Keep one for the entire session, so that the user's own tables and views last. It costs nothing until it is used.
class SqlConsole {
 public:
  explicit SqlConsole(const Trace& trace);  // The trace must outlive it, and not move.
  ~SqlConsole();

  // Runs statements, `.tables` or `.schema [NAME]`, and prints aligned tables that are safe for a terminal. It stops
  // with an error once InterruptCatcher::interrupted(). An error may have several lines.
  Result<> run(std::string_view text, std::ostream& out);

 private:
  const Trace& trace_;
  std::unique_ptr<sql::Database> database_;
};

Completion complete_sql(std::string_view before_cursor);

}  // namespace cudarr
