#include "recorder/agent/sticky_error.h"

#include <cstdlib>
#include <mutex>
#include <set>

#include "recorder/agent/driver.h"
#include "recorder/agent/session.h"
#include "recorder/protocol/sticky_errors.h"

namespace cudarr::agent {
namespace {

struct PolledContexts {
  std::mutex mutex;
  std::set<CUcontext> contexts;
};

// Never destroyed, since the runtime releases contexts after static objects have been.
PolledContexts& get_polled_contexts() {
  static auto* const polled = new PolledContexts;
  return *polled;
}

void poll_all_contexts() {
  if (!Session::is_active()) return;  // A forked child inherits the exit handler, but cannot use the driver.
  auto& [mutex, contexts] = get_polled_contexts();
  const std::scoped_lock lock(mutex);
  for (CUcontext context : contexts) poll_context(context);
}

}  // namespace

void log_sticky_error(CUresult result, const char* function) {
  static constinit std::atomic<bool> logged;
  if (find_sticky_error_type(result) == nullptr || !Session::is_active() || logged.exchange(true)) return;
  protocol::StickyError error{.code = result};
  std::string_view(function).copy(error.function.data(), error.function.size());
  try {
    Session::get().log.write(error);
  } catch (const std::exception&) {  // Out of memory. The next call that fails tries again.
    logged = false;
  }
}

void add_polled_context(CUcontext context) {
  // Registered after cuInit has registered the driver's own exit handler, so as to run before that one.
  [[maybe_unused]] static const int registered = std::atexit(poll_all_contexts);
  auto& [mutex, contexts] = get_polled_contexts();
  const std::scoped_lock lock(mutex);
  contexts.insert(context);
}

void remove_polled_context(CUcontext context) {
  auto& [mutex, contexts] = get_polled_contexts();
  const std::scoped_lock lock(mutex);
  contexts.erase(context);
}

void poll_context(CUcontext context) {
  // A query of the legacy stream would invalidate a capture.
  if (context == nullptr || active_capture_count != 0 || get_mode() != Mode::kRecord) return;
  const ScopedAgentContext scope(context);
  get_driver().cuStreamQuery(CU_STREAM_LEGACY);  // DriverFunction logs the result.
}

}  // namespace cudarr::agent
