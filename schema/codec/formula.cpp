#include "schema/codec/formula.h"

#include <bit>
#include <cmath>
#include <utility>

#include "common/byte_writer.h"

namespace cudarr {
namespace {

constexpr uint32_t kSignBit = 1U << 31;
constexpr Row kZeros{};

[[gnu::always_inline]] inline uint32_t apply_operation(Operation operation, uint32_t a, uint32_t b, uint32_t c) {
  switch (operation) {
    case Operation::kFloatMultiplyAdd: {
      const float sum = std::fma(std::bit_cast<float>(a), std::bit_cast<float>(b), std::bit_cast<float>(c));
      return std::isnan(sum) ? ~kSignBit : std::bit_cast<uint32_t>(sum);
    }
    case Operation::kMultiplyAdd:
      return (a * b) + c;
    case Operation::kAdd:
      return a + b + c;
    case Operation::kXor:
      return a ^ b ^ c;
    case Operation::kAndOr:
      return (a & b) | c;
    case Operation::kShiftRight:
      return (a >> (b % 32)) + c;
  }
  std::unreachable();
}

template <Operation operation>
[[gnu::always_inline]] inline Row apply_to_all_lanes(const Row& a, const Row& b, const Row& c) {
  Row row;
  for (unsigned lane = 0; lane < kLanes; ++lane) row[lane] = apply_operation(operation, a[lane], b[lane], c[lane]);
  return row;
}

// Without the processor's own instruction, each lane is a call into the C library.
#if defined(__x86_64__)
[[gnu::target_clones("fma", "default")]]
#endif
Row multiply_add_floats(const Row& a, const Row& b, const Row& c) {
  return apply_to_all_lanes<Operation::kFloatMultiplyAdd>(a, b, c);
}

uint32_t negate(Operation operation, uint32_t value) {
  return operation == Operation::kFloatMultiplyAdd ? value ^ kSignBit : -value;
}

const uint32_t* get_words_or_zeros(const uint32_t* words) { return words != nullptr ? words : kZeros.data(); }

uint32_t get_unnegated_value(FormulaTerm term, const LatestWords& latest, unsigned lane) {
  if (term.kind == FormulaTerm::kGeneral) return get_words_or_zeros(latest.general[term.value])[lane];
  return term.kind == FormulaTerm::kUniform ? *get_words_or_zeros(latest.uniform[term.value]) : term.value;
}

uint32_t evaluate_lane(const Formula& formula, const LatestWords& latest, unsigned lane) {
  const auto value = [&](FormulaTerm term) {
    const uint32_t unnegated = get_unnegated_value(term, latest, lane);
    return term.negated ? negate(formula.operation, unnegated) : unnegated;
  };
  return apply_operation(formula.operation, value(formula.terms[0]), value(formula.terms[1]), value(formula.terms[2]));
}

Row evaluate_term(Operation operation, FormulaTerm term, const LatestWords& latest) {
  Row row;
  if (term.kind == FormulaTerm::kGeneral)
    std::memcpy(row.data(), get_words_or_zeros(latest.general[term.value]), sizeof(Row));
  else
    row.fill(get_unnegated_value(term, latest, 0));
  if (term.negated)
    for (uint32_t& value : row) value = negate(operation, value);
  return row;
}

// The first three sources that are not predicates. One whose value the chunk cannot hold counts as 0.
std::array<FormulaTerm, 3> get_source_terms(const Instruction& instruction) {
  std::array<FormulaTerm, 3> terms;
  size_t count = 0;
  for (const Operand& operand : instruction.operands) {
    if (operand.written || count == terms.size()) continue;
    FormulaTerm term;
    if (operand.kind == OperandKind::kImmediate) {
      term.value = static_cast<uint32_t>(operand.value);
    } else if (operand.kind == OperandKind::kRegister) {
      if (operand.reg.kind != RegisterKind::kGeneral && operand.reg.kind != RegisterKind::kUniform) continue;
      term = {operand.reg.kind == RegisterKind::kGeneral ? FormulaTerm::kGeneral : FormulaTerm::kUniform,
              operand.negated, operand.reg.number};
    }
    terms[count++] = term;
  }
  return terms;
}

FormulaTerm number(uint32_t value) { return {.value = value}; }
FormulaTerm make_power_of_two(FormulaTerm term) {
  return number(term.kind == FormulaTerm::kNumber ? 1U << (term.value % 32) : 0);
}

}  // namespace

void LatestWords::record_writes(const Instruction& instruction, const uint32_t* words) {
  for (const Register reg : instruction.writes) {
    if (reg.kind == RegisterKind::kGeneral) general[reg.number] = words;
    if (reg.kind == RegisterKind::kUniform) uniform[reg.number] = words;
    words += count_step_words(reg);
  }
}

Row evaluate(const Formula& formula, const LatestWords& latest) {
  const Row a = evaluate_term(formula.operation, formula.terms[0], latest);
  const Row b = evaluate_term(formula.operation, formula.terms[1], latest);
  const Row c = evaluate_term(formula.operation, formula.terms[2], latest);
  switch (formula.operation) {
    case Operation::kFloatMultiplyAdd:
      return multiply_add_floats(a, b, c);
    case Operation::kMultiplyAdd:
      return apply_to_all_lanes<Operation::kMultiplyAdd>(a, b, c);
    case Operation::kAdd:
      return apply_to_all_lanes<Operation::kAdd>(a, b, c);
    case Operation::kXor:
      return apply_to_all_lanes<Operation::kXor>(a, b, c);
    case Operation::kAndOr:
      return apply_to_all_lanes<Operation::kAndOr>(a, b, c);
    case Operation::kShiftRight:
      return apply_to_all_lanes<Operation::kShiftRight>(a, b, c);
  }
  std::unreachable();
}

std::optional<Formula> find_formula(const Instruction& instruction, const LatestWords& latest, const uint32_t* row,
                                    LaneMask lanes) {
  if (!instruction.accesses.empty() && instruction.accesses[0].loaded) return std::nullopt;
  using enum Operation;
  const auto [a, b, c] = get_source_terms(instruction);
  const std::array<Formula, 12> candidates = {{
      {kFloatMultiplyAdd, {a, b, c}},
      {kFloatMultiplyAdd, {a, number(std::bit_cast<uint32_t>(1.0F)), b}},
      {kFloatMultiplyAdd, {a, b, number(kSignBit)}},
      {kAdd, {a, b, c}},
      {kMultiplyAdd, {a, b, c}},
      {kMultiplyAdd, {a, make_power_of_two(c), b}},
      {kMultiplyAdd, {a, make_power_of_two(b), number(0)}},
      {kXor, {a, b, c}},
      {kAndOr, {a, b, c}},
      {kShiftRight, {c, b, number(0)}},
      {kAdd, {a, number(0), number(0)}},
      {kAdd, {b, number(0), number(0)}},
  }};
  for (const Formula& formula : candidates) {
    const auto error = [&](unsigned lane) { return row[lane] - evaluate_lane(formula, latest, lane); };
    const uint32_t first = error(lanes.lowest());
    if (error(std::bit_width(lanes.bits) - 1) != first) continue;
    const Row predicted = evaluate(formula, latest);
    uint32_t differences = 0;
    for (unsigned lane = 0; lane < kLanes; ++lane)
      differences |= (row[lane] - predicted[lane] - first) & broadcast_lane_bit(lanes, lane);
    if (differences == 0) return formula;
  }
  return std::nullopt;
}

void put_formula(Bytes& out, const Formula& formula) {
  out.push_back(std::to_underlying(formula.operation));
  for (const FormulaTerm& term : formula.terms)
    append_uleb(out, uint64_t{term.value} << 3 | (term.negated ? 4 : 0) | term.kind);
}

std::optional<Formula> get_formula(ByteReader& in) {
  Formula formula{static_cast<Operation>(in.read<uint8_t>())};
  if (formula.operation > Operation::kShiftRight) return std::nullopt;
  for (FormulaTerm& term : formula.terms) {
    const uint64_t bits = in.read_uleb();
    term = {static_cast<FormulaTerm::Kind>(bits & 3), (bits & 4) != 0, static_cast<uint32_t>(bits >> 3)};
    if (term.kind > FormulaTerm::kUniform || (term.kind != FormulaTerm::kNumber && term.value > UINT8_MAX))
      return std::nullopt;
  }
  return formula;
}

}  // namespace cudarr
