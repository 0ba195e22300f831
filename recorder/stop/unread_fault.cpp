#include "recorder/stop/unread_fault.h"

#include <cstring>

#include "recorder/protocol/sticky_errors.h"

namespace cudarr {
namespace {

// A probe stops the GPU with a misaligned store, and only the warp's state distinguishes that from the program's own.
UnreadFault account_for_probes(UnreadFault fault, const Checks& checks) {
  if (!checks.needs_gpu_probes() || fault.exception.kind != FaultKind::kMisalignedAddress) return fault;
  fault.exception.kind = FaultKind::kOther;
  fault.reason += " It may be a failed check, since --check stops the GPU with this exception.";
  return fault;
}

Exception describe_site(const StopSite& site) {
  if (site.orphan) return describe_exception(site.orphan->exception);
  const std::vector<WarpState>& block = site.blocks.front();
  const auto faulted = std::ranges::find_if(block, &WarpState::has_faulted);
  return faulted != block.end() ? describe_exception(faulted->exception) : Exception{.kind = FaultKind::kTrap};
}

}  // namespace

UnreadFault UnreadFault::from_sticky_error(const protocol::StickyError& error, const Checks& checks,
                                           bool has_read_fault) {
  // The program can overwrite the agent's memory, so neither member of `error` is trusted.
  const StickyErrorType* type = find_sticky_error_type(error.code);
  const std::string name = type != nullptr ? std::string(type->name) : format_text("error {}", error.code);
  const std::string_view function(error.function.data(), strnlen(error.function.data(), error.function.size()));
  if (has_read_fault)
    return {.reason = format_text("{} returned {}, for this fault or for an earlier one.", function, name)};
  return account_for_probes({{.kind = type != nullptr ? type->kind : FaultKind::kOther, .driver_name = name},
                             format_text("{} returned {}. The kernel, thread and address are unknown: the driver ended "
                                         "the context without stopping the GPU for the debugger.",
                                         function, name)},
                            checks);
}

UnreadFault UnreadFault::from_unreadable_site(const StopSite& site, const Error& read_error, const Checks& checks) {
  return account_for_probes({describe_site(site), format_text("The kernel, thread and address are unknown, because the "
                                                              "stopped GPU could not be read: {}",
                                                              read_error.message)},
                            checks);
}

}  // namespace cudarr
