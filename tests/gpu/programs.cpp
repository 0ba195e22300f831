#include "tests/gpu/programs.h"

#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>
#include <sstream>

#include "tests/support/must.h"
#include "tests/support/paths.h"

namespace cudarr::test {
namespace {

namespace fs = std::filesystem;

constexpr std::chrono::seconds kCompileTimeout(300);

}  // namespace

fs::path get_repository_path(std::string_view relative) {
  return fs::exists(get_source_path(relative)) ? get_source_path(relative) : fs::absolute(relative);
}

fs::path get_executable_build_path(std::string_view relative) {
  return fs::canonical("/proc/self/exe").parent_path().parent_path() / relative;
}

std::vector<Program>& Program::get_registry() {
  static std::vector<Program> programs;
  return programs;
}

Program::Program(const std::string& name, Build build)
    : name_(name + get_build_suffix(build)),
      flags_(build == Build::kDebug ? Words{"-G", "-g"} : Words{"-O3", "-lineinfo", "-g"}) {
  flags_.emplace_back(name == "feature_hopper" ? "-gencode=arch=compute_90a,code=sm_90a" : "-arch=sm_90");
}

Program Program::register_program() const {
  if (std::ranges::count(get_registry(), name_, &Program::name_) == 0) get_registry().push_back(*this);
  return *this;
}

Program Program::from_file(const std::string& source, Build build) {
  Program program(fs::path(source).filename(), build);
  program.sources_ = {get_repository_path("tests/" + source + ".cu")};
  if (const fs::path library = get_repository_path("tests/" + source + "_library.cu"); fs::exists(library)) {
    program.sources_.push_back(library);
    program.flags_.emplace_back("-rdc=true");
  }
  if (source.ends_with("device_launches")) program.flags_.emplace_back("-rdc=true");
  if (source.ends_with("feature_calls")) program.flags_.emplace_back("--jump-table-density=50");
  return program.register_program();
}

Program Program::from_text(const std::string& name, std::string text, Build build) {
  Program program(name, build);
  program.text_ = std::move(text);
  program.flags_.push_back("-I" + get_repository_path("tests/programs").string());
  return program.register_program();
}

std::string Program::binary() const {
  std::string inputs = text_.value_or("") + value_or_throw(read_file(get_repository_path("tests/programs/feature.h")));
  for (const std::string& flag : flags_) inputs += flag;
  for (const std::string& source : sources_) inputs += source + value_or_throw(read_file(source));
  const fs::path directory =
      get_executable_build_path(format_text("gpu/programs/{:08x}", std::hash<std::string>()(inputs) >> 32));
  const std::string binary = directory / name_;
  fs::create_directories(directory);
  const Descriptor lock(open(directory.c_str(), O_RDONLY | O_CLOEXEC));
  flock(lock.get(), LOCK_EX);
  if (fs::exists(binary)) return binary;

  if (text_) value_or_throw(write_file(binary + ".cu", *text_));
  const Words command = Words{"nvcc", "-o", binary + ".new"} + flags_ + (text_ ? Words{binary + ".cu"} : sources_);
  const ProcessResult compiled = ChildProcess(command, kCompileTimeout).finish();
  if (compiled.status != 0) throw std::runtime_error(compiled.transcript());
  fs::rename(binary + ".new", binary);
  return binary;
}

unsigned Program::find_marked_line(std::string_view mark, std::string_view word) const {
  std::istringstream lines(value_or_throw(read_file(sources_.at(0))));
  unsigned number = 1;
  for (std::string line; std::getline(lines, line); ++number)
    if (const size_t at = line.find(format_text("// {} ", mark));
        at != line.npos && (line.substr(at) + ' ').contains(format_text(" {} ", word)))
      return number;
  throw std::runtime_error(format_text("{} has no line marked {} {}", sources_[0], mark, word));
}

}  // namespace cudarr::test
