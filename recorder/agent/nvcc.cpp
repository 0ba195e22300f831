// A program like PyCUDA runs nvcc in a temporary directory, and deletes the directory before it loads the cubin. The
// agent is preloaded into nvcc's processes too, and there it enables line information and saves the source.
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <ranges>
#include <set>

#include "common/system.h"
#include "recorder/agent/mode.h"
#include "recorder/protocol/source_store.h"

namespace cudarr::agent {
namespace {

namespace fs = std::filesystem;
using Arguments = std::span<char* const>;

bool has_any_option(Arguments arguments, std::initializer_list<std::string_view> options) {
  return std::ranges::find_first_of(arguments, options) != arguments.end();
}

// A build outside the temporary directory is not modified.
void enable_line_info(Arguments arguments) {
  const fs::path temporary = fs::canonical(fs::temp_directory_path()) / "";
  const auto is_temporary_source = [&](std::string_view word) {
    return word.ends_with(".cu") && fs::weakly_canonical(fs::absolute(word)).native().starts_with(temporary.native());
  };
  if (!has_any_option(arguments, {"-cubin", "--cubin", "-ptx", "--ptx", "-fatbin", "--fatbin"}) ||
      has_any_option(arguments, {"-G", "--device-debug"}) || std::ranges::none_of(arguments, is_temporary_source))
    return;
  const char* flags = std::getenv("NVCC_APPEND_FLAGS");
  setenv("NVCC_APPEND_FLAGS", format_text("{} -lineinfo", flags != nullptr ? flags : "").c_str(), 1);
}

// The preprocessor's line markers, as in `# 12 "kernel.cu" 2`, name every file that went into its output.
void save_sources(const char* preprocessed) {
  const std::string text = read_file(preprocessed).value_or("");
  std::set<std::string_view> paths;
  for (const auto part : std::views::split(std::string_view(text), '\n')) {
    const std::string_view line(part);
    const size_t open = line.starts_with("# ") ? line.find('"') : std::string_view::npos;
    if (open != std::string_view::npos) paths.insert(line.substr(open + 1, line.rfind('"') - open - 1));
  }
  for (const std::string_view path : paths) {
    if (path.empty() || path.starts_with("/usr/") || path.contains("/bin/../") || path.contains("-packages/")) continue;
    const fs::path absolute = fs::absolute(path);
    struct stat status{};
    if (stat(absolute.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) continue;
    if (const auto source = read_file(absolute))
      store_source(get_job_directory(), {absolute, source->size(), static_cast<uint64_t>(status.st_mtime)}, *source);
  }
}

[[gnu::constructor]] void on_process_start(int count, char** words) {
  const std::string_view program = program_invocation_short_name;
  const bool is_nvcc = program.starts_with("nvcc");  // Installers put it behind scripts, as nvcc.real or nvcc-13.
  if ((!is_nvcc && program != "cicc") || get_mode() != Mode::kRecord) return;
  const Arguments arguments(words, count);
  try {
    if (is_nvcc) return enable_line_info(arguments);
    if (!has_any_option(arguments, {"-generate-line-info", "-g"})) return;
    for (const char* word : arguments)
      if (std::string_view(word).ends_with(".ii")) save_sources(word);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the source is lost, and the compiler continues.
  }
}

}  // namespace
}  // namespace cudarr::agent
