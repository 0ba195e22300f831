#include "recorder/agent/green_contexts.h"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <vector>

namespace cudarr::agent {
namespace {

constinit std::mutex green_contexts_mutex;
// Null until the first is created, so that other programs take no lock. Never freed, like the Session.
constinit std::atomic<std::vector<GreenContext>*> green_contexts;

}  // namespace

void add_green_context(const GreenContext& context) {
  const std::scoped_lock lock(green_contexts_mutex);
  if (green_contexts == nullptr) green_contexts = new std::vector<GreenContext>;
  green_contexts.load()->push_back(context);
}

std::optional<GreenContext> remove_green_context(CUgreenCtx handle) {
  auto* contexts = green_contexts.load();
  if (contexts == nullptr) return std::nullopt;
  const std::scoped_lock lock(green_contexts_mutex);
  const auto found = std::ranges::find(*contexts, handle, &GreenContext::handle);
  if (found == contexts->end()) return std::nullopt;
  const GreenContext removed = *found;
  contexts->erase(found);
  return removed;
}

CUcontext get_owning_context(CUcontext context) {
  const auto* contexts = green_contexts.load();
  if (contexts == nullptr) return context;
  const std::scoped_lock lock(green_contexts_mutex);
  const auto found = std::ranges::find(*contexts, context, &GreenContext::converted);
  return found != contexts->end() ? found->primary : context;
}

}  // namespace cudarr::agent
