// The editor's breakpoints, which are the session's own under the same numbers.
#pragma once

#include "cli/dap/sources.h"
#include "cli/dap/variables.h"

namespace cudarr::dap {

enum class BreakpointKind : uint8_t { kLine, kFunction, kInstruction, kData };

struct RequestedBreakpoint {
  std::string name;    // Of a function; or an instruction's reference, or what register_data_id() gave.
  int64_t number = 0;  // A line from 1, or the bytes after an instruction's reference.
  WatchKind access = WatchKind::kWrite;
  std::string condition, hit_condition;

  bool operator==(const RequestedBreakpoint&) const = default;
};

struct ResolvedBreakpoint {
  unsigned number = 0;
  uint32_t line = 0;  // The line that it resolved to, for kLine.
  std::string warning;
};

class EditorBreakpoints {
 public:
  EditorBreakpoints(Target& target, Sources& sources) : target_(target), sources_(sources) {}

  // An editor always sends all of one kind or, for lines, of one source. Those that stay keep their counts of hits.
  std::vector<Result<ResolvedBreakpoint>> replace(BreakpointKind kind, const Source& source,
                                                  std::span<const RequestedBreakpoint> requested);
  // Returns a dataId for a value that can be watched. It is valid until the session ends.
  Result<std::string> register_data_id(const ScopedExpression& subject);

  std::optional<BreakpointKind> get_kind(unsigned number) const;  // Nothing for one that a command has set.
  std::vector<unsigned> take_deleted();                           // Those that commands have deleted.

 private:
  struct Entry {
    BreakpointKind kind;
    std::string source;
    RequestedBreakpoint requested;
    uint32_t line = 0;
  };

  Result<Breakpoint> locate(BreakpointKind kind, const std::string& file, const RequestedBreakpoint& requested);
  Result<Breakpoint> make_watchpoint(const ScopedExpression& subject, WatchKind access, const std::string& condition);
  Result<unsigned> add(Entry entry, const std::string& file);

  Target& target_;
  Sources& sources_;
  std::map<unsigned, Entry> entries_;
  std::map<std::string, ScopedExpression> data_ids_;
};

}  // namespace cudarr::dap
