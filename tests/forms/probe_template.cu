// compare_forms overwrites the code of this kernel. It only needs the parameter of probe_program.h, at least 64
// registers, and enough instructions.
struct Parameters {
  float* data;
  unsigned long long others[5];
  unsigned constants[256];
};

extern "C" __global__ void probe(Parameters parameters) {
  constexpr int kValueCount = 72;
  extern __shared__ float shared[];
  float values[kValueCount];
#pragma unroll
  for (int index = 0; index < kValueCount; ++index) values[index] = parameters.data[index * 32 + threadIdx.x];
#pragma unroll
  for (int index = 0; index < 100 * kValueCount; ++index)
    values[index % kValueCount] *= values[(index + kValueCount - 1) % kValueCount];
#pragma unroll
  for (int index = 0; index < kValueCount; ++index) shared[index * 32 + threadIdx.x] = values[index];
}
