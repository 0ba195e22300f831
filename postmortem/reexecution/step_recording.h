// Turns what the emulator executes into the steps of a trace.
#pragma once

#include <vector>

#include "emulator/observer.h"
#include "schema/steps.h"

namespace cudarr::reexecution {

// `reg` is unknown in all lanes if the emulator has no slot for it.
LaneValues read_emulated_register(const sass::RegisterFile& registers, Register reg);
// Sets the known lanes of `values`, and no other.
void write_emulated_register(sass::RegisterFile& registers, Register reg, const LaneValues& values);

// The lanes in which one of `conditions` is unknown, and none is false.
LaneMask find_undecided_lanes(std::span<const Guard> conditions, const sass::RegisterFile& registers);
// Where `condition` is unknown in `lanes`, makes it true in `true_lanes` and false in the others. Returns those lanes.
LaneMask decide_condition(Guard condition, LaneMask lanes, LaneMask true_lanes, sass::RegisterFile& registers);

// Appends the step of `event`, which has just executed, with all its known results as recomputed. A lane whose guard is
// unknown counts as executing it.
void append_step(StepChunk& chunk, const Instruction& instruction, const emulator::WarpEvent& event);

// Sets one lane of a result of `step`, which has words.
void set_written_value(StepChunk& chunk, const Instruction& instruction, const Step& step, size_t write_index,
                       unsigned lane, uint32_t value);

}  // namespace cudarr::reexecution
