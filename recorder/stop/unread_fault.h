// A fault that is known to have happened, although the GPU's state at that fault was not read.
#pragma once

#include "postmortem/stop_search.h"
#include "recorder/protocol/protocol.h"
#include "recorder/state/checks.h"

namespace cudarr {

struct UnreadFault {
  Exception exception;
  std::string reason;  // Sentences on the evidence, and on why the state is unknown.

  // A driver call returned `error`. `has_read_fault` indicates that the debugger API did report a fault, perhaps
  // another.
  static UnreadFault from_sticky_error(const protocol::StickyError& error, const Checks& checks, bool has_read_fault);
  // The debugger API reported the fault at `site`, and then failed with `read_error`.
  static UnreadFault from_unreadable_site(const StopSite& site, const Error& read_error, const Checks& checks);
};

}  // namespace cudarr
