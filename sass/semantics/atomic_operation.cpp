#include "sass/semantics/atomic_operation.h"

#include <utility>

#include "sass/semantics/float_arithmetic.h"

namespace cudarr::sass {
namespace {

uint64_t apply_float_atomic(AtomicOperation operation, FloatFormat format, uint64_t old, uint64_t operand) {
  // Unlike DADD, the adder of global memory leaves a signalling NaN as it is.
  if (format == kF64 && (is_nan(kF64, operand) || is_nan(kF64, old))) return is_nan(kF64, operand) ? operand : old;
  if (operation == AtomicOperation::kAdd) return add_floats(format, old, operand, {.flush_denormals = format == kF32});
  return select_float_extremum(format, old, operand, operation == AtomicOperation::kMin);
}

uint64_t apply_integer_atomic(AtomicOperation operation, uint64_t sign_mask, uint64_t old, uint64_t operand) {
  const bool is_less = (old ^ sign_mask) < (operand ^ sign_mask);
  switch (operation) {
    case AtomicOperation::kAdd:
      return old + operand;
    case AtomicOperation::kMin:
      return is_less ? old : operand;
    case AtomicOperation::kMax:
      return is_less ? operand : old;
    case AtomicOperation::kIncrement:
      return old >= operand ? 0 : old + 1;
    case AtomicOperation::kDecrement:
      return old == 0 || old > operand ? operand : old - 1;
    case AtomicOperation::kAnd:
      return old & operand;
    case AtomicOperation::kOr:
      return old | operand;
    case AtomicOperation::kXor:
      return old ^ operand;
    case AtomicOperation::kExchange:
      return operand;
  }
  std::unreachable();
}

}  // namespace

uint64_t apply_atomic(AtomicOperation operation, AtomicType type, uint64_t old, uint64_t operand) {
  switch (type) {
    case AtomicType::kU32:
    case AtomicType::kS32:
      return static_cast<uint32_t>(
          apply_integer_atomic(operation, type == AtomicType::kS32 ? 1U << 31 : 0, old, operand));
    case AtomicType::kU64:
    case AtomicType::kS64:
      return apply_integer_atomic(operation, type == AtomicType::kS64 ? uint64_t{1} << 63 : 0, old, operand);
    case AtomicType::kF32:
    case AtomicType::kF64:
      return apply_float_atomic(operation, type == AtomicType::kF32 ? kF32 : kF64, old, operand);
    case AtomicType::kF32WithDenormals:  // Only bulk copies have it, and only for addition.
      return add_floats(kF32, old, operand);
    case AtomicType::kF16x2:
    case AtomicType::kBF16x2: {
      const FloatFormat format = type == AtomicType::kF16x2 ? kF16 : kBF16;
      return apply_float_atomic(operation, format, old & 0xffff, operand & 0xffff) |
             apply_float_atomic(operation, format, old >> 16, operand >> 16) << 16;
    }
  }
  std::unreachable();
}

}  // namespace cudarr::sass
