// What the report finds by running the block of a real core dump forwards.
#include <gmock/gmock.h>

#include "emulator/memory_barrier.h"
#include "sass/decode/disassembler.h"
#include "tests/support/child.h"
#include "tests/support/dump_editor.h"

namespace cudarr::test {
namespace {

using testing::HasSubstr;
using testing::Not;

class DumpHang : public testing::Test {
 protected:
  void SetUp() override {
    if (!Disassembler::find()) GTEST_SKIP() << "nvdisasm is not on the path";
  }

  static std::string get_output(const Words& arguments) {
    const Words start = {"env", "XDG_CACHE_HOME=" + get_build_path("tests/cache").string(),
                         get_build_path("bin/cudarr")};
    const ProgramOutput output = value_or_throw(run_program(start + arguments, {}));
    EXPECT_EQ(output.status, 0) << output.out << output.err;
    return output.out;
  }

  static std::string get_report(std::string_view dump) { return get_output({"report", get_dump_path(dump)}); }

  TemporaryDirectory directory_ = TemporaryDirectory::create().value();
};

TEST_F(DumpHang, FindsThePolledLock) {
  const std::string report = get_report("spinlock_hang.whole");
  EXPECT_THAT(report, HasSubstr("it repeats the loop at spinlock_hang.cu:13, and nothing in its block changes."));
  EXPECT_THAT(report, HasSubstr("The loop polls the 4 bytes at argument 1 + 120. The value there is 1."));
}

TEST_F(DumpHang, FindsTheLoopAndTheAddressWithoutMemory) {
  const std::string report = get_report("spinlock_hang.skipped");
  EXPECT_THAT(report, HasSubstr("It is in the loop at spinlock_hang.cu:13. Whether it would leave depends on unknown"));
  EXPECT_THAT(report, HasSubstr("The loop polls the 4 bytes at argument 1 + 120. The value there is unknown."));
  EXPECT_THAT(get_report("mbarrier_byte_count_hang.skipped"),
              HasSubstr("It waits for the mbarrier in shared memory at 0x800, whose state is unknown."));
}

// The last tile of the row has 600 - 512 floats, but the barrier expects 256.
TEST_F(DumpHang, CountsTheBytesThatAnMbarrierLacks) {
  EXPECT_THAT(get_report("mbarrier_byte_count_hang.whole"),
              HasSubstr("of parity 0, has had its 1 expected arrival, but lacks 672 transaction bytes."));
  EXPECT_THAT(get_output({"report", "--json", get_dump_path("mbarrier_byte_count_hang.whole")}),
              HasSubstr("\"mbarrier_wait\""));
}

TEST_F(DumpHang, SaysThatABlockWouldFinish) {
  constexpr size_t kBarrierOffset = 0x800;
  DumpEditor dump("mbarrier_byte_count_hang.whole");
  dump.get_section(core_dump::SectionType::kSharedMemory)
      .set_field(kBarrierOffset, emulator::encode_memory_barrier({1, 1, 0, true}, get_target("sm_90")));
  dump.write(directory_.path() / "slow.core");
  const std::string report = get_output({"report", directory_.path() / "slow.core"});
  EXPECT_THAT(report, HasSubstr("so it may be slow and not hung."));
  EXPECT_THAT(report, Not(HasSubstr("It waits for")));
}

TEST_F(DumpHang, PackKeepsTheForecastUnlessValuesAreRedacted) {
  const std::string dump = get_dump_path("spinlock_hang.whole");
  const std::string whole = directory_.path() / "whole.zip", redacted = directory_.path() / "redacted.zip";
  EXPECT_THAT(get_output({"pack", dump, "-o", whole}), HasSubstr("polled by 3 warps"));
  EXPECT_THAT(get_output({"report", whole}), HasSubstr("The value there is 1."));
  EXPECT_THAT(get_output({"pack", dump, "--redact", "values", "-o", redacted}), Not(HasSubstr("polled by")));
  EXPECT_THAT(get_output({"report", redacted}), Not(HasSubstr("polls")));
}

}  // namespace
}  // namespace cudarr::test
