#include "replayer/evidence.h"

#include <algorithm>
#include <utility>

namespace cudarr {
namespace {

ValueEvidence get_lane_evidence(const Instruction& instruction, const Step& step, const StepChunk& chunk,
                                size_t write_index, unsigned lane) {
  const ResultEvidence result = get_result_evidence(instruction, step, chunk.words, write_index);
  return {result.get_level(lane), result.known.has(lane) ? UnknownReason::kNone : result.reason};
}

}  // namespace

std::string_view to_string(Evidence level) {
  constexpr std::string_view kNames[] = {"unknown", "recomputed", "confirmed", "observed"};
  return kNames[std::to_underlying(level)];
}

std::string_view to_string(UnknownReason reason) {
  constexpr std::string_view kNames[] = {"",
                                         "uninitialized",
                                         "unsupported_instruction",
                                         "unmodeled_value",
                                         "hardware_input",
                                         "unavailable_memory",
                                         "driver_routine",
                                         "unmapped",
                                         "memory_limit",
                                         "faulting_access",
                                         "unknown_address",
                                         "missing_store",
                                         "lost_lane",
                                         "inactive_lane",
                                         "overwritten_memory",
                                         "concurrent_access",
                                         "contradicted",
                                         "before_history"};
  static_assert(std::size(kNames) == std::to_underlying(UnknownReason::kCount));
  return kNames[std::to_underlying(reason)];
}

ValueEvidence get_write_evidence(const Cursor& cursor, size_t write_index, unsigned lane) {
  return get_lane_evidence(cursor.instruction(), cursor.step(), cursor.chunk(), write_index, lane);
}

Result<ValueEvidence> find_register_evidence(const Cursor& cursor, Register reg, unsigned lane) {
  const Trace& trace = cursor.trace();
  const WarpId warp = cursor.position().warp;
  const std::optional<uint32_t> value = cursor.registers().read(reg, lane);
  const ValueEvidence direct{value ? Evidence::kObserved : Evidence::kUnknown};
  if (trace.step_count(warp) == 0 || !cursor.chunk().steps.front().is_reexecuted) return direct;
  if (cursor.at_end()) {
    CUDARR_TRY(stopped, trace.find_stopped_warp(warp));
    if (stopped != nullptr && value && stopped->registers.read(reg, lane) == value) return direct;
  }
  CUDARR_TRY(definition, find_last_definition(trace, cursor.position(), reg, lane));
  if (!definition) {
    const bool is_from_entry = cursor.warp().from_entry;
    return value ? direct
                 : ValueEvidence{Evidence::kUnknown,
                                 is_from_entry ? UnknownReason::kUninitialized : UnknownReason::kBeforeHistory};
  }
  if (definition->patch) {
    if (!value || definition->patch == PatchReason::kObserved) return direct;
    return ValueEvidence{definition->patch == PatchReason::kInferred ? Evidence::kConfirmed : Evidence::kRecomputed};
  }
  const size_t chunk_index = trace.find_chunk_index({warp, definition->step});
  CUDARR_TRY(chunk, trace.get_chunk(warp, chunk_index));
  const Step& step = chunk->steps[definition->step - trace.get_chunk_start(warp, chunk_index)];
  const Instruction& instruction = cursor.code()[step.instruction];
  return get_lane_evidence(instruction, step, *chunk,
                           std::ranges::find(instruction.writes, reg) - instruction.writes.begin(), lane);
}

}  // namespace cudarr
