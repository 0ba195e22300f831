// cudarr query, as a user runs it.
#include "cli/sql_shell/sql_shell.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <sstream>

#include "common/system.h"
#include "schema/io/writer.h"
#include "tests/support/paths.h"
#include "tests/support/terminal.h"

namespace cudarr::test {
namespace {

class QueryCommand : public testing::Test {
 protected:
  static ProgramOutput run_query(std::vector<std::string> arguments, std::string_view input = {}) {
    arguments.insert(arguments.begin(), {get_build_path("bin/cudarr"), "query"});
    return run_program(arguments, input).value();
  }

  std::string get_path(std::string_view name) const { return directory_.path() / name; }

  // A synthetic trace whose names and source are hostile, with an allocation at the top of the address space.
  std::string write_hostile_trace() const {
    const std::string path = get_path("synthetic.cdr");
    TraceWriter writer = TraceWriter::create(path).value();
    EXPECT_TRUE(writer.set_run(RunId(0), {.program = "\x1b]0;title\a"}));
    EXPECT_TRUE(writer.add_source({"a.cu", "=1+1\n  @SUM(A1)\n-2+3\n-7\nsay \"hi\", \xff\xc2\x9b\n\n"}));
    EXPECT_TRUE(writer.add_stacks(std::vector<HostStack>(1)));
    EXPECT_TRUE(
        writer.add_events(std::vector<HostEvent>{{.payload = Allocation{DeviceAddress(0x7fff'ffff'ffff'ff01), 16}},
                                                 {.payload = Allocation{DeviceAddress(0xffff'ffff'ffff'ff00), 16}}}));
    EXPECT_TRUE(writer.close());
    return path;
  }

  const std::string lab_add_ = get_fixture_path("lab_add");
  const TemporaryDirectory directory_ = TemporaryDirectory::create().value();
};

TEST_F(QueryCommand, AlignsATable) {
  const ProgramOutput output =
      run_query({lab_add_, "select kernel, grid_dim_x as blocks, graph, 'é' as e, 2.0 as r from launches"});
  EXPECT_EQ(output.out,
            "kernel      blocks  graph  e    r\n"
            "----------  ------  -----  -  ---\n"
            "kernel_add      16  NULL   é  2.0\n");
  EXPECT_EQ(output.err, "");
  EXPECT_EQ(output.status, 0);
}

TEST_F(QueryCommand, StreamsALongTable) {
  const std::string out = run_query({lab_add_, "select step from steps limit 2500"}).out;
  EXPECT_EQ(std::ranges::count(out, '\n'), 2502);
}

TEST_F(QueryCommand, PrintsCsv) {
  EXPECT_EQ(run_query({"--csv", lab_add_,
                       "select kernel, -5 a, -0.1 b, null c, '' d, x'0aff' e, 'x' || char(10) f from launches"})
                .out,
            "kernel,a,b,c,d,e,f\nkernel_add,-5,-0.1,,\"\",0AFF,\"x\n\"\n");
  EXPECT_EQ(run_query({lab_add_, "select kind from faults", "--csv"}).out, "kind\n");
}

TEST_F(QueryCommand, PrintsJson) {
  EXPECT_EQ(run_query({"--json", lab_add_, "select allocation a, null a, -9e999 b from allocations limit 2"}).out,
            "[\n  {\"a\": 1, \"a:1\": null, \"b\": -9e999},\n  {\"a\": 2, \"a:1\": null, \"b\": -9e999}\n]\n");
  EXPECT_EQ(run_query({"--json", lab_add_, "select * from faults"}).out, "[]\n");
}

TEST_F(QueryCommand, KeepsAllBitsOfAnAddress) {
  const std::string trace = write_hostile_trace(), all = "select address from allocations";
  EXPECT_EQ(run_query({"--json", trace, all}).out,
            "[\n  {\"address\": 9223372036854775553},\n  {\"address\": -256}\n]\n");
  EXPECT_TRUE(run_query({trace, all}).out.ends_with("\n0x7fffffffffffff01\n0xffffffffffffff00\n"));
  EXPECT_TRUE(run_query({trace, "select max(address) from allocations"}).out.ends_with("\n0x7fffffffffffff01\n"));
  EXPECT_EQ(
      run_query({"--csv", trace, "select hex(address) h from allocations where address = 0xffffffffffffff00"}).out,
      "h\n0xffffffffffffff00\n");
}

TEST_F(QueryCommand, TextFromATraceStaysText) {
  const std::string trace = write_hostile_trace();
  EXPECT_EQ(run_query({"--csv", trace, "select text as \"=x\" from sources"}).out,
            "'=x\n'=1+1\n'  @SUM(A1)\n'-2+3\n-7\n\"say \"\"hi\"\", \\xff\\xc2\\x9b\"\n\"\"\n");
  const std::string all = "select program, text from runs, sources";
  for (const ProgramOutput& output :
       {run_query({trace, all}), run_query({"--csv", trace, all}), run_query({"--json", trace, all}),
        run_query({trace, "select json_extract('{}', program) from runs"})}) {
    const std::string printed = output.out + output.err;
    EXPECT_TRUE(printed.contains("title")) << printed;
    EXPECT_EQ(printed.find_first_of("\x1b\a\x9b\xff"), std::string::npos) << printed;
  }
}

TEST_F(QueryCommand, RunsAScriptFromAFileOrStandardInput) {
  const std::string script =
      "\xef\xbb\xbf-- Two results.\r\nselect 'a;\r\n.b' t;\r\n.schema stats\r\nselect kernel\r\n  from launches";
  ASSERT_TRUE(write_file(get_path("mes requêtes.sql"), script));
  const ProgramOutput from_file = run_query({"--csv", "-f", get_path("mes requêtes.sql"), lab_add_});
  EXPECT_TRUE(from_file.out.starts_with("t\n\"a;\n.b\"\nCREATE TABLE stats (")) << from_file.out << from_file.err;
  EXPECT_TRUE(from_file.out.ends_with(");\nkernel\nkernel_add\n")) << from_file.out;
  EXPECT_EQ(run_query({"--csv", lab_add_}, script).out, from_file.out);
}

TEST_F(QueryCommand, AScriptStopsAtItsFirstError) {
  const ProgramOutput output = run_query({"--csv", lab_add_}, "select 1 a;\n\nselect oops\nfrom runs;\nselect 2;\n");
  EXPECT_EQ(output.out, "a\n1\n");
  EXPECT_TRUE(output.err.starts_with("cudarr: no such column: oops\n  3 | select oops\n")) << output.err;
  EXPECT_EQ(output.status, 2);
}

TEST_F(QueryCommand, ListsTables) {
  EXPECT_TRUE(run_query({lab_add_, ".tables"}).out.contains("\nregister_writes "));
  EXPECT_TRUE(run_query({lab_add_, get_fixture_path("enum_param"), ".schema hot_lines"}).out.contains("  trace TEXT,"));
  EXPECT_FALSE(run_query({lab_add_}, ".help\n.quit\nselect 'too late';\n").out.contains("too late"));
}

TEST_F(QueryCommand, AnUnreadableTraceAmongManyMakesTheStatusTwo) {
  for (const char* statement : {"select kernel from launches", "select 'kernel_add' kernel"}) {
    const ProgramOutput output = run_query({"--csv", get_path("missing.cdr"), lab_add_, statement});
    EXPECT_EQ(output.out, "kernel\nkernel_add\n");
    EXPECT_TRUE(output.err.contains("missing.cdr"));
    EXPECT_EQ(output.status, 2);
  }
}

TEST_F(QueryCommand, NamesWhatIsWrongWithItsArguments) {
  for (const auto& [arguments, named] : std::vector<std::pair<std::vector<std::string>, std::string>>{
           {{get_path("missing.cdr"), "select 1"}, "missing.cdr"},
           {{directory_.path(), "select 1"}, "no .cdr file"},
           {{lab_add_, "--csv", "--json", "select 1"}, "not both"},
           {{lab_add_, "-f", get_path("missing.sql")}, "missing.sql"},
           {{lab_add_, "--export", get_path("x.db"), "select 1"}, "only one of"},
           {{lab_add_, ".schema fault"}, "faults"},
           {{lab_add_, ""}, "empty"},
           {{lab_add_, "hot.sql", "select 1"}, "-f hot.sql"},
           {{"select 1", lab_add_}, "traces come first"},
           {{lab_add_, "no/such/directory"}, "cannot open no/such/directory"},
           {{lab_add_, ".shell"}, "no command .shell"}}) {
    const ProgramOutput output = run_query(arguments);
    EXPECT_EQ(output.status, 2) << named;
    EXPECT_EQ(output.out, "");
    EXPECT_TRUE(output.err.contains(named)) << output.err;
  }
}

TEST_F(QueryCommand, ExportsOnce) {
  const std::vector<std::string> arguments = {get_fixture_path("device_assert"), "--export", get_path("déjà vu.db")};
  const ProgramOutput first = run_query(arguments);
  EXPECT_EQ(first.status, 0);
  EXPECT_EQ(first.err, "");
  EXPECT_TRUE(read_file(arguments.back()).value().starts_with("SQLite format 3"));
  const ProgramOutput second = run_query(arguments);
  EXPECT_EQ(second.status, 2);
  EXPECT_TRUE(second.err.contains("never overwrites"));
}

TEST_F(QueryCommand, AStepOpensInReplay) {
  const std::string found =
      run_query({"--csv", lab_add_,
                 "select min(step) from accesses where block_x = 3 and thread_x = 32 and access = 'write'"})
          .out;
  const std::string step = found.substr(found.find('\n') + 1, found.size() - found.find('\n') - 2);
  const ProgramOutput replay =
      run_program({get_build_path("bin/cudarr"), "replay", "--batch", "-ex", "seek " + step, "-ex", "print i", "-ex",
                   "sql select line from steps where step = " + step, lab_add_})
          .value();
  EXPECT_TRUE(replay.out.ends_with("$1 = 800\nline\n----\n  11\n")) << replay.out << replay.err;
}

TEST(SqlPrompt, CompletesAndOutlivesAnError) {
  Terminal terminal("query", "lab_add", "(sql) ");
  EXPECT_TRUE(terminal.enter("select oops;").contains("no such column"));
  EXPECT_TRUE(terminal.enter("select kernel from laun\t;").contains("kernel_add"));
  EXPECT_TRUE(terminal.enter(".tab\t").contains("bank_conflicts"));
  terminal.press("\x04");
  EXPECT_EQ(terminal.exit_status(), 0);
}

TEST(SqlPrompt, CtrlCStopsAQueryAndNotThePrompt) {
  Terminal terminal("query", "lab_add", "(sql) ");
  terminal.press(
      "with recursive n(i) as (select 1 union all select i + 1 from n) select 6 * 7 from n where i < 1002;\r");
  terminal.read_until("  42");
  terminal.press("\x03");
  EXPECT_TRUE(terminal.read_prompt().contains("interrupted"));
  EXPECT_TRUE(terminal.enter("select count(*) from accesses where space = 'global';").contains("150000"));
}

TEST(SqlConsole, KeepsViewsBetweenCommands) {
  const Trace trace = Trace::open(get_fixture_path("lab_add")).value();
  SqlConsole console(trace);
  std::ostringstream out;
  EXPECT_TRUE(console.run("create view v as select launch from launches", out));
  EXPECT_FALSE(console.run("select", out));
  EXPECT_TRUE(console.run("select * from v", out));
  EXPECT_EQ(out.str(), "launch\n------\n     1\n");
}

TEST(SqlCompletion, OffersCompletionsThatFitTheContext) {
  const auto offers = [](std::string_view typed, std::string_view word) {
    return std::ranges::count(complete_sql(typed).candidates, word) != 0;
  };
  EXPECT_EQ(complete_sql("select * from acc").replaced_length, 3);
  EXPECT_TRUE(offers("select * FROM acc", "accesses"));
  EXPECT_FALSE(offers("select * from acc", "access"));
  EXPECT_TRUE(offers("select * from faults f where f.sig", "signature"));
  EXPECT_FALSE(offers("select * from steps where sig", "signature"));
  EXPECT_TRUE(offers("sel", "select"));
  EXPECT_TRUE(offers("SEL", "SELECT"));
  EXPECT_TRUE(offers("select bf", "bf16"));
  EXPECT_TRUE(offers(".sch", ".schema"));
}

}  // namespace
}  // namespace cudarr::test
