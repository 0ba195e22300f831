// Calls that are new, or that the log cannot express. The scenarios are in mock/unlogged_calls.cpp.
#include <gmock/gmock.h>

#include "tests/recorder/mock_run.h"

namespace cudarr::test {
namespace {

class UnloggedCalls : public testing::Test {
 protected:
  using Counts = std::map<std::string_view, uint64_t>;

  void run_scenario(const std::string& arguments, const LaunchHandler& handler = request_again) {
    run_.emplace(format_text("'{}' {}", get_mock_path("mock_unlogged_calls"), arguments), handler, get_agent_path(),
                 true);
    run_->finish();
  }

  static LaunchReply request_again(const LaunchRequest& /*request*/, AgentControl& /*control*/) { return {}; }

  Counts count_losses() const {
    Counts counts;
    for (const Loss& loss : run_->log.losses) counts[loss.name()] += loss.count;
    return counts;
  }

  static bool has_unlogged_write(const LaunchRequest& request) {
    return std::ranges::any_of(request.events, is_unlogged_write, &HostEvent::payload);
  }

  std::optional<MockRun> run_;
};

TEST_F(UnloggedCalls, CountAsTheLossThatTheirNameImplies) {
  struct Case {
    const char *call, *loss;
    bool may_write = false, may_allocate = false;
  };
  for (const Case& expected : std::vector<Case>{
           {"cuDeviceGetFuture 14000", nullptr},
           {"cuMemPrefetchAsync 13000", nullptr},
           {"cuMemBatchDecompressAsync 13000", "host_calls_not_logged", true},
           {"cuMemFutureAsync 14000", "host_calls_not_logged", true},
           {"cuMemFutureAsync dlsym", "host_calls_not_logged", true},
           {"cuMemsetD8Async 14000", "host_calls_not_logged", true},
           {"cuMemAllocFuture 14000", "host_calls_not_logged", true, true},
           {"cuGraphExecUpdate 14000", "host_calls_not_logged", true, true},
           {"cuGraphExecUpdate_v9 dlsym", "host_calls_not_logged", true, true},
           {"cuLaunchHostFunc 13020", "host_order_not_logged"},
           {"cuEventRecord 14000", "host_order_not_logged"},
           {"cuStreamWaitFuture dlsym", "host_order_not_logged"},
           {"cuLaunchGrid dlsym", "launches_not_logged", true},
           {"cuLaunchFuture 14000", "launches_not_logged", true},
           {"cuGraphLaunch 14000", "launches_not_logged", true},
       }) {
    SCOPED_TRACE(expected.call);
    run_scenario(format_text("call_between_launches {}", expected.call));
    EXPECT_EQ(count_losses(), (expected.loss != nullptr ? Counts{{expected.loss, 1}} : Counts()));
    ASSERT_GE(run_->requests.size(), 2);
    EXPECT_FALSE(has_unlogged_write(run_->requests[0]));
    EXPECT_EQ(has_unlogged_write(run_->requests[1]), expected.may_write);
    EXPECT_EQ(run_->requests[1].allocations_unlogged, expected.may_allocate);
    EXPECT_TRUE(run_->get_events<Memset>().empty());
  }
}

TEST_F(UnloggedCalls, NewerCopiesAreLogged) {
  run_scenario("copy_with_attributes");
  const DeviceAddress buffer = run_->get_events<Allocation>().at(0).address;
  std::vector<std::string> copies;
  for (const Copy& copy : run_->get_events<Copy>()) {
    EXPECT_EQ(copy.kind, CopyKind::kHostToDevice);
    copies.push_back(
        format_text("{}: {}x{}/{}", copy.destination - buffer, copy.size, copy.rows, copy.destination_pitch));
  }
  EXPECT_THAT(copies, testing::ElementsAre("0: 48x1/0", "0: 10x6/10", "0: 10x3/16", "64: 10x3/16"));
  EXPECT_EQ(count_losses(), (Counts{{"host_calls_not_logged", 1}, {"host_order_not_logged", 1}}));
}

TEST_F(UnloggedCalls, BatchesOfMemoryOperationsAreLogged) {
  run_scenario("run_memory_operations");
  std::map<uint64_t, uint32_t> words;
  for (const Memset& word : run_->get_events<Memset>()) words[word.destination.value] = word.value;
  EXPECT_EQ(words, (std::map<uint64_t, uint32_t>{{2000, 7}, {3000, 8}, {3004, 9}}));
  EXPECT_EQ(count_losses(), (Counts{{"host_order_not_logged", 1}}));
}

// The numbers are those of CUgraphNodeType.
TEST_F(UnloggedCalls, GraphNodesCountAsLosses) {
  run_scenario("launch_graph 3 5 6 7 9");
  EXPECT_EQ(count_losses(), (Counts{{"host_order_not_logged", 4}}));
  EXPECT_TRUE(run_->requests.empty());

  run_scenario("launch_graph 12 13");
  EXPECT_EQ(count_losses(), (Counts{{"graph_nodes_not_logged", 2}, {"host_order_not_logged", 1}}));
  // A conditional node may run kernels with probes, so the recorder gets the allocation although no launch is known.
  ASSERT_EQ(run_->requests.size(), 1);
  EXPECT_TRUE(std::holds_alternative<Allocation>(run_->requests[0].events.at(0).payload));
  EXPECT_TRUE(is_unlogged_write(run_->requests[0].events.back().payload));
}

TEST_F(UnloggedCalls, LaunchAttributesCountAsLosses) {
  run_scenario("launch_with_attributes");
  EXPECT_EQ(run_->get_events<Launch>().size(), 4);
  EXPECT_EQ(count_losses(), (Counts{{"host_order_not_logged", 2}, {"launch_overlap_not_recorded", 1}}));
}

TEST_F(UnloggedCalls, NewerWaysToBeginACaptureAreCounted) {
  for (const char* call : {"cuStreamBeginRecaptureToGraph", "cuStreamBeginFutureCapture"}) {
    std::vector<bool> synchronized;
    run_scenario(format_text("launch_during_capture {}", call), [&](const LaunchRequest&, AgentControl& control) {
      synchronized.push_back(control.synchronize_all().has_value());
      return LaunchReply{};
    });
    EXPECT_THAT(synchronized, testing::ElementsAre(false, true)) << call;
  }
}

TEST_F(UnloggedCalls, MemoryThatIsRegisteredForRdmaCountsAsExported) {
  run_scenario("register_for_rdma");
  EXPECT_TRUE(run_->get_events<Allocation>().at(0).exported);
}

using NewerCalls = UnloggedCalls;

TEST_F(NewerCalls, AGreenContextSharesTheKernelsOfItsPrimaryContext) {
  run_scenario("use_green_context");
  ASSERT_EQ(run_->requests.size(), 2);
  EXPECT_EQ(run_->requests[0].context, run_->requests[1].context);
  EXPECT_TRUE(run_->requests[1].new_functions.empty());
  EXPECT_TRUE(run_->get_events<Free>().empty());
}

TEST_F(NewerCalls, AWaitForAGivenContextHasThatContextsDevice) {
  run_scenario("synchronize_contexts");
  ASSERT_EQ(run_->log.events.size(), 4);
  EXPECT_EQ(run_->log.events[2].device, 3);
  EXPECT_EQ(run_->log.events[3].device, 0);
}

TEST_F(NewerCalls, EveryLaunchIsLoggedWithTheRequiredDimensions) {
  run_scenario("launch_one_thread", [](const LaunchRequest& request, AgentControl& control) {
    LaunchReply reply = finalize_kernels(request, control);
    reply.dimensions = {{KernelId(0), {64, 2, 1}, {2, 1, 1}}};
    return reply;
  });
  ASSERT_EQ(run_->get_events<Launch>().size(), 2);
  for (const Launch& launch : run_->get_events<Launch>()) {
    EXPECT_EQ(launch.block, (Dim3{64, 2, 1}));
    EXPECT_EQ(launch.grid, (Dim3{6, 2, 1}));
  }
  EXPECT_EQ(run_->application->get_started_launches().at(0).launches.at(0).block, (Dim3{64, 2, 1}));
}

using OlderPyTorch = UnloggedCalls;

TEST_F(OlderPyTorch, BlocksHaveTheRequestedSize) {
  run_scenario("allocate_tensor");
  EXPECT_EQ(run_->get_events<Allocation>().at(1).size, 1000);
}

}  // namespace
}  // namespace cudarr::test
