// Reproduces each step of the traces in which the GPU logged every value, from the registers before that step.
#include <gtest/gtest.h>

#include <iostream>
#include <map>

#include "emulator/block_runner.h"
#include "replayer/cursor.h"
#include "sass/semantics/lower.h"
#include "tests/support/must.h"
#include "tests/support/paths.h"

namespace cudarr::test {
namespace {

constexpr std::string_view kReproduced = "reproduced", kReadsDriverValue = "reads a value that the driver chose";

// Replays the steps of one warp.
class StepReplayer {
 public:
  StepReplayer(const Trace& trace, const Warp& warp, const emulator::Program& program)
      : warp_(warp),
        program_(program),
        target_(get_target(program.get_code().architecture)),
        runner_(value_or_throw(emulator::BlockRunner::create(program, make_launch(trace, warp), memory_))) {
    state_.warps.resize(warp.index + 1);
  }

  // Returns kReproduced, or why the step cannot be. Adds a failure for a result that differs.
  std::string_view replay_step(const Cursor& cursor) {
    const Instruction& instruction = cursor.instruction();
    const Step& step = cursor.step();
    const sass::Operation& operation = get_operation(step.instruction);
    EXPECT_TRUE(program_.is_supported(step.instruction)) << instruction.text;
    if (instruction.writes.empty()) return "writes no register";
    if (step.executed.empty()) return "guard is false in every lane";
    if (!step.values_known) return "results were not recorded";
    for (const Access& access : instruction.accesses) {
      if (access.space != Space::kConstant) return "loads from memory";
      if (is_driver_constant(access)) return kReadsDriverValue;
    }
    if (instruction.text.contains("SR_LMEMHIOFF")) return kReadsDriverValue;
    if (instruction.text.contains("SR_CgaCtaId")) return "depends on the cluster size, which was not recorded";

    load_registers(cursor);
    if (operation.evaluator != nullptr && !operation.constant) {
      sass::evaluate(operation, get_state().registers, step.executed);
      return compare_results(cursor, get_state().registers);
    }
    get_state().live_lanes = step.active;
    get_state().next_instructions.fill(step.instruction);
    runner_.start(warp_.block, std::array{static_cast<const emulator::BlockState*>(&state_)});
    runner_.run(1);
    return compare_results(cursor, runner_.get_registers(0, warp_.index));
  }

 private:
  static emulator::Launch make_launch(const Trace& trace, const Warp& warp) {
    emulator::Launch launch{.grid_size = warp.grid_size, .block_size = warp.block_size};
    if (warp.windows) {
      launch.shared_window = warp.windows->shared;
      launch.local_window = warp.windows->local;
    }
    const auto event = warp.launch ? value_or_throw(trace.find_launch(warp.run, *warp.launch)) : std::nullopt;
    if (event) launch.parameters = std::get<Launch>(value_or_throw(trace.get_events())[*event].payload).arguments;
    return launch;
  }

  // A trace lacks most of these words, such as the stack pointer, and the emulator has placeholders for them.
  bool is_driver_constant(const Access& access) const {
    constexpr int64_t kDimensionBytes = 24;
    return access.bank == 0 && access.offset >= kDimensionBytes && access.offset < target_.driver_constants->parameters;
  }

  emulator::WarpState& get_state() { return state_.warps.back(); }

  const sass::Operation& get_operation(InstructionIndex index) {
    const auto [entry, is_new] = operations_.try_emplace(index);
    if (is_new) entry->second = sass::lower(program_.get_code()[index], target_);
    return entry->second;
  }

  void load_registers(const Cursor& cursor) {
    const Instruction& instruction = cursor.instruction();
    std::vector<Register> inputs = instruction.reads;
    if (instruction.guard) inputs.push_back(instruction.guard->predicate);
    sass::RegisterFile& registers = get_state().registers;
    for (const Register reg : instruction.writes)
      registers.set_unknown(sass::get_slot(reg), LaneMask::all(), UnknownReason::kUnsupportedInstruction);
    for (const Register reg : inputs) {
      const LaneValues& values = cursor.registers()[reg];
      const sass::Slot slot = sass::get_slot(reg);
      if (is_predicate(reg)) {
        LaneMask mask;
        for (unsigned lane = 0; lane < kLanes; ++lane) mask.bits |= values.lanes[lane] << lane;
        registers.write_predicate(slot, mask, LaneMask::all());
      } else {
        registers.write_row(slot, {values.lanes}, LaneMask::all());
      }
      registers.set_unknown(slot, ~values.known, UnknownReason::kUninitialized);
    }
  }

  static std::string_view describe_unknown_result(const Instruction& instruction, UnknownReason reason) {
    if (reason == UnknownReason::kUninitialized) return "an operand was not recorded";
    if (reason == UnknownReason::kHardwareInput) return "reads a clock or other state of the hardware";
    if (reason == UnknownReason::kUnavailableMemory) return "reads a constant that was not recorded";
    ADD_FAILURE() << instruction.text << " has an unknown result, with reason " << static_cast<int>(reason);
    return "unknown result";
  }

  static std::string_view compare_results(const Cursor& cursor, const sass::RegisterFile& registers) {
    const Instruction& instruction = cursor.instruction();
    std::string_view outcome = kReproduced;
    for (const Register reg : instruction.writes) {
      const LaneValues expected = get_written_values(instruction, cursor.step(), cursor.chunk().words, reg);
      const sass::Slot slot = sass::get_slot(reg);
      const LaneMask lanes = cursor.step().executed & expected.known;
      if (const LaneMask unknown = lanes & registers.unknown[slot]; !unknown.empty())
        outcome = describe_unknown_result(instruction, registers.reasons[slot][unknown.lowest()]);
      for (const unsigned lane : lanes & ~registers.unknown[slot]) {
        const uint32_t actual =
            is_predicate(reg) ? registers.get_predicate(slot).has(lane) : registers.rows[slot][lane];
        if (actual == expected.lanes[lane]) continue;
        ADD_FAILURE() << format_text("step {}, `{}`: {} of lane {} is {:#x}, but the GPU wrote {:#x}",
                                     cursor.position().step.value, instruction.text, to_string(reg), lane, actual,
                                     expected.lanes[lane]);
        return "different";
      }
    }
    return outcome;
  }

  const Warp& warp_;
  const emulator::Program& program_;
  const Target& target_;
  emulator::RegionSource source_;
  emulator::GlobalMemory memory_{source_};
  emulator::BlockRunner runner_;
  emulator::BlockState state_;
  std::map<InstructionIndex, sass::Operation> operations_;
};

TEST(RecordedSteps, AreReproducedFromTheirOperands) {
  std::vector<std::filesystem::path> paths = {get_fixture_path("enum_param_stepped")};
  for (const auto& entry : std::filesystem::directory_iterator(get_source_path("tests/traces/hardware")))
    paths.push_back(entry.path());

  std::map<std::string_view, uint64_t> step_counts;
  for (const auto& path : paths) {
    SCOPED_TRACE(path);
    const Trace trace = value_or_throw(Trace::open(path));
    std::map<CodeId, emulator::Program> programs;
    for (const WarpId id : trace.get_ordered_warps()) {
      if (trace.step_count(id) == 0) continue;
      const Warp& warp = trace.warp(id);
      const auto program = programs.try_emplace(warp.code, *value_or_throw(trace.get_code(warp.code))).first;
      StepReplayer replayer(trace, warp, program->second);
      for (Cursor cursor = value_or_throw(Cursor::open(trace, {id, WarpStep(0)})); !cursor.at_end();
           value_or_throw(cursor.advance())) {
        ++step_counts[replayer.replay_step(cursor)];
        if (HasFailure()) return;
      }
    }
  }
  for (const auto& [outcome, count] : step_counts) std::cout << format_text("{:8} steps: {}\n", count, outcome);
  EXPECT_GE(step_counts[kReproduced], 61'000);  // The traces are frozen.
}

}  // namespace
}  // namespace cudarr::test
