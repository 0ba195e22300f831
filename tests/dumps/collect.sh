#!/usr/bin/env bash
# Runs programs that fault or hang on a GPU, and keeps the driver's core dumps as CASE.VARIANT.core. The variants are
# `whole`, `no_global`, and `skipped`, which has the five skip flags that vLLM and SGLang set. A PATTERN is a regular
# expression for CASE.VARIANT. Dumps slow each other down, so JOBS should be small.
# usage: tests/dumps/collect.sh OUTPUT_DIRECTORY [PATTERN...]
set -euo pipefail
mkdir -p "$1"
output_directory=$(realpath "$1")
shift
cd "$(dirname "$0")/.."
ulimit -c 0

# A dump's name, whether its program faults or hangs, the source, how that is compiled, and the program's argument.
list_cases() {
  local name
  cat <<'END'
torch_embedding_assert       fault corpus/torch_embedding_assert       python
compiled_cross_entropy_label fault corpus/compiled_cross_entropy_label python
triton_attention             fault programs/framework_attention        python
cusparse                     fault programs/framework_faults           python sparse
torch_ctc_loss               fault programs/framework_faults           python ctc_loss
cupy_jit_launch80            fault corpus/cupy_jit_launch80            python
END
  for name in bad_index_earlier_kernel device_assert dynamic_shared_too_small graph_replay_null_page host_pointer \
    int32_overflow late_block_huge_grid misaligned_float4 null_virtual_call recursion_stack_overflow use_after_free; do
    echo "$name fault corpus/$name -lineinfo"
  done
  for name in atomic_index atomic_load constant_index two_contexts cluster; do
    echo "$name fault programs/dump_cases -lineinfo $name"
  done
  cat <<'END'
spinlock_hang                hang  corpus/spinlock_hang                -lineinfo
mbarrier_byte_count_hang     hang  corpus/mbarrier_byte_count_hang     -lineinfo
in_place_index_conversion    fault programs/bug_in_place_indices       -lineinfo
dropped_copy                 fault programs/bug_dropped_copy           -lineinfo
empty_segment                fault programs/bug_empty_segment          -lineinfo
missed_arrival               hang  programs/bug_missed_arrival         -lineinfo
bad_index_debug              fault corpus/bad_index_earlier_kernel     -G
device_assert_debug          fault corpus/device_assert                -G
null_virtual_call_debug      fault corpus/null_virtual_call            -G
host_pointer_no_lines        fault corpus/host_pointer                 -O3
infinite_loop                hang  programs/fault_kinds                -lineinfo infinite_loop
polling                      hang  programs/fault_kinds                -lineinfo polling
torch_missing_record_stream  fault corpus/torch_missing_record_stream  python
END
  for name in trap illegal_instruction local_out_of_range store_before_exit output long_loop divergent later_launch freed \
    wild crowded_general crowded_uniform very_long_loop; do
    echo "$name fault programs/fault_kinds -lineinfo $name"
  done
}

declare -A variant_flags=([whole]="" [no_global]="skip_global_memory,skip_constbank_memory"
  [skipped]="skip_nonrelocated_elf_images,skip_global_memory,skip_shared_memory,skip_local_memory,skip_constbank_memory")

list_dumps() {
  local name fields
  list_cases | while read -r name fields; do printf '%s\n' "$name."{whole,skipped,no_global}" $fields"; done
}

work_directory=$(mktemp -d)
trap 'rm -rf "$work_directory"' EXIT

# Prints the program's path. Several dumps share a program, so a caller may have to wait for another's compilation.
compile_program() {
  local source=$1 flag=$2 program=$work_directory/${1##*/}$2
  (
    flock 9
    [[ -f $program ]] || nvcc -arch=sm_90 -std=c++20 "$flag" "$source.cu" -lcuda -o "$program" >&2
  ) 9>"$program.lock"
  echo "$program"
}

collect_dump() {
  local dump=$1 ending=$2 source=$3 flag=$4 command=(python3 "$3.py")
  shift 4
  [[ $flag == python ]] || command=("$(compile_program "$source" "$flag")")
  export CUDA_COREDUMP_FILE=$work_directory/$dump.core CUDA_ENABLE_COREDUMP_ON_EXCEPTION=1
  [[ $dump == *.whole ]] || export CUDA_COREDUMP_GENERATION_FLAGS=${variant_flags[${dump##*.}]}
  [[ $ending == fault ]] || export CUDA_ENABLE_USER_TRIGGERED_COREDUMP=1 CUDA_COREDUMP_PIPE=$work_directory/$dump.pipe
  timeout --kill-after 2 "${TIMEOUT_SECONDS:-60}" "${command[@]}" "$@" </dev/null &
  local pid=$! start=$SECONDS
  if [[ $ending == hang ]]; then
    while [[ ! -p $CUDA_COREDUMP_PIPE ]] && kill -0 "$pid"; do sleep 0.1; done
    sleep "${HANG_SECONDS:-2}"
    timeout 5 tee "$CUDA_COREDUMP_PIPE" <<<1 || true
  fi
  wait "$pid" || echo "status $? after $((SECONDS - start)) s"
  mv "$CUDA_COREDUMP_FILE" "$output_directory"
}

selected_dumps=$(list_dumps | grep -E "^($(IFS='|' && echo "${*:-[^ ]*}")) ")
(
  while read -r _ _ source flag _; do
    [[ $flag == python ]] || compile_program "$source" "$flag" >/dev/null &
  done <<<"$selected_dumps"
)
while read -ra fields; do
  while (($(jobs -r | wc -l) >= ${JOBS:-4})); do wait -n || true; done
  collect_dump "${fields[@]}" &>"$output_directory/${fields[0]}.log" &
done <<<"$selected_dumps"
wait
