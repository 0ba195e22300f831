// Files as users name and save them.
#include <gmock/gmock.h>

#include <regex>

#include "replayer/trace_builder.h"
#include "tests/support/must.h"
#include "tests/support/paths.h"

namespace cudarr::test {
namespace {

class SavedFiles : public testing::Test {
 protected:
  static ProgramOutput run_cudarr(std::vector<std::string> arguments, std::string_view input = {}) {
    arguments.insert(arguments.begin(), get_build_path("bin/cudarr"));
    return value_or_throw(run_program(arguments, input));
  }

  // `command` must print the same for every encoding of `script`, from standard input and after `file_option`.
  void expect_same_output(const std::vector<std::string>& command, const std::string& file_option,
                          const std::string& script, std::string_view expected_part) const {
    const std::string expected = run_cudarr(command, script).out;
    EXPECT_THAT(expected, testing::HasSubstr(expected_part));
    for (const std::string bom : {"", "\xef\xbb\xbf"}) {
      for (const char* line_end : {"\r", "\r\n"}) {
        const std::string saved = bom + std::regex_replace(script, std::regex("\n"), line_end);
        value_or_throw(write_file(directory.path() / "script", saved));
        std::vector<std::string> with_file = command;
        with_file.insert(with_file.end(), {file_option, directory.path() / "script"});
        EXPECT_EQ(run_cudarr(command, saved).out, expected) << testing::PrintToString(saved);
        EXPECT_EQ(run_cudarr(with_file).out, expected) << testing::PrintToString(saved);
      }
    }
  }

  // The report of a copy of the recording after `edit`.
  std::string report_edited(const std::function<void(TraceBuilder&)>& edit) const {
    const Trace trace = value_or_throw(Trace::open(recording));
    TraceBuilder builder;
    value_or_throw(builder.add(trace, make_full_slices(trace, trace.get_ordered_warps())));
    edit(builder);
    value_or_throw(builder.write(directory.path() / "edited.cdr"));
    return run_cudarr({"report", directory.path() / "edited.cdr"}).out;
  }

  const TemporaryDirectory directory = value_or_throw(TemporaryDirectory::create());
  const std::string recording = get_fixture_path("format-1/use_after_free");
};

TEST_F(SavedFiles, AReplayScriptRunsWithAnyLineEnd) {
  expect_same_output({"replay", recording}, "-x", "# A comment\nprint 1\n\nprint 2 + 3", "$2 = 5");
}

TEST_F(SavedFiles, SqlRunsWithAnyLineEnd) {
  expect_same_output({"query", recording}, "-f", "-- A comment\nselect\n40 + 2;\n.tables\n", "42");
  EXPECT_THAT(run_cudarr({"query", recording, "-- A comment\rselect 40 + 2"}).out, testing::HasSubstr("42"));
}

TEST_F(SavedFiles, AUtf16ScriptIsRejectedWithItsCause) {
  const ProgramOutput output = run_cudarr({"replay", recording}, std::string_view("#\0\n\0p\0 \0001\0", 10));
  EXPECT_EQ(output.status, 1);
  EXPECT_THAT(output.err, testing::HasSubstr("UTF-16"));
}

TEST_F(SavedFiles, ADirectoryQueryFindsTracesInEitherCase) {
  for (const char* name : {"A.CDR", "b.cdr"}) std::filesystem::copy_file(recording, directory.path() / name);
  EXPECT_THAT(run_cudarr({"query", "--csv", directory.path(), "select count(distinct trace) from faults"}).out,
              testing::HasSubstr("2"));
}

TEST_F(SavedFiles, ASourceWithCrLineEndsHasItsLines) {
  const auto use_cr = [](TraceBuilder& builder) {
    for (SourceFile& source : builder.sources) std::ranges::replace(source.text, '\n', '\r');
  };
  EXPECT_EQ(report_edited(use_cr), report_edited([](TraceBuilder&) {}));
}

TEST_F(SavedFiles, AnEscapedPathInAnOlderTraceIsDecoded) {
  const auto escape_paths = [](TraceBuilder& builder) {
    for (Code& code : builder.codes)
      for (CodeFile& file : code.files) file = {R"(Jos\303\251/donn\303/251es.cu)"};
  };
  EXPECT_THAT(report_edited(escape_paths), testing::HasSubstr("José/données.cu:"));
}

}  // namespace
}  // namespace cudarr::test
