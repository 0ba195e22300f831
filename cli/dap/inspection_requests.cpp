// The requests that inspect the stopped program: threads, frames, source, values, memory and machine code.
#include <kj/encoding.h>

#include "cli/dap/console.h"
#include "cli/dap/memory.h"
#include "cli/dap/requests.h"
#include "common/strings.h"
#include "replayer/memory/memory.h"
#include "report/fault_text.h"

namespace cudarr::dap {
namespace {

// The protocol counts columns in UTF-16 units.
std::string_view take_utf16_prefix(std::string_view text, uint64_t& units) {
  size_t end = 0;
  uint64_t passed = 0;
  for (; end < text.size(); ++end) {
    const auto byte = static_cast<uint8_t>(text[end]);
    if ((byte & 0xc0) == 0x80) continue;
    if (passed >= units) break;
    passed += byte >= 0xf0 ? 2 : 1;
  }
  units = passed;
  return text.substr(0, end);
}

Json make_source_json(Replay& replay, const std::string& file) {
  const Source source = replay.sources.to_editor_source(file);
  Json json = {{"name", source.name}, {"path", source.path}};
  if (source.reference > 0) json.update({{"sourceReference", source.reference}, {"origin", "the recording"}});
  if (!source.has_text) json["presentationHint"] = "deemphasize";
  return json;
}

Response handle_threads(Replay& replay, const Fields&) {
  Json listed = Json::array();
  for (const auto& [id, name] : replay.target.list_threads()) listed.push_back({{"id", id}, {"name", name}});
  return Json{{"threads", std::move(listed)}};
}

Response handle_stack_trace(Replay& replay, const Fields& arguments) {
  CUDARR_TRY(frames, replay.target.list_frames(arguments.get_integer("threadId")));
  const uint64_t levels = arguments.get_unsigned_or_zero("levels");
  Json listed = Json::array();
  for (uint64_t i = arguments.get_unsigned_or_zero("startFrame"); i < frames.size(); ++i) {
    const ListedFrame& frame = frames[i];
    Json& row = listed.emplace_back(Json{{"id", frame.id}, {"name", frame.name}, {"line", 0}, {"column", 0}});
    if (frame.address) row["instructionPointerReference"] = format_hex_address(*frame.address);
    if (!frame.address) row["presentationHint"] = "label";
    if (!frame.file.empty())
      row.update({{"source", make_source_json(replay, frame.file)},
                  {"line", replay.numbering.to_editor(frame.line)},
                  {"column", replay.numbering.first_column}});
    if (listed.size() == levels) break;
  }
  return Json{{"stackFrames", std::move(listed)}, {"totalFrames", frames.size()}};
}

Response handle_exception_info(Replay& replay, const Fields& arguments) {
  Target& target = replay.target;
  CUDARR_TRY(frame_context, target.find_thread_context(arguments.get_integer("threadId")));
  const auto index = target.find_fault_index(frame_context.position);
  if (!index) return fail("This thread is not stopped at a fault.");
  const Fault& fault = target.debugger().faults[*index];
  const std::string text = format_headline(fault) + (fault.thread ? ", in thread " + to_string(*fault.thread) : "");
  return Json{{"exceptionId", to_string(fault.kind)},
              {"description", escape_unprintable(text)},
              {"breakMode", "unhandled"},
              {"details", {{"stackTrace", replay.report}}}};
}

Response handle_source(Replay& replay, const Fields& arguments) {
  Source requested = parse_source(arguments.object("source"));
  if (requested.reference == 0) requested.reference = arguments.get_optional_integer("sourceReference").value_or(0);
  CUDARR_TRY(text, replay.sources.get_text(requested));
  return Json{{"content", text}};
}

Response handle_scopes(Replay& replay, const Fields& arguments) {
  CUDARR_TRY(frame_context, replay.target.find_frame_context(arguments.get_integer("frameId")));
  CUDARR_TRY(found, replay.variables.list_scopes(frame_context));
  Json listed = Json::array();
  for (const auto& [name, hint, reference] : found) {
    listed.push_back({{"name", name}, {"variablesReference", reference}, {"expensive", false}});
    set_unless_empty(listed.back(), "presentationHint", hint);
  }
  return Json{{"scopes", std::move(listed)}};
}

Response handle_variables(Replay& replay, const Fields& arguments) {
  const std::string filter = arguments.get_string_or_empty("filter");
  const Page page{filter != "indexed", filter != "named", arguments.get_unsigned_or_zero("start"),
                  arguments.get_unsigned_or_zero("count")};
  CUDARR_TRY(found, replay.variables.list_children(arguments.get_integer("variablesReference"), page,
                                                   arguments.object("format").get_bool("hex")));
  Json listed = Json::array();
  for (const Variable& variable : found) {
    Json& row = listed.emplace_back(make_variable_json(variable, "value"));
    row["name"] = escape_unprintable(variable.name);
    set_unless_empty(row, "evaluateName", variable.expression);
  }
  return Json{{"variables", std::move(listed)}};
}

Response handle_completions(Replay& replay, const Fields& arguments) {
  CUDARR_CHECK(make_scoped_expression(replay, arguments, ""));
  const std::string text = arguments.get_string("text");
  uint64_t units =
      std::max(arguments.get_unsigned("column"), replay.numbering.first_column) - replay.numbering.first_column;
  // Only ASCII is replaced, so its bytes are its units.
  const auto [replaced, words] = complete_line(replay.target.debugger(), take_utf16_prefix(text, units));
  Json listed = Json::array();
  for (const std::string& word : words)
    listed.push_back({{"label", escape_unprintable(word)},
                      {"start", units - replaced + replay.numbering.first_column},
                      {"length", replaced}});
  return Json{{"targets", std::move(listed)}};
}

Response handle_read_memory(Replay& replay, const Fields& arguments) {
  CUDARR_TRY(run,
             read_memory_run(replay.target, arguments.get_string("memoryReference"),
                             arguments.get_optional_integer("offset").value_or(0), arguments.get_unsigned("count")));
  // The protocol cannot mark bytes.
  if (run.assumed && !run.bytes.empty())
    replay.pending_notice =
        format_text("The memory view of {} at {} is assumed: it holds {}.\n", format_size(run.bytes.size()),
                    format_hex_address(run.address), kMemoryAssumption);
  return Json{{"address", format_hex_address(run.address)},
              {"data", kj::encodeBase64({run.bytes.data(), run.bytes.size()}).cStr()},
              {"unreadableBytes", run.unknown_byte_count}};
}

Response handle_disassemble(Replay& replay, const Fields& arguments) {
  CUDARR_TRY(base, parse_address(arguments.get_string("memoryReference")));
  CUDARR_TRY(found, disassemble(replay.target, base + arguments.get_optional_integer("offset").value_or(0),
                                arguments.get_optional_integer("instructionOffset").value_or(0),
                                arguments.get_unsigned("instructionCount")));
  Json listed = Json::array();
  for (const ListedInstruction& instruction : found) {
    Json& row = listed.emplace_back(Json{{"address", format_hex_address(instruction.address)},
                                         {"instruction", instruction.text.value_or("<not recorded>")}});
    if (!instruction.text) row["presentationHint"] = "invalid";
    set_unless_empty(row, "symbol", instruction.function);
    if (!instruction.file.empty())
      row.update({{"location", make_source_json(replay, instruction.file)},
                  {"line", replay.numbering.to_editor(instruction.line)}});
  }
  return Json{{"instructions", std::move(listed)}};
}

}  // namespace

Source parse_source(const Fields& source) {
  return {.path = source.has("path") ? source.get_string("path") : "",
          .reference = source.get_optional_integer("sourceReference").value_or(0)};
}

Result<ScopedExpression> make_scoped_expression(Replay& replay, const Fields& arguments, std::string_view expression) {
  CUDARR_TRY(frame_context, replay.target.find_frame_context(arguments.get_optional_integer("frameId")));
  CUDARR_CHECK(replay.target.select_context(frame_context));
  return ScopedExpression{frame_context, std::string(trim(expression))};
}

Json make_variable_json(const Variable& variable, const char* text_field) {
  Json row = {{text_field, variable.text},
              {"variablesReference", variable.reference},
              {"presentationHint", {{"attributes", Json::array({"readOnly"})}}}};
  set_unless_empty(row, "type", variable.type);
  set_unless_empty(row, "memoryReference", variable.memory);
  if (variable.elements > 0) row["indexedVariables"] = std::min<uint64_t>(variable.elements, INT32_MAX);
  return row;
}

Handlers get_inspection_handlers() {
  return {
      {"threads", handle_threads},         {"stackTrace", handle_stack_trace}, {"exceptionInfo", handle_exception_info},
      {"source", handle_source},           {"scopes", handle_scopes},          {"variables", handle_variables},
      {"completions", handle_completions}, {"readMemory", handle_read_memory}, {"disassemble", handle_disassemble}};
}

}  // namespace cudarr::dap
