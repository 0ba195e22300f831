#include "recorder/record.h"

#include <poll.h>

#include <future>
#include <iostream>
#include <thread>

#include "recorder/dispatcher.h"
#include "recorder/stop/unread_fault.h"
#include "recorder/stop_capture.h"

namespace cudarr {
namespace {

using Clock = std::chrono::steady_clock;
using std::chrono::milliseconds;

constexpr milliseconds kFlushTimeout(1000);
constexpr milliseconds kExitTimeout(500);  // The driver's link closes shortly before the program is seen to end.
// Warps that log to the pool raise no event, so it is polled, with a shorter interval after recent activity.
constexpr milliseconds kBusyPollInterval(1), kIdlePollInterval(10), kBusyPollDuration(50);
// One interrupt reaches a recorder by several routes. After this long, another is a new request from the user.
constexpr milliseconds kRepeatedInterruptDelay(1000);

std::string read_driver_version() {
  std::string text = read_file("/sys/module/nvidia/version").value_or("");
  return text.substr(0, text.find('\n'));
}

class Session {
 public:
  Session(const RecordOptions& options, Debugger& debugger, Output& output, CoordinatorChannel& coordinator)
      : options_(options),
        debugger_(debugger),
        output_(output),
        coordinator_(coordinator),
        kernels_(debugger),
        inline_engine_(options, debugger.api(), kernels_, output),
        step_engine_(options, debugger, kernels_, output,
                     [this] { return coordinator_.is_stop_requested() || is_interrupted(); }),
        dispatcher_({options, debugger, kernels_, output, inline_engine_, step_engine_,
                     [this] { return has_sticky_error(); }}) {}

  Result<RecordedProcess> run(PendingClient client) {
    CUDARR_CHECK(start(std::move(client)));
    const Result<TerminationReason> loop_result = run_event_loop();
    dispatcher_.stop();
    step_engine_.release(true);
    if (!loop_result) application_->flush(kFlushTimeout);
    // The debugger API can fail on a context that a fault has ended.
    TerminationReason ending =
        loop_result.value_or(has_sticky_error() ? TerminationReason::kFault : TerminationReason::kUnknown);
    auto exit = coordinator_.await_end(ending).or_else([&] { return application_->get_exit(); });
    application_->end();
    if (ending != TerminationReason::kEnded) exit.reset();
    if (exit) ending = to_ending(*exit);
    if (interruption_ && captured_ && loop_result && *loop_result == TerminationReason::kEnded)
      ending = TerminationReason::kInterrupted;

    if (const auto error = application_->get_sticky_error(); error && !unread_fault_)
      unread_fault_ =
          UnreadFault::from_sticky_error(*error, options_.checks, captured_ && ending == TerminationReason::kFault);
    const bool used_gpu = !output_.path().empty() || application_->has_events() || unread_fault_;
    const Result<> written = used_gpu ? write(ending, exit.value_or(Exit()).status) : Result<>();
    RecordedProcess recorded{.trace = output_.path(), .ending = unread_fault_ ? TerminationReason::kFault : ending};
    if (!written) recorded.error = written.error().message;
    if (!loop_result && !unread_fault_) recorded.error = loop_result.error().message;
    return recorded;
  }

 private:
  Result<> start(PendingClient client) {
    const auto pin_launch = [this](LaunchId launch) {
      started_signal_.wait();
      application_->pin_launch(launch);
    };
    const auto handle_request = [this, pin_launch](const LaunchRequest& request, AgentControl& agent) {
      return dispatcher_.handle_request(request, agent, pin_launch);
    };
    CUDARR_TRY(application, Application::attach(std::move(client), {.handshake = debugger_.handshake(),
                                                                    .on_launch = handle_request,
                                                                    .forward_events = options_.has_probes(),
                                                                    .on_change = [this] { debugger_.wake(); }}));
    application_.emplace(std::move(application));
    started_.set_value();
    return {};
  }

  // From any thread.
  bool has_sticky_error() const {
    started_signal_.wait();
    return application_->get_sticky_error().has_value();
  }

  void wait_for_events(milliseconds timeout) const {
    std::array<pollfd, 2> descriptors = {
        {{debugger_.descriptor(), POLLIN, 0}, {coordinator_.get_signal_descriptor(), POLLIN, 0}}};
    poll(descriptors.data(), descriptors.size(), static_cast<int>(timeout.count()));
  }

  std::optional<TerminationReason> get_program_ending() const {
    return application_->has_ended() ? std::optional(TerminationReason::kEnded) : std::nullopt;
  }

  Result<TerminationReason> run_event_loop() {
    for (;;) {
      const Result<std::optional<TerminationReason>> ending = poll_once();
      if (ending && *ending) return **ending;
      if (ending) continue;
      for (const auto deadline = Clock::now() + kExitTimeout; !get_program_ending() && Clock::now() < deadline;)
        std::this_thread::sleep_for(kIdlePollInterval);
      if ((!capture_ || interruption_) && !dispatcher_.error() && get_program_ending()) return *get_program_ending();
      return std::unexpected(ending.error());
    }
  }

  Result<std::optional<TerminationReason>> poll_once() {
    CUDARR_TRY(drained, inline_engine_.drain(false));
    if (drained) last_drained_ = Clock::now();
    if (!drained)
      wait_for_events(Clock::now() - last_drained_ < kBusyPollDuration ? kBusyPollInterval : kIdlePollInterval);
    if (auto error = dispatcher_.error()) return std::unexpected(std::move(*error));
    if (const auto ending = get_program_ending()) return ending;

    CUDARR_TRY(stopped, debugger_.process_events());
    if (stopped) return on_stop();
    if (step_engine_.awaits_stop()) return suspend().and_then([this] { return on_stop(); });
    if (coordinator_.is_stop_requested() || is_interrupted())
      return suspend_and_capture(TerminationReason::kInterrupted);
    announce_hang();
    if (const uint64_t progress = application_->get_progress(); progress != std::exchange(progress_, progress))
      last_progress_ = Clock::now();
    if (options_.hang_after && Clock::now() - last_progress_ > std::chrono::duration<double>(*options_.hang_after))
      return suspend_and_capture(TerminationReason::kHang);
    return std::nullopt;
  }

  Result<StopSite> find_any_fault() {
    return find_fault(LiveSnapshot(debugger_), [&](const WarpState& warp) { return step_engine_.is_breakpoint(warp); });
  }

  Result<std::optional<TerminationReason>> on_stop() {
    CUDARR_TRY(fault, find_any_fault());
    if (!fault.empty()) return capture(fault, TerminationReason::kFault);
    CUDARR_CHECK(step_engine_.step_ready_warps());
    CUDARR_CHECK(debugger_.process_events());  // Each step has raised an event.
    CUDARR_TRY(stepped_into, find_stepped_fault(LiveSnapshot(debugger_), step_engine_.get_faulted_warp()));
    if (!stepped_into.empty()) return capture(stepped_into, TerminationReason::kFault);
    if (coordinator_.is_stop_requested() || is_interrupted()) return capture_running(TerminationReason::kInterrupted);
    return resume();
  }

  Result<> suspend() {
    CUDARR_CHECK(debugger_.suspend());
    CUDARR_CHECK(debugger_.process_events());
    return {};
  }

  Result<std::optional<TerminationReason>> suspend_and_capture(TerminationReason reason) {
    CUDARR_CHECK(suspend());
    CUDARR_TRY(fault, find_any_fault());
    return fault.empty() ? capture_running(reason) : capture(fault, TerminationReason::kFault);
  }

  Result<std::optional<TerminationReason>> capture_running(TerminationReason reason) {
    CUDARR_TRY(running, find_running(LiveSnapshot(debugger_)));
    // An idle GPU does not hang, and nor does one that has just begun a launch.
    if (reason == TerminationReason::kHang && (running.empty() || application_->get_progress() != progress_))
      return resume();
    if (reason == TerminationReason::kInterrupted && !coordinator_.is_stop_requested())
      return on_interrupt(std::move(running));
    return capture(running, reason);
  }

  bool is_interrupted() { return coordinator_.is_interrupted() || application_->awaits_snapshot(); }

  // Whether the GPU has begun no launch since a snapshot that is older than kRepeatedInterruptDelay.
  bool is_stalled_since_interruption() const {
    return interruption_ && Clock::now() - interruption_->time > kRepeatedInterruptDelay &&
           interruption_->progress == application_->get_progress();
  }

  // Takes a snapshot, and then delivers the signal to the program. A thread that waits for a hung kernel may never act
  // on that, so a second interrupt during the same launch ends the program.
  Result<std::optional<TerminationReason>> on_interrupt(StopSite running) {
    step_engine_.drop_exited(running);
    if (!running.empty() && coordinator_.is_interrupted() && is_stalled_since_interruption()) {
      dispatcher_.stop();
      application_->flush(kFlushTimeout);
      return TerminationReason::kInterrupted;
    }
    const bool is_duplicate = interruption_ && (Clock::now() - interruption_->time < kRepeatedInterruptDelay ||
                                                is_stalled_since_interruption());
    if (!running.empty() && !is_duplicate) {
      CUDARR_CHECK(inline_engine_.drain(true));
      if (const Result<> read = read_stop(running, FaultKind::kInterrupted); !read)
        output_.add_loss(LossKind::kHistoryLost, 1,
                         "The GPU could not be read at an interrupt: " + read.error().message);
      interruption_ = {Clock::now(), application_->get_progress()};
    }
    CUDARR_CHECK(resume());
    coordinator_.acknowledge_interrupt();
    application_->release_interrupts();
    return std::nullopt;
  }

  void announce_hang() {
    if (!interruption_ || interruption_->announced || !is_stalled_since_interruption()) return;
    interruption_->announced = true;
    std::cerr
        << "cudarr: the program has the signal. If its kernel hangs, interrupt again to end it and get the report.\n";
  }

  // The inline engine's logs must have been drained.
  Result<> read_stop(const StopSite& site, std::optional<FaultKind> running) {
    if (std::exchange(interruption_, std::nullopt) && !options_.selection.empty())
      output_.add_loss(LossKind::kStepsNotKept, 1, "Selected warps that ran during an earlier interrupt lack steps.");
    capture_.emplace(StopCapture::Sources{options_, debugger_, *application_, kernels_, inline_engine_, step_engine_});
    Result<> read = capture_->read(site, running);
    captured_ = read.has_value();
    return read;
  }

  Result<std::optional<TerminationReason>> resume() {
    CUDARR_CHECK(debugger_.resume());
    step_engine_.release();
    last_progress_ = Clock::now();
    return std::nullopt;
  }

  Result<std::optional<TerminationReason>> capture(StopSite site, TerminationReason reason) {
    step_engine_.drop_exited(site);
    dispatcher_.stop();
    application_->flush(kFlushTimeout);
    if (site.empty()) return reason;
    std::optional<FaultKind> running;
    if (reason != TerminationReason::kFault)
      running = reason == TerminationReason::kHang ? FaultKind::kHang : FaultKind::kInterrupted;
    CUDARR_CHECK(inline_engine_.drain(true));
    const Result<> read = read_stop(site, running);
    if (!read && running) return std::unexpected(read.error());
    if (!read) unread_fault_ = UnreadFault::from_unreadable_site(site, read.error(), options_.checks);
    return reason;
  }

  Result<> write_stop(TerminationReason ending) {
    if (unread_fault_) output_.add_loss(LossKind::kFaultStateUnknown, 1, unread_fault_->reason);
    if (!captured_) return unread_fault_ ? output_.add_stop({.orphan = unread_fault_->exception}) : Result<>();
    if (unread_fault_ && ending != TerminationReason::kFault) capture_->set_orphan(unread_fault_->exception);
    return capture_->write(output_);
  }

  Result<> write(TerminationReason ending, int status) {
    for (const LoadedKernel* unhooked_kernel : kernels_.assign_unhooked_kernel_ids())
      CUDARR_CHECK(output_.add_kernel(*unhooked_kernel));
    CUDARR_CHECK(inline_engine_.drain(true));
    CUDARR_CHECK(write_stop(ending));
    CUDARR_CHECK(inline_engine_.finish(!capture_));
    CUDARR_CHECK(step_engine_.finish());
    dispatcher_.add_losses();
    CUDARR_CHECK(output_.update_run([&](Run& run) {
      run.cuda_version = application_->cuda_version();
      run.devices = debugger_.devices();
      if (step_engine_.get_recorded_warp_count() > 0 && inline_engine_.get_recorded_warp_count() == 0)
        run.engine = Engine::kStep;
      run.termination_reason = ending;
      run.status = status;
      run.checks = options_.checks.format_names();
      if (options_.checks.needs_gpu_probes())
        run.checked_launch_count = inline_engine_.probes().get_checked_launch_count();
    }));
    return output_.close(*application_);
  }

  const RecordOptions& options_;
  Debugger& debugger_;
  Output& output_;
  CoordinatorChannel& coordinator_;
  KernelTable kernels_;
  InlineEngine inline_engine_;
  StepEngine step_engine_;
  Dispatcher dispatcher_;
  std::promise<void> started_;
  std::shared_future<void> started_signal_ = started_.get_future();
  std::optional<Application> application_;
  std::optional<StopCapture> capture_;
  bool captured_ = false;
  struct Interruption {
    Clock::time_point time;
    uint64_t progress;
    bool announced;
  };
  std::optional<Interruption> interruption_;  // Set while capture_ is of an interrupt, after which the GPU ran on.
  std::optional<UnreadFault> unread_fault_;
  uint64_t progress_ = 0;
  Clock::time_point last_progress_ = Clock::now(), last_drained_;
};

Result<RecordedProcess> record_process(const RecordOptions& options, CoordinatorChannel& coordinator) {
  CUDARR_TRY(library, DebuggerLibrary::load());
  CUDARR_TRY(debugger, Debugger::attach(library));
  auto client = coordinator.await_process();
  if (!client) return {};
  Output output({options.output, options.replace_output, client->connect_request.rank, client->job_directory},
                {.program = options.program,
                 .process = client->connect_request.process,
                 .rank = client->connect_request.rank,
                 .started = std::time(nullptr),
                 .recorder_version = options.version,
                 .driver_version = read_driver_version(),
                 .engine = options.engine.value_or(Engine::kInline),
                 .selection = options.selection.options});
  return Session(options, *debugger, output, coordinator).run(std::move(*client));
}

}  // namespace

Result<Recording> record(const RecordOptions& options) {
  CUDARR_CHECK(check_writable({options.output, options.replace_output}));
  return record_job({.command = options.command, .agent = options.agent, .environment = get_compiler_environment()},
                    [&options](CoordinatorChannel& coordinator) { return record_process(options, coordinator); });
}

}  // namespace cudarr
