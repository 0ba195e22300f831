// Turns a step's typed operation into an expression. One that can be printed as an equation is evaluated from its
// operands, and discarded unless that equals the recorded result. An operation that no equation expresses, or a form
// without semantics, becomes an opaque node, which makes a chain less specific and never wrong.
#include <algorithm>
#include <array>
#include <cctype>

#include "analysis/slice/formulas.h"
#include "analysis/slice/graph.h"
#include "sass/semantics/float_operation.h"
#include "sass/semantics/integer_operation.h"
#include "sass/semantics/lower.h"
#include "sass/semantics/warp_operation.h"

namespace cudarr::chain {
namespace {

using OptionalValue = std::optional<ValueRef>;
using sass::IntegerKind;

std::string get_special_register_name(std::string_view name) {
  const auto axis = static_cast<char>(std::tolower(static_cast<unsigned char>(name.empty() ? ' ' : name.back())));
  if (name.starts_with("SR_TID.")) return std::string("threadIdx.") + axis;
  if (name.starts_with("SR_CTAID.")) return std::string("blockIdx.") + axis;
  return name == "SR_LANEID" ? "lane" : std::string(name);
}

// `outcomes` is the set for which a comparison holds: 1 is less, 2 is equal and 4 is greater.
Relation get_tested_relation(unsigned outcomes) {
  const bool less = (outcomes & 1) != 0, equal = (outcomes & 2) != 0, greater = (outcomes & 4) != 0;
  if (less == greater) return Relation::kEqual;
  return equal == greater ? Relation::kLess : Relation::kGreater;
}

class Lifter {
 public:
  Lifter(Graph& graph, const Cursor& cursor, Register reg, unsigned lane)
      : graph_(graph),
        cursor_(cursor),
        instruction_(cursor.instruction()),
        reg_(reg),
        lane_(lane),
        site_(get_site(cursor, lane)),
        result_(cursor.get_written(reg, lane)),
        operation_(sass::lower(instruction_, cursor.code())),
        integer_(operation_.find_attributes<sass::IntegerAttributes>()),
        floating_(operation_.find_attributes<sass::FloatAttributes>()) {
    for (const Operand& operand : instruction_.operands) {
      if (!operand.written)
        read_operands_.push_back(&operand);
      else if (operand.kind == OperandKind::kRegister && operand.reg.kind == reg.kind &&
               static_cast<unsigned>(reg.number - operand.reg.number) < operand.width)
        destination_ = &operand;
    }
  }

  ValueRef lift_result() {
    OptionalValue lifted = destination_ == nullptr ? std::nullopt
                           : writes_predicate()    ? lift_condition()
                                                   : lift_value();
    if (lifted && !writes_predicate() && result_ && lifted->number && lifted->number != result_) lifted.reset();
    if (!lifted) return lift_opaque();
    const bool constant = lifted->is_immediate();
    if (constant) lifted = graph_.make({.op = Op::kConstant, .site = site_}, lifted->bits, lifted->number);
    const bool moves = constant || is_kind(IntegerKind::kMove);
    if (!selecting_predicate_ && moves && instruction_.guard)
      selecting_predicate_ = graph_.read(cursor_, instruction_.guard->predicate, lane_);
    return selecting_predicate_ && !selecting_predicate_->is_immediate()
               ? graph_.attach_choice(*lifted, {*selecting_predicate_, site_})
               : *lifted;
  }

  ValueRef read_source(size_t index) { return floating_ != nullptr ? read_floating(index) : lift_opaque(); }

 private:
  bool is_kind(IntegerKind kind) const { return integer_ != nullptr && integer_->kind == kind; }
  bool is_kind(sass::FloatOperation kind) const { return floating_ != nullptr && floating_->kind == kind; }
  bool writes_predicate() const { return is_predicate(reg_); }
  unsigned get_word_index() const { return reg_.number - destination_->reg.number; }
  ValueType get_integer_type() const { return integer_->is_signed ? ValueType::kSigned : ValueType::kUnsigned; }

  ValueRef make(Op op, std::vector<ValueRef> operands, ValueType reads = ValueType::kUnknown) {
    return graph_.make({op, std::move(operands), site_, reads, reads}, 32, std::nullopt);
  }
  ValueRef make_comparison(std::vector<ValueRef> operands, ValueType reads, Relation relation) {
    ExpressionNode node{Op::kCompare, std::move(operands), site_, reads, reads};
    node.relation = relation;
    return graph_.make(std::move(node), 32, std::nullopt);
  }
  static ValueRef with_number(ValueRef input, std::optional<uint64_t> number) {
    input.number = number.transform([](uint64_t full_value) { return static_cast<uint32_t>(full_value); });
    return input;
  }

  // One word of an operand as it is written, for an instruction that may have no semantics.
  ValueRef read_operand(const Operand& operand, unsigned word) {
    switch (operand.kind) {
      case OperandKind::kRegister:
        return graph_.read(cursor_, operand.reg + word, lane_);
      case OperandKind::kImmediate:
        return graph_.make_immediate(word < 2 ? operand.value >> (32 * word) : 0);
      case OperandKind::kMemory:
        return graph_.lift_load(cursor_, instruction_.accesses[operand.value], lane_, word, std::nullopt);
      default:
        return graph_.make({.op = Op::kBuiltin, .site = site_, .name = get_special_register_name(operand.text)}, 32,
                           std::nullopt);
    }
  }

  // One word of a source of the operation, without its sign or inversion.
  ValueRef read_word(size_t index, unsigned word = 0) {
    const sass::Source& source = operation_.sources[index];
    if (source.kind == sass::SourceKind::kRegister)
      return graph_.read(cursor_, sass::get_register(source.slot + word), lane_);
    if (source.kind == sass::SourceKind::kConstant) {
      const auto access = std::ranges::find(instruction_.accesses, Space::kConstant, &Access::space);
      return access != instruction_.accesses.end() ? graph_.lift_load(cursor_, *access, lane_, word, std::nullopt)
                                                   : graph_.make({.op = Op::kUnknown, .site = site_}, 32, std::nullopt);
    }
    // Of the immediates only RZ has a sign or an inversion.
    const bool is_zero = source.negated || source.inverted || word >= 2;
    return graph_.make_immediate(is_zero ? 0 : source.get_immediate() >> (32 * word));
  }

  ValueRef read_whole(size_t index) {
    if (operation_.sources[index].width != 2) return read_word(index);
    return graph_.make_pair(read_word(index), read_word(index, 1));
  }

  ValueRef read_integer(size_t index) {
    const sass::Source& operand = operation_.sources[index];
    const ValueRef input = read_whole(index);
    if (operand.negated) return graph_.make_negation(site_, input);
    return operand.inverted ? make_inversion(input) : input;
  }

  ValueRef make_inversion(const ValueRef& input) {
    if (input.is_immediate()) return graph_.make_immediate(~*input.number, input.bits);
    return with_number(make(Op::kBitwiseNot, {input}, ValueType::kBits), input.number.transform(std::bit_not()));
  }

  ValueRef read_floating(size_t index, bool with_sign = true) {
    const sass::Source& operand = operation_.sources[index];
    ValueRef input = read_whole(index);
    const auto wrap = [&](Op op, auto change) {
      const uint64_t sign = uint64_t{1} << (input.bits - 1);
      input = graph_.make({op, {input}, site_, ValueType::kFloat, ValueType::kFloat}, input.bits,
                          input.number.transform([&](uint64_t bits) { return change(bits, sign); }));
    };
    if (operand.absolute) wrap(Op::kAbsolute, [](uint64_t bits, uint64_t sign) { return bits & ~sign; });
    if (operand.negated && with_sign) wrap(Op::kFloatNegate, std::bit_xor());
    return input;
  }

  // A predicate source, without its inversion.
  ValueRef read_condition(size_t index) {
    const sass::Slot slot = operation_.predicate_sources[index].slot;
    return slot == sass::kTruePredicate ? graph_.make_immediate(1)
                                        : graph_.read(cursor_, sass::get_register(slot), lane_);
  }

  std::optional<bool> read_predicate(size_t index) {
    const bool inverted = operation_.predicate_sources[index].inverted;
    return read_condition(index).number.transform([&](uint64_t bit) { return (bit != 0) != inverted; });
  }

  ValueRef select_half(const ValueRef& full_value) {
    if (full_value.bits != 64) return full_value;
    const auto number =
        full_value.number.transform([&](uint64_t all) { return all >> (get_word_index() == 0 ? 0 : 32); });
    if (full_value.is_immediate()) return graph_.make_immediate(*number);
    return with_number(make(get_word_index() == 0 ? Op::kLowHalf : Op::kHighHalf, {full_value}), number);
  }

  ValueRef lift_opaque() {
    const auto [reads, result_type] = get_floating_signature(operation_);
    std::vector<ValueRef> inputs;
    for (const Operand* source : read_operands_) {
      const Operand& operand = *source;
      if (operand.kind == OperandKind::kOther) continue;
      if (operand.kind == OperandKind::kMemory && instruction_.accesses[operand.value].space != Space::kConstant)
        continue;
      if (reads == ValueType::kFloat && operand.width == 2)
        inputs.push_back(graph_.make_pair(read_operand(operand, 0), read_operand(operand, 1)));
      else
        for (unsigned word = 0; word < operand.width; ++word) inputs.push_back(read_operand(operand, word));
    }
    const std::string name = instruction_.opcode + (instruction_.has_modifier("HI") ? ".HI" : "");
    const Op op = is_kind(IntegerKind::kMultiplyHigh) ? Op::kMultiplyHigh : Op::kOpaque;
    ExpressionNode node{op, inputs, site_, reads, writes_predicate() ? ValueType::kUnknown : result_type, name};
    return result_type == ValueType::kFloat ? select_half(with_result(std::move(node)))
                                            : graph_.make(std::move(node), 32, result_);
  }

  // The node with the recorded result as its number: both words of a 64-bit one.
  ValueRef with_result(ExpressionNode node) {
    if (destination_ == nullptr || destination_->width != 2) return graph_.make(std::move(node), 32, result_);
    const auto low = cursor_.get_written(destination_->reg, lane_),
               high = cursor_.get_written(destination_->reg + 1, lane_);
    return graph_.make(std::move(node), 64, low && high ? std::optional(uint64_t{*high} << 32 | *low) : std::nullopt);
  }

  OptionalValue lift_value() {
    for (const Access& access : instruction_.accesses)
      if (access.loaded == destination_->reg)
        return graph_.lift_load(cursor_, access, lane_, get_word_index(), result_);
    if (is_kind(IntegerKind::kMove) || is_kind(IntegerKind::kBroadcast)) return read_word(0, get_word_index());
    if (read_operands_.size() == 1 && (read_operands_[0]->kind == OperandKind::kSpecial ||
                                       operation_.find_attributes<sass::SpecialRegisterAttributes>() != nullptr))
      return read_operand(*read_operands_[0], get_word_index());
    if (read_operands_.empty() || !result_) return std::nullopt;
    if (std::ranges::all_of(read_operands_, [](const Operand* each) { return each->kind == OperandKind::kImmediate; }))
      return graph_.make_immediate(*result_);
    if (integer_ != nullptr) return lift_integer_value();
    if (is_kind(sass::FloatOperation::kSelect)) return lift_select();
    if (is_kind(sass::FloatOperation::kExtremum) && floating_->element_count == 1)
      return match_min_max({read_floating(0), read_floating(1), read_floating(has_third_source() ? 2 : 1)});
    if (const auto* shuffle = operation_.find_attributes<sass::ShuffleAttributes>()) return lift_shuffle(shuffle->mode);
    return lift_formula();
  }

  OptionalValue lift_integer_value() {
    if (integer_->element_bits < 32) return std::nullopt;
    switch (integer_->kind) {
      case IntegerKind::kSelect:
        return lift_select();
      case IntegerKind::kAdd:
        return lift_addition({read_integer(0), read_integer(1), read_integer(2)});
      case IntegerKind::kMultiplyAdd:
        return lift_addition({graph_.make_product(site_, read_integer(0), read_integer(1)), read_integer(2)});
      case IntegerKind::kMultiplyWide:
        return lift_addition({graph_.make_product(site_, read_extended(0), read_extended(1)), read_integer(2)});
      case IntegerKind::kShiftAdd:
        return lift_shift_add();
      case IntegerKind::kShift:
        return lift_shift();
      case IntegerKind::kLogic:
        return lift_logic();
      case IntegerKind::kMinMax:
        return match_min_max({read_whole(0), read_whole(1), read_whole(has_third_source() ? 2 : 1)});
      case IntegerKind::kAddMinMax:
        return match_min_max({graph_.make_sum(site_, 32, {read_integer(0), read_integer(1)}), read_integer(2)});
      case IntegerKind::kPermute:
      case IntegerKind::kExtend:
        return read_word(0).number == result_ ? OptionalValue(read_word(0)) : std::nullopt;
      default:
        return lift_formula();
    }
  }

  bool has_third_source() const { return operation_.sources[2].kind != sass::SourceKind::kAbsent; }
  ValueRef read_extended(size_t index) { return graph_.make_extension(site_, read_integer(index), get_integer_type()); }

  OptionalValue lift_addition(std::vector<ValueRef> addends) {
    const bool is_wide = destination_->width == 2;
    if (!integer_->is_extended) return select_half(graph_.make_sum(site_, is_wide ? 64 : 32, std::move(addends)));
    if (is_wide) return std::nullopt;
    std::erase_if(addends, [](const ValueRef& addend) { return addend.is(0); });
    return graph_.make({.op = Op::kCarriedAdd, .operands = addends, .site = site_, .carry = read_condition(0)}, 32,
                       result_);
  }

  // The factor that a shift by an immediate is equivalent to.
  OptionalValue get_shift_factor(size_t index) {
    if (!read_word(index).is_immediate() || read_word(index).number >= 32) return std::nullopt;
    return graph_.make_immediate(uint64_t{1} << *read_word(index).number);
  }

  ValueRef make_funnel(const ValueRef& low, const ValueRef& high, const ValueRef& factor) {
    const bool known = low.number && high.number;
    return with_number(make(Op::kFunnel, {low, high, factor}),
                       known ? std::optional((*high.number << 32 | *low.number) * *factor.number >> 32) : std::nullopt);
  }

  OptionalValue lift_shift_add() {
    const bool extends = integer_->extends_sign;
    const ValueRef factor = graph_.make_immediate(uint64_t{1} << integer_->shift);
    const sass::Source& shifted = operation_.sources[0];
    // An inversion applies after the shift. So does a negation, but it commutes with the lower word's.
    if (shifted.inverted || (shifted.negated && integer_->is_high)) return std::nullopt;
    if (!integer_->is_high)
      return lift_addition({graph_.make_product(site_, read_integer(0), factor), read_integer(1)});
    const ValueRef high = extends ? graph_.make_sign(site_, read_word(0)) : read_word(2);
    // Doubling leaves a sign as it is, which is how the compiler extends an operand of a plain sum.
    return lift_addition({extends && factor.is(2) ? high : make_funnel(read_word(0), high, factor), read_integer(1)});
  }

  OptionalValue lift_shift() {
    const OptionalValue factor = get_shift_factor(1);
    if (integer_->is_left && integer_->is_high)
      return factor.transform([&](const ValueRef& by) { return make_funnel(read_word(0), read_word(2), by); });
    if (integer_->is_left) {
      if (factor) return graph_.make_product(site_, read_word(0), *factor);
      const ValueRef shifted = read_word(0), amount = read_word(1);
      if (!shifted.number || amount.number.value_or(32) >= 32) return std::nullopt;
      return with_number(make(Op::kShiftLeft, {shifted, amount}), *shifted.number << *amount.number);
    }
    if (!integer_->is_high) return std::nullopt;
    const ValueRef shifted = read_word(2), amount = read_word(1);
    if (get_integer_type() == ValueType::kSigned && amount.is(31)) return graph_.make_sign(site_, shifted);
    if (!shifted.number || amount.number.value_or(32) >= 32) return std::nullopt;
    const ValueRef result = make(Op::kShiftRight, {shifted, amount}, get_integer_type());
    return with_number(result, get_integer_type() == ValueType::kSigned ? shifted.as_signed() >> *amount.number
                                                                        : *shifted.number >> *amount.number);
  }

  OptionalValue lift_logic() {
    const ValueRef a = read_word(0), b = read_word(1);
    const uint8_t table = integer_->tables[0];
    if (table == 0x0f || table == 0x33) return make_inversion(table == 0x0f ? a : b);
    if (table != 0xc0 && table != 0xfc && table != 0x3c) return std::nullopt;
    const ValueRef result = make(table == 0xc0   ? Op::kBitwiseAnd
                                 : table == 0xfc ? Op::kBitwiseOr
                                                 : Op::kBitwiseXor,
                                 {a, b});
    return a.number && b.number ? with_number(result, sass::apply_truth_table<uint32_t>(table, *a.number, *b.number, 0))
                                : result;
  }

  OptionalValue lift_select() {
    const auto first = read_predicate(0);
    if (!first) return std::nullopt;
    selecting_predicate_ = read_condition(0);
    return floating_ != nullptr ? read_floating(*first ? 0 : 1) : read_word(*first ? 0 : 1, get_word_index());
  }

  // A minimum or maximum is one of its operands.
  OptionalValue match_min_max(std::initializer_list<ValueRef> operands) {
    const std::optional<uint64_t> extremum = with_result({}).number;
    for (const ValueRef* operand = operands.begin(); extremum && operand != operands.end(); ++operand)
      if (operand->number == extremum)
        return operand->bits == 64 ? read_word(operand - operands.begin(), get_word_index()) : *operand;
    return std::nullopt;
  }

  OptionalValue lift_shuffle(sass::ShuffleMode mode) {
    const auto by = read_word(1).number, limits = read_word(2).number;
    if (!by || !limits || operation_.sources[0].kind != sass::SourceKind::kRegister) return std::nullopt;
    const unsigned source = sass::get_shuffle_source(mode, lane_, *by, *limits).lane;
    if (source == lane_) return read_word(0);
    const ValueRef source_value = graph_.read(cursor_, sass::get_register(operation_.sources[0].slot), source);
    return graph_.make({.op = Op::kShuffle, .operands = {source_value}, .site = site_, .source_lane = source}, 32,
                       source_value.number);
  }

  // Returns false if a source is not known.
  bool read_inputs(sass::SlotValues& inputs) {
    for (size_t index = 0; index < operation_.sources.size(); ++index) {
      const sass::Source& source = operation_.sources[index];
      for (unsigned word = 0; word < source.width && !source.is_immediate(); ++word) {
        const std::optional<uint64_t> number = read_word(index, word).number;
        if (!number) return false;
        inputs[operation_.inputs.find(source.slot + word)] = *number;
      }
    }
    return true;
  }

  OptionalValue lift_formula() {
    const std::optional<Formula> formula = find_formula(operation_);
    const std::optional<uint64_t> result = with_result({}).number;
    sass::SlotValues inputs;
    if (!formula || !result || !read_inputs(inputs) ||
        !check_formula(graph_.get_evaluator(), operation_, inputs, *result))
      return std::nullopt;
    const auto [operand_type, result_type] = formula->signature;
    ExpressionNode node{formula->op, {}, site_, operand_type, result_type};
    for (size_t index = 0; index < formula->operand_count; ++index)
      node.operands.push_back(operand_type == ValueType::kFloat ? read_floating(index) : read_integer(index));
    if (formula->op == Op::kFloatAdd && operation_.sources[0].negated != operation_.sources[1].negated) {
      const size_t subtracted = operation_.sources[0].negated ? 0 : 1;
      node.op = Op::kFloatSubtract;
      node.operands = {read_floating(1 - subtracted), read_floating(subtracted, false)};
    }
    return select_half(with_result(std::move(node)));
  }

  // A predicate is lifted to the comparisons that decided it. Their relations are reported as they held, so its
  // polarity is not needed.
  OptionalValue lift_condition() {
    if (is_kind(IntegerKind::kPredicateLogic)) return lift_predicate_logic();
    if (is_kind(IntegerKind::kLogic))
      return lift_logic().transform([&](const ValueRef& bits) {
        return make_comparison({bits, graph_.make_immediate(0)}, ValueType::kUnknown, Relation::kEqual);
      });
    const bool compares_floats = is_kind(sass::FloatOperation::kSetPredicates) && floating_->element_count == 1;
    if (!compares_floats && !is_kind(IntegerKind::kCompare)) return std::nullopt;
    const ValueRef compared = lift_comparison(), other = read_condition(0);
    const auto other_holds = read_predicate(0);
    if (other.is_immediate()) return compared;
    const bool absorbing = compares_floats ? floating_->combine == sass::FloatCombine::kOr
                                           : integer_->combiner == sass::PredicateCombiner::kOr;
    const bool is_exclusive = compares_floats ? floating_->combine == sass::FloatCombine::kXor
                                              : integer_->combiner == sass::PredicateCombiner::kXor;
    if (!other_holds || !result_ || is_exclusive) return make(Op::kConditions, {compared, other});
    if (*other_holds == absorbing) return other;
    return (*result_ != 0) == absorbing ? compared : make(Op::kConditions, {compared, other});
  }

  ValueRef lift_comparison() {
    if (floating_ != nullptr)
      return make_comparison({read_floating(0), read_floating(1)}, ValueType::kFloat,
                             get_tested_relation(floating_->relations));
    const ValueRef upper = make_comparison({read_integer(0), read_integer(1)}, get_integer_type(),
                                           get_tested_relation(std::to_underlying(integer_->comparison)));
    if (!integer_->is_extended || integer_->element_bits == 64) return upper;
    return graph_.make_lazy(1, result_, [&graph = graph_, upper, lower = read_condition(1)] {
      if (lower->op != Op::kCompare || lower->operands[0].bits != 32) return upper;
      ExpressionNode full_value = *upper;
      for (size_t side = 0; side < 2; ++side)
        full_value.operands[side] = graph.make_pair(lower->operands[side], full_value.operands[side]);
      return graph.make(std::move(full_value), 1, std::nullopt);
    });
  }

  OptionalValue lift_predicate_logic() {
    const auto is_present = [](const sass::Source& source) { return source.kind != sass::SourceKind::kAbsent; };
    if (std::ranges::any_of(operation_.sources, is_present)) return std::nullopt;  // It tests the signs of registers.
    const uint8_t table = integer_->tables[sass::get_slot(reg_) == operation_.predicate_destinations[0] ? 0 : 1];
    const std::array values = {read_predicate(0), read_predicate(1), read_predicate(2)};
    const bool known = std::ranges::all_of(values, &std::optional<bool>::has_value);
    const auto result_if_flipped = [&](size_t flipped) {
      const auto bit = [&](size_t index) { return *values[index] != (index == flipped) ? 1U : 0U; };
      return sass::apply_truth_table(table, bit(0), bit(1), bit(2)) & 1;
    };
    std::vector<ValueRef> all, decisive;
    for (size_t index = 0; index < values.size(); ++index) {
      if (read_condition(index).is_immediate()) continue;
      all.push_back(read_condition(index));
      if (known && result_if_flipped(index) != result_if_flipped(values.size())) decisive.push_back(all.back());
    }
    if (all.empty()) return graph_.make_immediate(result_.value_or(0), 1);
    if (decisive.empty()) decisive = all;
    return decisive.size() == 1 ? decisive.front() : make(Op::kConditions, decisive);
  }

  Graph& graph_;
  const Cursor& cursor_;
  const Instruction& instruction_;
  Register reg_;
  unsigned lane_;
  Site site_;
  std::optional<uint32_t> result_;
  sass::Operation operation_;
  const sass::IntegerAttributes* integer_;  // Of `operation_`, if it has them.
  const sass::FloatAttributes* floating_;
  std::vector<const Operand*> read_operands_;
  const Operand* destination_ = nullptr;
  std::optional<ValueRef> selecting_predicate_;  // The predicate of a select.
};

}  // namespace

ValueRef lift(Graph& graph, const Cursor& cursor, Register reg, unsigned lane) {
  return Lifter(graph, cursor, reg, lane).lift_result();
}

ValueRef lift_floating_source(Graph& graph, const Cursor& cursor, size_t index, unsigned lane) {
  return Lifter(graph, cursor, cursor.instruction().operands.front().reg, lane).read_source(index);
}

}  // namespace cudarr::chain
