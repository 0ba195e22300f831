// What a page, Markdown and a pack hold of the user's source and kernel arguments.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "replayer/trace_builder.h"
#include "tests/support/child.h"
#include "tests/support/must.h"
#include "tests/support/paths.h"

namespace cudarr::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

class SharedCopy : public testing::Test {
 protected:
  static ProgramOutput run_cudarr(const Words& arguments) {
    const ProgramOutput output = value_or_throw(run_program(Words{get_build_path("bin/cudarr")} + arguments));
    EXPECT_EQ(output.status, 0) << output.err;
    return output;
  }

  std::string query_pack(const std::string& sql) const {
    std::string rows = run_cudarr({"query", "--csv", pack_path_, sql}).out;
    std::erase(rows, '\r');
    return rows.substr(rows.find('\n') + 1);
  }

  std::string list_packed_lines(const std::string& file) const {
    return query_pack(format_text("select group_concat(line, ' ') from sources where file like '%{}'", file));
  }

  TemporaryDirectory directory_ = value_or_throw(TemporaryDirectory::create());
  std::string pack_path_ = directory_.path() / "bug.zip";
  std::string cuda_trace_ = get_fixture_path("bad_index_earlier_kernel"),
              triton_trace_ = get_fixture_path("triton_missing_mask");
};

TEST_F(SharedCopy, APackHoldsTheRecordedKernelAndTheCitedCallsAndSaysSo) {
  EXPECT_THAT(run_cudarr({"pack", cuda_trace_, "-o", pack_path_}).out,
              HasSubstr("Lines 32 to 36, 40 to 41, 50, 53, 55 to 59 of tests/corpus/bad_index_earlier_kernel.cu"));
  EXPECT_EQ(list_packed_lines(".cu"), "32 33 34 35 36 40 41 50 53 55 56 57 58 59\n");
  EXPECT_THAT(run_cudarr({"replay", pack_path_, "--batch", "-ex", "list 31,32"}).out,
              AllOf(HasSubstr("31\tin tests/corpus/"), HasSubstr("32\t__global__ void apply_expert")));

  run_cudarr({"pack", triton_trace_, "-o", pack_path_});
  EXPECT_EQ(list_packed_lines("triton_missing_mask.py"), "10 11 12 13 14 15 16 22 23 24 25 26 34\n");

  EXPECT_THAT(run_cudarr({"pack", cuda_trace_, "-o", pack_path_, "--all-sources"}).out, HasSubstr("The full text of"));
  EXPECT_EQ(query_pack("select count(*) from sources"), "62\n");
}

TEST_F(SharedCopy, APageAndMarkdownHoldNoOtherHostCode) {
  const ProgramOutput page = run_cudarr({"report", "--html", cuda_trace_});
  EXPECT_THAT(page.out, AllOf(HasSubstr("job.token"), Not(HasSubstr("mixture-of-experts")), Not(HasSubstr("best_id"))));
  EXPECT_THAT(page.err, HasSubstr("Lines 32 to 36, 40 to 41, 50, 53, 55 to 59 of tests/corpus/"));
  EXPECT_THAT(run_cudarr({"report", "--html", "--all-sources", cuda_trace_}).out, HasSubstr("mixture-of-experts"));

  EXPECT_THAT(run_cudarr({"report", "--markdown", triton_trace_}).out,
              AllOf(HasSubstr("@triton.jit"), Not(HasSubstr("linspace"))));
  EXPECT_THAT(run_cudarr({"report", "--markdown", "--all-sources", triton_trace_}).out, HasSubstr("linspace"));
}

TEST_F(SharedCopy, AnOmittedArgumentIsUnknownAndNotZero) {
  run_cudarr({"pack", cuda_trace_, "-o", pack_path_});
  // Launch 3 is of a kernel without recorded steps. It takes a pointer and two numbers.
  EXPECT_EQ(query_pack("select value is null from arguments where launch = 3"), "0\n1\n1\n");
  EXPECT_EQ(query_pack("select count(value) from arguments where launch = 4"), "3\n");
}

TEST_F(SharedCopy, InfoListsThePtxOfAnOlderTrace) {
  EXPECT_THAT(run_cudarr({"info", get_fixture_path("debug_signals_block0")}).out, HasSubstr("Lines of PTX"));
  run_cudarr({"pack", get_fixture_path("debug_signals_block0"), "-o", pack_path_});
  EXPECT_THAT(run_cudarr({"info", pack_path_}).out, Not(HasSubstr("PTX")));
}

// The recording's kernel is given a further parameter, which its code does not read.
TEST_F(SharedCopy, APageHoldsNoArgumentThatTheCodeDoesNotRead) {
  const Trace recorded = value_or_throw(Trace::open(get_fixture_path("use_after_free_no_lines")));
  TraceBuilder builder;
  value_or_throw(builder.add(recorded, make_full_slices(recorded, recorded.get_ordered_warps())));
  for (Kernel& kernel : builder.kernels) kernel.layout.parameters.push_back({256, 8});
  for (HostEvent& event : builder.events)
    if (auto* launch = std::get_if<Launch>(&event.payload)) launch->arguments.resize(264, 0x5e);
  const std::string path = directory_.path() / "edited.cdr";
  value_or_throw(builder.write(path));
  ASSERT_THAT(run_cudarr({"replay", path, "--batch", "-ex", "info args"}).out, HasSubstr("5e5e5e5e"));
  EXPECT_FALSE(run_cudarr({"report", "--html", path}).out.contains("5e5e5e5e"));
}

}  // namespace
}  // namespace cudarr::test
