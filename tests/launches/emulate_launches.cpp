// Emulates the launches of a capture file, and compares their stores with the GPU's. It needs no GPU.
#include <getopt.h>

#include <algorithm>
#include <cstdio>

#include "common/system.h"
#include "tests/launches/comparison_text.h"
#include "tests/support/must.h"

namespace cudarr::test {
namespace {

constexpr const char* kUsage = R"(usage: emulate_launches [OPTION...] CAPTURE
  -k TEXT    only kernels whose symbol contains TEXT; may be repeated
  -c CUBIN   use this code, compiled from the same source for any target; launches of other kernels are skipped
  -j COUNT   threads for a grid (default 1)
  -q COUNT   instructions after which the next warp runs
  -t THREAD  print the instructions of this thread's warp, in the first block that is emulated
  -o FILE    write the selected launches, with only the code that they need, instead of emulating them
)";

struct Arguments {
  std::vector<std::string> kernel_filters;
  std::string capture_path, cubin_path, output_path;
  std::optional<unsigned> printed_thread;
  EmulationOptions emulation;
};

std::optional<Arguments> parse_arguments(int argc, char** argv) {
  Arguments arguments;
  for (int option = 0; (option = getopt(argc, argv, "k:c:j:q:t:o:")) != -1;) {
    if (option == '?') return std::nullopt;
    if (option == 'k') arguments.kernel_filters.emplace_back(optarg);
    if (option == 'c') arguments.cubin_path = optarg;
    if (option == 'j') arguments.emulation.grid.thread_count = std::stoul(optarg);
    if (option == 'q') arguments.emulation.grid.run.quantum = std::stoul(optarg);
    if (option == 't') arguments.printed_thread = std::stoul(optarg);
    if (option == 'o') arguments.output_path = optarg;
  }
  if (optind + 1 != argc) return std::nullopt;
  arguments.capture_path = argv[optind];
  return arguments;
}

void replace_code(Capture& capture, const Bytes& cubin) {
  std::vector<Module> originals;
  for (Bytes& original : std::exchange(capture.modules, {cubin}))
    originals.push_back(value_or_throw(Module::open_relocated(std::move(original))));
  const Module module = value_or_throw(Module::open_relocated(cubin));
  std::erase_if(capture.launches, [&](const CapturedLaunch& launch) { return !module.find_layout(launch.symbol); });
  for (CapturedLaunch& launch : capture.launches) {
    // The offset of an over-aligned parameter depends on where the target's parameters begin in bank 0.
    const auto from = originals[std::exchange(launch.module_index, 0)].find_layout(launch.symbol).value().parameters;
    const auto to = module.find_layout(launch.symbol)->parameters;
    const Bytes original_bytes = std::exchange(launch.parameters, {});
    for (size_t i = 0; i < to.size(); ++i) {
      launch.parameters.resize(to[i].offset);
      for (uint32_t offset = 0; offset < to[i].size; ++offset)
        launch.parameters.push_back(original_bytes.at(from.at(i).offset + offset));
    }
  }
}

Capture select_launches(const Arguments& arguments) {
  Capture capture = value_or_throw(read_capture(arguments.capture_path));
  std::erase_if(capture.launches, [&](const CapturedLaunch& launch) {
    const auto matches = [&](const std::string& text) { return launch.symbol.contains(text); };
    return !arguments.kernel_filters.empty() && std::ranges::none_of(arguments.kernel_filters, matches);
  });
  if (arguments.cubin_path.empty()) return capture;
  const std::string cubin = value_or_throw(read_file(arguments.cubin_path));
  replace_code(capture, Bytes(cubin.begin(), cubin.end()));
  return capture;
}

int emulate_launches(const Arguments& arguments) {
  Capture capture = select_launches(arguments);
  if (!arguments.output_path.empty()) {
    value_or_throw(clear_unused_code(capture));
    value_or_throw(write_capture(arguments.output_path, capture));
    return 0;
  }
  ComparisonTotals totals;
  value_or_throw(for_each_launch(capture, [&](const LoadedKernel& kernel, CapturedLaunch& launch) {
    const Dim3 block_index =
        launch.shape.grid.to_coordinates(launch.block_indices.empty() ? 0 : launch.block_indices[0]);
    StepPrinter printer(kernel.image.code, block_index, arguments.printed_thread.value_or(0));
    EmulationOptions options = arguments.emulation;
    if (arguments.printed_thread) options.grid.run.observer = &printer;
    EmulatedLaunch emulated(kernel, launch, options);
    value_or_throw(emulated.run());
    const Comparison comparison = emulated.compare_stores();
    totals.add_comparison(comparison);
    fputs(describe_comparison(comparison, launch.symbol, kernel.image.code).c_str(), stdout);
    fflush(stdout);
  }));
  fputs(totals.to_string().c_str(), stdout);
  return totals.get_exit_status();
}

}  // namespace
}  // namespace cudarr::test

int main(int argc, char** argv) try {
  if (const auto arguments = cudarr::test::parse_arguments(argc, argv))
    return cudarr::test::emulate_launches(*arguments);
  fputs(cudarr::test::kUsage, stderr);
  return 2;
} catch (const std::exception& error) {
  fprintf(stderr, "emulate_launches: %s\n", error.what());
  return 2;
}
