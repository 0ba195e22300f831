// `cudarr pack` and the reports for issues, as a user runs them. tests/page/ opens the page in a browser.
#include "report/share.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>

#include "schema/container/zip.h"
#include "tests/support/paths.h"
#include "tests/support/synthetic_stop.h"

namespace cudarr {
namespace {

using test::value_or_throw;
using testing::HasSubstr;
using testing::Not;

class Share : public testing::Test {
 protected:
  static ProgramOutput run(std::vector<std::string> words) {
    words.insert(words.begin(), test::get_build_path("bin/cudarr"));
    return value_or_throw(run_program(words));
  }
  static std::string expect_success(const std::vector<std::string>& words) {
    const ProgramOutput output = run(words);
    EXPECT_EQ(output.status, 0) << output.err;
    return output.out;
  }
  static std::string expect_failure(const std::vector<std::string>& words) {
    const ProgramOutput output = run(words);
    EXPECT_EQ(output.status, 2) << output.out;
    return output.err;
  }

  TemporaryDirectory directory = value_or_throw(TemporaryDirectory::create());
  std::string crash = test::get_fixture_path("bad_index_earlier_kernel"), zip = directory.path() / "bug é.zip";
};

TEST_F(Share, PackingKeepsEachRecordingsReportAndItsPageIsSmall) {
  for (const auto& entry : std::filesystem::directory_iterator(test::get_source_path("tests/traces"))) {
    if (entry.path().extension() != ".cdr") continue;
    SCOPED_TRACE(entry.path());
    expect_success({"pack", entry.path(), "-o", zip});
    EXPECT_EQ(expect_success({"report", zip}), expect_success({"report", entry.path()}));
    EXPECT_LT(expect_success({"report", "--html", entry.path()}).size(), 2'000'000U);
  }
}

TEST_F(Share, EveryCommandOpensTheZip) {
  expect_success({"pack", crash, "-o", zip});
  EXPECT_THAT(expect_success({"info", zip}), HasSubstr("apply_expert"));
  EXPECT_THAT(expect_success({"query", zip, "select kernel from faults limit 1"}), HasSubstr("apply_expert"));
  EXPECT_THAT(expect_success({"replay", "--batch", "-ex", "backtrace", zip}), HasSubstr("apply_expert"));
  expect_success({"pack", zip, "-o", directory.path() / "again.cdr"});
  EXPECT_THAT(value_or_throw(read_file(zip)), testing::AllOf(HasSubstr("report.md"), HasSubstr("report.html")));
}

TEST_F(Share, TheLimitHoldsForTheEntireZip) {
  expect_success({"pack", test::get_fixture_path("lab_add"), "-o", zip, "--max-size", "200K"});
  EXPECT_LE(std::filesystem::file_size(zip), 200U * 1024);
}

TEST_F(Share, AFailureLeavesNoFileAndTheInputAsItWas) {
  EXPECT_THAT(expect_failure({"pack", crash, "-o", zip, "--max-size", "1K"}), HasSubstr("Raise --max-size"));
  EXPECT_THAT(expect_failure({"pack", crash, "-o", zip, "--redact", "sorce"}), HasSubstr("sorce"));
  EXPECT_FALSE(std::filesystem::exists(zip));
  const auto input = directory.path() / "input.cdr", link = directory.path() / "link.cdr";
  std::filesystem::copy_file(crash, input);
  create_symlink(input, link);
  EXPECT_THAT(expect_failure({"pack", input, "-o", link, "--redact", "all"}), HasSubstr("is the trace itself"));
  EXPECT_THAT(expect_failure({"report", input, "--html", "-o", input}), HasSubstr("is the trace itself"));
  EXPECT_EQ(value_or_throw(read_file(input)), value_or_throw(read_file(crash)));
}

TEST_F(Share, AZipWithoutOneCompleteTraceIsRefused) {
  const std::string trace = value_or_throw(read_file(crash));
  const auto get_error_message = [&](const std::vector<ZipEntry>& entries) {
    value_or_throw(write_zip(zip, entries));
    return expect_failure({"info", zip});
  };
  EXPECT_THAT(get_error_message({{"notes.txt", "text"}}), HasSubstr("no .cdr file"));
  EXPECT_THAT(get_error_message({{"a.cdr", trace}, {"b.cdr", trace}}), HasSubstr("holds 2 traces"));
  EXPECT_THAT(get_error_message({{"a.cdr", "text"}}), HasSubstr("not a cudarr trace"));
  std::filesystem::resize_file(zip, 40);
  EXPECT_THAT(expect_failure({"info", zip}), HasSubstr("damaged, truncated"));
}

TEST_F(Share, InfoListsWhatRedactionThenRemoves) {
  const auto revealed = [](const std::string& path) {
    const std::string info = expect_success({"info", path});
    return info.substr(info.find("Reveals"));
  };
  expect_success({"pack", crash, "-o", zip, "--redact", "source,values", "--redact", "paths,names"});
  for (const auto text : {"The full text of", "tests/corpus/", "make_plan", "The arguments of", "Every value"}) {
    EXPECT_THAT(revealed(crash), HasSubstr(text));
    EXPECT_THAT(revealed(zip), Not(HasSubstr(text)));
  }
  EXPECT_THAT(revealed(zip), HasSubstr("The machine code of"));
}

TEST_F(Share, MarkdownHasTheDiagnosisFirstAndThenVersionsAndDetails) {
  const std::string markdown = expect_success({"report", "--markdown", crash});
  const auto recorded = value_or_throw(Trace::open(crash)).runs()[0];
  EXPECT_TRUE(markdown.starts_with("### `illegal address"));
  size_t at = 0;
  for (const std::string& text : {expect_success({"report", crash}), recorded.devices[0].name, recorded.driver_version,
                                  recorded.cuda_version, recorded.recorder_version, std::string("<details>")})
    EXPECT_NE(at = markdown.find(text, at), std::string::npos) << text;
}

TEST_F(Share, MarkdownMarksTheInstructionOfAFaultOrAHang) {
  for (const std::string& trace : {crash, test::get_fixture_path("spinlock_hang").string()}) {
    const std::string markdown = expect_success({"report", "--markdown", trace});
    const std::string steps = markdown.substr(markdown.find("last instructions"));
    EXPECT_THAT(steps.substr(0, steps.find("</details>")), HasSubstr("\n=> "));
  }
}

// What is left when fenced blocks and code spans are taken out, by CommonMark's rule for their ends.
std::string strip_code_spans(const std::string& markdown) {
  std::string outside;
  for (size_t at = 0, open = 0; at < markdown.size();) {
    const size_t marks = std::min(markdown.find_first_not_of('`', at), markdown.size()) - at;
    if (marks == 0 && open == 0) outside += markdown[at];
    if (marks > 0) open = open == 0 ? marks : marks >= open ? 0 : open;
    at += std::max<size_t>(marks, 1);
  }
  return outside;
}

TEST(Markdown, TextOfAnyKindOrLengthStaysInsideCode) {
  for (const size_t copies : {1, 5000}) {
    std::string text;
    for (size_t copy = 0; copy < copies; ++copy) text += "`\n```\n</details><img src=HOSTILE>\x1b[2J````|";
    test::SyntheticStop made;
    made.run.program = made.run.driver_version = made.kernel.symbol = made.code.files[0].path = text;
    made.sources = {{text, text}};
    made.losses.assign(300, {RunId(), LossKind::kHistoryLost, 1, text.substr(0, 1000)});
    made.launch(1, 0);
    made.raise_exception(FaultKind::kAssert, made.step(3, "BPT.TRAP 0x1"));
    made.stopped.exception->message = text;
    const Trace& trace = made.trace();
    const std::string markdown =
        value_or_throw(format_markdown_report(trace, value_or_throw(build_report_outline(trace))));
    EXPECT_LE(markdown.size(), kMaxIssueLength);
    EXPECT_THAT(markdown, testing::AllOf(HasSubstr("HOSTILE"), Not(HasSubstr("\x1b"))));
    EXPECT_THAT(strip_code_spans(markdown),
                testing::AllOf(Not(HasSubstr("HOSTILE")), testing::EndsWith("</details>\n")));
  }
}

}  // namespace
}  // namespace cudarr
