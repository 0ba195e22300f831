// Registers and memory. Variables are in thread_variables.cpp.
#include "replayer/expression/thread_view.h"

#include <algorithm>

#include "replayer/expression/arithmetic.h"
#include "replayer/memory/memory.h"
#include "sass/target/abi.h"

namespace cudarr {

Result<const Frame*> ThreadView::get_frame() {
  if (frame_ == nullptr) frame_ = scope_.frame;
  if (frame_ != nullptr) return frame_;
  CUDARR_TRY(next, scope_.cursor.find_next_instruction(lane()));
  if (!next) return nullptr;
  // Conditions are evaluated very often, so this leaves out the names that frames_at() would look up.
  innermost_ =
      Frame{.instruction = *next, .base = compute_frame_base(code(), *next, scope_.cursor.registers(), lane())};
  for (auto at = code()[*next].location; at && code().locations[*at].caller; at = code().locations[*at].caller)
    ++innermost_->inline_depth;
  frame_ = &*innermost_;
  return frame_;
}

const Type* ThreadView::get_code_pointer_type() {
  return catalog_.types().get_pointer_type(catalog_.types().get_function_type(get_builtin("void"), ""));
}

Result<Value> ThreadView::get_error_pc() {
  CUDARR_TRY(stopped, scope_.cursor.trace().find_stopped_warp(scope_.cursor.position().warp));
  if (stopped == nullptr || !stopped->exception || !stopped->exception->instruction)
    return make_absent(get_code_pointer_type(), Absence::kNotRecorded,
                       "the GPU reports no faulting instruction for this warp");
  return make_number(get_code_pointer_type(), code()[*stopped->exception->instruction].address.value);
}

Result<Value> ThreadView::get_program_counter() {
  if (reads_ != nullptr) reads_->follows_code = true;
  const Type* type = get_code_pointer_type();
  CUDARR_TRY(found, get_frame());
  if (found == nullptr) return make_absent(type, Absence::kNotRecorded, "the thread has exited");
  return make_number(type, code()[found->instruction].address.value);
}

// A variable that is live across a call is in a `preserved` register, which unwinding can recover. It cannot recover
// other registers.
Result<Value> ThreadView::read_register_word(Register reg, bool preserved) {
  const Frame* caller = scope_.frame != nullptr && scope_.frame->call_depth > 0 ? scope_.frame : nullptr;
  std::optional<uint32_t> word;
  if (caller == nullptr) {
    if (reads_ != nullptr && !std::ranges::contains(reads_->registers, reg)) reads_->registers.push_back(reg);
    word = scope_.cursor.registers().read(reg, lane());
  } else if (caller->call) {
    if (!at_call_) CUDARR_CHECK(at_call_.emplace(scope_.cursor).seek(caller->call->step));
    word = at_call_->registers().read(reg, lane());
  }
  if (!word && caller != nullptr && (preserved || reg == kStackPointer)) {
    CUDARR_TRY(recovered, read_preserved_register(scope_.cursor, lane(), *caller, reg));
    word = recovered;
  }
  if (word) return make_number(get_untyped_bits(4), uint64_t{*word});
  return make_absent(get_untyped_bits(4), Absence::kNotRecorded,
                     caller != nullptr && !caller->call ? "this frame's call is older than the recording"
                                                        : format_text("no recorded step has set {}", to_string(reg)));
}

Result<Value> ThreadView::read_word(const RegisterLocation& register_location, bool preserved) {
  CUDARR_TRY(word,
             register_location.reg ? read_register_word(*register_location.reg, preserved) : make_integer_value(0));
  if (!word.is_complete()) return word;
  const auto bits = static_cast<uint32_t>(get_integer_bits(word));
  if (!register_location.spilled)
    return register_location.high_half ? make_number(word.type, uint64_t{bits >> 16}) : word;
  Value spilled =
      make_unread(word.type, {Space::kLocal, DeviceAddress(static_cast<uint32_t>(bits + register_location.offset))});
  CUDARR_CHECK(load_value(spilled));
  return spilled;
}

Result<Value> ThreadView::read_register_parts(std::span<const RegisterLocation> parts, const Type* type,
                                              bool preserved) {
  Value value{.type = type};
  std::string reason;
  for (const RegisterLocation& register_location : parts) {
    CUDARR_TRY(word, read_word(register_location, preserved));
    value.bytes.insert(value.bytes.end(), word.bytes.begin(), word.bytes.end());
    value.known.insert(value.known.end(), word.known.begin(), word.known.end());
    if (reason.empty()) reason = word.reason;
    if (!register_location.spilled) value.registers.push_back(*register_location.reg);
    if (parts.size() == 1 && word.memory) value.memory = MemoryExtent{word.memory->location, type->size};
  }
  if (value.registers.size() != parts.size()) value.registers.clear();
  value.bytes.resize(type->size);
  value.known.resize(type->size);
  update_absence(value, Absence::kNotRecorded, reason);
  return value;
}

Result<Value> ThreadView::read_registers(std::span<const Register> registers, const Type* type) {
  std::vector<RegisterLocation> parts;
  for (const Register reg : registers) parts.push_back({.reg = reg});
  return read_register_parts(parts, type, false);
}

Result<> ThreadView::load_value(Value& value) {
  if (!is_unread(value) || value.memory->size == 0) return {};
  const MemoryExtent& extent = *value.memory;
  if (extent.size > kMaxValueBytes) {
    value.absence = Absence::kNotRecorded;
    value.reason = format_text("{} bytes are too many to show at once", extent.size);
    return {};
  }
  if (reads_ != nullptr && !std::ranges::contains(reads_->memory, extent)) reads_->memory.push_back(extent);
  const Cursor& cursor = scope_.cursor;
  CUDARR_TRY(found, read_memory(cursor.trace(), cursor.position(), lane(), extent.location, extent.size, extent.bank,
                                &catalog_.access_cache()));
  const bool is_complete = !found.bytes.empty();
  value.bytes = std::move(is_complete ? found.bytes : found.partial);
  value.known = is_complete ? std::vector<bool>(extent.size, true) : std::move(found.known);
  value.bytes.resize(extent.size);
  value.known.resize(extent.size);
  value.assumed |= found.assumed;
  update_absence(value, Absence::kNotRecorded, found.unknown_reason);
  extract_bit_field(value);
  return {};
}

Value ThreadView::make_pointer(const MemoryExtent& extent, const Type* pointer_type) const {
  const auto [space, address] = extent.location;
  const std::optional<AddressWindows>& windows = warp().windows;
  if (windows && (space == Space::kShared || space == Space::kLocal))
    return make_number(pointer_type,
                       (space == Space::kShared ? windows->shared : windows->local).value + address.value);
  Value pointer = make_number(pointer_type, address.value);
  if (space != Space::kGlobal && space != Space::kGeneric) pointer.points_into = space;
  pointer.points_into_bank = extent.bank;
  return pointer;
}

Value ThreadView::make_pointee(const Value& pointer, const Type* type) const {
  if (!pointer.is_complete()) return make_absent_like(type, pointer);
  const DeviceAddress address(get_integer_bits(pointer));
  return make_unread(type,
                     make_memory_location(pointer.points_into.value_or(Space::kGeneric), address.value, warp().windows),
                     pointer.points_into_bank);
}

}  // namespace cudarr
