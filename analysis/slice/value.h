// A recorded value, the type as which its bits are interpreted, and the operations that compute values.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace cudarr {

// The width tells a float from a double. A word of kHalf or kBfloat16 holds two numbers.
enum class ValueType : uint8_t { kUnknown, kSigned, kUnsigned, kAddress, kBits, kFloat, kHalf, kBfloat16 };
constexpr bool is_floating(ValueType type) { return type >= ValueType::kFloat; }

namespace chain {

enum class Op : uint8_t {
  // Origins, which have no operands.
  kConstant,
  kBuiltin,  // threadIdx.x, blockDim.y and the like.
  kArgument,
  kLoad,
  kUnknown,

  kShuffle,

  // Integer arithmetic and conditions.
  kAdd,
  kMultiply,
  kNegate,
  kExtend,  // From 32 to 64 bits.
  kDivide,
  kRemainder,
  kShiftRight,
  kLowHalf,
  kHighHalf,
  kSign,        // The upper half of a signed value's extension.
  kFunnel,      // The upper half of (operand 1 : operand 0) * operand 2.
  kCarriedAdd,  // The upper half of a sum.
  kCompare,
  kConditions,  // The conditions that decided a logical result.

  // Formulas: they are evaluated and printed, but address arithmetic is not followed through them.
  kAbsolute,
  kPopulationCount,
  kBitwiseNot,
  kBitwiseAnd,
  kBitwiseOr,
  kBitwiseXor,
  kShiftLeft,  // By a variable amount. A shift by an immediate is a kMultiply.
  kIntegerToFloat,
  kTruncate,
  kFloor,
  kCeiling,
  kRoundToNearest,
  kFloatNegate,
  kFloatAdd,
  kFloatSubtract,
  kFloatMultiply,
  kFloatMultiplyAdd,
  kFloatDivide,
  kReciprocal,
  kExp2,
  kLog2,
  kSquareRoot,
  kReciprocalSquareRoot,
  kTanh,
  kSine,  // The operand of this and of kCosine is in revolutions.
  kCosine,

  // Opaque operations, which are not evaluated.
  kOpaque,
  kMultiplyHigh,
  kCompilerRoutine,
};

constexpr bool is_origin(Op op) { return op < Op::kShuffle; }
constexpr bool is_computation(Op op) { return op > Op::kShuffle; }
constexpr bool is_opaque(Op op) { return op >= Op::kOpaque; }
constexpr bool is_formula(Op op) { return op >= Op::kAbsolute && !is_opaque(op); }
// Maps all formulas to one Op, and all opaque operations to another.
constexpr Op get_op_class(Op op) { return is_opaque(op) ? Op::kOpaque : is_formula(op) ? Op::kAbsolute : op; }

enum class Relation : uint8_t {
  kUnknown,  // An operand was not recorded.
  kUnordered,
  kLess,
  kGreaterOrEqual,
  kGreater,
  kLessOrEqual,
  kEqual,
  kNotEqual,
};

// Why a value cannot be followed further back.
enum class UnknownValueReason : uint8_t {
  kDriverRoutine,
  kMissingSteps,
  kLookupLimit,
  kNeverWritten,
  kBeforeHistory,
  kUnreadableStep,
  kUnrecordedAddress,
};

struct TypedValue {
  std::optional<uint64_t> number;  // Absent if it was not recorded.
  unsigned bits = 32;              // 1, 32 or 64.
  ValueType type = ValueType::kUnknown;
  std::optional<int64_t> allocation_offset;  // Of an address that was computed from the start of a live allocation.
};

// A built-in variable, a special register, a word of the driver's constants or a kernel parameter.
struct Symbol {
  std::string identifier;  // Empty if the value has no name.
  bool is_stack_top = false;
};

struct NamedValue {
  TypedValue value;
  Symbol symbol;
};

}  // namespace chain
}  // namespace cudarr
