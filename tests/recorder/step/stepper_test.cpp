// Results of the debugger API that are documented, and no reason to end a recording. The API is a fake with one warp.
#include "recorder/step/stepper.h"

#include <gtest/gtest.h>

#include "tests/support/must.h"

namespace cudarr::test {
namespace {

class Stepper : public testing::Test {
 protected:
  using Outcome = WarpStepper::Outcome;
  static constexpr uint64_t kEntry = 0x1000, kRoutine = 0x9000;

  // The kernel calls a driver routine of two instructions, and then writes a uniform register.
  void SetUp() override {
    kernel_.image.emplace().code.instructions = {
        {.address = DeviceAddress(kEntry), .opcode = "CALL", .decoded = true, .flow = Flow::kCall},
        {.address = DeviceAddress(kEntry + 16),
         .opcode = "UMOV",
         .decoded = true,
         .writes = {{RegisterKind::kUniform, 4}}},
        {.address = DeviceAddress(kEntry + 32), .opcode = "NOP", .decoded = true}};
    path_index_ = 0;
    step_status_ = uniform_status_ = CUDBG_SUCCESS;

    using U = uint32_t;
    table_.readValidWarps = [](U, U, uint64_t* warps) { return *warps = 1, CUDBG_SUCCESS; };
    table_.readWarpState = [](U, U, U, CUDBGWarpState* state) {
      constexpr std::array kPath{kEntry, kRoutine, kRoutine + 16, kEntry + 16, kEntry + 32};
      state->validLanes = state->activeLanes = 1;
      state->lane[0].virtualPC = kPath.at(path_index_);
      return CUDBG_SUCCESS;
    };
    table_.singleStepWarp = [](U, U, U, U, U, U, uint64_t*) {
      if (step_status_ == CUDBG_SUCCESS) ++path_index_;
      return step_status_;
    };
    table_.resumeWarpsUntilPC = [](U, U, uint64_t, uint64_t) { return CUDBG_ERROR_WARP_RESUME_NOT_POSSIBLE; };
    table_.readWarpResources = [](U, U, U, CUDBGWarpResources*) { return CUDBG_SUCCESS; };
    table_.readPredicates = [](U, U, U, U, U, U*) { return CUDBG_SUCCESS; };
    table_.getNumUniformRegisters = [](U, U* count) { return *count = 63, CUDBG_SUCCESS; };
    table_.readUniformRegisterRange = [](U, U, U, U, U, U*) { return uniform_status_; };
    table_.readUniformPredicates = [](U, U, U, U, U*) { return uniform_status_; };
    stepper_.emplace(api_, value_or_throw(read_warp(api_, {})).value(),
                     WarpHistory(kernel_, {.block_size = {1, 1, 1}}));
  }

  std::vector<Step> step_to_end() {
    for (int i = 0; i < 4; ++i) EXPECT_EQ(value_or_throw(stepper_->step()), Outcome::kStepped);
    return value_or_throw(stepper_->history().unpack_chunks()).at(0).steps;
  }

  static inline size_t path_index_ = 0;
  static inline CUDBGResult step_status_ = CUDBG_SUCCESS, uniform_status_ = CUDBG_SUCCESS;
  CUDBGAPI_st table_{};
  DebuggerApi api_{&table_};
  LoadedKernel kernel_;
  std::optional<WarpStepper> stepper_;
};

TEST_F(Stepper, SingleStepsThroughARoutineThatCannotBeResumed) {
  const std::vector<Step> steps = step_to_end();
  ASSERT_EQ(steps.size(), 2);
  EXPECT_EQ(steps[1].instruction, InstructionIndex(1));
  EXPECT_TRUE(steps[1].values_known);
  EXPECT_FALSE(stepper_->has_lost_steps());
}

TEST_F(Stepper, EndsTheHistoryOfAWarpThatCannotBeStepped) {
  step_status_ = CUDBG_ERROR_WARP_RESUME_NOT_POSSIBLE;
  EXPECT_EQ(value_or_throw(stepper_->step()), Outcome::kUnsteppable);
  EXPECT_EQ(stepper_->history().get_step_count(), 0);
  step_status_ = CUDBG_ERROR_INTERNAL;
  EXPECT_FALSE(stepper_->step());
}

TEST_F(Stepper, LeavesUnavailableUniformRegistersUnknown) {
  uniform_status_ = CUDBG_ERROR_MISSING_DATA;
  EXPECT_FALSE(step_to_end().at(1).values_known);
  uniform_status_ = CUDBG_ERROR_INVALID_DEVICE;
  const Registers registers = value_or_throw(read_registers(api_, stepper_->state()));
  EXPECT_EQ(registers.read({RegisterKind::kUniform, 4}, 0), std::nullopt);
  EXPECT_EQ(registers.read({RegisterKind::kPredicate, 0}, 0), 0);
}

TEST(DriverExceptions, OfLaterReleasesHaveNames) {
  EXPECT_EQ(describe_exception(ExceptionCode{36}).driver_name, "TMA_SYSCALL");
}

}  // namespace
}  // namespace cudarr::test
