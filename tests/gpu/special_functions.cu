// The kernels of special_functions.py. `function` is a SpecialFunction, or one of the 16-bit forms that follow those.
#include "sass/semantics/special_function_tables.h"

using namespace cudarr::sass;

__device__ const SpecialFunctionTables kDeviceTables = kSpecialFunctionTables;

#define WORD(instruction) asm(instruction " %0, %1;" : "=r"(result) : "r"(bits))
#define HIGH_WORD(instruction) \
  asm("{.reg .b64 x; mov.b64 x, {0, %1};" instruction " x, x; mov.b64 {_, %0}, x;}" : "=r"(result) : "r"(bits))
#define HALF(instruction) \
  asm("{.reg .b16 x; cvt.u16.u32 x, %1;" instruction " x, x; cvt.u32.u16 %0, x;}" : "=r"(result) : "r"(bits))

__device__ uint32_t run_hardware(unsigned function, uint32_t bits) {
  uint32_t result = 0;
  if (function == 0) WORD("rcp.approx.ftz.f32");
  if (function == 1) WORD("rsqrt.approx.ftz.f32");
  if (function == 2) WORD("sqrt.approx.ftz.f32");
  if (function == 3) WORD("ex2.approx.ftz.f32");
  if (function == 4) WORD("lg2.approx.ftz.f32");
  if (function == 5) WORD("sin.approx.f32");
  if (function == 6) WORD("cos.approx.f32");
  if (function == 7) WORD("tanh.approx.f32");
  if (function == 8) HIGH_WORD("rcp.approx.ftz.f64");
  if (function == 9) HIGH_WORD("rsqrt.approx.ftz.f64");
  if (function == 10) HALF("ex2.approx.f16");
  if (function == 11) HALF("ex2.approx.ftz.bf16");
  if (function == 12) HALF("tanh.approx.f16");
  if (function == 13) HALF("tanh.approx.bf16");
  return result;
}

template <unsigned kFunction = 0>
__device__ uint32_t run_model(unsigned function, uint32_t bits) {
  if constexpr (kFunction + 1 < kSpecialFunctionCount)
    if (function != kFunction) return run_model<kFunction + 1>(function, bits);
  return compute_special_function<static_cast<SpecialFunction>(kFunction)>(kDeviceTables, bits);
}

__device__ uint32_t get_thread_index() { return blockIdx.x * blockDim.x + threadIdx.x; }

extern "C" __global__ void sample_hardware(uint32_t* results, unsigned function, uint32_t first, uint32_t stride) {
  results[get_thread_index()] = run_hardware(function, first + get_thread_index() * stride);
}

extern "C" __global__ void tabulate_squares(uint32_t* results) {
  results[get_thread_index()] = special::compute_truncated_square(get_thread_index());
}

// 2^24 threads cover all operands. results[0] counts the mismatches, and results[1] is the operand of one of them.
extern "C" __global__ void count_mismatches(uint32_t* results, unsigned function) {
  for (uint32_t high_byte = 0; high_byte < 256; ++high_byte) {
    const uint32_t bits = high_byte << 24 | get_thread_index();
    if (run_model(function, bits) == run_hardware(function, bits)) continue;
    atomicAdd(&results[0], 1);
    results[1] = bits;
  }
}
