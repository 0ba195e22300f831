// The debugger at the prompt: a Session, and the state that gdb's commands share.
#pragma once

#include <filesystem>
#include <ostream>

#include "analysis/fault/faults.h"
#include "cli/sql_shell/sql_shell.h"
#include "replayer/session/session.h"

namespace cudarr {

// gdb's colours, as SGR parameters.
enum class Style : uint8_t { kNote = 2, kFault = 31, kFile = 32, kFunction = 33, kAddress = 34, kVariable = 36 };

struct Display {
  std::string format;  // The letters after the slash.
  Expression expression;
};

// The state of `list`. A bare line number refers to `file`.
struct ListState {
  std::string file;
  uint32_t first = 0, next = 0;  // The half-open range of lines that it last showed.
  uint32_t center_line = 0;      // If not 0, it shows the lines around this one instead.
};

// The next address and the format of `x`.
struct ExamineState {
  std::optional<MemoryExtent> next;
  uint64_t count = 1;
  char letter = 'x';
  unsigned unit_size = 4;
};

// The recorder has a Debugger too, and both are linked into one program.
inline namespace replay_view {

class Debugger {
 public:
  // The trace must outlive it.
  Debugger(const Trace& trace, std::vector<Fault> faults, std::ostream& out, bool use_color);

  Result<> open();  // Goes to the fault, or to the first step, and shows it.
  Result<> execute(std::string_view line);
  Result<> execute_file(const std::filesystem::path& path);  // Stops at the first error.
  Result<> repeat_last_command();                            // Handles an empty input line.

  // The lines up to "end" are stored as the command list of `breakpoints`, and not run.
  void begin_command_list(std::vector<unsigned> breakpoints);
  bool is_reading_command_list() const { return !command_list_targets_.empty(); }
  void end_command_list() { command_list_targets_.clear(); }
  std::span<const std::string> get_command_list(unsigned breakpoint) const;

  template <class... Args>
  void print_line(std::format_string<Args...> text, Args&&... args) {
    out << format_text(text, std::forward<Args>(args)...) << '\n';
  }
  std::string colorize(Style style, std::string_view text) const;  // Also makes the text safe for a terminal.

  std::ostream& out;
  std::vector<Fault> faults;  // First the faults of Timeline::faults(), in its order; then those without a warp.
  Session session;
  SqlConsole sql;

  std::vector<Value> value_history;  // $1 and on.
  std::map<std::string, Value, std::less<>> convenience_variables;
  std::map<unsigned, Display> displays;
  unsigned last_display_number = 0;
  std::vector<ThreadPosition> links;  // The positions of the numbered links of the latest `why`.
  ListState list_state;
  ExamineState examine_state;
  std::optional<ThreadPosition> announced_position;  // The last position shown, for detecting a change of focus.
  std::optional<StopEvent> last_stop;                // Why the last move ended, for an editor.
  std::optional<unsigned> pending_breakpoint;        // A breakpoint that was hit, and whose commands have not yet run.
  bool is_reverse_direction = false;                 // set exec-direction reverse
  bool traces_commands = false;                      // set trace-commands on
  bool warned_of_no_line_info = false;
  std::optional<int> exit_status;  // Set by `quit`.

 private:
  std::optional<Value> find_convenience_value(std::string_view name) const;
  Result<> execute_command(std::string_view line);
  void append_to_command_list(std::string_view line);

  std::map<unsigned, std::vector<std::string>> commands_;  // By breakpoint.
  std::vector<unsigned> command_list_targets_;
  bool use_color_;
  std::string repeat_command_;
  unsigned script_depth_ = 0;
};

}  // namespace replay_view
}  // namespace cudarr
