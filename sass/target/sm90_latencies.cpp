// The latencies of sm_90. They are the shortest distances that the compiler leaves between an instruction and a reader
// of its result in NVIDIA's sm_90 libraries. Where it showed no such pair, the figure errs on the long side.
#include <algorithm>

#include "sass/decode/opcode_table.h"
#include "sass/target/sm90_encoder.h"

namespace cudarr::sm90 {
namespace {

// Returns the cycles until a store, a vote or a move may read a result of kind `result`.
uint8_t get_latency(const Instruction& instruction, sass::Unit unit, RegisterKind result) {
  if (unit == sass::Unit::kSlow) return 15;
  switch (result) {
    case RegisterKind::kUniform:
      return 10;
    case RegisterKind::kUniformPredicate:
      return 13;
    case RegisterKind::kPredicate:
      return unit == sass::Unit::kDouble ? 14 : 13;
    case RegisterKind::kGeneral:
      break;
  }
  if (unit == sass::Unit::kMatrix) return 28;
  // HFMA2.MMA, which the compiler also uses to load constants, has the latency of the double-precision unit.
  return unit == sass::Unit::kDouble || instruction.has_modifier("MMA") ? 11 : 6;
}

}  // namespace

Schedule get_schedule(const Instruction& instruction) {
  Schedule schedule{get_timing(instruction)};
  if (schedule.timing != Timing::kFixed) return schedule;
  const sass::Unit unit = sass::find_opcode(instruction.opcode)->unit;
  for (const Register result : instruction.writes)
    schedule.latency = std::max(schedule.latency, get_latency(instruction, unit, result.kind));
  return schedule;
}

}  // namespace cudarr::sm90
