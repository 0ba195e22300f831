// A plain `cudarr record` of the programs in tests/corpus/ finds what cases.json says.
#include <nlohmann/json.hpp>

#include "tests/gpu/harness.h"
#include "tests/support/must.h"

namespace cudarr::test {
namespace {

struct Sample : Named {
  Program program;
  std::string symptom;  // Kernel, launch and line.
};

std::vector<Sample> list_samples(bool correct) {
  std::vector<Sample> all;
  for (const auto& entry :
       nlohmann::json::parse(value_or_throw(read_file(get_repository_path("tests/corpus/cases.json"))))) {
    const std::filesystem::path file = entry["file"].get<std::string>();
    const std::string native = entry["native"], name = file.stem();
    if (file.extension() != ".cu" || !(correct ? native == "ok" : native == "fault" || native == "assert")) continue;
    const Build build = entry["kind"] == "founding" ? Build::kDebug : Build::kOptimised;
    all.push_back({{name},
                   Program::from_file("corpus/" + name, build),
                   format_text("{}|{}|{}", entry["kernel"].get<std::string>(), entry["launch"].dump(),
                               entry["symptom_line"].dump())});
  }
  return all;
}

using Corpus = EachOnGpu<Sample>;

TEST_P(Corpus, ReportsTheSymptom) {
  const Sample& sample = GetParam();
  const Recorded recorded = record({}, {sample.program.binary()});
  ASSERT_EQ(recorded.status, 1);
  // cases.json leaves out the arguments of a template.
  EXPECT_EQ(recorded.sql("select substr(kernel, 1, instr(kernel || '<', '<') - 1), launch, line from faults limit 1"),
            sample.symptom);
  EXPECT_TRUE(recorded.err.contains(sample.name + ".cu:" + sample.symptom.substr(sample.symptom.rfind('|') + 1)));
  expect_trusted_history(recorded);
  const uint64_t size = std::filesystem::file_size(recorded.trace);
  EXPECT_LE(size, 256 << 10);
  std::cout << format_text("measured: {}: {} KiB, recorded in {:.1f} s\n", sample.name, size >> 10, recorded.seconds);
}

INSTANTIATE_TEST_SUITE_P(, Corpus, testing::ValuesIn(list_samples(false)), testing::PrintToStringParamName());

using CorpusControls = EachOnGpu<Sample>;

TEST_P(CorpusControls, GiveNativeResultsWhileTraced) {
  const Recorded recorded = record_correct({}, {GetParam().program.binary()});
  expect_every_kernel_traced(recorded);
  expect_full_histories(recorded);
  EXPECT_LE(std::filesystem::file_size(recorded.trace), 4 << 20);
  if (GetParam().program.name().ends_with("_G")) {
    EXPECT_FALSE(recorded.has_loss("blocks_not_kept"));
  }
}

TEST_P(CorpusControls, PassAllChecks) {
  expect_no_false_positive(record_correct({"--check", "all"}, {GetParam().program.binary()}));
}

INSTANTIATE_TEST_SUITE_P(, CorpusControls, testing::ValuesIn(list_samples(true)), testing::PrintToStringParamName());

}  // namespace
}  // namespace cudarr::test
