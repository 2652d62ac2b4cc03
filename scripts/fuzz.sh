#!/bin/bash
# fuzz.sh SECONDS [TARGET...] runs libFuzzer on each target, one for each core at a time.
# Corpora, logs and finds stay in target/fuzz/TARGET.
set -euo pipefail
cd "$(dirname "$0")/.."

seconds=$1
shift
triple=$(rustc -vV | sed -n 's/^host: //p')
# Naming the triple keeps these flags from build scripts. The parsers have no unsafe code, so no sanitiser is needed.
RUSTFLAGS="-Cpasses=sancov-module $(printf -- '-Cllvm-args=-sanitizer-coverage-%s ' level=4 inline-8bit-counters pc-table trace-compares)" \
    cargo build --locked --profile fuzz --target "$triple" --package sealroom-fuzz --features libfuzzer-sys
install -D "target/$triple/fuzz/sealroom-fuzz" target/fuzz/fuzzer
cd target/fuzz

run() {
    local as=()
    mkdir -p "$1/corpus" && cd "$1"
    # A find may be a layer that writes outside its folder.
    if [ "$(id -u)" = 0 ]; then
        chown -R nobody .
        as=(setpriv --reuid=nobody --regid=nogroup --clear-groups)
    fi
    if SEALROOM_FUZZ=$1 TMPDIR=/dev/shm "${as[@]}" ../fuzzer corpus -max_total_time="$2" -timeout=20 -rss_limit_mb=1024 \
        -malloc_limit_mb=256 -print_final_stats=1 >log 2>&1; then
        echo "$1: $(grep '^Done' log), $(grep -o 'cov: [0-9]*' log | tail -1)"
    else
        echo "$1: FAILED; see target/fuzz/$1/log" && return 1
    fi
}
export -f run

# Without a target, the fuzzer lists them.
if [ $# = 0 ]; then ./fuzzer; else printf '%s\n' "$@"; fi | xargs -P "$(nproc)" -I{} bash -c 'run "$@"' - {} "$seconds"
