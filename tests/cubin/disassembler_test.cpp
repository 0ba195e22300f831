#include "sass/decode/disassembler.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>

#include "common/system.h"
#include "cubin/module.h"
#include "tests/support/paths.h"

namespace cudarr {
namespace {

namespace fs = std::filesystem;

// Runs in a child, whose environment is the path alone.
void expect_found(const fs::path& path, const fs::path& expected) {
  const auto search = [&] {
    clearenv();
    setenv("PATH", path.c_str(), 1);
    const auto found = Disassembler::find();
    std::_Exit(found && fs::equivalent(found->program(), expected) ? 0 : 1);
  };
  EXPECT_EXIT(search(), testing::ExitedWithCode(0), "");
}

fs::path make_program(const fs::path& path, std::string_view script = "") {
  fs::create_directories(path.parent_path());
  write_file(path, format_text("#!/bin/sh\n{}\n", script)).value();
  fs::permissions(path, fs::perms::owner_all);
  return path;
}

TEST(Disassembler, IsFoundOnThePathOrInTritonsPackage) {
  const TemporaryDirectory directory = TemporaryDirectory::create().value();
  const fs::path prefix = directory.path() / "mon café";
  make_program(prefix / "bin/python3");
  const auto triton = make_program(prefix / "lib/python3.12/site-packages/triton/backends/nvidia/bin/nvdisasm");
  const fs::path toolkit = "/usr/local/cuda/bin/nvdisasm";
  expect_found(prefix / "bin", fs::exists(toolkit) ? toolkit : triton);
  expect_found(prefix / "bin", make_program(prefix / "bin/nvdisasm"));
}

TEST(Disassembler, RefusesOutputThatLacksInstructions) {
  const TemporaryDirectory directory = TemporaryDirectory::create().value();
  const Disassembler short_output(make_program(directory.path() / "nvdisasm", "echo '/*0000*/ NOP ;'"));
  EXPECT_EQ(short_output.disassemble("sm_90", Bytes(kInstructionBytes)).value(), std::vector<std::string>{"NOP"});
  EXPECT_TRUE(short_output.disassemble("sm_90", Bytes(2 * kInstructionBytes))
                  .error()
                  .message.ends_with("1 instructions for 2"));
  EXPECT_TRUE(short_output.disassemble("sm_90", Bytes(5)).error().message.contains("5 bytes"));
}

TEST(Disassembler, RestoresTheConversionsThatNvdisasmOmitsOnTuring) {
  const auto disassembler = Disassembler::find();
  if (!disassembler) GTEST_SKIP() << disassembler.error().message;
  const uint64_t words[] = {0x100000723e,       0x000fe400000000ff, 0x7918,
                            0x000fc00000000000, 0x302015723e,       0x000fe400000000ff};
  const std::vector<std::string> expected = {"F2FP.PACK_AB R0, R0, R16", "NOP", "F2FP.PACK_AB R21, R32, R48"};
  EXPECT_EQ(disassembler->disassemble("sm_75", {reinterpret_cast<const uint8_t*>(words), sizeof words}).value(),
            expected);
}

TEST(Disassembler, ReportsAnInvalidEncodingAndAnUnknownArchitecture) {
  const auto disassembler = Disassembler::find();
  if (!disassembler) GTEST_SKIP() << disassembler.error().message;
  const Bytes invalid(kInstructionBytes, 0xff);
  EXPECT_TRUE(
      disassembler->disassemble("sm_90", invalid).error().message.contains("cannot disassemble this sm_90 code"));
  EXPECT_TRUE(disassembler->disassemble("sm_11", invalid).error().message.contains("SM11"));
}

TEST(Disassembler, ResolvesCallsBetweenTheSectionsOfALoadedModule) {
  const auto disassembler = Disassembler::find();
  if (!disassembler) GTEST_SKIP() << disassembler.error().message;
  const std::string image =
      read_file(test::get_source_path("tests/cubin/data/ok_divergent_recursion_rdc.relocated.elf")).value();
  const Module module = Module::open_relocated({image.begin(), image.end()}).value();
  KernelImage kernel = module.extract_kernel(module.list_kernel_symbols().at(0)).value();
  ASSERT_TRUE(disassembler->decode(kernel.code, kernel.machine_code));
  const Code& code = kernel.code;
  unsigned calls_to_others = 0;
  for (const Instruction& instruction : code.instructions) {
    EXPECT_TRUE(instruction.decoded) << instruction.text;
    if (instruction.flow != Flow::kCall || instruction.targets.empty()) continue;
    const uint32_t callee = code[instruction.targets[0]].function;
    EXPECT_EQ(instruction.targets[0], code.functions[callee].first) << instruction.text;
    calls_to_others += callee != instruction.function ? 1 : 0;
  }
  EXPECT_GT(calls_to_others, 0);

  // Large code is split among several nvdisasm processes, at arbitrary instructions.
  std::vector<KernelImage> copies;
  std::vector<Disassembler::Job> jobs;
  copies.reserve((4000 / code.instructions.size()) + 2);
  while (copies.size() < copies.capacity()) {
    KernelImage& copy = copies.emplace_back(module.extract_kernel(module.list_kernel_symbols().at(0)).value());
    jobs.push_back({copy.code, copy.machine_code});
  }
  ASSERT_TRUE(disassembler->decode(jobs));
  for (const KernelImage& copy : copies)
    EXPECT_TRUE(std::ranges::equal(copy.code.instructions, code.instructions, {}, &Instruction::targets,
                                   &Instruction::targets));
}

}  // namespace
}  // namespace cudarr
