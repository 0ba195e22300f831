#include "query/filter.h"

#include <algorithm>
#include <functional>

namespace cudarr::sql {

std::optional<int64_t> compute_key(const Cell& cell) {
  if (const auto* number = cell.as<int64_t>()) return *number;
  const auto text = cell.get_text();
  if (!text) return std::nullopt;
  // Texts that any of SQLite's collations holds equal get one key: case, spaces and what follows a NUL do not count.
  std::string folded;
  for (const char letter : text->substr(0, text->find('\0')))
    if (letter != ' ') folded += static_cast<char>(letter | ('a' - 'A'));
  return static_cast<int64_t>(std::hash<std::string>{}(folded));
}

bool Condition::overlaps(KeyRange range) const {
  const auto first = std::ranges::lower_bound(ranges, range.low, {}, &KeyRange::high);
  return first != ranges.end() && first->low <= range.high;
}

bool Condition::matches(const Cell& cell) const {
  const auto key = compute_key(cell);
  return key ? overlaps({*key, *key}) : cell.as<Error>() != nullptr;
}

bool Filter::has(Pushdown pushdown) const {
  return std::ranges::find(conditions, pushdown, &Condition::pushdown) != conditions.end();
}

bool Filter::overlaps(Pushdown pushdown, KeyRange range) const {
  return std::ranges::all_of(conditions,
                             [&](const Condition& c) { return c.pushdown != pushdown || c.overlaps(range); });
}

bool Filter::matches(Pushdown pushdown, const Cell& cell) const {
  return std::ranges::all_of(conditions, [&](const Condition& c) { return c.pushdown != pushdown || c.matches(cell); });
}

KeyRange Filter::get_bounding_range(Pushdown pushdown) const {
  KeyRange hull;
  for (const Condition& condition : conditions) {
    if (condition.pushdown != pushdown) continue;
    if (condition.ranges.empty()) return {0, -1};
    hull = hull & KeyRange{condition.ranges.front().low, condition.ranges.back().high};
  }
  return hull;
}

void KeyIndex::add(size_t row, const Cell& cell) {
  if (const auto key = compute_key(cell))
    entries_.emplace_back(*key, row);
  else if (cell.as<Error>() != nullptr)
    error_rows_.push_back(row);
}

void KeyIndex::sort() { std::ranges::sort(entries_); }

std::span<const KeyIndex::Entry> KeyIndex::find_entries(KeyRange range) const {
  return {std::ranges::lower_bound(entries_, range.low, {}, &Entry::first),
          std::ranges::upper_bound(entries_, range.high, {}, &Entry::first)};
}

size_t KeyIndex::count(const Condition& condition) const {
  size_t count = error_rows_.size();
  for (const KeyRange range : condition.ranges) count += find_entries(range).size();
  return count;
}

std::vector<size_t> KeyIndex::find_rows(const Condition& condition) const {
  std::vector<size_t> rows = error_rows_;
  for (const KeyRange range : condition.ranges)
    for (const auto& [key, row] : find_entries(range)) rows.push_back(row);
  std::ranges::sort(rows);
  return rows;
}

}  // namespace cudarr::sql
