// What the GPU computed for a probe, as one line of text, and its comparison with the semantics.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "common/result.h"
#include "tests/forms/probe_model.h"

namespace cudarr::test {

// The fields are separated by tabs: the encoding, the text, the outputs ("R8,P0"), and then any number of
// "TRIAL_INDEX:WORDS" and "TRIAL_COUNT#CHECKSUM". A checksum covers the results of the first TRIAL_COUNT trials.
struct HardwareRecord {
  sm90::Word encoding;
  std::string text, outputs;
  std::map<size_t, TrialResult> trials;
  std::map<size_t, uint32_t> checksums;
};

// Also accepts a line of enumerate_forms.py, which has only the first two fields.
Result<HardwareRecord> parse_record(std::string_view line);
Result<std::vector<HardwareRecord>> parse_records(std::string_view lines);
std::string format_record(const HardwareRecord& record);
std::string format_outputs(const Probe& probe);

inline constexpr size_t kShortChecksumTrialCount = 16;  // A record also has the checksum of all its trials.

uint32_t update_checksum(uint32_t checksum, const TrialResult& result);

// In ascending order of severity, from kEqual.
enum class Agreement : uint8_t {
  kUnsupported,
  kEqual,
  kEqualWhereKnown,  // The semantics leave some results unknown.
  kDifferentButApproximate,
  kDifferent,
};

std::string_view to_string(Agreement agreement);

// Compares the trials of one probe.
class TrialComparer {
 public:
  // Requires model.is_supported().
  TrialComparer(const Probe& probe, ProbeModel& model) : probe_(probe), model_(model) {}

  // Returns whether `expected` equals the model's result wherever that is known.
  bool compare_trial(size_t trial_index, const TrialResult& expected);
  void compare_checksum(size_t trial_count, uint32_t expected);

  Agreement agreement = Agreement::kEqual;
  size_t different_word_count = 0;
  std::vector<std::string> differences;  // The first few, with their inputs.

 private:
  Agreement get_disagreement() const {
    return model_.is_approximate() ? Agreement::kDifferentButApproximate : Agreement::kDifferent;
  }
  void describe_difference(size_t trial_index, size_t word_index, uint32_t expected);

  const Probe& probe_;
  ProbeModel& model_;
  TrialResult result_, known_bits_;
};

struct RecordComparison {
  Agreement agreement = Agreement::kUnsupported;
  std::vector<std::string> differences;
};

// Compares the trials of `record`, and its checksums of at most `max_trial_count` trials.
RecordComparison compare_record(const HardwareRecord& record, OperandPool& pool, size_t max_trial_count);

}  // namespace cudarr::test
