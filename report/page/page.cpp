// The page is a fixed shell with one block of JSON in it. Its script builds elements from that and never parses markup,
// so text from a trace stays text.
#include <algorithm>
#include <nlohmann/json.hpp>

#include "analysis/fault/fault_context.h"
#include "analysis/host/data_loss.h"
#include "common/text.h"
#include "report/fault_context_text.h"
#include "report/host/host_text.h"
#include "report/lines.h"
#include "report/outline.h"
#include "report/page/page_data.h"
#include "report/share.h"

namespace cudarr::page {
namespace {

using Json = nlohmann::json;

constexpr size_t kHistoryBytes = 1'300'000, kSourceBytes = 250'000;
constexpr uint64_t kMaxStepCount = 1024;
// A link of the chain that lies outside the main window gets one of its own, with the step count divided by this.
constexpr size_t kMaxWindowCount = 8;
constexpr uint64_t kLinkWindowDivisor = 8;
constexpr size_t kMaxText = 1000, kMaxPageListSize = 200;

std::string sanitize_text(std::string_view text) { return truncate_text(escape_unprintable(text), kMaxText); }

// With no "<" in it, it cannot end the element that holds it.
std::string format_script_json(const Json& data) { return replace_character(data.dump(), '<', "\\u003c"); }

class PageWriter {
 public:
  PageWriter(const Trace& trace, const ReportOutline& report) : trace_(trace), report_(report), evaluator_(trace) {}

  Result<PageReport> write() && {
    std::string histories;
    for (uint64_t steps = kMaxStepCount; steps > 0 && (histories.empty() || histories.size() > kHistoryBytes);
         steps /= 2) {
      CUDARR_TRY(text, format_histories(steps));
      histories = std::move(text);
    }
    CUDARR_TRY(rest, make_report_json());
    std::string plain;
    for (const std::string& line : get_listed_lines()) plain += sanitize_text(line) + '\n';
    std::string html = format_text("{}<noscript><pre>{}</pre></noscript>\n{}{}</script>\n{}{}</script>\n{}", +kHead,
                                   replace_character(replace_character(plain, '&', "&amp;"), '<', "&lt;"),
                                   R"(<script type="application/json" id="report">)", format_script_json(rest),
                                   R"(<script type="application/json" id="histories">)", histories, +kTail);
    return PageReport{std::move(html), sources_.get_included_lines()};
  }

 private:
  std::span<const std::string> get_listed_lines() const {
    return std::span(report_.lines).first(std::min(report_.lines.size(), kMaxPageListSize));
  }

  // Up to the fault; without one, the start of the first warp that has steps.
  std::optional<Window> find_main_window(uint64_t steps) const {
    if (report_.fault && report_.fault->position) {
      const auto [warp, last] = *report_.fault->position;
      return Window{warp, last - std::min(last.value, steps - 1), last, report_.fault->lane.value_or(0),
                    report_.faults};
    }
    for (const WarpId warp : trace_.get_ordered_warps())
      if (const uint64_t count = trace_.step_count(warp); count > 0)
        return Window{warp, WarpStep(), WarpStep(std::min(count, steps) - 1)};
    return std::nullopt;
  }

  std::optional<size_t> find_window(StepPosition position) const {
    const auto found = std::ranges::find_if(windows_, [&](const Window& window) { return window.contains(position); });
    return found == windows_.end() ? std::nullopt : std::optional<size_t>(found - windows_.begin());
  }

  Result<std::string> format_histories(uint64_t steps) {
    windows_.clear();
    if (const auto window = find_main_window(steps)) windows_.push_back(*window);
    for (const ReportOutline::ShownLink& shown : report_.links) {
      const auto position = shown.link.step_position;
      if (!position || find_window(*position) || windows_.size() == kMaxWindowCount) continue;
      const WarpStep first = position->step - std::min(position->step.value, steps / kLinkWindowDivisor);
      // One step more shows what the link's own step wrote.
      const bool has_next_step = position->step.value + 1 < trace_.step_count(position->warp);
      windows_.push_back({position->warp, first, position->step + (has_next_step ? 1 : 0), shown.link.lane});
    }
    Json all = Json::array();
    for (const Window& window : windows_) {
      CUDARR_TRY(one, make_history_json(trace_, window, evaluator_, sources_));
      all.push_back(std::move(one));
    }
    return format_script_json(all);
  }

  Json make_link_json(const FormattedLink& link) {
    Json object = {{"locationText", sanitize_text(link.location_text)},
                   {"text", sanitize_text(link.text)},
                   {"detail", sanitize_text(link.detail)},
                   {"machineCode", sanitize_text(link.machine_code)},
                   {"finding", link.kind == LinkKind::kFinding},
                   {"source", sources_.add_reference(link.file, link.line)}};
    if (const auto index = link.step_position ? find_window(*link.step_position) : std::nullopt)
      object["position"] = {
          {"history", *index}, {"step", link.step_position->step - windows_[*index].first}, {"lane", link.lane}};
    return object;
  }

  // The text report after its title, with each link as an object instead of its lines.
  Json make_report_parts_json() {
    Json parts = Json::array();
    for (size_t index = report_.title_line == 0 ? 1 : 0; index < get_listed_lines().size();) {
      const auto shown = std::ranges::find(report_.links, index, &ReportOutline::ShownLink::first_line);
      parts.push_back(shown == report_.links.end() ? Json(sanitize_text(report_.lines[index]))
                                                   : make_link_json(shown->link));
      index = shown == report_.links.end() ? index + 1 : shown->end_line;
    }
    return parts;
  }

  Result<Json> make_calls_json() {
    CUDARR_TRY(found, find_preceding_calls(trace_, report_.fault ? &*report_.fault : nullptr, report_.chain));
    Json list = Json::array();
    for (const PrecedingHostCall& call : found)
      list.push_back({{"kind", get_kind_name(call.kind)},
                      {"text", sanitize_text(format_host_call(trace_, call))},
                      {"locationText", sanitize_text(format_call_site(call.call_site))},
                      {"source", sources_.add_reference(call.call_site.file, call.call_site.line)},
                      {"stream", call.event->stream},
                      {"skipped", format_skipped_calls(call)},
                      {"faulted", call.is_faulting_launch},
                      {"involved", call.is_in_chain}});
    return list;
  }

  Result<Json> make_regions_json() const {
    Json list = Json::array();
    if (!report_.fault) return list;
    CUDARR_TRY(found, find_nearby_regions(trace_, *report_.fault, report_.chain));
    bool marked = false;
    for (const MemoryRegion& region : found) {
      const auto [start, size] = region.range;
      const auto* allocation = std::get_if<AllocationRegion>(&region.contents);
      Json object = {{"kind", get_kind_name(region)},
                     {"start", format_text("{:#x}", start.value)},
                     {"size", size},
                     {"text", sanitize_text(format_region(region))},
                     {"base", allocation != nullptr && allocation->contains_base_pointer}};
      const DeviceAddress address = report_.fault->location->address;
      if (region.range.contains(address) && !std::exchange(marked, true))
        object["mark"] = {{"address", format_text("{:#x}", address.value)},
                          {"depth", static_cast<double>(address - start) / static_cast<double>(size)}};
      list.push_back(std::move(object));
    }
    return list;
  }

  Result<Json> make_report_json() {
    CUDARR_TRY(host_calls, make_calls_json());
    CUDARR_TRY(memory, make_regions_json());
    CUDARR_TRY(gaps, find_data_losses(trace_));
    Json facts = Json::array(), loss_texts = Json::array();
    for (const auto& [name, value] : list_run_properties(trace_.runs()[report_.get_run().value]))
      facts.push_back({{"name", name}, {"value", sanitize_text(value)}});
    for (const Loss& gap : std::span(gaps).first(std::min(gaps.size(), kMaxPageListSize)))
      loss_texts.push_back(sanitize_text(gap.detail));
    Json data = {{"title", sanitize_text(report_.title)},
                 {"answer", make_report_parts_json()},
                 {"failed", report_.fault.has_value()},
                 {"source", report_.fault ? sources_.add_reference(report_.fault->file, report_.fault->line) : Json()},
                 {"facts", std::move(facts)},
                 {"lacks", std::move(loss_texts)},
                 {"calls", std::move(host_calls)},
                 {"regions", std::move(memory)}};
    data["sources"] = sources_.make_files_json(trace_, kSourceBytes);
    return data;
  }

  const Trace& trace_;
  const ReportOutline& report_;
  Evaluator evaluator_;
  Sources sources_;
  std::vector<Window> windows_;
};

}  // namespace
}  // namespace cudarr::page

namespace cudarr {

Result<PageReport> format_html_report(const Trace& trace, const ReportOutline& report) {
  return page::PageWriter(trace, report).write();
}

}  // namespace cudarr
