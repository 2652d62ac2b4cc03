#!/bin/bash
# A hospital's agent asks a laboratory's agent for a result. Run `make build` first.
set -euo pipefail

cd "$(dirname "$0")"
PATH=${SEALROOM_PROGRAMS:-$PWD/../../target/release}:$PATH
work=$(mktemp -d)

clean_up() {
    trap '' INT TERM
    for owner in hospital lab; do
        [ ! -d "$work/$owner" ] || quietly sealroom dev down --state "$work/$owner"
    done
    rm -rf "$work"
}
trap clean_up EXIT
trap 'exit 130' INT TERM

quietly() { "$@" >"$work/output" 2>&1 </dev/null || { cat "$work/output" >&2 && return 1; }; }
hospital() { sealroom --config "$work/hospital/client.toml" "$@" </dev/null; }
lab() { sealroom --config "$work/lab/client.toml" "$@" </dev/null; }
build() { quietly sealroom image build "$work/source/image.toml" --repin-vanished --out "$work/$1"; }
ask() { hospital sandbox exec "$doctor" -- python3 /opt/hospital.py "http://$1.sandbox.internal:8000" sample-17; }

echo "The VMs are real. Their evidence is simulated, and gives no confidentiality."
echo "1. Each owner starts a verifier and a host, and the two federate."
cp -r . "$work/source"
build image
for owner in hospital lab; do
    quietly sealroom dev up --state "$work/$owner" --trust-domain $owner.test
done
quietly sealroom dev link --state "$work/hospital" --with "$work/lab"

echo "2. Each lists the other. The hospital also pins the image that it has audited."
digest=$(sealroom image measure "$work/image" 2>/dev/null)
quietly hospital workload create doctor --image "$work/image" --allow-peer "lab.test/results=$digest"
quietly lab workload create results --image "$work/image" --allow-peer hospital.test/doctor --peer-port 8000 --peer-port 8001
results=$(lab sandbox create --workload results 2>/dev/null)
lab sandbox exec "$results" -- sh -c 'python3 /opt/laboratory.py >/tmp/log 2>&1 &'
doctor=$(hospital sandbox create --workload doctor 2>/dev/null)
for _ in $(seq 300); do
    ! lab agent card "$results:8000" >/dev/null 2>&1 || break
    sleep 1
done

echo "3. The laboratory's owner tries its agent from outside."
lab agent call "$results:8000" sample-17

echo "4. The hospital's agent asks, after the two sandboxes have attested each other."
ask "$results"

echo "5. The laboratory changes its code. Its own verifier accepts that, and the hospital does not."
quietly lab sandbox kill "$results"
sed -i s/negative/positive/ "$work/source/laboratory.py"
build changed
quietly lab workload update results --image "$work/changed"
changed=$(lab sandbox create --workload results 2>/dev/null)
if ask "$changed" 2>&1; then
    echo "The changed laboratory was not refused." >&2
    exit 1
fi
