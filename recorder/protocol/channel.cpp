#include "recorder/protocol/channel.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>

namespace cudarr {
namespace {

constexpr size_t kMaxDescriptors = 8;

struct ControlBuffer {
  alignas(cmsghdr) std::array<char, CMSG_SPACE(kMaxDescriptors * sizeof(int))> bytes{};
};

Descriptor open_socket(std::string path, int (*attach)(int, const sockaddr*, socklen_t)) {
  sockaddr_un address{.sun_family = AF_UNIX};
  Descriptor directory;
  if (path.size() >= sizeof address.sun_path) {
    const size_t slash = path.rfind('/');
    directory = Descriptor(open(path.substr(0, slash).c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
    if (!directory) return {};
    path.replace(0, slash, "/proc/self/fd/" + std::to_string(directory.get()));
  }
  path.copy(address.sun_path, sizeof address.sun_path - 1);
  Descriptor result(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const auto* generic = reinterpret_cast<const sockaddr*>(&address);
  if (!result || TEMP_FAILURE_RETRY(attach(result.get(), generic, sizeof address)) != 0) return {};
  return result;
}

void extract_descriptors(const msghdr& message, std::vector<Descriptor>* files) {
  const cmsghdr* header = CMSG_FIRSTHDR(&message);
  if (header == nullptr || header->cmsg_type != SCM_RIGHTS) return;
  for (ByteReader numbers({CMSG_DATA(header), header->cmsg_len - CMSG_LEN(0)}); !numbers.at_end();) {
    Descriptor file(numbers.read<int>());
    if (files != nullptr) files->push_back(std::move(file));
  }
}

bool receive_exactly(const Descriptor& socket, void* buffer, size_t size, std::vector<Descriptor>* files) {
  for (size_t done = 0; done < size;) {
    iovec rest{static_cast<char*>(buffer) + done, size - done};
    ControlBuffer space;
    msghdr message{.msg_iov = &rest, .msg_iovlen = 1, .msg_control = &space, .msg_controllen = sizeof space};
    const ssize_t count = TEMP_FAILURE_RETRY(recvmsg(socket.get(), &message, MSG_CMSG_CLOEXEC));
    if (count <= 0) return false;
    extract_descriptors(message, files);
    done += count;
  }
  return true;
}

}  // namespace

Descriptor listen_at(const std::string& path) {
  Descriptor socket = open_socket(path, bind);
  if (!socket || listen(socket.get(), SOMAXCONN) != 0) return {};
  return socket;
}

Descriptor connect_to(const std::string& path) { return open_socket(path, connect); }

std::pair<Descriptor, Descriptor> create_socket_pair() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) return {};
  return {Descriptor(ends[0]), Descriptor(ends[1])};
}

bool wait_until_readable(const Descriptor& file, std::chrono::milliseconds timeout) {
  using std::chrono::steady_clock;
  const auto deadline = steady_clock::now() + timeout;
  const auto get_remaining_ms = [deadline] {
    return std::max<int>(0, std::chrono::ceil<std::chrono::milliseconds>(deadline - steady_clock::now()).count());
  };
  pollfd descriptor{.fd = file.get(), .events = POLLIN};
  return TEMP_FAILURE_RETRY(poll(&descriptor, 1, get_remaining_ms())) > 0;
}

bool send_bytes(const Descriptor& socket, std::span<const uint8_t> bytes, std::span<const int> files) {
  while (!bytes.empty()) {
    iovec rest{const_cast<uint8_t*>(bytes.data()), bytes.size()};
    msghdr message{.msg_iov = &rest, .msg_iovlen = 1};
    ControlBuffer space;
    if (!files.empty()) {
      message.msg_control = &space;
      message.msg_controllen = CMSG_SPACE(files.size_bytes());
      cmsghdr* header = CMSG_FIRSTHDR(&message);
      *header = {.cmsg_len = CMSG_LEN(files.size_bytes()), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
      std::memcpy(CMSG_DATA(header), files.data(), files.size_bytes());
    }
    const ssize_t count = TEMP_FAILURE_RETRY(sendmsg(socket.get(), &message, MSG_NOSIGNAL));
    if (count < 0) return false;
    bytes = bytes.subspan(count);
    files = {};
  }
  return true;
}

std::optional<Bytes> receive_bytes(const Descriptor& socket, std::vector<Descriptor>* files) {
  protocol::Length length = 0;
  if (!receive_exactly(socket, &length, sizeof length, files)) return std::nullopt;
  Bytes bytes(length);
  if (!receive_exactly(socket, bytes.data(), length, files)) return std::nullopt;
  return bytes;
}

Mapping::Mapping(const Descriptor& file, size_t size, uint64_t hint) {
  void* start = mmap(reinterpret_cast<void*>(hint), size, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (start != MAP_FAILED) bytes_ = {static_cast<uint8_t*>(start), size};
}

Mapping::~Mapping() {
  if (*this) munmap(bytes_.data(), bytes_.size());
}

}  // namespace cudarr
