// Synthetic traces in which lane 0 of each warp follows a script of loads, stores and barriers.
#pragma once

#include "common/system.h"
#include "replayer/trace.h"
#include "schema/io/writer.h"
#include "tests/support/must.h"
#include "tests/support/synthetic.h"

namespace cudarr::test {

enum ScriptOpcode : uint8_t {
  kIdle,
  kPrepare,  // Sets R0, the address, and R2, the value.
  kLoad,
  kStore,
  kAtomic,
  kStoreByte,
  kStoreUnknownAddress,  // Through a register that is never known.
  kCallDriver,
  kAfterCall,
  kExit,
  kBarrierA,
  kAfterA,
  kBarrierB,
  kAfterB,
  kRunning,
};

inline Code make_scripted_code(Space space) {
  const auto access = [&](AccessKind kind, uint16_t size, Register base) {
    Instruction instruction{.accesses = {{.space = space, .kind = kind, .size = size, .base = base}}};
    if (kind != AccessKind::kWrite) instruction.writes = {*(instruction.accesses[0].loaded = general(4))};
    if (kind != AccessKind::kRead) instruction.accesses[0].stored = general(2);
    return instruction;
  };
  const Instruction barrier{.operands = {{.kind = OperandKind::kImmediate}}, .flow = Flow::kBarrier};
  return make_synthetic_code({{},
                              {.writes = {general(0), general(2)}},
                              access(AccessKind::kRead, 4, general(0)),
                              access(AccessKind::kWrite, 4, general(0)),
                              access(AccessKind::kAtomic, 4, general(0)),
                              access(AccessKind::kWrite, 1, general(0)),
                              access(AccessKind::kWrite, 4, general(9)),
                              {.flow = Flow::kCall},
                              {},
                              {.flow = Flow::kExit},
                              barrier,
                              {},
                              barrier,
                              {},
                              {}});
}

struct ScriptStep {
  ScriptOpcode opcode = kIdle;
  uint32_t address = 0, value = 0;
  LaneMask lanes = LaneMask::only(0);
};

struct Script {
  uint64_t launch = 1;
  uint32_t block = 0, index = 0;
  std::vector<ScriptStep> steps;
  bool from_entry = true;
  std::optional<ScriptOpcode> stopped_at;  // Otherwise it exits after its steps.
};

// Each access takes two steps, since it is prepared first, and so does each barrier and each call.
inline std::vector<ScriptStep> load(uint32_t address, uint32_t value) {
  return {{kPrepare, address}, {kLoad, 0, value}};
}
inline std::vector<ScriptStep> store(uint32_t address, uint32_t value, ScriptOpcode store_opcode = kStore) {
  return {{kPrepare, address, value}, {store_opcode, 0, value}};
}
inline std::vector<ScriptStep> barrier(ScriptOpcode barrier_opcode = kBarrierA) { return {{barrier_opcode}, {kIdle}}; }
inline std::vector<ScriptStep> call_driver() { return {{kCallDriver}, {kAfterCall}}; }

inline std::vector<ScriptStep> concat_steps(std::initializer_list<std::vector<ScriptStep>> parts) {
  std::vector<ScriptStep> steps;
  for (const auto& part : parts) steps.insert(steps.end(), part.begin(), part.end());
  return steps;
}

inline HostEvent make_launch_event(uint64_t id, uint64_t stream = 0) {
  return {.stream = stream, .payload = Launch{LaunchId(id)}};
}
inline StepPosition make_position(uint32_t warp, uint64_t step) { return {WarpId(warp), WarpStep(step)}; }

struct ScriptedTrace {
  Space space = Space::kGlobal;
  uint32_t blocks = 1, warps_in_block = 1;
  std::vector<Script> scripts;
  std::vector<HostEvent> events = {make_launch_event(1)};
  Stop stop;
  std::vector<Loss> losses;

  Trace open() const {
    const TemporaryDirectory directory = value_or_throw(TemporaryDirectory::create());
    const std::filesystem::path path = directory.path() / "synthetic.cdr";
    write(path);
    return value_or_throw(Trace::open(path));
  }

  void write(const std::filesystem::path& path) const {
    TraceWriter writer = value_or_throw(TraceWriter::create(path));
    value_or_throw(writer.set_run({}, {}));
    value_or_throw(writer.add_kernels(std::vector<Kernel>{{.layout = {.parameter_base = 0x210}}}));
    value_or_throw(writer.add_stacks(std::vector<HostStack>(1)));
    value_or_throw(writer.add_events(events));
    value_or_throw(writer.add_losses(losses));
    const Code code = make_scripted_code(space);
    value_or_throw(writer.add_code(code));
    Stop full_stop = stop;
    for (const Script& script : scripts) {
      const WarpId warp = add_warp(writer, code, script);
      if (script.stopped_at) full_stop.warps.push_back({warp, {1}, {1}, {}, {InstructionIndex(*script.stopped_at)}});
    }
    if (!full_stop.warps.empty()) value_or_throw(writer.add_stop(full_stop));
    value_or_throw(writer.close());
    value_or_throw(finish_trace(path));
  }

  WarpId add_warp(TraceWriter& writer, const Code& code, Script script) const {
    const WarpId warp = value_or_throw(writer.add_warp({.launch = LaunchId(script.launch),
                                                        .grid_size = {blocks, 1, 1},
                                                        .block_size = {kLanes * warps_in_block, 1, 1},
                                                        .block = {script.block, 0, 0},
                                                        .index = script.index,
                                                        .from_entry = script.from_entry}));
    if (!script.stopped_at) script.steps.push_back({.opcode = kExit, .lanes = LaneMask::all()});
    StepChunk chunk;
    for (const ScriptStep& step : script.steps) {
      add_step(chunk, code, {InstructionIndex(step.opcode), step.lanes, step.lanes},
               [&](Register reg, unsigned) { return reg.number == 0 ? step.address : step.value; });
      // Short chunks, so that searches and barriers cross their ends.
      if (chunk.steps.size() == 5 || &step == &script.steps.back())
        value_or_throw(writer.add_chunk(warp, pack_chunk(code, std::exchange(chunk, {}))));
    }
    return warp;
  }
};

}  // namespace cudarr::test
