#include "query/functions.h"

#include <array>
#include <bit>
#include <cmath>

#include "common/system.h"
#include "query/open_trace.h"
#include "replayer/memory/memory.h"

namespace cudarr::sql {
namespace {

// SQLite has no NaN and would give NULL, which here means "not recorded".
Cell make_real_cell(double number) { return std::isnan(number) ? Cell(std::string_view("NaN")) : Cell(number); }

struct Conversion {
  FunctionHelp help;
  Cell (*convert)(uint64_t bits);
};

constexpr std::array kConversions = {
    Conversion{{"f32", "bits", "The low 32 bits as a `float`"},
               [](uint64_t bits) { return make_real_cell(std::bit_cast<float>(static_cast<uint32_t>(bits))); }},
    Conversion{{"f64", "bits", "The 64 bits as a `double`"},
               [](uint64_t bits) { return make_real_cell(std::bit_cast<double>(bits)); }},
    Conversion{{"f16", "bits", "The low 16 bits as a `half`"},
               [](uint64_t bits) { return make_real_cell(std::bit_cast<_Float16>(static_cast<uint16_t>(bits))); }},
    Conversion{{"bf16", "bits", "The low 16 bits as a `bfloat16`"},
               [](uint64_t bits) { return make_real_cell(std::bit_cast<float>(static_cast<uint32_t>(bits << 16))); }},
    Conversion{{"i32", "bits", "The low 32 bits as a signed `int`"},
               [](uint64_t bits) { return Cell(static_cast<int32_t>(bits)); }},
};

constexpr FunctionHelp kHex{"hex", "x",
                            "An integer as text such as `0x1f`; for text or a blob, its bytes as in SQLite"};
constexpr FunctionHelp kEval{"eval", "expression, step, lane [, trace]",
                             "A source-level expression, as replay's `print` takes it, just before that step"};
constexpr FunctionHelp kIsAssumed{"is_assumed", kEval.parameters,
                                  "1 if that value of `eval()` depends on assumed memory, 0 if it is proved"};

void convert_bits(sqlite3_context* context, int, sqlite3_value** arguments) {
  const auto& conversion = *static_cast<const Conversion*>(sqlite3_user_data(context));
  const Cell argument = to_cell(arguments[0]);
  if (const auto* bits = argument.as<int64_t>())
    set_result(context, conversion.convert(*bits));
  else if (const auto* bytes = argument.as<Blob>())
    set_result(context, conversion.convert(read_little_endian(*bytes)));
  else if (argument.as<Null>() == nullptr)
    set_result(context, Error{format_text("{}() takes an integer that holds the bits", conversion.help.name)});
}

// SQLite's own call_hex() would show the digits of an integer's decimal text: hex(1) is '31'.
void call_hex(sqlite3_context* context, int, sqlite3_value** arguments) {
  const int type = sqlite3_value_type(arguments[0]);
  if (type == SQLITE_NULL) return;
  std::string text;
  if (type == SQLITE_INTEGER) {
    text = format_text("{:#x}", static_cast<uint64_t>(sqlite3_value_int64(arguments[0])));
  } else {
    const auto* bytes = static_cast<const uint8_t*>(sqlite3_value_blob(arguments[0]));
    text = format_hex_digits(Blob(bytes, sqlite3_value_bytes(arguments[0])));
  }
  set_result(context, text);
}

Cell make_number_cell(const Number& number) {
  if (const auto* floating = std::get_if<double>(&number)) return make_real_cell(*floating);
  return std::visit([](auto integer) { return Cell(integer); }, number);
}

// The state that eval() caches for each trace between rows.
struct EvaluationCache {
  Evaluator evaluator;
  LazyCursor cursor;
};

}  // namespace

std::vector<FunctionHelp> get_function_help() {
  std::vector<FunctionHelp> help;
  help.reserve(kConversions.size() + 3);
  for (const Conversion& conversion : kConversions) help.push_back(conversion.help);
  help.insert(help.end(), {kHex, kEval, kIsAssumed});
  return help;
}

template <Functions::Output kOutput>
void Functions::call_eval(sqlite3_context* context, int count, sqlite3_value** values) {
  const Result<Cell> result =
      static_cast<Functions*>(sqlite3_user_data(context))->eval({values, values + count}, kOutput);
  set_result(context, result ? *result : Cell(result.error()));
}

Result<> Functions::install(sqlite3* connection) {
  const auto add = [&](const FunctionHelp& help, int arguments, const void* context, int flags,
                       void (*call)(sqlite3_context*, int, sqlite3_value**)) {
    return check_status(
        connection, sqlite3_create_function(connection, std::string(help.name).c_str(), arguments, SQLITE_UTF8 | flags,
                                            const_cast<void*>(context), call, nullptr, nullptr));
  };
  for (const Conversion& conversion : kConversions)
    CUDARR_CHECK(add(conversion.help, 1, &conversion, SQLITE_DETERMINISTIC, convert_bits));
  CUDARR_CHECK(add(kHex, 1, nullptr, SQLITE_DETERMINISTIC, call_hex));
  for (const int arguments : {3, 4}) {
    CUDARR_CHECK(add(kEval, arguments, this, 0, call_eval<Output::kValue>));
    CUDARR_CHECK(add(kIsAssumed, arguments, this, 0, call_eval<Output::kIsAssumed>));
  }
  return {};
}

Result<> Functions::finish_statement() {
  if (returned_assumed_ && !called_is_assumed_)
    traces_.add_notice(format_text(
        "some values of eval() are assumed: they hold {}. is_assumed(), with the same arguments, says which",
        kMemoryAssumption));
  returned_assumed_ = called_is_assumed_ = false;
  for (const auto& [text, cached] : std::exchange(expressions_, {}))
    if (!cached.succeeded && cached.first_error) return fail("eval('{}'): {}", text, cached.first_error->message);
  return {};
}

Result<Functions::CachedExpression*> Functions::parse(std::string_view text) {
  if (const auto found = expressions_.find(text); found != expressions_.end()) return &found->second;
  constexpr size_t kMaxCachedExpressions = 1000;  // A query may build a new expression for each row.
  if (expressions_.size() == kMaxCachedExpressions) expressions_.clear();
  CUDARR_TRY(expression, Expression::parse(text));
  return &expressions_.emplace(text, CachedExpression{std::move(expression)}).first->second;
}

Result<Cell> Functions::eval(std::span<sqlite3_value*> arguments, Output output) {
  called_is_assumed_ |= output == Output::kIsAssumed;
  if (arguments.size() == 3 && traces_.is_multiple())
    return fail("over several traces, eval() takes the `trace` column as its fourth argument");
  for (sqlite3_value* argument : arguments)
    if (sqlite3_value_type(argument) == SQLITE_NULL) return Cell();
  const Cell text = to_cell(arguments[0]), step = to_cell(arguments[1]), lane = to_cell(arguments[2]);
  if (!text.get_text() || step.as<int64_t>() == nullptr || lane.as<int64_t>() == nullptr)
    return fail("eval() takes an expression as text, then a step and a lane as integers");
  if (static_cast<uint64_t>(*lane.as<int64_t>()) >= kLanes)
    return fail("eval(): there is no lane {}; lanes go from 0 to 31", *lane.as<int64_t>());
  const auto trace = arguments.size() == 3 ? 0 : traces_.find_index(to_cell(arguments[3]).get_text().value_or(""));
  if (!trace) return fail("the fourth argument of eval() is not one of the traces: pass the `trace` column");

  CUDARR_TRY(cached, parse(*text.get_text()));
  Result<Cell> value = evaluate_in_trace(*trace, *cached, StepIndex(*step.as<int64_t>()), *lane.as<int64_t>(), output);
  if (value) return *std::move(value);
  CUDARR_CHECK(traces_.skip_unreadable_trace(*trace, value.error()));
  return Cell();
}

Result<Cell> Functions::evaluate_in_trace(size_t trace, CachedExpression& cached, StepIndex step, unsigned lane,
                                          Output output) {
  CUDARR_TRY(opened, traces_.open(trace));
  const auto reject = [&](Error error) {
    if (!cached.first_error) cached.first_error = std::move(error);
    return Cell();
  };
  if (step.value >= opened->trace().step_count())
    return reject({format_text("there is no step {}", static_cast<int64_t>(step.value))});
  CUDARR_TRY(position, opened->trace().get_step_position(step));
  if (!opened->trace().warp(position.warp).lanes().has(lane)) return Cell();

  std::any& cache_entry = opened->get_cache_entry(&kEval);
  if (!cache_entry.has_value()) cache_entry = std::make_shared<EvaluationCache>(Evaluator(opened->trace()));
  auto& [evaluator, lazy_cursor] = *std::any_cast<std::shared_ptr<EvaluationCache>&>(cache_entry);
  CUDARR_TRY(cursor, lazy_cursor.seek(opened->trace(), position));
  const Scope scope{*cursor, lane};
  Result<Value> value = evaluator.evaluate(cached.expression, scope);
  if (!value) return reject(value.error());
  cached.succeeded = true;

  CUDARR_TRY(fault, opened->find_fault_step(position.warp));
  if (!value->is_complete() || (fault && position.step > *fault)) return Cell();
  if (output == Output::kIsAssumed) return Cell(int64_t{value->assumed});
  returned_assumed_ |= value->assumed;
  if (const Result<Number> number = to_number(*value)) return make_number_cell(*number);
  value->assumed = false;  // The text is data, so it takes no suffix.
  return Cell(evaluator.format(*value, scope));
}

}  // namespace cudarr::sql
