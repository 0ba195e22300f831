// A driver call of the program, intercepted by a hook.
//
// Hooked functions take integers and pointers, each in a register or a stack slot of its own, and cuIpcOpenMemHandle a
// handle that fills eight slots. So one signature of six registers and eight slots serves them all: words past a
// function's own are never used.
#pragma once

#include <cuda.h>

#include <array>
#include <cerrno>
#include <cstdint>
#include <optional>
#include <tuple>
#include <type_traits>
#include <utility>

namespace cudarr::agent {

using Word = uintptr_t;
using Words = std::array<Word, 14>;
using WordFunction = CUresult(Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word);

inline constexpr int kNoStream = -1;

class Call {
 public:
  Call(void* target, const Words& words, int stream_argument, bool per_thread)
      : target_(target), words_(words), stream_argument_(stream_argument), per_thread_(per_thread) {}
  Call(const Call&) = delete;
  ~Call() { errno = errno_; }

  // Passes the call to the driver unless that has been done, and returns whether it succeeded.
  bool forward() {
    if (!result_) {
      errno = errno_;
      result_ = std::apply(reinterpret_cast<WordFunction*>(target_), words_);
      errno_ = errno;
    }
    return result_ == CUDA_SUCCESS;
  }
  CUresult result() const { return *result_; }
  void* target() const { return target_; }

  template <class T>
  T argument(size_t index) const {
    if constexpr (std::is_pointer_v<T>) {
      return reinterpret_cast<T>(words_[index]);
    } else {
      return static_cast<T>(words_[index]);
    }
  }

  // These modify the call that forward() makes.
  void redirect(void* target) { target_ = target; }
  template <class T>
  void set_argument(size_t index, T value) {
    if constexpr (std::is_pointer_v<T>) {
      words_[index] = reinterpret_cast<Word>(value);
    } else {
      words_[index] = value;
    }
  }

  bool has_stream() const { return stream_argument_ != kNoStream; }
  // The stream argument, or the default stream for a function that has none. Never null.
  CUstream stream() const { return resolve_stream(has_stream() ? argument<CUstream>(stream_argument_) : nullptr); }
  CUstream resolve_stream(CUstream stream) const {
    if (stream != nullptr) return stream;
    return per_thread_ ? CU_STREAM_PER_THREAD : CU_STREAM_LEGACY;
  }

 private:
  void* target_;
  Words words_;
  int stream_argument_;
  bool per_thread_;
  int errno_ = errno;
  std::optional<CUresult> result_;
};

// Invokes `handler` with the call's leading arguments, converted to its parameter types.
template <class... Parameters>
void invoke_handler(void (*handler)(Call&, Parameters...), Call& call) {
  [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
    handler(call, call.argument<Parameters>(kIndex)...);
  }(std::index_sequence_for<Parameters...>());
}

}  // namespace cudarr::agent
