#!/bin/sh
# Installs the clients and libraries that tests hold Sealroom against.
set -eu
cd "$(dirname "$0")/.."

folder=target/peers/interop
anp=anp==1.0.7
mkdir -p "$folder"
# Without micromamba, the tests that need these say that they skipped.
[ -x target/peers/conda/bin/weed ] || ! command -v micromamba >/dev/null ||
    micromamba create --quiet --yes --prefix "$PWD/target/peers/conda" --override-channels --channel conda-forge \
        grpcurl seaweedfs=4.18
# Node looks for packages beside the script.
cp tests/interop/check.mjs tests/interop/package.json tests/interop/package-lock.json "$folder"
stamp="$folder/installed-$( (echo "$anp" && cat "$folder/package-lock.json") | sha256sum | cut -c-16)"
[ ! -e "$stamp" ] || exit 0

(cd "$folder" && npm ci --silent --ignore-scripts --no-audit --no-fund)
python3 -m venv --clear "$folder/python"
"$folder/python/bin/pip" install --quiet --disable-pip-version-check "$anp"
touch "$stamp"
