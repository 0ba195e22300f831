#include <functional>

#include "tests/emulator/emulator_fixture.h"

namespace cudarr::emulator {
namespace {

struct FunctionObserver : Observer {
  void before_instruction(WarpEvent& event) override { before(event); }
  void before_access(WarpEvent&, const LaneAccess& access) override { accesses.push_back(access); }
  void after_instruction(WarpEvent& event) override { after(event); }

  std::function<void(WarpEvent&)> before = [](WarpEvent&) {}, after = before;
  std::vector<LaneAccess> accesses;
};

TEST(BlockRunner, ResultDoesNotDependOnSlicesOrAnObserver) {
  const auto run_kernel = [](uint64_t slice, Observer* observer) {
    TestKernel kernel(R"(
      MOV R6, RZ; MOV R8, 0x1; MOV R9, RZ;
      loop: ATOMG.E.ADD.STRONG.GPU PT, R7, [R2.64], R8; IMAD R9, R9, 0x3, R7; IADD3 R6, R6, 0x1, RZ;
      ISETP.LT.AND P0, PT, R6, 0xa, PT; @P0 BRA $loop; EXIT;)",
                      96);
    kernel.options.quantum = 13;
    kernel.options.observer = observer;
    BlockRunner& runner = kernel.start();
    while (runner.run(slice) == RunStatus::kRunning) continue;
    return std::pair(kernel.read_register(9, 40).value(), kernel.get_result().step_count);
  };
  Observer observer;
  for (const uint64_t slice : {1, 7, 13}) {
    EXPECT_EQ(run_kernel(slice, nullptr), run_kernel(UINT64_MAX, nullptr));
    EXPECT_EQ(run_kernel(slice, &observer), run_kernel(UINT64_MAX, nullptr));
  }
}

TEST(BlockRunner, ObserverSeesAccessesAndReplacesResults) {
  TestKernel kernel("ISETP.LT.AND P0, PT, R0, 0x2, PT; @P0 LDG.E R6, [R4.64]; @P0 STG.E [R4.64], R6; EXIT;");
  FunctionObserver observer;
  observer.after = [&](WarpEvent& event) {
    if (kernel.code[event.instruction].opcode != "LDG") return;
    EXPECT_EQ(event.executed, LaneMask::first(2));
    event.registers.fill_row(6, 42, LaneMask::only(0));
    event.registers.set_unknown(6, LaneMask::only(1), UnknownReason::kUnavailableMemory);
  };
  kernel.options.observer = &observer;
  EXPECT_EQ(kernel.run(), RunStatus::kCompleted);
  EXPECT_EQ(kernel.read_word(0), 42);
  EXPECT_EQ(kernel.read_word(1), std::nullopt);
  ASSERT_EQ(observer.accesses.size(), 2);
  EXPECT_EQ(observer.accesses[1].kind, AccessKind::kWrite);
  EXPECT_EQ(observer.accesses[1].addresses[1], kTestBufferAddress.value + 4);
}

TEST(BlockRunner, BarrierWaitsForParkedLanes) {
  TestKernel kernel("BAR.SYNC 0x0; STG.E [R4.64], R0; EXIT;", 64);
  FunctionObserver observer;
  observer.before = [](WarpEvent& event) {
    if (event.warp_index == 1 && event.instruction.value == 2) event.lanes_to_park = LaneMask::only(7);
  };
  kernel.options.observer = &observer;
  EXPECT_EQ(kernel.run(), RunStatus::kParked);
  EXPECT_TRUE(kernel.memory.list_stores().empty());
  const auto& pending = kernel.get_result().pending;
  const auto parked = std::ranges::find_if(pending, &PendingLanes::is_parked);
  ASSERT_NE(parked, pending.end());
  EXPECT_EQ(parked->group.lanes, LaneMask::only(7));
  EXPECT_EQ(parked->group.instruction.value, 2);
}

TEST(BlockRunner, ObserverEndsTheRun) {
  TestKernel kernel("EXIT;");
  FunctionObserver observer;
  observer.before = [](WarpEvent& event) { event.ends_run = event.instruction.value == 2; };
  kernel.options.observer = &observer;
  EXPECT_EQ(kernel.run(), RunStatus::kStopped);
  EXPECT_EQ(kernel.get_result().step_count, 2);
}

TEST(BlockRunner, ContinuesFromAGivenState) {
  TestKernel kernel("LDS.U8 R6, [RZ]; BSYNC B3; LDL R7, [R1+-0x4]; VOTE.ANY R8, PT, PT; EXIT;", 64);
  BlockState state = {.warps = std::vector<WarpState>(1), .shared_memory = {.bytes = {9}}};
  WarpState& warp = state.warps[0];
  warp.live_lanes = LaneMask::first(2);
  warp.next_instructions = {InstructionIndex(TestKernel::kPrologueLength),
                            InstructionIndex(TestKernel::kPrologueLength + 1)};
  warp.local_memory[1].bytes = {5, 0, 0, 0};
  BlockRunner& runner = kernel.start();
  warp.registers.fill_row(1, *runner.get_launch().stack_top, LaneMask::all());
  runner.start({}, std::array<const BlockState*, 1>{&state});
  EXPECT_EQ(runner.run(), RunStatus::kCompleted);
  EXPECT_EQ(kernel.read_register(6, 0), 9);
  EXPECT_EQ(kernel.get_reason(7, 0), UnknownReason::kUnavailableMemory);
  EXPECT_EQ(kernel.read_register(7, 1), 5);
  EXPECT_EQ(kernel.read_register(8, 1), 3);
}

TEST(BlockRunner, NextBlockSeesNothingOfThePreviousOne) {
  TestKernel kernel(R"(
    S2R R6, SR_CTAID.X; ISETP.EQ.AND P0, PT, R6, RZ, PT; @P0 MOV R7, 0x1; @P0 STS [RZ], R0; @P0 STL [R1+-0x4], R0;
    LDS R8, [RZ]; LDL R9, [R1+-0x4]; EXIT;)");
  kernel.launch.grid_size.x = 2;
  ASSERT_EQ(kernel.run(), RunStatus::kCompleted);
  for (const sass::Slot slot : {7, 8, 9}) EXPECT_EQ(kernel.get_reason(slot, 0), UnknownReason::kNone);
  kernel.runner->start({1, 0, 0});
  ASSERT_EQ(kernel.runner->run(), RunStatus::kCompleted);
  for (const sass::Slot slot : {7, 8, 9}) EXPECT_EQ(kernel.get_reason(slot, 0), UnknownReason::kUninitialized);
}

TEST(BlockRunner, RejectsSizesOutOfRange) {
  TestKernel kernel("EXIT;");
  for (const Launch& launch : {Launch{.grid_size = {0, 1, 1}}, Launch{.block_size = {1025, 1, 1}},
                               Launch{.block_size = {1U << 31, 1U << 31, 4}}, Launch{.cluster_size = {2, 1, 1}},
                               Launch{.static_shared_size = ~0U, .dynamic_shared_size = 2},
                               Launch{.stack_range = {{DeviceAddress(UINT64_MAX), 16}}}})
    EXPECT_FALSE(BlockRunner::create(kernel.program, launch, kernel.memory));
}

// Each block counts itself, waits for the count to reach the grid's size, and counts itself again.
constexpr std::string_view kGridBarrierBody = R"(
  MOV R6, 0x1; REDG.E.ADD.STRONG.GPU [R2.64], R6; LDC R8, c[0x0][0xc];
  poll: LDG.E.STRONG.GPU R7, [R2.64]; ISETP.LT.AND P0, PT, R7, R8, PT; @P0 BRA $poll;
  REDG.E.ADD.STRONG.GPU [R2.64+0x4], R6; EXIT;)";

TEST(Grid, BlocksWaitForEachOther) {
  for (const unsigned thread_count : {1, 3}) {
    TestKernel kernel(kGridBarrierBody, 1);
    kernel.launch.grid_size.x = 6;
    const GridResult result =
        run_grid(kernel.program, kernel.launch, kernel.memory, {.thread_count = thread_count}).value();
    EXPECT_EQ(result.status, RunStatus::kCompleted);
    EXPECT_EQ(result.completed_block_count, 6);
    EXPECT_EQ(kernel.read_word(1), 6);
  }
}

TEST(Grid, ReportsAWaitForBlocksThatCannotBeResident) {
  TestKernel kernel(kGridBarrierBody, 1);
  kernel.launch.grid_size.x = 6;
  const GridOptions options = {.run = {.max_step_count = 10'000}, .thread_count = 1, .max_resident_warp_count = 2};
  const GridResult result = run_grid(kernel.program, kernel.launch, kernel.memory, options).value();
  EXPECT_EQ(result.status, RunStatus::kStepLimit);
  EXPECT_EQ(result.failed_blocks.size(), 1);
}

TEST(Grid, LowerBlockStillFaultsAfterAHigherOneHas) {
  TestKernel kernel(R"(
    S2R R6, SR_CTAID.X; ISETP.NE.AND P0, PT, R6, RZ, PT; @P0 BPT.TRAP 0x1;
    loop: IADD3 R6, R6, 0x1, RZ; ISETP.LT.AND P0, PT, R6, 0x2000, PT; @P0 BRA $loop; LDS R6, [0x1]; EXIT;)");
  kernel.launch.grid_size.x = 2;
  EXPECT_EQ(run_grid(kernel.program, kernel.launch, kernel.memory, {.thread_count = 2})->status, RunStatus::kFault);
}

TEST(Grid, ReportsTheLowestFaultingBlock) {
  TestKernel kernel("S2R R6, SR_CTAID.X; IMAD.WIDE R4, R6, 0x400, R4; STG.E [R4.64], R0; EXIT;");
  kernel.launch.grid_size.x = 100;
  const GridResult result = run_grid(kernel.program, kernel.launch, kernel.memory, {.thread_count = 3}).value();
  ASSERT_EQ(result.status, RunStatus::kFault);
  EXPECT_EQ(result.failed_blocks.at(0).block_index.x, 16);
}

}  // namespace
}  // namespace cudarr::emulator
