#include "recorder/inline/rewrite/exit_guards.h"

namespace cudarr {
namespace {

constexpr unsigned kGuardInstructions = 3;

}  // namespace

CodePatch make_jump_patch(DeviceAddress at, DeviceAddress target) {
  sm90::Word word = sm90::jump().word;
  word.set_target(static_cast<int64_t>(target.value));
  return {at, {word.low, word.high}};
}

DeviceAddress ExitGuards::get_original_pc(DeviceAddress pc) const {
  const uint64_t position = (pc - address) / kInstructionBytes, guard = position / kGuardInstructions;
  if (pc < address || guard >= patches.size()) return pc;
  return patches[guard].address + (position % kGuardInstructions == kGuardInstructions - 1 ? kInstructionBytes : 0);
}

Result<ExitGuards> guard_exits(const KernelImage& kernel, const CodeAllocator& allocate_code) {
  const Code& code = kernel.code;
  const std::vector<sm90::Word> words = sm90::words(kernel.machine_code);
  Assembler out(0, 0);
  std::vector<DeviceAddress> exits;
  for (InstructionIndex index = code.entry + 1; index.value < words.size(); index = index + 1) {
    const DeviceAddress address = code[index].address;
    if (address != code[index - 1].address + kInstructionBytes) break;
    if (!words[index.value].is_exit()) continue;
    const sm90::Op exit{.word = words[index.value]};
    sm90::Op fence = sm90::fence_gpu();
    fence.word.copy_guard(exit.word);
    fence.word.set_waits(exit.word.waits());
    out.emit(fence);
    out.emit(exit);
    out.emit(sm90::jump());
    out.add_fixup(Field::kAbsolute, {{}, address.value + kInstructionBytes});
    exits.push_back(address);
  }
  out.pad();

  CUDARR_TRY(address, allocate_code(out.bytes()));
  ExitGuards guards{address, out.link(address)};
  for (size_t i = 0; i < exits.size(); ++i)
    guards.patches.push_back(make_jump_patch(exits[i], address + (i * kGuardInstructions * kInstructionBytes)));
  return guards;
}

}  // namespace cudarr
