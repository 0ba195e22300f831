#include <unistd.h>
#include <ext/stdio_filebuf.h>

#include <algorithm>
#include <iostream>
#include <map>
#include <memory>
#include <nlohmann/json.hpp>

#include "cli/commands/installation.h"
#include "cli/subcommand.h"
#include "common/output_file.h"
#include "common/text.h"
#include "replayer/source_location.h"

#ifdef CUDARR_RECORDER
#include "recorder/launch_list/launch_profiler.h"
#endif

namespace cudarr {
namespace {

struct LaunchesArguments {
  std::vector<std::string> command;
  std::optional<std::string> output;
  bool json = false, summary = false;
};

#ifdef CUDARR_RECORDER

using Json = nlohmann::ordered_json;

struct KernelTotal {
  std::string symbol;
  LaunchId first;
  uint64_t launches = 0;
  std::optional<uint64_t> duration;  // Of the launches that have one.
};

// The longest first. A kernel that was loaded several times counts once.
std::vector<KernelTotal> compute_kernel_totals(const ProfiledProcess& process) {
  std::map<std::string_view, size_t> indices;
  std::vector<KernelTotal> totals;
  for (const ProfiledLaunch& launch : process.launches) {
    const std::string& symbol = process.kernels.at(launch.kernel.value);
    const auto [entry, is_new] = indices.try_emplace(symbol, totals.size());
    KernelTotal& total = is_new ? totals.emplace_back(symbol, launch.id) : totals[entry->second];
    ++total.launches;
    if (launch.duration) total.duration = total.duration.value_or(0) + *launch.duration;
  }
  std::ranges::stable_sort(totals, std::greater(), &KernelTotal::duration);
  return totals;
}

template <class Name>
std::vector<std::string> map_kernel_names(const ProfiledProcess& process, Name name) {
  std::vector<std::string> names(process.kernels.size());
  std::ranges::transform(process.kernels, names.begin(), name);
  return names;
}

std::string format_kernel_name(const std::string& symbol) { return escape_unprintable(get_short_name(symbol)); }

std::string format_microseconds(std::optional<uint64_t> duration) {
  return duration ? format_text("{:.1f}", static_cast<double>(*duration) / 1000) : "unknown";
}

void print_text(std::ostream& out, const ProfiledProcess& process, bool summary_only) {
  if (!summary_only) {
    constexpr std::string_view kRow = "{:>8}  {:>12}  {:>6}  {:16}  {:12}  {}{}\n";
    const std::vector<std::string> names = map_kernel_names(process, format_kernel_name);
    out << format_text(kRow, "launch", "time (us)", "stream", "grid", "block", "kernel", "");
    for (const ProfiledLaunch& launch : process.launches)
      out << format_text(kRow, launch.id.value, format_microseconds(launch.duration), launch.stream,
                         to_string(launch.grid), to_string(launch.block), names.at(launch.kernel.value),
                         launch.graph != 0 ? format_text("  (graph {})", launch.graph) : "");
    out << '\n';
  }
  constexpr std::string_view kRow = "{:>8}  {:>12}  {:>6}  {}\n";
  out << format_text(kRow, "launches", "total (us)", "first", "kernel");
  for (const KernelTotal& total : compute_kernel_totals(process))
    out << format_text(kRow, total.launches, format_microseconds(total.duration), total.first.value,
                       format_kernel_name(total.symbol));
}

std::string dump_json(const Json& value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace); }

std::string format_json_number(std::optional<uint64_t> number) { return number ? std::to_string(*number) : "null"; }

// Written a launch to a line as it goes, since there may be millions.
void print_json(std::ostream& out, const ProfiledProcess& process, bool summary_only) {
  const auto quoted_name = [](const std::string& symbol) { return dump_json(get_function_name(symbol)); };
  const auto format_triple = [](Dim3 size) { return format_text("[{},{},{}]", size.x, size.y, size.z); };
  out << format_text(R"({{"process":{},"rank":{},"kernels":[)", process.process, format_json_number(process.rank));
  for (const char* separator = "\n"; const KernelTotal& total : compute_kernel_totals(process))
    out << std::exchange(separator, ",\n")
        << format_text(R"({{"kernel":{},"symbol":{},"launches":{},"first":{},"nanoseconds":{}}})",
                       quoted_name(total.symbol), dump_json(total.symbol), total.launches, total.first.value,
                       format_json_number(total.duration));
  if (!summary_only) {
    const std::vector<std::string> names = map_kernel_names(process, quoted_name);
    out << "],\n\"launches\":[";
    for (const char* separator = "\n"; const ProfiledLaunch& launch : process.launches)
      out << std::exchange(separator, ",\n")
          << format_text(R"({{"launch":{},"kernel":{},"grid":{},"block":{},"stream":{},"graph":{},"nanoseconds":{}}})",
                         launch.id.value, names.at(launch.kernel.value), format_triple(launch.grid),
                         format_triple(launch.block), launch.stream,
                         launch.graph != 0 ? std::to_string(launch.graph) : "null",
                         format_json_number(launch.duration));
  }
  out << "]}";
}

void print_launch_list(std::ostream& out, const LaunchProfile& profile, const LaunchesArguments& arguments) {
  if (arguments.json) out << R"({"processes":[)";
  for (const ProfiledProcess& process : profile.processes) {
    if (&process != profile.processes.data()) out << (arguments.json ? ",\n" : "\n");
    if (arguments.json) {
      print_json(out, process, arguments.summary);
      continue;
    }
    if (profile.processes.size() > 1)
      out << format_text("{} {}:\n", process.rank ? "Rank" : "Process", process.rank.value_or(process.process));
    print_text(out, process, arguments.summary);
  }
  if (arguments.json) out << "]}\n";
}

bool is_text_list(std::string_view head, std::string_view /*tail*/) {
  if (head.starts_with("Rank ") || head.starts_with("Process ")) head.remove_prefix(head.find('\n') + 1);
  return head.starts_with("  launch     time (us)  stream  ") || head.starts_with("launches    total (us)   first  ");
}

bool is_json_list(std::string_view head, std::string_view /*tail*/) {
  return head == "{\"processes\":[]}\n" ||
         (head.starts_with(R"({"processes":[{"process":)") && head.contains(R"(,"kernels":[)"));
}

constexpr FileKind kTextListFile = {"a list of launches", is_text_list};
constexpr FileKind kJsonListFile = {"a JSON list of launches", is_json_list};

Result<> write_list(const OutputTarget& target, const LaunchProfile& profile, const LaunchesArguments& arguments) {
  CUDARR_TRY(file, OutputFile::create(target));
  __gnu_cxx::stdio_filebuf<char> buffer(dup(file.descriptor().get()), std::ios::out);
  std::ostream out(&buffer);
  print_launch_list(out, profile, arguments);
  if (!out.flush())
    return fail("cannot write the list to {}: {}", target.path == "-" ? "standard output" : target.path.string(),
                describe_errno());
  return file.commit();
}

Result<int> run(const LaunchesArguments& arguments) {
  const OutputTarget target{.path = arguments.output.value_or("-"),
                            .kind = arguments.json ? &kJsonListFile : &kTextListFile,
                            .allow_stream = true};
  CUDARR_CHECK(check_output(target));
  CUDARR_TRY(profile, profile_launches(arguments.command, get_agent_path()));
  CUDARR_CHECK(write_list(target, profile, arguments));

  for (const ProfiledProcess& process : profile.processes)
    for (const Loss& loss : process.losses) std::cerr << "cudarr: " << loss.detail << '\n';
  if (profile.processes.empty())
    std::cerr << format_text("cudarr: {} launched no kernel.\n", escape_unprintable(arguments.command.front()));
  return profile.exit.status + (profile.exit.signalled ? kExitSignalled : 0);
}

#else

Result<int> run(const LaunchesArguments& /*arguments*/) { return fail_without_cuda(); }

#endif

}  // namespace

Subcommand make_launches_command() {
  const auto arguments = std::make_shared<LaunchesArguments>();
  return {
      .name = "launches",
      .help = "Run a program at nearly its own speed, and list its launches as record --launch numbers them",
      .options =
          {
              {"-o,--output", "FILE", "Write the list here, apart from the program's output", &arguments->output},
              {"--json", "", "Print JSON", &arguments->json},
              {"--summary", "", "Only the totals for each kernel", &arguments->summary},
              {"APP", "", "The program and its arguments", &arguments->command, true},
          },
      .wraps_program = true,
      .run = [arguments] { return run(*arguments); },
  };
}

}  // namespace cudarr
