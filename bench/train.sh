#!/usr/bin/env bash
# Times the entire process of bench/train.py: natively, listed, recorded and under compute-sanitizer.
# usage: bench/train.sh CUDARR [eager] [compiled]
# shellcheck source=bench/setup.sh
source "$(dirname "$0")/setup.sh"
if ! python3 -c 'import importlib.util as u; assert u.find_spec("torch")' 2>/dev/null; then
  log_message "training is timed only with PyTorch"
  exit 0
fi
modes=("${@:2}")
((${#modes[@]})) || modes=(eager compiled)

# time_training NAME WRAPPER...
time_training() {
  local TIMEFORMAT="$mode, $1: %1R s"
  time "${@:2}" python3 bench/train.py "$mode" >"$out/$1" 2>"$out/log" || { tail "$out/log" && return 1; }
  grep '^step' "$out/$1" | cmp -s - "$out/warming up" || { log_message "the losses differ" && return 1; }
}

for mode in "${modes[@]}"; do
  time_training 'warming up'
  time_training native
  time_training launches "$cudarr" launches -o "$out/list"
  for cache in empty filled; do
    time_training "record, $cache cache" env XDG_CACHE_HOME="$out/$mode" "$cudarr" record -o "$out/train.cdr"
  done
  # Its host backtraces keep Python's tensors alive, which PyTorch's CUDA graphs do not allow.
  time_training compute-sanitizer compute-sanitizer --show-backtrace device ||
    log_message "$mode training failed under compute-sanitizer, so that time is void"
done 2>&1
