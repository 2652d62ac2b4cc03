#!/bin/sh
# Packs what `make build` left in the folder $1 as $1/packages/sealroom_VERSION_amd64.deb.
set -eu
umask 022
built=$(realpath "$1")
cd "$(dirname "$0")/.."

root=$(mktemp -d "$built/deb.XXXXXX")
trap 'rm -rf "$root"' EXIT
trap 'exit 130' INT TERM
chmod 755 "$root"

scripts/install.sh "$built" "$root/usr"
# Debian's zsh looks here.
mv "$root/usr/share/zsh/site-functions" "$root/usr/share/zsh/vendor-completions"
gzip -9n "$root"/usr/share/man/man1/*
install -D -m 644 -t "$root/usr/lib/systemd/system" packaging/*.service
install -D -m 644 packaging/sysusers.conf "$root/usr/lib/sysusers.d/sealroom.conf"
install -D -m 644 packaging/tmpfiles.conf "$root/usr/lib/tmpfiles.d/sealroom.conf"
install -m 644 packaging/copyright "$root/usr/share/doc/sealroom"
install -D -t "$root/DEBIAN" packaging/postinst packaging/prerm
(cd "$root" && find usr -type f -print0 | sort -z | xargs -0 md5sum >DEBIAN/md5sums)

version=$("$built/sealroom" --version | cut -d ' ' -f 2)
sed -e "s/@VERSION@/$version/" -e "s/@SIZE@/$(du -sk "$root/usr" | cut -f 1)/" \
    -e "s/@LIBC@/$(getconf GNU_LIBC_VERSION | cut -d ' ' -f 2)/" packaging/control >"$root/DEBIAN/control"
mkdir -p "$built/packages"
rm -f "$built"/packages/*.deb
dpkg-deb --root-owner-group -Zzstd --build "$root" "$built/packages"
