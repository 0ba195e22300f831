#include "cli/dap/sources.h"

#include <algorithm>
#include <set>

#include "common/strings.h"
#include "common/system.h"
#include "common/text.h"
#include "replayer/session/sites.h"
#include "replayer/source_location.h"

namespace cudarr::dap {
namespace {

std::string normalize_text(std::string_view text) {
  std::string plain(strip_byte_order_mark(text));
  std::erase(plain, '\r');
  return plain;
}

// Nothing if the editor's name is not that of a file here.
std::optional<std::string> read_local_text(const std::string& path) {
  std::error_code error;
  if (!path.starts_with('/') || !std::filesystem::is_regular_file(path, error)) return std::nullopt;
  const auto text = read_file(path);
  return text ? std::optional(normalize_text(*text)) : std::nullopt;
}

Result<std::set<std::string>> find_files_with_code(const Trace& trace) {
  std::set<std::string> paths;
  for (CodeId id; id.value < trace.code_count(); id = id + 1) {
    CUDARR_TRY(code, trace.get_code(id));
    for (const CodeFile& file : code->files) paths.insert(file.path);
  }
  return paths;
}

}  // namespace

std::optional<std::string_view> Sources::find_recorded_text(std::string_view recorded) const {
  const auto files = trace_.get_sources().value_or(std::span<const SourceFile>());
  const auto found = std::ranges::find(files, recorded, &SourceFile::path);
  return found == files.end() ? std::nullopt : std::optional(strip_byte_order_mark(found->text));
}

Source Sources::to_editor_source(const std::string& recorded) {
  const std::string name = escape_unprintable(get_base_name(recorded));
  if (const auto local = local_.find(recorded); local != local_.end()) return {name, local->second};
  const int64_t index = std::ranges::find(referenced_, recorded) - referenced_.begin();
  if (index == std::ssize(referenced_)) referenced_.push_back(recorded);
  return {name, escape_unprintable(recorded), index + 1, find_recorded_text(recorded).has_value()};
}

Result<MatchedFile> Sources::match_file(const Source& source) {
  if (source.reference > 0 && source.reference <= std::ssize(referenced_)) {
    const std::string& recorded = referenced_[source.reference - 1];
    // An editor may have retained the number from another session.
    if (source.path.empty() || source.path == escape_unprintable(recorded)) return MatchedFile{recorded};
  }
  if (source.path.empty()) return fail("There is no source with the reference {}.", source.reference);

  CUDARR_TRY(paths, find_files_with_code(trace_));
  if (paths.empty()) return fail("The recorded code has no line information. Compile with -lineinfo or -G.");
  const std::optional<std::string> local = source.reference > 0 ? std::nullopt : read_local_text(source.path);
  // The same text makes a match even in another directory, since the trace may come from another machine.
  std::tuple<bool, bool, size_t> best;
  MatchedFile file;
  for (const std::string& path : paths) {
    if (get_base_name(path) != get_base_name(source.path)) continue;
    const auto text = find_recorded_text(path);
    const bool same = local && text && normalize_text(*text) == *local;
    // nvim-dap puts a scheme of its own before the path of a text that it has fetched.
    const bool named = matches_file_name(source.path, path) || matches_file_name('/' + source.path, path);
    if (const std::tuple rank{same, named, path.size()}; (same || named) && rank > best) {
      best = rank;
      file.recorded = path;
    }
  }
  if (file.recorded.empty()) return fail("This recording holds no GPU code from {}.", source.path);
  if (local && (std::get<0>(best) || !find_recorded_text(file.recorded))) {
    local_[file.recorded] = source.path;
  } else if (local) {
    local_.erase(file.recorded);
    file.warning = "This file differs from the one that was recorded. The line is taken as one of the recorded text.";
  }
  return file;
}

Result<std::string_view> Sources::get_text(const Source& source) {
  CUDARR_TRY(file, match_file(source));
  if (const auto text = find_recorded_text(file.recorded)) return *text;
  return fail("The recording holds no text of {}.", file.recorded);
}

}  // namespace cudarr::dap
