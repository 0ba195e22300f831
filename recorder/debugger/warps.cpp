#include "recorder/debugger/warps.h"

#include <algorithm>

namespace cudarr {
namespace {

constexpr uint32_t kPredicateCount = 7, kMaxRegisters = 255;

ExceptionCode to_exception_code(CUDBGException_t exception) { return static_cast<ExceptionCode>(exception); }

Dim3 to_dim3(CuDim3 size) { return {size.x, size.y, size.z}; }

Result<WarpState> read_state(const DebuggerApi& api, WarpSlot slot, uint64_t broken) {
  CUDBGWarpState raw{};
  CUDARR_CHECK(CUDARR_CALL(api, readWarpState, slot.device, slot.sm, slot.warp, &raw));
  WarpState state{.slot = slot, .grid = raw.gridId, .block = to_dim3(raw.blockIdx), .valid = {raw.validLanes}};
  state.active = state.valid & LaneMask{raw.activeLanes};
  state.in_driver = state.valid & LaneMask{raw.inSyscallLanes};
  state.broken = (broken >> slot.warp & 1) != 0;
  if (raw.errorPCValid != 0) state.error_pc = DeviceAddress(raw.errorPC);
  if (!state.valid.empty()) state.thread = to_dim3(raw.lane[state.valid.lowest()].threadIdx);
  for (const unsigned lane : state.valid) {
    state.pc[lane] = DeviceAddress(raw.lane[lane].virtualPC);
    if (raw.lane[lane].exception == CUDBG_EXCEPTION_NONE) continue;
    state.exception = to_exception_code(raw.lane[lane].exception);
    state.exception_lanes |= LaneMask::only(lane);
  }
  return state;
}

LaneValues broadcast_to_lanes(uint32_t value) {
  LaneValues values{.known = LaneMask::all()};
  values.lanes.fill(value);
  return values;
}

// The driver may have no uniform registers to give, for this GPU or for this warp.
bool is_unavailable(CUDBGResult status) {
  return status == CUDBG_ERROR_MISSING_DATA || status == CUDBG_ERROR_INVALID_DEVICE;
}

// Reads `count` registers of one kind from `first` on. Uniform ones may be unknown.
Result<std::vector<LaneValues>> read_range(const DebuggerApi& api, WarpSlot slot, Register first, uint32_t count,
                                           LaneMask lanes) {
  std::vector<LaneValues> result(count);
  const bool predicates = is_predicate(first);
  std::vector<uint32_t> words(predicates ? kPredicateCount : count);
  const uint32_t* requested_words = words.data() + (predicates ? first.number : 0);
  const auto [device, sm, warp] = slot;
  if (is_uniform(first)) {
    const CUDBGResult status =
        predicates
            ? api.invoke(&CUDBGAPI_st::readUniformPredicates, device, sm, warp, kPredicateCount, words.data())
            : api.invoke(&CUDBGAPI_st::readUniformRegisterRange, device, sm, warp, first.number, count, words.data());
    if (is_unavailable(status)) return result;
    CUDARR_CHECK(DebuggerApi::check(predicates ? "readUniformPredicates" : "readUniformRegisterRange", status));
    std::transform(requested_words, requested_words + count, result.begin(), broadcast_to_lanes);
    return result;
  }
  for (const unsigned lane : lanes) {
    CUDARR_CHECK(predicates
                     ? CUDARR_CALL(api, readPredicates, device, sm, warp, lane, kPredicateCount, words.data())
                     : CUDARR_CALL(api, readRegisterRange, device, sm, warp, lane, first.number, count, words.data()));
    for (uint32_t i = 0; i < count; ++i) {
      result[i].known = lanes;
      result[i].lanes[lane] = requested_words[i];
    }
  }
  return result;
}

}  // namespace

Result<uint32_t> count_sms(const DebuggerApi& api, uint32_t device) {
  uint32_t count = 0;
  CUDARR_CHECK(CUDARR_CALL(api, getNumSMs, device, &count));
  return count;
}

Result<std::vector<SmException>> read_exceptions(const DebuggerApi& api, uint32_t device) {
  std::array<uint64_t, CUDBG_MAX_SMS / 64> mask{};
  CUDARR_CHECK(CUDARR_CALL(api, readDeviceExceptionState, device, mask.data(), mask.size()));
  std::vector<SmException> exceptions;
  for (uint32_t sm = 0; sm < CUDBG_MAX_SMS; ++sm) {
    if ((mask[sm / 64] >> sm % 64 & 1) == 0) continue;
    CUDBGException_t exception = CUDBG_EXCEPTION_NONE;
    uint64_t pc = 0;
    bool has_pc = false;
    CUDARR_CHECK(CUDARR_CALL(api, readSmException, device, sm, &exception, &pc, &has_pc));
    SmException found{{device, sm}, to_exception_code(exception)};
    if (has_pc) found.error_pc = DeviceAddress(pc);
    exceptions.push_back(found);
  }
  return exceptions;
}

Result<std::vector<uint32_t>> find_sms_with_broken_warps(const DebuggerApi& api, uint32_t device) {
  CUDARR_TRY(count, count_sms(api, device));
  std::vector<uint32_t> sms;
  for (uint32_t sm = 0; sm < count; ++sm) {
    uint64_t broken = 0;
    CUDARR_CHECK(CUDARR_CALL(api, readBrokenWarps, device, sm, &broken));
    if (broken != 0) sms.push_back(sm);
  }
  return sms;
}

Result<std::vector<WarpState>> read_warps(const DebuggerApi& api, uint32_t device, uint32_t sm) {
  uint64_t valid = 0, broken = 0;
  CUDARR_CHECK(CUDARR_CALL(api, readValidWarps, device, sm, &valid));
  CUDARR_CHECK(CUDARR_CALL(api, readBrokenWarps, device, sm, &broken));
  std::vector<WarpState> warps;
  for (; valid != 0; valid &= valid - 1) {
    CUDARR_TRY(state, read_state(api, {device, sm, static_cast<uint32_t>(std::countr_zero(valid))}, broken));
    if (!state.valid.empty()) warps.push_back(state);
  }
  return warps;
}

Result<std::optional<WarpState>> read_warp(const DebuggerApi& api, WarpSlot slot) {
  uint64_t valid = 0;
  CUDARR_CHECK(CUDARR_CALL(api, readValidWarps, slot.device, slot.sm, &valid));
  if ((valid >> slot.warp & 1) == 0) return std::nullopt;
  CUDARR_TRY(state, read_state(api, slot, 0));
  return state.valid.empty() ? std::nullopt : std::optional(state);
}

Result<GridInfo> read_grid(const DebuggerApi& api, uint32_t device, uint64_t id) {
  CUDBGGridInfo info{};
  CUDARR_CHECK(CUDARR_CALL(api, getGridInfo, device, id, &info));
  GridInfo grid{device,
                id,
                info.context,
                info.module,
                DeviceAddress(info.functionEntry),
                to_dim3(info.gridDim),
                to_dim3(info.blockDim)};
  if (to_dim3(info.clusterDim).volume() != 0) grid.cluster_size = to_dim3(info.clusterDim);
  if (grid.size.volume() == 0 || grid.block_size.volume() == 0)
    return fail("the driver gave no size for a running grid");
  return grid;
}

Result<LaneValues> read_register(const DebuggerApi& api, WarpSlot slot, Register reg, LaneMask lanes) {
  CUDARR_TRY(values, read_range(api, slot, reg, 1, lanes));
  return values.front();
}

Result<Registers> read_registers(const DebuggerApi& api, const WarpState& warp) {
  const WarpSlot slot = warp.slot;
  CUDBGWarpResources resources{};
  uint32_t uniforms = 0;
  CUDARR_CHECK(CUDARR_CALL(api, readWarpResources, slot.device, slot.sm, slot.warp, &resources));
  if (const auto status = api.invoke(&CUDBGAPI_st::getNumUniformRegisters, slot.device, &uniforms);
      !is_unavailable(status))
    CUDARR_CHECK(DebuggerApi::check("getNumUniformRegisters", status));
  const std::pair<RegisterKind, uint32_t> kinds[] = {
      {RegisterKind::kGeneral, std::min(uint32_t{resources.numRegisters}, kMaxRegisters)},
      {RegisterKind::kPredicate, kPredicateCount},
      {RegisterKind::kUniform,
       std::min(uniforms - (uniforms % 2 == 0 && uniforms > 0), kMaxRegisters)},  // Excludes URZ.
      {RegisterKind::kUniformPredicate, uniforms > 0 ? kPredicateCount : 0},
  };
  Registers registers;
  for (const auto& [kind, count] : kinds) {
    if (count == 0) continue;
    CUDARR_TRY(values, read_range(api, slot, {kind}, count, warp.valid));
    for (uint32_t i = 0; i < count; ++i) registers.set(Register{kind} + i, values[i].known, values[i]);
  }
  return registers;
}

Result<Bytes> read_global(const DebuggerApi& api, DeviceAddress address, size_t size) {
  Bytes bytes(size);
  CUDARR_CHECK(CUDARR_CALL(api, readGlobalMemory, address.value, bytes.data(), size));
  return bytes;
}

Result<Bytes> read_constant_bank(const DebuggerApi& api, uint32_t device, uint64_t grid, unsigned bank) {
  uint64_t address = 0;
  uint32_t size = 0;
  CUDARR_CHECK(CUDARR_CALL(api, getConstBankAddress, device, grid, bank, &address, &size));
  return read_global(api, DeviceAddress(address), size);
}

}  // namespace cudarr
