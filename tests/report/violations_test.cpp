// Races and uninitialized shared memory: in real recordings, and for each way of ordering on synthetic traces.
#include "analysis/checks/violations.h"

#include <gtest/gtest.h>

#include "analysis/fault/diagnosis.h"
#include "common/format.h"
#include "report/coverage_text.h"
#include "tests/support/synthetic_stop.h"
#include "tests/support/with_checks.h"

namespace cudarr {
namespace {

using Lines = std::vector<std::string>;
using test::value_or_throw;

// Each as "KIND LINE OTHER-LINE".
Lines list_violations(const Trace& trace) {
  const std::vector<Fault> faults = value_or_throw(find_faults(trace));
  Lines lines;
  for (const Fault& fault : faults) {
    const Diagnosis diagnosis = value_or_throw(diagnose_fault(trace, fault, faults));
    lines.push_back(format_text("{} {} {}", to_string(fault.kind), fault.line, diagnosis.chain.links.at(1).line));
  }
  return lines;
}

TEST(Violations, AMissingBarrierIsFoundWithBothLocations) {
  const Trace trace = test::with_checks("missing_syncthreads", "uninit,races");
  EXPECT_EQ(list_violations(trace), Lines{"race 23 20"});
  EXPECT_EQ(value_or_throw(find_faults(trace)).at(0).thread, (Dim3{32, 0, 0}));
}

TEST(Violations, NothingIsLookedForUnlessTheRunAskedForIt) {
  EXPECT_EQ(list_violations(test::with_checks("missing_syncthreads", "bounds,nan,uninit")), Lines{});
}

TEST(Violations, AWaitForAnEventThatWasNotYetRecordedIsNamed) {
  const Trace trace = test::with_checks("two_threads_event", "races");
  EXPECT_EQ(list_violations(trace), Lines{"race 15 10"});
  const std::vector<Fault> faults = value_or_throw(find_faults(trace));
  const Diagnosis diagnosis = value_or_throw(diagnose_fault(trace, faults.at(0), faults));
  EXPECT_EQ(diagnosis.chain.links.back().line, 41);
}

TEST(Violations, ALogThatLacksCallsProvesNoRace) {
  for (const LossKind loss : {LossKind::kHostEventsDropped, LossKind::kHostOrderNotLogged}) {
    const Trace trace = test::with_checks("two_threads_event", "races",
                                          [&](TraceBuilder& builder) { builder.losses.push_back({RunId(), loss, 1}); });
    EXPECT_EQ(list_violations(trace), Lines{});
    EXPECT_TRUE(format_coverage(value_or_throw(search_for_faults(trace)).coverage[0].back())
                    .starts_with("Streams were not checked"));
  }
}

TEST(Violations, ProgramsWithoutTheseMistakesHaveNoFalsePositive) {
  for (const char* name : {"ok_matmul_tiled", "ok_divergent_recursion", "enum_param", "debug_memory", "debug_signals",
                           "debug_types", "memory_patterns", "nan_masked_softmax", "uninit_workspace"}) {
    const FaultSearchResult found = value_or_throw(search_for_faults(test::with_checks(name, "uninit,races")));
    EXPECT_TRUE(std::ranges::none_of(found.faults, [](const Fault& fault) { return fault.counterpart.has_value(); }))
        << name;
  }
}

// Two warps, each with two active threads.
class SyntheticBlock : public testing::Test, protected test::SyntheticStop {
 protected:
  SyntheticBlock() {
    run.termination_reason = TerminationReason::kExited;
    run.checks = "races";
    warp.block_size = {64, 1, 1};
    add_host_event(Allocation{DeviceAddress(kBuffer), 4096});
    launch(1, kBuffer);
  }

  void store(uint32_t line, uint32_t value, const std::string& text = "STS [0x400], R2") {
    step(line, "MOV R2, R9", {value});
    step(line, text);
  }
  void load(uint32_t line, const std::string& text = "LDS R4, [0x400]") { step(line, text, {7}); }
  void barrier(const std::string& text = "BAR.SYNC.DEFER_BLOCKING 0x0") {
    step(50, text);
    step(50, "NOP");
  }
  void load_buffer_address() { step(60, "LDC.64 R6, c[0x0][0x210]", {0, kBuffer >> 32}); }
  void store_to_global(uint32_t line, const std::string& reg = "R4") {
    load_buffer_address();
    step(line, "STG.E desc[UR4][R6.64], " + reg);
  }
  Lines list_found_violations() {
    end_warp();
    return list_violations(trace());
  }
};

TEST_F(SyntheticBlock, AReadIsReportedWhicheverWarpComesFirst) {
  load(1);
  end_warp();
  store(2, 7);
  EXPECT_EQ(list_found_violations(), Lines{"race 1 2"});
}

TEST_F(SyntheticBlock, ABarrierOrdersButOnlyBetween) {
  store(1, 7);
  barrier();
  store(2, 8);
  end_warp();
  barrier();
  load(3);
  EXPECT_EQ(list_found_violations(), Lines{"race 3 2"});
}

TEST_F(SyntheticBlock, StoresOfDifferentValuesRace) {
  store(1, 7);
  end_warp();
  store(2, 8);
  EXPECT_EQ(list_found_violations(), Lines{"race 2 1"});
}

TEST_F(SyntheticBlock, WarpsMayEachStoreTheSameValueAndReadItBack) {
  store(1, 7);
  load(2);
  end_warp();
  store(1, 7);
  load(2);
  EXPECT_EQ(list_found_violations(), Lines{});
}

TEST_F(SyntheticBlock, AStoreThatChangesNothingIsNoRace) {
  store(1, 7);
  barrier();
  store(2, 7);
  end_warp();
  barrier();
  load(3);
  EXPECT_EQ(list_found_violations(), Lines{});
}

TEST_F(SyntheticBlock, TheHalvesOfAWordAreApart) {
  store(1, 7, "STS.U16 [0x400], R2");
  end_warp();
  store(2, 8, "STS.U16 [0x402], R2");
  load(3, "LDS.U8 R4, [0x401]");
  EXPECT_EQ(list_found_violations(), Lines{"race 3 1"});
}

TEST_F(SyntheticBlock, AtomicsRaceWithAPlainReadButNotWithEachOther) {
  store(1, 1, "ATOMS.ADD RZ, [0x400], R2");
  end_warp();
  store(1, 1, "ATOMS.ADD RZ, [0x400], R2");
  load(2);
  EXPECT_EQ(list_found_violations(), Lines{"race 2 1"});
}

TEST_F(SyntheticBlock, TheLoadOfACompareAndSwapLoopIsNoRace) {
  for (const bool last : {false, true}) {
    load(1);
    step(1, "ATOMS.CAST.SPIN R5, [0x400], R4, R4", {1});
    if (!last) end_warp();
  }
  EXPECT_EQ(list_found_violations(), Lines{});
}

TEST_F(SyntheticBlock, AnAsynchronousCopyRacesWithARead) {
  load_buffer_address();
  step(1, "LDGSTS.E.BYPASS.128 [0x400], desc[UR4][R6.64]");
  end_warp();
  load(2, "LDS R4, [0x408]");
  EXPECT_EQ(list_found_violations(), Lines{"race 2 1"});
}

TEST_F(SyntheticBlock, WhatFollowsAnyOtherWaitMayBeOrdered) {
  const Lines waits = {"BAR.SYNC.DEFER_BLOCKING 0x1, 0x40", "SYNCS.PHASECHK.TRANS64.TRYWAIT P0, [UR5], R0",
                       "UCGABAR_WAIT", "ATOMG.E.ADD.STRONG.GPU PT, R3, desc[UR4][R6.64], R2",
                       "LDG.E.STRONG.GPU R3, desc[UR4][R6.64]"};
  warp.block_size.x = kLanes * (waits.size() + 2);
  store(1, 7);
  for (const std::string& wait : waits) {
    end_warp();
    step(2, wait);
    load(3);
  }
  end_warp();
  step(4, "BAR.ARV 0x1, 0x40");  // This does not wait.
  load(5);
  EXPECT_EQ(list_found_violations(), Lines{"race 5 1"});
}

TEST_F(SyntheticBlock, ALoopThatPollsAFlagIsAWait) {
  store(1, 7, "STS [0x404], R2");
  store(2, 1);
  end_warp();
  const InstructionIndex poll = step(3, "LDS R4, [0x400]", {1});
  step(3, format_text("BRA {:#x}", 16 * poll.value));
  load(4, "LDS R4, [0x404]");
  EXPECT_EQ(list_found_violations(), Lines{});
}

TEST_F(SyntheticBlock, AStoreAfterAFenceMayBeAFlag) {
  store(1, 7, "STS [0x404], R2");
  step(2, "MEMBAR.ALL.CTA");
  store(3, 1);
  end_warp();
  load(4);
  load(5, "LDS R4, [0x404]");
  EXPECT_EQ(list_found_violations(), Lines{});
}

TEST_F(SyntheticBlock, BarriersAreNotCountedIfOneWarpOnlyArrives) {
  store(1, 7);
  barrier("BAR.SYNC.DEFER_BLOCKING 0x1");
  end_warp();
  step(2, "BAR.ARV 0x1, 0x40");
  load(3);
  EXPECT_EQ(list_found_violations(), Lines{});
}

TEST_F(SyntheticBlock, AHistoryWithoutItsStartProvesNothing) {
  store(1, 7);
  end_warp();
  warp.from_entry = false;
  load(2);
  EXPECT_EQ(list_found_violations(), Lines{});
}

class SyntheticUninitialized : public SyntheticBlock {
 protected:
  SyntheticUninitialized() { run.checks = "uninit"; }
};

TEST_F(SyntheticUninitialized, AValueIsFollowedThroughShufflesAndSharedMemoryToItsUse) {
  step(1, "S2R R0, SR_TID.X", {{0, 4}});
  step(1, "STS [0x400], RZ");
  load(2, "LDS R4, [R0+0x400]");
  step(3, "SHFL.IDX PT, R5, R4, 0x1, 0x1f", {7});
  step(4, "STS [0x410], R5");
  barrier();
  end_warp();
  barrier();
  load(5, "LDS R4, [0x410]");
  store_to_global(6);
  EXPECT_EQ(list_found_violations(), Lines{"uninitialised read 2 6"});
}

TEST_F(SyntheticUninitialized, AValueThatIsDiscardedIsNoViolation) {
  step(1, "STS [0x400], RZ");
  step(2, "LDS.64 R4, [0x400]", {0, 9});
  store_to_global(3, "R4");
  step(4, "ISETP.GT.AND P0, PT, R4, RZ, PT", {0});
  step(4, "SEL R5, R5, RZ, P0", {0});
  store_to_global(5, "R5");
  end_warp();
  EXPECT_EQ(list_found_violations(), Lines{});
}

TEST_F(SyntheticUninitialized, AValueIsFollowedOnlyWhereTheResultDependsOnIt) {
  step(1, "STS [0x400], RZ");
  step(2, "LDS.64 R4, [0x400]", {0, 9});
  step(3, "IMAD R8, R5, R4, RZ", {0});
  store_to_global(3, "R8");
  step(4, "LOP3.LUT R8, R5, R4, RZ, 0xc0, !PT", {0});
  store_to_global(4, "R8");
  step(5, "PRMT R8, R4, 0x5410, R5", {0x90000});
  store_to_global(5, "R8");
  step(6, "LOP3.LUT R8, R5, R4, RZ, 0x3c, !PT", {9});
  store_to_global(7, "R8");
  end_warp();
  EXPECT_EQ(list_found_violations(), Lines{"uninitialised read 2 7"});
}

TEST_F(SyntheticUninitialized, ACounterThatWasNeverZeroedIsFoundAtItsFirstAtomic) {
  store(1, 1, "ATOMS.ADD RZ, [0x400], R2");
  barrier();
  end_warp();
  barrier();
  load(2);
  store_to_global(3);
  EXPECT_EQ(list_found_violations(), Lines{"uninitialised read 1 3"});
}

TEST_F(SyntheticUninitialized, AnotherWarpOfTheSamePhaseMayHaveWrittenIt) {
  load(1);
  store_to_global(2);
  end_warp();
  store(3, 7);
  EXPECT_EQ(list_found_violations(), Lines{});
}

TEST_F(SyntheticUninitialized, ABulkCopyMayHaveWrittenIt) {
  load(1);
  store_to_global(2);
  end_warp();
  step(3, "UBLKCP.S.G [UR10], [UR4], UR6");
  EXPECT_EQ(list_found_violations(), Lines{});
}

TEST_F(SyntheticUninitialized, AWarpThatWasNotRecordedMayHaveWrittenIt) {
  load(1);
  store_to_global(2);
  EXPECT_EQ(list_found_violations(), Lines{});
}

// Launch 1 stores on stream 1. What the test adds comes after it.
class SyntheticStreams : public SyntheticBlock {
 protected:
  SyntheticStreams() {
    events.pop_back();
    for (const uint64_t stream : {1, 2}) enqueue_on(stream, Order{.kind = OrderKind::kStreamCreate, .flags = 1});
    launch_on(1, 1);
    step(1, "MOV R4, R9", {5});
    store_to_global(1);
    end_warp();
    warp.launch = LaunchId(2);
    warp.index = 0;
  }

  void enqueue_on(uint64_t stream, decltype(HostEvent::payload) what, bool asynchronous = true) {
    add_host_event(std::move(what));
    events.back().stream = stream;
    events.back().asynchronous = asynchronous;
  }
  void launch_on(uint64_t stream, uint64_t id) {
    launch(id, kBuffer);
    events.back().stream = stream;
  }
  Lines list_violations_with_reader(uint64_t stream = 2) {
    launch_on(stream, 2);
    load_buffer_address();
    load(2, "LDG.E R4, desc[UR4][R6.64]");
    return list_found_violations();
  }
};

TEST_F(SyntheticStreams, UnorderedLaunchesRace) { EXPECT_EQ(list_violations_with_reader(), Lines{"race 2 1"}); }

TEST_F(SyntheticStreams, TheLegacyStreamDoesNotWaitForANonBlockingOne) {
  EXPECT_EQ(list_violations_with_reader(0), Lines{"race 2 1"});
}

TEST_F(SyntheticStreams, TheLegacyStreamWaitsForAThreadsDefaultStream) {
  events.back().stream = 3;
  EXPECT_EQ(list_violations_with_reader(0), Lines{});
}

TEST_F(SyntheticStreams, ALaunchThatWasNotRecordedIsNamedWithTheOptionsThatRecordIt) {
  launch_on(2, 2);
  const FaultSearchResult search_result = value_or_throw(search_for_faults(trace()));
  EXPECT_TRUE(search_result.faults.empty());
  EXPECT_TRUE(format_coverage(search_result.coverage[0].back()).contains("--launch 1,2"));
}

TEST_F(SyntheticStreams, AnEventOrders) {
  enqueue_on(1, Order{OrderKind::kEventRecord, 1});
  enqueue_on(2, Order{OrderKind::kStreamWaitEvent, 1});
  EXPECT_EQ(list_violations_with_reader(), Lines{});
}

TEST_F(SyntheticStreams, ACopyToOrdinaryMemoryWaits) {
  enqueue_on(1, Copy{CopyKind::kDeviceToHost, DeviceAddress(0x1000), DeviceAddress(kBuffer), 4});
  EXPECT_EQ(list_violations_with_reader(), Lines{});
}

TEST_F(SyntheticStreams, APoolOrdersTheReuseOfItsMemory) {
  enqueue_on(1, Free{DeviceAddress(kBuffer)});
  enqueue_on(2, Allocation{DeviceAddress(kBuffer), 4096, MemoryKind::kPool});
  EXPECT_EQ(list_violations_with_reader(), Lines{});
}

TEST_F(SyntheticStreams, AGraphMayHoldAWait) {
  std::get<Launch>(events.back().payload).graph = 1;
  EXPECT_EQ(list_violations_with_reader(), Lines{});
}

TEST_F(SyntheticStreams, StoresOfTheSameValueOrToOtherBytesAreNoRace) {
  launch_on(2, 2);
  step(2, "MOV R4, R9", {5});
  store_to_global(2);
  store(3, 6, "STG.E desc[UR4][R6.64+0x4], R2");
  EXPECT_EQ(list_found_violations(), Lines{});
}

TEST_F(SyntheticStreams, ACopyOnAnotherStreamRacesWithAStore) {
  enqueue_on(0, Copy{CopyKind::kDeviceToHost, DeviceAddress(0x1000), DeviceAddress(kBuffer), 4}, false);
  EXPECT_EQ(list_violations(trace()), Lines{"race 1 103"});
}

}  // namespace
}  // namespace cudarr
