// Replays a window of one warp, and collects all that the page can show at each of its steps.
#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>

#include "analysis/host/reruns.h"
#include "replayer/source_location.h"
#include "report/lines.h"
#include "report/page/page_data.h"

namespace cudarr::page {
namespace {

using Json = nlohmann::json;

constexpr uint32_t kContextInstructionCount = 12;
constexpr size_t kMaxValueText = 240, kMaxFrames = 12;
// The variables of all 32 lanes are evaluated at the start of this many lines, the latest of the window.
constexpr size_t kLinesForAllLanes = 24;

// Stores each distinct item once.
template <class T>
class InternTable {
 public:
  size_t intern(T item) {
    const auto [found, added] = ids_.try_emplace(item, items_.size());
    if (added) items_.push_back(std::move(item));
    return found->second;
  }
  const std::vector<T>& items() const { return items_; }

 private:
  std::map<T, size_t> ids_;
  std::vector<T> items_;
};

// A number for each lane, in hexadecimal and empty where unknown; just one if all are the same.
std::string format_lane_row(LaneMask known, const auto& numbers) {
  const bool same = known == LaneMask::all() && std::ranges::count(numbers, numbers[0]) == kLanes;
  std::string text;
  for (unsigned lane = 0; lane < (same || known.empty() ? 1 : kLanes); ++lane) {
    if (lane > 0) text += ',';
    std::array<char, 16> digits{};
    if (known.has(lane)) text.append(digits.data(), std::to_chars(digits.begin(), digits.end(), numbers[lane], 16).ptr);
  }
  return text;
}

class HistoryWriter {
 public:
  HistoryWriter(const Window& window, Cursor cursor, Evaluator& evaluator, Sources& sources)
      : window_(window), cursor_(std::move(cursor)), code_(cursor_.code()), evaluator_(evaluator), sources_(sources) {}

  Result<Json> write() && {
    for (const Fault& fault : window_.faults) {
      if (fault.position != StepPosition{window_.warp, window_.last}) continue;
      if (fault.lane) faulted_ |= LaneMask::only(*fault.lane);
      if (fault.lane && fault.location) {
        lanes_with_address_ |= LaneMask::only(*fault.lane);
        locations_[*fault.lane] = fault.location->address.value;
      }
      if (fault.lane.value_or(window_.lane) == window_.lane) faulting_instruction_ = fault.instruction;
    }
    CUDARR_CHECK(scan_window());
    CUDARR_CHECK(for_each_step([&] { return add_step(); }));
    const Warp& warp = cursor_.warp();
    std::vector<std::string> threads;
    for (const unsigned lane : warp.lanes()) threads.push_back(to_string(warp.get_thread_coordinates(lane)));
    return Json{{"title", format_title()},
                {"first", window_.first.value},
                {"recorded", cursor_.trace().step_count(window_.warp)},
                {"fromEntry", warp.from_entry},
                {"lane", window_.lane},
                {"faulted", faulted_.bits},
                {"endsAtFault", !window_.faults.empty()},
                {"hasVariables", !code_.debug_image.empty()},
                {"threads", std::move(threads)},
                {"code", make_code_json()},
                {"registers", make_registers_json()},
                {"steps", std::move(steps_)},
                {"rows", rows_.items()},
                {"lists", lists_.items()},
                {"texts", texts_.items()}};
  }

 private:
  Result<> for_each_step(const auto& visit) {
    CUDARR_CHECK(cursor_.seek(window_.first));
    for (;;) {
      CUDARR_CHECK(visit());
      if (cursor_.position().step == window_.last) return {};
      CUDARR_CHECK(cursor_.advance());
    }
  }

  std::string format_title() const {
    const Warp& warp = cursor_.warp();
    return escape_unprintable(
        format_text("Warp {} of block {} in {}{}{}", warp.index, to_string(warp.block),
                    get_short_name(cursor_.trace().kernel(warp.kernel).symbol),
                    warp.launch ? format_text(", launch {}", warp.launch->value) : "",
                    is_rerun(cursor_.trace(), warp.run) ? " of a rerun, whose addresses differ" : ""));
  }

  // Finds the registers worth showing, and the steps at which lines begin.
  Result<> scan_window() {
    std::vector<WarpStep> starts;
    SourceLine line;
    CUDARR_CHECK(for_each_step([&]() -> Result<> {
      if (cursor_.at_end()) return {};
      const Instruction& instruction = cursor_.instruction();
      for (const Register reg : instruction.writes) changes_[reg];
      for (const Register reg : instruction.reads) changes_[reg];
      if (instruction.guard) changes_[instruction.guard->predicate];
      if (!std::exchange(line, get_user_line(code_, cursor_.step().instruction)).is_same_line(line))
        starts.push_back(cursor_.position().step);
      return {};
    }));
    // A stopped GPU gives every register, and most of the uniform ones mean nothing to this code.
    for (const Instruction& instruction : code_.instructions)
      for (const Register reg : instruction.writes)
        if (!cursor_.registers()[reg].known.empty()) changes_[reg];
    starts.push_back(window_.last);
    all_lane_steps_.insert(starts.end() - std::min(starts.size(), kLinesForAllLanes), starts.end());
    return {};
  }

  Result<> add_step() {
    Json step = Json::object();
    std::optional<InstructionIndex> instruction = faulting_instruction_;
    if (cursor_.at_end()) {
      CUDARR_TRY(stopped, cursor_.trace().find_stopped_warp(window_.warp));
      step["active"] = step["executed"] = stopped != nullptr ? stopped->active.bits : 0;
      if (!lanes_with_address_.empty())
        step["addresses"] = rows_.intern(format_lane_row(lanes_with_address_, locations_));
    } else {
      CUDARR_TRY(number, cursor_.trace().get_step_number(cursor_.position()));
      instruction = cursor_.step().instruction;
      step = {
          {"number", number.value}, {"active", cursor_.step().active.bits}, {"executed", cursor_.step().executed.bits}};
      if (!cursor_.instruction().accesses.empty())
        step["addresses"] = intern_addresses(cursor_.instruction().accesses.front());
    }
    if (instruction) step["instruction"] = *executed_.insert(instruction->value).first;
    record_register_changes();
    add_variables(step);
    steps_.push_back(std::move(step));
    return {};
  }

  size_t intern_addresses(const Access& access) {
    const LaneAddresses found = compute_lane_addresses(access, cursor_.registers());
    return rows_.intern(
        format_lane_row(access.size == 0 ? LaneMask() : found.known & cursor_.step().executed, found.lanes));
  }

  void record_register_changes() {
    for (auto& [reg, changes] : changes_) {
      const LaneValues& now = cursor_.registers()[reg];
      if (!changes.rows.empty() && now == changes.last) continue;
      changes.last = now;
      changes.rows.emplace_back(steps_.size(), rows_.intern(format_lane_row(now.known, now.lanes)));
    }
  }

  size_t intern_text(std::string_view text) {
    std::string shown = truncate_text(escape_unprintable(text), kMaxValueText);
    if (text.ends_with(kAssumedSuffix) && !shown.ends_with(kAssumedSuffix)) shown += kAssumedSuffix;
    return texts_.intern(std::move(shown));
  }

  // Names and values in turn, as `info args` and `info locals` give them.
  size_t intern_variables(unsigned lane) {
    const Scope scope{cursor_, lane};
    std::vector<size_t> list;
    for (const auto& found : {evaluator_.get_arguments(scope), evaluator_.get_locals(scope)}) {
      if (!found) continue;  // A lane that has exited has none.
      for (const auto& [name, value] : *found)
        list.insert(list.end(),
                    {intern_text(name),
                     intern_text(evaluator_.format(value, scope, {.pointer_type = false, .show_reasons = false}))});
    }
    return lists_.intern(std::move(list));
  }

  size_t intern_stack(unsigned lane) {
    const Backtrace found = compute_backtrace(cursor_, lane).value_or(Backtrace{});
    std::vector<size_t> list;
    std::span<const Frame> frames = found.frames;
    while (!frames.empty() && list.size() < 2 * kMaxFrames) {
      const Frame& frame = frames.front();
      const auto same = [&](const Frame& other) {
        return other.instruction == frame.instruction && other.inline_depth == frame.inline_depth;
      };
      const size_t repeat_count = std::ranges::find_if_not(frames, same) - frames.begin();
      std::string location = frame.file.empty() ? "" : format_text("{}:{}", get_base_name(frame.file), frame.line);
      if (repeat_count > 1) location += format_text(" ({} times)", repeat_count);
      list.insert(list.end(),
                  {intern_text(frame.function.empty() ? "an inlined function" : get_short_name(frame.function)),
                   intern_text(location)});
      frames = frames.subspan(repeat_count);
    }
    if (!frames.empty()) list.insert(list.end(), {intern_text(format_text("{} more", frames.size())), intern_text("")});
    return lists_.intern(std::move(list));
  }

  void add_variables(Json& step) {
    step["variables"] = intern_variables(window_.lane);
    step["stack"] = intern_stack(window_.lane);
    if (code_.debug_image.empty() || !all_lane_steps_.contains(cursor_.position().step)) return;
    for (const unsigned lane : cursor_.warp().lanes()) step["laneVariables"].push_back(intern_variables(lane));
  }

  Json make_registers_json() const {
    Json list = Json::array();
    for (const auto& [reg, changes] : changes_) list.push_back({{"name", to_string(reg)}, {"changes", changes.rows}});
    return list;
  }

  uint64_t get_function_offset(InstructionIndex index) const {
    return code_[index].address - code_[code_.functions[code_[index].function].first].address;
  }

  Json make_instruction_json(InstructionIndex index) {
    const Instruction& shown = code_[index];
    const auto names = [](const std::vector<Register>& registers) {
      std::vector<std::string> list(registers.size());
      std::ranges::transform(registers, list.begin(), [](Register reg) { return to_string(reg); });
      return list;
    };
    const SourceLine line = get_user_line(code_, index);
    Json object = {{"offset", get_function_offset(index)},
                   {"text", truncate_text(escape_unprintable(shown.text), kMaxValueText)},
                   {"source", sources_.add_reference(line.file, line.line)}};
    if (executed_.contains(index.value))
      object.update({{"reads", names(shown.reads)}, {"writes", names(shown.writes)}});
    if (shown.targets.size() == 1 && code_[shown.targets[0]].function == shown.function)
      object["target"] = get_function_offset(shown.targets[0]);
    if (!shown.accesses.empty())
      object["access"] = format_text("{} {}", to_string(shown.accesses[0].space), to_string(shown.accesses[0].kind));
    return object;
  }

  Json make_code_json() {
    Json listed = Json::object();
    uint64_t next = 0;
    for (const uint64_t index : executed_) {
      const uint64_t end = std::min<uint64_t>(index + kContextInstructionCount + 1, code_.instructions.size());
      for (next = std::max(next, index - std::min<uint64_t>(index, kContextInstructionCount)); next < end; ++next)
        listed[std::to_string(next)] = make_instruction_json(InstructionIndex(next));
    }
    return listed;
  }

  struct RegisterChanges {
    LaneValues last;
    std::vector<std::pair<size_t, size_t>> rows;  // From that step of the window on, that row.
  };

  const Window& window_;
  Cursor cursor_;
  const Code& code_;
  Evaluator& evaluator_;
  Sources& sources_;
  LaneMask faulted_, lanes_with_address_;
  std::array<uint64_t, kLanes> locations_{};  // Of the faults of the lanes in lanes_with_address_.
  std::optional<InstructionIndex> faulting_instruction_;
  std::set<WarpStep> all_lane_steps_;
  std::set<uint32_t> executed_;
  std::map<Register, RegisterChanges> changes_;
  Json steps_ = Json::array();
  InternTable<std::string> rows_, texts_;
  InternTable<std::vector<size_t>> lists_;
};

}  // namespace

Result<Json> make_history_json(const Trace& trace, const Window& window, Evaluator& evaluator, Sources& sources) {
  CUDARR_TRY(cursor, Cursor::open(trace, {window.warp, window.first}));
  return HistoryWriter(window, std::move(cursor), evaluator, sources).write();
}

}  // namespace cudarr::page
