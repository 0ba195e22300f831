#include "replayer/source_location.h"

#include <algorithm>
#include <array>

#include "common/format.h"
#include "common/library_paths.h"
#include "common/text.h"

namespace cudarr {

bool is_library_file(std::string_view path) {
  constexpr std::array<std::string_view, 5> kLibraryDirectories = {
      "-linux/include/", "/bin/../include/", "/cuda/include/", "/include/crt/", "-packages/nvidia/"};
  return is_system_header(path) ||
         std::ranges::any_of(kLibraryDirectories, [&](std::string_view directory) { return path.contains(directory); });
}

SourceLine get_user_line(const Code& code, InstructionIndex instruction) {
  const std::string& function = code.functions[code[instruction].function].symbol;
  if (!code[instruction].location) return {.function = function};
  const SourceLocation* location = &code.locations[*code[instruction].location];
  while (location->caller && is_library_file(code.files[location->file].path))
    location = &code.locations[*location->caller];
  return {code.files[location->file].path, location->line, location->caller ? location->inlined : function};
}

const HostFrame* find_user_frame(const HostStack& stack) {
  const auto found = std::ranges::find(stack, false, &HostFrame::library);
  return found == stack.end() ? nullptr : &*found;
}

std::string describe_caller(const HostFrame& caller, std::string_view callee_file) {
  return caller.file == callee_file ? format_text("line {}", caller.line)
                                    : format_text("{}:{}", get_base_name(caller.file), caller.line);
}

std::string_view get_base_name(std::string_view path) { return path.substr(path.rfind('/') + 1); }

std::string describe_location(const Code& code, InstructionIndex instruction) {
  const SourceLine source = get_user_line(code, instruction);
  if (!source.file.empty()) return format_text("{}:{}", get_base_name(source.file), source.line);
  const Function& function = code.functions[code[instruction].function];
  return format_text("{}+{:#x}", get_short_name(function.symbol),
                     code[instruction].address - code[function.first].address);
}

std::string get_short_name(const std::string& symbol) {
  constexpr size_t kMaxFullLength = 60;
  std::string name = get_function_name(symbol);
  if (name.size() <= kMaxFullLength) return name;
  std::string shortened;
  int depth = 0;
  for (const char character : name) {
    if (character == '<' && depth++ == 0) shortened += "<...>";
    if (depth == 0) shortened += character;
    if (character == '>' && depth > 0) --depth;
  }
  return depth == 0 ? shortened : name;  // The brackets of an operator< do not pair up.
}

}  // namespace cudarr
