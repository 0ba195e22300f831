// How small traces are, and how quickly a large one opens, seeks and scans.
//
//   replay_bench [TRACE]
//
// Without TRACE, the recording of ok_matmul_tiled is brought to 100 million steps in two ways: by repeating its launch,
// which gives many short warps, and by repeating its loop, which gives eight long ones.
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>
#include <iostream>
#include <random>
#include <sstream>

#include "cli/debugger/debugger.h"
#include "replayer/cursor.h"
#include "schema/container/compression.h"
#include "tests/support/must.h"
#include "tests/support/repeated_trace.h"

namespace cudarr::test {
namespace {

constexpr std::string_view kRepeatedFixture = "ok_matmul_tiled";
constexpr uint64_t kSteps = 100'000'000;
constexpr uint64_t kScannedSteps = 10'000'000;
constexpr int kRounds = 500;
constexpr int kReads = 5;

// CPU time, which varies less with the machine's load than wall-clock time.
template <class Work>
double measure_cpu_milliseconds(Work work) {
  const std::clock_t start = std::clock();
  work();
  return 1e3 * static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
}

void report_value(std::string_view what, double value, std::string_view unit) {
  std::cout << format_text("{:<52}{:>10.2f} {}\n", what, value, unit);
}

void report_times(std::string_view what, std::vector<double> times) {
  std::ranges::sort(times);
  std::cout << format_text("{:<52}{:>10.2f} ms (median), {:.2f} ms (worst of {})\n", what, times[times.size() / 2],
                           times.back(), times.size());
}

// Each size is compared with that of the same steps and words compressed by zstd alone.
void report_size(const std::filesystem::path& path) {
  const Trace trace = value_or_throw(Trace::open(path));
  if (trace.step_count() == 0) return;
  size_t packed = 0, plain = 0;
  for (const WarpId warp : trace.get_ordered_warps()) {
    for (size_t index = 0; index < trace.chunk_count(warp); ++index) {
      const auto chunk = value_or_throw(trace.get_chunk(warp, index));
      std::vector<uint32_t> words = chunk->words;
      for (const Step& step : chunk->steps) words.insert(words.end(), {step.instruction.value, step.executed.bits});
      packed += value_or_throw(trace.read_packed_chunk(warp, index)).bytes.size();
      plain +=
          compress({reinterpret_cast<const uint8_t*>(words.data()), 4 * words.size()}, CompressionLevel::kFast).size();
    }
  }
  const auto steps = static_cast<double>(trace.step_count());
  std::cout << format_text("{:<30}{:>9}{:>8}{:>12}{:>12.1f}{:>12.1f}\n", path.stem().string(), trace.step_count(),
                           trace.warps().size(), trace.file_size(), packed / steps, plain / steps);
}

void report_sizes() {
  std::cout << format_text("{:<30}{:>9}{:>8}{:>12}{:>12}{:>12}\n", "Recording", "steps", "warps", "file bytes",
                           "bytes/step", "plain zstd");
  std::vector<std::filesystem::path> paths;
  for (const auto& entry : std::filesystem::directory_iterator(get_fixture_path(kRepeatedFixture).parent_path()))
    if (entry.path().extension() == ".cdr") paths.push_back(entry.path());
  std::ranges::sort(paths);
  std::ranges::for_each(paths, report_size);
}

// The debugger as `cudarr replay` opens it, with its output thrown away.
class Replay {
 public:
  explicit Replay(const std::filesystem::path& path)
      : trace(value_or_throw(Trace::open(path))), debugger(trace, value_or_throw(find_faults(trace)), out_, false) {
    value_or_throw(debugger.open());
  }

  double time_command(const std::string& command) {
    out_.str("");
    return measure_cpu_milliseconds([&] { value_or_throw(debugger.execute(command)); });
  }

 private:
  std::ostringstream out_;

 public:
  Trace trace;
  Debugger debugger;
};

// The first global load of the first warp.
std::optional<DeviceAddress> find_first_load(const Trace& trace) {
  for (Cursor cursor = value_or_throw(Cursor::open(trace, {trace.get_ordered_warps().front()})); !cursor.at_end();
       value_or_throw(cursor.advance()))
    for (const Access& access : cursor.instruction().accesses)
      if (const auto lane = cursor.get_lane_access(access, 0);
          lane && lane->loaded && lane->location.space == Space::kGlobal)
        return lane->location.address;
  return std::nullopt;
}

void report_navigation(const std::filesystem::path& path) {
  std::optional<Replay> replay;
  std::vector<double> openings(kReads);
  for (double& opening : openings) {
    replay.reset();
    opening = measure_cpu_milliseconds([&] { replay.emplace(path); });
  }
  const Trace& trace = replay->trace;
  std::cout << format_text("{}: {} steps, {} warps, {} MB\n", path.filename().string(), trace.step_count(),
                           trace.warps().size(), trace.file_size() / 1'000'000);
  report_times("Open", openings);
  if (trace.step_count() == 0) return;
  std::vector<std::string> commands = {"reverse-stepi", "reverse-next", "reverse-step"};
  if (const auto address = find_first_load(trace)) commands.push_back(format_text("x/xw {:#x}", address->value));
  std::mt19937_64 random(1);  // NOLINT(bugprone-random-generator-seed): the same steps in every run.
  std::vector<double> seeks;
  std::vector<std::vector<double>> times(commands.size());
  for (int round = 0; round < kRounds; ++round) {
    seeks.push_back(replay->time_command(format_text("seek {}", random() % trace.step_count())));
    for (size_t i = 0; i < commands.size(); ++i)
      if (!commands[i].starts_with('x') || round < kReads) times[i].push_back(replay->time_command(commands[i]));
  }
  report_value("The first seek", seeks.front(), "ms");
  report_times("Each later seek to a random step", {seeks.begin() + 1, seeks.end()});
  for (size_t i = 0; i < commands.size(); ++i) report_times(commands[i], times[i]);
}

// From the last step, with a breakpoint or watchpoint that nothing hits, so that the entire trace is searched.
void report_search(const std::filesystem::path& path, bool watches) {
  Replay replay(path);
  const auto address = replay.trace.step_count() == 0 ? std::nullopt : find_first_load(replay.trace);
  if (!address) return;
  replay.time_command(format_text("seek {}", replay.trace.step_count() - 1));
  const Instruction& padding = value_or_throw(replay.debugger.session.get_cursor())->code().instructions.back();
  replay.time_command(watches ? format_text("watch -l *(int*){:#x}", address->value)
                              : format_text("break *{:#x}", padding.address.value));
  const double time = replay.time_command("reverse-continue");
  if (replay.debugger.last_stop->reason != StopEvent::Reason::kStart) return;
  report_value(watches ? "reverse-continue, watching an address" : "reverse-continue to a breakpoint", time,
               format_text("ms ({:.0f} million steps/s)", static_cast<double>(replay.trace.step_count()) / time / 1e3));
}

template <class Visit>
void report_scan(const Trace& trace, std::string_view what, uint64_t max_steps, Visit visit) {
  uint64_t steps = 0;
  const double time = measure_cpu_milliseconds([&] {
    for (const WarpId warp : trace.get_ordered_warps()) {
      if (steps >= max_steps) break;
      visit(warp);
      steps += trace.step_count(warp);
    }
  });
  report_value(what, static_cast<double>(steps) / time / 1e3, "million steps/s");
}

void report_scans(const Trace& trace) {
  uint64_t found = 0;
  report_scan(trace, "Search the summaries for an address, first time", UINT64_MAX, [&](WarpId warp) {
    for (const ChunkSummary& summary : value_or_throw(trace.get_summaries(warp)))
      for (const auto& accessed : summary.accessed_ranges)
        found += accessed.range.contains(DeviceAddress(0x400)) ? 1 : 0;
  });
  std::vector<Step> steps;
  report_scan(trace, "Scan instructions and masks", kScannedSteps, [&](WarpId warp) {
    for (size_t index = 0; index < trace.chunk_count(warp); ++index) {
      value_or_throw(trace.read_control_flow(warp, index, steps));
      found += std::ranges::count(steps, InstructionIndex(7), &Step::instruction);
    }
  });
  report_scan(trace, "Scan with all values", kScannedSteps, [&](WarpId warp) {
    for (size_t index = 0; index < trace.chunk_count(warp); ++index)
      found += value_or_throw(trace.get_chunk(warp, index))->words.size();
  });
  report_scan(trace, "Scan with registers", kScannedSteps, [&](WarpId warp) {
    for (Cursor cursor = value_or_throw(Cursor::open(trace, {warp})); !cursor.at_end();)
      value_or_throw(cursor.advance());
  });
  report_scan(trace, "Decode and encode again", kScannedSteps / 10, [&](WarpId warp) {
    const Code& code = *value_or_throw(trace.get_code(trace.warp(warp).code));
    for (size_t index = 0; index < trace.chunk_count(warp); ++index)
      found += pack_chunk(code, *value_or_throw(trace.get_chunk(warp, index))).bytes.size();
  });
  if (found == 0) std::cout << "The trace has no values.\n";
}

void append_steps(const StepChunk& from, size_t first, size_t end, const Code& code, StepChunk& to) {
  for (Step step : std::span(from.steps).subspan(first, end - first)) {
    const auto words = std::span(from.words).subspan(step.first_word, count_step_words(code[step.instruction], step));
    step.first_word = to.words.size();
    to.words.insert(to.words.end(), words.begin(), words.end());
    to.steps.push_back(step);
  }
}

// Writes a warp of one chunk, with the first iteration of its loop repeated until it has at least `steps`.
void write_long_warp(const Trace& real, WarpId id, uint64_t steps, TraceWriter& writer) {
  const Code& code = *value_or_throw(real.get_code(real.warp(id).code));
  const auto chunk = value_or_throw(real.get_chunk(id, 0));
  std::map<InstructionIndex, size_t> seen;
  size_t repeat_index = 0;
  while (seen.emplace(chunk->steps.at(repeat_index).instruction, repeat_index).second) ++repeat_index;
  const size_t head = seen.at(chunk->steps[repeat_index].instruction);
  StepChunk before, loop, after;
  append_steps(*chunk, 0, head, code, before);
  while (loop.steps.size() + (repeat_index - head) <= kMaxChunkSteps)
    append_steps(*chunk, head, repeat_index, code, loop);
  append_steps(*chunk, head, chunk->steps.size(), code, after);

  const WarpId copy = value_or_throw(writer.add_warp(real.warp(id)));
  value_or_throw(writer.add_chunk(copy, pack_chunk(code, before)));
  const PackedChunk packed = pack_chunk(code, loop);
  for (uint64_t written = 0; written < steps; written += loop.steps.size())
    value_or_throw(writer.add_chunk(copy, packed));
  value_or_throw(writer.add_chunk(copy, pack_chunk(code, after)));
}

// Cached in the build directory until the fixture changes.
std::filesystem::path make_long_loop_trace() {
  const Trace real = value_or_throw(Trace::open(get_fixture_path(kRepeatedFixture)));
  std::filesystem::path path = get_build_path(format_text("{}-long-loop.cdr", kRepeatedFixture));
  if (const auto cached = Trace::open(path);
      cached && cached->is_finished() && last_write_time(path) > last_write_time(real.path()))
    return path;
  TraceWriter writer = value_or_throw(TraceWriter::create(path));
  value_or_throw(copy_static_data(real, writer));
  for (const WarpId id : real.get_ordered_warps()) write_long_warp(real, id, kSteps / real.warps().size(), writer);
  value_or_throw(writer.add_events(value_or_throw(real.get_events())));
  const Loss notice{{}, LossKind::kRepeated, 1, "This is one real recording with its loop repeated, for benchmarks."};
  value_or_throw(writer.add_losses({&notice, 1}));
  value_or_throw(writer.close());
  value_or_throw(finish_trace(path));
  return path;
}

// Runs `work` in a process of its own, which starts with nothing read. Gives its peak memory in MB.
template <class Work>
double run_in_child(Work work) {
  std::cout.flush();
  const pid_t child = fork();
  if (child == 0) {
    work();
    std::cout.flush();
    _exit(0);
  }
  int status = 1;
  rusage usage{};
  wait4(child, &status, 0, &usage);
  if (status != 0) throw std::runtime_error("a measurement failed");
  return static_cast<double>(usage.ru_maxrss) * 1024 / 1e6;
}

void run(const std::filesystem::path& path) {
  const std::array peaks = {run_in_child([&] { report_navigation(path); }),
                            run_in_child([&] { report_search(path, false); }),
                            run_in_child([&] { report_search(path, true); })};
  report_value("Peak memory of the debugger", std::ranges::max(peaks), "MB");
  run_in_child([&] { report_scans(value_or_throw(Trace::open(path))); });
  std::cout << '\n';
}

void run_both() {
  run_in_child([] { value_or_throw(get_repeated_trace(kRepeatedFixture, kSteps)); });
  run_in_child(make_long_loop_trace);
  run(make_long_loop_trace());
  run(get_build_path(format_text("{}-{}-steps.cdr", kRepeatedFixture, kSteps)));
  report_sizes();
}

}  // namespace
}  // namespace cudarr::test

int main(int argc, char** argv) try {
  if (argc > 1)
    cudarr::test::run(argv[1]);
  else
    cudarr::test::run_both();
} catch (const std::exception& error) {
  std::cerr << "replay_bench: " << error.what() << '\n';
  return 2;
}
