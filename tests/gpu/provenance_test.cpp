// The chain names the right writer of memory, or says that it cannot, in long runs, in place and across processes.
#include "tests/gpu/harness.h"

namespace cudarr::test {
namespace {

using Writers = OnGpu;

const Program kDroppedCopy = Program::from_file("programs/bug_dropped_copy");
const Program kInPlaceIndices = Program::from_file("programs/bug_in_place_indices");
const Program kIpcExporter = Program::from_file("programs/ipc_exporter");

TEST_F(Writers, ACopyInTheMiddleOfALongRunIsRetained) {
  const Recorded recorded = record({}, {kDroppedCopy.binary()});
  EXPECT_TRUE(recorded.has_loss("host_events_dropped"));
  EXPECT_TRUE(recorded.err.contains("bug_dropped_copy.cu:13   a copy from the host is the last logged write to it"));
  EXPECT_TRUE(recorded.err.contains("The log dropped"));
  EXPECT_FALSE(recorded.err.contains("memset"));
}

TEST_F(Writers, ARerunConfirmsACopyInALongRun) {
  timeout_ = std::chrono::seconds(120);
  const Recorded recorded = record({"--follow"}, {kDroppedCopy.binary()});
  EXPECT_TRUE(recorded.err.contains("bug_dropped_copy.cu:13   a copy from the host wrote it, and a rerun saw no"));
}

TEST_F(Writers, AStoreByAnotherBlockOfTheSameLaunchIsFound) {
  timeout_ = std::chrono::seconds(60);
  const Recorded recorded = record({"--follow"}, {kInPlaceIndices.binary()});
  EXPECT_TRUE(recorded.err.contains("thread (232,0,0) of block (3,0,0)"));
}

TEST_F(Writers, ExportedMemoryPassesTheCheckOfUninitialisedReads) {
  const Recorded recorded = record({"--check", "uninit"}, {kIpcExporter.binary(), "0"});
  EXPECT_EQ(recorded.status, 0);
  EXPECT_EQ(recorded.out, "cudaSuccess\n");
}

TEST_F(Writers, ExportedMemoryIsNotCalledUnwritten) {
  const Recorded recorded = record({}, {kIpcExporter.binary(), "268435456"});
  EXPECT_TRUE(recorded.err.contains("to which the program exported it can write this memory"));
  EXPECT_FALSE(recorded.err.contains("has written it"));
}

}  // namespace
}  // namespace cudarr::test
