#include "tests/gpu/harness.h"

namespace cudarr::test {
namespace {

const Program kExampleProgram = Program::from_file("programs/fault_kinds");

using Example = OnGpu;

TEST_F(Example, CatchesAFaultAndReadsARegister) {
  const ProcessResult outcome =
      run({get_executable_build_path("examples/catch_fault"), kExampleProgram.binary(), "long_loop"});
  EXPECT_EQ(outcome.status, 1);
  EXPECT_TRUE(outcome.out.contains(" in the warp of block 0, thread 0\nraised by the instruction at 0x"));
  // Thread 0 has counted to 60,000, and reads that word of a null pointer.
  EXPECT_TRUE(outcome.out.contains(format_text(" = {:#x}\n", 60'000 * sizeof(unsigned))));
}

}  // namespace
}  // namespace cudarr::test
