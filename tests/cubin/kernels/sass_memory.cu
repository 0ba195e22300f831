// Loads, stores, atomics, asynchronous copies, textures and surfaces. Only compiled, to give the decoder every form.
#include <cuda_fp16.h>

#include <cstdint>

__constant__ double table[64];
extern __shared__ uint4 tile[];

template <class T>
__device__ void move(void* global, void* generic, unsigned at) {
  T local[16];
  for (int i = 0; i < 16; ++i) local[i] = static_cast<T*>(global)[at + i];
  reinterpret_cast<T*>(tile)[at] = local[at % 16];
  __syncthreads();
  static_cast<T*>(generic)[at] = reinterpret_cast<T*>(tile)[at + 1];
  static_cast<T*>(global)[at] = static_cast<T*>(generic)[at + 2];
}

__global__ void moves(double* global, bool in_shared) {
  void* generic = in_shared ? static_cast<void*>(tile) : global;
  move<signed char>(global, generic, threadIdx.x);
  move<unsigned short>(global, generic, threadIdx.x);
  move<unsigned>(global, generic, threadIdx.x);
  move<uint2>(global, generic, threadIdx.x);
  move<uint4>(global, generic, threadIdx.x);
  global[0] = table[threadIdx.x] + __isShared(generic);
  asm volatile("prefetch.global.L2 [%0]; discard.global.L2 [%0], 128; fence.sc.sys;" ::"l"(global));
}

struct alignas(16) Quad {
  uint64_t low, high;
};

__device__ __forceinline__ void update(void* place, void* out) {
  const auto both = [&]<class T>(T value, auto operation) {
    T* results = static_cast<T*>(out);
    results[0] = operation(static_cast<T*>(place) + threadIdx.x, results[1]);
    operation(static_cast<T*>(place) + 2 * threadIdx.x, value);
  };
  const auto add = [](auto* at, auto value) { return atomicAdd(at, value); };
  const auto swap = [](auto* at, auto value) { return atomicCAS(at, value, atomicExch(at + 1, value)); };
  both(1U, add), both(1ULL, add), both(1.F, add), both(1., add), both(__half2(1, 1), add);
  both(1U, swap), both(1ULL, swap), both(Quad{1, 2}, swap);
  both(1LL, [](auto* at, auto value) { return atomicMin(at, value); });
}

__global__ void atomics(float4* global, float4* out, void** generic) {
  update(global, out);
  update(tile, out);
  update(*generic, out);
  out[0] = atomicAdd(global, out[1]);
  atomicAdd(reinterpret_cast<float2*>(global), make_float2(out[2].x, out[2].y));
  asm volatile(
      "{ .reg .b32 a, b, c, d; ld.global.v4.b32 {a, b, c, d}, [%1];"
      "atom.global.v4.f16x2.add.noftz {a, b, c, d}, [%0], {a, b, c, d};"
      "atom.global.v2.bf16x2.max.noftz {a, b}, [%0], {a, b};"
      "red.global.v4.bf16x2.add.noftz [%0], {a, b, c, d}; red.global.v2.f16x2.min.noftz [%0], {a, b}; }" ::"l"(global),
      "l"(out));
}

__global__ void many_devices(void* address) {
  asm volatile(
      "{ .reg .b32 a, b, c, d; .reg .b64 wide;"
      "multimem.ld_reduce.add.v4.f32 {a, b, c, d}, [%0]; multimem.st.v4.f32 [%0], {a, b, c, d};"
      "multimem.ld_reduce.add.acc::f32.v2.f16x2 {a, b}, [%0]; multimem.red.add.v2.f16x2 [%0], {a, b};"
      "multimem.ld_reduce.max.v4.bf16x2 {a, b, c, d}, [%0]; multimem.st.v4.bf16x2 [%0], {a, b, c, d};"
      "multimem.ld_reduce.min.u64 wide, [%0]; multimem.red.or.b64 [%0], wide; }" ::"l"(address));
}

__global__ void barriers(uint64_t* global, unsigned count) {
  const unsigned place = __cvta_generic_to_shared(tile + threadIdx.x);
  asm volatile(
      "{ .reg .b64 state; .reg .pred done; .reg .b32 n;"
      "cp.async.ca.shared.global [%0], [%1], 4; cp.async.cg.shared.global [%0], [%1], 16, %2;"
      "cp.async.commit_group; cp.async.wait_group 0; cp.async.mbarrier.arrive.shared.b64 [%0];"
      "mbarrier.init.shared.b64 [%0], %2; mbarrier.arrive.shared.b64 state, [%0]; st.global.b64 [%1], state;"
      "mbarrier.test_wait.shared.b64 done, [%0], state; @done mbarrier.expect_tx.shared.b64 [%0], %2;"
      "mbarrier.arrive.expect_tx.shared.b64 state, [%0], %2; mbarrier.try_wait.shared.b64 done, [%0], state, %2;"
      "@done mbarrier.arrive_drop.noComplete.shared.b64 state, [%0], %2;"
      "mbarrier.pending_count.b64 n, state; mbarrier.complete_tx.shared.b64 [%0], n;"
      "mbarrier.try_wait.parity.shared.b64 done, [%0], n; @done mbarrier.inval.shared.b64 [%0];"
      "mapa.shared::cluster.u32 n, %0, 1; mbarrier.arrive.shared::cluster.b64 _, [n];"
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [n], {%0, %2, n, n}, [n + 64];"
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b64 [n], state, [n + 64];"
      "red.async.relaxed.cluster.shared::cluster.mbarrier::complete_tx::bytes.add.u64 [n], state, [n + 64];"
      "barrier.cluster.arrive; barrier.cluster.wait; fence.proxy.async; }" ::"r"(place),
      "l"(global), "r"(count));
}

__global__ void bulk_copies(void* global, const void* map, int x, unsigned short blocks, uint64_t policy) {
  const unsigned place = __cvta_generic_to_shared(tile);
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %3, [%0 + 8];"
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster.L2::cache_hint"
      " [%0], [%1], %3, [%0 + 8], %4, %5;"
      "cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes [%0], [%0 + 512], %3, [%0 + 8];"
      "cp.async.bulk.global.shared::cta.bulk_group [%1], [%0], %3;"
      "cp.reduce.async.bulk.global.shared::cta.bulk_group.add.u64 [%1], [%0], %3;"
      "cp.reduce.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes.add.u32"
      " [%0], [%0 + 512], %3, [%0 + 8];"
      "cp.async.bulk.prefetch.L2.global [%1], %3; prefetch.tensormap [%2];"
      "cp.async.bulk.tensor.1d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%2, {%3}], [%0 + 8];"
      "cp.async.bulk.tensor.3d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes.multicast::cluster"
      " [%0], [%2, {%3, %3, %3}], [%0 + 8], {%4}, %4;"
      "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%2, {%3, %3}], [%0];"
      "cp.reduce.async.bulk.tensor.5d.global.shared::cta.add.bulk_group [%2, {%3, %3, %3, %3, %3}], [%0];"
      "cp.async.bulk.prefetch.tensor.2d.L2.global [%2, {%3, %3}];"
      "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"
      "fence.proxy.tensormap::generic.acquire.gpu [%2], 128;" ::"r"(place),
      "l"(global), "l"(map), "r"(x), "h"(blocks), "l"(policy));
}

__device__ __forceinline__ void sample(cudaTextureObject_t texture, float4* out) {
  const float4 at = out[threadIdx.x];
  bool resident = false;
  out[0].x = tex1Dfetch<float>(texture, threadIdx.x);
  out[1] = tex2D<float4>(texture, at.x, at.y);
  out[2].x = tex3D<float4>(texture, at.x, at.y, at.z).z;
  const float4 some = tex2DLayeredLod<float4>(texture, at.x, at.y, threadIdx.x, at.w);
  out[3].x = some.x + some.y + some.w;
  out[4] = tex2DGrad<float4>(texture, at.x, at.y, {at.z, at.w}, {at.w, at.x});
  out[5] = tex2Dgather<float4>(texture, at.x, at.y, 1);
  out[6] = texCubemapLayered<float4>(texture, at.x, at.y, at.z, threadIdx.x);
  out[7] = tex2D<float4>(texture, at.y, at.z, &resident);
  out[8].x = resident;
  asm volatile(
      "{ .reg .b32 a, b; tex.2d.v2.f16x2.f32 {a, b}, [%0, {%2, %2}]; st.v2.b32 [%1], {a, b};"
      "tex.1d.v2.f16x2.f32 {a, b}, [%0, {%2}]; st.b32 [%1 + 8], a;"
      "txq.width.b32 a, [%0]; st.b32 [%1 + 12], a; }" ::"l"(texture),
      "l"(out + 9), "f"(at.x));
}

__global__ void textures(cudaTextureObject_t one, const cudaTextureObject_t* many, float4* out) {
  sample(one, out);
  sample(many[threadIdx.x], out + 16);
}

__global__ void surfaces(cudaSurfaceObject_t surface, int x, int y) {
  x += threadIdx.x;
  surf1Dwrite(surf3Dread<char>(surface, x, y, x), surface, x);
  surf2Dwrite(surf2DLayeredread<int2>(surface, x, y, x), surface, x, y);
  surf3Dwrite(surf1Dread<int4>(surface, x), surface, x, y, x);
  surf1DLayeredwrite(surf2Dread<int>(surface, x, y), surface, x, y);
  asm volatile(
      "sured.b.add.2d.u32.trap [%0, {%1, %2}], %1; sured.b.max.1d.u64.trap [%0, {%1}], %0;"
      "sust.p.2d.v4.b32.trap [%0, {%1, %2}], {%1, %2, %1, %2};" ::"l"(surface),
      "r"(x), "r"(y));
}
