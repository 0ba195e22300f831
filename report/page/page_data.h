// The parts of the page's data. trace.d.ts describes them, as the page's script sees them.
#pragma once

#include <map>
#include <nlohmann/json_fwd.hpp>
#include <set>
#include <string>

#include "analysis/fault/faults.h"
#include "replayer/expression/expression.h"

namespace cudarr::page {

// The page before and after its data. shell.cmake makes them.
extern const char kHead[], kTail[];

// The source lines that the page refers to.
class Sources {
 public:
  // [index of the file, line], or null for no file.
  nlohmann::json add_reference(std::string_view path, uint32_t line);
  // Each file's coloured text near those lines.
  nlohmann::json make_files_json(const Trace& trace, size_t budget);
  // The lines that make_files_json() has returned, by path.
  const std::map<std::string, std::set<uint32_t>>& get_included_lines() const { return included_lines_; }

 private:
  struct File {
    size_t index = 0;
    std::set<uint32_t> lines;
  };
  std::map<std::string, File> files_;
  std::map<std::string, std::set<uint32_t>> included_lines_;
};

// The steps of a warp from `first` to `last`, both included.
struct Window {
  WarpId warp;
  WarpStep first, last;
  unsigned lane = 0;              // Its variables are evaluated at every step.
  std::span<const Fault> faults;  // All of the trace, if the window ends at one.

  bool contains(StepPosition position) const {
    return position.warp == warp && position.step >= first && position.step <= last;
  }
};

Result<nlohmann::json> make_history_json(const Trace& trace, const Window& window, Evaluator& evaluator,
                                         Sources& sources);

}  // namespace cudarr::page
