// All text from the trace goes into code spans and fenced blocks, where Markdown and HTML mean nothing.
#include <algorithm>

#include "analysis/fault/fault_context.h"
#include "analysis/host/data_loss.h"
#include "common/format.h"
#include "common/plural.h"
#include "common/text.h"
#include "replayer/cursor.h"
#include "replayer/source_location.h"
#include "report/fault_context_text.h"
#include "report/host/host_text.h"
#include "report/lines.h"
#include "report/outline.h"
#include "report/share.h"

namespace cudarr {
namespace {

constexpr size_t kMaxSpanSize = 200, kMaxLineSize = 600, kMaxReportSize = 24'000, kMaxDetailsSize = 7'000;
// The delimiters of a block or a span can be as long as the text between them. There are 6 spans and 4 details blocks.
static_assert((6 * 4 * kMaxSpanSize) + kMaxReportSize + (4 * kMaxDetailsSize) + (5 * 2 * kMaxLineSize) + 2'000 <
              kMaxIssueLength);

constexpr uint32_t kContextLineCount = 8;
constexpr uint64_t kLastStepCount = 20;

using Texts = std::vector<std::string>;

std::string sanitize_and_truncate(std::string_view text, size_t max_size) {
  return truncate_text(escape_unprintable(text), max_size);
}

std::string make_backtick_delimiter(std::string_view text, size_t min_count) {
  std::string delimiter(min_count, '`');
  while (text.contains(delimiter)) delimiter += '`';
  return delimiter;
}

std::string format_code_span(std::string_view text) {
  const std::string sanitized = sanitize_and_truncate(text, kMaxSpanSize);
  return format_text("{0}{1}{2}{1}{0}", make_backtick_delimiter(sanitized, 1), sanitized.contains('`') ? " " : "",
                     sanitized);
}

std::string format_fenced_block(const Texts& lines, std::string_view language, size_t max_size) {
  std::string body;
  for (size_t index = 0; index < lines.size(); ++index) {
    const std::string line = sanitize_and_truncate(lines[index], kMaxLineSize);
    if (body.size() + line.size() > max_size) {
      body += format_text("... and {}\n", format_count(lines.size() - index, "more line"));
      break;
    }
    body += line + '\n';
  }
  return format_text("{0}{1}\n{2}{0}\n", make_backtick_delimiter(body, 3), language, body);
}

std::string format_details_block(std::string_view title, const Texts& lines, std::string_view language = "text") {
  if (lines.empty()) return {};
  return format_text("\n<details><summary>{}</summary>\n\n{}\n</details>\n", title,
                     format_fenced_block(lines, language, kMaxDetailsSize));
}

Texts format_source_context(const Trace& trace, const Fault& fault) {
  Texts lines;
  const uint64_t line = fault.line;
  for (uint64_t number = line - std::min<uint64_t>(line, kContextLineCount); number <= line + kContextLineCount;
       ++number)
    if (const auto text = trace.get_source_line(fault.file, number))
      lines.push_back(format_text("{} {:4}  {}", number == line ? "=>" : "  ", number, *text));
  return lines;
}

Result<Texts> format_last_steps(const Trace& trace, const Fault& fault) {
  Texts lines;
  if (!fault.position || !fault.lane) return lines;
  const auto [warp, last] = *fault.position;
  CUDARR_TRY(cursor, Cursor::open(trace, {warp, last - std::min(last.value, kLastStepCount)}));
  while (!cursor.at_end()) {
    const bool faulted = cursor.position().step == last;
    std::string results;
    for (const Register reg : cursor.instruction().writes)
      if (const auto value = faulted ? std::nullopt : cursor.get_written(reg, *fault.lane))
        results += format_text("  {} = {:#x}", to_string(reg), *value);
    if (cursor.step().active.has(*fault.lane))
      lines.push_back(format_text("{} {}  {:{}}{}", faulted ? "=>" : "  ",
                                  describe_location(cursor.code(), cursor.step().instruction),
                                  cursor.instruction().text, results.empty() ? 1 : 44, results));
    if (faulted) return lines;
    CUDARR_CHECK(cursor.advance());
  }
  if (fault.instruction && !lines.empty())
    lines.push_back(format_text("=> {}  {}", describe_location(cursor.code(), *fault.instruction),
                                cursor.code()[*fault.instruction].text));
  return lines;
}

Result<Texts> format_host_calls(const Trace& trace, const ReportOutline& report) {
  CUDARR_TRY(calls, find_preceding_calls(trace, report.fault ? &*report.fault : nullptr, report.chain));
  Texts lines;
  for (const PrecedingHostCall& call : calls) {
    if (const std::string skipped = format_skipped_calls(call); !skipped.empty()) lines.push_back("   ... " + skipped);
    lines.push_back(format_text("{} {:44}  stream {}, {}", call.is_faulting_launch ? "=>" : "  ",
                                format_host_call(trace, call), call.event->stream, format_call_site(call.call_site)));
  }
  return lines;
}

}  // namespace

std::vector<std::pair<std::string_view, std::string>> list_run_properties(const Run& run) {
  const auto format_or_unknown = [](const std::string& text) {
    return text.empty() ? "unknown" : escape_unprintable(text);
  };
  std::string devices;
  for (const Device& device : run.devices)
    if (const std::string name = format_text("{} ({})", device.name, device.architecture); !devices.contains(name))
      devices += (devices.empty() ? "" : ", ") + name;
  return {{"Program", format_or_unknown(run.program)},
          {"GPU", format_or_unknown(devices)},
          {"Driver", format_or_unknown(run.driver_version)},
          {"CUDA", format_or_unknown(run.cuda_version)},
          {"cudarr", format_or_unknown(run.recorder_version)}};
}

Result<std::string> format_markdown_report(const Trace& trace, const ReportOutline& report) {
  std::string text = format_text("### {}\n\n{}\n", format_code_span(report.title),
                                 format_fenced_block(report.lines, "text", kMaxReportSize));
  for (std::string_view separator;
       const auto& [name, value] : list_run_properties(trace.runs()[report.get_run().value]))
    text += format_text("{}**{}** {}", std::exchange(separator, ", "), name, format_code_span(value));
  text += '\n';

  if (report.fault) {
    text += format_details_block("Source", format_source_context(trace, *report.fault),
                                 report.fault->file.ends_with(".py") ? "python" : "cuda");
    CUDARR_TRY(steps, format_last_steps(trace, *report.fault));
    text += format_details_block("The thread's last instructions", steps);
  }
  CUDARR_TRY(calls, format_host_calls(trace, report));
  text += format_details_block("The host's last calls", calls);
  CUDARR_TRY(gaps, find_data_losses(trace));
  Texts loss_lines;
  for (const Loss& gap : gaps) loss_lines.push_back(gap.detail);
  return text + format_details_block("What the trace lacks", loss_lines);
}

}  // namespace cudarr
