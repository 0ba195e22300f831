#!/usr/bin/env bash
# Times each kernel natively, with every warp recorded, and under compute-sanitizer, and compares the results' bits.
# usage: bench/record.sh CUDARR
# shellcheck source=bench/setup.sh
source "$(dirname "$0")/setup.sh"

nvcc -arch=sm_90 -O3 -lineinfo bench/kernels.cu -o "$out/kernels"

# Each line that the programs print has a name, a time, its unit and a hash.
run_in_each_mode() {
  "$@" >>"$out/native"
  "$cudarr" record -o "$out/${1##*/}.cdr" "$@" >>"$out/recorded" 2>"$out/log" || { cat "$out/log" >&2 && exit 1; }
  compute-sanitizer "$@" >>"$out/sanitized"
}
run_in_each_mode "$out/kernels" loop1 loop saxpy diverge matmul lock launches
if python3 -c 'import torch, triton' 2>/dev/null; then
  run_in_each_mode python3 bench/torch_ops.py
else
  log_message "PyTorch with Triton is not installed, so its kernels are left out"
fi

# In loop1 one warp runs. Recorded in full, it gives how many instructions that is.
"$cudarr" record -o "$out/one.trace" --block 0 "$out/kernels" loop1 >"$out/selected" 2>/dev/null
steps=$("$cudarr" query --csv "$out/one.trace" 'select count(*) from steps where launch = 1' | tail -1 | tr -d '\r')

awk -v steps="$steps" '
  $3 == "ms" || $3 == "us" {
    mode = FILENAME; sub(".*/", "", mode)
    time[mode, $1] = $2; hash[mode, $1] = $4; unit[$1] = $3
    if (mode == "native") names[++count] = $1
  }
  END {
    printf "%-10s %10s %10s %10s %14s  %s\n", "", "native", "cudarr", "sanitizer", "times faster", "bits"
    for (i = 1; i <= count; i++) {
      name = names[i]; ratio = time["sanitized", name] / time["recorded", name]
      same = hash["native", name] == hash["recorded", name]; wrong += !same
      printf "%-7s %s %10.3f %10.3f %10.3f %14.2f  %s\n", name, unit[name], time["native", name],
        time["recorded", name], time["sanitized", name], ratio, hash["native", name] == "" ? "" : same ? "same" : "DIFFER"
      if (unit[name] == "ms") { sum += log(ratio); kernels++ }
    }
    printf "Geometric mean over %d kernels: %.2f times faster than compute-sanitizer\n", kernels, exp(sum / kernels)
    printf "One warp, %d instructions: %.1f million a second into its ring, %.1f million recorded in full\n", steps,
      steps / time["recorded", "loop1"] / 1000, steps / time["selected", "loop1"] / 1000
    exit wrong > 0
  }' "$out"/{native,recorded,sanitized,selected}

nvcc -arch=sm_90 -O3 -lineinfo bench/large_grids.cu -o "$out/large"
echo "Large grids, native: $("$out/large")"
echo "Large grids, one block selected: $("$cudarr" record -o "$out/large.trace" --block 0 "$out/large" 2>/dev/null)"
echo "Large grids, unchanged under the debugger: $("$cudarr" record -o "$out/large.trace" --engine step "$out/large" 2>/dev/null)"

nvcc -arch=sm_90 -O3 -lineinfo bench/first_launch.cu -o "$out/first"
echo "First launches, native: $("$out/first")"
for cache in empty filled; do
  echo "First launches, $cache cache: $(XDG_CACHE_HOME=$out "$cudarr" record -o "$out/first.trace" "$out/first" 2>/dev/null)"
done

echo "Kernels that ran untraced, and so count as misses:"
"$cudarr" query "$out"/*.cdr 'select kernel, untraced from kernels where untraced is not null'
