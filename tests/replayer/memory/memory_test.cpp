// The rules for order and memory, on synthetic traces.
#include "replayer/memory/memory.h"

#include <gtest/gtest.h>

#include <cstring>
#include <map>

#include "replayer/order/host_order.h"
#include "schema/log_gap.h"
#include "tests/replayer/scripted_trace.h"

namespace cudarr::test {
namespace {

constexpr std::nullopt_t kUnknown = std::nullopt;

MemoryValue read_bytes(const Trace& trace, StepPosition position, uint64_t address, size_t size,
                       Space space = Space::kGlobal) {
  return value_or_throw(read_memory(trace, position, 0, {space, DeviceAddress(address)}, size));
}

std::optional<uint32_t> read_word(const Trace& trace, StepPosition position, uint64_t address,
                                  Space space = Space::kGlobal) {
  const MemoryValue value = read_bytes(trace, position, address, 4, space);
  EXPECT_NE(value.bytes.empty(), value.unknown_reason.empty());
  if (value.bytes.empty()) return kUnknown;
  uint32_t number = 0;
  std::memcpy(&number, value.bytes.data(), 4);
  return number;
}

HostEvent make_order_event(OrderKind kind, uint64_t stream, uint64_t event = 0, uint32_t flags = 0) {
  return {.stream = stream, .payload = Order{kind, event, flags}};
}

HostEvent make_allocation_event(MemoryKind kind = MemoryKind::kDevice) {
  return {.payload = Allocation{DeviceAddress(64), 64, kind}};
}

TEST(HostOrder, FollowsStreamsEventsAndWaits) {
  using enum OrderKind;
  const auto first_precedes_last = [](std::vector<HostEvent> between, uint64_t from = 1, uint64_t to = 2) {
    std::vector<HostEvent> events = {make_order_event(kStreamCreate, 1), make_order_event(kStreamCreate, 2),
                                     make_order_event(kStreamCreate, 3, 0, 1), make_launch_event(1, from)};
    events.insert(events.end(), between.begin(), between.end());
    events.push_back(make_launch_event(9, to));
    const HostOrder host(events);
    EXPECT_FALSE(host.happens_before(events.size() - 1, 3));
    return host.happens_before(3, events.size() - 1);
  };
  EXPECT_TRUE(first_precedes_last({}, 1, 1));
  EXPECT_FALSE(first_precedes_last({}));
  EXPECT_TRUE(first_precedes_last({make_order_event(kStreamSynchronize, 1)}));
  EXPECT_FALSE(first_precedes_last({make_order_event(kStreamSynchronize, 2)}));
  EXPECT_TRUE(first_precedes_last({make_order_event(kDeviceSynchronize, 0)}));
  EXPECT_TRUE(first_precedes_last({make_order_event(kEventRecord, 1, 5), make_order_event(kStreamWaitEvent, 2, 5)}));
  EXPECT_TRUE(first_precedes_last({make_order_event(kEventRecord, 1, 5), make_order_event(kEventSynchronize, 0, 5)}));
  EXPECT_FALSE(first_precedes_last({make_order_event(kStreamWaitEvent, 2, 5), make_order_event(kEventRecord, 1, 5)}));
  EXPECT_FALSE(first_precedes_last({make_order_event(kEventRecord, 1, 5), make_order_event(kEventRecord, 3, 5),
                                    make_order_event(kStreamWaitEvent, 2, 5)}));
  EXPECT_TRUE(first_precedes_last({make_launch_event(2, 0)}));  // The legacy stream orders blocking streams,
  EXPECT_FALSE(first_precedes_last({}, 0, 3));                  // but not non-blocking ones.
  EXPECT_FALSE(first_precedes_last({}, 3, 0));
  EXPECT_TRUE(first_precedes_last({{.payload = Copy{CopyKind::kDeviceToHost}}}, 0, 3));
}

TEST(HostOrder, NodesOfOneGraphReplayAreNotOrdered) {
  const auto node = [](uint64_t replay) { return HostEvent{.payload = Launch{.graph = 1, .replay = replay}}; };
  const std::vector<HostEvent> events = {node(1), node(1), node(2)};
  const HostOrder host(events);
  EXPECT_FALSE(host.happens_before(0, 1));
  EXPECT_TRUE(host.happens_before(0, 2));
  EXPECT_TRUE(std::ranges::equal(host.get_concurrent_events(0), std::vector<size_t>{1}));
}

TEST(Order, GoesByLaunchBlockBarrierAndWarp) {
  const Trace trace =
      ScriptedTrace{.blocks = 2,
                    .warps_in_block = 2,
                    .scripts = {{.launch = 2}, {.block = 1}, {1, 0, 1, barrier()}, {1, 0, 0, barrier()}},
                    .events = {make_launch_event(1), make_launch_event(2)}}
          .open();
  const std::vector<StepPosition> expected = {make_position(3, 0), make_position(2, 0), make_position(3, 1),
                                              make_position(3, 2), make_position(2, 1), make_position(2, 2),
                                              make_position(1, 0), make_position(0, 0)};
  for (size_t i = 0; i < expected.size(); ++i) {
    EXPECT_EQ(value_or_throw(trace.get_step_position(StepIndex(i))), expected[i]) << i;
    EXPECT_EQ(value_or_throw(trace.get_step_number(expected[i])), StepIndex(i));
  }
  EXPECT_FALSE(trace.get_step_position(StepIndex(expected.size())));
  EXPECT_TRUE(value_or_throw(trace.happens_before(make_position(2, 0), make_position(3, 1))));
  EXPECT_FALSE(value_or_throw(trace.happens_before(make_position(3, 0), make_position(2, 0))));
  EXPECT_FALSE(value_or_throw(trace.happens_before(make_position(3, 0), make_position(1, 0))));
  EXPECT_TRUE(value_or_throw(trace.happens_before(make_position(1, 0), make_position(0, 0))));
}

TEST(Order, ABarrierThatLanesReachInGroupsCountsOnce) {
  const std::vector<ScriptStep> split = {{.opcode = kBarrierA, .lanes = {1}},
                                         {.opcode = kIdle, .lanes = {6}},
                                         {.opcode = kBarrierA, .lanes = {2}},
                                         {.opcode = kExit, .lanes = {4}},
                                         {.opcode = kIdle, .lanes = {3}}};
  const Trace trace = ScriptedTrace{.warps_in_block = 2, .scripts = {{1, 0, 0, split}, {1, 0, 1, barrier()}}}.open();
  EXPECT_TRUE(value_or_throw(trace.happens_before(make_position(0, 3), make_position(1, 1))));
  EXPECT_FALSE(value_or_throw(trace.happens_before(make_position(1, 0), make_position(0, 3))));
  EXPECT_TRUE(value_or_throw(trace.is_same_phase(make_position(0, 4), make_position(1, 1))));
}

TEST(Order, HistoriesWithoutTheirStartAreAlignedFromTheStop) {
  const auto open_with_running_warp = [](std::optional<ScriptOpcode> stopped_at) {
    return ScriptedTrace{.warps_in_block = 2,
                         .scripts = {{1, 0, 0, concat_steps({barrier(kBarrierB), barrier()}), false, kRunning},
                                     {1, 0, 1, barrier(), false, stopped_at}}}
        .open();
  };
  for (const ScriptOpcode unambiguous_stop : {kRunning, kAfterB}) {
    const Trace trace = open_with_running_warp(unambiguous_stop);
    EXPECT_TRUE(value_or_throw(trace.happens_before(make_position(0, 2), make_position(1, 1))));
    EXPECT_TRUE(value_or_throw(trace.is_same_phase(make_position(0, 3), make_position(1, 1))));
  }
  // It may have been released from barrier A and not yet have moved, or have exited long ago.
  for (const auto ambiguous_stop : {std::optional(kAfterA), std::optional<ScriptOpcode>()}) {
    const Trace trace = open_with_running_warp(ambiguous_stop);
    EXPECT_FALSE(value_or_throw(trace.happens_before(make_position(0, 2), make_position(1, 1))));
    EXPECT_TRUE(value_or_throw(trace.happens_before(make_position(1, 0), make_position(0, 3))));
  }
}

TEST(Memory, IsKnownBeforeAndAfterALoadAndAfterAStore) {
  const Trace trace =
      ScriptedTrace{
          .scripts = {{.steps = concat_steps({load(8, 1), store(8, 2), store(12, 3), store(13, 0xee, kStoreByte)})}}}
          .open();
  EXPECT_EQ(read_word(trace, make_position(0, 0), 8), 1);
  EXPECT_EQ(read_word(trace, make_position(0, 3), 8), 1);
  EXPECT_EQ(read_word(trace, make_position(0, 4), 8), 2);
  EXPECT_EQ(read_word(trace, make_position(0, 5), 12), kUnknown);
  EXPECT_EQ(read_word(trace, make_position(0, 8), 12), 0xee03);
  EXPECT_EQ(read_word(trace, make_position(0, 8), 10), 0xee030000);
  EXPECT_FALSE(read_bytes(trace, make_position(0, 4), 8, 4).assumed);

  const MemoryValue partial = read_bytes(trace, make_position(0, 4), 7, 2);
  EXPECT_EQ(partial.unknown_reason, "no recorded step reads or writes it");
  EXPECT_EQ(partial.known, (std::vector{false, true}));
  EXPECT_EQ(partial.partial, (Bytes{0, 2}));
}

TEST(Memory, AnotherWarpsStoreCountsOnlyAcrossABarrier) {
  const Trace trace = ScriptedTrace{Space::kShared,
                                    1,
                                    2,
                                    {{1, 0, 0, concat_steps({load(4, 0), barrier()})},
                                     {1, 0, 1, concat_steps({store(8, 7), barrier()})}}}
                          .open();
  EXPECT_TRUE(
      read_bytes(trace, make_position(0, 2), 8, 4, Space::kShared).unknown_reason.contains("another warp writes it"));
  EXPECT_EQ(read_word(trace, make_position(0, 3), 8, Space::kShared), 7);
  EXPECT_EQ(read_word(trace, make_position(0, 3), 8, Space::kGlobal), kUnknown);
  const MemoryLocation location{Space::kShared, DeviceAddress(9)};
  EXPECT_EQ(value_or_throw(find_last_writer(trace, make_position(0, 3), 0, location))->position, make_position(1, 1));
  EXPECT_EQ(value_or_throw(find_last_writer(trace, make_position(0, 2), 0, location)), std::nullopt);
}

TEST(Memory, AWriteToAnUnknownAddressInvalidatesValues) {
  for (const auto& unknown_write : {call_driver(), store(0, 0, kStoreUnknownAddress)}) {
    const Trace trace =
        ScriptedTrace{.scripts = {{.steps = concat_steps({load(8, 1), unknown_write, load(12, 2)})}}}.open();
    EXPECT_TRUE(value_or_throw(trace.get_summaries({}))[0].unknown_writes);
    EXPECT_EQ(read_word(trace, make_position(0, 2), 8), 1);
    EXPECT_EQ(read_word(trace, make_position(0, 4), 8), kUnknown);
    EXPECT_EQ(read_word(trace, make_position(0, 2), 12), kUnknown);
    EXPECT_EQ(read_word(trace, make_position(0, 4), 12), 2);
  }
}

TEST(Memory, ADriverRoutineDoesNotWriteTheProgramsBuffers) {
  const Trace trace = ScriptedTrace{.scripts = {{.steps = concat_steps({store(64, 1), store(8, 2), call_driver()})}},
                                    .events = {make_allocation_event(), make_launch_event(1)}}
                          .open();
  EXPECT_EQ(read_word(trace, make_position(0, 6), 64), 1);
  EXPECT_EQ(read_word(trace, make_position(0, 6), 8), kUnknown);
}

TEST(Memory, BlocksThatWereNotRecordedAreAssumedNotToRace) {
  const std::vector<ScriptStep> steps =
      concat_steps({load(8, 1), load(12, 5), load(12, 6), store(16, 4, kAtomic), load(16, 9)});
  const Trace partial = ScriptedTrace{.blocks = 2, .scripts = {{.steps = steps}}}.open();
  EXPECT_EQ(read_word(partial, make_position(0, 8), 8),
            kUnknown);  // The atomic may have let another block go on to write it.
  EXPECT_EQ(read_word(partial, make_position(0, 6), 8), 1);
  EXPECT_TRUE(read_bytes(partial, make_position(0, 6), 8, 4).assumed);
  EXPECT_EQ(read_word(partial, make_position(0, 4), 12), kUnknown);  // Two loads disagree, so the assumption is false.
  EXPECT_EQ(read_word(partial, make_position(0, 5), 12), 6);
  EXPECT_EQ(read_word(partial, make_position(0, 6), 16),
            kUnknown);  // An atomic says that others are meant to write it.
  EXPECT_EQ(read_word(partial, make_position(0, 7), 16), 4);
  EXPECT_EQ(read_word(partial, make_position(0, 8), 16), kUnknown);

  const Trace complete = ScriptedTrace{.scripts = {{.steps = steps}}}.open();
  EXPECT_EQ(read_word(complete, make_position(0, 6), 16), 4);
  EXPECT_EQ(read_word(complete, make_position(0, 8), 16), 9);
  EXPECT_EQ(read_word(complete, make_position(0, 8), 8), 1);
}

TEST(Memory, AMissingWarpOfTheBlockMayWriteAtAnyBarrier) {
  const Trace trace = ScriptedTrace{Space::kShared, 1, 2, {{.steps = concat_steps({load(8, 1), barrier()})}}}.open();
  EXPECT_EQ(read_word(trace, make_position(0, 2), 8, Space::kShared), 1);
  EXPECT_EQ(read_word(trace, make_position(0, 3), 8, Space::kShared), kUnknown);
}

TEST(Memory, AnImageHoldsBackToTheLastWrite) {
  ScriptedTrace script{.space = Space::kLocal, .scripts = {{1, 0, 0, store(8, 2), false, kRunning}}};
  script.stop.memory = {{Space::kLocal, {}, 1, 0, DeviceAddress(4), Bytes(8, 0xff)},
                        {Space::kLocal, {}, 0, 0, DeviceAddress(4), {1, 0, 0, 0, 2, 0, 0, 0}}};
  const Trace trace = script.open();
  EXPECT_EQ(read_word(trace, make_position(0, 0), 4, Space::kLocal), 1);
  EXPECT_EQ(read_word(trace, make_position(0, 0), 8, Space::kLocal), kUnknown);
  EXPECT_EQ(read_word(trace, make_position(0, 2), 8, Space::kLocal), 2);
}

TEST(Memory, WhatAFaultingLoadReturnedIsNotMemory) {
  ScriptedTrace script{.scripts = {{1, 0, 0, concat_steps({load(4096, 1), load(10, 1)}), true, kRunning}}};
  script.stop.unmapped = {{DeviceAddress(4096), 4096}};
  const Trace trace = script.open();
  EXPECT_EQ(read_bytes(trace, make_position(0, 1), 4096, 4).unknown_reason, "the GPU has no memory there");
  EXPECT_EQ(read_word(trace, make_position(0, 3), 10), kUnknown);
}

TEST(Memory, WhatAWarpMovesAfterItsFaultIsNotMemory) {
  ScriptedTrace script{.scripts = {{1, 0, 0, concat_steps({load(8, 1), load(4096, 0), load(12, 0)}), true, kRunning}}};
  script.stop.unmapped = {{DeviceAddress(4096), 4096}};
  const Trace trace = script.open();
  EXPECT_EQ(read_word(trace, make_position(0, 3), 8), 1);
  EXPECT_EQ(read_word(trace, make_position(0, 3), 12), kUnknown);
}

TEST(Memory, NothingPropagatesAlongAnIncompleteLog) {
  ScriptedTrace script{.scripts = {{1, 0, 0, store(64, 7)}, {.launch = 9}},
                       .events = {make_allocation_event(), make_launch_event(1), make_launch_event(9)}};
  EXPECT_EQ(read_word(script.open(), make_position(1, 0), 64), 7);
  script.losses = {{.kind = LossKind::kHostEventsDropped, .count = 7}};
  EXPECT_EQ(read_word(script.open(), make_position(1, 0), 64), kUnknown);
}

TEST(Memory, ParametersAreTheLaunchsArguments) {
  const Trace trace =
      ScriptedTrace{.scripts = {{}},
                    .events = {{.payload = Launch{.id = LaunchId(1), .arguments = {1, 0, 0, 0, 2, 1, 0, 0}}}}}
          .open();
  EXPECT_EQ(read_word(trace, make_position(0, 0), 0x214, Space::kConstant), 0x102);
  EXPECT_EQ(read_word(trace, make_position(0, 0), 0x216, Space::kConstant), kUnknown);
}

TEST(Memory, PropagatesAcrossFullyRecordedLaunches) {
  // Launch 1 stores to 64, launch 3 is queried, and launch 4 loads from 68.
  const auto open_with_events = [](std::vector<HostEvent> between, MemoryKind kind = MemoryKind::kDevice) {
    ScriptedTrace script{.scripts = {{1, 0, 0, store(64, 7)}, {.launch = 3}, {4, 0, 0, load(68, 8)}},
                         .events = {make_allocation_event(kind), make_launch_event(1)}};
    script.events.insert(script.events.end(), between.begin(), between.end());
    script.events.insert(script.events.end(), {make_launch_event(3), make_launch_event(4)});
    return script.open();
  };
  const auto copy = [](uint64_t address, uint64_t stream = 0) {
    return HostEvent{.stream = stream, .payload = Copy{CopyKind::kHostToDevice, DeviceAddress(address), {}, 4}};
  };
  const MemoryLocation location{Space::kGlobal, DeviceAddress(64)};
  EXPECT_EQ(read_word(open_with_events({}), make_position(1, 0), 64), 7);
  EXPECT_EQ(read_word(open_with_events({}), make_position(1, 0), 68), 8);
  EXPECT_EQ(read_word(open_with_events({}, MemoryKind::kManaged), make_position(1, 0), 64), kUnknown);
  EXPECT_EQ(read_word(open_with_events({copy(72)}), make_position(1, 0), 64), 7);
  EXPECT_TRUE(
      read_bytes(open_with_events({copy(64)}), make_position(1, 0), 64, 4).unknown_reason.contains("a copy wrote it"));
  EXPECT_EQ(read_word(open_with_events({copy(68, 5)}), make_position(1, 0), 68), kUnknown);
  EXPECT_EQ(read_word(open_with_events({make_launch_event(2)}), make_position(1, 0), 64), kUnknown);
  EXPECT_EQ(read_word(open_with_events({{.payload = Free{DeviceAddress(64)}}, make_allocation_event()}),
                      make_position(1, 0), 64),
            kUnknown);
  EXPECT_EQ(read_word(open_with_events({{.payload = Memset{DeviceAddress(64), 16, 1, 0, 0xabcd, 2}}}),
                      make_position(1, 0), 65),
            0xcdabcdab);
  EXPECT_EQ(value_or_throw(find_last_writer(open_with_events({}), make_position(1, 0), 0, location))->position,
            make_position(0, 1));
  EXPECT_EQ(value_or_throw(find_last_writer(open_with_events({copy(64)}), make_position(1, 0), 0, location)),
            std::nullopt);
}

TEST(Memory, IsNotCarriedAcrossAnExportOrAGapInTheLog) {
  ScriptedTrace script{.scripts = {{1, 0, 0, store(64, 7)}, {.launch = 2}},
                       .events = {make_allocation_event(), make_launch_event(1), make_launch_event(2)}};
  EXPECT_EQ(read_word(script.open(), make_position(1, 0), 64), 7);
  std::get<Allocation>(script.events[0].payload).exported = true;
  EXPECT_EQ(read_word(script.open(), make_position(1, 0), 64), kUnknown);
  edit_gap(script.events[2].gap_before).unlogged = true;
  EXPECT_EQ(
      value_or_throw(find_last_writer(script.open(), make_position(1, 0), 0, {Space::kGlobal, DeviceAddress(64)})),
      std::nullopt);
}

// A block without races, simulated: in each phase a word belongs to one warp, or is only read.
class RaceFreeBlock {
 public:
  static constexpr uint32_t kWarps = 3, kWords = 6;
  using Words = std::array<uint32_t, kWords>;
  struct ExpectedState {
    int phase;
    Words words;  // As this warp would load them; 0 for those that another warp owns.
  };

  explicit RaceFreeBlock(uint32_t seed) : random_(seed), expected_states(kWarps) {
    for (uint32_t& word : memory_) word = ++counter_;
    for (uint32_t warp = 0; warp < kWarps; ++warp) script.scripts.push_back({.index = warp, .stopped_at = kRunning});
    const int phases = 1 + static_cast<int>(random_() % 5);
    for (int phase = 0; phase < phases; ++phase) run_phase(phase, phases);
    Bytes image(sizeof(Words));
    std::memcpy(image.data(), memory_.data(), image.size());
    script.stop.memory = {{.space = Space::kShared, .bytes = image}};
    for (uint32_t warp = 0; warp < kWarps && seed % 4 != 0; ++warp) drop_history_start(warp);
  }

 private:
  void run_phase(int phase, int phases) {
    for (uint32_t& owner : owners_) owner = random_() % (2 * kWarps);
    const ScriptOpcode closing = random_() % 2 == 0 ? kBarrierA : kBarrierB;
    for (uint32_t warp = 0; warp < kWarps; ++warp) {
      Script& warp_script = script.scripts[warp];
      if (!warp_script.stopped_at) continue;
      // At the stop some warps have been released from the last barrier but have not moved.
      if (phase != 0 && phase + 1 == phases && random_() % 4 == 0) continue;
      warp_script.stopped_at = kRunning;
      add_steps(warp, phase, {{kIdle}});
      for (unsigned accesses = random_() % 4; accesses > 0; --accesses) add_access(warp, phase);
      if (warp != 0 && random_() % 12 == 0) {
        warp_script.stopped_at.reset();
        expected_states[warp].push_back(get_expected_state(warp, phase));
      } else if (phase + 1 < phases || (warp != 0 && random_() % 3 == 0)) {
        add_steps(warp, phase, {{closing}});
        warp_script.stopped_at = closing == kBarrierA ? kAfterA : kAfterB;
      }
    }
  }

  void add_access(uint32_t warp, int phase) {
    const uint32_t word = random_() % kWords;
    if (owners_[word] == warp && random_() % 3 != 0) {
      add_steps(warp, phase, store(4 * word, ++counter_));
      memory_[word] = counter_;
    } else if (owners_[word] == warp || owners_[word] >= kWarps) {
      add_steps(warp, phase, load(4 * word, memory_[word]));
    }
  }

  ExpectedState get_expected_state(uint32_t warp, int phase) const {
    ExpectedState state{phase, memory_};
    for (uint32_t word = 0; word < kWords; ++word)
      if (owners_[word] != warp && owners_[word] < kWarps) state.words[word] = 0;
    return state;
  }

  void add_steps(uint32_t warp, int phase, const std::vector<ScriptStep>& steps) {
    script.scripts[warp].steps.insert(script.scripts[warp].steps.end(), steps.begin(), steps.end());
    expected_states[warp].insert(expected_states[warp].end(), steps.size(), get_expected_state(warp, phase));
  }

  void drop_history_start(uint32_t warp) {
    Script& warp_script = script.scripts[warp];
    const auto lost = static_cast<ptrdiff_t>(random_() % warp_script.steps.size());
    warp_script.steps.erase(warp_script.steps.begin(), warp_script.steps.begin() + lost);
    expected_states[warp].erase(expected_states[warp].begin(), expected_states[warp].begin() + lost);
    warp_script.from_entry = lost == 0;
  }

  std::mt19937 random_;
  uint32_t counter_ = 0;
  Words memory_{}, owners_{};

 public:
  ScriptedTrace script{Space::kShared, 1, kWarps};
  std::vector<std::vector<ExpectedState>> expected_states;  // Before each step of each warp.
};

TEST(Memory, WhatItClaimsOfARaceFreeBlockIsTrue) {
  size_t known_count = 0, query_count = 0;
  for (uint32_t seed = 0; seed < 300; ++seed) {
    const RaceFreeBlock block(seed);
    const Trace trace = block.script.open();
    const auto get_expected = [&](StepPosition position) {
      return block.expected_states[position.warp.value][position.step.value];
    };
    std::vector<StepPosition> positions;
    for (StepIndex number; number.value < trace.step_count(); ++number.value) {
      const StepPosition position = value_or_throw(trace.get_step_position(number));
      ASSERT_EQ(value_or_throw(trace.get_step_number(position)), number);
      for (const StepPosition earlier : positions) {
        const int distance = get_expected(position).phase - get_expected(earlier).phase;
        ASSERT_FALSE(value_or_throw(trace.happens_before(position, earlier))) << "seed " << seed;
        ASSERT_TRUE(distance == 0 || !value_or_throw(trace.is_same_phase(earlier, position))) << "seed " << seed;
        if (earlier.warp == position.warp) continue;
        const bool proved = value_or_throw(trace.happens_before(earlier, position));
        ASSERT_TRUE(seed % 4 == 0 ? proved == (distance > 0) : !proved || distance > 0) << "seed " << seed;
      }
      positions.push_back(position);
      for (uint32_t i = 0; i < RaceFreeBlock::kWords; ++i) {
        const uint32_t expected = get_expected(position).words[i];
        const auto found = expected != 0 ? read_word(trace, position, 4 * i, Space::kShared) : kUnknown;
        query_count += expected != 0 ? 1 : 0;
        known_count += found ? 1 : 0;
        ASSERT_EQ(found.value_or(expected), expected) << "seed " << seed << ", step " << number.value << ", word " << i;
      }
    }
  }
  EXPECT_GT(known_count, query_count / 2);
}

}  // namespace
}  // namespace cudarr::test
