// Source files as an editor names them.
//
// The editor is never sent to a file that the trace names: it fetches the recorded text by a number. Once it has itself
// named a file that has that very text, the user sees that one instead.
#pragma once

#include <map>
#include <vector>

#include "replayer/trace.h"

namespace cudarr::dap {

struct Source {
  std::string name, path;
  int64_t reference = 0;  // 0 for a file of the user's.
  bool has_text = true;
};

struct MatchedFile {
  std::string recorded;  // As the trace names it.
  std::string warning;
};

class Sources {
 public:
  explicit Sources(const Trace& trace) : trace_(trace) {}

  Source to_editor_source(const std::string& recorded);
  Result<MatchedFile> match_file(const Source& source);
  Result<std::string_view> get_text(const Source& source);

 private:
  std::optional<std::string_view> find_recorded_text(std::string_view recorded) const;

  const Trace& trace_;
  std::vector<std::string> referenced_;
  std::map<std::string, std::string> local_;  // The user's own copy of each recorded file.
};

}  // namespace cudarr::dap
