#include "common/system.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <system_error>

namespace cudarr {
namespace {

Result<std::string> read_to_end(const Descriptor& file, std::string_view name) {
  std::string contents;
  std::array<char, 1 << 16> buffer;
  for (;;) {
    const ssize_t count = TEMP_FAILURE_RETRY(read(file.get(), buffer.data(), buffer.size()));
    if (count < 0) return fail("cannot read {}: {}", name, describe_errno());
    if (count == 0) return contents;
    contents.append(buffer.data(), count);
  }
}

}  // namespace

std::string describe_errno() { return describe_errno(errno); }
std::string describe_errno(int number) { return std::generic_category().message(number); }

Descriptor::~Descriptor() {
  if (fd_ >= 0) close(fd_);
}

Result<TemporaryDirectory> TemporaryDirectory::create() {
  std::error_code error;
  std::string path = std::filesystem::temp_directory_path(error) / "cudarr-XXXXXX";
  if (error) return fail("cannot use the temporary directory: {}. Check TMPDIR.", error.message());
  if (mkdtemp(path.data()) == nullptr) return fail("cannot make {}: {}. Check TMPDIR.", path, describe_errno());
  return TemporaryDirectory(path);
}

TemporaryDirectory::~TemporaryDirectory() {
  std::error_code ignored;
  if (!path_.empty()) std::filesystem::remove_all(path_, ignored);
}

Result<std::string> read_file(const std::filesystem::path& path) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) return fail("cannot open {}: {}", path.string(), describe_errno());
  return read_to_end(file, path.string());
}

Result<> write_all(const Descriptor& file, std::string_view contents, std::string_view name) {
  while (!contents.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(write(file.get(), contents.data(), contents.size()));
    if (count < 0) return fail("cannot write {}: {}", name, describe_errno());
    contents.remove_prefix(count);
  }
  return {};
}

Result<> write_file(const std::filesystem::path& path, std::string_view contents) {
  const Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  if (!file) return fail("cannot create {}: {}", path.string(), describe_errno());
  return write_all(file, contents, path.string());
}

Result<ProgramOutput> run_program(const std::vector<std::string>& command, std::string_view input) {
  // Anonymous files replace pipes, so that neither side can block on the other.
  std::array<Descriptor, 3> streams;
  for (Descriptor& stream : streams) {
    stream = Descriptor(memfd_create("stream", MFD_CLOEXEC));
    if (!stream) return fail("cannot run {}: {}", command[0], describe_errno());
  }
  CUDARR_CHECK(write_all(streams[0], input, "a program's input"));
  lseek(streams[0].get(), 0, SEEK_SET);

  std::vector<char*> arguments(command.size() + 1);
  for (size_t i = 0; i < command.size(); ++i) arguments[i] = const_cast<char*>(command[i].c_str());
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (int fd = 0; fd < 3; ++fd) posix_spawn_file_actions_adddup2(&actions, streams[fd].get(), fd);
  pid_t child = 0;
  const int error = posix_spawnp(&child, arguments[0], &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) return fail("cannot run {}: {}", command[0], describe_errno(error));

  int status = 0;
  if (TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0)
    return fail("cannot wait for {}: {}", command[0], describe_errno());
  for (const Descriptor& stream : streams) lseek(stream.get(), 0, SEEK_SET);
  CUDARR_TRY(out, read_to_end(streams[1], "a program's output"));
  CUDARR_TRY(err, read_to_end(streams[2], "a program's output"));
  return ProgramOutput{WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status), std::move(out),
                       std::move(err)};
}

}  // namespace cudarr
