# What comes before each page's commands: the unpacked package, and a checkout's layout around it.
set -euo pipefail
if [ ! -d package ]; then
    mkdir -p target/release
    cp -r "$SEALROOM_PROGRAMS/packages" target/release
    dpkg -x target/release/packages/*.deb package
    cp -r package/usr/share/sealroom/* .
    if [ -n "$UNPRIVILEGED" ]; then
        export HOME=$PWD PATH=/usr/bin:/bin
        unset SEALROOM_CACHE XDG_CACHE_HOME
        if [ "$(id -u)" = 0 ]; then
            chown -R 65534:65534 .
            exec setpriv --reuid 65534 --regid 65534 --clear-groups bash "$0"
        fi
    fi
fi
PATH=$PWD/package/usr/bin:$PATH

clean_up() {
    set +ex
    for server in $(jobs -p); do kill "$server" && wait "$server"; done
    [ ! -d host ] || sealroom hostd stop-vms --config host/hostd.toml
    [ ! -d stack ] || sealroom dev down --state stack
}
trap clean_up EXIT

# In place of a final &. Each server prints a line once it is ready.
serve() {
    local ready
    ready=$(mktemp -p .)
    "$@" >"$ready" &
    until [ -s "$ready" ]; do kill -0 $! && sleep 0.1 || return; done
}

stack() { eval "$(sealroom dev up --state stack)"; }

# As the README leaves it.
study() {
    stack
    sealroom workload create study
    printf 'a made-up key' | sealroom secret put study-key --workload study
}

with_wheel() { python() { "$SEALROOM_PROGRAMS/python/bin/python" "$@"; }; }

# The rest of the page is left out where the real evidence is absent.
real_report() {
    evidence=$CHECKOUT/../shared/evidence
    [ -d "$evidence" ] || [ -n "${CI:-}" ] || exit 0
    cp "$evidence"/reports/turin-v5-aci/{report.bin,vcek.der} .
}

set -x
