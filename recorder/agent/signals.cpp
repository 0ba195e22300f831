#include "recorder/agent/signals.h"

#include <poll.h>
#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>

// The C library's own sigaction. dlsym could find it too, but may not be called from a signal handler.
extern "C" int __sigaction(int, const struct sigaction*, struct sigaction*);  // NOLINT(bugprone-reserved-identifier)

namespace cudarr::agent {
namespace {

using SignalAction = struct sigaction;
using SignalHandler = void (*)(int, siginfo_t*, void*);

constexpr int kSnapshotTimeoutMs = 60'000;

constinit protocol::Ring* snapshot_ring = nullptr;
// A child of vfork() shares this memory but has its own dispositions, so the process is compared on every use.
constinit std::atomic<pid_t> delaying_process = 0;
// The program's handlers, for the signals whose actual handler is deliver_after_snapshot. Null is SIG_DFL.
constinit std::array<std::atomic<SignalHandler>, NSIG> program_handlers{};

bool is_delayed(int number) { return protocol::is_interrupt(number) && delaying_process == getpid(); }

void wait_for_snapshot() {
  const uint32_t request = ++snapshot_ring->snapshots_requested;
  for (int elapsed_ms = 0; snapshot_ring->snapshots_taken < request && elapsed_ms < kSnapshotTimeoutMs; ++elapsed_ms)
    poll(nullptr, 0, 1);
}

// It is installed with the program's flags and mask. A handler of one parameter ignores the other two.
void deliver_after_snapshot(int number, siginfo_t* info, void* context) {
  const SignalHandler handler = program_handlers[number];
  const int saved_errno = errno;
  if (is_delayed(number)) wait_for_snapshot();
  errno = saved_errno;
  if (handler != nullptr) return handler(number, info, context);
  const SignalAction default_action{};
  __sigaction(number, &default_action, nullptr);
  raise(number);
}

int change_action(int number, const SignalAction* action, SignalAction* previous) {
  if (!protocol::is_interrupt(number)) return __sigaction(number, action, previous);
  const SignalHandler previous_handler = program_handlers[number];
  SignalAction wrapped{};
  if (action != nullptr && is_delayed(number) && action->sa_handler != SIG_IGN &&
      action->sa_sigaction != deliver_after_snapshot) {
    program_handlers[number] = action->sa_sigaction;
    wrapped = *action;
    wrapped.sa_sigaction = deliver_after_snapshot;
    action = &wrapped;
  }
  const int status = __sigaction(number, action, previous);
  if (status == 0 && previous != nullptr && previous->sa_sigaction == deliver_after_snapshot)
    previous->sa_sigaction = previous_handler;
  return status;
}

// Wraps the current handlers in the recorded process, and unwraps them in any other.
void reinstall_actions() {
  for (const int number : {SIGINT, SIGTERM})
    if (SignalAction action{}; change_action(number, nullptr, &action) == 0) change_action(number, &action, nullptr);
}

}  // namespace

void delay_interrupts(protocol::Ring& ring) {
  snapshot_ring = &ring;
  delaying_process = getpid();
  reinstall_actions();
  pthread_atfork(nullptr, nullptr, reinstall_actions);
}

}  // namespace cudarr::agent

extern "C" [[gnu::visibility("default")]] int sigaction(int number, const struct sigaction* action,
                                                        struct sigaction* previous) noexcept {
  return cudarr::agent::change_action(number, action, previous);
}

// The C library's signal() does not go through the function above.
extern "C" [[gnu::visibility("default")]] sighandler_t signal(int number, sighandler_t handler) noexcept {
  using namespace cudarr::agent;
  if (!is_delayed(number) || handler == SIG_ERR) return ssignal(number, handler);
  SignalAction action{}, previous{};
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART;
  sigaddset(&action.sa_mask, number);
  return change_action(number, &action, &previous) == 0 ? previous.sa_handler : SIG_ERR;
}
