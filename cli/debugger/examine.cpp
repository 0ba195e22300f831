#include "cli/debugger/examine.h"

#include "cli/debugger/arguments.h"
#include "cli/debugger/output.h"
#include "common/text.h"
#include "replayer/expression/printer.h"
#include "replayer/memory/memory.h"

namespace cudarr {
namespace {

constexpr std::string_view kUnits = "bhwg";
constexpr std::string_view kLetters = "xzotducafsi";
constexpr size_t kMaxStringLength = 200;
constexpr uint64_t kMaxUnitCount = 1 << 20;  // An editor gets them all in one message.

Result<> parse_examine_format(ExamineState& state, std::string_view format) {
  const std::string_view digits = format.substr(0, format.find_first_not_of("0123456789"));
  CUDARR_TRY(count, digits.empty() ? 1 : parse_number(digits));
  if (count > kMaxUnitCount) return fail("x shows at most {} units at a time.", kMaxUnitCount);
  state.count = count;
  std::optional<unsigned> unit;
  for (const char c : format.substr(digits.size())) {
    if (kUnits.contains(c))
      unit = 1U << kUnits.find(c);
    else if (kLetters.contains(c))
      state.letter = c;
    else
      return fail("Undefined output format \"{}\". The formats are {}, and the units {}.", c, kLetters, kUnits);
  }
  if (state.letter == 'c') state.unit_size = 1;
  if (state.letter == 'a') state.unit_size = 8;
  if (state.letter == 'f' && state.unit_size == 1) state.unit_size = 4;
  state.unit_size = unit.value_or(state.unit_size);
  return {};
}

Result<MemoryValue> read_next_bytes(const Debugger& debugger, MemoryExtent& next, size_t size) {
  CUDARR_CHECK(debugger.session.timeline().check_interrupt());
  const ThreadPosition& position = *debugger.session.position();
  const MemoryLocation location = next.location;
  next.location.address = location.address + size;
  return read_memory(debugger.session.trace(), position.step_position, position.lane, location, size, next.bank);
}

std::string format_address_label(const Debugger& debugger, MemoryLocation location) {
  const std::string address = debugger.colorize(Style::kAddress, format_text("{:#x}", location.address.value));
  return location.space == Space::kGlobal ? address + ':' : format_text("{} <{}>:", address, to_string(location.space));
}

Result<> show_units(Debugger& debugger, ExamineState& state) {
  const unsigned units_per_line = state.unit_size == 8 ? 2 : state.unit_size == 4 ? 4 : 8;
  std::string line, reason;
  bool any_assumed = false;
  for (uint64_t i = 0; i < state.count; ++i) {
    if (i % units_per_line == 0) line = format_address_label(debugger, state.next->location);
    CUDARR_TRY(memory, read_next_bytes(debugger, *state.next, state.unit_size));
    if (reason.empty()) reason = memory.unknown_reason;
    line += '\t';
    line += memory.bytes.empty() ? "<not recorded>"
                                 : debugger.session.evaluator().format(make_raw_value(memory.bytes),
                                                                       {.letter = state.letter, .padded = true});
    if (memory.assumed && !memory.bytes.empty()) {
      line += '?';
      any_assumed = true;
    }
    if ((i + 1) % units_per_line == 0 || i + 1 == state.count) debugger.print_line("{}", line);
  }
  if (any_assumed) debugger.print_line("Assumed: a value with ? holds {}", kMemoryAssumption);
  if (!reason.empty()) debugger.print_line("Not recorded: {}", escape_unprintable(reason));
  return {};
}

Result<> show_string(Debugger& debugger, MemoryExtent& next) {
  const std::string start = format_address_label(debugger, next.location);
  std::string text, end = "...";
  bool assumed = false;
  for (size_t length = 0; length < kMaxStringLength; ++length) {
    CUDARR_TRY(memory, read_next_bytes(debugger, next, 1));
    assumed |= memory.assumed;
    if (memory.bytes.empty() || memory.bytes[0] == 0) {
      end = memory.bytes.empty() ? format_text("<not recorded: {}>", memory.unknown_reason) : "";
      break;
    }
    text += escape_character(memory.bytes[0], '"');
  }
  debugger.print_line("{}\t\"{}\"{}{}", start, escape_unprintable(text), escape_unprintable(end),
                      assumed ? kAssumedSuffix : "");
  return {};
}

Result<> show_instructions(Debugger& debugger, ExamineState& state) {
  CUDARR_TRY(cursor, debugger.session.get_cursor());
  DeviceAddress& address = state.next->location.address;
  CUDARR_TRY(sites, find_address_sites(debugger.session.trace(), address));
  const auto current_code_site = std::ranges::find(sites, cursor->warp().code, &BreakpointSite::code);
  const BreakpointSite& site = current_code_site != sites.end() ? *current_code_site : sites.front();
  CUDARR_TRY(code, debugger.session.trace().get_code(site.code));
  const uint64_t count = std::min<uint64_t>(state.count, code->instructions.size() - site.instruction.value);
  for (uint64_t i = 0; i < count; ++i)
    debugger.print_line("{}", format_instruction(debugger, *code, site.instruction + i, true));
  const InstructionIndex after = site.instruction + count;
  if (after.value < code->instructions.size())
    address = (*code)[after].address;
  else
    state.next.reset();
  return {};
}

}  // namespace

Result<> examine(Debugger& debugger, ExamineState& state, std::string_view format, const Value* address) {
  CUDARR_TRY(scope, debugger.session.get_scope());
  const bool backwards = format.starts_with('-');
  if (!format.empty() || address != nullptr)
    CUDARR_CHECK(parse_examine_format(state, format.substr(backwards ? 1 : 0)));
  if (address != nullptr) {
    CUDARR_TRY(extent, debugger.session.evaluator().get_memory_extent(*address, scope));
    state.next = extent;
  }
  if (!state.next) return fail("Argument required (starting display address).");
  if (backwards) {
    if (state.letter == 'i' || state.letter == 's') return fail("A negative count does not go with i or s.");
    DeviceAddress& start = state.next->location.address;
    start = DeviceAddress(start.value - (state.count * state.unit_size));
  }
  if (state.letter == 'i') return show_instructions(debugger, state);
  if (state.letter != 's') return show_units(debugger, state);
  for (uint64_t i = 0; i < state.count; ++i) CUDARR_CHECK(show_string(debugger, *state.next));
  return {};
}

bool is_examine_format(std::string_view format) {
  return format.find_first_of("0123456789bhwgis") != std::string_view::npos;
}

}  // namespace cudarr
