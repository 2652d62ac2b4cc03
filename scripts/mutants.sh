#!/bin/bash
# mutants.sh [PART...] has cargo-mutants break the code of each part, and fails if the tests miss a
# mutant that tests/harmless-mutants.txt does not list.
# It changes the source while it runs. A later run passes over what was caught, until target/mutants is removed.
set -euo pipefail

if [ "${1-}" = --run-tests ]; then
    shift
    [ -z "${NEEDS_PROGRAMS-}" ] || (cd "$(dirname "$0")/.." && cargo build --quiet --workspace --bins --examples)
    # A mutant may loop for ever, and fill the memory or the disk as it goes. One failure is enough.
    TMPDIR=$(mktemp --directory --tmpdir=/dev/shm)
    export TMPDIR
    trap 'rm -rf "$TMPDIR"' EXIT
    prlimit --cpu=90 --data=$((4 << 30)) --fsize=$((1 << 30)) --core=0 "$@" | sed '/ \.\.\. FAILED$/q1'
    exit
fi

cd "$(dirname "$0")/.."
tools=$PWD/target/peers/mutants
export PATH=$tools/bin:$PWD/scripts:$PATH
command -v cargo-mutants >/dev/null || cargo install --locked --debug --root "$tools" cargo-mutants@27.1.0
mkdir -p target/mutants
export CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUNNER="mutants.sh --run-tests" RUST_BACKTRACE=0

# No test that needs a VM runs. A second call for a part tries only what the first missed.
mutate() {
    local results=target/mutants/$part/mutants.out caught=target/mutants/$part/caught.txt
    # 2 says that some were missed, and 3 that some hung, which counts as caught.
    cargo mutants --in-place --iterate --timeout 600 --output "target/mutants/$part" "$@" || [[ $? = [23] ]] || exit
    # Its own list of earlier runs also has those that did not compile, and those whose code has gone.
    cat "$results/caught.txt" >>"$caught"
    # It succeeds too when no file matches, or when cargo itself was killed.
    if ! grep -qxFf "$caught" <<<"$(NO_COLOR=1 cargo mutants --list "$@")" || grep -qs '"summary": "Failure"' "$results/outcomes.json"; then
        echo "$part: no mutant was caught, or one was not tried; see $results, and remove its parent to start afresh" >&2 && exit 1
    fi
}
# Each line of the list excuses one mutant, wherever in its function that stands.
unexcused() {
    sed -E 's/:[0-9]+:[0-9]+:/:/' "target/mutants/$part/mutants.out/missed.txt" | sort |
        comm -23 - <(sort tests/harmless-mutants.txt)
}
# Choosing features for the whole workspace reuses what `make test` compiled.
by() { printf -- '--cargo-arg=%s\n' --workspace "$@"; }
mapfile -t by_hostd < <(by --bin=sealroom-hostd)
mapfile -t by_verifier < <(by --bin=sealroom-verifier)
mapfile -t by_service < <(by --test=verifier)

parts=(appraisal handshake peer policy rules hostd verifier authoriser audit)
[ $# != 0 ] || set -- "${parts[@]}"
status=0
for part; do
    case $part in
    appraisal | handshake | policy | rules) mutate --package "sealroom-$part" --cargo-arg=--tests ;;
    peer) mutate --package sealroom-peer --file={endpoint,peer,policy,refusal,renewals}.rs --cargo-arg={--lib,--test=peer} ;;
    hostd) mutate --package sealroom-hostd --file access.rs "${by_hostd[@]}" -- -- access:: ;;
    verifier) mutate --package sealroom-verifier --file '**/access/*' "${by_verifier[@]}" -- -- access:: ops:: --skip on_postgresql ;;
    authoriser) NEEDS_PROGRAMS=1 mutate --package sealroom-verifier --file authoriser.rs "${by_service[@]}" -- -- roles:: ;;
    audit)
        mutate --package sealroom-audit --cargo-arg=--tests
        mutate --package sealroom-audit "${by_verifier[@]}" -- -- replay wrong_decisions restores rotation
        ;;
    *) echo "expected one of ${parts[*]}, found $part" >&2 && exit 2 ;;
    esac
    if unexcused | sed 's/^/not known to be harmless: /' | grep .; then status=1; fi
done
exit "$status"
