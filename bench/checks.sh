#!/usr/bin/env bash
# Times the kernels of bench/kernels.cu under each --check, beside compute-sanitizer's tool for the same job.
# usage: bench/checks.sh CUDARR
# shellcheck source=bench/setup.sh
source "$(dirname "$0")/setup.sh"

nvcc -arch=sm_90 -O3 -lineinfo bench/kernels.cu -o "$out/kernels"
program=("$out/kernels" loop1 loop saxpy diverge lock matmul)

for pair in bounds:memcheck uninit:initcheck races:racecheck nan:; do
  check=${pair%:*} tool=${pair#*:}
  "$cudarr" record -o "$out/trace.cdr" --check "$check" "${program[@]}" >"$out/ours" 2>"$out/log" || cat "$out/log"
  : >"$out/theirs"
  [[ -z $tool ]] || timeout "${TIMEOUT_SECONDS:-120}" compute-sanitizer --tool "$tool" "${program[@]}" >"$out/theirs" ||
    log_message "$tool did not finish"
  awk -v check="$check" -v tool="${tool:-no tool}" '
    $3 == "ms" && FILENAME ~ /theirs$/ { theirs[$1] = $2 }
    $3 == "ms" && FILENAME ~ /ours$/ {
      printf "%-7s %-8s %10.3f ms   %-10s", check, $1, $2, tool
      if ($1 in theirs) { printf "%10.3f ms", theirs[$1]; sum += log(theirs[$1] / $2); count++ }
      print ""
    }
    END { if (count) printf "%s: %.2f times faster than %s, as a geometric mean\n", check, exp(sum / count), tool }
  ' "$out/theirs" "$out/ours"
done
