#include "postmortem/stop_memory.h"

#include <algorithm>

#include "analysis/host/arguments.h"
#include "postmortem/chunk_replay.h"
#include "sass/target/abi.h"
#include "sass/target/target.h"

namespace cudarr {
namespace {

constexpr uint64_t kLineBytes = 256, kMaxLines = 96, kMaxLinesPerWarp = 48;
constexpr uint64_t kProbedPageBytes = 4096, kMaxProbes = 4096;
constexpr uint32_t kMaxFaultingStackBytes = 16 << 10, kMaxOtherStackBytes = 512;
constexpr size_t kMaxTextLength = 4096;

struct GlobalAccesses {
  std::vector<uint64_t> all, faulting;  // Oldest first.
};

GlobalAccesses collect_global_accesses(const Code& code, const Warp& warp, const StoppedWarp& stopped,
                                       std::span<const StepChunk> chunks,
                                       std::optional<InstructionIndex> reported_instruction) {
  GlobalAccesses found;
  const auto add = [&](InstructionIndex instruction, const Registers& registers, LaneMask lanes) {
    for (const uint64_t address : list_global_addresses(code[instruction], registers, lanes, warp.windows)) {
      found.all.push_back(address);
      if (instruction == reported_instruction) found.faulting.push_back(address);
    }
  };
  if (chunks.empty() && reported_instruction && stopped.exception)
    add(*reported_instruction, stopped.registers, stopped.valid);
  replay_last_steps(code, chunks, stopped.registers, [&](const Step& step, const Registers& registers) {
    add(step.instruction, registers, step.executed);
  });
  return found;
}

}  // namespace

std::vector<uint64_t> list_global_addresses(const Instruction& instruction, const Registers& registers, LaneMask lanes,
                                            const std::optional<AddressWindows>& windows) {
  std::vector<uint64_t> addresses;
  for (const Access& access : instruction.accesses)
    for (const unsigned lane : lanes)
      if (const auto location = locate_access(access, registers, lane, windows);
          location && (location->space == Space::kGlobal || location->space == Space::kGeneric))
        addresses.push_back(location->address.value);
  return addresses;
}

void MemorySaver::save_line(uint64_t address, WarpId warp) {
  const DeviceAddress line(address / kLineBytes * kLineBytes);
  if (!lines_.insert(line.value).second) return;
  if (Bytes bytes(kLineBytes); snapshot_.read_global(line, bytes))
    stop_.memory.push_back({.space = Space::kGlobal, .warp = warp, .address = line, .bytes = std::move(bytes)});
}

void MemorySaver::probe_page(uint64_t address) {
  const DeviceAddress page(address / kProbedPageBytes * kProbedPageBytes);
  std::array<uint8_t, 4> bytes{};
  if (pages_.size() < kMaxProbes && pages_.insert(page.value).second && !snapshot_.read_global(page, bytes))
    stop_.unmapped.push_back({page, kProbedPageBytes});
}

void MemorySaver::save_warp(const Code& code, const Warp& warp, const std::optional<WarpState>& state,
                            const StoppedWarp& stopped, std::span<const StepChunk> steps) {
  // The GPU flags one warp, which comes first, but the block's others may have made the same invalid access.
  if (stopped.exception) reported_instruction_ = stopped.exception->instruction;
  if (!snapshot_.get_absent_memory().global) {
    const GlobalAccesses accesses = collect_global_accesses(code, warp, stopped, steps, reported_instruction_);
    std::for_each(accesses.faulting.rbegin(), accesses.faulting.rend(), [&](uint64_t address) { probe_page(address); });
    const size_t limit = std::min(lines_.size() + kMaxLinesPerWarp, kMaxLines);
    for (auto address = accesses.all.rbegin(); address != accesses.all.rend() && lines_.size() < limit; ++address)
      save_line(*address, stopped.warp);
  }
  if (state && stop_.stack) save_stacks(*state, stopped);
}

void MemorySaver::save_stacks(const WarpState& state, const StoppedWarp& stopped) {
  const uint32_t top = stop_.stack->start.value + stop_.stack->size;
  // `stopped` lacks the stack pointer of a lane that is inside a driver routine.
  const bool has_pointers = (state.valid & ~stopped.registers[kStackPointer].known).empty();
  const Registers registers = has_pointers ? stopped.registers : snapshot_.read_registers(state).value_or(Registers());
  for (const unsigned lane : state.valid) {
    const auto pointer = registers.read(kStackPointer, lane);
    if (!pointer || *pointer >= top) continue;
    const DeviceAddress first = std::max(DeviceAddress(*pointer), stop_.stack->start);
    Bytes bytes(
        std::min<uint64_t>(top - first.value, stopped.exception ? kMaxFaultingStackBytes : kMaxOtherStackBytes));
    if (snapshot_.read_local(state, lane, first, bytes))
      stop_.memory.push_back({Space::kLocal, stopped.warp, static_cast<uint8_t>(lane), 0, first, std::move(bytes)});
  }
}

void MemorySaver::save_block(const KernelImage& kernel, const GridInfo& grid, const std::optional<WarpState>& state,
                             WarpId warp) {
  reported_instruction_.reset();
  if (state) {
    if (!stop_.stack) stop_.stack = snapshot_.read_stack_range(*state);
    if (Bytes shared(snapshot_.read_shared_size(*state).value_or(0)); snapshot_.read_shared(*state, {}, shared))
      stop_.memory.push_back({.space = Space::kShared, .warp = warp, .bytes = std::move(shared)});
  }
  save_constants(kernel, grid, warp);
}

void MemorySaver::save_constants(const KernelImage& kernel, const GridInfo& grid, WarpId warp) {
  std::set<uint8_t> banks = {0};
  for (const Instruction& instruction : kernel.code.instructions)
    for (const Access& access : instruction.accesses)
      if (access.space == Space::kConstant) banks.insert(access.bank);
  for (const uint8_t bank : banks) {
    for (MemoryImage& image : snapshot_.read_constant_bank(grid, bank)) {
      image.warp = warp;
      if (bank == 0) save_argument_targets(kernel.layout, image);
      stop_.memory.push_back(std::move(image));
    }
  }
}

// Any aligned word of the arguments may be a pointer.
void MemorySaver::save_argument_targets(const KernelLayout& layout, const MemoryImage& constants) {
  for (const ArgumentWord& word : list_argument_words(layout, constants))
    if (word.value >> 32 != 0 && lines_.size() < kMaxLines / 4) save_line(word.value, constants.warp);
}

std::optional<AddressWindows> read_windows(const Code& code, std::span<const uint8_t> constants) {
  const auto& offsets = get_target(code.architecture).windows;
  if (constants.empty() || !offsets) return std::nullopt;
  return AddressWindows{DeviceAddress(read_constant_word<uint64_t>(constants, offsets->shared)),
                        DeviceAddress(read_constant_word<uint64_t>(constants, offsets->local))};
}

std::string read_text(const Snapshot& snapshot, const WarpState& warp, unsigned lane, DeviceAddress address) {
  std::string text;
  while (text.size() < kMaxTextLength) {
    const DeviceAddress next = address + text.size();
    Bytes bytes(16 - (next.value % 16));
    if (!snapshot.read_generic(warp, lane, next, bytes)) break;
    const auto end = std::ranges::find(bytes, 0);
    text.append(bytes.begin(), end);
    if (end != bytes.end()) break;
  }
  return text;
}

}  // namespace cudarr
