#include "recorder/agent/unknown_calls.h"

#include <fnmatch.h>

#include "recorder/agent/handlers.h"

namespace cudarr::agent {
namespace {

struct FallbackRule {
  const char* pattern;
  FallbackHandler handler;
};

// The first matching rule applies.
constexpr FallbackRule kFallbackRules[] = {
    // Asynchronous, but they write nothing and order nothing.
    {"cuMemPrefetch*", {}},
    {"cuMemDiscard*", {}},
    {"cuStreamAttachMem*", {}},
    {"cuMemMapArray*", {}},
    {"cuSignalExternal*", {}},
    // Without these hooks only line information and reserved memory are missing.
    {"cuModuleLoad*", {}},
    {"cuLibraryLoad*", {}},
    {"cuLink*", {}},
    {"cuCtxCreate*", {}},
    {"cuStreamBegin*", {begin_capture, 0}},
    {"cuStreamEnd*", {end_capture, 0}},
    {"cu*HostFunc*", {not_logged<Lost::kOrder>}},
    {"cuStreamAddCallback*", {not_logged<Lost::kOrder>}},
    {"cuStreamWait*", {not_logged<Lost::kOrder>}},
    {"cuWait*", {not_logged<Lost::kOrder>}},
    {"cu*CtxWait*", {not_logged<Lost::kOrder>}},
    {"cuEventRecord*", {not_logged<Lost::kOrder>}},
    {"cu*CtxRecord*", {not_logged<Lost::kOrder>}},
    {"cu*Synchronize*", {not_logged<Lost::kOrder>}},
    {"cuStreamQuery*", {not_logged<Lost::kOrder>}},
    {"cuEventQuery*", {not_logged<Lost::kOrder>}},
    {"cu*StreamCreate*", {not_logged<Lost::kOrder>}},
    {"cuStreamDestroy*", {not_logged<Lost::kOrder>}},
    {"cuEventDestroy*", {not_logged<Lost::kOrder>}},
    {"cuLaunch*", {launch_not_logged}},
    {"cuGraphLaunch*", {launch_not_logged}},
    {"cuMem*Alloc", {not_logged<Lost::kAllocation>}},
    {"cuMemAlloc*", {not_logged<Lost::kAllocation>}},
    {"cuMemFree*", {not_logged<Lost::kAllocation>}},
    {"cuMemMap*", {not_logged<Lost::kAllocation>}},
    {"cuMemUnmap*", {not_logged<Lost::kAllocation>}},
    {"cuMemcpy*", {not_logged<Lost::kCall>}},
    {"cuMemset*", {not_logged<Lost::kCall>}},
    {"cuStreamWrite*", {not_logged<Lost::kCall>}},
    {"cuStream*MemOp*", {not_logged<Lost::kCall>}},
    {"cu*Async", {not_logged<Lost::kCall>}},
};

}  // namespace

FallbackHandler find_fallback_handler(const char* name, bool has_hooked_version) {
  for (const auto& [pattern, handler] : kFallbackRules)
    if (fnmatch(pattern, name, 0) == 0) return handler;
  // The other hooks follow the lifetime of memory or the contents of graphs.
  return has_hooked_version ? FallbackHandler{not_logged<Lost::kAllocation>} : FallbackHandler{};
}

}  // namespace cudarr::agent
