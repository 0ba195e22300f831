#include "recorder/agent/timer.h"

#include <cupti_activity.h>

#include <cstdlib>

#include "recorder/agent/loader.h"

namespace cudarr::agent {
namespace {

constinit EventLog* timer_log = nullptr;
constinit void* cupti = nullptr;
constinit thread_local uint32_t correlation = 0;

template <class Function, class... Arguments>
CUptiResult call_cupti(const char* name, Arguments... arguments) {
  auto* function = reinterpret_cast<Function*>(find_symbol(cupti, name));
  return function != nullptr ? function(arguments...) : CUPTI_ERROR_NOT_SUPPORTED;
}
#define CUDARR_CUPTI(name, ...) call_cupti<decltype(name)>(#name, __VA_ARGS__)

void record_correlation(void*, CUpti_CallbackDomain, CUpti_CallbackId, const void* data) {
  correlation = static_cast<const CUpti_CallbackData*>(data)->correlationId;
}

void allocate_activity_buffer(uint8_t** buffer, size_t* size, size_t* max_records) {
  constexpr size_t kSize = 4 << 20;
  *buffer = static_cast<uint8_t*>(std::malloc(kSize));
  *size = *buffer != nullptr ? kSize : 0;
  *max_records = 0;
}

void consume_activity_buffer(CUcontext, uint32_t, uint8_t* buffer, size_t, size_t used) {
  auto* next =
      reinterpret_cast<decltype(&cuptiActivityGetNextRecord)>(find_symbol(cupti, "cuptiActivityGetNextRecord"));
  protocol::Timings timings;
  for (CUpti_Activity* record = nullptr; next(buffer, used, &record) == CUPTI_SUCCESS;) {
    // Later versions of this record only add to its end.
    const auto& kernel = *reinterpret_cast<const CUpti_ActivityKernel9*>(record);
    if (record->kind != CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL || kernel.start == 0 || kernel.end < kernel.start)
      continue;
    timings.kernels.push_back({kernel.correlationId, protocol::hash_symbol(kernel.name != nullptr ? kernel.name : ""),
                               Dim3(kernel.gridX, kernel.gridY, kernel.gridZ),
                               Dim3(kernel.blockX, kernel.blockY, kernel.blockZ), kernel.start, kernel.end});
  }
  std::free(buffer);
  timer_log->write(std::move(timings));
}

bool subscribe() {
  CUpti_SubscriberHandle subscriber = nullptr;
  if (CUDARR_CUPTI(cuptiSubscribe, &subscriber, record_correlation, nullptr) != CUPTI_SUCCESS) return false;
  constexpr CUpti_CallbackId kMaxCallbackId = 2048;
  auto* get_callback_name =
      reinterpret_cast<decltype(&cuptiGetCallbackName)>(find_symbol(cupti, "cuptiGetCallbackName"));
  for (CUpti_CallbackId id = 1; id < kMaxCallbackId; ++id) {
    const char* name = nullptr;
    if (get_callback_name(CUPTI_CB_DOMAIN_DRIVER_API, id, &name) == CUPTI_SUCCESS && name != nullptr &&
        std::string_view(name).contains("Launch"))
      CUDARR_CUPTI(cuptiEnableCallback, 1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API, id);
  }
  return true;
}

}  // namespace

void start_timer(EventLog& log) {
  timer_log = &log;
  // Two copies of CUPTI would conflict, so one that the program has loaded is preferred.
  for (const char* name : {"libcupti.so.13", "libcupti.so.12"})
    if (cupti == nullptr) cupti = dlopen(name, RTLD_LAZY | RTLD_NOLOAD);
  if (cupti == nullptr) cupti = dlopen(std::getenv(protocol::kCuptiVariable), RTLD_LAZY);
  dlerror();
  if (cupti == nullptr || !subscribe() ||
      CUDARR_CUPTI(cuptiActivityRegisterCallbacks, allocate_activity_buffer, consume_activity_buffer) !=
          CUPTI_SUCCESS ||
      CUDARR_CUPTI(cuptiActivityEnable, CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) != CUPTI_SUCCESS)
    log.write(protocol::Lost::kTimer);
}

void flush_timer() {
  if (cupti != nullptr) CUDARR_CUPTI(cuptiActivityFlushAll, CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
}

uint32_t take_last_correlation() { return std::exchange(correlation, 0); }

}  // namespace cudarr::agent
