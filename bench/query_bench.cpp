// How quickly `cudarr query` scans, looks up and groups many crash traces, and in how much memory.
//
//   query_bench [RECORDING...]    Each is the name of a fixture, which is repeated to 100 million steps.
//
// Every figure covers the command from its start to its exit, so it includes opening the trace.
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <iostream>

#include "common/system.h"
#include "tests/support/must.h"
#include "tests/support/repeated_trace.h"

namespace cudarr::test {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t kSteps = 100'000'000;
constexpr uint64_t kSmallTraceSteps = 1'000'000;
constexpr uint64_t kScannedRows = 20'000'000;
constexpr unsigned kTraceCount = 1000;

struct Cost {
  double milliseconds = 0;  // CPU time, which varies less with the machine's load than wall-clock time.
  double megabytes = 0;
  std::string output;
};

// A child's peak memory starts at its parent's, so this process leaves large allocations to children.
template <class Work>
Cost measure_in_child(Work work) {
  const TemporaryDirectory directory = value_or_throw(TemporaryDirectory::create());
  const fs::path output = directory.path() / "output";
  std::cout.flush();
  const pid_t child = fork();
  if (child == 0) {
    dup2(open(output.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600), STDOUT_FILENO);
    const Result<> done = work();
    if (!done) std::cerr << done.error().message << '\n';
    std::cout.flush();
    _exit(done ? 0 : 1);
  }
  int status = -1;
  rusage usage{};
  if (child < 0 || wait4(child, &status, 0, &usage) != child || status != 0) throw std::runtime_error("a step failed");
  const auto milliseconds = [](timeval time) { return (1e3 * time.tv_sec) + (1e-3 * time.tv_usec); };
  return {milliseconds(usage.ru_utime) + milliseconds(usage.ru_stime), usage.ru_maxrss * 1024 / 1e6,
          value_or_throw(read_file(output))};
}

// The output is without its header.
Cost run_query(const fs::path& traces, const std::string& statement) {
  Cost cost = measure_in_child([&]() -> Result<> {
    const fs::path program = get_build_path("bin/cudarr");
    execl(program.c_str(), "cudarr", "query", "--csv", traces.c_str(), statement.c_str(), nullptr);
    return fail("cannot run {}: {}", program.string(), describe_errno());
  });
  cost.output.erase(0, cost.output.find('\n') + 1);
  return cost;
}

Cost measure_median(int repeat_count, const fs::path& traces, const std::string& statement) {
  std::vector<Cost> costs(repeat_count);
  for (Cost& cost : costs) cost = run_query(traces, statement);
  std::ranges::sort(costs, {}, &Cost::milliseconds);
  return costs[costs.size() / 2];
}

std::string query_first_row(const fs::path& trace, const std::string& statement) {
  const std::string output = run_query(trace, statement).output;
  return output.substr(0, output.find('\n'));
}

fs::path make_repeated_trace(std::string_view name, uint64_t steps) {
  const auto write = [&] {
    return get_repeated_trace(name, steps).transform([](const fs::path& path) { std::cout << path.string(); });
  };
  return measure_in_child(write).output;
}

// Each statement's first column is the number of rows that it went through.
void report_scans(const fs::path& large, const fs::path& small) {
  for (const auto& [table, columns] : {std::pair{"steps", "sum(lanes)"},
                                       {"steps", "max(step), sum(lanes), max(line), max(opcode)"},
                                       {"accesses", "max(address)"},
                                       {"accesses", "max(address), max(value), max(thread_x), max(allocation)"}}) {
    const std::string all = format_text("select count(*), {} from {}", columns, table);
    const uint64_t launches = std::stoull(query_first_row(small, "select count(*) from launches"));
    const uint64_t rows = std::stoull(query_first_row(small, format_text("select count(*) from {}", table)));
    const Cost cost = run_query(large, format_text("{} where launch <= {}", all, kScannedRows * launches / rows));
    std::cout << format_text("{:8.1f} million rows/s {:5.0f} MB  {}\n",
                             std::stod(cost.output) / cost.milliseconds / 1e3, cost.megabytes, all);
  }
}

void report_lookups(const fs::path& trace) {
  const std::string launch = query_first_row(trace, "select max(launch) / 2 from launches");
  const std::string line =
      query_first_row(trace, "select line from accesses where access = 'write' and space = 'global' limit 1");
  const std::string address =
      query_first_row(trace, "select address from accesses where access = 'write' and space = 'global' limit 1");
  for (const std::string& statement : {
           format_text("select * from steps where step = {}", kSteps / 2),
           format_text("select * from accesses where step between {} and {}", kSteps / 2, (kSteps / 2) + 100),
           format_text("select count(*) from steps where launch = {} and block_x = 0 and warp = 1", launch),
           format_text("select count(*), max(value) from accesses where launch = {} and line = {}", launch, line),
           format_text("select * from accesses where launch = {} and address = {}", launch, address),

           std::string("select count(*) from accesses where address between 0x10000000 and 0x10001000"),
       }) {
    const Cost cost = measure_median(5, trace, statement);
    std::cout << format_text("{:8.1f} ms             {:5.0f} MB  {}\n", cost.milliseconds, cost.megabytes, statement);
  }
}

void report_memory(const fs::path& large, const fs::path& small) {
  const std::string statement = "select count(*), max(step) from steps";
  std::cout << format_text("Peak memory of `{}`: {:.0f} MB for {} steps, {:.0f} MB for {}\n", statement,
                           run_query(small, statement).megabytes, kSmallTraceSteps,
                           run_query(large, statement).megabytes, kSteps);
}

void report_trace(std::string_view name) {
  const fs::path large = make_repeated_trace(name, kSteps), small = make_repeated_trace(name, kSmallTraceSteps);
  std::cout << format_text("{}, repeated: {} MB, {} warps\n", name, fs::file_size(large) / 1'000'000,
                           query_first_row(large, "select count(*) from warps"));
  report_scans(large, small);
  report_lookups(large);
  report_memory(large, small);
  std::cout << '\n';
}

// Copies of the fixtures that hold a fault, in turn.
void report_many_traces() {
  std::vector<fs::path> crashes;
  for (const auto& entry : fs::directory_iterator(get_source_path("tests/traces")))
    if (entry.path().extension() == ".cdr" && query_first_row(entry.path(), "select count(*) from faults") != "0")
      crashes.push_back(entry.path());
  const TemporaryDirectory directory = value_or_throw(TemporaryDirectory::create());
  for (unsigned i = 0; i < kTraceCount; ++i)
    fs::copy_file(crashes.at(i % crashes.size()), directory.path() / format_text("{}.cdr", i));
  std::cout << format_text("{} copies of {} crashes\n", kTraceCount, crashes.size());
  for (const char* statement :
       {"select signature, count(distinct trace) from faults group by signature", "select * from faults"}) {
    const Cost cost = measure_median(3, directory.path(), statement);
    std::cout << format_text("{:8.1f} ms             {:5.0f} MB  {}\n", cost.milliseconds, cost.megabytes, statement);
  }
}

}  // namespace
}  // namespace cudarr::test

int main(int argc, char** argv) try {
  std::vector<std::string_view> names(argv + 1, argv + argc);
  if (names.empty()) names = {"ok_divergent_recursion", "ok_matmul_tiled"};  // Long warps, and very many short ones.
  std::ranges::for_each(names, cudarr::test::report_trace);
  cudarr::test::report_many_traces();
} catch (const std::exception& error) {
  std::cerr << "query_bench: " << error.what() << '\n';
  return 2;
}
