#include "recorder/protocol/source_store.h"

#include <unistd.h>

#include "common/system.h"

namespace cudarr {
namespace {

namespace fs = std::filesystem;

fs::path get_stored_path(const fs::path& directory, const CodeFile& file) {
  const size_t digest = std::hash<std::string>()(fs::path(file.path).lexically_normal());
  return directory / format_text("source-{:x}-{}-{}", digest, file.size, file.modified);
}

}  // namespace

bool store_source(const fs::path& directory, const CodeFile& file, std::string_view text) {
  // link() publishes the file atomically.
  const fs::path temporary_path = directory / format_text("partial-{}", gettid());
  const bool added =
      write_file(temporary_path, text) && link(temporary_path.c_str(), get_stored_path(directory, file).c_str()) == 0;
  unlink(temporary_path.c_str());
  return added || load_stored_source(directory, file) == text;
}

std::optional<std::string> load_stored_source(const fs::path& directory, const CodeFile& file) {
  auto text = read_file(get_stored_path(directory, file));
  return text ? std::optional(std::move(*text)) : std::nullopt;
}

fs::path add_path_suffix(const fs::path& path, unsigned number) {
  if (number == 1) return path;
  return path.parent_path() / format_text("{}-{}{}", path.stem().string(), number, path.extension().string());
}

}  // namespace cudarr
