#!/bin/sh
# Installs the other tools that the benchmarks run, into target/peers.
set -eu
cd "$(dirname "$0")/.."

[ -x /usr/bin/time ] || { echo "The benchmarks need GNU time: sudo apt-get install time" >&2 && exit 1; }
[ -x target/peers/bin/snpguest ] || cargo install snpguest --version 0.11.0 --locked --root target/peers
