// Compares each Target with the machine code that nvcc generates for its architectures.
#include "sass/target/target.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>

#include "common/format.h"
#include "sass/decode/disassembler.h"
#include "tests/support/nvcc.h"
#include "tests/support/paths.h"

namespace cudarr {
namespace {

constexpr std::array kArchitectures = {"sm_75", "sm_80",  "sm_86",  "sm_87",  "sm_88",  "sm_89",
                                       "sm_90", "sm_100", "sm_103", "sm_110", "sm_120", "sm_121"};

class CompiledTarget : public test::WithNvcc, public testing::WithParamInterface<const char*> {};

TEST_P(CompiledTarget, OffsetsMatchTheMachineCode) {
  using testing::ContainsRegex;
  using testing::HasSubstr;
  const std::string architecture = GetParam();
  const auto disassembler = Disassembler::find();
  if (!disassembler) GTEST_SKIP() << disassembler.error().message;
  if (!run({"nvcc", "--list-gpu-code"}).contains(architecture + "\n")) GTEST_SKIP() << "nvcc lacks " << architecture;
  const auto cubin = compile(test::get_source_path("tests/sass/target/probe_kernel.ptx"), {"-arch=" + architecture});
  const std::string listing = run({disassembler->program(), "-c", cubin});
  const auto get_kernel_text = [&listing](std::string_view name) {
    const size_t start = listing.find(format_text("\n{}:", name));
    return listing.substr(start, listing.find("EXIT", start) - start);
  };

  const Target& target = get_target(architecture);
  ASSERT_TRUE(target.launch_constants);
  const LaunchConstantOffsets offsets = *target.launch_constants;
  EXPECT_THAT(get_kernel_text("read_block_size"), HasSubstr(format_text("c[0x0][{:#x}]", offsets.block_size + 4)));
  EXPECT_THAT(get_kernel_text("read_grid_size"), HasSubstr(format_text("c[0x0][{:#x}]", offsets.grid_size + 4)));
  EXPECT_THAT(get_kernel_text("read_grid_size"),
              ContainsRegex(format_text(R"( R1, (RZ, RZ, )?c\[0x0\]\[{:#x}\])", offsets.stack_top)));
  const DriverConstantOffsets driver = target.driver_constants.value();
  const std::pair<std::string_view, uint16_t> reads[] = {{"read_sm_count", driver.parameters},
                                                         {"read_sm_count", driver.sm_count},
                                                         {"read_dynamic_shared_size", driver.dynamic_shared_size},
                                                         {"read_workspace", driver.cooperative_workspace},
                                                         {"get_generic_addresses", driver.windows.local},
                                                         {"get_generic_addresses", driver.variable_window},
                                                         {"get_generic_addresses", driver.parameter_window}};
  for (const auto& [kernel, offset] : reads)
    EXPECT_THAT(get_kernel_text(kernel), ContainsRegex(format_text(R"(c\[0x0\]\[(U?R[0-9]+\+)?{:#x}\])", offset)));
  // The first shared variable follows the reserved bytes.
  if (target.reserved_shared_size == 0)
    EXPECT_THAT(get_kernel_text("get_shared_address"), ContainsRegex(R"(STG.*\], RZ)"));
  else
    EXPECT_THAT(get_kernel_text("get_shared_address"),
                HasSubstr(format_text(", {:#x} ;", target.reserved_shared_size)));
}

INSTANTIATE_TEST_SUITE_P(Each, CompiledTarget, testing::ValuesIn(kArchitectures),
                         [](const auto& info) { return std::string(info.param); });

TEST(Target, OnlyHopperHasAnEncoder) {
  for (const std::string_view architecture : kArchitectures)
    EXPECT_EQ(get_target(architecture).has_encoder, architecture == "sm_90") << architecture;
}

TEST(Target, AVariantHasTheTargetOfItsArchitecture) {
  EXPECT_EQ(&get_target("sm_90a"), &get_target("sm_90"));
  EXPECT_EQ(&get_target("sm_100f"), &get_target("sm_100"));
}

TEST(Target, AnUnknownArchitectureHasNoOffsets) {
  for (const char* architecture : {"", "sm_", "sm_9", "sm_900", "sm_130", "sm_90x", "gfx90a"}) {
    const Target& target = get_target(architecture);
    EXPECT_FALSE(target.launch_constants || target.windows || target.has_encoder) << architecture;
  }
}

}  // namespace
}  // namespace cudarr
