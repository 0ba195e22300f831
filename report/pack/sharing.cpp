#include "report/pack/sharing.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <set>

#include "common/text.h"
#include "replayer/expression/syntax.h"
#include "report/pack/source_excerpt.h"

namespace cudarr {
namespace {

// ---- Source

std::map<std::string_view, ExcerptRequest> build_excerpt_requests(const SharedContents& contents,
                                                                  const SourcePolicy& policy) {
  std::map<std::string_view, ExcerptRequest> requests;
  for (const Code* code : contents.codes) {
    std::set<std::string> symbols;
    for (const Function& function : code->functions) symbols.insert(function.symbol);
    for (const SourceLocation& location : code->locations) {
      requests[code->files[location.file].path].device_lines.insert(location.line);
      symbols.insert(location.inlined);
    }
    symbols.erase("");
    std::set<std::string> names = symbols;  // PTX uses the symbols themselves.
    for (const std::string& symbol : symbols) names.insert(get_unqualified_name(get_function_name(symbol)));
    for (const CodeFile& file : code->files) requests[file.path].device_functions.insert(names.begin(), names.end());
  }
  for (const auto& [file, line, context_line_count] : policy.cited_lines) {
    ExcerptRequest& request = requests[file];
    request.cited_lines.insert(line);
    for (uint32_t distance = 1; distance <= context_line_count; ++distance)
      request.context_lines.insert({line - std::min(line, distance), line + distance});
  }
  return requests;
}

// ---- Arguments

constexpr uint64_t kMaxParameterAddress = 0xffff;

// With -G, the compiler reads a parameter as `MOV R2, 0x8`, perhaps `IADD3 R2, R2, 0x4, RZ` for a member, and then
// `LDC R2, c[0x0][R2+0x210]`.
std::optional<uint32_t> find_constant_value(const Code& code, size_t reader_index, Register reg) {
  constexpr size_t kMaxDistance = 16;
  uint32_t sum = 0;
  for (size_t index = reader_index; index-- > reader_index - std::min(reader_index, kMaxDistance);) {
    const Instruction& instruction = code.instructions[index];
    if (instruction.flow != Flow::kNext) break;
    if (!std::ranges::contains(instruction.writes, reg)) continue;
    if ((instruction.opcode != "MOV" && instruction.opcode != "IADD3") || !instruction.modifiers.empty()) break;
    std::optional<Register> source;
    for (const Operand& operand : instruction.operands) {
      if (operand.written) continue;
      if (operand.kind == OperandKind::kImmediate)
        sum += operand.value;
      else if (operand.kind == OperandKind::kRegister && !operand.negated && !source)
        source = operand.reg;
      else
        return std::nullopt;
    }
    if (!source) return sum;
    reg = *source;
  }
  return std::nullopt;
}

// Clears the bytes of `unread` that `code` reads at a fixed offset, and extends it to hold them. A read with a computed
// index clears nothing, since it could reach any byte: the steps that ran it hold the values that it loaded.
void mark_read_arguments(const Code& code, uint32_t parameter_base, Bytes& unread) {
  for (size_t index = 0; index < code.instructions.size(); ++index) {
    for (const Access& access : code.instructions[index].accesses) {
      if (access.space != Space::kConstant || access.bank != 0 || access.uniform) continue;
      const auto base = access.base ? find_constant_value(code, index, *access.base) : 0U;
      if (!base) continue;
      const uint64_t address = (uint64_t{*base} * access.scale) + access.offset;
      if (address < parameter_base || address > kMaxParameterAddress) continue;
      const size_t offset = address - parameter_base;
      if (unread.size() < offset + access.size) unread.resize(offset + access.size, 1);
      std::fill_n(unread.begin() + static_cast<ptrdiff_t>(offset), access.size, 0);
    }
  }
}

void compute_unread_arguments(const SharedContents& contents) {
  const std::span<Kernel> kernels = contents.lists.kernels;
  std::vector<size_t> sizes(kernels.size());
  for (const HostEvent& event : contents.lists.events)
    if (const auto* launch = std::get_if<Launch>(&event.payload))
      sizes[launch->kernel.value] = std::max(sizes[launch->kernel.value], launch->arguments.size());
  std::vector<std::set<CodeId>> code_ids(kernels.size());
  for (const Warp& warp : contents.warps) code_ids[warp.kernel.value].insert(warp.code);
  for (const Stop& stop : contents.lists.stops)
    if (stop.orphan_kernel && stop.orphan_code) code_ids[stop.orphan_kernel->value].insert(*stop.orphan_code);

  for (size_t id = 0; id < kernels.size(); ++id) {
    Bytes unread(sizes[id], 1);
    for (const CodeId code : code_ids[id])
      mark_read_arguments(*contents.codes[code.value], kernels[id].layout.parameter_base, unread);
    // What an earlier copy omitted stays unknown.
    const Bytes& earlier = kernels[id].unread_arguments;
    for (size_t offset = 0; offset < std::min(unread.size(), earlier.size()); ++offset)
      unread[offset] |= earlier[offset];
    kernels[id].unread_arguments = std::move(unread);
  }
}

// The addresses that any allocation of a trace has had.
class AllocatedAddresses {
 public:
  explicit AllocatedAddresses(std::span<const HostEvent> events) {
    for (const HostEvent& event : events)
      if (const auto* allocation = std::get_if<Allocation>(&event.payload))
        ranges_.emplace_back(allocation->address.value, allocation->address.value + allocation->size);
    std::ranges::sort(ranges_);
    for (uint64_t max_end = 0; auto& [start, end] : ranges_) end = max_end = std::max(max_end, end);
  }

  bool contains(uint64_t address) const {
    const auto after = std::ranges::upper_bound(ranges_, address, {}, &Range::first);
    return after != ranges_.begin() && address < std::prev(after)->second;
  }

 private:
  using Range = std::pair<uint64_t, uint64_t>;
  std::vector<Range> ranges_;  // Each start, in order, with the highest end up to it.
};

// Returns how many bytes it has set to zero.
uint64_t clear_unread_bytes(const Kernel& kernel, const AllocatedAddresses& allocated, std::span<uint8_t> arguments) {
  uint64_t cleared_count = 0;
  for (size_t start = 0; start < arguments.size(); start += sizeof(uint64_t)) {
    const size_t size = std::min(sizeof(uint64_t), arguments.size() - start);
    uint64_t word = 0;
    std::memcpy(&word, &arguments[start], size);
    if (size == sizeof word && allocated.contains(word)) continue;
    for (size_t offset = start; offset < start + size; ++offset) {
      if (kernel.unread_arguments[offset] == 0) continue;
      arguments[offset] = 0;
      ++cleared_count;
    }
  }
  return cleared_count;
}

// Constant bank 0 holds the driver's constants, then the arguments, and then what earlier launches left there.
void split_constant_bank(const MemoryImage& image, const Kernel& kernel, std::vector<MemoryImage>& parts) {
  bool is_part_open = false;
  for (size_t index = 0; index < image.bytes.size(); ++index) {
    const uint64_t address = image.address.value + index, offset = address - kernel.layout.parameter_base;
    const bool is_retained = address < kernel.layout.parameter_base ||
                             (offset < kernel.unread_arguments.size() && kernel.unread_arguments[offset] == 0);
    if (is_retained && !is_part_open)
      parts.push_back({.space = image.space, .warp = image.warp, .address = DeviceAddress(address)});
    if (is_retained) parts.back().bytes.push_back(image.bytes[index]);
    is_part_open = is_retained;
  }
}

}  // namespace

uint64_t omit_source_lines(const SharedContents& contents, const SourcePolicy& policy) {
  if (policy.retain_all) return 0;
  auto requests = build_excerpt_requests(contents, policy);
  uint64_t omitted_count = 0;
  for (SourceFile& source : contents.lists.sources) omitted_count += reduce_to_excerpt(source, requests[source.path]);
  return omitted_count;
}

uint64_t omit_unread_arguments(const SharedContents& contents) {
  const std::span<Kernel> kernels = contents.lists.kernels;
  const AllocatedAddresses allocated(contents.lists.events);
  compute_unread_arguments(contents);
  uint64_t omitted_count = 0;
  for (HostEvent& event : contents.lists.events)
    if (auto* launch = std::get_if<Launch>(&event.payload))
      omitted_count += clear_unread_bytes(kernels[launch->kernel.value], allocated, launch->arguments);
  for (Stop& stop : contents.lists.stops) {
    for (MemoryImage& image : std::exchange(stop.memory, {})) {
      if (image.space == Space::kConstant && image.bank == 0)
        split_constant_bank(image, kernels[contents.warps[image.warp.value].kernel.value], stop.memory);
      else
        stop.memory.push_back(std::move(image));
    }
  }
  return omitted_count;
}

Result<> restrict_for_sharing(Trace& trace, const SourcePolicy& policy) {
  CUDARR_TRY(lists, trace.get_mutable_lists());
  SharedContents contents{lists, {}, {trace.warps().begin(), trace.warps().end()}};
  for (CodeId id; id.value < trace.code_count(); id = id + 1) {
    CUDARR_TRY(code, trace.get_code(id));
    contents.codes.push_back(code);
  }
  omit_source_lines(contents, policy);
  omit_unread_arguments(contents);
  return {};
}

}  // namespace cudarr
