#include "sass/semantics/memory_operation.h"

#include "sass/decode/operand_widths.h"
#include "sass/semantics/families.h"

namespace cudarr::sass {
namespace {

// Returns the attributes that follow from the instruction's access and from its size and ordering modifiers.
MemoryAttributes get_access_attributes(const Match& match, MemoryKind kind) {
  const Instruction& instruction = match.instruction;
  return {.kind = kind,
          .space = instruction.accesses.at(0).space,
          .size = static_cast<uint8_t>(get_data_size(instruction)),
          .is_signed = match.has("S8") || match.has("S16"),
          .is_strong = match.has("STRONG") || match.has("MMIO"),
          .is_invariant = match.has("CONSTANT")};
}

bool lower_load(const Match& match, Operation& operation) {
  operation.exactness = Exactness::kInput;
  operation.set_attributes(get_access_attributes(match, MemoryKind::kLoad));
  return true;
}

bool lower_multicast_load(const Match& match, Operation& operation) {
  operation.exactness = Exactness::kInput;
  operation.set_attributes(get_access_attributes(match, MemoryKind::kMulticastLoad));
  return true;
}

bool lower_store(const Match& match, Operation& operation) {
  operation.set_attributes(get_access_attributes(match, MemoryKind::kStore));
  return true;
}

AtomicType get_atomic_type(const Match& match) {
  using enum AtomicType;
  if (match.find({"F32", "F32x2", "F32x4"})) return kF32;
  if (match.find({"F16x2", "F16x4", "F16x8"})) return kF16x2;
  if (match.find({"BF16x2", "BF16x4", "BF16x8"})) return kBF16x2;
  if (match.has("F64")) return kF64;
  if (match.has("S64")) return kS64;
  if (match.find({"64", "U64", "128"})) return kU64;
  return match.has("S32") ? kS32 : kU32;
}

bool lower_atomic(const Match& match, Operation& operation) {
  MemoryKind kind = MemoryKind::kAtomic;
  if (match.has("CAS")) kind = MemoryKind::kCompareAndSwap;
  if (match.find({"CAST", "CAST.SPIN"})) kind = MemoryKind::kCompareAndStore;
  MemoryAttributes attributes = get_access_attributes(match, kind);
  attributes.is_strong = true;
  attributes.operation = match.choose<AtomicOperation>({"ADD", "MIN", "MAX", "INC", "DEC", "AND", "OR", "XOR", "EXCH"});
  attributes.type = get_atomic_type(match);
  if (match.has("POPC.INC.32")) operation.sources[0] = {.xor_mask = 1, .kind = SourceKind::kImmediate};
  operation.exactness = Exactness::kInput;
  operation.set_attributes(attributes);
  // The compiler never uses the predicate result of ATOMG, which is not that of ATOM.
  if (match.get_opcode() == "ATOMG" && operation.predicate_destinations[0] != kDiscardPredicate) return false;
  // The hardware has no minimum or maximum of wider floats, and always flushes a denormal `float`.
  const bool is_wide_float = attributes.type == AtomicType::kF32 || attributes.type == AtomicType::kF64;
  return (!is_wide_float || match.has("ADD")) && match.has("FTZ") == (attributes.type == AtomicType::kF32) &&
         (!match.has("128") || kind != MemoryKind::kAtomic || match.has("EXCH"));
}

bool lower_space_query(const Match& match, Operation& operation) {
  AddressOperand& address = operation.addresses[0];
  address.wide_base = address.base != kZeroRow && !match.get_text(2).contains(".U32");
  address.wide_uniform = address.uniform != kZeroRow;
  operation.set_attributes(MemoryAttributes{.kind = MemoryKind::kQuerySpace,
                                            .space = match.choose({"G", "S", "L"}, Space::kShared),
                                            .is_cluster_wide = match.has("D")});
  return true;
}

#define CUDARR_EVICTION "EF|EN|EL|LU|EU|NA? "
#define CUDARR_PREFETCH "LTC64B|LTC128B|LTC256B? "
#define CUDARR_L2_EVICTION "EFL2|ENL2|ELL2? "
#define CUDARR_SIZE "U8|S8|U16|S16|32|64|128? "
#define CUDARR_ORDER "CONSTANT|WEAK|STRONG|MMIO? CTA|SM|GPU|VC|SYS? PRIVATE?"
#define CUDARR_INTEGER_ATOMIC "ADD|MIN|MAX|INC|DEC|AND|OR|XOR|EXCH " CUDARR_EVICTION "32|U32|S32|64|U64|S64|128? "
#define CUDARR_FLOAT_ATOMIC \
  "ADD|MIN|MAX " CUDARR_EVICTION "F32|F32x2|F32x4|F64|F16x2|F16x4|F16x8|BF16x2|BF16x4|BF16x8 FTZ? RN "

constexpr Rule kMemoryRules[] = {
    {"LDG LD", "E " CUDARR_EVICTION CUDARR_PREFETCH "U? " CUDARR_SIZE CUDARR_ORDER, "R a p?", lower_load},
    {"LDG", "E " CUDARR_EVICTION CUDARR_L2_EVICTION CUDARR_PREFETCH "256 " CUDARR_ORDER, "R R a", lower_load},
    {"LDGMC",
     "E ADD|MIN|MAX|AND|OR|XOR|F32ADD|HPADD 32|S32|64|S64|F32|F32x2|F32x4|F64|F16x2|F16x4|F16x8|BF16x2|BF16x4|BF16x8? "
     "FTZ? RN? " CUDARR_ORDER,
     "R a", lower_multicast_load},
    {"LDS", "U? " CUDARR_SIZE, "R a", lower_load},
    {"LDL", CUDARR_EVICTION CUDARR_SIZE, "R a", lower_load},
    {"LDC ULDC LDCU", CUDARR_SIZE, "R k", lower_load},
    {"STG ST", "E " CUDARR_EVICTION CUDARR_SIZE CUDARR_ORDER, "a r", lower_store},
    {"STG", "E " CUDARR_EVICTION CUDARR_L2_EVICTION "256 " CUDARR_ORDER, "a r r", lower_store},
    {"STS STL", CUDARR_EVICTION CUDARR_SIZE, "a r", lower_store},
    {"ATOM ATOMG", "E " CUDARR_INTEGER_ATOMIC CUDARR_ORDER, "P R a r", lower_atomic},
    {"ATOM ATOMG", "E " CUDARR_FLOAT_ATOMIC CUDARR_ORDER, "P R a r", lower_atomic},
    {"ATOM ATOMG", "E CAS|CAST|CAST.SPIN " CUDARR_EVICTION "64|128? " CUDARR_ORDER, "P R a r r", lower_atomic},
    {"RED REDG", "E " CUDARR_INTEGER_ATOMIC CUDARR_ORDER, "a r", lower_atomic},
    {"RED REDG", "E " CUDARR_FLOAT_ATOMIC CUDARR_ORDER, "a r", lower_atomic},
    {"ATOMS", CUDARR_INTEGER_ATOMIC, "R a r", lower_atomic},
    {"ATOMS", "CAS|CAST|CAST.SPIN 64|128?", "R a r r", lower_atomic},
    {"ATOMS", "CAST|CAST.SPIN 64?", "P a r r", lower_atomic},
    {"ATOMS", "POPC.INC.32", "R a", lower_atomic},
    {"QSPC", "E G|S|L|D", "P z a", lower_space_query},
};

#undef CUDARR_EVICTION
#undef CUDARR_PREFETCH
#undef CUDARR_L2_EVICTION
#undef CUDARR_SIZE
#undef CUDARR_ORDER
#undef CUDARR_INTEGER_ATOMIC
#undef CUDARR_FLOAT_ATOMIC

}  // namespace

std::span<const Rule> get_memory_rules() { return kMemoryRules; }

}  // namespace cudarr::sass
