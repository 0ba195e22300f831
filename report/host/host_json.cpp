#include "report/host/host_json.h"

#include <array>
#include <nlohmann/json.hpp>

#include "common/format.h"
#include "common/text.h"
#include "replayer/cursor.h"
#include "replayer/source_location.h"

namespace cudarr {
namespace {

using nlohmann::ordered_json;

// A string, because many JSON parsers cannot hold 64 bits in a number.
std::string format_json_address(DeviceAddress address) { return format_text("{:#x}", address.value); }

ordered_json make_call_site_json(const HostCallSite& call_site) {
  return call_site.line == 0 ? ordered_json() : ordered_json{{"file", call_site.file}, {"line", call_site.line}};
}

ordered_json make_allocation_json(const AllocationInfo& info) {
  const Allocation& allocation = info.allocation;
  const bool freed = info.state == AllocationState::kFreed;
  return {{"address", format_json_address(allocation.address)},
          {"size", allocation.size},
          {"kind", to_string(allocation.kind)},
          {"name", allocation.name.empty() ? ordered_json() : ordered_json(demangle(allocation.name))},
          {"allocated_at", make_call_site_json(info.allocated_at)},
          {"freed", freed},
          {"freed_at", freed ? make_call_site_json(info.released_at) : ordered_json()}};
}

ordered_json make_writer_object(std::string_view kind, RunId run, std::string_view file, uint32_t line) {
  return {{"kind", kind},
          {"run", run.value},
          {"file", line == 0 ? ordered_json() : ordered_json(file)},
          {"line", line == 0 ? ordered_json() : ordered_json(line)},
          {"kernel", nullptr},
          {"launch", nullptr},
          {"block", nullptr},
          {"thread", nullptr}};
}

ordered_json make_device_writer_json(const Trace& trace, const RecordedWrite& write) {
  const Warp& warp = trace.warp(write.position.warp);
  const auto cursor = Cursor::open(trace, write.position);
  const SourceLine source = cursor ? get_user_line(cursor->code(), cursor->step().instruction) : SourceLine();
  const Dim3 thread = warp.get_thread_coordinates(write.lane);
  ordered_json writer = make_writer_object(write.atomic ? "atomic" : "store", warp.run, source.file, source.line);
  writer["kernel"] = get_function_name(trace.kernel(warp.kernel).symbol);
  if (warp.launch) writer["launch"] = warp.launch->value;
  writer["block"] = std::array{warp.block.x, warp.block.y, warp.block.z};
  writer["thread"] = std::array{thread.x, thread.y, thread.z};
  return writer;
}

// The trace's events and stacks have been read, because the analysis found `event_index` there.
ordered_json make_host_writer_json(const Trace& trace, size_t event_index) {
  const HostEvent& event = (*trace.get_events())[event_index];
  const HostFrame* frame = find_user_frame((*trace.get_stacks())[event.stack.value]);
  const std::string_view kind = std::holds_alternative<Memset>(event.payload) ? "memset" : "copy";
  return frame != nullptr ? make_writer_object(kind, event.run, frame->file, frame->line)
                          : make_writer_object(kind, event.run, {}, 0);
}

}  // namespace

ordered_json make_position_json(const AllocationOffset& position) {
  return {{"allocation", make_allocation_json(position.base)}, {"offset", position.get_offset()}};
}

ordered_json make_argument_json(const ArgumentOffset& position) {
  return {{"argument",
           {{"number", position.word.index + 1},
            {"byte", position.word.offset_in_parameter.value_or(0)},
            {"pointer", format_json_address(DeviceAddress(position.word.value))},
            {"offset", position.get_offset()}}}};
}

ordered_json make_address_json(const ResolvedAddress& address) {
  ordered_json object = {{"space", to_string(address.location.space)},
                         {"address", format_json_address(address.location.address)},
                         {"allocation", nullptr},
                         {"offset", nullptr}};
  if (address.position) object.update(make_position_json(*address.position));
  if (address.argument) object.update(make_argument_json(*address.argument));
  return object;
}

ordered_json make_writer_json(const Trace& trace, const Provenance& provenance) {
  if (provenance.write) return make_device_writer_json(trace, *provenance.write);
  for (const HostCause& cause : provenance.causes)
    if (std::holds_alternative<host_cause::LastHostWrite>(cause.detail) ||
        std::holds_alternative<host_cause::ConfirmedHostWrite>(cause.detail))
      return make_host_writer_json(trace, cause.event);
  return nullptr;
}

}  // namespace cudarr
