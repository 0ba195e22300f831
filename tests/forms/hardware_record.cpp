#include "tests/forms/hardware_record.h"

#include <xxhash.h>

#include <algorithm>

#include "common/strings.h"
#include "sass/semantics/grammar.h"

namespace cudarr::test {

Result<HardwareRecord> parse_record(std::string_view line) {
  std::string_view rest = line;
  const std::string_view encoding = sass::take_field(rest, '\t');
  const auto high = parse_integer<uint64_t>(encoding.substr(0, 16), 16);
  const auto low = encoding.size() == 32 ? parse_integer<uint64_t>(encoding.substr(16), 16) : std::nullopt;
  if (!high || !low) return fail("the line does not start with 32 hexadecimal digits: {}", line);
  HardwareRecord record{.encoding = {*low, *high}};
  record.text = sass::take_field(rest, '\t');
  record.outputs = sass::take_field(rest, '\t');
  while (!rest.empty()) {
    std::string_view field = sass::take_field(rest, '\t');
    const bool is_checksum = field.contains('#');
    const auto number = parse_integer<size_t>(sass::take_field(field, is_checksum ? '#' : ':'));
    if (!number || field.empty() || field.size() % 8 != 0) return fail("invalid results for {}", record.text);
    TrialResult words;
    for (; !field.empty(); field.remove_prefix(8)) {
      const auto word = parse_integer<uint32_t>(field.substr(0, 8), 16);
      if (!word) return fail("invalid word {} for {}", field.substr(0, 8), record.text);
      words.push_back(*word);
    }
    if (is_checksum)
      record.checksums[*number] = words.front();
    else
      record.trials[*number] = std::move(words);
  }
  return record;
}

Result<std::vector<HardwareRecord>> parse_records(std::string_view lines) {
  std::vector<HardwareRecord> records;
  while (!lines.empty()) {
    CUDARR_TRY(record, parse_record(sass::take_field(lines, '\n')));
    records.push_back(std::move(record));
  }
  return records;
}

std::string format_record(const HardwareRecord& record) {
  std::string line =
      format_text("{:016x}{:016x}\t{}\t{}", record.encoding.high, record.encoding.low, record.text, record.outputs);
  for (const auto& [trial_count, checksum] : record.checksums)
    line += format_text("\t{}#{:08x}", trial_count, checksum);
  for (const auto& [trial_index, words] : record.trials) {
    line += format_text("\t{}:", trial_index);
    for (const uint32_t word : words) line += format_text("{:08x}", word);
  }
  return line + '\n';
}

std::string format_outputs(const Probe& probe) {
  return join_strings(probe.outputs, ",", [](Register reg) { return cudarr::to_string(reg); });
}

uint32_t update_checksum(uint32_t checksum, const TrialResult& result) {
  return XXH32(result.data(), result.size() * sizeof(uint32_t), checksum);
}

std::string_view to_string(Agreement agreement) {
  constexpr std::array kNames = {"unsupported", "equal", "equal where known", "different but approximate", "different"};
  return kNames[std::to_underlying(agreement)];
}

void TrialComparer::describe_difference(size_t trial_index, size_t word_index, uint32_t expected) {
  uint32_t actual = result_[word_index];
  const uint32_t different_bits = (actual ^ expected) & known_bits_[word_index];
  const Register* reg = probe_.outputs.data();
  while (word_index >= get_result_word_count(*reg)) word_index -= get_result_word_count(*reg++);
  const auto lane = static_cast<unsigned>(is_predicate(*reg) ? std::countr_zero(different_bits) : word_index);
  if (is_predicate(*reg)) {
    actual = actual >> lane & 1;
    expected = expected >> lane & 1;
  }
  differences.push_back(format_text("{} is {:#010x} on the GPU but {:#010x} here, for {} (trial {}, lane {})",
                                    cudarr::to_string(*reg), expected, actual,
                                    model_.describe_inputs(trial_index, lane), trial_index, lane));
}

bool TrialComparer::compare_trial(size_t trial_index, const TrialResult& expected) {
  constexpr size_t kMaxDifferenceCount = 4;
  model_.run_trial(trial_index, result_, known_bits_);
  const size_t previous_count = different_word_count;
  for (size_t index = 0; index < result_.size(); ++index) {
    if (known_bits_[index] != ~0U) agreement = std::max(agreement, Agreement::kEqualWhereKnown);
    if (((result_[index] ^ expected.at(index)) & known_bits_[index]) == 0) continue;
    ++different_word_count;
    agreement = get_disagreement();
    if (differences.size() < kMaxDifferenceCount) describe_difference(trial_index, index, expected[index]);
  }
  return different_word_count == previous_count;
}

void TrialComparer::compare_checksum(size_t trial_count, uint32_t expected) {
  uint32_t checksum = 0;
  for (size_t trial_index = 0; trial_index < trial_count; ++trial_index) {
    model_.run_trial(trial_index, result_, known_bits_);
    if (!std::ranges::all_of(known_bits_, [](uint32_t bits) { return bits == ~0U; })) {
      agreement = std::max(agreement, Agreement::kEqualWhereKnown);
      return;
    }
    checksum = update_checksum(checksum, result_);
  }
  if (checksum == expected) return;
  agreement = get_disagreement();
  differences.push_back(format_text("the checksum of the first {} trials differs", trial_count));
}

RecordComparison compare_record(const HardwareRecord& record, OperandPool& pool, size_t max_trial_count) {
  const auto probe = make_probe(record.encoding, record.text);
  if (!probe) return {};
  ProbeModel model(*probe, pool);
  if (!model.is_supported()) return {};
  if (format_outputs(*probe) != record.outputs) {
    return {Agreement::kDifferent,
            {format_text("the record has the outputs {}, but the decoder gives {}", record.outputs,
                         format_outputs(*probe))}};
  }
  TrialComparer comparer(*probe, model);
  for (const auto& [trial_index, expected] : record.trials) comparer.compare_trial(trial_index, expected);
  for (const auto& [trial_count, expected] : record.checksums)
    if (trial_count <= max_trial_count && comparer.differences.empty())
      comparer.compare_checksum(trial_count, expected);
  return {comparer.agreement, std::move(comparer.differences)};
}

}  // namespace cudarr::test
