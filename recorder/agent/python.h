// Reads the Python stack behind a call to the driver.
//
// PyTorch and CuPy call the driver without the GIL, and taking it here could deadlock with their own
// locks. But a thread's frames do not change while it is inside a call, so they are read directly, as a profiler would.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace cudarr::agent {

class Python {
 public:
  struct Frame {
    uintptr_t code;
    uint32_t line;
  };
  struct Stack {
    std::array<Frame, 128> frame_storage;
    size_t count = 0;
    uint64_t digest = 0;  // Of names and lines, since the address of a code object is used again.

    std::span<const Frame> frames() const { return std::span(frame_storage).first(count); }  // Innermost first.
  };

  Python();
  bool is_unsupported() const { return present_ && layout_ == nullptr; }
  bool is_interpreter(uintptr_t address) const { return address - text_begin_ < text_size_; }

  void read(Stack& stack);
  // These require that the thread is still inside its call, and return UTF-8.
  std::string get_file_name(Frame frame) const;
  std::string get_function_name(Frame frame) const;

 private:
  struct Layout;
  struct Text {
    std::string_view bytes;
    size_t width = 1;  // Of a character.
  };

  static const Layout* find_layout(std::string_view version);
  Text read_string(uintptr_t code, size_t member) const;
  void append(Stack& stack, uintptr_t thread) const;
  void remember_thread(uintptr_t thread);
  bool waits_for_autograd(uintptr_t thread) const;
  uintptr_t find_thread_in_backward() const;

  bool present_ = false;
  const Layout* layout_ = nullptr;
  uintptr_t text_begin_ = 0, text_size_ = 0;
  uintptr_t code_type_ = 0;
  int (*is_running_)() = nullptr;
  uintptr_t (*get_thread_state_)() = nullptr;
  int (*address_to_line_)(uintptr_t code, int offset) = nullptr;

  std::array<std::atomic<uintptr_t>, 16>
      callers_{};  // The latest threads to begin using the GPU. Some may have exited.
  std::atomic<size_t> caller_count_ = 0;
};

// Called with the GIL held, for each extension module that Python is about to initialize.
void on_python_module_init(std::string_view init_function);

}  // namespace cudarr::agent
