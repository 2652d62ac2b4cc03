//! The `snp-ovmf` backend's QEMU command line, under emulation and without the options that need the hardware.

use std::fs::{self, File};
use std::os::unix::net::UnixStream;
use std::process::Command;

use sealroom_image::Image;
use sealroom_qemu::{BringUp, Shape};
use sealroom_tests::{LONG_TIMEOUT, Run, built, eventually_within, third_party};

/// Drops the SEV-SNP object and KVM, and passes all else on. Without KVM, a busy machine
/// can fail Linux's check of the timer.
const WITHOUT_SNP: &str = r#"#!/bin/bash
words=()
while (($#)); do
    case $1/$2 in
    -object/sev-snp-guest,*) echo "$2" >guest-object && shift ;;
    -accel/kvm) words+=(-accel tcg) && shift ;;
    -append/*) words+=(-append "$2 no_timer_check") && shift ;;
    *) words+=("${1/confidential-guest-support=sev,/}") ;;
    esac
    shift
done
exec qemu-system-x86_64 "${words[@]}"
"#;

#[test]
fn the_image_boots_through_ovmf_as_far_as_the_missing_security_processor() {
    let folder = tempfile::tempdir().unwrap();
    let image = Image::open(&built("images/default")).unwrap();
    let qemu = folder.path().join("qemu");
    let console = folder.path().join("console");
    Run::start(Command::new("install").arg("/dev/stdin").arg(&qemu), WITHOUT_SNP.as_bytes())
        .finish()
        .ok();
    let ovmf = third_party::debian("usr/share/ovmf/OVMF.fd");
    let shape = Shape { vcpus: 1, memory_mib: 512, disk_mib: 0 };
    let vm = BringUp { qemu: &qemu, ovmf: &ovmf, image: &image, shape, host_data: &[0xff; 32] };
    let (_host, channel) = UnixStream::pair().unwrap();
    let mut vm = vm
        .command(folder.path(), channel.into(), File::create(&console).unwrap().into())
        .unwrap()
        .spawn()
        .unwrap();
    // The firmware and a verbose kernel boot slowly under emulation.
    eventually_within(LONG_TIMEOUT, "the guest ends", || vm.try_wait().unwrap());

    let console = String::from_utf8_lossy(&fs::read(console).unwrap()).into_owned();
    for words in ["sealroom.platform=snp-ovmf", "[vda]", "is this an SEV-SNP guest?"] {
        assert!(console.contains(words), "{words:?} in:\n{console}");
    }
    let object = fs::read_to_string(folder.path().join("guest-object")).unwrap();
    assert!(
        object.ends_with(&format!(
            "policy=0x30000,kernel-hashes=on,host-data={}8=\n",
            "/".repeat(42)
        )),
        "{object}"
    );
}
