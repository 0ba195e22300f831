// Kernels whose host stubs differ. Each launch passes its own line number.
__global__ void plain(int* out, int line) { *out = line; }
static __global__ void hidden(int* out, int line) { *out = line; }
extern "C" __global__ void unmangled(int* out, int line) { *out = line; }

namespace kernels {
template <class T>
__global__ void generic(T* out, int line) {
  *out = line;
}
__global__ void wrapped(int* out, int line) { *out = line; }
}  // namespace kernels

namespace {
__global__ void unnamed(int* out, int line) { *out = line; }
}  // namespace

__attribute__((noinline)) void wrapped(int* out) { kernels::wrapped<<<1, 1>>>(out, __LINE__); }

int main() {
  plain<<<1, 1>>>(nullptr, __LINE__);
  hidden<<<1, 1>>>(nullptr, __LINE__);
  unmangled<<<1, 1>>>(nullptr, __LINE__);
  kernels::generic<float><<<1, 1>>>(nullptr, __LINE__);
  unnamed<<<1, 1>>>(nullptr, __LINE__);
  [] { plain<<<1, 1>>>(nullptr, __LINE__); }();
  wrapped(nullptr);
}
