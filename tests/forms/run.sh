#!/usr/bin/env bash
# usage: tests/forms/run.sh census [LIBRARY...]  Prints each target's share of instructions with semantics.
#        tests/forms/run.sh enumerate            Lists the sm_90 instructions to test, after the census.
#        tests/forms/run.sh compare              Runs them on an sm_90 GPU, and compares the results.
#        tests/forms/run.sh fixture              Writes sm_90_results.tsv.zst again from those results. Needs zstd.
# Intermediate files are in $FORMS_DIRECTORY, by default build/forms.
set -euo pipefail
cd "$(dirname "$0")/../.."
source cmake/tools.sh
programs=${FORMS_PROGRAMS:-build/tests}
directory=${FORMS_DIRECTORY:-build/forms}
job_count=${JOBS:-$(nproc)}
mkdir -p "$directory"

# Prints the libraries of the toolkit, and PyTorch's if it is installed.
list_libraries() {
  local name packages path
  packages=$(python3 -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
  for name in torch_cuda cublas cublasLt cudnn_{adv,cnn,engines_precompiled,ops} cufft curand cusolver cusparse nccl; do
    for path in {"$toolkit/lib64","$packages/torch/lib"}/"lib$name.so" "$packages"/nvidia/*/lib/"lib$name.so"*; do
      [[ -f $path ]] && echo "$path" && continue 2
    done
    log_message "lib$name.so is not installed, so the census omits it" >&2
  done
}

run_census() {
  local libraries=("$@")
  (($# > 0)) || mapfile -t libraries < <(list_libraries)
  python3 -B tests/forms/collect_forms.py --jobs "$job_count" "$directory" "${libraries[@]}"
  "$programs/form_coverage" "$directory"/sm_*.tsv
}

run_comparison() {
  local status=0
  nvcc -arch=sm_90 -cubin tests/forms/probe_template.cu -o "$directory/template.cubin"
  rm -rf "$directory/results" && mkdir "$directory/results"
  "$programs/compare_forms" "$directory"/{instructions.tsv,template.cubin,results} "$job_count" \
    >"$directory/summary.tsv" || status=1
  LC_ALL=C sort -t$'\t' -k2,2 "$directory"/results/*.tsv >"$directory/results.tsv"
  cut -f1 "$directory/summary.tsv" | sort | uniq -c
  ! grep -P '^(different|failed)\t' "$directory/summary.tsv" || status=1
  return $status
}

# Keeps the short checksum and the first four trials of each instruction.
write_fixture() {
  cut -f1-4,6-9 "$directory/results.tsv" >"$directory/sample.tsv"
  zstd -19 -q -f "$directory/sample.tsv" -o tests/forms/sm_90_results.tsv.zst # From a file, so the frame has a size.
}

case ${1:-} in
census) run_census "${@:2}" ;;
enumerate) python3 -B tests/forms/enumerate_forms.py "$directory/sm_90.tsv" >"$directory/instructions.tsv" ;;
compare) run_comparison ;;
fixture) write_fixture ;;
*) sed -n '2,6s/^# //p' "$0" >&2 && exit 2 ;;
esac
