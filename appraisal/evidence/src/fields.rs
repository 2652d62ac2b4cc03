//! A report that the `sev` crate wrote out field by field.
//!
//! The signed bytes are lost in this form, so they are rebuilt. The signature is checked on those
//! bytes and the claims are read from them: a mistake here can only cause a refusal.

use sealroom_appraisal::Report;
use serde::Deserialize;

use crate::{Cause, Layer};

#[derive(Deserialize)]
pub(crate) struct Fields {
    version: u32,
    guest_svn: u32,
    policy: u64,
    family_id: Vec<u8>,
    image_id: Vec<u8>,
    vmpl: u32,
    sig_algo: u32,
    current_tcb: Tcb,
    plat_info: u64,
    key_info: u32,
    report_data: Vec<u8>,
    measurement: Vec<u8>,
    host_data: Vec<u8>,
    id_key_digest: Vec<u8>,
    author_key_digest: Vec<u8>,
    report_id: Vec<u8>,
    report_id_ma: Vec<u8>,
    reported_tcb: Tcb,
    cpuid_fam_id: Option<u8>,
    cpuid_mod_id: Option<u8>,
    cpuid_step: Option<u8>,
    chip_id: Vec<u8>,
    committed_tcb: Tcb,
    current: Version,
    committed: Version,
    launch_tcb: Tcb,
    launch_mit_vector: Option<u64>,
    current_mit_vector: Option<u64>,
    signature: Signature,
}

#[derive(Deserialize)]
struct Tcb {
    fmc: Option<u8>,
    bootloader: u8,
    tee: u8,
    snp: u8,
    microcode: u8,
}

#[derive(Deserialize)]
struct Version {
    major: u8,
    minor: u8,
    build: u8,
}

#[derive(Deserialize)]
struct Signature {
    r: Vec<u8>,
    s: Vec<u8>,
}

impl Tcb {
    /// Only Turin has an FMC level.
    fn bytes(self) -> [u8; 8] {
        let Self { fmc, bootloader, tee, snp, microcode } = self;
        match fmc {
            Some(fmc) => [fmc, bootloader, tee, snp, 0, 0, 0, microcode],
            None => [bootloader, tee, 0, 0, 0, 0, snp, microcode],
        }
    }
}

impl Version {
    fn bytes(self) -> [u8; 3] {
        [self.build, self.minor, self.major]
    }
}

impl Fields {
    pub(crate) fn into_report(self) -> Result<Report, Cause> {
        let cpuid = [self.cpuid_fam_id, self.cpuid_mod_id, self.cpuid_step];
        let layout: [(usize, usize, &[u8]); _] = [
            (0x000, 4, &self.version.to_le_bytes()),
            (0x004, 4, &self.guest_svn.to_le_bytes()),
            (0x008, 8, &self.policy.to_le_bytes()),
            (0x010, 16, &self.family_id),
            (0x020, 16, &self.image_id),
            (0x030, 4, &self.vmpl.to_le_bytes()),
            (0x034, 4, &self.sig_algo.to_le_bytes()),
            (0x038, 8, &self.current_tcb.bytes()),
            (0x040, 8, &self.plat_info.to_le_bytes()),
            (0x048, 4, &self.key_info.to_le_bytes()),
            (0x050, 64, &self.report_data),
            (0x090, 48, &self.measurement),
            (0x0c0, 32, &self.host_data),
            (0x0e0, 48, &self.id_key_digest),
            (0x110, 48, &self.author_key_digest),
            (0x140, 32, &self.report_id),
            (0x160, 32, &self.report_id_ma),
            (0x180, 8, &self.reported_tcb.bytes()),
            (0x188, 3, &cpuid.map(Option::unwrap_or_default)),
            (0x1a0, 64, &self.chip_id),
            (0x1e0, 8, &self.committed_tcb.bytes()),
            (0x1e8, 3, &self.current.bytes()),
            (0x1ec, 3, &self.committed.bytes()),
            (0x1f0, 8, &self.launch_tcb.bytes()),
            (0x1f8, 8, &self.launch_mit_vector.unwrap_or(0).to_le_bytes()),
            (0x200, 8, &self.current_mit_vector.unwrap_or(0).to_le_bytes()),
            (0x2a0, 72, &self.signature.r),
            (0x2e8, 72, &self.signature.s),
        ];
        let mut report = [0; Report::LEN];
        for (offset, length, bytes) in layout {
            if bytes.len() != length {
                let fault =
                    format!("the field at {offset:#x} has {} bytes, not {length}", bytes.len());
                return Err(Cause::damaged(Layer::Json, fault));
            }
            report[offset..][..length].copy_from_slice(bytes);
        }
        Ok(Report::parse(&report)?)
    }
}
