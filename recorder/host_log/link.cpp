#include "recorder/host_log/link.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/text.h"

namespace cudarr {
namespace {

using protocol::Ring;

class RemoteAgentControl final : public AgentControl {
 public:
  RemoteAgentControl(const Descriptor& socket, std::vector<Mapping>& shared) : socket_(socket), shared_(shared) {}

  Result<DeviceMemory> allocate(uint64_t size) override {
    CUDARR_TRY(rounded, round_up(size));
    CUDARR_TRY(address, send_command(protocol::Allocate{rounded}, "allocate " + format_size(size) + " on the GPU"));
    return DeviceMemory{address};
  }

  Result<SharedMemory> share(uint64_t size) override {
    CUDARR_TRY(rounded, round_up(size));
    CUDARR_TRY(memory, SharedFile::create(rounded));
    const std::array files{memory.file.get()};
    CUDARR_TRY(address, send_command(protocol::Share{rounded}, "share " + format_size(size) + " with the GPU", files));
    return SharedMemory{address, shared_.emplace_back(std::move(memory.mapping)).bytes().first(size)};
  }

  Result<> upload(const Upload& upload) override {
    CUDARR_CHECK(send_command(upload, "copy to the GPU"));
    return {};
  }

  Result<> fill(DeviceAddress address, uint64_t size, uint8_t byte) override {
    CUDARR_CHECK(send_command(protocol::Fill{address, size, byte}, "fill GPU memory"));
    return {};
  }

  Result<> patch(const CodePatch& patch) override {
    CUDARR_CHECK(send_command(patch, "patch a kernel"));
    return {};
  }

  Result<> synchronize() override {
    CUDARR_CHECK(send_command(protocol::Synchronize{}, "wait for earlier launches"));
    return {};
  }

  Result<> synchronize_all() override {
    CUDARR_CHECK(send_command(protocol::Synchronize{.entire_context = true}, "wait for all earlier launches"));
    return {};
  }

 private:
  static Result<uint64_t> round_up(uint64_t size) {
    if (size == 0 || size > protocol::kMemoryWindow - protocol::kMemoryPage)
      return fail("cannot allocate {} in one block: the size must be greater than 0 and less than 4 GiB",
                  format_size(size));
    return (size + protocol::kMemoryPage - 1) & -protocol::kMemoryPage;
  }

  Result<DeviceAddress> send_command(const protocol::Command& command, std::string_view purpose,
                                     std::span<const int> files = {}) {
    const auto outcome =
        send_message(socket_, command, files) ? receive_message<protocol::CommandResult>(socket_) : std::nullopt;
    if (!outcome) return fail("cannot {}: the program has ended", purpose);
    if (!outcome->error.empty()) return fail("cannot {}: {}", purpose, outcome->error);
    return outcome->address;
  }

  const Descriptor& socket_;
  std::vector<Mapping>& shared_;
};

}  // namespace

Result<SharedFile> SharedFile::create(uint64_t size) {
  SharedFile shared{.file = Descriptor(memfd_create("cudarr", MFD_CLOEXEC))};
  if (shared.file && ftruncate(shared.file.get(), static_cast<off_t>(size)) == 0)
    shared.mapping = Mapping(shared.file, size);
  if (!shared.mapping) return fail("cannot make {} of shared memory: {}", format_size(size), describe_errno());
  return shared;
}

AgentLink::AgentLink(Descriptor connection, Application::Options options, SharedFile ring, SharedFile marks)
    : options_(std::move(options)),
      connection_(std::move(connection)),
      doorbell_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)),
      ring_(std::move(ring)),
      marks_(std::move(marks)),
      log_(marks_.mapping.as<protocol::Marks>(), options_.forward_events) {}

Result<std::unique_ptr<AgentLink>> AgentLink::open(Descriptor connection, Application::Options options) {
  CUDARR_TRY(ring, SharedFile::create(sizeof(Ring)));
  CUDARR_TRY(marks, SharedFile::create(sizeof(protocol::Marks)));
  const protocol::ConnectReply connect_reply{static_cast<uint32_t>(getpid()), options.handshake,
                                             protocol::get_monotonic_time(), options.forward_events};
  std::unique_ptr<AgentLink> link(
      new AgentLink(std::move(connection), std::move(options), std::move(ring), std::move(marks)));
  Descriptor agent_socket;
  std::tie(link->flush_socket_, agent_socket) = create_socket_pair();
  if (!link->doorbell_ || !agent_socket) return fail("cannot make a link to the program: {}", describe_errno());
  const std::array<int, protocol::ConnectReply::kFileCount> files{link->ring_.file.get(), link->marks_.file.get(),
                                                                  link->doorbell_.get(), agent_socket.get()};
  send_message(link->connection_, connect_reply,
               files);  // If the process has died meanwhile, the link shows as broken.
  link->thread_ = std::thread([link = link.get()] { link->run(); });
  return link;
}

void AgentLink::close() {
  if (!thread_.joinable()) return;
  shutdown(connection_.get(), SHUT_RDWR);
  thread_.join();
}

bool AgentLink::is_disconnected() const {
  pollfd closed{.fd = connection_.get(), .events = POLLRDHUP};
  return poll(&closed, 1, 0) > 0;
}

std::optional<Exit> AgentLink::get_exit() const {
  const uint32_t status = ring_.mapping.as<Ring>().exit_status;
  return status != 0 ? std::optional(Exit{.status = static_cast<uint8_t>(status - 1)}) : std::nullopt;
}

void AgentLink::run() {
  std::array<pollfd, 2> descriptors{{{doorbell_.get(), POLLIN, 0}, {connection_.get(), POLLIN, 0}}};
  const auto& [doorbell, request] = descriptors;
  while (TEMP_FAILURE_RETRY(poll(descriptors.data(), descriptors.size(), -1)) > 0) {
    if (eventfd_t rings = 0; doorbell.revents != 0) eventfd_read(doorbell.fd, &rings);
    with_log([](HostLog&) {});
    if (request.revents != 0 && !handle_request()) break;
  }
  if (options_.on_change) options_.on_change();
}

bool AgentLink::handle_request() {
  auto request = receive_message<LaunchRequest>(connection_);
  if (!request) return false;
  with_log([&request](HostLog& log) { log.complete_request(*request); });
  RemoteAgentControl control(connection_, shared_);
  LaunchReply reply = options_.on_launch(*request, control);
  if (!reply.dimensions.empty()) with_log([&reply](HostLog& log) { log.add_dimensions(reply.dimensions); });
  return send_message(connection_, protocol::Command(std::move(reply)));
}

void AgentLink::flush_output(std::chrono::milliseconds timeout) {
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  if (!send_message(flush_socket_, protocol::Flush{++flush_count_})) return;
  // The reply to an earlier request may arrive first, if that request timed out.
  while (wait_until_readable(
      flush_socket_, std::chrono::ceil<std::chrono::milliseconds>(deadline - std::chrono::steady_clock::now()))) {
    const auto done = receive_message<protocol::Flush>(flush_socket_);
    if (!done || done->serial == flush_count_) return;
  }
}

void AgentLink::drain_ring() {
  auto& ring = ring_.mapping.as<Ring>();
  const uint64_t taken = ring.consumed.load(std::memory_order_relaxed);
  // The program can overwrite the ring, so even its counters are not trusted.
  const size_t count = std::min<uint64_t>(ring.written.load(std::memory_order_acquire) - taken, Ring::kSize);
  const auto tail = std::span(ring.bytes).subspan(taken % Ring::kSize);
  const size_t before_wrap = std::min(count, tail.size());
  unread_.insert(unread_.end(), tail.begin(), tail.begin() + before_wrap);
  unread_.insert(unread_.end(), ring.bytes.begin(), ring.bytes.begin() + (count - before_wrap));
  ring.consumed.store(taken + count, std::memory_order_release);

  size_t remaining_bytes = unread_.size();
  for (ByteReader in(unread_);; remaining_bytes = in.remaining()) {
    const auto bytes = in.read_bytes(in.read<protocol::Length>());
    if (in.failed()) break;
    protocol::LogRecord record = protocol::decode<protocol::LogRecord>(bytes).value_or(protocol::Lost::kCorruptRecord);
    if (options_.on_record) options_.on_record(record);
    log_.add_record(std::move(record));
  }
  unread_.erase(unread_.begin(), unread_.end() - remaining_bytes);
}

}  // namespace cudarr
