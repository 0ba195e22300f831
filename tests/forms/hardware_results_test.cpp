// Compares the semantics with results that an sm_90 GPU gave for single instructions.
#include <gtest/gtest.h>

#include <iostream>

#include "common/strings.h"
#include "common/system.h"
#include "schema/container/compression.h"
#include "tests/forms/hardware_record.h"
#include "tests/support/must.h"
#include "tests/support/paths.h"

namespace cudarr::test {
namespace {

std::vector<HardwareRecord> load_hardware_records() {
  const std::string frame = value_or_throw(read_file(get_source_path("tests/forms/sm_90_results.tsv.zst")));
  MemoryBudget budget = MemoryBudget::for_file(frame.size());
  return value_or_throw(parse_records(as_text(value_or_throw(decompress(as_bytes(frame), budget)))));
}

TEST(HardwareResults, EqualThoseOfTheSemantics) {
  OperandPool pool;
  std::map<Agreement, size_t> counts;
  for (const HardwareRecord& record : load_hardware_records()) {
    const auto [agreement, differences] = compare_record(record, pool, kShortChecksumTrialCount);
    ++counts[agreement];
    EXPECT_NE(agreement, Agreement::kDifferent) << record.text << '\n' << join_strings(differences, "\n");
  }
  for (const auto& [agreement, count] : counts)
    std::cout << format_text("{:6} forms: {}\n", count, to_string(agreement));
  EXPECT_GE(counts[Agreement::kEqual], 7700);
}

TEST(HardwareResults, DifferAfterOneBitIsChanged) {
  const auto records = load_hardware_records();
  const auto found = std::ranges::find(records, "IABS R8, R16", &HardwareRecord::text);
  ASSERT_NE(found, records.end());
  OperandPool pool;
  EXPECT_EQ(compare_record(*found, pool, kShortChecksumTrialCount).agreement, Agreement::kEqual);

  HardwareRecord changed = *found;
  changed.trials.at(0).back() ^= 1;
  EXPECT_EQ(compare_record(changed, pool, kShortChecksumTrialCount).agreement, Agreement::kDifferent);
  changed = *found;
  changed.checksums.at(kShortChecksumTrialCount) ^= 1;
  EXPECT_EQ(compare_record(changed, pool, kShortChecksumTrialCount).agreement, Agreement::kDifferent);
}

}  // namespace
}  // namespace cudarr::test
