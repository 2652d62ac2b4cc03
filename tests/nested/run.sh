#!/bin/bash
# run.sh v1|v2 SCRIPT [PROGRAM...]
# Runs SCRIPT as root on an emulated machine that has real KVM, cgroups of that version, the built
# programs and the default image. The console goes to standard output.
set -euo pipefail
cd "$(dirname "$0")/../.."
cgroups=$1 script=$2
shift 2

scripts/unpack-debian-peers.sh
debian=$PWD/target/peers/debian
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$work/root
mkdir -p "$root"/{bin,dev,modules,opt/images,proc,sys,tmp}

cp "$debian/bin/busybox" "$root/bin"
for module in irqbypass kvm ccp kvm-amd; do
    find "$debian/lib/modules" -name $module.ko -exec cp {} "$root/modules" \;
done
programs=${SEALROOM_PROGRAMS:-target/release}
cp "$programs"/sealroom{,-hostd,-simulator,-verifier,-vmm} "$@" "$root/opt"
ldd "$root"/opt/sealroom* "$@" | grep -o '\s/[^ ]*' | sort -u | xargs cp --parents -L -t "$root"
cp -rL "$programs"/images/default "$root/opt/images"
cp "$script" "$root/script"
cp tests/nested/init "$root"
(cd "$root" && find . | bin/busybox cpio -o -H newc >"$work/initrd" 2>/dev/null)
rm -r "$root"

# QEMU 10.0's VMRUN updates the CPU's pending interrupts without a lock, and can erase the timer's.
# A one-shot timer is then never armed again, and the machine freezes. A periodic one fires anew.
periodic_tick="nohz=off highres=off"
# tr is unbuffered, so that a run that hangs shows how far it came.
setpriv --pdeathsig KILL qemu-system-x86_64 -nodefaults -no-user-config -no-reboot -display none -serial stdio \
    -M q35 -accel tcg -cpu EPYC,+svm,+npt -smp 1 -m 4G -kernel "$debian"/boot/vmlinuz-* -initrd "$work/initrd" \
    -append "console=ttyS0 loglevel=1 panic=-1 mitigations=off tsc=reliable no_timer_check $periodic_tick CGROUPS=$cgroups" \
    </dev/null | stdbuf -o0 tr -d '\r'
