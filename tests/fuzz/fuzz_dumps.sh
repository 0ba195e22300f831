#!/usr/bin/env bash
# Fuzzes the core dump reader with libFuzzer, under the address and undefined-behaviour sanitizers. Clang instruments the
# code that parses dumps and modules; the other layers come from BUILD_DIRECTORY. The corpus, and any input that fails,
# stay in BUILD_DIRECTORY/dump-fuzzer. With 0 SECONDS this only builds the fuzzer and its seeds.
# usage: tests/fuzz/fuzz_dumps.sh BUILD_DIRECTORY SECONDS [LIBFUZZER_OPTION...]
set -euo pipefail
build_directory=$(realpath "$1")
seconds=$2
shift 2
cd "$(dirname "$0")/../.."
output_directory=$build_directory/dump-fuzzer
mkdir -p "$output_directory/corpus"

compiler=(clang++-22 --gcc-install-dir="$(dirname "$("${CXX:-c++}" -print-libgcc-file-name)")" -std=c++23 -O1 -g1 -I .
  "-fsanitize=fuzzer,address,undefined" -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS -w)
compile_unit() { printf '#include "%s"\n' "${@:2}" | "${compiler[@]}" -x c++ -c - -o "$output_directory/$1.o"; }
compile_unit cubin cubin/*.cpp
compile_unit postmortem tests/fuzz/dump_fuzzer.cpp postmortem/*.cpp postmortem/core_dump/*.cpp \
  postmortem/conversion/{stop_reader,stop_writer,unmapped_pages}.cpp analysis/host/arguments.cpp
"${compiler[@]}" "$output_directory"/*.o "$build_directory"/{replayer,schema,sass,common}/libcudarr_*.a -static-libstdc++ \
  -l:lib{capnp,kj,xxhash,minizip,dw,elf,z,zstd,lzma,bz2}.a -o "$output_directory/fuzzer"

for fixture in tests/dumps/*.core.gz; do
  seed=$output_directory/corpus/$(basename "$fixture" .gz)
  tests/dumps/strip.py <(zcat "$fixture") "$seed.gz" 256
  zcat "$seed.gz" >"$seed"
done
find "$output_directory/corpus" -name '*.core*' -size +64k -delete

cd "$output_directory"
((seconds == 0)) || ./fuzzer -max_total_time="$seconds" -timeout=10 -rss_limit_mb=2048 "$@" corpus
