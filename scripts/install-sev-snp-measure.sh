#!/bin/sh
# Installs sev-snp-measure, which tests and a benchmark compare `sealroom measure` with.
set -eu
cd "$(dirname "$0")/.."

version=0.0.13
folder=target/peers/sev-snp-measure
mkdir -p target/peers
exec 9>"$folder.lock"
flock 9
[ ! -e "$folder/installed-$version" ] || exit 0

python3 -m venv --clear "$folder" || { echo "Install Python with: sudo apt-get install python3-venv" >&2 && exit 1; }
# Its one dependency serves only ID blocks.
"$folder/bin/pip" install --quiet --disable-pip-version-check --no-deps "sev-snp-measure==$version"
touch "$folder/installed-$version"
