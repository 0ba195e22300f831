#include "cubin/ptx_listing.h"

#include <algorithm>
#include <cctype>
#include <ranges>
#include <set>

namespace cudarr {
namespace {

std::string_view get_suffix(std::string_view text, size_t position) {
  return text.substr(std::min(position, text.size()));
}

// "{%f1, %f2}" of "@%p1 ld.v2.f32 {%f1, %f2}, [%rd1]"; nothing where the first operand is an address.
std::string_view get_destination_operands(std::string_view statement) {
  constexpr std::string_view kSpaces = " \t";
  const auto skip_word = [&] {
    statement = get_suffix(statement, statement.find_first_of(kSpaces));
    statement = get_suffix(statement, statement.find_first_not_of(kSpaces));
  };
  statement = get_suffix(statement, statement.find_first_not_of(" \t{}"));
  if (statement.starts_with('@')) skip_word();
  if (statement.starts_with('.')) return {};
  skip_word();
  if (statement.starts_with('[')) return {};
  const size_t end = statement.find(statement.starts_with('{') ? '}' : ',');
  return end == std::string_view::npos ? std::string_view() : statement.substr(0, end);
}

constexpr std::string_view kParameterLoadMark = "arg ";

// "= %r3," for "add.s32 %r3, %r1, 7;", and "." for a line that writes no register. It is never longer than `line`.
std::string make_outline(std::string_view line) {
  std::string outline;
  for (const auto statement : line | std::views::split(';')) {
    const std::string_view results = get_destination_operands(std::string_view(statement));
    if (!results.contains('%')) continue;
    outline += !outline.empty() ? ";= " : ptx_loads_parameter(line) ? kParameterLoadMark : "= ";
    outline.append(results).push_back(results.starts_with('{') ? '}' : ',');
  }
  return (outline.empty() ? "." : outline).substr(0, line.size());
}

}  // namespace

PtxListing::PtxListing(const ElfImage& image)
    : image_(&image), tables_(image.get_section_bytes(".nv_debug_line_sass"), {}) {}

const std::vector<std::string_view>& PtxListing::get_section_lines(const std::string& name) {
  const auto [found, added] = texts_.try_emplace(name);
  if (!added) return found->second;
  const auto section = image_->get_section_bytes(name);
  for (const auto line :
       std::string_view(reinterpret_cast<const char*>(section.data()), section.size()) | std::views::split('\0'))
    found->second.emplace_back(line);
  return found->second;
}

const std::vector<std::string_view>& PtxListing::get_function_lines(const Code& code, const Function& function) {
  const auto [found, added] = functions_.try_emplace(function.first, function.count);
  std::vector<std::string_view>& lines = found->second;
  if (!added || lines.empty()) return lines;
  for (const LineSequence& sequence : tables_.find_sequences(code[function.first].address, 1)) {
    auto row = sequence.rows.begin();
    std::string_view line;
    for (uint32_t i = 0; i < function.count; ++i) {
      for (; row != sequence.rows.end() && row->address <= code[function.first + i].address; ++row) {
        line = {};
        // Only linked objects name their sections.
        const bool named = row->file - 1 < sequence.files.size();
        const auto& text = get_section_lines(named ? sequence.files[row->file - 1].path : ".nv_debug_ptx_txt");
        if (row->line - 1 < text.size()) line = text[row->line - 1];
      }
      lines[i] = line;
    }
  }
  return lines;
}

void PtxListing::write_outline(const Code& code, std::span<uint8_t> blanked) {
  std::set<const char*> used;
  for (const Function& function : code.functions)
    for (const std::string_view line : get_function_lines(code, function)) used.insert(line.data());
  for (const auto& [name, lines] : texts_) {
    if (lines.empty()) continue;
    ptrdiff_t at = reinterpret_cast<const uint8_t*>(lines.front().data()) - image_->bytes().data();
    for (const std::string_view line : lines) {
      if (used.contains(line.data()))
        at = std::ranges::copy(make_outline(line), blanked.begin() + at).out - blanked.begin();
      ++at;
    }
  }
}

bool ptx_writes(std::string_view line, std::string_view name) {
  if (name.empty() || !line.contains(name)) return false;
  for (const auto statement : line | std::views::split(';')) {
    const std::string_view results = get_destination_operands(std::string_view(statement));
    for (size_t at = 0; (at = results.find(name, at)) != std::string_view::npos;) {
      at += name.size();
      if (at == results.size() || std::isalnum(static_cast<unsigned char>(results[at])) == 0) return true;
    }
  }
  return false;
}

bool ptx_loads_parameter(std::string_view line) {
  return line.starts_with(kParameterLoadMark) || (line.contains("ld.param") && !line.contains("retval"));
}

}  // namespace cudarr
