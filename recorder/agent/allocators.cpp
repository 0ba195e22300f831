// PyTorch and CuPy allocate large segments from the driver and suballocate tensors. The suballocations are logged too.
#include "recorder/agent/library_hooks.h"
#include "recorder/agent/mode.h"
#include "recorder/agent/session.h"

namespace cudarr::agent {
namespace {

constinit thread_local size_t requested_size = 0;

void log_suballocation(uint64_t address, uint64_t size) noexcept try {
  if (!Session::is_active() || get_mode() != Mode::kRecord || address == 0) return;
  EventLog& log = Session::get().log;
  const DeviceAddress start(address);
  const EventPayload payload =
      size != 0 ? EventPayload(Allocation{.address = start, .size = size, .parent = start}) : Free{start, true};
  log.write(log.make_event(payload, CU_STREAM_LEGACY, false));
} catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): out of memory, and the program continues.
}

template <class Function>
Function* find_original(const char* symbol, Function* hook, const void* caller) {
  return reinterpret_cast<Function*>(next_definition(symbol, reinterpret_cast<void*>(hook), caller));
}

}  // namespace

// PyTorch's CUDA allocator calls these two in its core libraries. The first sees the size before it is rounded, if that
// is 512 bytes or more. The second gets a negative size for a free, and the kind of device in the low byte.
#define ROUNDING "_ZN3c1016CachingAllocator26AcceleratorAllocatorConfig24roundup_power2_divisionsEm"
// The first is this one before PyTorch 2.10.
#define OLD_ROUNDING "_ZN3c104cuda20CUDACachingAllocator19CUDAAllocatorConfig24roundup_power2_divisionsEm"
#define REPORT "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE"
[[gnu::visibility("default")]] size_t torch_rounding(size_t size) asm(ROUNDING);
[[gnu::visibility("default")]] size_t torch_old_rounding(size_t size) asm(OLD_ROUNDING);
[[gnu::visibility("default")]] void torch_report(void* block, int64_t size, size_t allocated, size_t reserved,
                                                 uint16_t device) asm(REPORT);

size_t torch_rounding(size_t size) {
  static auto* const original = find_original(ROUNDING, torch_rounding, __builtin_return_address(0));
  requested_size = size;
  return original(size);
}

size_t torch_old_rounding(size_t size) {
  static auto* const original = find_original(OLD_ROUNDING, torch_old_rounding, __builtin_return_address(0));
  requested_size = size;
  return original(size);
}

void torch_report(void* block, int64_t size, size_t allocated, size_t reserved, uint16_t device) {
  constexpr uint8_t kCuda = 1;
  static auto* const original = find_original(REPORT, torch_report, __builtin_return_address(0));
  if (static_cast<uint8_t>(device) == kCuda) {
    const size_t exact_size = size > 0 ? std::exchange(requested_size, 0) : 0;
    const size_t rounded_size = std::max<int64_t>(size, 0);
    // A size that is left over from a request that failed would be too large, or much too small.
    constexpr size_t kMinBlockSize = 512;
    log_suballocation(
        handle_to_integer(block),
        exact_size <= rounded_size && rounded_size > kMinBlockSize && exact_size != 0 ? exact_size : rounded_size);
  }
  original(block, size, allocated, reserved, device);
}

}  // namespace cudarr::agent

// Called by the CuPy memory hook in python_hooks.cpp. A `size` of 0 denotes a free.
extern "C" [[gnu::visibility("default")]] void cudarr_log_suballocation(uint64_t address, uint64_t size) {
  cudarr::agent::log_suballocation(address, size);
}
