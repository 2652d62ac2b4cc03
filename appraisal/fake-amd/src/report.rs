//! Lays out and signs attestation reports.

use p384::ecdsa::signature::Signer;
use p384::ecdsa::{Signature, SigningKey};

use crate::Model;

/// The size of a report in bytes.
pub const REPORT_LEN: usize = 1184;

const SIGNED_LEN: usize = 0x2a0;
const FIRMWARE_BUILD_MINOR_MAJOR: [u8; 3] = [1, 58, 1];
/// SMT, ECC and a finished check for aliased memory, as on a typical server.
const PLATFORM_INFO: u64 = 0x25;
const MITIGATIONS: u64 = 0xffff;

/// What a report says of the guest.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Guest {
    /// The launch digest.
    pub measurement: [u8; 48],
    /// What the host bound to the guest at launch.
    pub host_data: [u8; 32],
    /// What the guest asked to have signed.
    pub report_data: [u8; 64],
    /// The identifier of this launch.
    pub report_id: [u8; 32],
    /// The guest policy bits.
    pub policy: u64,
    /// The privilege level that asked.
    pub vmpl: u32,
}

impl Default for Guest {
    /// A production guest: SMT allowed; no debugging and no migration agent.
    fn default() -> Self {
        Self {
            measurement: [0; 48],
            host_data: [0; 32],
            report_data: [0; 64],
            report_id: [0; 32],
            policy: 0x30000,
            vmpl: 0,
        }
    }
}

fn put(report: &mut [u8; REPORT_LEN], offset: usize, bytes: &[u8]) {
    report[offset..offset + bytes.len()].copy_from_slice(bytes);
}

/// An unsigned version 5 report with only the platform's fields set.
pub(crate) fn template(model: &Model) -> [u8; REPORT_LEN] {
    let mut report = [0; REPORT_LEN];
    put(&mut report, 0x000, &5u32.to_le_bytes());
    put(&mut report, 0x034, &1u32.to_le_bytes());
    put(&mut report, 0x040, &PLATFORM_INFO.to_le_bytes());
    put(&mut report, 0x160, &[0xff; 32]);
    put(&mut report, 0x188, &model.product.cpuid());
    match model.csp_id {
        None => put(&mut report, 0x1a0, model.hardware_id()),
        Some(_) => put(&mut report, 0x048, &[1 << 2]),
    }
    for offset in [0x038, 0x180, 0x1e0, 0x1f0] {
        put(&mut report, offset, &model.tcb.encode(model.product));
    }
    for offset in [0x1e8, 0x1ec] {
        put(&mut report, offset, &FIRMWARE_BUILD_MINOR_MAJOR);
    }
    for offset in [0x1f8, 0x200] {
        put(&mut report, offset, &MITIGATIONS.to_le_bytes());
    }
    report
}

pub(crate) fn describe(report: &mut [u8; REPORT_LEN], guest: &Guest) {
    put(report, 0x008, &guest.policy.to_le_bytes());
    put(report, 0x030, &guest.vmpl.to_le_bytes());
    put(report, 0x050, &guest.report_data);
    put(report, 0x090, &guest.measurement);
    put(report, 0x0c0, &guest.host_data);
    put(report, 0x140, &guest.report_id);
}

pub(crate) fn sign(report: &mut [u8; REPORT_LEN], key: &SigningKey) {
    let signature: Signature = key.sign(&report[..SIGNED_LEN]);
    let (r, s) = signature.split_bytes();
    for (offset, mut scalar) in [(0x2a0, r), (0x2e8, s)] {
        scalar.reverse();
        put(report, offset, &scalar);
    }
}
