// Preloaded into cudarr, fills the disk: after MOCK_WRITES writes to files in MOCK_DIRECTORY, one gets half of its
// bytes out and all later ones fail. It then makes the file "full" there.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <filesystem>

#include "debugged.h"

namespace {

// Shared by cudarr's processes, which it forks.
std::atomic<int>& writes_left = *[] {
  unsetenv("LD_PRELOAD");
  void* shared = mmap(nullptr, sizeof(int), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  return new (shared) std::atomic(std::stoi(std::getenv("MOCK_WRITES")));
}();

bool is_on_disk(int file) {
  std::error_code ignored;
  const std::string path = std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(file), ignored);
  return path.starts_with(std::getenv("MOCK_DIRECTORY")) && !path.ends_with("/calls") && !path.ends_with("/debugger");
}

}  // namespace

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" ssize_t write(int file, const void* bytes, size_t size) {
  const int left = is_on_disk(file) ? writes_left-- : 1;
  if (left >= 0) return syscall(SYS_write, file, bytes, left == 0 ? (size + 1) / 2 : size);
  close(creat(mock::get_file_path("full").c_str(), 0600));
  errno = ENOSPC;
  return -1;
}
