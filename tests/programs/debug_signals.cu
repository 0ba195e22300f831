// Correct: blocks that write each other's memory, ordered by a flag and by a cluster barrier. Build with -G.
__device__ int message = 1;
__device__ volatile int turn;

__global__ void take_turns(int* out) {
  if (blockIdx.x == 0) {
    out[0] = message;
    __threadfence();
    turn = 1;  // ASKED
    while (turn != 2) {
    }
    __threadfence();
    out[1] = 0;  // ANSWERED
  } else {
    while (turn != 1) {
    }
    message = 2;
    __threadfence();
    turn = 2;
  }
}

__device__ void wait_for_cluster() {
  __cluster_barrier_arrive();
  __cluster_barrier_wait();
}

__global__ void __cluster_dims__(2, 1, 1) swap_in_cluster(int* out) {
  __shared__ int own, inbox;
  own = 10 + blockIdx.x;
  inbox = 0;
  wait_for_cluster();  // WRITTEN
  *static_cast<int*>(__cluster_map_shared_rank(&inbox, blockIdx.x ^ 1)) = own;
  wait_for_cluster();
  out[blockIdx.x] = 0;  // SWAPPED
}

int main() {
  int* out;
  cudaMalloc(&out, 2 * sizeof(int));
  take_turns<<<2, 1>>>(out);
  swap_in_cluster<<<2, 1>>>(out);
  return cudaDeviceSynchronize() != cudaSuccess;
}
