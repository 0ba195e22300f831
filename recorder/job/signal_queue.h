// The signals that a user, `timeout` or a job scheduler sends to cudarr and means for the program.
#pragma once

#include <sys/signalfd.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <vector>

#include "common/system.h"

namespace cudarr {

inline constexpr std::array kForwardedSignals = {SIGHUP, SIGINT, SIGQUIT, SIGUSR1, SIGUSR2, SIGTERM};

// Tells a recorder to stop its process, because the job ends.
inline int get_stop_signal() { return SIGRTMIN; }

// Blocks those signals and queues them. Construct it before any thread. A forked child inherits it, and then reads its
// own signals.
class SignalQueue {
 public:
  SignalQueue() {
    sigset_t signals;
    sigemptyset(&signals);
    for (const int number : kForwardedSignals) sigaddset(&signals, number);
    sigaddset(&signals, get_stop_signal());
    pthread_sigmask(SIG_BLOCK, &signals, &previous_mask_);
    descriptor_ = Descriptor(signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK));
  }
  SignalQueue(const SignalQueue&) = delete;
  ~SignalQueue() {
    take_signals();
    pthread_sigmask(SIG_SETMASK, &previous_mask_, nullptr);
  }

  int descriptor() const { return descriptor_.get(); }

  // Those that arrived since the last call.
  std::vector<int> take_signals() const {
    std::vector<int> numbers;
    for (signalfd_siginfo info{}; read(descriptor(), &info, sizeof info) > 0;) numbers.push_back(info.ssi_signo);
    return numbers;
  }

 private:
  sigset_t previous_mask_{};
  Descriptor descriptor_;
};

}  // namespace cudarr
