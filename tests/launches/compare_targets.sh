#!/usr/bin/env bash
# Checks that the generated kernels and the feature programs, compiled for each target, give an sm_90 GPU's results
# when they are emulated. Each step skips the files that DIRECTORY already has, except for the reports.
#
# usage: tests/launches/compare_targets.sh STEP DIRECTORY [PROGRAM...]
#   capture  runs each program on the GPU, into PROGRAM.capture
#   compile  writes PROGRAM.sm_NN.cubin
#   emulate  writes the reports PROGRAM.sm_NN.txt, and prints what is not exact and the totals of each target
#   sample   writes a few launches for each target to tests/launches/data/, for launches_tests
# TOOLS is the directory of the built tools, TARGETS a list such as "75 120", and JOBS the number of processes.
set -euo pipefail
root=$(realpath "$(dirname "$0")/../..")
step=$1 directory=$2
shift 2
tools=${TOOLS:-$root/build/tests}
read -ra targets <<<"${TARGETS:-75 80 86 89 90 100 103 120 121}"
programs=("$@")
((${#programs[@]})) ||
  programs=(feature_{arithmetic,calls,hopper,lazy,resources,selection,separate,steps,warps}{,_G}
    generated_{0,1,2,3,4_G,5,6,7,8,9_G,10,11,12,13,14_G})
mkdir -p "$directory"

# usage: compile_program PROGRAM TARGET NVCC_OPTION...
compile_program() {
  local name=${1%_G} target=$2 options=(-w -I"$root/tests/programs" "${@:3}")
  local source=$root/tests/programs/$name.cu
  [[ $1 != *_G ]] || options+=(-G)
  case $name in
    generated_*) source=$directory/$name.cu ;;
    feature_calls) options+=(--jump-table-density=50) ;;
    feature_hopper) ((target < 90)) || target+=a ;;
    feature_separate)
      options+=(-rdc=true "${source%.cu}_library.cu")
      [[ $3 != -cubin ]] || options+=(-dlink)
      ;;
  esac
  nvcc -gencode="arch=compute_$target,code=sm_$target" "${options[@]}" "$source"
}

capture_program() {
  [[ ! -f $directory/$1.capture ]] || return 0
  [[ -f $directory/$1 ]] || compile_program "$1" 90 -o "$directory/$1"
  "$tools/capture_launches" -n -o "$directory/$1.new" "$directory/$1" >"$directory/$1.log"
  mv "$directory/$1.new" "$directory/$1.capture"
}

compile_cubin() {
  local cubin=$directory/$1.sm_$2.cubin
  [[ $2 == 90 || -f $cubin ]] || { compile_program "$1" "$2" -cubin -o "$cubin.new" && mv "$cubin.new" "$cubin"; }
}

# usage: emulate_program PROGRAM TARGET OPTION...
emulate_program() {
  local options=("${@:3}")
  [[ $2 == 90 ]] || options+=(-c "$directory/$1.sm_$2.cubin")
  "$tools/emulate_launches" "${options[@]}" "$directory/$1.capture"
}

write_report() { emulate_program "$1" "$2" >"$directory/$1.sm_$2.txt" 2>&1; }

start_job() {
  while (($(jobs -pr | wc -l) >= ${JOBS:-$(nproc)})); do wait -n || true; done
  "$@" &
}

start_for_each_cubin() {
  for program in "${programs[@]}"; do
    for target in "${targets[@]}"; do start_job "$1" "$program" "$target"; done
  done
  wait
}

print_reports() {
  local status=0
  for target in "${targets[@]}"; do
    (cd "$directory" && awk -v target="sm_$target" -v report_count=${#programs[@]} '
      /^total:/ { exact += $2; unknown += $4; wrong += $7; --report_count; next }
      !/^exact/ { print FILENAME ": " $0 }
      END {
        printf "%s: %d exact, %d with unknowns, %d wrong; %d reports incomplete\n", target, exact, unknown, wrong, report_count
        exit wrong + report_count != 0
      }' "${programs[@]/%/.sm_$target.txt}") || status=1
  done
  return $status
}

# usage: write_sample PROGRAM "TARGET..." [KERNEL...]
write_sample() {
  local kernels=("${@:3}")
  for target in $2; do
    emulate_program "$1" "$target" "${kernels[@]/#/-k}" -o "$root/tests/launches/data/$1.sm_$target.capture"
  done
}

# Each target has a file. More would make the test slow: each file takes a run of nvdisasm.
write_samples() {
  write_sample generated_0 75 kernel_{0,1,2}P
  write_sample generated_2 86 kernel_{40,41,42}P
  write_sample generated_3 89 kernel_{60,61,62}P
  write_sample generated_5 90 kernel_{100,101,102}P
  write_sample generated_8 120 kernel_{160,161,162}P
  write_sample feature_calls 90
  write_sample feature_calls_G 100 through_pointers take_turns jump
  write_sample feature_hopper "90 121"
  write_sample feature_steps 90 reals barriers exits
  write_sample feature_warps "80 103"
}

if [[ $step == capture || $step == compile ]]; then
  for program in "${programs[@]}"; do
    [[ $program =~ ^generated_([0-9]+) ]] || continue
    "$tools/generate_kernels" $((BASH_REMATCH[1] * 20)) 20 >"$directory/${BASH_REMATCH[0]}.cu"
  done
fi
case $step in
  capture)
    for program in "${programs[@]}"; do start_job capture_program "$program"; done
    wait
    (cd "$directory" && ls "${programs[@]/%/.capture}" >/dev/null)
    ;;
  compile) start_for_each_cubin compile_cubin ;;
  emulate) start_for_each_cubin write_report && print_reports ;;
  sample) write_samples ;;
  *) echo "unknown step $step" >&2 && exit 2 ;;
esac
