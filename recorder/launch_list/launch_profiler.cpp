#include "recorder/launch_list/launch_profiler.h"

#include <poll.h>

#include <algorithm>
#include <list>
#include <unordered_map>

#include "recorder/host_log/application.h"
#include "recorder/job/signal_queue.h"
#include "sass/decode/disassembler.h"

namespace cudarr {
namespace {

constexpr std::chrono::milliseconds kTimingFlushTimeout(1000);
constexpr int kPollIntervalMs = 20;

// Joins the agent's launches to CUPTI's times. One thread launches at a time, but CUPTI reports asynchronously.
class ProcessProfiler {
 public:
  Result<> attach(PendingClient client) {
    result_ = {.process = client.connect_request.process, .rank = client.connect_request.rank};
    const auto on_launch = [this](const LaunchRequest& request, AgentControl&) {
      LaunchReply reply;
      for (const LoadedFunction& function : request.new_functions) {
        result_.kernels.resize(std::max<size_t>(result_.kernels.size(), function.id.value + 1));
        result_.kernels[function.id.value] = function.symbol;
        reply.finalized_kernels.push_back(function.id);
      }
      return reply;
    };
    const auto on_record = [this](const protocol::LogRecord& record) {
      std::visit([this](auto& it) { handle_record(it); }, record);
    };
    CUDARR_TRY(application, Application::attach(std::move(client), {.on_launch = on_launch, .on_record = on_record}));
    application_.emplace(std::move(application));
    return {};
  }

  uint32_t get_process() const { return result_.process; }
  bool is_running() const { return application_ && !application_->has_ended(); }

  // CUPTI holds the latest durations in a buffer, which a fatal signal would lose.
  void serve_interrupts() {
    if (!is_running() || !application_->awaits_snapshot()) return;
    application_->flush(kTimingFlushTimeout);
    application_->release_interrupts();
  }

  ProfiledProcess finish() {
    if (!application_) return {};
    application_->end();
    result_.losses = application_->finish_log({}).losses;
    std::erase_if(result_.losses, [](const Loss& loss) { return loss.name().starts_with("host_"); });
    std::ranges::sort(timings_, {}, &protocol::Timing::start);
    for (const protocol::Timing& timing : timings_) assign_timing(timing);
    std::erase_if(result_.launches, [](const ProfiledLaunch& launch) { return launch.id == LaunchId(); });
    return std::move(result_);
  }

 private:
  struct Range {
    size_t begin = 0, end = 0;
  };

  void handle_record(const auto& /*other*/) {}

  void handle_record(const protocol::Submission& submission) {
    auto& launches = result_.launches;
    const size_t begin = launches.size();
    for (const HostEvent& event : submission.events)
      if (const auto* launch = std::get_if<Launch>(&event.payload))
        launches.push_back({launch->id, launch->kernel, launch->grid, launch->block, event.stream, launch->graph});
    by_serial_[submission.serial] = {begin, launches.size()};
  }

  void handle_record(const protocol::Refused& refused) {
    if (const auto entry = by_serial_.extract(refused.serial))
      for (size_t i = entry.mapped().begin; i < entry.mapped().end; ++i) result_.launches[i].id = {};
  }

  void handle_record(const protocol::Correlated& correlated) {
    if (const auto entry = by_serial_.extract(correlated.serial)) untimed_[correlated.correlation] = entry.mapped();
  }

  void handle_record(const protocol::Timings& timings) {
    std::ranges::copy(timings.kernels, std::back_inserter(timings_));
  }

  // A graph's kernels share one correlation, also with those that the driver adds. Identical ones are matched in order.
  void assign_timing(const protocol::Timing& timing) {
    const auto found = untimed_.find(timing.correlation);
    if (found == untimed_.end()) return;
    auto& [begin, end] = found->second;
    ProfiledLaunch* match = nullptr;
    for (ProfiledLaunch& launch : std::span(result_.launches).first(end).subspan(begin)) {
      if (launch.duration || launch.kernel.value >= result_.kernels.size() ||
          protocol::hash_symbol(result_.kernels[launch.kernel.value]) != timing.symbol_hash)
        continue;
      // No grid is equal if the driver has scaled them: see RequiredDimensions.
      if (match == nullptr || launch.grid == timing.grid) match = &launch;
      if (launch.grid == timing.grid) break;
    }
    if (match == nullptr) return;
    match->grid = timing.grid;
    match->block = timing.block;
    match->duration = timing.end - timing.start;
    while (begin < end && result_.launches[begin].duration) ++begin;
  }

  ProfiledProcess result_;
  std::unordered_map<uint32_t, Range> by_serial_, untimed_;  // The second is by correlation.
  std::vector<protocol::Timing> timings_;
  std::optional<Application> application_;
};

}  // namespace

std::string find_cupti() {
  constexpr const char* kName = "libcupti.so.13";
  std::vector<std::filesystem::path> roots;
  for (const char* root : {std::getenv("CUDA_HOME"), std::getenv("CUDA_PATH"), std::getenv("CONDA_PREFIX")})
    if (root != nullptr) roots.emplace_back(root);
  std::error_code ignored;
  if (const auto disassembler = Disassembler::find())
    roots.push_back(std::filesystem::canonical(disassembler->program(), ignored).parent_path().parent_path());
  roots.emplace_back("/usr/local/cuda");
  for (const auto& packages : find_python_package_directories()) roots.push_back(packages / "nvidia/cu13");
  for (const auto& root : roots)
    for (const char* directory : {"lib64", "lib", "extras/CUPTI/lib64"})
      if (std::filesystem::exists(root / directory / kName, ignored))
        return std::filesystem::absolute(root / directory / kName, ignored);
  return kName;
}

Result<LaunchProfile> profile_launches(std::vector<std::string> command, const std::filesystem::path& agent) {
  const SignalQueue signals;
  std::list<ProcessProfiler> profilers;
  CUDARR_TRY(job, Job::start({std::move(command), agent, {{protocol::kCuptiVariable, find_cupti()}}}));
  std::optional<Exit> exit;
  for (;;) {
    std::vector<uint32_t> running;
    for (ProcessProfiler& profiler : profilers) {
      profiler.serve_interrupts();
      if (profiler.is_running()) running.push_back(profiler.get_process());
    }
    for (const int number : signals.take_signals()) job.forward_signal(number, running);
    if (!exit) {
      exit = job.processes().poll_exit();
      if (exit) job.forward_fatal_signal(running);
    }
    if (exit && running.empty()) break;
    std::array<pollfd, 2> polled{
        {{job.get_listener().get(), POLLIN, 0}, {exit ? -1 : job.processes().descriptor(), POLLIN, 0}}};
    poll(polled.data(), polled.size(), kPollIntervalMs);
    if (auto client = polled[0].revents != 0 ? job.accept() : std::nullopt)
      CUDARR_CHECK(profilers.emplace_back().attach(std::move(*client)));
  }
  LaunchProfile result{.exit = *exit};
  job.processes().release();
  for (ProcessProfiler& profiler : profilers)
    if (ProfiledProcess process = profiler.finish(); !process.launches.empty())
      result.processes.push_back(std::move(process));
  std::ranges::stable_sort(result.processes, {}, &ProfiledProcess::rank);
  return result;
}

}  // namespace cudarr
