// Two things can be asked of a package only from within Python. So when Python starts to import that package, which
// shows as a dlsym, a few lines are run there. A program that uses neither package runs none of them.
#include "recorder/agent/loader.h"
#include "recorder/agent/mode.h"
#include "recorder/agent/python.h"

namespace cudarr::agent {
namespace {

// Numba generates line information only if the decorator requests it. Such a kernel then stays out of the user's cache.
// As a finder that finds nothing, the watcher is called at each import, and so soon after the class has been defined.
constexpr const char* kNumba = R"(
import sys

def adapt(dispatcher):
    make, enable_caching = dispatcher.__init__, dispatcher.enable_caching

    def with_lines(self, py_func, targetoptions, *rest, **named):
        self._cudarr_added_lines = not (targetoptions.get("debug") or targetoptions.get("lineinfo"))
        if self._cudarr_added_lines:
            targetoptions = dict(targetoptions, lineinfo=True)
        make(self, py_func, targetoptions, *rest, **named)

    def cache_unless_changed(self):
        if not getattr(self, "_cudarr_added_lines", False):
            enable_caching(self)

    dispatcher.__init__, dispatcher.enable_caching = with_lines, cache_unless_changed

class CudarrWatcher:
    done = False

    def find_spec(self, name, path=None, target=None):
        found = not self.done and getattr(sys.modules.get("numba.cuda.dispatcher"), "CUDADispatcher", None)
        if found:
            self.done = True
            adapt(found)

sys.meta_path.insert(0, CudarrWatcher())
)";

// CuPy reports its pool's blocks to the hooks that the calling thread has entered, and no thread can enter one for
// another. But the pool first calls _has_memory_hooks(), through a pointer that it copies from Cython's table of
// exports. So that entry is replaced as soon as the module has run, by a function that enters the hook.
constexpr const char* kCupy = R"(
from importlib.machinery import ExtensionFileLoader

def adapt(module):
    import ctypes
    agent = ctypes.PyDLL(None)
    log_block, install = agent.cudarr_log_suballocation, agent.cudarr_install_cupy_hook
    log_block.argtypes, log_block.restype = (ctypes.c_uint64, ctypes.c_uint64), None
    install.argtypes, install.restype = (ctypes.py_object,) * 3, None

    class CudarrHook(module.MemoryHook):
        name = "cudarr"

        def malloc_postprocess(self, mem_ptr, size, _log_block=log_block, **others):
            _log_block(mem_ptr, size)

        def free_preprocess(self, mem_ptr, _log_block=log_block, **others):
            _log_block(mem_ptr, 0)

    install(module.__pyx_capi__["_has_memory_hooks"], module.get_memory_hooks, CudarrHook())

def exec_module(loader, module, original=ExtensionFileLoader.exec_module):
    original(loader, module)
    if module.__name__ == "cupy.cuda.memory_hook":
        ExtensionFileLoader.exec_module = original
        try:
            adapt(module)
        except Exception:  # In an unknown version of CuPy, the pool's buffers count as single allocations.
            pass

ExtensionFileLoader.exec_module = exec_module
)";

// Guarded by the GIL. The two objects are never released.
struct CupyHook {
  void *get_memory_hooks, *hook;
  void* (*call)(void* callable, void* arguments);
  void* (*call_method)(void* object, const char* name, const char* format, ...);
  void (*release)(void* object);
  void (*clear_error)();
};
constinit CupyHook cupy_hook{};

// Runs no bytecode, so that it cannot raise the program's KeyboardInterrupt.
int enter_cupy_hook() {
  void* hooks = cupy_hook.call(cupy_hook.get_memory_hooks, nullptr);
  void* entered =
      hooks != nullptr ? cupy_hook.call_method(hooks, "setdefault", "sO", "cudarr", cupy_hook.hook) : nullptr;
  if (entered == nullptr) cupy_hook.clear_error();
  cupy_hook.release(entered);
  cupy_hook.release(hooks);
  return entered != nullptr ? 1 : 0;
}

void run_in_python(const char* script) {
  constexpr int kFileInput = 257;
  auto* compile = find_global<void*(const char*, const char*, int)>("Py_CompileString");
  auto* new_dictionary = find_global<void*()>("PyDict_New");
  auto* builtins = find_global<void*()>("PyEval_GetBuiltins");
  auto* set_item = find_global<int(void*, const char*, void*)>("PyDict_SetItemString");
  auto* run = find_global<void*(void*, void*, void*)>("PyEval_EvalCode");
  auto* clear_error = find_global<void()>("PyErr_Clear");
  if (!compile || !new_dictionary || !builtins || !set_item || !run || !clear_error) return;
  void* code = compile(script, "<frozen cudarr>", kFileInput);
  void* names = code != nullptr ? new_dictionary() : nullptr;
  if (names != nullptr && set_item(names, "__builtins__", builtins()) == 0) run(code, names, names);
  clear_error();
}

}  // namespace

// For kCupy. `capsule` holds the pointer to _has_memory_hooks().
extern "C" [[gnu::visibility("default")]] void cudarr_install_cupy_hook(void* capsule, void* get_memory_hooks,
                                                                        void* hook) {
  auto* retain = find_global<void(void*)>("Py_IncRef");
  retain(get_memory_hooks);
  retain(hook);
  cupy_hook = {get_memory_hooks,
               hook,
               find_global<void*(void*, void*)>("PyObject_CallObject"),
               find_global<void*(void*, const char*, const char*, ...)>("PyObject_CallMethod"),
               find_global<void(void*)>("Py_DecRef"),
               find_global<void()>("PyErr_Clear")};
  find_global<int(void*, void*)>("PyCapsule_SetPointer")(capsule, reinterpret_cast<void*>(enter_cupy_hook));
}

void on_python_module_init(std::string_view init_function) {
  static constinit std::atomic_flag numba, cupy;
  if (!init_function.starts_with("PyInit_") || get_mode() != Mode::kRecord) return;
  if (init_function == "PyInit__typeconv" && !numba.test_and_set()) run_in_python(kNumba);
  if (init_function == "PyInit_memory_hook" && !cupy.test_and_set()) run_in_python(kCupy);
}

}  // namespace cudarr::agent
