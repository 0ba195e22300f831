// Hooks for JIT compilation of PTX. The driver generates line information, for the source or the PTX, only on request.
#include <algorithm>
#include <cstring>

#include "common/system.h"
#include "recorder/agent/driver.h"
#include "recorder/agent/handlers.h"
#include "recorder/agent/mode.h"

namespace cudarr::agent {
namespace {

// The driver's binary formats all have a zero byte near the start, which ends the search.
bool is_ptx(const void* image) {
  return get_mode() == Mode::kRecord && image != nullptr &&
         std::strstr(static_cast<const char*>(image), ".version") != nullptr;
}

// The indexes select the call's arguments. The driver overwrites some option values with results.
void forward_with_line_info(Call& call, size_t count_index, size_t options_index, size_t values_index) {
  const auto count = call.argument<unsigned>(count_index);
  auto* caller_options = call.argument<CUjit_option*>(options_index);
  auto* results = call.argument<void**>(values_index);
  if (count != 0 && (caller_options == nullptr || results == nullptr)) return;
  std::vector<CUjit_option> options(caller_options, caller_options + count);
  std::vector<void*> values(results, results + count);
  for (size_t i = 0; i < count; ++i)
    if (options[i] == CU_JIT_GENERATE_LINE_INFO || (options[i] == CU_JIT_GENERATE_DEBUG_INFO && values[i] != nullptr))
      return;
  options.push_back(CU_JIT_GENERATE_LINE_INFO);
  values.push_back(reinterpret_cast<void*>(1));
  call.set_argument(count_index, options.size());
  call.set_argument(options_index, options.data());
  call.set_argument(values_index, values.data());
  call.forward();
  for (size_t i = 0; i < count; ++i)
    if (results[i] != values[i]) results[i] = values[i];
}

}  // namespace

void load_module_with_options(Call& call, CUmodule*, const void* image) {
  if (is_ptx(image)) forward_with_line_info(call, 2, 3, 4);
}

void load_module(Call& call, CUmodule*, const void* image) {
  void* with_options = is_ptx(image) ? find_in_driver("cuModuleLoadDataEx") : nullptr;
  if (with_options == nullptr) return;
  call.redirect(with_options);
  call.set_argument(1, image);
  call.set_argument(2, 0);
  forward_with_line_info(call, 2, 3, 4);
}

void load_module_file(Call& call, CUmodule* module, const char* path) {
  if (path == nullptr || !std::string_view(path).ends_with(".ptx")) return;
  if (const auto text = read_file(path)) load_module(call, module, text->c_str());
}

void load_library(Call& call, CUlibrary*, const void* image, CUjit_option*, void**, unsigned count) {
  // A library may be compiled long after this call, so the options have static storage duration.
  static constinit CUjit_option option = CU_JIT_GENERATE_LINE_INFO;
  static constinit uintptr_t value = 1;
  if (count != 0 || !is_ptx(image)) return;
  call.set_argument(2, &option);
  call.set_argument(3, &value);
  call.set_argument(4, 1);
}

void add_to_link(Call& call, CUlinkState, CUjitInputType type) {
  if (type == CU_JIT_INPUT_PTX && get_mode() == Mode::kRecord) forward_with_line_info(call, 5, 6, 7);
}

}  // namespace cudarr::agent
