// Temporary source text, saved in the job's directory under the name that its line table will give it. The process
// that compiles need not be the one that launches, and may never start CUDA. The agent links this too.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "sass/code.h"

namespace cudarr {

// Returns whether the store now has this text for the file. It never replaces another.
bool store_source(const std::filesystem::path& directory, const CodeFile& file, std::string_view text);
std::optional<std::string> load_stored_source(const std::filesystem::path& directory, const CodeFile& file);

// "kernel.cu" for 1, "kernel-2.cu" for 2.
std::filesystem::path add_path_suffix(const std::filesystem::path& path, unsigned number);

}  // namespace cudarr
