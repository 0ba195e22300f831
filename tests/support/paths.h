// Where tests find the project's files.
#pragma once

#include <filesystem>
#include <string_view>

namespace cudarr::test {

std::filesystem::path get_source_path(std::string_view relative);
std::filesystem::path get_build_path(std::string_view relative);

// The real recording tests/traces/NAME.cdr.
std::filesystem::path get_fixture_path(std::string_view name);

}  // namespace cudarr::test
