// How many warp instructions a second the emulator executes, for each timed kernel of kernels.cu. It needs no GPU.
//
//   emulator_bench [-c CUBIN] [-j THREADS] [CASE...]
//
// Without CUBIN, it compiles kernels.cu for sm_90. With THREADS, it also measures the speedup of 2, 4, ... threads, on
// grids that are 16 times as large. A time includes reading the pages of global memory, but not decoding.
#include <getopt.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <ctime>

#include "common/byte_writer.h"
#include "common/system.h"
#include "emulator/grid.h"
#include "postmortem/reexecution/step_recording.h"
#include "schema/codec/codec.h"
#include "tests/launches/loaded_kernel.h"
#include "tests/support/must.h"
#include "tests/support/paths.h"

namespace cudarr::test {
namespace {

struct BenchmarkCase {
  const char *name, *kernel;
  uint32_t block_count, thread_count;
  int32_t size_argument;
};

constexpr uint32_t kElementCount = 1 << 25;
constexpr uint32_t kScalingFactor = 16;
constexpr int kRepetitionCount = 3;
constexpr DeviceAddress kOutputAddress(0x7f00'0000'0000), kInputAddress(0x7f10'0000'0000);

// The blocks and arguments are those of kernels.cu.
constexpr std::array kCases = {
    BenchmarkCase{"loop1", "loop", 1, 32, 20000},
    BenchmarkCase{"loop", "loop", 256, 256, 256},
    BenchmarkCase{"saxpy", "saxpy", kElementCount / 256 / kScalingFactor, 256, kElementCount},
    BenchmarkCase{"diverge", "diverge", 32, 256, 100},
    BenchmarkCase{"matmul", "matmul", 128, 256, 1024},
    BenchmarkCase{"lock", "lock", 132, 128, 0},
};

// The two arrays of kernels.cu. The input repeats after 16 MiB.
class BenchmarkMemory final : public emulator::MemorySource {
 public:
  BenchmarkMemory() : input_(1 << 22) {
    for (uint32_t i = 0; i < input_.size(); ++i) input_[i] = static_cast<float>(i * 2654435761U >> 20) / 4096;
  }

  void read_page(DeviceAddress first, emulator::Page& page) const override {
    if (first - kInputAddress < kElementCount * sizeof(float)) {
      std::memcpy(page.bytes.data(), &input_[(first - kInputAddress) / sizeof(float) % input_.size()],
                  page.bytes.size());
      return;
    }
    page.bytes.fill(0);
    if (first - kOutputAddress >= kElementCount * sizeof(float))
      page.set_reason(0, emulator::kPageBytes, UnknownReason::kUnmapped);
  }

 private:
  std::vector<float> input_;
};

// Encodes each warp's steps as a trace holds them, and discards them.
class StepWriter final : public emulator::Observer {
 public:
  explicit StepWriter(const Code& code) : code_(code) {}

  void after_instruction(emulator::WarpEvent& event) override {
    StepChunk& chunk = chunks_.at(event.warp_index);
    reexecution::append_step(chunk, code_[event.instruction], event);
    if (chunk.steps.size() < kMaxChunkSteps) return;
    if (packs_chunks) pack_chunk(code_, chunk);
    chunk.steps.clear();
    chunk.words.clear();
  }

  bool packs_chunks = false;

 private:
  const Code& code_;
  std::array<StepChunk, 32> chunks_;
};

struct Measurement {
  uint64_t step_count = 0;
  double steps_per_second = 0;
};

// The best of kRepetitionCount runs. One thread is timed by its CPU time, which varies less with the machine's load.
Measurement measure_speed(const LoadedKernel& kernel, const BenchmarkCase& benchmark, const BenchmarkMemory& source,
                          const emulator::GridOptions& options) {
  Bytes parameters;
  append(parameters, kOutputAddress);
  append(parameters, kInputAddress);
  append(parameters, benchmark.size_argument);
  const emulator::Program program = kernel.create_program();
  const emulator::Launch launch = kernel.create_launch(
      {.grid = {benchmark.block_count, 1, 1}, .block = {benchmark.thread_count, 1, 1}}, parameters);
  const auto get_seconds = [&] {
    if (options.thread_count == 1) return static_cast<double>(std::clock()) / CLOCKS_PER_SEC;
    return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
  };
  Measurement best;
  for (int repetition = 0; repetition < kRepetitionCount; ++repetition) {
    emulator::GlobalMemory memory(source);
    const double start = get_seconds();
    const emulator::GridResult result = value_or_throw(emulator::run_grid(program, launch, memory, options));
    const double speed = static_cast<double>(result.step_count) / (get_seconds() - start);
    const auto reasons = memory.read({kOutputAddress, benchmark.thread_count * sizeof(float)}).reasons;
    if (result.status != emulator::RunStatus::kCompleted || std::ranges::max(reasons) != UnknownReason::kNone)
      throw std::runtime_error(format_text("{} did not complete with known results", benchmark.name));
    if (speed > best.steps_per_second) best = {result.step_count, speed};
  }
  return best;
}

Bytes read_cubin(std::string path) {
  const TemporaryDirectory directory = value_or_throw(TemporaryDirectory::create());
  if (path.empty()) {
    path = directory.path() / "kernels.cubin";
    const ProgramOutput output =
        value_or_throw(run_program({"nvcc", "-cubin", "-arch=sm_90", "-o", path, get_source_path("bench/kernels.cu")}));
    if (output.status != 0) throw std::runtime_error(output.err);
  }
  const std::string contents = value_or_throw(read_file(path));
  return {contents.begin(), contents.end()};
}

void print_speedups(const LoadedKernel& kernel, BenchmarkCase benchmark, const BenchmarkMemory& source,
                    unsigned max_thread_count) {
  benchmark.block_count *= kScalingFactor;
  const double base_speed = measure_speed(kernel, benchmark, source, {.thread_count = 1}).steps_per_second;
  printf("   speedup");
  for (unsigned count = 2; count <= max_thread_count; count *= 2)
    printf(" %u: %.1f", count,
           measure_speed(kernel, benchmark, source, {.thread_count = count}).steps_per_second / base_speed);
}

void run_benchmarks(const Bytes& cubin, unsigned max_thread_count, const std::set<std::string>& names) {
  std::set<std::string> symbols;
  for (const BenchmarkCase& benchmark : kCases) symbols.insert(benchmark.kernel);
  const auto kernels = value_or_throw(load_kernels(cubin, symbols, {}));
  const BenchmarkMemory source;
  double logarithm_sum = 0;
  unsigned case_count = 0;
  for (const BenchmarkCase& benchmark : kCases) {
    if (!names.empty() && !names.contains(benchmark.name)) continue;
    const LoadedKernel& kernel = kernels.at(benchmark.kernel);
    const auto [step_count, speed] = measure_speed(kernel, benchmark, source, {.thread_count = 1});
    printf("%-8s %10lu warp instructions %7.1f million/s", benchmark.name, step_count, speed / 1e6);
    StepWriter writer(kernel.create_program().get_code());
    for (const bool packs_chunks : {false, true}) {
      writer.packs_chunks = packs_chunks;
      const Measurement written =
          measure_speed(kernel, benchmark, source, {.run = {.observer = &writer}, .thread_count = 1});
      printf(", %5.1f %s", written.steps_per_second / 1e6, packs_chunks ? "compressing them" : "writing steps");
    }
    if (max_thread_count > 1 && benchmark.block_count > 1) print_speedups(kernel, benchmark, source, max_thread_count);
    puts("");
    fflush(stdout);
    logarithm_sum += std::log(speed);
    ++case_count;
  }
  printf("%-37s %7.1f million/s\n", "geometric mean on one core", std::exp(logarithm_sum / case_count) / 1e6);
}

}  // namespace
}  // namespace cudarr::test

int main(int argc, char** argv) try {
  std::string cubin_path;
  unsigned max_thread_count = 1;
  for (int option = 0; (option = getopt(argc, argv, "c:j:")) != -1;) {
    if (option == '?') return 2;
    if (option == 'c') cubin_path = optarg;
    if (option == 'j') max_thread_count = std::stoul(optarg);
  }
  cudarr::test::run_benchmarks(cudarr::test::read_cubin(cubin_path), max_thread_count, {argv + optind, argv + argc});
} catch (const std::exception& error) {
  fprintf(stderr, "emulator_bench: %s\n", error.what());
  return 1;
}
