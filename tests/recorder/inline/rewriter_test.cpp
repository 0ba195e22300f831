// The machine code that the recorder writes, as nvdisasm reads it.
#include <gtest/gtest.h>

#include <set>

#include "recorder/inline/rewrite/exit_guards.h"
#include "tests/recorder/read_back.h"
#include "tests/support/must.h"
#include "tests/support/nvcc.h"
#include "tests/support/paths.h"

namespace cudarr::test {
namespace {

using namespace sm90;

Register r(uint8_t number) { return {RegisterKind::kGeneral, number}; }
Register ur(uint8_t number) { return {RegisterKind::kUniform, number}; }
Register p(uint8_t number) { return {RegisterKind::kPredicate, number}; }

std::set<Register> as_set(const std::vector<Register>& list) { return {list.begin(), list.end()}; }

TEST(Builders, MakeTheInstructionsThatTheyName) {
  const auto disassembler = Disassembler::find();
  if (!disassembler) GTEST_SKIP() << disassembler.error().message;
  const std::vector<std::pair<Op, std::string>> expected = {
      {nop(), "NOP"},
      {move(r(2), r(200)), "MOV R2, R200"},
      {move(r(2), ur(62)), "MOV R2, UR62"},
      {move(r(2), 0xfedcba98).only_if(Guard{p(6), true}), "@!P6 MOV R2, 0xfedcba98"},
      {read_special(r(3), Special::kLane), "S2R R3, SR_LANEID"},
      {read_special(r(3), Special::kVirtualId), "S2R R3, SR_VIRTID"},
      {read_special(r(3), Special::kPackedThread), "S2R R3, SR_TID"},
      {read_special(r(3), Special::kBlockZ), "S2R R3, SR_CTAID.Z"},
      {read_special(r(3), Special::kLowerLanes), "S2R R3, SR_LTMASK"},
      {read_special(r(3), Special::kSm), "S2R R3, SR_VIRTUALSMID"},
      {read_clock(r(4)), "CS2R R4, SR_GLOBALTIMERLO"},
      {read_constant(r(4), Constant::kGridId, 0, 2), "LDC.64 R4, c[0x0][0x30]"},
      {read_constant(r(4), Constant::kGridSizeX, 8), "LDC R4, c[0x0][0x14]"},
      {add(r(2), r(3), 5), "IADD3 R2, R3, 0x5, RZ"},
      {add(r(2), kZero, ur(4)), "IADD3 R2, RZ, UR4, RZ"},
      {multiply_add(r(2), r(3), r(4), r(5)), "IMAD R2, R3, R4, R5"},
      {shift_right(r(2), r(3), 8), "SHF.R.U32.HI R2, RZ, 0x8, R3"},
      {logic(r(2), r(3), 0x7f, r(4), (kA & kB) | kC), "LOP3.LUT R2, R3, 0x7f, R4, 0xea, !PT"},
      {test_bits(p(1), r(3), ur(4), kZero, kA & kB), "LOP3.LUT P1, RZ, R3, UR4, RZ, 0xc0, !PT"},
      {compare(p(1), r(3), Comparison::kGreaterOrEqual, 7), "ISETP.GE.U32.AND P1, PT, R3, 0x7, PT"},
      {compare(p(1), r(3), Comparison::kLess, r(4), Guard{p(2), true}), "ISETP.LT.U32.AND P1, PT, R3, R4, !P2"},
      {vote(r(2), std::nullopt), "VOTE.ANY R2, PT, PT"},
      {vote(r(2), p(5)), "VOTE.ANY R2, PT, P5"},
      {save_predicates(r(2)), "P2R R2, PR, RZ, 0x7f"},
      {restore_predicates(r(2)), "R2P PR, R2, 0x7f"},
      {to_uniform(ur(60), r(2)), "R2UR UR60, R2"},
      {or_of_lanes(ur(60), r(2)), "REDUX.OR UR60, R2"},
      {uniform_move(ur(60), 9), "UMOV UR60, 0x9"},
      {uniform_add(ur(60), ur(61), 9), "UIADD3 UR60, UR61, 0x9, URZ"},
      {uniform_logic(ur(60), ur(61), 9, kA | kB), "ULOP3.LUT UR60, UR61, 0x9, URZ, 0xfc, !UPT"},
      {load_global(r(2), {ur(60), r(3), 16}), "LDG.E R2, [R3.U32+UR60+0x10]"},
      {load_global(r(2), {ur(60), r(3)}, Scope::kSystem), "LDG.E.STRONG.SYS R2, [R3.U32+UR60]"},
      {store_global({ur(60), r(3), -128}, r(2)), "STG.E [R3.U32+UR60+-0x80], R2"},
      {store_global({ur(60), r(3), 8}, r(4), 2, Scope::kSystem), "STG.E.64.STRONG.SYS [R3.U32+UR60+0x8], R4"},
      {atomic_add(r(2), {ur(60), r(3), 4}, r(5)), "ATOMG.E.ADD.STRONG.GPU PT, R2, [R3.U32+UR60+0x4], R5"},
      {load_local(r(2), 0x40), "LDL R2, [0x40]"},
      {store_local(0x40, r(2)), "STL [0x40], R2"},
      {fence_gpu(), "MEMBAR.ALL.GPU"},
      {fence_system(), "MEMBAR.ALL.SYS"},
  };
  Bytes code;
  for (const auto& [op, text] : expected) {
    const auto* bytes = reinterpret_cast<const uint8_t*>(&op.word);
    code.insert(code.end(), bytes, bytes + sizeof op.word);
  }
  const std::vector<std::string> lines = value_or_throw(disassembler->disassemble("sm_90", code));
  for (size_t i = 0; i < lines.size(); ++i) {
    const auto& [op, text] = expected[i];
    Instruction decoded;
    sass::decode_instruction({lines[i]}, decoded);
    EXPECT_EQ(decoded.text, text);
    // The assembler times an instruction by these.
    if (decoded.guard) decoded.reads.push_back(decoded.guard->predicate);
    EXPECT_EQ(as_set(op.reads), as_set(decoded.reads)) << text;
    EXPECT_EQ(as_set(op.writes), as_set(decoded.writes)) << text;
  }
}

TEST(Builders, HoldFarAndBackwardTargets) {
  for (const int64_t target : {int64_t{0x10}, int64_t{-0x10}, int64_t{0x7fff'ffff'fff0}, int64_t{-0x1234'5670}}) {
    Word word = branch().word;
    word.set_target(target);
    EXPECT_EQ(word.target(), target);
    word.set_target(0);
    EXPECT_EQ(word.low, branch().word.low);
    EXPECT_EQ(word.high, branch().word.high);
  }
}

class Rewriter : public WithNvcc {
 protected:
  void SetUp() override {
    WithNvcc::SetUp();
    if (!disassembler_) GTEST_SKIP() << disassembler_.error().message;
  }

  std::vector<KernelImage> compile_kernels(const std::string& program, const std::string& flag) {
    const auto cubin = compile(get_source_path("tests/programs/" + program + ".cu"), {"-arch=sm_90a", flag});
    return value_or_throw(load_decoded_kernels(*disassembler_, cubin));
  }

  void expect_all_read_back(const std::vector<KernelImage>& kernels, const Selection& selection = {}) {
    EXPECT_FALSE(kernels.empty());
    EXPECT_EQ(value_or_throw(rewrite_and_read_back(*disassembler_, kernels, selection)), std::vector<std::string>());
  }

  Result<Disassembler> disassembler_ = Disassembler::find();
};

TEST_F(Rewriter, CopiesCallsAndJumpTables) {
  expect_all_read_back(compile_kernels("feature_calls", "--jump-table-density=50"));
}
TEST_F(Rewriter, CopiesTensorCoresAndClusters) { expect_all_read_back(compile_kernels("feature_hopper", "-O3")); }
TEST_F(Rewriter, CopiesKernelsWithNoFreeRegister) { expect_all_read_back(compile_kernels("feature_resources", "-O3")); }
TEST_F(Rewriter, CopiesDebugBuilds) { expect_all_read_back(compile_kernels("feature_steps", "-G")); }

// The GPU's tests rely on these two kernels to spill registers.
TEST_F(Rewriter, CopiesKernelsWithHighRegisterPressureWatchedOrNot) {
  const std::vector<KernelImage> kernels = compile_kernels("fault_kinds", "-O3");
  expect_all_read_back(kernels);
  EXPECT_EQ(value_or_throw(rewrite_and_read_back(*disassembler_, kernels, {}, {}, true)), std::vector<std::string>());
  std::string spilling, evicting;
  for (const KernelImage& kernel : kernels) {
    const Plan plan = value_or_throw(plan_tracing(kernel));
    const std::string& symbol = kernel.code.functions[kernel.code[kernel.code.entry].function].symbol;
    if (std::ranges::any_of(plan.segments, &Segment::spilled)) spilling += symbol;
    if (plan.cursor_evicts) evicting += symbol;
  }
  EXPECT_TRUE(spilling.contains("fill_general")) << spilling;
  EXPECT_TRUE(evicting.contains("fill_uniform")) << evicting;
}

TEST_F(Rewriter, RefusesAGridSyncOnlyInADebugBuild) {
  expect_all_read_back(compile_kernels("feature_warps", "-O3"));
  std::string refused;
  for (const KernelImage& kernel : compile_kernels("feature_warps", "-G"))
    if (!rewrite_offline(kernel)) refused += kernel.code.functions[kernel.code[kernel.code.entry].function].symbol;
  EXPECT_EQ(refused, "_Z18rotate_across_gridPj");
}

TEST_F(Rewriter, CopiesTheCubinsOfCuda12ForASelection) {
  Selection selection;
  value_or_throw(selection.add_blocks("3,10-20,70000-,(1,2,3)"));
  value_or_throw(selection.add_warps("1-2"));
  expect_all_read_back(
      value_or_throw(load_decoded_kernels(*disassembler_, get_source_path("tests/cubin/data/kernels_cuda12.cubin"))),
      selection);
}

TEST_F(Rewriter, RefusesAnInstructionThatItDoesNotKnow) {
  KernelImage kernel = value_or_throw(
      load_decoded_kernels(*disassembler_, get_source_path("tests/cubin/data/kernels_cuda12.cubin"), 1))[0];
  Instruction& instruction = kernel.code.instructions[kernel.code.entry.value + 1];
  instruction.text = "NOVEL R0";
  instruction.decoded = false;
  const auto refused = rewrite_offline(kernel);
  ASSERT_FALSE(refused);
  EXPECT_TRUE(refused.error().message.contains("`NOVEL R0`")) << refused.error().message;
}

TEST_F(Rewriter, FencesEachExitOfUntracedCode) {
  for (const KernelImage& kernel : compile_kernels("feature_selection", "-O3")) {
    const ExitGuards guards = value_or_throw(guard_exits(kernel, [](uint64_t) { return kCopyAddress; }));
    const std::vector<std::string> lines = value_or_throw(disassembler_->disassemble("sm_90", guards.code));
    ASSERT_EQ(guards.patches.size(), std::ranges::count(kernel.code.instructions, Flow::kExit, &Instruction::flow));
    for (size_t i = 0; i < guards.patches.size(); ++i) {
      const DeviceAddress exit = guards.patches[i].address;
      EXPECT_TRUE(lines[3 * i].ends_with("MEMBAR.ALL.GPU")) << lines[3 * i];
      EXPECT_TRUE(lines[(3 * i) + 1].ends_with("EXIT")) << lines[(3 * i) + 1];
      EXPECT_EQ(lines[(3 * i) + 2], format_text("JMP {:#x}", exit.value + kInstructionBytes));
      EXPECT_EQ(guards.get_original_pc(guards.address + (3 * i * kInstructionBytes)), exit);
    }
  }
}

}  // namespace
}  // namespace cudarr::test
