// The requests that only produce a response. Those that move or send events are the adapter's own.
#pragma once

#include "cli/dap/breakpoints.h"
#include "cli/dap/fields.h"

namespace cudarr::dap {

// Whether the editor counts from 0 or from 1.
struct Numbering {
  uint64_t first_line = 1, first_column = 1;

  uint64_t to_editor(uint32_t line) const { return std::max(line, 1U) - 1 + first_line; }
};

// All that belongs to the open trace.
struct Replay {
  Replay(Trace opened, std::vector<Fault> faults, const Numbering& editor_numbering)
      : numbering(editor_numbering), trace(std::move(opened)), target(trace, std::move(faults)) {}

  const Numbering& numbering;
  Trace trace;
  Target target;
  Sources sources{trace};
  Variables variables{target};
  EditorBreakpoints breakpoints{target, sources};
  std::string report;
  std::string pending_notice;  // The adapter prints it in the console after the response.
};

using Response = Result<Json>;
using Handlers = std::map<std::string_view, std::function<Response(Replay&, const Fields& arguments)>>;

// By the name of the request.
Handlers get_breakpoint_handlers();
Handlers get_inspection_handlers();

Source parse_source(const Fields& source);
// Also brings the session to the frame that the request names.
Result<ScopedExpression> make_scoped_expression(Replay& replay, const Fields& arguments, std::string_view expression);
Json make_variable_json(const Variable& variable, const char* text_field);

}  // namespace cudarr::dap
