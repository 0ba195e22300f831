// The libFuzzer target of fuzz_dumps.sh. It reads an input through all of the Snapshot interface, and converts it.
#include <sys/mman.h>

#include "common/system.h"
#include "postmortem/conversion/stop_writer.h"
#include "postmortem/core_dump/core_dump.h"
#include "replayer/trace.h"

namespace cudarr::test {
namespace {

constexpr size_t kMaxVisitedCount = 4;  // Of warps, grids and mappings.

void read_warp_state(const Snapshot& snapshot, const WarpState& warp) {
  std::array<uint8_t, 16> bytes{};
  const unsigned lane = warp.get_leader_lane();
  std::ignore = snapshot.read_registers(warp);
  std::ignore = snapshot.read_call_stack(warp, lane);
  snapshot.read_shared(warp, DeviceAddress(snapshot.read_shared_size(warp).value_or(0) - 8), bytes);
  snapshot.read_local(warp, lane, snapshot.read_stack_range(warp).value_or(AddressRange()).start, bytes);
  snapshot.read_generic(warp, lane, warp.pc[lane], bytes);
}

void read_snapshot(const Snapshot& snapshot) {
  const auto take_first = [](auto items) { return items.first(std::min(items.size(), kMaxVisitedCount)); };
  std::array<uint8_t, 16> bytes{};
  for (const AddressRange& mapping : take_first(snapshot.get_mappings()))
    snapshot.read_global(mapping.start + mapping.size - 8, bytes);
  const std::vector<WarpState> warps = read_all_warps(snapshot).value();
  for (const WarpState& warp : take_first(std::span(warps))) read_warp_state(snapshot, warp);
  for (const uint32_t device : snapshot.get_active_devices()) {
    const std::vector<GridInfo> grids = snapshot.list_grids(device).value();
    for (const GridInfo& grid : take_first(std::span(grids)))
      for (unsigned bank = 0; bank < 5; ++bank) snapshot.read_constant_bank(grid, bank);
  }
}

// Running nvdisasm would take a thousand times as long as the rest.
Result<std::vector<std::string>> list_as_loads(std::string_view /*architecture*/, std::span<const uint8_t> code) {
  return std::vector<std::string>(code.size() / kInstructionBytes, "LDG.E R0, desc[UR4][R2.64]");
}

std::string get_descriptor_path(const Descriptor& file) { return format_text("/proc/self/fd/{}", file.get()); }

void convert_input(std::span<const uint8_t> input) {
  const Descriptor dump_file(memfd_create("dump", 0)), trace_file(memfd_create("trace", 0));
  write_all(dump_file, as_text(input), "the input").value();
  is_core_dump(get_descriptor_path(dump_file));
  const auto dump = CoreDump::open(get_descriptor_path(dump_file));
  if (!dump) return;
  read_snapshot(*dump->snapshot);
  auto stop = read_stop(*dump->snapshot, list_as_loads);
  if (!stop) return;
  TraceWriter writer = TraceWriter::create(get_descriptor_path(trace_file)).value();
  writer.set_run({}, {}).value();
  if (!write_stop(*dump->snapshot, *stop, std::nullopt, writer) || !writer.close()) return;
  // A dump that is accepted must give warps and a stop that pass the checks of the trace reader.
  Trace::open(get_descriptor_path(trace_file)).value().get_stops().value();
}

}  // namespace
}  // namespace cudarr::test

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  cudarr::test::convert_input({data, size});
  return 0;
}
