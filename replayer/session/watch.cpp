#include "replayer/session/watch.h"

#include "replayer/session/inline_levels.h"

namespace cudarr {
namespace {

constexpr uint64_t kFirstWindow = 256;  // Steps that a backward search evaluates first. Each further window doubles.

bool ranges_overlap(DeviceAddress a, uint64_t a_size, DeviceAddress b, uint64_t b_size) {
  return a <= b ? b - a < a_size : a - b < b_size;
}

bool is_partly_known(const Value& value) { return std::ranges::find(value.known, true) != value.known.end(); }

bool have_common_register(const std::vector<Register>& a, const std::vector<Register>& b) {
  return std::ranges::find_first_of(a, b) != a.end();
}

bool matches_watch_kind(WatchKind watched, AccessKind access) {
  return watched == WatchKind::kAccess ||
         access != (watched == WatchKind::kWrite ? AccessKind::kRead : AccessKind::kWrite);
}

struct WatchedAccess {
  AccessKind kind;
  LaneAccess access;
};

std::optional<WatchedAccess> find_watched_access(const Cursor& cursor, unsigned lane, WatchKind kind,
                                                 const MemoryExtent& extent) {
  for (const Access& access : cursor.instruction().accesses) {
    if (!matches_watch_kind(kind, access.kind) || (access.space == Space::kConstant && access.bank != extent.bank))
      continue;
    const auto found_access = cursor.get_lane_access(access, lane);
    if (found_access && found_access->location.space == extent.location.space &&
        ranges_overlap(found_access->location.address, found_access->size, extent.location.address, extent.size))
      return WatchedAccess{access.kind, *found_access};
  }
  return std::nullopt;
}

// What a step itself loaded or stored is certain, even where a race leaves memory unknown.
void overlay_access_bytes(Value& value, const LaneAccess& access, const std::optional<std::array<uint8_t, 16>>& bytes) {
  if (!bytes || !value.memory || value.bytes.size() != value.memory->size || value.known.size() != value.bytes.size())
    return;
  size_t overlaid_count = 0;
  for (size_t i = 0; i < std::min<size_t>(access.size, bytes->size()); ++i) {
    const uint64_t offset = (access.location.address + i) - value.memory->location.address;
    if (offset >= value.bytes.size()) continue;
    value.bytes[offset] = (*bytes)[i];
    value.known[offset] = true;
    ++overlaid_count;
  }
  if (overlaid_count == value.bytes.size()) value.assumed = false;
  if (std::ranges::find(value.known, false) == value.known.end()) value.absence = Absence::kNone;
}

bool is_nearer(const WatchHit& a, const WatchHit& b, Direction direction) {
  return direction == Direction::kForward ? a.number < b.number : a.number > b.number;
}

NumberRange clip_to_hit(NumberRange numbers, const WatchHit& hit, Direction direction) {
  return direction == Direction::kForward ? NumberRange{numbers.begin, hit.number + 1}
                                          : NumberRange{hit.number, numbers.end};
}

}  // namespace

struct Watch::Sample {
  Value value;
  ValueDependencies reads;
  std::vector<std::optional<uint32_t>> inputs;  // The contents of reads.registers.

  void capture_inputs(const Registers& registers, unsigned lane) {
    for (const Register reg : reads.registers) inputs.push_back(registers.read(reg, lane));
  }

  bool is_still_valid(const Registers& registers, unsigned lane) const {
    return !reads.follows_code && reads.memory.empty() &&
           std::ranges::equal(reads.registers, inputs, {}, [&](Register reg) { return registers.read(reg, lane); });
  }
};

Result<Watch> Watch::create(const Timeline& timeline, Evaluator& evaluator, const Expression& expression,
                            const Scope& scope, const Frame& frame, WatchKind kind, bool by_location) {
  Watch watch(timeline, evaluator, expression);
  CUDARR_TRY(value, evaluator.evaluate(expression, scope, &watch.reads_));
  if (by_location && !value.memory && value.registers.empty())
    return fail("\"{}\" lies nowhere at this step: neither in memory nor in a register.", expression.text());
  if (!value.memory && watch.reads_.registers.empty() && watch.reads_.memory.empty() && !watch.reads_.follows_code)
    return fail("Cannot watch constant value `{}'.", expression.text());
  if (by_location) watch.reads_ = {value.registers};
  watch.kind_ = kind;
  watch.by_location_ = by_location;
  watch.owner_ = {scope.cursor.position(), scope.lane};
  watch.value_ = std::move(value);
  watch.lifetime_ = timeline.get_step_range(watch.owner_.step_position.warp);
  const auto is_on_stack = [](const MemoryExtent& extent) { return extent.location.space == Space::kLocal; };
  const bool refers_to_local = watch.reads_.follows_code || std::ranges::any_of(watch.reads_.memory, is_on_stack);
  if (refers_to_local && !expression.text().contains("$pc")) CUDARR_CHECK(watch.bind_to_call(frame));
  return watch;
}

Result<> Watch::bind_to_call(const Frame& frame) {
  CUDARR_TRY(code, timeline_->get_code(owner_.step_position.warp));
  const Instruction& instruction = (*code)[frame.instruction];
  call_ = Call{instruction.function, instruction.location, frame.inline_depth};
  if (instruction.function == (*code)[code->entry].function) return {};

  const int depth = -static_cast<int>(frame.call_depth);
  StepRange lifetime{owner_.step_position.step, owner_.step_position.step};
  for (const Direction direction : {Direction::kBackward, Direction::kForward}) {
    WarpStep& bound = direction == Direction::kForward ? lifetime.end : lifetime.begin;
    CUDARR_TRY(walk, timeline_->walk(owner_, direction, [&](const ThreadStep& visit) {
      if (visit.depth == depth) bound = visit.step;
      return visit.depth < depth;
    }));
    if (direction == Direction::kForward && !walk.stopped) lifetime.end = lifetime_.end;
  }
  lifetime_ = lifetime;
  return {};
}

// The thread's call depth at `step`, relative to the watched call.
Result<int> Watch::get_call_depth(WarpStep step) const {
  CUDARR_TRY(code, timeline_->get_code(owner_.step_position.warp));
  if (!call_ || step <= lifetime_.begin || call_->function == (*code)[code->entry].function) return 0;
  CUDARR_TRY(walk, timeline_->walk(owner_.with_step(lifetime_.begin), Direction::kForward,
                                   [&](const ThreadStep& visit) { return visit.step >= step; }));
  return walk.last ? walk.last->depth : 0;
}

bool Watch::is_in_frame(const Code& code, InstructionIndex instruction, int depth) const {
  if (!call_) return true;
  const Instruction& at = code[instruction];
  const bool in_kernel = call_->function == code[code.entry].function;
  return at.function == call_->function && (in_kernel || depth == 0) &&
         get_inline_level(code, at.location) == call_->level &&
         get_common_level(code, at.location, call_->source_location) == call_->level;
}

Result<Value> Watch::evaluate(const Cursor& cursor, ValueDependencies* reads) const {
  const Scope scope{cursor, owner_.lane};
  return by_location_ ? evaluator_->reload(value_, scope, reads) : evaluator_->evaluate(expression_, scope, reads);
}

// The expression's value when its thread has reached step `number`; nullopt if it is not in scope then.
Result<std::optional<Value>> Watch::evaluate_at(StepIndex number) const {
  const WarpId warp = owner_.step_position.warp;
  CUDARR_TRY(before, timeline_->get_step_range(warp, {StepIndex(0), number}));
  if (before.end < lifetime_.begin || before.end > lifetime_.end) return std::nullopt;
  CUDARR_TRY(cursor, Cursor::open(timeline_->trace(), {warp, before.end}));
  CUDARR_TRY(instruction, cursor.find_next_instruction(owner_.lane));
  CUDARR_TRY(depth, get_call_depth(before.end));
  if (!instruction || !is_in_frame(cursor.code(), *instruction, depth)) return std::nullopt;
  auto value = evaluate(cursor, nullptr);
  return value ? std::optional(std::move(*value)) : std::nullopt;
}

bool Watch::needs_thread_scan() const {
  if (!value_.memory) return true;
  return !by_location_ && (reads_.follows_code || !reads_.registers.empty() || reads_.memory.size() > 1);
}

// A variable that is optimized out for a while has not changed. find_in_memory() handles stores to an object.
std::optional<WatchHit> Watch::detect_change(const Sample& last, const Sample& now, const Instruction& cause) const {
  if (kind_ == WatchKind::kRead || !is_partly_known(now.value)) return std::nullopt;
  if (now.value.memory && now.value.memory == last.value.memory) return std::nullopt;
  const bool written = have_common_register(cause.writes, now.reads.registers);
  if (now.value.has_same_contents(last.value) && !(kind_ == WatchKind::kAccess && written)) return std::nullopt;
  const bool only_became_known =
      !is_partly_known(last.value) && last.value.absence == Absence::kNotRecorded && !written && cause.accesses.empty();
  if (only_became_known) return std::nullopt;
  return WatchHit{.is_write = true, .before = last.value, .after = now.value};
}

Result<> Watch::scan_thread(StepRange range, const HitVisitor& visit) const {
  if (range.begin >= range.end) return {};
  const unsigned lane = owner_.lane;
  CUDARR_TRY(cursor, Cursor::open(timeline_->trace(), {owner_.step_position.warp, range.begin}));
  CUDARR_TRY(depth, get_call_depth(range.begin));
  const Code& code = cursor.code();
  std::optional<Sample> latest, last_known;
  std::optional<ThreadStep> previous, cause;  // The thread's last step, and its last in the frame.
  const auto report = [&](WatchHit hit, const ThreadStep& step) -> Result<bool> {
    hit.cause = owner_.with_step(step.step);
    hit.instruction = step.instruction;
    CUDARR_TRY(number, timeline_->trace().get_step_number(hit.cause.step_position));
    hit.number = number;
    return visit(std::move(hit));
  };
  const auto resample = [&]() -> Result<bool> {
    if (latest && latest->is_still_valid(cursor.registers(), lane) && kind_ != WatchKind::kAccess) return false;
    CUDARR_CHECK(timeline_->check_interrupt());
    Sample now;
    // A name that is out of scope in a block of the function is treated as optimized out.
    now.value = evaluate(cursor, &now.reads).value_or(Value{.type = value_.type, .absence = Absence::kOptimizedOut});
    if (now.value.bytes.empty()) now.reads.follows_code = true;
    now.capture_inputs(cursor.registers(), lane);
    latest = now;
    if (!last_known && now.value.absence == Absence::kOptimizedOut && !by_location_)
      if (auto past = evaluator_->evaluate_last_known(expression_, {cursor, lane}); past && *past)
        now.value = std::move((*past)->value);
    auto hit = last_known && cause ? detect_change(*last_known, now, code[cause->instruction]) : std::nullopt;
    if (!last_known || is_partly_known(now.value)) last_known = std::move(now);
    return hit ? report(std::move(*hit), *cause) : false;
  };

  for (;;) {
    const bool last = cursor.position().step == range.end;
    if (last || cursor.step().active.has(lane)) {
      CUDARR_TRY(instruction, last ? cursor.find_next_instruction(lane) : cursor.step().instruction);
      if (instruction && previous) depth += get_depth_change(code, *previous, *instruction);
      const bool inside = instruction ? is_in_frame(code, *instruction, depth) : !call_;
      CUDARR_TRY(stopped, inside ? resample() : false);
      if (stopped || last) return {};
      previous = ThreadStep{cursor.position().step, *instruction, cursor.step().executed.has(lane)};
      if (inside) cause = previous;
      if (inside && kind_ != WatchKind::kWrite && previous->executed && !latest->value.memory) {
        const Instruction& running = cursor.instruction();
        const auto& watched = latest->reads.registers;
        const bool guards = running.guard && have_common_register({running.guard->predicate}, watched);
        const bool reported_as_write = kind_ == WatchKind::kAccess && have_common_register(running.writes, watched);
        if ((guards || have_common_register(running.reads, watched)) && !reported_as_write) {
          CUDARR_TRY(done, report({.before = latest->value, .after = latest->value}, *previous));
          if (done) return {};
        }
      }
    }
    if (cursor.position().step.value % kMaxChunkSteps == 0) CUDARR_CHECK(timeline_->check_interrupt());
    CUDARR_CHECK(cursor.advance());
  }
}

Result<std::optional<WatchHit>> Watch::find_in_thread(NumberRange numbers, Direction direction) const {
  if (!needs_thread_scan()) return std::nullopt;
  CUDARR_TRY(requested_steps, timeline_->get_step_range(owner_.step_position.warp, numbers));
  const StepRange range = requested_steps & lifetime_;
  // An expression over several registers may read others later, after && or ?.
  const bool only_registers = kind_ == WatchKind::kWrite && !reads_.follows_code && !value_.registers.empty() &&
                              value_.registers == reads_.registers;
  if (!only_registers) return find_in_steps(range, direction);

  const WarpId warp = owner_.step_position.warp;
  CUDARR_TRY(code, timeline_->get_code(warp));
  std::vector<bool> writes;
  writes.reserve(code->instructions.size());
  for (const Instruction& instruction : code->instructions)
    writes.push_back(have_common_register(instruction.writes, reads_.registers));
  std::optional<WatchHit> found;
  const auto could_change = [&](const ChunkSummary& summary) {
    return summary.patched || contains_any_instruction(summary, writes);
  };
  CUDARR_CHECK(timeline_->for_each_chunk(warp, range, direction, could_change,
                                         [&](std::span<const Step> steps, WarpStep first) -> Result<bool> {
                                           CUDARR_TRY(hit, find_in_steps({first, first + steps.size()}, direction));
                                           found = std::move(hit);
                                           return found.has_value();
                                         }));
  return found;
}

Result<std::optional<WatchHit>> Watch::find_in_steps(StepRange range, Direction direction) const {
  std::optional<WatchHit> found;
  const auto store_hit = [&](WatchHit hit) {
    found = std::move(hit);
    return direction == Direction::kForward;
  };
  if (direction == Direction::kForward) return scan_thread(range, store_hit).transform([&] { return found; });
  // Windows share their end, so that a change which straddles the start of one lies entirely in the next.
  for (uint64_t window = kFirstWindow; !found && range.begin < range.end; window *= 2) {
    const bool covers_range = window >= range.end - range.begin;
    CUDARR_CHECK(scan_thread({covers_range ? range.begin : range.end - window, range.end}, store_hit));
    if (covers_range) break;
  }
  return found;
}

std::span<const WarpId> Watch::get_warps_with_access(Space space) const {
  const Trace& trace = timeline_->trace();
  if (space == Space::kLocal) return {&owner_.step_position.warp, 1};
  if (space == Space::kShared) return trace.get_block_warps(owner_.step_position.warp);
  return space == Space::kConstant ? trace.get_launch_warps(owner_.step_position.warp) : trace.get_ordered_warps();
}

Result<std::optional<WatchHit>> Watch::make_memory_hit(ThreadPosition cause, const Value& object) const {
  CUDARR_TRY(cursor, Cursor::open(timeline_->trace(), cause.step_position));
  CUDARR_TRY(number, timeline_->trace().get_step_number(cause.step_position));
  if (needs_thread_scan()) {
    CUDARR_TRY(value_at_hit, evaluate_at(number));
    if (value_at_hit && value_at_hit->memory && value_at_hit->memory != object.memory) return std::nullopt;
  }
  const InstructionIndex instruction = cursor.step().instruction;
  const WatchedAccess found_access = *find_watched_access(cursor, cause.lane, kind_, *object.memory);
  CUDARR_TRY(before, evaluator_->reload(object, {cursor, cause.lane}));
  overlay_access_bytes(before, found_access.access, found_access.access.loaded);
  if (found_access.kind == AccessKind::kRead || kind_ == WatchKind::kRead)
    return WatchHit{cause, number, instruction, false, before, before};

  CUDARR_CHECK(cursor.advance());
  CUDARR_TRY(after, evaluator_->reload(object, {cursor, cause.lane}));
  if (found_access.kind == AccessKind::kWrite && (!after.is_complete() || after.assumed))
    overlay_access_bytes(after, found_access.access, found_access.access.stored);
  if (kind_ == WatchKind::kWrite && before.is_complete() && before.has_same_contents(after)) return std::nullopt;
  return WatchHit{cause, number, instruction, true, before, after};
}

Result<std::optional<WatchHit>> Watch::find_in_warp(WarpId warp, StepRange range, Direction direction,
                                                    const Value& object) const {
  CUDARR_TRY(code, timeline_->get_code(warp));
  const MemoryExtent& extent = *object.memory;
  const LaneMask lanes = extent.location.space == Space::kLocal ? LaneMask::only(owner_.lane) : LaneMask::all();
  const auto covers = [&](const ChunkSummary::AccessedRange& accessed_range) {
    return accessed_range.space == extent.location.space && (accessed_range.written || kind_ != WatchKind::kWrite) &&
           ranges_overlap(accessed_range.range.start, accessed_range.range.size, extent.location.address, extent.size);
  };
  const auto may_access = [&](const Access& access) {
    return matches_watch_kind(kind_, access.kind) &&
           (access.space == extent.location.space || access.space == Space::kGeneric);
  };
  const Timeline::Search search{
      [&](const ChunkSummary& summary) {
        return extent.location.space == Space::kConstant || std::ranges::any_of(summary.accessed_ranges, covers);
      },
      [&](const Step& step) {
        return !(step.executed & lanes).empty() && std::ranges::any_of((*code)[step.instruction].accesses, may_access);
      },
      [&](const Cursor& cursor) -> Result<std::optional<unsigned>> {
        const LaneMask executed = cursor.step().executed & lanes;
        if (warp == owner_.step_position.warp && executed.has(owner_.lane) &&
            find_watched_access(cursor, owner_.lane, kind_, extent))
          return owner_.lane;
        for (const unsigned lane : executed)
          if (find_watched_access(cursor, lane, kind_, extent)) return lane;
        return std::nullopt;
      }};
  for (;;) {
    CUDARR_TRY(cause, timeline_->find(warp, range, direction, search));
    if (!cause) return std::nullopt;
    CUDARR_TRY(hit, make_memory_hit(*cause, object));
    if (hit) return hit;
    range = direction == Direction::kForward ? StepRange{cause->step_position.step + 1, range.end}
                                             : StepRange{range.begin, cause->step_position.step};
  }
}

Result<std::optional<WatchHit>> Watch::find_in_memory(NumberRange numbers, Direction direction) const {
  Value object = value_;
  if (needs_thread_scan()) {
    CUDARR_TRY(now, evaluate_at(direction == Direction::kForward ? numbers.begin : numbers.end));
    if (now && now->memory) object = std::move(*now);
  }
  if (!object.memory) return std::nullopt;

  std::optional<WatchHit> found;
  const auto warps = get_warps_with_access(object.memory->location.space);
  for (size_t n = 0; n < warps.size(); ++n) {
    const WarpId warp = warps[direction == Direction::kForward ? n : warps.size() - 1 - n];
    if (timeline_->trace().warp(warp).run != timeline_->trace().warp(owner_.step_position.warp).run) continue;
    if ((n + 1) % kCacheTrimInterval == 0) timeline_->trace().trim_caches();
    CUDARR_TRY(range, timeline_->get_step_range(warp, numbers));
    // Outside its call, a local variable's bytes belong to other frames.
    if (object.memory->location.space == Space::kLocal) range = range & lifetime_;
    CUDARR_TRY(hit, find_in_warp(warp, range, direction, object));
    if (!hit) continue;
    numbers = clip_to_hit(numbers, *hit, direction);
    found = std::move(hit);
  }
  return found;
}

Result<std::optional<WatchHit>> Watch::find(NumberRange numbers, Direction direction) const {
  if (numbers.begin >= numbers.end) return std::nullopt;
  CUDARR_TRY(stored, find_in_memory(numbers, direction));
  CUDARR_TRY(evaluated, find_in_thread(stored ? clip_to_hit(numbers, *stored, direction) : numbers, direction));
  return evaluated && (!stored || is_nearer(*evaluated, *stored, direction)) ? evaluated : stored;
}

Result<std::optional<WatchHit>> Watch::get_initial_value() const {
  CUDARR_TRY(start, timeline_->advance_to_active_step(owner_.with_step(lifetime_.begin)));
  CUDARR_TRY(number, timeline_->get_boundary_number(start.step_position));
  CUDARR_TRY(cursor, Cursor::open(timeline_->trace(), start.step_position));
  CUDARR_TRY(instruction, cursor.find_next_instruction(owner_.lane));
  if (!instruction || !is_in_frame(cursor.code(), *instruction, 0)) return std::nullopt;
  const auto value = evaluate(cursor, nullptr);
  if (!value || !is_partly_known(*value)) return std::nullopt;
  return WatchHit{start, number, *instruction, false, *value, *value};
}

Result<std::vector<WatchHit>> Watch::find_all(size_t max_count) const {
  std::vector<WatchHit> hits;
  for (NumberRange remaining = timeline_->get_number_range(); hits.size() < max_count;) {
    CUDARR_TRY(hit, find_in_memory(remaining, Direction::kForward));
    if (!hit) break;
    remaining.begin = hit->number + 1;
    hits.push_back(std::move(*hit));
  }
  const size_t hit_limit = hits.size() + max_count;
  const auto store_hit = [&](WatchHit hit) {
    hits.push_back(std::move(hit));
    return hits.size() == hit_limit;
  };
  if (needs_thread_scan()) CUDARR_CHECK(scan_thread(lifetime_, store_hit));
  std::ranges::stable_sort(hits, {}, &WatchHit::number);
  hits.erase(std::ranges::unique(hits, {}, &WatchHit::number).begin(), hits.end());
  if (hits.size() > max_count) hits.resize(max_count);
  return hits;
}

}  // namespace cudarr
