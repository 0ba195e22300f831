// A run is called clean only if nothing could have hidden a fault, and every reader states every warning.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "analysis/host/data_loss.h"
#include "report/text_report.h"
#include "tests/support/child.h"
#include "tests/support/sql_rows.h"
#include "tests/support/with_checks.h"

namespace cudarr::test::verdict_test {
namespace {

using testing::HasSubstr;
using testing::Not;

std::string read_output(const Words& arguments) {
  const ProcessResult outcome =
      ChildProcess(Words{get_build_path("bin/cudarr")} + arguments, std::chrono::seconds(60)).finish();
  EXPECT_EQ(outcome.status, 0) << outcome.transcript();
  return outcome.out;
}

const std::vector<Words> kReportCommands = {
    {"report"}, {"report", "--json"}, {"report", "--markdown"}, {"report", "--html"}};

// A loss of each kind, whose detail can be searched for.
std::vector<Loss> make_every_loss() {
  std::vector<Loss> losses;
  losses.reserve(std::to_underlying(LossKind::kUnrecognized) + 1);
  for (uint8_t kind = 0; kind < std::to_underlying(LossKind::kUnrecognized); ++kind)
    losses.push_back({RunId(), static_cast<LossKind>(kind), 1, format_text("Detail {} of a loss.", kind)});
  losses.push_back(Loss::from_name(RunId(), "from_a_later_release", 1, "Detail of an unrecognized loss."));
  return losses;
}

// The recording of a correct program, edited to have --check nan and `losses`.
Trace make_checked_trace(const std::vector<Loss>& losses, const std::optional<std::filesystem::path>& copy = {}) {
  return with_checks("ok_matmul_tiled", "nan", [&](TraceBuilder& builder) {
    builder.runs.front().checked_launch_count = 1;
    builder.losses = losses;
    if (copy) value_or_throw(builder.write(*copy));
  });
}

nlohmann::json get_run_json(const Trace& trace) {
  return nlohmann::json::parse(value_or_throw(format_json_report(trace)))["runs"][0];
}

TEST(Verdict, IsCleanWhenTheChecksCoveredEverything) {
  const Trace trace = make_checked_trace({});
  EXPECT_THAT(value_or_throw(format_text_report(trace)),
              testing::AllOf(testing::StartsWith("cudarr: no GPU fault\n"),
                             HasSubstr("These checks found nothing: nan."), HasSubstr("checked in 1 of 1 launch.")));
  EXPECT_THAT(value_or_throw(format_trace_info(trace)), HasSubstr("Verdict: no GPU fault\n"));
  EXPECT_EQ(get_run_json(trace)["verdict"], "clean");
  EXPECT_EQ(get_run_json(trace)["checks"]["complete"], true);
}

TEST(Verdict, FollowsTheEffectsOfEachLoss) {
  for (const Loss& loss : make_every_loss()) {
    SCOPED_TRACE(loss.name());
    const Trace trace = make_checked_trace({loss});
    const std::string report = value_or_throw(format_text_report(trace));
    const bool hides_findings = loss.has_effect(kHidesCheckFindings), hides_faults = loss.has_effect(kHidesFaults);
    EXPECT_EQ(report.contains("These checks found nothing"), !hides_findings);
    EXPECT_EQ(report.contains("could have been missed"), hides_faults);
    EXPECT_EQ(report.contains(loss.detail),
              hides_findings || hides_faults || loss.severity() == LossSeverity::kWarning);
    EXPECT_EQ(report.find(loss.detail), report.rfind(loss.detail));
    EXPECT_EQ(get_run_json(trace)["verdict"], hides_findings || hides_faults ? "inconclusive" : "clean");
  }
}

TEST(Verdict, NamesWhatWentUncheckedInEveryForm) {
  const TemporaryDirectory directory = value_or_throw(TemporaryDirectory::create());
  const std::string path = directory.path() / "gaps.cdr";
  const Trace trace = make_checked_trace({{RunId(), LossKind::kLaunchesUnchecked, 2, "Two launches."},
                                          {RunId(), LossKind::kAllocationsUnchecked, 3, "Three allocations."},
                                          {RunId(), LossKind::kAccessesUnchecked, 4, "Four TMA stores."}},
                                         path);
  for (const Words& command : kReportCommands)
    EXPECT_THAT(read_output(command + Words{path}),
                testing::AllOf(HasSubstr("no GPU fault, but the checks were incomplete"), HasSubstr("Two launches."),
                               HasSubstr("Three allocations."), HasSubstr("Four TMA stores."),
                               Not(HasSubstr("These checks found nothing"))));
  EXPECT_EQ(get_run_json(trace)["checks"]["gaps"].size(), 3);
}

TEST(Verdict, DoesNotTrustChecksWhoseCoverageWasNotCounted) {
  const Trace trace = with_checks("ok_matmul_tiled", "bounds",
                                  [](TraceBuilder& builder) { builder.runs.front().checked_launch_count.reset(); });
  EXPECT_THAT(value_or_throw(format_text_report(trace)),
              testing::AllOf(HasSubstr("did not count what they covered"), Not(HasSubstr("These checks found"))));
}

TEST(Verdict, CallsRacesIncompleteWhenBlocksWereNotRecorded) {
  const Trace trace = with_checks("ok_matmul_tiled", "races");
  EXPECT_THAT(value_or_throw(format_text_report(trace)), Not(HasSubstr("These checks found nothing")));
  EXPECT_EQ(get_run_json(trace)["checks"]["complete"], false);
}

TEST(Warnings, AreStatedByEveryReader) {
  const TemporaryDirectory directory = value_or_throw(TemporaryDirectory::create());
  const std::string path = directory.path() / "losses.cdr";
  with_checks("use_after_free", "", [&](TraceBuilder& builder) {
    builder.losses = make_every_loss();
    value_or_throw(builder.write(path));
  });
  std::vector<Words> commands = kReportCommands;
  commands.insert(commands.end(), {{"info"}, {"replay", "--batch"}});
  for (const Words& command : commands) {
    const std::string output = read_output(command + Words{path});
    for (const Loss& loss : make_every_loss())
      EXPECT_TRUE(loss.severity() != LossSeverity::kWarning || output.contains(loss.detail))
          << command.back() << " lacks " << loss.name();
  }
  EXPECT_EQ(Queries({path}).text("select severity from stats where name = 'device_launches'"), "warning");
}

// find_warnings() skips the gaps of code and of host stacks, which is right only while none of them is a warning.
TEST(Warnings, AreAllTheGapsOfThatSeverity) {
  for (const char* name : {"use_after_free_no_lines", "use_after_free_stepless", "enum_param_stepped"}) {
    const Trace trace = value_or_throw(Trace::open(get_fixture_path(name)));
    EXPECT_EQ(std::ssize(value_or_throw(find_warnings(trace))),
              std::ranges::count(value_or_throw(find_data_losses(trace)), LossSeverity::kWarning, &Loss::severity));
  }
}

class StickyError : public testing::Test {
 protected:
  void SetUp() override {
    if (!std::filesystem::exists(program_)) GTEST_SKIP() << "cudarr record is built only where CUDA's headers are";
    if (!run_program({"nvdisasm", "--version"})) GTEST_SKIP() << "nvdisasm is not on the path";
  }

  ProcessResult record_command(const Words& arguments, const Words& settings = {"MOCK_HANG=1"}) {
    const std::filesystem::path directory = directory_.path() / std::to_string(++run_count_);
    std::filesystem::create_directory(directory);
    trace_ = directory / "a.cdr";
    const Words environment = {
        "env", "LD_LIBRARY_PATH=" + get_build_path("tests/mock").string(), "MOCK_DIRECTORY=" + directory.string(),
        "XDG_CACHE_HOME=" + directory_.path().string(),
        "MOCK_IMAGE=" + get_source_path("tests/cubin/data/ok_divergent_recursion_rdc.relocated.elf").string()};
    return ChildProcess(
               environment + settings + Words{get_build_path("bin/cudarr"), "record", "-o", trace_} + arguments,
               std::chrono::seconds(60))
        .finish();
  }

  std::string query_trace(std::string_view query) const { return Queries({trace_}).text(query); }

  std::string program_ = get_build_path("tests/mock/mock_sticky_error");
  std::string trace_;

 private:
  TemporaryDirectory directory_ = value_or_throw(TemporaryDirectory::create());
  int run_count_ = 0;
};

TEST_F(StickyError, IsAFaultForEveryReader) {
  const ProcessResult outcome = record_command({program_, "synchronize", "700"});
  SCOPED_TRACE(outcome.transcript());
  EXPECT_EQ(outcome.status, 1);
  EXPECT_EQ(outcome.out, "finished\n");
  const auto states_fault = testing::AllOf(HasSubstr("illegal address"), Not(HasSubstr("no GPU fault")),
                                           HasSubstr("returned CUDA_ERROR_ILLEGAL_ADDRESS"),
                                           HasSubstr("without stopping the GPU for the debugger"));
  EXPECT_THAT(outcome.err, testing::AllOf(states_fault, HasSubstr("exited with status 3")));
  std::vector<Words> commands = kReportCommands;
  commands.insert(commands.end(), {{"info"}, {"replay", "--batch"}});
  for (const Words& command : commands) EXPECT_THAT(read_output(command + Words{trace_}), states_fault);
  EXPECT_THAT(query_trace("select kind, unknown_reason from faults"), states_fault);
  EXPECT_EQ(get_run_json(value_or_throw(Trace::open(trace_)))["verdict"], "fault");
}

TEST_F(StickyError, IsSeenHoweverItArrives) {
  const std::vector<Words> commands = {{program_, "unhooked"},
                                       {program_, "unhooked_then_reset"},
                                       {program_, "synchronize_then_abort"},
                                       {"--hang-after", "1", program_, "synchronize_then_hang"},
                                       {"--follow", program_, "synchronize"}};
  for (const Words& command : commands) {
    const ProcessResult outcome = record_command(command + Words{"700"});
    SCOPED_TRACE(outcome.transcript());
    EXPECT_EQ(outcome.status, 1);
    EXPECT_EQ(outcome.out, "finished\n");
    EXPECT_THAT(outcome.err, HasSubstr("cudarr: illegal address\n"));
    EXPECT_EQ(query_trace("select kind from faults limit 1"), "illegal address");
  }
}

TEST_F(StickyError, LetsTheProgramFinishWhenTheAgentReceivesItFirst) {
  const ProcessResult outcome = record_command({"--check", "bounds", program_, "launch", "700"});
  EXPECT_EQ(outcome.status, 1);
  EXPECT_EQ(outcome.out, "finished\n");
  EXPECT_THAT(outcome.err, testing::AllOf(HasSubstr("cuCtxSynchronize"), HasSubstr("exited with status 3")));
}

TEST_F(StickyError, HasTheKindOfItsCode) {
  // The numbers are those of CUresult.
  for (const auto& [code, headline] : {std::pair("710", "assert failed"),
                                       {"716", "misaligned address"},
                                       {"719", "exception CUDA_ERROR_LAUNCH_FAILED"}})
    EXPECT_THAT(record_command({program_, "synchronize", code}).err, HasSubstr(format_text("cudarr: {}\n", headline)));
  EXPECT_THAT(record_command({"--check", "nan", program_, "synchronize", "716"}).err,
              testing::AllOf(HasSubstr("may be a failed check"), Not(HasSubstr("cudarr: misaligned address"))));
}

TEST_F(StickyError, IsNotAnyOtherError) {
  const ProcessResult outcome = record_command({program_, "synchronize", "2"});  // CUDA_ERROR_OUT_OF_MEMORY
  EXPECT_EQ(outcome.status, 3);
  EXPECT_THAT(outcome.err, HasSubstr("cudarr: no GPU fault\n"));
}

using MockVerdict = StickyError;

TEST_F(MockVerdict, KeepsAFaultWhoseStateTheDebuggerCannotRead) {
  const ProcessResult outcome =
      record_command({get_build_path("tests/mock/mock_program"), "debugged"}, {"MOCK_CUDA_FAIL=getGridInfo"});
  EXPECT_EQ(outcome.status, 1) << outcome.transcript();
  EXPECT_THAT(query_trace("select kind, unknown_reason from faults"),
              testing::AllOf(testing::StartsWith("illegal address|"), HasSubstr("getGridInfo failed")));
}

TEST_F(MockVerdict, CountsWhatTheChecksCovered) {
  EXPECT_THAT(record_command({"--check", "bounds", program_, "synchronize"}).err,
              testing::AllOf(HasSubstr("These checks found nothing: bounds."), HasSubstr("in 1 of 1 launch.")));
  EXPECT_THAT(record_command({"--check", "bounds", program_, "pinned"}).err,
              testing::AllOf(HasSubstr("the checks were incomplete"), HasSubstr("1 pinned allocation had no check"),
                             Not(HasSubstr("These checks found nothing"))));
}

}  // namespace
}  // namespace cudarr::test::verdict_test
