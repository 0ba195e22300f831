#include "emulator/driver_routines.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "emulator/device_printf.h"
#include "emulator/memory_access.h"
#include "sass/target/abi.h"

namespace cudarr::emulator {
namespace {

constexpr size_t kMaxStringBytes = 16 << 10;
constexpr uint64_t kHeapAlignment = 16;
// The driver's default heap. A larger request succeeds only if the host raised the limit.
constexpr uint64_t kMaxAllocationBytes = 8 << 20;
constexpr sass::Slot kArgumentRow = sass::get_slot(kFirstArgument), kResultRow = sass::get_slot(kFirstResult);

// `index` counts the argument registers.
std::optional<uint64_t> read_routine_argument(const Warp& warp, unsigned lane, unsigned index, unsigned width = 2) {
  uint64_t value = 0;
  for (unsigned word = 0; word < width; ++word) {
    if (warp.registers.unknown[kArgumentRow + index + word].has(lane)) return std::nullopt;
    value |= uint64_t{warp.registers.rows[kArgumentRow + index + word][lane]} << (32 * word);
  }
  return value;
}

// Returns the string at the generic `address`, or nothing if a byte is unknown or it exceeds kMaxStringBytes.
std::optional<std::string> read_device_string(Warp& warp, unsigned lane, std::optional<uint64_t> address) {
  constexpr uint64_t kChunkBytes = 64;
  std::string text;
  while (address && text.size() < kMaxStringBytes) {
    const MemoryImage chunk = read_generic_memory(warp, lane, {DeviceAddress(*address + text.size()), kChunkBytes});
    for (size_t index = 0; index < kChunkBytes; ++index) {
      if (!chunk.reasons.empty() && chunk.reasons[index] != UnknownReason::kNone) return std::nullopt;
      if (chunk.bytes[index] == 0) return text;
      text += static_cast<char>(chunk.bytes[index]);
    }
  }
  return std::nullopt;
}

std::optional<uint64_t> read_device_integer(Warp& warp, unsigned lane, AddressRange range) {
  const MemoryImage image = read_generic_memory(warp, lane, range);
  if (std::ranges::any_of(image.reasons, [](UnknownReason reason) { return reason != UnknownReason::kNone; }))
    return std::nullopt;
  uint64_t value = 0;
  std::memcpy(&value, image.bytes.data(), range.size);
  return value;
}

// __assertfail(message, file, line, function, character_size)
void fail_assertion(Warp& warp, LaneMask lanes) {
  std::vector<Assertion>& assertions = warp.cluster->result.assertions;
  const size_t first = assertions.size();
  for (const unsigned lane : lanes) {
    const auto read_string = [&](unsigned index) {
      const std::optional<uint64_t> address = read_routine_argument(warp, lane, index);
      return DeviceString{address ? std::optional(DeviceAddress(*address)) : std::nullopt,
                          read_device_string(warp, lane, address)};
    };
    Assertion assertion = {.group = {warp.block->index, warp.index, {}, InstructionIndex(warp.current_instruction)},
                           .message = read_string(0),
                           .file = read_string(2),
                           .function = read_string(6),
                           .line = read_routine_argument(warp, lane, 4, 1)};
    auto same = std::find_if(assertions.begin() + first, assertions.end(), [&](const Assertion& other) {
      return other.message == assertion.message && other.file == assertion.file &&
             other.function == assertion.function && other.line == assertion.line;
    });
    if (same == assertions.end()) same = assertions.insert(same, std::move(assertion));
    same->group.lanes |= LaneMask::only(lane);
  }
  warp.raise_fault(FaultKind::kAssert, lanes);
}

// vprintf(format, arguments)
std::optional<uint64_t> print_text(Warp& warp, unsigned lane) {
  const std::optional<uint64_t> format_address = read_routine_argument(warp, lane, 0);
  if (format_address == 0) return UINT32_MAX;
  const std::optional<std::string> format = read_device_string(warp, lane, format_address);
  const std::optional<uint64_t> buffer = read_routine_argument(warp, lane, 2);
  std::string& output = warp.cluster->result.output;
  const bool has_room = output.size() < RunResult::kMaxOutputBytes;
  const auto read_integer = [&](uint32_t offset, uint32_t size) {
    return buffer && has_room ? read_device_integer(warp, lane, {DeviceAddress(*buffer + offset), size}) : std::nullopt;
  };
  const auto read_string = [&](uint64_t address) { return read_device_string(warp, lane, address); };
  const PrintfResult result =
      format_device_printf(format ? std::string_view(*format) : kUnknownText, {read_integer, read_string});
  if (has_room) output.append(result.text, 0, RunResult::kMaxOutputBytes - output.size());
  return format ? std::optional(result.argument_count) : std::nullopt;
}

// Returns nothing without Launch::heap, and wherever the driver's routine might fail. Memory is never reused.
std::optional<uint64_t> allocate_heap_memory(Warp& warp, unsigned lane, std::optional<uint64_t> alignment) {
  const std::optional<AddressRange>& heap = warp.cluster->launch.heap;
  const std::optional<uint64_t> size = read_routine_argument(warp, lane, 0);
  if (!heap || !size || *size == 0 || *size > kMaxAllocationBytes || !alignment || !std::has_single_bit(*alignment) ||
      *alignment > kMaxAllocationBytes)
    return std::nullopt;
  const uint64_t mask = std::max(*alignment, kHeapAlignment) - 1;
  GlobalMemory& memory = warp.cluster->memory;
  const uint64_t offset = memory.used_heap_size.fetch_add(*size + mask);
  if (offset + *size + mask > heap->size) return std::nullopt;
  const DeviceAddress address((heap->first.value + offset + mask) & ~mask);
  memory.write(address, Bytes(*size), std::vector(*size, UnknownReason::kUninitialized));
  return address.value;
}

std::optional<uint64_t> allocate_memory(Warp& warp, unsigned lane) {
  return allocate_heap_memory(warp, lane, kHeapAlignment);
}

std::optional<uint64_t> allocate_aligned_memory(Warp& warp, unsigned lane) {
  return allocate_heap_memory(warp, lane, read_routine_argument(warp, lane, 2));
}

std::optional<uint64_t> free_memory(Warp&, unsigned) { return std::nullopt; }

struct DriverRoutine {
  std::string_view name;
  std::optional<uint64_t> (*run)(Warp& warp, unsigned lane);  // Returns nothing if the result is unknown.
  unsigned result_width;                                      // In registers.
};

constexpr DriverRoutine kDriverRoutines[] = {{"vprintf", print_text, 1},
                                             {"malloc", allocate_memory, 2},
                                             {"__cuda_syscall_aligned_malloc", allocate_aligned_memory, 2},
                                             {"free", free_memory, 0}};

// The driver's code leaves its own values in the registers that a callee need not preserve.
void clobber_scratch_registers(RegisterFile& registers, LaneMask lanes) {
  constexpr UnknownReason kReason = UnknownReason::kDriverRoutine;
  registers.set_unknown(0, lanes, kReason);
  for (sass::Slot slot = kArgumentRow - 1; slot <= sass::get_slot(kLastResult); ++slot)
    registers.set_unknown(slot, lanes, kReason);
  for (sass::Slot slot = sass::kFirstPredicate; slot < sass::kFirstUniformPredicate; ++slot)
    registers.set_unknown(slot, lanes, kReason);
}

}  // namespace

bool call_driver_routine(Warp& warp, LaneMask lanes, std::string_view name) {
  if (name == "__assertfail") {
    fail_assertion(warp, lanes);
    return true;
  }
  const DriverRoutine* routine = std::ranges::find(kDriverRoutines, name, &DriverRoutine::name);
  if (routine == std::end(kDriverRoutines)) return false;
  std::array<std::optional<uint64_t>, kLanes> results;
  for (const unsigned lane : lanes) results[lane] = routine->run(warp, lane);
  clobber_scratch_registers(warp.registers, lanes);
  for (const unsigned lane : lanes)
    for (unsigned word = 0; results[lane] && word < routine->result_width; ++word)
      warp.registers.fill_row(kResultRow + word, *results[lane] >> (32 * word), LaneMask::only(lane));
  return true;
}

}  // namespace cudarr::emulator
