// Unlike the driver, these libraries can be in a process several times, in different versions. So a call is forwarded
// to the copy that its caller would have reached.
#include "recorder/agent/library_hooks.h"

#include <link.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstring>

#include "common/library_paths.h"
#include "common/strings.h"
#include "common/system.h"
#include "recorder/agent/loader.h"
#include "recorder/agent/mode.h"
#include "recorder/agent/session.h"
#include "recorder/protocol/source_store.h"

namespace cudarr::agent {
namespace {

namespace fs = std::filesystem;

constexpr auto kNotLoaded = static_cast<CUresult>(999);
constexpr auto kMultipleSubscribers = static_cast<CUresult>(39);  // CUPTI's result for a second tool.

constinit std::atomic<bool> refused;

std::string get_object_path(const void* address) {
  Dl_info info{};
  return dladdr(address, &info) != 0 && info.dli_fname != nullptr ? info.dli_fname : "";
}

// What NVIDIA's libraries and PyTorch compile for themselves is not the user's, and they keep caches of it.
bool is_user_code(const void* caller) {
  return get_mode() == Mode::kRecord && !is_compute_library(fs::path(get_object_path(caller)).filename().native());
}

// NVRTC takes names from the working directory, and any number of programs may have the same. Returns the text to
// compile, which gives itself another name if this one is taken.
std::string save_program_source(const char* name, std::string_view text) {
  constexpr unsigned kMaxNameCount = 10'000;
  const std::string requested_name = name != nullptr && *name != '\0' ? name : "default_program";
  const auto try_store_as = [text](const fs::path& path) {
    std::error_code ignored;
    return (!fs::is_regular_file(path, ignored) || read_file(path) == text) &&
           store_source(get_job_directory(), {path}, text);
  };
  if (try_store_as(fs::absolute(requested_name)) || requested_name.find_first_of("\"\\\n") != std::string::npos)
    return std::string(text);
  // Numbers that depend on the text are seldom taken, however many programs there have been.
  for (unsigned attempt = 0, first = std::hash<std::string_view>()(text) % kMaxNameCount; attempt < 8; ++attempt) {
    const fs::path other = add_path_suffix(requested_name, 2 + first + (attempt * kMaxNameCount));
    if (try_store_as(fs::absolute(other)))
      return format_text("#line 1 \"{}\"\n{}", other.string(), strip_byte_order_mark(text));
  }
  return std::string(text);
}

void create_program(Call& call, void*, const char* source, const char* name, int count, const char* const* headers,
                    const char* const* header_names) {
  if (source == nullptr || count < 0 || (count > 0 && (headers == nullptr || header_names == nullptr))) return;
  std::vector<std::string> texts;
  for (int i = 0; i < count; ++i) {
    if (headers[i] == nullptr) return;
    texts.push_back(save_program_source(header_names[i], headers[i]));
  }
  const std::string text = save_program_source(name, source);
  std::vector<const char*> pointers(count);
  std::ranges::transform(texts, pointers.begin(), &std::string::c_str);
  call.set_argument(1, text.c_str());
  call.set_argument(4, pointers.data());
  call.forward();
}

void compile_program(Call& call, void*, int count, const char* const* caller_options) {
  if (count < 0 || (count > 0 && caller_options == nullptr)) return;
  std::vector<const char*> options(caller_options, caller_options + count);
  if (std::ranges::any_of(options, [](const char* option) {
        const std::string_view text = option != nullptr ? option : "-G";
        return text == "-G" || text == "--device-debug" || text == "-lineinfo" || text == "--generate-line-info";
      }))
    return;
  options.push_back("-lineinfo");
  call.set_argument(1, options.size());
  call.set_argument(2, options.data());
  call.forward();
}

using SixWords = CUresult(Word, Word, Word, Word, Word, Word);

struct LibraryHook {
  const char* symbol;
  void (*handler)(Call&);  // Null for the calls with which a profiler starts.
  SixWords* exported;
  std::array<SixWords*, 3> looked_up;
  std::array<std::atomic<void*>, 3> found;  // The target of each `looked_up` entry.
};

CUresult dispatch(const LibraryHook& hook, void* target, const Words& words, const void* caller) {
  if (target == nullptr) return kNotLoaded;
  // A profiler that came first would leave the program without a debugger, and its fault would be missed.
  if (hook.handler == nullptr && get_mode() != Mode::kNone) {
    if (!refused.exchange(true) && Session::is_active()) Session::get().log.write(protocol::Lost::kProfiler);
    return kMultipleSubscribers;
  }
  Call call(target, words, kNoStream, false);
  try {
    if (hook.handler != nullptr && is_user_code(caller)) hook.handler(call);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the source is lost, and the program continues.
  }
  call.forward();
  return call.result();
}

void* find_in_object(const std::string& object, const char* symbol, const void* hook) {
  void* handle = dlopen(object.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  void* function = handle != nullptr ? find_symbol(handle, symbol) : nullptr;
  dlerror();
  if (handle != nullptr) dlclose(handle);
  return function != hook ? function : nullptr;
}

template <LibraryHook& kHook, size_t kSlot>
CUresult looked_up(Word a, Word b, Word c, Word d, Word e, Word f) {
  return dispatch(kHook, kHook.found[kSlot], {a, b, c, d, e, f}, __builtin_return_address(0));
}

template <auto kHandler>
void handle(Call& call) {
  invoke_handler(kHandler, call);
}

}  // namespace

// A library that was opened with RTLD_LOCAL binds to the agent, and so hides its own choice.
void* next_definition(const char* symbol, const void* hook, const void* caller) {
  if (void* function = find_in_object(get_object_path(caller), symbol, hook)) return function;
  if (void* function = find_symbol(RTLD_NEXT, symbol)) return function;
  std::vector<std::string> objects;
  dl_iterate_phdr(
      [](dl_phdr_info* object, size_t, void* data) {
        static_cast<std::vector<std::string>*>(data)->emplace_back(object->dlpi_name);
        return 0;
      },
      &objects);
  for (const std::string& object : objects)
    if (void* function = find_in_object(object, symbol, hook)) return function;
  return nullptr;
}

// NOLINTBEGIN(bugprone-macro-parentheses)
#define LIBRARY_HOOK(symbol, handler)                                                                         \
  [[gnu::visibility("default")]] CUresult exported_##symbol(Word, Word, Word, Word, Word, Word) asm(#symbol); \
  static constinit LibraryHook hook_##symbol{                                                                 \
      #symbol,                                                                                                \
      handler,                                                                                                \
      exported_##symbol,                                                                                      \
      {looked_up<hook_##symbol, 0>, looked_up<hook_##symbol, 1>, looked_up<hook_##symbol, 2>}};               \
  CUresult exported_##symbol(Word a, Word b, Word c, Word d, Word e, Word f) {                                \
    const void* caller = __builtin_return_address(0);                                                         \
    void* target = next_definition(#symbol, reinterpret_cast<void*>(exported_##symbol), caller);              \
    return dispatch(hook_##symbol, target, {a, b, c, d, e, f}, caller);                                       \
  }
// NOLINTEND(bugprone-macro-parentheses)

LIBRARY_HOOK(nvrtcCreateProgram, handle<create_program>)
LIBRARY_HOOK(nvrtcCompileProgram, handle<compile_program>)
LIBRARY_HOOK(cuptiSubscribe, nullptr)
LIBRARY_HOOK(cuptiSubscribe_v2, nullptr)
LIBRARY_HOOK(cuptiActivityEnable, nullptr)
LIBRARY_HOOK(cuptiActivityRegisterCallbacks, nullptr)

std::optional<void*> look_up_in_library(void* handle, const char* name) {
  static constexpr std::array kHooks{&hook_nvrtcCreateProgram,  &hook_nvrtcCompileProgram,
                                     &hook_cuptiSubscribe,      &hook_cuptiSubscribe_v2,
                                     &hook_cuptiActivityEnable, &hook_cuptiActivityRegisterCallbacks};
  const auto named = std::ranges::find_if(kHooks, [name](auto* hook) { return std::strcmp(hook->symbol, name) == 0; });
  if (named == kHooks.end()) return std::nullopt;
  LibraryHook& hook = **named;
  const bool global = handle == RTLD_DEFAULT || handle == RTLD_NEXT;
  void* function = find_symbol(global ? RTLD_DEFAULT : handle, name);
  // The exported hook must not be returned if the library is not loaded.
  if (function == reinterpret_cast<void*>(hook.exported))
    return find_symbol(RTLD_NEXT, name) == nullptr ? std::optional(get_real_dlsym()(RTLD_NEXT, name)) : std::nullopt;
  if (global || function == nullptr) return std::nullopt;
  for (size_t slot = 0; slot < hook.found.size(); ++slot)
    if (void* held = nullptr; hook.found[slot].compare_exchange_strong(held, function) || held == function)
      return reinterpret_cast<void*>(hook.looked_up[slot]);
  return std::nullopt;
}

bool was_profiler_refused() { return refused; }

}  // namespace cudarr::agent
