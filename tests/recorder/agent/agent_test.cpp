// What the agent logs and executes, against a mock driver. The scenarios are in mock/program.cpp.
#include <atomic>
#include <set>

#include "tests/recorder/mock_run.h"

namespace cudarr::test {
namespace {

using namespace std::chrono_literals;
using Numbers = std::vector<uint64_t>;

template <class Range, class Project>
Numbers project_numbers(const Range& range, Project project) {
  Numbers numbers;
  for (const auto& item : range) numbers.push_back(static_cast<uint64_t>(std::invoke(project, item)));
  return numbers;
}

uint64_t get_launch_id(const Launch& launch) { return launch.id.value; }
uint64_t get_kernel_id(const Launch& launch) { return launch.kernel.value; }

TEST(Agent, ArmsTheDebuggerBeforeInit) {
  MockRun run("exec $program handshake");
  run.finish();
  EXPECT_EQ(run.read_output(), format_text("{} 156 0 14 1 ", getpid()));
  EXPECT_EQ(run.application->cuda_version(), "13.1");
  EXPECT_TRUE(run.log.losses.empty());
}

TEST(Agent, DoesNotRecordAProcessIfNoRecorderReplies) {
  MockRun run("$program one_launch && $program handshake && $program launches");
  run.finish();
  EXPECT_EQ(run.read_output(), "0 0 7 0 0 ");
  EXPECT_EQ(run.get_events<Launch>().size(), 1);
}

TEST(Agent, LogsNothingFromAForkedChild) {
  MockRun run("$program forks");
  run.finish();
  EXPECT_EQ(project_numbers(run.get_events<Launch>(), get_number_argument), Numbers{1});
}

TEST(Agent, NumbersEveryKindOfLaunchButNotARefusedOne) {
  MockRun run("$program launches");
  run.finish();
  const auto launches = run.get_events<Launch>();
  ASSERT_EQ(project_numbers(launches, get_launch_id), (Numbers{1, 2, 3, 4}));
  EXPECT_EQ(project_numbers(launches, get_number_argument), (Numbers{1, 2, 3, 4}));
  EXPECT_EQ(project_numbers(launches, get_kernel_id), (Numbers{0, 0, 1, 0}));
  EXPECT_EQ(launches[0].grid, (Dim3{2, 3, 4}));
  EXPECT_EQ(launches[0].block, (Dim3{32, 1, 1}));
  EXPECT_EQ(launches[0].dynamic_shared, 48);
  EXPECT_EQ(launches[0].arguments, (Bytes{0x88, 0x77, 0x66, 0x55, 0x44, 0x33, 0x22, 0x11, 1, 0, 0, 0}));
  EXPECT_EQ(launches[2].grid, (Dim3{5, 1, 1}));
  ASSERT_EQ(run.requests.size(), 2);
  EXPECT_EQ(run.requests[1].new_functions.at(0).symbol, "second");
}

TEST(Agent, RepeatsRequestsUntilAKernelIsFinalized) {
  MockRun run("$program launches", [](const LaunchRequest&, AgentControl&) { return LaunchReply{}; });
  run.finish();
  EXPECT_EQ(project_numbers(run.requests, [](auto& request) { return request.new_functions.size(); }),
            (Numbers{1, 0, 0, 1, 0}));
}

TEST(Agent, HooksAProgramThatLooksTheDriverUp) {
  MockRun run(format_text("'{}' '{}'", get_mock_path("mock_loader"), get_mock_path("libcuda.so.1")));
  run.finish();
  EXPECT_EQ(project_numbers(run.log.events, &HostEvent::stream), (Numbers{0, 1, 0, 0, 0}));
}

TEST(Agent, KeepsTheUsersPreloadAndItsRtldNext) {
  const ScopedVariable preload("LD_PRELOAD", get_mock_path("libmock_interposer.so"));
  MockRun run("$program one_launch");
  run.finish();
  EXPECT_EQ(run.read_output(), "next is the agent ");
  EXPECT_EQ(run.get_events<Launch>().size(), 1);
}

TEST(Agent, PassesCallsOnToALibraryPreloadedAfterIt) {
  MockRun run(format_text("LD_PRELOAD=$LD_PRELOAD:'{}' $program one_launch", get_mock_path("libmock_interposer.so")));
  run.finish();
  EXPECT_TRUE(run.read_output().starts_with("next is /")) << run.read_output();
  EXPECT_EQ(run.get_events<Launch>().size(), 1);
}

TEST(Agent, TakesAHandleForANewFunctionAfterItsOwnerEnded) {
  MockRun run("$program reloads");
  run.finish();
  EXPECT_EQ(project_numbers(run.get_events<Launch>(), get_kernel_id), (Numbers{0, 0, 1, 2, 2, 1, 2, 2, 3, 4, 4, 5}));
  EXPECT_EQ(project_numbers(run.requests, [](auto& request) { return request.ended_contexts.size(); }),
            (Numbers{0, 0, 0, 0, 1, 0}));
  EXPECT_EQ(run.get_events<Free>().size(), 1);
}

TEST(Agent, LogsEveryKindOfAllocation) {
  MockRun run("$program allocations");
  run.finish();
  using enum MemoryKind;
  const auto allocations = run.get_events<Allocation>();
  ASSERT_EQ(project_numbers(allocations, &Allocation::size), (Numbers{100, 1536, 200, 300, 8, 400, 16, 4096, 4096}));
  const std::array kinds{kDevice, kDevice, kManaged, kPinned, kPinned, kPool, kVariable, kMapped, kMapped};
  EXPECT_EQ(project_numbers(allocations, &Allocation::kind), project_numbers(kinds, std::identity()));
  EXPECT_EQ(allocations[6].name, "table");
  EXPECT_EQ(project_numbers(run.get_events<Free>(), [](const Free& free) { return free.address.value; }),
            (Numbers{allocations[0].address.value, allocations[5].address.value, 0x10000, 0x11000}));
}

TEST(Agent, LogsMemoryOfOtherProcessesAndOfGraphicsOnceUntilItIsUnmapped) {
  MockRun run("$program imports");
  run.finish();
  const auto allocations = run.get_events<Allocation>();
  ASSERT_EQ(project_numbers(allocations, &Allocation::size), (Numbers{100, 50, 300, 16, 16}));
  EXPECT_EQ(std::ranges::count(allocations, MemoryKind::kMapped, &Allocation::kind), allocations.size());
  EXPECT_EQ(project_numbers(run.get_events<Free>(), [](const Free& free) { return free.address.value; }),
            (Numbers{allocations[2].address.value, 0x2000, 0x1000, allocations[0].address.value}));
}

TEST(Agent, LogsCopiesMemsetsAndWaits) {
  MockRun run("$program transfers");
  run.finish();
  const auto copies = run.get_events<Copy>();
  ASSERT_EQ(project_numbers(copies, &Copy::size), (Numbers{16, 8, 10, 10, 10}));
  EXPECT_EQ(copies[0].kind, CopyKind::kHostToDevice);
  EXPECT_EQ(copies[1].kind, CopyKind::kDeviceToHost);
  EXPECT_EQ(project_numbers(std::span(copies).subspan(2), [](auto& copy) { return copy.source.value; }),
            (Numbers{1204, 1000, 1500}));
  EXPECT_EQ(project_numbers(copies, &Copy::rows), (Numbers{1, 1, 3, 3, 3}));
  const Memset memset = run.get_events<Memset>().at(0);
  EXPECT_EQ((Numbers{memset.size, memset.rows, memset.pitch, memset.value, memset.value_size}),
            (Numbers{10, 2, 64, 0xabcd, 2}));

  using enum OrderKind;
  const std::array kinds{kStreamCreate,      kEventRecord,   kStreamWaitEvent,  kEventSynchronize,
                         kStreamSynchronize, kStreamDestroy, kDeviceSynchronize};
  EXPECT_EQ(project_numbers(run.get_events<Order>(), &Order::kind), project_numbers(kinds, std::identity()));
  EXPECT_EQ(project_numbers(run.get_events<Order>(), &Order::event), (Numbers{0, 1, 1, 1, 0, 0, 0}));
  EXPECT_EQ(project_numbers(run.log.events, &HostEvent::stream), (Numbers{0, 1, 1, 0, 0, 0, 0, 0, 1, 0, 0, 1, 1, 0}));
  EXPECT_TRUE(run.log.events[2].asynchronous && !run.log.events[3].asynchronous);
}

TEST(Agent, LogsAValueThatAStreamWritesAndReportsALossForAWait) {
  MockRun run("$program values");
  run.finish();
  const auto words = run.get_events<Memset>();
  EXPECT_EQ(project_numbers(words, [](auto& word) { return word.destination.value; }), (Numbers{2000, 2004}));
  EXPECT_EQ(project_numbers(words, &Memset::value), (Numbers{2, 1}));
  EXPECT_EQ(run.get_loss_count("host_order_not_logged"), 1);
}

TEST(Agent, LogsAGraphsNodesEachTimeItRuns) {
  MockRun run("$program graphs", [](const LaunchRequest& request, AgentControl& control) {
    EXPECT_TRUE(control.allocate(1));  // The first time, during another stream's capture.
    return finalize_kernels(request, control);
  });
  run.finish();
  const auto launches = run.get_events<Launch>();
  EXPECT_EQ(project_numbers(launches, get_number_argument), (Numbers{0, 10, 11, 20, 21, 30, 21}));
  EXPECT_EQ(project_numbers(launches, get_launch_id), (Numbers{1, 2, 3, 4, 5, 6, 7}));
  EXPECT_EQ(project_numbers(launches, &Launch::graph), (Numbers{0, 1, 1, 1, 1, 1, 1}));
  EXPECT_EQ(project_numbers(launches, &Launch::replay), (Numbers{0, 1, 1, 2, 2, 3, 3}));
  EXPECT_EQ(project_numbers(run.get_events<Memset>(), &Memset::size), (Numbers{16, 16}));
  EXPECT_EQ(run.get_loss_count("graph_nodes_not_logged"), 3);
  EXPECT_EQ(project_numbers(run.requests, [](auto& request) { return request.launches.size(); }), (Numbers{1, 2}));
  EXPECT_EQ(project_numbers(run.application->get_started_launches().at(1).launches, get_launch_id), (Numbers{6, 7}));
}

TEST(Agent, NumbersLaunchesOfManyThreadsWithoutGaps) {
  MockRun run("$program threads");
  run.finish();
  const Numbers ids = project_numbers(run.get_events<Launch>(), get_launch_id),
                streams = project_numbers(run.log.events, &HostEvent::stream);
  ASSERT_EQ(ids.size(), 1000);
  EXPECT_TRUE(std::ranges::adjacent_find(ids, std::greater_equal()) == ids.end());
  // Only a thread that was descheduled for a long time can leave a gap.
  EXPECT_LT(ids.back(), 1010);
  EXPECT_EQ(std::set(streams.begin(), streams.end()), (std::set<uint64_t>{1, 2, 3, 4}));
}

TEST(Agent, DoesNotWaitForALaunchThatBlocksAnotherThread) {
  MockRun run("$program blocked_thread");
  run.finish();
  EXPECT_FALSE(run.get_events<Launch>().empty());
}

TEST(Agent, ExecutesTheRecordersCommands) {
  SharedMemory shared;
  MockRun run("$program peek", [&shared](const LaunchRequest&, AgentControl& control) {
    const DeviceAddress device = control.allocate(100).value().address;
    shared = control.share(8).value();
    EXPECT_EQ(shared.address - device, uint64_t{1} << 32);
    EXPECT_TRUE(control.upload({device, {0x34, 0x12}}));
    EXPECT_TRUE(control.patch({device + 16, {0xaa, 0xbb}}));
    EXPECT_TRUE(control.synchronize());
    EXPECT_FALSE(control.allocate(uint64_t{1} << 32));
    return LaunchReply{.before = {{shared.address, 5}},
                       .after = {{shared.address + 4, 6}},
                       .variables = {{DeviceAddress(0x7000), 4, MemoryKind::kVariable, "counter"}}};
  });
  run.finish();
  EXPECT_EQ(run.read_output(), "1234 aa bb");
  EXPECT_EQ(Bytes(shared.bytes.begin(), shared.bytes.end()), (Bytes{5, 0, 0, 0, 6, 0, 0, 0}));
  ASSERT_EQ(run.log.events.size(), 2);
  EXPECT_EQ(std::get<Allocation>(run.log.events[0].payload).name, "counter");
}

TEST(Agent, CanPatchKernelsOnAFullGpu) {
  for (const char* script : {"$program full", "$program full_primary"}) {
    MockRun run(script, [](const LaunchRequest&, AgentControl& control) {
      const auto code = control.allocate(protocol::kCodeBlockSize);
      EXPECT_TRUE(code && control.patch({code->address, {}}));
      EXPECT_FALSE(control.allocate(protocol::kCodeBlockSize));
      return LaunchReply{};
    });
    run.finish();
    EXPECT_EQ(run.requests.size(), 1);
  }
}

TEST(Agent, NamesTheDriverCallThatFailedAndContinues) {
  for (const std::string call :
       {"cuMemCreate", "cuMemAddressReserve", "cuMemMap", "cuMemSetAccess", "cuStreamCreate", "cuMemHostRegister_v2",
        "cuMemcpyHtoDAsync_v2", "cuModuleLoadData", "cuStreamSynchronize"}) {
    const auto use_all = [](AgentControl& control) -> Result<> {
      CUDARR_TRY(device, control.allocate(16));
      CUDARR_CHECK(control.share(16));
      CUDARR_CHECK(control.upload({device.address, {1}}));
      return control.patch({device.address, {}});
    };
    Result<> result;
    MockRun run(format_text("MOCK_CUDA_FAIL={} $program one_launch", call),
                [&](const LaunchRequest&, AgentControl& control) {
                  result = use_all(control);
                  return LaunchReply{};
                });
    run.finish();
    ASSERT_FALSE(result) << call;
    EXPECT_TRUE(result.error().message.contains(call + " gave CUDA_ERROR_MOCK")) << result.error().message;
    EXPECT_EQ(run.get_events<Launch>().size(), 1);
  }
}

TEST(Agent, ReportsALossForEachFailedDriverCall) {
  MockRun unmarked("MOCK_CUDA_FAIL=cuStreamWriteValue32_v2 $program launches");
  unmarked.finish();
  EXPECT_TRUE(unmarked.application->get_started_launches().empty());
  EXPECT_EQ(unmarked.get_loss_count("launch_starts_not_marked"), 4);

  MockRun old("MOCK_CUDA_FAIL=cuFuncGetParamInfo $program one_launch");
  old.finish();
  EXPECT_TRUE(old.get_events<Launch>().at(0).arguments.empty());
  EXPECT_EQ(old.get_loss_count("launch_arguments_unknown"), 1);
}

TEST(Agent, ServesAProgramThatIsStuckOnTheGpu) {
  std::atomic<bool> stuck = false;
  MockRun run("exec $program stall", [&stuck](const LaunchRequest& request, AgentControl& control) {
    if (request.launches[0].id.value < 4) return finalize_kernels(request, control);
    stuck = true;
    EXPECT_EQ(control.synchronize().error().message, "cannot wait for earlier launches: the program has ended");
    return LaunchReply{};
  });
  ASSERT_TRUE(wait_until([&stuck] { return stuck.load(); }));
  EXPECT_EQ(project_numbers(run.application->get_started_launches().at(0).launches, get_launch_id), Numbers{2});
  EXPECT_NE(run.application->get_progress(), 0);
  const auto mappings = run.application->read_host_mappings();
  for (const char* name : {"stack", "heap", "anonymous", "mock_program"})
    EXPECT_TRUE(std::ranges::contains(mappings, name, &HostMapping::name)) << name;
  EXPECT_EQ(run.read_output(), "");
  run.application->flush(30s);
  EXPECT_EQ(run.read_output(), "from C\nfrom C++\n");
  run.end();
  EXPECT_EQ(project_numbers(run.get_events<Launch>(), get_launch_id), (Numbers{1, 2, 3}));
  EXPECT_TRUE(run.wait_for_exit().signalled);
}

TEST(Agent, FlushesPythonsOutput) {
  if (!run_program({"python3", "-c", ""})) GTEST_SKIP() << "python3 is not on the path";
  MockRun run(
      format_text("unset PYTHONUNBUFFERED; python3 -c \"import ctypes, time; print('held back'); "
                  "ctypes.CDLL('{}').cuInit(0); time.sleep(60)\"",
                  get_mock_path("libcuda.so.1")));
  EXPECT_EQ(run.read_output(), "");
  run.application->flush(30s);
  EXPECT_EQ(run.read_output(), "held back\n");
}

TEST(Agent, KeepsALongLogWithinBounds) {
  MockRun run("$program many", [&run](const LaunchRequest& request, AgentControl& control) {
    run.application->pin_launch(request.launches[0].id);
    return finalize_kernels(request, control);
  });
  run.finish();
  const Numbers ids = project_numbers(run.get_events<Launch>(), get_launch_id);
  EXPECT_LT(run.log.events.size(), 50'000);
  EXPECT_EQ(run.log.events.size() + run.get_loss_count("host_events_dropped"), 180'001);
  for (const uint64_t id : {1, 100, 20'000, 59'000, 60'000}) EXPECT_TRUE(std::ranges::contains(ids, id)) << id;
  EXPECT_TRUE(std::ranges::contains(run.get_events<Allocation>(), 12345, &Allocation::size));
  EXPECT_EQ(run.get_events<Allocation>().size(), run.get_events<Free>().size() + 1);
  const auto rare = std::ranges::find_if(run.log.events, [](const HostEvent& event) {
    return std::holds_alternative<Launch>(event.payload) && get_launch_id(std::get<Launch>(event.payload)) == 20'000;
  });
  EXPECT_TRUE(std::holds_alternative<Allocation>(rare[-1].payload) && std::holds_alternative<Free>(rare[1].payload));
}

}  // namespace
}  // namespace cudarr::test
