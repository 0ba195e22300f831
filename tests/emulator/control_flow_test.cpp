#include "tests/emulator/emulator_fixture.h"

namespace cudarr::emulator {
namespace {

TEST(ControlFlow, ReconvergesAtBsync) {
  TestKernel kernel(R"(
    ISETP.LT.AND P0, PT, R0, 0x5, PT; BSSY B0, $end; @P0 BRA $then;
    VOTE.ANY R6, PT, PT; BRA $join;
    then: VOTE.ANY R6, PT, PT;
    join: BSYNC B0;
    end: VOTE.ANY R7, PT, PT; EXIT;)");
  EXPECT_EQ(kernel.run(), RunStatus::kCompleted);
  EXPECT_EQ(kernel.read_register(6, 0), 0x1f);
  EXPECT_EQ(kernel.read_register(6, 5), ~0x1fU);
  EXPECT_EQ(kernel.read_register(7, 0), ~0U);
}

TEST(ControlFlow, BsyncDoesNotWaitForLanesThatBreakOrExit) {
  TestKernel kernel(R"(
    BSSY B1, $end; BSSY B0, $after; ISETP.LT.AND P0, PT, R0, 0x8, PT; @P0 BRA $side;
    inner: BSYNC B0;
    after: VOTE.ANY R6, PT, PT;
    outer: BSYNC B1;
    end: VOTE.ANY R7, PT, PT; EXIT;
    side: ISETP.EQ.AND P1, PT, R0, RZ, PT; @P1 EXIT;
    ISETP.LT.AND P1, PT, R0, 0x4, PT; @P1 BREAK B0; @P1 BRA $outer; BRA $inner;)");
  EXPECT_EQ(kernel.run(), RunStatus::kCompleted);
  EXPECT_EQ(kernel.read_register(6, 31), ~0xfU);
  EXPECT_EQ(kernel.read_register(7, 31), ~1U);
}

TEST(ControlFlow, EachLaneGetsASpinlockThatAnotherLaneHolds) {
  TestKernel kernel(R"(
    BSSY B0, $held; MOV R6, RZ; MOV R7, 0x1;
    spin: YIELD; ATOMG.E.CAS.STRONG.GPU PT, R8, [R2], R6, R7; ISETP.NE.AND P0, PT, R8, RZ, PT; @P0 BRA $spin;
    BSYNC B0;
    held: LDG.E R9, [R2.64+0x4]; IADD3 R9, R9, 0x1, RZ; STG.E [R2.64+0x4], R9;
    ATOMG.E.EXCH.STRONG.GPU PT, RZ, [R2], RZ; EXIT;)",
                    96);
  EXPECT_EQ(kernel.run(), RunStatus::kCompleted);
  EXPECT_EQ(kernel.read_word(1), 96);
}

TEST(ControlFlow, CollectiveJoinsLanesFromTwoCopies) {
  TestKernel kernel(R"(
    MOV R15, 0xffffffff; ISETP.LT.AND P0, PT, R0, 0x10, PT; @P0 BRA $low;
    WARPSYNC.COLLECTIVE R15, $high_end; SHFL.BFLY PT, R6, R0, 0x10, 0x1f; ENDCOLLECTIVE;
    high_end: MOV R7, 0x1; EXIT;
    low: WARPSYNC.COLLECTIVE R15, $low_end; SHFL.BFLY PT, R6, R0, 0x10, 0x1f; ENDCOLLECTIVE;
    low_end: MOV R7, 0x2; EXIT;)");
  EXPECT_EQ(kernel.run(), RunStatus::kCompleted);
  for (unsigned lane = 0; lane < kLanes; ++lane) {
    EXPECT_EQ(kernel.read_register(6, lane), lane ^ 16);
    EXPECT_EQ(kernel.read_register(7, lane), lane < 16 ? 2 : 1);
  }
}

TEST(ControlFlow, ExclusiveWarpSyncSeparatesLanesWithDifferentMasks) {
  TestKernel kernel(R"(
    LOP3.LUT R6, R0, 0x18, RZ, 0xc0, !PT; MOV R7, 0xff; SHF.L.U32 R7, R7, R6, RZ;
    WARPSYNC R7; VOTE.ANY R8, PT, PT; WARPSYNC.EXCLUSIVE R7; VOTE.ANY R9, PT, PT; EXIT;)");
  EXPECT_EQ(kernel.run(), RunStatus::kCompleted);
  EXPECT_EQ(kernel.read_register(8, 9), ~0U);
  EXPECT_EQ(kernel.read_register(9, 9), 0xff00);
}

TEST(ControlFlow, AllLanesTakeADivergenceBranchIfAGuardIsFalse) {
  for (const uint32_t true_count : {0, 5, 32}) {
    TestKernel kernel(format_text(
        "MOV R6, RZ; ISETP.LT.AND P0, PT, R0, {:#x}, PT; @P0 BRA.DIV ~URZ, $end; MOV R6, 0x1; end: EXIT;", true_count));
    EXPECT_EQ(kernel.run(), RunStatus::kCompleted);
    for (const unsigned lane : {0, 31}) EXPECT_EQ(kernel.read_register(6, lane), true_count == 32 ? 1 : 0);
  }
}

TEST(ControlFlow, BarrierOrdersSharedMemoryAndCountsVotes) {
  TestKernel kernel(R"(
    ISETP.GE.AND P0, PT, R0, 0x46, PT; @P0 EXIT;
    STS [R0.X4], R0; ISETP.LT.AND P1, PT, R0, 0x21, PT; BAR.RED.POPC 0x0, P1; B2R.RESULT R7;
    IADD3 R6, -R0, 0x45, RZ; LDS R6, [R6.X4]; EXIT;)",
                    128);
  EXPECT_EQ(kernel.run(), RunStatus::kCompleted);
  EXPECT_EQ(kernel.read_register(6, 0), 69);
  EXPECT_EQ(kernel.read_register(7, 69), 33);
}

TEST(ControlFlow, NamedBarrierPairsAProducerWithAConsumer) {
  TestKernel kernel(R"(
    ISETP.LT.AND P0, PT, R0, 0x20, PT; @P0 BRA $consume; ISETP.LT.AND P0, PT, R0, 0x40, PT; @P0 EXIT;
    STS [RZ], R0; BAR.ARV 0x3, 0x40; EXIT;
    consume: BAR.SYNC 0x3, 0x40; LDS R6, [RZ]; EXIT;)",
                    96);
  EXPECT_EQ(kernel.run(), RunStatus::kCompleted);
  EXPECT_EQ(kernel.read_register(6, 0), 95);
}

TEST(ControlFlow, BarrierWithAThreadCountWaitsForExitedWarps) {
  TestKernel kernel("ISETP.GE.AND P0, PT, R0, 0x20, PT; @P0 EXIT; BAR.SYNC 0x1, 0x40; EXIT;", 64);
  EXPECT_EQ(kernel.run(), RunStatus::kDeadlock);
}

TEST(ControlFlow, ReportsWhatEachWarpOfADeadlockWaitsFor) {
  TestKernel kernel("SHF.R.U32.HI R6, RZ, 0x5, R0; BAR.SYNC R6; EXIT;", 64);
  ASSERT_EQ(kernel.run(), RunStatus::kDeadlock);
  ASSERT_EQ(kernel.get_result().pending.size(), 2);
  for (const PendingLanes& pending : kernel.get_result().pending) {
    EXPECT_EQ(pending.wait, (Wait{WaitKind::kBlockBarrier, pending.group.warp_index}));
    EXPECT_EQ(kernel.code[pending.group.instruction].opcode, "BAR");
  }
}

TEST(ControlFlow, EndsAnEndlessLoopAtTheStepLimit) {
  TestKernel kernel("loop: BRA $loop;");
  kernel.options.max_step_count = 1000;
  EXPECT_EQ(kernel.run(), RunStatus::kStepLimit);
  EXPECT_EQ(kernel.get_result().step_count, 1000);
}

TEST(ControlFlow, ReportsATrapAndAPcOutsideTheCode) {
  TestKernel trap("ISETP.EQ.AND P0, PT, R0, 0x3, PT; @P0 BPT.TRAP 0x1; EXIT;");
  ASSERT_EQ(trap.run(), RunStatus::kTrap);
  EXPECT_EQ(trap.get_result().faults.at(0).group.lanes, LaneMask::only(3));
  for (const std::string_view body :
       {"NOP;", "CS2R R20, SRZ; RET.ABS.NODEC R20 0x0;", "CS2R R6, SRZ; CALL.ABS.NOINC R6; EXIT;"}) {
    TestKernel kernel(body);
    ASSERT_EQ(kernel.run(), RunStatus::kFault);
    EXPECT_EQ(kernel.get_result().faults.at(0).kind, FaultKind::kInvalidPc);
  }
}

// Lane 0 branches on the clock, and might then store to shared memory.
constexpr std::string_view kLostLaneBody = R"(
  STS [R0.X4], R0; BAR.SYNC 0x0; LDS R6, [RZ];
  ISETP.NE.AND P0, PT, R0, RZ, PT; @P0 BRA $join;
  CS2R.32 R8, SR_CLOCKLO; ISETP.NE.AND P1, PT, R8, RZ, PT; @P1 BRA $join; STS [RZ], R8;
  join: BAR.SYNC 0x0; LDS R7, [RZ]; LDG.E R9, [R4.64]; EXIT;)";

TEST(LostLanes, MakeOnlyTheLoadsThatTheirStoresCouldPrecedeUnknown) {
  TestKernel kernel(kLostLaneBody, 64);
  ASSERT_EQ(kernel.run(), RunStatus::kIncomplete);
  const LostLanes& lost = kernel.get_result().lost.at(0);
  EXPECT_EQ(lost.cause, LossCause::kUnknownBranch);
  EXPECT_EQ(lost.reason, UnknownReason::kHardwareInput);
  EXPECT_EQ(lost.group.lanes, LaneMask::only(0));
  EXPECT_EQ(kernel.read_register(6, 40), 0);
  EXPECT_EQ(kernel.get_reason(7, 40), UnknownReason::kMissingStore);
  EXPECT_EQ(kernel.read_register(9, 40), 0);
}

TEST(LostLanes, CanBeAssumedToStoreNothingToGlobalMemory) {
  for (const bool ignores : {false, true}) {
    TestKernel kernel("ISETP.EQ.AND P0, PT, R0, RZ, PT; @P0 STG.E [R8.64], R0; LDG.E R6, [R4.64]; EXIT;");
    kernel.options.ignores_missing_global_stores = ignores;
    ASSERT_EQ(kernel.run(), RunStatus::kIncomplete);
    EXPECT_EQ(kernel.get_reason(6, 1), ignores ? UnknownReason::kNone : UnknownReason::kMissingStore);
  }
}

TEST(LostLanes, AreNotADeadlockForThoseThatWait) {
  TestKernel kernel(R"(
    ISETP.GE.AND P0, PT, R0, 0x40, PT; @P0 EXIT; ISETP.LT.AND P0, PT, R0, 0x20, PT; @P0 NEWOPCODE; BAR.SYNC 0x1, 0x40; EXIT;)",
                    96);
  ASSERT_EQ(kernel.run(), RunStatus::kIncomplete);
  ASSERT_EQ(kernel.get_result().lost.size(), 2);
  EXPECT_EQ(kernel.get_result().lost[0].cause, LossCause::kUnsupportedInstruction);
  EXPECT_EQ(kernel.get_result().lost[1].cause, LossCause::kWaitsForLostLane);
}

TEST(WarpOperations, CombineTheActiveLanes) {
  TestKernel kernel(R"(
    LOP3.LUT R6, R0, 0x3, RZ, 0xc0, !PT; MATCH.ANY R7, R6; REDUX.SUM UR4, R0; MOV R8, UR4;
    SHFL.DOWN PT, R9, R0, 0x2, 0x181f; SHFL.UP PT, R10, R0, 0x2, 0x1800; SHFL.IDX PT, R11, R0, 0x1e, 0x1f; EXIT;)",
                    24);
  EXPECT_EQ(kernel.run(), RunStatus::kCompleted);
  for (unsigned lane = 0; lane < 24; ++lane) {
    EXPECT_EQ(kernel.read_register(7, lane), 0x111111U << (lane % 4));
    EXPECT_EQ(kernel.read_register(8, lane), 276);
    EXPECT_EQ(kernel.read_register(9, lane), lane % 8 < 6 ? lane + 2 : lane);
    EXPECT_EQ(kernel.read_register(10, lane), lane % 8 >= 2 ? lane - 2 : lane);
    EXPECT_EQ(kernel.get_reason(11, lane), UnknownReason::kInactiveLane);
  }
}

}  // namespace
}  // namespace cudarr::emulator
