// What the checks do about writes and allocations that they cannot see: they must not stop a correct program.
#include "recorder/inline/checks/probe_driver.h"

#include <gtest/gtest.h>

#include <cstring>

#include "tests/support/must.h"

namespace cudarr::test {
namespace {

// Keeps the probes' `armed` word, and counts the bytes that are marked as written.
class ProbeDriverTest : public testing::Test, public AgentControl {
 protected:
  static constexpr uint64_t kBufferSize = 4096, kFirstContext = 1, kSecondContext = 2;
  static constexpr KernelId kProbedKernel{0}, kUnprobedKernel{1};

  void SetUp() override {
    options_.checks = {.bounds = true, .uninit = true};
    driver_.emplace(options_);
    const LoadedKernel kernel{.function = {.id = kProbedKernel, .context = kFirstContext}, .image = KernelImage()};
    tables_ = value_or_throw(driver_->get_tables_address(kernel, *this));
    driver_->add_probed_kernel(kernel, {});
    prepare({.events = {make_allocation()}});
    ASSERT_TRUE(is_armed());
    ASSERT_EQ(written_byte_count_, 0);
  }

  HostEvent make_allocation() {
    return {.payload = Allocation{DeviceAddress(0x7f2000000000 + (kBufferSize * allocation_count_++)), kBufferSize}};
  }

  void prepare(LaunchRequest request, KernelId kernel = kProbedKernel, uint64_t context = kFirstContext) {
    request.launches = {{.kernel = kernel}};
    request.context = context;
    value_or_throw(driver_->prepare(request, {}, *this));
  }

  bool is_armed() const { return armed_ == ~0U; }

  Result<DeviceMemory> allocate(uint64_t /*size*/) override {
    return DeviceMemory{DeviceAddress(++piece_count_ << 32)};
  }
  Result<SharedMemory> share(uint64_t /*size*/) override { return fail("not expected"); }
  Result<> patch(const CodePatch& /*patch*/) override { return fail("not expected"); }
  Result<> synchronize() override { return fail("not expected"); }
  Result<> synchronize_all() override { return capturing_ ? fail("a stream is being captured") : Result<>(); }
  Result<> upload(const Upload& upload) override {
    if (upload.address == tables_ + probe::kControl) std::memcpy(&armed_, upload.bytes.data(), sizeof armed_);
    return {};
  }
  Result<> fill(DeviceAddress /*address*/, uint64_t size, uint8_t byte) override {
    if (byte != 0) written_byte_count_ += 8 * size;
    return {};
  }

  RecordOptions options_;
  std::optional<ProbeDriver> driver_;
  DeviceAddress tables_;
  uint32_t armed_ = 0;
  uint64_t written_byte_count_ = 0, piece_count_ = 0, allocation_count_ = 0;
  bool capturing_ = false;
};

TEST_F(ProbeDriverTest, AnUnloggedWriteMarksTheMemoryThatWasLiveThenOnce) {
  const HostEvent write{.payload = kUnloggedWrite};
  prepare({.events = {make_allocation(), write, write, make_allocation()}});
  EXPECT_EQ(written_byte_count_, 2 * kBufferSize);
  EXPECT_TRUE(is_armed());
}

TEST_F(ProbeDriverTest, AKernelOfASecondContextMayHaveWrittenAnything) {
  prepare({}, kUnprobedKernel, kSecondContext);
  prepare({.events = {make_allocation()}});
  EXPECT_EQ(written_byte_count_, kBufferSize);
}

TEST_F(ProbeDriverTest, AnUntracedKernelMayWriteWhatNoArgumentPointsTo) {
  prepare({}, kUnprobedKernel);
  EXPECT_EQ(written_byte_count_, kBufferSize);
}

TEST_F(ProbeDriverTest, IsDisarmedWhereTheLiveMemoryIsUnknown) {
  prepare({.graph_frees_memory = true});
  EXPECT_FALSE(is_armed());
  prepare({});
  EXPECT_TRUE(is_armed());
  prepare({.allocations_unlogged = true});
  EXPECT_FALSE(is_armed());
  EXPECT_EQ(driver_->get_checked_launch_count(), 2);
}

TEST_F(ProbeDriverTest, ALaunchDuringACaptureRunsUnchecked) {
  capturing_ = true;
  prepare({.events = {make_allocation()}});
  EXPECT_FALSE(is_armed());
  capturing_ = false;
  prepare({});
  EXPECT_TRUE(is_armed());
  EXPECT_EQ(written_byte_count_, 2 * kBufferSize);
  EXPECT_EQ(driver_->get_checked_launch_count(), 2);
}

}  // namespace
}  // namespace cudarr::test
