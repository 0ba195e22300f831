// The table of opcodes. tests/cubin/opcodes_test.cpp checks it against the definitions and uses that nvdisasm prints,
// and against the stalls and scoreboards in compiled code.
#include "sass/decode/opcodes.h"

#include <ranges>
#include <unordered_map>

#include "sass/decode/opcode_table.h"

namespace cudarr {
namespace sass {
namespace {

using namespace widths;
using enum Unit;
using enum Space;

constexpr MemoryUse reads(Space space, MemoryUse::Extent extent = MemoryUse::kRegisters) {
  return {space, AccessKind::kRead, extent};
}
constexpr MemoryUse writes(Space space, MemoryUse::Extent extent = MemoryUse::kRegisters) {
  return {space, AccessKind::kWrite, extent};
}
constexpr MemoryUse updates(Space space, MemoryUse::Extent extent = MemoryUse::kRegisters) {
  return {space, AccessKind::kAtomic, extent};
}
constexpr auto kUnknownExtent = MemoryUse::kUnknownExtent;

constexpr Opcode kOpcodes[] = {
    // Integers and bits.
    {"MOV SEL IABS ISCADD VIADD VIADDMNMX VIMNMX3", "R", sized},
    {"IADD IADD3", "Rpp", sized},
    {"IMNMX VIMNMX", "ppRpp", sized},
    {"IMAD IMUL", "Rp", multiply_add},
    {"LEA VABSDIFF VABSDIFF4", "Rp", single},
    {"LOP LOP3", "pR", sized},
    {"SHF SHL SHR PRMT SGXT BMSK IDP I2I I2IP P2R", "R", single},
    {"ISETP", "PP", sized},
    {"PLOP3", "PP", single},
    {"R2P", "R", single},
    {"FLO", "Rp", single, kScoreboard},
    {"POPC BREV", "R", single, kScoreboard},

    // Floating point.
    {"FADD FMUL FFMA FSEL FSET FMNMX FMNMX3 FSWZADD I2FP F2IP F2FP", "R", single},
    {"FADD32I FMUL32I FFMA32I FHADD FHFMA HADD2_32I HMUL2_32I HFMA2_32I", "R", single},
    {"FADD2 FMUL2 FFMA2", "R", float_pairs},
    {"FSETP", "PP", single},
    {"FCHK", "P", single, kScoreboard},
    {"MUFU", "R", single, kScoreboard},
    {"HADD2 HMUL2 HFMA2 HSET2 HMNMX2 VHMNMX", "R", single},
    {"HSETP2", "PP", single},
    {"DADD DMUL DFMA", "R", pairs, kDouble},
    {"DSETP", "PP", pairs, kDouble},
    {"F2F UF2F", "R", float_to_float, kScoreboard},
    {"F2I UF2I", "R", float_to_integer, kScoreboard},
    {"I2F UI2F", "R", integer_to_float, kScoreboard},
    {"FRND UFRND", "R", sized, kScoreboard},

    // Matrices.
    {"HMMA IMMA BMMA QMMA OMMA", "R", warp_matrix, kMatrix},
    {"DMMA", "R", warp_matrix, kScoreboard},
    {"HGMMA IGMMA QGMMA BGMMA", "R", warpgroup_matrix, kWarpgroup},
    {"MOVM", "R", matrix_conversion, kScoreboard},
    {"WARPGROUP WARPGROUPSET", "", single},
    {"LDTM", "Rr", tensor_memory_move, kScoreboard},
    {"STTM", "", tensor_memory_move, kScoreboard},
    {"UTCHMMA UTCIMMA UTCQMMA UTCOMMA", "", tensor_core_multiply, kScoreboard},
    {"UTCCP UTCSHIFT UVIRTCOUNT", "", single, kScoreboard},
    {"UTCBAR", "", single, kScoreboard, {updates(kShared, MemoryUse::kBarrier)}},
    {"UTCATOMSWS", "pR", single, kScoreboard},

    // The uniform datapath.
    {"UMOV USEL UVIADD", "R", sized},
    {"UIADD3", "Rpp", sized},
    {"UIMNMX UVIMNMX", "ppRpp", sized},
    {"UIMAD", "Rp", multiply_add},
    {"ULEA UFLO", "Rp", single},
    {"ULOP ULOP3", "pR", sized},
    {"USHF USHL USHR UPRMT USGXT UBMSK UBREV UPOPC UIABS UP2UR UR2UP UF2FP", "R", single},
    {"UFADD UFMUL UFFMA UFHADD UFHFMA UFSEL UFSET UFMNMX UI2FP UF2IP", "R", single},
    {"UISETP", "PP", sized},
    {"UPLOP3 UFSETP", "PP", single},
    {"ULDC", "R", sized},
    {"R2UR", "pR", single, kSlow},

    // Between lanes, and special registers.
    {"VOTE", "rP", single},
    {"VOTEU", "rP", single},
    {"SHFL", "PR", single, kScoreboard},
    {"MATCH", "pR", sized_source, kScoreboard},
    {"REDUX S2R S2UR", "R", single, kScoreboard},
    {"CREDUX", "R", single, kSlow},
    {"ELECT", "PR", single, kSlow},
    {"CS2R CS2UR", "R", special_pair, kSlow},
    {"B2R", "Rp", single, kScoreboard},
    {"R2B", "", single, kScoreboard},
    {"BMOV", "r", sized, kScoreboard},
    {"RPCMOV", "r", sized, kSlow},
    {"GETLMEMBASE", "R", pairs, kScoreboard},

    // Memory.
    {"LDC LDCU", "R", sized, kScoreboard},
    {"LD", "pR", sized, kScoreboard, {reads(kGeneric)}},
    {"LDG LDGMC", "pRr", sized, kScoreboard, {reads(kGlobal)}},
    {"LDS", "R", sized, kScoreboard, {reads(kShared)}},
    {"LDL", "R", sized, kScoreboard, {reads(kLocal)}},
    {"ST", "", sized, kScoreboard, {writes(kGeneric)}},
    {"STG", "", sized, kScoreboard, {writes(kGlobal)}},
    {"STS", "", sized, kScoreboard, {writes(kShared)}},
    {"STL", "", sized, kScoreboard, {writes(kLocal)}},
    {"ATOM", "PR", sized, kScoreboard, {updates(kGeneric)}},
    {"ATOMG", "PR", sized, kScoreboard, {updates(kGlobal)}},
    {"ATOMS", "pr", sized, kScoreboard, {updates(kShared)}},
    {"RED REDG", "", sized, kScoreboard, {updates(kGlobal)}},
    {"LDSM", "R", matrix_move, kScoreboard, {reads(kShared, MemoryUse::kRows)}},
    {"STSM", "", matrix_move, kScoreboard, {writes(kShared, MemoryUse::kRows)}},
    {"LDGSTS", "", single, kScoreboard, {writes(kShared, MemoryUse::kDirect), reads(kGlobal, MemoryUse::kDirect)}},
    {"STAS", "", sized, kScoreboard, {writes(kShared, kUnknownExtent)}},  // Into another block of the cluster.
    {"REDAS", "", sized, kScoreboard, {updates(kShared, kUnknownExtent)}},
    {"QSPC", "PR", single, kScoreboard},
    {"CCTL CCTLL CCTLT UCCTL MEMBAR FENCE LDGDEPBAR UTMACMDFLUSH", "", single, kScoreboard},
    {"SYNCS", "pr", memory_barrier, kScoreboard, {updates(kShared, MemoryUse::kBarrier)}},
    {"ARRIVES", "", single, kScoreboard, {updates(kShared, MemoryUse::kBarrier)}},
    {"UTMALDG", "", tensor_copy, kScoreboard, {writes(kShared, kUnknownExtent), reads(kGlobal, kUnknownExtent)}},
    {"UTMASTG", "", tensor_copy, kScoreboard, {reads(kShared, kUnknownExtent), writes(kGlobal, kUnknownExtent)}},
    {"UTMAREDG", "", tensor_copy, kScoreboard, {reads(kShared, kUnknownExtent), updates(kGlobal, kUnknownExtent)}},
    {"UTMAPF UTMACCTL UBLKPF", "", tensor_copy, kScoreboard},
    // The spaces of these two are in their modifiers.
    {"UBLKCP", "", tensor_copy, kScoreboard, {writes(kGeneric, kUnknownExtent), reads(kGeneric, kUnknownExtent)}},
    {"UBLKRED", "", tensor_copy, kScoreboard, {updates(kGeneric, kUnknownExtent), reads(kGeneric, kUnknownExtent)}},
    {"TEX TLD TLD4 TXD TXQ TMML", "pRR", texture, kScoreboard},
    {"SULD", "pR", surface, kScoreboard, {reads(kGlobal, kUnknownExtent)}},
    {"SUST", "", surface, kScoreboard, {writes(kGlobal, kUnknownExtent)}},
    {"SURED", "", surface, kScoreboard, {updates(kGlobal, kUnknownExtent)}},

    // Control.
    {"BRA JMP", "", single, kArithmetic, {}, Flow::kBranch, Label::kTarget},
    {"BRX BRXU JMX JMXU", "", pairs, kArithmetic, {}, Flow::kBranch},
    {"CALL", "", pairs, kArithmetic, {}, Flow::kCall, Label::kTarget},
    {"RET", "", pairs, kArithmetic, {}, Flow::kReturn, Label::kTarget},
    {"LEPC ULEPC", "R", pairs, kSlow, {}, Flow::kNext, Label::kAddress},
    {"EXIT KILL", "", single, kArithmetic, {}, Flow::kExit},
    {"BPT", "", single, kArithmetic, {}, Flow::kTrap},
    {"BSSY", "", single, kArithmetic, {}, Flow::kNext, Label::kTarget},
    {"WARPSYNC", "", single, kArithmetic, {}, Flow::kWarpSync, Label::kTarget},
    {"BSYNC BREAK YIELD NANOSLEEP ENDCOLLECTIVE ACQBULK ACQSHMINIT", "", single, kArithmetic, {}, Flow::kWarpSync},
    {"BAR UCGABAR_WAIT", "", single, kScoreboard, {}, Flow::kBarrier},
    {"USETMAXREG", "p", single, kScoreboard},
    {"UCGABAR_ARV USETSHMSZ", "", single, kScoreboard},
    {"UGETNEXTWORKID UMEMSETS", "", single, kScoreboard, {writes(kShared, kUnknownExtent)}},
    {"NOP DEPBAR ERRBAR CGAERRBAR PREEXIT PMTRIG", "", single},
};

}  // namespace

const Opcode* find_opcode(std::string_view name) {
  static const auto kByName = [] {
    std::unordered_map<std::string_view, const Opcode*> entries;
    for (const Opcode& entry : kOpcodes)
      for (const auto part : std::views::split(entry.names, ' ')) entries.emplace(std::string_view(part), &entry);
    return entries;
  }();
  const auto found = kByName.find(name);
  return found == kByName.end() ? nullptr : found->second;
}

}  // namespace sass

Timing get_timing(const Instruction& instruction) {
  const sass::Opcode* opcode = sass::find_opcode(instruction.opcode);
  if (opcode == nullptr || opcode->unit == sass::Unit::kScoreboard) return Timing::kVariable;
  return opcode->unit == sass::Unit::kWarpgroup ? Timing::kAsynchronous : Timing::kFixed;
}

}  // namespace cudarr
