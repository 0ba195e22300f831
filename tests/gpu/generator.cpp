// A kernel is generated from a grammar. It is free of races because the grammar tracks which threads are converged at
// each statement: barriers need the entire block, and shuffles the lanes that `mask` names.
#include "tests/gpu/generator.h"

#include <array>
#include <random>
#include <span>
#include <string_view>

#include "common/format.h"
#include "tests/planted/layout.h"

namespace cudarr::test {
namespace {

constexpr std::string_view kFunctions = R"(
__device__ __noinline__ unsigned stir(unsigned x, unsigned y) { return (x ^ y >> 3) * 77 + y; }
__device__ __noinline__ unsigned strip(unsigned x, unsigned y) {
  for (; x % 4 != 0; x /= 4) y = stir(y, x);
  return y;
}
__device__ __noinline__ unsigned descend(unsigned x, unsigned depth) {
  return depth == 0 || x % 5 == 0 ? x : descend(x / 3, depth - 1) * 3 ^ descend(x + 1, depth / 2);
}
__device__ __noinline__ void rotate(unsigned* table, unsigned x) { table[x % 8] += table[(x + 1) % 8]; }
)";

constexpr std::string_view kPrelude = R"(
__device__ unsigned (*operations[])(unsigned, unsigned) = {stir, strip};

template <auto kKernel, unsigned kThreads>
uint64_t launch() {
  Buffer<unsigned> in(256, noise), out(2 * kThreads), sums(8);
  kKernel<<<2, kThreads>>>(in, out, sums, 2);
  return out.hash() * 31 + sums.hash();
}
)";

// $v is a variable, $e an expression, $c a condition, $n a number and $s a shift.
constexpr std::array kExpressions = std::to_array<std::string_view>({
    "($v + $e)",
    "($e ^ $v)",
    "($e * $v + $n)",
    "($e - $v)",
    "($e >> $s)",
    "($v << $s | $e)",
    "($c ? $e : $v)",
    "__umulhi($e, $v)",
    "min($e, $v)",
    "($v + __popc($e))",
    "__brev($e)",
    "__byte_perm($e, $v, $n & 0x7777)",
    "($e / ($v % 61 + 1))",
    "__funnelshift_l($v, $e, $v)",
    "in[$e % 256]",
    "($v + blockIdx.x * rounds + $n)",
    "unsigned((uint64_t{$e} * $v + $v) >> $s)",
    "__float_as_uint(fmaf(float($e), 0.75f, float($v)))",
    "unsigned(__double2loint(double($e) * 1.37 + double($v)))",
    "table[$e % 8]",
});

constexpr std::array kConditions = std::to_array<std::string_view>({
    "($v & 1 << $s) != 0",
    "$v % 3 == 0",
    "$v < $v",
    "lane < $s",
    "threadIdx.x / 32 == $s % 2",
    "blockIdx.x == $s % 2",
    "($v % 4 == 0 || lane == $s)",
});

// $B, $W and $T are statements for the entire block, for the lanes of `mask`, and for any threads.
constexpr std::array kForThreads = std::to_array<std::string_view>({
    "$v += $e;",
    "$v ^= $e;",
    "$v = $v * 5 + $e;",
    "table[$v % 8] += $e;",
    "$v += stir($e, $v);",
    "$v ^= strip($v, $e);",
    "$v += descend($e, $v % 3);",
    "rotate(table, $e);",
    "$v += operations[$v % 2]($e, $v);",
    "atomicAdd(&sums[$v % 4], $e);",
    "atomicMax(&sums[4 + $v % 4], $e);",
    "atomicXor(&totals[$v % 8], $e);",
    "{ const unsigned old = atomicExch(&out[thread_in_grid()], $e); $v += old; }",
});
constexpr std::array kAroundThreads = std::to_array<std::string_view>({
    "if ($c) {$T}",
    "if ($c) {$T} else {$T}",
    "for (unsigned k = $v % 4; k > 0; --k) {$T}",
    "for (unsigned k = 0; k < 3; ++k) {$T if ($c) break; $T}",
    "switch ($v % 4) { case 0: {$T} case 1: {$T} break; case 2: $v += $n; }",
});

constexpr std::array kForWarps = std::to_array<std::string_view>({
    "{ const unsigned from = $v % 32; $v += __shfl_sync(mask, $v, mask >> from & 1 ? from : lane); }",
    "$v += __ballot_sync(mask, $c);",
    "$v ^= __reduce_add_sync(mask, $v);",
    "$v += __match_any_sync(mask, $v % 3);",
    "__syncwarp(mask);",
});
constexpr std::array kAroundWarps = std::to_array<std::string_view>({
    "{ const bool taken = $c; const unsigned all = mask, some = __ballot_sync(all, taken);\n"
    "if (taken) { const unsigned mask = some; $W} else { const unsigned mask = all & ~some; $W} }",
});

constexpr std::array kForBlocks = std::to_array<std::string_view>({
    "shared[threadIdx.x] = $e; __syncthreads(); $v += shared[$v % blockDim.x]; __syncthreads();",
    "$v += __syncthreads_count($c);",
});
constexpr std::array kAroundBlocks = std::to_array<std::string_view>({
    "for (unsigned round = 0; round < rounds; ++round) {$B}",
    "if (blockIdx.x == $s % 2) {$B}",
});

// Statements that overwrite what they load. `cell(x)` is one of the thread's two words of `cells`.
constexpr std::array kUpdates = std::to_array<std::string_view>({
    "cell($v) += $e;",
    "cell($v) ^= $e;",
    "$v += ++cell($v);",
    "{ unsigned& x = cell($v); x = x * 5 + $e; $v ^= x; }",
    "{ unsigned& x = cell($v); x = min(x, $e); $v += x; }",
    "$v += cell($v) >>= $s % 4 + 1;",
    "$v ^= cell($v) |= 1 << $s;",
    "{ unsigned& x = cell($v); const unsigned old = x; x = $e; $v += old; }",
    "{ unsigned& x = cell($v); if (x % 2 != 0) { x -= 1; $v += $n; } }",
    "{ unsigned& x = cell($v); x = __float_as_uint(float(x) * 0.5f + 1); }",
    "$v += reinterpret_cast<unsigned char*>(&cell($v))[$v % 4] += $s;",
    "$v += cell($v) & $n;",
    "$v += atomicAdd(&cell($v), $e);",
    "$v ^= atomicMax(&cell($v), $e);",
    "$v += atomicAnd(&cell($v), $n) >> $s;",
    "$v += atomicCAS(&cell($v), cell($v), $e);",
    "atomicAdd(&cell($v), $s);",
    "ticket = ticket * 3 + atomicAdd(&tickets[$v % 2], 1);",
});

// Each accesses the faulting page in the threads where `is_planted` holds.
constexpr std::array kPlantedAccesses = std::to_array<std::string_view>({
    "$v += in[indices[is_planted ? 256 + lane : $e % 256]];",
    "$v ^= in[$e % 256 + (is_planted ? kInvalidIndex : 0)];",
    "if (is_planted) $v += in[kInvalidIndex + $e % 256];",
    "out[thread_in_grid() + (is_planted ? kInvalidIndex : 0)] = $e;",
    "if (is_planted) out[indices[256 + lane] / 256 * 256 + threadIdx.x] = $e;",
    "$v += in[(cursors[thread_in_grid()] += is_planted ? kInvalidIndex : 1) % (2 * kInvalidIndex)];\n"
    "if (is_planted) cursors[thread_in_grid()] = 0;",
    "{ const unsigned index = atomicAdd(&cursors[thread_in_grid()], 1);\n"
    "$v += in[index + (is_planted ? kInvalidIndex : 0)]; }",
    "$v += atomicAdd(&cell($v) + (is_planted ? kInvalidIndex : 0), 1);",
});
// $P is one of kPlantedAccesses.
constexpr std::array kAroundPlantedAccesses = std::to_array<std::string_view>({
    "$P",
    "if (is_planted || $c) {$T $P $T}",
    "if (!is_planted && $c) {$T} else { $P }",
    "for (unsigned k = 0, last = $v % 3; k <= last; ++k) {\n"
    "const bool is_last = is_planted && k == last, is_planted = is_last; $P $T}",
});
constexpr std::array kPlantedThreads = std::to_array<std::string_view>({
    "threadIdx.x == $n % blockDim.x",
    "threadIdx.x == $n % blockDim.x",
    "lane == $s",
    "threadIdx.x / 32 == $s % 2",
    "threadIdx.x / 32 == $s % 2 && lane % 5 == $s % 5",
    "threadIdx.x >= blockDim.x - $s",
});

// Block 0 changes words that the faulting block has loaded, which no re-execution of that block can see.
constexpr std::string_view kOverwriteByOtherBlock = R"(
volatile unsigned& is_loaded = messages[kMaxBlockSize];
if (blockIdx.x == kFaultingBlock) {
  $v += messages[threadIdx.x] >> $s % 8; __threadfence(); __syncthreads();
  if (threadIdx.x == 0) is_loaded = 1;
} else if (blockIdx.x == 0) {
  for (unsigned k = 0; k < 100000 && is_loaded == 0; ++k) {}
  if (is_loaded != 0) messages[threadIdx.x] ^= 1 << $s % 12;
}
)";

class Generator {
 public:
  explicit Generator(unsigned seed) : seed_(seed), random_(seed) {}

  unsigned get_thread_count() const { return std::array{32U, 64U, 80U}[seed_ % 3]; }

  std::string generate_kernel() {
    variable_count_ = pick(std::array{3U, 6U, 12U, 40U, 90U});
    // A function that is called through a pointer may not need more registers than any kernel has.
    const std::string_view bound = pick(std::array<std::string_view, 4>{"", "", "__maxnreg__(32)", "__maxnreg__(48)"});
    std::string text = format_text(
        "__global__ void {} kernel_{}(const unsigned* in, unsigned* out, unsigned* sums, unsigned rounds) {{", bound,
        seed_);
    text += generate_prologue(get_thread_count());
    text += expand("__syncthreads(); $B$B$B __syncthreads();\n", 3);
    return text + generate_epilogue();
  }

  std::string generate_faulting_kernel() {
    has_planted_fault_ = true;
    variable_count_ = pick(std::array{3U, 6U, 12U, 24U});
    update_percentage_ = pick(std::array{0U, 15U, 30U, 50U});
    std::string text = format_text(R"(
extern "C" __global__ void kernel_{}(const unsigned* in, const unsigned* indices, unsigned* out, unsigned* sums,
    unsigned* cells, unsigned* cursors, unsigned* messages, unsigned* tickets, unsigned rounds) {{
const auto cell = [&](unsigned x) -> unsigned& {{ return cells[2 * thread_in_grid() + x % 2]; }};
unsigned ticket = 0;)",
                                   seed_);
    text += generate_prologue(planted::get_block_size(seed_));
    if (random_below(5) == 0) text += expand(kOverwriteByOtherBlock, 0);
    text += expand("__syncthreads(); $B\n#pragma unroll 1\nfor (unsigned pass = 0; pass < rounds; ++pass) {$B", 2);
    text += "const bool is_planted = blockIdx.x == kFaultingBlock && pass == ";
    text += expand("$s % rounds && ", 0);
    text += expand(pick(kPlantedThreads), 0) + ";\n";
    text += expand(pick(kAroundPlantedAccesses), 0);
    // A warp runs on for some microseconds after a faulting access. Block 0 keeps the grid running.
    text += expand("$B}\n$B tickets[2 + thread_in_grid()] = ticket;\n", 1);
    text += format_text("if (blockIdx.x == 0 || {}) __nanosleep(1000000);\n__syncthreads();\n", random_below(8) != 0);
    return text + generate_epilogue();
  }

 private:
  std::string generate_prologue(unsigned thread_count) const {
    std::string text = format_text(R"(
__shared__ unsigned shared[{}], totals[8];
const unsigned lane = threadIdx.x % 32, mask = threadIdx.x < blockDim.x / 32 * 32 ? ~0u : (1u << blockDim.x % 32) - 1;
unsigned table[8], result = 0;
for (unsigned k = 0; k < 8; ++k) table[k] = lane * k;
shared[threadIdx.x] = 0;
if (threadIdx.x < 8) totals[threadIdx.x] = 0;
)",
                                   thread_count);
    for (unsigned v = 0; v < variable_count_; ++v)
      text += format_text("unsigned v{} = in[(thread_in_grid() + {}) % 256];\n", v, 7 * v);
    return text;
  }

  std::string generate_epilogue() {
    std::string text;
    for (unsigned v = 0; v < variable_count_; ++v) text += format_text("result = result * 33 + v{};\n", v);
    return text + expand(
                      "for (unsigned k = 0; k < 8; ++k) result = result * 3 + table[k];\n"
                      "out[thread_in_grid()] += result + totals[lane % 8] + shared[threadIdx.x];\n__syncthreads();\n"
                      "if ($c) return;$T out[thread_in_grid()] ^= $e;\n}\n",
                      1);
  }

  // The engine's output is the same everywhere, unlike a distribution's.
  unsigned random_below(size_t limit) { return random_() % limit; }

  template <class T, size_t kCount>
  T pick(const std::array<T, kCount>& choices) {
    return choices[random_below(kCount)];
  }

  std::string generate_expression(int depth) { return expand(depth <= 0 ? "$v" : pick(kExpressions), depth - 1); }

  std::string generate_statement(char level, int depth) {
    const bool nests = depth > 0 && random_below(5) < 2;
    const auto one_of = [&](const auto& around, const auto& plain) {
      return nests ? expand(pick(around), depth - 1) : expand(pick(plain), 0);
    };
    if (level == 'B' && random_below(4) == 0) return one_of(kAroundBlocks, kForBlocks);
    if (level != 'T' && random_below(3) == 0) return one_of(kAroundWarps, kForWarps);
    if (!has_planted_fault_ || nests) return one_of(kAroundThreads, kForThreads);
    // The address of a function differs between processes, so no call goes through a pointer.
    const std::string_view pattern = pick(kForThreads);
    return expand(pattern.contains("operations") || random_below(100) < update_percentage_ ? pick(kUpdates) : pattern,
                  0);
  }

  std::string expand(std::string_view pattern, int depth) {
    // A statement's expressions start two deep; those inside an expression go on with its depth.
    const bool is_statement = pattern.contains(';');
    std::string text;
    for (size_t i = 0; i < pattern.size(); ++i) {
      if (pattern[i] != '$') {
        text += pattern[i];
        continue;
      }
      switch (const char symbol = pattern[++i]) {
        case 'v':
          text += format_text("v{}", random_below(variable_count_));
          break;
        case 'n':
          text += format_text("{}u", random_());
          break;
        case 's':
          text += std::to_string(1 + random_below(30));
          break;
        case 'e':
          text += generate_expression(is_statement ? 2 : depth);
          break;
        case 'c':
          text += expand(pick(kConditions), 0);
          break;
        case 'P':
          text += expand(pick(kPlantedAccesses), 0);
          break;
        default:
          for (unsigned count = 1 + random_below(3); count > 0; --count)
            text += '\n' + generate_statement(symbol, depth);
          text += '\n';
      }
    }
    return text;
  }

  unsigned seed_;
  std::mt19937 random_;
  unsigned variable_count_ = 0, update_percentage_ = 0;
  bool has_planted_fault_ = false;
};

}  // namespace

std::string generate_program(unsigned first_seed, unsigned count) {
  std::string text = format_text("#include \"feature.h\"\n{}{}", kFunctions, kPrelude), cases;
  for (unsigned seed = first_seed; seed < first_seed + count; ++seed) {
    Generator generator(seed);
    text += generator.generate_kernel();
    cases += format_text("{{\"kernel_{0}\", launch<kernel_{0}, {1}>}},\n", seed, generator.get_thread_count());
  }
  return text + "\nint main(int argc, char** argv) {\nCHECK(cudaDeviceSetLimit(cudaLimitStackSize, 2048));\n" +
         "return run_cases(argc, argv, {\n" + cases + "});\n}\n";
}

std::string generate_faulting_kernels(std::span<const unsigned> seeds) {
  std::string text = format_text(R"(#include <stdint.h>
constexpr unsigned kFaultingBlock = {}, kMaxBlockSize = {}, kInvalidIndex = {};
__device__ inline unsigned thread_in_grid() {{ return blockIdx.x * blockDim.x + threadIdx.x; }}{})",
                                 planted::kFaultingBlock, planted::kMaxBlockSize, planted::kInvalidIndex, kFunctions);
  for (const unsigned seed : seeds) text += Generator(seed).generate_faulting_kernel();
  return text;
}

}  // namespace cudarr::test
