#include "recorder/inline/log/log_reader.h"

#include <algorithm>
#include <cstring>

#include "common/byte_reader.h"

namespace cudarr {
namespace {

// Whether lanes that ran `earlier` can run the instruction `next` after it.
bool can_follow(const Code& code, const Segment& earlier, InstructionIndex next) {
  const InstructionIndex after = earlier.first + earlier.steps.size();
  if (next == after) return true;
  if (!earlier.terminated) return false;
  const Instruction& last = code[after - 1];
  return last.flow == Flow::kReturn || last.flow == Flow::kCall || std::ranges::count(last.targets, next) > 0;
}

void copy_value(const Record& record, const Slot& slot, LaneMask lanes, uint32_t* to) {
  switch (slot.reg.kind) {
    case RegisterKind::kGeneral:
      std::memcpy(to, record.bytes.data() + record.bytes.size() + slot.offset, kRowBytes);
      if (lanes != LaneMask::all())
        for (unsigned lane = 0; lane < kLanes; ++lane) to[lane] &= broadcast_lane_bit(lanes, lane);
      break;
    case RegisterKind::kPredicate:
      *to = record.read_word(slot.offset) & lanes.bits;
      break;
    case RegisterKind::kUniform:
      *to = record.read_word(slot.offset);
      break;
    case RegisterKind::kUniformPredicate:
      *to = record.read_word(slot.offset) & 1;
      break;
  }
}

void load_register(const Record& record, const Slot& slot, sass::RegisterFile& registers) {
  const sass::Slot target = sass::get_slot(slot.reg);
  if (slot.reg.kind == RegisterKind::kGeneral)
    return copy_value(record, slot, LaneMask::all(), registers.rows[target].data());
  uint32_t word = 0;
  copy_value(record, slot, LaneMask::all(), &word);
  if (slot.reg.kind == RegisterKind::kUniform) return registers.rows[target].fill(word);
  registers.write_predicate(target, {is_uniform(slot.reg) ? -word : word}, LaneMask::all());
}

// The inverse of load_register: writes `reg` at `destination` as a record holds it.
void store_register(const sass::RegisterFile& registers, Register reg, uint8_t* destination) {
  const sass::Slot source = sass::get_slot(reg);
  if (is_predicate(reg)) {
    const uint32_t word = registers.get_predicate(source).bits & (is_uniform(reg) ? 1 : ~0U);
    std::memcpy(destination, &word, sizeof word);
  } else {
    std::memcpy(destination, registers.rows[source].data(), is_uniform(reg) ? sizeof(uint32_t) : kRowBytes);
  }
}

// Returns `record` with its computed slots added. The result may refer to `buffer`.
Record compute_derived_slots(const Code& code, const Record& record, Bytes& buffer) {
  const Segment& segment = *record.segment;
  if (record.bytes.size() == segment.expanded_size) return record;
  buffer.resize(segment.expanded_size);
  std::ranges::copy(record.bytes, buffer.end() - segment.size);
  const Record full_record{&segment, buffer};
  // Scratch space, which is too large to initialize for each record. No value in it outlives a step.
  thread_local const auto registers = std::make_unique<sass::RegisterFile>();
  for (size_t i = 0; i < segment.steps.size(); ++i) {
    const PlannedStep& step = segment.steps[i];
    if (!step.arithmetic) continue;
    for (const uint32_t operand : step.operands) load_register(full_record, segment.slots[operand], *registers);
    step.arithmetic->evaluator(*step.arithmetic, *registers, LaneMask::all());
    for (const Slot& slot : std::span(segment.slots).subspan(step.first_write, code[segment.first + i].writes.size()))
      store_register(*registers, slot.reg, &*(buffer.end() + slot.offset));
  }
  return full_record;
}

void add_row_patches(WarpHistory& history, const Record& record, std::span<const Slot> slots, PatchReason reason) {
  for (const Slot& slot : slots) {
    if (slot.reg.kind != RegisterKind::kGeneral) continue;
    Patch patch{.reason = reason, .reg = slot.reg, .lanes = record.lanes(), .values = {record.lanes()}};
    copy_value(record, slot, patch.lanes, patch.values.lanes.data());
    history.add_patch(patch);
  }
}

// The routine may have changed whatever the caller no longer needs.
void add_routine_results(WarpHistory& history, const Plan& plan, const Record& record) {
  for (const Register reg : plan.written) {
    const bool preserved =
        reg == kStackPointer || (reg.kind == RegisterKind::kUniform && reg.number >= sm90::kFirstPreservedUniform);
    if (preserved || plan.live[record.segment->first.value].has(reg)) continue;
    history.add_patch(
        {.reason = PatchReason::kDriverRoutine, .reg = reg, .lanes = get_affected_lanes(reg, record.lanes())});
  }
  add_row_patches(history, record, record.segment->slots, PatchReason::kDriverRoutine);
}

}  // namespace

uint32_t Record::read_word(int32_t offset) const { return ByteReader(bytes.last(-offset)).read<uint32_t>(); }

PageHeader read_page_header(std::span<const uint8_t> page) { return ByteReader(page).read<PageHeader>(); }

uint32_t get_header_warp_index(const PageHeader& header, Dim3 block_size) {
  return block_size.to_linear_index({header.thread & 0xffff, header.thread >> 16 & 0x3ff, header.thread >> 26}) /
         kLanes;
}

Warp make_warp(const PageHeader& header) {
  return {.grid_size = header.grid_size,
          .block_size = header.block_size,
          .block = {header.block_x, header.block_y, header.block_z},
          .index = get_header_warp_index(header, header.block_size),
          .from_entry = true,
          .started = header.started,
          .windows = AddressWindows{DeviceAddress(header.shared_window), DeviceAddress(header.local_window)}};
}

std::optional<Record> find_record_ending_at(const TracedCopy& copy, std::span<const uint8_t> page, uint32_t cursor) {
  if (cursor < kSlack || cursor > page.size()) return std::nullopt;
  const uint32_t index = Record{nullptr, page.first(cursor)}.read_word(kIdOffset) - copy.first_id;
  if (index >= copy.plan.segments.size()) return std::nullopt;
  const Segment& segment = copy.plan.segments[index];
  const Record record{&segment, page.subspan(cursor - segment.size, segment.size)};
  return record.lanes().empty() ? std::nullopt : std::optional(record);
}

Result<std::vector<Record>> read_page(const TracedCopy& copy, std::span<const uint8_t> page, uint32_t consumed,
                                      uint32_t cursor) {
  std::vector<Record> records;
  while (cursor > consumed) {
    const auto record = find_record_ending_at(copy, page, cursor);
    if (!record) return fail("its log was overwritten");
    records.push_back(*record);
    cursor -= record->segment->size;
  }
  std::ranges::reverse(records);
  return records;
}

RingContents read_ring(const Code& code, const TracedCopy& copy, std::span<const uint8_t> page, uint32_t cursor,
                       uint32_t overwritten) {
  const PageHeader header = read_page_header(page);
  const uint32_t capacity = page.size() - kSlack;
  const bool begins_here = (header.copy & 1) != 0;
  RingContents ring{.from_entry = begins_here && header.full == 0 && cursor == kSlack};
  std::array<std::optional<InstructionIndex>, kLanes> next;
  for (uint32_t used = overwritten; !ring.from_entry;) {
    if (cursor < kSlack && header.full == 0) break;
    if (cursor < kSlack) cursor += capacity;
    if (used + kRowBytes > capacity) break;
    const auto record = find_record_ending_at(copy, page, cursor);
    ring.damaged = !record;
    if (ring.damaged) break;
    const Segment& segment = *record->segment;
    used += segment.size;
    if (used > capacity) break;
    // A warp that has moved to another slot keeps its ring, so for a while two warps can share one.
    for (const unsigned lane : record->lanes()) {
      ring.damaged |= next[lane] && !can_follow(code, segment, *next[lane]);
      next[lane] = segment.first;
    }
    if (ring.damaged) break;
    ring.records.push_back(*record);
    cursor -= segment.size;
    ring.from_entry = begins_here && cursor == kSlack && segment.first == code.entry;
  }
  std::ranges::reverse(ring.records);
  return ring;
}

LaneMask get_executed_lanes(const Code& code, const Record& record, size_t index) {
  const Segment& segment = *record.segment;
  if (!segment.steps[index].guard) return record.lanes();
  const Slot& slot = segment.slots[*segment.steps[index].guard];
  Bytes buffer;
  LaneMask guard_lanes{(slot.computed ? compute_derived_slots(code, record, buffer) : record).read_word(slot.offset)};
  if (slot.reg.kind == RegisterKind::kUniformPredicate) guard_lanes = guard_lanes.has(0) ? LaneMask::all() : LaneMask();
  return record.lanes() & (code[segment.first + index].guard->inverted ? ~guard_lanes : guard_lanes);
}

void add_record(WarpHistory& history, const Plan& plan, const Record& logged, size_t count) {
  Bytes buffer;
  const Record record = compute_derived_slots(history.kernel().code(), logged, buffer);
  const Segment& segment = *record.segment;
  if (segment.after_routine) add_routine_results(history, plan, record);
  const std::span<const Slot> slots = segment.slots;
  for (size_t i = 0; i < count; ++i) {
    const PlannedStep& step = segment.steps[i];
    add_row_patches(history, record, slots.subspan(step.first_late, step.first_write - step.first_late),
                    PatchReason::kLateResult);
    const LaneMask executed = get_executed_lanes(history.kernel().code(), record, i);
    const std::span<uint32_t> words = history.add_step(segment.first + i, record.lanes(), executed, step.logged);
    for (size_t slot = step.first_write, word = 0; word < words.size(); word += count_step_words(slots[slot++].reg))
      copy_value(record, slots[slot], executed, &words[word]);
  }
}

}  // namespace cudarr
