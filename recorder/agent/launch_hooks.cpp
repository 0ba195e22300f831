#include "recorder/agent/handlers.h"
#include "recorder/agent/session.h"

namespace cudarr::agent {
namespace {

// The context of a stream whose work is to be logged. Null while it is being captured, or if it is not valid.
CUcontext get_execution_context(Call& call, CUstream stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  CUcontext context = nullptr;
  const bool known = get_driver().cuStreamIsCapturing(stream, &status) == CUDA_SUCCESS;
  if (status != CU_STREAM_CAPTURE_STATUS_NONE) return nullptr;
  if (known && get_driver().cuStreamGetCtx(stream, &context) == CUDA_SUCCESS && context != nullptr) return context;
  launch_not_logged(call);
  return nullptr;
}

void submit_launch(Call& call, CUstream stream, CUDA_KERNEL_NODE_PARAMS values) {
  Session& session = Session::get();
  values.ctx = get_execution_context(call, stream);
  if (values.ctx == nullptr) return;
  auto kernel = session.functions.describe_launch(values);
  if (!kernel) return launch_not_logged(call);
  std::vector<WorkItem> work;
  work.push_back(std::move(*kernel));
  session.launcher.submit(call, stream, values.ctx, std::move(work));
}

// cuLaunchKernel and cuLaunchCooperativeKernel agree in all but the last argument.
void launch_from_arguments(Call& call, void** extra) {
  const auto number = [&call](size_t index) { return call.argument<unsigned>(index); };
  submit_launch(call, call.stream(),
                {call.argument<CUfunction>(0), number(1), number(2), number(3), number(4), number(5), number(6),
                 number(7), call.argument<void**>(9), extra});
}

// What a launch attribute does that the log cannot express.
std::optional<Lost> get_attribute_loss(const CUlaunchAttribute& attribute) {
  switch (attribute.id) {
    case CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_EVENT:
    case CU_LAUNCH_ATTRIBUTE_LAUNCH_COMPLETION_EVENT:
      return Lost::kOrder;  // They record an event before the kernel has ended.
    case CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION:
      return attribute.value.programmaticStreamSerializationAllowed != 0 ? std::optional(Lost::kOverlap) : std::nullopt;
    default:
      return std::nullopt;
  }
}

GraphRegistry& get_graphs() { return Session::get().graphs; }

// Converts another version of the parameter struct, whose common members have the same names.
template <class Other>
CUDA_KERNEL_NODE_PARAMS to_kernel_parameters(const Other& other) {
  return {other.func,      other.gridDimX,  other.gridDimY,       other.gridDimZ,     other.blockDimX,
          other.blockDimY, other.blockDimZ, other.sharedMemBytes, other.kernelParams, other.extra};
}

}  // namespace

void launch_not_logged(Call& call) {
  if (CUcontext context = get_current_context())
    Session::get().launcher.submit(call, CU_STREAM_LEGACY, context, {{kUnloggedWrite}});
  not_logged<Lost::kLaunch>(call);
}

void launch_kernel(Call& call) { launch_from_arguments(call, call.argument<void**>(10)); }
void launch_cooperative(Call& call) { launch_from_arguments(call, nullptr); }

void launch_configured(Call& call, const CUlaunchConfig* config, CUfunction function, void** parameters, void** extra) {
  if (config == nullptr) return;
  CUstream stream = call.resolve_stream(config->hStream);
  submit_launch(call, stream,
                {function, config->gridDimX, config->gridDimY, config->gridDimZ, config->blockDimX, config->blockDimY,
                 config->blockDimZ, config->sharedMemBytes, parameters, extra});
  if (!call.forward() || config->attrs == nullptr) return;
  for (const CUlaunchAttribute& attribute : std::span(config->attrs, config->numAttrs))
    if (const auto loss = get_attribute_loss(attribute); loss && executes_immediately(stream))
      get_event_log().write(*loss);
}

void begin_capture(Call& call) {
  ++active_capture_count;
  if (!call.forward()) --active_capture_count;
}

// An invalidated capture also ends, with an error.
void end_capture(Call& call) {
  const bool was_open = !executes_immediately(call.stream());
  if (!call.forward() && !(was_open && executes_immediately(call.stream()))) return;
  // The capture may have begun with a call that bypassed the hooks.
  for (int count = active_capture_count; count > 0 && !active_capture_count.compare_exchange_weak(count, count - 1);)
    continue;
}

void launch_graph(Call& call, CUgraphExec graph) {
  CUcontext context = get_execution_context(call, call.stream());
  if (context == nullptr) return;
  Session::get().launcher.submit(call, call.stream(), context, get_graphs().describe_next_launch(graph));
  if (call.forward() && !get_graphs().count_launch(graph)) Session::get().log.write(Lost::kLaunch);
}

void instantiate_graph(Call& call, CUgraphExec* executable, CUgraph graph) {
  if (call.forward()) get_graphs().add(*executable, get_graphs().make_graph_node(graph));
}

void update_graph(Call& call, CUgraphExec graph, CUgraph source) { set_child_node(call, graph, nullptr, source); }

void destroy_graph(Call&, CUgraphExec graph) { get_graphs().remove(graph); }

void set_kernel_node_v1(Call& call, CUgraphExec graph, CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS_v1* values) {
  if (call.forward()) get_graphs().update(graph, node, get_graphs().make_kernel_node(to_kernel_parameters(*values)));
}

void set_kernel_node(Call& call, CUgraphExec graph, CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS* values) {
  if (!call.forward()) return;
  // The driver reads the last two members only when there is no function, so they may hold anything otherwise.
  get_graphs().update(graph, node,
                      get_graphs().make_kernel_node(values->func != nullptr ? to_kernel_parameters(*values) : *values));
}

void set_copy_node(Call& call, CUgraphExec graph, CUgraphNode node, const CUDA_MEMCPY3D* values) {
  if (call.forward()) get_graphs().update(graph, node, GraphRegistry::make_copy_node(*values));
}

void set_memset_node(Call& call, CUgraphExec graph, CUgraphNode node, const CUDA_MEMSET_NODE_PARAMS* values) {
  if (call.forward()) get_graphs().update(graph, node, GraphRegistry::make_memset_node(*values));
}

void set_child_node(Call& call, CUgraphExec graph, CUgraphNode node, CUgraph child) {
  if (call.forward()) get_graphs().update(graph, node, get_graphs().make_graph_node(child));
}

void set_any_node(Call& call, CUgraphExec graph, CUgraphNode node, const CUgraphNodeParams* values) {
  if (!call.forward()) return;
  if (values->type == CU_GRAPH_NODE_TYPE_KERNEL) {
    const auto kernel = std::bit_cast<CUDA_KERNEL_NODE_PARAMS>(values->kernel);
    set_kernel_node(call, graph, node, &kernel);
  } else if (values->type == CU_GRAPH_NODE_TYPE_MEMSET) {
    const auto& memset_parameters = values->memset;
    const CUDA_MEMSET_NODE_PARAMS memset{memset_parameters.dst,   memset_parameters.pitch,
                                         memset_parameters.value, memset_parameters.elementSize,
                                         memset_parameters.width, memset_parameters.height};
    set_memset_node(call, graph, node, &memset);
  } else if (values->type == CU_GRAPH_NODE_TYPE_MEMCPY) {
    set_copy_node(call, graph, node, &values->memcpy.copyParams);
  } else if (values->type == CU_GRAPH_NODE_TYPE_GRAPH) {
    set_child_node(call, graph, node, values->graph.graph);
  }
}

void enable_node(Call& call, CUgraphExec graph, CUgraphNode node, unsigned enabled) {
  if (call.forward()) get_graphs().enable(graph, node, enabled != 0);
}

}  // namespace cudarr::agent
