// A real recording, a query, and the rows that the program's source calls for.
#include <gtest/gtest.h>

#include "query/transactions.h"
#include "tests/support/sql_rows.h"

namespace cudarr::test {
namespace {

struct Case {
  const char* name;
  const char* trace;
  const char* query;
  const char* rows;
};

// clang-format off
const Case kCases[] = {
    {"FaultsNameTheThreadsAndTheAccess", "bad_index_earlier_kernel",
     "select distinct kind, kernel, launch, block_x, block_y, size, space, access, file like '%kernel.cu', line, "
     "allocation from faults",
     "illegal address|apply_expert|4|710|0|4|global|read|1|34|NULL"},
    {"FaultAddressIsTheBadIndexPastTheWeights", "bad_index_earlier_kernel",
     "select distinct (f.address - a.value) / 4 - thread_x from faults f join arguments a using (launch) "
     "where argument = 1",
     "137438953408"},  // INT_MAX * kHidden
    {"FaultedAssertIsOneThread", "device_assert",
     "select kind, kernel, launch, block_x, thread_x, warp, lane, line, address, message from faults",
     "assert|calibrate|2|25|10|0|10|12|NULL|i >= 0 && i < size"},
    {"HangsAreFaults", "spinlock_hang",
     "select distinct kind, block_x, line, count(*) from faults where lane = 0 and line = 13", "hang|5|13|3"},
    {"CleanRunHasNoFaults", "lab_add", "select count(*) from faults", "0"},
    {"FaultStepIsAnAccessWithoutAValue", "bad_index_earlier_kernel",
     "select distinct a.address = f.address, a.line, a.value, after_fault from faults f "
     "join accesses a using (step, lane) where a.space = 'global'",
     "1|34|NULL|0"},
    {"NothingIsKnownOfWhatAFaultedWarpWroteLater", "bad_index_earlier_kernel",
     "select count(*) > 0, count(value) from register_writes w join faults f using (warp_id, lane) "
     "where w.step >= f.step",
     "1|0"},

    {"RunsHaveTheirTerminationReason", "lab_add", "select run, program, ending, status from runs", "0|lab_add|exited|0"},
    {"RunsThatFaultedHaveNoStatus", "use_after_free", "select ending, status from runs", "fault|NULL"},
    {"KernelsHaveTheirParameters", "lab_add", "select kernel, declaration, parameters, untraced from kernels",
     "kernel_add|kernel_add(int, double const*, double const*, double*)|4|NULL"},
    {"LaunchesComeInOrder", "bad_index_earlier_kernel",
     "select launch, kernel, grid_dim_x, block_dim_x, function, line, queued, warps > 0 from launches",
     "1|route|16|128|main|54|0|0\n2|make_plan|16|128|main|55|0|0\n3|rescale|32|256|main|56|0|0\n"
     "4|apply_expert|2048|64|main|57|0|1"},
    {"LaunchesHaveAllDimensions", "ok_matmul_tiled",
     "select kernel, grid_dim_x, grid_dim_y, grid_dim_z, block_dim_x, block_dim_y, graph from launches",
     "matmul_tiled<16>|8|7|1|16|16|NULL"},
    {"LaunchesCountGraphNodes", "graph_replay_null_page",
     "select kernel, graph, graph_launch from launches where launch = 71", "append_token|1|36"},
    // The graph has two nodes, and the trace does not record that one waits for the other.
    {"LaunchesBehindAFaultWereOnlyQueued", "graph_replay_null_page",
     "select launch, queued from launches where launch between 70 and 73", "70|0\n71|0\n72|NULL\n73|1"},
    {"LaunchesHaveDynamicShared", "dynamic_shared_too_small", "select dynamic_shared from launches", "8192"},
    {"ArgumentsPointIntoAllocations", "lab_add",
     "select argument, size, iif(argument = 0, value, 'pointer'), allocation, offset from arguments",
     "0|4|50000|NULL|NULL\n1|8|pointer|1|0\n2|8|pointer|2|0\n3|8|pointer|3|0"},
    {"ArgumentsHaveNamesWhereTheKernelHasSteps", "bad_index_earlier_kernel",
     "select launch, name, type from arguments where launch in (1, 4)",
     "1|NULL|float const*\n1|NULL|int*\n4|plan|Job const*\n4|weights|float const*\n4|x|float*"},
    {"HostFunctionsHaveShortNames", "bad_index_earlier_kernel", "select function, line from allocations",
     "upload<float>|40\nupload<float>|40\nupload<float>|40\nupload<int>|40\nupload<Job>|40"},
    {"LargeArgumentsAreBytes", "use_after_free",
     "select size, iif(size = 4, round(f32(value), 6), value), substr(bytes, 9) from arguments where launch = 1",
     "16|NULL|204E000000000000\n4|0.1|"},
    {"AllocationsHaveTheirFrees", "use_after_free",
     "select allocation, size >> 20, kind, line, freed_line, freed_event > event from allocations",
     "1|128|device|18|23|1\n2|192|device|18|NULL|NULL"},
    {"FreedMemoryIsInNoAllocation", "use_after_free",
     "select distinct f.allocation, a.allocation from faults f "
     "join allocations a on f.address - a.address between 0 and a.size - 1",
     "NULL|1"},
    {"CopiesHaveTheirDirection", "lab_add",
     "select kind, size, row_count, destination_allocation, source_allocation, line from copies",
     "host to device|400000|1|1|NULL|24\nhost to device|400000|1|2|NULL|25\ndevice to host|400000|1|NULL|3|28"},
    {"MemsetsAreCopies", "use_after_free",
     "select kind, size >> 20, destination_allocation, source_allocation, value from copies",
     "memset|128|1|NULL|0\nmemset|192|2|NULL|0\ndevice to device|128|2|1|NULL"},

    {"WarpsFillTheBlock", "lab_add",
     "select count(*), min(warp), max(warp), sum(threads), min(from_entry), max(stopped) from warps where block_x = 0",
     "8|0|7|256|1|0"},
    {"WarpsAgreeWithTheirSteps", "ok_matmul_tiled",
     "select count(*) > 0, min(w.steps = n and first_step = low and last_step = high) from warps w join "
     "(select warp_id, count(*) n, min(step) low, max(step) high from steps group by 1) using (warp_id)",
     "1|1"},
    {"InstructionsHaveTheirLines", "ok_matmul_tiled",
     "select distinct kernel, opcode, line from instructions where flow = 'barrier' order by line",
     "matmul_tiled<16>|BAR|16\nmatmul_tiled<16>|BAR|18"},
    {"InstructionsNameInlinedFunctions", "misaligned_float4",
     "select distinct function, line from instructions where assembly like '%LDG%.128%'", "sum4|10"},
    {"SourcesHaveEveryLine", "lab_add",
     "select max(line), (select trim(text) from sources where line = 11 and file like '%lab_add.cu') "
     "from sources where file like '%lab_add.cu'",
     "36|result[i] = 1e-6 * x[i] + 1e-7 * y[i] + 0.25;"},
    {"StatsReportAWrappedRing", "spinlock_hang",
     "select count >= 3, detail is not null from stats where name = 'history_wrapped'", "1|1"},

    {"StatsReportLaunchesAndBlocksWithoutSteps", "bad_index_earlier_kernel",
     "select name, count from stats where name in ('launches_without_steps', 'blocks_without_steps')",
     "launches_without_steps|3\nblocks_without_steps|2047"},
    // It has two blocks of four warps, and one warp was chosen.
    {"StatsReportASelection", "enum_param_stepped", "select name, count from stats where name like '%without_steps'",
     "blocks_without_steps|1\nwarps_without_steps|3"},
    {"StatsAreEmptyWhenAllWasRecorded", "enum_param", "select count(*) from stats", "0"},

    {"StepsAreNumberedOnce", "ok_matmul_tiled",
     "select min(step), max(step) + 1 = count(*), count(distinct step) = count(*) from steps", "0|1|1"},
    // Five tiles cover k = 72, with two barriers each, in eight warps.
    {"StepsCountBarriers", "ok_matmul_tiled",
     "select count(*), min(lanes), hex(min(active)) from steps where flow = 'barrier' and block_x = 0 and block_y = 0",
     "80|32|0xffffffff"},
    {"RegisterWritesHoldEachThreadsIndex", "lab_add",
     "select count(*) >= 256, min(value = thread_x) from register_writes join instructions using (code, instruction) "
     "where assembly like 'S2R%SR_TID.X%' and block_x = 0",
     "1|1"},
    {"RegisterWritesHoldTheBadIndex", "bad_index_earlier_kernel",
     "select count(distinct lane) from register_writes where line = 33 and value = 2147483647", "32"},

    {"BlockZeroWritesEachElementOnce", "lab_add",
     "select count(*), count(distinct address) from accesses where block_x = 0 and space = 'global' and access = 'write'",
     "3328|3328"},
    {"OneThreadStridesOverTheGrid", "lab_add",
     "select count(*), min(offset) / 8, max(offset) / 8, min(lane), max(warp) from accesses "
     "where block_x = 1 and thread_x = 37 and allocation = 3",
     "13|293|49445|5|1"},
    {"WritesHoldWhatTheSourceComputes", "lab_add",
     "select distinct allocation, size, line, offset / 8 % 4096 = thread_x, "
     "abs(f64(value) - (0.25 + 1.2e-6 * (offset / 8))) < 1e-12 from accesses "
     "where block_x = 0 and space = 'global' and access = 'write'",
     "3|8|11|1|1"},
    {"ReadsHoldWhatTheHostCopied", "lab_add",
     "select allocation, count(*), min(f64(value) = allocation * (offset / 8)) from accesses "
     "where block_x = 0 and space = 'global' and access = 'read' group by 1",
     "1|3328|1\n2|3328|1"},
    {"ConstantReadsHoldTheArguments", "lab_add",
     "select count(*) > 0 from accesses where space = 'constant' and value = 50000", "1"},
    {"SharedWritesFillBothTiles", "ok_matmul_tiled",
     "select count(*), count(distinct address), count(allocation) from accesses "
     "where space = 'shared' and access = 'write' and block_x = 0 and block_y = 0",
     "2560|512|0"},
    // ta[0][0..3] of the first tile is a[0..3], which is i % 7 - 2.
    {"WideReadsHaveTwoHalves", "ok_matmul_tiled",
     "select f32(value), f32(value >> 32), f32(value_high), f32(value_high >> 32) from accesses where size = 16 "
     "and space = 'shared' and block_x = 0 and block_y = 0 and warp = 0 and lane = 0 order by address, step limit 1",
     "-2|-1|0|1"},
    {"AtomicsHaveTheOldValue", "spinlock_hang",
     "select distinct old_value, allocation, offset, line from accesses "
     "where access = 'atomic' and old_value = 1 and address is not null and line = 13",
     "1|1|120|13"},
    {"LocalArraysAreLocal", "enum_param",
     "select value from accesses where space = 'local' and access = 'write' and line = 25 and size = 1 "
     "and block_x = 0 and thread_x = 1 order by step",
     "192\n128"},

    {"RequestsOfDoublesTakeEightSectors", "lab_add",
     "select count(*), min(lanes), min(transactions), max(transactions), max(ideal_transactions) from requests "
     "where block_x = 0 and space = 'global'",
     "312|32|8|8|8"},
    {"HotLinesStartWithTheLoop", "lab_add",
     "select kernel, line, text like '%result[i] =%' from hot_lines limit 1", "kernel_add|11|1"},
    {"DivergenceFindsTheDataDependentLoop", "ok_divergent_recursion",
     "select diverged between 1 and branches, mean_lanes < 32 from divergence where line = 18", "1|1"},
    {"DivergenceFindsOneThreadOfAWarp", "missing_syncthreads",
     "select diverged from divergence where line = 18", "1"},
    // Only lane 0 continues, in each of the warps that ran to completion.
    {"LanesThatExitEarlyDiverge", "spinlock_hang",
     "select diverged = (select sum(from_entry) from warps) from divergence where line = 26", "1"},
    {"UniformLoopsDoNotDiverge", "enum_param", "select count(*) from divergence", "0"},
    {"CoalescedCodeIsNotListed", "lab_add", "select count(*) from uncoalesced", "0"},
    // Each thread reads its own three neighbouring elements, so a warp's lanes are 12 bytes apart.
    {"StridedReadsAreUncoalesced", "host_pointer",
     "select transactions / requests, ideal_transactions / requests from uncoalesced where line = 13", "12|4"},
    // Each of the 32 columns is read by one request, all in one bank. Padding avoids that.
    {"AColumnOfATileLiesInOneBank", "memory_patterns",
     "select kernel, line, requests, transactions, ideal_transactions from bank_conflicts", "transpose<0>|11|32|1024|32"},
    {"TilesHaveNoBankConflicts", "ok_matmul_tiled",
     "select (select count(transactions) > 0 from requests where space = 'shared'), count(*) from bank_conflicts", "1|0"},

    {"EvalSeesTheLoopVariable", "lab_add",
     "select count(*), min(eval('i', step, lane) = offset / 8), min(eval('x[i] * 2', step, lane) = offset / 4) "
     "from accesses where access = 'write' and space = 'global' and block_x = 0 and thread_x = 5",
     "13|1|1"},
    {"EvalShowsStructsAsText", "enum_param",
     "select eval('reversed', step, lane), eval('field', step, lane) from accesses "
     "where line = 29 and access = 'write' and block_x = 0 and thread_x = 1",
     "49280|{value = 259, shift = 8}"},
    {"BitsAsFloats", "lab_add",
     "select f32(0x3fc00000), f64(0xc004000000000000), f16(0x3c00), f16(1) * (1 << 24), bf16(0xc020), f32(x'0000803f'), "
     "f32(0x7fc00000), f32(0xff800000), f32(null), i32(0xffffffff)",
     "1.5|-2.5|1|1|-2.5|1|NaN|-inf|NULL|-1"},
    {"BitsAsHexadecimal", "lab_add", "select hex(255), hex(-1), hex(null), hex('ab'), hex(x'00ff')",
     "0xff|0xffffffffffffffff|NULL|6162|00FF"},
};
// clang-format on

class SqlTable : public testing::TestWithParam<size_t> {};

TEST_P(SqlTable, Gives) {
  const Case& expected = kCases[GetParam()];
  EXPECT_EQ(open_fixture_queries(expected.trace).text(expected.query), expected.rows) << expected.query;
}

INSTANTIATE_TEST_SUITE_P(Recordings, SqlTable, testing::Range<size_t>(0, std::size(kCases)),
                         [](const auto& test) { return kCases[test.param].name; });

LaneAddresses make_strided_addresses(uint64_t first, uint64_t stride, LaneMask lanes = LaneMask::all()) {
  LaneAddresses addresses{lanes};
  for (unsigned lane = 0; lane < kLanes; ++lane) addresses.lanes[lane] = first + (lane * stride);
  return addresses;
}

std::string format_cost(sql::Transactions transactions) {
  return format_text("{}/{}", transactions.actual, transactions.ideal);
}

TEST(SqlTransactions, CountSectors) {
  EXPECT_EQ(format_cost(sql::count_global_sectors(make_strided_addresses(4096, 4), 4)), "4/4");
  EXPECT_EQ(format_cost(sql::count_global_sectors(make_strided_addresses(4100, 4), 4)), "5/4");
  EXPECT_EQ(format_cost(sql::count_global_sectors(make_strided_addresses(4096, 0), 4)), "1/1");
  EXPECT_EQ(format_cost(sql::count_global_sectors(make_strided_addresses(4096, 128), 4)), "32/4");
  EXPECT_EQ(format_cost(sql::count_global_sectors(make_strided_addresses(4096, -16), 16)), "17/16");
  EXPECT_EQ(format_cost(sql::count_global_sectors(make_strided_addresses(4096, 128, LaneMask::first(3)), 1)), "3/1");
}

TEST(SqlTransactions, CountSharedMemoryWavefronts) {
  EXPECT_EQ(format_cost(sql::count_shared_wavefronts(make_strided_addresses(0, 4), 4)), "1/1");
  EXPECT_EQ(format_cost(sql::count_shared_wavefronts(make_strided_addresses(0, 0), 4)), "1/1");
  EXPECT_EQ(format_cost(sql::count_shared_wavefronts(make_strided_addresses(0, 1), 1)), "1/1");
  EXPECT_EQ(format_cost(sql::count_shared_wavefronts(make_strided_addresses(0, 8), 4)), "2/1");
  EXPECT_EQ(format_cost(sql::count_shared_wavefronts(make_strided_addresses(0, 128), 4)), "32/1");
  EXPECT_EQ(format_cost(sql::count_shared_wavefronts(make_strided_addresses(0, 132), 4)), "1/1");
  EXPECT_EQ(format_cost(sql::count_shared_wavefronts(make_strided_addresses(0, 8), 8)), "2/2");
  EXPECT_EQ(format_cost(sql::count_shared_wavefronts(make_strided_addresses(0, 16), 16)), "4/4");
  EXPECT_EQ(format_cost(sql::count_shared_wavefronts(make_strided_addresses(0, 32), 16)), "8/4");
}

}  // namespace
}  // namespace cudarr::test
