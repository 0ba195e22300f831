#include <dlfcn.h>
#include <unistd.h>

#include <iostream>

#include "cli/commands/installation.h"
#include "cli/subcommand.h"
#include "common/plural.h"
#include "common/text.h"
#include "replayer/trace.h"

#ifdef CUDARR_RECORDER
#include "recorder/launch_list/launch_profiler.h"
#include "recorder/record.h"
#include "sass/decode/disassembler.h"
#endif

namespace cudarr {
namespace {

#ifdef CUDARR_RECORDER

namespace fs = std::filesystem;
using CheckResult = Result<std::string>;

fs::path get_self_test_path() { return get_installed_file("cudarr_self_test"); }

CheckResult check_installation() {
  for (const fs::path& file : {get_agent_path(), get_self_test_path()})
    if (access(file.c_str(), R_OK) != 0)
      return fail("cannot read {}: {}. Install cudarr again.", file.string(), describe_errno());
  return "cudarr " CUDARR_VERSION;
}

CheckResult check_disassembler() {
  CUDARR_TRY(disassembler, Disassembler::find());
  CUDARR_TRY(output, run_program({disassembler.program(), "--version"}));
  if (output.status != 0)
    return fail("{} does not run: {}. Install it again.", disassembler.program().string(), output.err);
  return disassembler.program();
}

CheckResult check_gpu() {
  CUDARR_TRY(output, run_program({get_self_test_path()}));
  if (output.status == 0) return output.out;
  if (output.out.contains("libcuda"))
    return fail("{}. Install NVIDIA's driver, or start this container with --gpus all.", output.out);
  constexpr const char* kControl = "/dev/nvidiactl";
  if (access(kControl, R_OK | W_OK) != 0 && errno == EACCES)
    return fail("{}. You may not open {}: join the group that owns it.", output.out, kControl);
  return fail("{}. Check nvidia-smi and CUDA_VISIBLE_DEVICES.", output.out.empty() ? "the driver crashed" : output.out);
}

// The debugger API keeps its pipes there.
CheckResult check_directories() {
  CUDARR_TRY(directory, TemporaryDirectory::create());
  const fs::path temporary = directory.path().parent_path(), pipes = temporary / "cuda-dbg";
  if (access(pipes.c_str(), W_OK | X_OK) != 0 && errno != ENOENT)
    return fail("cannot write to {}: {}. Set TMPDIR to a directory of your own.", pipes.string(), describe_errno());
  return format_text("{} is writable", temporary.string());
}

Result<Trace> record_self_test(const fs::path& directory) {
  CUDARR_TRY(recording, record({.command = {get_self_test_path(), "trap"},
                                .program = "probe",
                                .output = directory / "probe.cdr",
                                .agent = get_agent_path(),
                                .version = CUDARR_VERSION,
                                .hang_after = 10}));
  if (recording.processes.empty())
    return fail("the agent was not loaded into the test program. Check that nothing strips LD_PRELOAD.");
  const RecordedProcess& process = recording.processes.front();
  if (!process.error.empty()) return fail("{}", process.error);
  CUDARR_TRY(trace, Trace::open(process.trace));
  if (process.ending == TerminationReason::kFault) return std::move(trace);
  return fail("the test kernel's trap was not caught. {}",
              trace.losses().empty() ? "Check whether cuda-gdb works here." : trace.losses().back().detail);
}

CheckResult check_history(const Trace& trace) {
  const uint64_t steps = trace.warps().empty() ? 0 : trace.step_count(WarpId(0));
  if (steps != 0) return format_text("recorded the {} that led to it", format_count(steps, "step"));
  return fail(
      "none was recorded, because {}. A warp that you select is single-stepped instead: record --launch N --block N",
      trace.kernels().empty() ? "no kernel was seen" : trace.kernels().front().untraced);
}

CheckResult check_cupti() {
  std::string library = find_cupti();
  if (void* handle = dlopen(library.c_str(), RTLD_LAZY); handle != nullptr) return library;
  return fail("{}. `cudarr launches` will show no durations. It comes with the CUDA toolkit: set CUDA_HOME.",
              dlerror());
}

Result<int> run() {
  bool all_passed = true;
  const auto print_result = [&all_passed](const char* name, const CheckResult& check_result, bool is_required = true) {
    const char* verdict = is_required ? "FAILED" : "note";
    std::cout << format_text("{:6}  {:12}  {}", check_result ? "ok" : verdict, name,
                             escape_unprintable(check_result ? *check_result : check_result.error().message))
              << std::endl;  // NOLINT(performance-avoid-endl): the next check may take a while.
    all_passed = all_passed && (check_result || !is_required);
    return check_result.has_value();
  };
  const bool installed = print_result("installation", check_installation());
  print_result("nvdisasm", check_disassembler());
  const bool has_directories = print_result("directories", check_directories());
  if (installed && print_result("GPU", check_gpu()) && has_directories) {
    CUDARR_TRY(directory, TemporaryDirectory::create());
    const auto trace = record_self_test(directory.path());
    if (print_result("debugger API", trace.transform([](auto&) { return std::string("caught a test kernel's trap"); })))
      print_result("history", check_history(*trace));
  }
  print_result("CUPTI", check_cupti(), false);
  std::cout << (all_passed ? "This machine can record.\n" : "replay, report and query need none of these.\n");
  return all_passed ? 0 : kExitFault;
}

#else

Result<int> run() { return fail_without_cuda(); }

#endif

}  // namespace

Subcommand make_doctor_command() {
  return {.name = "doctor", .help = "Check that this machine can record, and say what to do if not", .run = run};
}

}  // namespace cudarr
