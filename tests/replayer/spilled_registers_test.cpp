// Synthetic stops, shaped as cudarr 0.1.0 and its successors wrote them for a kernel with no free register.
#include <gtest/gtest.h>

#include "replayer/cursor.h"
#include "tests/support/synthetic_stop.h"

namespace cudarr::test {
namespace {

// A loop that polls the address in R2 and R3. The history has wrapped, so only the stop gives R0, R2 and R3.
class SpilledRegisters : public testing::Test, protected SyntheticStop {
 protected:
  SpilledRegisters() {
    run.recorder_version = "0.1.0";
    warp.from_entry = false;
    const InstructionIndex load = step(1, "LDG.E R4, desc[UR4][R2.64]", {7});
    step(1, "ISETP.NE.AND P0, PT, R4, R0, PT", {1});
    step(1, "@P0 BRA 0x0");
    raise_exception(FaultKind::kHang, load);
    stopped.next[0] = stopped.next[1] = load;
    set(general(0), 0);
    set(general(2), 0x1000);
    set(general(3), 0x7f00);
    // The dead scratch registers are unknown.
    stopped.clobbered = {general(0), general(4), predicate(0), uniform(60), uniform(61)};
    for (const Register reg : {general(4), predicate(0)}) stopped.registers.set(reg, LaneMask::all(), {});
  }

  // In lane 0. It is the same at the first step and at the stop.
  std::optional<uint32_t> read_register(Register reg) {
    const Trace& opened = trace();
    const auto at_stop =
        value_or_throw(Cursor::open(opened, {WarpId(0), WarpStep(opened.step_count())})).registers().read(reg, 0);
    EXPECT_EQ(value_or_throw(Cursor::open(opened, {})).registers().read(reg, 0), at_stop);
    return at_stop;
  }
};

TEST_F(SpilledRegisters, AZeroThatMayBeSpilledIsUnknown) {
  EXPECT_EQ(read_register(general(0)), std::nullopt);
  EXPECT_EQ(read_register(general(2)), 0x1000U);
}

TEST_F(SpilledRegisters, AZeroInTheCursorsPairIsUnknown) {
  stopped.clobbered = {general(9)};
  for (const Register reg : {uniform(6), uniform(7), uniform(8)}) set(reg, 0);
  set(uniform(9), 5);
  EXPECT_EQ(read_register(uniform(6)), std::nullopt);
  EXPECT_EQ(read_register(uniform(7)), std::nullopt);
  EXPECT_EQ(read_register(uniform(8)), 0U);
  stopped.clobbered.insert(stopped.clobbered.end(), {uniform(60), uniform(61)});
  EXPECT_EQ(read_register(uniform(6)), 0U);
}

TEST_F(SpilledRegisters, AZeroStaysWhereARegisterWasFree) {
  instruction(2, "MOV R5, RZ");
  stopped.clobbered.push_back(general(5));
  EXPECT_EQ(read_register(general(0)), 0U);
}

TEST_F(SpilledRegisters, AZeroStaysWhereTheRecorderLeftTheSpilledRegisterUnknown) {
  stopped.registers.set(general(3), LaneMask::all(), {});
  EXPECT_EQ(read_register(general(0)), 0U);
}

TEST_F(SpilledRegisters, AZeroStaysWhereTheRecorderReplayedTheScratchRegisters) {
  set(general(4), 7);
  EXPECT_EQ(read_register(general(0)), 0U);
}

TEST_F(SpilledRegisters, AZeroStaysInALaterVersion) {
  run.recorder_version = "0.2.0";
  EXPECT_EQ(read_register(general(0)), 0U);
}

}  // namespace
}  // namespace cudarr::test
