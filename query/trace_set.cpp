#include "query/trace_set.h"

#include <algorithm>
#include <numeric>

#include "common/path_text.h"
#include "query/open_trace.h"
#include "replayer/trace_builder.h"

namespace cudarr::sql {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxOpenTraces = 4;  // Besides the one that each running scan holds.

Result<std::vector<std::string>> list_traces(const std::string& directory) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::recursive_directory_iterator entry(directory, error), end; !error && entry != end; entry.increment(error)) {
    std::error_code unreadable;  // Opening the file reports the error.
    if (has_trace_name(entry->path().native()) && !entry->is_directory(unreadable)) names.push_back(entry->path());
  }
  if (error) return fail("cannot list all of {}: {}", directory, error.message());
  std::ranges::sort(names);
  return names;
}

}  // namespace

bool has_trace_name(std::string_view path) { return has_extension(path, ".cdr") || has_extension(path, ".zip"); }

TraceSet::TraceSet(std::vector<std::string> names, bool many, InterruptCheck interrupted)
    : names_(std::move(names)),
      by_name_(names_.size(), [this](size_t index) { return Cell(name(index)); }),
      is_multiple_(many),
      interrupted_(interrupted ? std::move(interrupted) : [] { return false; }),
      open_attempted_(names_.size()) {}

Result<TraceSet> TraceSet::find(std::span<const std::string> paths, InterruptCheck interrupted,
                                TraceOpener open_trace) {
  std::vector<std::string> names;
  std::set<std::string> seen;
  bool many = paths.size() > 1;
  for (const std::string& path : paths) {
    std::error_code unreadable;
    const bool is_directory = fs::is_directory(path, unreadable);
    many |= is_directory;
    CUDARR_TRY(found, is_directory ? list_traces(path) : std::vector{path});
    for (std::string& name : found)
      if (seen.insert(name).second) names.push_back(std::move(name));
  }
  if (names.empty()) return fail("there is no .cdr file under {}", paths.size() == 1 ? paths[0] : "these directories");
  TraceSet traces(std::move(names), many, std::move(interrupted));
  traces.open_trace_ = std::move(open_trace);
  if (!many) CUDARR_CHECK(traces.open(0));
  return traces;
}

TraceSet TraceSet::from_open_trace(const Trace& trace, InterruptCheck interrupted) {
  TraceSet traces({trace.path().string()}, false, std::move(interrupted));
  traces.open_.emplace_front(0, std::make_shared<OpenTrace>(trace, traces.interrupted_));
  return traces;
}

std::vector<size_t> TraceSet::select(const Filter& filter) const {
  const auto condition = std::ranges::find(filter.conditions, Pushdown::kTrace, &Condition::pushdown);
  if (condition != filter.conditions.end()) return by_name_.find_rows(*condition);
  std::vector<size_t> all(size());
  std::iota(all.begin(), all.end(), 0);
  return all;
}

std::optional<size_t> TraceSet::find_index(std::string_view name) const {
  const int64_t key = *compute_key(name);
  for (const size_t index : by_name_.find_rows({.ranges = {{key, key}}}))
    if (names_[index] == name) return index;
  return std::nullopt;
}

Result<std::shared_ptr<OpenTrace>> TraceSet::open(size_t index) {
  const auto found = std::ranges::find_if(open_, [&](const auto& entry) { return entry.first == index; });
  if (found != open_.end()) {
    open_.splice(open_.begin(), open_, found);
    return found->second;
  }
  const bool first = !open_attempted_[index];
  open_attempted_[index] = true;
  CUDARR_TRY(trace, open_trace_(names_[index]));
  if (first && trace.is_truncated())
    diagnostics_.push_back({format_text("{}: {}", names_[index], make_truncation_loss({}).detail)});
  if (open_.size() == kMaxOpenTraces) open_.pop_back();
  open_.emplace_front(index, std::make_shared<OpenTrace>(std::move(trace), interrupted_));
  return open_.front().second;
}

Result<> TraceSet::skip_unreadable_trace(size_t index, Error error) {
  if (is_interrupted()) return fail("{}", kInterruptedMessage);
  if (!error.message.contains(names_[index])) error.message = names_[index] + ": " + error.message;
  if (!is_multiple_) return std::unexpected(std::move(error));
  if (unreadable_indices_.insert(index).second) diagnostics_.push_back(std::move(error));
  return {};
}

void TraceSet::check_unopened() {
  for (size_t index = 0; index < size(); ++index) {
    if (open_attempted_[index]) continue;
    if (const auto trace = open(index); !trace && !skip_unreadable_trace(index, trace.error())) return;
  }
}

std::vector<Error> TraceSet::take_diagnostics() { return std::exchange(diagnostics_, {}); }

}  // namespace cudarr::sql
