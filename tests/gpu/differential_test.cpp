// The two engines record the same warp alike. The step engine is slow, so each case has a step budget.
#include "tests/support/differential.h"

#include "tests/gpu/harness.h"

namespace cudarr::test {
namespace {

struct StepBudget {
  std::string_view kernel;
  Build build;
  unsigned steps;  // 0 for a short kernel that is stepped to its exit.
};

constexpr std::array kStepBudgets = std::to_array<StepBudget>({
    {"integers", Build::kOptimised, 350},
    {"reals", Build::kOptimised, 350},
    {"branches", Build::kOptimised, 350},
    {"calls", Build::kOptimised, 350},
    {"shuffles", Build::kOptimised, 350},
    {"barriers", Build::kOptimised, 250},
    {"atomics", Build::kOptimised, 250},
    {"spills", Build::kOptimised, 350},
    {"uniforms", Build::kOptimised, 250},
    {"exits", Build::kOptimised, 0},
    {"locals", Build::kDebug, 450},
    {"branches", Build::kDebug, 450},
    {"calls", Build::kDebug, 450},
    {"shuffles", Build::kDebug, 450},
    {"barriers", Build::kDebug, 400},
    {"exits", Build::kDebug, 0},
});

static_assert([] {
  unsigned total = 0;
  for (const StepBudget& step_budget : kStepBudgets) total += step_budget.steps;
  return total >= 5000;
}());

struct DifferentialCase : Named {
  Program program;
  StepBudget step_budget;
};

std::vector<DifferentialCase> list_differential_cases() {
  std::vector<DifferentialCase> all;
  all.reserve(kStepBudgets.size());
  for (const StepBudget& step_budget : kStepBudgets)
    all.push_back({{std::string(step_budget.kernel) + get_build_suffix(step_budget.build)},
                   Program::from_file("programs/feature_steps", step_budget.build),
                   step_budget});
  return all;
}

using Differential = EachOnGpu<DifferentialCase>;

TEST_P(Differential, EnginesAgree) {
  timeout_ = std::chrono::seconds(60);
  const StepBudget& step_budget = GetParam().step_budget;
  const Words command = {GetParam().program.binary(), std::string(step_budget.kernel)};
  const Words selection = {"--launch", "1", "--block", "0", "--warp", "0"};
  const Words bound = step_budget.steps == 0 ? Words() : Words{"--steps", std::to_string(step_budget.steps)};
  const Recorded logged = record_correct(selection + Words{"--engine", "inline"}, command);
  const Recorded stepped = record(selection + Words{"--engine", "step"} + bound, command);
  ASSERT_EQ(stepped.status, 0);
  EXPECT_EQ(stepped.out, logged.out);

  const Trace reference = value_or_throw(Trace::open(stepped.trace)), trace = value_or_throw(Trace::open(logged.trace));
  ASSERT_EQ(reference.warps().size(), 1);
  ASSERT_EQ(trace.warps().size(), 1);
  EXPECT_GE(reference.step_count(), step_budget.steps);
  const ComparisonResult agreement = compare_warps(reference, WarpId(0), trace, WarpId(0), step_budget.steps == 0);
  EXPECT_EQ(agreement.differences, "");
  EXPECT_EQ(agreement.unknown, 0);
  EXPECT_GT(agreement.equal, agreement.allowed_to_differ);
  std::cout << format_text("measured: {}: {} steps in {:.1f} s, {} values equal, {} allowed to differ\n",
                           GetParam().name, reference.step_count(), stepped.seconds, agreement.equal,
                           agreement.allowed_to_differ);
}

INSTANTIATE_TEST_SUITE_P(, Differential, testing::ValuesIn(list_differential_cases()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace cudarr::test
