// Gives cudarr the commands of tests/gpu/gdb/*.txt, which are transcripts of the real cuda-gdb, and compares the lines,
// frames and values. docs/replay.md explains which differences are ignored here.
#include <gtest/gtest.h>

#include <map>
#include <regex>

#include "tests/support/must.h"
#include "tests/support/replay.h"

namespace cudarr {
namespace {

using test::Reply;

// Where cuda-gdb fails, and the output that follows from the source.
const std::map<std::string, std::string> kExpectedWhereGdbFails = {
    {"print colour", "$ = Colour::Green"},         // It prints the mangled name.
    {"print last.value", "$ = 2"},                 // It cannot access the memory.
    {"print tables::primes", "$ = {2, 3, 5, 7}"},  // It does not find the name.
};

// The source lines, frames, values and types of a reply, without what differs from run to run or is only formatting.
std::vector<std::string> extract_comparable_lines(std::string text) {
  static const std::vector<std::pair<std::regex, const char*>> respellings = {
      {std::regex(R"(0x[0-9a-f]{12,})"), "ADDRESS"},
      {std::regex(R"(\$\d+ =)"), "$$ ="},
      {std::regex(R"(<<<[^>]*>>>| <(local|shared)>|CUDA thread hit )"), ""},
      {std::regex(R"( @(register|parameter)(?=[)\n])|@(generic|local|shared|register|parameter) )"), ""},
      {std::regex(R"((reakpoint \d+)\.\d+,)"), "$1,"},
  };
  static const std::regex fact(R"(^(\d+\t|ADDRESS|0x|#|    |\}|Value returned))"
                               "|"
                               R"(^\S+ = |\) at \S+:\d+$)");
  for (const auto& [pattern, replacement] : respellings) text = std::regex_replace(text, pattern, replacement);
  std::vector<std::string> found;
  for (const auto part : text | std::views::split('\n'))
    if (const std::string line(part.begin(), part.end()); std::regex_search(line, fact)) found.push_back(line);
  return found;
}

// Of a dead variable, cuda-gdb shows either nothing or what is still in its register.
bool replies_match(const std::string& actual, const std::string& expected) {
  static const std::regex dead(R"((<optimized out>) \(last known: (.*)\))");
  return expected == std::regex_replace(actual, dead, "$1") || expected == std::regex_replace(actual, dead, "$2");
}

// Up to where cuda-gdb lost the kernel, was cut off, or quit.
std::vector<Reply> parse_usable_replies(const std::string& transcript) {
  std::vector<Reply> replies = test::split_replies(transcript);
  replies.erase(replies.begin());
  if (!replies.empty()) replies.pop_back();
  const auto lost = [](const Reply& reply) { return reply.text.starts_with("[Switching to Thread"); };
  replies.erase(std::ranges::find_if(replies, lost), replies.end());
  return replies;
}

class CudaGdb : public testing::TestWithParam<std::string> {};

TEST_P(CudaGdb, ShowsTheSameLinesAndValues) {
  const std::filesystem::path directory = test::get_source_path("tests/gpu/gdb");
  size_t compared = 0;
  for (const auto& entry : std::filesystem::directory_iterator(directory)) {
    const std::filesystem::path& path = entry.path();
    if (path.extension() != ".txt" || !path.filename().string().starts_with(GetParam())) continue;
    const std::vector<Reply> theirs = parse_usable_replies(test::value_or_throw(read_file(path)));
    std::vector<std::string> commands;
    commands.reserve(theirs.size());
    for (const Reply& reply : theirs) commands.push_back(reply.command);
    const std::vector<std::string> actual = test::replay(GetParam(), commands);
    for (size_t i = 0; i < theirs.size(); ++i) {
      const auto better = kExpectedWhereGdbFails.find(commands[i]);
      const auto expected = better == kExpectedWhereGdbFails.end() ? extract_comparable_lines(theirs[i].text)
                                                                   : std::vector{better->second};
      EXPECT_TRUE(std::ranges::equal(extract_comparable_lines(actual[i + 1]), expected, replies_match))
          << path.filename() << ", command " << i + 1 << ": " << commands[i] << "\ncuda-gdb:\n"
          << theirs[i].text << "cudarr:\n"
          << actual[i + 1];
      compared += expected.size();
    }
  }
  EXPECT_GE(compared, 8U);
  RecordProperty("compared", static_cast<int>(compared));
}

INSTANTIATE_TEST_SUITE_P(Transcripts, CudaGdb,
                         testing::Values("lab_add", "enum_param", "debug_calls", "debug_memory", "debug_types"),
                         [](const auto& info) { return info.param; });

}  // namespace
}  // namespace cudarr
