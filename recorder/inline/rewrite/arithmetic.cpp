#include "recorder/inline/rewrite/arithmetic.h"

#include <algorithm>
#include <array>

#include "sass/semantics/float_operation.h"
#include "sass/semantics/integer_operation.h"
#include "sass/semantics/lower.h"

namespace cudarr {
namespace {

bool has_computed_kind(const sass::Operation& operation) {
  if (const auto* integer = operation.find_attributes<sass::IntegerAttributes>()) {
    using enum sass::IntegerKind;
    constexpr std::array kKinds = {kMove,     kSelect, kAdd,   kMultiplyAdd,    kMultiplyWide,
                                   kShiftAdd, kShift,  kLogic, kPredicateLogic, kCompare};
    return std::ranges::contains(kKinds, integer->kind);
  }
  using enum sass::FloatOperation;
  const auto* floating = operation.find_attributes<sass::FloatAttributes>();
  if (floating == nullptr || floating->source_formats[0] != sass::kF32) return false;
  // Other modes are evaluated without the host's floating-point instructions, which is too slow for a whole log.
  return floating->kind == kSelect || floating->kind == kSetPredicates ||
         (std::ranges::contains(std::array{kAdd, kMultiply, kMultiplyAdd}, floating->kind) &&
          floating->mode == sass::FloatMode() && floating->scale == 0);
}

}  // namespace

std::shared_ptr<const sass::Operation> lower_computed_instruction(const Instruction& instruction) {
  if (!instruction.accesses.empty() || instruction.writes.empty()) return nullptr;
  sass::Operation operation = sass::lower(instruction, kHopperTarget);
  if (operation.exactness != sass::Exactness::kExact || !has_computed_kind(operation)) return nullptr;
  return std::make_shared<const sass::Operation>(std::move(operation));
}

}  // namespace cudarr
