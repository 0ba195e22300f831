// The table of commands. Running, abbreviating, help and completion all read it.
#pragma once

#include "cli/debugger/debugger.h"

namespace cudarr {

enum class RepeatMode : uint8_t { kNever, kWithArguments, kWithoutArguments };  // What Enter does after the command.
enum class CompletionKind : uint8_t { kNothing, kExpression, kLocation, kCommand, kCoordinate, kSql };

struct Command {
  std::string_view name;     // One word, or several: "info cuda warps".
  std::string_view aliases;  // Other forms of the last word, between spaces. Any unambiguous prefix works too.
  std::string_view usage;    // Of the arguments; empty if it takes none.
  std::string_view help;     // Lists show only the first line.
  Result<> (*run)(Debugger& debugger, std::string_view arguments);
  RepeatMode repeat = RepeatMode::kNever;
  CompletionKind completion_kind = CompletionKind::kNothing;
};

std::vector<Command> get_move_commands();
std::vector<Command> get_stop_commands();
std::vector<Command> get_focus_commands();
std::vector<Command> get_data_commands();
std::vector<Command> get_why_commands();
std::vector<Command> get_stack_commands();
std::vector<Command> get_source_commands();
std::vector<Command> get_other_commands();

struct HelpTopic {
  std::string_view name, title;
  std::vector<Command> commands;
};

std::span<const HelpTopic> get_topics();

struct CommandCall {
  const Command* command = nullptr;  // Null if the line names only a group of commands, such as "info".
  std::string group;
  std::string_view arguments;
};

Result<CommandCall> find_command(std::string_view line);

Result<> show_help(Debugger& debugger, std::string_view subject);
Completion complete_command(Debugger& debugger, std::string_view before_cursor);

}  // namespace cudarr
