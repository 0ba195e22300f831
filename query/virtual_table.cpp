#include "query/virtual_table.h"

#include <algorithm>
#include <cmath>

#include "query/columns.h"
#include "query/schema.h"

namespace cudarr::sql {
namespace {

struct VirtualTable : sqlite3_vtab {
  const Table& table;
  TraceSet& traces;

  // SQLite's column 0 is `trace`.
  const Column& column(int number) const { return number == 0 ? kTraceColumn : table.columns[number - 1]; }
};

// A plan is text, two letters for each condition: its column and its comparison. EXPLAIN QUERY PLAN shows it.
constexpr char kFirstColumnLetter = 'A';
enum class Comparison : char { kEqual = '=', kIn = ',', kAtLeast = ']', kAbove = '>', kAtMost = '[', kBelow = '<' };

std::optional<Comparison> get_comparison(sqlite3_index_info* info, int constraint, const Column& column) {
  const int operation = info->aConstraint[constraint].op;
  if (column.pushdown == Pushdown::kNone || column.type == kBlob || column.type == kReal) return std::nullopt;
  if (operation == SQLITE_INDEX_CONSTRAINT_EQ)
    return sqlite3_vtab_in(info, constraint, 1) != 0 ? Comparison::kIn : Comparison::kEqual;
  if (column.type == kText) return std::nullopt;
  if (operation == SQLITE_INDEX_CONSTRAINT_GE) return Comparison::kAtLeast;
  if (operation == SQLITE_INDEX_CONSTRAINT_GT) return Comparison::kAbove;
  if (operation == SQLITE_INDEX_CONSTRAINT_LE) return Comparison::kAtMost;
  if (operation == SQLITE_INDEX_CONSTRAINT_LT) return Comparison::kBelow;
  return std::nullopt;
}

// The fraction of a table's work that remains after a condition. Few conditions skip chunks reliably, and the others
// must not make the planner scan the steps once for each row of another table.
double estimate_selectivity(Pushdown pushdown, Comparison comparison) {
  const bool exact = comparison == Comparison::kEqual || comparison == Comparison::kIn;
  switch (pushdown) {
    case Pushdown::kStep:
      return exact ? 1e-7 : 1e-3;
    case Pushdown::kWarpId:
      return exact ? 1e-3 : 0.5;
    case Pushdown::kLookup:
      return exact ? 1e-2 : 0.5;
    case Pushdown::kLaunch:
    case Pushdown::kWarp:
    case Pushdown::kWarpStep:
      return exact ? 0.5 : 0.8;
    default:
      return 0.9;
  }
}

bool is_checked_by_scan(sqlite3_index_info* info, int constraint, Comparison comparison, const Column& column) {
  sqlite3_value* constant = nullptr;
  return is_exact(column.pushdown) && column.type != kText && comparison != Comparison::kIn &&
         sqlite3_vtab_rhs_value(info, constraint, &constant) == SQLITE_OK &&
         sqlite3_value_type(constant) == SQLITE_INTEGER;
}

int best_index(sqlite3_vtab* base, sqlite3_index_info* info) {
  const auto& self = *static_cast<VirtualTable*>(base);
  std::string plan;
  auto traces = static_cast<double>(self.traces.size());
  double work = self.table.estimated_row_count;
  for (int i = 0; i < info->nConstraint; ++i) {
    const int number = info->aConstraint[i].iColumn;
    if (info->aConstraint[i].usable == 0 || number < 0) continue;
    const Column& column = self.column(number);
    const auto comparison = get_comparison(info, i, column);
    if (!comparison) continue;
    plan += {static_cast<char>(kFirstColumnLetter + number), static_cast<char>(*comparison)};
    info->aConstraintUsage[i].argvIndex = static_cast<int>(plan.size() / 2);
    info->aConstraintUsage[i].omit = static_cast<unsigned char>(is_checked_by_scan(info, i, *comparison, column));
    if (column.pushdown == Pushdown::kTrace)
      traces = 1;
    else
      work *= estimate_selectivity(column.pushdown, *comparison);
  }
  constexpr double kWorkToOpen = 1000;
  info->estimatedRows = static_cast<int64_t>(traces * (work + 1));
  info->estimatedCost = (traces * (work + 1)) + ((traces - 1) * kWorkToOpen);
  info->idxStr = sqlite3_mprintf("%s", plan.c_str());
  info->needToFreeIdxStr = 1;
  return info->idxStr != nullptr ? SQLITE_OK : SQLITE_NOMEM;
}

// The keys that compare so with `value`, or more. Nothing where SQL would first convert one side.
std::optional<KeyRange> get_matching_keys(Comparison comparison, const Cell& value, const Column& column) {
  constexpr KeyRange kAll;
  constexpr KeyRange kNone{0, -1};
  if (value.as<Null>() != nullptr) return kNone;
  if (value.get_text().has_value() != (column.type == kText)) return std::nullopt;
  KeyRange equal;  // Empty between two integers.
  if (const auto key = compute_key(value))
    equal = {*key, *key};
  else if (const auto* real = value.as<double>(); real != nullptr && std::abs(*real) < 0x1p53)
    equal = {static_cast<int64_t>(std::ceil(*real)), static_cast<int64_t>(std::floor(*real))};
  else
    return std::nullopt;
  switch (comparison) {
    case Comparison::kAtLeast:
      return KeyRange{equal.low, kAll.high};
    case Comparison::kAtMost:
      return KeyRange{kAll.low, equal.high};
    case Comparison::kAbove:
      return equal.high == kAll.high ? kNone : KeyRange{equal.high + 1, kAll.high};
    case Comparison::kBelow:
      return equal.low == kAll.low ? kNone : KeyRange{kAll.low, equal.low - 1};
    default:
      return equal;
  }
}

std::optional<std::vector<KeyRange>> get_matching_ranges(Comparison comparison, sqlite3_value* argument,
                                                         const Column& column) {
  std::vector<KeyRange> ranges;
  const auto add = [&](sqlite3_value* value) {
    const auto keys = get_matching_keys(comparison, to_cell(value), column);
    if (keys && !keys->empty()) ranges.push_back(*keys);
    return keys.has_value();
  };
  if (comparison != Comparison::kIn) return add(argument) ? std::optional(std::move(ranges)) : std::nullopt;

  sqlite3_value* member = nullptr;
  int status = sqlite3_vtab_in_first(argument, &member);
  while (status == SQLITE_OK && add(member)) status = sqlite3_vtab_in_next(argument, &member);
  if (status != SQLITE_DONE) return std::nullopt;
  std::ranges::sort(ranges, {}, &KeyRange::low);
  ranges.erase(std::ranges::unique(ranges, {}, &KeyRange::low).begin(), ranges.end());
  return ranges;
}

// Runs one scan over each of the selected traces in turn.
class RowCursor : public sqlite3_vtab_cursor {
 public:
  explicit RowCursor(VirtualTable& table) : sqlite3_vtab_cursor{}, table_(table), scan_(table.table.create_scan()) {}

  int filter(std::string_view plan, sqlite3_value** arguments) {
    filter_.conditions.clear();
    for (size_t i = 0; i < plan.size() / 2; ++i) {
      const int number = plan[2 * i] - kFirstColumnLetter;
      const Column& column = table_.column(number);
      if (auto ranges = get_matching_ranges(static_cast<Comparison>(plan[(2 * i) + 1]), arguments[i], column))
        filter_.conditions.push_back({static_cast<size_t>(number - 1), column.pushdown, *std::move(ranges)});
    }
    selected_traces_ = table_.traces.select(filter_);
    position_ = 0;
    return enter_trace();
  }

  int next() {
    const Result<bool> found = scan_->next();
    if (found && *found) return SQLITE_OK;
    if (!found)
      if (const int status = skip_unreadable_trace(found.error()); status != SQLITE_OK) return status;
    ++position_;
    return enter_trace();
  }

  bool is_done() const { return position_ == selected_traces_.size(); }

  int column(sqlite3_context* context, int number) {
    const Cell cell = number == 0 ? Cell(table_.traces.name(trace())) : scan_->read_cell(number - 1);
    if (const auto* integer = cell.as<int64_t>())  // The fast path: this function dominates a scan.
      sqlite3_result_int64(context, *integer);
    else if (const auto* error = cell.as<Error>())
      return skip_unreadable_trace(*error);
    else
      set_result(context, cell);
    return SQLITE_OK;
  }

  // SQLite distinguishes rows by this when it evaluates an OR with several scans, and in a RIGHT or FULL join.
  int rowid(sqlite3_int64* rowid) {
    const Result<uint64_t> identity = scan_->get_row_id();
    *rowid = static_cast<int64_t>((identity.value_or(0) * table_.traces.size()) + trace());
    return identity ? SQLITE_OK : skip_unreadable_trace(identity.error());
  }

 private:
  size_t trace() const { return selected_traces_[position_]; }

  Result<bool> seek_first_row() {
    if (table_.traces.is_interrupted()) return fail("{}", kInterruptedMessage);
    CUDARR_TRY(opened, table_.traces.open(trace()));
    CUDARR_CHECK(scan_->start(opened, filter_));
    return scan_->next();
  }

  int enter_trace() {
    for (; !is_done(); ++position_) {
      const Result<bool> found = seek_first_row();
      if (found && *found) break;
      if (!found)
        if (const int status = skip_unreadable_trace(found.error()); status != SQLITE_OK) return status;
    }
    return SQLITE_OK;
  }

  int skip_unreadable_trace(const Error& error) {
    const Result<> skipped = table_.traces.skip_unreadable_trace(trace(), error);
    if (skipped) return SQLITE_OK;
    sqlite3_free(table_.zErrMsg);
    table_.zErrMsg = sqlite3_mprintf("%s", skipped.error().message.c_str());
    return SQLITE_ERROR;
  }

  VirtualTable& table_;
  std::unique_ptr<Scan> scan_;
  Filter filter_;
  std::vector<size_t> selected_traces_;
  size_t position_ = 0;
};

RowCursor& to_row_cursor(sqlite3_vtab_cursor* base) { return *static_cast<RowCursor*>(base); }

int connect_table(sqlite3* connection, void* context, int, const char* const* arguments, sqlite3_vtab** created,
                  char**) {
  auto& traces = *static_cast<TraceSet*>(context);
  const auto table = std::ranges::find(get_tables(), std::string_view(arguments[2]), &Table::name);
  if (table == get_tables().end()) return SQLITE_ERROR;
  // With one trace the column is still there, so that one query serves both cases.
  std::string declaration =
      format_text("CREATE TABLE x({} TEXT{}", kTraceColumn.name, traces.is_multiple() ? "" : " HIDDEN");
  for (const Column& column : table->columns)
    declaration +=
        format_text(", \"{}\" {}", column.name, column.type == kBits ? kBitsDeclaration : get_type_name(column));
  const int status = sqlite3_declare_vtab(connection, (declaration + ')').c_str());
  if (status == SQLITE_OK) *created = new VirtualTable{{}, *table, traces};
  return status;
}

int disconnect_table(sqlite3_vtab* table) {
  delete static_cast<VirtualTable*>(table);
  return SQLITE_OK;
}

// It has no xUpdate, which is what makes the tables read-only.
constexpr sqlite3_module kModule = {
    .xCreate = connect_table,
    .xConnect = connect_table,
    .xBestIndex = best_index,
    .xDisconnect = disconnect_table,
    .xDestroy = disconnect_table,
    .xOpen =
        [](sqlite3_vtab* table, sqlite3_vtab_cursor** created) {
          *created = new RowCursor(*static_cast<VirtualTable*>(table));
          return SQLITE_OK;
        },
    .xClose =
        [](sqlite3_vtab_cursor* cursor) {
          delete &to_row_cursor(cursor);
          return SQLITE_OK;
        },
    .xFilter = [](sqlite3_vtab_cursor* cursor, int, const char* plan, int,
                  sqlite3_value** arguments) { return to_row_cursor(cursor).filter(plan, arguments); },
    .xNext = [](sqlite3_vtab_cursor* cursor) { return to_row_cursor(cursor).next(); },
    .xEof = [](sqlite3_vtab_cursor* cursor) { return static_cast<int>(to_row_cursor(cursor).is_done()); },
    .xColumn = [](sqlite3_vtab_cursor* cursor, sqlite3_context* context,
                  int number) { return to_row_cursor(cursor).column(context, number); },
    .xRowid = [](sqlite3_vtab_cursor* cursor, sqlite3_int64* rowid) { return to_row_cursor(cursor).rowid(rowid); },
};

}  // namespace

Result<> create_virtual_tables(sqlite3* connection, TraceSet& traces) {
  CUDARR_CHECK(check_status(connection, sqlite3_create_module(connection, "cudarr", &kModule, &traces)));
  for (const Table& table : get_tables())
    CUDARR_CHECK(execute(connection, format_text("CREATE VIRTUAL TABLE {} USING cudarr", table.name)));
  return {};
}

}  // namespace cudarr::sql
