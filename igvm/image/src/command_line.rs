//! The measured command line.

use sealroom_boot_layout::linux::TSC_FIELD_SIZE;

use crate::{ImageError, Platform};

const PLATFORM_KEY: &str = "sealroom.platform";
/// Says which guest programs an image holds. Images without it let their workload hand data to the host.
const REVISION: &str = "sealroom.revision=3";
/// Replaces the parameters that silence the kernel. With `sealroom.verbose`, the attester (the guest's first
/// process) never attests to the verifier.
const VERBOSE: &str = "earlyprintk=serial ignore_loglevel sealroom.verbose";
const SILENT: [&str; 2] = ["quiet", "loglevel=0"];
/// x86's `COMMAND_LINE_SIZE` less the NUL. The kernel would drop the rest in silence.
const MAX_BYTES: usize = 2047;

/// The parameters of every image. `docs/boot.md` gives the reason for each parameter.
const FIXED_PARAMETERS: &[&str] = &[
    "console=ttyS0 8250.nr_uarts=1 quiet",
    "oops=panic panic=-1 reboot=t",
    "tsc=reliable",
    "nopv pci=off mce=off efi=noruntime",
    "random.trust_cpu=on random.trust_bootloader=off",
    "cryptomgr.notests rcupdate.rcu_expedited=1",
    "init_on_alloc=1 swiotlb=8192,force",
    REVISION,
];

/// Joins room for the TSC parameter that the boot stub (the image's firmware) writes, the fixed parameters, and the
/// builder's.
pub(crate) fn compose(platform: Platform, builder: &str) -> Result<String, ImageError> {
    let refuse = |reason: String| Err(ImageError::part("command line", reason));
    let is_stray = |c: &char| !c.is_ascii_graphic() && !c.is_ascii_whitespace();
    if let Some(stray) = builder.chars().find(is_stray) {
        return refuse(format!("expected printable ASCII, found {stray:?}"));
    }
    if builder.contains(PLATFORM_KEY) {
        return refuse(format!("{PLATFORM_KEY} is set for each variant"));
    }

    let platform_word = format!("{PLATFORM_KEY}={platform}");
    let mut words = FIXED_PARAMETERS.to_vec();
    if platform == Platform::Snp {
        // An oops prints registers, which may hold a secret, and the host reads the console.
        words.push("loglevel=0");
    } else {
        // Without this the attester's C library copies with SSSE3's shifts, which are slow to emulate.
        words.push("GLIBC_TUNABLES=glibc.cpu.hwcaps=Fast_Unaligned_Copy");
    }
    words.push(&platform_word);
    words.extend(builder.split_ascii_whitespace());
    lay_out(&words.join(" "))
}

pub(crate) fn lay_out(words: &str) -> Result<String, ImageError> {
    let line = " ".repeat(TSC_FIELD_SIZE) + words;
    if line.len() > MAX_BYTES {
        let reason = format!("expected at most {MAX_BYTES} bytes in all, found {}", line.len());
        return Err(ImageError::part("command line", reason));
    }
    Ok(line)
}

pub(crate) fn is_current(line: &str) -> bool {
    line.split(' ').any(|word| word == REVISION)
}

pub(crate) fn verbose(line: &str) -> String {
    let kept = line.split(' ').filter(|word| !SILENT.contains(word));
    std::iter::once(VERBOSE).chain(kept).collect::<Vec<_>>().join(" ")
}

/// The line for the `snp-ovmf` backend, which is for first boots on new hardware: PCI is on and the kernel prints.
pub(crate) fn for_bring_up(line: &str) -> String {
    let platform = format!("{PLATFORM_KEY}=snp-ovmf");
    let words = line.split(' ').filter(|word| !SILENT.contains(word) && *word != "pci=off");
    words
        .map(|word| if word.starts_with(PLATFORM_KEY) { &platform } else { word })
        .collect::<Vec<_>>()
        .join(" ")
}
