#!/usr/bin/env bash
# Rewrites sm_90 kernels of the toolkit's cuBLAS, cuFFT and cuSPARSE and of CUB and Thrust, reads each copy back through
# nvdisasm, and counts refusals by reason. Needs no GPU.
# usage: tests/gpu/census.sh [KERNELS_FROM_EACH_CUBIN]
set -euo pipefail
cd "$(dirname "$0")/../.."
source cmake/tools.sh

cubins=$(mktemp -d)
trap 'rm -rf "$cubins"' EXIT
for library in cublas cublasLt cufft cusparse; do
  (cd "$cubins" && cuobjdump --extract-elf .sm_90 "$toolkit/lib64/lib$library.so" &>/dev/null) ||
    log_message "lib$library.so has no sm_90 machine code"
done
nvcc -arch=sm_90 -cubin tests/gpu/census_templates.cu -o "$cubins/templates.cubin"
# cuBLASLt has far more cubins than the others, and much alike.
printf '%s\0' "$cubins"/libcublasLt* | sed -z '1~8d' | xargs -0 rm -f
build/tests/census "${1:-8}" "$cubins"/*.cubin
build/tests/census 1000 "$cubins/templates.cubin"
