// Lists what sharing a trace would disclose, grouped by the value of `pack --redact` that removes it.
#include <map>
#include <ranges>
#include <set>

#include "common/format.h"
#include "common/number_ranges.h"
#include "common/plural.h"
#include "common/strings.h"
#include "common/text.h"
#include "cubin/debug_image.h"
#include "replayer/source_location.h"
#include "report/pack/redaction.h"
#include "report/pack/source_excerpt.h"
#include "report/share.h"

namespace cudarr {
namespace {

using Texts = std::vector<std::string>;
using StringSet = std::set<std::string>;

// "a, b and 3 more"
std::string format_abbreviated_list(const StringSet& items) {
  constexpr size_t kMaxItemCount = 6;
  const std::string text = join_strings(items | std::views::take(kMaxItemCount));
  return items.size() > kMaxItemCount ? format_text("{} and {} more", text, items.size() - kMaxItemCount) : text;
}

class DisclosureList {
 public:
  explicit DisclosureList(const Trace& trace) : trace_(trace) {}

  Result<Texts> list() && {
    CUDARR_CHECK(read_code());
    CUDARR_CHECK(read_host());
    CUDARR_CHECK(read_stops());
    CUDARR_TRY(sources, trace_.get_sources());
    for (const SourceFile& source : sources)
      add(Redaction::kSource,
          source.omitted_lines.empty()
              ? format_text("The full text of {} ({})", source.path, format_size(source.text.size()))
              : format_text("{} of {}", format_ranges("Line", list_retained_lines(source)), source.path));
    if (has_ptx_) add(Redaction::kSource, "Lines of PTX of the kernels built with -G. Any `cudarr pack` removes them");
    add_list(Redaction::kSource, "The condition of a failed assert", conditions_);
    add_values();
    for (const auto& [directory, files] : files_by_directory_)
      add_list(Redaction::kPaths, directory.empty() ? "In the working directory" : "In " + directory, files);
    add_list(Redaction::kNames, "Kernels and GPU functions", gpu_functions_);
    add_list(Redaction::kNames, "__device__ variables", variables_);
    add_list(Redaction::kNames, "Host functions", host_functions_);
    add_list(Redaction::kNames, "The program and its libraries", objects_);
    if (has_debug_info_) add(Redaction::kNames, "Every variable and type of the GPU modules built with -G");
    return format_lines();
  }

 private:
  void add(Redaction redaction, std::string text) { items_[std::to_underlying(redaction)].push_back(std::move(text)); }

  void add_list(Redaction redaction, std::string_view title, StringSet items) {
    items.erase("");
    if (!items.empty()) add(redaction, format_text("{}: {}", title, format_abbreviated_list(items)));
  }

  void add_path(const std::string& path) {
    const std::string_view name = get_base_name(path);
    files_by_directory_[path.substr(0, path.size() - name.size())].emplace(name);
  }

  Result<> read_code() {
    for (const Kernel& kernel : trace_.kernels()) gpu_functions_.insert(get_short_name(kernel.symbol));
    for (size_t id = 0; id < trace_.code_count(); ++id) {
      CUDARR_TRY(code, trace_.get_code(CodeId(id)));
      instruction_count_ += code->instructions.size();
      has_debug_info_ = has_debug_info_ || !code->debug_image.empty();
      if (const auto image = ElfImage::open(code->debug_image))
        has_ptx_ = has_ptx_ || strip_debug_image(*image, *code) != code->debug_image;
      for (const Function& function : code->functions) gpu_functions_.insert(get_short_name(function.symbol));
      for (const SourceLocation& location : code->locations) gpu_functions_.insert(get_short_name(location.inlined));
      for (const CodeFile& file : code->files) add_path(file.path);
    }
    return {};
  }

  Result<> read_host() {
    for (const Run& run : trace_.runs()) objects_.insert(run.program);
    CUDARR_TRY(stacks, trace_.get_stacks());
    for (const HostStack& stack : stacks) {
      for (const HostFrame& frame : stack) {
        add_path(frame.file);
        objects_.insert(frame.object);
        if (!frame.library) host_functions_.insert(get_short_name(frame.function.substr(0, frame.function.find('('))));
      }
    }
    CUDARR_TRY(events, trace_.get_events());
    for (const HostEvent& event : events) {
      if (const auto* launch = std::get_if<Launch>(&event.payload)) launch_count_ += launch->arguments.empty() ? 0 : 1;
      if (const auto* allocation = std::get_if<Allocation>(&event.payload))
        variables_.insert(get_short_name(allocation->name));
      memset_count_ += std::holds_alternative<Memset>(event.payload) ? 1 : 0;
    }
    return {};
  }

  Result<> read_stops() {
    CUDARR_TRY(stops, trace_.get_stops());
    for (const Stop& stop : stops) {
      for (const MemoryImage& image : stop.memory) memory_[image.space] += image.bytes.size();
      if (stop.orphan) conditions_.insert(stop.orphan->message);
      for (const StoppedWarp& warp : stop.warps) {
        stopped_warp_count_ += warp.registers.get_known_registers().empty() ? 0 : 1;
        polling_warp_count_ +=
            std::ranges::any_of(warp.forecasts, [](const Forecast& each) { return !each.polls.empty(); }) ? 1 : 0;
        if (warp.exception) conditions_.insert(warp.exception->message);
      }
    }
    return {};
  }

  void add_values() {
    constexpr Redaction kValues = Redaction::kValues;
    if (trace_.step_count() > 0 && !is_redacted(trace_, kValues))
      add(kValues, format_text("Every value that {} loaded or computed", format_count(trace_.step_count(), "step")));
    if (stopped_warp_count_ > 0) add(kValues, "The last registers of " + format_count(stopped_warp_count_, "warp"));
    if (polling_warp_count_ > 0)
      add(kValues, "The addresses and values polled by " + format_count(polling_warp_count_, "warp"));
    for (const auto& [space, size] : memory_)
      add(kValues, format_text("{} of {} memory, from the stopped GPU", format_size(size), to_string(space)));
    if (launch_count_ > 0) add(kValues, "The arguments of " + format_count(launch_count_, "launch", "launches"));
    if (memset_count_ > 0) add(kValues, "The value of " + format_count(memset_count_, "memset"));
  }

  Texts format_lines() const {
    Texts lines;
    const auto add_group = [&](std::string_view label, const Texts& texts) {
      for (const std::string& text : texts) lines.push_back(format_text("{:8}{}", std::exchange(label, ""), text));
    };
    for (size_t index = 0; index < items_.size(); ++index) {
      const auto redaction = static_cast<Redaction>(index);
      // In release 0.1.0, `--redact source` did not remove PTX.
      const bool redacted = is_redacted(trace_, redaction) && (redaction != Redaction::kSource || !has_ptx_);
      add_group(kRedactionNames[index], redacted                ? Texts{"Redacted"}
                                        : items_[index].empty() ? Texts{"None"}
                                                                : items_[index]);
    }
    Texts always = {"The size and order of launches, allocations and copies, but not what was copied",
                    "The GPU, the versions, the time and the process id"};
    if (instruction_count_ > 0)
      always.insert(
          always.begin(),
          format_text("The machine code of {} ({}) with its constants, and each lane's path through it",
                      format_count(trace_.code_count(), "kernel"), format_count(instruction_count_, "instruction")));
    add_group("always", always);
    add_group("never", {"Environment variables and command-line arguments"});
    lines.emplace_back("To take some out: cudarr pack TRACE -o bug.zip --redact source,values,paths,names");
    return lines;
  }

  const Trace& trace_;
  std::array<Texts, kRedactionNames.size()> items_;
  std::map<std::string, StringSet> files_by_directory_;
  StringSet gpu_functions_, host_functions_, variables_, objects_, conditions_;
  std::map<Space, uint64_t> memory_;
  uint64_t instruction_count_ = 0, launch_count_ = 0, memset_count_ = 0, stopped_warp_count_ = 0,
           polling_warp_count_ = 0;
  bool has_debug_info_ = false, has_ptx_ = false;
};

}  // namespace

Result<std::vector<std::string>> list_disclosures(const Trace& trace) { return DisclosureList(trace).list(); }

}  // namespace cudarr
