#!/usr/bin/env bash
# Runs generated kernels with a planted fault on a GPU. Each kernel faults in a process of its own, and leaves
# kernel_SEED.core.gz. Each batch of kernels is then recorded without faults, into reference_FIRST_SEED.cdr.
# usage: tests/planted/collect.sh BUILD_DIRECTORY OUTPUT_DIRECTORY SEED...
set -euo pipefail
mkdir -p "$2"
build_directory=$(realpath "$1") output_directory=$(realpath "$2") seeds=("${@:3}") batch_size=20
source_directory=$(dirname "$(realpath "$0")")
work_directory=$(mktemp -d)
trap 'rm -rf "$work_directory"' EXIT
cd "$work_directory"
ulimit -c 0

wait_for_free_job() { while (($(jobs -r | wc -l) >= $1)); do wait -n || true; done; }

# The recorder runs nvdisasm once for each module, so it gets a batch of seeds in one.
compile_batch() {
  "$build_directory/tests/planted_generate" "$@" >"batch_$1.cu"
  nvcc -arch=sm_90 -std=c++20 -w -ptx "batch_$1.cu"
  ptxas -arch=sm_90 -w "batch_$1.ptx" -o "batch_$1.cubin"
}

record_batch() {
  timeout --kill-after 2 30 "$build_directory/bin/cudarr" record --block 1 -o "$output_directory/reference_$1.cdr" \
    ./launch mapped "batch_$1.cubin" "$output_directory" "$@"
}

run_batches() {
  local first
  for ((first = 0; first < ${#seeds[@]}; first += batch_size)); do
    wait_for_free_job "$(nproc)"
    "$1" "${seeds[@]:first:batch_size}" &
  done
  wait
}

# A dump's module has only its own kernel. There is no dump if the compiler eliminated the planted load.
dump_kernel() {
  local kernel=kernel_${seeds[$1]}
  ptxas -arch=sm_90 -w "batch_${seeds[$1 / batch_size * batch_size]}.ptx" -e "$kernel" -o "$kernel.cubin"
  CUDA_DEVICE_MAX_CONNECTIONS=1 CUDA_ENABLE_COREDUMP_ON_EXCEPTION=1 CUDA_COREDUMP_FILE=$work_directory/$kernel.core \
    timeout --kill-after 2 25 ./launch unmapped "$kernel.cubin" "$output_directory" "${seeds[$1]}" &>"$kernel.log" || true
  "$source_directory/../dumps/strip.py" "$kernel.core" "$output_directory/$kernel.core.gz" ||
    echo "$kernel left no readable dump. $(<"$kernel.log")"
  rm -f "$kernel.core"
}

nvcc -std=c++20 -cudart none -x c++ "$source_directory/launch.cu" -lcuda -o launch &
run_batches compile_batch
for index in "${!seeds[@]}"; do
  wait_for_free_job "${JOBS:-8}"
  dump_kernel "$index" 2>/dev/null &
done
wait
run_batches record_batch
