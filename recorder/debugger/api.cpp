#include "recorder/debugger/api.h"

#include <dlfcn.h>
#include <unistd.h>

#include <tuple>

namespace cudarr {
namespace {

constexpr uint32_t kMinMajorVersion = 13;

constexpr std::string_view kNoDriverHint = "replay, report and query need neither a GPU nor a driver.";

}  // namespace

Result<DebuggerLibrary> DebuggerLibrary::load() {
  void* driver = dlopen("libcuda.so.1", RTLD_NOW);
  if (driver == nullptr) return fail("cannot record without NVIDIA's driver: {}. {}", dlerror(), kNoDriverHint);
  const auto get_version = reinterpret_cast<decltype(&cudbgGetAPIVersion)>(dlsym(driver, "cudbgGetAPIVersion"));
  const auto get_api = reinterpret_cast<decltype(&cudbgGetAPI)>(dlsym(driver, "cudbgGetAPI"));
  auto* client = static_cast<uint32_t*>(dlsym(driver, "cudbgApiClientPid"));
  auto* client_revision = static_cast<uint32_t*>(dlsym(driver, "cudbgApiClientRevision"));
  auto* session = static_cast<uint32_t*>(dlsym(driver, "cudbgSessionId"));
  if (!get_version || !get_api || !client || !client_revision || !session)
    return fail("cannot record: libcuda.so.1 has no debugger API. Is the toolkit's stub on the library path?");

  uint32_t major = 0, minor = 0, revision = 0;
  CUDARR_CHECK(DebuggerApi::check("cudbgGetAPIVersion", get_version(&major, &minor, &revision)));
  if (major < kMinMajorVersion)
    return fail("cannot record with a driver for CUDA {}.{}: update it to 580 or newer, for CUDA 13", major, minor);
  // The newest that both the driver and the header have.
  if (revision > CUDBG_API_VERSION_REVISION)
    std::tie(major, minor, revision) =
        std::tuple(CUDBG_API_VERSION_MAJOR, CUDBG_API_VERSION_MINOR, CUDBG_API_VERSION_REVISION);
  *client = getpid();
  *client_revision = revision;
  *session = 0;
  DebuggerLibrary library{.revision = revision};
  CUDARR_CHECK(DebuggerApi::check("cudbgGetAPI", get_api(major, minor, revision, &library.table)));
  return library;
}

Result<> DebuggerApi::check(std::string_view name, CUDBGResult status) {
  switch (status) {
    case CUDBG_SUCCESS:
      return {};
    case CUDBG_ERROR_NO_DEVICE_AVAILABLE:
      return fail("cannot record: the driver finds no GPU. Check nvidia-smi and CUDA_VISIBLE_DEVICES. {}",
                  kNoDriverHint);
    case CUDBG_ERROR_ALL_DEVICES_WATCHDOGGED:
      return fail("the driver refuses to debug a GPU that drives a display. Use another GPU, or stop the desktop.");
    case CUDBG_ERROR_INITIALIZATION_FAILURE:
    case CUDBG_ERROR_INCOMPATIBLE_API:
    case CUDBG_ERROR_INCOMPATIBLE_DISPLAY_DRIVER:
      return fail(
          "the driver refuses debugging ({} gave {}). It needs its libcudadebugger.so.1 and access to the GPU, which "
          "some containers lack; cuda-gdb needs the same.",
          name, cudbgGetErrorString(status));
    default:
      return fail("the driver's debugger call {} failed with {}", name, cudbgGetErrorString(status));
  }
}

}  // namespace cudarr
