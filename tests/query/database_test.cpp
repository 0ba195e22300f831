// What SQL may do, how it fails, and how it treats many traces.
#include <gtest/gtest.h>
#include <sys/resource.h>

#include <map>

#include "common/system.h"
#include "query/export.h"
#include "query/live_allocations.h"
#include "query/schema.h"
#include "tests/support/sql_rows.h"

namespace cudarr::test {
namespace {

namespace fs = std::filesystem;

class SqlDatabase : public testing::Test {
 protected:
  fs::path get_temporary_path(std::string_view name) const { return directory_.path() / name; }

  fs::path copy_fixture(std::string_view trace, std::string_view name) const {
    fs::create_directories(get_temporary_path(name).parent_path());
    fs::copy_file(get_fixture_path(trace), get_temporary_path(name));
    return get_temporary_path(name);
  }

  const TemporaryDirectory directory_ = TemporaryDirectory::create().value();
};

TEST_F(SqlDatabase, ChangesNoTableAndWritesNoFile) {
  const fs::path trace = copy_fixture("lab_add", "t.cdr");
  Queries queries({trace});
  const std::string other = get_temporary_path("other.db");
  for (const std::string& statement : std::vector<std::string>{
           "delete from launches", "update allocations set size = 0", "insert into stats(name) values ('x')",
           "drop table steps", "drop view hot_lines", "alter table faults rename to other",
           "attach '" + other + "' as other", "attach '" + trace.string() + "' as other", "vacuum into '" + other + "'",
           "pragma writable_schema = on", "pragma temp_store_directory = '" + directory_.path().string() + "'",
           "delete from sqlite_master", "create virtual table mine using cudarr",
           "select load_extension('" + other + "')"})
    EXPECT_TRUE(queries.text(statement).starts_with("error: ")) << statement;
  EXPECT_EQ(std::distance(fs::directory_iterator(directory_.path()), {}), 1);
  EXPECT_EQ(read_file(trace).value(), read_file(get_fixture_path("lab_add")).value());
  EXPECT_EQ(queries.text("select count(*) from launches"), "1");
}

TEST_F(SqlDatabase, KeepsTheUsersOwnTablesAndViews) {
  Queries queries = open_fixture_queries("lab_add");
  EXPECT_EQ(queries.text(
                "create table mine as select size from allocations; create view total as select sum(size) from mine"),
            "");
  EXPECT_EQ(queries.text("select * from total; drop view total; drop table mine"), "1200000");
}

TEST_F(SqlDatabase, ErrorsShowTheirLocation) {
  Queries queries = open_fixture_queries("lab_add");
  EXPECT_EQ(queries.text("select 1;\nselect 'é', from steps"),
            "1\nerror: near \"from\": syntax error\n  2 | select 'é', from steps\n    |             ^");
  EXPECT_EQ(queries.text("select (1"), "error: incomplete input\n  1 | select (1\n    |          ^");
  EXPECT_TRUE(queries.text(std::string("select 1\0", 9)).contains("NUL"));
}

TEST_F(SqlDatabase, UnknownNamesListTheValidOnes) {
  Queries queries = open_fixture_queries("lab_add");
  EXPECT_EQ(queries.text("select nme from stats; select 1 from steps"),
            "error: no such column: nme\n  1 | select nme from stats; select 1 from steps\n    |        ^\n"
            "The columns of stats are run, name, count, detail, severity.");
  const std::string table = queries.text("select * from fault");
  EXPECT_TRUE(table.contains("|               ^\nThe tables are ") && table.contains("faults, ")) << table;
  EXPECT_TRUE(queries.text("select f33(1)").contains("f32, f64"));
  EXPECT_TRUE(queries.text("select eval('i', 0)").contains("eval(expression, step, lane"));
  const std::string quoted = queries.text("select \"adress\" from accesses");
  EXPECT_TRUE(quoted.starts_with("error: no such column") && quoted.contains("'single quotes'")) << quoted;
}

TEST_F(SqlDatabase, EvalReportsAnExpressionThatNeverWorked) {
  Queries queries = open_fixture_queries("lab_add");
  EXPECT_EQ(queries.text("select count(eval('i', step, 0)) between 1 and count(*) - 1 from steps where warp_id = 0"),
            "1");
  EXPECT_TRUE(queries.text("select eval('nope', step, 0) from steps limit 3").contains("error: eval('nope'): "));
  for (const char* call : {"eval('1 +', 0, 0)", "eval('1', 0, 32)", "eval('1', -1, 0)", "eval(1, 0, 0)",
                           "eval('1', 0, 0, 'x')", "f32('x')"})
    EXPECT_TRUE(queries.text(std::string("select ") + call).contains("error: ")) << call;
  EXPECT_EQ(queries.text("select eval('1', null, 0)"), "NULL");
}

TEST_F(SqlDatabase, ALongQueryCanBeInterrupted) {
  int polls_left = 0;
  Queries queries({get_fixture_path("lab_add"), get_fixture_path("enum_param")}, [&] { return --polls_left < 0; });
  for (const char* query : {"with recursive n(i) as (select 1 union all select i + 1 from n) select count(*) from n",
                            "select count(*) from steps where line = -1"}) {
    polls_left = 3;
    EXPECT_EQ(queries.text(query), "error: interrupted");
  }
  polls_left = 1000;
  EXPECT_EQ(queries.text("select count(*) from launches"), "2");
  EXPECT_FALSE(queries.traces().has_unreadable_traces());
}

TEST_F(SqlDatabase, ADirectoryAddsATraceColumn) {
  const fs::path only = copy_fixture("lab_add", "déjà vu/one.cdr");
  ASSERT_TRUE(write_file(get_temporary_path("notes.txt"), "not a trace"));
  EXPECT_EQ(Queries({directory_.path()}).text("select * from allocations limit 1").find(only.string() + "|0|1|"), 0);
  EXPECT_EQ(Queries({only}).text("select * from allocations limit 1").find("0|1|"), 0);
  EXPECT_EQ(Queries({only}).text("select trace from launches"), only);
  EXPECT_EQ(Queries({only, only}).text("select eval('1 + 1', 0, 0, trace) from launches"), "2");
}

TEST_F(SqlDatabase, SignaturesGroupManyTracesWithFewOpenFiles) {
  for (int i = 0; i < 100; ++i) copy_fixture(i % 4 == 0 ? "device_assert" : "use_after_free", format_text("{}.cdr", i));
  rlimit before{};
  getrlimit(RLIMIT_NOFILE, &before);
  const rlimit low_limit{32, before.rlim_max};
  setrlimit(RLIMIT_NOFILE, &low_limit);
  const Rows rows = Queries({directory_.path()})(
      "select kernel, count(distinct trace) from faults join launches using (trace, launch, kernel) group by signature "
      "order by 2");
  setrlimit(RLIMIT_NOFILE, &before);
  EXPECT_EQ(rows, (Rows{"calibrate|25", "age_particles|75"}));
}

TEST_F(SqlDatabase, TwoRunsOfOneBugHaveOneSignature) {
  EXPECT_EQ(Queries({get_fixture_path("use_after_free"), get_fixture_path("use_after_free_stepless"),
                     get_fixture_path("host_pointer")})
                .text("select count(distinct trace) from faults group by signature order by 1"),
            "1\n2");
}

TEST_F(SqlDatabase, AnUnreadableTraceIsNamedOnceAndTheOthersAreQueried) {
  copy_fixture("lab_add", "a.cdr");
  ASSERT_TRUE(write_file(get_temporary_path("b.cdr"), "not a trace"));
  copy_fixture("enum_param", "c.cdr");
  Queries queries({directory_.path()});
  EXPECT_EQ(queries.text("select kernel from launches; select count(*) from runs"), "kernel_add\nbit_reverse\n2");
  const auto diagnostics = queries.traces().take_diagnostics();
  ASSERT_EQ(diagnostics.size(), 1);
  EXPECT_TRUE(diagnostics[0].message.contains("b.cdr"));
}

TEST_F(SqlDatabase, DamageInsideATraceIsAnErrorAndNotACrash) {
  const std::string original = read_file(get_fixture_path("bad_index_earlier_kernel")).value();
  int detected_count = 0;
  for (size_t at = 0; at < original.size(); at += original.size() / 40) {
    std::string damaged = original;
    damaged[at] ^= 0x55;
    ASSERT_TRUE(write_file(get_temporary_path("damaged.cdr"), damaged));
    Queries queries({get_temporary_path("damaged.cdr"), get_fixture_path("device_assert")});
    for (const sql::Table& table : sql::get_tables())
      for (const std::string& row : queries("select * from " + table.name + " limit 300"))
        ASSERT_FALSE(row.starts_with("error: ")) << at << row;
    detected_count += queries.traces().has_unreadable_traces();
  }
  EXPECT_GT(detected_count, 20);
}

TEST_F(SqlDatabase, AnExportNeverOverwritesAndLeavesNoPartialFile) {
  bool stop = false;
  Queries queries({get_fixture_path("device_assert")}, [&] { return stop; });
  ASSERT_TRUE(write_file(get_temporary_path("taken.db"), "mine"));
  fs::create_symlink(get_temporary_path("absent"), get_temporary_path("link.db"));
  for (const char* name : {"taken.db", "link.db", "no directory/x.db"})
    EXPECT_FALSE(sql::export_database(queries.traces(), get_temporary_path(name)));
  EXPECT_EQ(read_file(get_temporary_path("taken.db")).value(), "mine");
  EXPECT_FALSE(fs::exists(get_temporary_path("absent")));

  EXPECT_FALSE(sql::export_database(queries.traces(), get_temporary_path("half.db"),
                                    [&](const sql::ExportProgress& progress) { stop = progress.table == "steps"; }));
  EXPECT_FALSE(fs::exists(get_temporary_path("half.db")));
}

TEST(SqlSchema, IsWhatSqliteSeesWithOneTypeForEachName) {
  Queries queries({get_fixture_path("lab_add"), get_fixture_path("enum_param")});
  std::map<std::string, sql::ColumnType> types;
  for (const sql::Relation& relation : sql::get_relations(true)) {
    Rows names;
    for (const sql::Column& column : relation.columns) {
      names.push_back(column.name);
      EXPECT_EQ(types.emplace(column.name, column.type).first->second, column.type) << column.name;
    }
    EXPECT_EQ(queries(format_text("select name from pragma_table_info('{}')", relation.name)), names);
  }
}

TEST(SqlLiveAllocations, FollowASyntheticLogInBothDirections) {
  std::vector<HostEvent> events(8);
  events[7].run = RunId(1);
  const DeviceAddress segment(0x1000);
  const std::vector<AllocationLifetime> lifetimes = {
      {{segment, 0x1000}, 0, 4},
      {{.address = segment + 0x100, .size = 0x10, .parent = segment}, 1, 3},
      {{segment, 0x200}, 5}};
  sql::LiveAllocations live(events, lifetimes);
  const std::vector<std::string> expected = {"none", "1+260", "2+4", "2+4", "1+260", "none", "3+260", "none"};
  for (const size_t event : {0, 1, 2, 3, 4, 5, 6, 7, 2, 6, 0, 4}) {
    const auto found = live.find(event, segment + 0x104);
    EXPECT_EQ(found ? format_text("{}+{}", found->allocation, found->offset) : "none", expected[event]) << event;
  }
  EXPECT_FALSE(live.find(6, segment + 0x200));
  for (const int direction : {1, -1})
    for (int offset = direction > 0 ? -2 : 0x1002; offset >= -2 && offset <= 0x1002; offset += direction)
      ASSERT_EQ(live.find(2, segment + offset).value_or(sql::AllocationPosition{}).allocation,
                offset >= 0x100 && offset < 0x110 ? 2 : offset >= 0 && offset < 0x1000)
          << offset;
}

}  // namespace
}  // namespace cudarr::test
