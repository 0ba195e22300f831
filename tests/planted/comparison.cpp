#include "tests/planted/comparison.h"

#include <algorithm>
#include <set>

#include "analysis/fault/faults.h"
#include "postmortem/conversion/dump_trace.h"
#include "tests/planted/layout.h"
#include "tests/planted/warp_history.h"
#include "tests/support/dump_editor.h"

namespace cudarr::test::planted {
namespace {

namespace fs = std::filesystem;
using core_dump::MetadataRow;
using core_dump::SectionType;

void remove_memory(DumpEditor& editor) {
  for (const SectionType type :
       {SectionType::kGlobalMemory, SectionType::kSharedMemory, SectionType::kLocalMemory, SectionType::kConstantBanks})
    editor.remove_sections(type);
  editor.get_section(SectionType::kMetadata)
      .set_field<uint32_t>(offsetof(MetadataRow, flags), MetadataRow::kSkipGlobal | MetadataRow::kSkipShared |
                                                             MetadataRow::kSkipLocal | MetadataRow::kSkipConstant);
}

void change_input(DumpEditor& editor, DeviceAddress buffers_address) {
  const auto buffers = std::ranges::find_if(editor.sections, [&](const DumpEditor::Section& section) {
    return section.has_type(SectionType::kGlobalMemory) &&
           AddressRange{DeviceAddress(section.header.sh_addr), section.bytes.size()}.contains(buffers_address);
  });
  DumpEditor::Section& section = editor.sections.at(buffers - editor.sections.begin());
  const uint64_t start = buffers_address.value - section.header.sh_addr;
  constexpr size_t kStride = 131;  // Odd, so that each byte of a word is affected somewhere.
  for (size_t offset = 0; offset < sizeof(Buffers::in); offset += kStride)
    section.bytes.at(start + offset) ^= 1U << offset % 8;
}

Trace convert_variant(const fs::path& path, DumpVariant variant, DeviceAddress buffers_address,
                      const DumpOptions& options) {
  if (variant == DumpVariant::kWhole) return value_or_throw(convert_core_dump(path, options));
  DumpEditor editor(*value_or_throw(core_dump::DumpFile::open(path)));
  if (variant == DumpVariant::kMemoryRemoved)
    remove_memory(editor);
  else
    change_input(editor, buffers_address);
  const TemporaryDirectory directory = value_or_throw(TemporaryDirectory::create());
  editor.write(directory.path() / "edited.core");
  return value_or_throw(convert_core_dump(directory.path() / "edited.core", options));
}

// The last recorded result for each of a lane's own registers.
struct RecordedRegisters {
  std::map<Register, const RegisterResult*> results;

  void apply_step(const HistoryStep& step) {
    for (const RegisterResult& result : step.results)
      if (!is_uniform(result.reg)) results[result.reg] = &result;
  }

  size_t count_mismatches(const Registers& stopped, unsigned lane) const {
    return std::ranges::count_if(results, [&](const auto& entry) {
      const RegisterResult& result = *entry.second;
      const auto value = stopped.read(result.reg, lane);
      return value && (result.values.known & ~result.varying).has(lane) && value != result.values.lanes[lane];
    });
  }
};

class DumpComparison {
 public:
  DumpComparison(const Trace& reference, KernelId kernel, const Trace& dump, DeviceAddress buffers_address,
                 Comparison& comparison)
      : name_(reference.kernel(kernel).symbol),
        dump_(dump),
        buffers_address_(buffers_address),
        comparison_(comparison) {
    for (const WarpId id : reference.get_ordered_warps()) {
      const Warp& warp = reference.warp(id);
      if (warp.kernel != kernel || warp.block.x != kFaultingBlock) continue;
      if (!warp.from_entry) throw std::runtime_error(format_text("the recording of {} lacks its start", name_));
      code_ = value_or_throw(reference.get_code(warp.code));
      recorded_.emplace(warp.index, read_warp_history(reference, id, buffers_address));
    }
  }

  void compare_all() {
    ++comparison_.dump_count;
    for (const WarpId id : dump_.get_ordered_warps()) compare_warp(id);
    compare_faults();
  }

 private:
  void compare_warp(WarpId id) {
    const Warp& warp = dump_.warp(id);
    warp_index_ = warp.index;
    if (warp.block.x != kFaultingBlock) throw std::runtime_error(format_text("{} has block {}", name_, warp.block.x));
    if (!std::ranges::equal(value_or_throw(dump_.get_code(warp.code))->instructions, code_->instructions, {},
                            &Instruction::writes, &Instruction::writes))
      throw std::runtime_error(format_text("{} has other code in its dump than in its recording", name_));
    const WarpHistory history = read_warp_history(dump_, id, buffers_address_);
    for (const unsigned lane : warp.lanes()) {
      if (history.step_indices[lane].empty()) continue;
      lane_ = lane;
      ++(warp.from_entry ? comparison_.whole_history_count : comparison_.suffix_count);
      compare_lane(history, warp.from_entry ? nullptr : value_or_throw(dump_.find_stopped_warp(id)));
    }
  }

  std::span<const uint32_t> get_recorded_indices() const { return recorded_.at(warp_index_).step_indices[lane_]; }
  const HistoryStep& get_recorded_step(size_t position) const {
    return recorded_.at(warp_index_).steps[get_recorded_indices()[position]];
  }

  // Returns the position among the lane's recorded steps before which it stopped.
  size_t find_stop_position(const StoppedWarp& stopped) {
    RecordedRegisters registers;
    size_t stop = 0, min_mismatch_count = SIZE_MAX;
    for (size_t position = 0; position < get_recorded_indices().size(); ++position) {
      const HistoryStep& step = get_recorded_step(position);
      if (step.step.instruction == stopped.next[lane_])
        if (const size_t count = registers.count_mismatches(stopped.registers, lane_); count < min_mismatch_count)
          std::tie(stop, min_mismatch_count) = std::pair(position, count);
      registers.apply_step(step);
    }
    if (min_mismatch_count != 0) {
      ++comparison_.unmatched_stop_count;
      add_difference("stop", stop, format_text("{} stopped registers differ", min_mismatch_count));
    }
    return stop;
  }

  void compare_inferred_registers(const WarpHistory& suffix, size_t start) {
    RecordedRegisters registers;
    for (size_t position = 0; position < start; ++position) registers.apply_step(get_recorded_step(position));
    for (const Patch& patch : suffix.inferred_registers)
      if (const auto found = registers.results.find(patch.reg);
          found != registers.results.end() && patch.values.known.has(lane_))
        compare_value("inferred register", start, *found->second, patch.values, comparison_.inferred_registers);
  }

  // Walks forwards from the entry, or backwards from `stopped`.
  void compare_lane(const WarpHistory& history, const StoppedWarp* stopped) {
    const std::vector<uint32_t>& indices = history.step_indices[lane_];
    const size_t end = stopped != nullptr ? find_stop_position(*stopped) : get_recorded_indices().size();
    bool is_same_path = true;
    for (size_t distance = 0; distance < indices.size(); ++distance) {
      const HistoryStep& step = history.steps[indices[stopped != nullptr ? indices.size() - 1 - distance : distance]];
      const size_t position = stopped != nullptr ? end - 1 - distance : distance;
      if (is_same_path && (distance >= end || !is_same_step(step, get_recorded_step(position)))) {
        if (stopped == nullptr && distance > 0 && tests_convergence(history.steps[indices[distance - 1]])) {
          ++comparison_.convergence_count;
          return;
        }
        is_same_path = false;
        ++comparison_.different_path_count;
        add_difference(
            "path", distance < end ? position : 0,
            format_text("step {} of {} from the {} is at {:#x}", distance, indices.size(),
                        stopped != nullptr ? "stop" : "entry", step.step.instruction.value * kInstructionBytes));
      }
      if (step.step.executed.has(lane_)) compare_results(step, is_same_path ? std::optional(position) : std::nullopt);
    }
    if (stopped != nullptr && is_same_path) compare_inferred_registers(history, end - indices.size());
  }

  // Whether a warp is converged depends on its timing.
  bool tests_convergence(const HistoryStep& step) const {
    const Instruction& instruction = (*code_)[step.step.instruction];
    return instruction.flow == Flow::kBranch && (instruction.has_modifier("DIV") || instruction.has_modifier("CONV"));
  }

  // With an unknown guard, a step that writes registers counts as executed, and any other as not executed.
  bool is_same_step(const HistoryStep& step, const HistoryStep& recorded) const {
    const bool is_executed = step.step.executed.has(lane_);
    return step.step.instruction == recorded.step.instruction &&
           (is_executed == recorded.step.executed.has(lane_) ||
            (is_executed ? !step.results.empty() : step.is_guard_unknown));
  }

  void compare_results(const HistoryStep& step, std::optional<size_t> position) {
    constexpr std::array<std::string_view, 4> kLevelNames = {"unknown", "recomputed", "confirmed", "observed"};
    for (size_t index = 0; index < step.results.size(); ++index) {
      const RegisterResult& result = step.results[index];
      const auto level = std::to_underlying(result.evidence.get_level(lane_));
      ValueCounts& counts = comparison_.values.at(level);
      if (position) {
        compare_value(kLevelNames.at(level), *position, get_recorded_step(*position).results[index], result.values,
                      counts);
      } else {
        ++counts.total;
        counts.on_different_path += result.values.known.has(lane_) ? 1 : 0;
      }
    }
  }

  void compare_value(std::string_view kind, size_t position, const RegisterResult& recorded, const LaneValues& values,
                     ValueCounts& counts) {
    ++counts.total;
    if (!values.known.has(lane_)) return;
    const uint32_t expected = recorded.values.lanes[lane_], actual = values.lanes[lane_];
    if (!recorded.values.known.has(lane_)) {
      ++counts.unchecked;
    } else if (actual != expected && recorded.varying.has(lane_)) {
      ++counts.excluded;
    } else if (actual != expected) {
      ++counts.different;
      if (!listed_kinds_.contains(kind))
        add_difference(
            kind, position,
            format_text("{} is {:#x}, and was recorded as {:#x}", to_string(recorded.reg), actual, expected));
    }
  }

  void add_difference(std::string_view kind, size_t position, std::string_view detail) {
    if (!listed_kinds_.insert(kind).second) return;
    const InstructionIndex instruction = get_recorded_step(position).step.instruction;
    const auto planted_step = recorded_.at(warp_index_).first_planted_step;
    const uint32_t index = get_recorded_indices()[position];
    comparison_.differences.push_back(
        format_text("{}: {}: warp {} lane {}, recorded step {}{}, {:#x} `{}`: {}", name_, kind, warp_index_, lane_,
                    index, planted_step && index >= *planted_step ? " (after the fault)" : "",
                    instruction.value * kInstructionBytes, (*code_)[instruction].text, detail));
  }

  void compare_faults() {
    bool has_thread = false;
    for (const Fault& fault : value_or_throw(find_faults(dump_))) {
      if (!fault.thread) continue;
      has_thread = true;
      const auto& addresses = recorded_.at(fault.thread->x / kLanes).planted_addresses;
      const auto planted = addresses.find(fault.thread->x % kLanes);
      if (planted != addresses.end() && (!fault.location || fault.location->address == planted->second)) continue;
      ++comparison_.wrong_fault_count;
      comparison_.differences.push_back(format_text("{}: fault: thread {} has no planted access at {:#x}", name_,
                                                    fault.thread->x,
                                                    fault.location ? fault.location->address.value : 0));
      return;
    }
    if (has_thread)
      ++comparison_.correct_fault_count;
    else
      comparison_.differences.push_back(format_text("{}: no thread is reported", name_));
  }

  std::string name_;
  const Trace& dump_;
  DeviceAddress buffers_address_;
  Comparison& comparison_;
  const Code* code_ = nullptr;
  std::map<uint32_t, WarpHistory> recorded_;  // By the warp's index.
  std::set<std::string_view> listed_kinds_;
  unsigned warp_index_ = 0, lane_ = 0;  // Those being compared.
};

}  // namespace

Comparison compare_dumps(const fs::path& directory, DumpVariant variant, const fs::path& listing_directory,
                         const std::vector<std::string>& kernel_names) {
  Comparison comparison;
  for (const fs::path& path : std::set<fs::path>(fs::directory_iterator(directory), {})) {
    if (path.extension() != ".cdr") continue;
    const Trace reference = value_or_throw(Trace::open(path));
    for (uint32_t index = 0; index < reference.kernels().size(); ++index) {
      const std::string& name = reference.kernels()[index].symbol;
      const fs::path dump_path = directory / (name + ".core.gz");
      if (!fs::exists(dump_path) || (!kernel_names.empty() && !std::ranges::contains(kernel_names, name))) continue;
      const DeviceAddress buffers_address(std::stoull(value_or_throw(read_file(directory / (name + ".address")))));
      const Trace dump = convert_variant(dump_path, variant, buffers_address, {.listing_directory = listing_directory});
      DumpComparison(reference, KernelId(index), dump, buffers_address, comparison).compare_all();
    }
  }
  return comparison;
}

}  // namespace cudarr::test::planted
