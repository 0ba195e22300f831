// Enough of the debugger API to take the recorder through each of its calls, so that each can be made to fail.
// Nothing runs: there is one warp, whose memory and registers are zero, and which faults at its third instruction.
//
// MOCK_CUDA_FAIL names the call that fails, and MOCK_DEBUGGER_ERROR may give the number of its error. With MOCK_HANG
// the warp never faults, and MOCK_FAULT is another address to fault at. MOCK_MAJOR is the version of CUDA that the
// driver claims.
#include <cudadebugger.h>
#include <unistd.h>

#include <cstring>
#include <deque>
#include <filesystem>
#include <fstream>
#include <set>

#include "debugged.h"

namespace {

constexpr CUDBGResult kOk = CUDBG_SUCCESS;
constexpr uint64_t kInstruction = 16;

uint64_t context, module, pc, breakpoint;
std::deque<CUDBGEvent> events;

using mock::get_environment_integer;

uint64_t get_fault_pc() {
  return get_environment_integer("MOCK_FAULT", mock::get_entry_address() + (2 * kInstruction));
}

CUDBGResult record_call(const char* name) {
  static std::set<std::string> seen;
  if (seen.insert(name).second) std::ofstream(mock::get_file_path("calls"), std::ios::app) << name << '\n';
  const char* failing = std::getenv("MOCK_CUDA_FAIL");
  if (failing == nullptr || std::strcmp(failing, name) != 0) return kOk;
  return static_cast<CUDBGResult>(get_environment_integer("MOCK_DEBUGGER_ERROR", CUDBG_ERROR_INTERNAL));
}

bool has_faulted() { return pc > get_fault_pc(); }

void resume_warp() {
  const bool hangs = std::getenv("MOCK_HANG") != nullptr;
  pc = breakpoint != 0 ? breakpoint : hangs ? get_fault_pc() : get_fault_pc() + kInstruction;
  if (!hangs) events.push_back({.kind = CUDBG_EVENT_ALL_DEVICES_SUSPENDED});
}

void poll_program() {
  if (module == 0 && std::ifstream(mock::get_file_path("loaded")) >> context >> module) {
    auto& created = events.emplace_back(CUDBG_EVENT_CTX_CREATE).cases.contextCreate;
    created.dev = 0;
    created.context = context;
    auto& loaded = events.emplace_back(CUDBG_EVENT_ELF_IMAGE_LOADED).cases.elfImageLoaded;
    loaded.dev = 0;
    loaded.module = module;
    loaded.size = std::filesystem::file_size(std::getenv("MOCK_IMAGE"));
  }
  if (pc == 0 && access(mock::get_file_path("launched").c_str(), F_OK) == 0) resume_warp();
}

CUDBGWarpState make_warp_state() {
  CUDBGWarpState state{
      .gridId = 1, .errorPC = get_fault_pc(), .validLanes = ~0U, .activeLanes = ~0U, .errorPCValid = has_faulted()};
  for (uint32_t lane = 0; lane < 32; ++lane)
    state.lane[lane] = {pc, {lane, 0, 0}, has_faulted() ? CUDBG_EXCEPTION_WARP_MMU_FAULT : CUDBG_EXCEPTION_NONE};
  return state;
}

// The function `name`, whose body runs unless it is to fail.
#define DEFINE_API(name, parameters, ...)                                         \
  api.name = [] parameters -> CUDBGResult {                                       \
    if (const CUDBGResult error = record_call(#name); error != kOk) return error; \
    __VA_ARGS__;                                                                  \
    return kOk;                                                                   \
  }

using U = uint32_t;
using Wide = uint64_t;

void add_session(CUDBGAPI_st& api) {
  DEFINE_API(getSupportedDebuggerCapabilities, (CUDBGCapabilityFlags * flags),
             *flags = CUDBG_DEBUGGER_CAPABILITY_SUSPEND_EVENTS);
  DEFINE_API(initialize, (), std::ofstream(mock::get_file_path("debugger")) << getpid());
  DEFINE_API(finalize, ());
  DEFINE_API(setNotifyNewEventCallback, (CUDBGNotifyNewEventCallback, void*));  // The recorder also polls.
  DEFINE_API(setKernelLaunchNotificationMode, (CUDBGKernelLaunchNotifyMode));
  DEFINE_API(getNextEvent, (CUDBGEventQueueType queue, CUDBGEvent * event), {
    if (queue == CUDBG_EVENT_QUEUE_TYPE_ASYNC) poll_program();
    if (queue == CUDBG_EVENT_QUEUE_TYPE_ASYNC || events.empty()) return CUDBG_ERROR_NO_EVENT_AVAILABLE;
    *event = events.front();
    events.pop_front();
  });
  DEFINE_API(acknowledgeSyncEvents, (), std::ofstream(mock::get_file_path("acknowledged")).flush());
  DEFINE_API(getDeviceName, (U, char* name, U size), std::strncpy(name, "mock", size));
  DEFINE_API(getSmType, (U, char* name, U size), std::strncpy(name, "sm_90", size));
  DEFINE_API(getNumSMs, (U, U * count), *count = 1);
  DEFINE_API(getNumUniformRegisters, (U, U * count), *count = 63);
  DEFINE_API(getElfImageByHandle, (U, Wide, CUDBGElfImageType, void* image, Wide size),
             std::ifstream(std::getenv("MOCK_IMAGE")).read(static_cast<char*>(image), size));
}

void add_control(CUDBGAPI_st& api) {
  DEFINE_API(suspendDevice, (U));
  DEFINE_API(resumeDevice, (U), if (pc != 0) resume_warp());
  DEFINE_API(setBreakpoint, (U, Wide address), breakpoint = address);
  DEFINE_API(unsetBreakpoint, (U, Wide), breakpoint = 0);
  DEFINE_API(singleStepWarp, (U, U, U, U, U, U, Wide*), pc += kInstruction);
}

void add_reads(CUDBGAPI_st& api) {
  DEFINE_API(readDeviceExceptionState, (U, Wide * sms, U), sms[0] = has_faulted());
  DEFINE_API(readSmException, (U, U, CUDBGException_t * exception, Wide*, bool*),
             *exception = CUDBG_EXCEPTION_WARP_MMU_FAULT);
  DEFINE_API(readValidWarps, (U, U, Wide * warps), *warps = pc != 0);
  DEFINE_API(readBrokenWarps, (U, U, Wide * warps), *warps = pc != 0 && pc == breakpoint);
  DEFINE_API(readWarpState, (U, U, U, CUDBGWarpState * state), *state = make_warp_state());
  DEFINE_API(readWarpResources, (U, U, U, CUDBGWarpResources * resources), *resources = {1024, 32});
  DEFINE_API(getGridInfo, (U, Wide, CUDBGGridInfo * grid), {
    grid->context = context;
    grid->module = module;
    grid->functionEntry = mock::get_entry_address();
    grid->gridDim = {2, 3, 4};
    grid->blockDim = {32, 1, 1};
  });
  DEFINE_API(getConstBankAddress, (U, Wide, U, Wide * address, U * size), *address = 1 << 20, *size = 1024);
  DEFINE_API(readRegisterRange, (U, U, U, U, U, U count, U * words), std::fill_n(words, count, 0));
  DEFINE_API(readPredicates, (U, U, U, U, U count, U * words), std::fill_n(words, count, 0));
  DEFINE_API(readUniformRegisterRange, (U, U, U, U, U count, U * words), std::fill_n(words, count, 0));
  DEFINE_API(readUniformPredicates, (U, U, U, U count, U * words), std::fill_n(words, count, 0));
  DEFINE_API(readGlobalMemory, (Wide, void* bytes, U size), std::memset(bytes, 0, size));
  DEFINE_API(readSharedMemory, (U, U, U, Wide, void* bytes, U size), std::memset(bytes, 0, size));
  DEFINE_API(readLocalMemory, (U, U, U, U, Wide, void* bytes, U size), std::memset(bytes, 0, size));
  DEFINE_API(readCodeMemory, (U, Wide, void*, U));  // The buffer holds the image's instruction already.
}

}  // namespace

extern "C" CUDBGResult cudbgGetAPIVersion(uint32_t* major, uint32_t* minor, uint32_t* revision) {
  *major = get_environment_integer("MOCK_MAJOR", CUDBG_API_VERSION_MAJOR);
  *minor = 0;
  *revision = CUDBG_API_VERSION_REVISION;
  return record_call(__func__);
}

extern "C" CUDBGResult cudbgGetAPI(uint32_t, uint32_t, uint32_t, CUDBGAPI* table) {
  static CUDBGAPI_st api;
  add_session(api);
  add_control(api);
  add_reads(api);
  *table = &api;
  return record_call(__func__);
}
