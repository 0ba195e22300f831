// The driver's debugger API: loading it, and calling it with errors as values.
#pragma once

#include <cudadebugger.h>

#include <mutex>
#include <string_view>

#include "common/result.h"
#include "recorder/protocol/requests.h"

namespace cudarr {

struct DebuggerLibrary {
  CUDBGAPI table = nullptr;
  uint32_t revision = 0;

  // Registers this process as the driver's debugger client. The error describes the configuration problem.
  static Result<DebuggerLibrary> load();
};

// cudadebugger.h does not specify thread safety, so a mutex serializes the calls.
class DebuggerApi {
 public:
  explicit DebuggerApi(CUDBGAPI table) : table_(table) {}

  template <class Function, class... Args>
  CUDBGResult invoke(Function CUDBGAPI_st::* function, Args... args) const {
    const std::scoped_lock lock(mutex_);
    return (table_->*function)(args...);
  }

  static Result<> check(std::string_view name, CUDBGResult status);

 private:
  CUDBGAPI table_;
  mutable std::mutex mutex_;
};

}  // namespace cudarr

// A Result<> that names the call if it fails.
#define CUDARR_CALL(api, function, ...) \
  ::cudarr::DebuggerApi::check(#function, (api).invoke(&CUDBGAPI_st::function __VA_OPT__(, ) __VA_ARGS__))
