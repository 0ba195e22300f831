// What --check and --watch add to a kernel, and the tables that they read.
#include <gmock/gmock.h>

#include <random>

#include "recorder/inline/checks/allocation_table.h"
#include "recorder/inline/rewrite/probe_sites.h"
#include "tests/recorder/read_back.h"
#include "tests/support/must.h"
#include "tests/support/nvcc.h"

namespace cudarr::test {
namespace {

constexpr DeviceAddress kTables(0x5c0000000000), kHeap(0x7f2000000000);

class ProbeSitesOf : public WithNvcc {
 protected:
  void SetUp() override {
    WithNvcc::SetUp();
    if (!disassembler_) GTEST_SKIP() << disassembler_.error().message;
  }

  // Those of the kernel's stores. Its copy, with all probes, must read back.
  std::vector<ProbeSite> find_store_sites(const std::string& kernel) {
    const auto source = directory_.path() / "kernel.cu";
    value_or_throw(write_file(source, "#include <cuda_bf16.h>\n__global__ void " + kernel));
    image_ = value_or_throw(load_decoded_kernels(*disassembler_, compile(source, {"-arch=sm_90"}))).at(0);
    Checks checks;
    value_or_throw(checks.add("all"));
    EXPECT_THAT(value_or_throw(rewrite_and_read_back(*disassembler_, std::span(&image_, 1), {}, checks)),
                testing::IsEmpty());
    std::vector<ProbeSite> stores;
    for (const auto& [index, site] : find_probe_sites(image_, checks, false))
      if (site.access.kind == AccessKind::kWrite) stores.push_back(site);
    return stores;
  }

  Result<Disassembler> disassembler_ = Disassembler::find();
  KernelImage image_;
};

TEST_F(ProbeSitesOf, AnAddressBelongsToTheArgumentThatItWasAddedTo) {
  const auto stores = find_store_sites("f(int* a, int* b, long n) { for (long i = 0; i < n; i += 7) b[a[i]] = 1; }");
  ASSERT_FALSE(stores.empty());
  for (const ProbeSite& store : stores) EXPECT_EQ(store.base_argument, image_.layout.parameter_base + 8);
}

TEST_F(ProbeSitesOf, ALoadedOrChosenPointerBelongsToNoArgument) {
  EXPECT_EQ(find_store_sites("f(int** rows) { rows[blockIdx.x][threadIdx.x] = 1; }").at(0).base_argument, std::nullopt);
  EXPECT_EQ(find_store_sites("f(int* a, int* b) { (threadIdx.x % 2 ? a : b)[threadIdx.x] = 1; }").at(0).base_argument,
            std::nullopt);
}

TEST_F(ProbeSitesOf, OnlyComputedFloatsCanBeNans) {
  const auto get_format = [&](const std::string& type, const std::string& value) -> std::optional<FloatFormat> {
    const auto stored = find_store_sites(format_text("f({}* x) {{ x[threadIdx.x] = {}; }}", type, value)).at(0).stored;
    return stored.empty() ? std::nullopt : std::optional(stored.at(0).format);
  };
  EXPECT_EQ(get_format("float", "x[0] * x[1]"), FloatFormat::kSingle);
  EXPECT_EQ(get_format("double", "x[0] * x[1]"), FloatFormat::kDouble);
  EXPECT_EQ(get_format("__nv_bfloat16", "x[0] * x[1]"), FloatFormat::kBfloat16);
  EXPECT_EQ(get_format("int", "x[0] * x[1]"), std::nullopt);
  EXPECT_EQ(get_format("float", "x[0]"), std::nullopt);
}

// GPU memory in which the test looks addresses up as a probe does.
class FakeDeviceMemory : public AgentControl {
 public:
  Result<DeviceMemory> allocate(uint64_t /*size*/) override {
    return DeviceMemory{.address = kTables + (++allocation_count_ << 32)};
  }
  Result<> upload(const Upload& upload) override {
    for (size_t i = 0; i < upload.bytes.size(); i += 4)
      std::memcpy(&words_[upload.address + i], &upload.bytes[i], sizeof(uint32_t));
    return {};
  }
  Result<SharedMemory> share(uint64_t /*size*/) override { return fail("not expected"); }
  Result<> fill(DeviceAddress /*address*/, uint64_t /*size*/, uint8_t /*byte*/) override { return {}; }
  Result<> patch(const CodePatch& /*patch*/) override { return fail("not expected"); }
  Result<> synchronize() override { return {}; }
  Result<> synchronize_all() override { return {}; }

  // Returns nullopt where the address is not checked.
  std::optional<bool> is_in_bounds(DeviceAddress address) {
    uint32_t entry = word(4 * ((address.value >> probe::kPageBits) % probe::kPages));
    if (entry >= probe::kGranuleTables)
      entry = word(entry + (4 * ((address.value >> probe::kGranuleBits) % probe::kGranules)));
    if (entry == 0) return std::nullopt;
    return static_cast<uint32_t>(address.value) - word(entry) < word(entry + 4);
  }

 private:
  uint32_t word(uint64_t offset) { return words_[kTables + offset]; }

  uint64_t allocation_count_ = 0;
  std::map<DeviceAddress, uint32_t> words_;
};

TEST(AllocationTable, HasExactlyTheLiveBytesInBounds) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): the same in every run.
  FakeDeviceMemory memory;
  AllocationTable table(kTables, false);
  std::vector<AddressRange> ranges;
  for (DeviceAddress next = kHeap; ranges.size() < 12; next = next + ((ranges.back().size + 511) / 512 * 512))
    ranges.push_back({next, 1 + (random() % (ranges.size() % 4 == 3 ? 5 << 20 : 5000))});
  std::vector<bool> live(ranges.size());
  for (int round = 0; round < 40; ++round) {
    const size_t changed = random() % ranges.size();
    const auto [start, size] = ranges[changed];
    live[changed] = !live[changed];
    value_or_throw(table.apply_event(
        live[changed] ? HostEvent{.payload = Allocation{start, size}} : HostEvent{.payload = Free{start}}, memory));
    value_or_throw(table.flush(memory));
    for (size_t i = 0; i < ranges.size(); ++i) {
      for (const uint64_t offset : {uint64_t{0}, ranges[i].size / 2, ranges[i].size - 1})
        EXPECT_EQ(memory.is_in_bounds(ranges[i].start + offset).value_or(false), live[i]) << round;
      if (!live[i] || ranges[i].size % 512 == 0) continue;
      EXPECT_EQ(memory.is_in_bounds(ranges[i].start + ranges[i].size), false) << round;
    }
  }
}

TEST(AllocationTable, ACachingAllocatorsBlocksReplaceTheirSegment) {
  FakeDeviceMemory memory;
  AllocationTable table(kTables, false);
  value_or_throw(table.apply_event({.payload = Allocation{kHeap, 2 << 20}}, memory));
  value_or_throw(
      table.apply_event({.payload = Allocation{.address = kHeap + 512, .size = 100, .parent = kHeap}}, memory));
  value_or_throw(table.flush(memory));
  EXPECT_EQ(memory.is_in_bounds(kHeap), false);
  EXPECT_EQ(memory.is_in_bounds(kHeap + 611), true);
  EXPECT_EQ(memory.is_in_bounds(kHeap + 612), false);
  EXPECT_EQ(memory.is_in_bounds(kHeap + (2 << 20)), std::nullopt);
}

TEST(WatchedRange, IsAnAllocationAnOffsetAndASize) {
  const WatchedRange range = value_or_throw(WatchedRange::parse("3+0x10:8"));
  EXPECT_EQ(std::tuple(range.allocation, range.offset, range.size), std::tuple(3, 16, 8));
  for (const char* text : {"", "0", "3+", "3:0", "3+4:4x", "-1"}) EXPECT_FALSE(WatchedRange::parse(text)) << text;
}

}  // namespace
}  // namespace cudarr::test
