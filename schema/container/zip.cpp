#include "schema/container/zip.h"

#include <minizip/unzip.h>
#include <minizip/zip.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <ctime>
#include <memory>
#include <vector>

#include "schema/limits.h"

#include "common/path_text.h"

namespace cudarr {
namespace {

constexpr std::string_view kTraceSuffix = ".cdr";
// A trace is compressed already, so an entry that expands further than this is something else.
constexpr uint64_t kMaxExpansion = 64;

bool add_entry(zipFile zip, const ZipEntry& entry) {
  const std::time_t now = std::time(nullptr);
  std::tm time{};
  gmtime_r(&now, &time);
  zip_fileinfo info{};
  info.tmz_date.tm_year = time.tm_year + 1900;
  info.tmz_date.tm_mon = time.tm_mon;
  info.tmz_date.tm_mday = time.tm_mday;
  const int method = entry.name.ends_with(kTraceSuffix) ? 0 : Z_DEFLATED;
  if (zipOpenNewFileInZip64(zip, entry.name.c_str(), &info, nullptr, 0, nullptr, 0, nullptr, method,
                            Z_DEFAULT_COMPRESSION, entry.contents.size() >= UINT32_MAX ? 1 : 0) != ZIP_OK)
    return false;
  for (size_t offset = 0; offset < entry.contents.size(); offset += kMiB) {
    const std::string_view part = entry.contents.substr(offset, kMiB);
    if (zipWriteInFileInZip(zip, part.data(), part.size()) != ZIP_OK) return false;
  }
  return zipCloseFileInZip(zip) == ZIP_OK;
}

std::vector<unz64_file_pos> find_traces(unzFile zip) {
  std::vector<unz64_file_pos> found;
  for (int status = unzGoToFirstFile(zip); status == UNZ_OK; status = unzGoToNextFile(zip)) {
    std::array<char, 1024> buffer{};
    if (unzGetCurrentFileInfo64(zip, nullptr, buffer.data(), buffer.size() - 1, nullptr, 0, nullptr, 0) != UNZ_OK)
      break;
    const std::string_view name(buffer.data());
    // macOS adds a metadata entry of the same name for each file that it zips.
    if (has_extension(name, kTraceSuffix) && !name.starts_with("__MACOSX/"))
      unzGetFilePos64(zip, &found.emplace_back());
  }
  return found;
}

}  // namespace

Result<> write_zip(const std::filesystem::path& path, std::span<const ZipEntry> entries) {
  zipFile zip = zipOpen64(path.c_str(), APPEND_STATUS_CREATE);
  if (zip == nullptr) return fail("cannot create {}: {}", path.string(), describe_errno());
  bool written = true;
  for (const ZipEntry& entry : entries) written = written && add_entry(zip, entry);
  if (zipClose(zip, nullptr) != ZIP_OK || !written) return fail("cannot write {}: {}", path.string(), describe_errno());
  return {};
}

bool is_zip(const Descriptor& file) {
  std::array<char, 4> start{};
  return pread(file.get(), start.data(), start.size(), 0) == 4 && start == std::array{'P', 'K', '\3', '\4'};
}

Result<UnzippedTrace> unzip_trace(const std::filesystem::path& path, uint64_t zip_size) {
  const auto make_corruption_error = [&] {
    return fail("{} is a zip that is damaged, truncated or encrypted", path.string());
  };
  const std::unique_ptr<void, int (*)(unzFile)> zip(unzOpen64(path.c_str()), unzClose);
  if (!zip) return make_corruption_error();
  const std::vector<unz64_file_pos> traces = find_traces(zip.get());
  if (traces.empty()) return fail("{} is a zip with no .cdr file in it", path.string());
  if (traces.size() > 1) return fail("{} holds {} traces. Unzip it, and name one.", path.string(), traces.size());
  if (unzGoToFilePos64(zip.get(), traces.data()) != UNZ_OK || unzOpenCurrentFile(zip.get()) != UNZ_OK)
    return make_corruption_error();

  UnzippedTrace trace{Descriptor(memfd_create("cudarr-trace", MFD_CLOEXEC))};
  if (!trace.file) return fail("cannot unzip {}: {}", path.string(), describe_errno());
  std::string buffer(kMiB / 16, '\0');
  for (int count = 0; (count = unzReadCurrentFile(zip.get(), buffer.data(), buffer.size())) != 0;) {
    if (count < 0) return make_corruption_error();
    trace.size += count;
    if (trace.size > kMaxExpansion * zip_size) return fail("{} expands further than any trace does", path.string());
    CUDARR_CHECK(write_all(trace.file, {buffer.data(), static_cast<size_t>(count)}, "the unzipped trace"));
  }
  if (unzCloseCurrentFile(zip.get()) != UNZ_OK) return make_corruption_error();
  return trace;
}

}  // namespace cudarr
