#!/bin/sh
# Compiles the guest's kernel. `sealroom image kernel` runs this in an empty folder, with only these variables:
# RECIPE is this folder, and TOOLS holds the pinned packages, less the C library's shared objects.
set -eu

export PATH="$TOOLS/usr/bin:$TOOLS/bin"
export LD_LIBRARY_PATH="$TOOLS/usr/lib/x86_64-linux-gnu:$TOOLS/lib/x86_64-linux-gnu"
export BISON_PKGDATADIR="$TOOLS/usr/share/bison" M4="$TOOLS/usr/bin/m4"
export KBUILD_BUILD_TIMESTAMP='1970-01-01 UTC' KBUILD_BUILD_USER=sealroom KBUILD_BUILD_HOST=sealroom KBUILD_BUILD_VERSION=1
ln -sf mawk "$TOOLS/usr/bin/awk"

# The two folders are a third of the source, and hold no Kconfig file.
tar --extract --no-same-owner --strip-components=1 --use-compress-program='xz --threads=0' \
    --exclude='*/drivers/gpu/drm/amd/include' --exclude='*/boot/dts' --file "$TOOLS"/usr/src/linux-source-*.tar.xz
for patch in "$RECIPE"/*.patch; do
    patch --quiet --strip=1 --batch <"$patch"
done

# Warnings, and the records that say where in a macro they arose, take a fifth of the compiler's time.
export KCFLAGS='-pipe -w -Wno-all -Wno-extra -ftrack-macro-expansion=0 --param=ggc-min-heapsize=1048576'
build() {
    make --silent --jobs="$(nproc)" CC=gcc-12 HOSTCC="gcc-12 --sysroot=$TOOLS -static" LIBELF_LIBS='-lelf -lz' "$@"
}
build tinyconfig >/dev/null
cat "$RECIPE/config" >>.config
build olddefconfig 2>/dev/null

# Kconfig drops an option in silence if its dependencies are not met, or its name has changed.
dropped=$(grep '^CONFIG_' "$RECIPE/config" | while IFS== read -r name value; do
    found=$(sed -n "s/^$name=//p" .config)
    [ "${found:-n}" = "$value" ] || echo "expected $name=$value, found ${found:-n}"
done)
[ -z "$dropped" ] || { echo "$dropped" >&2 && exit 1; }

build bzImage
