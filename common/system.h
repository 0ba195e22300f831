// Files and child processes.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "common/result.h"

namespace cudarr {

// The text of errno, or of another error number.
std::string describe_errno();
std::string describe_errno(int number);

// Owns a file descriptor.
class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int fd) : fd_(fd) {}
  Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Descriptor();

  int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }

 private:
  int fd_ = -1;
};

// A directory that only its owner can access. The destructor removes it recursively.
class TemporaryDirectory {
 public:
  static Result<TemporaryDirectory> create();
  TemporaryDirectory(TemporaryDirectory&& other) noexcept : path_(std::exchange(other.path_, {})) {}
  ~TemporaryDirectory();

  const std::filesystem::path& path() const { return path_; }

 private:
  explicit TemporaryDirectory(std::filesystem::path path) : path_(std::move(path)) {}
  std::filesystem::path path_;
};

Result<std::string> read_file(const std::filesystem::path& path);
Result<> write_all(const Descriptor& file, std::string_view contents, std::string_view name);
Result<> write_file(const std::filesystem::path& path, std::string_view contents);

struct ProgramOutput {
  int status = 0;  // As a shell gives it: 128 plus the signal for a program that was killed.
  std::string out, err;
};

// Runs `command`, looked up in PATH, and waits for it to exit, with `input` as a file on its standard input.
Result<ProgramOutput> run_program(const std::vector<std::string>& command, std::string_view input = {});

inline std::string_view as_text(std::span<const uint8_t> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

inline std::span<const uint8_t> as_bytes(std::string_view text) {
  return {reinterpret_cast<const uint8_t*>(text.data()), text.size()};
}

}  // namespace cudarr
