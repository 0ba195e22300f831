#include "cli/debugger/debugger.h"

#include <ranges>

#include "analysis/host/data_loss.h"
#include "cli/debugger/arguments.h"
#include "cli/debugger/commands.h"
#include "cli/debugger/output.h"
#include "common/strings.h"
#include "common/text.h"

namespace cudarr {
namespace {

constexpr unsigned kMaxScriptDepth = 16;

std::vector<Fault> partition_by_has_position(std::vector<Fault> faults) {
  std::ranges::stable_partition(faults, [](const Fault& fault) { return fault.position.has_value(); });
  return faults;
}

std::vector<ThreadPosition> get_fault_positions(std::span<const Fault> faults) {
  std::vector<ThreadPosition> positions;
  for (const Fault& fault : faults)
    if (fault.position) positions.push_back({*fault.position, fault.lane.value_or(0)});
  return positions;
}

}  // namespace

Debugger::Debugger(const Trace& trace, std::vector<Fault> faults, std::ostream& out, bool use_color)
    : out(out),
      faults(partition_by_has_position(std::move(faults))),
      session(trace, get_fault_positions(this->faults), InterruptCatcher::interrupted),
      sql(trace),
      use_color_(use_color) {
  session.evaluator().set_history([this](std::string_view name) { return find_convenience_value(name); });
}

std::optional<Value> Debugger::find_convenience_value(std::string_view name) const {
  if (const auto found = convenience_variables.find(name); found != convenience_variables.end()) return found->second;
  const bool from_last = name == "$" || name.starts_with("$$");
  const Result<uint64_t> number = name == "$" ? 0 : name == "$$" ? 1 : parse_number(name.substr(from_last ? 2 : 1));
  if (!number) return std::nullopt;
  const uint64_t index = from_last ? value_history.size() - 1 - *number : *number - 1;
  return *number <= value_history.size() && index < value_history.size() ? std::optional(value_history[index])
                                                                         : std::nullopt;
}

std::string Debugger::colorize(Style style, std::string_view text) const {
  return use_color_ ? format_text("\x1b[{}m{}\x1b[m", static_cast<int>(style), escape_unprintable(text))
                    : escape_unprintable(text);
}

Result<> Debugger::open() {
  CUDARR_TRY(warnings, find_warnings(session.trace()));
  for (const Loss& warning : warnings) {
    const auto states_warning = [&](const Fault& fault) {
      const Loss* loss = fault.unknown_thread ? fault.unknown_thread->loss : nullptr;
      return loss != nullptr && loss->run == warning.run && loss->kind == warning.kind;
    };
    if (std::ranges::none_of(faults, states_warning)) print_line("{}", escape_unprintable(warning.detail));
  }
  if (const auto sources = session.trace().get_sources(); !sources)
    print_line("There is no source text: {}", escape_unprintable(sources.error().message));
  const size_t positioned_count = session.timeline().faults().size();
  if (positioned_count < faults.size()) show_fault_without_warp(*this, faults[positioned_count]);
  if (session.trace().warps().empty()) {
    print_line("This recording holds no warp, so there is nothing to step through. \"cudarr info\" says why.");
    return {};
  }
  return show_stop(*this, session.open());
}

Result<> Debugger::execute(std::string_view line) {
  if (line.contains('\0')) return fail("The command holds a NUL byte: is it UTF-16, or not text? Save it as UTF-8.");
  line = trim(line);
  if (line.empty() || line.starts_with('#')) return {};
  if (is_reading_command_list()) {
    append_to_command_list(line);
    return {};
  }
  pending_breakpoint.reset();
  CUDARR_CHECK(execute_command(line));
  // As in gdb, a breakpoint's commands end with the first that moves, and Enter still repeats what was typed.
  const std::string typed = repeat_command_;
  while (const auto breakpoint = std::exchange(pending_breakpoint, std::nullopt)) {
    const auto command_list = get_command_list(*breakpoint);
    const auto start = session.position();
    for (const std::string& command : std::vector(command_list.begin(), command_list.end())) {
      CUDARR_CHECK(session.timeline().check_interrupt());
      if (command != "silent") CUDARR_CHECK(execute_command(command));
      if (pending_breakpoint || exit_status || session.position() != start) break;
    }
  }
  repeat_command_ = typed;
  return {};
}

void Debugger::begin_command_list(std::vector<unsigned> breakpoints) {
  command_list_targets_ = std::move(breakpoints);
  for (const unsigned number : command_list_targets_) commands_.erase(number);
}

void Debugger::append_to_command_list(std::string_view line) {
  if (line == "end") end_command_list();
  for (const unsigned number : command_list_targets_) commands_[number].emplace_back(line);
}

std::span<const std::string> Debugger::get_command_list(unsigned breakpoint) const {
  const auto found = commands_.find(breakpoint);
  return found == commands_.end() ? std::span<const std::string>() : found->second;
}

Result<> Debugger::execute_command(std::string_view line) {
  repeat_command_.clear();
  if (traces_commands) print_line("+{}", escape_unprintable(line));
  CUDARR_TRY(call, find_command(line));
  if (call.command == nullptr) return show_help(*this, call.group);
  if (call.command->repeat != RepeatMode::kNever)
    repeat_command_ = call.command->repeat == RepeatMode::kWithArguments ? line : call.command->name;
  if (call.command->usage.empty() && !call.arguments.empty())
    return fail("\"{}\" takes no arguments.", call.command->name);
  const auto run = [&] { return call.command->run(*this, call.arguments); };
  // Each line of a file is a command of its own, which a later error does not roll back.
  return call.command->name == "source" ? run() : session.run_transaction(run);
}

Result<> Debugger::repeat_last_command() { return execute(std::string(repeat_command_)); }

Result<> Debugger::execute_file(const std::filesystem::path& path) {
  if (script_depth_ == kMaxScriptDepth) return fail("Files of commands read one another {} deep.", script_depth_);
  CUDARR_TRY(text, read_script(path));
  ++script_depth_;
  Result<> outcome;
  for (const auto [index, line] : text | std::views::split('\n') | std::views::enumerate) {
    outcome = session.timeline().check_interrupt().and_then([&] { return execute(std::string_view(line)); });
    if (!outcome) outcome = fail("{}:{}: {}", path.string(), index + 1, outcome.error().message);
    if (!outcome || exit_status) break;
  }
  if (outcome && is_reading_command_list()) outcome = fail("{}: \"commands\" lacks its \"end\".", path.string());
  end_command_list();
  --script_depth_;
  return outcome;
}

}  // namespace cudarr
