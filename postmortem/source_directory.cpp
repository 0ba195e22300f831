#include "postmortem/source_directory.h"

#include <algorithm>
#include <climits>

#include "common/system.h"

namespace cudarr {
namespace {

constexpr uintmax_t kMaxSourceBytes = 8 << 20;
constexpr size_t kMaxSuffixComponents = 32;

// This includes "..".
bool is_hidden_name(const std::filesystem::path& name) { return name.native().starts_with('.'); }

}  // namespace

std::optional<std::string> read_source_text(const std::filesystem::path& path) {
  std::error_code error;
  const uintmax_t size = std::filesystem::file_size(path, error);  // It fails unless the file is regular.
  // The files of /proc claim to be empty, and some of them never end.
  if (error || size == 0 || size > kMaxSourceBytes) return std::nullopt;
  auto text = read_file(path);
  if (!text || text->contains('\0')) return std::nullopt;
  return std::move(*text);
}

Result<SourceDirectory> SourceDirectory::open(const std::filesystem::path& path) {
  std::error_code error;
  std::filesystem::path root = std::filesystem::canonical(path, error);
  if (error || !std::filesystem::is_directory(root, error))
    return fail("cannot read sources from {}: {}", path.string(), error ? error.message() : "it is not a directory");
  return SourceDirectory(std::move(root));
}

std::optional<SourceFile> SourceDirectory::find_source(const CodeFile& file) const {
  if (file.path.size() > PATH_MAX || file.path.contains('\0')) return std::nullopt;
  const std::filesystem::path recorded_path = std::filesystem::path(file.path).lexically_normal().relative_path();
  std::vector<std::filesystem::path> suffixes;
  for (auto name = recorded_path.end(); name != recorded_path.begin() && suffixes.size() < kMaxSuffixComponents;) {
    if (is_hidden_name(*--name)) break;
    suffixes.push_back(suffixes.empty() ? *name : *name / suffixes.back());
  }
  for (auto suffix = suffixes.rbegin(); suffix != suffixes.rend(); ++suffix) {
    std::error_code error;
    const std::filesystem::path real_path = std::filesystem::canonical(root_ / *suffix, error);
    // A symbolic link may lead out of the directory.
    const std::filesystem::path relative_path = real_path.lexically_relative(root_);
    if (error || std::any_of(relative_path.begin(), relative_path.end(), is_hidden_name)) continue;
    // A checkout changes a file's modification time, so only its size is compared.
    if (auto text = read_source_text(real_path)) {
      const bool is_edited = file.size != 0 && file.size != text->size();
      return SourceFile{.path = file.path, .text = std::move(*text), .edited = is_edited};
    }
  }
  return std::nullopt;
}

}  // namespace cudarr
