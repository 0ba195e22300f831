// Turns the definition of an operation for one lane into an Evaluator for 32 lanes.
//
// A definition is a function of a `const Lane&`. Its return type says what it writes:
//   uint32_t           destinations[0]
//   uint64_t           destinations[0], a register pair. WordPair<uint32_t> is the same, and keeps the loop to 32 bits.
//   PredicateResults   predicate_destinations[0] and [1]
//   WithPredicates<T>  destinations[0] as for T, and both predicates
//
// The definition is inlined into a loop that the compiler vectorizes. For that it must not branch on a lane's values
// except with `?:` between values that are already computed. Make an attribute a template parameter only where the
// speed matters, because each instantiation is compiled once for each instruction set.
#pragma once

#include <cstdint>
#include <type_traits>

#include "sass/semantics/operation.h"

#ifdef __x86_64__
#define CUDARR_TARGET_AVX2 gnu::target("avx2,fma,f16c,bmi,bmi2,lzcnt,popcnt")
#define CUDARR_TARGET_AVX512 gnu::target("avx512f,avx512bw,avx512cd,avx512dq,avx512vl,fma,f16c,bmi,bmi2,lzcnt,popcnt")
#endif

namespace cudarr::sass {

enum class InstructionSet : uint8_t { kBaseline, kAvx2, kAvx512 };

// Returns the widest instruction set of this CPU, or a narrower one that $CUDARR_SIMD names: "baseline" or "avx2".
InstructionSet get_instruction_set();

// The sources of an operation in one lane, with their masks applied.
struct Lane {
  const Operation& operation;
  const RegisterFile& registers;
  unsigned index;

  uint32_t get_word(unsigned source) const { return operation.sources[source].read_word(registers, index); }
  uint32_t get_high_word(unsigned source) const { return operation.sources[source].read_word(registers, index, 1); }
  uint64_t get_pair(unsigned source) const { return uint64_t{get_high_word(source)} << 32 | get_word(source); }
  bool get_predicate(unsigned source) const {
    return (operation.predicate_sources[source].read(registers).bits & kLaneBits[index]) != 0;
  }
};

// Each is true unless it is 0. They are not bool, so that a loop has elements of one size.
struct PredicateResults {
  uint32_t first = 0, second = 0;
};

template <class Value>
struct WithPredicates {
  Value value{};
  PredicateResults predicates;
};

namespace detail {

template <class Result>
inline constexpr bool kIsPair = std::is_same_v<Result, uint64_t> || std::is_same_v<Result, WordPair<uint32_t>>;
template <class Value>
inline constexpr bool kIsPair<WithPredicates<Value>> = kIsPair<Value>;

constexpr WordPair<uint32_t> split_words(WordPair<uint32_t> value) { return value; }
constexpr WordPair<uint32_t> split_words(uint64_t value) {
  return {static_cast<uint32_t>(value), static_cast<uint32_t>(value >> 32)};
}

// These return the lanes in which `row` is not 0.
inline LaneMask find_nonzero(const LaneRow& row) {
  uint32_t bits = 0;
  for (unsigned lane = 0; lane < kLanes; ++lane) bits |= to_condition(row[lane] != 0) & kLaneBits[lane];
  return {bits};
}

#ifdef __x86_64__
[[CUDARR_TARGET_AVX2]] inline LaneMask find_nonzero_avx2(const LaneRow& row) {
  using Words [[gnu::vector_size(32), gnu::may_alias]] = int;
  using Floats [[gnu::vector_size(32)]] = float;
  const auto* words = reinterpret_cast<const Words*>(row.data());
  uint32_t zero_bits = 0;
#pragma GCC unroll 4
  for (unsigned index = 0; index < 4; ++index)
    zero_bits |= static_cast<uint32_t>(__builtin_ia32_movmskps256(reinterpret_cast<Floats>(words[index] == 0)))
                 << 8 * index;
  return {~zero_bits};
}

[[CUDARR_TARGET_AVX512]] inline LaneMask find_nonzero_avx512(const LaneRow& row) {
  using Words [[gnu::vector_size(64), gnu::may_alias]] = int;
  const auto* words = reinterpret_cast<const Words*>(row.data());
  return {__builtin_ia32_cvtd2mask512(words[0] != 0) | uint32_t{__builtin_ia32_cvtd2mask512(words[1] != 0)} << 16};
}
#endif

template <auto kDefinition, auto kFindNonzero = find_nonzero>
[[gnu::always_inline]] inline void evaluate_lanes(const Operation& operation, RegisterFile& registers, LaneMask lanes) {
  using Result = decltype(kDefinition(std::declval<const Lane&>()));
  constexpr bool kHasValue = !std::is_same_v<Result, PredicateResults>;
  constexpr bool kHasPredicates = !kHasValue || requires(Result result) { result.predicates; };
  static_assert(kHasPredicates || kIsPair<Result> || std::is_same_v<Result, uint32_t>);

  LaneRow low, high, first, second;
  for (unsigned lane = 0; lane < kLanes; ++lane) {
    const Result result = kDefinition(Lane{operation, registers, lane});
    WordPair<uint32_t> value;
    PredicateResults predicates;
    if constexpr (!kHasPredicates) {
      value = split_words(result);
    } else if constexpr (!kHasValue) {
      predicates = result;
    } else {
      value = split_words(result.value);
      predicates = result.predicates;
    }
    if constexpr (kHasValue) low[lane] = value.low;
    if constexpr (kIsPair<Result>) high[lane] = value.high;
    if constexpr (kHasPredicates) first[lane] = predicates.first;
    if constexpr (kHasPredicates) second[lane] = predicates.second;
  }
  if constexpr (kHasValue) registers.write_row(operation.destinations[0].slot, low, lanes);
  if constexpr (kIsPair<Result>) registers.write_row(operation.destinations[0].slot + 1, high, lanes);
  if constexpr (kHasPredicates) {
    registers.write_predicate(operation.predicate_destinations[0], kFindNonzero(first), lanes);
    if (operation.predicate_destinations[1] != kDiscardPredicate)
      registers.write_predicate(operation.predicate_destinations[1], kFindNonzero(second), lanes);
  }
}

template <auto kDefinition>
void evaluate_scalar(const Operation& operation, RegisterFile& registers, LaneMask lanes) {
  evaluate_lanes<kDefinition>(operation, registers, lanes);
}

#ifdef __x86_64__
// Few x86-64 CPUs lack AVX2, so this version is compiled for size.
template <auto kDefinition>
[[gnu::cold]] void evaluate_baseline(const Operation& operation, RegisterFile& registers, LaneMask lanes) {
  evaluate_lanes<kDefinition>(operation, registers, lanes);
}

template <auto kDefinition>
[[CUDARR_TARGET_AVX2, gnu::flatten]] void evaluate_avx2(const Operation& operation, RegisterFile& registers,
                                                        LaneMask lanes) {
  evaluate_lanes<kDefinition, find_nonzero_avx2>(operation, registers, lanes);
}

template <auto kDefinition>
[[CUDARR_TARGET_AVX512, gnu::flatten]] void evaluate_avx512(const Operation& operation, RegisterFile& registers,
                                                            LaneMask lanes) {
  evaluate_lanes<kDefinition, find_nonzero_avx512>(operation, registers, lanes);
}
#else
template <auto kDefinition>
[[gnu::flatten]] void evaluate_baseline(const Operation& operation, RegisterFile& registers, LaneMask lanes) {
  evaluate_lanes<kDefinition>(operation, registers, lanes);
}
#endif

}  // namespace detail

// Returns the vectorized evaluator of `kDefinition` for this CPU.
template <auto kDefinition>
Evaluator get_vector_evaluator() {
#ifdef __x86_64__
  if (get_instruction_set() == InstructionSet::kAvx512) return detail::evaluate_avx512<kDefinition>;
  if (get_instruction_set() == InstructionSet::kAvx2) return detail::evaluate_avx2<kDefinition>;
#endif
  return detail::evaluate_baseline<kDefinition>;
}

// Returns an evaluator that is compiled only once, for a definition that is rare or cannot be vectorized.
template <auto kDefinition>
Evaluator get_scalar_evaluator() {
  return detail::evaluate_scalar<kDefinition>;
}

}  // namespace cudarr::sass
