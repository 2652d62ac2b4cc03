#!/bin/sh
# Builds the CPU emulator of the SEV-SNP model: Unicorn, with our patch. It is under the GPL, so it
# stays in target/peers, and no package holds it.
set -eu
cd "$(dirname "$0")/.."

own=$PWD/hostd/snp-model/emulator
folder=$PWD/target/peers/snp-emulator
requirement='unicorn==2.1.4 --hash=sha256:00567a70e323f749b419cd86bee4f9115beab7ebba32194581c090cbb7c59cff'
digest() { cat "$@" | sha256sum | cut -c-16; }
core=$folder/core-$(digest "$0" "$own/unicorn.patch" "$own/snp.h")
stamp=$core/linked-$(digest "$own/cpu.c")
[ ! -e "$stamp" ] || exit 0

mkdir -p "$folder"
cd "$folder"
if [ ! -e "$core/built" ]; then
    rm -rf core-*
    mkdir -p "$core/source"
    echo "$requirement" >requirements.txt
    python3 -m pip download --quiet --disable-pip-version-check --no-deps --no-binary unicorn --requirement requirements.txt
    tar --extract --file unicorn-2.1.4.tar.gz --directory "$core/source" --no-same-owner --strip-components=2 unicorn-2.1.4/src
    patch --quiet --strip 0 --directory "$core/source" <"$own/unicorn.patch"
    cp "$own/snp.h" "$core/source/qemu/target/i386"
    {
        cmake -S "$core/source" -B "$core/build" -DCMAKE_BUILD_TYPE=None -DCMAKE_C_FLAGS='-O1 -fvisibility=hidden' \
            -DUNICORN_ARCH=x86 -DBUILD_SHARED_LIBS=OFF -DUNICORN_BUILD_TESTS=OFF &&
            cmake --build "$core/build" --parallel "$(nproc)"
    } >build.log 2>&1 || { tail -n 40 build.log >&2 && exit 1; }
    touch "$core/built"
fi

cd "$core"
set -- build build/x86_64-softmmu source/glib_compat source/include source/qemu source/qemu/include \
    source/qemu/tcg source/qemu/tcg/i386 source/qemu/target/i386
# shellcheck disable=SC2046 # Two words for each folder.
cc -O2 -Wall -Werror -std=gnu11 -fPIC -shared -fvisibility=hidden -Wl,-z,now,-z,defs -D_GNU_SOURCE -DNEED_CPU_H \
    $(printf -- '-isystem %s ' "$@") -include x86_64.h "$own/cpu.c" \
    -Wl,--start-group build/libunicorn.a build/libx86_64-softmmu.a build/libunicorn-common.a -Wl,--end-group \
    -lm -o ../libsnp_emulator.so
rm -f linked-*
touch "$stamp"
