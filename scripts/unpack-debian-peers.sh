#!/bin/sh
# Unpacks Debian's OVMF builds, mkfs.erofs, and a kernel and shell for nested KVM, into target/peers/debian.
# apt runs with a state of its own, so this needs no root and installs nothing.
set -eu
cd "$(dirname "$0")/.."

folder=$PWD/target/peers/debian
mkdir -p target/peers
exec 9>"$folder.lock"
flock 9
[ ! -e "$folder/bin/busybox" ] || exit 0
rm -rf "$folder"

state=$(mktemp -d "$folder.XXXXXX")
trap 'rm -rf "$state"' EXIT
trap 'exit 130' INT TERM
cd "$state"
mkdir -p lists/partial
for release in bookworm forky; do
    echo "deb [arch=amd64 signed-by=/usr/share/keyrings/debian-archive-keyring.gpg target=Packages]" \
        "http://deb.debian.org/debian $release main"
done >sources.list
# An empty status, and none of the machine's hooks.
touch status
apt-config dump Acquire >apt.conf
echo 'Dir::Etc::main "/dev/null"; Dir::Etc::parts "/dev/null";' >>apt.conf
export APT_CONFIG="$state/apt.conf"
set -- -qq -o Dir::Etc::sourcelist="$state/sources.list" -o Dir::Etc::sourceparts=- \
    -o Dir::State="$state" -o Dir::State::status="$state/status" -o Dir::Cache="$state" \
    -o APT::Sandbox::User="$(id -un)" -o Acquire::Retries=3
apt-get "$@" update --error-on=any
# Only forky has an OVMF with a kernel hash table.
kernel=$(apt-cache "$@" show linux-image-cloud-amd64/bookworm | sed -n 's/^Depends: \([^ ]*\).*/\1/p' | head -n 1)
apt-get "$@" download "$kernel" busybox-static/bookworm erofs-utils/bookworm ovmf/bookworm ovmf-amdsev/forky
for package in *.deb; do dpkg-deb --extract "$package" tree; done
mv tree "$folder"
