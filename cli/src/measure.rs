//! `sealroom measure`: the launch digest of someone else's guest, with sev-snp-measure's flags.

use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::thread;

use anyhow::{Context, anyhow, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use clap::ValueEnum;
use sealroom_ovmf::{
    CPU_TYPES, CpuSignature, Firmware, KernelHashes, Launch, Machine, OvmfError, Vmm, rom_digest,
};
use sealroom_util::file::{Cause, FileError};
use sealroom_util::{Measurement, Sha256Digest};
use serde_json::json;

use crate::input;
use crate::output::{Output, note, warn};

/// QEMU passes a file's size in 32 bits.
const MAX_FILE_BYTES: u64 = u32::MAX as u64;

#[derive(Debug, clap::Args)]
#[command(after_help = "Exit status: 0 done, 1 not the digest of --expect, 2 bad usage or input.")]
pub(crate) struct MeasureArgs {
    /// The firmware
    #[arg(long, value_name = "FILE")]
    ovmf: PathBuf,
    /// The kernel. The firmware must have a kernel hash table
    #[arg(long, value_name = "FILE")]
    kernel: Option<PathBuf>,
    /// The initrd
    #[arg(long, value_name = "FILE", requires = "kernel")]
    initrd: Option<PathBuf>,
    /// The kernel's command line
    #[arg(long, value_name = "TEXT", requires = "kernel", allow_hyphen_values = true)]
    append: Option<OsString>,
    /// The number of vCPUs
    #[arg(long, value_name = "N")]
    vcpus: Option<u32>,
    #[command(flatten)]
    cpu: Cpu,
    /// The VMM that launches the guest
    #[arg(long, value_name = "VMM", default_value = "QEMU", ignore_case = true)]
    vmm_type: VmmType,
    /// SEV_FEATURES of each vCPU
    #[arg(long, value_name = "BITS", default_value = "0x1", value_parser = number::<u64>)]
    guest_features: u64,
    /// What to compute
    #[arg(long, default_value = "snp", ignore_case = true)]
    mode: Mode,
    /// The result of --mode snp:ovmf-hash, in place of hashing the firmware
    #[arg(long, value_name = "HEX")]
    snp_ovmf_hash: Option<Measurement>,
    /// How to print the digest
    #[arg(long, value_name = "FORMAT", default_value = "hex", ignore_case = true)]
    output_format: Format,
    /// A reported digest. If it differs, look for the one input that explains it
    #[arg(long, value_name = "HEX")]
    expect: Option<Measurement>,
}

#[derive(Debug, clap::Args)]
struct Cpu {
    /// QEMU's -cpu, such as EPYC-v4, EPYC-Milan, EPYC-Genoa or EPYC-Turin
    #[arg(long, value_name = "NAME", value_parser = cpu_type, group = "cpu")]
    vcpu_type: Option<CpuSignature>,
    /// The CPU's signature, instead of --vcpu-type
    #[arg(long, value_name = "EAX", value_parser = number::<u32>, group = "cpu")]
    vcpu_sig: Option<u32>,
    /// The CPU's family, with --vcpu-model and --vcpu-stepping, instead of --vcpu-type
    #[arg(long, value_name = "N", group = "cpu", requires_all = ["vcpu_model", "vcpu_stepping"])]
    vcpu_family: Option<u8>,
    /// The CPU's model
    #[arg(long, value_name = "N", conflicts_with_all = ["vcpu_type", "vcpu_sig"])]
    vcpu_model: Option<u8>,
    /// The CPU's stepping
    #[arg(long, value_name = "N", conflicts_with_all = ["vcpu_type", "vcpu_sig"])]
    #[arg(value_parser = clap::value_parser!(u8).range(..16))]
    vcpu_stepping: Option<u8>,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
enum VmmType {
    #[value(name = "QEMU")]
    Qemu,
    Ec2,
    Gce,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
enum Mode {
    /// The launch digest
    Snp,
    /// The digest after the firmware's own pages
    #[value(name = "snp:ovmf-hash")]
    OvmfHash,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
enum Format {
    Hex,
    Base64,
}

pub(crate) fn run(args: &MeasureArgs, output: Output) -> anyhow::Result<ExitCode> {
    let (measurement, launched) = match args.mode {
        Mode::OvmfHash => (args.with_firmware(rom_digest)?, None),
        Mode::Snp => {
            let machine = args.machine()?;
            let launch = args.launch()?;
            (launch.measurement(machine)?, Some((machine, launch)))
        }
    };
    let text = match args.output_format {
        Format::Hex => measurement.to_string(),
        Format::Base64 => BASE64_STANDARD.encode(measurement.as_bytes()),
    };
    let mut report = json!({ "measurement": text });
    let Some(expected) = args.expect.filter(|expected| *expected != measurement) else {
        return output.report(&report, text).map(|()| ExitCode::SUCCESS);
    };
    let likely = launched.and_then(|(given, launch)| {
        launch.explain(given, expected).map(|likely| differing_flags(given, likely))
    });
    report["would_match_with"] = json!(likely);
    output.report(&report, text)?;
    note(format_args!("error: expected the digest {expected}, found {measurement}"));
    note(likely.map_or_else(
        || {
            "No one change of feature bit, CPU type, VMM or vCPU count explains it. \
             Check the firmware, kernel, initrd and command line."
                .to_owned()
        },
        |flags| format!("The expected digest results with {flags}."),
    ));
    Ok(ExitCode::FAILURE)
}

impl MeasureArgs {
    fn machine(&self) -> anyhow::Result<Machine> {
        let vmm = match self.vmm_type {
            VmmType::Qemu => Vmm::Qemu(self.cpu.signature().context(
                "QEMU's digest depends on the CPU: pass --vcpu-type, --vcpu-sig or --vcpu-family",
            )?),
            VmmType::Ec2 => Vmm::Ec2,
            VmmType::Gce => Vmm::Gce,
        };
        let vcpus = self.vcpus.context("the digest depends on the vCPU count: pass --vcpus")?;
        Ok(Machine { vmm, vcpus, features: self.guest_features })
    }

    fn launch(&self) -> anyhow::Result<Launch> {
        let firmware = self.with_firmware(Firmware::read)?;
        // The initrd is usually the largest file.
        let (kernel, rom, initrd) = thread::scope(|scope| {
            let initrd = scope.spawn(|| self.initrd.as_deref().map(hash).transpose());
            let rom =
                self.with_firmware(|file| self.snp_ovmf_hash.map_or_else(|| rom_digest(file), Ok))?;
            let kernel = self.kernel.as_deref().map(hash).transpose()?;
            anyhow::Ok((kernel, rom, initrd.join().map_err(|_| anyhow!("a thread failed"))??))
        })?;
        if kernel.is_none() {
            warn("without --kernel, the digest covers nothing that the firmware boots");
        }
        let line = self.append.as_deref().unwrap_or_default().as_encoded_bytes();
        let hashes = kernel.map(|kernel| KernelHashes::new(kernel, initrd, line));
        Launch::new(firmware, rom, hashes).with_context(|| input::name(&self.ovmf))
    }

    fn with_firmware<T>(
        &self,
        read: impl FnOnce(File) -> Result<T, OvmfError>,
    ) -> anyhow::Result<T> {
        let open_and_read = || {
            ensure!(self.ovmf.metadata()?.is_file(), "expected a regular file");
            Ok(read(File::open(&self.ovmf)?)?)
        };
        open_and_read().with_context(|| input::name(&self.ovmf))
    }
}

impl Cpu {
    fn signature(&self) -> Option<CpuSignature> {
        let parts =
            || Some(CpuSignature::new(self.vcpu_family?, self.vcpu_model?, self.vcpu_stepping?));
        self.vcpu_type.or(self.vcpu_sig.map(CpuSignature)).or_else(parts)
    }
}

fn hash(path: &Path) -> anyhow::Result<Sha256Digest> {
    let bounded = || {
        let file = File::open(path)?;
        if file.metadata()?.len() > MAX_FILE_BYTES {
            return Err(Cause::TooLarge(MAX_FILE_BYTES));
        }
        // A pipe has no size, so limit the read too.
        let mut file = file.take(MAX_FILE_BYTES + 1);
        let digest = Sha256Digest::of_reader(&mut file)?;
        (file.limit() > 0).then_some(digest).ok_or(Cause::TooLarge(MAX_FILE_BYTES))
    };
    Ok(bounded().map_err(|cause| FileError::new(path, cause))?)
}

fn differing_flags(given: Machine, likely: Machine) -> String {
    match likely.vmm {
        _ if likely.features != given.features => {
            format!("--guest-features {:#x}", likely.features)
        }
        _ if likely.vcpus != given.vcpus => format!("--vcpus {}", likely.vcpus),
        Vmm::Qemu(signature) => {
            let names = CPU_TYPES.iter().find(|(_, known)| *known == signature);
            let name = names.and_then(|(names, _)| names.first()).unwrap_or(&"unknown");
            format!("--vmm-type QEMU --vcpu-type {name}")
        }
        cloud => format!("--vmm-type {cloud:?}").to_lowercase(),
    }
}

fn cpu_type(text: &str) -> anyhow::Result<CpuSignature> {
    let is_named = |names: &[&str]| names.iter().any(|name| name.eq_ignore_ascii_case(text.trim()));
    match CPU_TYPES.iter().find(|(names, _)| is_named(names)) {
        Some((_, signature)) => Ok(*signature),
        None => bail!(
            "expected one of {}; for any other, pass --vcpu-sig",
            CPU_TYPES.map(|(names, _)| names).concat().join(", ")
        ),
    }
}

fn number<T: TryFrom<u64>>(text: &str) -> anyhow::Result<T> {
    let text = text.trim().to_ascii_lowercase();
    let prefixed = [("0x", 16), ("0o", 8), ("0b", 2)]
        .into_iter()
        .find_map(|(prefix, radix)| Some((text.strip_prefix(prefix)?, radix)));
    let (digits, radix) = prefixed.unwrap_or((&text, 10));
    (u64::from_str_radix(digits, radix).ok().and_then(|value| value.try_into().ok())).with_context(
        || format!("expected a number of {} bits, in decimal or after 0x", 8 * size_of::<T>()),
    )
}
