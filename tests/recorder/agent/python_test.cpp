// Python stacks, code that is compiled at run time, and profilers. The driver is the mock; the compilers are real.
#include <ranges>

#include "cubin/module.h"
#include "recorder/symbolize/sources.h"
#include "tests/recorder/mock_run.h"

namespace cudarr::test {
namespace {

namespace fs = std::filesystem;

bool succeeds(const std::vector<std::string>& command) {
  return run_program(command).transform([](const auto& output) { return output.status; }) == 0;
}

std::string make_script_command(const std::string& python, const char* scenario) {
  return format_text("'{}' '{}' '{}' {}", python, get_source_path("tests/recorder/mock/script.py").string(),
                     get_mock_path("libcuda.so.1"), scenario);
}

class Python : public testing::Test {
 protected:
  void SetUp() override {
    if (!succeeds({"python3", "-c", ""})) GTEST_SKIP() << "python3 is not on the path";
  }
};

// CUDARR_PYTHONS lists interpreters to try, between colons.
TEST_F(Python, StacksStartWithTheUsersLine) {
  const char* listed = std::getenv("CUDARR_PYTHONS");
  for (const auto python : std::views::split(std::string_view(listed != nullptr ? listed : "python3"), ':')) {
    SCOPED_TRACE(std::string_view(python));
    MockRun run(make_script_command(std::string(std::string_view(python)), "stacks"));
    run.finish();
    std::string functions;
    for (const HostEvent& event : run.log.events) {
      const HostStack& stack = run.log.stacks[event.stack.value];
      const auto own = std::ranges::find(stack, false, &HostFrame::library);
      ASSERT_NE(own, stack.end());
      EXPECT_EQ(own->line, get_number_argument(std::get<Launch>(event.payload))) << own->function;
      EXPECT_TRUE(own[-1].file.ends_with("torch/helper.py") || own->function == "stacks") << own[-1].file;
      functions += own->function + " ";
    }
    EXPECT_EQ(
        functions,
        "stacks stacks stacks stacks stacks stacks größe_向量 <lambda> stacks <module> <module> <module> stacks ");
    EXPECT_EQ(run.log.stacks.size(), 9);
    ASSERT_EQ(run.log.sources.size(), 1);
    EXPECT_EQ(run.log.sources[0].text, read_file(get_source_path("tests/recorder/mock/script.py")));
  }
}

TEST_F(Python, SuballocationsOfACachingAllocatorHaveAParent) {
  MockRun run(make_script_command("python3", "suballocations"));
  run.finish();
  const DeviceAddress base = run.get_events<Allocation>().at(0).address;
  std::string event_summary;
  for (const HostEvent& event : run.log.events) {
    if (const auto* allocation = std::get_if<Allocation>(&event.payload))
      event_summary +=
          format_text("{}+{}{} ", allocation->address - base, allocation->size, allocation->parent == base ? "n" : "");
    if (const auto* freed = std::get_if<Free>(&event.payload))
      event_summary += format_text("-{}{} ", freed->address - base, freed->nested ? "n" : "");
  }
  EXPECT_EQ(event_summary, "0+4096 0+100n 512+200n -0n -512n 256+512n -256n -0 ");
}

class Compiled : public Python {
 protected:
  // The kernel of framework_jit.py, built under the agent, and the source that a trace would get for it.
  static DeviceSources::Entry get_source(const std::string& call) {
    MockRun run(format_text(
        "cd '{}'; LD_LIBRARY_PATH=${{CUDA_HOME:-/usr/local/cuda}}/lib64 python3 -B -c 'import framework_jit as f, sys; "
        "sys.stdout.buffer.write({})' && echo \"$CUDARR_JOB_DIRECTORY\" >\"$2.directory\"",
        get_source_path("tests/programs").string(), call));
    EXPECT_EQ(run.wait_for_exit().status, 0);
    const std::string cubin = run.read_output(), directory = read_file(run.directory.path() / "out.directory").value();
    const auto image =
        Module::open_cubin({cubin.begin(), cubin.end()}, DeviceAddress(0x1000))->extract_kernel("poke").value();
    return DeviceSources(directory.substr(0, directory.size() - 1)).find(image.code.files.at(0), image.ptx);
  }

  void SetUp() override {
    Python::SetUp();
    if (!succeeds({"nvcc", "--version"})) GTEST_SKIP() << "nvcc is not on the path";
  }
};

TEST_F(Compiled, SourceOutlivesItsTemporaryDirectory) {
  const auto [path, source] = get_source("f.build(\"cubin\")");
  EXPECT_EQ(fs::path(path).filename(), "kernel.cu");
  EXPECT_FALSE(fs::exists(path));
  EXPECT_TRUE(source.value().text.contains("place[threadIdx.x] = 7;"));
}

TEST_F(Compiled, TwoTextsOfOneNameGetDistinctPaths) {
  const auto [path, source] = get_source("f.build(\"nvrtc\")");
  EXPECT_TRUE(fs::path(path).filename().string().starts_with("kernel-")) << path;
  EXPECT_TRUE(source.value().text.starts_with("extern"));
  EXPECT_TRUE(source.value().text.contains("place[threadIdx.x] = 7;"));
}

TEST_F(Compiled, PtxSubstitutesForSource) {
  const auto directory = TemporaryDirectory::create().value();
  const std::string ptx = directory.path() / "a.ptx", cubin = directory.path() / "a.cubin";
  ASSERT_TRUE(write_file(ptx, ".version 7.0\n.target sm_70\n.address_size 64\n.entry stop() {\ntrap;\n}\n"));
  ASSERT_TRUE(succeeds({"ptxas", "-arch=sm_90", "-lineinfo", ptx, "-o", cubin}));
  const std::string bytes = read_file(cubin).value();
  const auto image =
      Module::open_cubin({bytes.begin(), bytes.end()}, DeviceAddress(0x1000))->extract_kernel("stop").value();
  const auto [path, source] = DeviceSources(directory.path()).find(image.code.files.at(0), image.ptx);
  EXPECT_TRUE(path.ends_with(".ptx"));
  auto lines = std::views::split(source.value().text, '\n');
  const uint32_t line = image.code.locations.at(image.code.instructions.at(1).location.value()).line;
  EXPECT_EQ(std::string_view(*std::ranges::next(lines.begin(), line - 1)), "trap;");
}

TEST_F(Compiled, AProfilerIsRefusedEvenIfItComesFirst) {
  MockRun run(
      format_text("LD_LIBRARY_PATH=${{CUDA_HOME:-/usr/local/cuda}}/lib64 python3 -c \"from ctypes import *; "
                  "print(CDLL('libcupti.so.13').cuptiSubscribe(0, 0, 0), hasattr(CDLL(None), 'cuptiSubscribe')); "
                  "CDLL('{}').cuInit(0)\"",
                  get_mock_path("libcuda.so.1")));
  run.finish();
  EXPECT_EQ(run.read_output(), "39 False\n");
  EXPECT_EQ(run.get_loss_count("profiler_refused"), 1);
}

TEST(DeviceSources, FindWhatCupyLeftInItsCache) {
  const auto directory = TemporaryDirectory::create().value();
  const ScopedVariable cache("XDG_CACHE_HOME", directory.path());
  const fs::path saved = get_compiler_environment().at("CUPY_CACHE_DIR");
  EXPECT_TRUE(fs::is_empty(directory.path()));
  fs::create_directories(saved);
  ASSERT_TRUE(write_file(saved / "0123456789ab.cubin.cu", "text"));
  const auto [path, source] = DeviceSources(directory.path()).find({"/gone/0123456789ab.cubin.cu"});
  EXPECT_EQ(path, "cupy-01234567.cu");
  EXPECT_EQ(source.value().text, "text");
}

TEST(DeviceSources, KeepEachVersionOfAFile) {
  const auto directory = TemporaryDirectory::create().value();
  const std::string path = directory.path() / "a.cu";
  DeviceSources sources(directory.path());
  ASSERT_TRUE(write_file(path, "one"));
  sources.find({path, 3});
  ASSERT_TRUE(write_file(path, "other"));
  EXPECT_TRUE(sources.find({path, 5}).path.ends_with("a-2.cu"));
  EXPECT_EQ(sources.find({path, 5}).source.value().text, "other");
  EXPECT_EQ(sources.find({path, 3}).source.value().text, "one");
}

}  // namespace
}  // namespace cudarr::test
