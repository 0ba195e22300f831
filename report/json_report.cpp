#include <nlohmann/json.hpp>
#include <set>

#include "analysis/fault/diagnosis.h"
#include "analysis/host/data_loss.h"
#include "analysis/host/reruns.h"
#include "common/format.h"
#include "common/text.h"
#include "report/coverage_text.h"
#include "report/fault_text.h"
#include "report/host/host_json.h"
#include "report/slice/link_json.h"
#include "report/text_report.h"
#include "report/verdict_text.h"

namespace cudarr {
namespace {

using OrderedJson = nlohmann::ordered_json;

// A whole block can fault at once. After this many threads, only the first of each warp gets a chain.
constexpr size_t kMinDiagnosedCount = 32;

OrderedJson make_nullable(const std::string& text) { return text.empty() ? OrderedJson() : OrderedJson(text); }
OrderedJson make_nullable_line(uint32_t line) { return line == 0 ? OrderedJson() : OrderedJson(line); }

template <class T>
OrderedJson make_nullable(const std::optional<T>& value, const auto& convert) {
  return value ? OrderedJson(convert(*value)) : OrderedJson();
}

OrderedJson make_array(const auto& items, const auto& convert) {
  OrderedJson array = OrderedJson::array();
  for (const auto& item : items) array.push_back(convert(item));
  return array;
}

OrderedJson make_coordinates_json(const std::optional<Dim3>& coordinates) {
  return make_nullable(coordinates, [](Dim3 known) { return std::array{known.x, known.y, known.z}; });
}

OrderedJson make_launch_json(const std::optional<LaunchId>& launch) {
  return make_nullable(launch, [](LaunchId known) { return known.value; });
}

OrderedJson make_stack_json(const Backtrace& stack) {
  OrderedJson frames = OrderedJson::array();
  for (const Frame& frame : stack.frames)
    frames.push_back({{"function", make_nullable(frame.function)},
                      {"file", make_nullable(frame.file)},
                      {"line", make_nullable_line(frame.line)}});
  return frames;
}

OrderedJson make_host_stack_json(const HostStack& stack) {
  OrderedJson frames = OrderedJson::array();
  for (const HostFrame& frame : stack)
    frames.push_back({{"function", make_nullable(frame.function)},
                      {"file", make_nullable(frame.file)},
                      {"line", make_nullable_line(frame.line)},
                      {"library", frame.library}});
  return frames;
}

OrderedJson make_chain_json(const Trace& trace, const FormattedChain& chain) {
  constexpr std::array kKinds = {"symptom", "aside", "step", "origin", "finding"};
  OrderedJson links = OrderedJson::array();
  for (const FormattedLink& link : chain.links) {
    links.push_back({{"kernel", get_function_name(trace.kernel(link.kernel).symbol)},
                     {"launch", make_launch_json(link.launch)},
                     {"file", make_nullable(link.file)},
                     {"line", make_nullable_line(link.line)},
                     {"text", link.detail.empty() ? link.text : link.text + ". " + link.detail},
                     {"kind", kKinds[std::to_underlying(link.kind)]},
                     {"instruction", make_nullable(link.machine_code)}});
    add_link_fields(trace, link, links.back());
  }
  return links;
}

Result<OrderedJson> make_fault_json(const Trace& trace, const Fault& fault, const Diagnosis& diagnosis,
                                    bool explained) {
  CUDARR_TRY(fault_signature, compute_signature(trace, fault));
  const auto name = [](auto value) { return to_string(value); };
  const FormattedChain chain = format_chain(trace, diagnosis.chain);
  OrderedJson object = {
      {"kind", to_string(fault.kind)},
      {"kernel", make_nullable(fault.kernel, [&](KernelId id) { return get_function_name(trace.kernel(id).symbol); })},
      {"launch", make_launch_json(fault.launch)},
      {"block", make_coordinates_json(fault.block)},
      {"thread", make_coordinates_json(fault.thread)},
      {"file", make_nullable(fault.file)},
      {"line", make_nullable_line(fault.line)},
      // As text, because many readers of JSON cannot hold 64 bits in a number.
      {"address",
       make_nullable(fault.location, [](MemoryLocation at) { return format_text("{:#x}", at.address.value); })},
      {"allocation", nullptr},
      {"offset", nullptr},
      {"size", make_nullable(fault.size, std::identity())},
      {"space", make_nullable(fault.space, name)},
      {"access", make_nullable(fault.access, name)},
      {"message", make_nullable(fault.message)},
      {"signature", fault_signature},
      {"run", fault.run.value},
      {"explained", explained},
      {"facts", make_array(diagnosis.facts, [&](const Fact& fact) { return format_fact(trace, fact); })},
      {"fact_kinds", make_array(diagnosis.facts, get_fact_kind_name)},
      {"stack", make_stack_json(diagnosis.stack)},
      {"stack_incomplete", make_nullable(format_stack_truncation(diagnosis))},
      {"launched_at", diagnosis.launch_site.line == 0
                          ? OrderedJson()
                          : OrderedJson{{"file", diagnosis.launch_site.file}, {"line", diagnosis.launch_site.line}}},
      {"host_stack", make_host_stack_json(diagnosis.host_stack)},
      {"chain", make_chain_json(trace, chain)},
      {"links_left_out", chain.omitted_count},
      {"caveats", make_array(diagnosis.caveats, [&](const Caveat& caveat) { return format_caveat(trace, caveat); })},
      {"caveat_kinds", make_array(diagnosis.caveats, get_caveat_kind_name)}};
  if (diagnosis.address_position) object.update(make_position_json(*diagnosis.address_position));
  if (diagnosis.address_argument) object.update(make_argument_json(*diagnosis.address_argument));
  return object;
}

OrderedJson make_losses_json(std::span<const Loss> losses) {
  OrderedJson list = OrderedJson::array();
  for (const Loss& loss : losses)
    list.push_back({{"name", loss.name()},
                    {"count", loss.count},
                    {"text", loss.detail},
                    {"run", loss.run.value},
                    {"severity", to_string(loss.severity())}});
  return list;
}

Result<OrderedJson> make_run_json(const Trace& trace, const FaultSearchResult& search_result, RunId id) {
  const Run& run = trace.runs()[id.value];
  OrderedJson object = {{"program", run.program},
                        {"ending", describe_ending(run)},
                        {"examined", make_array(search_result.coverage[id.value], format_coverage)},
                        {"verdict", nullptr},
                        {"summary", nullptr},
                        {"checks", nullptr}};
  if (is_rerun(trace, id)) return object;
  const Verdict verdict = find_verdict(trace, search_result, id);
  object["verdict"] = verdict.kind == VerdictKind::kFault   ? "fault"
                      : verdict.kind == VerdictKind::kClean ? "clean"
                                                            : "inconclusive";
  object["summary"] = describe_verdict(verdict, search_result, id);
  if (run.checks.empty()) return object;
  CUDARR_TRY(launches, count_launches(trace, id));
  object["checks"] = {{"names", run.checks},
                      {"complete", verdict.checks_complete},
                      {"launches", launches.total},
                      {"checked_launches", make_nullable(run.checked_launch_count, std::identity())},
                      {"gaps", make_losses_json(verdict.check_gaps)}};
  return object;
}

}  // namespace

Result<std::string> format_json_report(const Trace& trace) {
  OrderedJson runs = OrderedJson::array(), rows = OrderedJson::array();
  CUDARR_TRY(search_result, search_for_faults(trace));
  const std::vector<Fault>& faults = search_result.faults;
  for (RunId id; id.value < trace.runs().size(); id = id + 1) {
    CUDARR_TRY(run, make_run_json(trace, search_result, id));
    runs.push_back(std::move(run));
  }
  std::set<WarpId> warps;
  for (const Fault& fault : faults) {
    const bool is_first_of_warp = !fault.position || warps.insert(fault.position->warp).second;
    const bool explained = rows.size() < kMinDiagnosedCount || is_first_of_warp;
    CUDARR_TRY(diagnosis, explained ? diagnose_fault(trace, fault, faults) : diagnose_instruction(trace, fault));
    CUDARR_TRY(row, make_fault_json(trace, fault, diagnosis, explained));
    rows.push_back(std::move(row));
  }
  CUDARR_TRY(losses, find_data_losses(trace));
  const OrderedJson report = {
      {"runs", std::move(runs)}, {"faults", std::move(rows)}, {"gaps", make_losses_json(losses)}};
  return report.dump(2, ' ', /*ensure_ascii=*/true, OrderedJson::error_handler_t::replace) + '\n';
}

}  // namespace cudarr
