#include "recorder/agent/python.h"

#include <sys/prctl.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <optional>

#include "recorder/agent/loader.h"

namespace cudarr::agent {

// Offsets in CPython's private structures, for 64-bit builds that have the GIL. The _Py_DebugOffsets of 3.13
// and later would not replace this table: the layout of that structure itself changes with each minor version.
struct Python::Layout {
  std::string_view version;
  size_t thread_frame;
  std::optional<size_t> cframe_frame;  // If `thread_frame` points to a _PyCFrame: the offset of its frame pointer.
  size_t frame_caller, frame_code, frame_instruction;
  size_t frame_owner = 0;  // 0 where every frame is a function's.
  size_t code_file, code_name;
  size_t code_bytes = 0;     // If the frame has an instruction pointer: the offset of the bytecode.
  int instruction_size = 0;  // If it has an instruction index instead: the bytes per instruction.
  size_t ascii_text, wide_text;
};

namespace {

constexpr size_t kObjectType = 8, kTextLength = 16, kTextState = 32;
constexpr uint8_t kOwnedByInterpreter = 3;
constexpr uintptr_t kTagBits = 3;  // Of a reference, since 3.14.

template <class T = uintptr_t>
T read_memory(uintptr_t address) {
  return *reinterpret_cast<const T*>(address);
}

// For memory that another thread may have freed. Returns zeros if `address` is not readable.
template <class T = uintptr_t>
T try_read_memory(uintptr_t address) {
  T value{};
  const iovec to{&value, sizeof value}, from{reinterpret_cast<void*>(address), sizeof value};
  return process_vm_readv(getpid(), &to, 1, &from, 1, 0) == sizeof value ? value : T{};
}

bool is_autograd_thread() {
  static constinit thread_local std::optional<bool> known;
  if (std::array<char, 16> name{}; !known)
    known = prctl(PR_GET_NAME, name.data()) == 0 && std::string_view(name.data()).starts_with("pt_autograd");
  return *known;
}

std::string to_utf8(std::string_view bytes, size_t width) {
  std::string text;
  for (; !bytes.empty(); bytes.remove_prefix(width)) {
    uint32_t code = 0;
    std::memcpy(&code, bytes.data(), width);
    // Python keeps a byte of a path that it could not decode as a lone surrogate.
    if (code < 0x80 || (code >= 0xdc80 && code <= 0xdcff)) {
      text += static_cast<char>(code);
      continue;
    }
    const int continuation_count = 1 + static_cast<int>(code >= 0x800) + static_cast<int>(code >= 0x10000);
    text += static_cast<char>((0xff80 >> continuation_count) | (code >> (6 * continuation_count)));
    for (int i = continuation_count - 1; i >= 0; --i) text += static_cast<char>(0x80 | ((code >> (6 * i)) & 0x3f));
  }
  return text;
}

}  // namespace

const Python::Layout* Python::find_layout(std::string_view version) {
  static constexpr std::array<Layout, 8> kLayouts{{
      {.version = "3.8.",
       .thread_frame = 24,
       .frame_caller = 24,
       .frame_code = 32,
       .frame_instruction = 104,
       .code_file = 104,
       .code_name = 112,
       .instruction_size = 1,
       .ascii_text = 48,
       .wide_text = 72},
      {.version = "3.9.",
       .thread_frame = 24,
       .frame_caller = 24,
       .frame_code = 32,
       .frame_instruction = 104,
       .code_file = 104,
       .code_name = 112,
       .instruction_size = 1,
       .ascii_text = 48,
       .wide_text = 72},
      {.version = "3.10.",
       .thread_frame = 24,
       .frame_caller = 24,
       .frame_code = 32,
       .frame_instruction = 96,
       .code_file = 104,
       .code_name = 112,
       .instruction_size = 2,
       .ascii_text = 48,
       .wide_text = 72},
      {.version = "3.11.",
       .thread_frame = 56,
       .cframe_frame = 8,
       .frame_caller = 48,
       .frame_code = 32,
       .frame_instruction = 56,
       .code_file = 112,
       .code_name = 120,
       .code_bytes = 184,
       .ascii_text = 48,
       .wide_text = 72},
      {.version = "3.12.",
       .thread_frame = 56,
       .cframe_frame = 0,
       .frame_caller = 8,
       .frame_code = 0,
       .frame_instruction = 56,
       .frame_owner = 70,
       .code_file = 112,
       .code_name = 120,
       .code_bytes = 192,
       .ascii_text = 40,
       .wide_text = 56},
      {.version = "3.13.",
       .thread_frame = 72,
       .frame_caller = 8,
       .frame_code = 0,
       .frame_instruction = 56,
       .frame_owner = 70,
       .code_file = 112,
       .code_name = 120,
       .code_bytes = 200,
       .ascii_text = 40,
       .wide_text = 56},
      {.version = "3.14.",
       .thread_frame = 72,
       .frame_caller = 8,
       .frame_code = 0,
       .frame_instruction = 56,
       .frame_owner = 74,
       .code_file = 112,
       .code_name = 120,
       .code_bytes = 208,
       .ascii_text = 40,
       .wide_text = 56},
      {.version = "3.15.",
       .thread_frame = 72,
       .frame_caller = 8,
       .frame_code = 0,
       .frame_instruction = 56,
       .frame_owner = 74,
       .code_file = 112,
       .code_name = 120,
       .code_bytes = 208,
       .ascii_text = 40,
       .wide_text = 56},
  }};
  // Only free-threaded builds have the first, and only debug builds the second.
  if (find_symbol(RTLD_DEFAULT, "_Py_DecRefShared") || find_symbol(RTLD_DEFAULT, "_Py_NegativeRefcount"))
    return nullptr;
  const auto found = std::ranges::find_if(kLayouts, [&](auto& layout) { return version.starts_with(layout.version); });
  return found != kLayouts.end() ? &*found : nullptr;
}

Python::Python() {
  auto* version = find_global<const char*()>("Py_GetVersion");
  present_ = version != nullptr;
  if (!present_) return;
  code_type_ = reinterpret_cast<uintptr_t>(find_symbol(RTLD_DEFAULT, "PyCode_Type"));
  is_running_ = find_global<int()>("Py_IsInitialized");
  get_thread_state_ = find_global<uintptr_t()>("PyGILState_GetThisThreadState");
  address_to_line_ = find_global<int(uintptr_t, int)>("PyCode_Addr2Line");
  if (code_type_ == 0 || !is_running_ || !get_thread_state_ || !address_to_line_) return;
  layout_ = find_layout(version());

  // Its code lies before its data.
  if (Dl_info interpreter{}; dladdr(reinterpret_cast<void*>(code_type_), &interpreter) != 0) {
    text_begin_ = reinterpret_cast<uintptr_t>(interpreter.dli_fbase);
    text_size_ = code_type_ - text_begin_;
  }
}

Python::Text Python::read_string(uintptr_t code, size_t member) const {
  constexpr uint8_t kCompact = 1 << 5, kAscii = 1 << 6;
  const uintptr_t text = read_memory(code + member);
  const auto state = read_memory<uint8_t>(text + kTextState);
  if ((state & kCompact) == 0) return {};
  const size_t width = (state >> 2) & 7;
  const uintptr_t start = text + ((state & kAscii) != 0 ? layout_->ascii_text : layout_->wide_text);
  return {{reinterpret_cast<const char*>(start), read_memory(text + kTextLength) * width}, width};
}

std::string Python::get_file_name(Frame frame) const {
  const auto [bytes, width] = read_string(frame.code, layout_->code_file);
  return to_utf8(bytes, width);
}

std::string Python::get_function_name(Frame frame) const {
  const auto [bytes, width] = read_string(frame.code, layout_->code_name);
  return to_utf8(bytes, width);
}

void Python::append(Stack& stack, uintptr_t thread) const {
  const Layout& layout = *layout_;
  uintptr_t frame = read_memory(thread + layout.thread_frame);
  if (layout.cframe_frame && frame != 0) frame = read_memory(frame + *layout.cframe_frame);
  for (; frame != 0 && stack.count < stack.frame_storage.size(); frame = read_memory(frame + layout.frame_caller)) {
    if (layout.frame_owner != 0 && read_memory<uint8_t>(frame + layout.frame_owner) >= kOwnedByInterpreter) continue;
    const uintptr_t code = read_memory(frame + layout.frame_code) & ~kTagBits;
    if (code == 0 || read_memory(code + kObjectType) != code_type_) continue;
    const uintptr_t instruction = frame + layout.frame_instruction;
    const int offset = layout.code_bytes != 0 ? static_cast<int>(read_memory(instruction) - (code + layout.code_bytes))
                                              : read_memory<int>(instruction) * layout.instruction_size;
    const auto line = static_cast<uint32_t>(std::max(0, address_to_line_(code, offset)));
    stack.frame_storage[stack.count++] = {code, line};
    const std::hash<std::string_view> hash;
    for (const uint64_t part : {hash(read_string(code, layout.code_file).bytes),
                                hash(read_string(code, layout.code_name).bytes), uint64_t{line}})
      stack.digest = (std::rotl(stack.digest, 23) ^ part) * 0x9e37'79b9'7f4a'7c15;
  }
}

void Python::remember_thread(uintptr_t thread) {
  if (!std::ranges::contains(callers_, thread, [](const auto& caller) { return caller.load(); }))
    callers_[caller_count_++ % callers_.size()] = thread;
}

bool Python::waits_for_autograd(uintptr_t thread) const {
  static constexpr auto kName = std::to_array("_engine_run_backward");
  uintptr_t frame = try_read_memory(thread + layout_->thread_frame);
  if (layout_->cframe_frame) frame = try_read_memory(frame + *layout_->cframe_frame);
  const uintptr_t name =
      try_read_memory((try_read_memory(frame + layout_->frame_code) & ~kTagBits) + layout_->code_name);
  return try_read_memory<std::remove_const_t<decltype(kName)>>(name + layout_->ascii_text) == kName;
}

// If only one thread is inside backward(), it waits for the calling one, and so its frames do not change either.
uintptr_t Python::find_thread_in_backward() const {
  uintptr_t found = 0;
  for (const uintptr_t thread : callers_) {
    if (thread == 0 || !waits_for_autograd(thread)) continue;
    if (found != 0) return 0;
    found = thread;
  }
  return found;
}

void Python::read(Stack& stack) {
  if (layout_ == nullptr || is_running_() == 0) return;
  const uintptr_t thread = get_thread_state_();
  if (thread != 0) append(stack, thread);
  if (!is_autograd_thread()) {
    if (stack.count != 0) remember_thread(thread);
  } else if (const uintptr_t waiting = find_thread_in_backward()) {
    append(stack, waiting);
  }
}

}  // namespace cudarr::agent
