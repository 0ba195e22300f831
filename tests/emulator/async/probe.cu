// Runs the kernels of probe_kernels.cu on a GPU, and prints a line for each launch: the kernel, the block and thread
// counts, the CUDA status, the hash of the memory, and the words of the arguments. The kernel's own output precedes it.
// To make the fixture again, in this directory:
//   nvcc -w -gencode=arch=compute_90a,code=sm_90a probe.cu -lcuda -o probe && ./probe 300 >sm_90.txt
#include <cuda.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <random>
#include <vector>

#include "probe_kernels.cu"

#define LAUNCH(kernel, ...) launch(#kernel, kernel, __VA_ARGS__)

struct Tensor {
  CUtensorMapDataType type = CU_TENSOR_MAP_DATA_TYPE_UINT32;
  uint32_t dimension_count = 1, offset = 0;
  cuuint64_t sizes[5] = {}, strides[5] = {};
  cuuint32_t box[5] = {}, element_strides[5] = {1, 1, 1, 1, 1};
  int interleave = 0, swizzle = 0, fill = 0;
  int pixel_count = 0, lower[3] = {}, upper[3] = {};  // Of im2col.
};

class Probe {
 public:
  Probe() { cudaMalloc(&memory_, 4 * kProbeWordCount); }

  void run_valid_cases(int tensor_count) {
    for (const uint32_t seed : {0, 1000, 2000}) LAUNCH(copy_lanes, 1, 64, {memory_, {seed}});
    LAUNCH(call_routines, 1, 32, {memory_, {~41U}});
    run_barrier_cases();
    for (const uint32_t size : {0, 16, 4000}) LAUNCH(copy_bulk, 1, 32, {memory_, {3 * size, 80, size}});
    for (const int block_count : {2, 3, 4}) LAUNCH(store_remotely, block_count, 64, {memory_});
    ProbeArguments pipeline = {memory_, {7}};
    encode({.dimension_count = 2, .sizes = {30, 9}, .strides = {256}, .box = {32, 4}, .swizzle = 3}, pipeline);
    for (const int block_count : {1, 2, 4}) LAUNCH(run_pipeline, block_count, 256, pipeline);
    run_reduction_cases();
    for (int index = 0; index < tensor_count;) index += run_tensor_case(index);
  }

  // Each of these ends the context. Returns false if there is no case `index`.
  bool run_faulting_case(int index) {
    switch (index) {
      case 0:
        return run_commands(1, 1, 0, {{kInitialize, 2}, {kArriveMany, 3}});
      case 1:
        return run_commands(32, 1, 0, {{kInitialize, 16}, {kArrive}});
      case 2:
        return run_commands(1, 1, 0, {{kInitialize, 1}, {kExpect, 0xfffff}, {kExpect, 2}});
      case 3:
        return LAUNCH(copy_bulk, 1, 32, {memory_, {8, 0, 32}});
      case 4:
        return LAUNCH(copy_bulk, 1, 32, {memory_, {0, 8192, 32}});
      case 5:
        return LAUNCH(copy_bulk, 1, 32, {memory_, {0x80000000, 0, 32}});
      case 6:
        return run_row_copy(kLoadTile, 0, 1);
      case 7:
        return run_row_copy(kLoadTile, 16, 0);
      case 8:
        return run_row_copy(kStoreTile, 0, -4);
      case 9:
        return run_row_copy(kLoadTile, 8192, 0);
      case 10:
        return run_row_copy(kLoadTile, 0, 0, 2);
      case 11:
        return LAUNCH(call_routines, 1, 32, {memory_, {13}});
      default:
        return false;
    }
  }

 private:
  struct Command {
    uint32_t kind, operand;
  };

  bool launch(const char* name, void (*kernel)(ProbeArguments), unsigned block_count, unsigned thread_count,
              const ProbeArguments& arguments) {
    std::vector<uint32_t> words(kProbeWordCount);
    for (uint32_t index = 0; index < kProbeWordCount; ++index) words[index] = get_probe_word(index);
    cudaMemcpy(memory_, words.data(), 4 * kProbeWordCount, cudaMemcpyDefault);
    cudaLaunchAttribute cluster = {.id = cudaLaunchAttributeClusterDimension};
    cluster.val.clusterDim = {block_count, 1, 1};
    const cudaLaunchConfig_t config = {block_count, thread_count, 0, nullptr, &cluster, block_count > 1};
    cudaLaunchKernelEx(&config, kernel, arguments);
    const cudaError_t status = cudaDeviceSynchronize();
    cudaMemcpy(words.data(), memory_, 4 * kProbeWordCount, cudaMemcpyDefault);
    printf("%s %u %u %d %lx", name, block_count, thread_count, status, hash_probe_memory(words.data()));
    const auto* first = reinterpret_cast<const uint32_t*>(&arguments);
    const uint32_t* end = first + sizeof arguments / 4;
    while (end[-1] == 0) --end;
    std::for_each(first, end, [](uint32_t word) { printf(" %x", word); });
    printf("\n");
    fflush(stdout);
    return true;
  }

  bool run_commands(unsigned lane_count, uint32_t barrier_count, uint32_t increment, std::vector<Command> commands) {
    ProbeArguments arguments = {memory_, {barrier_count, increment}};
    for (size_t index = 0; index < commands.size(); ++index)
      arguments.map[index] = commands[index].kind << 24 | commands[index].operand;
    return LAUNCH(update_barriers, 1, lane_count, arguments);
  }

  void run_barrier_cases() {
    run_commands(1, 1, 0,
                 {{kInitialize, 5},
                  {kTestParity, 0},
                  {kTestParity, 1},
                  {kArrive},
                  {kTestToken},
                  {kArriveNoComplete, 2},
                  {kExpect, 16},
                  {kArrive},
                  {kArrive},
                  {kTestToken},
                  {kComplete, 8},
                  {kComplete, 8},
                  {kTestToken},
                  {kArriveExpect, 100},
                  {kComplete, 100},
                  {kDrop, 2},
                  {kArriveMany, 2},
                  {kDropExpect, 48},
                  {kArriveMany, 2},
                  {kComplete, 48},
                  {kCopyArrive},
                  {kCopyArriveNoIncrement},
                  {kCopyArriveNoIncrement}});
    run_commands(1, 1, 0,
                 {{kInitialize, 0xfffff},
                  {kArrive},
                  {kExpect, 0xfffff},
                  {kComplete, 0xfffff},
                  {kComplete, 0xfffff},
                  {kInitialize, 1},
                  {kComplete, 32},
                  {kArriveExpect, 32},
                  {kComplete, 32},
                  {kArrive},
                  {kExpect, 32},
                  {kExpect, 0},
                  {kDrop, 1}});
    for (const uint32_t barrier_count : {1, 2, 32})
      run_commands(32, barrier_count, 0,
                   {{kInitialize, 128 / barrier_count},
                    {kArrive},
                    {kArriveNoComplete, 2},
                    {kArriveExpect, 8},
                    {kTestToken},
                    {kComplete, 8},
                    {kTestToken},
                    {kCopyArrive},
                    {kCopyArriveNoIncrement},
                    {kDrop, 3},
                    {kSelectLanes, 3},
                    {kExpect, 4}});
    for (const uint32_t barrier_count : {1, 3})
      run_commands(32, barrier_count, 1,
                   {{kInitialize, 5000}, {kArriveMany, 1}, {kArriveExpect, 8}, {kComplete, 3}, {kDrop, 2}});
  }

  void run_reduction_cases() {
    constexpr uint32_t kMasks[][2] = {{~0U, 0},
                                      {0x80ff80ff, 0},
                                      {0x801f83ff, 0},
                                      {0x80018001, 0},
                                      {0x80018001, 0x7f807f80},
                                      {0x80018001, 0x7c007c00},
                                      {0x80000001, 0x7ff00000},
                                      {0x80000001, 0x7f800000},
                                      {0xc0000001, 0x3ff00000},
                                      {3, 0}};
    for (uint32_t index = 0; index < 27; ++index)
      for (const auto& [and_mask, or_mask] : kMasks)
        if (index < 8 || and_mask == ~0U || and_mask == 3)
          LAUNCH(reduce_bulk, 1, 32, {memory_, {index, and_mask, or_mask}});
    for (int type = CU_TENSOR_MAP_DATA_TYPE_FLOAT16; type <= CU_TENSOR_MAP_DATA_TYPE_TFLOAT32_FTZ; ++type) {
      for (const uint32_t and_mask : {~0U, 0x80ff80ff}) {
        ProbeArguments arguments = {memory_, {30, and_mask}};
        encode({.type = CUtensorMapDataType(type), .sizes = {256}, .box = {256}}, arguments);
        LAUNCH(reduce_bulk, 1, 32, arguments);
      }
    }
  }

  bool encode(const Tensor& tensor, ProbeArguments& arguments) {
    auto* map = reinterpret_cast<CUtensorMap*>(arguments.map);
    void* address = memory_ + tensor.offset / 4;
    const auto interleave = CUtensorMapInterleave(tensor.interleave);
    const auto swizzle = CUtensorMapSwizzle(tensor.swizzle);
    const auto promotion = CUtensorMapL2promotion(get_random(0, 3));
    const auto fill = CUtensorMapFloatOOBfill(tensor.fill);
    if (tensor.pixel_count == 0)
      return cuTensorMapEncodeTiled(map, tensor.type, tensor.dimension_count, address, tensor.sizes, tensor.strides,
                                    tensor.box, tensor.element_strides, interleave, swizzle, promotion, fill) == 0;
    return cuTensorMapEncodeIm2col(map, tensor.type, tensor.dimension_count, address, tensor.sizes, tensor.strides,
                                   tensor.lower, tensor.upper, tensor.box[0], tensor.pixel_count,
                                   tensor.element_strides, interleave, swizzle, promotion, fill) == 0;
  }

  bool run_row_copy(uint32_t command, uint32_t offset, uint32_t coordinate, uint32_t dimension_count = 1) {
    ProbeArguments arguments = {memory_,
                                {command, dimension_count, offset, command == kLoadTile ? 32U : 0, coordinate}};
    return encode({.sizes = {64}, .box = {8}}, arguments) && LAUNCH(copy_tensor, 1, 32, arguments);
  }

  // Returns false if the random parameters are not valid.
  bool run_tensor_case(int index) {
    constexpr uint32_t kElementSizes[] = {1, 2, 4, 4, 8, 8, 2, 4, 8, 2, 4, 4, 4};
    constexpr uint32_t kCommands[] = {kLoadTile, kLoadTile, kLoadIm2col, kStoreTile, kLoadTile, kStoreIm2col, kReduce};
    uint32_t command = kCommands[index % 7];
    const bool is_load = command <= kLoadIm2col, is_im2col = command == kLoadIm2col || command == kStoreIm2col;
    Tensor tensor = {.type = CUtensorMapDataType(get_random(0, 12)),
                     .dimension_count = uint32_t(get_random(is_im2col ? 3 : 1, 5)),
                     .offset = 32U * get_random(0, 7),
                     .interleave = !is_im2col && get_random(0, 3) == 0 ? get_random(1, 2) : 0,
                     .swizzle = get_random(0, 3),
                     .fill = get_random(0, 1),
                     .pixel_count = is_im2col ? get_random(1, 20) : 0};
    if (command == kReduce) {
      const int kind = get_random(0, 7), kOrderedTypes[] = {2, 3, 4, 6, 9, 5};
      command += kind;
      tensor.type = CUtensorMapDataType(kOrderedTypes[kind < 3 ? get_random(0, kind == 0 ? 4 : 5) : 0]);
      tensor.dimension_count = 2;
    }
    const int size = kElementSizes[tensor.type], count = tensor.dimension_count, span = 16 << tensor.swizzle;
    const int unit = tensor.interleave != 0 ? 16 * tensor.interleave : size;
    ProbeArguments arguments = {memory_, {command, uint32_t(count), 128U * get_random(0, 7)}};
    uint64_t stride = unit, row_count = std::max(tensor.pixel_count, 1);
    for (int axis = 0; axis < count; ++axis) {
      const int extent = get_random(1, axis == 0 ? (tensor.interleave != 0 ? 5 : 160 / size) : count > 3 ? 4 : 9);
      const int step = tensor.element_strides[axis] = get_random(0, 2) != 0 ? 1 : get_random(1, 3);
      tensor.sizes[axis] = extent;
      tensor.strides[axis] = stride = (stride * extent + 31) / 32 * 32 + (unit == 32 ? 0 : 16 * get_random(0, 1));
      tensor.box[axis] = axis != 0 ? get_random(1, count > 3 ? 3 : 7)
                                   : get_random(1, tensor.swizzle != 0 ? span / 16 : 10) * 16 / size;
      int coordinate = get_random(0, 2) != 0 ? get_random(0, extent / 2) : get_random(is_load ? -2 : 0, extent);
      if (axis == 0 && tensor.interleave == 0) coordinate = ((coordinate * size) & ~15) / size;
      if (is_im2col && axis != 0) {
        const bool is_spatial = axis < count - 1;
        const int lower = is_spatial ? tensor.lower[axis - 1] = is_load ? get_random(-1, 0) : 0 : 0;
        const int upper = is_spatial ? tensor.upper[axis - 1] = get_random(-1, is_load) : 0;
        if (lower >= extent + upper) return false;
        coordinate = get_random(lower, extent - 1 + upper);
        if (is_spatial && is_load) arguments.values[8 + axis] = get_random(0, 2);
      } else if (axis != 0 && (tensor.interleave == 0 || axis != count - 2)) {
        row_count *= (tensor.box[axis] + step - 1) / step;
      }
      arguments.values[4 + axis] = coordinate;
    }
    const uint32_t step = tensor.interleave != 0 ? tensor.element_strides[0] : 1;
    const uint32_t row_size = (tensor.box[0] + step - 1) / step * unit;
    arguments.values[3] = is_load ? row_count * row_size : 0;
    if (!is_im2col && get_random(0, 5) == 0) arguments.values[12] = get_random(1, tensor.sizes[0]);
    return stride <= 2 * kProbeWordCount - 256 && row_count * std::max<int>(row_size, span) <= 3072 &&
           encode(tensor, arguments) && LAUNCH(copy_tensor, 1, 32, arguments);
  }

  int get_random(int first, int last) { return first + int(generator_() % (last - first + 1)); }

  uint32_t* memory_ = nullptr;
  std::mt19937 generator_;
};

// The argument is the number of random tensor copies. Each faulting case runs in a process of its own.
int main(int argc, char** argv) {
  if (argc != 2) return 2;
  for (int index = -1, status = 0; status == 0; ++index) {
    if (fork() == 0) {
      if (index < 0) Probe().run_valid_cases(atoi(argv[1]));
      _exit(index >= 0 && !Probe().run_faulting_case(index));
    }
    wait(&status);
  }
}
