#include "recorder/agent/graphs.h"

#include <queue>
#include <unordered_map>

#include "recorder/agent/driver.h"
#include "recorder/agent/transfers.h"

namespace cudarr::agent {
namespace {

// Each node comes after those that it depends on, and otherwise in the driver's order.
std::optional<std::vector<CUgraphNode>> sort_nodes_topologically(CUgraph graph) {
  CallSequence calls;
  size_t node_count = 0, edge_count = 0;
  calls(get_driver().cuGraphGetNodes, graph, nullptr, &node_count);
  calls(get_driver().cuGraphGetEdges, graph, nullptr, nullptr, nullptr, &edge_count);
  std::vector<CUgraphNode> nodes(node_count), from(edge_count), to(edge_count);
  std::vector<CUgraphEdgeData> kinds(edge_count);  // The driver requires these if any edge has non-default data.
  if (node_count != 0) calls(get_driver().cuGraphGetNodes, graph, nodes.data(), &node_count);
  if (edge_count != 0) calls(get_driver().cuGraphGetEdges, graph, from.data(), to.data(), kinds.data(), &edge_count);
  if (!calls.ok()) return std::nullopt;

  std::unordered_map<CUgraphNode, size_t> index;
  for (size_t i = 0; i < node_count; ++i) index[nodes[i]] = i;
  std::vector<std::vector<size_t>> dependents(node_count);
  std::vector<size_t> dependency_counts(node_count);
  for (size_t i = 0; i < edge_count; ++i) {
    dependents[index[from[i]]].push_back(index[to[i]]);
    ++dependency_counts[index[to[i]]];
  }
  std::priority_queue<size_t, std::vector<size_t>, std::greater<>> ready;
  for (size_t i = 0; i < node_count; ++i)
    if (dependency_counts[i] == 0) ready.push(i);
  std::vector<CUgraphNode> ordered;
  while (!ready.empty()) {
    const size_t next = ready.top();
    ready.pop();
    ordered.push_back(nodes[next]);
    for (const size_t dependent : dependents[next])
      if (--dependency_counts[dependent] == 0) ready.push(dependent);
  }
  return ordered;
}

template <class Values, class Convert>
Node read_node_parameters(const DriverFunction<CUresult(CUgraphNode, Values*)>& get, CUgraphNode handle,
                          Convert convert) {
  Values values{};  // NOLINT(bugprone-invalid-enum-default-initialization): the driver fills it in.
  return get(handle, &values) == CUDA_SUCCESS ? convert(values) : Node{.opaque = true};
}

Node make_allocation_node(const CUDA_MEM_ALLOC_NODE_PARAMS& values) {
  return {.work = {{Allocation{DeviceAddress(values.dptr), values.bytesize, MemoryKind::kPool}}}};
}

Node make_free_node(CUdeviceptr address) { return {.work = {{Free{DeviceAddress(address)}}}}; }

// An update has the same shape as what it replaces. The program still identifies the nodes by their original handles.
void replace_node(Node& node, Node values) {
  node.opaque = values.opaque;
  node.hides_order = values.hides_order;
  node.work = std::move(values.work);
  if (node.children.size() != values.children.size()) {
    node.children = std::move(values.children);
    return;
  }
  for (size_t i = 0; i < node.children.size(); ++i) replace_node(node.children[i], std::move(values.children[i]));
}

Node* find_descendant(Node& node, CUgraphNode handle) {
  if (node.handle == handle) return &node;
  for (Node& child : node.children)
    if (Node* found = find_descendant(child, handle)) return found;
  return nullptr;
}

}  // namespace

Node GraphRegistry::make_kernel_node(const CUDA_KERNEL_NODE_PARAMS& values) {
  if (CUlibrary library = nullptr; values.func != nullptr && values.kern != nullptr &&
                                   get_driver().cuKernelGetLibrary(&library, values.kern) == CUDA_SUCCESS)
    functions_.set_library(values.func, library);
  auto launch = functions_.describe_launch(values);
  return launch ? Node{.work = {std::move(*launch)}} : Node{.opaque = true};
}

Node GraphRegistry::make_copy_node(const CUDA_MEMCPY3D& values) {
  Node node;
  for (const Copy& copy : to_copies(values)) node.work.push_back({copy});
  return node;
}

Node GraphRegistry::make_memset_node(const CUDA_MEMSET_NODE_PARAMS& values) { return {.work = {{to_memset(values)}}}; }

Node GraphRegistry::make_graph_node(CUgraph graph) {
  const auto handles = sort_nodes_topologically(graph);
  if (!handles) return {.opaque = true};
  Node node;
  for (CUgraphNode handle : *handles) node.children.emplace_back(read_node(handle)).handle = handle;
  return node;
}

Node GraphRegistry::read_node(CUgraphNode handle) {
  CUgraphNodeType type{};
  if (get_driver().cuGraphNodeGetType(handle, &type) != CUDA_SUCCESS) return {.opaque = true};
  switch (type) {
    case CU_GRAPH_NODE_TYPE_KERNEL:
      return read_node_parameters(get_driver().cuGraphKernelNodeGetParams, handle,
                                  [this](auto& values) { return make_kernel_node(values); });
    case CU_GRAPH_NODE_TYPE_GRAPH:
      return read_node_parameters(get_driver().cuGraphChildGraphNodeGetGraph, handle,
                                  [this](auto child) { return make_graph_node(child); });
    case CU_GRAPH_NODE_TYPE_MEMCPY:
      return read_node_parameters(get_driver().cuGraphMemcpyNodeGetParams, handle, make_copy_node);
    case CU_GRAPH_NODE_TYPE_MEMSET:
      return read_node_parameters(get_driver().cuGraphMemsetNodeGetParams, handle, make_memset_node);
    case CU_GRAPH_NODE_TYPE_MEM_ALLOC:
      return read_node_parameters(get_driver().cuGraphMemAllocNodeGetParams, handle, make_allocation_node);
    case CU_GRAPH_NODE_TYPE_MEM_FREE:
      return read_node_parameters(get_driver().cuGraphMemFreeNodeGetParams, handle, make_free_node);
    case CU_GRAPH_NODE_TYPE_EMPTY:
    case CU_GRAPH_NODE_TYPE_EXT_SEMAS_SIGNAL:
      return {};
    case CU_GRAPH_NODE_TYPE_HOST:
    case CU_GRAPH_NODE_TYPE_WAIT_EVENT:
    case CU_GRAPH_NODE_TYPE_EVENT_RECORD:
    case CU_GRAPH_NODE_TYPE_EXT_SEMAS_WAIT:
      return {.hides_order = true};
    case CU_GRAPH_NODE_TYPE_CONDITIONAL:
      return {.opaque = true};
    default:  // A batch of memory operations, or a type that is newer than cuda.h.
      return {.opaque = true, .hides_order = true};
  }
}

void GraphRegistry::add(CUgraphExec graph, Node root) {
  const std::scoped_lock lock(mutex_);
  graphs_[graph] = {.number = ++graph_count_, .root = std::move(root)};
}

Node* GraphRegistry::find(CUgraphExec graph, CUgraphNode node) {
  const auto found = graphs_.find(graph);
  return found != graphs_.end() ? find_descendant(found->second.root, node) : nullptr;
}

void GraphRegistry::update(CUgraphExec graph, CUgraphNode node, Node values) {
  const std::scoped_lock lock(mutex_);
  if (Node* found = find(graph, node)) return replace_node(*found, std::move(values));
  log_.write(protocol::Lost::kCall);
}

void GraphRegistry::enable(CUgraphExec graph, CUgraphNode node, bool enabled) {
  const std::scoped_lock lock(mutex_);
  if (Node* found = find(graph, node)) found->enabled = enabled;
}

void GraphRegistry::remove(CUgraphExec graph) {
  const std::scoped_lock lock(mutex_);
  graphs_.erase(graph);
}

void GraphRegistry::collect_work(const Node& node, std::vector<WorkItem>& work) {
  if (!node.enabled) return;
  if (node.hides_order) log_.write(protocol::Lost::kOrder);
  if (node.opaque) {
    log_.write(protocol::Lost::kGraphNode);
    work.push_back({kUnloggedWrite});  // After the allocation nodes that it depends on.
  }
  work.insert(work.end(), node.work.begin(), node.work.end());
  for (const Node& child : node.children) collect_work(child, work);
}

std::vector<WorkItem> GraphRegistry::describe_next_launch(CUgraphExec graph) {
  const std::scoped_lock lock(mutex_);
  const auto found = graphs_.find(graph);
  if (found == graphs_.end()) return {{kUnloggedWrite}};
  std::vector<WorkItem> work;
  collect_work(found->second.root, work);
  for (WorkItem& item : work) {
    if (auto* launch = std::get_if<Launch>(&item.what)) {
      launch->graph = found->second.number;
      launch->replay = found->second.launch_count + 1;
    }
  }
  return work;
}

bool GraphRegistry::count_launch(CUgraphExec graph) {
  const std::scoped_lock lock(mutex_);
  const auto found = graphs_.find(graph);
  if (found != graphs_.end()) ++found->second.launch_count;
  return found != graphs_.end();
}

}  // namespace cudarr::agent
