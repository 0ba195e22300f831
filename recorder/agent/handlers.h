// What the hooks do in the recorded process. Each takes the leading arguments of the driver functions that
// hook_table.h gives it. A call that a handler does not forward is forwarded after it.
#pragma once

#include "recorder/agent/call.h"
#include "recorder/agent/session.h"

namespace cudarr::agent {

using protocol::Lost;

// Records a data loss for a call whose effect the log cannot represent.
template <Lost kWhat>
void not_logged(Call& call) {
  if (call.forward()) Session::get().log.write(kWhat);
}

// launch_hooks.cpp
void launch_not_logged(Call&);
void launch_cooperative(Call&);
void launch_kernel(Call&);
void launch_configured(Call&, const CUlaunchConfig* config, CUfunction function, void** parameters, void** extra);
void begin_capture(Call&);
void end_capture(Call&);
void launch_graph(Call&, CUgraphExec graph);
void instantiate_graph(Call&, CUgraphExec* executable, CUgraph graph);
void update_graph(Call&, CUgraphExec graph, CUgraph source);
void destroy_graph(Call&, CUgraphExec graph);
void set_kernel_node_v1(Call&, CUgraphExec graph, CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS_v1* values);
void set_kernel_node(Call&, CUgraphExec graph, CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS* values);
void set_copy_node(Call&, CUgraphExec graph, CUgraphNode node, const CUDA_MEMCPY3D* values);
void set_memset_node(Call&, CUgraphExec graph, CUgraphNode node, const CUDA_MEMSET_NODE_PARAMS* values);
void set_child_node(Call&, CUgraphExec graph, CUgraphNode node, CUgraph child);
void set_any_node(Call&, CUgraphExec graph, CUgraphNode node, const CUgraphNodeParams* values);
void enable_node(Call&, CUgraphExec graph, CUgraphNode node, unsigned enabled);

// code_hooks.cpp
void load_module(Call&, CUmodule* module, const void* image);
void load_module_with_options(Call&, CUmodule* module, const void* image);
void load_module_file(Call&, CUmodule* module, const char* path);
void load_library(Call&, CUlibrary* library, const void* image, CUjit_option* options, void** values, unsigned count);
void add_to_link(Call&, CUlinkState link, CUjitInputType type);

// lifetime_hooks.cpp
void get_kernel_function(Call&, CUfunction* function, CUkernel kernel);
void get_library_module(Call&, CUmodule* module, CUlibrary library);
void unload(Call&, void* module_or_library);
void create_context(Call&, CUcontext* context);
void retain_primary_context(Call&, CUcontext* context, CUdevice device);
void destroy_context(Call&, CUcontext context);
void release_primary_context(Call&, CUdevice device);
void reset_primary_context(Call&, CUdevice device);
void create_green_context(Call&, CUgreenCtx* handle, CUdevResourceDesc resources, CUdevice device);
void destroy_green_context(Call&, CUgreenCtx handle);
void create_stream(Call&, CUstream* stream, unsigned flags);
void create_green_stream(Call&, CUstream* stream, void* context, unsigned flags);
void destroy_stream(Call&);
void destroy_event(Call&, CUevent event);
void record_event(Call&, CUevent event);
void stream_wait_event(Call&, CUstream stream, CUevent event);
void wait_for_stream(Call&);
void wait_for_event(Call&, CUevent event);
void wait_for_context(Call&);
void wait_for_given_context(Call&, CUcontext context);

// memory_hooks.cpp
void allocate_device(Call&, CUdeviceptr* address, size_t size);
void allocate_pitched(Call&, CUdeviceptr* address, size_t* pitch, size_t width, size_t height);
void allocate_pinned(Call&, CUdeviceptr* address, size_t size);
void allocate_managed(Call&, CUdeviceptr* address, size_t size);
void allocate_from_pool(Call&, CUdeviceptr* address, size_t size);
void register_host(Call&, CUdeviceptr address, size_t size);
void create_memory_handle(Call&, CUmemGenericAllocationHandle* handle);
void map_memory(Call&, CUdeviceptr address, size_t size, size_t offset, CUmemGenericAllocationHandle handle);
void export_memory(Call&, void* result, CUdeviceptr address);
void export_memory_range(Call&, void* result, CUdeviceptr address, size_t size);
void export_memory_handle(Call&, void* result, CUmemGenericAllocationHandle handle);
void find_variable(Call&, CUdeviceptr* address, size_t* size, void* module_or_library, const char* name);
void import_memory(Call&, CUdeviceptr* address);
void map_external_memory(Call&, CUdeviceptr* address, CUexternalMemory, const CUDA_EXTERNAL_MEMORY_BUFFER_DESC* buffer);
void find_graphics_buffer(Call&, CUdeviceptr* address, size_t* size, CUgraphicsResource resource);
void free_memory(Call&, CUdeviceptr address);
void unmap_memory(Call&, CUdeviceptr address, size_t size);
void close_imported_memory(Call&, CUdeviceptr address);
void unmap_graphics(Call&, unsigned count, CUgraphicsResource* resources);
void unregister_graphics(Call&, CUgraphicsResource resource);
void copy_unified(Call&, CUdeviceptr to, CUdeviceptr from, size_t size);
void copy_to_device(Call&, CUdeviceptr to, CUdeviceptr from, size_t size);
void copy_to_host(Call&, CUdeviceptr to, CUdeviceptr from, size_t size);
void copy_on_device(Call&, CUdeviceptr to, CUdeviceptr from, size_t size);
void copy_peer(Call&, CUdeviceptr to, CUcontext to_context, CUdeviceptr from, CUcontext from_context, size_t size);
void copy_to_array(Call&, CUarray to, size_t offset, CUdeviceptr from, size_t size);
void copy_from_array(Call&, CUdeviceptr to, CUarray from, size_t offset, size_t size);
void copy_between_arrays(Call&, CUarray to, size_t to_offset, CUarray from, size_t from_offset, size_t size);
void copy_2d(Call&, const CUDA_MEMCPY2D* copy);
void copy_3d(Call&, const CUDA_MEMCPY3D* copy);
void copy_3d_peer(Call&, const CUDA_MEMCPY3D_PEER* copy);
void copy_batch(Call&, const CUdeviceptr* to, const CUdeviceptr* from, const size_t* sizes, size_t count);
void copy_3d_batch(Call&, size_t count, const CUDA_MEMCPY3D_BATCH_OP* copies);
void copy_3d_operands(Call&, const CUDA_MEMCPY3D_BATCH_OP* copy);
void run_memory_operations(Call&, CUstream stream, unsigned count, const CUstreamBatchMemOpParams* operations);
void set_pointer_attribute(Call&, const unsigned* value, CUpointer_attribute attribute, CUdeviceptr address);
void call_not_logged(Call&);
void log_memset(Call&, const CUDA_MEMSET_NODE_PARAMS& values);

template <class Value>
void fill_2d(Call& call, CUdeviceptr to, size_t pitch, Value value, size_t count, size_t rows) {
  log_memset(call, {to, pitch, value, sizeof value, count, rows});
}

template <class Value>
void fill(Call& call, CUdeviceptr to, Value value, size_t count) {
  fill_2d(call, to, 0, value, count, 1);
}

template <class Value>
void write_value(Call& call, CUstream /*stream*/, CUdeviceptr to, Value value) {
  for (unsigned byte = 0; byte < sizeof value; byte += 4)
    fill(call, to + byte, static_cast<uint32_t>(value >> (8 * byte)), 1);
}

}  // namespace cudarr::agent
