// The container, its messages and the reader's checks, on synthetic traces.
#include <gtest/gtest.h>

#include "common/byte_writer.h"
#include "schema/container/compression.h"
#include "schema/io/frame_file.h"
#include "schema/io/reader.h"
#include "schema/io/writer.h"
#include "schema/messages/messages.h"
#include "tests/support/must.h"
#include "tests/support/synthetic.h"

namespace cudarr::test {
namespace {

Code make_full_code() {
  const Access access{Space::kGeneric, AccessKind::kAtomic, 8,   3,          4,          true, true,
                      general(2),      uniform(4),          -16, general(6), general(8), true};
  Code code =
      make_synthetic_code({{.text = "@!P1 ATOM.E.ADD.64 R6, [R2+UR4-0x10], R8",
                            .opcode = "ATOM",
                            .modifiers = ".E.ADD.64",
                            .guard = Guard{predicate(1), true},
                            .operands = {{OperandKind::kRegister, true, true, true, true, 2, general(6), 0, "R6"},
                                         {.kind = OperandKind::kMemory}},
                            .writes = {general(6), general(7)},
                            .reads = {general(2), uniform(4)},
                            .accesses = {access},
                            .location = 1},
                           {.text = "BRA 0x0", .flow = Flow::kBranch, .targets = {InstructionIndex(0)}}});
  code.entry = InstructionIndex(1);
  code.files = {{"dossier été/a.cu", 120, 99}};
  code.locations = {{0, 10}, {0, 3, "_Z1fv", 0}};
  code.unwind = {{InstructionIndex(1), general(1), -8, general(20), true, DeviceAddress(0x1000), {{general(21), -4}}}};
  code.debug_image = {0x7f, 'E', 0, 'F'};
  return code;
}

// One of everything, with no field left at its default.
struct Contents {
  cudarr::Run run{"app",
                  41,
                  0,
                  1800000000,
                  "0.1",
                  "580.1",
                  "13.0",
                  {{"H100", "sm_90"}},
                  Engine::kStep,
                  "--block 3",
                  TerminationReason::kFault,
                  -2};
  std::vector<Kernel> kernels = {{{}, "_Z1kv", {32, 0x210, {{0, 8}, {8, 4}}, 1024}, "why"}};
  std::vector<HostStack> stacks = {{}, {{"main", "a.cu", 7, "app", 0x1234, true}}};
  std::vector<HostEvent> events = {
      {{}, 1, 2, 3, 900, true, StackId(1), Launch{LaunchId(1), {}, {4, 3, 2}, {40, 2, 1}, 16, {1, 2, 3}, 5, 6}},
      {.time = 800, .payload = Allocation{DeviceAddress(64), 32, MemoryKind::kVariable, "v", DeviceAddress(0)}},
      {.payload = Free{DeviceAddress(64), true}},
      {.payload = Copy{CopyKind::kDeviceToDevice, DeviceAddress(1), DeviceAddress(2), 3, 4, 5, 6}},
      {.payload = Memset{DeviceAddress(1), 2, 3, 4, 5, 2}},
      {.payload = Order{OrderKind::kEventRecord, 7, 1}}};
  SourceFile source{"a.cu", std::string("one\r\n\0\xff", 7), true};
  std::vector<Loss> losses = {{{}, LossKind::kBlocksNotKept, 23, "Some."}};
  Code code = make_full_code();
  Warp warp{{},         1,         LaunchId(1), {},   {}, {4, 3, 2},
            {40, 2, 1}, {3, 2, 1}, 2,           true, 0,  AddressWindows{DeviceAddress(1), DeviceAddress(2)}};
  std::vector<StepChunk> chunks = {RandomSteps(1).chunk(code, 3), RandomSteps(2).chunk(code, 2)};
  Exception exception{FaultKind::kAssert, "WARP_ASSERT", InstructionIndex(0), {5}, "i < n"};
  Stop stop{{},
            {{{}, {7}, {3}, {1}, {InstructionIndex(1)}, {}, {uniform(62)}, {predicate(2)}, 2048, exception}},
            exception,
            KernelId(0),
            CodeId(0),
            LaunchId(1),
            9,
            LaunchId(2),
            AddressRange{DeviceAddress(0xfff000), 512},
            {{Space::kLocal, {}, 31, 2, DeviceAddress(16), {1, 2, 3}}, {.bytes = {4}}},
            {{DeviceAddress(4096), 4096}},
            {{{DeviceAddress(8), 9}, "heap"}}};
};

class Container : public testing::Test {
 protected:
  void write() const {
    TraceWriter writer = value_or_throw(TraceWriter::create(path));
    value_or_throw(writer.set_run({}, {.program = "replaced"}));
    value_or_throw(writer.add_kernels(contents.kernels));
    value_or_throw(writer.add_code(contents.code));
    const WarpId warp = value_or_throw(writer.add_warp(contents.warp));
    for (const StepChunk& chunk : contents.chunks)
      value_or_throw(writer.add_chunk(warp, pack_chunk(make_full_code(), chunk)));
    value_or_throw(writer.add_stop(contents.stop));
    value_or_throw(writer.add_stacks(contents.stacks));
    value_or_throw(writer.add_events(contents.events));
    value_or_throw(writer.add_source(contents.source));
    value_or_throw(writer.add_losses(contents.losses));
    value_or_throw(writer.set_run({}, contents.run));
    value_or_throw(writer.close());
  }

  // Reads all that the file holds, and gives each part encoded again.
  Result<std::vector<Bytes>> read_all() const {
    CUDARR_TRY(reader, TraceReader::open(path));
    std::vector<Bytes> parts = {encode(reader.runs()[0]), encode(reader.kernels()), encode(reader.warps()),
                                encode(reader.losses())};
    CUDARR_TRY(stacks, reader.get_stacks());
    CUDARR_TRY(events, reader.get_events());
    CUDARR_TRY(sources, reader.get_sources());
    CUDARR_TRY(stops, reader.get_stops());
    parts.insert(parts.end(), {encode(stacks), encode(events)});
    for (const SourceFile& source : sources) parts.push_back(encode(source));
    for (const Stop& stop : stops) parts.push_back(encode(stop));
    if (reader.code_count() == 0) return parts;
    CUDARR_TRY(code, reader.get_code({}));
    parts.push_back(encode(*code));
    for (size_t i = 0; !reader.warps().empty() && i < reader.get_chunks({}).size(); ++i) {
      CUDARR_TRY(chunk, reader.read_chunk({}, i));
      parts.push_back(pack_chunk(*code, chunk).bytes);
    }
    return parts;
  }

  std::string get_error_message() const {
    const auto parts = read_all();
    return parts ? "none" : parts.error().message;
  }

  // A file of a run and one more frame.
  void write_frame(FrameLabel label, const Bytes& bytes) const {
    FrameWriter frames = value_or_throw(FrameWriter::create(path));
    value_or_throw(frames.add({FrameKind::kRun}, encode(contents.run)));
    value_or_throw(frames.add(label, bytes));
    value_or_throw(frames.close());
  }

  TemporaryDirectory directory = value_or_throw(TemporaryDirectory::create());
  std::filesystem::path path = directory.path() / "synthetic é.cdr";
  Contents contents;
};

TEST_F(Container, EverythingRoundTrips) {
  contents.stop.warps[0].registers.set(general(9), {6}, {{6}, {0, 11, 12}});
  write();
  TraceReader reader = value_or_throw(TraceReader::open(path));
  EXPECT_FALSE(reader.file().cut_short());
  EXPECT_FALSE(reader.is_finished());
  EXPECT_EQ(reader.file().version(), 1);
  EXPECT_EQ(encode(reader.runs()[0]), encode(contents.run));
  EXPECT_EQ(reader.runs()[0].rank, 0);
  EXPECT_EQ(encode(reader.kernels()), encode(contents.kernels));
  EXPECT_EQ(reader.kernels()[0].layout, contents.kernels[0].layout);
  EXPECT_EQ(encode(reader.losses()), encode(contents.losses));
  EXPECT_EQ(encode(reader.warps()), encode(std::span(&contents.warp, 1)));
  EXPECT_EQ(reader.warps()[0].get_thread_coordinates(1), (Dim3{25, 1, 0}));
  EXPECT_EQ(encode(value_or_throw(reader.get_stacks())), encode(contents.stacks));
  EXPECT_EQ(encode(value_or_throw(reader.get_events())), encode(contents.events));
  EXPECT_EQ(value_or_throw(reader.get_events())[1].time, 800);
  EXPECT_EQ(value_or_throw(reader.get_sources())[0].text, contents.source.text);
  EXPECT_EQ(encode(value_or_throw(reader.get_stops())[0]), encode(contents.stop));
  EXPECT_EQ(value_or_throw(reader.find_stopped_warp({}))->registers.read(general(9), 2), 12);
  EXPECT_TRUE(*value_or_throw(reader.get_code({})) == contents.code);
  ASSERT_EQ(reader.get_chunks({}).size(), 2);
  EXPECT_EQ(reader.get_chunks({})[1].first, WarpStep(3));
  EXPECT_TRUE(value_or_throw(reader.read_chunk({}, 1)) == contents.chunks[1]);
}

TEST_F(Container, ALongListSpansFrames) {
  contents.events.resize((2 * kMaxFrameItems) + 5, contents.events[0]);
  write();
  TraceReader reader = value_or_throw(TraceReader::open(path));
  EXPECT_EQ(encode(value_or_throw(reader.get_events())), encode(contents.events));
}

TEST_F(Container, ATruncatedFileOpensUpToItsLastCompleteFrame) {
  write();
  const FrameReader complete_file = value_or_throw(FrameReader::open(path));
  for (size_t size = complete_file.size(); size-- > 0;) {
    std::filesystem::resize_file(path, size);
    const auto expected_frame_count = std::ranges::count_if(
        complete_file.frames(), [&](const FrameEntry& frame) { return frame.offset + 16 + frame.size <= size; });
    if (expected_frame_count == 0) {
      ASSERT_TRUE(get_error_message().contains(path.string())) << size;
      continue;
    }
    ASSERT_EQ(get_error_message(), "none") << size;
    const FrameReader truncated = value_or_throw(FrameReader::open(path));
    ASSERT_TRUE(truncated.cut_short());
    ASSERT_EQ(truncated.frames().size(), expected_frame_count) << size;
  }
}

TEST_F(Container, ACorruptedByteIsReportedOrHasNoEffect) {
  write();
  const std::string intact = value_or_throw(read_file(path));
  const std::vector<Bytes> expected = value_or_throw(read_all());
  for (size_t at = 0; at < intact.size(); ++at) {
    std::string changed = intact;
    changed[at] = static_cast<char>(changed[at] ^ (1 << (at % 8)));
    std::filesystem::remove(path);  // Faster than emptying it.
    value_or_throw(write_file(path, changed));
    const auto parts = read_all();
    if (parts)
      ASSERT_EQ(*parts, expected) << at;  // Only the index was corrupted, and the frames were found without it.
    else
      ASSERT_TRUE(parts.error().message.contains(at < 8 ? "not a cudarr trace" : "is damaged")) << at;
  }
}

TEST_F(Container, ACorruptedMessageWithAValidChecksumNeverCrashesTheReader) {
  write();
  const std::filesystem::path original = directory.path() / "original.cdr";
  std::filesystem::rename(path, original);
  const FrameReader intact = value_or_throw(FrameReader::open(original));
  std::mt19937 random(3);  // NOLINT(bugprone-random-generator-seed): the same in every run.
  size_t rejected_count = 0;
  for (unsigned iteration = 0; iteration < 1500; ++iteration) {
    const FrameEntry* corrupted_frame = &intact.frames()[random() % intact.frames().size()];
    std::filesystem::remove(path);
    FrameWriter frames = value_or_throw(FrameWriter::create(path));
    for (const FrameEntry& frame : intact.frames()) {
      Bytes bytes = value_or_throw(intact.read(frame));
      if (&frame == corrupted_frame && frame.label.kind != FrameKind::kSteps) {
        MemoryBudget budget(kMiB);
        bytes = value_or_throw(decompress(bytes, budget));
        bytes[random() % bytes.size()] = random();
        bytes = compress(bytes, CompressionLevel::kFast);
      }
      value_or_throw(frames.add(frame.label, bytes));
    }
    value_or_throw(frames.close());
    rejected_count += read_all() ? 0 : 1;
  }
  EXPECT_GT(rejected_count, 100);
}

TEST_F(Container, EachIdAndIndexIsChecked) {
  const InstructionIndex out_of_range(2);
  const std::vector<std::pair<std::string, std::function<void(Contents&)>>> cases = {
      {"names run 1", [](Contents& invalid) { invalid.kernels[0].run = RunId(1); }},
      {"names run 2", [](Contents& invalid) { invalid.losses[0].run = RunId(2); }},
      {"names stack 2", [](Contents& invalid) { invalid.events[0].stack = StackId(2); }},
      {"names kernel 1", [](Contents& invalid) { std::get<Launch>(invalid.events[0].payload).kernel = KernelId(1); }},
      {"elements of 0 bytes", [](Contents& invalid) { std::get<Memset>(invalid.events[4].payload).value_size = 0; }},
      {"names code 1", [](Contents& invalid) { invalid.warp.code = CodeId(1); }},
      {"outside its block", [](Contents& invalid) { invalid.warp.index = 3; }},
      {"outside its block", [](Contents& invalid) { invalid.warp.block_size.y = 0; }},
      {"outside its grid", [](Contents& invalid) { invalid.warp.block.z = 2; }},
      {"names instruction 2", [&](Contents& invalid) { invalid.code.entry = out_of_range; }},
      {"names instruction 2", [&](Contents& invalid) { invalid.code.instructions[1].targets[0] = out_of_range; }},
      {"names instruction 2", [&](Contents& invalid) { invalid.stop.warps[0].next[31] = out_of_range; }},
      {"names instruction 2", [&](Contents& invalid) { invalid.stop.orphan->instruction = out_of_range; }},
      {"names source location 2", [](Contents& invalid) { invalid.code.instructions[0].location = 2; }},
      {"names access 1", [](Contents& invalid) { invalid.code.instructions[0].operands[1].value = 1; }},
      {"names file 1", [](Contents& invalid) { invalid.code.locations[0].file = 1; }},
      {"before its callee", [](Contents& invalid) { invalid.code.locations[1].caller = 1; }},
      {"do not cover", [](Contents& invalid) { invalid.code.functions[0].count = 3; }},
      {"out of order", [](Contents& invalid) { invalid.code.instructions[1].address = {}; }},
      {"does not exist", [](Contents& invalid) { invalid.code.instructions[0].reads[0] = predicate(8); }},
      {"past the last register",
       [](Contents& invalid) { invalid.code.instructions[0].accesses[0].loaded = general(255); }},
      {"names warp 1", [](Contents& invalid) { invalid.stop.memory[0].warp = WarpId(1); }},
      {"names lane 32", [](Contents& invalid) { invalid.stop.memory[0].lane = 32; }},
      {"twice", [](Contents& invalid) { invalid.stop.warps.push_back(invalid.stop.warps[0]); }},
      {"needs a newer cudarr",
       [](Contents& invalid) {
         invalid.run.termination_reason = TerminationReason{99};
       }},  // NOLINT(*EnumCastOutOfRange)
  };
  for (const auto& [expected, corrupt] : cases) {
    contents = {};
    corrupt(contents);
    write();
    EXPECT_TRUE(get_error_message().contains(expected)) << expected << ": " << get_error_message();
  }
}

TEST_F(Container, AFrameOfAnUnknownKindIsSkipped) {
  write_frame({FrameKind{700}, 1, 2}, {1, 2, 3});
  EXPECT_EQ(get_error_message(), "none");
}

TEST_F(Container, ANewerVersionAsksForANewerCudarr) {
  write();
  std::string file = value_or_throw(read_file(path));
  file[8] = 2;
  file[12] = ~2;
  value_or_throw(write_file(path, file));
  EXPECT_TRUE(get_error_message().contains("format version 2")) << get_error_message();
  EXPECT_TRUE(get_error_message().contains("needs a newer cudarr"));
}

TEST_F(Container, ADecompressionBombIsRejectedBeforeItExpands) {
  // A zstd frame that claims 512 MiB, in blocks that each repeat one byte 128 Ki times.
  Bytes bomb = {0x28, 0xb5, 0x2f, 0xfd, 0xa0};
  append(bomb, uint32_t{512 * kMiB});
  for (unsigned left = 4096; left > 0; --left)
    append_bytes(bomb, Bytes{static_cast<uint8_t>(left == 1 ? 3 : 2), 0, 0x10, 0});
  write_frame({FrameKind::kSource}, bomb);
  EXPECT_TRUE(get_error_message().contains("more than the limit")) << get_error_message();
}

TEST_F(Container, AMessageMustFitBesideTheCopyOfItsText) {
  const Bytes frame = encode(SourceFile{"a.cu", std::string(kMiB, ' ')});
  SourceFile source;
  MemoryBudget small_budget(2 * kMiB), large_budget(3 * kMiB);
  EXPECT_FALSE(decode(frame, small_budget, source));
  EXPECT_TRUE(decode(frame, large_budget, source));
}

TEST_F(Container, ASourceOfLineEndsAloneIsABombToo) {
  write_frame({FrameKind::kSource}, encode(SourceFile{"a.cu", std::string(4 * kMiB, '\n')}));
  EXPECT_TRUE(get_error_message().contains("more than the limit")) << get_error_message();
}

TEST_F(Container, AFileThatIsNotATraceIsReported) {
  EXPECT_TRUE(get_error_message().contains("No such file"));
  value_or_throw(write_file(path, ""));
  EXPECT_TRUE(get_error_message().contains("is empty"));
  value_or_throw(write_file(path, "#include <cstdio>\nint main() {}\n"));
  EXPECT_TRUE(get_error_message().contains("is not a cudarr trace"));
  path = directory.path();
  EXPECT_TRUE(get_error_message().contains("is a directory"));
}

TEST_F(Container, TheWriterKeepsStepsBeforeTheirStopAndReportsAFullDisk) {
  TraceWriter writer = value_or_throw(TraceWriter::create(path));
  const PackedChunk chunk = pack_chunk(contents.code, contents.chunks[0]);
  EXPECT_FALSE(writer.add_chunk({}, chunk));
  value_or_throw(writer.add_warp(contents.warp));
  value_or_throw(writer.add_stop(contents.stop));
  EXPECT_FALSE(writer.add_chunk({}, chunk));
  EXPECT_EQ(writer.size(), std::filesystem::file_size(path));
  EXPECT_TRUE(TraceWriter::create("/dev/full").error().message.contains("No space left"));
}

}  // namespace
}  // namespace cudarr::test
