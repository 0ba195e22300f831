// The accepted forms of the integer, predicate and move operations. A uniform opcode shares its ordinary one's rules.
#include "common/strings.h"
#include "sass/semantics/evaluator.h"
#include "sass/semantics/families.h"
#include "sass/semantics/integer_definitions.h"

namespace cudarr::sass {
namespace integer {
namespace {

// Which members of Results a form writes. The compiler removes the code that computes the others.
enum class Writes : uint8_t {
  kWord,
  kPair,
  kWordAndCarry,
  kWordAndPredicates,
  kPairAndPredicates,
  kPredicate,
  kPredicates
};

template <const auto& kDefinition, Writes kWrites>
auto evaluate_concrete(const Lane& lane) {
  using enum Writes;
  const Results<uint32_t> results = kDefinition(LaneInputs<uint32_t>{lane.operation, lane.registers, lane.index});
  const WordPair<uint32_t> pair = {results.low, results.high};
  const PredicateResults predicates = {results.first,
                                       kWrites == kWordAndCarry || kWrites == kPredicate ? 0 : results.second};
  if constexpr (kWrites == kWord) {
    return results.low;
  } else if constexpr (kWrites == kPair) {
    return pair;
  } else if constexpr (kWrites == kPairAndPredicates) {
    return WithPredicates<WordPair<uint32_t>>{pair, predicates};
  } else if constexpr (kWrites == kPredicate || kWrites == kPredicates) {
    return predicates;
  } else {
    return WithPredicates<uint32_t>{results.low, predicates};
  }
}

void set_known_bits(const Operation& operation, const Results<KnownBits>& results, SlotValues& outputs) {
  const auto set_output = [&](Slot slot, KnownBits value) {
    if (const unsigned index = operation.outputs.find(slot); index < operation.outputs.count) outputs[index] = value;
  };
  set_output(operation.destinations[0].slot, results.low);
  set_output(operation.destinations[0].slot + 1, results.high);
  set_output(operation.predicate_destinations[0], results.first & 1);
  set_output(operation.predicate_destinations[1], results.second & 1);
}

template <const auto& kDefinition>
void evaluate_known(const Operation& operation, const SlotValues& inputs, SlotValues& outputs) {
  set_known_bits(operation, kDefinition(LaneInputs<KnownBits>{operation, inputs}), outputs);
}

template <const auto& kDefinition, Writes kWrites = Writes::kWord>
bool use_vector_definition(Operation& operation) {
  operation.evaluator = get_vector_evaluator<evaluate_concrete<kDefinition, kWrites>>();
  operation.known_bits_evaluator = evaluate_known<kDefinition>;
  return true;
}

template <const auto& kDefinition, Writes kWrites = Writes::kWord>
bool use_scalar_definition(Operation& operation) {
  operation.evaluator = get_scalar_evaluator<evaluate_concrete<kDefinition, kWrites>>();
  operation.known_bits_evaluator = evaluate_known<kDefinition>;
  return true;
}

constexpr PredicateSource kFalse = {.inverted = true};

// Returns the attributes that the modifiers of all opcodes spell alike. A type is signed unless a modifier says not.
IntegerAttributes parse_attributes(const Match& match, IntegerKind kind) {
  IntegerAttributes attributes = {.kind = kind,
                                  .is_signed = true,
                                  .is_extended = match.has("X") || match.has("EX"),
                                  .is_high = match.has("HI"),
                                  .is_left = match.has("L"),
                                  .wraps = match.has("W"),
                                  .extends_sign = match.has("SX32"),
                                  .saturates = match.has("ISAT"),
                                  .clamps_negative = match.has("RELU")};
  // The first type is the elements': "U32", "S16x2", "64".
  for (std::string_view type : match.groups) {
    const bool is_unsigned = type.starts_with('U');
    if (is_unsigned || type.starts_with('S')) type.remove_prefix(1);
    if (const auto bits = parse_integer<uint8_t>(take_field(type, 'x'))) {
      attributes.element_bits = *bits;
      attributes.is_signed = !is_unsigned;
      break;
    }
  }
  return attributes;
}

IntegerAttributes set_kind(const Match& match, Operation& operation, IntegerKind kind) {
  const IntegerAttributes attributes = parse_attributes(match, kind);
  operation.set_attributes(attributes);
  return attributes;
}

bool writes_predicates(const Operation& operation) {
  return operation.predicate_destinations != std::array{kDiscardPredicate, kDiscardPredicate};
}

bool has_two_negations(const Operation& operation) {
  return operation.sources[0].negated && operation.sources[1].negated;
}

LaneMask keep_unknown_lanes(const Operation&, const RegisterFile&, LaneMask lanes) { return lanes; }

template <IntegerKind kKind, const auto& kDefinition>
bool lower_vector(const Match& match, Operation& operation) {
  set_kind(match, operation, kKind);
  return use_vector_definition<kDefinition>(operation);
}

template <IntegerKind kKind, const auto& kDefinition>
bool lower_scalar(const Match& match, Operation& operation) {
  set_kind(match, operation, kKind);
  return use_scalar_definition<kDefinition>(operation);
}

bool lower_move(const Match& match, Operation& operation) {
  if (set_kind(match, operation, IntegerKind::kMove).element_bits == 64)
    return use_vector_definition<kMovePair, Writes::kPair>(operation);
  operation.unknown_filter = keep_unknown_lanes;
  return use_vector_definition<kMove>(operation);
}

void evaluate_broadcast(const Operation& operation, RegisterFile& registers, LaneMask lanes) {
  const Source& source = operation.sources[0];
  const Slot destination = operation.destinations[0].slot, predicate = operation.predicate_destinations[0];
  const unsigned first_lane = lanes.lowest();
  const uint32_t value = source.read_word(registers, first_lane);
  const LaneMask unknown_lanes = registers.unknown[source.slot] & lanes;
  registers.fill_row(destination, value, LaneMask::all());
  if (unknown_lanes.has(first_lane))
    registers.set_unknown(destination, LaneMask::all(), registers.reasons[source.slot][first_lane]);
  if (predicate == kDiscardPredicate) return;

  const PredicateSource& previous = operation.predicate_sources[0];
  LaneMask differs = previous.read(registers);
  for (const unsigned lane : lanes)
    if (source.read_word(registers, lane) != value) differs |= LaneMask::only(lane);
  const LaneMask still_unknown = registers.unknown[previous.slot];
  registers.write_predicate(predicate, differs, lanes & ~still_unknown);
  if (!unknown_lanes.empty())
    registers.set_unknown(predicate, unknown_lanes.has(first_lane) ? lanes : unknown_lanes,
                          registers.reasons[source.slot][unknown_lanes.lowest()]);
}

bool lower_broadcast(const Match& match, Operation& operation) {
  set_kind(match, operation, IntegerKind::kBroadcast);
  operation.is_uniform = false;
  operation.is_broadcast = true;
  const bool accumulates = match.has("OR") && writes_predicates(operation);
  operation.predicate_sources[0] = accumulates ? PredicateSource{operation.predicate_destinations[0]} : kFalse;
  operation.evaluator = evaluate_broadcast;
  // The predicate result depends on another lane, so for one lane it is not known.
  operation.known_bits_evaluator = [](const Operation& broadcast, const SlotValues& inputs, SlotValues& outputs) {
    set_known_bits(broadcast, {.low = kMove(LaneInputs<KnownBits>{broadcast, inputs}).low, .first = {}}, outputs);
  };
  return true;
}

bool lower_select(const Match& match, Operation& operation) {
  operation.unknown_filter = filter_unknown_selection;
  return set_kind(match, operation, IntegerKind::kSelect).element_bits == 64
             ? use_vector_definition<kSelect, Writes::kPair>(operation)
             : use_vector_definition<kSelect>(operation);
}

bool lower_add(const Match& match, Operation& operation) {
  const IntegerAttributes attributes = set_kind(match, operation, IntegerKind::kAdd);
  if (has_two_negations(operation)) return false;
  if (!attributes.is_extended) operation.predicate_sources = {kFalse, kFalse};
  if (attributes.element_bits == 64)
    return writes_predicates(operation) ? use_scalar_definition<kAddPairs, Writes::kPairAndPredicates>(operation)
                                        : use_vector_definition<kAddPairs, Writes::kPair>(operation);
  if (operation.predicate_destinations[1] != kDiscardPredicate ||
      (attributes.is_extended && writes_predicates(operation)))
    return use_vector_definition<kAdd<true>, Writes::kWordAndPredicates>(operation);
  if (writes_predicates(operation)) return use_vector_definition<kAdd<false>, Writes::kWordAndCarry>(operation);
  operation.unknown_filter = keep_unknown_lanes;
  return attributes.is_extended ? use_vector_definition<kAdd<true>>(operation)
                                : use_vector_definition<kAdd<false>>(operation);
}

// Returns whether kScaleAdd can evaluate `operation`, a multiplication, and if so sets the shift that it needs.
bool try_set_scale(Operation& operation) {
  IntegerAttributes attributes = operation.get_attributes<IntegerAttributes>();
  const uint64_t factor = operation.sources[1].is_immediate() ? operation.sources[1].get_immediate() : 0;
  if (!std::has_single_bit(factor) || factor > INT32_MAX || attributes.is_extended || operation.sources[2].negated ||
      writes_predicates(operation))
    return false;
  attributes.shift = std::countr_zero(factor);
  operation.set_attributes(attributes);
  return true;
}

bool lower_multiply_add(const Match& match, Operation& operation) {
  const auto is_zero = [](const Source& source) { return source.is_immediate() && source.get_immediate() == 0; };
  auto& sources = operation.sources;
  if (is_zero(sources[0]) && is_zero(sources[1]) && !sources[2].negated && !match.has("X")) {
    sources = {sources[2]};
    return lower_move(match, operation);
  }
  if (set_kind(match, operation, IntegerKind::kMultiplyAdd).is_extended)
    return use_vector_definition<kMultiplyAdd<true>>(operation);
  operation.predicate_sources[0] = kFalse;
  return try_set_scale(operation) ? use_vector_definition<kScaleAdd>(operation)
                                  : use_vector_definition<kMultiplyAdd<false>>(operation);
}

bool lower_multiply_wide(const Match& match, Operation& operation) {
  const bool is_high = match.has("HI");
  if (!set_kind(match, operation, is_high ? IntegerKind::kMultiplyHigh : IntegerKind::kMultiplyWide).is_extended)
    operation.predicate_sources[0] = kFalse;
  if (is_high) return use_vector_definition<kMultiplyHigh, Writes::kWordAndCarry>(operation);
  if (try_set_scale(operation)) return use_vector_definition<kScaleAdd, Writes::kPair>(operation);
  const bool has_carry = writes_predicates(operation) || match.has("X") || operation.sources[2].negated;
  return has_carry ? use_vector_definition<kMultiplyWide<true>, Writes::kPairAndPredicates>(operation)
                   : use_vector_definition<kMultiplyWide<false>, Writes::kPair>(operation);
}

bool lower_shift_add(const Match& match, Operation& operation) {
  IntegerAttributes attributes = parse_attributes(match, IntegerKind::kShiftAdd);
  const uint64_t shift = match.get_integer(match.tokens.size() - (attributes.is_extended ? 2 : 1));
  if (shift >= 32 || has_two_negations(operation)) return false;
  attributes.shift = shift;
  operation.set_attributes(attributes);
  if (!attributes.is_extended) operation.predicate_sources[0] = kFalse;
  if (attributes.is_high)
    return writes_predicates(operation) ? use_scalar_definition<kShiftAdd<true>, Writes::kWordAndCarry>(operation)
                                        : use_vector_definition<kShiftAdd<true>>(operation);
  return writes_predicates(operation) ? use_vector_definition<kShiftAdd<false>, Writes::kWordAndCarry>(operation)
                                      : use_vector_definition<kShiftAdd<false>>(operation);
}

bool lower_shift(const Match& match, Operation& operation) {
  set_kind(match, operation, IntegerKind::kShift);
  return operation.sources[1].is_immediate() ? use_vector_definition<kShift<true>>(operation)
                                             : use_vector_definition<kShift<false>>(operation);
}

bool lower_logic(const Match& match, Operation& operation) {
  const uint64_t table = match.get_integer(5);
  operation.set_attributes(
      IntegerAttributes{.kind = IntegerKind::kLogic,
                        .tables = {static_cast<uint8_t>(table)},
                        .combiner = match.has("PAND") ? PredicateCombiner::kAnd : PredicateCombiner::kOr});
  // The most frequent tables, of two inputs, have their own evaluators.
  constexpr uint8_t kAnd = 0xc0, kOr = 0xfc, kXor = 0x3c;
  if (table > UINT8_MAX) return false;
  if (writes_predicates(operation))
    return table == kAnd ? use_vector_definition<kLogic<kAnd>, Writes::kWordAndCarry>(operation)
                         : use_vector_definition<kLogic<>, Writes::kWordAndCarry>(operation);
  if (table == kAnd) return use_vector_definition<kLogic<kAnd>>(operation);
  if (table == kOr) return use_vector_definition<kLogic<kOr>>(operation);
  return table == kXor ? use_vector_definition<kLogic<kXor>>(operation) : use_vector_definition<kLogic<>>(operation);
}

// A predicate is a mask of lanes, so one application of a truth table covers the warp.
void evaluate_predicate_masks(const Operation& operation, RegisterFile& registers, LaneMask lanes) {
  const auto& [p, q, r] = operation.predicate_sources;
  const uint32_t a = p.read(registers).bits, b = q.read(registers).bits, c = r.read(registers).bits;
  for (const unsigned index : {0, 1}) {
    const uint8_t table = operation.get_attributes<IntegerAttributes>().tables[index];
    registers.write_predicate(operation.predicate_destinations[index], {apply_truth_table(table, a, b, c)}, lanes);
  }
}

bool lower_predicate_logic(const Match& match, Operation& operation) {
  constexpr unsigned kFirstInput = 2, kFirstTable = 5;
  if ((match.get_integer(kFirstTable) | match.get_integer(kFirstTable + 1)) > UINT8_MAX) return false;
  operation.set_attributes(IntegerAttributes{.kind = IntegerKind::kPredicateLogic,
                                             .tables = {static_cast<uint8_t>(match.get_integer(kFirstTable)),
                                                        static_cast<uint8_t>(match.get_integer(kFirstTable + 1))}});
  // Each input moves to the index of its position.
  const auto sources = std::exchange(operation.sources, {});
  const auto predicates = std::exchange(operation.predicate_sources, {kFalse, kFalse, kFalse});
  unsigned source_count = 0;
  for (unsigned index = 0; index < 3; ++index) {
    if (match.tokens[kFirstInput + index]->form == Form::kPredicate) {
      operation.predicate_sources[index] = predicates[index - source_count];
    } else {
      if (!match.has_suffix(kFirstInput + index, "SIGN")) return false;
      operation.sources[index] = sources[source_count++];
    }
  }
  use_scalar_definition<kPredicateLogic, Writes::kPredicates>(operation);
  if (source_count == 0) operation.evaluator = evaluate_predicate_masks;
  return true;
}

template <IntegerComparison kComparison>
bool use_fixed_comparison(Operation& operation) {
  return use_vector_definition<kFixedCompare<kComparison>, Writes::kPredicate>(operation);
}

bool lower_compare(const Match& match, Operation& operation) {
  IntegerAttributes attributes = parse_attributes(match, IntegerKind::kCompare);
  attributes.comparison = match.choose<IntegerComparison>({"F", "LT", "EQ", "LE", "GT", "NE", "GE", "T"});
  // The constant comparisons ignore the result for the lower words.
  if (match.has("F") || match.has("T")) attributes.is_extended = false;
  if (match.has("OR")) attributes.combiner = PredicateCombiner::kOr;
  if (match.has("XOR")) attributes.combiner = PredicateCombiner::kXor;
  operation.set_attributes(attributes);
  const bool is_pair = attributes.element_bits == 64;
  if (operation.predicate_destinations[1] != kDiscardPredicate)
    return is_pair ? use_scalar_definition<kCompare<true>, Writes::kPredicates>(operation)
                   : use_scalar_definition<kCompare<false>, Writes::kPredicates>(operation);
  if (is_pair) return use_vector_definition<kCompare<true>, Writes::kPredicate>(operation);
  // Most comparisons are combined with PT, which leaves them as they are.
  if (attributes.combiner == PredicateCombiner::kAnd && operation.predicate_sources[0].is_true() &&
      !attributes.is_extended) {
    using enum IntegerComparison;
    if (attributes.comparison == kLess) return use_fixed_comparison<kLess>(operation);
    if (attributes.comparison == kEqual) return use_fixed_comparison<kEqual>(operation);
    if (attributes.comparison == kGreater) return use_fixed_comparison<kGreater>(operation);
    if (attributes.comparison == kNotEqual) return use_fixed_comparison<kNotEqual>(operation);
    if (attributes.comparison == kGreaterOrEqual) return use_fixed_comparison<kGreaterOrEqual>(operation);
  }
  return use_vector_definition<kCompare<false>, Writes::kPredicate>(operation);
}

bool lower_min_max(const Match& match, Operation& operation) {
  const IntegerKind kind = match.get_opcode().contains("ADD") ? IntegerKind::kAddMinMax : IntegerKind::kMinMax;
  const IntegerAttributes attributes = set_kind(match, operation, kind);
  if (attributes.clamps_negative && (!attributes.is_signed || writes_predicates(operation))) return false;
  if (attributes.element_bits == 64) return use_vector_definition<kMinMaxPairs, Writes::kPair>(operation);
  if (attributes.element_bits == 32 && !writes_predicates(operation)) return use_vector_definition<kMinMax>(operation);
  return use_scalar_definition<kPackedMinMax, Writes::kWordAndPredicates>(operation);
}

bool lower_absolute_difference(const Match& match, Operation& operation) {
  IntegerAttributes attributes = parse_attributes(match, IntegerKind::kAbsoluteDifference);
  attributes.accumulates = match.has("ACC") || attributes.element_bits == 32;
  operation.set_attributes(attributes);
  return use_scalar_definition<kAbsoluteDifference>(operation);
}

bool lower_dot_product(const Match& match, Operation& operation) {
  IntegerAttributes attributes = parse_attributes(match, IntegerKind::kDotProduct);
  attributes.is_second_signed = match.groups.back() == "S8";
  operation.set_attributes(attributes);
  return match.has("4A") ? use_vector_definition<kDotProduct<4>>(operation)
                         : use_scalar_definition<kDotProduct<2>>(operation);
}

bool lower_permute(const Match& match, Operation& operation) {
  const auto mode = match.choose<PermuteMode>({"IDX", "F4E", "B4E", "RC8", "ECL", "ECR", "RC16"});
  operation.set_attributes(IntegerAttributes{.kind = IntegerKind::kPermute, .permute_mode = mode});
  if (mode != PermuteMode::kIndex) return use_scalar_definition<kPermuteByMode>(operation);
  return operation.sources[1].is_immediate() ? use_vector_definition<kPermute<true>>(operation)
                                             : use_vector_definition<kPermute<false>>(operation);
}

bool lower_find_leading_one(const Match& match, Operation& operation) {
  IntegerAttributes attributes = parse_attributes(match, IntegerKind::kFindLeadingOne);
  attributes.counts_from_top = match.has("SH");
  operation.set_attributes(attributes);
  return use_scalar_definition<kFindLeadingOne>(operation);
}

// The suffix of c is the number of its bits that the result has room for.
bool lower_saturate_pack(const Match& match, Operation& operation) {
  const unsigned bits = set_kind(match, operation, IntegerKind::kSaturatePack).element_bits;
  if (match.has_suffix(3, "24") != (bits == 4) || match.has_suffix(3, "28") != (bits == 2)) return false;
  return use_scalar_definition<kSaturatePack>(operation);
}

// Sets the attributes of P2R or R2P, whose item `set_item` is PR or UPR, and adds the masked predicates to `slots`.
void set_masked_predicates(const Match& match, Operation& operation, IntegerAttributes attributes, unsigned set_item,
                           SlotList& slots) {
  const unsigned mask_item = match.tokens.size() - 1;
  attributes.predicate_mask = (match.has_operand(mask_item) ? match.get_integer(mask_item) : 0xff) & 0x7f;
  attributes.has_uniform_predicates = match.get_text(set_item) == "UPR";
  operation.set_attributes(attributes);
  for (const unsigned number : LaneMask{attributes.predicate_mask}) slots.add(get_masked_predicate(attributes, number));
}

bool lower_predicates_to_register(const Match& match, Operation& operation) {
  const uint8_t shift = 8 * match.find({"B0", "B1", "B2", "B3"}).value_or(0);
  set_masked_predicates(match, operation, {.kind = IntegerKind::kPredicatesToRegister, .shift = shift}, 1,
                        operation.inputs);
  return match.get_integer(3) <= 0x7f && use_scalar_definition<kPredicatesToRegister>(operation);
}

bool lower_register_to_predicates(const Match& match, Operation& operation) {
  const Selector selector = std::max(operation.sources[0].selector, Selector::kB0);
  const uint8_t shift = 8 * (static_cast<unsigned>(selector) - static_cast<unsigned>(Selector::kB0));
  set_masked_predicates(match, operation, {.kind = IntegerKind::kRegisterToPredicates, .shift = shift}, 0,
                        operation.outputs);
  operation.is_uniform = match.get_text(0) == "UPR";
  operation.evaluator = [](const Operation& unpack, RegisterFile& registers, LaneMask lanes) {
    const auto& attributes = unpack.get_attributes<IntegerAttributes>();
    for (const unsigned number : LaneMask{attributes.predicate_mask}) {
      LaneMask values;
      for (unsigned lane = 0; lane < kLanes; ++lane)
        values.bits |= extract_predicate(LaneInputs<uint32_t>{unpack, registers, lane}, number) & kLaneBits[lane];
      registers.write_predicate(get_masked_predicate(attributes, number), values, lanes);
    }
  };
  operation.known_bits_evaluator = [](const Operation& unpack, const SlotValues& inputs, SlotValues& outputs) {
    unsigned index = 0;
    for (const unsigned number : LaneMask{unpack.get_attributes<IntegerAttributes>().predicate_mask})
      outputs[index++] = extract_predicate(LaneInputs<KnownBits>{unpack, inputs}, number) & 1;
  };
  return true;
}

constexpr Rule kRules[] = {
    {"MOV UMOV", "64?", "R v", lower_move},
    {"MOV", "SPILL", "R u", lower_move},
    {"R2UR", "OR? BROADCAST|FILL?", "P? R r", lower_broadcast},
    {"SEL USEL", "64?", "R r v p", lower_select},

    {"IADD3 UIADD3", "64?", "R P? P? r:neg v:neg r:neg", lower_add},
    {"IADD3 UIADD3", "64? X", "R P? P? r:not v:not r:not p p", lower_add},
    {"IADD", "64?", "R P? r:neg v:neg", lower_add},
    {"IADD", "64? X", "R P? r:not v:not p o:false?", lower_add},
    {"VIADD UVIADD", "U32|S32?", "R r:neg v:neg", lower_add},
    {"VIADD UVIADD", "16x2|U16x2|S16x2|U8x4|S8x4", "R r:neg v:neg", lower_scalar<IntegerKind::kPackedAdd, kPackedAdd>},
    {"VIADD UVIADD", "S32|S16x2|S8x4 ISAT", "R r:neg v:neg", lower_scalar<IntegerKind::kPackedAdd, kPackedAdd>},

    {"IMAD UIMAD", "MOV|IADD|SHL? U32?", "R r v v:neg", lower_multiply_add},
    {"IMAD UIMAD", "U32? X", "R r v v:not p", lower_multiply_add},
    {"IMAD UIMAD", "WIDE|HI U32?", "R P? r v rc:neg", lower_multiply_wide},
    {"IMAD UIMAD", "WIDE|HI U32? X", "R P? r v rc:not p", lower_multiply_wide},

    {"LEA ULEA", "", "R P? r:neg v:neg l", lower_shift_add},
    {"LEA ULEA", "X", "R P? r:not v:not l p", lower_shift_add},
    {"LEA ULEA", "HI", "R P? r:neg v:neg v l", lower_shift_add},
    {"LEA ULEA", "HI X", "R P? r:not v:not v l p", lower_shift_add},
    {"LEA ULEA", "HI SX32", "R P? r:neg v:neg l", lower_shift_add},
    {"LEA ULEA", "HI X SX32", "R P? r:not v:not l p", lower_shift_add},
    {"SHF USHF", "L|R W? U32|S32|U64|S64 HI?", "R r v v", lower_shift},

    {"LOP3 ULOP3", "LUT PAND?", "P? R r v r l p", lower_logic},
    {"PLOP3 UPLOP3", "LUT", "P P p p p l l", lower_predicate_logic},
    {"PLOP3 UPLOP3", "LUT", "P P p rc:SIGN p l l", lower_predicate_logic},
    {"PLOP3 UPLOP3", "LUT", "P P p rc:SIGN r:SIGN l l", lower_predicate_logic},
    {"PLOP3 UPLOP3", "LUT", "P P r:SIGN rc:SIGN r:SIGN l l", lower_predicate_logic},
    {"ISETP UISETP", "F|LT|EQ|LE|GT|NE|GE|T U32|S32|U64|S64? AND|OR|XOR", "P P r v p", lower_compare},
    {"ISETP UISETP", "F|LT|EQ|LE|GT|NE|GE|T U32|S32|U64|S64? AND|OR|XOR EX", "P P r v p p", lower_compare},
    {"P2R UP2UR", "B0|B1|B2|B3?", "R m r l", lower_predicates_to_register},
    {"R2P UR2UP", "", "m r:bytes l?", lower_register_to_predicates},

    {"IMNMX UIMNMX", "U32|S32?", "R r v p", lower_min_max},
    {"IMNMX UIMNMX", "U32|S32|U64|S64?", "T T R r v p o", lower_min_max},
    {"VIMNMX UVIMNMX", "U32|S32|U16x2|S16x2|U8x4|S8x4? RELU?", "R T? T? r v p", lower_min_max},
    {"VIMNMX", "U32|S32?", "R P T r v p", lower_min_max},
    {"VIMNMX", "U16x2|S16x2", "R P P r v p", lower_min_max},
    {"VIMNMX3", "U32|S32|U16x2|S16x2? RELU?", "R r v v p", lower_min_max},
    {"VIADDMNMX", "U32|S32|U16x2|S16x2? RELU?", "R r:neg v:neg v p", lower_min_max},
    {"IABS UIABS", "", "R v", lower_vector<IntegerKind::kAbsolute, kAbsolute>},
    {"VABSDIFF", "U32?", "R r v v", lower_absolute_difference},
    {"VABSDIFF4", "U8|S8", "R r v z", lower_absolute_difference},
    {"VABSDIFF4", "U8|S8 ACC", "R r v v", lower_absolute_difference},
    {"IDP", "4A U8|S8 U8|S8", "R r v r", lower_dot_product},
    {"IDP", "2A LO|HI U16|S16 U8|S8", "R r v r", lower_dot_product},

    {"PRMT UPRMT", "F4E|B4E|RC8|ECL|ECR|RC16?", "R r v v", lower_permute},
    {"SGXT USGXT", "W? U32?", "R r v", lower_vector<IntegerKind::kExtend, kExtend>},
    {"BMSK UBMSK", "W?", "R r v", lower_scalar<IntegerKind::kBitMask, kBitMask>},
    {"FLO UFLO", "U32? SH?", "R T? v:not", lower_find_leading_one},
    {"POPC UPOPC", "", "R v:not", lower_scalar<IntegerKind::kPopulationCount, kPopulationCount>},
    {"BREV UBREV", "", "R v", lower_scalar<IntegerKind::kBitReverse, kBitReverse>},
    {"I2I", "U8|S8|U16|S16 S32 SAT", "R v", lower_scalar<IntegerKind::kSaturate, kSaturate>},
    {"I2IP", "U2|S2|U4|S4|U8|S8|U16|S16 S32 SAT", "R r v r:24:28", lower_saturate_pack},
};

}  // namespace
}  // namespace integer

std::span<const Rule> get_integer_rules() { return integer::kRules; }

}  // namespace cudarr::sass
