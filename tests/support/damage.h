// Corrupts traces while their checksums stay valid, and reads all of their contents.
#pragma once

#include <algorithm>
#include <cstring>
#include <random>
#include <ranges>

#include "common/byte_writer.h"
#include "common/system.h"
#include "replayer/expression/expression.h"
#include "replayer/memory/memory.h"
#include "schema/codec/streams.h"
#include "schema/container/compression.h"
#include "schema/io/frame_file.h"
#include "tests/support/must.h"

namespace cudarr::test {

using Random = std::mt19937;

decltype(auto) pick(auto& items, Random& random) { return items[random() % std::size(items)]; }

// A few changes in place: a bit, a byte, a step up or down, a number at the edge of its range, or a copied piece.
inline void mutate(std::span<uint8_t> bytes, Random& random) {
  constexpr std::array<uint64_t, 6> kEdges = {0, 1, ~0ULL, ~0ULL >> 1, 1ULL << 63, 0x7fff'ffff};
  for (unsigned changes = 1U << (random() % 4); changes > 0 && !bytes.empty(); --changes) {
    const auto to = bytes.subspan(random() % bytes.size()), from = bytes.subspan(random() % bytes.size());
    const size_t width = std::min<size_t>(1U << (random() % 4), to.size());
    switch (random() % 6) {
      case 0:
        to[0] ^= 1U << (random() % 8);
        break;
      case 1:
        to[0] = random();
        break;
      case 2:
        to[0] += random() % 2 == 0 ? 1 : -1;
        break;
      case 3:
        std::memcpy(to.data(), &pick(kEdges, random), width);
        break;
      case 4:
        std::fill_n(to.begin(), std::min<size_t>(1 + (random() % 10), to.size()), 0xff);  // A long LEB128.
        break;
      default:
        std::memmove(to.data(), from.data(), std::min({4 * width, to.size(), from.size()}));
    }
  }
}

// Changes one of the codec's streams.
inline Bytes mutate_streams(std::span<const uint8_t> stream_bytes, Random& random) {
  InStreams in = value_or_throw(InStreams::split(stream_bytes));
  OutStreams out;
  for (size_t i = 0; i < out.size(); ++i) append_bytes(out[i], in[i].read_bytes(in[i].remaining()));
  Bytes* corrupted_stream = &pick(out, random);
  while (corrupted_stream->empty() && random() % 8 != 0) corrupted_stream = &pick(out, random);
  if (random() % 8 == 0) corrupted_stream->resize(random() % (2 * corrupted_stream->size() + 2));
  mutate(*corrupted_stream, random);
  return join_streams(out);
}

// A copy in which `change` has had one frame's label and bytes, and all checksums hold.
void write_with_changed_frame(const FrameReader& original, const std::filesystem::path& path,
                              const FrameEntry& corrupted_frame, auto change) {
  std::filesystem::remove(path);  // Quicker than emptying it.
  FrameWriter frames = value_or_throw(FrameWriter::create(path));
  for (const FrameEntry& frame : original.frames()) {
    FrameLabel label = frame.label;
    Bytes bytes = value_or_throw(original.read(frame));
    if (&frame == &corrupted_frame) change(label, bytes);
    value_or_throw(frames.add(label, bytes));
  }
  value_or_throw(frames.close());
}

// Changes a message under its compression, if it has any.
inline void mutate_message(Bytes& bytes, Random& random) {
  MemoryBudget budget(64 * kMiB);
  auto message = decompress(bytes, budget);
  mutate(message ? *message : bytes, random);
  if (message) bytes = compress(*message, CompressionLevel::kFast);
}

inline void write_corrupted_copy(const FrameReader& original, const std::filesystem::path& path, Random& random) {
  const auto frames = original.frames();
  const FrameEntry* corrupted_frame = &pick(frames, random);
  while (random() % 4 != 0 && corrupted_frame->label.kind == FrameKind::kSteps) corrupted_frame = &pick(frames, random);
  write_with_changed_frame(original, path, *corrupted_frame, [&](FrameLabel& label, Bytes& bytes) {
    if (random() % 16 == 0)
      mutate({reinterpret_cast<uint8_t*>(&label), sizeof label}, random);
    else if (label.kind == FrameKind::kSteps || label.kind == FrameKind::kKeyframe)
      bytes = mutate_streams(bytes, random);
    else
      mutate_message(bytes, random);
  });
}

// All that a trace holds, apart from the text of its lists.
struct Contents {
  size_t events = 0, stacks = 0, stopped_warps = 0, images = 0, source_bytes = 0, summaries = 0;
  std::vector<Code> codes;
  std::vector<StepChunk> chunks;
  std::vector<Registers> final_registers;

  bool operator==(const Contents&) const = default;
};

inline Result<Contents> read_all_contents(const Trace& trace) {
  CUDARR_TRY(events, trace.get_events());
  CUDARR_TRY(stacks, trace.get_stacks());
  CUDARR_TRY(stops, trace.get_stops());
  CUDARR_TRY(sources, trace.get_sources());
  Contents contents{events.size(), stacks.size()};
  for (const Stop& stop : stops) {
    contents.stopped_warps += stop.warps.size();
    contents.images += stop.memory.size();
  }
  for (const SourceFile& source : sources) contents.source_bytes += source.text.size();
  for (CodeId id; id.value < trace.code_count(); ++id.value) {
    CUDARR_TRY(code, trace.get_code(id));
    contents.codes.push_back(*code);
  }
  for (const WarpId warp : trace.get_ordered_warps()) {
    CUDARR_TRY(summaries, trace.get_summaries(warp));
    contents.summaries += summaries.size();
    for (size_t index = 0; index < trace.chunk_count(warp); ++index) {
      CUDARR_TRY(chunk, trace.get_chunk(warp, index));
      CUDARR_CHECK(trace.get_keyframe(warp, index));
      contents.chunks.push_back(*chunk);
    }
    CUDARR_TRY(end, Cursor::open(trace, {warp, WarpStep(trace.step_count(warp))}));
    contents.final_registers.push_back(end.registers());
  }
  return contents;
}

// Runs the queries that a debugger would run at one step position.
inline Result<> run_debugger_queries(const Trace& trace, Evaluator& evaluator, StepPosition position) {
  CUDARR_TRY(cursor, Cursor::open(trace, position));
  const unsigned lane = cursor.at_end() ? 0 : cursor.step().active.lowest() % kLanes;
  CUDARR_TRY(stack, compute_backtrace(cursor, lane));
  for (const Frame& frame : stack.frames | std::views::take(3)) {
    const Scope scope{cursor, lane, &frame, true};
    for (const auto& variables : {evaluator.get_arguments(scope), evaluator.get_locals(scope)})
      for (const NamedValue& named : variables.value_or(std::vector<NamedValue>()))
        evaluator.format(named.value, scope);
  }
  CUDARR_CHECK(find_last_definition(trace, position, {RegisterKind::kGeneral, 4}, lane));
  if (cursor.at_end()) return {};
  CUDARR_CHECK(
      trace.get_step_number(position).and_then([&](StepIndex number) { return trace.get_step_position(number); }));
  for (const Access& access : cursor.instruction().accesses) {
    const MemoryLocation location = cursor.get_lane_access(access, lane).value_or(LaneAccess{}).location;
    CUDARR_CHECK(read_memory(trace, position, lane, location, 8, access.bank));
    CUDARR_CHECK(find_last_writer(trace, position, lane, location));
  }
  return {};
}

inline Result<> exercise_trace(const std::filesystem::path& path, Random& random) {
  CUDARR_TRY(trace, Trace::open(path));
  CUDARR_CHECK(read_all_contents(trace));
  Evaluator evaluator(trace);
  for (unsigned visit = 0; visit < 20 && !trace.warps().empty(); ++visit) {
    const WarpId warp(random() % trace.warps().size());
    const uint64_t steps = trace.step_count(warp);
    CUDARR_CHECK(run_debugger_queries(trace, evaluator, {warp, WarpStep(visit == 0 ? steps : random() % (steps + 1))}));
  }
  return {};
}

}  // namespace cudarr::test
