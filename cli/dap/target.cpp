#include "cli/dap/target.h"

#include "common/text.h"
#include "replayer/source_location.h"

namespace cudarr::dap {
namespace {

// An editor has a row for each thread, and some ask for the stack of every one.
constexpr size_t kMaxListedWarps = 128;

}  // namespace

CommandOutcome Target::open() {
  return capture_outcome([&]() -> Result<> {
    if (trace().warps().empty())
      return fail("This recording holds no warp, so there is nothing to step through. \"cudarr info\" says why.");
    debugger_.announced_position.reset();
    return debugger_.open();
  });
}

CommandOutcome Target::execute(std::string_view command) {
  return capture_outcome([&] { return debugger_.execute(command); });
}

CommandOutcome Target::capture_outcome(const std::function<Result<>()>& command) {
  const std::optional<ThreadPosition> before = session().position();
  debugger_.last_stop.reset();
  CommandOutcome outcome{.result = command()};
  outcome.output = std::exchange(output_, {}).str();
  const std::optional<ThreadPosition> after = session().position();
  outcome.ended = debugger_.exit_status || !after;
  if (outcome.ended || (after == before && !(outcome.result && debugger_.last_stop))) return outcome;
  outcome.stop_event = debugger_.last_stop.value_or(StopEvent{});
  stop_ = *after;
  threads_.clear();
  stacks_.clear();
  frames_.clear();
  return outcome;
}

Result<Scope> Target::select_context(const FrameContext& frame_context) {
  if (session().position() != frame_context.position) CUDARR_CHECK(session().jump(frame_context.position));
  if (session().selected_frame() != frame_context.frame) CUDARR_CHECK(session().select_frame(frame_context.frame));
  return session().get_scope();
}

Result<FrameContext> Target::find_thread_context(int64_t id) {
  if (id == thread_id(stop_)) return FrameContext{stop_};
  if (const auto known = threads_.find(id); known != threads_.end()) return FrameContext{known->second};
  const uint64_t index = static_cast<uint64_t>(id) - 1;
  const WarpId warp(index / kLanes);
  const unsigned lane = index % kLanes;
  if (index / kLanes >= trace().warps().size() || !trace().warp(warp).lanes().has(lane))
    return fail("There is no thread with the id {}.", id);
  CUDARR_CHECK(select_context({stop_}));
  CUDARR_TRY(position, find_matching_position(session().timeline(), stop_, session().instruction(), warp, lane));
  threads_.emplace(id, position);
  return FrameContext{position};
}

Result<FrameContext> Target::find_frame_context(std::optional<int64_t> id) {
  if (!id) return FrameContext{stop_};
  if (const FrameContext* found = frames_.find(*id)) return *found;
  return fail("There is no frame with the id {} at this stop.", *id);
}

std::vector<ListedThread> Target::list_threads() const {
  const WarpId stop_warp = stop_.step_position.warp;
  std::vector<WarpId> warps = {stop_warp};
  for (const Grid nearest :
       {trace().get_block_warps(stop_warp), trace().get_launch_warps(stop_warp), trace().get_ordered_warps()})
    for (const WarpId warp : nearest)
      if (warps.size() < kMaxListedWarps && !std::ranges::contains(warps, warp)) warps.push_back(warp);

  std::vector<ListedThread> listed;
  const Timeline& timeline = debugger_.session.timeline();
  for (const WarpId id : warps) {
    const Warp& warp = trace().warp(id);
    const auto fault = timeline.find_fault(id, 0);
    const std::string kernel = escape_unprintable(get_short_name(trace().kernel(warp.kernel).symbol)) +
                               (warp.launch ? format_text(", launch {}", warp.launch->value) : "");
    for (const unsigned lane :
         id == stop_warp ? warp.lanes() : LaneMask::only(fault ? timeline.faults()[*fault].lane : 0)) {
      // An editor shows little more than the first words.
      listed.push_back({thread_id({{id, WarpStep(0)}, lane}),
                        format_text("thread {}, block {}, {}", to_string(warp.get_thread_coordinates(lane)),
                                    to_string(warp.block), kernel)});
    }
  }
  return listed;
}

Result<std::vector<ListedFrame>> Target::list_frames(int64_t thread_id) {
  if (const auto known = stacks_.find(thread_id); known != stacks_.end()) return known->second;
  CUDARR_TRY(innermost, find_thread_context(thread_id));
  CUDARR_TRY(scope, select_context(innermost));
  CUDARR_TRY(stack, session().get_backtrace());
  std::vector<ListedFrame> listed;
  listed.reserve(stack->frames.size() + 1);
  for (const Frame& frame : stack->frames)
    listed.push_back({frames_.add({innermost.position, listed.size()}),
                      frame.function.empty() ? "??" : escape_unprintable(frame.function), frame.file, frame.line,
                      scope.cursor.code()[frame.instruction].address});
  if (listed.empty())
    listed.push_back({frames_.add(innermost), "The thread has exited, or its position was not recorded"});
  else if (!stack->incomplete_reason.empty())
    listed.push_back({frames_.add({innermost.position, listed.size() - 1}),
                      "Backtrace stopped: " + escape_unprintable(stack->incomplete_reason)});
  return stacks_[thread_id] = std::move(listed);
}

std::optional<size_t> Target::find_fault_index(ThreadPosition position) const {
  const Timeline& timeline = debugger_.session.timeline();
  if (position.step_position.step != timeline.get_step_limit(position.step_position.warp)) return std::nullopt;
  return timeline.find_fault(position.step_position.warp, position.lane);
}

}  // namespace cudarr::dap
