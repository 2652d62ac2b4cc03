//! Each fault that is injected into the software model of SEV-SNP or the image ends the launch, and the error says
//! where.
//!
//! A boot runs the boot stub (the image's firmware), then Linux, then the attester (the guest's first process).
//! `Quirks` are the faults of the modelled host.

use std::fs;

use memchr::memmem;
use sealroom_boot_layout::memory::{C_BIT, CC_BLOB, CPUID, LAUNCH, MIB, PDPT, SECRETS, STUB};
use sealroom_fake_amd::Product;
use sealroom_image::{Image, Launch, LaunchRam, Platform};
use sealroom_snp_model::Quirks;
use sealroom_snp_model::tap::Source;
use sealroom_tests::snp::SnpStack;

use crate::default_image;

const IN_THE_STUB: &str = "the guest stopped in the boot stub";
const IN_LINUX: &str = "the guest stopped while Linux was starting";
const IN_THE_ATTESTER: &str = "the guest stopped while the attester was setting it up";

/// Launches a guest whose pages `edit` has changed. The client's error must contain each of `in_error`,
/// and hostd's log must contain `in_log`.
fn assert_launch_fails(
    quirks: Quirks,
    edit: impl Fn(&mut LaunchRam),
    in_error: &[&str],
    in_log: &str,
) -> Option<SnpStack> {
    let stack = SnpStack::up(Product::Genoa)?;
    stack.set_quirks(&quirks);
    let faulty =
        Image::open(&default_image()).unwrap().derive(&stack.folder().join("faulty"), |launch| {
            let mut ram = *launch.ram();
            if launch.platform() == Platform::Snp {
                edit(&mut ram);
            }
            Ok(Launch::new(&ram, launch.reset_page(), launch.vcpus()).unwrap())
        });
    stack.create_workload("work", faulty.unwrap().folder(), &[]);
    let message = stack.create("work").fails("the VM ended with exit status: 1");
    let log = fs::read_to_string(stack.path("state/hostd/hostd.log")).unwrap();
    assert!(in_error.iter().all(|words| message.contains(words)), "{message}");
    assert!(log.contains(in_log), "{log}");
    Some(stack)
}

fn in_the_image(edit: impl Fn(&mut LaunchRam), in_error: &[&str], in_log: &str) {
    assert_launch_fails(Quirks::default(), edit, in_error, in_log);
}

fn in_the_host(quirks: Quirks, in_error: &[&str], in_log: &str) -> Option<SnpStack> {
    assert_launch_fails(quirks, |_| {}, in_error, in_log)
}

/// Changes the eight bytes at `address`.
fn change(ram: &mut LaunchRam, address: u64, change: impl Fn(u64) -> u64) {
    let word = ram[usize::try_from(address - LAUNCH.start).unwrap()..].first_chunk_mut().unwrap();
    *word = change(u64::from_le_bytes(*word)).to_le_bytes();
}

fn replace(ram: &mut LaunchRam, old: &[u8], new: &[u8]) {
    let offsets: Vec<_> = memmem::find_iter(&ram[..], old).collect();
    assert!(!offsets.is_empty());
    offsets.into_iter().for_each(|at| ram[at..][..old.len()].copy_from_slice(new));
}

#[test]
fn a_missing_c_bit() {
    let edit = |ram: &mut _| change(ram, PDPT, |entry| entry & !C_BIT);
    in_the_image(edit, &[IN_THE_STUB], "without the C-bit, against the RMP");
}

#[test]
fn a_wrong_c_bit() {
    let edit = |ram: &mut _| change(ram, PDPT, |entry| entry & !C_BIT | 1 << 47);
    in_the_image(edit, &[IN_THE_STUB], &format!("vCPU 0 shut down at {:#x}", STUB.start >> 12));
}

#[test]
fn a_page_that_is_used_before_its_validation() {
    const PVALIDATE: &[u8] = b"\xf2\x0f\x01\xff";
    const FEIGNED_SUCCESS: &[u8] = b"\x31\xc0\x90\x90";
    let edit = |ram: &mut _| replace(ram, PVALIDATE, FEIGNED_SUCCESS);
    in_the_image(edit, &[IN_THE_STUB], "the guest used 0x0, which is not validated");
}

#[test]
fn a_page_that_is_validated_twice() {
    let quirks = Quirks { validated_early: Some(16 * MIB), ..Quirks::default() };
    in_the_host(quirks, &[IN_THE_STUB, "15:7: a page of RAM was already validated"], "");
}

#[test]
fn a_page_that_linux_would_validate_twice() {
    // Linux takes its first pages from the top of RAM.
    let quirks = Quirks { validated_early: Some(511 * MIB), ..Quirks::default() };
    in_the_host(quirks, &[IN_LINUX, "1:2: "], "");
}

#[test]
fn a_page_state_change_that_the_host_ignores() {
    let quirks = Quirks { no_page_state_changes: true, ..Quirks::default() };
    in_the_host(quirks, &[IN_THE_STUB, "1:1: "], "");
}

#[test]
fn a_bad_cc_blob() {
    in_the_image(
        |ram| change(ram, CC_BLOB, |magic| magic ^ 1),
        &[IN_THE_STUB, "asked to be ended"],
        "",
    );
}

#[test]
fn an_empty_cpuid_page() {
    let quirks = Quirks { empty_cpuid: true, ..Quirks::default() };
    in_the_host(quirks, &[IN_THE_STUB, "1:4: Linux finds the CPUID table"], "");
}

#[test]
fn a_cpuid_page_without_fsgsbase() {
    let quirks = Quirks { no_fsgsbase: true, ..Quirks::default() };
    in_the_host(quirks, &[IN_LINUX, "the host hides FSGSBASE"], "");
}

#[test]
fn a_cc_blob_that_names_the_wrong_secrets_page() {
    let edit = |ram: &mut _| change(ram, CC_BLOB + 8, |address| address - SECRETS + CPUID);
    let in_error = [IN_THE_ATTESTER, "no report from the security processor"];
    in_the_image(edit, &in_error, "the firmware cannot open a guest message");
}

#[test]
fn a_page_that_the_host_swaps() {
    let quirks = Quirks { swapped_page: Some(SECRETS), ..Quirks::default() };
    in_the_host(quirks, &[IN_THE_ATTESTER, "0:0: a general request"], "which is not validated");
}

#[test]
#[ignore = "the guest waits 30 s for its disk, so `make test-snp` and `make soak` run it"]
fn a_device_without_access_platform() {
    let quirks = Quirks { no_access_platform: true, ..Quirks::default() };
    let complaint = "the host attached no root disk";
    let Some(stack) = in_the_host(quirks, &[IN_LINUX, complaint], "") else { return };
    assert!(memmem::find(&stack.tapped()[&Source::Console], complaint.as_bytes()).is_some());
}

#[test]
fn a_kernel_panic() {
    in_the_image(|ram| replace(ram, b"cryptomgr.notests", b"rdinit=/no/such/x"), &[IN_LINUX], "");
}

#[test]
fn doctor_shows_what_a_silent_guest_would_have_said() {
    let Some(stack) = SnpStack::up(Product::Genoa) else { return };
    stack.tamper("rm image/root.img; truncate --size 1G image/root.img");
    let [qemu, simulator, out] = ["qemu", "simulator", "report.json"].map(|name| stack.path(name));
    let outcome = stack.run(&[
        "doctor",
        "--launch",
        "--qemu",
        &qemu,
        "--simulator",
        &simulator,
        "--out",
        &out,
    ]);
    let text = String::from_utf8(outcome.stdout).unwrap();
    assert!(outcome.code == Some(1) && text.contains("a verbose variant was booted"), "{text}");

    let report: serde_json::Value = fs::read_to_string(out).unwrap().parse().unwrap();
    let cause = "Kernel panic - not syncing: dm-verity device corrupted";
    assert!(
        text.contains(cause) && report["verbose_console"].to_string().contains(cause),
        "{text}"
    );
    let error = report["error"].as_str().unwrap();
    assert!(error.contains(IN_THE_ATTESTER) && !error.contains(cause), "{error}");
}

#[test]
fn the_verbose_variant_never_enrols_even_if_a_policy_pins_it() {
    let Some(stack) = SnpStack::up(Product::Genoa) else { return };
    let image = Image::open(&default_image()).unwrap();
    let verbose = image.derive(&stack.folder().join("verbose"), Launch::verbose).unwrap();
    assert_ne!(
        verbose.measure(Platform::Snp, 1).unwrap(),
        image.measure(Platform::Snp, 1).unwrap()
    );
    stack.create_workload("work", verbose.folder(), &[]);
    stack.create("work").fails("the verbose variant has booted, and never enrols");
    assert!(
        memmem::find(&stack.tapped()[&Source::Console], b"SEV: SNP running at VMPL0").is_some()
    );
}
