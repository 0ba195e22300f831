#include "schema/rerun.h"

#include <charconv>

#include "common/format.h"
#include "common/text.h"

namespace cudarr {
namespace {

constexpr std::string_view kRerunPrefix = "--follow (";

bool consume_prefix(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

// Consumes `prefix` and the decimal number after it. Leaves `text` unchanged on failure.
bool consume_number(std::string_view& text, std::string_view prefix, auto& number) {
  std::string_view rest = text;
  if (!consume_prefix(rest, prefix)) return false;
  const auto [end, error] = std::from_chars(rest.data(), rest.data() + rest.size(), number);
  if (error != std::errc()) return false;
  text = rest.substr(end - rest.data());
  return true;
}

std::string format_allocation_key(const AllocationKey& key) {
  if (!key.name.empty()) return key.name;
  if (key.number) return format_text("allocation number {}", *key.number);
  return format_text("allocation {} of {} bytes", key.ordinal, key.size);
}

AllocationKey parse_allocation_key(std::string_view text) {
  std::string_view rest = text;
  if (uint64_t number = 0; consume_number(rest, "allocation number ", number)) return {.number = number};
  if (AllocationKey key; consume_number(rest, "allocation ", key.ordinal) && consume_number(rest, " of ", key.size))
    return key;
  return {.name = std::string(text)};
}

std::optional<WarpRerun> parse_warp_rerun(std::string_view text) {
  WarpRerun rerun;
  if (consume_number(text, "warp ", rerun.warp) && consume_number(text, " of block (", rerun.block.x) &&
      consume_number(text, ",", rerun.block.y) && consume_number(text, ",", rerun.block.z) &&
      consume_number(text, ") in launch ", rerun.launch.value))
    return rerun;
  return std::nullopt;
}

std::optional<MemoryRerun> parse_memory_rerun(std::string_view text) {
  MemoryRerun rerun;
  if (!consume_number(text, "writes at offset ", rerun.offset) || !consume_prefix(text, " of ")) return std::nullopt;
  const size_t key_end = text.rfind(", ");
  if (key_end == std::string_view::npos) return std::nullopt;
  rerun.allocation = parse_allocation_key(text.substr(0, key_end));
  text.remove_prefix(key_end);
  rerun.during_reader = consume_number(text, ", up to the end of launch ", rerun.reader.value);
  if (rerun.during_reader || consume_number(text, ", before launch ", rerun.reader.value)) return rerun;
  return std::nullopt;
}

}  // namespace

std::string format_rerun_selection(const RerunPurpose& purpose) {
  if (const auto* warp = std::get_if<WarpRerun>(&purpose))
    return format_text("{}warp {} of block {} in launch {})", kRerunPrefix, warp->warp, to_string(warp->block),
                       warp->launch.value);
  if (const auto* memory = std::get_if<MemoryRerun>(&purpose))
    return format_text("{}writes at offset {} of {}, {} launch {})", kRerunPrefix, memory->offset,
                       format_allocation_key(memory->allocation), memory->during_reader ? "up to the end of" : "before",
                       memory->reader.value);
  return format_text("{}redacted)", kRerunPrefix);
}

std::optional<RerunPurpose> parse_rerun_selection(std::string_view selection) {
  if (!consume_prefix(selection, kRerunPrefix)) return std::nullopt;
  if (const auto warp = parse_warp_rerun(selection)) return *warp;
  if (const auto memory = parse_memory_rerun(selection)) return *memory;
  return RedactedRerun{};
}

}  // namespace cudarr
