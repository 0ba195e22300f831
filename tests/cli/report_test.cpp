// Reports of the real recordings against tests/corpus/cases.json, and the report's guards on synthetic traces.
#include "report/text_report.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <regex>
#include <sstream>

#include "analysis/fault/rerun_target.h"
#include "analysis/host/reruns.h"
#include "common/system.h"
#include "tests/support/paths.h"
#include "tests/support/replay.h"
#include "tests/support/synthetic_stop.h"
#include "tests/support/with_checks.h"

namespace cudarr {
namespace {

using Json = nlohmann::json;
using test::value_or_throw;

void expect_phrases(const std::string& text, const std::vector<std::string>& phrases) {
  for (const std::string& phrase : phrases) EXPECT_TRUE(text.contains(phrase)) << phrase << " is not in\n" << text;
}

std::string make_text_report(std::string_view name) {
  return value_or_throw(format_text_report(value_or_throw(Trace::open(test::get_fixture_path(name)))));
}

TEST(CorpusReport, NamesTheSymptomOfEachCrashAndHang) {
  for (const Json& known : Json::parse(value_or_throw(read_file(test::get_source_path("tests/corpus/cases.json"))))) {
    const std::filesystem::path file = known["file"].get<std::string>();
    if (file.extension() != ".cu" || known["native"] == "ok" || known["native"] == "silent") continue;
    const Json fault = Json::parse(value_or_throw(
        format_json_report(value_or_throw(Trace::open(test::get_fixture_path(file.stem().string()))))))["faults"][0];
    EXPECT_TRUE(fault["kernel"].get<std::string>().starts_with(known["kernel"].get<std::string>())) << file;
    EXPECT_EQ(fault["launch"], known["launch"]) << file;
    EXPECT_EQ(fault["line"], known["symptom_line"]) << file;
  }
}

TEST(CorpusReport, ShowsTheMistake) {
  const std::map<std::string, std::vector<std::string>> phrases = {
      {"int32_overflow", {"overflows a signed 32-bit integer", "taken as unsigned", "// CAUSE"}},
      {"use_after_free", {"(a pointer to freed memory)", "freed before the launch (called from line 41)", "// CAUSE"}},
      {"host_pointer", {"(a host pointer) was passed as bytes 24 to 31 of argument 1 (m)"}},
      {"misaligned_float4", {"must be a multiple of 16", "770 was passed as"}},
      {"dynamic_shared_too_small", {"< bins (8192)", "asked for 8192 bytes of dynamic shared memory"}},
      {"recursion_stack_overflow", {"find_root at recursion_stack_overflow.cu:10 (25 times)"}},
      {"late_block_huge_grid", {"4294967295 (all bits set)", "at its very end", "a copy from the host wrote it"}},
      {"spinlock_hang", {"exited without writing there again", "// CAUSE"}},
      {"bad_index_earlier_kernel", {"2147483647 (INT_MAX)", "launch 2 (make_plan)", "record with --follow"}},
  };
  for (const auto& [name, expected] : phrases) expect_phrases(make_text_report(name), expected);
  EXPECT_FALSE(make_text_report("int32_overflow").contains("--follow"));
}

// The rerun is the same recording again, without its warps: what a watch leaves that saw no store.
TEST(CorpusReport, ARerunThatSawNoStoreLeavesTheHostsCopyAsTheOrigin) {
  const Trace real = value_or_throw(Trace::open(test::get_fixture_path("graph_replay_null_page")));
  const std::string report =
      value_or_throw(format_text_report(test::with_checks("graph_replay_null_page", "", [&](TraceBuilder& builder) {
        value_or_throw(builder.add(real, {}));
        builder.runs.back().rerun = make_rerun_purpose(real, value_or_throw(find_next_rerun_target(real)).value());
      })));
  expect_phrases(report, {"graph_replay_null_page.cu:32   a copy from the host wrote it, and a rerun saw no kernel"});
  EXPECT_FALSE(report.contains("--follow")) << report;
}

TEST(CorpusReport, ACleanRunSaysWhatWasNotChecked) {
  expect_phrases(make_text_report("ok_matmul_tiled"), {"no GPU fault", "--check all"});
  const std::string checked = value_or_throw(format_text_report(test::with_checks("ok_matmul_tiled", "races")));
  expect_phrases(checked, {"the checks were incomplete", "found nothing: races",
                           "only in what was recorded: 1 of the 56 blocks of 1 launch"});
  EXPECT_FALSE(checked.contains("--check all"));
}

// Numbers are left out, because addresses and the order of warps change when the fixtures are recorded again.
std::string strip_numbers(const std::string& text) {
  return std::regex_replace(text, std::regex("0x[0-9a-f]+|[0-9]+"), "N");
}

TEST(Readme, ShowsARealReport) {
  EXPECT_THAT(strip_numbers(value_or_throw(read_file(test::get_source_path("README.md")))),
              testing::HasSubstr(strip_numbers(make_text_report("int32_overflow"))));
}

TEST(Tutorial, ShowsWhatItsCommandsPrint) {
  const std::string page = value_or_throw(read_file(test::get_source_path("docs/tutorial.md")));
  std::istringstream lines(page);
  size_t commands = 0;
  for (std::string line; std::getline(lines, line);) {
    if (!line.starts_with("$ cudarr ")) continue;
    const auto output =
        value_or_throw(run_program({"sh", "-c", "cd \"$1\" && PATH=$2:$PATH && 2>&1" + line.substr(1), "sh",
                                    test::get_source_path("tests/traces"), test::get_build_path("bin")}));
    EXPECT_THAT(strip_numbers(page), testing::HasSubstr(strip_numbers(line + '\n' + output.out + "```")));
    ++commands;
  }
  EXPECT_EQ(commands, 3);
}

TEST(ReportManual, ShowsRealOutput) {
  const std::string real = strip_numbers(
      make_text_report("int32_overflow") + make_text_report("spinlock_hang") +
      value_or_throw(format_text_report(test::with_checks("missing_syncthreads", "uninit,races"))) +
      test::replay("lab_add", {"break 11", "run", "cuda thread 5", "continue", "continue", "next", "why result[i]"})
          .back());
  std::istringstream manual(strip_numbers(value_or_throw(read_file(test::get_source_path("docs/report.md")))));
  size_t shown = 0;
  bool inside = false;
  for (std::string line; std::getline(manual, line);) {
    if (line.starts_with("```")) {
      inside = !inside;
    } else if (inside && !line.starts_with("$ ") && !line.starts_with("(cudarr)")) {
      EXPECT_TRUE(real.contains(line + '\n')) << line;
      ++shown;
    }
  }
  EXPECT_GT(shown, 40);
}

class SyntheticReport : public testing::Test, protected test::SyntheticStop {
 protected:
  void add_null_store(uint32_t line) {
    step(line, "CS2R R2, SRZ", {0, 0});
    unmap(0);
    raise_exception(FaultKind::kIllegalAddress, step(line, "STG.E desc[UR4][R2.64+0x8], RZ"));
  }
  std::string make_report_text() { return format_text_report(trace()).value(); }
};

TEST_F(SyntheticReport, ARunWithAnUntracedKernelIsNotCalledClean) {
  run.termination_reason = TerminationReason::kExited;
  kernel.untraced = "it uses every register";
  expect_phrases(make_report_text(),
                 {"but 1 kernel ran untraced", "kernel ran untraced, so it has no history: it uses every register"});
  losses = {{RunId(0), LossKind::kUnguardedKernels, 1, "A last store can be lost."}};
  expect_phrases(make_report_text(), {"one could have been missed", "A last store can be lost."});
  expect_phrases(format_trace_info(trace()).value(), {"kernel ran untraced: it uses every register"});
}

TEST_F(SyntheticReport, WithoutLinesItShowsMachineCodeAndNamesTheFlag) {
  add_null_store(0);
  expect_phrases(make_report_text(),
                 {"kernel+0x10   STG.E desc[UR4][R2.64+0x8], RZ", "CS2R R2, SRZ", "-lineinfo", "null pointer"});
}

TEST_F(SyntheticReport, MismatchedRegistersAreShown) {
  add_null_store(1);
  stopped.mismatched = {{RegisterKind::kGeneral, 9}};
  expect_phrases(make_report_text(), {"what the GPU held in R9"});
}

TEST_F(SyntheticReport, WithoutADisassemblerItSaysWhatIsUnknownAndWhy) {
  const InstructionIndex blamed = instruction(3, "");
  kernel.untraced = "nvdisasm was not found";
  raise_exception(FaultKind::kIllegalAddress, blamed);
  expect_phrases(make_report_text(),
                 {"cudarr: illegal address\n", "synthetic.cu:3", "are unknown", "nvdisasm was not found"});
}

TEST_F(SyntheticReport, TextFromTheTraceStaysText) {
  const std::string hostile = "a\x1b[2J\n\xff\"\xe2\x80\xae";
  run.program = kernel.symbol = code.files[0].path = hostile;
  sources = {{hostile, hostile}};
  add_null_store(1);
  const Trace& trace = SyntheticStop::trace();
  const auto plain = [](char character) { return character == '\n' || (character >= ' ' && character < 0x7f); };
  for (const std::string& output :
       {format_text_report(trace).value(), format_trace_info(trace).value(), format_json_report(trace).value()})
    EXPECT_TRUE(std::ranges::all_of(output, plain)) << output;
  EXPECT_EQ(Json::parse(format_json_report(trace).value())["faults"][0]["kernel"],
            "a\x1b[2J\n\xef\xbf\xbd\"\xe2\x80\xae");
}

TEST_F(SyntheticReport, ALongNameIsShortenedInTextAndCompleteInJson) {
  kernel.symbol = "reduce<" + std::string(100, 'x') + ">";
  add_null_store(1);
  expect_phrases(make_report_text(), {"in reduce<...><<<1, 2>>>"});
  EXPECT_EQ(Json::parse(format_json_report(trace()).value())["faults"][0]["kernel"], kernel.symbol);
}

}  // namespace
}  // namespace cudarr
