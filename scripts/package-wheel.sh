#!/bin/sh
# Builds the Python SDK in Cargo's profile $1, into $2/packages. It also goes into the environment $2/python.
# The further arguments name the crates that are built with it.
set -eu
built=$(realpath --canonicalize-missing "$2")
profile=$1
shift 2
cd "$(dirname "$0")/.."

tools=target/maturin-1.17.0
if [ ! -x $tools/bin/maturin ]; then
    python3 -m venv --clear $tools || { echo "Install Python with: sudo apt-get install python3-venv" >&2 && exit 1; }
    $tools/bin/pip install --quiet --disable-pip-version-check maturin==1.17.0
fi
rm -f "$built"/packages/*.whl
CARGO=$PWD/scripts/cargo-for-maturin.sh BUILD="--profile $profile $*" \
    $tools/bin/maturin build --manifest-path sdk/python/Cargo.toml --profile "$profile" --out "$built/packages"

[ -x "$built/python/bin/pip" ] || python3 -m venv --clear "$built/python"
"$built/python/bin/pip" install --quiet --disable-pip-version-check --no-index --force-reinstall "$built"/packages/*.whl
