// Runs `cudarr replay` on a fixture, as a script would.
#pragma once

#include <gtest/gtest.h>

#include <ranges>

#include "common/system.h"
#include "tests/support/paths.h"

namespace cudarr::test {

inline ProgramOutput run_replay(std::string_view name, std::vector<std::string> arguments,
                                std::string_view input = {}) {
  arguments.insert(arguments.begin(), {get_build_path("bin/cudarr"), "replay", get_fixture_path(name)});
  const auto output = run_program(arguments, input);
  EXPECT_TRUE(output) << output.error().message;
  return output.value_or(ProgramOutput{.status = -1});
}

// What a command printed, in a transcript made with `set trace-commands on`.
struct Reply {
  std::string command, text;
};

inline std::vector<Reply> split_replies(std::string_view transcript) {
  constexpr std::string_view kGdbPrompt = "(cuda-gdb) ";
  std::vector<Reply> replies(1);
  for (const auto part : transcript | std::views::split('\n')) {
    std::string_view line(part);
    while (line.starts_with(kGdbPrompt)) line.remove_prefix(kGdbPrompt.size());
    if (line.starts_with('+'))
      replies.push_back({std::string(line.substr(1))});
    else if (!line.empty())
      replies.back().text += std::string(line) + '\n';
  }
  return replies;
}

// What replay printed on opening, and then for each command, without empty lines. All commands must work.
inline std::vector<std::string> replay(std::string_view name, const std::vector<std::string>& commands) {
  std::vector<std::string> arguments = {"--batch", "-ex", "set trace-commands on"};
  for (const std::string& command : commands) arguments.insert(arguments.end(), {"-ex", command});
  const ProgramOutput output = run_replay(name, arguments);
  EXPECT_EQ(output.status, 0) << output.err << output.out;
  std::vector<std::string> texts;
  for (const Reply& reply : split_replies(output.out)) texts.push_back(reply.text);
  texts.resize(commands.size() + 1);
  return texts;
}

}  // namespace cudarr::test
