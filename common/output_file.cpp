#include "common/output_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <optional>

#include "common/strings.h"

namespace cudarr {
namespace {

namespace fs = std::filesystem;
using FileStatus = struct stat;

// What an output's path refers to.
struct Destination {
  fs::path path;                     // Not a symbolic link.
  std::optional<int> descriptor;     // For "-", /dev/stdout, /dev/fd/N and the like.
  std::optional<FileStatus> status;  // If `path` exists.

  bool is_stream() const { return descriptor || (status && (S_ISCHR(status->st_mode) || S_ISFIFO(status->st_mode))); }
};

std::optional<FileStatus> get_file_status(const fs::path& path) {
  FileStatus status{};
  return stat(path.c_str(), &status) == 0 ? std::optional(status) : std::nullopt;
}

fs::path get_directory(const fs::path& path) { return path.has_parent_path() ? path.parent_path() : "."; }

// The N of /proc/self/fd/N. The shell has opened that file, so it is written at the descriptor's offset.
std::optional<int> parse_descriptor_path(const fs::path& path) {
  std::error_code ignored;
  if (!fs::equivalent(get_directory(path), "/proc/self/fd", ignored)) return std::nullopt;
  return parse_integer<int>(path.filename().native());
}

// Unlike realpath(), this also follows a link whose target does not exist yet.
Destination resolve_destination(fs::path path) {
  constexpr int kMaxLinkCount = 40;
  if (path == "-") return {.descriptor = STDOUT_FILENO};
  for (int link_count = 0; link_count < kMaxLinkCount; ++link_count) {
    if (const auto descriptor = parse_descriptor_path(path)) return {.descriptor = descriptor};
    std::error_code not_a_link;
    const fs::path link_target = fs::read_symlink(path, not_a_link);
    if (not_a_link) break;
    path = path.parent_path() / link_target;
  }
  return {.path = path, .status = get_file_status(path)};
}

std::unexpected<Error> fail_output(const OutputTarget& target, std::string_view reason) {
  return fail("cannot write {} to {}: {}", target.kind->name, target.path.string(), reason);
}

Result<> check_file_kind(const OutputTarget& target, const Destination& destination) {
  constexpr off_t kSampleSize = 4096;
  const off_t file_size = destination.status->st_size, sample_size = std::min(file_size, kSampleSize);
  if (file_size == 0) return {};
  const Descriptor file(open(destination.path.c_str(), O_RDONLY | O_CLOEXEC));
  std::string head(sample_size, '\0'), tail = head;
  if (!file || pread(file.get(), head.data(), head.size(), 0) < 0 ||
      pread(file.get(), tail.data(), tail.size(), file_size - sample_size) < 0)
    return fail_output(target, format_text("the existing file cannot be read: {}", describe_errno()));
  if (target.kind->matches(head, tail)) return {};
  return fail_output(
      target, format_text("the file exists and is not {}. Choose another name, or remove it.", target.kind->name));
}

Result<Destination> validate_destination(const OutputTarget& target) {
  if (target.path.empty()) return fail("cannot write {} to \"\": the file name is empty", target.kind->name);
  Destination destination = resolve_destination(target.path);
  if (destination.is_stream() && target.allow_stream) return destination;
  if (destination.descriptor == STDOUT_FILENO)
    return fail("cannot write {} to standard output. Name a regular file.", target.kind->name);
  if (destination.status && S_ISDIR(destination.status->st_mode)) return fail_output(target, describe_errno(EISDIR));
  if (destination.descriptor || (destination.status && !S_ISREG(destination.status->st_mode)))
    return fail_output(target, "it is not a regular file");

  FileStatus link_status{};
  if (target.kind->matches == nullptr && lstat(target.path.c_str(), &link_status) == 0)
    return fail_output(target, "the file exists, and this output never overwrites one. Choose another name.");
  // A rename would replace a read-only file or a loop of links.
  if (access(destination.path.c_str(), W_OK) != 0 && errno != ENOENT) return fail_output(target, describe_errno());
  if (!destination.status) return destination;
  for (std::error_code ignored; const fs::path& original : target.originals)
    if (fs::equivalent(original, destination.path, ignored))
      return fail_output(target, "that is the trace itself. Choose another name.");
  CUDARR_CHECK(check_file_kind(target, destination));
  return destination;
}

// The permission bits that a file of `group` may have, so that it is no more readable than `original`.
mode_t get_permission_limit(const fs::path& original, gid_t group) {
  const auto status = get_file_status(original);
  if (!status) return S_IRWXU;
  // With an access control list, the group's bits are an upper limit and not a grant.
  const bool has_acl = getxattr(original.c_str(), "system.posix_acl_access", nullptr, 0) > 0;
  const bool group_reads = (status->st_mode & S_IRGRP) != 0, others_read = (status->st_mode & S_IROTH) != 0;
  if (group_reads && others_read) return ACCESSPERMS;
  if (status->st_gid != group || has_acl) return S_IRWXU;
  return S_IRWXU | (group_reads ? S_IRWXG : 0) | (others_read ? S_IRWXO : 0);
}

mode_t get_permission_limit(const OutputTarget& target, gid_t group) {
  mode_t limit = ACCESSPERMS;
  for (const fs::path& original : target.originals) limit &= get_permission_limit(original, group);
  return limit;
}

struct TemporaryFile {
  fs::path path;
  Descriptor descriptor;
};

fs::path get_temporary_path(const fs::path& path, bool partial, unsigned attempt) {
  if (!partial) return path.parent_path() / format_text(".cudarr-{}-{}", gettid(), attempt);
  return path.parent_path() / format_text("{}.partial{}{}", path.stem().string(),
                                          attempt == 1 ? "" : format_text("-{}", attempt), path.extension().string());
}

// The file is never more readable than its final permissions allow, since a reader could keep it open.
Result<TemporaryFile> create_temporary_file(const OutputTarget& target, const Destination& destination, bool partial) {
  constexpr mode_t kOwnerOnly = S_IRUSR | S_IWUSR;
  const auto directory = get_file_status(get_directory(destination.path));
  gid_t group = directory && (directory->st_mode & S_ISGID) != 0 ? directory->st_gid : getegid();
  const mode_t mode = destination.status ? kOwnerOnly : DEFFILEMODE & get_permission_limit(target, group);
  TemporaryFile file;
  for (unsigned attempt = 1; !file.descriptor; ++attempt) {
    file.path = get_temporary_path(destination.path, partial, attempt);
    file.descriptor = Descriptor(open(file.path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
    if (!file.descriptor && errno != EEXIST) return fail_output(target, describe_errno());
  }
  if (const auto& replaced = destination.status) {
    if (fchown(file.descriptor.get(), static_cast<uid_t>(-1), replaced->st_gid) == 0) group = replaced->st_gid;
    const mode_t limit = get_permission_limit(target, group) & get_permission_limit(destination.path, group);
    // Some file systems have no permissions. The file is then as private as they allow.
    fchmod(file.descriptor.get(), (replaced->st_mode & limit) | kOwnerOnly);
  }
  return file;
}

}  // namespace

Result<> check_output(const OutputTarget& target) {
  CUDARR_TRY(destination, validate_destination(target));
  if (destination.descriptor) return {};
  if (destination.is_stream())
    return access(destination.path.c_str(), W_OK) == 0 ? Result<>() : fail_output(target, describe_errno());
  CUDARR_TRY(file, create_temporary_file(target, destination, false));
  unlink(file.path.c_str());
  return {};
}

Result<OutputFile> OutputFile::create(OutputTarget target) {
  OutputFile file(std::move(target), false);
  CUDARR_CHECK(file.open_descriptor());
  return file;
}

Result<OutputFile> OutputFile::create_partial(OutputTarget target) {
  OutputFile file(std::move(target), true);
  CUDARR_CHECK(file.open_descriptor());
  return file;
}

OutputFile::OutputFile(OutputFile&& other) noexcept
    : target_(std::move(other.target_)),
      partial_(other.partial_),
      temporary_path_(std::exchange(other.temporary_path_, {})),
      file_(std::move(other.file_)) {}

OutputFile::~OutputFile() {
  if (!partial_ && !temporary_path_.empty()) unlink(temporary_path_.c_str());
}

Result<> OutputFile::open_descriptor() {
  CUDARR_TRY(destination, validate_destination(target_));
  if (destination.is_stream()) {
    file_ = Descriptor(destination.descriptor ? fcntl(*destination.descriptor, F_DUPFD_CLOEXEC, STDERR_FILENO + 1)
                                              : open(destination.path.c_str(), O_WRONLY | O_NOCTTY | O_CLOEXEC));
    return file_ ? Result<>() : fail_output(target_, describe_errno());
  }
  CUDARR_TRY(file, create_temporary_file(target_, destination, partial_));
  temporary_path_ = std::move(file.path);
  file_ = std::move(file.descriptor);
  return {};
}

Result<> OutputFile::write(std::string_view contents) const {
  return write_all(file_, contents, target_.path == "-" ? "to standard output" : target_.path.string());
}

Result<> OutputFile::commit() {
  if (temporary_path_.empty()) return {};
  // A network file system reports a failed write when a descriptor is closed.
  if (close(dup(file_.get())) != 0) return fail_output(target_, describe_errno());
  // Another file may have appeared at the target since create().
  CUDARR_TRY(destination, validate_destination(target_));
  if (destination.is_stream()) return fail_output(target_, "it is no longer a regular file");
  if (rename(temporary_path_.c_str(), destination.path.c_str()) != 0) return fail_output(target_, describe_errno());
  temporary_path_.clear();
  return {};
}

Result<> write_output(OutputTarget target, std::string_view contents) {
  CUDARR_TRY(file, OutputFile::create(std::move(target)));
  CUDARR_CHECK(file.write(contents));
  return file.commit();
}

bool is_standard_output(const fs::path& path) { return resolve_destination(path).descriptor == STDOUT_FILENO; }

}  // namespace cudarr
