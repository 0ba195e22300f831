// Records a job of many processes.
//
// The debugger API serves one program for each of its clients. So the process that the user started never loads the
// driver: it forks a recorder for each process that starts CUDA, and decides when the job ends. When one recorder stops
// its process, the others are signalled to stop theirs. Only when all have read their GPUs is anything killed, so that
// a launcher does not see a rank die and end the rest first. Then they write their traces concurrently. Otherwise
// nothing is killed: the job is over when the command and all the processes that started CUDA have ended.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "recorder/job/job.h"
#include "recorder/job/signal_queue.h"

namespace cudarr {

struct RecordedProcess {
  std::string trace;  // Empty if it made no use of the GPU.
  uint32_t process = 0;
  std::optional<uint32_t> rank;
  TerminationReason ending = TerminationReason::kUnknown;
  std::string error;  // Why its recorder failed while it ran. What had been written opens.
};

struct Recording {
  std::vector<RecordedProcess> processes;  // Those with a trace or an error, by rank and then as they started CUDA.
  TerminationReason ending = TerminationReason::kUnknown;  // Of the job.
  std::optional<Exit> exit;                                // Of the command, unless cudarr ended the job.
  bool was_interrupted = false;                            // Whether cudarr received SIGINT or SIGTERM.
};

// A recorder's link to the job coordinator.
class CoordinatorChannel {
 public:
  CoordinatorChannel(Descriptor socket, const SignalQueue& signals) : socket_(std::move(socket)), signals_(signals) {}

  int get_signal_descriptor() const { return signals_.descriptor(); }
  bool is_stop_requested();  // Whether the job ends, so that this recorder must stop its process.
  bool is_interrupted();     // Whether cudarr has received SIGINT or SIGTERM since acknowledge_interrupt().
  void acknowledge_interrupt();

  // Reports that the recorder is ready, and waits for its process. Returns nullopt if the job ended without one.
  std::optional<PendingClient> await_process();
  // Waits until the process has exited. Any ending but kEnded ends the job. Only the job's first process has an Exit.
  std::optional<Exit> await_end(TerminationReason ending);
  void finish(const Result<RecordedProcess>& result);

 private:
  void read_signals();

  Descriptor socket_;
  const SignalQueue& signals_;
  bool is_stop_requested_ = false, is_interrupted_ = false;
};

// Runs in a forked process.
using ProcessRecorder = std::function<Result<RecordedProcess>(CoordinatorChannel&)>;

// The job starts only once a first recorder is ready. Fails only before that. The caller has no other thread.
Result<Recording> record_job(Job::Options options, const ProcessRecorder& recorder);

}  // namespace cudarr
