#include <CLI/CLI.hpp>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <iostream>

#include "cli/manual.h"
#include "cli/subcommand.h"
#include "common/system.h"
#include "common/text.h"

namespace cudarr {
namespace {

CLI::Option* declare_option(CLI::App& app, const Option& option, bool* flag) {
  return app.add_flag(option.names, *flag, option.help);
}

CLI::Option* declare_option(CLI::App& app, const Option& option,
                            const std::function<void(const std::string&)>& callback) {
  return app.add_option_function(option.names, callback, option.help)->trigger_on_parse();
}

CLI::Option* declare_option(CLI::App& app, const Option& option, std::vector<std::string>* list) {
  CLI::Option* declared = app.add_option(option.names, *list, option.help);
  return declared->allow_extra_args(declared->get_positional());
}

template <class T>
CLI::Option* declare_option(CLI::App& app, const Option& option, T* value) {
  return app.add_option(option.names, *value, option.help);
}

// A write past `ulimit -f` then fails like any other. Unlike SIG_IGN, a handler is not inherited by the recorded
// program.
void catch_file_size_signal() {
  if (std::signal(SIGXFSZ, [](int) {}) == SIG_IGN) std::signal(SIGXFSZ, SIG_IGN);
}

int run_subcommand(int argc, char** argv) {
  const std::vector<Subcommand> commands = {make_record_command(), make_launches_command(), make_replay_command(),
                                            make_report_command(), make_query_command(),    make_info_command(),
                                            make_pack_command(),   make_doctor_command()};
  CLI::App app("A record-and-replay debugger for CUDA.", "cudarr");
  app.set_version_flag("--version", "cudarr " CUDARR_VERSION);
  const auto generate = [&](const std::string& kind) {
    std::cout << (kind == "man"    ? generate_man_page
                  : kind == "bash" ? generate_bash_completion
                                   : generate_zsh_completion)(commands);
    throw CLI::Success();
  };
  app.add_option_function<std::string>("--generate", generate, "Print the man page, or a shell's completion script")
      ->check(CLI::IsMember({"man", "bash", "zsh"}))
      ->trigger_on_parse();
  app.require_subcommand(1);
  for (const Subcommand& command : commands) {
    CLI::App& parser = *app.add_subcommand(command.name, command.help);
    parser.positionals_at_end(command.wraps_program);
    for (const Option& option : command.options)
      std::visit([&](const auto& target) { return declare_option(parser, option, target); }, option.target)
          ->type_name(option.value_name)
          ->required(option.required);
  }

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kExitUsage;
  }
  const auto status = std::ranges::find(commands, app.get_subcommands().front()->get_name(), &Subcommand::name)->run();
  if (status) return *status;
  std::cerr << "cudarr: " << escape_unprintable(status.error().message, true) << '\n';
  return kExitUsage;
}

}  // namespace

int run_command_line(int argc, char** argv) {
  catch_file_size_signal();
  const int status = run_subcommand(argc, argv);
  errno = 0;  // It stays 0 if the write that failed was an earlier one.
  if (std::cout.flush() && std::ferror(stdout) == 0) return status;
  std::cerr << format_text("cudarr: cannot write to standard output{}\n", errno == 0 ? "" : ": " + describe_errno());
  return kExitUsage;
}

}  // namespace cudarr
