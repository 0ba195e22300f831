// What the probes of --check do not cover is found in the machine code, and counted as a loss.
#include <gmock/gmock.h>

#include "recorder/inline/checks/check_coverage.h"
#include "recorder/state/device_runtime.h"
#include "tests/recorder/read_back.h"
#include "tests/support/must.h"
#include "tests/support/nvcc.h"
#include "tests/support/paths.h"

namespace cudarr::test::coverage_test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

Checks parse_checks(const std::string& names) {
  Checks checks;
  value_or_throw(checks.add(names));
  return checks;
}

std::vector<std::string> get_details(const CheckCoverage& coverage) {
  std::vector<std::string> details;
  for (const Loss& loss : coverage.get_losses(0)) {
    EXPECT_TRUE(loss.has_effect(kHidesCheckFindings)) << loss.name();
    details.push_back(loss.detail);
  }
  return details;
}

constexpr std::string_view kKernels = R"(
#include <cuda_bf16.h>
#include <cuda_fp8.h>
#define KERNEL extern "C" __global__ void
KERNEL product(float* x) { x[threadIdx.x] *= x[0]; }
KERNEL double_product(double* x) { x[threadIdx.x] *= x[0]; }
KERNEL bfloat_product(__nv_bfloat16* x) { x[threadIdx.x] = float(x[1]) * float(x[0]); }
KERNEL copy(float4* x) { x[threadIdx.x] = x[64]; }
KERNEL quotient(int* x, float* y) { x[threadIdx.x] = x[0] / x[1] + int(y[0] * y[1]); }
KERNEL integer_atomic(int* x) { atomicAdd(x + x[1], threadIdx.x); }
KERNEL float_atomic(float* x) { atomicAdd(x, x[1]); }
KERNEL fp8(__nv_fp8_e4m3* x, float* y) { x[threadIdx.x] = __nv_fp8_e4m3(y[0] * y[1]); }
KERNEL through_local(float* x, int n) {
  float products[64];
  for (int i = 0; i < n; ++i) products[i] = x[i] * x[0];
  x[threadIdx.x] = products[threadIdx.x];
}
KERNEL texture_read(cudaTextureObject_t t, int* x) { *x = tex1Dfetch<int>(t, threadIdx.x); }
KERNEL surface_write(cudaSurfaceObject_t s) { surf1Dwrite(1, s, 4 * threadIdx.x); }
KERNEL tma_write(float* x, unsigned tile) {
  asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], 128;" ::"l"(x), "r"(tile));
}
KERNEL heap(void** x) { *x = malloc(4); }
KERNEL graph_launch(cudaGraphExec_t graph) { cudaGraphLaunch(graph, cudaStreamGraphFireAndForget); }
)";

class KernelCoverage : public WithNvcc {
 protected:
  void SetUp() override {
    WithNvcc::SetUp();
    if (!disassembler_) GTEST_SKIP() << disassembler_.error().message;
  }

  Result<Disassembler> disassembler_ = Disassembler::find();
};

TEST_F(KernelCoverage, NamesExactlyTheKernelsWithUncheckedAccesses) {
  value_or_throw(write_file(directory_.path() / "kernels.cu", kKernels));
  const auto kernels =
      value_or_throw(load_decoded_kernels(*disassembler_, compile(directory_.path() / "kernels.cu", {"-arch=sm_90"})));
  const auto get_symbol = [](const KernelImage& kernel) {
    return kernel.code.functions[kernel.code[kernel.code.entry].function].symbol;
  };
  const auto find_kernels_with_gaps = [&](const std::string& check) {
    const Checks checks = parse_checks(check);
    std::set<std::string> symbols;
    for (const KernelImage& kernel : kernels) {
      CheckCoverage coverage(checks);
      coverage.add_probed_kernel(KernelId(), get_symbol(kernel), kernel, find_probe_sites(kernel, checks, false));
      coverage.count_launch({}, false);
      if (!get_details(coverage).empty()) symbols.insert(get_symbol(kernel));
    }
    return symbols;
  };
  EXPECT_THAT(find_kernels_with_gaps("nan"),
              ElementsAre("float_atomic", "fp8", "surface_write", "through_local", "tma_write"));
  EXPECT_THAT(find_kernels_with_gaps("bounds"), ElementsAre("heap", "surface_write", "texture_read", "tma_write"));
  for (const KernelImage& kernel : kernels)
    EXPECT_EQ(can_launch_kernels(kernel), get_symbol(kernel) == "graph_launch") << get_symbol(kernel);
}

TEST_F(KernelCoverage, FindsDynamicParallelism) {
  const std::string bytes = value_or_throw(
      read_file(compile(get_source_path("tests/programs/device_launches.cu"), {"-arch=sm_90", "-rdc=true", "-dlink"})));
  const Module module = value_or_throw(Module::open_cubin(Bytes(bytes.begin(), bytes.end()), kModuleAddress));
  EXPECT_TRUE(can_launch_kernels(value_or_throw(module.extract_kernel("_Z6parentPix"))));
  EXPECT_TRUE(has_unprobed_writes(value_or_throw(module.extract_kernel("_Z6parentPix"))));
  EXPECT_FALSE(can_launch_kernels(value_or_throw(module.extract_kernel("_Z5childPix"))));
}

TEST(HeapCoverage, FindsMallocInAnImageThatTheDriverRelocated) {
  const std::string bytes =
      value_or_throw(read_file(get_source_path("tests/cubin/data/null_virtual_call_G.relocated.elf")));
  const Module module = value_or_throw(Module::open_relocated(Bytes(bytes.begin(), bytes.end())));
  EXPECT_TRUE(std::ranges::any_of(module.list_kernel_symbols(), [&](const std::string& symbol) {
    const auto kernel = module.extract_kernel(symbol);
    return kernel && can_allocate_heap_memory(*kernel);
  }));
}

TEST(AllocationCoverage, CountsEachKindThatHasNoCheck) {
  using enum MemoryKind;
  CheckCoverage coverage(parse_checks("uninit"));
  for (const Allocation& allocation :
       std::vector<Allocation>{{DeviceAddress(0x1000), 64, kDevice},
                               {DeviceAddress(0x2000), 64, kPinned},
                               {DeviceAddress(0x3000), 64, kManaged},
                               {DeviceAddress(0x4000), 64, kMapped},
                               {DeviceAddress(0x5000), 64, kMapped},
                               {DeviceAddress(0x5000), 8, kPool, "", DeviceAddress(0x5000)},
                               {DeviceAddress(0x6000), 64, kVariable, "table"},
                               {DeviceAddress(0x7000), 64, kVariable, "$str"}})
    coverage.count_event({.payload = allocation});
  EXPECT_THAT(get_details(coverage), ElementsAre(HasSubstr("1 pinned allocation"), HasSubstr("1 managed allocation"),
                                                 HasSubstr("1 mapped allocation"), HasSubstr("1 __device__ variable")));
}

TEST(AllocationCoverage, CountsWhatOutlivesTheFirstContext) {
  CheckCoverage coverage(parse_checks("bounds"));
  for (const uint64_t address : {0x1000, 0x2000})
    coverage.count_event({.payload = Allocation{DeviceAddress(address), 64}});
  coverage.forget_live_allocations();
  coverage.count_event({.payload = Free{DeviceAddress(0x1000)}});
  coverage.count_launch({}, false);
  EXPECT_THAT(get_details(coverage), ElementsAre(HasSubstr("1 launch could not be checked"),
                                                 HasSubstr("1 allocation went unchecked after the first context")));
}

}  // namespace
}  // namespace cudarr::test::coverage_test
