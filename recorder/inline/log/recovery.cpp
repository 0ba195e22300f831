// A warp can stop at any instruction of the copy. Its position shows how much of the current record is written: values
// that are not yet in it are still in their registers, since each is stored before it is overwritten.
#include "recorder/inline/log/recovery.h"

#include <algorithm>
#include <cstring>

namespace cudarr {
namespace {

// The warps of a block start within this many nanoseconds. A graph's replays can share a grid id, but not that.
constexpr uint64_t kBlockStartSpread = 2000;

enum class CodeRegion : uint8_t { kOriginal, kMirror, kPrologue, kSegment, kStub, kRoutine, kProbe, kSnapshot };

struct CodeSite {
  CodeRegion region = CodeRegion::kOriginal;
  Position position;
  const Segment* segment = nullptr;
  const ProbeRange* probe = nullptr;

  // How many of the segment's instructions have run.
  size_t count_issued_steps() const {
    if (region != CodeRegion::kSegment) return segment->atomic_prefix_length;
    return std::ranges::count_if(segment->steps, [&](const PlannedStep& step) { return step.position < position; });
  }
  bool in_record() const {
    return segment != nullptr && (region != CodeRegion::kSegment || position < segment->complete);
  }
  bool has_reserved() const {
    return in_record() &&
           (region == CodeRegion::kSegment ? position >= segment->reserved : position == segment->stub_begin);
  }
  bool has_stored(Position store) const { return region == CodeRegion::kSegment && position > store; }
  bool has_spilled() const {
    return segment != nullptr && segment->spilled &&
           (region != CodeRegion::kSegment || (position >= segment->saved && position < segment->restored));
  }
};

CodeSite classify_site(const TracedCopy& copy, Position position) {
  const std::vector<Segment>& segments = copy.plan.segments;
  if (position < copy.mirror_end) return {CodeRegion::kMirror, position};
  if (const auto probe = std::ranges::upper_bound(copy.probes, position, {}, &ProbeRange::end);
      probe != copy.probes.end() && position >= probe->begin)
    return {.region = CodeRegion::kProbe, .position = position, .probe = &*probe};
  if (position >= copy.snapshot_begin) return {CodeRegion::kSnapshot, position};
  if (position < segments.front().begin) return {CodeRegion::kPrologue, position};
  if (position >= copy.routine_begin) return {CodeRegion::kRoutine, position};
  const bool in_stub = position >= segments.front().stub_begin;
  const auto after = std::ranges::upper_bound(segments, position, {}, in_stub ? &Segment::stub_begin : &Segment::begin);
  return {in_stub ? CodeRegion::kStub : CodeRegion::kSegment, position, &*(after - 1)};
}

CodeSite classify_site(const TracedCopy& copy, DeviceAddress pc) {
  return copy.contains(pc) ? classify_site(copy, Position((pc - copy.address) / kInstructionBytes)) : CodeSite();
}

bool belongs_to_block(const PageHeader& header, const TracedCopy& copy, const WarpState& state) {
  return header.copy / 2 == copy.number && header.grid == static_cast<uint32_t>(state.grid) &&
         Dim3{header.block_x, header.block_y, header.block_z} == state.block;
}

Result<PageHeader> read_header(const DebuggerApi& api, DeviceAddress ring) {
  return read_global(api, ring, sizeof(PageHeader)).transform(read_page_header);
}

class WarpRecovery {
 public:
  WarpRecovery(const RecoverySources& sources, StoppedBlock& block, BlockWarp& warp)
      : sources_(sources),
        copy_(sources.copy),
        plan_(sources.copy.plan),
        code_(block.kernel->code()),
        block_(block),
        history_(warp.history),
        live_(*warp.live),
        state_(live_.state),
        registers_(live_.stopped.registers) {}

  Result<> run() {
    const unsigned leader = state_.get_leader_lane();
    const DeviceAddress pc = state_.pc[leader];
    if (!state_.in_driver.has(leader)) site_ = classify_site(copy_, pc);
    if (site_.region == CodeRegion::kPrologue ||
        (site_.region == CodeRegion::kOriginal && pc == block_.kernel->entry())) {
      history_.warp.from_entry = true;
      live_.stopped.next.fill(code_.entry);
      registers_ = {};
      return {};
    }
    CUDARR_TRY(cursor_state, find_cursor_state());
    const CodeSite caller =
        cursor_state ? classify_site(copy_, copy_.address + cursor_state->return_offset) : CodeSite();
    if (site_.region == CodeRegion::kRoutine) site_.segment = caller.segment;
    if (site_.region == CodeRegion::kSnapshot) site_.probe = caller.probe;
    if (site_.probe != nullptr && site_.probe->violation) {
      const LaneMask lanes =
          LaneMask{as_word(site_.probe->violation_predicate, registers_[site_.probe->violation_predicate])} &
          state_.active;
      live_.stopped.exception = {.kind = *site_.probe->violation, .instruction = site_.probe->next, .lanes = lanes};
    }

    const bool has_cursor = !registers_[plan_.cursor].known.empty();
    invalidate_registers_in_use();
    CUDARR_TRY(found, cursor_state ? read_log(cursor_state->cursor - (site_.has_reserved() ? site_.segment->size : 0))
                                   : false);
    if (!found && site_.region == CodeRegion::kOriginal) return {};  // It was not traced.
    if (!found)
      block_.problems.emplace_back(has_cursor ? "another warp took over its ring, as can happen after a preemption"
                                              : "the driver did not give its uniform registers");
    find_next_instructions();
    invalidate_clobbered_registers();
    return {};
  }

  std::optional<uint32_t> launch_word;  // If it logged to the pool.

 private:
  struct CursorState {
    DeviceAddress cursor;
    uint32_t return_offset = 0;  // If the warp is in a routine.
  };

  bool is_own_page(const PageHeader& header) const {
    return belongs_to_block(header, copy_, state_) &&
           get_header_warp_index(header, block_.grid.block_size) == history_.warp.index;
  }

  // Returns nullopt if the warp saved its cursor in a ring that another warp has since overwritten.
  Result<std::optional<CursorState>> find_cursor_state() const {
    const auto contains_position = [&](const auto& interval) {
      return site_.position >= interval.first && site_.position < interval.second;
    };
    if (std::ranges::none_of(copy_.saved_cursor_ranges, contains_position))
      return CursorState{DeviceAddress(registers_.read_pair(plan_.cursor, 0).value_or(0) & ~uint64_t{1}),
                         registers_[plan_.routine[0]].lanes[state_.get_leader_lane()]};

    // An earlier replay of a graph can have left a page with the same header, but it exited further on.
    const auto in_pool = sources_.pool.find_page([&](const PageHeader& header) {
      return header.saved_cursor != 0 && header.final_cursor == 0 &&
             (header.exit == 0 || header.exit > header.saved_cursor) && is_own_page(header);
    });
    const DeviceAddress page = in_pool.value_or(sources_.memory.get_ring_address(state_.slot.sm, state_.slot.warp));
    CUDARR_TRY(header, in_pool ? read_page_header(sources_.pool.get_page(page)) : read_header(sources_.api, page));
    if (!is_own_page(header)) return std::nullopt;
    return CursorState{page + sources_.memory.to_page_offset(header.saved_cursor), header.return_offset};
  }

  void invalidate_register(Register reg) { registers_.set(reg, get_affected_lanes(reg, state_.active), {}); }

  // In the active lanes these registers may hold the recorder's values, even if they are live. The program's values are
  // spilled to local memory, which the debugger API cannot read.
  void invalidate_registers_in_use() {
    RegisterSet in_use;
    const bool in_routine = site_.region == CodeRegion::kRoutine || site_.region == CodeRegion::kSnapshot;
    if (site_.has_spilled()) in_use.add(site_.segment->temporary);
    if (site_.probe != nullptr) in_use.add(site_.probe->in_use);
    const bool calls_routine = site_.region == CodeRegion::kStub && site_.position > site_.segment->stub_call;
    if (calls_routine || in_routine || (site_.probe != nullptr && !site_.probe->violation)) in_use.add(plan_.routine);
    const bool saves_predicates = in_routine || (site_.in_record() && !site_.segment->predicate &&
                                                 !site_.has_stored(site_.segment->lanes_stored));
    for (const Register reg : read_registers_)
      if (in_use.has(reg) || (saves_predicates && reg.kind == RegisterKind::kPredicate)) invalidate_register(reg);
  }

  // Takes the history that was drained from the pool, and returns whether it is complete.
  bool take_streamed_history() {
    auto log = sources_.streamed.take_log(copy_.number, state_.grid, state_.block, history_.warp.index, std::nullopt);
    if (log) launch_word = log->launch_word;
    if (!log || !log->history) return false;
    history_ = std::move(*log->history);
    return !log->is_truncated;
  }

  Result<bool> read_log(DeviceAddress cursor) {
    const uint32_t page_size = sources_.memory.page_size, offset = cursor.value % page_size;
    if (site_.region == CodeRegion::kRoutine) {
      if (take_streamed_history()) add_unfinished_record({}, 0);
      return true;
    }
    if (sources_.pool.contains(cursor)) {
      const std::span<const uint8_t> page = sources_.pool.get_page(cursor);
      const uint32_t complete_offset = offset - get_unfinished_record_size(page, offset);
      CUDARR_CHECK(sources_.pool.read_up_to(cursor - (offset - complete_offset), sources_.streamed.make_reader()));
      const PageHeader header = read_page_header(page);
      const bool drained =
          header.launch == 0 || (header.exit != 0 && sources_.memory.to_page_offset(header.exit) == offset);
      // An unselected warp has only this page.
      if (!take_streamed_history())
        add_ring(page, offset);
      else if (complete_offset != offset && !drained)
        add_all_but_last_step({site_.segment, page.subspan(complete_offset, offset - complete_offset)});
      else
        add_unfinished_record(page, offset);
      return true;
    }

    if (cursor < sources_.memory.rings || cursor - sources_.memory.rings >= uint64_t{sources_.rings} * page_size)
      return false;
    CUDARR_TRY(page, read_global(sources_.api, cursor - offset, page_size));
    const PageHeader header = read_page_header(page);
    if (!is_own_page(header)) return false;
    if ((header.copy & 1) != 0) history_.warp.started = header.started;
    add_ring(page, offset, (header.copy & 1) == 0 && take_streamed_history() && header.full == 0);
    return true;
  }

  // A record is complete before the instruction that ends its segment has run.
  bool is_last_step_pending(const Record& record) const {
    return site_.segment == record.segment && !site_.in_record() &&
           site_.count_issued_steps() < record.segment->steps.size() && record.lanes() == state_.active;
  }

  uint32_t get_unfinished_record_size(std::span<const uint8_t> page, uint32_t offset) const {
    const auto last = find_record_ending_at(copy_, page, offset);
    return last && is_last_step_pending(*last) ? last->segment->size : 0;
  }

  void add_all_but_last_step(const Record& record) {
    add_record(history_, plan_, record, record.segment->steps.size() - 1);
  }

  void add_ring(std::span<const uint8_t> page, uint32_t offset, bool continues = false) {
    const RingContents ring = read_ring(code_, copy_, page, offset, site_.in_record() ? site_.segment->size : 0);
    if (ring.damaged)
      block_.problems.emplace_back("another warp wrote into its ring, as can happen after a preemption");
    if (!continues || ring.damaged) history_.add_gap();
    if (history_.get_step_count() == 0) history_.warp.from_entry = ring.from_entry;
    for (const Record& record : ring.records) {
      if (&record == &ring.records.back() && is_last_step_pending(record))
        add_all_but_last_step(record);
      else
        add_record(history_, plan_, record);
    }
    add_unfinished_record(page, offset);
  }

  void add_unfinished_record(std::span<const uint8_t> page, uint32_t offset) {
    if (!site_.in_record()) return;
    const Segment& segment = *site_.segment;
    Bytes bytes(segment.size);
    if (site_.has_stored(segment.lanes_stored) && offset + segment.size <= page.size())
      std::ranges::copy(page.subspan(offset, segment.size), bytes.begin());
    const auto put = [&](int32_t at, const auto& value) { std::memcpy(&*(bytes.end() + at), &value, sizeof value); };
    put(kLanesOffset, state_.active.bits);
    size_t found = 0;  // The record ends at the first unavailable value.
    for (; found < segment.slots.size(); ++found) {
      const Slot& slot = segment.slots[found];
      if (slot.computed || site_.has_stored(slot.stored)) continue;
      const LaneValues& values = registers_[slot.reg];
      if (plan_.is_cursor(slot.reg) || !values.known.has(state_.get_leader_lane())) break;
      if (slot.reg.kind == RegisterKind::kGeneral)
        put(slot.offset, values.lanes);
      else
        put(slot.offset, as_word(slot.reg, values));
    }
    size_t count = site_.count_issued_steps();
    for (; count > 0; --count, ++rolled_back_step_count_) {
      const PlannedStep& step = segment.steps[count - 1];
      const auto& writes = code_[segment.first + count - 1].writes;
      if (step.first_write + (step.logged ? writes.size() : 0) <= found) break;
      for (const Register reg : writes) invalidate_register(reg);
    }
    if (count > 0 || found == segment.slots.size()) add_record(history_, plan_, {&segment, bytes}, count);
  }

  void find_next_instructions() {
    for (const unsigned lane : state_.valid & ~state_.in_driver) {
      const CodeSite site = state_.active.has(lane) ? site_ : classify_site(copy_, state_.pc[lane]);
      auto& next = live_.stopped.next[lane];
      if (site.region == CodeRegion::kMirror) {
        const uint64_t offset = state_.pc[lane] - copy_.address;
        const auto range = std::ranges::upper_bound(copy_.mirrored, offset, {}, &MirroredRange::offset) - 1;
        next = code_.find(range->start + (offset - range->offset));
      }
      if (site.probe != nullptr) next = site.probe->next;
      if (site.segment == nullptr) continue;
      // Inactive lanes have the instruction at which they wait among their steps.
      const bool waits = !state_.active.has(lane) && !site.in_record();
      const size_t done = waits ? site.segment->steps.size()
                                : site.count_issued_steps() - (state_.active.has(lane) ? rolled_back_step_count_ : 0);
      const InstructionIndex index = site.segment->first + done;
      if (index.value < code_.instructions.size()) next = index;
    }
  }

  void invalidate_clobbered_registers() {
    StoppedWarp& stopped = live_.stopped;
    live_.is_live = [&plan = plan_, next = stopped.next, active = state_.active](Register reg, unsigned lane) {
      return next[lane] && plan.live[next[lane]->value].has(reg) && (!is_uniform(reg) || active.has(lane));
    };
    if (const auto next = stopped.next[state_.get_leader_lane()]; next && may_call_outside(code_[*next]))
      for (const Register reg : {kReturnAddress, kReturnAddress + 1}) invalidate_register(reg);

    for (const Register reg : read_registers_) {
      if (!plan_.clobbered.has(reg) && (!site_.has_spilled() || reg != site_.segment->temporary)) continue;
      for (const unsigned lane : state_.valid)
        if (!live_.is_live(reg, lane)) registers_.set(reg, LaneMask::only(lane), {});
      stopped.clobbered.push_back(reg);
    }
    for (const Register reg : {plan_.cursor, plan_.cursor + 1}) {
      invalidate_register(reg);
      stopped.clobbered.push_back(reg);
    }
  }

  const RecoverySources& sources_;
  const TracedCopy& copy_;
  const Plan& plan_;
  const Code& code_;
  StoppedBlock& block_;
  WarpHistory& history_;
  LiveWarp& live_;
  const WarpState& state_;
  Registers& registers_;
  const std::vector<Register> read_registers_ = registers_.get_known_registers();
  CodeSite site_;
  size_t rolled_back_step_count_ = 0;  // Steps that have run but lack a value. The warp is shown as it was before them.
};

// A warp that has exited leaves its ring as it was, until another warp starts in its slot.
Result<> recover_exited(const RecoverySources& sources, StoppedBlock& block, std::optional<uint32_t> launch_word) {
  const WarpState state = block.warps.front().live->state;
  Warp warp = block.warps.front().history.warp;
  const uint64_t started = warp.started.value_or(0);
  const auto is_missing = [&](uint32_t index) {
    return std::ranges::none_of(block.warps, [&](const BlockWarp& other) { return other.history.warp.index == index; });
  };
  for (uint32_t index = 0; launch_word && index < count_block_warps(warp.block_size); ++index) {
    auto log = is_missing(index)
                   ? sources.streamed.take_log(sources.copy.number, state.grid, state.block, index, launch_word)
                   : std::nullopt;
    if (log && log->history && !log->is_truncated && log->running.empty())
      block.warps.push_back({std::move(*log->history)});
  }

  const uint32_t page_size = sources.memory.page_size;
  for (uint32_t slot = 0; slot < sm90::kWarpSlotCount && block.warps.size() < count_block_warps(warp.block_size);
       ++slot) {
    const DeviceAddress ring = sources.memory.get_ring_address(state.slot.sm, slot);
    CUDARR_TRY(header, read_header(sources.api, ring));
    warp.index = get_header_warp_index(header, warp.block_size);
    if (!belongs_to_block(header, sources.copy, state) || header.exit == 0 || !is_missing(warp.index) ||
        ((header.copy & 1) != 0 && header.started + kBlockStartSpread < started))
      continue;
    CUDARR_TRY(page, read_global(sources.api, ring, page_size));
    const RingContents contents =
        read_ring(block.kernel->code(), sources.copy, page, sources.memory.to_page_offset(header.exit), 0);
    if (contents.damaged) continue;
    warp.from_entry = contents.from_entry;
    warp.started = (header.copy & 1) != 0 ? std::optional(header.started) : std::nullopt;
    WarpHistory history(*block.kernel, warp);
    for (const Record& record : contents.records) add_record(history, sources.copy.plan, record);
    block.warps.push_back({std::move(history)});
  }
  return {};
}

}  // namespace

std::optional<InstructionIndex> find_original_instruction(const TracedCopy& copy, DeviceAddress pc) {
  const CodeSite site = classify_site(copy, pc);
  if (site.region != CodeRegion::kSegment) return std::nullopt;
  const auto step = std::ranges::find(site.segment->steps, site.position, &PlannedStep::position);
  if (step == site.segment->steps.end()) return std::nullopt;
  return site.segment->first + (step - site.segment->steps.begin());
}

Result<> recover_block(const RecoverySources& sources, StoppedBlock& block) {
  std::optional<uint32_t> launch_word;
  for (BlockWarp& warp : block.warps) {
    WarpRecovery recovery(sources, block, warp);
    CUDARR_CHECK(recovery.run());
    if (recovery.launch_word) launch_word = recovery.launch_word;
  }
  return recover_exited(sources, block, launch_word);
}

}  // namespace cudarr
