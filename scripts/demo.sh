#!/bin/bash
# The main job, end to end. `make demo` builds what it needs and runs it.
set -euo pipefail

cd "$(dirname "$0")/.."
PATH=${SEALROOM_PROGRAMS:-$PWD/target/release}:$PATH
work=$(mktemp -d)
export SEALROOM_CONFIG=$work/stack/client.toml

clean_up() {
    trap '' INT TERM
    [ ! -d "$work/stack" ] || quietly sealroom dev down --state "$work/stack"
    rm -rf "$work"
}
trap clean_up EXIT
trap 'exit 130' INT TERM

step() { printf '\n%s\n' "$*"; }
indent() { sed 's/^/   /'; }
quietly() { "$@" >"$work/output" 2>&1 </dev/null || { cat "$work/output" >&2 && return 1; }; }
# Digests are 96 digits long, and 24 tell them apart.
shorten() { sed -E 's/([0-9a-f]{24})[0-9a-f]{36,}(…)?/\1…/g'; }

echo "Sealroom demo. The VMs are real. Their evidence is simulated, and gives no confidentiality."
quietly sealroom dev up --state "$work/stack"

step "1. Pin an image, and store a key that only that image may have."
sealroom workload create study 2>&1 | indent
head -c 32 /dev/urandom | sealroom secret put study-key --workload study 2>&1 | indent

step "2. Boot a VM. It proves what it runs, and only then gets the key."
id=$(sealroom sandbox create --workload study 2>"$work/output") || { cat "$work/output" >&2 && exit 1; }
sealroom sandbox show "$id" >"$work/shown"
{
    echo "Sandbox $id passed $(grep -c '^  passed' "$work/shown") checks of simulated evidence, among them:"
    grep -E '^  passed +(chain|signature|measurement|host_data|report_data|debug) ' "$work/shown"
} | shorten | indent

step "3. Use the key on made-up patient records. The host relays only ciphertext."
sealroom sandbox cp examples/patients/records.csv "$id:/workspace"
sealroom sandbox cp examples/patients/pseudonymise.py "$id:/workspace"
sealroom sandbox exec "$id" -- python3 pseudonymise.py records.csv </dev/null 2>&1 | indent
quietly sealroom sandbox kill "$id"

step "4. Add one file to the image, boot that, and ask for the same key."
{ cat igvm/images/default.toml && printf '[files."/etc/motd"]\ntext = "changed"\n'; } >"$work/changed.toml"
cp igvm/images/default.lock "$work/changed.lock"
quietly sealroom image build "$work/changed.toml" --out "$work/changed"
if sealroom sandbox create --workload study --image "$work/changed" >"$work/refusal" 2>&1; then
    echo "The changed image was accepted. That is a bug." >&2
    exit 1
fi
shorten <"$work/refusal" | indent
grep -q '^  measurement' "$work/refusal"

step "The key reached the measured image, and no other."
