#include "sass/decode/operand_widths.h"
#include "sass/semantics/async.h"
#include "sass/semantics/families.h"

namespace cudarr::sass {
namespace {

template <class Attributes>
bool accept_async(Operation& operation, const Attributes& attributes) {
  operation.set_attributes(attributes);
  return true;
}

// Returns whether `address` is only a uniform register, which stands for a run of them.
bool is_register_run(const AddressOperand& address) { return address.base == kZeroRow && address.offset == 0; }

CopyReduction get_copy_reduction(const Match& match) {
  const auto type = match.choose<AtomicType>({"", "S32", "U64", "S64", "", "F64.RN", "F16.RN", "BF16.RN", "F32.RN"});
  return {match.choose({"ADD", "MIN", "MAX", "INC", "DEC", "AND", "OR", "XOR"}, AtomicOperation::kExchange),
          match.has("64") ? AtomicType::kU64 : type};
}

bool lower_lane_copy(const Match& match, Operation& operation) {
  const auto size = static_cast<uint8_t>(get_data_size(match.instruction));
  return accept_async(operation, LaneCopy{size, match.has("ZFILL")});
}

bool lower_barrier_arrive(const Match& match, Operation& operation) {
  using enum BarrierCount;
  using enum BarrierUpdate::Result;
  constexpr BarrierCount kArrivals[] = {kOne, kOne, kZero, kZero, kZero, kSource};
  constexpr BarrierCount kTransactions[] = {kSource, kZero, kOne, kSource, kNegatedSource, kZero};
  const unsigned counts = match.find({"", "A1T0", "A0T1", "A0TR", "A0TX", "ART0"}).value_or(0);
  const BarrierUpdate::Result result = match.has("TMASK") ? kHighWordAndLanes : kHighWord;
  if (match.has("RED") && operation.destinations[0].slot != kDiscardRow) return false;
  operation.exactness = Exactness::kInput;
  return accept_async(operation, BarrierUpdate{.arrivals = kArrivals[counts],
                                               .transactions = kTransactions[counts],
                                               .drops_arrivals = match.has("OPTOUT"),
                                               .result = match.has("RED") ? kNone : result});
}

// The arrival of sm_80 to sm_89.
bool lower_atomic_arrive(const Match&, Operation& operation) {
  operation.exactness = Exactness::kInput;
  return accept_async(operation,
                      BarrierUpdate{.arrivals = BarrierCount::kOne, .result = BarrierUpdate::Result::kOldWord});
}

// The update that follows the completion of the lane's earlier LDGSTS.
bool lower_copy_arrive(const Match& match, Operation& operation) {
  return accept_async(operation, match.has("TRANSCNT") ? BarrierUpdate{.transactions = BarrierCount::kMinusOne}
                                                       : BarrierUpdate{.arrivals = BarrierCount::kOne});
}

bool lower_barrier_test(const Match& match, Operation& operation) {
  operation.exactness = Exactness::kInput;
  return accept_async(operation, BarrierTest{match.has("TRYWAIT")});
}

bool lower_barrier_exchange(const Match&, Operation& operation) {
  operation.exactness = Exactness::kInput;
  return operation.addresses[0].base == kZeroRow && accept_async(operation, BarrierExchange{});
}

bool lower_bulk_copy(const Match& match, Operation& operation) {
  return is_register_run(operation.addresses[0]) && is_register_run(operation.addresses[1]) &&
         accept_async(operation, BulkCopy{.has_global_destination = match.has("G.S"),
                                          .has_global_source = match.has("S.G"),
                                          .mask = match.choose<BulkCopy::Mask>({"", "MULTICAST", "DST_G_BYTE_MASK"}),
                                          .reduction = get_copy_reduction(match)});
}

bool lower_tensor_copy(const Match& match, Operation& operation) {
  using enum TensorCopy::Mode;
  const TensorCopy copy = {
      .is_load = match.get_opcode() == "UTMALDG",
      .dimension_count = match.choose<uint8_t>({"", "1D", "2D", "3D", "4D", "5D"}),
      .mode = match.has("SCATTER4") ? kFourRows : match.choose<TensorCopy::Mode>({"", "IM2COL", "GATHER4"}),
      .is_multicast = match.has("MULTICAST"),
      .signals_block_pair = match.has("2CTA"),
      .reduction = get_copy_reduction(match)};
  if ((copy.mode == kIm2col && copy.dimension_count < 3) || (copy.mode == kFourRows && copy.dimension_count != 2))
    return false;
  const bool needs_source = copy.is_multicast || (copy.is_load && copy.mode == kIm2col);
  return needs_source == (operation.sources[0].kind != SourceKind::kAbsent) &&
         is_register_run(operation.addresses[0]) && is_register_run(operation.addresses[1]) &&
         accept_async(operation, copy);
}

bool lower_remote_store(const Match& match, Operation& operation) {
  const Address& address = match.tokens[0]->address;
  const auto size = static_cast<uint8_t>(get_data_size(match.instruction));
  return address.base_width == 2 && !address.uniform && address.scale == 1 &&
         accept_async(operation, RemoteStore{size, get_copy_reduction(match)});
}

bool lower_shared_fill(const Match&, Operation& operation) {
  return operation.addresses[0].base == kZeroRow && accept_async(operation, SharedFill{});
}

bool lower_cluster_cancellation(const Match& match, Operation& operation) {
  return is_register_run(operation.addresses[0]) && is_register_run(operation.addresses[1]) &&
         accept_async(operation, ClusterCancellation{match.has("BROADCAST")});
}

bool lower_cluster_barrier(const Match& match, Operation& operation) {
  return accept_async(operation, ClusterBarrier{match.get_opcode() == "UCGABAR_WAIT"});
}

bool lower_register_limit(const Match& match, Operation& operation) {
  const uint64_t register_count = match.get_integer(1);
  operation.exactness = Exactness::kInput;
  return register_count <= kGeneralRowCount &&
         accept_async(operation, RegisterLimit{static_cast<uint16_t>(register_count)});
}

bool lower_memory_fence(const Match&, Operation& operation) { return accept_async(operation, MemoryFence{}); }

constexpr Rule kAsyncRules[] = {
    {"LDGSTS", "E BYPASS? LTC64B|LTC128B|LTC256B? 64|128? ZFILL? CONSTANT?", "a a p?", lower_lane_copy},

    {"SYNCS", "ARRIVE.TRANS64 RED|TMASK? OPTOUT? A1T0|A0T1|A0TR|A0TX|ART0?", "R2 a r1", lower_barrier_arrive},
    {"SYNCS", "PHASECHK.TRANS64 TRYWAIT?", "P a r1", lower_barrier_test},
    {"SYNCS", "EXCH.64", "R2 a u2", lower_barrier_exchange},
    {"ATOMS", "ARRIVE.64", "R2 a", lower_atomic_arrive},
    {"ARRIVES", "LDGSTSBAR.64 ARVCNT|TRANSCNT?", "a", lower_copy_arrive},

    {"UBLKCP", "S.G MULTICAST?", "a a u1 d?", lower_bulk_copy},
    {"UBLKCP", "G.S DST_G_BYTE_MASK?", "a a u1 d?", lower_bulk_copy},
    {"UBLKCP", "S.S", "a a u1", lower_bulk_copy},
    {"UBLKRED", "G.S|S.S ADD|MIN|MAX|AND|OR|XOR S32|U64|S64?", "a a u1 d?", lower_bulk_copy},
    {"UBLKRED", "G.S|S.S INC|DEC", "a a u1 d?", lower_bulk_copy},
    {"UBLKRED", "G.S ADD|MIN|MAX F16.RN|BF16.RN", "a a u1 d?", lower_bulk_copy},
    {"UBLKRED", "G.S ADD F32.RN|F64.RN", "a a u1 d?", lower_bulk_copy},
    {"UTMALDG", "1D|2D|3D|4D|5D IM2COL|GATHER4? MULTICAST? 2CTA?", "a a u1? d?", lower_tensor_copy},
    {"UTMASTG", "1D|2D|3D|4D|5D IM2COL|SCATTER4?", "a a d?", lower_tensor_copy},
    {"UTMAREDG", "1D|2D|3D|4D|5D IM2COL? ADD|MIN|MAX|INC|DEC|AND|OR|XOR", "a a d?", lower_tensor_copy},
    {"STAS", "64|128?", "a r", lower_remote_store},
    {"REDAS", "ADD|MIN|MAX|AND|OR|XOR S32?", "a r", lower_remote_store},
    {"REDAS", "INC|DEC", "a r", lower_remote_store},
    {"REDAS", "ADD 64", "a r", lower_remote_store},
    {"UMEMSETS", "64", "a z u1", lower_shared_fill},

    {"UGETNEXTWORKID", "SELFCAST|BROADCAST", "a a", lower_cluster_cancellation},
    {"UCGABAR_ARV UCGABAR_WAIT", "", "", lower_cluster_barrier},
    {"USETMAXREG", "DEALLOC.CTAPOOL|TRY_ALLOC.CTAPOOL", "P? l", lower_register_limit},
    {"MEMBAR", "ALL|SC? CTA|SM|GPU|VC|SYS", "", lower_memory_fence},

    // A copy completes when it is issued, and there are no caches, so waits, proxy fences and prefetches do nothing.
    {"LDGDEPBAR UTMACMDFLUSH ERRBAR CGAERRBAR", "", ""},
    {"DEPBAR", "LE", "n l n?"},
    {"DEPBAR", "", "n"},
    {"FENCE", "VIEW.ASYNC S|G|T?", ""},
    {"SYNCS", "CCTL.IV|CCTL.WB", "a"},
    {"SYNCS", "CCTL.IVALL|CCTL.WBALL", ""},
    {"CCTL CCTLL", "E? PF1|PF2|IV|WB|RML2|DML2|C.LDCU.IV.DEEP", "a"},
    {"CCTL CCTLL CCTLT UCCTL", "IVALL|WBALL", ""},
    {"UTMACCTL", "IV|PF", "a"},
    {"UTMACCTL", "IVALL", ""},
    {"UTMAPF", "L2 1D|2D|3D|4D|5D IM2COL|GATHER4?", "a a u1? d?"},
    {"UBLKPF", "L2", "a u1 d?"},
    // A launch runs after its predecessors have completed, and a block keeps all its shared memory.
    {"ACQBULK PREEXIT ACQSHMINIT", "", ""},
    {"USETSHMSZ", "", "l"},
    {"USETSHMSZ", "FLUSH", ""},
};

}  // namespace

std::span<const Rule> get_async_rules() { return kAsyncRules; }

}  // namespace cudarr::sass
