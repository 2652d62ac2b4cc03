#!/bin/sh
# Prepares a fresh Debian machine, then runs `make` with the given targets (by default, `demo`).
# It installs only what is missing: Debian packages through sudo, and Rust through rustup.
set -eu
cd "$(dirname "$0")/.."
[ $# -gt 0 ] || set -- demo

rust_version=$(sed -n 's/^rust-version = "\(.*\)"$/\1/p' Cargo.toml)

say() { echo "$*" >&2; }
has() { command -v "$1" >/dev/null 2>&1; }

as_root() {
    if [ "$(id -u)" = 0 ]; then
        "$@"
    elif has sudo; then
        sudo "$@"
    else
        say "This step needs root, and sudo is not installed. Run it as root, then try again: $*"
        exit 1
    fi
}

has_recent_rust() {
    has cargo && installed=$(rustc --version 2>/dev/null) &&
        dpkg --compare-versions "$(echo "$installed" | cut -d ' ' -f 2)" ge "$rust_version"
}

if ! has apt-get; then
    say "This script needs Debian. See docs/install.md."
    exit 1
fi

# scripts/install-tools.sh installs the other packages.
missing=
for tool in make curl openssl; do has $tool || missing="$missing $tool"; done
[ -e /etc/ssl/certs/ca-certificates.crt ] || missing="$missing ca-certificates"
python3 -c 'import ensurepip' 2>/dev/null || missing="$missing python3-venv"
if [ -n "$missing" ]; then
    say "Installing$missing"
    # One unreachable source is no reason to stop: the install fails if that source was needed.
    as_root apt-get update || true
    # shellcheck disable=SC2086 # One word for each package.
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends $missing
fi

# An earlier run may have installed Rust where this shell does not look yet.
has_recent_rust || PATH=${CARGO_HOME:-$HOME/.cargo}/bin:$PATH
if ! has_recent_rust; then
    say "Installing Rust $rust_version with rustup"
    if has rustup; then
        # The user's default toolchain stays as it is.
        rustup toolchain install "$rust_version"
        export RUSTUP_TOOLCHAIN="$rust_version"
    else
        installer=$(curl --proto '=https' --tlsv1.2 --fail --silent --show-error https://sh.rustup.rs)
        printf '%s\n' "$installer" | sh -s -- -y --no-modify-path --default-toolchain "$rust_version"
    fi
fi

case " $* " in
*" test "* | *" soak "*) tools=--tests ;;
*" test-snp "*) tools=--snp-model ;;
*) tools= ;;
esac
# Without root, that script only checks, so sudo is asked for only when a package is missing.
# shellcheck disable=SC2086 # No argument, or one.
if [ "$(id -u)" = 0 ]; then
    scripts/install-tools.sh $tools
elif ! scripts/install-tools.sh $tools 2>/dev/null; then
    has sudo || scripts/install-tools.sh $tools
    sudo scripts/install-tools.sh $tools
fi

exec make "$@"
