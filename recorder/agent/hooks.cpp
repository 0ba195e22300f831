// A program reaches the driver in three ways, and each leads to the same hooks: by linking with it, which finds the
// symbols that the agent exports first; through dlsym; and through cuGetProcAddress, as the runtime does.
#include <algorithm>
#include <atomic>
#include <cctype>
#include <exception>
#include <mutex>
#include <string_view>

#include "recorder/agent/handlers.h"
#include "recorder/agent/library_hooks.h"
#include "recorder/agent/loader.h"
#include "recorder/agent/session.h"
#include "recorder/agent/sticky_error.h"
#include "recorder/agent/unknown_calls.h"

namespace cudarr::agent {
namespace {

constexpr int kNewestKnownVersion = 13000;  // Up to this version, the table has every version of its functions.

struct Hook {
  const char* symbol;     // "cuMemcpyHtoD_v2_ptds"
  std::string_view name;  // "cuMemcpyHtoD"
  int version;
  bool per_thread;
  int stream_argument;
  void (*handler)(Call&);
  bool needs_session;
  WordFunction* exported;
  WordFunction* looked_up;
  // The targets of `exported` and `looked_up`. They differ if another preloaded library follows the agent.
  std::atomic<void*> next, found;
};

// The thread's hook nesting depth. The calls that the driver and its debugger make from within are not the program's.
constinit thread_local int hook_depth = 0;

CUresult dispatch(const Hook& hook, void* target, const Words& words) {
  if (target == nullptr) return CUDA_ERROR_SHARED_OBJECT_SYMBOL_NOT_FOUND;
  Call call(target, words, hook.stream_argument, hook.per_thread);
  if (++hook_depth == 1 && (!hook.needs_session || Session::is_active())) {
    try {
      hook.handler(call);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): out of memory, and the program continues.
    }
  }
  if (!call.forward()) log_sticky_error(call.result(), hook.symbol);
  --hook_depth;
  return call.result();
}

void* next_definition(Hook& hook) {
  if (hook.next == nullptr) {
    // A library that was opened with RTLD_LOCAL binds to the agent, but its driver is not among the global ones.
    void* next = find_symbol(RTLD_NEXT, hook.symbol);
    hook.next = next != nullptr ? next : find_in_driver(hook.symbol);
  }
  return hook.next;
}

void initialize(Call&) { Session::begin(); }
void get_address(Call& call, const char* name, void** function, int version, uint64_t flags);

template <auto kHandler>
constexpr bool kNeedsSession = true;
template <>
constexpr bool kNeedsSession<initialize> = false;
template <>
constexpr bool kNeedsSession<get_address> = false;

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses, readability-duplicate-include)
#define PARAMETERS \
  Word a, Word b, Word c, Word d, Word e, Word f, Word g, Word h, Word i, Word j, Word k, Word l, Word m, Word n
#define WORDS {a, b, c, d, e, f, g, h, i, j, k, l, m, n}

#define HOOK(name, suffix, version, stream, handler) ROW(name, name##suffix, version, false, stream, handler)
#define SYNC_HOOKS(name, suffix, version, handler) \
  HOOK(name, suffix, version, kNoStream, handler) ROW(name, name##suffix##_ptds, version, true, kNoStream, handler)
#define STREAM_HOOKS(name, suffix, version, stream, handler) \
  HOOK(name, suffix, version, stream, handler) ROW(name, name##suffix##_ptsz, version, true, stream, handler)

#define ROW(name, symbol, version, per_thread, stream, handler)                                                     \
  [[gnu::visibility("default")]] CUresult exported_##symbol(PARAMETERS) asm("cu" #symbol);                          \
  static CUresult looked_up_##symbol(PARAMETERS);                                                                   \
  static constinit Hook hook_##symbol{"cu" #symbol,                                                                 \
                                      "cu" #name,                                                                   \
                                      version,                                                                      \
                                      per_thread,                                                                   \
                                      stream,                                                                       \
                                      [](Call& call) { invoke_handler(handler, call); },                            \
                                      kNeedsSession<handler>,                                                       \
                                      exported_##symbol,                                                            \
                                      looked_up_##symbol};                                                          \
  CUresult exported_##symbol(PARAMETERS) { return dispatch(hook_##symbol, next_definition(hook_##symbol), WORDS); } \
  static CUresult looked_up_##symbol(PARAMETERS) { return dispatch(hook_##symbol, hook_##symbol.found, WORDS); }
#include "recorder/agent/hook_table.h"
#undef ROW

#define ROW(name, symbol, version, per_thread, stream, handler) &hook_##symbol,
static constexpr std::array kHooks{
#include "recorder/agent/hook_table.h"
};
// NOLINTEND(bugprone-macro-parentheses, readability-duplicate-include)

namespace {

Hook* find_hook_by_symbol(std::string_view symbol) {
  if (!symbol.starts_with("cu")) return nullptr;
  for (Hook* hook : kHooks)
    if (hook->symbol == symbol) return hook;
  return nullptr;
}

// Selects as the driver does: the newest hook that is not newer than `version`.
Hook* find_hook_by_name(std::string_view name, int version, bool per_thread) {
  Hook* newest = nullptr;
  for (Hook* hook : kHooks) {
    if (hook->name != name || hook->per_thread != per_thread || hook->version > version) continue;
    if (newest == nullptr || hook->version > newest->version) newest = hook;
  }
  return newest;
}

void* substitute_hook(Hook* hook, void* function) {
  if (hook == nullptr || function == reinterpret_cast<void*>(hook->exported)) return function;
  if (function == reinterpret_cast<void*>(hook->looked_up)) return function;
  void* none = nullptr;
  hook->found.compare_exchange_strong(none, function);
  return reinterpret_cast<void*>(hook->looked_up);
}

// For the functions that are looked up and have no row. Some 40 go to 32-bit versions if a program looks up every
// symbol.
constexpr size_t kFallbackHookCount = 128;
constinit std::array<Hook, kFallbackHookCount> fallback_hooks{};
constinit std::mutex fallback_hooks_mutex;

template <size_t kIndex>
CUresult call_fallback_hook(PARAMETERS) {
  return dispatch(fallback_hooks[kIndex], fallback_hooks[kIndex].found, WORDS);
}

void* substitute_fallback(std::string_view symbol, void* function) {
  static constexpr auto kEntryPoints = []<size_t... kIndex>(std::index_sequence<kIndex...>) {
    return std::array<WordFunction*, kFallbackHookCount>{call_fallback_hook<kIndex>...};
  }(std::make_index_sequence<kFallbackHookCount>());
  const std::string name(symbol.substr(0, symbol.find('_')));
  const FallbackHandler fallback =
      find_fallback_handler(name.c_str(), std::ranges::contains(kHooks, name, &Hook::name));
  if (fallback.handle == nullptr) return function;

  const std::scoped_lock lock(fallback_hooks_mutex);
  for (size_t index = 0; index < kFallbackHookCount; ++index) {
    Hook& hook = fallback_hooks[index];
    if (hook.found == nullptr) {
      hook.stream_argument = fallback.stream_argument;
      hook.handler = fallback.handle;
      hook.needs_session = true;
      hook.found = function;
    }
    if (hook.found == function) return reinterpret_cast<void*>(kEntryPoints[index]);
  }
  if (Session::is_active()) get_event_log().write(Lost::kAllocation);
  return function;
}

void get_address(Call& call, const char* name, void** function, int version, uint64_t flags) {
  if (!call.forward() || *function == nullptr) return;
  const auto resolves_identically = [&](int other_version, uint64_t other_flags) {
    void* other = nullptr;
    // The older form of this function ignores the last argument.
    reinterpret_cast<decltype(&cuGetProcAddress)>(call.target())(name, &other, other_version, other_flags, nullptr);
    return other == *function;
  };
  // A form of the function that is newer than the table may take other arguments.
  const Hook* newest = find_hook_by_name(name, version, false);
  if (newest == nullptr ||
      (version > kNewestKnownVersion && !resolves_identically(std::max(kNewestKnownVersion, newest->version), flags))) {
    *function = substitute_fallback(name, *function);
    return;
  }
  const bool per_thread = (flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM) != 0 &&
                          find_hook_by_name(name, version, true) != nullptr &&
                          !resolves_identically(version, CU_GET_PROC_ADDRESS_LEGACY_STREAM);
  *function = substitute_hook(find_hook_by_name(name, version, per_thread), *function);
}

// A lookup through RTLD_NEXT is left to the loader, which alone knows where the caller's search begins.
std::optional<void*> look_up_unknown(void* handle, const char* name) {
  if (handle == RTLD_NEXT || !std::string_view(name).starts_with("cu") || std::isupper(name[2]) == 0)
    return std::nullopt;
  void* function = find_symbol(handle, name);
  if (function == nullptr || function != find_in_driver(name)) return std::nullopt;
  return substitute_fallback(name, function);
}

// Returns nullopt if the real dlsym should handle the lookup.
[[gnu::noinline]] std::optional<void*> look_up(void* handle, const char* name) {
  if (hook_depth != 0) return std::nullopt;
  on_python_module_init(name);
  Hook* hook = find_hook_by_symbol(name);
  if (hook == nullptr) return look_up_in_library(handle, name).or_else([&] { return look_up_unknown(handle, name); });
  if (handle == RTLD_DEFAULT || handle == RTLD_NEXT) {
    // These find the exported hook by themselves, which must not be returned if no driver is loaded.
    const bool is_agent_only =
        next_definition(*hook) == nullptr && find_symbol(RTLD_DEFAULT, name) == reinterpret_cast<void*>(hook->exported);
    return is_agent_only ? std::optional(get_real_dlsym()(RTLD_NEXT, name)) : std::nullopt;
  }
  void* function = find_symbol(handle, name);
  if (function == reinterpret_cast<void*>(hook->exported) && next_definition(*hook) == nullptr)
    return get_real_dlsym()(RTLD_NEXT, name);
  if (function == nullptr || function != find_in_driver(name)) return std::nullopt;
  return substitute_hook(hook, function);
}

}  // namespace
}  // namespace cudarr::agent

// The loader takes RTLD_NEXT and RTLD_DEFAULT relative to its return address. So the last call here must be a tail
// call, and this file is always compiled with optimisation.
extern "C" [[gnu::visibility("default")]] void* dlsym(void* handle, const char* name) noexcept {
  if (const auto symbol_address = cudarr::agent::look_up(handle, name)) return *symbol_address;
  return cudarr::agent::get_real_dlsym()(handle, name);
}
