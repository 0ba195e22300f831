// The functions that cudarr adds to SQL.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>

#include "query/sqlite.h"
#include "query/trace_set.h"
#include "replayer/expression/expression.h"

namespace cudarr::sql {

struct FunctionHelp {
  std::string_view name, parameters, description;
};

std::vector<FunctionHelp> get_function_help();

// It must not be moved, and must outlive the connection.
class Functions {
 public:
  explicit Functions(TraceSet& traces) : traces_(traces) {}

  Result<> install(sqlite3* connection);

  // A name is in scope at some steps only, so eval() gives NULL where it fails. An expression that failed at every
  // step is a mistake, though: call this after each statement to get that error.
  Result<> finish_statement();

 private:
  struct CachedExpression {
    Expression expression;
    bool succeeded = false;
    std::optional<Error> first_error;
  };

  enum class Output : uint8_t { kValue, kIsAssumed };

  template <Output kOutput>
  static void call_eval(sqlite3_context* context, int count, sqlite3_value** values);
  Result<Cell> eval(std::span<sqlite3_value*> arguments, Output output);
  Result<Cell> evaluate_in_trace(size_t trace, CachedExpression& cached, StepIndex step, unsigned lane, Output output);
  Result<CachedExpression*> parse(std::string_view text);

  TraceSet& traces_;
  std::map<std::string, CachedExpression, std::less<>> expressions_;
  bool returned_assumed_ = false, called_is_assumed_ = false;  // In the current statement.
};

}  // namespace cudarr::sql
