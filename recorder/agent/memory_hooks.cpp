// Allocations, copies and memsets. They are logged once the driver has accepted them, and not while they are captured.
#include "recorder/agent/green_contexts.h"
#include "recorder/agent/handlers.h"
#include "recorder/agent/session.h"
#include "recorder/agent/transfers.h"

namespace cudarr::agent {
namespace {

bool is_captured(const Call& call) { return call.has_stream() && !executes_immediately(call.stream()); }
bool forward_unless_captured(Call& call) { return call.forward() && !is_captured(call); }
HostEvent make_call_event(const Call& call, EventPayload what) {
  return get_event_log().make_event(std::move(what), call.stream(), call.has_stream());
}

void log_allocation(const Call& call, Allocation allocation, const void* owner) {
  if (allocation.size != 0)
    get_event_log().write(protocol::Allocated{make_call_event(call, std::move(allocation)), handle_to_integer(owner)});
}

void log_in_context(const Call& call, CUdeviceptr address, size_t size, MemoryKind kind) {
  log_allocation(call, {DeviceAddress(address), size, kind}, get_owning_context(get_current_context()));
}

// Returns 0 if no allocation starts at `address`.
size_t get_allocation_size(CUdeviceptr address) {
  CUdeviceptr start = 0;
  size_t size = 0;
  return get_driver().cuMemGetAddressRange(&start, &size, address) == CUDA_SUCCESS && start == address ? size : 0;
}

// `forward_free` forwards the call, and returns whether the memory was freed.
void log_free(const Call& call, CUdeviceptr address, size_t size, auto forward_free) {
  const HostEvent event = make_call_event(call, Free{DeviceAddress(address)});
  get_event_log().write(protocol::FreeBegan{event, size});
  get_event_log().write(protocol::FreeEnded{event.thread, forward_free()});
}

void log_copy(Call& call, CopyKind kind, CUdeviceptr to, CUdeviceptr from, size_t size) {
  if (forward_unless_captured(call))
    get_event_log().write(make_call_event(call, Copy{kind, DeviceAddress(to), DeviceAddress(from), size}));
}

void log_copies(const Call& call, std::span<const Copy> copies) {
  HostEvent event = make_call_event(call, {});
  for (const Copy& copy : copies) {
    event.payload = copy;
    get_event_log().write(event);
  }
}

}  // namespace

void allocate_device(Call& call, CUdeviceptr* address, size_t size) {
  if (call.forward()) log_in_context(call, *address, size, MemoryKind::kDevice);
}

void allocate_pitched(Call& call, CUdeviceptr* address, size_t* pitch, size_t /*width*/, size_t height) {
  if (call.forward()) log_in_context(call, *address, *pitch * height, MemoryKind::kDevice);
}

void allocate_pinned(Call& call, CUdeviceptr* address, size_t size) {
  if (call.forward()) log_in_context(call, *address, size, MemoryKind::kPinned);
}

void allocate_managed(Call& call, CUdeviceptr* address, size_t size) {
  if (call.forward()) log_in_context(call, *address, size, MemoryKind::kManaged);
}

void allocate_from_pool(Call& call, CUdeviceptr* address, size_t size) {
  if (forward_unless_captured(call)) log_allocation(call, {DeviceAddress(*address), size, MemoryKind::kPool}, nullptr);
}

void register_host(Call& call, CUdeviceptr address, size_t size) {
  if (call.forward()) log_in_context(call, address, size, MemoryKind::kPinned);
}

void create_memory_handle(Call& call, CUmemGenericAllocationHandle* handle) {
  if (call.forward()) get_event_log().write(protocol::HandleCreated{*handle});
}

void map_memory(Call& call, CUdeviceptr address, size_t size, size_t /*offset*/, CUmemGenericAllocationHandle handle) {
  const Allocation mapping{DeviceAddress(address), size, MemoryKind::kMapped};
  if (call.forward())
    get_event_log().write(protocol::Allocated{.event = make_call_event(call, mapping), .handle = handle});
}

void export_memory(Call& call, void* result, CUdeviceptr address) { export_memory_range(call, result, address, 1); }

void export_memory_range(Call& call, void* /*result*/, CUdeviceptr address, size_t size) {
  if (call.forward()) get_event_log().write(protocol::Exported{DeviceAddress(address), size});
}

void export_memory_handle(Call& call, void* /*result*/, CUmemGenericAllocationHandle handle) {
  if (call.forward()) get_event_log().write(protocol::Exported{.handle = handle});
}

void find_variable(Call& call, CUdeviceptr* address, size_t* size, void* module_or_library, const char* name) {
  if (call.forward() && address != nullptr && size != nullptr)
    log_allocation(call, {DeviceAddress(*address), *size, MemoryKind::kVariable, name}, module_or_library);
}

void import_memory(Call& call, CUdeviceptr* address) {
  if (call.forward()) log_in_context(call, *address, get_allocation_size(*address), MemoryKind::kMapped);
}

void map_external_memory(Call& call, CUdeviceptr* address, CUexternalMemory,
                         const CUDA_EXTERNAL_MEMORY_BUFFER_DESC* buffer) {
  if (call.forward()) log_in_context(call, *address, buffer->size, MemoryKind::kMapped);
}

void find_graphics_buffer(Call& call, CUdeviceptr* address, size_t* size, CUgraphicsResource resource) {
  if (call.forward() && address != nullptr)
    log_allocation(
        call, {DeviceAddress(*address), size != nullptr ? *size : get_allocation_size(*address), MemoryKind::kMapped},
        resource);
}

void free_memory(Call& call, CUdeviceptr address) { unmap_memory(call, address, 1); }

void unmap_memory(Call& call, CUdeviceptr address, size_t size) {
  if (address != 0 && !is_captured(call)) log_free(call, address, size, [&] { return call.forward(); });
}

// A handle can be opened several times, and only the last close unmaps it.
void close_imported_memory(Call& call, CUdeviceptr address) {
  log_free(call, address, 1, [&] { return call.forward() && get_allocation_size(address) == 0; });
}

void unmap_graphics(Call& call, unsigned count, CUgraphicsResource* resources) {
  if (!call.forward()) return;
  for (CUgraphicsResource resource : std::span(resources, count))
    get_event_log().write(protocol::OwnerEnded{make_call_event(call, {}), handle_to_integer(resource)});
}

void unregister_graphics(Call& call, CUgraphicsResource resource) { unmap_graphics(call, 1, &resource); }

void copy_unified(Call& call, CUdeviceptr to, CUdeviceptr from, size_t size) {
  if (forward_unless_captured(call)) get_event_log().write(make_call_event(call, make_unified_copy(to, from, size)));
}

void copy_to_device(Call& call, CUdeviceptr to, CUdeviceptr from, size_t size) {
  log_copy(call, CopyKind::kHostToDevice, to, from, size);
}

void copy_to_host(Call& call, CUdeviceptr to, CUdeviceptr from, size_t size) {
  log_copy(call, CopyKind::kDeviceToHost, to, from, size);
}

void copy_on_device(Call& call, CUdeviceptr to, CUdeviceptr from, size_t size) {
  log_copy(call, CopyKind::kDeviceToDevice, to, from, size);
}

void copy_peer(Call& call, CUdeviceptr to, CUcontext, CUdeviceptr from, CUcontext, size_t size) {
  copy_on_device(call, to, from, size);
}

void copy_to_array(Call& call, CUarray, size_t /*offset*/, CUdeviceptr from, size_t size) {
  copy_unified(call, 0, from, size);
}

void copy_from_array(Call& call, CUdeviceptr to, CUarray, size_t /*offset*/, size_t size) {
  copy_unified(call, to, 0, size);
}

void copy_between_arrays(Call& call, CUarray, size_t /*to_offset*/, CUarray, size_t /*from_offset*/, size_t size) {
  copy_on_device(call, 0, 0, size);
}

void copy_2d(Call& call, const CUDA_MEMCPY2D* copy) {
  if (forward_unless_captured(call)) log_copies(call, to_copies(*copy));
}

void copy_3d(Call& call, const CUDA_MEMCPY3D* copy) {
  if (forward_unless_captured(call)) log_copies(call, to_copies(*copy));
}

void copy_3d_peer(Call& call, const CUDA_MEMCPY3D_PEER* copy) {
  // The two differ only in that this one has contexts where the other has reserved members.
  if (forward_unless_captured(call)) log_copies(call, to_copies(std::bit_cast<CUDA_MEMCPY3D>(*copy)));
}

void copy_batch(Call& call, const CUdeviceptr* to, const CUdeviceptr* from, const size_t* sizes, size_t count) {
  if (!forward_unless_captured(call)) return;
  std::vector<Copy> copies(count);
  for (size_t i = 0; i < count; ++i) copies[i] = make_unified_copy(to[i], from[i], sizes[i]);
  log_copies(call, copies);
}

void copy_3d_batch(Call& call, size_t count, const CUDA_MEMCPY3D_BATCH_OP* copies) {
  if (!forward_unless_captured(call)) return;
  for (const CUDA_MEMCPY3D_BATCH_OP& copy : std::span(copies, count)) {
    if (const auto slices = to_copies(copy)) {
      log_copies(call, *slices);
    } else {
      call_not_logged(call);
    }
  }
}

void copy_3d_operands(Call& call, const CUDA_MEMCPY3D_BATCH_OP* copy) { copy_3d_batch(call, 1, copy); }

void run_memory_operations(Call& call, CUstream stream, unsigned count, const CUstreamBatchMemOpParams* operations) {
  if (!forward_unless_captured(call)) return;
  for (const CUstreamBatchMemOpParams& item : std::span(operations, count)) {
    switch (item.operation) {
      case CU_STREAM_MEM_OP_WRITE_VALUE_32:
        write_value<uint32_t>(call, stream, item.writeValue.address, item.writeValue.value);
        break;
      case CU_STREAM_MEM_OP_WRITE_VALUE_64:
        write_value<uint64_t>(call, stream, item.writeValue.address, item.writeValue.value64);
        break;
      case CU_STREAM_MEM_OP_WAIT_VALUE_32:
      case CU_STREAM_MEM_OP_WAIT_VALUE_64:
        not_logged<Lost::kOrder>(call);
        break;
      case CU_STREAM_MEM_OP_BARRIER:
      case CU_STREAM_MEM_OP_FLUSH_REMOTE_WRITES:
        break;
      default:
        call_not_logged(call);
    }
  }
}

// GPUDirect RDMA requires CU_POINTER_ATTRIBUTE_SYNC_MEMOPS of the memory that it uses.
void set_pointer_attribute(Call& call, const unsigned* value, CUpointer_attribute attribute, CUdeviceptr address) {
  if (attribute == CU_POINTER_ATTRIBUTE_SYNC_MEMOPS && call.forward() && *value != 0)
    export_memory(call, nullptr, address);
}

void call_not_logged(Call& call) {
  if (forward_unless_captured(call)) get_event_log().write(protocol::Lost::kCall);
}

void log_memset(Call& call, const CUDA_MEMSET_NODE_PARAMS& values) {
  if (forward_unless_captured(call)) get_event_log().write(make_call_event(call, to_memset(values)));
}

}  // namespace cudarr::agent
