// The same query gives the same rows with push-down, without it, and from an export.
#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "common/system.h"
#include "query/export.h"
#include "query/schema.h"
#include "query/sqlite.h"
#include "tests/support/repeated_trace.h"
#include "tests/support/sql_rows.h"

namespace cudarr::test {
namespace {

// Plain SQLite, on an export.
class ExportedDatabase {
 public:
  explicit ExportedDatabase(sql::TraceSet& traces) {
    const auto path = directory_.path() / "export.db";
    if (const auto rows = sql::export_database(traces, path); !rows) throw std::runtime_error(rows.error().message);
    connection_ = sql::open_connection(path).value();
  }

  Rows operator()(const std::string& query) {
    sqlite3_stmt* prepared = nullptr;
    EXPECT_EQ(sqlite3_prepare_v2(connection_.get(), query.c_str(), -1, &prepared, nullptr), SQLITE_OK) << query;
    const sql::Statement statement(prepared);
    Rows rows;
    std::vector<sql::Cell> cells(sqlite3_column_count(prepared));
    while (sqlite3_step(prepared) == SQLITE_ROW) {
      for (int column = 0; sql::Cell& cell : cells) cell = sql::to_cell(sqlite3_column_value(prepared, column++));
      rows.push_back(format_row(cells));
    }
    return rows;
  }

 private:
  TemporaryDirectory directory_ = TemporaryDirectory::create().value();
  sql::Connection connection_;
};

Rows sort_rows(Rows rows) {
  std::ranges::sort(rows);
  return rows;
}

// Conditions of every form, mostly on values that occur in the table or lie next to one that does.
class ConditionGenerator {
 public:
  ConditionGenerator(ExportedDatabase& exported, const sql::Relation& table) {
    for (const sql::Column& column : table.columns)
      if (column.pushdown != sql::Pushdown::kNone) columns_.push_back(column.name);
    std::string quoted;
    for (const std::string& column : columns_) quoted += format_text("quote({}) || char(1) || ", column);
    const uint64_t count = std::stoull(exported("select count(*) from " + table.name).at(0));
    for (int i = 0; i < 40 && count != 0; ++i) {
      const std::string row =
          exported(format_text("select {}'' from {} where rowid = {}", quoted, table.name, 1 + (random_() % count)))
              .at(0);
      auto& values = samples_.emplace_back();
      for (size_t at = 0; at < row.size(); at += values.back().size() + 1)
        values.push_back(row.substr(at, row.find('\1', at) - at));
    }
  }

  bool empty() const { return samples_.empty(); }

  std::string generate_condition() {
    row_ = random_() % samples_.size();
    std::string text = generate_term();
    while (random_() % 2 == 0) text += choose_random({" and ", " and ", " or "}) + generate_term();
    return text;
  }

 private:
  std::string choose_random(std::initializer_list<std::string> choices) {
    return choices.begin()[random_() % choices.size()];
  }

  std::string generate_value(size_t column) {
    const std::string& sample = samples_[random_() % 4 == 0 ? random_() % samples_.size() : row_][column];
    if (random_() % 2 == 0) return sample;
    return choose_random({sample + " + 1", sample + " - 1", sample + " + 0.5", sample + " - 0.5", sample + " * 1.0",
                          "-" + sample, sample + " || ''", "' ' || " + sample, "upper(" + sample + ") collate nocase",
                          "cast(" + sample + " as blob)", "null", "0", "-1", "''", "1e300", "-1e300",
                          "9223372036854775807", "-9223372036854775808"});
  }

  std::string generate_term() {
    const size_t column = random_() % columns_.size();
    const std::string& name = columns_[column];
    const std::string a = generate_value(column), b = generate_value(column), c = generate_value(column);
    return name + choose_random({" = " + a, " = " + a, " < " + a, " <= " + a, " > " + a, " >= " + a, " != " + a,
                                 " is " + a, " is null", format_text(" between {} and {}", a, b),
                                 format_text(" in ({}, {}, {})", a, b, c), format_text(" not in ({}, {})", a, b),
                                 format_text(" in (select {} union all select {})", a, b)});
  }

  std::mt19937_64 random_{5};  // NOLINT(bugprone-random-generator-seed): a failure must be repeatable.
  std::vector<std::string> columns_;
  std::vector<std::vector<std::string>> samples_;
  size_t row_ = 0;
};

void expect_same_rows_under_conditions(Queries& queries, ExportedDatabase& exported, const sql::Relation& table) {
  ConditionGenerator generator(exported, table);
  if (generator.empty()) return;
  const bool large = std::stoull(exported("select count(*) from " + table.name).at(0)) > 20000;
  const bool has_step = std::ranges::find(table.columns, "step", &sql::Column::name) != table.columns.end();
  const std::string digest = format_text("count(*), min({0}), max({0}), sum({1} % 1009)", table.columns.back().name,
                                         has_step ? "step" : table.columns[1].name);
  int partial_count = 0;
  const Rows all = exported(format_text("select {} from {}", digest, table.name));
  for (int round = 0; round < (large ? 40 : 200); ++round) {
    const std::string where = generator.generate_condition();
    const std::string query = format_text("select {} from {} where {}", digest, table.name, where);
    const Rows expected = exported(query);
    ASSERT_EQ(queries(query), expected) << query;
    // SQLite hands a virtual table nothing from inside a CASE.
    ASSERT_EQ(queries(format_text("select {} from {} where case when {} then 1 end", digest, table.name, where)),
              expected)
        << query;
    partial_count += expected != all && !expected[0].starts_with("0|");
  }
  if (!all[0].starts_with("1|")) {
    EXPECT_GT(partial_count, 0) << table.name;
  }
}

void expect_same_rows(const std::vector<std::string>& paths) {
  Queries queries(paths);
  ExportedDatabase exported(queries.traces());
  for (const sql::Relation& relation : sql::get_relations(queries.traces().is_multiple())) {
    const std::string everything = "select * from " + relation.name + " limit 20000";
    ASSERT_TRUE(queries(everything) == exported(everything)) << relation.name;
    if (!relation.is_view) expect_same_rows_under_conditions(queries, exported, relation);
  }
  const std::string key = queries.traces().is_multiple() ? "trace, " : "";
  for (const char* join : {
           "select count(*), sum(s.lanes) from requests r join steps s using ({}step)",
           "select count(*), total(a.value % 7) from requests r join accesses a using ({}step) where r.lanes > 1",
           "select l.line, count(*) from accesses a join allocations l using ({}allocation) group by 1",
           "select count(*), count(s.step) from steps s right join instructions i using ({}code, instruction)",
           "select count(*), count(w.warp), count(l.kernel) from warps w full join launches l using ({}launch)",
           ("select count(*) from steps a join steps b using ({}warp_id) "
            "where a.flow = 'exit' and b.step between a.step - 5 and a.step"),
           "select count(*), sum(s.step) from launches join steps s using ({}launch)",
           "select count(*) from sources join steps using ({}file, line) where text like '%for%'",
           "select count(*) from accesses where ({0}step, lane) in (select {0}step, lane from faults)",
       }) {
    const std::string query = std::vformat(join, std::make_format_args(key));
    EXPECT_EQ(sort_rows(queries(query)), sort_rows(exported(query))) << query;
  }
}

TEST(SqlPushdown, PreservesTheRowsOfATraceWithBarriers) { expect_same_rows({get_fixture_path("ok_matmul_tiled")}); }

TEST(SqlPushdown, PreservesTheRowsOfSeveralCrashes) {
  expect_same_rows({get_fixture_path("bad_index_earlier_kernel"), get_fixture_path("spinlock_hang"),
                    get_fixture_path("device_assert"), get_fixture_path("graph_replay_null_page")});
}

// It has more summaries than a scan caches, in several frames.
TEST(SqlPushdown, PreservesTheRowsOfManyLaunches) {
  const TemporaryDirectory directory = TemporaryDirectory::create().value();
  const Trace real = Trace::open(get_fixture_path("device_assert")).value();
  ASSERT_TRUE(write_repeated(real, directory.path() / "repeated.cdr", 9000 * real.step_count() / real.warps().size()));
  Queries queries({directory.path() / "repeated.cdr"});
  for (const char* where : {"line = 24", "launch between 100 and 103", "launch > 4000 and lane = 3",
                            "launch in (2, 4000)", "step between 70000 and 70500", "allocation = 3 and thread_x < 2"}) {
    const std::string head = "select count(*), sum(step), sum(lane) from accesses where";
    const Rows rows = queries(format_text("{} {}", head, where));
    EXPECT_EQ(rows, queries(format_text("{} case when {} then 1 end", head, where))) << where;
    EXPECT_FALSE(rows.at(0).starts_with("0|")) << where;
  }
}

// Its warps are long enough to have several chunks.
TEST(SqlPushdown, PreservesTheRowsAtTheEndsOfChunks) {
  Queries queries = open_fixture_queries("ok_divergent_recursion");
  ASSERT_EQ(queries.text(format_text("select max(steps) > {} from warps", kMaxChunkSteps)), "1");
  for (const char* table : {"steps", "accesses"})
    for (const char* where :
         {"warp_step between 4090 and 4100", "warp_step in (0, 4095, 4096, 8192)", "step between 4000 and 4200",
          "step in (4095, 4096, 4097) or line = 23", "step > (select max(step) - 5000 from steps)", "line = 23",
          "function = 'tree_weight' and warp = 1"}) {
      const std::string head = format_text("select count(*), sum(step), sum(instruction) from {} where", table);
      EXPECT_EQ(queries(format_text("{} {}", head, where)),
                queries(format_text("{} case when {} then 1 end", head, where)))
          << where;
    }
}

}  // namespace
}  // namespace cudarr::test
