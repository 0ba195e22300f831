// Compares the semantics with results that compare_forms recorded. Needs no GPU.
#include <iostream>

#include "common/strings.h"
#include "common/system.h"
#include "tests/forms/hardware_record.h"

namespace cudarr::test {
namespace {

// Returns whether no exact form differs.
Result<bool> check_records(const char* path, size_t max_trial_count) {
  CUDARR_TRY(lines, read_file(path));
  CUDARR_TRY(records, parse_records(lines));
  OperandPool pool;
  std::map<Agreement, size_t> counts;
  for (const HardwareRecord& record : records) {
    const auto [agreement, differences] = compare_record(record, pool, max_trial_count);
    ++counts[agreement];
    if (agreement != Agreement::kEqual) std::cout << to_string(agreement) << ": " << record.text << '\n';
    for (const std::string& difference : differences) std::cout << "    " << difference << '\n';
  }
  for (const auto& [agreement, count] : counts) std::cerr << count << ' ' << to_string(agreement) << '\n';
  return !counts.contains(Agreement::kDifferent);
}

}  // namespace
}  // namespace cudarr::test

int main(int argc, char** argv) {
  const auto max_trial_count = argc == 3 ? cudarr::parse_integer<size_t>(argv[2]) : 0;
  if (argc < 2 || argc > 3 || !max_trial_count) {
    std::cerr << "usage: check_forms RECORDS [MAX_CHECKSUM_TRIAL_COUNT]\n";
    return 2;
  }
  const auto passed = cudarr::test::check_records(argv[1], *max_trial_count);
  if (!passed) std::cerr << "check_forms: " << passed.error().message << '\n';
  return passed && *passed ? 0 : 1;
}
