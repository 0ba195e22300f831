// Arithmetic, conversions, and exchanges between lanes. Only compiled, to give the decoder every form of them.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <cstdint>

template <class T>
__device__ T take(const void* from, int slot) {
  return static_cast<const volatile T*>(from)[threadIdx.x + 32 * slot];
}

// Stores each value that it is given, so that the compiler keeps them all.
struct Sink {
  char* next;

  template <class... T>
  __device__ void operator()(T... values) {
    ((*reinterpret_cast<T*>(next) = values, next += 16), ...);
  }
};

__global__ void integers(const void* in, Sink put, uint64_t wide, unsigned narrow) {
  const auto a = take<unsigned>(in, 0), b = take<unsigned>(in, 1), c = take<unsigned>(in, 2);
  const auto x = take<uint64_t>(in, 3), y = take<uint64_t>(in, 4);
  put(a / b, int(a) % int(b), x / y, x * y, __umul64hi(x, y), __umulhi(a, b) + c, x + y + wide, x << a, x < y);
  put(__popc(a), __clz(a), __ffs(a), __brev(a), __sad(a, b, c), __byte_perm(a, b, c), __funnelshift_l(a, b, c));
  put(__dp4a(a, b, c), __dp2a_lo(a, b, c), __vabsdiffu4(a, b), __vsadu4(a, b), __vadd2(a, b), __fns(a, b, c));
  put(abs(int(a)), min(a, b), __vimax3_s32(a, b, c), __viaddmax_s16x2_relu(a, b, c), min(x, y));
  bool first = false, second = false;
  put(__vibmax_s16x2(a, b, &first, &second), first, second, __vibmin_s32(a, b, &first), first);
  unsigned result = 0;
  asm("bmsk.clamp.b32 %0, %1, %2;" : "=r"(result) : "r"(a), "r"(b));
  put(result);
  asm("szext.wrap.s32 %0, %1, %2;" : "=r"(result) : "r"(a), "r"(b));
  put(result);
  asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
  put(result);
  asm("cvt.sat.s8.s32 %0, %1;" : "=r"(result) : "r"(a));
  put(result);
  // These depend on no lane, so they may go to the uniform datapath.
  put(a + __popc(narrow * blockIdx.x), a + __brev(narrow + blockIdx.y), a + __clz(narrow ^ blockIdx.z));
  put(x + wide * blockIdx.x, x + (wide >> narrow), a + (wide > blockIdx.x ? narrow : 7));
}

// More conditions than there are predicates, so that some are kept as bits of a register.
__global__ void predicates(const int* in, int* out, int rounds) {
  const int bits = in[threadIdx.x];
#pragma unroll
  for (int i = 0; i < 7; ++i)
    if (bits >> i & 1) out[32 * i] = i;
  bool wanted[12];
#pragma unroll
  for (int i = 0; i < 12; ++i) wanted[i] = in[threadIdx.x + 32 * i] > i;
#pragma unroll 1
  for (int round = 0; round < rounds; ++round, out += 512) {
#pragma unroll
    for (int i = 0; i < 12; ++i)
      if (wanted[i]) out[threadIdx.x + 32 * i] = round;
  }
}

__global__ void floats(const void* in, Sink put) {
  const auto a = take<float>(in, 0), b = take<float>(in, 1);
  const auto x = take<double>(in, 2), y = take<double>(in, 3);
  const auto n = take<int64_t>(in, 4);
  put(a / b, sqrtf(a), __sinf(a), fminf(a, b), float(a < b), floorf(a), a * 1.5f);
  put(x / y, rsqrt(x), fma(x, y, 2.5), x + y, fmin(x, y), floor(x), x < y);
  put(double(a), float(x), int(a), int(x), int64_t(a), uint64_t(x), float(n), double(n), double(int(n)), float(int(n)));
  put(__double2half(x), __ll2half_rn(n), __half2ll_rn(__float2half(a)), __double2bfloat16(x), float(short(n)));
  const __half2 h = __floats2half2_rn(a, b), g = __floats2half2_rn(b, 3);
  put(h + g, h * g, __hfma2(h, g, h), __hmax2(h, g), __hlt2(h, g), __hbeq2(h, g), h2exp2(h), __high2float(h * h));
  put(__hmax2(__hmax2(h, g), h * h));
  const __nv_bfloat162 brain = __floats2bfloat162_rn(a, b);
  put(brain * brain + brain, __nv_fp8x2_e4m3(make_float2(a, b)), float(__nv_fp8_e5m2(a)));
}

__global__ void lanes(const void* in, Sink put, unsigned mask) {
  const auto a = take<unsigned>(in, 0);
  const auto x = take<unsigned long long>(in, 1);
  int same = 0;
  put(__shfl_xor_sync(~0U, a, 1), __ballot_sync(~0U, a > 3), __all_sync(~0U, a > 4), __uni_sync(~0U, a > 5));
  put(__match_any_sync(~0U, a), __match_any_sync(~0U, x), __match_all_sync(~0U, x, &same), same);
  put(__reduce_add_sync(~0U, a), __reduce_max_sync(~0U, a), __activemask(), clock(), clock64());
  put(__syncthreads_count(a > 6), __syncthreads_or(a > 7));
  unsigned leader = 0, elected = 0;
  asm volatile("{ .reg .pred p; elect.sync %0|p, 0xffffffff; selp.u32 %1, 1, 0, p; }" : "=r"(leader), "=r"(elected));
  put(leader, elected);
  while (take<unsigned>(in, 2) > a) {
    __nanosleep(a);
    put(__shfl_down_sync(mask, a, 2));
  }
  asm volatile("bar.arrive %0, %1; pmevent 1; griddepcontrol.launch_dependents; griddepcontrol.wait;" ::"r"(a),
               "r"(mask));
  if (a == 99) __trap();
}

__device__ __noinline__ int countdown(int n) { return n < 2 ? n : countdown(n - 1) * countdown(n - 2) + 1; }
__device__ __noinline__ int twice(int n) { return 2 * n; }
__device__ int (*steps[])(int) = {countdown, twice};

__global__ void control(int* values) {
  int value = values[threadIdx.x];
  value = steps[value & 1](value);
  asm volatile(
      "{ cases: .branchtargets one, two, three; brx.idx %0, cases;"
      "one: mul.lo.s32 %0, %0, %0; two: popc.b32 %0, %0; three: }"
      : "+r"(value));
  values[threadIdx.x] = value;
}
