// Runs each instruction of enumerate_forms.py on an sm_90 GPU, compares every trial with the semantics, and records a
// sample of the GPU's results. An illegal instruction ends its CUDA process, so the work is done in child processes.
#include <cuda.h>
#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <fstream>
#include <iostream>

#include "common/strings.h"
#include "common/system.h"
#include "cubin/elf_image.h"
#include "tests/forms/hardware_record.h"
#include "tests/forms/probe_program.h"

#define CUDARR_QUOTE(name) #name
// The extra expansion gives the versioned name that cuda.h defines, such as cuMemAlloc_v2.
#define CUDARR_CALL_DRIVER(function, ...) \
  CUDARR_CHECK(call_driver<decltype(function)>(CUDARR_QUOTE(function), __VA_ARGS__))

namespace cudarr::test {
namespace {

constexpr unsigned kBatchTimeoutSeconds = 60;
constexpr unsigned kMaxFailureCount = 24;  // Recovery from each fault delays every user of the GPU by about a second.
constexpr size_t kMaxBatchSize = 32, kMaxResultWordCount = 8 * kLaneOperandCount * kLanes;  // Also fits any probe.
constexpr size_t kRecordedWordCount = 128, kMaxRecordedDifferenceCount = 4;

template <class Function, class... Arguments>
Result<> call_driver(const char* name, Arguments... arguments) {
  static void* const kDriver = dlopen("libcuda.so.1", RTLD_NOW);
  auto* const function = reinterpret_cast<Function*>(kDriver != nullptr ? dlsym(kDriver, name) : nullptr);
  if (function == nullptr) return fail("cannot load {} from libcuda.so.1", name);
  const CUresult status = function(arguments...);
  if (status != CUDA_SUCCESS) return fail("{} returned {}", name, static_cast<int>(status));
  return {};
}

class ProbeRunner {
 public:
  Result<> initialize(const std::string& template_cubin, OperandPool& pool) {
    CUDARR_TRY(image, ElfImage::open(Bytes(template_cubin.begin(), template_cubin.end())));
    const auto code = image.get_section_bytes(".text.probe");
    if (code.empty()) return fail("the template has no section .text.probe");
    cubin_ = template_cubin;
    code_offset_ = code.data() - image.bytes().data();
    code_size_ = code.size();

    CUcontext context = nullptr;
    CUDARR_CALL_DRIVER(cuInit, 0);
    CUDARR_CALL_DRIVER(cuDevicePrimaryCtxRetain, &context, 0);
    CUDARR_CALL_DRIVER(cuCtxSetCurrent, context);
    CUDARR_CALL_DRIVER(cuMemAlloc, &results_, kMaxResultWordCount * sizeof(uint32_t));
    CUDARR_CALL_DRIVER(cuMemAllocHost, &host_results_, kMaxResultWordCount * sizeof(uint32_t));
    // One page of 2 MiB, with room below the cells for an address's offset.
    static_assert(kCellPadding + (kLaneOperandCount * kCellBytes) <= 2 << 20);
    CUDARR_CALL_DRIVER(cuMemAlloc, &cell_page_, 2 << 20);
    for (size_t format = 0; format < operands_.size(); ++format) {
      const auto operands = pool.get_operands(static_cast<OperandFormat>(format), kPoolSize);
      CUDARR_CALL_DRIVER(cuMemAlloc, &operands_[format], operands.size_bytes());
      CUDARR_CALL_DRIVER(cuMemcpyHtoD, operands_[format], operands.data(), operands.size_bytes());
    }
    return {};
  }

  static size_t get_result_word_count(const Probe& probe) {
    return probe.get_trial_count() * probe.outputs.size() * kLanes;
  }

  // Runs `probes` with one module and one synchronization, because each of those is slow on a shared GPU. Appends to
  // `results` the ProbeParameters::results of each probe that completes. They stay valid until the next call.
  Result<> run_probes(std::span<const Probe> probes, OperandPool& pool, std::vector<const uint32_t*>& results) {
    const std::vector<sm90::Word> code = assemble_probes(probes);
    const size_t code_size = code.size() * kInstructionBytes;
    if (code_size > code_size_) return fail("the code has {} bytes, but the template only {}", code_size, code_size_);
    std::memcpy(&cubin_[code_offset_], code.data(), code_size);
    CUmodule module = nullptr;
    CUfunction kernel = nullptr;
    CUDARR_CALL_DRIVER(cuModuleLoadData, &module, cubin_.data());
    CUDARR_CALL_DRIVER(cuModuleGetFunction, &kernel, module, "probe");

    std::vector<std::span<uint32_t>> buffers;
    auto* next_word = static_cast<uint32_t*>(host_results_);
    for (const Probe& probe : probes) {
      buffers.emplace_back(next_word, get_result_word_count(probe)).back() = kNotWritten;
      next_word += buffers.back().size();
    }
    const Result<> done = launch_probes(kernel, probes, pool, buffers);
    for (const std::span<uint32_t> buffer : buffers) {
      if (!done && buffer.back() == kNotWritten) break;
      results.push_back(buffer.data());
    }
    CUDARR_CHECK(done);
    CUDARR_CALL_DRIVER(cuModuleUnload, module);
    return {};
  }

 private:
  static constexpr size_t kCellPadding = 1 << 17;
  static constexpr uint32_t kNotWritten = 0x9e3779b9;

  Result<> launch_probes(CUfunction kernel, std::span<const Probe> probes, OperandPool& pool,
                         std::span<const std::span<uint32_t>> buffers) {
    for (uint32_t probe_index = 0; probe_index < probes.size(); ++probe_index) {
      const Probe& probe = probes[probe_index];
      ProbeParameters parameters{.operands = operands_[static_cast<size_t>(probe.format)],
                                 .results = results_,
                                 .cells = cell_page_ + kCellPadding,
                                 .probe_index = probe_index};
      for (unsigned index = 0; index < kConstantWordCount; ++index)
        parameters.constants[index] = get_constant_word(pool.get_operands(probe.format, kPoolSize), index);
      void* arguments[] = {&parameters};
      CUDARR_CALL_DRIVER(cuLaunchKernel, kernel, probe.get_trial_count(), 1, 1, kLanes, 1, 1, 2 * kFirstSharedCell,
                         nullptr, arguments, nullptr);
      const std::span<uint32_t> buffer = buffers[probe_index];
      CUDARR_CALL_DRIVER(cuMemcpyDtoHAsync, buffer.data(), results_, buffer.size_bytes(), nullptr);
    }
    CUDARR_CALL_DRIVER(cuStreamSynchronize, nullptr);
    return {};
  }

  std::string cubin_;
  size_t code_offset_ = 0, code_size_ = 0;
  std::array<CUdeviceptr, static_cast<size_t>(OperandFormat::kCount)> operands_ = {};
  CUdeviceptr results_ = 0, cell_page_ = 0;
  void* host_results_ = nullptr;
};

// Adds a sample of `results` to `record`, with the first trials that differ. Returns a line for the summary.
std::string compare_results(const Probe& probe, ProbeModel& model, const uint32_t* results, HardwareRecord& record) {
  TrialComparer comparer(probe, model);
  record.outputs = format_outputs(probe);
  uint32_t checksum = 0;
  size_t different_trial_count = 0;
  for (size_t index = 0; index < probe.get_trial_count(); ++index) {
    const TrialResult result = pack_trial_result(probe, results + (index * probe.outputs.size() * kLanes));
    const bool differs = !comparer.compare_trial(index, result);
    if ((differs && different_trial_count++ < kMaxRecordedDifferenceCount) ||
        (index < kShortChecksumTrialCount && index * result.size() < kRecordedWordCount))
      record.trials[index] = result;
    checksum = update_checksum(checksum, result);
    if (index + 1 == kShortChecksumTrialCount || index + 1 == probe.get_trial_count())
      record.checksums[index + 1] = checksum;
  }
  return format_text("{}\t{}\t{}", to_string(comparer.agreement), record.text, comparer.different_word_count);
}

void print_line(const std::string& line) { std::cout << line + '\n' << std::flush; }

struct Job {
  std::vector<HardwareRecord> records;
  std::string template_cubin;
  std::filesystem::path output_directory;
  OperandPool pool;
  std::span<std::atomic<bool>> is_claimed;  // For each record. The processes share it.

  size_t count_unclaimed() const { return std::count(is_claimed.begin(), is_claimed.end(), false); }
};

struct Batch {
  std::vector<size_t> record_indices;
  std::vector<Probe> probes;
};

// Claims the first records that no process has claimed, and reports those that cannot be compared.
Batch claim_batch(Job& job) {
  Batch batch;
  size_t word_count = 0;
  for (size_t index = 0; index < job.records.size() && batch.probes.size() < kMaxBatchSize; ++index) {
    if (job.is_claimed[index] || job.is_claimed[index].exchange(true)) continue;
    const HardwareRecord& record = job.records[index];
    auto probe = make_probe(record.encoding, record.text);
    if (!probe || !ProbeModel(*probe, job.pool).is_supported()) {
      print_line((probe ? "unsupported\t" : "no probe\t") + record.text);
      continue;
    }
    word_count += ProbeRunner::get_result_word_count(*probe);
    if (word_count > kMaxResultWordCount && !batch.probes.empty()) {
      job.is_claimed[index] = false;
      break;
    }
    batch.record_indices.push_back(index);
    batch.probes.push_back(std::move(*probe));
  }
  return batch;
}

// Runs batches until no record remains or one fails on the GPU. The summary goes to the standard output.
Result<> run_worker(Job& job) {
  ProbeRunner runner;
  CUDARR_CHECK(runner.initialize(job.template_cubin, job.pool));
  std::ofstream output(job.output_directory / format_text("{}.tsv", getpid()));
  for (Batch batch = claim_batch(job); !batch.probes.empty(); batch = claim_batch(job)) {
    alarm(kBatchTimeoutSeconds);
    std::vector<const uint32_t*> results;
    const Result<> done = runner.run_probes(batch.probes, job.pool, results);
    for (size_t index = 0; index < results.size(); ++index) {
      HardwareRecord& record = job.records[batch.record_indices[index]];
      ProbeModel model(batch.probes[index], job.pool);
      print_line(compare_results(batch.probes[index], model, results[index], record));
      output << format_record(record) << std::flush;
    }
    if (done) continue;
    for (size_t index = results.size() + 1; index < batch.probes.size(); ++index)
      job.is_claimed[batch.record_indices[index]] = false;
    if (results.size() < batch.probes.size()) print_line("failed\t" + batch.probes[results.size()].instruction.text);
    return done;
  }
  return {};
}

Result<> run_job(char** paths, unsigned process_count) {
  CUDARR_TRY(lines, read_file(paths[0]));
  CUDARR_TRY(records, parse_records(lines));
  CUDARR_TRY(template_cubin, read_file(paths[1]));
  void* shared = mmap(nullptr, records.size(), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (shared == MAP_FAILED) return fail("cannot map shared memory: {}", describe_errno());
  const std::span is_claimed(new (shared) std::atomic<bool>[records.size()], records.size());
  Job job{std::move(records), std::move(template_cubin), paths[2], {}, is_claimed};
  for (size_t format = 0; format < static_cast<size_t>(OperandFormat::kCount); ++format)
    job.pool.get_operands(static_cast<OperandFormat>(format), kPoolSize);

  unsigned running_count = 0, failure_count = 0;
  while (true) {
    for (; running_count < process_count && failure_count < kMaxFailureCount && job.count_unclaimed() > 0;
         ++running_count) {
      const pid_t child = fork();
      if (child < 0) return fail("cannot fork: {}", describe_errno());
      if (child > 0) continue;
      const auto done = run_worker(job);
      if (!done) std::cerr << "compare_forms: " + done.error().message + '\n';
      _exit(done ? 0 : 1);
    }
    int status = 0;
    if (wait(&status) < 0) break;
    --running_count;
    failure_count += status != 0 ? 1 : 0;
  }
  if (failure_count == 0) return {};
  return fail("{} worker processes failed, and {} instructions did not run", failure_count, job.count_unclaimed());
}

}  // namespace
}  // namespace cudarr::test

int main(int argc, char** argv) {
  const auto process_count = argc == 5 ? cudarr::parse_integer<unsigned>(argv[4]) : std::nullopt;
  if (!process_count) {
    std::cerr << "usage: compare_forms INSTRUCTIONS TEMPLATE_CUBIN OUTPUT_DIRECTORY PROCESS_COUNT\n";
    return 2;
  }
  const auto done = cudarr::test::run_job(argv + 1, *process_count);
  if (!done) std::cerr << "compare_forms: " << done.error().message << '\n';
  return done ? 0 : 1;
}
