// Finding faults and resolving their addresses, on synthetic traces.
#include "analysis/fault/faults.h"

#include <gtest/gtest.h>

#include "analysis/host/host_view.h"
#include "analysis/host/provenance.h"
#include "replayer/source_location.h"
#include "report/fault_text.h"
#include "report/host/host_text.h"
#include "report/host/provenance_text.h"
#include "tests/support/synthetic_stop.h"

namespace cudarr {
namespace {

using test::general;

class SyntheticFaults : public testing::Test, protected test::SyntheticStop {
 protected:
  std::vector<Fault> get_faults() { return find_faults(trace()).value(); }
  std::string explain_address(uint64_t launch, DeviceAddress address, std::optional<DeviceAddress> base) {
    const HostView view = HostView::create(trace(), RunId(0), LaunchId(launch)).value();
    return format_address_diagnosis(view.diagnose_address(address, base));
  }
};

TEST_F(SyntheticFaults, OnlyTheInvalidLanesOfTheEarliestInvalidIterationFault) {
  stopped.shared_size = 0x800;
  InstructionIndex store;
  for (const uint32_t address : {0x10007f8, 0x10007fc, 0x1000800}) {  // Rank 1 of a cluster.
    step(1, "S2R R2, SR_TID.X", {{address, address + 4}});
    store = step(2, "STS [R2], RZ");
  }
  raise_exception(FaultKind::kOutOfRange, store);
  const auto found = get_faults();
  ASSERT_EQ(found.size(), 1);
  EXPECT_EQ(found[0].lane, 1);
  EXPECT_EQ(found[0].position->step, WarpStep(3));
  EXPECT_EQ(format_headline(found[0]), "out of range: 4-byte shared write at 0x1000800");
}

TEST_F(SyntheticFaults, AStoreBelowTheStackIsAnOverflowOnlyIfTheStackPointerIsThereToo) {
  stop.stack = {DeviceAddress(0xfff000), 0x400};
  step(1, "LDC R1, c[0x0][0x28]", {{0xffeff0, 0xfff100}});
  step(1, "MOV R2, 0x100", {0x100});
  raise_exception(FaultKind::kOutOfRange, step(2, "STL [R2], RZ"));
  EXPECT_EQ(get_faults().at(0).lane, 1);  // The kind that the hardware reported comes first.
  stopped.exception->kind = FaultKind::kOther;
  const auto found = get_faults();
  ASSERT_EQ(found.size(), 2);
  EXPECT_EQ(found[0].kind, FaultKind::kStackOverflow);
  EXPECT_EQ(found[1].kind, FaultKind::kOutOfRange);
}

TEST_F(SyntheticFaults, ATrapWithTheStackPointerBelowTheStackIsAnOverflow) {
  stop.stack = {DeviceAddress(0xfff000), 0x400};
  step(1, "LDC R1, c[0x0][0x28]", {{0xfff100, 0xffeff0}});
  raise_exception(FaultKind::kTrap, step(1, "BPT.TRAP 0x1"));
  const auto found = get_faults();
  ASSERT_EQ(found.size(), 1);
  EXPECT_EQ(found[0].kind, FaultKind::kStackOverflow);
  EXPECT_EQ(found[0].lane, 1);
}

TEST_F(SyntheticFaults, WithoutStepsTheFinalRegistersGiveTheAddressIfNothingCanHaveChangedThem) {
  const InstructionIndex load = instruction(1, "LDG.E R4, desc[UR4][R2.64]");
  instruction(2, "IADD3 R5, R4, 0x1, RZ");
  set(general(2), {0, 0x10});
  set(general(3), {kBuffer >> 32, 0});
  unmap(0x10);
  raise_exception(FaultKind::kIllegalAddress, load);
  const auto found = get_faults();
  ASSERT_EQ(found.size(), 1);
  EXPECT_EQ(found[0].lane, 1);
  EXPECT_EQ(found[0].location->address, DeviceAddress(0x10));
}

TEST_F(SyntheticFaults, WithoutStepsAnAddressThatALoopMayHaveChangedIsUnknown) {
  const InstructionIndex load = instruction(1, "LDG.E R4, desc[UR4][R2.64]");
  instruction(1, "IADD3 R2, R2, 0x4, RZ");
  instruction(2, "@P0 BRA 0x0");
  set(general(2), 0x10);
  set(general(3), 0);
  unmap(0x10);
  raise_exception(FaultKind::kIllegalAddress, load);
  const auto found = get_faults();
  ASSERT_EQ(found.size(), 1);
  EXPECT_FALSE(found[0].thread);
  EXPECT_EQ(format_headline(found[0]), "illegal address: 4-byte global read at an unknown address");
  EXPECT_EQ(found[0].unknown_thread.value().reason, UnknownThreadReason::kRegistersMayHaveChanged);
  EXPECT_TRUE(format_unknown_thread(found[0].unknown_thread.value()).contains("may have changed"));
}

TEST_F(SyntheticFaults, AnOrphanIsAFaultWithoutAThread) {
  stop.orphan =
      Exception{.kind = FaultKind::kIllegalAddress, .instruction = instruction(7, "STG.E desc[UR4][R2.64], R0")};
  stop.orphan_kernel = KernelId(0);
  stop.orphan_code = CodeId(0);
  const auto found = get_faults();
  ASSERT_EQ(found.size(), 1);
  EXPECT_FALSE(found[0].block);
  EXPECT_EQ(found[0].access, AccessKind::kWrite);
  EXPECT_EQ(compute_signature(trace(), found[0]).value(), "illegal address in kernel at synthetic.cu:7");
}

TEST_F(SyntheticFaults, InAHangRunningThreadsComeBeforeThoseAtABarrier) {
  const InstructionIndex spin = instruction(3, "NANOSLEEP 0x10");
  instruction(4, "BAR.SYNC 0x0");
  raise_exception(FaultKind::kHang, std::nullopt);
  stopped.next[1] = spin;
  const auto found = get_faults();
  ASSERT_EQ(found.size(), 2);
  EXPECT_EQ(std::tuple(found[0].lane, found[0].line, found[0].wait_state), std::tuple(1U, 3U, WaitState::kNotWaiting));
  EXPECT_EQ(std::tuple(found[1].lane, found[1].line, found[1].wait_state), std::tuple(0U, 4U, WaitState::kAtBarrier));
}

TEST_F(SyntheticFaults, AllocationsAreThoseOfTheLaunchAndNotOfTheStop) {
  add_host_event(Allocation{DeviceAddress(kBuffer), 4096});
  launch(1, kBuffer);
  add_host_event(Free{DeviceAddress(kBuffer)});
  launch(2, kBuffer);
  add_host_event(Allocation{DeviceAddress(kBuffer), 8192});
  EXPECT_EQ(explain_address(1, DeviceAddress(kBuffer + 4100), std::nullopt),
            "The address is in no allocation. It lies 4 bytes past the end of the 4 KiB buffer allocated at "
            "host.cpp:100, the nearest.");
  EXPECT_EQ(explain_address(2, DeviceAddress(kBuffer + 8), std::nullopt),
            "The address is at offset 8 of the 4 KiB buffer allocated at host.cpp:100 and freed at host.cpp:102.");
}

TEST_F(SyntheticFaults, TheBasePointersAllocationIsPreferredToTheNearest) {
  add_host_event(Allocation{DeviceAddress(kBuffer), 512});
  add_host_event(Allocation{DeviceAddress(kBuffer + 0x100000), 512});
  launch(1, kBuffer);
  EXPECT_EQ(explain_address(1, DeviceAddress(kBuffer + 0x100200), DeviceAddress(kBuffer)),
            "The address is 1 MiB past the end of the 512-byte buffer allocated at host.cpp:100.");
}

TEST_F(SyntheticFaults, OnlyAWriteThatCoversTheByteCounts) {
  add_host_event(Allocation{DeviceAddress(kBuffer), 4096});
  add_host_event(Copy{.destination = DeviceAddress(kBuffer), .size = 16, .rows = 4, .destination_pitch = 64});
  launch(1, kBuffer);
  launch(2, kBuffer);
  const auto describe_writers = [&](uint64_t launch, uint64_t offset) {
    warp.launch = LaunchId(launch);
    const MemoryRead read{.location = {Space::kGlobal, DeviceAddress(kBuffer + offset)}};
    const Trace& recorded = trace();
    const Provenance found = find_provenance(recorded, read).value();
    return found.causes.empty()
               ? format_writer_caveats(recorded, found.caveats)
               : format_text("{}: {}", found.causes[0].event, format_host_cause(recorded, found.causes[0]));
  };
  EXPECT_EQ(describe_writers(1, 64), "1: a copy from the host wrote it, and no launch came between");
  EXPECT_EQ(describe_writers(1, 80), "0: no copy, memset or earlier launch has written it since this allocation");
  EXPECT_EQ(describe_writers(2, 64),
            "After the copy from the host at host.cpp:101, launch 1 (kernel) got this buffer and may have written it.");
}

TEST_F(SyntheticFaults, MemoryThatOthersCanWriteIsNotReportedAsUninitialized) {
  add_host_event(Allocation{DeviceAddress(kBuffer), 4096, MemoryKind::kMapped});
  add_host_event(Allocation{DeviceAddress(kBuffer + 4096), 4096, MemoryKind::kPinned});
  launch(1, kBuffer);
  warp.launch = LaunchId(1);
  for (const auto& [offset, writer] : {std::pair(0U, "Another process, API or mapping"), {4096, "The host"}}) {
    const MemoryRead read{.location = {Space::kGlobal, DeviceAddress(kBuffer + offset)}};
    const Trace& recorded = trace();
    const Provenance found = find_provenance(recorded, read).value();
    EXPECT_TRUE(found.causes.empty());
    EXPECT_EQ(format_writer_caveats(recorded, found.caveats),
              format_text("{} can write this memory directly, which leaves no record.", writer));
  }
}

TEST(ShortName, ACallOperatorKeepsItsBrackets) {
  for (const char* name : {"_ZNK4BodyclEj", "Body::operator()", "Body::operator()(unsigned int)"})
    EXPECT_EQ(get_short_name(name), "Body::operator()");
}

TEST(ShortName, OnlyLongNamesLoseTheirTemplateArguments) {
  EXPECT_EQ(get_short_name("_Z4fillIfEvPT_"), "fill<float>");
  EXPECT_EQ(get_short_name("_ZN8__main__6gatherB2v1B4cw51Ei"), "__main__::gather");  // As Numba names a kernel.
  EXPECT_EQ(get_short_name("at::reduce<" + std::string(60, 'x') + ", op<int>>::run<1>"), "at::reduce<...>::run<...>");
}

}  // namespace
}  // namespace cudarr
