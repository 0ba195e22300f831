#include "report/pack/pack.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <zstd.h>

#include "analysis/fault/diagnosis.h"
#include "analysis/fault/fault_context.h"
#include "analysis/fault/faults.h"
#include "analysis/host/reruns.h"
#include "common/text.h"
#include "replayer/expression/expression.h"
#include "replayer/memory/memory.h"
#include "replayer/source_location.h"
#include "report/fault_context_text.h"
#include "schema/container/compression.h"
#include "schema/log_gap.h"
#include "tests/support/paths.h"
#include "tests/support/synthetic_stop.h"

namespace cudarr {
namespace {

using test::value_or_throw;
using enum Redaction;

// The file's bytes, and those of every zstd frame that lies anywhere in it.
std::string read_decompressed_bytes(const Trace& trace) {
  const std::string file = value_or_throw(read_file(trace.path()));
  std::string bytes = file;
  for (size_t at = 0; (at = file.find("\x28\xb5\x2f\xfd", at)) != std::string::npos; ++at) {
    const size_t size = ZSTD_findFrameCompressedSize(&file[at], file.size() - at);
    MemoryBudget budget(kMaxFrameBytes);
    if (ZSTD_isError(size) == 0)
      bytes += as_text(decompress(as_bytes(file).subspan(at, size), budget).value_or(Bytes()));
  }
  return bytes;
}

bool has_known_register(const Trace& trace) {
  for (const WarpId warp : trace.get_ordered_warps()) {
    for (Cursor cursor = value_or_throw(Cursor::open(trace, {warp}));; value_or_throw(cursor.advance())) {
      if (!cursor.registers().get_known_registers().empty()) return true;
      if (cursor.at_end()) break;
    }
  }
  return false;
}

class Pack : public testing::Test {
 protected:
  static Trace open_fixture(std::string_view name) { return value_or_throw(Trace::open(test::get_fixture_path(name))); }

  Trace pack_and_open(const Trace& trace, const PackOptions& options) {
    const auto path = directory_.path() / std::to_string(++count_);
    value_or_throw(pack_trace(trace, options, path));
    return value_or_throw(Trace::open(path));
  }

  Trace write_and_open(const TraceBuilder& builder) {
    const auto path = directory_.path() / std::to_string(++count_);
    value_or_throw(builder.write(path));
    return value_or_throw(Trace::open(path));
  }

 private:
  TemporaryDirectory directory_ = value_or_throw(TemporaryDirectory::create());
  int count_ = 0;
};

TEST_F(Pack, EachCombinationRemovesWhatWasPlantedForIt) {
  constexpr uint32_t kValue = 0x5ec2e7aa;
  const auto to_bytes = [](auto value) { return std::string(reinterpret_cast<const char*>(&value), sizeof value); };
  const std::string memory = "PlantedInMemory", path = "/home/PlantedDirectory/PlantedFile.cu";
  const std::string module_data = "PlantedComment PlantedKernel " + path;
  test::SyntheticStop synthetic;
  synthetic.run.program = "PlantedProgram";
  synthetic.run.selection = "--kernel PlantedKernel --from " + path;
  synthetic.kernel.symbol =
      "_ZN12PlantedSpace45_GLOBAL__N__5d3c1a2b_14_PlantedFile_cu_9e1f0213PlantedKernelEP11PlantedType";
  synthetic.code.files[0].path = path;
  synthetic.sources = {{path, "PlantedKernel(PlantedType* p) { // PlantedComment\n open(\"" + path +
                                  "\"); /* PlantedFile.cu\n*/ 1234567 R\"x(\n" + path + ")x\" }"}};
  synthetic.losses = {{RunId(), LossKind::kStepsNotKept, 1, "PlantedKernel in " + path}};
  synthetic.add_host_event(Allocation{DeviceAddress(synthetic.kBuffer), 4096});
  synthetic.add_host_event(Allocation{DeviceAddress(0x10000), 4, MemoryKind::kVariable, "PlantedVariable"});
  synthetic.add_host_event(Memset{DeviceAddress(synthetic.kBuffer), 16, 1, 0, kValue + 1, 4});
  synthetic.launch(1, kValue + 2);
  synthetic.stop.memory = {{.address = DeviceAddress(synthetic.kBuffer), .bytes = {memory.begin(), memory.end()}},
                           {.address = DeviceAddress(0x20000), .bytes = {module_data.begin(), module_data.end()}}};
  synthetic.stop.host_mappings = {{{}, "PlantedFile.cu"}};
  synthetic.step(1, "LDC R5, c[0x0][0x210]", {kValue + 2});
  synthetic.step(1, "LDG.E R4, desc[UR4][R2.64]", {kValue});
  synthetic.raise_exception(FaultKind::kAssert, synthetic.step(2, "BPT.TRAP 0x1"));
  synthetic.stopped.exception->message = "PlantedVariable > 7654321";
  const Trace& trace = synthetic.trace();

  const std::map<Redaction, std::vector<std::string>> planted = {
      {kSource, {"PlantedComment", "1234567", "7654321"}},
      {kValues, {memory, to_bytes(kValue + 1), to_bytes(kValue + 2)}},
      {kPaths, {"PlantedDirectory", "PlantedFile"}},
      {kNames, {"PlantedKernel", "PlantedSpace", "PlantedType", "PlantedVariable", "PlantedProgram"}}};
  for (unsigned mask = 0; mask < 16; ++mask) {
    Redactions redactions;
    for (const unsigned bit : LaneMask{mask}) redactions.insert(static_cast<Redaction>(bit));
    SCOPED_TRACE(mask);
    const Trace copy = pack_and_open(trace, {.redactions = redactions, .source_policy = {.retain_all = true}});
    const std::string bytes = read_decompressed_bytes(copy);
    for (const auto& [redaction, secrets] : planted) {
      EXPECT_EQ(is_redacted(copy, redaction), redactions.contains(redaction));
      for (const std::string& secret : secrets) {
        if (mask != 0 && !redactions.contains(redaction)) continue;
        EXPECT_EQ(bytes.contains(secret), mask == 0) << secret;
      }
    }
    // The codec does not keep a register's bytes together, so those are sought after decoding.
    EXPECT_EQ(has_known_register(copy), !redactions.contains(kValues));
    const Fault fault = value_or_throw(find_faults(copy)).at(0);
    EXPECT_EQ(fault.kind, FaultKind::kAssert);
    EXPECT_EQ(fault.line, 2U);
  }
}

// The last two were built with -G, and hold an ELF file.
TEST_F(Pack, RealRecordingsLoseTheirOwnSourcePathsNamesAndValues) {
  for (const std::string name : {"device_assert", "null_virtual_call", "enum_param", "debug_memory"}) {
    SCOPED_TRACE(name);
    const Trace trace = open_fixture(name);
    std::map<Redaction, std::set<std::string>> secrets = {{kPaths, {"tests/", name + ".cu", name + "_cu", "/usr/"}}};
    for (const Kernel& kernel : trace.kernels()) secrets[kNames].insert(kernel.symbol);
    for (const Code* code = value_or_throw(trace.get_code(CodeId())); const Function& function : code->functions)
      secrets[kNames].insert(function.symbol);
    for (const SourceFile& source : value_or_throw(trace.get_sources()))
      for (uint32_t line = 1; const auto text = trace.get_source_line(source.path, line); ++line)
        if (text->size() > 30) secrets[kSource].emplace(text->substr(4, 24));
    ASSERT_EQ(secrets.size(), 3U);
    for (const auto& [redaction, texts] : secrets) {
      const std::string bytes = read_decompressed_bytes(pack_and_open(trace, {.redactions = {redaction}}));
      for (const std::string& text : texts) EXPECT_FALSE(bytes.contains(text)) << text;
    }
    EXPECT_FALSE(has_known_register(pack_and_open(trace, {.redactions = {kValues}})));
  }
}

TEST_F(Pack, KeepsOnlyTheArgumentBytesThatCodeReadsOrThatPointIntoAnAllocation) {
  constexpr uint64_t kPointer = test::SyntheticStop::kBuffer + 16;
  const auto to_text = [](auto value) { return std::string(reinterpret_cast<const char*>(&value), sizeof value); };
  const std::string arguments = "READ/home/Planted/ab" + std::string("DBUG") + to_text(kPointer) + "STEPTAIL";
  const std::string bank = std::string(0x210, 'd') + arguments + "PlantedByAnEarlierLaunch";
  test::SyntheticStop synthetic;
  synthetic.kernel.layout.parameters = {{0, static_cast<uint32_t>(arguments.size())}};
  synthetic.add_host_event(Allocation{DeviceAddress(synthetic.kBuffer), 4096});
  synthetic.add_host_event(
      Launch{LaunchId(1), KernelId(0), {1, 1, 1}, {2, 1, 1}, 0, {arguments.begin(), arguments.end()}});
  synthetic.stop.memory = {{.space = Space::kConstant, .bytes = {bank.begin(), bank.end()}}};
  synthetic.instruction(1, "IADD3 R2, R2, c[0x0][0x210], RZ");
  synthetic.instruction(1, "MOV R3, 0x10");  // As -G code reads a member of a parameter.
  synthetic.instruction(1, "IADD3 R3, R3, 0x4, RZ");
  synthetic.instruction(1, "LDC R3, c[0x0][R3+0x210]");
  synthetic.step(2, "S2R R4, SR_CTAID.X", {32});
  synthetic.step(2, "LDC R5, c[0x0][R4+0x210]", {0x50455453});  // "STEP"
  synthetic.raise_exception(FaultKind::kTrap, synthetic.step(3, "BPT.TRAP 0x1"));
  const Trace& original = synthetic.trace();

  // '?' for a byte that is unknown.
  const auto read_bank = [&](const Trace& trace) {
    const MemoryValue value = value_or_throw(read_memory(trace, {}, 0, {Space::kConstant, DeviceAddress(0x20c)}, 48));
    std::string text(as_text(value.unknown_reason.empty() ? value.bytes : value.partial));
    for (size_t index = 0; index < value.known.size(); ++index)
      if (!value.known[index]) text[index] = '?';
    return text;
  };
  ASSERT_EQ(read_bank(original), bank.substr(0x20c, 48));
  const Trace copy = pack_and_open(original, {}), second_copy = pack_and_open(copy, {});
  for (const Trace* trace : {&copy, &second_copy}) {
    EXPECT_FALSE(read_decompressed_bytes(*trace).contains("Planted"));
    EXPECT_EQ(read_bank(*trace), "ddddREAD" + std::string(16, '?') + "DBUG" + to_text(kPointer) + "STEP????????");
  }
}

// Release 0.1.0 recorded lines of PTX with -G, and debug_signals_block0 has them.
TEST_F(Pack, HoldsNoPtxAndStillShowsEveryVariable) {
  const auto list_variables = [](const Trace& trace) {
    constexpr uint64_t kSampleCount = 16;
    const WarpId warp = trace.get_ordered_warps().front();
    Evaluator evaluator(trace);
    std::vector<std::string> texts;
    for (uint64_t sample = 0; sample < kSampleCount; ++sample) {
      const Cursor cursor =
          value_or_throw(Cursor::open(trace, {warp, WarpStep(trace.step_count(warp) * sample / kSampleCount)}));
      for (const auto& found : {evaluator.get_arguments({cursor}), evaluator.get_locals({cursor})})
        for (const auto& [name, value] : found.value_or(std::vector<NamedValue>()))
          texts.push_back(name + evaluator.format(value, {cursor}, {}));
    }
    return texts;
  };
  const Trace trace = open_fixture("debug_signals_block0");
  const std::vector<std::string> expected = list_variables(trace);
  ASSERT_FALSE(expected.empty());
  ASSERT_TRUE(read_decompressed_bytes(trace).contains("ld.param"));
  for (const Redactions& redactions : {Redactions(), Redactions{kSource}}) {
    const Trace copy = pack_and_open(trace, {.redactions = redactions});
    for (const char* ptx : {"ld.param", "mov.u32", "%tid"})
      EXPECT_FALSE(read_decompressed_bytes(copy).contains(ptx)) << ptx;
    EXPECT_EQ(list_variables(copy), expected);
  }
}

TEST_F(Pack, VariablesAreUnchangedByTheRedactionOfPathsAndSource) {
  const auto variables = [](const Trace& trace) {
    const WarpId warp = trace.get_ordered_warps().front();
    const Cursor cursor = value_or_throw(Cursor::open(trace, {warp, WarpStep(trace.step_count(warp) / 2)}));
    Evaluator evaluator(trace);
    std::vector<std::string> texts;
    for (const auto& [name, value] : value_or_throw(evaluator.get_locals({cursor})))
      texts.push_back(name + evaluator.format(value));
    return texts;
  };
  const Trace trace = open_fixture("lab_add");
  const PackOptions options{value_or_throw(Selection::parse({}, {}, {"0"}, {"0"})), {kSource, kPaths}};
  EXPECT_THAT(variables(pack_and_open(trace, options)),
              testing::AllOf(testing::Not(testing::IsEmpty()), variables(trace)));
}

TEST_F(Pack, WithAllRedactedEachFaultKeepsItsKindThreadAndLine) {
  const auto list_fault_rows = [](const Trace& trace) {
    std::vector<std::string> rows;
    for (const Fault& fault : value_or_throw(find_faults(trace)))
      rows.push_back(format_text("{} {} {} line {}", to_string(fault.kind), to_string(fault.block.value_or(Dim3())),
                                 to_string(fault.thread.value_or(Dim3())), fault.line));
    return rows;
  };
  for (const auto name : {"bad_index_earlier_kernel", "device_assert", "dynamic_shared_too_small", "misaligned_float4",
                          "recursion_stack_overflow", "spinlock_hang", "use_after_free_stepless"}) {
    const Trace trace = open_fixture(name);
    EXPECT_EQ(list_fault_rows(pack_and_open(trace, {.redactions = value_or_throw(parse_redactions("all"))})),
              list_fault_rows(trace))
        << name;
  }
}

TEST_F(Pack, ARedactedRerunIsStillARerunWithoutItsPurpose) {
  const Trace once = open_fixture("use_after_free");
  TraceBuilder builder;
  for (int run = 0; run < 2; ++run) value_or_throw(builder.add(once, make_full_slices(once, once.get_ordered_warps())));
  builder.runs[1].rerun = MemoryRerun{{.name = "PlantedVariable"}, 7654321, LaunchId(1)};
  const Trace twice = write_and_open(builder);
  for (const Redaction redaction : {kValues, kPaths, kNames}) {
    const Trace copy = pack_and_open(twice, {.redactions = {redaction}});
    EXPECT_TRUE(is_rerun(copy, RunId(1)));
    EXPECT_EQ(value_or_throw(find_faults(copy)).size(), value_or_throw(find_faults(once)).size());
    EXPECT_FALSE(read_decompressed_bytes(copy).contains("7654321 of Planted"));
    EXPECT_FALSE(read_decompressed_bytes(copy).contains("PlantedVariable"));
  }
}

TEST_F(Pack, ARaceIsRetainedAndBecomesALossWithoutValues) {
  const Trace plain = open_fixture("two_threads_event");
  TraceBuilder builder;
  value_or_throw(builder.add(plain, make_full_slices(plain, plain.get_ordered_warps())));
  builder.runs[0].checks = "races";
  const Trace checked = write_and_open(builder), unredacted = pack_and_open(checked, {});
  const std::vector<Fault> faults = value_or_throw(find_faults(unredacted));
  ASSERT_EQ(faults.at(0).kind, FaultKind::kRace);
  const Chain chain = value_or_throw(diagnose_fault(unredacted, faults[0], faults)).chain;
  EXPECT_THAT(
      format_host_call(unredacted, value_or_throw(find_preceding_calls(unredacted, faults.data(), chain)).back()),
      testing::StartsWith("launch 2"));

  const Trace copy = pack_and_open(checked, {.redactions = value_or_throw(parse_redactions("all"))});
  EXPECT_EQ(copy.runs()[0].checks, "");
  const std::string expected_text = format_text("race at line {}", faults[0].line);
  EXPECT_TRUE(
      std::ranges::any_of(copy.losses(), [&](const Loss& loss) { return loss.detail.contains(expected_text); }));
}

TEST_F(Pack, FitsEachSizeAndReportsWhatItOmitted) {
  const Trace trace = open_fixture("lab_add");
  for (const uint64_t limit : {trace.file_size() / 8, trace.file_size() / 2}) {
    const Trace copy = pack_and_open(trace, {.max_size = limit});
    EXPECT_THAT(copy.file_size(), testing::AllOf(testing::Le(limit), testing::Gt(limit * 3 / 4)));
    EXPECT_TRUE(std::ranges::contains(copy.losses(), LossKind::kPackedWarps, &Loss::kind));
  }
}

TEST_F(Pack, TheMinimumSizeRetainsTheFault) {
  const Trace trace = open_fixture("spinlock_hang"), copy = pack_and_open(trace, {.max_size = 1});
  EXPECT_LE(copy.warps().size(), 2U);  // The one that waits, and the one that its chain leads to.
  const Fault before = value_or_throw(find_faults(trace)).at(0), after = value_or_throw(find_faults(copy)).at(0);
  EXPECT_EQ(value_or_throw(compute_signature(copy, after)), value_or_throw(compute_signature(trace, before)));
  EXPECT_EQ(after.thread, before.thread);
}

// A frame of 4,096 events has several segments, so the gaps lie behind far pointers.
TEST_F(Pack, ALogWithAGapBeforeEachEventOpens) {
  test::SyntheticStop synthetic;
  synthetic.launch(1, 0);
  synthetic.raise_exception(FaultKind::kTrap, synthetic.step(1, "BPT.TRAP 0x1"));
  const Trace& trace = synthetic.trace();
  TraceBuilder builder;
  value_or_throw(builder.add(trace, make_full_slices(trace, trace.get_ordered_warps())));
  builder.events.resize(kMaxFrameItems,
                        {.payload = Order{}, .gap_before = std::make_shared<LogGap>(LogGap{.unlogged = true})});
  EXPECT_EQ(value_or_throw(pack_and_open(write_and_open(builder), {}).get_events()).size(), kMaxFrameItems);
}

TEST_F(Pack, ASelectionKeepsOnlyItsWarps) {
  const Trace trace = open_fixture("lab_add"),
              copy = pack_and_open(trace, {value_or_throw(Selection::parse({}, {}, {"0"}, {"1-2"}))});
  ASSERT_EQ(copy.warps().size(), 2U);
  EXPECT_EQ(copy.warp(WarpId(1)).index, 2U);
  EXPECT_THAT([&] { pack_and_open(trace, {value_or_throw(Selection::parse({"absent"}, {}, {}, {}))}); },
              testing::ThrowsMessage<std::runtime_error>(testing::HasSubstr("no warp that matches --kernel absent")));
}

TEST(Redactions, AMistypedWordIsAnError) {
  for (const auto list : {"", "value", "source,", "source,secrets", "source values"})
    EXPECT_FALSE(parse_redactions(list)) << list;
  EXPECT_EQ(value_or_throw(parse_redactions("names,source")), (Redactions{kSource, kNames}));
}

}  // namespace
}  // namespace cudarr
