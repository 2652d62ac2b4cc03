#!/bin/sh
# Holds the licence and the source of every crate that we ship to deny.toml.
set -eu
cd "$(dirname "$0")/.."

folder=$PWD/target/peers/deny
if [ ! -x "$folder/bin/cargo-deny" ] && ! command -v micromamba >/dev/null; then
    echo "Skipped the check of licences and sources: cargo-deny is installed with micromamba, which is missing." >&2
    [ -z "${CI:-}" ]
    exit
fi
[ -x "$folder/bin/cargo-deny" ] ||
    micromamba create --quiet --yes --prefix "$folder" --override-channels --channel conda-forge cargo-deny=0.19.0
for workspace in . igvm/stub; do
    "$folder/bin/cargo-deny" --locked --manifest-path $workspace/Cargo.toml check --config deny.toml \
        --allow license-not-encountered --allow license-exception-not-encountered licenses sources
done
