// A synthetic trace of one warp of two threads that has stopped, written as SASS with the values that each line gave.
// It is for guards, and for shapes of code that no real recording has. Its users link the replayer and cubin layers.
#pragma once

#include <algorithm>
#include <cstring>
#include <deque>
#include <string>
#include <utility>
#include <vector>

#include "common/system.h"
#include "replayer/trace.h"
#include "sass/decode/decoder.h"
#include "schema/io/writer.h"
#include "tests/support/must.h"
#include "tests/support/synthetic.h"

namespace cudarr::test {

class SyntheticStop {
 public:
  static constexpr uint64_t kBuffer = 0x7f0000000000;

  // What the two lanes wrote to one register.
  struct Written {
    Written(uint32_t both) : lanes{both, both} {}
    Written(uint32_t first, uint32_t second) : lanes{first, second} {}
    std::array<uint32_t, 2> lanes;
  };

  Run run{.program = "synthetic", .termination_reason = TerminationReason::kFault};
  Kernel kernel{.symbol = "kernel",
                .layout = {.registers = 32, .parameter_base = 0x210, .parameters = {{0, 8}, {8, 8}}}};
  Code code{.architecture = "sm_90", .files = {{"synthetic.cu"}}};
  Warp warp{.launch = LaunchId(1), .grid_size = {1, 1, 1}, .block_size = {2, 1, 1}, .from_entry = true};
  StoppedWarp stopped{.valid = LaneMask::first(2), .active = LaneMask::first(2)};
  Stop stop;
  std::vector<HostEvent> events;  // Event N is made at host.cpp:(100 + N).
  std::vector<SourceFile> sources;
  std::vector<Loss> losses;

  // The instruction with this text on this line, which is added if it is new. Line 0 means no line information.
  InstructionIndex instruction(uint32_t line, const std::string& text) {
    const auto key = std::pair(line, text);
    const InstructionIndex index(std::ranges::find(listed_, key) - listed_.begin());
    if (index.value < listed_.size()) return index;
    listed_.push_back(key);
    Instruction& added = code.instructions.emplace_back(Instruction{.address = DeviceAddress(16 * index.value)});
    if (line != 0) {
      added.location = code.locations.size();
      code.locations.push_back({.line = line});
    }
    if (const auto target = sass::decode_instruction({text, added.address.value}, added))
      added.targets = {InstructionIndex(target->value / 16)};
    return index;
  }

  // Runs it in both lanes. `values` go with Instruction::writes; without them, what it wrote is unknown.
  InstructionIndex step(uint32_t line, const std::string& text, const std::vector<Written>& values = {}) {
    const InstructionIndex index = instruction(line, text);
    const Instruction& ran = code[index];
    Step step{index, stopped.valid, stopped.valid, values.size() == ran.writes.size()};
    for (const unsigned lane : stopped.valid)
      if (ran.guard && stopped.registers.read(ran.guard->predicate, lane) == (ran.guard->inverted ? 1 : 0))
        step.executed &= ~LaneMask::only(lane);
    add_step(chunk_, code, step, [&](Register reg, unsigned lane) {
      return values[std::ranges::find(ran.writes, reg) - ran.writes.begin()].lanes[lane];
    });
    stopped.registers.apply(ran, chunk_.steps.back(), chunk_.words);
    return index;
  }

  // The warp exits, and the steps that follow are of the next warp of its block. Only the last warp can be stopped.
  void end_warp() {
    add_step(chunk_, code, {instruction(0, "EXIT"), warp.lanes(), warp.lanes()}, {});
    ended_.emplace_back(warp, std::exchange(chunk_, {}));
    stopped.registers = {};
    stopped.warp = stopped.warp + 1;
    ++warp.index;
  }

  void set(Register reg, Written value) {
    stopped.registers.set(reg, stopped.valid, {stopped.valid, {value.lanes[0], value.lanes[1]}});
  }

  // The hardware reports the exception at `reported_instruction`; each lane is stopped after the last instruction.
  void raise_exception(FaultKind kind, std::optional<InstructionIndex> reported_instruction) {
    stopped.exception = Exception{.kind = kind, .instruction = reported_instruction, .lanes = stopped.valid};
    stopped.next[0] = stopped.next[1] = instruction(0, "EXIT");
  }

  void unmap(uint64_t address) { stop.unmapped.push_back({DeviceAddress(address & ~0xfffULL), 0x1000}); }

  void add_host_event(decltype(HostEvent::payload) what) {
    events.push_back({.stack = StackId(events.size()), .payload = std::move(what)});
  }

  void launch(uint64_t id, uint64_t first_argument, uint64_t second_argument = 0) {
    const std::array words = {first_argument, second_argument};
    Launch launch{LaunchId(id), KernelId(0), warp.grid_size, warp.block_size, 0, Bytes(sizeof words)};
    std::memcpy(launch.arguments.data(), words.data(), sizeof words);
    add_host_event(std::move(launch));
  }

  // Writes the trace in its current state.
  const Trace& trace() {
    const auto path = directory_.path() / format_text("{}.cdr", traces_.size());
    value_or_throw(write(path));
    value_or_throw(finish_trace(path));
    return traces_.emplace_back(value_or_throw(Trace::open(path)));
  }

 private:
  Result<> write(const std::filesystem::path& path) {
    instruction(0, "EXIT");
    code.functions = {{kernel.symbol, InstructionIndex(0), static_cast<uint32_t>(code.instructions.size())}};
    std::vector<HostStack> stacks;
    stacks.reserve(events.size());
    for (uint32_t event = 0; event < events.size(); ++event)
      stacks.push_back({{.function = "cudaCall", .library = true}, {"main", "host.cpp", 100 + event}});
    Stop complete_stop = stop;
    if (stopped.exception) complete_stop.warps = {stopped};
    CUDARR_TRY(writer, TraceWriter::create(path));
    CUDARR_CHECK(writer.set_run(RunId(0), run));
    CUDARR_CHECK(writer.add_kernels({&kernel, 1}));
    CUDARR_CHECK(writer.add_stacks(stacks));
    CUDARR_CHECK(writer.add_events(events));
    for (const SourceFile& source : sources) CUDARR_CHECK(writer.add_source(source));
    CUDARR_CHECK(writer.add_code(code));
    auto warps = ended_;
    if (warps.empty() || !chunk_.steps.empty()) warps.emplace_back(warp, chunk_);
    for (const auto& [warp_info, chunk] : warps) {
      CUDARR_TRY(id, writer.add_warp(warp_info));
      if (!chunk.steps.empty()) CUDARR_CHECK(writer.add_chunk(id, pack_chunk(code, chunk)));
    }
    if (complete_stop.orphan || !complete_stop.warps.empty()) CUDARR_CHECK(writer.add_stop(complete_stop));
    CUDARR_CHECK(writer.add_losses(losses));
    return writer.close();
  }

  std::vector<std::pair<uint32_t, std::string>> listed_;
  std::vector<std::pair<Warp, StepChunk>> ended_;
  StepChunk chunk_;
  TemporaryDirectory directory_ = value_or_throw(TemporaryDirectory::create());
  std::deque<Trace> traces_;
};

}  // namespace cudarr::test
