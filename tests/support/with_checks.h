// A real recording as if it had been made with --check, for the checks that only look at the recorded steps.
#pragma once

#include <functional>

#include "common/system.h"
#include "replayer/trace_builder.h"
#include "tests/support/must.h"
#include "tests/support/paths.h"

namespace cudarr::test {

inline Trace with_checks(std::string_view name, const std::string& checks,
                         const std::function<void(TraceBuilder&)>& edit = {}) {
  const Trace real = value_or_throw(Trace::open(get_fixture_path(name)));
  TraceBuilder builder;
  value_or_throw(builder.add(real, make_full_slices(real, real.get_ordered_warps())));
  builder.runs.front().checks = checks;
  if (edit) edit(builder);
  const TemporaryDirectory directory = value_or_throw(TemporaryDirectory::create());
  value_or_throw(builder.write(directory.path() / "checked.cdr"));
  return value_or_throw(Trace::open(directory.path() / "checked.cdr"));
}

}  // namespace cudarr::test
