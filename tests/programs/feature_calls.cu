// Correct: every way in which a kernel leaves its own code, or jumps through a register. The switch becomes a jump
// table with --jump-table-density=50.
#include <cmath>

#include "feature.h"

constexpr unsigned kBlocks = 2, kThreads = 64, kAll = kBlocks * kThreads;

__host__ __device__ __noinline__ unsigned triple(unsigned x) { return 3 * x; }
__host__ __device__ __noinline__ unsigned fold(unsigned x) { return x ^ x >> 7; }
__host__ __device__ __noinline__ unsigned halve_until_odd(unsigned x) {
  while (x != 0 && x % 2 == 0) x /= 2;
  return triple(x) + 1;
}

using Operation = unsigned (*)(unsigned);
__device__ Operation operations[] = {triple, fold, halve_until_odd};

__global__ void through_pointers(unsigned* out) {
  const unsigned i = thread_in_grid();
  out[i] = operations[i % 3](operations[blockIdx.x](noise(i)));
}

uint64_t function_pointers() {
  Buffer<unsigned> out(kAll);
  through_pointers<<<kBlocks, kThreads>>>(out);
  const Operation host[] = {triple, fold, halve_until_odd};
  return out.expect([&](unsigned i) { return host[i % 3](host[i / kThreads](noise(i))); });
}

struct Shape {
  unsigned side;
  __host__ __device__ explicit Shape(unsigned length) : side(length) {}
  __host__ __device__ virtual unsigned area() const { return side * side; }
};
struct Triangle : Shape {
  using Shape::Shape;
  __host__ __device__ unsigned area() const override { return side * (side + 1) / 2; }
};
struct Cube : Shape {
  using Shape::Shape;
  __host__ __device__ unsigned area() const override { return 6 * Shape::area(); }
};

__host__ __device__ __noinline__ unsigned area_of(const Shape* const* shapes, unsigned n) { return shapes[n]->area(); }

__host__ __device__ unsigned some_area(unsigned i) {
  const Shape square(i);
  const Triangle triangle(i + 1);
  const Cube cube(i + 2);
  const Shape* shapes[] = {&square, &triangle, &cube};
  return area_of(shapes, noise(i) % 3);
}

__global__ void through_vtables(unsigned* out) { out[thread_in_grid()] = some_area(thread_in_grid()); }

uint64_t virtual_calls() {
  Buffer<unsigned> out(kAll);
  through_vtables<<<kBlocks, kThreads>>>(out);
  return out.expect(some_area);
}

__host__ __device__ __noinline__ unsigned fibonacci(unsigned n) {
  return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2);
}

__global__ void recurse(unsigned* out) { out[thread_in_grid()] = fibonacci(thread_in_grid() % 6); }

uint64_t recursion() {
  Buffer<unsigned> out(kAll);
  recurse<<<kBlocks, kThreads>>>(out);
  return out.expect([](unsigned i) { return fibonacci(i % 6); });
}

// One thread at a time, so that the lines have one order.
__global__ void take_turns(unsigned* out) {
  unsigned kept = noise(threadIdx.x);
  for (unsigned turn = 0; turn < blockDim.x; turn += 29) {
    if (threadIdx.x == turn) printf("thread %u has %08x, %.3f and %s\n", turn, kept, turn / 8.0, "text");
    __syncthreads();
    kept += turn;
  }
  out[threadIdx.x] = kept;
}

uint64_t device_printf() {
  Buffer<unsigned> out(kThreads);
  take_turns<<<1, kThreads>>>(out);
  return out.expect([](unsigned i) { return noise(i) + 29 + 58; });
}

__global__ void use_heap(unsigned* out) {
  const unsigned i = thread_in_grid(), count = 1 + i % 5;
  if (i % 3 == 0) return;
  auto* words = static_cast<volatile unsigned*>(malloc(count * sizeof(unsigned)));
  if (words == nullptr) return;
  for (unsigned k = 0; k < count; ++k) words[k] = noise(i + k);
  out[i] = words[0] + words[count - 1];
  free(const_cast<unsigned*>(words));
}

uint64_t device_malloc() {
  Buffer<unsigned> out(kAll);
  use_heap<<<kBlocks, kThreads>>>(out);
  return out.expect([](unsigned i) { return i % 3 == 0 ? 0 : noise(i) + noise(i + i % 5); });
}

__host__ __device__ unsigned interpret(unsigned program, unsigned length) {
  unsigned a = program, b = 1;
  for (unsigned step = 0; step < length; ++step, program /= 10) {
    // clang-format off
    switch (program % 10) {
      case 0: a += b * 7; break;
      case 1: b ^= a >> 3; break;
      case 2: a = a << 5 | a >> 27; break;
      case 3: b += a / (b | 1); break;
      case 4: a *= a | 3; [[fallthrough]];
      case 5: b -= a & 0xff0; break;
      case 6: a = a % 1021 + b; break;
      case 7: if (a & 1) return a + b; break;
      case 8: b = b * b + a; break;
      case 9: a = ~a ^ b << 2; break;
    }
    // clang-format on
  }
  return a ^ b;
}

__global__ void jump(unsigned* out, unsigned length) {
  out[thread_in_grid()] = interpret(noise(thread_in_grid()), length);
}

uint64_t jump_table() {
  Buffer<unsigned> out(kAll);
  jump<<<kBlocks, kThreads>>>(out, 6);
  return out.expect([](unsigned i) { return interpret(noise(i), 6); });
}

// Every third operand is subnormal, which takes these operations into their subroutines.
__host__ __device__ double quotient(unsigned i, unsigned which) {
  const double x = (noise(i) | 1) * (i % 3 == 0 ? 0x1p-1070 : 1.0);
  const float y = float(noise(i) >> 12 | 1) * (i % 3 == 1 ? 0x1p-148f : 1.0f);
  const uint64_t wide = uint64_t{noise(i)} << i % 32;
  if (which == 0) return x / (i + 3.0);
  if (which == 1) return sqrt(x);
  if (which == 2) return y / (i + 3.0f);
  if (which == 3) return sqrtf(y);
  return double(which == 4 ? wide / (i + 7) : wide % (uint64_t{noise(i + 1)} + 1));
}

__global__ void divide(double* out) {
  for (unsigned which = 0; which < 6; ++which) out[which * kAll + thread_in_grid()] = quotient(thread_in_grid(), which);
}

uint64_t division() {
  Buffer<double> out(6 * kAll);
  divide<<<kBlocks, kThreads>>>(out);
  return out.expect([](unsigned i) { return quotient(i % kAll, i / kAll); });
}

// Large arguments take the long reduction, which works in local memory.
__global__ void trigonometry(double* out) {
  const unsigned i = thread_in_grid();
  const double x = noise(i) * (i % 2 == 0 ? 1e-9 : 1e28);
  out[i] = sin(x) * sin(x) + cos(x) * cos(x) + sinf(float(x)) * 1e-9 + pow(1.0 + i, -40.5) * 1e-9;
}

uint64_t doubles() {
  Buffer<double> out(kAll);
  trigonometry<<<kBlocks, kThreads>>>(out);
  const std::vector<double> got = out.read();
  return out.expect([&](unsigned i) { return fabs(got[i] - 1) < 1e-8 ? got[i] : 1; });
}

int main(int argc, char** argv) {
  CHECK(cudaDeviceSetLimit(cudaLimitStackSize, 4096));
  return run_cases(argc, argv,
                   {{"function_pointers", function_pointers},
                    {"virtual_calls", virtual_calls},
                    {"recursion", recursion},
                    {"printf", device_printf},
                    {"malloc", device_malloc},
                    {"jump_table", jump_table},
                    {"division", division},
                    {"doubles", doubles}});
}
