// The commands on damaged, oversized and untidy input. CUDARR_DAMAGE_STRIDE=1 tries every byte, and not just a sample.
#include <gmock/gmock.h>

#include <cstdlib>
#include <regex>

#include "replayer/trace_builder.h"
#include "schema/io/frame_file.h"
#include "tests/support/child.h"
#include "tests/support/must.h"
#include "tests/support/paths.h"

namespace cudarr::test {
namespace {

using testing::HasSubstr;

class Input : public testing::Test {
 protected:
  // Both streams, and the exit status.
  std::string run(const Words& command, std::string_view input = {}) const {
    const Words start = {get_build_path("bin/cudarr"), command.front(), path};
    const ProgramOutput output = value_or_throw(run_program(start + Words(command.begin() + 1, command.end()), input));
    EXPECT_LE(output.status, 2) << command.front() << ": " << output.err;
    return format_text("{}{}status {}", output.out, output.err, output.status);
  }

  void write(std::string_view bytes) const {
    std::filesystem::remove(path);
    value_or_throw(write_file(path, bytes));
  }

  // The first byte of each frame's contents, and others at even distances.
  std::vector<size_t> chosen_bytes() const {
    const char* asked = std::getenv("CUDARR_DAMAGE_STRIDE");  // NOLINT(concurrency-mt-unsafe)
    const size_t stride = asked != nullptr ? std::stoul(asked) : 499;
    std::vector<size_t> bytes = {original_bytes.size() - 1};
    for (size_t at = 0; at < original_bytes.size(); at += stride) bytes.push_back(at);
    const FrameReader file = value_or_throw(FrameReader::open(get_fixture_path(kCrash)));
    for (const FrameEntry& frame : file.frames()) bytes.push_back(frame.offset + 16);
    return bytes;
  }

  template <class Corruptor>
  void expect_same_output_or_error(Corruptor corrupt) const {
    const std::vector<Words> commands = {
        {"info"},
        {"report"},
        {"report", "--json"},
        {"query", "select * from faults; select * from hot_lines; select count(*), max(allocation) from accesses"},
        {"replay", "--batch", "-ex", "reverse-next", "-ex", "info args", "-ex", "continue", "-ex", "why"}};
    for (const Words& command : commands) {
      write(original_bytes);
      const std::string expected = run(command);
      ASSERT_THAT(expected, testing::EndsWith("status 0"));
      for (const size_t at : chosen_bytes()) {
        write(corrupt(at));
        EXPECT_THAT(run(command), testing::AnyOf(expected, HasSubstr("is damaged"), HasSubstr("cut short"),
                                                 HasSubstr("not a cudarr trace")))
            << command.back() << ", byte " << at;
      }
    }
  }

  static constexpr std::string_view kCrash = "format-1/use_after_free";
  const TemporaryDirectory directory = value_or_throw(TemporaryDirectory::create());
  const std::filesystem::path path = directory.path() / "déjà vu.cdr";
  const std::string original_bytes = value_or_throw(read_file(get_fixture_path(kCrash)));
};

TEST_F(Input, OnACorruptedTraceEachCommandReportsItOrGivesTheSameOutput) {
  expect_same_output_or_error([&](size_t at) {
    std::string changed = original_bytes;
    changed[at] = static_cast<char>(changed[at] ^ (1 << (at % 8)));
    return changed;
  });
}

TEST_F(Input, OnATruncatedTraceEachCommandReportsIt) {
  expect_same_output_or_error([&](size_t at) { return original_bytes.substr(0, at); });
}

TEST_F(Input, EachCommandAsksForANewerCudarr) {
  std::string newer = original_bytes;
  newer[8] = kFormatVersion + 1;
  newer[12] = static_cast<char>(~newer[8]);
  write(newer);
  for (const Words& command :
       std::vector<Words>{{"info"}, {"report"}, {"query"}, {"replay"}, {"pack", "-o", directory.path() / "copy.cdr"}})
    EXPECT_THAT(run(command), testing::EndsWith("It needs a newer cudarr.\nstatus 2")) << command.front();
}

TEST_F(Input, ADeepExpressionIsRefused) {
  write(original_bytes);
  const auto nested = [](size_t depth) { return std::string(depth, '(') + '1' + std::string(depth, ')'); };
  EXPECT_THAT(run({"replay"}, "print " + nested(100)), HasSubstr("$1 = 1\n"));
  EXPECT_THAT(run({"replay"}, "print " + nested(101)), HasSubstr("nested more than 100 deep"));
  EXPECT_THAT(run({"replay"}, "print " + nested(1'000'000)), HasSubstr("longer than 64 KiB"));
  EXPECT_THAT(run({"query"}, format_text("select eval('{}', 0, 0)", nested(101))), HasSubstr("more than 100 deep"));
  EXPECT_THAT(run({"query"}, "select " + nested(100'000)), testing::EndsWith("status 2"));
}

TEST_F(Input, ASourceWithABomAndCrlfLooksLikeAPlainOne) {
  const auto shown = [&] {
    return run({"report"}) + run({"query", "select * from sources"}) +
           run({"replay", "--batch", "-ex", "list 1,100", "-ex", "info args", "-ex", "break 31", "-ex", "info source"});
  };
  write(original_bytes);
  const std::string plain = shown();
  const Trace trace = value_or_throw(Trace::open(get_fixture_path(kCrash)));
  TraceBuilder builder;
  value_or_throw(builder.add(trace, make_full_slices(trace, trace.get_ordered_warps())));
  ASSERT_FALSE(builder.sources.empty());
  for (SourceFile& source : builder.sources)
    source.text = "\xef\xbb\xbf" + std::regex_replace(source.text, std::regex("\n"), "\r\n");
  value_or_throw(builder.write(path));
  EXPECT_EQ(shown(), plain);
}

TEST_F(Input, ATabSeparatesWordsAsASpaceDoes) {
  write(value_or_throw(read_file(get_fixture_path("enum_param"))));
  std::string script =
      "break 29 if tid == 1\nrun\ncuda block 1 thread (2, 0)\ninfo cuda threads block 1 warp 0\nwatch -l bytes[1]\n"
      "set $v = tid\nprint /x $v\nx /2xw data\nlist 3, 4\nignore 1 2\nbacktrace full 1\ndelete 1 2\nhelp info cuda\n";
  const auto shown = [&] { return std::regex_replace(run({"replay"}, script), std::regex("\t"), " "); };
  const std::string spaced = shown();
  EXPECT_THAT(spaced, testing::EndsWith("status 0"));
  std::ranges::replace(script, ' ', '\t');
  EXPECT_EQ(shown(), spaced);
}

}  // namespace
}  // namespace cudarr::test
