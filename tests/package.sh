#!/usr/bin/env bash
# Unpacks what `./dev package` made somewhere else, and uses it there.
set -euo pipefail
cd "$(dirname "$0")/.."
build=$PWD/build
trace=$PWD/tests/traces/use_after_free.cdr
version=$(build/bin/cudarr --version)
directory=$(mktemp -d --suffix=' é')
trap 'rm -r "$directory"' EXIT
trap 'echo "tests/package.sh: line $LINENO failed" >&2' ERR

mkdir "$directory/tar"
tar -xf build/package/cudarr-"${version#* }"-*.tar.gz -C "$directory/tar" --strip-components=1
dpkg-deb --extract build/package/cudarr_"${version#* }"_*.deb "$directory/deb"
diff --recursive "$directory/tar" "$directory/deb/usr"

cd "$directory/tar"
[[ $(env -i bin/cudarr report "$trace") == *'illegal address'* ]]
[[ $(env -i bin/cudarr replay --batch -ex reverse-stepi -ex backtrace "$trace") == *'#0'* ]]
[[ $(ldd bin/cudarr | grep -cvE 'linux-vdso|ld-linux|lib[cm]\.so') == 0 ]]
[[ ! -d $build/lib/cudarr || $(ls lib/cudarr) == "$(ls "$build/lib/cudarr")" ]]

[[ $(MANWIDTH=120 man --warnings -l share/man/man1/cudarr.1 2>&1 >"$directory/man") == '' ]]
grep -q -- '--redact LIST' "$directory/man"

# shellcheck source=/dev/null
source share/bash-completion/completions/cudarr
get_completions() {
  COMP_WORDS=(cudarr "$@") COMP_CWORD=$# COMPREPLY=()
  _cudarr cudarr "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
  echo "${COMPREPLY[*]}"
}
[[ $(get_completions rep) == 'replay report' ]]
[[ $(get_completions report --ma) == --markdown ]]
[[ $(get_completions record --engine '') == 'inline step' ]]
zsh -n share/zsh/vendor-completions/_cudarr
