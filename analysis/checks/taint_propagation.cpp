#include "analysis/checks/taint_propagation.h"

#include <algorithm>

#include "analysis/lane_operands.h"
#include "sass/semantics/float_operation.h"
#include "sass/semantics/integer_operation.h"
#include "sass/semantics/lower.h"
#include "sass/semantics/warp_operation.h"

namespace cudarr {
namespace {

struct TaintRole {
  bool selects = false;      // Its predicate chooses a source.
  bool compares = false;     // Only a comparison taints a predicate.
  bool merges_bits = false;  // It may pack a tainted field with a proper one.
};

TaintRole get_taint_role(const sass::Operation& operation) {
  if (const auto* floating = operation.find_attributes<sass::FloatAttributes>())
    return {floating->kind == sass::FloatOperation::kSelect, floating->kind == sass::FloatOperation::kSetPredicates};
  const auto* integer = operation.find_attributes<sass::IntegerAttributes>();
  if (integer == nullptr) return {};
  using enum sass::IntegerKind;
  const sass::IntegerKind kind = integer->kind;
  return {kind == kSelect, kind == kCompare,
          kind == kLogic || kind == kPermute || kind == kShift || kind == kPredicatesToRegister};
}

// Of an operation between lanes, or of a load from a constant bank.
Taint get_warp_taint(const Cursor& cursor, const sass::Operation& operation, const Taints& taints, unsigned lane) {
  if (const auto* shuffle = operation.find_attributes<sass::ShuffleAttributes>()) {
    const auto operand = read_source_value(cursor, operation.sources[1], lane);
    const auto clamp = read_source_value(cursor, operation.sources[2], lane);
    if (!operand || !clamp || operation.sources[0].is_immediate()) return 0;
    return get_taint(taints, sass::get_register(operation.sources[0].slot),
                     sass::get_shuffle_source(shuffle->mode, lane, *operand, *clamp).lane);
  }
  for (const Register reg : cursor.instruction().reads)
    if (const Taint taint = get_taint(taints, reg, lane)) return taint;
  return 0;
}

// A selection passes on the source that it selected, whatever its condition stems from.
void propagate_selection(const Cursor& cursor, const sass::Operation& operation, const Taints& taints, unsigned lane,
                         Taints& results) {
  const sass::PredicateSource& condition = operation.predicate_sources[0];
  const std::optional<uint32_t> holds =
      condition.slot == sass::kTruePredicate ? 1 : cursor.registers().read(sass::get_register(condition.slot), lane);
  if (!holds) return;
  const sass::Source& source = operation.sources[(*holds != 0) != condition.inverted ? 0 : 1];
  for (unsigned word = 0; word < operation.outputs.count && source.kind == sass::SourceKind::kRegister; ++word)
    results[sass::get_register(operation.outputs.slots[word])][lane] =
        get_taint(taints, sass::get_register(source.slot + word), lane);
}

}  // namespace

Taint get_taint(const Taints& taints, std::optional<Register> reg, unsigned lane) {
  const auto found = reg ? taints.find(*reg) : taints.end();
  return found == taints.end() ? 0 : found->second[lane];
}

void TaintPropagator::propagate(const Cursor& cursor, const Taints& taints, Taints& results) {
  const auto [entry, is_new] = operations_.try_emplace(cursor.step().instruction);
  if (is_new) entry->second = sass::lower(cursor.instruction(), cursor.code());
  const sass::Operation& operation = entry->second;
  for (const unsigned lane : cursor.step().executed) {
    if (operation.family == sass::Family::kWarp || operation.family == sass::Family::kMemory) {
      for (const Register reg : cursor.instruction().writes)
        if (!is_predicate(reg)) results[reg][lane] = get_warp_taint(cursor, operation, taints, lane);
    } else if (operation.evaluator != nullptr) {
      propagate_in_lane(cursor, operation, taints, lane, results);
    }
  }
}

// The bits of a tainted input are unknown, and those of the others are as recorded.
void TaintPropagator::propagate_in_lane(const Cursor& cursor, const sass::Operation& operation, const Taints& taints,
                                        unsigned lane, Taints& results) {
  const TaintRole role = get_taint_role(operation);
  if (role.selects) return propagate_selection(cursor, operation, taints, lane, results);
  const bool tracks_bits = operation.known_bits_evaluator != nullptr;
  sass::SlotValues inputs;
  Taint taint = 0;
  bool has_proper_input = false;
  for (unsigned index = 0; index < operation.inputs.count; ++index) {
    const sass::Slot slot = operation.inputs.slots[index];
    const auto reg = sass::is_constant_slot(slot) ? std::nullopt : std::optional(sass::get_register(slot));
    const bool is_condition = reg && is_predicate(*reg);
    if (is_condition && role.compares && !tracks_bits) return;  // The condition may decide the result alone.
    if (const Taint input_taint = get_taint(taints, reg, lane)) {
      taint = taint != 0 ? taint : input_taint;
      continue;
    }
    const std::optional<uint32_t> value = reg ? cursor.registers().read(*reg, lane) : std::nullopt;
    if (!value && (is_condition || role.merges_bits)) return;
    // In arithmetic, an input that was not recorded is taken to let the taint through, as 1 does.
    inputs[index] = value.value_or(1);
    has_proper_input |= !is_condition;
  }
  if (taint == 0) return;
  if (!evaluator_) evaluator_.emplace();
  const sass::SlotValues outputs = evaluator_->evaluate(operation, inputs, lane);
  for (unsigned index = 0; index < operation.outputs.count; ++index) {
    const Register reg = sass::get_register(operation.outputs.slots[index]);
    const bool is_mixed = role.merges_bits && has_proper_input && outputs[index].known != 0;
    if (!outputs[index].is_known() && !is_mixed && (!is_predicate(reg) || role.compares)) results[reg][lane] = taint;
  }
}

}  // namespace cudarr
