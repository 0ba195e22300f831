// The operations of each executable graph. Its nodes bypass the hooks when they run, and the source graph may have been
// destroyed by then, so they are read at instantiation and at each update.
#pragma once

#include <map>
#include <mutex>
#include <vector>

#include "recorder/agent/functions.h"

namespace cudarr::agent {

struct Node {
  CUgraphNode handle = nullptr;
  bool enabled = true;
  bool opaque = false;       // It may have effects that `work` does not describe.
  bool hides_order = false;  // It may order work outside the graph, which the log cannot express.
  std::vector<WorkItem> work;
  std::vector<Node> children;  // Of a child graph, each after those that it depends on.
};

class GraphRegistry {
 public:
  GraphRegistry(FunctionRegistry& functions, EventLog& log) : functions_(functions), log_(log) {}

  Node make_kernel_node(const CUDA_KERNEL_NODE_PARAMS& values);
  static Node make_copy_node(const CUDA_MEMCPY3D& values);
  static Node make_memset_node(const CUDA_MEMSET_NODE_PARAMS& values);
  Node make_graph_node(CUgraph graph);

  void add(CUgraphExec graph, Node root);
  void update(CUgraphExec graph, CUgraphNode node, Node values);  // A null node is the whole graph.
  void enable(CUgraphExec graph, CUgraphNode node, bool enabled);
  void remove(CUgraphExec graph);

  std::vector<WorkItem> describe_next_launch(CUgraphExec graph);
  bool count_launch(CUgraphExec graph);  // Once the driver has accepted it. False if the graph is unknown.

 private:
  struct Graph {
    uint64_t number = 0;
    uint64_t launch_count = 0;
    Node root;
  };

  Node read_node(CUgraphNode handle);
  Node* find(CUgraphExec graph, CUgraphNode node);
  void collect_work(const Node& node, std::vector<WorkItem>& work);

  FunctionRegistry& functions_;
  EventLog& log_;
  std::mutex mutex_;
  std::map<CUgraphExec, Graph> graphs_;
  uint64_t graph_count_ = 0;
};

}  // namespace cudarr::agent
