// What the mock program and the mock debugger API, which runs in the recorder's process, agree on.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <string>

namespace mock {

inline uint64_t get_environment_integer(const char* variable, uint64_t fallback) {
  const char* text = std::getenv(variable);
  return text != nullptr ? std::stoull(text) : fallback;
}

// In the image that MOCK_IMAGE names. The defaults are for tests/cubin/data/ok_divergent_recursion_rdc.relocated.elf.
inline const char* get_kernel_symbol() {
  const char* symbol = std::getenv("MOCK_KERNEL");
  return symbol != nullptr ? symbol : "_Z9score_allPji";
}
inline uint64_t get_entry_address() { return get_environment_integer("MOCK_ENTRY", 0x7f7a0f7aed00); }

// They signal each other with files in the directory MOCK_DIRECTORY: "loaded", "acknowledged", "launched". "calls"
// lists the API's functions that were used, and "debugger" has the id of the process that used them.
inline std::string get_file_path(const char* name) { return std::string(std::getenv("MOCK_DIRECTORY")) + "/" + name; }

}  // namespace mock
