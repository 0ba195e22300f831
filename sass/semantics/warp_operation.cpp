#include "sass/semantics/warp_operation.h"

#include <algorithm>

#include "sass/semantics/evaluator.h"
#include "sass/semantics/families.h"

namespace cudarr::sass {
namespace {

bool lower_shuffle(const Match& match, Operation& operation) {
  operation.set_attributes(ShuffleAttributes{match.choose<ShuffleMode>({"IDX", "UP", "DOWN", "BFLY"})});
  return true;
}

bool lower_vote(const Match& match, Operation& operation) {
  operation.set_attributes(VoteAttributes{match.choose<VoteMode>({"ALL", "ANY", "EQ"})});
  return true;
}

bool lower_match(const Match& match, Operation& operation) {
  operation.set_attributes(MatchAttributes{.requires_all = match.has("ALL")});
  return true;
}

bool lower_reduction(const Match& match, Operation& operation) {
  WarpReduction reduction = match.choose<WarpReduction>({"AND", "OR", "XOR", "SUM", "MIN", "MAX"});
  if (match.find({"MINABS", "MAXABS"})) {
    reduction = match.has("MINABS") ? WarpReduction::kMin : WarpReduction::kMax;
    operation.sources[0].absolute = true;
    operation.sources[0].and_mask = 0x7fff'ffff;
  }
  operation.set_attributes(ReductionAttributes{.reduction = reduction,
                                               .is_signed = match.has("S32"),
                                               .is_float = match.has("F32"),
                                               .propagates_nan = match.has("NAN")});
  return true;
}

bool lower_election(const Match&, Operation& operation) {
  operation.set_attributes(ElectionAttributes{});
  return true;
}

struct SpecialRegisterEntry {
  std::string_view text;
  SpecialRegisterAttributes attributes;
};

constexpr SpecialRegisterEntry kSpecialRegisters[] = {
    {"SR_LANEID", {SpecialRegister::kLaneIndex}},        {"SR_TID.X", {SpecialRegister::kThreadIndex, 0}},
    {"SR_TID.Y", {SpecialRegister::kThreadIndex, 1}},    {"SR_TID.Z", {SpecialRegister::kThreadIndex, 2}},
    {"SR_CTAID.X", {SpecialRegister::kBlockIndex, 0}},   {"SR_CTAID.Y", {SpecialRegister::kBlockIndex, 1}},
    {"SR_CTAID.Z", {SpecialRegister::kBlockIndex, 2}},   {"SR_EQMASK", {SpecialRegister::kEqualMask}},
    {"SR_LTMASK", {SpecialRegister::kLessMask}},         {"SR_LEMASK", {SpecialRegister::kLessEqualMask}},
    {"SR_GTMASK", {SpecialRegister::kGreaterMask}},      {"SR_GEMASK", {SpecialRegister::kGreaterEqualMask}},
    {"SR_CgaCtaId", {SpecialRegister::kBlockRank}},      {"SR_CgaSize", {SpecialRegister::kClusterSizeIndex}},
    {"SR_SWINHI", {SpecialRegister::kSharedWindowHigh}}, {"SR_SMEMSZ", {SpecialRegister::kSharedSize}},
    {"SR_LMEMHIOFF", {SpecialRegister::kStackLimit}},    {"SR_VIRTUALSMID", {SpecialRegister::kSmIndex}},
    {"SR_CLOCKLO", {SpecialRegister::kClockLow}},        {"SR_CLOCKHI", {SpecialRegister::kClockHigh}},
    {"SR_GLOBALTIMERLO", {SpecialRegister::kClockLow}},  {"SR_GLOBALTIMERHI", {SpecialRegister::kClockHigh}},
    {"SR_VIRTID", {SpecialRegister::kUnmodeled}},        {"SR_VIRTCFG", {SpecialRegister::kUnmodeled}},
};

bool lower_special_register(const Match& match, Operation& operation) {
  const auto* entry = std::ranges::find(kSpecialRegisters, match.get_text(1), &SpecialRegisterEntry::text);
  if (entry == std::end(kSpecialRegisters)) return false;
  const SpecialRegister name = entry->attributes.name;
  if (name >= SpecialRegister::kSmIndex) operation.exactness = Exactness::kInput;
  operation.set_attributes(entry->attributes);
  return operation.destinations[0].width == 1 || name == SpecialRegister::kClockLow;
}

template <class Value>
Value define_zero_register(const Lane&) {
  return 0;
}

bool lower_zero_register(const Match&, Operation& operation) {
  operation.set_attributes(SpecialRegisterAttributes{});
  operation.evaluator = operation.destinations[0].width == 2 ? get_vector_evaluator<define_zero_register<uint64_t>>()
                                                             : get_scalar_evaluator<define_zero_register<uint32_t>>();
  return true;
}

constexpr Rule kWarpRules[] = {
    {"SHFL", "IDX|UP|DOWN|BFLY", "P R r ri ri", lower_shuffle},
    {"VOTE VOTEU", "ALL|ANY|EQ", "R? P p", lower_vote},
    {"MATCH", "ANY U64?", "R r", lower_match},
    {"MATCH", "ALL U64?", "P R r", lower_match},
    {"REDUX", "AND|OR|XOR|SUM|MIN|MAX? S32?", "R r", lower_reduction},
    {"CREDUX", "MIN|MAX S32?", "R r", lower_reduction},
    {"CREDUX", "MIN|MAX|MINABS|MAXABS F32 NAN?", "R r", lower_reduction},
    {"ELECT", "", "P R p", lower_election},
    {"S2R S2UR CS2R CS2UR", "32?", "R s", lower_special_register},
    {"S2R S2UR CS2R CS2UR", "32?", "R z", lower_zero_register},
};

}  // namespace

std::span<const Rule> get_warp_rules() { return kWarpRules; }

}  // namespace cudarr::sass
