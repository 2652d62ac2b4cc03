#!/bin/sh
# Installs the Debian packages that building and running Sealroom need, if any is missing.
# With --tests, also those that only the tests need. With --snp-model, only the part of
# those that builds the CPU emulator.
set -eu

keyring=/usr/share/keyrings/debian-archive-keyring.gpg
missing=

say() { echo "$*" >&2; }
has() { command -v "$1" >/dev/null 2>&1; }
need() { missing="${missing:+$missing }$1"; }

# Debian 12's QEMU cannot stand beside a backported qemu-utils, so take QEMU from there too.
# The sources and their lists are temporary: the system's own stay as they are.
install_from_backports() {
    release=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
    state=$(mktemp -d)
    trap 'rm -rf "$state"' EXIT
    trap 'exit 130' INT TERM
    # apt downloads as its own user.
    chmod 755 "$state"
    mkdir -p "$state/lists/partial"
    cat >"$state/sources.list" <<EOF
deb [signed-by=$keyring] http://deb.debian.org/debian $release main
deb [signed-by=$keyring] http://deb.debian.org/debian $release-backports main
deb [signed-by=$keyring] http://deb.debian.org/debian-security $release-security main
EOF
    set -- -o Dir::Etc::sourcelist="$state/sources.list" -o Dir::Etc::sourceparts=- \
        -o Dir::State::lists="$state/lists" -o Dir::Cache::pkgcache= -o Dir::Cache::srcpkgcache=
    apt-get "$@" update >&2
    install_missing "$@" -t "$release-backports"
}

install_missing() {
    # shellcheck disable=SC2086 # One word for each package.
    DEBIAN_FRONTEND=noninteractive apt-get "$@" -o DPkg::Lock::Timeout=120 \
        install --yes --no-remove --no-install-recommends $missing >&2
}

# Under sudo, the PATH is not that of the user who builds.
if ! has cargo && [ -z "${SUDO_USER:-}" ]; then
    say "Sealroom needs Rust 1.95 or later, and cargo is not on the PATH."
    say "Install it from https://rustup.rs, then run make again."
    exit 1
fi

has cc || need gcc
[ -e /usr/include/stdio.h ] || need libc6-dev
has qemu-system-x86_64 || need qemu-system-x86
python3 -m pip --version >/dev/null 2>&1 || need python3-pip
has strip || need binutils
has dpkg-deb || need dpkg
[ -e "$keyring" ] || need debian-archive-keyring
if [ -n "${1:-}" ]; then
    for tool in cmake patch pkg-config; do has $tool || need $tool; done
fi
if [ "${1:-}" = --tests ]; then
    for tool in chromium curl git npm openssl umoci; do has $tool || need $tool; done
    for tool in buildah docker-registry skopeo; do has $tool || need $tool; done
    [ -x /usr/sbin/runc ] || has runc || has crun || need runc
    [ -x /sbin/setcap ] || need libcap2-bin
    [ -x /sbin/e2fsck ] || need e2fsprogs
    has systemd-analyze || need systemd
    has softhsm2-util || need softhsm2
    ls /usr/lib/postgresql/*/bin/initdb >/dev/null 2>&1 || need postgresql
    python3 -c 'import ensurepip' 2>/dev/null || need python3-venv
fi
[ -n "$missing" ] || exit 0

if ! has apt-get; then
    say "Sealroom builds on Debian. This machine has no apt-get, and lacks: $missing"
    exit 1
fi
if [ "$(id -u)" != 0 ]; then
    say "Some packages are missing ($missing). Install them with this line, then run make again:"
    # A plain install would remove the backported package, or fail.
    case "$missing $(dpkg-query -W -f '${Version}' qemu-utils 2>/dev/null)" in
    *qemu-system-x86*~bpo*) say "  sudo scripts/install-tools.sh" ;;
    *) say "  sudo apt-get update && sudo apt-get install --no-install-recommends $missing" ;;
    esac
    exit 1
fi

say "Installing $missing"
# One unreachable source need not stop us: the install says if it matters.
apt-get update >&2 || true
if ! install_missing; then
    say "Trying again with Debian's backports"
    install_from_backports
fi
