// Recognizes the files of libraries, as opposed to the user's code, by their names.
#pragma once

#include <algorithm>
#include <array>
#include <string_view>

namespace cudarr {

// Whether `path` is a header of the operating system or of the C++ standard library.
constexpr bool is_system_header(std::string_view path) {
  return path.starts_with("/usr/include/") || path.contains("/include/c++/");
}

// Whether `file_name` is a shared object of PyTorch or of one of NVIDIA's compute libraries.
constexpr bool is_compute_library(std::string_view file_name) {
  constexpr std::array<std::string_view, 9> kPrefixes = {"libcublas",   "libcudnn",    "libcufft",
                                                         "libcurand",   "libcusolver", "libcusparse",
                                                         "libcutensor", "libnccl",     "libtorch"};
  return std::ranges::any_of(kPrefixes, [file_name](std::string_view prefix) { return file_name.starts_with(prefix); });
}

}  // namespace cudarr
