#include "cubin/source_locations.h"

#include <dwarf.h>

#include <algorithm>
#include <map>
#include <tuple>

#include "cubin/module.h"

namespace cudarr {
namespace {

using LocationIndex = std::optional<uint32_t>;

// Adds each file and source location to the Code once.
class LocationBuilder {
 public:
  LocationBuilder(Code& code, const DebugEntries* entries) : code_(code), entries_(entries) {}

  void add(const LineSequence& sequence, std::span<Instruction> instructions) {
    files_ = sequence.files;
    std::vector<LocationIndex> row_locations;
    for (const LineRow& row : sequence.rows) {
      const LocationIndex caller = row.caller ? row_locations[*row.caller] : std::nullopt;
      row_locations.push_back(entries_ == nullptr ? intern_location(row.file, row.line, row.inlined, caller)
                                                  : std::nullopt);
    }
    size_t next = 0;
    for (Instruction& instruction : instructions) {
      while (next < sequence.rows.size() && sequence.rows[next].address <= instruction.address) ++next;
      if (next == 0) continue;
      instruction.location = entries_ == nullptr
                                 ? row_locations[next - 1]
                                 : locate_with_debug_entries(instruction.address, sequence.rows[next - 1]);
    }
    if (entries_ != nullptr) fix_inlined_range_starts(instructions);
  }

 private:
  // Where an inlined function begins with another inlined call, its range starts only with that call's, though its
  // first line has begun before. Such instructions get the source location of that call.
  void fix_inlined_range_starts(std::span<Instruction> instructions) {
    for (size_t next = instructions.size() - 1; next > 0; --next) {
      LocationIndex& early = instructions[next - 1].location;
      if (!early) continue;
      const SourceLocation& own = code_.locations[*early];
      LocationIndex outermost;
      LocationIndex at = instructions[next].location;
      for (; at && at != own.caller; at = code_.locations[*at].caller)
        if (code_.locations[*at].file == own.file && code_.locations[*at].line == own.line) outermost = at;
      if (outermost && at == own.caller) early = outermost;
    }
  }

  LocationIndex locate_with_debug_entries(DeviceAddress address, const LineRow& row) {
    LocationIndex caller;
    std::string_view inlined;
    for (const Die& scope : entries_->find_scopes(address)) {
      if (scope.tag() != DW_TAG_inlined_subroutine) continue;
      caller = intern_location(scope.get_number(DW_AT_call_file).value_or(0),
                               scope.get_number(DW_AT_call_line).value_or(0), inlined, caller);
      inlined = scope.get_symbol();
    }
    return intern_location(row.file, row.line, inlined, caller);
  }

  LocationIndex intern_location(uint64_t file_number, uint32_t line, std::string_view inlined, LocationIndex caller) {
    if (file_number - 1 >= files_.size() || line == 0) return std::nullopt;
    if (!caller) inlined = {};
    const uint32_t file = intern_file(files_[file_number - 1]);
    const auto [found, added] = location_indexes_.try_emplace({file, line, caller, inlined}, code_.locations.size());
    if (added) code_.locations.push_back({file, line, std::string(inlined), caller});
    return found->second;
  }

  uint32_t intern_file(const CodeFile& file) {
    const auto [found, added] = paths_.try_emplace(file.path, code_.files.size());
    if (added) code_.files.push_back(file);
    return found->second;
  }

  Code& code_;
  const DebugEntries* entries_;
  std::span<const CodeFile> files_;
  std::map<std::string_view, uint32_t> paths_;
  std::map<std::tuple<uint32_t, uint32_t, LocationIndex, std::string_view>, uint32_t> location_indexes_;
};

}  // namespace

void add_source_locations(Code& code, std::span<const std::span<Instruction>> sections, const LineTables& lines,
                          const DebugEntries* entries) {
  LocationBuilder builder(code, entries);
  for (const auto section : sections)
    for (const LineSequence& sequence :
         lines.find_sequences(section.front().address, section.size() * kInstructionBytes))
      builder.add(sequence, section);
}

std::string add_ptx_locations(Code& code, std::span<const std::span<Instruction>> sections, const LineTables& lines,
                              std::span<const uint8_t> ptx) {
  std::string text(ptx.begin(), ptx.end());
  std::ranges::replace(text, '\0', '\n');
  const CodeFile file{format_text("module-{:08x}.ptx", static_cast<uint32_t>(std::hash<std::string>()(text)))};
  LocationBuilder builder(code, nullptr);
  for (const auto section : text.empty() ? decltype(sections)() : sections) {
    for (LineSequence sequence : lines.find_sequences(section.front().address, section.size() * kInstructionBytes)) {
      if (!sequence.files.empty()) continue;  // Linked from several texts, of which this is only one.
      sequence.files = {&file, 1};
      for (LineRow& row : sequence.rows) row.file = 1;
      builder.add(sequence, section);
    }
  }
  return code.locations.empty() ? "" : text;
}

}  // namespace cudarr
