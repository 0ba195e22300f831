#!/usr/bin/env bash
# Runs the tests that need a GPU in parallel shards, and prints their failures, measurements and totals.
# usage: [SHARDS=8] tests/gpu/run.sh [--gtest_filter=PATTERNS]
set -euo pipefail
cd "$(dirname "$0")/../.."
tests=${GPU_TESTS:-build/tests/gpu_tests}
logs=${LOGS:-build/gpu/logs}
mkdir -p "$logs"

"$tests" --gtest_filter='Programs.*' --gtest_brief=1
chosen=$("$tests" --gtest_list_tests "$@" | awk '/^[^ ]*\.( |$)/ { suite = $1 } /^ / { print suite $1 }')
[[ $chosen ]] || { echo "No test matches $*." >&2 && exit 2; }
status=0 files=()

# phase NAME SHARDS GREP_ARGUMENT...: runs the chosen tests that grep picks.
phase() {
  local filter shard job jobs=() began=$SECONDS
  filter=$(grep -E "${@:3}" <<<"$chosen" | paste -sd:) || return 0
  for ((shard = 0; shard < $2; ++shard)); do
    files+=("$logs/$1-$shard.txt")
    GTEST_TOTAL_SHARDS=$2 GTEST_SHARD_INDEX=$shard "$tests" --gtest_filter="$filter" &>"${files[-1]}" &
    jobs+=($!)
  done
  for job in "${jobs[@]}"; do wait "$job" || status=1; done
  echo "The $1 phase took $((SECONDS - began)) s."
}

# Stepping needs the GPU to itself. So does the end of a long run, where a shared GPU can fault unseen by the debugger.
stepping='^Differential|Step|_step$|MatchingNothing|LongRun'
phase inline "${SHARDS:-8}" -v "$stepping|Preemption"
phase step 1 "$stepping"
phase preemption 1 Preemption

awk '/^\[ RUN / { text = "" } { text = text $0 "\n" } /^\[  FAILED  \].* ms\)$/ { print text }' "${files[@]}"
grep -h '^measured: ' "${files[@]}" | sort || true
grep -hA1 ': Skipped$' "${files[@]}" | grep -v -e ': Skipped$' -e '^--$' | sort | uniq -c || true
grep -h '^\[  FAILED  \].* ms)$' "${files[@]}" | sed 's/, where .*//' | sort || true
grep -hE '^\[ +(OK|FAILED|SKIPPED) +\].* ms\)$' "${files[@]}" | tr -d '[]' | awk '{ print $1 }' | sort | uniq -c
echo "Logs are in $logs, and traces in gpu/traces of the build directory."
exit $status
