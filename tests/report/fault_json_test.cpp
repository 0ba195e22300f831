// The typed fields of a fault in `report --json`, and the analyses that group faults and stack frames.
#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "analysis/fault/fault_groups.h"
#include "analysis/fault/recursion.h"
#include "report/text_report.h"
#include "tests/support/must.h"
#include "tests/support/paths.h"

namespace cudarr {
namespace {

nlohmann::json read_first_fault_json(std::string_view fixture_name) {
  const Trace trace = test::value_or_throw(Trace::open(test::get_fixture_path(fixture_name)));
  return nlohmann::json::parse(test::value_or_throw(format_json_report(trace))).at("faults").at(0);
}

TEST(FaultJson, EachFactAndCaveatHasAKind) {
  using Kinds = std::vector<std::string>;
  const std::vector<std::tuple<const char*, Kinds, Kinds>> cases = {
      {"null_virtual_call", {"null_pointer"}, {}},
      {"host_pointer", {"host_memory"}, {}},
      {"misaligned_float4", {"misalignment"}, {}},
      {"dynamic_shared_too_small", {"shared_memory_offset"}, {}},
      {"recursion_stack_overflow", {"stack_overflow", "adjustable_stack_limit"}, {}},
      {"nan_followed", {"nan_destination"}, {}},
      {"use_after_free_no_lines", {"allocation_offset"}, {"no_line_information", "no_host_lines"}},
      {"use_after_free_stepless",
       {"allocation_offset", "pointer_argument"},
       {"address_from_final_registers", "untraced_kernel"}},
  };
  for (const auto& [name, fact_kinds, caveat_kinds] : cases) {
    SCOPED_TRACE(name);
    const nlohmann::json fault = read_first_fault_json(name);
    EXPECT_EQ(fault.at("fact_kinds").get<Kinds>(), fact_kinds);
    EXPECT_EQ(fault.at("caveat_kinds").get<Kinds>(), caveat_kinds);
    EXPECT_EQ(fault.at("facts").size(), fact_kinds.size());
    EXPECT_EQ(fault.at("caveats").size(), caveat_kinds.size());
  }
}

TEST(FaultJson, AUseAfterFreeHasItsAllocationAndOffset) {
  const nlohmann::json fault = read_first_fault_json("use_after_free");
  const nlohmann::json& allocation = fault.at("allocation");
  EXPECT_EQ(fault.at("offset"), 64 << 20);
  EXPECT_EQ(allocation.at("size"), 128 << 20);
  EXPECT_EQ(allocation.at("allocated_at").at("line"), 18);
  EXPECT_EQ(allocation.at("freed_at").at("line"), 23);
}

TEST(FaultJson, AnOverrunIntoAnotherBufferIsRelativeToTheBasePointersAllocation) {
  const nlohmann::json fault = read_first_fault_json("tail_checked");
  EXPECT_EQ(fault.at("allocation").at("allocated_at").at("line"), 22);
  EXPECT_EQ(fault.at("offset"), fault.at("allocation").at("size").get<int64_t>() + 208);
}

TEST(FaultJson, AMisalignedAddressHasItsOffset) {
  EXPECT_EQ(read_first_fault_json("misaligned_float4").at("offset"), 3080);
}

TEST(FaultJson, NullHostAndSharedAddressesHaveNoAllocation) {
  for (const char* name : {"null_virtual_call", "host_pointer", "dynamic_shared_too_small"}) {
    const nlohmann::json fault = read_first_fault_json(name);
    EXPECT_TRUE(fault.at("allocation").is_null()) << name;
    EXPECT_TRUE(fault.at("offset").is_null()) << name;
  }
}

TEST(FaultGroups, ThreadsAreGroupedBySourceLineAndCountedByWarp) {
  const auto make_fault = [](uint32_t warp, uint32_t line) {
    return Fault{.thread = Dim3(), .position = StepPosition{WarpId(warp), WarpStep()}, .file = "a.cu", .line = line};
  };
  const std::vector<Fault> faults = {make_fault(0, 7), make_fault(0, 9), make_fault(0, 7), make_fault(1, 7)};
  const std::vector<FaultGroup> groups = group_faults(faults);
  ASSERT_EQ(groups.size(), 2);
  EXPECT_EQ(groups[0].thread_count, 3);
  EXPECT_EQ(groups[0].first_warp_thread_count, 2);
  EXPECT_EQ(groups[0].warps.size(), 2);
  EXPECT_EQ(groups[1].first_fault, &faults[1]);
}

TEST(Recursion, MutualRecursionIsACycleOfTwoFramesWithoutAFrameSize) {
  std::vector<Frame> frames(5);
  for (uint32_t index = 0; index < frames.size(); ++index) {
    frames[index].function = index % 2 == 0 ? "even" : "odd";
    frames[index].instruction = InstructionIndex(index % 2);
    frames[index].base = 16 * index;
  }
  const FrameCycle cycle = find_frame_cycle(frames);
  EXPECT_EQ(cycle.frame_count, 2);
  EXPECT_EQ(cycle.repeat_count, 2);
  EXPECT_EQ(find_recursion(frames).value().depth, 3);
  EXPECT_FALSE(find_recursion(frames).value().frame_size);
  EXPECT_FALSE(find_recursion(std::span(frames).first(2)));
}

}  // namespace
}  // namespace cudarr
