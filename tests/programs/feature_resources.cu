// Correct: kernels that leave no register free, textures and surfaces, graphs and streams.
#include "feature.h"

constexpr unsigned kBlocks = 2, kThreads = 64, kAll = kBlocks * kThreads;

__global__ void at_register_limit(unsigned* out, unsigned rounds) {
  out[thread_in_grid()] = churn<260>(thread_in_grid(), rounds);
}

uint64_t register_limit() {
  Buffer<unsigned> out(kAll);
  at_register_limit<<<kBlocks, kThreads>>>(out, 2);
  return out.expect([](unsigned i) { return churn<260>(i, 2); });
}

// Two full blocks on an SM leave each thread 32 registers.
__global__ void __launch_bounds__(1024, 2) squeezed_by_bounds(unsigned* out, unsigned rounds) {
  out[thread_in_grid()] = churn<40>(thread_in_grid(), rounds + threadIdx.x % 2);
}

uint64_t launch_bounds() {
  Buffer<unsigned> out(1024);
  squeezed_by_bounds<<<1, 1024>>>(out, 1);
  return out.expect([](unsigned i) { return churn<40>(i, 1 + i % 2); });
}

__global__ void __maxnreg__(24) squeezed_by_count(unsigned* out, unsigned rounds) {
  out[thread_in_grid()] = churn<40>(thread_in_grid(), rounds);
}

uint64_t maxnreg() {
  Buffer<unsigned> out(kAll);
  squeezed_by_count<<<kBlocks, kThreads>>>(out, 3);
  return out.expect([](unsigned i) { return churn<40>(i, 3); });
}

constexpr unsigned kSide = 16;

__global__ void paint(cudaSurfaceObject_t surface) {
  surf2Dwrite(float(4 * threadIdx.x + 64 * threadIdx.y), surface, threadIdx.x * sizeof(float), threadIdx.y);
}

// Halfway between two texels the filter's weights are exact.
__global__ void sample(cudaTextureObject_t image, cudaTextureObject_t table, float* out) {
  const unsigned i = thread_in_grid();
  float value = tex2D<float>(image, i % kSide + 1.0f, i / kSide + 0.5f);
  if (i % 3 == 0) value += tex1Dfetch<uint2>(table, i / 2).y % 1000;
  out[i] = value;
}

uint64_t textures() {
  const cudaChannelFormatDesc format = cudaCreateChannelDesc<float>();
  cudaResourceDesc array = {}, linear = {};
  array.resType = cudaResourceTypeArray;
  CHECK(cudaMallocArray(&array.res.array.array, &format, kSide, kSide, cudaArraySurfaceLoadStore));
  Buffer<unsigned> words(kAll, noise);
  linear.resType = cudaResourceTypeLinear;
  linear.res.linear.devPtr = static_cast<unsigned*>(words);
  linear.res.linear.desc = cudaCreateChannelDesc<uint2>();
  linear.res.linear.sizeInBytes = kAll * sizeof(unsigned);
  cudaTextureDesc plain = {}, filtered = {};
  filtered.filterMode = cudaFilterModeLinear;
  filtered.addressMode[0] = filtered.addressMode[1] = cudaAddressModeClamp;

  cudaSurfaceObject_t surface;
  cudaTextureObject_t image, table;
  CHECK(cudaCreateSurfaceObject(&surface, &array));
  CHECK(cudaCreateTextureObject(&image, &array, &filtered, nullptr));
  CHECK(cudaCreateTextureObject(&table, &linear, &plain, nullptr));
  Buffer<float> out(kAll);
  paint<<<1, dim3(kSide, kSide)>>>(surface);
  sample<<<kBlocks, kThreads>>>(image, table, out);
  const uint64_t hash = out.expect(
      [](unsigned i) { return 4 * i + (i % kSide == kSide - 1 ? 0 : 2) + (i % 3 == 0 ? noise(i | 1) % 1000 : 0); });
  CHECK(cudaDestroyTextureObject(table));
  CHECK(cudaDestroyTextureObject(image));
  CHECK(cudaDestroySurfaceObject(surface));
  CHECK(cudaFreeArray(array.res.array.array));
  return hash;
}

// A kernel for each case, so that its first launch is that case's.
template <int kCase>
__global__ void scale_and_add(unsigned* values, unsigned factor) {
  values[thread_in_grid()] = values[thread_in_grid()] * factor + kCase;
}

void replay(cudaGraph_t graph, unsigned times) {
  cudaGraphExec_t executable;
  CHECK(cudaGraphInstantiate(&executable, graph));
  for (unsigned time = 0; time < times; ++time) CHECK(cudaGraphLaunch(executable, nullptr));
  finish_launches();
  CHECK(cudaGraphExecDestroy(executable));
  CHECK(cudaGraphDestroy(graph));
}

uint64_t captured_graph() {
  Buffer<unsigned> values(kAll, noise);
  cudaStream_t stream;
  cudaGraph_t graph;
  CHECK(cudaStreamCreate(&stream));
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  scale_and_add<1><<<kBlocks, kThreads, 0, stream>>>(values, 3);
  scale_and_add<2><<<kBlocks, kThreads, 0, stream>>>(values, 5);
  CHECK(cudaStreamEndCapture(stream, &graph));
  replay(graph, 3);
  CHECK(cudaStreamDestroy(stream));
  return values.expect([](unsigned i) { return ((noise(i) * 15 + 7) * 15 + 7) * 15 + 7; });
}

uint64_t built_graph() {
  Buffer<unsigned> values(kAll, noise);
  unsigned *pointer = values, factor = 3;
  void* arguments[] = {&pointer, &factor};
  const cudaKernelNodeParams node = {reinterpret_cast<void*>(scale_and_add<3>), kBlocks, kThreads, 0, arguments};
  cudaGraph_t graph;
  cudaGraphNode_t first, second;
  CHECK(cudaGraphCreate(&graph, 0));
  CHECK(cudaGraphAddKernelNode(&first, graph, nullptr, 0, &node));
  factor = 5;
  CHECK(cudaGraphAddKernelNode(&second, graph, &first, 1, &node));
  replay(graph, 2);
  return values.expect([](unsigned i) { return (noise(i) * 15 + 18) * 15 + 18; });
}

uint64_t streams() {
  constexpr unsigned kStreams = 4;
  Buffer<unsigned> values(kStreams * kAll, noise);
  cudaStream_t all[kStreams];
  cudaEvent_t done;
  CHECK(cudaEventCreate(&done));
  for (cudaStream_t& stream : all) CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  for (unsigned s = 0; s < kStreams; ++s) scale_and_add<4><<<kBlocks, kThreads, 0, all[s]>>>(values + s * kAll, s + 2);
  for (unsigned s = 1; s < kStreams; ++s) {
    CHECK(cudaEventRecord(done, all[s]));
    CHECK(cudaStreamWaitEvent(all[0], done));
  }
  scale_and_add<5><<<kStreams * kBlocks, kThreads, 0, all[0]>>>(values, 7);
  const uint64_t hash = values.expect([](unsigned i) { return (noise(i) * (i / kAll + 2) + 4) * 7 + 5; });
  for (cudaStream_t stream : all) CHECK(cudaStreamDestroy(stream));
  CHECK(cudaEventDestroy(done));
  return hash;
}

int main(int argc, char** argv) {
  return run_cases(argc, argv,
                   {{"register_limit", register_limit},
                    {"launch_bounds", launch_bounds},
                    {"maxnreg", maxnreg},
                    {"textures", textures},
                    {"captured_graph", captured_graph},
                    {"built_graph", built_graph},
                    {"streams", streams}});
}
