// What a real recording does to an older file, and what its shared copies hold.
#include "common/system.h"
#include "replayer/trace.h"
#include "tests/gpu/harness.h"
#include "tests/support/must.h"

namespace cudarr::test {
namespace {

// `unused` simulates padding, which a compiler need not copy.
constexpr const char* kPaddedArgumentSource = R"(
#include <cstring>
struct Job { int* out; long stride; char unused[48]; };
__global__ void scatter(Job job, int seed) {
  int value = seed + threadIdx.x;
  job.out[value * job.stride] = value;
}
int main() {
  Job job;
  std::strcpy(job.unused, "/home/PLANTED/key");
  cudaMalloc(&job.out, 256);
  job.stride = 1L << 36;

  // The two lines before a launch are shared.
  scatter<<<1, 32>>>(job, 7);
  return cudaDeviceSynchronize();
}
)";
const Program kPaddedArgument = Program::from_text("padded_argument", kPaddedArgumentSource, Build::kOptimised);
const Program kPaddedArgumentDebug = Program::from_text("padded_argument", kPaddedArgumentSource, Build::kDebug);

using SharedFiles = OnGpu;

bool has_planted_bytes(const std::string& path) {
  const Trace trace = value_or_throw(Trace::open(path));
  for (const HostEvent& event : value_or_throw(trace.get_events()))
    if (const auto* launch = std::get_if<Launch>(&event.payload);
        launch && as_text(launch->arguments).contains("PLANTED"))
      return true;
  for (const Stop& stop : value_or_throw(trace.get_stops()))
    for (const MemoryImage& image : stop.memory)
      if (as_text(image.bytes).contains("PLANTED")) return true;
  return false;
}

TEST_F(SharedFiles, APackHoldsNeitherPaddingNorOtherHostCode) {
  const Recorded recorded = record({}, {kPaddedArgument.binary()});
  ASSERT_TRUE(has_planted_bytes(recorded.trace));
  const TemporaryDirectory directory = value_or_throw(TemporaryDirectory::create());
  const std::string cudarr = get_executable_build_path("bin/cudarr"), pack = directory.path() / "pack.cdr";
  ASSERT_EQ(run({cudarr, "pack", recorded.trace, "-o", pack}).status, 0);
  EXPECT_FALSE(has_planted_bytes(pack));
  EXPECT_EQ(Queries({pack}).text("select count(*) from sources where text like '%PLANTED%'"), "0");
  EXPECT_EQ(run({cudarr, "report", pack}).out, run({cudarr, "report", recorded.trace}).out);
  EXPECT_FALSE(run({cudarr, "report", "--html", recorded.trace}).out.contains("PLANTED"));
}

TEST_F(SharedFiles, ADebugTraceReplacesAnOlderOneAndHoldsVariablesButNoPtx) {
  const TemporaryDirectory directory = value_or_throw(TemporaryDirectory::create());
  const std::string cudarr = get_executable_build_path("bin/cudarr"), path = directory.path() / "run.cdr";
  value_or_throw(write_file(path, value_or_throw(read_file(get_repository_path("tests/traces/use_after_free.cdr")))));
  EXPECT_EQ(run({cudarr, "record", "-o", path, kPaddedArgumentDebug.binary()}).status, 1);
  EXPECT_FALSE(std::filesystem::exists(directory.path() / "run.partial.cdr"));
  const Trace trace = value_or_throw(Trace::open(path));
  const std::string_view image = as_text(value_or_throw(trace.get_code(CodeId()))->debug_image);
  EXPECT_TRUE(image.contains("scatter"));
  EXPECT_FALSE(image.contains("ld.param") || image.contains("%tid"));
  EXPECT_TRUE(run({cudarr, "replay", path, "--batch", "-ex", "print value"}).out.contains("$1 = 7\n"));
}

}  // namespace
}  // namespace cudarr::test
