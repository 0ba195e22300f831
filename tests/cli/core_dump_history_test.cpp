// The history that is computed for real core dumps. The expected values are those in the programs' sources.
#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "sass/decode/disassembler.h"
#include "tests/support/child.h"
#include "tests/support/dump_editor.h"

namespace cudarr::test {
namespace {

using testing::HasSubstr;

class DumpHistory : public testing::Test {
 protected:
  void SetUp() override {
    if (!Disassembler::find()) GTEST_SKIP() << "nvdisasm is not on the path";
  }

  static std::string run_command(const Words& arguments) {
    const Words start = {"env", "XDG_CACHE_HOME=" + get_build_path("tests/cache").string(),
                         get_build_path("bin/cudarr")};
    const ProgramOutput output = value_or_throw(run_program(start + arguments));
    EXPECT_EQ(output.status, 0) << output.out << output.err;
    return output.out;
  }

  static nlohmann::json get_fault(const std::filesystem::path& dump) {
    return nlohmann::json::parse(run_command({"report", "--json", dump}))["faults"][0];
  }

  // The evidence of the first link whose text has `text`; empty if there is none.
  static std::string find_evidence(const nlohmann::json& fault, std::string_view text) {
    for (const nlohmann::json& link : fault["chain"])
      if (link["text"].get<std::string>().contains(text)) return link["evidence"];
    return {};
  }

  // Replaces each aligned word of global memory that is `from`.
  std::filesystem::path edit_global_words(std::string_view name, uint32_t from, uint32_t to) const {
    DumpEditor editor(name);
    size_t count = 0;
    for (DumpEditor::Section& section : editor.sections) {
      if (!section.has_type(core_dump::SectionType::kGlobalMemory)) continue;
      for (size_t offset = 0; offset + sizeof from <= section.bytes.size(); offset += sizeof from) {
        if (std::memcmp(&section.bytes[offset], &from, sizeof from) != 0) continue;
        std::memcpy(&section.bytes[offset], &to, sizeof to);
        ++count;
      }
    }
    EXPECT_GT(count, 0U);
    editor.write(directory_.path() / "edited.core");
    return directory_.path() / "edited.core";
  }

  TemporaryDirectory directory_ = TemporaryDirectory::create().value();
};

TEST_F(DumpHistory, ReachesTheLoadedValueWithAndWithoutMemory) {
  for (const char* dump : {"bad_index_earlier_kernel.whole", "bad_index_earlier_kernel.skipped"}) {
    const nlohmann::json fault = get_fault(get_dump_path(dump));
    EXPECT_EQ(fault["block"], (nlohmann::json{710, 0, 0})) << dump;
    EXPECT_THAT(find_evidence(fault, "2147483647 (INT_MAX) was read at argument 1 + 5684"),
                testing::AnyOf("confirmed", "observed"))
        << dump;
  }
}

TEST_F(DumpHistory, RecoversAValueThatWasOverwrittenInPlace) {
  for (const char* dump : {"cupy_jit_launch80.whole", "cupy_jit_launch80.skipped"}) {
    const nlohmann::json fault = get_fault(get_dump_path(dump));
    EXPECT_EQ(fault["thread"], (nlohmann::json{220, 0, 0})) << dump;
    EXPECT_EQ(find_evidence(fault, "4294967293 = 1 - 4"), "confirmed") << dump;
    EXPECT_EQ(find_evidence(fault, "1 was read at argument 1 + 6000"), "confirmed") << dump;
  }
}

TEST_F(DumpHistory, DoesNotBelieveALoadedWordThatWasChanged) {
  const nlohmann::json fault = get_fault(edit_global_words("bad_index_earlier_kernel.whole", 2147483647, 2147483646));
  EXPECT_EQ(find_evidence(fault, "2147483646"), "");
  EXPECT_NE(find_evidence(fault, "2147483647"), "");
}

TEST_F(DumpHistory, DoesNotConfirmWhatNoRegisterProves) {
  EXPECT_EQ(find_evidence(get_fault(get_dump_path("device_assert.whole")), "20 was read at argument 1 + 12840"),
            "recomputed");
  EXPECT_THAT(run_command({"report", get_dump_path("device_assert.whole")}),
              HasSubstr("argument 1 + 12840 [recomputed]"));
}

TEST_F(DumpHistory, SaysWhyAValueIsUnknown) {
  const nlohmann::json fault = get_fault(get_dump_path("device_assert.skipped"));
  EXPECT_EQ(find_evidence(fault, "was read at argument 1 + 12840 [unknown: it depends on memory that the dump lacks]"),
            "unknown");
  EXPECT_THAT(run_command({"query", "--csv", get_dump_path("device_assert.skipped"),
                           "select distinct evidence, unknown_reason from register_writes where opcode = 'LDG'"}),
              HasSubstr("unknown,unavailable_memory"));
}

TEST_F(DumpHistory, FindsAWarpThatHadExited) {
  const nlohmann::json fault = get_fault(get_dump_path("graph_replay_null_page.whole"));
  EXPECT_EQ(fault["block"], (nlohmann::json{2, 0, 0}));
  EXPECT_NE(find_evidence(fault, "0 (a null pointer) was read at argument 1 + 152"), "");
}

TEST_F(DumpHistory, ExplainsATrapAndAStackOverflow) {
  EXPECT_NE(find_evidence(get_fault(get_dump_path("trap.skipped")), "165"), "");
  EXPECT_NE(
      find_evidence(get_fault(get_dump_path("recursion_stack_overflow.whole")), "51023 was read at argument 3 + 804"),
      "");
}

TEST_F(DumpHistory, FollowsAnAddressThroughSharedMemory) {
  EXPECT_THAT(run_command({"report", get_dump_path("cluster.whole")}), HasSubstr("It was stored by thread (5,0,0)"));
}

TEST_F(DumpHistory, ReplaysBackToTheEntry) {
  EXPECT_THAT(run_command({"replay", get_dump_path("cupy_jit_launch80.whole"), "--batch", "-ex", "reverse-continue",
                           "-ex", "info registers pc"}),
              testing::ContainsRegex("pc .*<sink_step(\\+0)?>"));
}

TEST_F(DumpHistory, FallsBackToTheStoppedRegistersAfterTheTimeout) {
  EXPECT_THAT(run_command({"report", "--history-timeout", "0", get_dump_path("cupy_jit_launch80.whole")}),
              testing::AllOf(HasSubstr("was stopped after 0 s"), HasSubstr("4294967293 = 1 - 4")));
}

}  // namespace
}  // namespace cudarr::test
