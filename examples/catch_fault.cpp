// A complete client of the CUDA debugger API: runs a program, catches its first fault on the GPU, and reads registers.
// docs/debugger-api.md explains each step.
//
// This file is built twice: as the debugger, and as a library that the debugger preloads into the program.
//   g++ -std=c++23 -I DIR_OF_cudadebugger.h catch_fault.cpp -o catch_fault
//   g++ -std=c++23 -I DIR_OF_cudadebugger.h catch_fault.cpp -o catch_fault.so -shared -fPIC
//   ./catch_fault PROGRAM [ARG...]
#include <cudadebugger.h>
#include <dlfcn.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <chrono>
#include <cinttypes>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <semaphore>
#include <set>
#include <string>

#define CHECK(call) check(#call, call)

namespace {

// The API version of CUDA 13.0. A driver supports older revisions too.
constexpr uint32_t kMajor = 13, kMinor = 0, kRevision = 163;

std::counting_semaphore<> events_waiting(0);

[[noreturn]] void die(const char* subject, const char* reason) {
  fprintf(stderr, "catch_fault: %s: %s\n", subject, reason);
  _exit(2);
}

void check(const char* call, CUDBGResult result) {
  if (result != CUDBG_SUCCESS) die(call, cudbgGetErrorString(result));
}

template <class T>
T& get_driver_symbol(const char* name) {
  static void* driver = dlopen("libcuda.so.1", RTLD_NOW);
  void* symbol = driver != nullptr ? dlsym(driver, name) : nullptr;
  if (symbol == nullptr) die(name, "there is no libcuda.so.1 that has it");
  return *reinterpret_cast<T*>(symbol);
}

// The two processes find each other through these variables of their drivers.
void set_debugger_client(pid_t debugger) {
  get_driver_symbol<uint32_t>("cudbgApiClientPid") = debugger;
  get_driver_symbol<uint32_t>("cudbgApiClientRevision") = kRevision;
  get_driver_symbol<uint32_t>("cudbgSessionId") = 0;
}

// Runs in the program, which must not have started CUDA yet.
[[gnu::constructor]] void enable_debugging() {
  const char* debugger = getenv("CATCH_FAULT_DEBUGGER");
  if (debugger == nullptr) return;
  set_debugger_client(std::stoi(debugger));
  get_driver_symbol<uint32_t>("cudbgDebuggerCapabilities") = CUDBG_DEBUGGER_CAPABILITY_SUSPEND_EVENTS;
  get_driver_symbol<uint32_t>("cudbgIpcFlag") = 1;
}

pid_t start_program(char** command) {
  const std::string library = std::filesystem::canonical("/proc/self/exe").string() + ".so";
  const pid_t program = fork();
  if (program > 0) return program;
  setenv("LD_PRELOAD", library.c_str(), 1);
  setenv("CATCH_FAULT_DEBUGGER", std::to_string(getppid()).c_str(), 1);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (program == 0) execvp(command[0], command);
  die(command[0], "cannot run it");
}

// Returns whether the GPUs have stopped. The program waits until its synchronous events are acknowledged.
bool handle_events(CUDBGAPI api, std::set<uint32_t>& devices) {
  bool stopped = false, needs_acknowledgement = false;
  for (const auto queue : {CUDBG_EVENT_QUEUE_TYPE_SYNC, CUDBG_EVENT_QUEUE_TYPE_ASYNC}) {
    for (CUDBGEvent event{}; api->getNextEvent(queue, &event) == CUDBG_SUCCESS && event.kind != CUDBG_EVENT_INVALID;) {
      needs_acknowledgement |= queue == CUDBG_EVENT_QUEUE_TYPE_SYNC;
      stopped |= event.kind == CUDBG_EVENT_ALL_DEVICES_SUSPENDED;
      if (event.kind == CUDBG_EVENT_CTX_CREATE) devices.insert(uint32_t{event.cases.contextCreate.dev});
      if (event.kind == CUDBG_EVENT_INTERNAL_ERROR) check("the driver", event.cases.internalError.errorType);
    }
  }
  if (needs_acknowledgement) CHECK(api->acknowledgeSyncEvents());
  return stopped;
}

bool print_faulted_warp(CUDBGAPI api, uint32_t device) {
  uint32_t sms = 0;
  CHECK(api->getNumSMs(device, &sms));
  for (uint32_t sm = 0; sm < sms; ++sm) {
    uint64_t warps = 0;
    CHECK(api->readValidWarps(device, sm, &warps));
    for (; warps != 0; warps &= warps - 1) {
      const uint32_t warp = std::countr_zero(warps);
      CUDBGWarpState state{};
      CHECK(api->readWarpState(device, sm, warp, &state));
      if (state.validLanes == 0) continue;
      const uint32_t lane = std::countr_zero(state.activeLanes != 0 ? state.activeLanes : state.validLanes);
      if (state.errorPCValid == 0 && state.lane[lane].exception == CUDBG_EXCEPTION_NONE) continue;
      printf("exception %u in the warp of block %u, thread %u\n", state.lane[lane].exception, state.blockIdx.x,
             state.lane[lane].threadIdx.x);
      if (state.errorPCValid != 0) printf("raised by the instruction at %#" PRIx64 "\n", state.errorPC);
      for (uint32_t number = 0, value = 0; number < 6; ++number) {
        CHECK(api->readRegister(device, sm, warp, lane, number, &value));
        printf("R%u = %#x\n", number, value);
      }
      return true;
    }
  }
  return false;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 2) die("usage", "catch_fault PROGRAM [ARG...]");
  set_debugger_client(getpid());
  CUDBGAPI api = nullptr;
  CHECK(get_driver_symbol<decltype(cudbgGetAPI)>("cudbgGetAPI")(kMajor, kMinor, kRevision, &api));
  CHECK(api->initialize());
  // The driver calls this on a thread of its own, so it only wakes the main one.
  CHECK(api->setNotifyNewEventCallback([](CUDBGEventCallbackData*) { events_waiting.release(); }, nullptr));

  const pid_t program = start_program(argv + 1);
  std::set<uint32_t> devices;
  int status = 0;
  while (waitpid(program, &status, WNOHANG) == 0) {
    if (!events_waiting.try_acquire_for(std::chrono::milliseconds(10)) || !handle_events(api, devices)) continue;
    if (std::ranges::none_of(devices, [&](uint32_t device) { return print_faulted_warp(api, device); }))
      puts("the GPU stopped at a trap, or for a warp that has exited since");
    // Resuming would swallow the fault, and the program would continue as if its kernel had succeeded.
    kill(program, SIGKILL);
    waitpid(program, &status, 0);
    break;
  }
  api->finalize();
  return WIFEXITED(status) ? WEXITSTATUS(status) : 1;
}
