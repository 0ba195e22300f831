// Messages and files over a local socket, and mapped memory. The agent links this too.
#pragma once

#include <chrono>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "common/system.h"
#include "recorder/protocol/encoding.h"

namespace cudarr {

// These give an empty Descriptor, and set errno, when they fail. A path may be longer than a socket's address.
Descriptor listen_at(const std::string& path);
Descriptor connect_to(const std::string& path);
std::pair<Descriptor, Descriptor> create_socket_pair();

// Waits until there is something to read, or the other end has closed.
bool wait_until_readable(const Descriptor& file, std::chrono::milliseconds timeout);

bool send_bytes(const Descriptor& socket, std::span<const uint8_t> bytes, std::span<const int> files);
std::optional<Bytes> receive_bytes(const Descriptor& socket, std::vector<Descriptor>* files);

template <class Message>
bool send_message(const Descriptor& socket, const Message& message, std::span<const int> files = {}) {
  Bytes bytes;
  protocol::encode(message, bytes);
  return send_bytes(socket, bytes, files);
}

// Returns nullopt if the other end has closed, or sent something else.
template <class Message>
std::optional<Message> receive_message(const Descriptor& socket, std::vector<Descriptor>* files = nullptr) {
  const auto bytes = receive_bytes(socket, files);
  return bytes ? protocol::decode<Message>(*bytes) : std::nullopt;
}

// A shared, writable view of a file. Empty, with errno set, if it could not be mapped.
class Mapping {
 public:
  Mapping() = default;
  Mapping(const Descriptor& file, size_t size, uint64_t hint = 0);
  Mapping(Mapping&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}
  Mapping& operator=(Mapping&& other) noexcept {
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~Mapping();

  explicit operator bool() const { return !bytes_.empty(); }
  std::span<uint8_t> bytes() const { return bytes_; }
  template <class T>
  T& as() const {
    return *reinterpret_cast<T*>(bytes_.data());
  }

 private:
  std::span<uint8_t> bytes_;
};

}  // namespace cudarr
