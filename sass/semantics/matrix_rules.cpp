// The forms of the matrix instructions.
#include <algorithm>
#include <utility>

#include "common/format.h"
#include "sass/decode/operand_widths.h"
#include "sass/semantics/families.h"
#include "sass/semantics/matrix.h"

namespace cudarr::sass {
namespace {

// Sets the types from the modifiers, which name those of A and B in that order, or once for both.
void set_element_types(const Match& match, MatrixArithmetic& arithmetic) {
  using enum ElementType;
  constexpr std::pair<std::string_view, ElementType> kFactorTypes[] = {
      {"BF16", kBF16}, {"TF32", kTF32}, {"E4M3", kE4M3}, {"E5M2", kE5M2},
      {"S8", kS8},     {"U8", kU8},     {"S4", kS4},     {"U4", kU4}};
  const char prefix = match.get_opcode().front();
  arithmetic.a_type = arithmetic.b_type = prefix == 'D' ? kF64 : prefix == 'B' ? kB1 : kF16;
  bool is_first = true;
  for (const std::string_view group : match.groups) {
    for (const auto& [name, type] : kFactorTypes) {
      if (group != name) continue;
      if (std::exchange(is_first, false)) arithmetic.a_type = type;
      arithmetic.b_type = type;
    }
  }
  arithmetic.accumulator_type = match.has("F16") ? kF16 : match.has("F32") ? kF32 : prefix == 'D' ? kF64 : kS32;
}

std::optional<MatrixMultiply> make_matrix_multiply(const Match& match, Operation& operation, uint64_t selector) {
  const std::optional<MatrixShape> shape = find_matrix_shape(match.instruction);
  if (!shape) return std::nullopt;
  MatrixMultiply multiply = {.row_count = static_cast<uint8_t>(std::min(shape->m, kTileRows)),
                             .tile_count = static_cast<uint8_t>(shape->n / kTileColumns),
                             .is_sparse = match.has("SP"),
                             .sparsity_selector = static_cast<uint8_t>(selector)};
  MatrixArithmetic& arithmetic = multiply.arithmetic;
  set_element_types(match, arithmetic);
  const unsigned bits = get_element_bits(arithmetic.a_type);
  arithmetic.depth_words = shape->k * bits / 32;
  arithmetic.rounding = match.choose<Rounding>({"", "RM", "RP", "RZ"});
  arithmetic.saturate = match.has("SAT");
  arithmetic.exclusive_or = match.has("XOR");

  if (arithmetic.accumulator_type == ElementType::kF16 || arithmetic.accumulator_type == ElementType::kF32) {
    const TensorCoreModel& model = match.target.tensor_core;
    if (model.fused_bytes == 0) return std::nullopt;
    arithmetic.alignment_bits = bits == 8 ? model.fp8_alignment_bits : model.alignment_bits;
    arithmetic.fused_words =
        std::min<unsigned>(arithmetic.depth_words, model.fused_bytes / (multiply.is_sparse ? 2 : 4));
    if (multiply.is_sparse && !model.is_sparse_confirmed) operation.exactness = Exactness::kApproximate;
  }
  if (selector >= (multiply.is_sparse ? 4 / get_metadata_lane_count(arithmetic) : 1)) return std::nullopt;
  if (multiply.is_sparse != (operation.sources[MatrixMultiply::kMetadata].kind != SourceKind::kAbsent))
    return std::nullopt;
  if (std::ranges::any_of(operation.sources, &Source::absolute) || operation.is_uniform) return std::nullopt;
  multiply.negate_a = operation.sources[MatrixMultiply::kA].negated;
  multiply.negate_b = operation.sources[MatrixMultiply::kB].negated;
  return multiply;
}

bool lower_warp_multiply(const Match& match, Operation& operation) {
  const std::optional<MatrixMultiply> multiply =
      make_matrix_multiply(match, operation, match.has("SP") ? match.get_integer(6) : 0);
  if (multiply) operation.set_attributes(*multiply);
  return multiply.has_value();
}

bool lower_warpgroup_multiply(const Match& match, Operation& operation) {
  enum Item : uint8_t { kDescriptor = 2, kSelector = 6, kScoreboard };
  const Token& descriptor = *match.tokens[kDescriptor];
  if (!descriptor.operand.text.starts_with("gdesc[")) return false;
  if (match.has_operand(kScoreboard) && match.get_text(kScoreboard) != "gsb0") return false;
  // B has no source.
  std::rotate(operation.sources.begin() + 1, operation.sources.begin() + 3, operation.sources.begin() + 4);
  const std::optional<MatrixMultiply> multiply = make_matrix_multiply(match, operation, match.get_integer(kSelector));
  if (!multiply || multiply->get_a_words() != 8) return false;
  WarpgroupMultiply attributes = {.multiply = *multiply,
                                  .transpose_a = match.has_suffix(kDescriptor, "tnspA"),
                                  .transpose_b = match.has_suffix(kDescriptor, "tnspB")};
  if (descriptor.descriptor) {
    attributes.a_descriptor = get_slot(*descriptor.descriptor);
    attributes.b_descriptor = attributes.a_descriptor + 2;
  }
  attributes.multiply.negate_a |= match.has_suffix(kDescriptor, "negA");
  attributes.multiply.negate_b = match.has_suffix(kDescriptor, "negB");
  operation.set_attributes(attributes);
  return get_element_bits(multiply->arithmetic.a_type) == 16 || (!attributes.transpose_a && !attributes.transpose_b);
}

bool lower_warpgroup_arrival(const Match& /*match*/, Operation& operation) {
  operation.set_attributes(WarpgroupArrival{});
  return true;
}

bool lower_warpgroup_wait(const Match& match, Operation& operation) {
  operation.set_attributes(WarpgroupWait{});
  return match.has("WAIT") || match.get_text(0) == "gsb0";
}

bool lower_quad_pair_multiply(const Match& match, Operation& operation) {
  const auto is_row_major = [&](unsigned item) { return match.has_suffix(item, "ROW"); };
  operation.set_attributes(
      QuadPairMultiply{.arithmetic = {.accumulator_type = match.has("F16.F16") ? ElementType::kF16 : ElementType::kF32,
                                      .alignment_bits = match.target.tensor_core.alignment_bits},
                       .step = match.choose<uint8_t>({"STEP0", "STEP1", "STEP2", "STEP3"}),
                       .a_is_row_major = is_row_major(1),
                       .b_is_row_major = is_row_major(2)});
  return match.target.tensor_core.fused_bytes != 0 && !operation.is_uniform &&
         is_row_major(1) != match.has_suffix(1, "COL") && is_row_major(2) != match.has_suffix(2, "COL");
}

bool lower_matrix_access(const Match& match, Operation& operation) {
  const bool is_store = match.get_opcode() == "STSM";
  const unsigned register_count = is_store ? operation.sources[0].width : operation.destinations[0].width;
  operation.exactness = is_store ? Exactness::kExact : Exactness::kInput;
  operation.set_attributes(MatrixAccess{.is_store = is_store,
                                        .transpose = match.has("MT88"),
                                        .is_modeled = match.has("16"),
                                        .row_count = static_cast<uint8_t>(8 * register_count)});
  return register_count <= 4 && !operation.is_uniform;
}

bool lower_matrix_transpose(const Match& /*match*/, Operation& operation) {
  operation.set_attributes(MatrixTranspose{});
  return !operation.is_uniform;
}

bool lower_unmodeled_operation(const Match& /*match*/, Operation& operation) {
  operation.exactness = Exactness::kInput;
  operation.set_attributes(UnmodeledOperation{});
  return true;
}

bool lower_tensor_memory_allocation(const Match& match, Operation& operation) {
  operation.exactness = Exactness::kInput;  // Other blocks on the SM may hold columns.
  operation.set_attributes(TensorMemoryAllocation{.is_release = match.has("AND"), .is_paired = match.has("2CTA")});
  return true;
}

bool lower_tensor_core_commit(const Match& match, Operation& operation) {
  operation.set_attributes(TensorCoreCommit{.is_multicast = match.has("MULTICAST")});
  return match.has("MULTICAST") == match.has_operand(2);
}

constexpr std::string_view kFloatMultiplyOperands = "R r:float:ROW r:float:COL r p?";
constexpr std::string_view kIntegerMultiplyOperands = "R r:ROW r:COL r p?";
constexpr std::string_view kSparseFloatOperands = "R r:float:ROW r:float:COL r p? r1 l";
constexpr std::string_view kSparseIntegerOperands = "R r:ROW r:COL r p? r1 l";
constexpr std::string_view kWarpgroupFloatOperands = "R r:float? d:negA:negB:tnspA:tnspB r p? r1? l? n?";
constexpr std::string_view kWarpgroupIntegerOperands = "R r? d r p? r1? l? n?";
constexpr std::string_view kTensorCoreOperands =
    "d:A_KEEP:A_REUSE d:B_KEEP:B_REUSE:BUFFER1:BUFFER2:BUFFER3 d d d d? u? p l?";

// "64xNxK" for each N that is a multiple of 8, and each of `depths`, as a group of modifiers.
std::string list_warpgroup_shapes(std::initializer_list<unsigned> depths) {
  std::string shapes;
  for (const unsigned depth : depths)
    for (unsigned columns = 8; columns <= 256; columns += 8)
      shapes += format_text("{}64x{}x{}", shapes.empty() ? "" : "|", columns, depth);
  return shapes;
}

}  // namespace

std::span<const Rule> get_matrix_rules() {
  static const std::string kHalfModifiers = "SP? " + list_warpgroup_shapes({16, 32}) + " F16|F32";
  static const std::string kWideModifiers = "SP? " + list_warpgroup_shapes({8, 16, 32}) + " F32 BF16|TF32";
  static const std::string kFp8Modifiers = "SP? " + list_warpgroup_shapes({32, 64}) + " F16|F32 E4M3|E5M2 E4M3|E5M2";
  static const std::string kIntegerModifiers = "SP? " + list_warpgroup_shapes({32, 64}) + " S8|U8 S8|U8 SAT?";
  static const std::string kBitModifiers = list_warpgroup_shapes({256}) + " AND POPC";
  static const Rule kRules[] = {
      {"HMMA", "1688|16816 F16|F32", kFloatMultiplyOperands, lower_warp_multiply},
      {"HMMA", "1688|16816 F32 BF16", kFloatMultiplyOperands, lower_warp_multiply},
      {"HMMA", "1684|1688 F32 TF32", kFloatMultiplyOperands, lower_warp_multiply},
      {"HMMA", "SP 16816|16832 F16|F32", kSparseFloatOperands, lower_warp_multiply},
      {"HMMA", "SP 16816|16832 F32 BF16", kSparseFloatOperands, lower_warp_multiply},
      {"HMMA", "SP 1688|16816 F32 TF32", kSparseFloatOperands, lower_warp_multiply},
      {"HMMA", "884 F16.F16 STEP0|STEP1", "R r:ROW:COL r:ROW:COL r", lower_quad_pair_multiply},
      {"HMMA", "884 F32.F32 STEP0|STEP1|STEP2|STEP3", "R r:ROW:COL r:ROW:COL r", lower_quad_pair_multiply},
      {"QMMA", "16816|16832 F16|F32 E4M3|E5M2 E4M3|E5M2", kFloatMultiplyOperands, lower_warp_multiply},
      {"QMMA", "SP 16864 F16|F32 E4M3|E5M2 E4M3|E5M2", kSparseFloatOperands, lower_warp_multiply},
      {"IMMA", "8816|16816|16832 S8|U8 S8|U8 SAT?", kIntegerMultiplyOperands, lower_warp_multiply},
      {"IMMA", "8832|16832|16864 S4|U4 S4|U4 SAT?", kIntegerMultiplyOperands, lower_warp_multiply},
      {"IMMA", "SP 16832|16864 S8|U8 S8|U8 SAT?", kSparseIntegerOperands, lower_warp_multiply},
      {"IMMA", "SP 16864|168128 S4|U4 S4|U4 SAT?", kSparseIntegerOperands, lower_warp_multiply},
      {"BMMA", "88128|168128|168256 AND|XOR POPC", kIntegerMultiplyOperands, lower_warp_multiply},
      {"DMMA", "884|8x8x4|16x8x4|16x8x8|16x8x16 RM|RP|RZ?", "R r:float r:float r", lower_warp_multiply},

      {"HGMMA", kHalfModifiers, kWarpgroupFloatOperands, lower_warpgroup_multiply},
      {"HGMMA", kWideModifiers, kWarpgroupFloatOperands, lower_warpgroup_multiply},
      {"QGMMA", kFp8Modifiers, kWarpgroupFloatOperands, lower_warpgroup_multiply},
      {"IGMMA", kIntegerModifiers, kWarpgroupIntegerOperands, lower_warpgroup_multiply},
      {"BGMMA", kBitModifiers, kWarpgroupIntegerOperands, lower_warpgroup_multiply},
      {"WARPGROUP", "DEPBAR.LE", "n l", lower_warpgroup_wait},
      {"WARPGROUP", "WAIT", "", lower_warpgroup_wait},
      {"WARPGROUP", "ARRIVE", "", lower_warpgroup_arrival},
      {"WARPGROUPSET", "", ""},

      {"LDSM", "16 M88|MT88 2|4?", "R a", lower_matrix_access},
      {"LDSM", "8|U4x16P64TO8|U6x16P32TO8 M816|MT1616 2|4?", "R a", lower_matrix_access},
      {"STSM", "16 M88|MT88 2|4?", "a r", lower_matrix_access},
      {"STSM", "8 MT168 2|4?", "a r", lower_matrix_access},
      {"MOVM", "16 MT88", "R r", lower_matrix_transpose},

      // Blackwell's narrow and block-scaled formats.
      {"MOVM", "U4TO8|S4TO8 M832", "R r", lower_unmodeled_operation},
      {"QMMA OMMA",
       "SF? SP? 16832|16864|168128 F16|F32 E4M3|E5M2|E3M2|E2M3|E2M1 E4M3|E5M2|E3M2|E2M3|E2M1 E8|UE4M3? 4X?",
       "R r r r p? r? r? u? l?", lower_unmodeled_operation},

      // Tensor memory. Only LDTM brings its contents to registers, so the operations that write it have no effect.
      {"LDTM",
       "STAT? 16dp64bit|16dp128bit|16dp256bit|16dp32bit_t0_t15|16dp32bit_t16_t31? x2|x4|x8|x16|x32|x64|x128? "
       "PACK16BIT? MIN|MAX|MINABS|MAXABS? F32|S32|U32? NAN?",
       "R R? d", lower_unmodeled_operation},
      {"STTM",
       "16dp64bit|16dp128bit|16dp256bit|16dp32bit_t0_t15|16dp32bit_t16_t31? x2|x4|x8|x16|x32|x64|x128? EXPAND16BIT?",
       "d r", lower_unmodeled_operation},
      {"UTCHMMA UTCIMMA UTCQMMA UTCOMMA", "2CTA? WS? ASHIFT? 4X|BLOCK16?", kTensorCoreOperands,
       lower_unmodeled_operation},
      {"UTCCP",
       "T.S 2CTA? 4dp256bit|128dp128bit|2x64dp128bit_lw02_lw13|2x64dp128bit_lw01_lw23|4x32dp128bit? U4x16P64|U6x16P32?",
       "d d", lower_unmodeled_operation},
      {"UTCSHIFT", "2CTA? DOWN", "d", lower_unmodeled_operation},
      {"UTCBAR", "2CTA? MULTICAST?", "a z u?", lower_tensor_core_commit},
      {"UTCATOMSWS", "2CTA? FIND_AND_SET ALIGN", "P R u", lower_tensor_memory_allocation},
      {"UTCATOMSWS", "AND", "R u", lower_tensor_memory_allocation},
      {"UVIRTCOUNT", "DEALLOC.SMPOOL", "l"},
  };
  return kRules;
}

// A surface is a CUDA array, which has no address, so a store to one changes nothing that a load can read.
std::span<const Rule> get_texture_rules() {
  constexpr std::string_view kFetchOperands = "P? R R r r? u? l? l? n? l? l?";
  static constexpr Rule kRules[] = {
      {"TXQ", "SCR? B? NODEP?", "R R r n u? l? l? l?", lower_unmodeled_operation},
      {"TEX TLD TLD4 TXD TMML",
       "SCR? F16.RN|F16.RZ? R|G|B|A? B? LZ|LB|LL|LC|LB.LC|LOD? AOFFI|PTP? MS? CL? DC? NDV? NODEP?", kFetchOperands,
       lower_unmodeled_operation},
      {"SULD SUST SURED",
       "D|P BA? 1D|1D_BUFFER|1D_ARRAY|2D|2D_ARRAY|3D ADD|MIN|MAX|AND|OR? U8|S8|U16|S16|S32|64|S64|128? "
       "STRONG.CTA|STRONG.SM|STRONG.GPU|STRONG.SYS? R|RG? IGN|TRAP?",
       "P? R? a r? r? l? l?", lower_unmodeled_operation},
  };
  return kRules;
}

}  // namespace cudarr::sass
