#include "recorder/host_log/application.h"

#include "recorder/host_log/link.h"

namespace cudarr {

struct Application::State {
  protocol::ConnectRequest connect_request;
  std::unique_ptr<AgentLink> link;
};

Result<Application> Application::attach(PendingClient client, Options options) {
  CUDARR_TRY(link, AgentLink::open(std::move(client.socket), std::move(options)));
  return Application(std::make_unique<State>(client.connect_request, std::move(link)));
}

Application::Application(std::unique_ptr<State> state) : state_(std::move(state)) {}
Application::Application(Application&&) noexcept = default;
Application::~Application() = default;

const protocol::ConnectRequest& Application::get_connect_request() const { return state_->connect_request; }

std::string Application::cuda_version() const {
  const int version = get_connect_request().cuda_version;
  return version == 0 ? "" : format_text("{}.{}", version / 1000, version % 1000 / 10);
}

bool Application::has_ended() const { return state_->link->is_disconnected(); }

std::optional<Exit> Application::get_exit() const { return state_->link->get_exit(); }

bool Application::awaits_snapshot() const {
  const protocol::Ring& ring = state_->link->get_ring();
  return ring.snapshots_requested != ring.snapshots_taken;
}

void Application::release_interrupts() {
  protocol::Ring& ring = state_->link->get_ring();
  ring.snapshots_taken = ring.snapshots_requested.load();
}

bool Application::has_events() const {
  return !state_->link->with_log([](HostLog& log) { return log.empty(); });
}

std::optional<protocol::StickyError> Application::get_sticky_error() const {
  return state_->link->with_log([](HostLog& log) { return log.get_sticky_error(); });
}

std::vector<StartedLaunches> Application::get_started_launches() const {
  return state_->link->with_log([](HostLog& log) { return log.get_started_launches(); });
}

uint64_t Application::get_progress() const {
  return state_->link->with_log([](HostLog& log) { return log.get_progress(); });
}

std::vector<HostMapping> Application::read_host_mappings() const {
  return read_mappings(get_connect_request().process);
}

void Application::pin_launch(LaunchId launch) {
  state_->link->with_log([launch](HostLog& log) { log.pin_launch(launch); });
}

void Application::flush(std::chrono::milliseconds timeout) { state_->link->flush_output(timeout); }

void Application::end() { state_->link->close(); }

Result<std::vector<SourceFile>> Application::write_log(TraceWriter& writer, RunId run) {
  FinishedLog finished = finish_log(run);
  CUDARR_CHECK(writer.add_stacks(finished.stacks));
  CUDARR_CHECK(writer.add_events(finished.events));
  CUDARR_CHECK(writer.add_losses(finished.losses));
  return std::move(finished.sources);
}

FinishedLog Application::finish_log(RunId run) {
  return state_->link->with_log([run](HostLog& log) { return log.finish(run); });
}

}  // namespace cudarr
