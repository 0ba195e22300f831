// The block and cluster sizes that the driver takes from a kernel's module.
#include "cubin/module.h"
#include "tests/support/must.h"
#include "tests/support/nvcc.h"

namespace cudarr::test {
namespace {

using KernelDimensions = WithNvcc;

TEST_F(KernelDimensions, AreReadFromTheModule) {
  const auto source = directory_.path() / "kernels.ptx";
  value_or_throw(write_file(source, R"(.version 9.0
.target sm_90
.address_size 64
.entry plain() { ret; }
.entry clustered() .explicitcluster .reqnctapercluster 2, 1, 1 { ret; }
.entry required() .reqntid 128 { ret; }
.entry scaled() .blocksareclusters .reqntid 64, 2, 1 .reqnctapercluster 2, 3, 1 { ret; }
)"));
  const std::string cubin = value_or_throw(read_file(compile(source, {"-arch=sm_90"})));
  const Module module = value_or_throw(Module::open_cubin({cubin.begin(), cubin.end()}, DeviceAddress(0x1000)));
  const auto get_dimensions = [&](const char* symbol) {
    const KernelImage kernel = value_or_throw(module.extract_kernel(symbol));
    return std::pair(kernel.required_block, kernel.grid_scale);
  };
  EXPECT_EQ(get_dimensions("plain"), std::pair(Dim3{}, Dim3{1, 1, 1}));
  EXPECT_EQ(get_dimensions("clustered"), std::pair(Dim3{}, Dim3{1, 1, 1}));
  EXPECT_EQ(get_dimensions("required"), std::pair(Dim3{128, 1, 1}, Dim3{1, 1, 1}));
  EXPECT_EQ(get_dimensions("scaled"), std::pair(Dim3{64, 2, 1}, Dim3{2, 3, 1}));
}

}  // namespace
}  // namespace cudarr::test
