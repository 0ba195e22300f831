// The requests that set breakpoints.
#include "cli/dap/requests.h"

#include "common/strings.h"

namespace cudarr::dap {
namespace {

RequestedBreakpoint parse_requested_breakpoint(BreakpointKind kind, const Fields& fields, const Numbering& numbering) {
  RequestedBreakpoint requested{.condition = fields.get_string_or_empty("condition"),
                                .hit_condition = fields.get_string_or_empty("hitCondition")};
  if (kind == BreakpointKind::kLine)
    requested.number = std::min<uint64_t>(fields.get_unsigned("line"), UINT32_MAX) + 1 - numbering.first_line;
  if (kind == BreakpointKind::kFunction) requested.name = trim(fields.get_string("name"));
  if (kind == BreakpointKind::kInstruction) {
    requested.name = fields.get_string("instructionReference");
    requested.number = fields.get_optional_integer("offset").value_or(0);
  }
  if (kind == BreakpointKind::kData) {
    const std::string access = fields.get_string_or_empty("accessType");
    requested.name = fields.get_string("dataId");
    requested.access = access == "read"        ? WatchKind::kRead
                       : access == "readWrite" ? WatchKind::kAccess
                                               : WatchKind::kWrite;
  }
  return requested;
}

Response set_breakpoints(BreakpointKind kind, Replay& replay, const Fields& arguments) {
  const Source source = parse_source(arguments.object("source"));
  if (kind == BreakpointKind::kLine && source.path.empty() && source.reference == 0)
    return fail("The argument \"source\" needs a path or a sourceReference.");
  std::vector<RequestedBreakpoint> requested_breakpoints;
  for (const Fields& fields : arguments.get_array("breakpoints"))
    requested_breakpoints.push_back(parse_requested_breakpoint(kind, fields, replay.numbering));
  Json results = Json::array();
  for (const Result<ResolvedBreakpoint>& resolved : replay.breakpoints.replace(kind, source, requested_breakpoints)) {
    Json& result = results.emplace_back(Json{{"verified", resolved.has_value()}});
    set_unless_empty(result, "message",
                     escape_unprintable(resolved ? resolved->warning : resolved.error().message, true));
    if (!resolved) result["reason"] = "failed";
    if (resolved) result["id"] = resolved->number;
    if (resolved && resolved->line > 0) result["line"] = replay.numbering.to_editor(resolved->line);
  }
  return Json{{"breakpoints", std::move(results)}};
}

Response get_data_breakpoint_info(Replay& replay, const Fields& arguments) {
  const std::string name = arguments.get_string("name");
  const int64_t container = arguments.get_optional_integer("variablesReference").value_or(0);
  const auto subject = container != 0 ? replay.variables.find_scoped_expression(container, name)
                                      : make_scoped_expression(replay, arguments, name);
  const auto id =
      subject.and_then([&](const ScopedExpression& found) { return replay.breakpoints.register_data_id(found); });
  if (!id) return Json{{"dataId", nullptr}, {"description", escape_unprintable(id.error().message, true)}};
  return Json{{"dataId", *id},
              {"description", escape_unprintable(subject->expression)},
              {"accessTypes", Json::array({"read", "write", "readWrite"})}};
}

}  // namespace

Handlers get_breakpoint_handlers() {
  return {{"setBreakpoints", std::bind_front(set_breakpoints, BreakpointKind::kLine)},
          {"setFunctionBreakpoints", std::bind_front(set_breakpoints, BreakpointKind::kFunction)},
          {"setInstructionBreakpoints", std::bind_front(set_breakpoints, BreakpointKind::kInstruction)},
          {"setDataBreakpoints", std::bind_front(set_breakpoints, BreakpointKind::kData)},
          {"dataBreakpointInfo", get_data_breakpoint_info}};
}

}  // namespace cudarr::dap
