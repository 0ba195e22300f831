// Correct programs that write memory, allocate it or order streams in unusual ways. No check may stop them.
#include "driver_entry.h"

constexpr unsigned kCount = 32, kValue = 7;
constexpr size_t kSize = kCount * sizeof(unsigned);

__global__ void fill(unsigned* values) {
  values[threadIdx.x] = kValue;
  __threadfence();
}

__global__ void copy(unsigned* to, const unsigned* from) { to[threadIdx.x] = from[threadIdx.x]; }

// Memory that nothing has written, and a stream.
struct Fixture {
  Fixture() {
    CHECK(cudaMalloc(&values, kSize));
    CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  }

  void launch_graph(cudaGraph_t graph) const {
    cudaGraphExec_t executable;
    CHECK(cudaGraphInstantiate(&executable, graph));
    CHECK(cudaGraphLaunch(executable, stream));
  }

  void end_capture_and_launch() const {
    cudaGraph_t graph;
    CHECK(cudaStreamEndCapture(stream, &graph));
    launch_graph(graph);
  }

  void write_with_memory_operations() const {
    CUstreamBatchMemOpParams operations[kCount] = {};
    for (unsigned i = 0; i < kCount; ++i) {
      operations[i].writeValue.operation = CU_STREAM_MEM_OP_WRITE_VALUE_32;
      operations[i].writeValue.address = reinterpret_cast<CUdeviceptr>(values + i);
      operations[i].writeValue.value = kValue;
    }
    CALL_DRIVER(cuStreamBatchMemOp, stream, kCount, operations, 0);
  }

  void fill_with(cudaLaunchAttribute attribute) const {
    const cudaLaunchConfig_t config{1, kCount, 0, stream, &attribute, 1};
    CHECK(cudaLaunchKernelEx(&config, fill, values));
  }

  uint64_t read_in(cudaStream_t reader) const {
    copy<<<1, kCount, 0, reader>>>(result, values);
    return result.expect([](unsigned) { return kValue; });
  }

  Buffer<unsigned> result{kCount};
  unsigned* values = nullptr;
  cudaStream_t stream = nullptr;
};

uint64_t copy_batch() {
  const Fixture fixture;
  std::vector<unsigned> host(kCount, kValue);
  cudaMemcpy3DBatchOp operation{};
  operation.src.type = operation.dst.type = cudaMemcpyOperandTypePointer;
  operation.src.op.ptr.ptr = host.data();
  operation.dst.op.ptr.ptr = fixture.values;
  operation.extent = {kSize / 4, 2, 2};
  operation.srcAccessOrder = cudaMemcpySrcAccessOrderStream;
  CHECK(cudaMemcpy3DBatchAsync(1, &operation, 0, fixture.stream));
  return fixture.read_in(fixture.stream);
}

uint64_t memory_operations() {
  const Fixture fixture;
  fixture.write_with_memory_operations();
  return fixture.read_in(fixture.stream);
}

uint64_t memory_operations_node() {
  const Fixture fixture;
  CHECK(cudaStreamBeginCapture(fixture.stream, cudaStreamCaptureModeRelaxed));
  fixture.write_with_memory_operations();
  fixture.end_capture_and_launch();
  return fixture.read_in(fixture.stream);
}

// The kernel has probes from its direct launch, and the graph's buffer is allocated after that.
uint64_t conditional_node() {
  const Buffer<unsigned> earlier(kCount);
  fill<<<1, kCount>>>(earlier);
  const Fixture fixture;
  cudaGraph_t graph;
  cudaGraphNode_t node;
  cudaGraphNodeParams values{cudaGraphNodeTypeConditional};
  values.conditional.type = cudaGraphCondTypeIf;
  values.conditional.size = 1;
  CHECK(cudaGraphCreate(&graph, 0));
  CHECK(cudaGraphConditionalHandleCreate(&values.conditional.handle, graph, 1, cudaGraphCondAssignDefault));
  CHECK(cudaGraphAddNode(&node, graph, nullptr, nullptr, 0, &values));
  cudaGraph_t body = values.conditional.phGraph_out[0];
  CHECK(cudaStreamBeginCaptureToGraph(fixture.stream, body, nullptr, nullptr, 0, cudaStreamCaptureModeRelaxed));
  fill<<<1, kCount, 0, fixture.stream>>>(fixture.values);
  CHECK(cudaStreamEndCapture(fixture.stream, &body));
  fixture.launch_graph(graph);
  return fixture.read_in(fixture.stream);
}

uint64_t allocation_nodes() {
  const Fixture fixture;
  unsigned* temporary;
  CHECK(cudaStreamBeginCapture(fixture.stream, cudaStreamCaptureModeRelaxed));
  CHECK(cudaMallocAsync(&temporary, kSize, fixture.stream));
  fill<<<1, kCount, 0, fixture.stream>>>(temporary);
  copy<<<1, kCount, 0, fixture.stream>>>(fixture.values, temporary);
  CHECK(cudaFreeAsync(temporary, fixture.stream));
  fixture.end_capture_and_launch();
  return fixture.read_in(fixture.stream);
}

uint64_t launch_during_capture() {
  const Fixture fixture, captured;
  CHECK(cudaStreamBeginCapture(captured.stream, cudaStreamCaptureModeRelaxed));
  fill<<<1, kCount, 0, captured.stream>>>(captured.values);
  fill<<<1, kCount, 0, fixture.stream>>>(fixture.values);
  captured.end_capture_and_launch();
  return fixture.read_in(fixture.stream);
}

uint64_t programmatic_event() {
  const Fixture fixture, reader;
  cudaLaunchAttribute attribute{cudaLaunchAttributeProgrammaticEvent};
  attribute.val.programmaticEvent = {};
  CHECK(cudaEventCreateWithFlags(&attribute.val.programmaticEvent.event, cudaEventDisableTiming));
  fixture.fill_with(attribute);
  CHECK(cudaStreamWaitEvent(reader.stream, attribute.val.programmaticEvent.event));
  return fixture.read_in(reader.stream);
}

uint64_t dependent_launch() {
  const Fixture fixture;
  cudaLaunchAttribute attribute{cudaLaunchAttributeProgrammaticStreamSerialization};
  attribute.val.programmaticStreamSerializationAllowed = 1;
  fixture.fill_with(attribute);
  return fixture.read_in(fixture.stream);
}

int main(int argc, char** argv) {
  return run_cases(argc, argv,
                   {{"copy_batch", copy_batch},
                    {"memory_operations", memory_operations},
                    {"memory_operations_node", memory_operations_node},
                    {"conditional_node", conditional_node},
                    {"allocation_nodes", allocation_nodes},
                    {"launch_during_capture", launch_during_capture},
                    {"programmatic_event", programmatic_event},
                    {"dependent_launch", dependent_launch}});
}
