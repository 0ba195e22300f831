// What is concluded about the last writer of memory, on synthetic host logs and on recordings with edited logs.
#include "analysis/host/provenance.h"

#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "analysis/fault/diagnosis.h"
#include "analysis/fault/fault_context.h"
#include "analysis/host/launch_count.h"
#include "analysis/host/reruns.h"
#include "report/fault_context_text.h"
#include "report/fault_text.h"
#include "report/host/host_json.h"
#include "report/host/host_text.h"
#include "report/host/provenance_text.h"
#include "report/pack/host_log_reduction.h"
#include "report/slice/chain_formatter.h"
#include "schema/log_gap.h"
#include "tests/support/synthetic_stop.h"
#include "tests/support/with_checks.h"

namespace cudarr {
namespace {

class SyntheticProvenance : public testing::Test, protected test::SyntheticStop {
 protected:
  static constexpr DeviceAddress kFirst{kBuffer}, kSecond{kBuffer + 4096};
  static constexpr uint32_t kHighWord = kBuffer >> 32;

  SyntheticProvenance() {
    add_host_event(Allocation{kFirst, 4096});
    add_host_event(Allocation{kSecond, 4096});
  }

  // For a read at the start of kFirst, after the steps so far, in the last launch.
  Provenance find_origin(uint64_t value, unsigned size = 4, uint64_t step_index = 0) {
    for (const HostEvent& event : events)
      if (const auto* launch_event = std::get_if<Launch>(&event.payload)) warp.launch = launch_event->id;
    const MemoryRead read{{WarpId(0), WarpStep(step_index)}, 0, {Space::kGlobal, kFirst}, size, value};
    return test::value_or_throw(find_provenance(trace(), read));
  }

  // "LINE: CAUSE | " for each cause, with "!" after the line of a finding, and then the caveats.
  std::string describe_origin(uint64_t value, unsigned size = 4, uint64_t step_index = 0) {
    const Provenance found = find_origin(value, size, step_index);
    const Trace& recording = trace();
    std::string text;
    for (const HostCause& cause : found.causes)
      text += format_text("{}{}: {} | ", 100 + events[cause.event].stack.value, cause.is_bug ? "!" : "",
                          format_host_cause(recording, cause));
    return text + format_writer_caveats(recording, found.caveats);
  }

  // Drops the events from `first` up to `end` as the recorder does. The others are then numbered again.
  void drop_range(size_t first, size_t end) {
    std::vector<bool> drop(events.size());
    std::fill(drop.begin() + static_cast<ptrdiff_t>(first), drop.begin() + static_cast<ptrdiff_t>(end), true);
    drop_events(events, drop);
    for (size_t index = 0; index < events.size(); ++index) events[index].stack = StackId(index);
    losses.push_back({RunId(), LossKind::kHostEventsDropped, end - first});
  }

  // Gives the kernel a store through its second argument. Only one of its two blocks is recorded.
  void add_store_through_second_argument() {
    warp.grid_size = {2, 1, 1};
    step(1, "LDC.64 R2, c[0x0][0x218]");
    instruction(2, "STG.E desc[UR4][R2.64], R0");
  }

  void launch_in_graph(uint64_t id, uint64_t argument, uint64_t replay = 1) {
    launch(id, argument);
    std::get<Launch>(events.back().payload).graph = 1;
    std::get<Launch>(events.back().payload).replay = replay;
    events.back().time = id;
  }

  std::string explain_address(uint64_t launch_id, DeviceAddress address) {
    return format_address_diagnosis(test::value_or_throw(HostView::create(trace(), RunId(), LaunchId(launch_id)))
                                        .diagnose_address(address, std::nullopt));
  }
};

TEST_F(SyntheticProvenance, JsonNamesTheHostWriterTheAllocationAndTheOffset) {
  add_host_event(Memset{.destination = kFirst, .size = 4});
  launch(1, kFirst.value);
  const Provenance provenance = find_origin(0);
  const Trace& recording = trace();
  const auto writer = make_writer_json(recording, provenance);
  EXPECT_EQ(writer.at("kind"), "memset");
  EXPECT_EQ(writer.at("line"), 102);
  EXPECT_TRUE(make_writer_json(recording, {}).is_null());

  const HostView view = test::value_or_throw(HostView::create(recording, RunId(), LaunchId(1)));
  const auto underflow = make_position_json(
      view.get_allocation_offset(DeviceAddress(kBuffer - 8), *view.find_containing_allocation(kFirst)));
  EXPECT_EQ(underflow.at("allocation").at("kind"), "device");
  EXPECT_EQ(underflow.at("offset"), -8);
  EXPECT_EQ(underflow.at("allocation").at("size"), 4096);
  EXPECT_EQ(underflow.at("allocation").at("allocated_at").at("line"), 100);
  EXPECT_TRUE(make_address_json(view.resolve_address({Space::kShared, DeviceAddress(4)})).at("allocation").is_null());
}

TEST_F(SyntheticProvenance, ADroppedCopyIsNotReplacedByAnEarlierWrite) {
  add_host_event(Copy{.destination = kFirst, .size = 4});
  add_host_event(Copy{.destination = kFirst, .size = 4});
  launch(1, kFirst.value);
  drop_range(3, 4);
  EXPECT_EQ(describe_origin(7),
            "102: a copy from the host is the last logged write to it | "
            "The log is incomplete, so a call that it lacks may have written it.");
}

TEST_F(SyntheticProvenance, ADroppedCopyToOtherMemoryAddsNoCaveat) {
  add_host_event(Copy{.destination = kFirst, .size = 4});
  add_host_event(Copy{.destination = kSecond, .size = 4});
  launch(1, kFirst.value);
  drop_range(3, 4);
  EXPECT_EQ(describe_origin(7), "102: a copy from the host wrote it, and no launch came between | ");
}

TEST_F(SyntheticProvenance, ManyGapsWithManyRangesAreReadBack) {
  for (uint64_t id = 1; id <= 100; ++id) {
    launch(id, kFirst.value);
    edit_gap(events.back().gap_before).dropped = true;
    for (uint64_t range = 0; range < 16; ++range)
      edit_gap(events.back().gap_before).written.push_back({kSecond + (8 * range), 4});
  }
  EXPECT_EQ(test::value_or_throw(trace().get_events()).back().gap_before->written, events.back().gap_before->written);
}

TEST_F(SyntheticProvenance, DroppedLaunchesAreCountedAndCanBeFollowed) {
  for (uint64_t id = 1; id <= 10; ++id) launch(id, kSecond.value);
  drop_range(3, 9);
  EXPECT_EQ(describe_origin(7),
            "The log has no copy or memset to it since its allocation; in the log, 3 launches ran without this buffer "
            "among the arguments. The log dropped 6 launches since then, which may have written it.");
  EXPECT_EQ(find_origin(7).rerun_target, (MemoryTarget{0, 0, 4, LaunchId(10)}));
  const LaunchCount count = test::value_or_throw(count_launches(trace(), RunId()));
  EXPECT_EQ(std::tuple(count.total, count.logged, count.exact), std::tuple(10U, 4U, true));
}

TEST_F(SyntheticProvenance, AWriteAfterTheLastGapIsStillTheWriter) {
  launch(1, kFirst.value);
  add_host_event(Copy{.destination = kFirst, .size = 4});
  launch(2, kFirst.value);
  drop_range(2, 3);
  EXPECT_EQ(describe_origin(7), "102: a copy from the host wrote it, and no launch came between | ");
}

TEST_F(SyntheticProvenance, AnUnloggedCallCountsOnlyWhereItWasMade) {
  add_host_event(Copy{.destination = kFirst, .size = 4});
  launch(1, kFirst.value);
  losses.push_back({RunId(), LossKind::kHostCallsNotLogged, 1});
  edit_gap(events[2].gap_before).unlogged = true;
  EXPECT_EQ(describe_origin(7), "102: a copy from the host wrote it, and no launch came between | ");
  std::swap(events[2].gap_before, events[3].gap_before);
  EXPECT_TRUE(describe_origin(7).contains("a call that it lacks may have written it"));
}

TEST_F(SyntheticProvenance, ALossWithoutAPositionMayLieAnywhere) {
  launch(1, kFirst.value);
  using enum LossKind;
  for (const LossKind kind : {kHostEventsDropped, kHostEventsDamaged, kHostCallsNotLogged, kLaunchesNotLogged,
                              kGraphNodesNotLogged, kDeviceLaunches, kCutShort, kRedactedValues}) {
    losses = {{RunId(), kind, 1}};
    EXPECT_EQ(describe_origin(7),
              "The log has no copy or memset to it since its allocation. The log is incomplete, so a call that it "
              "lacks may have written it.")
        << losses[0].name();
  }
}

TEST_F(SyntheticProvenance, AnEarlierRecordersLogIsIntactInItsTail) {
  add_host_event(Copy{.destination = kFirst, .size = 4});
  for (uint64_t id = 1; id < 37'000; ++id) launch(id < 8000 ? id : id + 20'000, kSecond.value);
  launch(57'000, kFirst.value);
  losses.push_back({RunId(), LossKind::kHostEventsDropped, 20'000});
  EXPECT_TRUE(describe_origin(7).starts_with("102: a copy from the host is the last logged write to it"));
  events[30'000].payload = Copy{.destination = kFirst, .size = 4};
  EXPECT_EQ(describe_origin(7),
            "30100: a copy from the host wrote it; since then, 7001 launches ran without this buffer among the "
            "arguments | ");
}

TEST_F(SyntheticProvenance, AnEarlierPackIsIntactJustBeforeARecordedLaunch) {
  add_host_event(Copy{.destination = kFirst, .size = 4});
  for (int count = 0; count < 254; ++count) add_host_event(Order{});
  launch(1, kFirst.value);
  losses.push_back({RunId(), LossKind::kHostEventsDropped, 9, "To fit, packing left out 9 host calls."});
  EXPECT_EQ(describe_origin(7), "102: a copy from the host wrote it, and no launch came between | ");
  EXPECT_FALSE(test::value_or_throw(count_launches(trace(), RunId())).exact);
  std::swap(events[1].payload, events[2].payload);
  EXPECT_TRUE(describe_origin(7).starts_with("101: a copy from the host is the last logged write to it"));
}

TEST_F(SyntheticProvenance, ADroppedSynchronizationIsNotReportedAsAMissingOne) {
  add_host_event(Copy{.destination = kFirst, .size = 4});
  events.back().stream = 1;
  add_host_event(Order{OrderKind::kDeviceSynchronize});
  launch(1, kFirst.value);
  drop_range(3, 4);
  EXPECT_EQ(describe_origin(7), "102: a copy from the host wrote it, and no launch came between | ");
}

TEST_F(SyntheticProvenance, AWaitIsNotReportedAsEarlyIfTheRecordMayHaveBeenDropped) {
  for (const OrderKind kind : {OrderKind::kEventRecord, OrderKind::kStreamWaitEvent, OrderKind::kEventRecord}) {
    add_host_event(Order{kind, 1});
    events.back().stream = kind == OrderKind::kEventRecord ? 1 : 2;
  }
  drop_range(2, 3);
  const Trace& written = trace();
  EXPECT_TRUE(
      find_early_waits(written, test::value_or_throw(HostView::create(written, RunId(), std::nullopt))).empty());
}

TEST_F(SyntheticProvenance, DroppedAllocationsKeepTheNumbersOfLaterOnes) {
  add_host_event(Free{kFirst});
  add_host_event(Allocation{kFirst, 64});
  add_host_event(Free{kFirst});
  add_host_event(Allocation{kFirst, 128});
  launch(1, kFirst.value);
  drop_range(3, 5);
  EXPECT_EQ(get_allocation(trace(), 3).number, 4);
  // The first allocation was not the previous owner.
  EXPECT_EQ(describe_origin(7), "103!: no copy, memset or earlier launch has written it since this allocation | ");
}

TEST_F(SyntheticProvenance, TheListOfCallsCountsDroppedLaunches) {
  for (uint64_t id = 1; id <= 10; ++id) launch(id, kSecond.value);
  drop_range(3, 10);
  const auto calls = test::value_or_throw(find_preceding_calls(trace(), nullptr, {}));
  EXPECT_EQ(format_skipped_calls(calls.end()[-2]), "7 other calls");
}

TEST_F(SyntheticProvenance, ALaunchWithUnknownArgumentsMayHaveGotTheBuffer) {
  add_host_event(Copy{.destination = kFirst, .size = 4});
  launch(1, 0);
  std::get<Launch>(events.back().payload).arguments.clear();
  launch(2, kFirst.value);
  losses.push_back({RunId(), LossKind::kLaunchArgumentsUnknown, 1});
  EXPECT_EQ(describe_origin(7), "After the copy from the host at host.cpp:102, launch 1 (kernel) may have written it.");
}

TEST_F(SyntheticProvenance, AnotherBlockOfAnInPlaceKernelMayHaveStoredIt) {
  add_store_through_second_argument();
  add_host_event(Copy{.destination = kFirst, .size = 4096});
  launch(1, kFirst.value, kFirst.value);
  EXPECT_EQ(describe_origin(7),
            "102: a copy from the host is the last logged write to it | Steps of this launch that were not recorded "
            "may have changed it: the kernel stores to this buffer through argument 2.");
  EXPECT_EQ(find_origin(7).rerun_target, (MemoryTarget{0, 0, 4, LaunchId(1), true}));
}

TEST_F(SyntheticProvenance, AKernelThatStoresOnlyToAnotherBufferLeavesTheCopyAsTheOrigin) {
  add_store_through_second_argument();
  add_host_event(Copy{.destination = kFirst, .size = 4096});
  launch(1, kFirst.value, kSecond.value);
  EXPECT_EQ(describe_origin(7), "102: a copy from the host wrote it, and no launch came between | ");
  EXPECT_FALSE(find_origin(7).rerun_target);
}

TEST_F(SyntheticProvenance, MemoryThatAnotherBlockMayHaveWrittenIsNoFinding) {
  add_store_through_second_argument();
  launch(1, kFirst.value, kFirst.value);
  EXPECT_FALSE(find_origin(7).causes.at(0).is_bug);
}

TEST_F(SyntheticProvenance, AMemsetIsComparedInEveryByte) {
  add_host_event(Memset{.destination = kFirst, .size = 4096});
  launch(1, kFirst.value);
  EXPECT_EQ(describe_origin(0), "102: a memset to 0x0 wrote it, and no launch came between | ");
  EXPECT_EQ(describe_origin(1 << 28), "A write that was not recorded put it there.");
  launch(2, kSecond.value);
  EXPECT_EQ(describe_origin(1 << 28),
            "The memset to 0x0 at host.cpp:102 wrote another value; launch 1 (kernel) got this buffer and may have "
            "written it.");
}

TEST_F(SyntheticProvenance, AWriteToSomeOfTheBytesIsReportedAsPartial) {
  add_host_event(Memset{.destination = kFirst, .size = 4096});
  add_host_event(Copy{.destination = kFirst + 4, .size = 4});
  launch(1, kFirst.value);
  EXPECT_EQ(describe_origin(uint64_t{7} << 32, 8),
            "103: a copy from the host wrote part of it, and no launch came between | ");
}

TEST_F(SyntheticProvenance, ACopyOfAnotherValueIsNotTheOrigin) {
  add_host_event(Memset{.destination = kSecond, .size = 4096});
  add_host_event(Copy{CopyKind::kDeviceToDevice, kFirst, kSecond, 4096});
  launch(1, kFirst.value);
  EXPECT_EQ(find_origin(0).causes.size(), 3);
  EXPECT_EQ(describe_origin(7), "A write that was not recorded put it there.");
}

TEST_F(SyntheticProvenance, ACopyIsNotTheOriginOnceALoadHasSeenAnotherValue) {
  add_host_event(Copy{.destination = kFirst, .size = 4096});
  launch(1, kFirst.value);
  step(1, "LDC.64 R2, c[0x0][0x210]", {0, kHighWord});
  step(2, "LDG.E R4, desc[UR4][R2.64]", {5});
  step(3, "LDG.E R5, desc[UR4][R2.64]", {7});
  EXPECT_EQ(describe_origin(5, 4, 1), "102: a copy from the host wrote it, and no launch came between | ");
  EXPECT_EQ(describe_origin(7, 4, 2), "A write that was not recorded put it there.");
}

TEST_F(SyntheticProvenance, ExportedMemoryIsNotReportedAsUninitialized) {
  std::get<Allocation>(events[0].payload).exported = true;
  const std::string expected =
      "A process or device to which the program exported it can write this memory directly, which leaves no record.";
  launch(1, 0);
  EXPECT_EQ(describe_origin(7), expected);
  add_host_event(Allocation{.address = kFirst, .size = 512, .parent = kFirst});
  launch(2, kFirst.value);
  EXPECT_EQ(describe_origin(7), expected);
}

TEST_F(SyntheticProvenance, AGraphsTemporaryLivesAsLongAsItsSegment) {
  add_host_event(Allocation{.address = kFirst, .size = 512, .parent = kFirst});
  add_host_event(Free{kFirst, true});
  launch_in_graph(1, kFirst.value);
  launch_in_graph(2, kFirst.value, 2);
  // A rerun must watch the segment, since a watch on the block would end during the capture.
  EXPECT_EQ(find_origin(7).rerun_target, (MemoryTarget{0, 0, 4, LaunchId(2)}));
  launch(3, kFirst.value);
  add_host_event(Free{kFirst});
  launch_in_graph(4, kFirst.value, 3);
  EXPECT_EQ(explain_address(2, kFirst),
            "The address is at the start of the 512-byte buffer allocated at host.cpp:102. The host freed it at "
            "host.cpp:107, after the launch.");
  EXPECT_TRUE(explain_address(3, kFirst).ends_with("and freed at host.cpp:103."));
  EXPECT_TRUE(explain_address(4, kFirst).ends_with("and freed at host.cpp:107."));
}

TEST_F(SyntheticProvenance, TemporariesThatSharedAnAddressAreNamedByTheirSegment) {
  for (const uint64_t size : {2048, 512}) {
    add_host_event(Allocation{.address = kFirst, .size = size, .parent = kFirst});
    add_host_event(Free{kFirst, true});
  }
  launch_in_graph(1, kFirst.value);
  EXPECT_EQ(explain_address(1, kFirst), "The address is at the start of the 4 KiB buffer allocated at host.cpp:100.");
}

TEST_F(SyntheticProvenance, ABlockThatWasReleasedBetweenReplaysIsReported) {
  add_host_event(Allocation{.address = kFirst, .size = 512, .parent = kFirst});
  launch_in_graph(1, kFirst.value);
  add_host_event(Free{kFirst, true});
  launch_in_graph(2, kFirst.value, 2);
  EXPECT_TRUE(explain_address(2, kFirst).ends_with("and returned to the caching allocator at host.cpp:104."));
}

TEST_F(SyntheticProvenance, AShortenedLogKeepsItsGapsAndItsCountOfLaunches) {
  add_host_event(Copy{.destination = kFirst, .size = 4});
  for (uint64_t id = 1; id <= 1000; ++id) launch(id, kSecond.value);
  warp.launch = LaunchId(500);
  const Trace& original = trace();
  TraceBuilder builder;
  test::value_or_throw(builder.add(original, make_full_slices(original, original.get_ordered_warps())));
  shorten_host_log(builder);
  test::value_or_throw(builder.write(original.path()));
  const Trace packed = test::value_or_throw(Trace::open(original.path()));
  const LaunchCount count = test::value_or_throw(count_launches(packed, RunId()));
  EXPECT_EQ(std::tuple(count.total, count.logged, count.exact), std::tuple(1000U, 257U, true));
  const Provenance found = test::value_or_throw(find_provenance(packed, {.location = {Space::kGlobal, kFirst}}));
  EXPECT_TRUE(found.causes.empty());
  const std::string caveats = format_writer_caveats(packed, found.caveats);
  EXPECT_TRUE(caveats.contains("The log dropped 244 launches") && caveats.contains("a call that it lacks"));
}

std::string describe_first_fault(const Trace& trace) {
  const std::vector<Fault> faults = test::value_or_throw(find_faults(trace));
  const Diagnosis diagnosis = test::value_or_throw(diagnose_fault(trace, faults.at(0), faults));
  std::string text;
  for (const Fact& fact : diagnosis.facts) text += format_fact(trace, fact) + "\n";
  const FormattedChain chain = format_chain(trace, diagnosis.chain);
  for (const FormattedLink& link : chain.links) text += format_text("{}: {} {}\n", link.line, link.text, link.detail);
  return text;
}

TEST(EditedLog, MemoryIsNotReportedAsUninitializedWhenItsCopyWasLost) {
  for (const LossKind kind : {LossKind::kHostEventsDropped, LossKind::kHostCallsNotLogged}) {
    const std::string text =
        describe_first_fault(test::with_checks("late_block_huge_grid", "", [&](TraceBuilder& builder) {
          std::erase_if(builder.events,
                        [](const HostEvent& event) { return std::holds_alternative<Copy>(event.payload); });
          builder.losses.push_back({RunId(), kind, 1});
        }));
    EXPECT_TRUE(text.contains("The log is incomplete") && !text.contains("has written it")) << text;
  }
}

TEST(EditedLog, TheCheckOfUninitialisedReadsReportsUnloggedCalls) {
  const std::string text =
      describe_first_fault(test::with_checks("uninit_checked", "uninit", [](TraceBuilder& builder) {
        builder.losses.push_back({RunId(), LossKind::kHostCallsNotLogged, 1});
      }));
  EXPECT_TRUE(text.contains("but some calls were not logged") && !text.contains("nothing has written")) << text;
}

// The kernel stores through a pointer that it keeps in uniform registers across the call of a failed assert.
TEST(RecordedProvenance, AKernelWithAnAssertIsKnownNotToWriteItsInput) {
  const std::string text =
      describe_first_fault(test::value_or_throw(Trace::open(test::get_fixture_path("torch_embedding_assert"))));
  EXPECT_TRUE(text.contains("a copy from the host wrote it, and no launch came between")) << text;
}

// Makes the faulting launch a graph's, and frees each live block of the caching allocator just before it.
TEST(EditedLog, FreeingAGraphsBlocksChangesNothingInTheChain) {
  for (const char* name : {"torch_embedding_assert", "triton_missing_mask", "cupy_jit_launch80"}) {
    const Trace original = test::value_or_throw(Trace::open(test::get_fixture_path(name)));
    const size_t launch =
        test::value_or_throw(original.find_launch(RunId(), *test::value_or_throw(find_faults(original)).at(0).launch))
            .value();
    const Trace edited = test::with_checks(name, "", [&](TraceBuilder& builder) {
      std::get<Launch>(builder.events[launch].payload).graph = 1;
      for (const AllocationLifetime& lifetime : test::value_or_throw(original.get_allocations()))
        if (lifetime.parent && lifetime.allocation_event < launch && lifetime.free_event.value_or(SIZE_MAX) > launch)
          builder.events.insert(builder.events.begin() + static_cast<ptrdiff_t>(launch),
                                {.payload = Free{lifetime.allocation.address, true}});
    });
    const std::string text = describe_first_fault(edited);
    EXPECT_FALSE(text.contains("freed memory") || text.contains("had been freed")) << text;
    EXPECT_EQ(text, describe_first_fault(original)) << name;
  }
}

}  // namespace
}  // namespace cudarr
