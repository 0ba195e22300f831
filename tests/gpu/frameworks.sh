#!/usr/bin/env bash
# Records PyTorch, Triton, CuPy, Numba, code that is compiled at run time, and jobs of several processes. The cases run
# side by side; each leaves its log and traces in the directory. `full` takes all of the GPU's memory, so it runs last.
# usage: [TIMEOUT_SECONDS=120] tests/gpu/frameworks.sh CUDARR OUTPUT_DIRECTORY [CASE...]
# shellcheck disable=SC2317,SC2329 # The cases are called by name.
set -uo pipefail
cudarr=$(realpath "$1")
mkdir -p "$2"
out=$(realpath "$2")
cd "$(dirname "$0")/../.." || exit
source cmake/tools.sh
has_gpu || { log_message "there is no GPU, so frameworks are not tested" && exit 0; }

programs=tests/programs
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$toolkit/lib64 PYTHONDONTWRITEBYTECODE=1
export XDG_CACHE_HOME=$scratch/cache CUPY_CACHE_DIR=$scratch/cupy TORCHINDUCTOR_COMPILE_THREADS=3

run_with_timeout() { setsid --wait timeout --kill-after 3 "${TIMEOUT_SECONDS:-120}" "$@" </dev/null; }
sql() { "$cudarr" query --csv "$out/$name"*.cdr "$1" | tail -n +2 | tr -d '\r'; }
find_marked_line() { grep -n "# $2" "$1" | cut -d: -f1; }

# expect DESCRIPTION EXPECTED ACTUAL
expect() { [[ $2 == "$3" ]] || echo "FAILED $name: $1 is '${3:0:200}', and not '${2:0:200}'"; }
expect_in_report() { grep -qF -- "$1" "$out/$name.report" || echo "FAILED $name: the report lacks '$1'"; }

# record STATUS COMMAND...
record() {
  rm -f "$out/$name"*.cdr
  TORCHINDUCTOR_CACHE_DIR=$scratch/torchinductor_$name run_with_timeout "$cudarr" record -o "$out/$name.cdr" "${@:2}" \
    >"$out/$name.out" 2>"$out/$name.report"
  expect 'the exit status' "$1" $?
  cat "$out/$name.report"
}

# The same, and checks that `launches` gives each launch the same number, grid and kernel.
record_and_list() {
  CUPY_CACHE_DIR=$scratch/listed TORCHINDUCTOR_CACHE_DIR=$scratch/listed_$name \
    run_with_timeout "$cudarr" launches --json -o "$out/$name.json" "${@:2}" >"$out/$name.listed" 2>&1 &
  record "$@"
  wait $!
  "$cudarr" query --json "$out/$name"*.cdr 'select launch, grid_dim_x, kernel from launches' >"$scratch/$name.json"
  expect 'the list of launches' same "$(
    python3 - "$out/$name.json" "$scratch/$name.json" "$1" <<'END'
import json, sys
listed = [row for process in json.load(open(sys.argv[1]))["processes"] for row in process["launches"]]
ours = {(row["launch"], row["grid"][0], row["kernel"]) for row in listed}
recorded = {(row["launch"], row["grid_dim_x"], row["kernel"]) for row in json.load(open(sys.argv[2]))}
# After a fault, how many more launches the host gets to make depends on timing.
last = min(max(ours)[0], max(recorded)[0]) if sys.argv[3] != "0" else sys.maxsize
wrong = sorted(row for row in ours ^ recorded if row[0] <= last)
untimed = [row for row in listed if row["nanoseconds"] is None] if sys.argv[3] == "0" else []
print(f"different at {wrong[0]}" if wrong else f"untimed at {untimed[0]}" if untimed else "same")
END
  )"
}

get_fault_text() { sql 'select distinct trim(s.text) from faults f join sources s using (file, line)'; }
expect_launch_site() { expect_in_report "launched at ${1##*/}:$(find_marked_line "$1" "${2:-LAUNCH}")"; }

case_cupy() {
  record_and_list 1 python3 tests/corpus/cupy_jit_launch80.py
  expect 'the fault' 80,3 "$(sql 'select distinct launch, line from faults')"
  expect_in_report 'return layers[(size_t)height * 32 + band];'
  record 1 python3 tests/corpus/cupy_jit_launch80.py # Now from the cache.
  expect_in_report 'return layers[(size_t)height * 32 + band];'
}

case_private() {
  record 1 python3 $programs/private_text.py
  local markers='MARKER_IN_(SCRIPT|MODULE)' pack=$scratch/private.cdr trace=$out/$name.cdr
  "$cudarr" pack "$trace" -o "$pack"
  expect 'the markers in the trace' 2 "$(sql 'select text from sources' | grep -cE "$markers")"
  expect 'the markers in the pack' '' "$("$cudarr" query "$pack" 'select text from sources' | grep -oE "$markers")"
  expect 'the markers in the page' '' "$("$cudarr" report --html "$trace" | grep -oE "$markers")"
  expect "the pack's report" "$("$cudarr" report "$trace")" "$("$cudarr" report "$pack")"
}

case_threads() {
  record 0 --check bounds python3 $programs/framework_cupy_threads.py
  expect 'the output' '2000 2002' "$(<"$out/$name.out")"
  expect 'the blocks' '4000 4004' "$(sql 'select size from allocations where size in (4000, 4004) and parent_address order by 1' | xargs)"
}

case_embedding() {
  record_and_list 1 python3 tests/corpus/torch_embedding_assert.py
  expect 'the fault' assert "$(sql 'select distinct kind from faults')"
  expect_in_report 1000
  expect_launch_site tests/corpus/torch_embedding_assert.py SYMPTOM
}

python_kernel() {
  local script=$programs/framework_$name.py
  record_and_list 1 python3 "$script"
  expect 'the fault' "$script,$(find_marked_line "$script" FAULT)" "$(sql 'select distinct file, line from faults')"
  expect_in_report '# FAULT'
  expect_launch_site "$script"
}
case_triton() { python_kernel; }
case_numba() { python_kernel; }

generated() {
  record_and_list 1 python3 $programs/framework_jit.py "$name"
  expect_in_report "$1"
  expect_launch_site $programs/framework_jit.py
}
case_cubin() { generated 'place[threadIdx.x] = 7;'; }
case_nvrtc() { generated 'place[threadIdx.x] = 7;'; }
case_ptx() { generated 'st.global.u32 [%to], 7;'; }

# asserts MESSAGE
asserts() {
  record 1 python3 $programs/framework_asserts.py "$name"
  expect_in_report "assert failed: $1"
  expect_launch_site $programs/framework_asserts.py "${name^^}"
}
case_sampling() { asserts 'probability tensor contains either'; }
case_inductor() { asserts 'index out of bounds'; }

# Records a correct script, which has to print what it prints natively.
expect_native_output() {
  TORCHINDUCTOR_CACHE_DIR=$scratch/native_$name run_with_timeout python3 "$@" >"$out/$name.native" &
  local native=$!
  record_and_list 0 python3 "$@"
  wait $native
  expect 'the difference from the native output' '' "$(diff "$out/$name.native" "$out/$name.out")"
}

case_libraries() { expect_native_output $programs/framework_libraries.py; }

training() {
  local traced
  expect_native_output bench/train.py "$name"
  expect 'the count of steps' 10 "$(grep -c loss "$out/$name.out")"
  traced=$(sql 'select 100 * sum(kernel not in (select kernel from kernels where untraced is not null)) / count(*)
                from launches')
  echo "measured: $name training: $traced% of $(sql 'select count(*) from launches') launches are traced"
  expect 'whether 95% are traced' 1 $((${traced:-0} >= 95))
}
case_eager() { training; }
case_compiled() {
  training
  expect 'whether graphs ran' 1 "$(sql 'select count(graph) > 0 from launches')"
}

case_ranks() {
  record_and_list 1 python3 -m torch.distributed.run --standalone --local-addr 127.0.0.1 --nproc-per-node 2 \
    $programs/framework_ranks.py "$scratch"
  expect 'the traces' 'ranks.rank0.cdr ranks.rank1.cdr' "$(cd "$out" && echo ranks*.cdr)"
  expect 'the endings' $'0,interrupted\n1,fault' "$(sql 'select rank, ending from runs order by rank')"
  expect 'the processes that are left' '' "$(pgrep -f "framework_ranks.py $scratch")"
  expect 'the count of headings' 1 "$(grep -c '^cudarr: rank 1' "$out/$name.report")"
  expect_launch_site $programs/framework_ranks.py
}

case_nccl() {
  NCCL_SOCKET_IFNAME=lo record_and_list 1 python3 $programs/framework_nccl.py
  expect 'the output' 'total 16777216.0' "$(grep total "$out/$name.out")"
  expect_in_report 'illegal address'
  expect_in_report ncclDev
  expect_launch_site $programs/framework_nccl.py
}

case_children() {
  record 0 python3 $programs/framework_children.py
  expect 'the runs' $'exited,0\nexited,0' "$(sql 'select ending, status from runs')"
  expect "the user's cache" '' "$(ls -A "$CUPY_CACHE_DIR" 2>/dev/null)"
}

case_ipc() {
  record 1 python3 $programs/framework_ipc.py
  expect 'the output' 'total 8388608.0' "$(<"$out/$name.out")"
  expect 'the opened memory' 33554432 "$(sql "select size from allocations where kind = 'mapped'")"
  expect_in_report "freed at framework_ipc.py:$(find_marked_line $programs/framework_ipc.py FREE)"
  expect_launch_site $programs/framework_ipc.py
}

case_graph() {
  record 1 python3 $programs/framework_graph.py
  expect_launch_site $programs/framework_graph.py
  expect_in_report 5000
  expect 'the count of lines on freed memory' 0 "$(grep -c 'freed' "$out/$name.report")"
}

case_profiler() {
  record 0 python3 $programs/framework_profiler.py
  expect 'the output' 'total 16.0' "$(<"$out/$name.out")"
  expect_in_report 'the profiler was refused'
}

build_ways() { nvcc -arch=sm_90 -lineinfo -g "$@" $programs/framework_ways.cu -lcuda -o "$scratch/$name"; }

ways() {
  build_ways "$@"
  record_and_list 0 "$scratch/$name"
  expect 'the launches' 17,17 "$(sql 'select count(*), sum(launch = grid_dim_x) from launches')"
  expect 'the allocations' '1 3 4 5 6 8' "$(sql 'select size >> 20 from allocations where size >> 20 order by 1' | xargs)"
  expect 'the untraced kernels' '' "$(sql 'select untraced from kernels where untraced is not null')"
}
case_static() { ways; }
case_shared() { ways -cudart shared --default-stream per-thread; }

case_long() {
  build_ways
  record 0 "$scratch/$name" long 60000
  expect 'the last launch' 60000 "$(sql 'select max(launch) from launches')"
  expect 'the loss' 1 "$(sql "select count(*) from stats where name = 'host_events_dropped'")"
}

case_full() {
  build_ways
  record 1 "$scratch/$name" full
  expect 'the fault' 'illegal address,2' "$(sql 'select distinct kind, launch from faults' | tr -d '"')"
}

case_doctor() {
  run_with_timeout "$cudarr" doctor
  expect 'the exit status' 0 $?
}

cases=("${@:3}")
((${#cases[@]})) || mapfile -t cases < <(compgen -A function case_ | cut -d_ -f2)
run_case() { "case_$name" &>"$out/$name.log" && echo "measured: $name ended after $SECONDS s" >>"$out/$name.log"; }
logs=()
for name in "${cases[@]}"; do
  logs+=("$out/$name.log")
  [[ $name == full ]] || run_case &
done
wait
name=full
[[ " ${cases[*]} " != *" $name "* ]] || run_case

grep -h '^measured: ' "${logs[@]}"
! grep -h '^FAILED ' "${logs[@]}" && echo "All ${#cases[@]} cases passed. Their logs are in $out."
