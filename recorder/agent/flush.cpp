#include "recorder/agent/flush.h"

#include <pthread.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>

#include "recorder/agent/loader.h"
#include "recorder/agent/timer.h"
#include "recorder/protocol/channel.h"
#include "recorder/protocol/protocol.h"

namespace cudarr::agent {
namespace {

// The program's own C++ library, not the agent's copy of it.
void flush_cpp_streams() {
  auto* flush = find_global<void*(void*)>("_ZNSo5flushEv");  // std::ostream::flush()
  for (const char* name : {"_ZSt4cout", "_ZSt4clog"}) {
    auto* stream = find_global<void*>(name);
    // Its first word, the vtable pointer, is null if nothing has constructed it.
    if (flush != nullptr && stream != nullptr && *stream != nullptr) flush(static_cast<void*>(stream));
  }
}

void* flush_python(void* /*unused*/) {
  auto* is_running = find_global<int()>("Py_IsInitialized");
  auto* lock = find_global<int()>("PyGILState_Ensure");
  auto* unlock = find_global<void(int)>("PyGILState_Release");
  auto* get_sys_object = find_global<void*(const char*)>("PySys_GetObject");
  auto* call_method = find_global<void*(void*, const char*, const char*, ...)>("PyObject_CallMethod");
  auto* release = find_global<void(void*)>("Py_DecRef");
  auto* clear_error = find_global<void()>("PyErr_Clear");
  if (!is_running || !lock || !unlock || !get_sys_object || !call_method || !release || !clear_error) return nullptr;
  if (is_running() == 0) return nullptr;
  const int state = lock();
  for (const char* name : {"stdout", "stderr"}) {
    if (void* stream = get_sys_object(name)) release(call_method(stream, "flush", nullptr));
    clear_error();
  }
  unlock(state);
  return nullptr;
}

// The GIL, or the lock of a C stream that is being read, may be held forever. Neither blocks the other flush.
void flush_all_streams() {
  std::fflush(stdout);
  std::fflush(stderr);
  flush_cpp_streams();
  pthread_t python{};
  const bool started = pthread_create(&python, nullptr, flush_python, nullptr) == 0;
  std::fflush(nullptr);
  if (started) pthread_join(python, nullptr);
}

void* serve_flush_requests(void* data) {
  const auto& socket = *static_cast<const Descriptor*>(data);
  while (const auto request = receive_message<protocol::Flush>(socket)) {
    flush_timer();
    flush_all_streams();
    send_message(socket, *request);
  }
  kill(getpid(), SIGKILL);
  return nullptr;
}

}  // namespace

void start_flush_thread(const Descriptor& socket) {
  sigset_t all;
  sigfillset(&all);
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setsigmask_np(&attributes, &all);
  pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
  pthread_t thread{};
  pthread_create(&thread, &attributes, serve_flush_requests, const_cast<Descriptor*>(&socket));
  pthread_attr_destroy(&attributes);
}

}  // namespace cudarr::agent
