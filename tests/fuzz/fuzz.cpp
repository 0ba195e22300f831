// Gives cudarr's parsers real input with seeded mutations. Any result or error is acceptable. A crash, a hang or a
// violated invariant ends the program, and leaves the input behind as the file PARSER-SEED in the working directory.
#include <unistd.h>

#include <csignal>
#include <functional>
#include <iostream>
#include <map>

#include "cubin/elf_image.h"
#include "cubin/module.h"
#include "report/text_report.h"
#include "schema/codec/codec.h"
#include "schema/io/barriers.h"
#include "schema/io/frame_file.h"
#include "schema/messages/messages.h"
#include "schema/messages/validate.h"
#include "tests/fuzz/grammar.h"
#include "tests/replayer/scripted_trace.h"
#include "tests/support/child.h"
#include "tests/support/paths.h"

namespace cudarr::test {
namespace {

using std::filesystem::path;

constexpr std::chrono::seconds kRoundTimeout(30);  // For one round.
constexpr std::array kWithVariables = {"debug_types", "debug_calls", "debug_memory", "debug_assignments", "enum_param"};

void require(bool condition, std::string_view message) {
  if (!condition) throw std::runtime_error(std::string(message));
}

// The files of a directory that have one of the extensions and are small enough to be quick.
std::vector<path> list_seed_files(std::string_view directory, const Words& extensions) {
  std::vector<path> found;
  for (const auto& entry : std::filesystem::directory_iterator(get_source_path(directory)))
    if (std::ranges::contains(extensions, entry.path().extension().string()) && entry.file_size() < 100'000)
      found.push_back(entry.path());
  std::ranges::sort(found);
  return found;
}

const path& pick_recording(Random& random) {
  static const auto all = list_seed_files("tests/traces", {".cdr"});
  return pick(all, random);
}

// Synthetic, since no small recording has so many barriers that its index counts them.
const FrameReader& get_many_barriers_trace() {
  static const FrameReader file = [] {
    ScriptedTrace script{.warps_in_block = 2};
    std::vector<ScriptStep> steps(5 * kBarriersPerFrame);
    for (size_t i = 0; i < steps.size(); i += 2) steps[i].opcode = kBarrierA;
    script.scripts = {{1, 0, 0, steps, true, kRunning}, {1, 0, 1, steps, false, kRunning}};
    const TemporaryDirectory directory = value_or_throw(TemporaryDirectory::create());
    script.write(directory.path() / "barriers.cdr");
    return value_or_throw(FrameReader::open(directory.path() / "barriers.cdr"));
  }();
  return file;
}

const Trace& open_cached_trace(const path& file) {
  static std::map<path, Trace> traces;
  return traces.contains(file) ? traces.at(file)
                               : traces.emplace(file, value_or_throw(Trace::open(file))).first->second;
}

StepPosition pick_step_position(const Trace& trace, Random& random) {
  return value_or_throw(trace.get_step_position(StepIndex(random() % trace.step_count())));
}

// Changes one of the sections whose names hold one of the words.
void mutate_section(Bytes& bytes, const Words& words, Random& random) {
  const ElfImage image = value_or_throw(ElfImage::open(bytes));
  std::vector<std::span<uint8_t>> candidates;
  for (const ElfSection& section : image.sections())
    if (!section.bytes.empty() && std::ranges::any_of(words, [&](auto& word) { return section.name.contains(word); }))
      candidates.emplace_back(&bytes[section.bytes.data() - image.bytes().data()], section.bytes.size());
  if (!candidates.empty()) mutate(pick(candidates, random), random);
}

// Each of these writes an input and reads it. The result says whether it was accepted.

bool fuzz_container(const path& input, Random& random) {
  const FrameReader good = value_or_throw(FrameReader::open(pick_recording(random)));
  if (random() % 16 != 0) {
    write_corrupted_copy(random() % 16 == 0 ? get_many_barriers_trace() : good, input, random);
  } else {  // The index, which a FrameWriter would correct.
    FrameWriter frames = value_or_throw(FrameWriter::create(input));
    for (const FrameEntry& frame : good.frames())
      value_or_throw(frames.add(frame.label, value_or_throw(good.read(frame))));
    Bytes index = encode(good.frames());
    mutate_message(index, random);
    value_or_throw(frames.add({FrameKind::kIndex}, index));
    value_or_throw(write_file(
        input, value_or_throw(read_file(input)) + value_or_throw(read_file(good.path())).substr(good.size() - 16)));
  }
  const bool fully_readable = exercise_trace(input, random).has_value();
  const auto trace = Trace::open(input);
  return trace && format_trace_info(*trace).has_value() + format_text_report(*trace).has_value() + fully_readable == 3;
}

bool fuzz_codec(const path& input, Random& random) {
  const Trace& trace = open_cached_trace(pick_recording(random));
  if (trace.step_count() == 0) return false;
  const StepPosition position = pick_step_position(trace, random);
  const Code& code = *value_or_throw(trace.get_code(trace.warp(position.warp).code));
  PackedChunk packed = value_or_throw(trace.read_packed_chunk(position.warp, trace.find_chunk_index(position)));
  const bool registers = random() % 4 == 0;
  if (registers) packed.bytes = pack_registers(std::array{value_or_throw(Cursor::open(trace, position)).registers()});
  packed.bytes = mutate_streams(packed.bytes, random);
  if (random() % 16 == 0) mutate(packed.bytes, random);
  value_or_throw(write_file(input, as_text(packed.bytes)));
  if (registers) return unpack_keyframe(packed.bytes).has_value();
  const auto chunk = unpack_chunk(code, packed);
  require(!chunk || unpack_chunk(code, pack_chunk(code, *chunk)).value_or(StepChunk()) == *chunk,
          "a chunk that was accepted does not come back the same");
  return chunk.has_value();
}

bool fuzz_cubin(const Words& sections, const path& input, Random& random) {
  static const auto all = list_seed_files("tests/cubin/data", {".cubin", ".elf"});
  const path& seed = pick(all, random);
  const std::string contents = value_or_throw(read_file(seed));
  Bytes bytes(contents.begin(), contents.end());
  if (sections.empty())
    mutate(bytes, random);
  else
    mutate_section(bytes, sections, random);
  value_or_throw(write_file(input, as_text(bytes)));
  const auto module = seed.extension() == ".elf" ? Module::open_relocated(bytes)
                                                 : Module::open_cubin(bytes, DeviceAddress(0x7f12'3400'0000));
  if (!module) return false;
  for (const std::string& symbol : module->list_kernel_symbols())
    if (const auto kernel = module->extract_kernel(symbol))
      value_or_throw(validate(kernel->code));  // Or its trace would be refused.
  return true;
}

bool fuzz_dwarf(const path& input, Random& random) {
  const FrameReader good = value_or_throw(FrameReader::open(get_fixture_path(pick(kWithVariables, random))));
  const auto holds_code = [](const FrameEntry& frame) { return frame.label.kind == FrameKind::kCode; };
  write_with_changed_frame(
      good, input, *std::ranges::find_if(good.frames(), holds_code), [&](FrameLabel&, Bytes& bytes) {
        Code code = *value_or_throw(open_cached_trace(good.path()).get_code({}));
        for (int times = 0; times < 4; ++times)
          mutate_section(code.debug_image, {"debug_info", "debug_abbrev", "debug_loc", "debug_ranges", "sass"}, random);
        bytes = encode(code);
      });
  return exercise_trace(input, random).has_value();
}

bool fuzz_expressions(const path& input, Random& random) {
  const path recording = get_fixture_path(pick(kWithVariables, random));
  const Trace& trace = open_cached_trace(recording);
  Evaluator evaluator(trace);
  const Cursor cursor = value_or_throw(Cursor::open(trace, pick_step_position(trace, random)));
  const Scope scope{cursor, cursor.step().active.lowest()};
  Grammar grammar(value_or_throw(evaluator.list_names(scope)), random);
  bool accepted = false;
  for (int count = 0; count < 100; ++count) {
    const std::string text = grammar.maybe_corrupt(grammar.expand("`e"));
    std::filesystem::remove(input);  // Much quicker than emptying it.
    value_or_throw(write_file(input, text));
    const bool typed = evaluator.ptype(text, scope).has_value();
    const auto value = Expression::parse(text).and_then([&](auto&& tree) { return evaluator.evaluate(tree, scope); });
    if (value) evaluator.format(*value, scope, {.letter = pick("xztoducafs", random)});
    accepted = accepted || (typed && value);
  }
  return accepted;
}

bool fuzz_dap(const path& input, Random& random) {
  const path recording = random() % 2 == 0 ? pick_recording(random) : get_fixture_path(pick(kWithVariables, random));
  Grammar grammar({"t", "i", "out", "data", "first", "grid", "square", "word", "result"}, random);
  std::string session;
  for (size_t sequence = 0; sequence < 200; ++sequence) {
    constexpr std::array kOpening = {R"("initialize")", R"("launch")", R"("configurationDone")"};
    const bool opening = sequence < kOpening.size();
    std::string body = format_text(R"({{"type":"request","seq":{},"command":{}}})", sequence,
                                   opening ? kOpening[sequence] : grammar.expand("`r"));
    if (!opening) body = grammar.maybe_corrupt(body);
    const std::string header = format_text("Content-Length: {}\r\n\r\n", body.size());
    session += (sequence < 198 ? header : grammar.maybe_corrupt(header)) + body;
  }
  value_or_throw(write_file(input, session));
  const Words command = {get_build_path("bin/cudarr"), "replay", "--dap", recording};
  const ProcessResult outcome = ChildProcess(command, kRoundTimeout - std::chrono::seconds(1), session).finish();
  require(!outcome.timed_out && (outcome.status == 0 || outcome.status == 2), outcome.transcript());
  return outcome.status == 0;
}

const std::map<std::string_view, std::function<bool(const path&, Random&)>> kParsers = {
    {"container", fuzz_container},
    {"codec", fuzz_codec},
    {"elf", std::bind_front(fuzz_cubin, Words{})},
    {"lines", std::bind_front(fuzz_cubin, Words{"debug_line"})},
    {"frames", std::bind_front(fuzz_cubin, Words{"debug_frame"})},
    {"dwarf", fuzz_dwarf},
    {"expressions", fuzz_expressions},
    {"dap", fuzz_dap},
};

// `limit` is a number of rounds, or with an "s" after it, of seconds.
void fuzz(std::string_view parser, const std::string& limit, uint32_t first_seed) {
  const auto start = std::chrono::steady_clock::now();
  const auto seconds = [&] { return (std::chrono::steady_clock::now() - start) / std::chrono::seconds(1); };
  uint32_t rounds = 0, accepted = 0;
  for (; (limit.ends_with('s') ? seconds() : rounds) < std::stol(limit); ++rounds) {
    const path input = format_text("{}-{}", parser, first_seed + rounds);
    Random random(first_seed + rounds);
    alarm(kRoundTimeout.count());
    accepted += kParsers.at(parser)(input, random) ? 1 : 0;
    std::filesystem::remove(input);
  }
  std::cout << format_text("{}: {} rounds in {} s, {} accepted\n", parser, rounds, seconds(), accepted) << std::flush;
  require(accepted > 0 || rounds < 20, "every input was rejected, so the mutations cover little code");
}

}  // namespace
}  // namespace cudarr::test

int main(int argc, char** argv) {
  using namespace cudarr::test;
  const Words arguments(argv + 1, argv + argc);
  if (arguments.size() != 3 || (arguments[0] != "all" && !kParsers.contains(arguments[0]))) {
    std::cerr << "usage: fuzzer all|PARSER ROUNDS|SECONDSs FIRST_SEED\n";
    return 2;
  }
  std::signal(SIGALRM, [](int) { std::abort(); });  // For which the sanitizer shows the stack.
  for (const std::string_view parser : kParsers | std::views::keys)
    if (arguments[0] == "all" || arguments[0] == parser) fuzz(parser, arguments[1], std::stoul(arguments[2]));
}
