// The facts of a hang, on synthetic stops.
#include "report/hang_text.h"

#include <gmock/gmock.h>

#include "analysis/fault/faults.h"
#include "report/fault_text.h"
#include "tests/support/synthetic_stop.h"

namespace cudarr::test {
namespace {

class HangText : public testing::Test, protected SyntheticStop {
 protected:
  static constexpr uint32_t kBarrierAddress = 0x408;

  // Both threads are stopped just after a test of the mbarrier.
  HangText() {
    run.termination_reason = TerminationReason::kHang;
    set(Register() + 2, kBarrierAddress);
    test_ = instruction(1, "SYNCS.PHASECHK.TRANS64.TRYWAIT P0, [R2+URZ], R4");
    branch_ = instruction(1, "@!P0 BRA 0x0");
    raise_exception(FaultKind::kHang, branch_);
    stopped.next[0] = stopped.next[1] = branch_;
  }

  std::string format_facts() {
    const Trace& hung = trace();
    const std::vector<Fault> faults = value_or_throw(find_faults(hung));
    const Diagnosis diagnosis = value_or_throw(diagnose_fault(hung, faults.front(), faults));
    std::string text;
    for (const Fact& fact : diagnosis.facts) text += format_fact(hung, fact) + "\n";
    return text;
  }

  std::string format_barrier_facts(const emulator::MemoryBarrier& barrier) {
    const uint64_t word = emulator::encode_memory_barrier(barrier, get_target(code.architecture));
    stop.memory = {{.space = Space::kShared, .bytes = Bytes(kBarrierAddress + sizeof word)}};
    std::memcpy(&stop.memory.front().bytes[kBarrierAddress], &word, sizeof word);
    return format_facts();
  }

  InstructionIndex test_, branch_;
};

TEST_F(HangText, GivesTheStateOfAnMbarrierInARecording) {
  using testing::HasSubstr;
  EXPECT_EQ(format_facts(), "It waits for the mbarrier in shared memory at 0x408, whose state is unknown.\n");
  EXPECT_THAT(format_barrier_facts({3, 2, 0, true}), HasSubstr("of parity 1, lacks 2 of 3 expected arrivals.\n"));
  EXPECT_THAT(format_barrier_facts({3, 1, 64, false}),
              HasSubstr("of parity 0, lacks 1 of 3 expected arrivals, and lacks 64 transaction bytes.\n"));
  EXPECT_THAT(format_barrier_facts({1, 0, -16, false}), HasSubstr("but has an excess of 16 transaction bytes.\n"));
}

TEST_F(HangText, UsesTheForecastOfTheFaultingLane) {
  stopped.forecasts = {{.lanes = LaneMask::only(1)},
                       {LaneMask::only(0), ForecastOutcome::kStillRunning, 5000, test_, branch_, true}};
  EXPECT_EQ(format_facts(),
            "Emulated forwards from the stop, it is still in the loop at synthetic.cu:1 after its block has executed "
            "5000 warp instructions.\n");
}

TEST_F(HangText, RejectsAForecastOutsideTheCode) {
  stopped.forecasts = {{.lanes = stopped.valid, .outcome = ForecastOutcome::kRepeats, .tail = InstructionIndex(99)}};
  EXPECT_ANY_THROW(format_facts());
}

}  // namespace
}  // namespace cudarr::test
