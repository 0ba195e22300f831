// Runs an unchanged CUDA program. It emulates each kernel's first launch just before the GPU runs it, and compares the
// stores. A launch with little memory or few blocks is emulated whole; of any other, one block or column of blocks is.
#include <getopt.h>

#include <algorithm>
#include <cstdio>

#include "common/byte_writer.h"
#include "common/text.h"
#include "tests/launches/comparison_text.h"
#include "tests/launches/gpu_memory.h"
#include "tests/support/must.h"

namespace cudarr::test {
namespace {

constexpr const char* kUsage = R"(usage: capture_launches [OPTION...] PROGRAM [ARGUMENT...]
  -k TEXT     only kernels whose symbol contains TEXT; may be repeated
  -s I/N      only every Nth distinct launch, starting with number I
  -d          a launch with new dimensions is distinct too, not only the first of a kernel
  -b PERCENT  the position in the grid of the block to emulate (default 50)
  -g          always emulate the whole grid, on all cores
  -n          do not emulate launches that reach little memory; only save them
  -o FILE     save the launches for emulate_launches, with the memory that they access
  -x          save only launches that are not exact
  -m KIB      save only launches that access at most this much memory (default 65536)
)";

constexpr uint64_t kMaxReachableBytes = 1 << 20;

struct Arguments {
  std::vector<std::string> kernel_filters, command;
  unsigned shard_index = 0, shard_count = 1, block_percent = 50;
  bool compares_dimensions = false, emulates_grids = false, defers_emulation = false, saves_only_inexact = false;
  uint64_t max_saved_bytes = 64 << 20;
  std::string output_path;
};

std::optional<Arguments> parse_arguments(int argc, char** argv) {
  Arguments arguments;
  for (int option = 0; (option = getopt(argc, argv, "+k:s:db:gno:xm:")) != -1;) {
    if (option == '?') return std::nullopt;
    if (option == 'k') arguments.kernel_filters.emplace_back(optarg);
    if (option == 's') {
      arguments.shard_index = std::stoul(optarg);
      arguments.shard_count = std::stoul(std::string(optarg).substr(std::string_view(optarg).find('/') + 1));
    }
    if (option == 'd') arguments.compares_dimensions = true;
    if (option == 'b') arguments.block_percent = std::stoul(optarg);
    if (option == 'g') arguments.emulates_grids = true;
    if (option == 'n') arguments.defers_emulation = true;
    if (option == 'o') arguments.output_path = optarg;
    if (option == 'x') arguments.saves_only_inexact = true;
    if (option == 'm') arguments.max_saved_bytes = std::stoull(optarg) << 10;
  }
  if (optind == argc || arguments.shard_index >= arguments.shard_count || arguments.block_percent > 100)
    return std::nullopt;
  arguments.command.assign(argv + optind, argv + argc);
  return arguments;
}

// A block may wait for earlier ones: in a scan for all, and in a split matrix product for those along the z axis.
std::vector<uint64_t> select_blocks(Dim3 grid, unsigned percent) {
  constexpr uint32_t kMaxBlockCount = 16;
  if (grid.volume() <= kMaxBlockCount) return {};
  Dim3 block = grid.to_coordinates(std::min(grid.volume() * percent / 100, grid.volume() - 1));
  if (grid.z > kMaxBlockCount) return {grid.to_linear_index(block)};
  std::vector<uint64_t> indices;
  for (block.z = 0; block.z < grid.z; ++block.z) indices.push_back(grid.to_linear_index(block));
  return indices;
}

class LaunchCapturer {
 public:
  explicit LaunchCapturer(Arguments arguments)
      : arguments_(std::move(arguments)),
        program_(value_or_throw(InjectedProgram::start(
            arguments_.command,
            std::filesystem::canonical("/proc/self/exe").replace_filename("libcapture_injection.so")))) {}

  int run_program() {
    while (auto event = program_.wait_for_launch()) {
      if (!select_launch(*event)) continue;
      try {
        capture_launch({.symbol = event->symbol, .shape = event->shape, .parameters = std::move(event->parameters)});
      } catch (const std::runtime_error& error) {
        ++totals_.error_count;
        printf("ERROR   %s: %s\n", get_function_name(event->symbol).c_str(), error.what());
      }
      fflush(stdout);
    }
    fputs(totals_.to_string().c_str(), stdout);
    if (!arguments_.output_path.empty()) {
      value_or_throw(clear_unused_code(capture_));
      value_or_throw(write_capture(arguments_.output_path, capture_));
    }
    const int status = program_.wait_for_exit();
    if (distinct_launches_.empty()) throw std::runtime_error("the program launched no selected kernel");
    return status != 0 ? status : totals_.get_exit_status();
  }

 private:
  bool select_launch(const LaunchEvent& event) {
    const auto matches = [&](const std::string& text) { return event.symbol.contains(text); };
    if (!arguments_.kernel_filters.empty() && std::ranges::none_of(arguments_.kernel_filters, matches)) return false;
    const std::string dimensions = to_string(event.shape.grid) + to_string(event.shape.block);
    return distinct_launches_.insert(event.symbol + (arguments_.compares_dimensions ? dimensions : "")).second &&
           (distinct_launches_.size() - 1) % arguments_.shard_count == arguments_.shard_index;
  }

  // Returns whether `launch.regions` then has all the memory that the launch can reach.
  bool capture_inputs(const Bytes& cubin, CapturedLaunch& launch, GpuMemory& memory) const {
    const auto variables = value_or_throw(list_variables(cubin));
    Bytes variable_addresses;
    for (const auto& [symbol, variable] : variables) {
      const MemoryRange range = program_.find_variable(symbol);
      if (range.size == 0) continue;
      launch.variables.push_back({symbol, range.address});
      memory.add_allocation(range);
      append(variable_addresses, range.address);
      // The emulator needs these before it starts.
      if (variable.is_constant || !variable.pointer_offsets.empty())
        launch.regions.push_back(memory.capture_allocation(range));
    }
    auto regions = memory.capture_reachable({variable_addresses, launch.parameters}, kMaxReachableBytes);
    if (regions) std::ranges::move(*regions, std::back_inserter(launch.regions));
    return regions.has_value();
  }

  void capture_launch(CapturedLaunch launch) {
    Bytes cubin = program_.read_cubin();
    GpuMemory memory(program_);
    const bool is_memory_complete = capture_inputs(cubin, launch, memory);
    const auto run_on_gpu = [&] {
      value_or_throw(program_.run_launch());
      memory.read_results(launch.regions);
    };
    if (is_memory_complete && arguments_.defers_emulation) {
      run_on_gpu();
      return save_launch(std::move(cubin), std::move(launch));
    }
    if (!is_memory_complete && !arguments_.emulates_grids)
      launch.block_indices = select_blocks(launch.shape.grid, arguments_.block_percent);
    const auto kernels = value_or_throw(load_kernels(cubin, {launch.symbol}, launch.variables));
    const LoadedKernel& kernel = kernels.at(launch.symbol);
    EmulationOptions options{.fetch_page = [&](uint64_t first) { return memory.fetch_page(first); }};
    if (arguments_.emulates_grids) options.grid.thread_count = 0;
    EmulatedLaunch emulated(kernel, launch, std::move(options));
    value_or_throw(emulated.run());
    run_on_gpu();
    const Comparison comparison = emulated.compare_stores();
    totals_.add_comparison(comparison);
    fputs(describe_comparison(comparison, launch.symbol, kernel.image.code).c_str(), stdout);
    if (!arguments_.saves_only_inexact || !comparison.is_exact()) save_launch(std::move(cubin), std::move(launch));
  }

  void save_launch(Bytes cubin, CapturedLaunch launch) {
    uint64_t total_bytes = 0;
    for (const CapturedRegion& region : launch.regions) total_bytes += region.before.size();
    if (arguments_.output_path.empty()) return;
    if (total_bytes > arguments_.max_saved_bytes) {
      printf("  not saved: it accesses %s\n", format_size(total_bytes).c_str());
      return;
    }
    launch.module_index = std::ranges::find(capture_.modules, cubin) - capture_.modules.begin();
    if (launch.module_index == capture_.modules.size()) capture_.modules.push_back(std::move(cubin));
    capture_.launches.push_back(std::move(launch));
  }

  Arguments arguments_;
  InjectedProgram program_;
  std::set<std::string> distinct_launches_;
  Capture capture_;
  ComparisonTotals totals_;
};

}  // namespace
}  // namespace cudarr::test

int main(int argc, char** argv) try {
  if (auto arguments = cudarr::test::parse_arguments(argc, argv))
    return cudarr::test::LaunchCapturer(std::move(*arguments)).run_program();
  fputs(cudarr::test::kUsage, stderr);
  return 2;
} catch (const std::exception& error) {
  fprintf(stderr, "capture_launches: %s\n", error.what());
  return 2;
}
