// The conditions of a query that a table may use to skip rows.
//
// A filter matches at least the rows that SQL would, and SQLite tests each row again, so no rule of SQL's (affinity,
// collation, NULL) has to be repeated here. That is also why text can be represented by its hash. SQLite skips that
// test only where an integer column is compared with an integer constant, and the table is_exact().
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "query/cell.h"

namespace cudarr::sql {

// How a table uses a condition on a column.
enum class Pushdown : uint8_t {
  kNone,
  kTrace,        // Other traces are not opened.
  kLookup,       // Through a KeyIndex.
  kWarp,         // The column is the same throughout a warp, so other warps are skipped.
  kInstruction,  // It depends on the instruction alone, so chunks without such an instruction are skipped.
  kLane,         // It depends on the warp and the lane alone.
  // Each of the remaining values has dedicated handling.
  kLaunch,
  kWarpId,
  kStep,
  kWarpStep,
  kAddress,
  kAllocation,
  kSpace,
  kAccess,
};

// Whether a scan returns only rows that match such a condition.
constexpr bool is_exact(Pushdown pushdown) { return pushdown >= Pushdown::kWarp && pushdown <= Pushdown::kWarpStep; }

// An integer itself, or the hash of text. Returns nullopt for NULL, which matches no comparison.
std::optional<int64_t> compute_key(const Cell& cell);

// Both ends are included.
struct KeyRange {
  int64_t low = std::numeric_limits<int64_t>::min();
  int64_t high = std::numeric_limits<int64_t>::max();

  bool empty() const { return low > high; }
  bool contains(int64_t key) const { return low <= key && key <= high; }
  KeyRange operator&(KeyRange other) const { return {std::max(low, other.low), std::min(high, other.high)}; }
};

struct Condition {
  size_t column = 0;
  Pushdown pushdown = Pushdown::kNone;
  std::vector<KeyRange> ranges;  // Sorted and disjoint. The key must lie in one.

  bool overlaps(KeyRange range) const;
  bool matches(const Cell& cell) const;  // An error matches, so that it is reported.
};

struct Filter {
  std::vector<Condition> conditions;

  bool has(Pushdown pushdown) const;
  bool overlaps(Pushdown pushdown, KeyRange range) const;
  bool matches(Pushdown pushdown, const Cell& cell) const;
  KeyRange get_bounding_range(Pushdown pushdown) const;
};

// Finds the rows of a list by the key of one column.
class KeyIndex {
 public:
  template <class CellOfRow>
  KeyIndex(size_t rows, CellOfRow cell) {
    for (size_t row = 0; row < rows; ++row) add(row, cell(row));
    sort();
  }

  size_t count(const Condition& condition) const;
  std::vector<size_t> find_rows(const Condition& condition) const;  // In order.

 private:
  using Entry = std::pair<int64_t, size_t>;

  void add(size_t row, const Cell& cell);
  void sort();
  std::span<const Entry> find_entries(KeyRange range) const;

  std::vector<Entry> entries_;
  std::vector<size_t> error_rows_;  // Rows whose cell is an error.
};

}  // namespace cudarr::sql
