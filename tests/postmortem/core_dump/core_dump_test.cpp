// The reader, on real dumps and on edited copies. The expected values are those in the programs' sources.
#include "postmortem/core_dump/core_dump.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <zlib.h>

#include <random>

#include "postmortem/stop_search.h"
#include "tests/support/dump_editor.h"

namespace cudarr {
namespace {

using core_dump::SectionType;
using test::DumpEditor;
using test::get_dump_path;
using test::value_or_throw;
using testing::HasSubstr;

WarpState find_faulting_warp(const Snapshot& snapshot) {
  const StopSite site = value_or_throw(find_fault(snapshot, [](const WarpState&) { return false; }));
  return *std::ranges::find_if(site.blocks.at(0), &WarpState::has_faulted);
}

GridInfo get_warp_grid(const Snapshot& snapshot, const WarpState& warp) {
  return value_or_throw(snapshot.read_grid(warp.slot.device, warp.grid));
}

std::optional<uint64_t> read_bank_word(const Snapshot& snapshot, const GridInfo& grid, unsigned bank, uint64_t offset) {
  for (const MemoryImage& image : snapshot.read_constant_bank(grid, bank))
    if (AddressRange{image.address, image.bytes.size()}.contains(DeviceAddress(offset)))
      return ByteReader(std::span(image.bytes).subspan(offset - image.address.value)).read<uint64_t>();
  return std::nullopt;
}

void write_gzip_member(const std::filesystem::path& path, std::span<const uint8_t> bytes) {
  gzFile file = gzopen(path.c_str(), "ab1");
  ASSERT_EQ(gzwrite(file, bytes.data(), bytes.size()), bytes.size());
  ASSERT_EQ(gzclose(file), Z_OK);
}

class CoreDumpTest : public testing::Test {
 protected:
  CoreDump open_edited(DumpEditor& editor) const {
    editor.write(path_);
    return value_or_throw(CoreDump::open(path_));
  }

  std::string get_open_error() const {
    const auto dump = CoreDump::open(path_);
    return dump ? "no error" : dump.error().message;
  }

  TemporaryDirectory directory_ = TemporaryDirectory::create().value();
  std::filesystem::path path_ = directory_.path() / "app.core";
};

TEST_F(CoreDumpTest, ReadsTheGridAndItsMemory) {
  const CoreDump dump = value_or_throw(CoreDump::open(get_dump_path("constant_index.whole")));
  const Snapshot& snapshot = *dump.snapshot;
  EXPECT_EQ(dump.devices.at(0).architecture, "sm_90");
  EXPECT_THAT(dump.devices.at(0).name, HasSubstr("NVIDIA"));
  const WarpState warp = find_faulting_warp(snapshot);
  const GridInfo grid = get_warp_grid(snapshot, warp);
  EXPECT_EQ(warp.block, (Dim3{2, 0, 0}));
  EXPECT_EQ(describe_exception(warp.exception).kind, FaultKind::kIllegalAddress);
  EXPECT_EQ(grid.size, (Dim3{4, 1, 1}));
  EXPECT_EQ(grid.block_size, (Dim3{32, 1, 1}));
  EXPECT_EQ(value_or_throw(snapshot.get_module(grid.module))->find_function_at(grid.entry), "_Z8read_rowPKjPj");
  EXPECT_EQ(read_bank_word(snapshot, grid, kVariableBank, 16), uint64_t{1} << 36);

  std::array<uint8_t, 4> bytes{};
  ASSERT_TRUE(snapshot.read_global(DeviceAddress(read_bank_word(snapshot, grid, 4, 0).value()), bytes));
  EXPECT_EQ(std::bit_cast<uint32_t>(bytes), 3U);  // column_offset
  const AddressRange last = snapshot.get_mappings().back();
  EXPECT_TRUE(snapshot.read_global(last.start + last.size - 4, bytes));
  EXPECT_FALSE(snapshot.read_global(last.start + last.size - 3, bytes));
  const AddressRange stack = snapshot.read_stack_range(warp).value();
  EXPECT_TRUE(snapshot.read_local(warp, 31, stack.start, bytes));
  EXPECT_FALSE(snapshot.read_local(warp, 31, stack.start - 1, bytes));
}

TEST_F(CoreDumpTest, ReadsClustersAndSharedMemory) {
  const CoreDump dump = value_or_throw(CoreDump::open(get_dump_path("cluster.whole")));
  const WarpState warp = find_faulting_warp(*dump.snapshot);
  const GridInfo grid = get_warp_grid(*dump.snapshot, warp);
  EXPECT_EQ(grid.cluster_size, (Dim3{2, 1, 1}));
  std::array<uint8_t, 8> bytes{};
  ASSERT_TRUE(dump.snapshot->read_generic(warp, 0, grid.windows->shared + 0x400 + (5 * 8), bytes));
  EXPECT_EQ(std::bit_cast<uint64_t>(bytes), uint64_t{1} << 36);
}

TEST_F(CoreDumpTest, SkippedMemoryIsUnknownButArgumentsAreNot) {
  const CoreDump dump = value_or_throw(CoreDump::open(get_dump_path("constant_index.skipped")));
  const Snapshot& snapshot = *dump.snapshot;
  const AbsentMemory absent = snapshot.get_absent_memory();
  EXPECT_TRUE(absent.global && absent.shared && absent.local && absent.constant);
  const WarpState warp = find_faulting_warp(snapshot);
  const GridInfo grid = get_warp_grid(snapshot, warp);
  const DeviceAddress table(read_bank_word(snapshot, grid, 0, 0x210).value());
  std::array<uint8_t, 4> bytes{};
  EXPECT_GT(table.value, UINT32_MAX);
  EXPECT_FALSE(snapshot.read_global(table, bytes));
  EXPECT_FALSE(snapshot.read_shared(warp, {}, bytes));
  EXPECT_EQ(snapshot.read_stack_range(warp), std::nullopt);
  // The module has only the initial values of __constant__ variables.
  EXPECT_EQ(read_bank_word(snapshot, grid, kVariableBank, 16), std::nullopt);
}

TEST_F(CoreDumpTest, ReadsCallStacks) {
  const CoreDump dump = value_or_throw(CoreDump::open(get_dump_path("recursion_stack_overflow.whole")));
  const WarpState warp = find_faulting_warp(*dump.snapshot);
  const auto stack = value_or_throw(dump.snapshot->read_call_stack(warp, 9));
  ASSERT_GT(stack.size(), 10U);
  EXPECT_EQ(stack[0], stack[1]);
  EXPECT_NE(stack[0], stack.back());
}

TEST_F(CoreDumpTest, ReadsRowsOfOlderAndNewerDrivers) {
  const CoreDump original = value_or_throw(CoreDump::open(get_dump_path("cluster.whole")));
  const WarpState expected = find_faulting_warp(*original.snapshot);
  const std::pair<SectionType, size_t> driver_525_sizes[] = {{SectionType::kDevices, 80}, {SectionType::kGrids, 120},
                                                             {SectionType::kSms, 8},      {SectionType::kBlocks, 40},
                                                             {SectionType::kWarps, 40},   {SectionType::kLanes, 48}};
  for (const bool is_older : {true, false}) {
    DumpEditor editor("cluster.whole");
    for (const auto& [type, size] : driver_525_sizes) editor.resize_rows(type, is_older ? size : 200);
    if (is_older)
      for (const SectionType type : {SectionType::kMetadata, SectionType::kConstantBanks}) editor.remove_sections(type);
    const CoreDump dump = open_edited(editor);
    const WarpState warp = find_faulting_warp(*dump.snapshot);
    EXPECT_EQ(std::tie(warp.thread, warp.pc, warp.error_pc), std::tie(expected.thread, expected.pc, expected.error_pc));
    EXPECT_EQ(value_or_throw(dump.snapshot->read_registers(warp)),
              value_or_throw(original.snapshot->read_registers(expected)));
    EXPECT_EQ(dump.snapshot->read_shared_size(warp), original.snapshot->read_shared_size(expected));
    EXPECT_EQ(read_bank_word(*dump.snapshot, get_warp_grid(*dump.snapshot, warp), 0, 0x210),
              read_bank_word(*original.snapshot, get_warp_grid(*original.snapshot, expected), 0, 0x210));
    EXPECT_FALSE(dump.snapshot->get_absent_memory().global);
  }
}

TEST_F(CoreDumpTest, FindsTheFaultOnASecondDevice) {
  DumpEditor editor("constant_index.skipped");
  DumpEditor::Section& devices = editor.get_section(SectionType::kDevices);
  const Bytes row = devices.bytes;
  devices.bytes.insert(devices.bytes.end(), row.begin(), row.end());
  for (DumpEditor::Section& section : editor.sections)
    if (&editor.sections[section.header.sh_link] == &devices) section.header.sh_info = 1;
  const CoreDump dump = open_edited(editor);
  EXPECT_EQ(dump.devices.size(), 2U);
  const WarpState warp = find_faulting_warp(*dump.snapshot);
  EXPECT_EQ(get_warp_grid(*dump.snapshot, warp).device, 1U);
  EXPECT_TRUE(value_or_throw(dump.snapshot->read_registers(warp)).read(kStackPointer, 0));
}

TEST_F(CoreDumpTest, ReadsAHugeRegionAndManySections) {
  constexpr uint64_t kRegionSize = uint64_t{80} << 30, kRegionAddress = uint64_t{1} << 40;
  DumpEditor editor("constant_index.whole");
  editor.sections.push_back(
      {{.sh_type = std::to_underlying(SectionType::kGlobalMemory), .sh_addr = kRegionAddress}, {}, kRegionSize});
  editor.sections.resize(70'000);
  const CoreDump dump = open_edited(editor);
  std::array<uint8_t, 4> bytes{};
  EXPECT_TRUE(dump.snapshot->read_global(DeviceAddress(kRegionAddress + kRegionSize - 4), bytes));
  EXPECT_EQ(find_faulting_warp(*dump.snapshot).block, (Dim3{2, 0, 0}));
}

TEST_F(CoreDumpTest, ReportsTruncation) {
  DumpEditor editor("constant_index.skipped");
  editor.write(path_);
  for (const uint64_t size :
       {std::filesystem::file_size(path_) - 1, editor.header.e_shoff, uint64_t{64}, uint64_t{20}}) {
    std::filesystem::resize_file(path_, size);
    EXPECT_TRUE(is_core_dump(path_));
    EXPECT_THAT(get_open_error(),
                HasSubstr(format_text("app.core is a truncated GPU core dump: it ends after {} ", size)));
  }
}

TEST_F(CoreDumpTest, ReportsATruncatedOrDamagedGzipStream) {
  std::string bytes = value_or_throw(read_file(get_dump_path("constant_index.whole")));
  value_or_throw(write_file(path_, bytes.substr(0, bytes.size() / 2)));
  EXPECT_TRUE(is_core_dump(path_));
  EXPECT_THAT(get_open_error(), HasSubstr("is truncated: its gzip stream ends"));
  bytes[bytes.size() - 6] ^= 1;
  value_or_throw(write_file(path_, bytes));
  EXPECT_THAT(get_open_error(), HasSubstr("is damaged: its gzip stream is invalid"));
}

TEST_F(CoreDumpTest, ReportsTablesThatContradictEachOther) {
  using namespace core_dump;
  const std::tuple<SectionType, size_t, std::string_view> cases[] = {
      {SectionType::kGrids, offsetof(GridRow, block_size), "blocks of (5000,1,1) threads"},
      {SectionType::kBlocks, offsetof(BlockRow, grid), "of grid 5000 is in no grid"},
      {SectionType::kBlocks, offsetof(BlockRow, index), "block (5000,0,0) of grid"},
      {SectionType::kLanes, offsetof(LaneRow, thread), "thread (5000,0,0) in a block of (32,1,1)"},
      {SectionType::kLanes, offsetof(LaneRow, lane), "do not match its lanes"}};
  for (const auto& [type, offset, message] : cases) {
    DumpEditor editor("constant_index.skipped");
    editor.get_section(type).set_field(offset, uint32_t{5000});
    editor.write(path_);
    EXPECT_THAT(get_open_error(), testing::AllOf(HasSubstr("app.core is damaged"), HasSubstr(message)));
  }
}

TEST_F(CoreDumpTest, OtherFilesAreNotDumps) {
  for (const auto& path : {test::get_fixture_path("lab_add"),
                           test::get_source_path("tests/cubin/data/kernels_cuda12.cubin"), directory_.path(), path_})
    EXPECT_FALSE(is_core_dump(path)) << path;
}

// It has more blocks than checkpoints, so the index is thinned out.
TEST_F(CoreDumpTest, ReadsAGzipFileOfSeveralMembersInAnyOrder) {
  constexpr size_t kMemberSize = 1'000'003, kMemberCount = 150;
  const auto get_byte = [](uint64_t offset) { return static_cast<uint8_t>(offset % kMemberSize / 4001); };
  Bytes bytes(kMemberSize);
  for (size_t offset = 0; offset < kMemberSize; ++offset) bytes[offset] = get_byte(offset);
  write_gzip_member(path_, bytes);
  const std::string member = value_or_throw(read_file(path_));
  std::string members;
  for (size_t index = 0; index < kMemberCount; ++index) members += member;
  value_or_throw(write_file(path_, members));

  const auto file = value_or_throw(core_dump::DumpFile::open(path_));
  ASSERT_EQ(file->get_size(), kMemberSize * kMemberCount);
  std::mt19937_64 random(1);  // NOLINT(bugprone-random-generator-seed): the same in every run.
  bytes.resize(9000);
  for (int round = 0; round < 300; ++round) {
    const uint64_t last_offset = file->get_size() - bytes.size(),
                   offset = round == 0 ? last_offset : random() % last_offset;
    value_or_throw(file->read(offset, bytes));
    for (size_t index = 0; index < bytes.size(); index += 100)
      ASSERT_EQ(bytes[index], get_byte(offset + index)) << offset;
  }
}

}  // namespace
}  // namespace cudarr
