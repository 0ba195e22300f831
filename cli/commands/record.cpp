#include <unistd.h>

#include <chrono>
#include <iostream>
#include <memory>

#include "analysis/fault/faults.h"
#include "cli/commands/installation.h"
#include "cli/subcommand.h"
#include "common/strings.h"
#include "common/text.h"
#include "report/text_report.h"
#include "report/verdict_text.h"

#ifdef CUDARR_RECORDER
#include "cli/commands/follow.h"
#include "recorder/record.h"
#endif

namespace cudarr {
namespace {

struct RecordArguments {
  std::vector<std::string> command, kernels, launches, blocks, warps, checks;
  std::optional<std::string> output, engine, max_size, from, watch;
  std::optional<uint64_t> history, steps, reruns;
  std::optional<double> hang_after;
  bool follow = false;
};

#ifdef CUDARR_RECORDER

namespace fs = std::filesystem;

constexpr uint64_t kDefaultReruns = 8;

// For an interpreter or a launcher such as torchrun, the script's.
fs::path get_program_name(const std::vector<std::string>& command) {
  fs::path program = fs::path(command.front()).filename();
  constexpr std::array kRunners = {"python", "torchrun", "accelerate", "deepspeed", "mpirun", "mpiexec", "srun", "uv"};
  if (std::ranges::none_of(kRunners, [&](const char* name) { return program.string().starts_with(name); }))
    return program;
  const auto script = std::ranges::find_if(command, [](const std::string& word) { return word.ends_with(".py"); });
  return script == command.end() ? program : fs::path(*script).filename();
}

Result<LineBound> parse_line_bound(const std::string& text) {
  const size_t colon = text.rfind(':');
  LineBound line{colon == std::string::npos ? "" : fs::path(text.substr(0, colon)).lexically_normal().string()};
  line.line = parse_integer<uint32_t>(std::string_view(text).substr(colon + 1)).value_or(0);
  if (line.line == 0) return fail("--from takes FILE:LINE, and not \"{}\"", text);
  return line;
}

void show_progress(const StepProgress& progress) {
  if (progress.steps % 10 != 0 || progress.seconds <= 0) return;
  const double rate = static_cast<double>(progress.steps) / progress.seconds;
  std::string estimate;
  if (progress.expected && *progress.expected > progress.steps && rate > 0)
    estimate = format_text(", about {:.0f} s to go", static_cast<double>(*progress.expected - progress.steps) / rate);
  std::cerr << format_text("cudarr: {} steps, {:.0f} a second{}\x1b[K\r", progress.steps, rate, estimate);
}

Result<> choose_engine(const RecordArguments& arguments, RecordOptions& options) {
  if (arguments.engine && arguments.engine != "inline" && arguments.engine != "step")
    return fail("--engine takes inline or step, and not \"{}\"", *arguments.engine);
  if (arguments.engine) options.engine = arguments.engine == "step" ? Engine::kStep : Engine::kInline;
  if (!arguments.from && !arguments.steps) return {};
  if (options.engine == Engine::kInline) return fail("--from and --steps are for the step engine, not --engine inline");
  if (static_cast<int64_t>(arguments.steps.value_or(1)) < 1) return fail("--steps must be at least 1");
  options.engine = Engine::kStep;
  options.steps = arguments.steps;
  if (arguments.from) {
    CUDARR_TRY(line, parse_line_bound(*arguments.from));
    options.from = line;
    options.selection.append_option("--from", *arguments.from);
  }
  if (arguments.steps) options.selection.append_option("--steps", std::to_string(*arguments.steps));
  return {};
}

Result<> choose_probes(const RecordArguments& arguments, RecordOptions& options) {
  for (const std::string& names : arguments.checks) CUDARR_CHECK(options.checks.add(names));
  if (arguments.watch) {
    if (!options.selection.empty()) return fail("--watch chooses the warps to keep, so it goes with no selection");
    CUDARR_TRY(watched_range, WatchedRange::parse(*arguments.watch));
    options.watch = watched_range;
  }
  if (options.engine == Engine::kStep && (options.has_probes() || arguments.follow))
    return fail("--check, --watch and --follow need the inline engine");
  if (arguments.reruns && !arguments.follow) return fail("--reruns limits --follow, which was not given");
  if (static_cast<int64_t>(arguments.reruns.value_or(1)) < 1) return fail("--reruns must be at least 1");
  return {};
}

Result<RecordOptions> make_record_options(const RecordArguments& arguments) {
  const fs::path program = get_program_name(arguments.command);
  RecordOptions options{.command = arguments.command, .program = program, .version = CUDARR_VERSION};
  options.output = arguments.output.value_or(program.stem().string() + ".cdr");
  options.replace_output = arguments.output.has_value();
  options.agent = get_agent_path();

  CUDARR_TRY(selection, Selection::parse(arguments.kernels, arguments.launches, arguments.blocks, arguments.warps));
  options.selection = std::move(selection);
  CUDARR_CHECK(choose_engine(arguments, options));
  CUDARR_CHECK(choose_probes(arguments, options));

  if (arguments.history && (*arguments.history == 0 || *arguments.history > RecordOptions::kMaxHistory))
    return fail("--history takes 1 to {} steps. To keep a warp from its entry, select it with --launch and --block.",
                RecordOptions::kMaxHistory);
  options.history = arguments.history.value_or(options.history);
  if (arguments.max_size) {
    CUDARR_TRY(size, parse_size(*arguments.max_size));
    options.max_size = size;
  }
  if (arguments.hang_after && !(*arguments.hang_after > 0))
    return fail("--hang-after takes a number of seconds above 0");
  options.hang_after = arguments.hang_after;
  if (isatty(STDERR_FILENO) != 0) options.on_progress = show_progress;
  return options;
}

// For a fault whose warp has no history.
Result<std::string> format_history_hint(const Trace& trace, std::span<const Fault> faults,
                                        const RecordOptions& options) {
  if (faults.empty() || !faults.front().position || !faults.front().launch) return "";
  const WarpId id = faults.front().position->warp;
  const Warp& warp = trace.warp(id);
  CUDARR_TRY(code, trace.get_code(warp.code));
  if (trace.step_count(id) > 0 || (*code)[code->entry].text.empty()) return "";
  std::string command = format_text("cudarr record{} --launch {} --block {} --warp {}",
                                    options.engine == Engine::kStep ? " --engine step" : "", warp.launch->value,
                                    warp.grid_size.to_linear_index(warp.block), warp.index);
  if (const Kernel& kernel = trace.kernel(warp.kernel); !kernel.untraced.empty())
    command += " --kernel " + quote_shell_word(kernel.symbol);
  for (const std::string& word : options.command) command += " " + quote_shell_word(word);
  return format_text("  To record that warp: {}\n", escape_unprintable(command));
}

std::string format_process_name(const RecordedProcess& process) {
  return process.rank ? format_text("rank {}", *process.rank) : format_text("process {}", process.process);
}

// Among several processes, only the one that ended the job is reported in full, and any that fails a check which looks
// at the trace once the program has ended. Returns whether this one fails such a check.
Result<bool> print_report(const RecordOptions& options, const Recording& job, const RecordedProcess& process,
                          bool in_full) {
  const bool is_single_process = job.processes.size() == 1;
  CUDARR_TRY(trace, Trace::open(process.trace));
  const bool checked = options.checks.races || options.checks.uninit;
  CUDARR_TRY(found, search_for_faults(trace));
  const bool has_violation = checked && !found.faults.empty();
  const std::string name = escape_unprintable(process.trace);
  const std::string written_message = format_text("Wrote {} ({}).", name, format_size(trace.file_size()));
  if (!in_full && !has_violation) {
    // A process that ended by itself is taken to be clean, unless this line says otherwise.
    const Run& run = trace.runs().front();
    const Verdict verdict = find_verdict(trace, found, RunId());
    const bool has_caveat =
        verdict.kind == VerdictKind::kFaultMayBeMissed || verdict.kind == VerdictKind::kChecksIncomplete ||
        (process.ending == TerminationReason::kFault && run.termination_reason != TerminationReason::kFault);
    std::cerr << format_text("cudarr: {} {}{}. {}\n", format_process_name(process), describe_ending(run),
                             has_caveat ? ": " + escape_unprintable(describe_verdict(verdict, found, RunId())) : "",
                             written_message);
    return false;
  }
  CUDARR_TRY(report, format_search_result(trace, found));
  CUDARR_TRY(hint, format_history_hint(trace, found.faults, options));
  if (!is_single_process && !process.rank)
    std::cerr << format_text("cudarr: {}:\n", format_process_name(process));  // A report names its rank.
  std::cerr << report << hint;
  if (job.ending == TerminationReason::kExited && job.exit->status != trace.runs().front().status)
    std::cerr << format_text("  That is the process which used the GPU. The command itself exited with status {}.\n",
                             job.exit->status);
  std::cerr << "  " << written_message;
  if (!trace.warps().empty()) std::cerr << " Step through it: cudarr replay " << quote_shell_word(name);
  std::cerr << '\n';
  return has_violation;
}

Result<int> run(const RecordArguments& arguments) {
  CUDARR_TRY(options, make_record_options(arguments));
  const auto start_time = std::chrono::steady_clock::now();
  CUDARR_TRY(recording, record(options));
  if (options.on_progress) std::cerr << "\x1b[K";
  const auto& processes = recording.processes;
  const bool stopped =
      recording.ending != TerminationReason::kExited && recording.ending != TerminationReason::kSignalled;
  const auto cause =
      stopped ? std::ranges::find(processes, recording.ending, &RecordedProcess::ending) : processes.end();
  const bool is_single_process = processes.size() == 1;
  for (const RecordedProcess& process : processes)
    if (const auto finished = process.error.empty() ? finish_trace(process.trace) : Result<>(); !finished)
      std::cerr << format_text("cudarr: {} is complete, but searches in it will be slower: {}\n",
                               escape_unprintable(process.trace), escape_unprintable(finished.error().message));
  if (const auto followed = is_single_process ? processes.begin() : cause;
      arguments.follow && followed != processes.end() && followed->error.empty()) {
    // A rerun's timeout is the time after which the user interrupted the first run.
    if (recording.ending == TerminationReason::kInterrupted && !options.hang_after)
      options.hang_after = std::chrono::duration<double>(std::chrono::steady_clock::now() - start_time).count();
    follow_fault(options, *followed, arguments.reruns.value_or(kDefaultReruns));
  }
  bool has_violation = false;
  for (auto process = processes.begin(); process != processes.end(); ++process) {
    if (!process->error.empty() || process == cause) continue;
    CUDARR_TRY(process_has_violation, print_report(options, recording, *process, is_single_process));
    has_violation |= process_has_violation;
  }
  if (cause != processes.end() && cause->error.empty()) CUDARR_CHECK(print_report(options, recording, *cause, true));
  for (const RecordedProcess& process : processes)
    if (!process.error.empty())
      return fail("{}{}{}", is_single_process ? "" : format_process_name(process) + ": ",
                  process.ending == TerminationReason::kFault ? "the GPU faulted, but there is no report: " : "",
                  process.error);
  if (processes.empty())
    std::cerr << format_text("cudarr: {} never used a GPU, so no trace was written.\n",
                             escape_unprintable(options.program));

  if (!recording.exit || recording.ending == TerminationReason::kFault || has_violation) return kExitFault;
  return recording.exit->status + (recording.exit->signalled ? kExitSignalled : 0);
}

#else

Result<int> run(const RecordArguments& /*arguments*/) { return fail_without_cuda(); }

#endif

}  // namespace

Subcommand make_record_command() {
  const auto arguments = std::make_shared<RecordArguments>();
  return {
      .name = "record",
      .help = "Run a program, record what its warps execute, and report a fault",
      .options =
          {
              {"-o,--output", "FILE", "The trace to write (default: after the program, under a name that is not taken)",
               &arguments->output},
              {"--hang-after", "SECONDS", "Stop and report when a launch has run this long", &arguments->hang_after},
              {"--check", "LIST", "Stop at mistakes that do not fault: all, or some of bounds,nan,uninit,races",
               &arguments->checks},
              {"--follow", "", "Run the program again until a bad value's origin is recorded", &arguments->follow},
              {"--reruns", "N", "Let --follow run the program again this often (default: 8)", &arguments->reruns},
              {"--watch", "ALLOCATION+OFFSET:BYTES", "Keep the last warps that write these bytes", &arguments->watch},
              {"--kernel", "PATTERN", "Record these kernels in full: names or shell patterns", &arguments->kernels},
              {"--launch", "LIST", "Record these launches in full, counted from 1: 3 or 1,4-6 or 10-",
               &arguments->launches},
              {"--block", "LIST", "Record these blocks in full: numbers and ranges, or '(3,1,0)'", &arguments->blocks},
              {"--warp", "LIST", "Record these warps of each block in full, counted from 0", &arguments->warps},
              {"--history", "N", "About how many steps each warp's ring holds (default: 256)", &arguments->history},
              {"--max-size", "SIZE",
               "Limit the steps of warps that are recorded in full (default: 4M; none for a selection)",
               &arguments->max_size},
              {"--engine", "inline|step", "How to record (default: inline wherever it can)", &arguments->engine},
              {"--from", "FILE:LINE", "Step engine: start at this line", &arguments->from},
              {"--steps", "N", "Step engine: stop stepping after this many steps", &arguments->steps},
              {"APP", "", "The program and its arguments", &arguments->command, true},
          },
      .wraps_program = true,
      .run = [arguments] { return run(*arguments); },
  };
}

}  // namespace cudarr
