#include "tests/support/paths.h"

#include <string>

namespace cudarr::test {

std::filesystem::path get_source_path(std::string_view relative) {
  return std::filesystem::path(CUDARR_SOURCE_DIR) / relative;
}

std::filesystem::path get_build_path(std::string_view relative) {
  return std::filesystem::path(CUDARR_BINARY_DIR) / relative;
}

std::filesystem::path get_fixture_path(std::string_view name) {
  return get_source_path("tests/traces") / (std::string(name) + ".cdr");
}

}  // namespace cudarr::test
