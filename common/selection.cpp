#include "common/selection.h"

#include <fnmatch.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>

#include "common/text.h"

namespace cudarr {
namespace {

class Parser {
 public:
  explicit Parser(std::string_view text) : text_(text) { move_to(0); }

  bool at_end() const { return position_ == text_.size(); }

  bool consume(char expected) {
    if (at_end() || text_[position_] != expected) return false;
    move_to(position_ + 1);
    return true;
  }

  template <class Integer>
  std::optional<Integer> parse_number() {
    Integer value = 0;
    const auto [end, error] = std::from_chars(text_.data() + position_, text_.data() + text_.size(), value);
    if (error != std::errc()) return std::nullopt;
    move_to(end - text_.data());
    return value;
  }

  std::optional<SelectedRange> parse_range() {
    const auto first = parse_number<uint64_t>();
    if (!first) return std::nullopt;
    const uint64_t last =
        consume('-') ? parse_number<uint64_t>().value_or(std::numeric_limits<uint64_t>::max()) : *first;
    return last >= *first ? std::optional(SelectedRange{*first, last}) : std::nullopt;
  }

  // After the opening parenthesis.
  std::optional<Dim3> parse_coordinates() {
    Dim3 coordinates;
    for (uint32_t* coordinate : {&coordinates.x, &coordinates.y, &coordinates.z}) {
      const auto value = parse_number<uint32_t>();
      if (!value) return std::nullopt;
      *coordinate = *value;
      if (consume(')')) return coordinates;
      if (!consume(',')) return std::nullopt;
    }
    return std::nullopt;
  }

 private:
  void move_to(size_t at) { position_ = std::min(text_.find_first_not_of(' ', at), text_.size()); }

  std::string_view text_;
  size_t position_ = 0;
};

Result<> parse_list(std::string_view option, std::string_view text, std::vector<SelectedRange>& ranges,
                    std::vector<Dim3>* coordinate_list = nullptr) {
  Parser parser(text);
  for (;;) {
    if (coordinate_list != nullptr && parser.consume('(')) {
      const auto coordinates = parser.parse_coordinates();
      if (!coordinates) break;
      coordinate_list->push_back(*coordinates);
    } else {
      const auto range = parser.parse_range();
      if (!range) break;
      ranges.push_back(*range);
    }
    if (parser.at_end()) return {};
    if (!parser.consume(',')) break;
  }
  return fail("{} takes numbers and ranges, such as 3 or 1,4-6 or 10-{}, and not \"{}\"", option,
              coordinate_list != nullptr ? ", or coordinates such as '(3,1,0)'" : "", text);
}

bool contains_number(const std::vector<SelectedRange>& ranges, uint64_t number) {
  return std::ranges::any_of(ranges,
                             [&](SelectedRange range) { return number >= range.first && number <= range.last; });
}

}  // namespace

Result<uint64_t> parse_size(const std::string& text) {
  double number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  std::string unit;
  for (const char c : std::string_view(end, text.data() + text.size()))
    if (c != ' ') unit += static_cast<char>(std::toupper(static_cast<unsigned char>(c)));
  const size_t prefix = unit.empty() ? std::string::npos : std::string_view("KMG").find(unit[0]);
  const std::string rest = unit.substr(prefix == std::string::npos ? 0 : 1);
  const double bytes = std::ldexp(number, 10 * static_cast<int>(prefix + 1));
  if (error != std::errc() || !(bytes >= 1 && bytes < 1e18) || (!rest.empty() && rest != "B" && rest != "IB"))
    return fail("--max-size takes a size such as 500K, 20M or 1G, and not \"{}\"", text);
  return static_cast<uint64_t>(bytes);
}

std::string quote_shell_word(std::string_view text) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("_-.,/:=+@").contains(c);
  };
  if (!text.empty() && std::ranges::all_of(text, is_plain)) return std::string(text);
  std::string word = "'";
  for (const char c : text) word += c == '\'' ? "'\\''" : std::string(1, c);
  return word + "'";
}

Result<Selection> Selection::parse(Values kernels, Values launches, Values blocks, Values warps) {
  Selection selection;
  for (const std::string& pattern : kernels) selection.add_kernels(pattern);
  for (const std::string& text : launches) CUDARR_CHECK(selection.add_launches(text));
  for (const std::string& text : blocks) CUDARR_CHECK(selection.add_blocks(text));
  for (const std::string& text : warps) CUDARR_CHECK(selection.add_warps(text));
  return selection;
}

void Selection::append_option(std::string_view option, std::string_view value) {
  options += format_text("{}{} {}", options.empty() ? "" : " ", option, quote_shell_word(value));
}

void Selection::add_kernels(std::string_view pattern) {
  kernels.emplace_back(pattern);
  append_option("--kernel", pattern);
}

Result<> Selection::add_launches(std::string_view text) {
  CUDARR_CHECK(parse_list("--launch", text, launches));
  if (contains_number(launches, 0)) return fail("--launch counts from 1");
  append_option("--launch", text);
  return {};
}

Result<> Selection::add_blocks(std::string_view text) {
  CUDARR_CHECK(parse_list("--block", text, blocks, &block_coordinates));
  append_option("--block", text);
  return {};
}

Result<> Selection::add_warps(std::string_view text) {
  CUDARR_CHECK(parse_list("--warp", text, warps));
  append_option("--warp", text);
  return {};
}

bool Selection::has_kernel(const std::string& symbol) const {
  const std::string name = get_function_name(symbol);
  const std::string plain = name.substr(0, name.find('<'));
  const std::string unqualified = plain.substr(plain.rfind(':') + 1), instance = name.substr(plain.rfind(':') + 1);
  const auto matches = [&](const std::string& pattern) {
    return std::ranges::any_of(
        std::array{&symbol, &name, &plain, &unqualified, &instance},
        [&](const std::string* text) { return fnmatch(pattern.c_str(), text->c_str(), 0) == 0; });
  };
  // A comma between angle brackets belongs to a template's name.
  const auto any_part_matches = [&](const std::string& list) {
    int depth = 0;
    for (size_t start = 0, i = 0; i <= list.size(); ++i) {
      depth += (list[i] == '<') - (list[i] == '>');
      if (i < list.size() && (list[i] != ',' || depth > 0)) continue;
      if (matches(list.substr(start, i - start))) return true;
      start = std::min(list.find_first_not_of(' ', i + 1), list.size());
    }
    return false;
  };
  return kernels.empty() || std::ranges::any_of(kernels, any_part_matches);
}

bool Selection::has_launch(LaunchId launch) const {
  return launches.empty() || contains_number(launches, launch.value);
}

bool Selection::has_launch_at_or_after(LaunchId launch) const {
  return launches.empty() ||
         std::ranges::any_of(launches, [&](SelectedRange range) { return range.last >= launch.value; });
}

bool Selection::has_block(Dim3 grid, Dim3 block) const {
  return has_all_blocks() || contains_number(blocks, grid.to_linear_index(block)) ||
         std::ranges::count(block_coordinates, block) > 0;
}

uint64_t Selection::count_blocks(Dim3 grid) const {
  if (has_all_blocks()) return grid.volume();
  std::vector<SelectedRange> ranges = blocks;
  for (const Dim3 coordinates : block_coordinates)
    if (coordinates.x < grid.x && coordinates.y < grid.y && coordinates.z < grid.z)
      ranges.push_back({grid.to_linear_index(coordinates), grid.to_linear_index(coordinates)});
  std::ranges::sort(ranges, {}, &SelectedRange::first);
  uint64_t count = 0, previous_end = 0;
  for (const SelectedRange range : ranges) {
    const uint64_t end = std::min(range.last, grid.volume() - 1) + 1;
    count += end - std::min(end, std::max(range.first, previous_end));
    previous_end = std::max(previous_end, range.first < end ? end : 0);
  }
  return count;
}

bool Selection::has_warp(uint32_t index) const { return warps.empty() || contains_number(warps, index); }

uint64_t Selection::count_warps(Dim3 grid, Dim3 block) const {
  uint64_t in_block = 0;
  for (uint32_t index = 0; index < count_block_warps(block); ++index) in_block += has_warp(index) ? 1 : 0;
  return in_block * count_blocks(grid);
}

}  // namespace cudarr
