// Every command on real core dumps.
#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "sass/decode/disassembler.h"
#include "tests/support/child.h"
#include "tests/support/dump_editor.h"

namespace cudarr::test {
namespace {

using testing::HasSubstr;
using testing::Not;

class CoreDumpCommands : public testing::Test {
 protected:
  void SetUp() override {
    if (!Disassembler::find()) GTEST_SKIP() << "nvdisasm is not on the path";
  }

  // The tests share a cache of listings, because starting nvdisasm takes most of their time.
  static ProgramOutput run_cudarr(const Words& arguments, std::string_view input = {}) {
    const Words start = {"env", "XDG_CACHE_HOME=" + get_build_path("tests/cache").string(),
                         get_build_path("bin/cudarr")};
    return value_or_throw(run_program(start + arguments, input));
  }

  static std::string get_output(const Words& arguments, std::string_view input = {}) {
    const ProgramOutput output = run_cudarr(arguments, input);
    EXPECT_EQ(output.status, 0) << output.out << output.err;
    return output.out;
  }

  static nlohmann::json get_primary_fault(std::string_view dump) {
    return nlohmann::json::parse(get_output({"report", "--json", get_dump_path(dump)}))["faults"][0];
  }

  const Words host_pointer_ = {get_dump_path("host_pointer.whole"), "--source-directory", get_source_path("tests")};
  TemporaryDirectory directory_ = TemporaryDirectory::create().value();
};

TEST_F(CoreDumpCommands, NameTheThreadAndLineOfTheCorpus) {
  const auto cases = nlohmann::json::parse(value_or_throw(read_file(get_source_path("tests/corpus/cases.json"))));
  for (const std::string dump :
       {"host_pointer.whole", "host_pointer.skipped", "device_assert.whole", "device_assert.skipped",
        "recursion_stack_overflow.whole", "recursion_stack_overflow.skipped", "dynamic_shared_too_small.skipped",
        "null_virtual_call.skipped", "spinlock_hang.whole"}) {
    const nlohmann::json fault = get_primary_fault(dump);
    const std::string file = dump.substr(0, dump.find('.')) + ".cu";
    const nlohmann::json expected =
        *std::ranges::find_if(cases, [&](const nlohmann::json& each) { return each["file"] == file; });
    EXPECT_THAT(fault["kernel"].get<std::string>(), testing::StartsWith(expected["kernel"].get<std::string>())) << dump;
    EXPECT_EQ(fault["block"], expected["block"]) << dump;
    EXPECT_EQ(fault["line"], expected["symptom_line"]) << dump;
    EXPECT_EQ(fault["launch"], nullptr) << dump;
    // Where all threads fail, the GPU may stop before the lowest one has.
    if (!expected["thread"].is_null() && !file.starts_with("dynamic")) {
      EXPECT_EQ(fault["thread"], expected["thread"]) << dump;
    }
  }
}

TEST_F(CoreDumpCommands, MeasureAddressesFromArguments) {
  const std::string report = get_output(Words{"report"} + host_pointer_);
  EXPECT_THAT(report, HasSubstr("The address is (bytes 24 to 31 of argument 1) + 0. That pointer is in no memory"));
  EXPECT_THAT(report, Not(testing::AnyOf(HasSubstr("alloc"), HasSubstr("inferred"), HasSubstr("_FLAGS"))));
  const nlohmann::json fault = get_primary_fault("host_pointer.whole");
  EXPECT_EQ(fault["argument"],
            (nlohmann::json{{"number", 1}, {"byte", 24}, {"pointer", fault["address"]}, {"offset", 0}}));
  EXPECT_EQ(fault["allocation"], nullptr);
}

TEST_F(CoreDumpCommands, SayWhatSkippedMemoryCosts) {
  const std::string report = get_output({"report", get_dump_path("host_pointer.skipped")});
  EXPECT_THAT(report, HasSubstr("The thread and the address are inferred"));
  EXPECT_THAT(report,
              HasSubstr("remove skip_global_memory,skip_shared_memory,skip_local_memory,skip_constbank_memory"));
}

TEST_F(CoreDumpCommands, InferTheThreadOfALoadWhoseAddressIsUnknown) {
  const nlohmann::json fault = get_primary_fault("constant_index.skipped");
  EXPECT_EQ(fault["thread"], (nlohmann::json{0, 0, 0}));
  EXPECT_EQ(fault["address"], nullptr);
  EXPECT_THAT(fault["caveat_kinds"].dump(), HasSubstr("thread_inferred"));
}

TEST_F(CoreDumpCommands, GiveTheUsersLineOfAnAssertInDebugCode) {
  EXPECT_EQ(get_primary_fault("device_assert_debug.skipped")["line"], 12);
}

// The driver omits memory that cuMemMap mapped. Moving the dump's regions away has the same effect.
TEST_F(CoreDumpCommands, DoNotTakeOmittedMemoryForUnmapped) {
  DumpEditor editor("cluster.whole");
  for (DumpEditor::Section& section : editor.sections)
    if (section.has_type(core_dump::SectionType::kGlobalMemory)) section.header.sh_addr -= uint64_t{1} << 44;
  editor.write(directory_.path() / "app.core");
  const auto faults = nlohmann::json::parse(get_output({"report", "--json", directory_.path() / "app.core"}))["faults"];
  ASSERT_EQ(faults.size(), 1U);
  EXPECT_EQ(faults[0]["thread"], (nlohmann::json{58, 0, 0}));
  EXPECT_THAT(faults[0]["caveat_kinds"].dump(), HasSubstr("address_inferred"));
}

TEST_F(CoreDumpCommands, GiveTheCallStackWithoutLocalMemory) {
  const nlohmann::json stack = get_primary_fault("recursion_stack_overflow.skipped")["stack"];
  EXPECT_EQ(stack.back()["function"], "label_queries");
  EXPECT_EQ(stack.size(), get_primary_fault("recursion_stack_overflow.whole")["stack"].size());
}

TEST_F(CoreDumpCommands, ReadSourcesOnlyFromTheNamedDirectory) {
  EXPECT_THAT(get_output(Words{"report"} + host_pointer_), HasSubstr("// SYMPTOM"));
  EXPECT_THAT(get_output({"report", host_pointer_[0]}),
              testing::AllOf(Not(HasSubstr("// SYMPTOM")), HasSubstr("--source-directory")));
  const ProgramOutput missing =
      run_cudarr({"report", host_pointer_[0], "--source-directory", directory_.path() / "missing"});
  EXPECT_EQ(missing.status, 2);
  EXPECT_THAT(missing.err, HasSubstr("cannot read sources from"));
}

TEST_F(CoreDumpCommands, ReplayQueryAndDescribeADump) {
  EXPECT_THAT(get_output(Words{"replay", "--batch", "-ex", "bt"} + host_pointer_),
              testing::AllOf(HasSubstr("row_dot"), HasSubstr("// SYMPTOM")));
  EXPECT_EQ(get_output(Words{"query", "--csv"} + host_pointer_ + Words{"select min(line) as line from faults"}),
            "line\n13\n");
  EXPECT_THAT(get_output(Words{"info"} + host_pointer_),
              testing::AllOf(HasSubstr("a GPU core dump"), HasSubstr("no host log")));
  EXPECT_THAT(get_output(Words{"report", "--html"} + host_pointer_), HasSubstr("<title>cudarr report</title>"));
}

TEST_F(CoreDumpCommands, ServeADumpToAnEditor) {
  const nlohmann::json arguments = {{"trace", host_pointer_[0]}, {"sourceDirectory", host_pointer_[2]}};
  const std::string request =
      nlohmann::json{{"seq", 1}, {"type", "request"}, {"command", "launch"}, {"arguments", arguments}}.dump();
  EXPECT_THAT(get_output({"replay", "--dap"}, format_text("Content-Length: {}\r\n\r\n{}", request.size(), request)),
              HasSubstr("// SYMPTOM"));
}

TEST_F(CoreDumpCommands, PackADumpIntoASmallTraceWithTheSameReport) {
  const std::filesystem::path packed = directory_.path() / "packed.cdr";
  get_output(Words{"pack", "-o", packed} + host_pointer_);
  EXPECT_LT(std::filesystem::file_size(packed), 100'000U);
  EXPECT_EQ(get_output({"report", packed}), get_output(Words{"report"} + host_pointer_));
}

TEST_F(CoreDumpCommands, ReportTheLineWithoutNvdisasm) {
  const ProgramOutput output =
      value_or_throw(run_program({"env", "-i", get_build_path("bin/cudarr"), "report", get_dump_path("trap.skipped")}));
  EXPECT_THAT(output.out, testing::AllOf(HasSubstr("block (2,0,0), thread (37,0,0)"), HasSubstr("fault_kinds.cu:10")));
}

TEST_F(CoreDumpCommands, RejectTruncatedDamagedAndIdleDumps) {
  const std::filesystem::path path = directory_.path() / "app.core";
  const auto expect_error = [&](std::string_view message) {
    for (const char* command : {"report", "info", "replay", "query"}) {
      const ProgramOutput output = run_cudarr({command, path});
      EXPECT_EQ(output.status, 2) << command;
      EXPECT_THAT(output.err, HasSubstr(message)) << command;
    }
  };
  DumpEditor editor("constant_index.skipped");
  editor.get_section(core_dump::SectionType::kRelocatedModuleImage).bytes.resize(100);
  editor.write(path);
  expect_error("app.core is damaged");
  editor.remove_sections(core_dump::SectionType::kSms);
  editor.write(path);
  expect_error("the GPU was idle");
  std::filesystem::resize_file(path, 64);
  expect_error("app.core is a truncated GPU core dump");
}

}  // namespace
}  // namespace cudarr::test
