// A subcommand declares its options here, so that only one file has to compile CLI11.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "common/result.h"

namespace cudarr {

inline constexpr int kExitFault = 1;
inline constexpr int kExitUsage = 2;        // Also for a trace that cannot be read.
inline constexpr int kExitSignalled = 128;  // Plus the signal that ended a program.

struct Option {
  std::string names;  // As CLI11 spells them: "-o,--output", or "TRACE" for a positional argument.
  std::string value_name;
  std::string help;
  // A list takes one value each time its option is given, or all the remaining positional arguments.
  std::variant<bool*, std::string*, std::optional<std::string>*, std::optional<uint64_t>*, std::optional<double>*,
               std::vector<std::string>*, std::function<void(const std::string&)>>
      target;
  bool required = false;
};

struct Subcommand {
  std::string name;
  std::string help;
  std::vector<Option> options;       // Their targets point into state that `run` owns.
  bool wraps_program = false;        // Everything from the first positional argument on is positional.
  std::function<Result<int>()> run;  // Returns the exit status. An error is printed, and the status is kExitUsage.
};

Subcommand make_record_command();
Subcommand make_launches_command();
Subcommand make_doctor_command();
Subcommand make_replay_command();
Subcommand make_report_command();
Subcommand make_query_command();
Subcommand make_info_command();
Subcommand make_pack_command();

int run_command_line(int argc, char** argv);

}  // namespace cudarr
