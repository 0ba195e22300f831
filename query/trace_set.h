// The traces that a query runs over. Each is opened when it is needed, and only a few stay open.
#pragma once

#include <filesystem>
#include <functional>
#include <list>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "common/result.h"
#include "query/filter.h"
#include "replayer/trace.h"

namespace cudarr::sql {

class OpenTrace;

using InterruptCheck = std::function<bool()>;  // Polled during long work.
using TraceOpener = std::function<Result<Trace>(const std::string& path)>;

inline constexpr std::string_view kInterruptedMessage = "interrupted";

bool has_trace_name(std::string_view path);  // A .cdr, or a .zip as `cudarr pack` makes.

class TraceSet {
 public:
  // A directory expands to each file under it that has_trace_name(). A single file must be readable.
  static Result<TraceSet> find(std::span<const std::string> paths, InterruptCheck interrupted = {},
                               TraceOpener open_trace = Trace::open);
  static TraceSet from_open_trace(const Trace& trace, InterruptCheck interrupted = {});

  // Whether the user named several files, or a directory. How many it holds does not change the shape of a result.
  bool is_multiple() const { return is_multiple_; }
  size_t size() const { return names_.size(); }
  const std::string& name(size_t index) const { return names_[index]; }
  std::vector<size_t> select(const Filter& filter) const;  // Those that match the conditions on `trace`.
  std::optional<size_t> find_index(std::string_view name) const;
  bool is_interrupted() const { return interrupted_(); }

  Result<std::shared_ptr<OpenTrace>> open(size_t index);

  // One unreadable trace among many does not end the query: the error is stored, and this succeeds. Otherwise it is
  // returned.
  Result<> skip_unreadable_trace(size_t index, Error error);
  void check_unopened();
  void add_notice(std::string message) { diagnostics_.push_back({std::move(message)}); }
  // One for each unreadable trace, each truncated trace and each notice, once. Only the first kind is a failure.
  std::vector<Error> take_diagnostics();
  bool has_unreadable_traces() const { return !unreadable_indices_.empty(); }

 private:
  TraceSet(std::vector<std::string> names, bool many, InterruptCheck interrupted);

  std::vector<std::string> names_;
  KeyIndex by_name_;
  bool is_multiple_;
  InterruptCheck interrupted_;
  TraceOpener open_trace_ = Trace::open;
  std::list<std::pair<size_t, std::shared_ptr<OpenTrace>>> open_;  // The latest first.
  std::vector<bool> open_attempted_;
  std::set<size_t> unreadable_indices_;
  std::vector<Error> diagnostics_;
};

}  // namespace cudarr::sql
