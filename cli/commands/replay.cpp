// cudarr replay: the debugger, at a prompt or from a script.
#include "cli/commands/replay.h"

#include <iostream>

#include "cli/dap/adapter.h"
#include "cli/debugger/arguments.h"
#include "cli/debugger/commands.h"
#include "cli/subcommand.h"
#include "cli/trace_input.h"
#include "common/strings.h"
#include "common/text.h"

namespace cudarr {
namespace {

constexpr int kExitFailedCommand = 1;

struct ReplayOptions {
  struct Action {
    std::string text;
    bool is_file = false;
  };

  std::string trace;
  TraceInput input;
  bool batch = false;
  bool dap = false;
  std::vector<Action> actions;  // In the order given.
};

bool report_outcome(const Result<>& outcome) {
  if (outcome) return true;
  std::cout.flush();
  std::cerr << escape_unprintable(outcome.error().message, true) << '\n';
  return false;
}

// Returns whether all commands succeeded. Errors at a terminal do not count.
bool read_commands(Debugger& debugger) {
  Prompt prompt([&](std::string_view before_cursor) { return complete_command(debugger, before_cursor); });
  bool all_succeeded = true;
  while (!debugger.exit_status) {
    const PromptLine line = prompt.read(debugger.is_reading_command_list() ? ">" : "(cudarr) ");
    if (line.kind == PromptLine::Kind::kEnd) break;
    if (line.kind == PromptLine::Kind::kCancelled) {
      debugger.end_command_list();
      continue;
    }
    const bool repeats = prompt.interactive() && trim(line.text).empty();
    all_succeeded = (report_outcome(repeats ? debugger.repeat_last_command() : debugger.execute(line.text)) ||
                     prompt.interactive()) &&
                    all_succeeded;
  }
  return all_succeeded;
}

Result<int> run_replay(const ReplayOptions& options) {
  if (options.dap && (options.batch || !options.actions.empty()))
    return fail("--dap takes its commands from the editor, so it does not go with --batch, -ex or -x");
  if (options.dap) return dap::serve(options.trace, options.input).transform([] { return 0; });
  if (options.trace.empty()) return fail("TRACE is required: cudarr replay FILE.cdr");
  CUDARR_TRY(trace, options.input.open(options.trace));
  CUDARR_TRY(faults, find_faults(trace));
  Debugger debugger(trace, std::move(faults), std::cout, output_supports_color());
  CUDARR_CHECK(debugger.open());
  bool all_succeeded = true;
  for (const auto& [text, is_file] : options.actions)
    if (!debugger.exit_status)
      all_succeeded = report_outcome(is_file ? debugger.execute_file(text) : debugger.execute(text)) && all_succeeded;
  if (!options.batch) all_succeeded = read_commands(debugger) && all_succeeded;
  const int requested_status = debugger.exit_status.value_or(0);
  return requested_status != 0 || all_succeeded ? requested_status : kExitFailedCommand;
}

}  // namespace

void normalize_gdb_options(std::span<char*> arguments) {
  if (arguments.size() < 2 || std::string_view(arguments[1]) != "replay") return;
  for (char*& argument : arguments)
    for (const char* option : {"--ex", "--batch"})
      if (std::string_view(argument) == option + 1) argument = const_cast<char*>(option);
}

Subcommand make_replay_command() {
  const auto options = std::make_shared<ReplayOptions>();
  const auto add = [options](bool is_file) -> std::function<void(const std::string&)> {
    return [options, is_file](const std::string& text) { options->actions.push_back({text, is_file}); };
  };
  return {
      "replay",
      "Step through a recording, forwards and backwards, with gdb's commands",
      {
          {"TRACE", "FILE", "The recording, or a GPU core dump", &options->trace},
          options->input.make_source_option(),
          options->input.make_timeout_option(),
          {"--batch", "", "Leave after the commands below, with status 1 if one failed (or -batch)", &options->batch},
          {"--ex,--eval-command", "COMMAND", "Run a command (or -ex); all run in the order given", add(false)},
          {"-x,--command", "FILE", "Run the commands in a file", add(true)},
          {"--dap", "", "Speak the Debug Adapter Protocol with an editor, which may name TRACE", &options->dap},
      },
      false,
      [options] { return run_replay(*options); }};
}

}  // namespace cudarr
