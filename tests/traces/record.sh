#!/usr/bin/env bash
# Records the fixtures in this directory again, and runs tests/gpu/gdb/*.gdb under cuda-gdb.
# usage: tests/traces/record.sh CUDARR [NAME...]
set -euo pipefail
cudarr=$(realpath "$1")
shift
cd "$(dirname "$0")/../.."
source cmake/tools.sh
has_gpu || { log_message "there is no GPU, so the fixtures stay as they are" && exit 0; }

# A fixture's name, its source, how that is compiled, and the options of `cudarr record`.
fixtures() {
  cat <<'EOF'
bad_index_earlier_kernel corpus/bad_index_earlier_kernel -lineinfo
device_assert            corpus/device_assert            -lineinfo
dynamic_shared_too_small corpus/dynamic_shared_too_small -lineinfo
graph_replay_null_page   corpus/graph_replay_null_page   -lineinfo
host_pointer             corpus/host_pointer             -lineinfo
int32_overflow           corpus/int32_overflow           -lineinfo
late_block_huge_grid     corpus/late_block_huge_grid     -lineinfo
misaligned_float4        corpus/misaligned_float4        -lineinfo
null_virtual_call        corpus/null_virtual_call        -lineinfo
recursion_stack_overflow corpus/recursion_stack_overflow -lineinfo
use_after_free           corpus/use_after_free           -lineinfo
spinlock_hang            corpus/spinlock_hang            -lineinfo --hang-after 1
missing_syncthreads      corpus/missing_syncthreads      -lineinfo --block 0
nan_masked_softmax       corpus/nan_masked_softmax       -lineinfo --block 0,10,41
tail_into_neighbour      corpus/tail_into_neighbour      -lineinfo
two_threads_event        corpus/two_threads_event        -lineinfo --block 0
uninit_workspace         corpus/uninit_workspace         -lineinfo --block 0
ok_divergent_recursion   corpus/ok_divergent_recursion   -lineinfo --block 0
ok_matmul_tiled          corpus/ok_matmul_tiled          -lineinfo --block 0
lab_add                  corpus/lab_add                  -G
enum_param               corpus/enum_param               -G
enum_param_stepped       corpus/enum_param               -G        --engine step --block 0 --warp 0
debug_assignments        programs/debug_assignments      -G
debug_calls              programs/debug_calls            -G
debug_calls_lineinfo     programs/debug_calls            -lineinfo
debug_memory             programs/debug_memory           -G
debug_signals            programs/debug_signals          -G
debug_signals_block0     programs/debug_signals          -G        --block 0
debug_types              programs/debug_types            -G
memory_patterns          programs/memory_patterns        -lineinfo
bad_index_followed       corpus/bad_index_earlier_kernel -lineinfo --follow
nan_followed             corpus/nan_masked_softmax       -lineinfo --check nan --follow
spinlock_followed        corpus/spinlock_hang            -lineinfo --hang-after 1 --follow
missed_arrival_followed  programs/bug_missed_arrival     -lineinfo --hang-after 1 --follow
tail_checked             corpus/tail_into_neighbour      -lineinfo --check bounds
uninit_checked           corpus/uninit_workspace         -lineinfo --check uninit
cupy_jit_launch80        corpus/cupy_jit_launch80        python    --follow
torch_embedding_assert   corpus/torch_embedding_assert   python    --follow
triton_missing_mask      corpus/triton_missing_mask      python    --follow --check all
hazard_kinds             programs/hazard_kinds           -lineinfo --check uninit,races
use_after_free_no_lines  corpus/use_after_free           -O3
use_after_free_stepless  corpus/use_after_free           -lineinfo --engine step
EOF
}

programs=$(mktemp -d)
trap 'rm -rf "$programs"' EXIT
chosen=$(fixtures | grep -E "^($(IFS='|' && echo "${*:-.*}")) ")

while read -r name source flag _; do
  flags=(-O3 "$flag" -g)
  [[ $flag == -G ]] && flags=(-G -g)
  [[ $flag == -O3 ]] && flags=(-O3)
  mkdir "$programs/$name"
  [[ $flag == python ]] || nvcc -arch=sm_90 "${flags[@]}" "tests/$source.cu" -o "$programs/$name/${source##*/}" &
done <<<"$chosen"
wait

record() {
  local name=$1 source=$2 command=("$programs/$1/${2##*/}")
  [[ ! -f tests/$source.py ]] || command=(python3 "tests/$source.py")
  rm -f "tests/traces/$name.cdr"
  # Most of the programs fail on purpose.
  timeout --kill-after 2 "${TIMEOUT_SECONDS:-60}" "$cudarr" record -o "tests/traces/$name.cdr" "${@:3}" \
    "${command[@]}" </dev/null || true
}

# A script is for the program whose name its own begins with. It goes through stdin, so that an error does not end it.
# The scripts have no conditional breakpoints, which cuda-gdb refuses until the kernel is loaded, and do not step through
# a branch at which lanes diverge or reconverge, where it hangs or loses the kernel.
debug() {
  for script in "tests/gpu/gdb/$1"*.gdb; do
    [[ -f $script ]] || continue
    {
      timeout --kill-after 2 "${TIMEOUT_SECONDS:-60}" cuda-gdb -q -nx -iex 'set breakpoint pending on' \
        -iex 'set width 0' -iex 'set print thread-events off' -iex 'set print inferior-events off' "$programs/$1/$1" \
        <"$script" &>"${script%.gdb}.txt" || log_message "cuda-gdb did not finish $script"
      sed -i -e "s|$programs/$1/||g" -e "s|$PWD/||g" -e "s|$(pwd -P)/||g" "${script%.gdb}.txt"
    } &
  done
  wait
}

while read -r name source _ options; do
  while (($(jobs -r | wc -l) >= ${JOBS:-6})); do wait -n; done
  # shellcheck disable=SC2086
  { record "$name" "$source" $options && debug "$name"; } &>"$programs/$name/log" &
done <<<"$chosen"
wait

status=0
while read -r name _; do
  log_message "$name"
  cat "$programs/$name/log"
  "$cudarr" info "tests/traces/$name.cdr" >/dev/null || status=1
done <<<"$chosen"
exit $status
