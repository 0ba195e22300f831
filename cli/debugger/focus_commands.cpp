// cuda-gdb's commands for choosing a thread, and for listing those that were recorded.
#include <ranges>

#include "cli/debugger/arguments.h"
#include "cli/debugger/commands.h"
#include "cli/debugger/output.h"
#include "common/strings.h"
#include "common/text.h"
#include "replayer/source_location.h"

namespace cudarr {
namespace {

std::string format_launch_id(const Warp& warp) { return warp.launch ? std::to_string(warp.launch->value) : "unknown"; }
std::string format_focus_marker(bool focused) { return focused ? "*" : " "; }
std::string format_lane_mask(LaneMask lanes) { return format_text("{:#010x}", lanes.bits); }

// "3", "3,1", "(3,1,0)" or "(3, 1)", from the front of the text.
Result<Dim3> take_dim3(std::string_view& text) {
  const std::string_view token =
      text.starts_with('(') ? text.substr(0, text.find(')') + 1) : text.substr(0, text.find_first_of(kWhitespace));
  if (token.empty()) return fail("A \")\" is missing in \"{}\".", text);
  text = trim(text.substr(token.size()));
  std::array<uint32_t, 3> numbers{};
  size_t count = 0;
  for (const auto part :
       (token.starts_with('(') ? token.substr(1, token.size() - 2) : token) | std::views::split(',')) {
    const auto number = parse_number(trim(std::string_view(part)));
    if (!number || count == numbers.size() || !std::in_range<uint32_t>(*number))
      return fail("Invalid coordinates \"{}\". Give them as 3, (3,1) or (3,1,0).", token);
    numbers[count++] = *number;
  }
  return Dim3{numbers[0], numbers[1], numbers[2]};
}

Result<uint64_t> parse_kernel_number(const Trace& trace, std::string_view word) {
  if (const auto number = parse_number(word)) return number;
  const std::vector<Grid> grids = list_recorded_grids(trace);
  for (size_t i = 0; i < grids.size(); ++i)
    if (matches_function_name(word, trace.kernel(trace.warp(grids[i].front()).kernel).symbol)) return i;
  return fail("No kernel named \"{}\" was recorded. \"info cuda kernels\" lists those that were.", word);
}

bool is_coordinate(std::string_view word) {
  return std::ranges::contains(
      std::array{"kernel", "launch", "grid", "block", "thread", "warp", "lane", "device", "sm"}, word);
}

std::string_view peek_coordinate_name(std::string_view text) { return text.substr(0, text.find_first_of(" \t(")); }

Result<> take_coordinate(const Trace& trace, std::string_view name, std::string_view& text,
                         FocusCoordinates& requested) {
  if (name == "block" || name == "thread") {
    CUDARR_TRY(coordinates, take_dim3(text));
    (name == "block" ? requested.block : requested.thread) = coordinates;
    return {};
  }
  if (name == "device")
    return fail("Choose one of that device's launches with \"cuda kernel N\"; \"info cuda kernels\" lists them.");
  CUDARR_TRY(number, name == "kernel" ? parse_kernel_number(trace, take_word(text)) : parse_number(take_word(text)));
  (name == "kernel" ? requested.grid
   : name == "warp" ? requested.warp
   : name == "lane" ? requested.lane
                    : requested.launch) = number;
  return {};
}

std::string format_coordinate(const Trace& trace, ThreadPosition position, std::string_view name) {
  const Warp& warp = trace.warp(position.step_position.warp);
  if (name == "block" || name == "thread")
    return to_string(name == "block" ? warp.block : warp.get_thread_coordinates(position.lane));
  if (name == "launch" || name == "grid") return format_launch_id(warp);
  if (name == "kernel") return std::to_string(get_grid_index(trace, position.step_position.warp));
  return std::to_string(name == "warp" ? warp.index : name == "lane" ? position.lane : warp.device);
}

Result<> run_cuda_command(Debugger& debugger, std::string_view arguments) {
  Session& session = debugger.session;
  CUDARR_CHECK(session.get_cursor());
  const ThreadPosition before = *session.position();
  FocusCoordinates requested;
  bool changes_focus = false;
  std::string current_coordinates = arguments.empty() ? format_focus(session.trace(), before) : "";
  while (!arguments.empty()) {
    const std::string_view name = peek_coordinate_name(arguments);
    if (!is_coordinate(name)) return fail("Undefined cuda command: \"{}\".  Try \"help cuda\".", arguments);
    if (name == "sm")
      return fail("A recording does not say on which SM a warp ran. Use \"cuda block\" and \"cuda warp\".");
    arguments = trim(arguments.substr(name.size()));
    if (arguments.empty() || is_coordinate(peek_coordinate_name(arguments))) {
      current_coordinates += format_text("{}{} {}", current_coordinates.empty() ? "" : ", ", name,
                                         format_coordinate(session.trace(), before, name));
      continue;
    }
    if (std::string_view rest = arguments;
        name == "device" && take_word(rest) == format_coordinate(session.trace(), before, name))
      arguments = rest;
    else
      CUDARR_CHECK(take_coordinate(session.trace(), name, arguments, requested));
    changes_focus = true;
  }
  if (changes_focus && !current_coordinates.empty())
    return fail("Give a value for every coordinate, to change the focus, or for none, to show it.");
  const auto function = [&] {
    return session.get_frame().transform([](const Frame* in) { return in->function; }).value_or("");
  };
  const std::string previous_function = function();
  CUDARR_TRY(stop_event, changes_focus ? session.set_focus(requested) : StopEvent{});
  stop_event.new_frame = function() != previous_function || stop_event.reason != StopEvent::Reason::kDone;
  if (changes_focus && session.position() != before) return show_stop(debugger, stop_event);
  debugger.print_line("{}", changes_focus ? "CUDA focus unchanged." : current_coordinates);
  return {};
}

uint64_t count_steps(const Trace& trace, Grid warps) {
  uint64_t steps = 0;
  for (const WarpId warp : warps) steps += trace.step_count(warp);
  return steps;
}

std::vector<Grid> split_into_blocks(const Trace& trace, Grid rest) {
  std::vector<Grid> blocks;
  for (; !rest.empty(); rest = rest.subspan(blocks.back().size()))
    blocks.push_back(trace.get_block_warps(rest.front()));
  return blocks;
}

bool contains_focus(const Debugger& debugger, Grid warps) {
  return debugger.session.position() && std::ranges::contains(warps, debugger.session.position()->step_position.warp);
}

Result<FocusCoordinates> parse_filter(const Trace& trace, std::string_view text) {
  FocusCoordinates filter;
  while (!text.empty()) {
    const std::string_view name = peek_coordinate_name(text);
    text = trim(text.substr(name.size()));
    if (!is_coordinate(name) || name == "sm" || text.empty())
      return fail("A filter is kernel, launch, block, thread, warp or lane, with a value: info cuda threads block 1");
    CUDARR_CHECK(take_coordinate(trace, name, text, filter));
  }
  return filter;
}

// The warp to which `run_cuda_command FILTER` would move the focus.
Result<WarpId> select_warp(const Session& session, const FocusCoordinates& filter) {
  CUDARR_TRY(cursor, session.get_cursor());
  CUDARR_TRY(thread, find_thread(session.trace(), {cursor->position().warp, session.position()->lane}, filter));
  return thread.warp;
}

Result<WarpId> select_warp(const Session& session, std::string_view filter) {
  CUDARR_TRY(parsed, parse_filter(session.trace(), filter));
  return select_warp(session, parsed);
}

Result<> info_kernels(Debugger& debugger, std::string_view) {
  const Trace& trace = debugger.session.trace();
  Rows rows = {{" ", "Kernel", "Launch", "Dev", "GridDim", "BlockDim", "Blocks", "Warps", "Steps", "Name"}};
  for (const Grid grid : list_recorded_grids(trace)) {
    const Warp& warp = trace.warp(grid.front());
    rows.push_back({format_focus_marker(contains_focus(debugger, grid)), std::to_string(rows.size() - 1),
                    format_launch_id(warp), std::to_string(warp.device), to_string(warp.grid_size),
                    to_string(warp.block_size), std::to_string(split_into_blocks(trace, grid).size()),
                    std::to_string(grid.size()), std::to_string(count_steps(trace, grid)),
                    escape_unprintable(get_short_name(trace.kernel(warp.kernel).symbol))});
  }
  show_table(debugger, rows);
  return {};
}

Result<> info_blocks(Debugger& debugger, std::string_view arguments) {
  const Trace& trace = debugger.session.trace();
  CUDARR_TRY(selected_warp, select_warp(debugger.session, arguments));
  Rows rows = {{" ", "BlockIdx", "Warps", "Steps", "History"}};
  for (const Grid block : split_into_blocks(trace, trace.get_launch_warps(selected_warp))) {
    const bool is_from_entry = std::ranges::all_of(block, [&](WarpId warp) { return trace.warp(warp).from_entry; });
    const uint64_t steps = count_steps(trace, block);
    rows.push_back({format_focus_marker(contains_focus(debugger, block)), to_string(trace.warp(block.front()).block),
                    std::to_string(block.size()), std::to_string(steps),
                    steps == 0      ? "none"
                    : is_from_entry ? "from entry"
                                    : "last steps"});
  }
  show_table(debugger, rows);
  return {};
}

// The position that each lane of a warp would have if the focus went to that warp.
struct WarpView {
  Cursor cursor;
  LaneMask active, live;
  std::array<std::optional<InstructionIndex>, kLanes> next;

  std::string format_pc(unsigned lane) const {
    return next[lane] ? format_text("{:#018x}", cursor.code()[*next[lane]].address.value) : "n/a";
  }
  std::string format_location(unsigned lane) const {
    return next[lane] ? escape_unprintable(describe_location(cursor.code(), *next[lane])) : "exited";
  }
};

Result<WarpView> make_warp_view(Session& session, WarpId warp) {
  const Trace& trace = session.trace();
  CUDARR_CHECK(session.timeline().check_interrupt());
  const ThreadPosition focus = *session.position();
  const unsigned matched = trace.warp(warp).lanes().has(focus.lane) ? focus.lane : 0;
  CUDARR_TRY(position, warp == focus.step_position.warp
                           ? focus
                           : find_matching_position(session.timeline(), focus, session.instruction(), warp, matched));
  CUDARR_TRY(cursor, Cursor::open(trace, position.step_position));
  CUDARR_TRY(active, get_active_lanes(cursor));
  WarpView view{cursor, active};
  for (const unsigned lane : cursor.warp().lanes()) {
    CUDARR_TRY(next, cursor.find_next_instruction(lane));
    view.next[lane] = next;
    if (next) view.live |= LaneMask::only(lane);
  }
  return view;
}

Result<> info_threads(Debugger& debugger, std::string_view arguments) {
  Session& session = debugger.session;
  CUDARR_TRY(cursor, session.get_cursor());
  CUDARR_TRY(filter, parse_filter(session.trace(), arguments));
  CUDARR_TRY(selected_warp, select_warp(session, FocusCoordinates{.grid = filter.grid, .launch = filter.launch}));
  const auto matches_filter = [](const auto& requested, const auto& own) { return !requested || *requested == own; };
  Rows rows = {{" ", "BlockIdx", "ThreadIdx", "To BlockIdx", "To ThreadIdx", "Count", "PC", "Where"}};
  uint64_t count = 0;
  for (const WarpId id : session.trace().get_launch_warps(selected_warp)) {
    const Warp& warp = session.trace().warp(id);
    if (!matches_filter(filter.block, warp.block) || !matches_filter(filter.warp, warp.index)) continue;
    CUDARR_TRY(view, make_warp_view(session, id));
    for (const unsigned lane : warp.lanes()) {
      if (!matches_filter(filter.thread, warp.get_thread_coordinates(lane)) || !matches_filter(filter.lane, lane))
        continue;
      if (rows.back()[6] != view.format_pc(lane)) {
        rows.push_back({" ", to_string(warp.block), to_string(warp.get_thread_coordinates(lane)), "", "", "",
                        view.format_pc(lane), view.format_location(lane)});
        count = 0;
      }
      if (id == cursor->position().warp && lane == session.position()->lane) rows.back()[0] = "*";
      rows.back()[3] = to_string(warp.block);
      rows.back()[4] = to_string(warp.get_thread_coordinates(lane));
      rows.back()[5] = std::to_string(++count);
    }
  }
  show_table(debugger, rows);
  return {};
}

Result<> info_warps(Debugger& debugger, std::string_view arguments) {
  Session& session = debugger.session;
  CUDARR_TRY(cursor, session.get_cursor());
  CUDARR_TRY(selected_warp, select_warp(session, arguments));
  Rows rows = {{" ", "Wp", "Active Lanes Mask", "Divergent Lanes Mask", "Active PC", "BlockIdx", "First ThreadIdx",
                "Steps", "Where"}};
  for (const WarpId id : session.trace().get_block_warps(selected_warp)) {
    CUDARR_TRY(view, make_warp_view(session, id));
    const Warp& warp = view.cursor.warp();
    const unsigned lane = view.active.empty() ? 0 : view.active.lowest();
    rows.push_back({format_focus_marker(id == cursor->position().warp), std::to_string(warp.index),
                    format_lane_mask(view.active), format_lane_mask(view.live & ~view.active), view.format_pc(lane),
                    to_string(warp.block), to_string(warp.get_thread_coordinates(0)),
                    std::to_string(session.trace().step_count(id)), view.format_location(lane)});
  }
  show_table(debugger, rows);
  return {};
}

Result<> info_lanes(Debugger& debugger, std::string_view arguments) {
  Session& session = debugger.session;
  CUDARR_TRY(selected_warp, select_warp(session, arguments));
  CUDARR_TRY(view, make_warp_view(session, selected_warp));
  Rows rows = {{" ", "Ln", "State", "PC", "ThreadIdx", "Where", "Exception"}};
  for (const unsigned lane : view.cursor.warp().lanes()) {
    const auto fault = session.timeline().find_fault(selected_warp, lane);
    const bool faults = fault && session.timeline().faults()[*fault] == ThreadPosition{view.cursor.position(), lane};
    rows.push_back({format_focus_marker(selected_warp == session.position()->step_position.warp &&
                                        lane == session.position()->lane),
                    std::to_string(lane),
                    view.active.has(lane) ? "active"
                    : view.live.has(lane) ? "divergent"
                                          : "exited",
                    view.format_pc(lane), to_string(view.cursor.warp().get_thread_coordinates(lane)),
                    view.live.has(lane) ? view.format_location(lane) : "",
                    std::string(faults ? to_string(debugger.faults[*fault].kind) : "None")});
  }
  show_table(debugger, rows);
  return {};
}

Result<> info_devices(Debugger& debugger, std::string_view) {
  Rows rows = {{"Program", "Dev", "Name", "SM Type"}};
  for (const Run& run : debugger.session.trace().runs())
    for (const auto [index, device] : std::views::enumerate(run.devices))
      rows.push_back({escape_unprintable(run.program), std::to_string(index), escape_unprintable(device.name),
                      escape_unprintable(device.architecture)});
  show_table(debugger, rows);
  return {};
}

}  // namespace

std::vector<Command> get_focus_commands() {
  return {
      {"cuda", "", "[kernel N|NAME] [launch N] [block X,Y,Z] [thread X,Y,Z] [warp N] [lane N]",
       "Change the focus or, without values, show it.\n"
       "\"cuda block 3\", \"cuda block (3,0,0) thread (10,0,0)\", \"cuda thread\". A warp's number counts in its "
       "block.\n"
       "The new thread is positioned at the same visit of the same line, or else at its nearest step.",
       run_cuda_command, RepeatMode::kNever, CompletionKind::kCoordinate},
      {"info cuda kernels", "", "", "List the launches of which warps were recorded.", info_kernels},
      {"info cuda blocks", "", "[kernel N] [launch N]", "List the recorded blocks of this launch, or of another.",
       info_blocks},
      {"info cuda threads", "", "[kernel N] [launch N] [block X,Y,Z] [thread X,Y,Z] [warp N] [lane N]",
       "List the recorded threads of this launch, and the position of each.", info_threads},
      {"info cuda warps", "", "[kernel N] [launch N] [block X,Y,Z]",
       "List the recorded warps of this block, or of another.", info_warps},
      {"info cuda lanes", "", "[kernel N] [launch N] [block X,Y,Z] [warp N]",
       "List the lanes of this warp, or of another.", info_lanes},
      {"info cuda devices", "", "", "List the GPUs of the recorded machine.", info_devices},
  };
}

}  // namespace cudarr
