// The pack is built in a private directory, so the output appears only once it is complete, redacted and small enough.
#include "report/pack/pack.h"

#include <strings.h>

#include <iostream>
#include <memory>

#include "analysis/fault/faults.h"
#include "cli/subcommand.h"
#include "cli/trace_input.h"
#include "common/plural.h"
#include "common/text.h"
#include "report/lines.h"
#include "report/share.h"
#include "schema/container/trace_file.h"
#include "schema/container/zip.h"

namespace cudarr {
namespace {

namespace fs = std::filesystem;

struct PackArguments {
  std::string trace, output;
  TraceInput input;
  std::vector<std::string> kernels, launches, blocks, warps, redact;
  std::optional<std::string> max_size;
  bool all_sources = false;
};

Result<PackOptions> make_pack_options(const PackArguments& arguments) {
  CUDARR_TRY(selection, Selection::parse(arguments.kernels, arguments.launches, arguments.blocks, arguments.warps));
  PackOptions options{std::move(selection)};
  for (const std::string& list : arguments.redact) {
    CUDARR_TRY(redactions, parse_redactions(list));
    options.redactions.merge(redactions);
  }
  if (arguments.all_sources && options.redactions.contains(Redaction::kSource))
    return fail("--all-sources includes what --redact source removes. Give only one of them.");
  if (arguments.max_size) {
    CUDARR_TRY(size, parse_size(*arguments.max_size));
    options.max_size = size;
  }
  return options;
}

// The name of a zip's first entry is at a fixed offset, and the count of its entries is in its last record. A zip to
// which the user has added files is no longer a pack.
bool is_pack_zip(std::string_view head, std::string_view tail) {
  using namespace std::string_view_literals;
  constexpr size_t kFirstNameOffset = 30;
  return head.starts_with("PK\3\4") && head.find("report.md") == kFirstNameOffset && tail.contains("report.html") &&
         tail.contains("trace.cdr") && tail.contains("PK\5\6\0\0\0\0\3\0\3\0"sv);
}

constexpr FileKind kPackZipFile = {"a zip made by cudarr pack", is_pack_zip};

// The reports are made from the packed trace, so they disclose nothing that it does not.
Result<std::string> zip_with_reports(const fs::path& path) {
  CUDARR_TRY(trace, Trace::open(path));
  CUDARR_TRY(bytes, read_file(path));
  CUDARR_TRY(outline, build_report_outline(trace));
  CUDARR_TRY(markdown, format_markdown_report(trace, outline));
  CUDARR_TRY(page, format_html_report(trace, outline));
  const std::vector<ZipEntry> entries = {{"report.md", markdown}, {"report.html", page.html}, {"trace.cdr", bytes}};
  const fs::path zip_path = fs::path(path).replace_extension(".zip");
  CUDARR_CHECK(write_zip(zip_path, entries));
  return read_file(zip_path);
}

Result<std::string> make_packed_file(const Trace& trace, PackOptions options, bool zipped, const fs::path& path) {
  const uint64_t limit = options.max_size;
  for (;;) {
    CUDARR_TRY(trace_size, pack_trace(trace, options, path));
    CUDARR_TRY(bytes, zipped ? zip_with_reports(path) : read_file(path));
    if (bytes.size() <= limit) return std::move(bytes);
    if (trace_size > options.max_size)
      return fail("{} cannot be packed into {}: the smallest {} that keeps the diagnosis has {}. Raise --max-size.",
                  trace.path().string(), format_size(limit), zipped ? "zip" : "trace",
                  format_count(bytes.size(), "byte"));
    options.max_size = trace_size - std::min(trace_size, bytes.size() - limit + (trace_size / 64));
  }
}

Result<std::string> format_pack_summary(const Trace& trace, const Trace& packed, std::string_view name, uint64_t size) {
  LineWriter lines;
  lines.write_line("Wrote {} ({}): {} of {}, {} of {}.", name, format_size(size), packed.warps().size(),
                   format_count(trace.warps().size(), "warp"), packed.step_count(),
                   format_count(trace.step_count(), "step"));
  for (const Loss& loss : packed.losses().subspan(trace.losses().size())) lines.write_line("  {}", loss.detail);
  CUDARR_TRY(before, find_faults(trace));
  CUDARR_TRY(after, find_faults(packed));
  if (after.empty() && !before.empty()) lines.write_line("  What is left no longer shows the fault.");
  lines.write_line("It includes");
  CUDARR_TRY(included, list_disclosures(packed));
  for (const std::string& text : included) lines.write_line("  {}", text);
  return lines.take_text();
}

Result<int> run(const PackArguments& arguments) {
  CUDARR_TRY(options, make_pack_options(arguments));
  CUDARR_TRY(trace, arguments.input.open(arguments.trace));
  const bool zipped = strcasecmp(fs::path(arguments.output).extension().c_str(), ".zip") == 0;
  const OutputTarget target{arguments.output, zipped ? &kPackZipFile : &kTraceFile, {trace.path()}, true};
  const bool to_standard_output = is_standard_output(target.path);
  if (to_standard_output && isatty(STDOUT_FILENO) != 0)
    return fail("a trace is binary, and standard output is a terminal. Name a file: -o bug.zip");
  CUDARR_CHECK(check_output(target));
  CUDARR_TRY(outline, build_report_outline(trace));
  CUDARR_TRY(cited_lines, find_cited_lines(trace, outline));
  options.source_policy = {arguments.all_sources, std::move(cited_lines)};

  CUDARR_TRY(directory, TemporaryDirectory::create());
  const fs::path scratch = directory.path() / "packed";
  CUDARR_TRY(bytes, make_packed_file(trace, options, zipped, scratch));
  CUDARR_TRY(packed, Trace::open(scratch));
  CUDARR_TRY(summary, format_pack_summary(trace, packed, to_standard_output ? "to standard output" : arguments.output,
                                          bytes.size()));
  CUDARR_CHECK(write_output(target, bytes));
  (to_standard_output ? std::cerr : std::cout) << summary;
  return 0;
}

}  // namespace

Subcommand make_pack_command() {
  const auto arguments = std::make_shared<PackArguments>();
  return {
      .name = "pack",
      .help = "Make a smaller or redacted copy of a trace, to attach to a bug report",
      .options =
          {
              {"TRACE", "FILE", "The trace or GPU core dump, which stays as it is", &arguments->trace, true},
              {"-o,--output", "FILE",
               "The copy, or - for standard output. A .zip also holds the report, as Markdown and as a page",
               &arguments->output, true},
              {"--redact", "LIST", "Take out any of source,values,paths,names, or all", &arguments->redact},
              {"--all-sources", "", kAllSourcesHelp, &arguments->all_sources},
              arguments->input.make_source_option(),
              arguments->input.make_timeout_option(),
              {"--max-size", "SIZE", "The maximum size of the copy (default: under 25 MB)", &arguments->max_size},
              {"--kernel", "PATTERN", "Keep only these kernels: names or shell patterns", &arguments->kernels},
              {"--launch", "LIST", "Keep only these launches: 3 or 1,4-6 or 10-", &arguments->launches},
              {"--block", "LIST", "Keep only these blocks: numbers and ranges, or '(3,1,0)'", &arguments->blocks},
              {"--warp", "LIST", "Keep only these warps of each block", &arguments->warps},
          },
      .run = [arguments] { return run(*arguments); },
  };
}

}  // namespace cudarr
