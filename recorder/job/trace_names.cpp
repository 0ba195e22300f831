#include "recorder/job/trace_names.h"

#include <fcntl.h>

#include "common/system.h"
#include "recorder/protocol/source_store.h"
#include "schema/container/trace_file.h"

namespace cudarr {
namespace {

namespace fs = std::filesystem;

bool create_exclusive(const fs::path& path) {
  return static_cast<bool>(Descriptor(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)));
}

std::unexpected<Error> make_write_error(const fs::path& path) {
  return fail("cannot write a trace to {}: {}. Choose another file with -o.", path.string(), describe_errno());
}

}  // namespace

Result<> check_writable(const TraceName& name) {
  if (name.replace) return check_output({name.requested_path, &kTraceFile});
  // Whatever has the name stays as it is, so only the directory is checked.
  fs::path path = name.requested_path;
  std::error_code ignored;
  for (unsigned number = 2; fs::exists(fs::symlink_status(path, ignored)); ++number)
    path = add_path_suffix(name.requested_path, number);
  return check_output({path, &kTraceFile});
}

Result<fs::path> claim_trace_path(const TraceName& name) {
  const std::string rank = name.rank ? format_text(".rank{}", *name.rank) : "";
  for (unsigned n = 1;; ++n) {
    fs::path path = add_path_suffix(name.requested_path, n).replace_extension();
    path += rank + name.requested_path.extension().string();
    if (n == 1 && name.replace) {
      // A rank's file was not checked before the job, and the program itself may have written to this name since.
      if (!check_output({path, &kTraceFile})) continue;
      if (create_exclusive(name.job_directory / ("taken" + rank)) || errno != EEXIST) return path;
    } else if (create_exclusive(path)) {
      return path;
    } else if (errno != EEXIST) {
      return make_write_error(path);
    }
  }
}

}  // namespace cudarr
