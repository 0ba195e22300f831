// A DAP session: dispatches requests, starts the replay, runs moves and sends the resulting events.
#include "cli/dap/adapter.h"

#include "cli/dap/connection.h"
#include "cli/dap/console.h"
#include "cli/dap/requests.h"
#include "report/fault_text.h"
#include "report/text_report.h"

namespace cudarr::dap {
namespace {

RequestSummary parse_request_summary(std::string_view body) {
  const Json message = Json::parse(body, nullptr, false);
  const Fields request(message);
  try {
    const std::string command = request.get_string("command");
    return {request.get_integer("seq"), command == "pause",
            command == "cancel" ? request.object("arguments").get_optional_integer("requestId") : std::nullopt};
  } catch (const Error&) {
    return {};  // handle() reports the error when it processes the message.
  }
}

class Adapter {
 public:
  explicit Adapter(TraceInput input) : input_(std::move(input)) {
    handlers_.merge(get_breakpoint_handlers());
    handlers_["configurationDone"] = [this](Replay&, const Fields&) { return handle_configuration_done(); };
    handlers_["restart"] = [this](Replay&, const Fields&) {
      return defer_until_response([this] { send_continued(), start_replay(); });
    };
    handlers_["evaluate"] = [this](Replay&, const Fields& arguments) { return evaluate(arguments); };
  }

  Result<> open(const std::string& path) {
    CUDARR_TRY(trace, input_.open(path));
    CUDARR_TRY(faults, find_faults(trace));
    auto replay = std::make_unique<Replay>(std::move(trace), std::move(faults), numbering_);
    CUDARR_CHECK(replay->target.open().result);
    replay_ = std::move(replay);
    return {};
  }

  void handle(std::string_view body) {
    const Json message = Json::parse(body, nullptr, false);
    const Fields request(message);
    Json response;
    Result<Json> result;
    try {
      if (!message.is_object()) throw Error{message.is_discarded() ? "It is not valid JSON." : "It is not an object."};
      if (request.get_string("type") != "request") throw Error{"It is not a request."};
      response = {{"type", "response"}, {"request_seq", request.get_integer("seq")}, {"command", ""}};
      response["command"] = request.get_string("command");
      result = dispatch(request.get_string("command"), request.object("arguments"));
    } catch (const Error& error) {
      if (response.is_null()) return send_output("stderr", format_text("A message was ignored. {}\n", error.message));
      result = std::unexpected(error);
    }
    response["success"] = result.has_value();
    if (result && !result->is_null()) response["body"] = std::move(*result);
    if (!result) {
      const std::string text = escape_unprintable(result.error().message, true);
      response["message"] = InterruptCatcher::interrupted() ? "cancelled" : text;
      // As a variable, so that braces in it stay as they are.
      response["body"]["error"] = {{"id", 1}, {"format", "{text}"}, {"variables", {{"text", text}}}};
    }
    send(std::move(response));
    if (replay_) send_output("console", std::exchange(replay_->pending_notice, {}));
    if (const auto deferred_action = std::exchange(deferred_action_, nullptr)) deferred_action();
  }

  bool disconnected() const { return disconnected_; }

 private:
  Response dispatch(const std::string& command, const Fields& arguments) {
    if (command == "initialize") return initialize(arguments);
    if (command == "launch" || command == "attach") return launch(arguments);
    if (command == "pause" || command == "cancel") return defer_until_response([this] { report_pause(); });
    if (command == "terminate") return defer_until_response([this] { send_event("terminated"); });
    if (command == "disconnect") return defer_until_response([this] { disconnected_ = true; });
    if (command == "setExceptionBreakpoints") return Json();

    // The debugger's command for each move: by lines, and by instructions.
    static const std::map<std::string_view, std::array<std::string_view, 2>> moves = {
        {"continue", {"continue", "continue"}},
        {"reverseContinue", {"reverse-continue", "reverse-continue"}},
        {"next", {"next", "nexti"}},
        {"stepIn", {"step", "stepi"}},
        {"stepOut", {"finish", "finish"}},
        {"stepBack", {"reverse-next", "reverse-stepi"}},
    };
    if (!handlers_.contains(command) && !moves.contains(command))
      return fail("cudarr does not support the request \"{}\".", command);
    if (!replay_) return fail("No recording is open: \"launch\" must come before \"{}\".", command);
    if (handlers_.contains(command)) return handlers_.at(command)(*replay_, arguments);
    return handle_move(arguments,
                       moves.at(command)[arguments.get_string_or_empty("granularity") == "instruction" ? 1 : 0]);
  }

  // Starting

  Response initialize(const Fields& arguments) {
    if (arguments.get_string_or_empty("pathFormat") == "uri") return fail("cudarr takes paths, not URIs.");
    numbering_.first_line = arguments.get_bool("linesStartAt1", true) ? 1 : 0;
    numbering_.first_column = arguments.get_bool("columnsStartAt1", true) ? 1 : 0;
    Json capabilities;
    for (const char* name :
         {"CancelRequest", "ClipboardContext", "CompletionsRequest", "ConditionalBreakpoints",
          "ConfigurationDoneRequest", "DataBreakpoints", "DelayedStackTraceLoading", "DisassembleRequest",
          "EvaluateForHovers", "ExceptionInfoRequest", "FunctionBreakpoints", "HitConditionalBreakpoints",
          "InstructionBreakpoints", "ReadMemoryRequest", "RestartRequest", "StepBack", "SteppingGranularity",
          "TerminateRequest", "ValueFormattingOptions"})
      capabilities[format_text("supports{}", name)] = true;
    if (replay_) defer_until_response([this] { send_event("initialized"); });
    return capabilities;
  }

  Response launch(const Fields& arguments) {
    if (launched_) return fail("A recording is open already. Start another session for another one.");
    stop_on_entry_ = arguments.get_bool("stopOnEntry");
    const char* field = arguments.has("program") ? "program" : "trace";
    const std::string path = arguments.has(field) ? arguments.get_string(field) : "";
    const bool opens_trace = !replay_;
    std::error_code error;
    if (opens_trace && path.empty()) return fail("Name the recording (a .cdr file) as \"trace\" in the configuration.");
    if (!opens_trace && !path.empty() && !std::filesystem::equivalent(path, replay_->trace.path(), error))
      return fail("The configuration names {}, but the command line named {}.", path, replay_->trace.path().string());
    if (arguments.has("sourceDirectory")) input_.source_directory = arguments.get_string("sourceDirectory");
    if (opens_trace) CUDARR_CHECK(open(path));
    launched_ = true;
    return defer_until_response([this, opens_trace] {
      const auto report = format_text_report(replay_->trace);
      replay_->report = report.value_or("");
      send_output(report ? "console" : "stderr", report ? *report : report.error().message + '\n');
      if (opens_trace) send_event("initialized");
      if (configured_) start_replay();
    });
  }

  Response handle_configuration_done() {
    const bool was_configured = std::exchange(configured_, true);
    return launched_ && !was_configured ? defer_until_response([this] { start_replay(); }) : Json();
  }

  void start_replay() {
    Target& target = replay_->target;
    CommandOutcome outcome = target.open();
    if (stop_on_entry_ || !target.find_fault_index(target.stop()))
      outcome = target.execute(stop_on_entry_ || target.session().breakpoints().empty() ? "start" : "run");
    outcome.output.clear();
    report_outcome(outcome, "entry");
  }

  // Moving

  // An editor offers to pause only once it has the response, so that comes first.
  Response handle_move(const Fields& arguments, std::string_view command) {
    CUDARR_TRY(frame_context, replay_->target.find_thread_context(arguments.get_integer("threadId")));
    CUDARR_CHECK(replay_->target.select_context(frame_context));
    defer_until_response([this, command] {
      Debugger& debugger = replay_->target.debugger();
      const bool reversed = std::exchange(debugger.is_reverse_direction, false);  // A request ignores exec-direction.
      CommandOutcome outcome = replay_->target.execute(command);
      debugger.is_reverse_direction = reversed;
      const bool is_plain_step = outcome.stop_event && outcome.stop_event->reason == StopEvent::Reason::kDone &&
                                 outcome.stop_event->undecided_count == 0 && command != "finish" &&
                                 debugger.displays.empty();
      if (is_plain_step) outcome.output.clear();
      report_outcome(outcome, "step");
    });
    return command == "continue" ? Json{{"allThreadsContinued", true}} : Json();
  }

  // A move that fails still ends in a stop, or the editor would wait for ever.
  void report_outcome(const CommandOutcome& outcome, std::string_view default_reason) {
    if (!outcome.stop_event && InterruptCatcher::interrupted()) {
      is_pause_pending_ = true;
      return;
    }
    send_output("console", outcome.output);
    if (!outcome.result) send_output("important", outcome.result.error().message + '\n');
    send_stopped(outcome.stop_event, default_reason);
  }

  void report_pause() {
    if (std::exchange(is_pause_pending_, false)) send_stopped(std::nullopt, "pause");
  }

  void send_continued() {
    send_event("continued", {{"threadId", thread_id(replay_->target.stop())}, {"allThreadsContinued", true}});
  }

  void send_stopped(const std::optional<StopEvent>& stop_event, std::string_view default_reason) {
    using Reason = StopEvent::Reason;
    constexpr std::array kStopReasons = {"breakpoint", "function breakpoint", "instruction breakpoint",
                                         "data breakpoint"};
    if (stop_event) replay_->variables.clear_handles();
    Json body = {
        {"reason", default_reason}, {"threadId", thread_id(replay_->target.stop())}, {"allThreadsStopped", true}};
    switch (stop_event ? stop_event->reason : Reason::kDone) {
      case Reason::kDone:
        break;
      case Reason::kHit: {
        const auto kind = replay_->breakpoints.get_kind(stop_event->number);
        const auto default_kind = stop_event->watch ? BreakpointKind::kData : BreakpointKind::kLine;
        body["reason"] = kStopReasons[std::to_underlying(kind.value_or(default_kind))];
        if (kind) body["hitBreakpointIds"] = Json::array({stop_event->number});
        break;
      }
      case Reason::kFault: {
        const Fault& fault = replay_->target.debugger().faults[stop_event->fault];
        body["reason"] = "exception";
        body["description"] = to_string(fault.kind);
        body["text"] = escape_unprintable(format_headline(fault));
        break;
      }
      case Reason::kExited:
        body["description"] = "The thread exits here";
        break;
      case Reason::kEnd:
        body["description"] = "The recording of the thread ends here";
        break;
      case Reason::kStart:
        body["reason"] = "entry";
        body["description"] = "The recording of the thread begins here";
        break;
    }
    send_event("stopped", std::move(body));
  }

  // The console

  Response evaluate(const Fields& arguments) {
    CUDARR_TRY(scoped_expression, make_scoped_expression(*replay_, arguments, arguments.get_string("expression")));
    if (arguments.get_string_or_empty("context") == "repl")
      if (const auto command = extract_command(replay_->target.debugger(), scoped_expression.expression))
        return execute(*command);
    CUDARR_TRY(variable, replay_->variables.evaluate(scoped_expression, arguments.object("format").get_bool("hex")));
    return make_variable_json(variable, "result");
  }

  Response execute(std::string_view command) {
    const CommandOutcome outcome = replay_->target.execute(command);
    defer_until_response([this, outcome] {
      for (const unsigned number : replay_->breakpoints.take_deleted())
        send_event("breakpoint", {{"reason", "removed"}, {"breakpoint", {{"id", number}, {"verified", false}}}});
      if (outcome.ended) send_event("terminated");
      if (!outcome.stop_event) return;
      send_continued();
      send_stopped(outcome.stop_event, "step");
    });
    if (!outcome.result) send_output("console", outcome.output);
    CUDARR_CHECK(outcome.result);
    return Json{{"result", outcome.output.substr(0, outcome.output.find_last_not_of('\n') + 1)},
                {"variablesReference", 0}};
  }

  // Sending

  // Runs the action after the response is sent. Returns an empty response body.
  Json defer_until_response(std::function<void()> deferred_action) {
    deferred_action_ = std::move(deferred_action);
    return {};
  }

  void send_output(std::string_view category, std::string_view text) {
    if (!text.empty()) send_event("output", {{"category", category}, {"output", escape_unprintable(text, true)}});
  }

  void send_event(std::string_view name, Json body = Json::object()) {
    send({{"type", "event"}, {"event", name}, {"body", std::move(body)}});
  }

  void send(Json message) {
    message["seq"] = ++sent_message_count_;
    Connection::send(message.dump(-1, ' ', false, Json::error_handler_t::replace));
  }

  Handlers handlers_ = get_inspection_handlers();
  Numbering numbering_;
  TraceInput input_;
  std::unique_ptr<Replay> replay_;
  std::function<void()> deferred_action_;
  int64_t sent_message_count_ = 0;
  bool launched_ = false, configured_ = false, stop_on_entry_ = false, disconnected_ = false;
  bool is_pause_pending_ = false;  // A move was interrupted by a request that is still queued.
};

}  // namespace

Result<> serve(const std::string& trace, const TraceInput& input) {
  Adapter adapter(input);
  if (!trace.empty()) CUDARR_CHECK(adapter.open(trace));
  Connection connection(parse_request_summary);
  while (!adapter.disconnected()) {
    CUDARR_TRY(message, connection.receive());
    if (!message) break;
    adapter.handle(*message);
  }
  return {};
}

}  // namespace cudarr::dap
