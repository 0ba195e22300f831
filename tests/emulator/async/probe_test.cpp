// Emulates the launches that probe.cu ran on an sm_90 GPU, and compares the results.
#include <gtest/gtest.h>

#include <cstdlib>
#include <cstring>
#include <fstream>
#include <map>
#include <set>
#include <sstream>

#include "emulator/block_runner.h"
#include "tests/emulator/async/probe.h"
#include "tests/launches/loaded_kernel.h"
#include "tests/support/nvcc.h"
#include "tests/support/paths.h"

namespace cudarr::emulator {
namespace {

struct ProbeLaunch {
  std::string line, kernel, output;
  uint32_t block_count = 0, thread_count = 0;
  int cuda_status = 0;
  uint64_t hash = 0;
  Bytes parameters = Bytes(sizeof(ProbeArguments));
};

// CUDARR_ASYNC_PROBE names the output of a longer run of the probe.
std::vector<ProbeLaunch> read_probe_launches() {
  const char* path = std::getenv("CUDARR_ASYNC_PROBE");
  std::ifstream file(path != nullptr ? path : test::get_source_path("tests/emulator/async/sm_90.txt"));
  std::vector<ProbeLaunch> launches;
  ProbeLaunch launch;
  while (std::getline(file, launch.line)) {
    if (launch.line.starts_with('>')) {
      launch.output += launch.line + "\n";
      continue;
    }
    std::istringstream fields(launch.line);
    fields >> launch.kernel >> launch.block_count >> launch.thread_count >> launch.cuda_status >> std::hex >>
        launch.hash;
    for (uint32_t offset = 0, word = 0; offset < launch.parameters.size() && fields >> word; offset += sizeof word)
      std::memcpy(&launch.parameters[offset], &word, sizeof word);
    launches.push_back(std::exchange(launch, {}));
  }
  return launches;
}

// Returns the cudaError_t that a launch ends with.
int get_cuda_status(const RunResult& result) {
  if (result.faults.empty()) return result.status == RunStatus::kCompleted ? 0 : -1;
  const std::map<FaultKind, int> statuses = {{FaultKind::kInvalidAddress, 700},
                                             {FaultKind::kAssert, 710},
                                             {FaultKind::kIllegalInstruction, 715},
                                             {FaultKind::kMisalignedAddress, 716},
                                             {FaultKind::kInvalidBarrierUpdate, 719}};
  return statuses.at(result.faults[0].kind);
}

std::string describe_incomplete_lanes(const Code& code, const RunResult& result) {
  std::string text;
  for (const Fault& fault : result.faults) text += "\nfault at " + code[fault.group.instruction].text;
  for (const LostLanes& lost : result.lost) text += "\nlost at " + code[lost.group.instruction].text;
  for (const PendingLanes& pending : result.pending) text += "\npending at " + code[pending.group.instruction].text;
  return text;
}

class AsyncProbe : public test::WithNvcc {
 protected:
  // Emulates every `stride`-th tensor copy, and all other launches of `symbols`.
  void compare_launches(const std::string& architecture, const std::set<std::string>& symbols, size_t stride = 1) {
    const auto cubin = compile(test::get_source_path("tests/emulator/async/probe_kernels.cu"),
                               {"-w", "-gencode=arch=compute_" + architecture + ",code=sm_" + architecture});
    std::ifstream file(cubin, std::ios::binary);
    const auto kernels = test::load_kernels(Bytes(std::istreambuf_iterator(file), {}), symbols, {}).value();
    for (uint32_t index = 0; index < kProbeWordCount; ++index) initial_words_.push_back(get_probe_word(index));
    const std::vector<ProbeLaunch> launches = read_probe_launches();
    for (const auto& [symbol, kernel] : kernels) {
      const Program program = kernel.create_program();
      size_t count = 0;
      for (const ProbeLaunch& launch : launches)
        if (launch.kernel == symbol && (count++ % stride == 0 || symbol != "copy_tensor"))
          compare_launch(kernel, program, launch);
      EXPECT_NE(count, 0) << symbol;
    }
  }

 private:
  void compare_launch(const test::LoadedKernel& kernel, const Program& program, const ProbeLaunch& probe) const {
    SCOPED_TRACE(probe.line);
    AddressRange range = {.size = 4 * kProbeWordCount};
    std::memcpy(&range.first.value, probe.parameters.data(), sizeof range.first);
    RegionSource source;
    source.add_region(range.first, {reinterpret_cast<const uint8_t*>(initial_words_.data()), range.size});
    for (const auto& [symbol, variable] : kernel.variables)
      source.add_region(DeviceAddress(variable.address), variable.initial_bytes);
    GlobalMemory memory(source);
    const Dim3 grid = {probe.block_count, 1, 1};
    Bytes parameters = probe.parameters;
    parameters.insert(parameters.begin(), kernel.image.layout.parameters.at(0).offset, 0);
    Launch launch =
        kernel.create_launch({.grid = grid, .block = {probe.thread_count, 1, 1}, .cluster = grid}, parameters);
    launch.heap = {DeviceAddress(1ULL << 40), 1 << 20};
    BlockRunner runner = BlockRunner::create(program, launch, memory, {.max_step_count = 1'000'000}).value();
    runner.run();

    const RunResult& result = runner.get_result();
    ASSERT_EQ(get_cuda_status(result), probe.cuda_status) << describe_incomplete_lanes(program.get_code(), result);
    EXPECT_EQ(result.output, probe.output);
    for (const Assertion& assertion : result.assertions) {
      EXPECT_EQ(assertion.message.text, "value != 13");
      EXPECT_TRUE(assertion.file.text.value_or("").ends_with("probe_kernels.cu"));
    }
    if (probe.cuda_status != 0) return;
    const MemoryImage image = memory.read(range);
    EXPECT_EQ(find_reason(image.reasons.data(), image.reasons.size()), UnknownReason::kNone);
    EXPECT_EQ(hash_probe_memory(reinterpret_cast<const uint32_t*>(image.bytes.data())), probe.hash);
  }

  std::vector<uint32_t> initial_words_;
};

TEST_F(AsyncProbe, MatchesTheGpuOnHopper) {
  compare_launches("90a", {"call_routines", "copy_bulk", "copy_lanes", "copy_tensor", "reduce_bulk", "run_pipeline",
                           "store_remotely", "update_barriers"});
}

TEST_F(AsyncProbe, GivesTheSameResultsOnAmpere) { compare_launches("80", {"call_routines", "copy_lanes"}); }

TEST_F(AsyncProbe, GivesTheSameResultsOnBlackwell) {
  compare_launches(
      "100a",
      {"call_routines", "copy_bulk", "copy_lanes", "copy_tensor", "run_pipeline", "store_remotely", "update_barriers"},
      8);
}

// Copies to other blocks are routines of the driver there.
TEST_F(AsyncProbe, GivesTheSameResultsOnDesktopBlackwell) {
  compare_launches("120a", {"call_routines", "copy_bulk", "copy_lanes", "copy_tensor", "update_barriers"}, 8);
}

}  // namespace
}  // namespace cudarr::emulator
