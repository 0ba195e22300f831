// A second object, to link with kernels.cu.
__device__ __forceinline__ int cube_of_successor(int x) { return (x + 1) * (x + 1) * (x + 1); }

extern "C" __global__ void second(int* out) { *out = cube_of_successor(*out); }
