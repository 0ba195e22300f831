#include <ranges>
#include <set>

#include "cubin/module.h"
#include "tests/support/nvcc.h"

namespace cudarr {
namespace {

using SourcePaths = test::WithNvcc;

TEST_F(SourcePaths, AreDecoded) {
  const std::vector<std::string> headers = {"José/a.cuh",  "plain/données.cuh", "a b/日本 x.cuh",        "é/é.cuh",
                                            "it's/😀.cuh", "é/251.cuh",         "back\\slash/b\\101.cuh"};
  std::string includes, calls;
  std::set<std::string> expected = {directory_.path() / "ядро.cu"};
  for (const auto [index, header] : std::views::enumerate(headers)) {
    const std::filesystem::path path = directory_.path() / header;
    std::filesystem::create_directories(path.parent_path());
    ASSERT_TRUE(write_file(path, format_text("__device__ void f{0}(volatile int* p) {{ *p = {0}; }}\n", index)));
    includes += format_text("#include \"{}\"\n", header);
    calls += format_text("f{}(p);\n", index);
    expected.insert(path);
  }
  const std::filesystem::path source = directory_.path() / "ядро.cu";
  ASSERT_TRUE(write_file(source, includes + "extern \"C\" __global__ void kernel(int* p) {\n" + calls + "}\n"));
  for (const char* flag : {"-lineinfo", "-G"}) {
    const std::string cubin = read_file(compile(source, {"-arch=sm_90", flag})).value();
    const Module module = Module::open_cubin({cubin.begin(), cubin.end()}, DeviceAddress(0x10000)).value();
    const KernelImage kernel = module.extract_kernel("kernel").value();
    std::set<std::string> paths;
    for (const CodeFile& file : kernel.code.files) paths.insert(file.path);
    EXPECT_EQ(paths, expected) << flag;
  }
}

}  // namespace
}  // namespace cudarr
