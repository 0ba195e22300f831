#include <unistd.h>

#include <iostream>
#include <memory>

#include "cli/subcommand.h"
#include "cli/trace_input.h"
#include "common/number_ranges.h"
#include "common/output_file.h"
#include "report/lines.h"
#include "report/share.h"
#include "report/text_report.h"

namespace cudarr {
namespace {

struct ReportArguments {
  std::string trace;
  TraceInput input;
  std::optional<std::string> output;
  bool json = false, markdown = false, html = false, all_sources = false;
};

bool is_text_report(std::string_view head, std::string_view /*tail*/) { return head.starts_with("cudarr: "); }

bool is_json_report(std::string_view head, std::string_view /*tail*/) {
  return head.starts_with("{\n  \"runs\": [\n    {\n      \"program\": ") && head.contains("\"examined\": [");
}

bool is_markdown_report(std::string_view head, std::string_view /*tail*/) {
  return head.starts_with("### `") && head.contains("```text\ncudarr: ");
}

bool is_page_report(std::string_view head, std::string_view /*tail*/) {
  return head.starts_with("<!doctype html>") && head.contains("<title>cudarr report</title>");
}

constexpr FileKind kTextReportFile = {"a text report", is_text_report};
constexpr FileKind kJsonReportFile = {"a JSON report", is_json_report};
constexpr FileKind kMarkdownReportFile = {"a Markdown report", is_markdown_report};
constexpr FileKind kPageReportFile = {"an HTML report", is_page_report};

// To standard error, since the page itself may go to standard output.
void print_page_contents(const PageReport& page, bool all_sources) {
  LineWriter lines;
  lines.write_line("cudarr: the page includes machine code, names, paths, and values from registers and GPU memory{}",
                   page.source_lines.empty() ? "." : ". Of source, it includes:");
  for (const auto& [path, numbers] : page.source_lines)
    lines.write_line("  {} of {}", format_ranges("Line", numbers), path);
  if (!all_sources) lines.write_line("  Other host code is left out. --all-sources includes it.");
  std::cerr << lines.take_text();
}

Result<> write_shared_report(Trace& trace, const OutputTarget& target, const ReportArguments& arguments) {
  CUDARR_TRY(outline, build_report_outline(trace));
  CUDARR_TRY(cited_lines, find_cited_lines(trace, outline));
  CUDARR_CHECK(restrict_for_sharing(trace, {arguments.all_sources, std::move(cited_lines)}));
  if (arguments.markdown) {
    CUDARR_TRY(markdown, format_markdown_report(trace, outline));
    return write_output(target, markdown);
  }
  CUDARR_TRY(page, format_html_report(trace, outline));
  CUDARR_CHECK(write_output(target, page.html));
  print_page_contents(page, arguments.all_sources);
  return {};
}

Result<int> run(const ReportArguments& arguments) {
  if (arguments.json + arguments.markdown + arguments.html > 1)
    return fail("choose one of --json, --markdown and --html");
  const bool is_shared = arguments.markdown || arguments.html;
  if (arguments.all_sources && !is_shared) return fail("--all-sources is for --html and --markdown");
  const OutputTarget target{.path = arguments.output.value_or("-"),
                            .kind = arguments.json       ? &kJsonReportFile
                                    : arguments.markdown ? &kMarkdownReportFile
                                    : arguments.html     ? &kPageReportFile
                                                         : &kTextReportFile,
                            .originals = {arguments.trace},
                            .allow_stream = true};
  if (arguments.html && target.path == "-" && isatty(STDOUT_FILENO) != 0)
    return fail("--html makes a page for a browser. Name its file: -o report.html");
  CUDARR_TRY(trace, arguments.input.open(arguments.trace));
  CUDARR_CHECK(check_output(target));
  if (is_shared) return write_shared_report(trace, target, arguments).transform([] { return 0; });
  CUDARR_TRY(report, arguments.json ? format_json_report(trace) : format_text_report(trace));
  CUDARR_CHECK(write_output(target, report));
  return 0;
}

}  // namespace

Subcommand make_report_command() {
  const auto arguments = std::make_shared<ReportArguments>();
  return {
      .name = "report",
      .help = "Say what went wrong in a trace, and where the bad value came from",
      .options = {{"TRACE", "FILE", "The trace, or a GPU core dump", &arguments->trace, true},
                  arguments->input.make_source_option(),
                  arguments->input.make_timeout_option(),
                  {"--json", "", "Print the report for scripts", &arguments->json},
                  {"--markdown", "", "Print it ready to paste into an issue", &arguments->markdown},
                  {"--html", "", "Make one page that steps through the fault in any browser", &arguments->html},
                  {"--all-sources", "", kAllSourcesHelp, &arguments->all_sources},
                  {"-o,--output", "FILE", "Write it there (default: -, which is standard output)", &arguments->output}},
      .run = [arguments] { return run(*arguments); }};
}

}  // namespace cudarr
