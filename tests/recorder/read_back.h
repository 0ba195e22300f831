// Rewrites kernels without a GPU, and checks what nvdisasm makes of the copies.
#pragma once

#include <algorithm>
#include <filesystem>
#include <string>
#include <vector>

#include "common/system.h"
#include "recorder/inline/rewrite/rewriter.h"
#include "sass/decode/decoder.h"
#include "sass/decode/disassembler.h"

namespace cudarr::test {

inline constexpr DeviceAddress kModuleAddress(0x7f0010000000), kCopyAddress(0x5a0100000000);
inline constexpr LogMemory kLogMemory = {32 << 10, DeviceAddress(0x5a0000000000), DeviceAddress(0x5b0000000000),
                                         DeviceAddress(0x5a0011000000)};

// The first `max_count` kernels of a cubin, decoded.
inline Result<std::vector<KernelImage>> load_decoded_kernels(const Disassembler& disassembler,
                                                             const std::filesystem::path& cubin,
                                                             size_t max_count = SIZE_MAX) {
  CUDARR_TRY(bytes, read_file(cubin));
  CUDARR_TRY(module, Module::open_cubin(Bytes(bytes.begin(), bytes.end()), kModuleAddress));
  std::vector<KernelImage> kernels;
  for (const std::string& symbol : module.list_kernel_symbols()) {
    if (kernels.size() == max_count) break;
    CUDARR_TRY(kernel, module.extract_kernel(symbol));
    kernels.push_back(std::move(kernel));
  }
  std::vector<Disassembler::Job> jobs;
  jobs.reserve(kernels.size());
  for (KernelImage& kernel : kernels) jobs.push_back({kernel.code, kernel.machine_code});
  CUDARR_CHECK(disassembler.decode(jobs));
  return kernels;
}

inline Result<RewrittenKernel> rewrite_offline(const KernelImage& kernel, const Selection& selection = {},
                                               const Checks& checks = {}, bool watching = false) {
  const DeviceAddress tables(checks.needs_gpu_probes() || watching ? 0x5c0000000000 : 0);
  return rewrite(kernel, {kLogMemory, 0, 1, &selection, selection.empty(), tables, checks, watching},
                 [](uint64_t) { return kCopyAddress; });
}

// Checks one copy against its disassembly, whose first line nvdisasm counted as being at `offset`.
class CopyVerifier {
 public:
  CopyVerifier(const KernelImage& kernel, const TracedCopy& copy, std::span<const std::string> lines, uint64_t offset)
      : kernel_(kernel), copy_(copy), instructions_(lines.size()), targets_(lines.size()) {
    for (size_t i = 0; i < lines.size(); ++i) {
      instructions_[i].address = copy.address + (i * kInstructionBytes);
      targets_[i] = sass::decode_instruction({lines[i], offset + (i * kInstructionBytes)}, instructions_[i]);
    }
  }

  Result<> check() const {
    for (const Instruction& instruction : instructions_) {
      if (!instruction.decoded) return fail("`{}` is not an instruction", instruction.text);
    }
    for (const Segment& segment : copy_.plan.segments) CUDARR_CHECK(check(segment));
    return {};
  }

 private:
  Result<> check(const Segment& segment) const {
    std::vector<bool> is_original(segment.end - segment.begin);
    for (size_t i = 0; i < segment.steps.size(); ++i) {
      is_original[segment.steps[i].position - segment.begin] = true;
      CUDARR_CHECK(check_moved(kernel_.code[segment.first + i], segment.steps[i].position));
    }
    for (const Slot& slot : segment.slots) {
      if (slot.computed) continue;
      const Instruction& store = instructions_[slot.stored.value];
      const Register source = slot.reg.kind == RegisterKind::kGeneral ? slot.reg : segment.temporary;
      if (store.opcode != "STG" || store.accesses[0].offset != slot.offset || store.accesses[0].stored != source)
        return fail("`{}` does not log {}", store.text, to_string(slot.reg));
    }
    for (Position at = segment.begin; at < segment.restored; at = at + 1)
      for (const Register reg : instructions_[at.value].writes)
        if (!is_original[at - segment.begin] && !may_change(segment, reg))
          return fail("`{}` changes a register of the program", instructions_[at.value].text);
    return {};
  }

  Result<> check_moved(const Instruction& original, Position position) const {
    const Instruction& moved = instructions_[position.value];
    if (original.flow == Flow::kTrap && targets_[position.value] == original.address) return {};
    if (moved.opcode != original.opcode || moved.modifiers != original.modifiers || moved.guard != original.guard ||
        moved.reads != original.reads || moved.writes != original.writes || moved.accesses != original.accesses)
      return fail("`{}` became `{}`", original.text, moved.text);
    if (original.targets.size() != 1 || original.opcode == "WARPSYNC" || original.opcode == "BRX") return {};
    const auto& segments = copy_.plan.segments;
    const auto target = std::ranges::upper_bound(segments, original.targets[0], {}, &Segment::first) - 1;
    const auto probe = std::ranges::find(copy_.probes, target->begin, &ProbeRange::end);
    const Position begin = copy_.plan.find_probe_before(*target) != nullptr ? probe->begin : target->begin;
    if (targets_[position.value] != instructions_[begin.value].address || target->first != original.targets[0])
      return fail("`{}` became `{}`, which goes elsewhere", original.text, moved.text);
    return {};
  }

  bool may_change(const Segment& segment, Register reg) const {
    if (copy_.plan.is_cursor(reg)) return true;
    if (reg.kind == RegisterKind::kPredicate) return true;  // Dead or saved, which the GPU tests show.
    const bool dead = !copy_.plan.live[segment.first.value].has(reg);
    return (reg == segment.lane || reg == segment.temporary) && (dead || segment.spilled) &&
           reg.number < sm90::count_usable_registers(kernel_.layout.registers);
  }

  const KernelImage& kernel_;
  const TracedCopy& copy_;
  std::vector<Instruction> instructions_;
  std::vector<std::optional<DeviceAddress>> targets_;
};

// With one run of nvdisasm. Gives the reason for each kernel that is refused, and fails on a copy that is wrong.
inline Result<std::vector<std::string>> rewrite_and_read_back(const Disassembler& disassembler,
                                                              std::span<const KernelImage> kernels,
                                                              const Selection& selection = {},
                                                              const Checks& checks = {}, bool watching = false) {
  std::vector<std::string> refusals;
  std::vector<std::pair<const KernelImage*, TracedCopy>> copies;
  Bytes all_code;
  for (const KernelImage& kernel : kernels) {
    auto rewritten = rewrite_offline(kernel, selection, checks, watching);
    if (!rewritten) {
      refusals.push_back(rewritten.error().message);
      continue;
    }
    all_code.insert(all_code.end(), rewritten->code.begin(), rewritten->code.end());
    copies.emplace_back(&kernel, std::move(rewritten->copy));
  }
  CUDARR_TRY(lines, disassembler.disassemble("sm_90a", all_code));
  size_t first = 0;
  for (const auto& [kernel, copy] : copies) {
    const size_t count = copy.size / kInstructionBytes;
    if (const auto verified =
            CopyVerifier(*kernel, copy, std::span(lines).subspan(first, count), first * kInstructionBytes).check();
        !verified)
      return fail("{}: {}", kernel->code.functions[kernel->code[kernel->code.entry].function].symbol,
                  verified.error().message);
    first += count;
  }
  return refusals;
}

}  // namespace cudarr::test
