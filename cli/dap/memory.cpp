#include "cli/dap/memory.h"

#include "cli/debugger/arguments.h"
#include "common/strings.h"
#include "common/text.h"
#include "cubin/module.h"
#include "replayer/memory/memory.h"

namespace cudarr::dap {
namespace {

constexpr uint64_t kMaxInstructionCount = 100'000;

struct Reference {
  int64_t thread = 0;
  MemoryLocation location;
  unsigned bank = 0;
};

Result<Reference> parse_reference(const Target& target, std::string_view text) {
  const size_t first = text.find(':'), last = text.rfind(':');
  if (first == last) {
    CUDARR_TRY(address, parse_address(text));
    return Reference{thread_id(target.stop()), {Space::kGeneric, address}};
  }
  CUDARR_TRY(address, parse_address(text.substr(first + 1, last - first - 1)));
  CUDARR_TRY(thread, parse_number(text.substr(last + 1)));
  for (const Space space : {Space::kGlobal, Space::kShared, Space::kLocal, Space::kConstant, Space::kGeneric}) {
    if (!text.starts_with(to_string(space))) continue;
    const std::string_view digits = text.substr(0, first).substr(to_string(space).size());
    CUDARR_TRY(bank, digits.empty() ? 0 : parse_number(digits));
    return Reference{static_cast<int64_t>(thread), {space, address}, static_cast<unsigned>(bank)};
  }
  return fail("\"{}\" is no space of memory.", text.substr(0, first));
}

}  // namespace

std::string format_hex_address(DeviceAddress address) { return format_text("{:#x}", address.value); }

std::string format_memory_reference(const Target& target, ThreadPosition thread_position, const MemoryExtent& extent) {
  const auto [space, address] = extent.location;
  if (space == Space::kGlobal && thread_position == target.stop()) return format_hex_address(address);
  return format_text("{}{}:{}:{}", to_string(space), space == Space::kConstant ? std::to_string(extent.bank) : "",
                     format_hex_address(address), thread_id(thread_position));
}

Result<DeviceAddress> parse_address(std::string_view text) {
  const bool prefixed = text.starts_with("0x") || text.starts_with("0X");
  const auto number = parse_integer<uint64_t>(text.substr(prefixed ? 2 : 0), prefixed ? 16 : 10);
  if (!number) return fail("\"{}\" is not an address.", text);
  return DeviceAddress(*number);
}

Result<MemoryRun> read_memory_run(Target& target, std::string_view reference, int64_t offset, uint64_t count) {
  CUDARR_TRY(parsed, parse_reference(target, reference));
  CUDARR_TRY(frame_context, target.find_thread_context(parsed.thread));
  const ThreadPosition& from = frame_context.position;
  const DeviceAddress address = parsed.location.address + offset;
  CUDARR_TRY(memory, read_memory(target.trace(), from.step_position, from.lane, {parsed.location.space, address}, count,
                                 parsed.bank));
  if (memory.unknown_reason.empty()) return MemoryRun{address, std::move(memory.bytes), 0, memory.assumed};
  const auto gap = std::ranges::find(memory.known, false);
  memory.partial.resize(gap - memory.known.begin());
  return MemoryRun{address, std::move(memory.partial),
                   static_cast<uint64_t>(std::find(gap, memory.known.end(), true) - gap), memory.assumed};
}

Result<std::vector<ListedInstruction>> disassemble(Target& target, DeviceAddress base, int64_t first, uint64_t count) {
  if (count > kMaxInstructionCount) return fail("At most {} instructions can be shown at once.", kMaxInstructionCount);
  // Two runs may have had different code at one address.
  const CodeId current_code = target.trace().warp(target.stop().step_position.warp).code;
  std::vector<ListedInstruction> listed;
  for (uint64_t i = 0; i < count; ++i) {
    ListedInstruction& row = listed.emplace_back(base + ((first + i) * kInstructionBytes));
    const auto sites = find_address_sites(target.trace(), row.address);
    if (!sites) continue;
    const auto preferred = std::ranges::find(*sites, current_code, &BreakpointSite::code);
    const BreakpointSite& site = preferred != sites->end() ? *preferred : sites->front();
    CUDARR_TRY(code, target.trace().get_code(site.code));
    const Instruction& instruction = (*code)[site.instruction];
    row.text =
        instruction.text.empty() ? "<not recorded: there was no nvdisasm>" : escape_unprintable(instruction.text);
    if (const Function& function = code->functions[instruction.function]; function.first == site.instruction)
      row.function = escape_unprintable(get_function_name(function.symbol));
    if (!instruction.location) continue;
    const SourceLocation& location = code->locations[*instruction.location];
    row.file = code->files[location.file].path;
    row.line = location.line;
  }
  return listed;
}

}  // namespace cudarr::dap
