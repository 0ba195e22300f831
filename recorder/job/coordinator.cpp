#include "recorder/job/coordinator.h"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <cstring>
#include <iostream>
#include <list>

#include "recorder/protocol/channel.h"

namespace cudarr {
namespace {

// A recorder can be stuck in a call to the driver. After this long, another Ctrl-C kills it.
constexpr std::chrono::seconds kStopTimeout(5);
constexpr int kAnnouncementDelayMs = 2000;

struct Ready {};
using StatusMessage =
    std::variant<Ready, TerminationReason, RecordedProcess>;  // From a recorder, in this order. Ready can repeat.

struct Assignment {  // Comes with the client's socket.
  protocol::ConnectRequest connect_request;
  std::string job_directory;
};

}  // namespace

template <>
inline constexpr auto protocol::kMembers<Assignment> =
    std::tuple(&Assignment::connect_request, &Assignment::job_directory);
template <>
inline constexpr auto protocol::kMembers<RecordedProcess> =
    std::tuple(&RecordedProcess::trace, &RecordedProcess::process, &RecordedProcess::rank, &RecordedProcess::ending,
               &RecordedProcess::error);

void CoordinatorChannel::read_signals() {
  for (const int number : signals_.take_signals()) {
    is_stop_requested_ |= number == get_stop_signal();
    is_interrupted_ |= protocol::is_interrupt(number);
  }
}

bool CoordinatorChannel::is_stop_requested() {
  read_signals();
  return is_stop_requested_;
}

bool CoordinatorChannel::is_interrupted() {
  read_signals();
  return is_interrupted_;
}

void CoordinatorChannel::acknowledge_interrupt() {
  read_signals();
  is_interrupted_ = false;
  send_message(socket_, StatusMessage(Ready()));
}

std::optional<PendingClient> CoordinatorChannel::await_process() {
  std::vector<Descriptor> files;
  send_message(socket_, StatusMessage(Ready()));
  auto assignment = receive_message<Assignment>(socket_, &files);
  if (!assignment || files.empty()) return std::nullopt;
  read_signals();
  is_interrupted_ = false;  // That was before its process started CUDA.
  return PendingClient{std::move(files[0]), assignment->connect_request, std::move(assignment->job_directory)};
}

std::optional<Exit> CoordinatorChannel::await_end(TerminationReason ending) {
  send_message(socket_, StatusMessage(ending));
  return receive_message<std::optional<Exit>>(socket_).value_or(std::nullopt);
}

void CoordinatorChannel::finish(const Result<RecordedProcess>& result) {
  send_message(socket_, StatusMessage(result ? *result : RecordedProcess{.error = result.error().message}));
}

namespace {

class RecorderProcess {
 public:
  enum class Stage : uint8_t { kIdle, kRecording, kAwaitingEnd, kWriting, kDone };

  RecorderProcess(pid_t recorder, Descriptor socket) : recorder_(recorder), socket_(std::move(socket)) {}
  RecorderProcess(const RecorderProcess&) = delete;
  ~RecorderProcess() {
    if (stage == Stage::kIdle) send_message(socket_, Assignment());  // Without a socket, that makes it exit.
    if (stage != Stage::kDone) TEMP_FAILURE_RETRY(waitpid(recorder_, nullptr, 0));
  }

  int descriptor() const { return socket_.get(); }

  // Sends a signal that the recorder must acknowledge.
  void notify(int number) {
    kill(recorder_, number);
    if (!unanswered_since_) unanswered_since_ = std::chrono::steady_clock::now();
  }

  void interrupt() {
    const bool is_stuck = unanswered_since_ && std::chrono::steady_clock::now() - *unanswered_since_ > kStopTimeout;
    notify(is_stuck ? SIGKILL : SIGINT);
  }

  void assign(const PendingClient& client) {
    send_message(socket_, Assignment{client.connect_request, client.job_directory}, std::array{client.socket.get()});
    result = {.process = client.connect_request.process, .rank = client.connect_request.rank};
    stage = Stage::kRecording;
  }

  void send_exit(std::optional<Exit> exit) {
    send_message(socket_, exit);
    stage = Stage::kWriting;
  }

  void receive_status() {
    auto report = receive_message<StatusMessage>(socket_);
    unanswered_since_.reset();
    if (report && std::holds_alternative<Ready>(*report)) return;
    if (const auto* ending = report ? std::get_if<TerminationReason>(&*report) : nullptr) {
      result.ending = *ending;
      stage = Stage::kAwaitingEnd;
      return;
    }
    int status = 0;
    TEMP_FAILURE_RETRY(waitpid(recorder_, &status, 0));
    const RecordedProcess died{.error = format_text("the recorder of process {} died: {}", result.process,
                                                    WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "it exited")};
    const RecordedProcess& reported = report ? std::get<RecordedProcess>(*report) : died;
    result = {reported.trace, result.process, result.rank, reported.ending, reported.error};
    socket_ = Descriptor();
    abandoned = stage == Stage::kRecording && !result.error.empty();
    stage = Stage::kDone;
  }

  Stage stage = Stage::kIdle;
  bool abandoned = false;  // Its process may wait forever for a debugger that has exited.
  RecordedProcess result;

 private:
  pid_t recorder_;
  Descriptor socket_;
  std::optional<std::chrono::steady_clock::time_point> unanswered_since_;
};

using Stage = RecorderProcess::Stage;

class JobCoordinator {
 public:
  explicit JobCoordinator(const ProcessRecorder& recorder) : recorder_(recorder) {}

  Result<Recording> run(Job::Options options) {
    CUDARR_CHECK(add_worker());
    workers_.front().receive_status();
    if (workers_.front().stage == Stage::kDone) return fail("{}", workers_.front().result.error);
    CUDARR_TRY(job, Job::start(std::move(options)));
    while ((!stop_reason_ && !exit_) || has_worker_in(Stage::kRecording) || has_worker_in(Stage::kAwaitingEnd) ||
           has_worker_in(Stage::kWriting)) {
      wait_for_events(job);
      forward_signals(job);
      update_state(job);
    }
    if (!stop_reason_) job.processes().release();
    return build_recording();
  }

 private:
  Result<> add_worker(PendingClient* pending_client = nullptr) {
    auto [parent_socket, child_socket] = create_socket_pair();
    const pid_t coordinator_pid = getpid();
    const pid_t child = parent_socket ? fork() : -1;
    if (child < 0) return fail("cannot start a recorder: {}", describe_errno());
    if (child == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      if (pending_client != nullptr) pending_client->socket = Descriptor();
      CoordinatorChannel channel(std::move(child_socket), signals_);
      if (getppid() == coordinator_pid) channel.finish(recorder_(channel));
      _exit(EXIT_SUCCESS);
    }
    workers_.emplace_back(child, std::move(parent_socket));
    return {};
  }

  bool has_worker_in(Stage stage) const { return std::ranges::contains(workers_, stage, &RecorderProcess::stage); }

  void wait_for_events(Job& job) {
    std::vector<pollfd> descriptors;
    for (const RecorderProcess& worker : workers_) descriptors.push_back({worker.descriptor(), POLLIN, 0});
    descriptors.push_back({signals_.descriptor(), POLLIN, 0});
    if (!stop_reason_ && !exit_) descriptors.push_back({job.processes().descriptor(), POLLIN, 0});
    if (!stop_reason_) descriptors.push_back({job.get_listener().get(), POLLIN, 0});
    const bool may_announce = exit_ && !stop_reason_ && !announced_;
    if (TEMP_FAILURE_RETRY(poll(descriptors.data(), descriptors.size(), may_announce ? kAnnouncementDelayMs : -1)) ==
        0) {
      announced_ = true;
      for (const uint32_t process : get_recorded_processes())
        std::cerr << format_text("cudarr: the command has ended. Waiting for process {}, which uses CUDA.\n", process);
    }
    for (size_t i = 0; RecorderProcess& worker : workers_)
      if (descriptors[i++].revents != 0) worker.receive_status();
    if (!stop_reason_ && descriptors.back().revents != 0) accept_client(job);
  }

  void accept_client(Job& job) {
    auto client = job.accept();
    if (!client) return;
    if (const auto added = has_worker_in(Stage::kIdle) ? Result<>() : add_worker(&*client); !added)
      return failures_.push_back({.process = client->connect_request.process, .error = added.error().message});
    workers_.back().assign(*client);
  }

  std::vector<uint32_t> get_recorded_processes() const {
    std::vector<uint32_t> processes;
    for (const RecorderProcess& worker : workers_)
      if (worker.stage == Stage::kRecording) processes.push_back(worker.result.process);
    return processes;
  }

  void forward_signals(Job& job) {
    for (const int number : signals_.take_signals()) {
      for (RecorderProcess& worker : workers_)
        if (worker.stage == Stage::kRecording && protocol::is_interrupt(number)) worker.interrupt();
      was_interrupted_ |= protocol::is_interrupt(number);
      if (!stop_reason_) job.forward_signal(number, get_recorded_processes());
    }
  }

  std::optional<TerminationReason> find_stop_reason() const {
    for (const RecorderProcess& worker : workers_)
      if (worker.stage == Stage::kAwaitingEnd && worker.result.ending != TerminationReason::kEnded)
        return worker.result.ending;
    if (std::ranges::any_of(workers_, &RecorderProcess::abandoned)) return TerminationReason::kInterrupted;
    return std::nullopt;
  }

  void update_state(Job& job) {
    if (!stop_reason_) {
      stop_reason_ = find_stop_reason();
      for (RecorderProcess& worker : workers_)
        if (stop_reason_ && worker.stage == Stage::kRecording) worker.notify(get_stop_signal());
    }
    if (!stop_reason_ && !exit_) {
      exit_ = job.processes().poll_exit();
      if (exit_) job.forward_fatal_signal(get_recorded_processes());
    }
    const bool is_job_over = stop_reason_ && !has_worker_in(Stage::kRecording);
    if (is_job_over) job.processes().end();
    for (RecorderProcess& worker : workers_) {
      if (worker.stage != Stage::kAwaitingEnd) continue;
      const bool is_first = worker.result.process == job.processes().get_root_process();
      if (is_job_over || ((!is_first || exit_) && worker.result.ending == TerminationReason::kEnded))
        worker.send_exit(is_first ? job.processes().poll_exit() : std::nullopt);
    }
  }

  Recording build_recording() const {
    Recording recording{failures_, stop_reason_ ? *stop_reason_ : to_ending(*exit_),
                        stop_reason_ ? std::nullopt : exit_, was_interrupted_};
    for (const RecorderProcess& worker : workers_) {
      if (worker.result.ending == TerminationReason::kInterrupted && !stop_reason_ &&
          recording.ending != TerminationReason::kFault)
        recording.ending = TerminationReason::kInterrupted;
      if (worker.result.ending == TerminationReason::kFault) recording.ending = TerminationReason::kFault;
      if (!worker.result.trace.empty() || !worker.result.error.empty()) recording.processes.push_back(worker.result);
    }
    std::ranges::stable_sort(recording.processes, {}, &RecordedProcess::rank);
    return recording;
  }

  const ProcessRecorder& recorder_;
  SignalQueue signals_;
  std::list<RecorderProcess> workers_;
  std::vector<RecordedProcess> failures_;
  std::optional<TerminationReason> stop_reason_;  // Why cudarr ends the job.
  std::optional<Exit> exit_;
  bool was_interrupted_ = false, announced_ = false;
};

}  // namespace

Result<Recording> record_job(Job::Options options, const ProcessRecorder& recorder) {
  return JobCoordinator(recorder).run(std::move(options));
}

}  // namespace cudarr
