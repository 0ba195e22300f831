// Text that could hold anything, such as the description of a loss, is replaced entirely rather than searched.
#include "report/pack/redaction.h"

#include <dwarf.h>

#include <algorithm>
#include <charconv>
#include <map>
#include <ranges>

#include "analysis/fault/faults.h"
#include "common/text.h"
#include "cubin/dwarf.h"
#include "replayer/cursor.h"
#include "replayer/source_location.h"
#include "report/pack/source_tokens.h"
#include "schema/log_gap.h"

namespace cudarr {
namespace {

constexpr std::string_view kLossPrefix = "redacted_";

LossKind get_loss_kind(Redaction redaction) {
  constexpr std::array kKinds = {LossKind::kRedactedSource, LossKind::kRedactedValues, LossKind::kRedactedPaths,
                                 LossKind::kRedactedNames};
  return kKinds[std::to_underlying(redaction)];
}

// Calls `visit` with each text that is the symbol of a function or a variable.
void for_each_symbol(TraceBuilder& builder, const auto& visit) {
  for (Kernel& kernel : builder.kernels) visit(kernel.symbol);
  for (Code& code : builder.codes) {
    for (Function& function : code.functions) visit(function.symbol);
    for (SourceLocation& location : code.locations) visit(location.inlined);
  }
  for (HostStack& stack : builder.stacks)
    for (HostFrame& frame : stack) visit(frame.function);
  for (HostEvent& event : builder.events)
    if (auto* allocation = std::get_if<Allocation>(&event.payload)) visit(allocation->name);
}

void for_each_path(TraceBuilder& builder, const auto& visit) {
  for (Code& code : builder.codes)
    for (CodeFile& file : code.files) visit(file.path);
  for (SourceFile& source : builder.sources) visit(source.path);
  for (HostStack& stack : builder.stacks)
    for (HostFrame& frame : stack) visit(frame.file);
}

void for_each_exception(TraceBuilder& builder, const auto& visit) {
  for (Stop& stop : builder.stops) {
    if (stop.orphan) visit(*stop.orphan);
    for (StoppedWarp& warp : stop.warps)
      if (warp.exception) visit(*warp.exception);
  }
}

// Replaces each token of each source and assert condition by the result of `edit`. Line numbers do not change.
void edit_texts(TraceBuilder& builder, const auto& edit) {
  const auto edit_text = [&](std::string& text, std::string_view path) {
    std::string edited;
    for (const SourceToken& token : tokenize_source(text, path)) {
      const std::string replacement = edit(token);
      edited += replacement;
      edited.append(std::ranges::count(token.text, '\n') - std::ranges::count(replacement, '\n'), '\n');
    }
    text = std::move(edited);
  };
  for (SourceFile& source : builder.sources) edit_text(source.text, source.path);
  for_each_exception(builder, [&](Exception& exception) { edit_text(exception.message, ""); });
}

// Gives each different text a number, from 1.
class Aliases {
 public:
  explicit Aliases(std::string_view prefix) : prefix_(prefix) {}

  std::string get_alias(std::string_view text) {
    if (text.empty()) return {};
    return format_text("{}{}", prefix_, numbers_.try_emplace(std::string(text), numbers_.size() + 1).first->second);
  }

 private:
  std::string_view prefix_;
  std::map<std::string, size_t> numbers_;
};

// ---- Source

void redact_source(TraceBuilder& builder) {
  builder.sources.clear();
  for_each_exception(builder, [](Exception& exception) { exception.message.clear(); });
}

// ---- Values

// The step and the lanes that faulted are computed from values, so this stores them in the form that
// find_faulting_step() expects.
Result<> store_faulting_lanes(StoppedWarp& stopped, TraceBuilder::RetainedWarp& retained,
                              std::span<const Fault> faults) {
  const auto is_in_warp = [&](const Fault& fault) {
    return fault.position && fault.position->warp == retained.slice.warp;
  };
  const auto first = std::ranges::find_if(faults, is_in_warp);
  if (first == faults.end() || first->is_still_running()) return {};
  Exception& exception = stopped.exception ? *stopped.exception : stopped.exception.emplace();
  exception.kind = first->kind;
  exception.instruction = first->instruction;
  exception.lanes = {};
  for (const Fault& fault : faults | std::views::filter(is_in_warp))
    if (fault.lane && fault.kind == first->kind) exception.lanes |= LaneMask::only(*fault.lane);

  CUDARR_TRY(cursor, Cursor::open(*retained.from, *first->position));
  while (!cursor.at_end()) {
    CUDARR_CHECK(cursor.advance());
    if (cursor.at_end() || cursor.step().instruction != first->instruction) continue;
    retained.slice.end = cursor.position().step;
    stopped.next = {};
    break;
  }
  return {};
}

// A run that was not stopped has only the faults that are found in its values. A loss prevents a clean verdict.
void add_redacted_finding_losses(TraceBuilder& builder, std::span<const Fault> faults) {
  for (const Fault& fault : faults) {
    std::string& checks = builder.runs[fault.run.value].checks;
    if (checks.empty() || std::ranges::contains(builder.stops, fault.run, &Stop::run)) continue;
    checks.clear();
    builder.losses.push_back(
        {fault.run, LossKind::kRedactedFinding, 1,
         format_text("A check failed in this run ({}{}), but that cannot be shown without values.",
                     to_string(fault.kind), fault.line == 0 ? "" : format_text(" at line {}", fault.line))});
  }
}

Result<> redact_values(TraceBuilder& builder, std::span<const Fault> faults) {
  add_redacted_finding_losses(builder, faults);
  builder.with_values = false;
  // The log cannot represent that a memset's value is unknown.
  std::vector<bool> is_memset;
  is_memset.reserve(builder.events.size());
  for (const HostEvent& event : builder.events) is_memset.push_back(std::holds_alternative<Memset>(event.payload));
  drop_events(builder.events, is_memset);
  for (HostEvent& event : builder.events)
    if (auto* launch = std::get_if<Launch>(&event.payload)) launch->arguments.clear();
  for (Stop& stop : builder.stops) {
    stop.memory.clear();
    stop.unmapped.clear();
    stop.host_mappings.clear();
    stop.mappings.clear();
    for (StoppedWarp& stopped : stop.warps) {
      stopped.registers = {};
      stopped.forecasts.clear();
      CUDARR_CHECK(store_faulting_lanes(stopped, builder.warps[stopped.warp.value], faults));
    }
  }
  return {};
}

// ---- Paths

// nvcc puts the file's name into the symbols of what is local to it: _INTERNAL_5d3c1a2b_6_moe_cu_9e1f02c4.
void mask_file_names(std::span<char> bytes) {
  constexpr size_t kHashLength = 8;
  const std::string_view text(bytes.data(), bytes.size());
  for (size_t at = 0; (at = text.find('_', at)) != std::string_view::npos;) {
    const size_t hash_end = text.find_first_not_of("0123456789abcdef", ++at);
    if (hash_end != at + kHashLength || text[hash_end] != '_') continue;
    size_t length = 0;
    const char* end = std::from_chars(text.data() + hash_end + 1, text.data() + text.size(), length).ptr;
    const size_t name = end - text.data() + 1;
    if (name < text.size() && *end == '_' && length <= text.size() - name && !text.substr(name, length).contains('\0'))
      std::ranges::fill(bytes.subspan(name, length), 'x');
  }
}

// Lengths stay as they are, so that every offset in the image still holds.
Result<Bytes> mask_paths(const Bytes& debug_image) {
  CUDARR_TRY(image, ElfImage::open(debug_image));
  CUDARR_TRY(entries, DebugEntries::open(image));
  Bytes bytes = image.bytes();
  const std::span text(reinterpret_cast<char*>(bytes.data()), bytes.size());
  for (const Die& unit : entries.units()) {
    for (const unsigned attribute : {DW_AT_name, DW_AT_comp_dir}) {
      const std::string_view path = unit.get_string(attribute);
      if (path.empty()) continue;
      const size_t offset =
          reinterpret_cast<uintptr_t>(path.data()) - reinterpret_cast<uintptr_t>(image.bytes().data());
      if (offset >= text.size() || path.size() > text.size() - offset) return fail("a path lies outside the image");
      std::ranges::fill(text.subspan(offset, path.size()), 'x');
    }
  }
  mask_file_names(text);
  return bytes;
}

bool looks_like_path(std::string_view text) {
  for (size_t at = 1; at + 1 < text.size(); ++at)
    if (text[at] == '/' && text[at - 1] != '/' && !std::string_view(" */=").contains(text[at + 1])) return true;
  return false;
}

void redact_paths(TraceBuilder& builder) {
  constexpr std::array<std::string_view, 9> kExtensions = {".cu", ".cuh", ".h",  ".hpp", ".c",
                                                           ".cc", ".cpp", ".py", ".ptx"};
  std::set<std::string> file_names;
  Aliases aliases("file");
  for_each_path(builder, [&](std::string& path) {
    if (!get_base_name(path).empty()) file_names.emplace(get_base_name(path));
    const auto* extension =
        std::ranges::find_if(kExtensions, [&](std::string_view each) { return path.ends_with(each); });
    path = format_text("{}{}{}", is_library_file(path) ? ".../cuda/include/" : "", aliases.get_alias(path),
                       extension == kExtensions.end() ? "" : *extension);
  });
  edit_texts(builder, [&](const SourceToken& token) -> std::string {
    if (token.kind != SourceToken::kString && token.kind != SourceToken::kComment) return std::string(token.text);
    const auto is_mentioned = [&](const std::string& name) { return name.contains('.') && token.text.contains(name); };
    if (!looks_like_path(token.text) && std::ranges::none_of(file_names, is_mentioned)) return std::string(token.text);
    return token.kind == SourceToken::kString ? R"("...")" : "";
  });
  for_each_symbol(builder, [](std::string& symbol) { mask_file_names(symbol); });
  for (Code& code : builder.codes)
    if (!code.debug_image.empty()) code.debug_image = mask_paths(code.debug_image).value_or(Bytes());
}

// ---- Names

// "fill" of "void ns::fill<float>(float*)", so that a function has the same alias in its symbol and in the source.
std::string get_unqualified_name(const std::string& symbol) {
  const std::string name = get_function_name(symbol);
  std::string_view last = name;
  int depth = 0;
  for (const SourceToken& token : tokenize_source(name, "")) {
    depth += (token.text == "<" || token.text == "(") - (token.text == ">" || token.text == ")");
    if (depth == 0 && token.kind == SourceToken::kName) last = token.text;
  }
  return std::string(last);
}

void redact_names(TraceBuilder& builder) {
  Aliases aliases("name");
  for_each_symbol(builder, [&](std::string& symbol) { symbol = aliases.get_alias(get_unqualified_name(symbol)); });
  std::string_view previous_token;
  edit_texts(builder, [&](const SourceToken& token) -> std::string {
    const bool member = std::exchange(previous_token, token.text) == ".";
    if (token.kind == SourceToken::kComment) return "";
    if (token.kind == SourceToken::kString) return R"("...")";
    const bool coordinate = member && token.text.size() == 1 && std::string_view("xyzw").contains(token.text);
    return token.kind == SourceToken::kName && !coordinate ? aliases.get_alias(token.text) : std::string(token.text);
  });
  for (Code& code : builder.codes) code.debug_image.clear();
}

// ---- Text that contains both names and paths

void redact_descriptions(TraceBuilder& builder) {
  Aliases objects("object");
  for (Run& run : builder.runs) {
    run.program = "program";
    if (!run.selection.empty()) run.selection = "a selection that was redacted";
  }
  for (HostStack& stack : builder.stacks)
    for (HostFrame& frame : stack) frame.object = objects.get_alias(frame.object);
  for (Stop& stop : builder.stops)
    for (HostMapping& mapping : stop.host_mappings)
      if (mapping.name != "heap" && mapping.name != "stack" && mapping.name != "anonymous") mapping.name = "a file";
  for (Kernel& kernel : builder.kernels)
    if (!kernel.untraced.empty()) kernel.untraced = "the reason was redacted";
  for (Loss& loss : builder.losses)
    if (!loss.name().starts_with(kLossPrefix) && !loss.name().starts_with("packed_"))
      loss.detail = format_text("{}: {}. The description was redacted.", loss.name(), loss.count);
}

// A rerun's purpose contains a variable's name and part of an address.
void redact_reruns(TraceBuilder& builder) {
  for (Run& run : builder.runs)
    if (run.rerun) run.rerun = RedactedRerun{};
}

// A module's own data holds its strings, among them the condition, file and function of each assert.
void drop_module_data(TraceBuilder& builder) {
  std::vector<AddressRange> buffers;
  for (const HostEvent& event : builder.events)
    if (const auto* allocation = std::get_if<Allocation>(&event.payload);
        allocation != nullptr && allocation->kind != MemoryKind::kVariable)
      buffers.push_back({allocation->address, allocation->size});
  for (Stop& stop : builder.stops)
    std::erase_if(stop.memory, [&](const MemoryImage& image) {
      return image.space == Space::kGlobal && std::ranges::none_of(buffers, [&](AddressRange buffer) {
               return buffer.overlaps({image.address, image.bytes.size()});
             });
    });
}

}  // namespace

Result<Redactions> parse_redactions(std::string_view list) {
  using enum Redaction;
  if (list == "all") return Redactions{kSource, kValues, kPaths, kNames};
  Redactions redactions;
  for (const auto word : list | std::views::split(',')) {
    const size_t index = std::ranges::find(kRedactionNames, std::string_view(word)) - kRedactionNames.begin();
    if (index == kRedactionNames.size()) {
      redactions.clear();
      break;
    }
    redactions.insert(static_cast<Redaction>(index));
  }
  if (redactions.empty())
    return fail("--redact takes all, or a list of source, values, paths and names, and not \"{}\"", list);
  return redactions;
}

bool is_redacted(const Trace& trace, Redaction redaction) { return trace.has_loss(get_loss_kind(redaction)); }

Result<> redact(TraceBuilder& builder, const Redactions& redactions, std::span<const Fault> faults) {
  using enum Redaction;
  constexpr std::array<std::string_view, 4> kSentences = {
      "Source text was redacted.", "Values were redacted: registers, memory, arguments and memsets.",
      "Paths were redacted, and files renamed.", "Names were redacted, and replaced by numbers."};
  if (redactions.contains(kSource)) redact_source(builder);
  if (redactions.contains(kValues)) CUDARR_CHECK(redact_values(builder, faults));
  if (redactions.contains(kPaths)) redact_paths(builder);
  if (redactions.contains(kNames)) redact_names(builder);
  if (redactions.contains(kPaths) || redactions.contains(kNames)) redact_descriptions(builder);
  if (redactions.size() > redactions.count(kSource)) redact_reruns(builder);
  if (!redactions.empty()) drop_module_data(builder);
  for (const Redaction redaction : redactions)
    if (!std::ranges::contains(builder.losses, get_loss_kind(redaction), &Loss::kind))
      builder.losses.push_back(
          {RunId(), get_loss_kind(redaction), 1, std::string(kSentences[std::to_underlying(redaction)])});
  return {};
}

}  // namespace cudarr
