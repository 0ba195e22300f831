#include "tests/gpu/harness.h"

#include <algorithm>
#include <atomic>
#include <future>

namespace cudarr::test {
namespace {

namespace fs = std::filesystem;

std::string get_skip_reason() {
  const auto gpus = run_program({"nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"});
  if (!gpus || gpus->status != 0) return "there is no NVIDIA GPU: nvidia-smi is missing or finds none";
  if (!gpus->out.starts_with("9.0")) return "these tests need compute capability 9.0, and this GPU has " + gpus->out;
  return run_program({"nvcc", "--version"}) ? "" : "nvcc is not on the path";
}

}  // namespace

void OnGpu::SetUp() {
  static const std::string reason = get_skip_reason();
  if (!reason.empty()) GTEST_SKIP() << reason;
}

void OnGpu::TearDown() {
  if (HasFailure()) std::cout << transcript_ << std::flush;
}

std::chrono::seconds OnGpu::get_timeout() const {
  const char* timeout_scale = std::getenv("CUDARR_TIMEOUT_SCALE");
  return std::chrono::ceil<std::chrono::seconds>(timeout_ * (timeout_scale != nullptr ? std::stod(timeout_scale) : 1));
}

ProcessResult OnGpu::finish(ChildProcess& child) {
  ProcessResult outcome = child.finish();
  transcript_ += outcome.transcript();
  if (outcome.timed_out) throw std::runtime_error("a command timed out, or left a process behind");
  return outcome;
}

ProcessResult OnGpu::run(const Words& command, std::string_view input) {
  ChildProcess child(command, get_timeout(), input);
  return finish(child);
}

Words OnGpu::make_record_command(const Words& options, const Words& command, std::string& trace) {
  const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
  std::string name = format_text("{}.{}.{}.cdr", test.test_suite_name(), test.name(), ++trace_count_);
  std::ranges::replace(name, '/', '.');
  fs::create_directories(get_executable_build_path("gpu/traces"));
  trace = get_executable_build_path("gpu/traces") / name;
  fs::remove(trace);
  const char* chosen = std::getenv("CUDARR");
  return Words{chosen != nullptr ? chosen : get_executable_build_path("bin/cudarr"), "record", "-o", trace} + options +
         command;
}

Recorded OnGpu::record(const Words& options, const Words& command, std::string_view input) {
  std::string trace;
  return {run(make_record_command(options, command, trace), input), trace};
}

Recorded OnGpu::record_correct(const Words& options, const Words& command) {
  Recorded recorded = record(options, command);
  EXPECT_EQ(recorded.status, 0);
  EXPECT_NE(recorded.out, "");
  return recorded;
}

Recorded OnGpu::record_like_native(const Words& options, const Words& command) {
  const ProcessResult native = run(command);
  EXPECT_EQ(native.status, 0) << "the program fails without cudarr";
  Recorded recorded = record_correct(options, command);
  EXPECT_TRUE(recorded.out == native.out);
  return recorded;
}

void OnGpu::expect_every_kernel_traced(const Recorded& recorded) {
  EXPECT_NE(recorded.sql("select count(*) from kernels"), "0");
  EXPECT_EQ(recorded.sql("select kernel, untraced from kernels where untraced is not null limit 5"), "");
  EXPECT_EQ(recorded.sql("select kernel from kernels except select kernel from warps where steps > 0 limit 5"), "");
  EXPECT_FALSE(recorded.has_loss("undecoded_instructions"));
}

void OnGpu::expect_no_false_positive(const Recorded& recorded) {
  EXPECT_EQ(recorded.sql("select kind, kernel, line from faults limit 1"), "");
  EXPECT_FALSE(recorded.has_loss("launches_unchecked"));
}

void OnGpu::expect_full_histories(const Recorded& recorded) {
  EXPECT_EQ(recorded.sql("select w.kernel, w.launch, w.block_x, w.warp, from_entry, steps, assembly from warps w "
                         "left join steps s on s.step = last_step "
                         "where not from_entry or opcode is not 'EXIT' limit 5"),
            "");
  EXPECT_FALSE(recorded.has_loss("steps_not_kept"));
}

void OnGpu::expect_trusted_history(const Recorded& recorded) {
  EXPECT_EQ(
      recorded.sql("select * from stats where name in ('registers_mismatched', 'history_lost', 'untraced_kernel', "
                   "'cut_short')"),
      "");
  EXPECT_EQ(recorded.sql("select steps > 0 from (select * from faults limit 1) join warps using (warp_id)"), "1");
}

// Compiles in parallel for the other tests, which would compile one program at a time.
using Programs = OnGpu;

TEST_F(Programs, AllCompile) {
  std::atomic<size_t> next = 0;
  std::vector<std::future<void>> workers(std::max(std::thread::hardware_concurrency(), 1U));
  for (auto& worker : workers)
    worker = std::async(std::launch::async, [&] {
      for (size_t i = next++; i < Program::all().size(); i = next++)
        EXPECT_TRUE(fs::exists(Program::all()[i].binary()));
    });
  for (auto& worker : workers) worker.get();
}

}  // namespace cudarr::test
