#include "postmortem/conversion/dump_trace.h"

#include "common/strings.h"
#include "common/system.h"
#include "postmortem/conversion/stop_writer.h"
#include "postmortem/core_dump/core_dump.h"
#include "postmortem/listing_cache.h"

namespace cudarr {
namespace {

void add_dump_losses(AbsentMemory absent, std::vector<Loss>& losses) {
  losses.push_back({{},
                    LossKind::kNoHostLog,
                    1,
                    "A core dump has no host log: allocations, copies, earlier launches and the host's call stacks are "
                    "unknown. `cudarr record` logs them."});
  std::vector<std::string_view> kinds, flags;
  const auto add = [&](bool is_absent, std::string_view kind, std::string_view flag) {
    if (!is_absent) return;
    kinds.push_back(kind);
    flags.push_back(flag);
  };
  add(absent.global, "global", "skip_global_memory");
  add(absent.shared, "shared", "skip_shared_memory");
  add(absent.local, "local", "skip_local_memory");
  add(absent.constant, "constant", "skip_constbank_memory");
  if (kinds.empty()) return;
  const std::string other_kinds = join_strings(std::span(kinds).first(kinds.size() - 1));
  losses.push_back(
      {{},
       LossKind::kMemoryNotDumped,
       kinds.size(),
       format_text("The dump has no {}{}{} memory. To include it, remove {} from CUDA_COREDUMP_GENERATION_FLAGS.",
                   other_kinds, other_kinds.empty() ? "" : " or ", kinds.back(), join_strings(flags, ","))});
}

Result<CapturedStop> read_dumped_stop(const Snapshot& snapshot, const DumpOptions& options) {
  ListingCache listings(options.listing_directory);
  const auto disassembler = Disassembler::find();
  if (disassembler) return read_stop(snapshot, std::bind_front(&ListingCache::get_listing, &listings, *disassembler));
  CUDARR_TRY(stop, read_stop(snapshot, {}));
  stop.losses.push_back({{},
                         LossKind::kNoDisassembler,
                         1,
                         format_text("There is no history and no address: cudarr {}", disassembler.error().message)});
  return std::move(stop);
}

Result<> write_dump_trace(const CoreDump& dump, const std::filesystem::path& dump_path, const DumpOptions& options,
                          const std::filesystem::path& trace_path) {
  const Snapshot& snapshot = *dump.snapshot;
  CUDARR_TRY(stop, read_dumped_stop(snapshot, options));
  if (stop.blocks.empty() && !stop.orphan)
    return fail("{} has no exception and no running warp: the GPU was idle when it was dumped", dump_path.string());
  add_history(snapshot, stop, options.history);
  add_dump_losses(snapshot.get_absent_memory(), stop.losses);

  CUDARR_TRY(writer, TraceWriter::create(trace_path));
  CUDARR_CHECK(
      writer.set_run({}, {.program = dump_path.filename(),
                          .started = dump.timestamp,
                          .recorder_version = options.version,
                          .driver_version = dump.driver_version,
                          .cuda_version = dump.cuda_version,
                          .devices = dump.devices,
                          .engine = Engine::kCoreDump,
                          .termination_reason = stop.is_fault ? TerminationReason::kFault : TerminationReason::kHang}));
  CUDARR_CHECK(write_stop(snapshot, stop, options.sources, writer));
  CUDARR_CHECK(writer.close());
  return finish_trace(trace_path);
}

}  // namespace

Result<Trace> convert_core_dump(const std::filesystem::path& path, const DumpOptions& options) {
  CUDARR_TRY(dump, CoreDump::open(path));
  CUDARR_TRY(directory, TemporaryDirectory::create());
  const std::filesystem::path trace_path = directory.path() / "dump.cdr";
  if (const auto written = write_dump_trace(dump, path, options, trace_path); !written) {
    const std::string& message = written.error().message;
    return message.starts_with(path.native()) ? fail("{}", message)
                                              : fail("cannot read {}: {}", path.string(), message);
  }
  CUDARR_TRY(trace, Trace::open(trace_path));
  trace.set_path(path);
  return std::move(trace);
}

}  // namespace cudarr
