// The gaps that a long or incomplete host log gets, and the marks on exported memory.
#include "recorder/host_log/host_log.h"

#include "tests/recorder/mock_run.h"

namespace cudarr::test {
namespace {

class LongLog : public testing::Test {
 protected:
  static constexpr DeviceAddress kBuffer{0x7f0000000000};

  void add_launches(uint64_t count) {
    for (uint64_t added = 0; added < count; ++added) window_.add({.payload = Launch{LaunchId(++launch_count_)}});
  }

  EventWindow window_;
  uint64_t launch_count_ = 0;
};

TEST_F(LongLog, KeepsTheLastCopyToABufferAndCountsTheLaunchesAroundIt) {
  add_launches(10'000);
  window_.add({.payload = Memset{.destination = kBuffer, .size = 4}});
  add_launches(5000);
  window_.add({.payload = Copy{.destination = kBuffer, .size = 8}});
  add_launches(45'000);
  const std::vector<HostEvent> events = window_.events();
  const auto copy = std::ranges::find_if(events, [](const HostEvent& event) { return event.gap_before != nullptr; });
  ASSERT_TRUE(copy != events.end() && std::holds_alternative<Copy>(copy->payload));
  const LogGap &before = *copy->gap_before, &after = *copy[1].gap_before;
  EXPECT_EQ(before.first_launch, std::get<Launch>(copy[-1].payload).id + 1);
  EXPECT_EQ(before.first_launch + before.launch_count, LaunchId(15'001));
  EXPECT_TRUE(before.may_write({kBuffer, 4}));
  EXPECT_EQ(after.first_launch, LaunchId(15'001));
  EXPECT_EQ(after.first_launch + after.launch_count, std::get<Launch>(copy[1].payload).id);
  EXPECT_FALSE(after.may_write({kBuffer, 4}));
}

TEST_F(LongLog, StaysBoundedAndCoversEveryDroppedWrite) {
  constexpr uint64_t kCopyCount = 100'000;
  for (uint64_t index = 0; index < kCopyCount; ++index)
    window_.add({.payload = Copy{.destination = kBuffer + (16 * index), .size = 8}});
  const std::vector<HostEvent> events = window_.events();
  EXPECT_LT(events.size(), 45'000);
  const auto first = std::ranges::find_if(events, [](const HostEvent& event) { return event.gap_before != nullptr; });
  ASSERT_NE(first, events.end());
  const DeviceAddress end = std::get<Copy>(first->payload).destination;
  for (DeviceAddress address = std::get<Copy>(first[-1].payload).destination + 16; address < end;
       address = address + 16)
    ASSERT_TRUE(first->gap_before->may_write({address, 1}));
  EXPECT_FALSE(first->gap_before->may_write({end, 1}));
}

TEST_F(LongLog, ARestoredLaunchSplitsItsGap) {
  add_launches(60'000);
  window_.restore(EventNumber(14'999), {.payload = Launch{LaunchId(15'000)}});
  LaunchId expected(1);
  for (const HostEvent& event : window_.events()) {
    if (event.gap_before) expected = expected + event.gap_before->launch_count;
    ASSERT_EQ(std::get<Launch>(event.payload).id, std::exchange(expected, expected + 1));
  }
}

TEST(HostLogGaps, AnUnloggedWriteLeavesAGapAtItsPosition) {
  const protocol::Marks marks{};
  HostLog log(marks);
  const HostEvent event{.payload = Memset{.size = 4}};
  for (const protocol::Lost lost : {protocol::Lost::kStack, protocol::Lost::kCall}) {
    log.add_record(lost);
    log.add_record(event);
  }
  log.add_record(event);
  log.add_record(protocol::Lost::kGraphNode);
  log.add_record(protocol::Submission{.serial = 1, .events = {event, {.payload = kUnloggedWrite}, event}});
  log.add_record(event);
  log.add_record(event);
  std::string gaps;
  for (const HostEvent& each : log.finish(RunId()).events)
    gaps += each.gap_before && each.gap_before->unlogged ? "1" : "0";
  EXPECT_EQ(gaps, "0101100");
}

TEST(HostLogExports, ReachEveryBlockOfTheSegmentAndTheChecks) {
  const protocol::Marks marks{};
  HostLog log(marks, true);
  const DeviceAddress segment(0x7f0000000000);
  log.add_record(HostEvent{.payload = Allocation{segment, 4096}});
  log.add_record(HostEvent{.payload = Allocation{.address = segment, .size = 512, .parent = segment}});
  log.add_record(protocol::Exported{segment, 1});
  log.add_record(HostEvent{.payload = Allocation{.address = segment + 512, .size = 512, .parent = segment}});
  LaunchRequest request;
  log.complete_request(request);
  EXPECT_EQ(request.exported_allocation_count, 1);
  ASSERT_EQ(request.events.size(), 4);
  EXPECT_EQ(get_written_range(request.events[2]), (AddressRange{segment, 4096}));
  EXPECT_TRUE(std::get<Allocation>(request.events[3].payload).exported);
  const FinishedLog finished = log.finish(RunId());
  ASSERT_EQ(finished.events.size(), 3);
  for (const HostEvent& event : finished.events) EXPECT_TRUE(std::get<Allocation>(event.payload).exported);
}

TEST(HostLogExports, AreSeenInEachCallOfTheDriver) {
  MockRun run("$program exports");
  run.finish();
  ASSERT_EQ(run.get_events<Allocation>().size(), 6);
  for (const Allocation& allocation : run.get_events<Allocation>())
    EXPECT_EQ(allocation.exported, allocation.size % 2 == 1) << allocation.size;
}

}  // namespace
}  // namespace cudarr::test
