// What the feature_*.cu and fault_*.cu programs share. `./program` runs every case and `./program CASE...` some. A
// program exits with 1 on a CUDA error, and with 2 if a result is not what the host computes.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <initializer_list>
#include <vector>

#define CHECK(...) check((__VA_ARGS__), __FILE__, __LINE__)

#ifdef __CUDA_ARCH__
#define PRAGMA(text) _Pragma(#text)
#define UNROLL(times) PRAGMA(unroll times)
#else
#define UNROLL(times)
#endif

inline void check(cudaError_t error, const char* file, int line) {
  if (error == cudaSuccess) return;
  fprintf(stderr, "%s:%d: %s\n", file, line, cudaGetErrorString(error));
  exit(1);
}

inline void finish_launches() {
  CHECK(cudaGetLastError());
  CHECK(cudaDeviceSynchronize());
}

// Well-mixed input that host and device can both compute.
__host__ __device__ inline unsigned noise(unsigned i) {
  i = (i + 1) * 2654435761u;
  return i ^ i >> 15;
}

struct Idle {
  __host__ __device__ void operator()(unsigned) const {}
};

// Keeps kValues numbers alive at once.
template <unsigned kValues, class Each = Idle>
__host__ __device__ __forceinline__ unsigned churn(unsigned seed, unsigned rounds, Each each_round = {}) {
  unsigned values[kValues], total = 0;
  UNROLL() for (unsigned k = 0; k < kValues; ++k) values[k] = seed * (2 * k + 1) ^ k;
  UNROLL(1) for (unsigned round = 0; round < rounds; ++round) {
    each_round(round);
    UNROLL() for (unsigned k = 0; k < kValues; ++k) values[k] = values[k] * 5 + values[(k + 7) % kValues];
  }
  UNROLL() for (unsigned k = 0; k < kValues; ++k) total = total * 3 + values[k];
  return total;
}

__device__ inline unsigned thread_in_grid() { return blockIdx.x * blockDim.x + threadIdx.x; }

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
#define __reduce_add_sync add_lanes
__device__ inline unsigned add_lanes(unsigned mask, unsigned value) {
  unsigned sum = 0;
  for (unsigned rest = mask; rest != 0; rest &= rest - 1) sum += __shfl_sync(mask, value, __ffs(rest) - 1);
  return sum;
}
#endif

inline int wrong_results = 0;

// Device memory, zero at first.
template <class T>
class Buffer {
 public:
  explicit Buffer(size_t count) : Buffer(count, [](unsigned) { return T(); }) {}
  template <class Value>
  Buffer(size_t count, Value value) : count_(count) {
    std::vector<T> host(count);
    for (unsigned i = 0; i < count; ++i) host[i] = value(i);
    CHECK(cudaMalloc(&data_, count * sizeof(T)));
    CHECK(cudaMemcpy(data_, host.data(), count * sizeof(T), cudaMemcpyHostToDevice));
    CHECK(cudaDeviceSynchronize());
  }
  Buffer(const Buffer&) = delete;
  ~Buffer() { CHECK(cudaFree(data_)); }

  operator T*() const { return data_; }

  std::vector<T> read() const {
    finish_launches();
    std::vector<T> host(count_);
    CHECK(cudaMemcpy(host.data(), data_, count_ * sizeof(T), cudaMemcpyDeviceToHost));
    return host;
  }

  uint64_t hash() const {
    const std::vector<T> host = read();
    uint64_t hash = 0xcbf29ce484222325;
    for (size_t i = 0; i < count_ * sizeof(T); ++i)
      hash = (hash ^ reinterpret_cast<const unsigned char*>(host.data())[i]) * 0x100000001b3;
    return hash;
  }

  // Compares element i with expected(i), and returns the hash.
  template <class Expected>
  uint64_t expect(Expected expected) const {
    const std::vector<T> host = read();
    for (unsigned i = 0; i < count_; ++i) {
      if (host[i] == static_cast<T>(expected(i))) continue;
      printf("WRONG: element %u is %.17g, not %.17g\n", i, double(host[i]), double(static_cast<T>(expected(i))));
      ++wrong_results;
      break;
    }
    return hash();
  }

 private:
  T* data_ = nullptr;
  size_t count_;
};

struct Case {
  const char* name;
  uint64_t (*run)();  // Returns a hash of its results.
};

// Each case runs twice, since a recorder treats a kernel's first launch differently from later ones.
inline int run_cases(int argc, char** argv, std::initializer_list<Case> cases) {
  int found = 0;
  for (const Case& each : cases) {
    const auto names_it = [&](const char* word) { return strcmp(word, each.name) == 0; };
    if (argc > 1 && std::none_of(argv + 1, argv + argc, names_it)) continue;
    ++found;
    const unsigned long long first = each.run(), second = each.run();
    printf("%s %016llx", each.name, first);
    if (first != second) printf(" WRONG: then %016llx", second), ++wrong_results;
    printf("\n");
    fflush(stdout);
  }
  if (found < argc - 1) fprintf(stderr, "not every argument names a case\n");
  return found >= argc - 1 && wrong_results == 0 ? 0 : 2;
}
