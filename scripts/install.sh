#!/bin/sh
# Installs what `make build` left in the folder $1 under the prefix $2. Nothing there refers to the checkout.
set -eu
umask 022
built=$(realpath "$1")
prefix=$(realpath --canonicalize-missing "$2")
cd "$(dirname "$0")/.."

own=$prefix/lib/sealroom
share=$prefix/share
programs="sealroom sealroom-hostd sealroom-simulator sealroom-verifier sealroom-vmm"
for replaced in "$own" "$share/sealroom" "$share/doc/sealroom"; do
    case $(pwd -P)/ in "$replaced"/*) echo "This would replace the checkout; choose another PREFIX." >&2 && exit 1 ;; esac
done
rm -rf "$own" "$share/sealroom" "$share/doc/sealroom" "$share"/man/man1/sealroom.1* "$share"/man/man1/sealroom-*.1*
mkdir -p "$prefix/bin" "$own/images" "$share/sealroom/igvm" "$share/doc/sealroom" \
    "$share/bash-completion/completions" "$share/zsh/site-functions" "$share/fish/vendor_completions.d"

for program in $programs; do
    install --strip "$built/$program" "$own"
    ln -sf "../lib/sealroom/$program" "$prefix/bin"
done
cp -r "$built/guest" "$own"
cp -r "$built/images/default" "$own/images"
cp -r examples "$share/sealroom"
cp -r igvm/images igvm/kernel "$share/sealroom/igvm"
cp -r README.md CHANGELOG.md SECURITY.md LICENSE docs "$share/doc/sealroom"
chmod -R u+w,go=rX "$own" "$share/sealroom" "$share/doc/sealroom"

"$own/sealroom" completions bash >"$share/bash-completion/completions/sealroom"
"$own/sealroom" completions zsh >"$share/zsh/site-functions/_sealroom"
"$own/sealroom" completions fish >"$share/fish/vendor_completions.d/sealroom.fish"
"$own/sealroom" manual --out "$share/man/man1"
