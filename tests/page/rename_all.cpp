// rename_all TRACE OUT TEXT: copies a recording with TEXT in its names, paths, messages and source, for the page's
// tests.
#include <ranges>

#include "replayer/trace_builder.h"
#include "tests/support/must.h"

int main(int argc, char** argv) {
  using namespace cudarr;
  if (argc != 4) return 2;
  const std::string text = argv[3];
  const Trace trace = test::value_or_throw(Trace::open(argv[1]));
  TraceBuilder builder;
  test::value_or_throw(builder.add(trace, make_full_slices(trace, trace.get_ordered_warps())));
  builder.runs[0].program = text;
  builder.losses.push_back({RunId(), LossKind::kHistoryLost, 1, text});
  for (Kernel& kernel : builder.kernels) kernel.symbol = text;
  for (Code& code : builder.codes) {
    for (CodeFile& file : code.files) file.path += text;
    for (Instruction& instruction : code.instructions) instruction.text += text;
  }
  for (HostStack& stack : builder.stacks)
    for (HostFrame& frame : stack) frame.file += text;
  for (SourceFile& source : builder.sources) {
    source.path += text;
    for (const std::string old = std::exchange(source.text, {}); const auto line : old | std::views::split('\n'))
      source.text += format_text("{}{}\n", text, std::string_view(line));
  }
  test::value_or_throw(builder.write(argv[2]));
}
