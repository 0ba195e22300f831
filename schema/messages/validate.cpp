#include "schema/messages/validate.h"

#include <algorithm>
#include <set>

#include "schema/limits.h"

namespace cudarr {
namespace {

constexpr size_t kMaxOperandCount = 1024;  // Registers, operands or accesses of one instruction.

[[gnu::cold]] Result<> make_index_error(std::string_view kind_name, uint64_t id, size_t count) {
  return fail("it names {} {}, and there are {}", kind_name, id, count);
}

[[gnu::always_inline]] inline Result<> check_index(std::string_view kind_name, uint64_t id, size_t count) {
  return id < count ? Result<>() : make_index_error(kind_name, id, count);
}

Result<> check_instruction_index(std::optional<InstructionIndex> index, const Code& code) {
  return index ? check_index("instruction", index->value, code.instructions.size()) : Result<>();
}

// Whether the `count` consecutive registers from `first` exist.
bool are_registers_valid(std::optional<Register> first, unsigned count) {
  return !first || first->number + count <= get_register_count(first->kind);
}

Result<> validate(const Access& access) {
  const unsigned words = (access.size + 3) / 4;
  if (!are_registers_valid(access.base, access.wide_base ? 2 : 1) ||
      !are_registers_valid(access.uniform, access.wide_uniform ? 2 : 1) || !are_registers_valid(access.loaded, words) ||
      !are_registers_valid(access.stored, words))
    return fail("an access runs past the last register");
  return {};
}

Result<> validate(const Instruction& instruction, InstructionIndex index, const Code& code) {
  if (std::max({instruction.writes.size(), instruction.reads.size(), instruction.operands.size()}) > kMaxOperandCount ||
      instruction.accesses.size() > 16)
    return fail("an instruction has too many operands");
  CUDARR_CHECK(check_index("function", instruction.function, code.functions.size()));
  const Function& function = code.functions[instruction.function];
  if (index < function.first || index - function.first >= function.count)
    return fail("instruction {} lies outside its function", index.value);
  if (instruction.location) CUDARR_CHECK(check_index("source location", *instruction.location, code.locations.size()));
  for (const InstructionIndex target : instruction.targets) CUDARR_CHECK(check_instruction_index(target, code));
  for (const Access& access : instruction.accesses) CUDARR_CHECK(validate(access));
  for (const Operand& operand : instruction.operands) {
    if (operand.kind == OperandKind::kMemory)
      CUDARR_CHECK(check_index("access", operand.value, instruction.accesses.size()));
    if (operand.kind == OperandKind::kRegister && !are_registers_valid(operand.reg, operand.width))
      return fail("an operand runs past the last register");
  }
  return {};
}

Result<> validate_functions(const Code& code) {
  uint64_t next = 0;
  for (const Function& function : code.functions) {
    if (function.first.value != next) return fail("its functions overlap or leave a gap");
    next += function.count;
  }
  if (next != code.instructions.size()) return fail("its functions do not cover its instructions");
  return {};
}

Result<> validate(const Forecast& forecast, const Code& code) {
  CUDARR_CHECK(check_instruction_index(std::max(forecast.head, forecast.tail), code));
  if (forecast.polls.size() > Forecast::kMaxPollCount) return fail("a loop polls {} addresses", forecast.polls.size());
  for (const PolledLoad& poll : forecast.polls) {
    CUDARR_CHECK(check_instruction_index(poll.instruction, code));
    if (poll.size > sizeof *poll.value) return fail("a loop polls {} bytes", poll.size);
  }
  return {};
}

Result<> validate(const StoppedWarp& warp, const Code& code) {
  if (warp.forecasts.size() > kLanes) return fail("a warp has {} forecasts", warp.forecasts.size());
  for (const Forecast& forecast : warp.forecasts) CUDARR_CHECK(validate(forecast, code));
  for (const auto next : warp.next) CUDARR_CHECK(check_instruction_index(next, code));
  if (!warp.calls.empty() && warp.calls.size() != kLanes)
    return fail("a warp has the calls of {} lanes", warp.calls.size());
  for (const auto& calls : warp.calls)
    for (const InstructionIndex call : calls) CUDARR_CHECK(check_instruction_index(call, code));
  return warp.exception ? check_instruction_index(warp.exception->instruction, code) : Result<>();
}

bool is_within_size(Dim3 coordinates, Dim3 size) {
  return coordinates.x < size.x && coordinates.y < size.y && coordinates.z < size.z;
}

}  // namespace

Result<> validate(const Kernel& kernel, const TraceCounts& counts) {
  return check_index("run", kernel.run.value, counts.runs);
}
Result<> validate(const HostStack&, const TraceCounts&) { return {}; }
Result<> validate(const Loss& loss, const TraceCounts& counts) {
  return check_index("run", loss.run.value, counts.runs);
}

Result<> validate(const HostEvent& event, const TraceCounts& counts) {
  CUDARR_CHECK(check_index("run", event.run.value, counts.runs));
  CUDARR_CHECK(check_index("stack", event.stack.value, counts.stacks));
  if (const auto* launch = std::get_if<Launch>(&event.payload))
    return check_index("kernel", launch->kernel.value, counts.kernels);
  if (const auto* memset = std::get_if<Memset>(&event.payload))
    if (!std::has_single_bit(memset->value_size) || memset->value_size > 4)
      return fail("a memset has elements of {} bytes", memset->value_size);
  return {};
}

Result<> validate(const Warp& warp, const TraceCounts& counts) {
  CUDARR_CHECK(check_index("run", warp.run.value, counts.runs));
  CUDARR_CHECK(check_index("kernel", warp.kernel.value, counts.kernels));
  CUDARR_CHECK(check_index("code", warp.code.value, counts.codes));
  const Dim3 size = warp.block_size;
  if (std::max({size.x, size.y, size.z}) > kMaxBlockThreads || size.volume() > kMaxBlockThreads ||
      uint64_t{warp.index} * kLanes >= size.volume())
    return fail("a warp lies outside its block");
  if (!is_within_size(warp.block, warp.grid_size)) return fail("a block lies outside its grid");
  return {};
}

Result<> validate(const Code& code) {
  CUDARR_CHECK(check_instruction_index(code.entry, code));
  CUDARR_CHECK(validate_functions(code));
  if (std::ranges::adjacent_find(code.instructions, std::greater_equal(), &Instruction::address) !=
      code.instructions.end())
    return fail("its instructions are out of order");
  for (size_t i = 0; i < code.instructions.size(); ++i)
    CUDARR_CHECK(validate(code.instructions[i], InstructionIndex(i), code));
  for (size_t i = 0; i < code.locations.size(); ++i) {
    CUDARR_CHECK(check_index("file", code.locations[i].file, code.files.size()));
    if (code.locations[i].caller >= i) return fail("an inlined call does not come before its callee");
  }
  if (!std::ranges::is_sorted(code.unwind, {}, &UnwindRule::first)) return fail("its unwind rules are out of order");
  return code.unwind.empty() ? Result<>() : check_instruction_index(code.unwind.back().first, code);
}

Result<> validate(const ChunkSummary& summary, const Code& code) {
  if (!summary.instructions.empty()) CUDARR_CHECK(check_instruction_index(summary.instructions.back(), code));
  uint32_t previous_step = 0;
  for (const ChunkSummary::Mark& mark : summary.marks) {
    if (mark.step < previous_step || mark.step >= summary.step_count) return fail("a barrier lies outside its chunk");
    if (mark.barrier) CUDARR_CHECK(check_index("instruction", mark.barrier->value, code.instructions.size()));
    previous_step = mark.step;
  }
  return {};
}

Result<> validate(const Stop& stop, const TraceCounts& counts, std::span<const Warp> warps,
                  const std::function<Result<const Code*>(CodeId)>& get_code) {
  std::set<WarpId> seen;
  for (const StoppedWarp& warp : stop.warps) {
    CUDARR_CHECK(check_index("warp", warp.warp.value, warps.size()));
    if (warps[warp.warp.value].run != stop.run || !seen.insert(warp.warp).second)
      return fail("it has warp {} twice, or from another run", warp.warp.value);
    CUDARR_TRY(code, get_code(warps[warp.warp.value].code));
    CUDARR_CHECK(validate(warp, *code));
  }
  if (stop.orphan_kernel) CUDARR_CHECK(check_index("kernel", stop.orphan_kernel->value, counts.kernels));
  if (stop.orphan_code) CUDARR_CHECK(check_index("code", stop.orphan_code->value, counts.codes));
  if (stop.orphan && stop.orphan->instruction) {
    if (!stop.orphan_code) return fail("an exception has an instruction but no code");
    CUDARR_TRY(code, get_code(*stop.orphan_code));
    CUDARR_CHECK(check_instruction_index(stop.orphan->instruction, *code));
  }
  if (!std::ranges::is_sorted(stop.mappings, {}, &AddressRange::start)) return fail("its mappings are out of order");
  for (const MemoryImage& image : stop.memory) {
    if (image.space != Space::kGlobal) CUDARR_CHECK(check_index("warp", image.warp.value, warps.size()));
    CUDARR_CHECK(check_index("lane", image.lane, kLanes));
  }
  return {};
}

}  // namespace cudarr
