// The parts of re-execution, on kernels that are given as text.
#include <gtest/gtest.h>

#include <random>

#include "postmortem/core_dump/core_dump.h"
#include "postmortem/reexecution/backward_walk.h"
#include "postmortem/reexecution/grid_search.h"
#include "postmortem/reexecution/thread_solver.h"
#include "sass/decode/disassembler.h"
#include "tests/support/dump_editor.h"

namespace cudarr::reexecution {
namespace {

constexpr Register make_register(uint8_t number) { return {RegisterKind::kGeneral, number}; }

class TextKernelTest : public testing::Test {
 protected:
  // The launch is that of a real dump; only its code is replaced.
  KernelModel& load_kernel(const std::vector<std::string>& lines) {
    kernel_.code = {.architecture = "sm_90", .functions = {{"kernel", {}, static_cast<uint32_t>(lines.size())}}};
    for (size_t index = 0; index < lines.size(); ++index)
      kernel_.code.instructions.push_back({.address = DeviceAddress(index * kInstructionBytes)});
    kernel_.machine_code.resize(lines.size() * kInstructionBytes);
    const Disassembler::Job job{kernel_.code, kernel_.machine_code};
    test::value_or_throw(Disassembler::decode({&job, 1}, [&](auto, auto) { return lines; }));
    const CapturedBlock block{test::value_or_throw(dump_.snapshot->list_grids(0)).at(0), {}, &kernel_};
    return model_.emplace(*dump_.snapshot, block);
  }

  // Solves for the result of the first instruction.
  std::optional<uint32_t> solve_load(const std::vector<std::string>& lines,
                                     const std::map<uint8_t, uint32_t>& registers) {
    ThreadSolver solver(load_kernel(lines));
    const ValueId loaded = solver.add_instruction(InstructionIndex(0)).value().first;
    for (size_t index = 1; index < lines.size(); ++index) solver.add_instruction(InstructionIndex(index));
    for (const auto& [number, value] : registers) solver.add_observation(solver.read(make_register(number)), value);
    EXPECT_TRUE(solver.solve());
    return solver.get_value(loaded);
  }

  CoreDump dump_ = test::value_or_throw(CoreDump::open(test::get_dump_path("host_pointer.skipped")));
  KernelImage kernel_;
  std::optional<KernelModel> model_;
};

TEST_F(TextKernelTest, InvertsAddressArithmetic) {
  std::mt19937_64 random(1);  // NOLINT(bugprone-random-generator-seed): the same in every run.
  for (int trial = 0; trial < 20; ++trial) {
    const auto index = static_cast<int32_t>(random());
    const uint64_t base = random() >> 16, address = base + (int64_t{index} * 4);
    const std::map<uint8_t, uint32_t> registers = {{4, base}, {5, base >> 32}, {2, address}, {3, address >> 32}};
    EXPECT_EQ(solve_load({"LDG.E R2, desc[UR4][R8.64]", "IMAD.WIDE R2, R2, 0x4, R4"}, registers), index);
    EXPECT_EQ(solve_load({"LDG.E R0, desc[UR4][R8.64]", "SHF.R.S32.HI R3, RZ, 0x1f, R0", "LEA R2, P0, R0, R4, 0x2",
                          "LEA.HI.X R3, R0, R5, R3, 0x2, P0", "MOV R0, RZ"},
                         registers),
              index);
  }
}

TEST_F(TextKernelTest, LeavesUnknownWhatTheResultsDoNotDetermine) {
  const std::string load = "LDG.E R0, desc[UR4][R8.64]";
  EXPECT_EQ(solve_load({load, "IMAD R0, R0, 0x3, RZ"}, {{0, 21}}), 7);
  EXPECT_EQ(solve_load({load, "IMAD R0, R0, 0x6, RZ"}, {{0, 42}}), std::nullopt);
  EXPECT_EQ(solve_load({load, "LOP3.LUT R0, R0, 0xffff, RZ, 0xc0, !PT"}, {{0, 5}}), std::nullopt);
  EXPECT_EQ(solve_load({load, "IABS R0, R0"}, {{0, 5}}), std::nullopt);
  EXPECT_EQ(solve_load({load, "FADD R0, R0, R1"}, {{0, 0x4b800000}, {1, 0x4b800000}}), std::nullopt);
  // 5 and 4 both give 5.
  EXPECT_EQ(solve_load({load, "ISETP.LT.AND P0, PT, R0, 0x5, PT", "@P0 IADD3 R0, R0, 0x1, RZ"}, {{0, 5}}),
            std::nullopt);
}

TEST_F(TextKernelTest, WalksBackOnlyAlongTheBranchThatTheRegistersImply) {
  KernelModel& model = load_kernel({"ISETP.NE.AND P0, PT, R0, RZ, PT", "@P0 BRA 0x30", "MOV R2, 0x7", "NOP", "EXIT"});
  const auto walk = [&](std::optional<uint32_t> r0) {
    StoppedWarp stopped{.valid = LaneMask::only(0), .active = LaneMask::only(0)};
    stopped.next[0] = InstructionIndex(4);
    if (r0) stopped.registers.set(make_register(0), stopped.valid, {stopped.valid, {*r0}});
    return infer_path_suffix(model, 0, stopped, std::nullopt).instructions.size();
  };
  EXPECT_EQ(walk(0), 4U);
  EXPECT_EQ(walk(1), 3U);
  EXPECT_EQ(walk(std::nullopt), 1U);
}

TEST_F(TextKernelTest, SearchesTheGridWithOnlyWhatTheAddressNeeds) {
  KernelModel& model = load_kernel({"S2R R0, SR_CTAID.X", "LDG.E R6, desc[UR4][R8.64]", "FMUL R6, R6, R6",
                                    "ISETP.NE.AND P0, PT, R0, 0x5, PT", "@P0 EXIT", "MOV R2, 0x10", "MOV R3, RZ",
                                    "STG.E desc[UR4][R2.64], R6", "EXIT"});
  const InstructionIndex store(7);
  const Code code = slice_code(model, store);
  EXPECT_EQ(std::ranges::count(code.instructions, "NOP", &Instruction::opcode), 2);
  TimeBudget budget(std::chrono::hours(1), {});
  EXPECT_EQ(test::value_or_throw(search_grid(model, kernel_, store, budget)), (Dim3{5, 0, 0}));
}

}  // namespace
}  // namespace cudarr::reexecution
