// Runs the kernels form_0, form_1, ... of the cubin argv[1]. For each, the standard input has the numbers of blocks,
// threads, operand words and result words, and then the operands. The results go to the standard output.
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

static void check_status(cudaError_t status, const std::string& name) {
  if (status == cudaSuccess) return;
  std::fprintf(stderr, "%s: %s\n", name.c_str(), cudaGetErrorString(status));
  std::exit(1);
}

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  cudaLibrary_t library;
  check_status(cudaLibraryLoadFromFile(&library, argv[1], nullptr, nullptr, 0, nullptr, nullptr, 0), argv[1]);
  struct {
    uint32_t block_count, thread_count, operand_count, result_count;
  } header;
  for (unsigned index = 0; std::fread(&header, sizeof header, 1, stdin) == 1; ++index) {
    const std::string name = "form_" + std::to_string(index);
    std::vector<uint32_t> operands(header.operand_count), results(header.result_count);
    if (std::fread(operands.data(), 4, operands.size(), stdin) != operands.size()) return 2;
    void *device_operands, *device_results;
    check_status(cudaMalloc(&device_operands, 4 * operands.size()), name);
    check_status(cudaMalloc(&device_results, 4 * results.size()), name);
    check_status(cudaMemcpy(device_operands, operands.data(), 4 * operands.size(), cudaMemcpyHostToDevice), name);
    cudaKernel_t kernel;
    check_status(cudaLibraryGetKernel(&kernel, library, name.c_str()), name);
    void* arguments[] = {&device_operands, &device_results};
    check_status(cudaLaunchKernel(static_cast<const void*>(kernel), header.block_count, header.thread_count, arguments),
                 name);
    check_status(cudaMemcpy(results.data(), device_results, 4 * results.size(), cudaMemcpyDeviceToHost), name);
    std::fwrite(results.data(), 4, results.size(), stdout);
    cudaFree(device_operands);
    cudaFree(device_results);
  }
}
