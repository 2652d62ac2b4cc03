//! The runtime claims that Azure's paravisor (HCL) binds to a report.

use aws_lc_rs::digest::{self, Algorithm};

use crate::{Check, Report};

/// JSON that names a vTPM's keys and a VM's settings. It is signed only through REPORT_DATA.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AzureClaims {
    hash: &'static Algorithm,
    bytes: Vec<u8>,
}

impl AzureClaims {
    /// `hash_type` comes from the structure in which Azure wraps a report. `None` unless it is 1
    /// (SHA-256), 2 (SHA-384) or 3 (SHA-512).
    pub fn new(hash_type: u32, bytes: &[u8]) -> Option<Self> {
        let hash = match hash_type {
            1 => &digest::SHA256,
            2 => &digest::SHA384,
            3 => &digest::SHA512,
            _ => return None,
        };
        Some(Self { hash, bytes: bytes.to_vec() })
    }

    /// The claims as received.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub(crate) fn binding(&self, report: &Report) -> Check {
        let digest = digest::digest(self.hash, &self.bytes);
        let report_data = report.report_data();
        let signed = &report_data.as_bytes()[..self.hash.output_len()];
        let holds = digest.as_ref() == signed;
        Check::that("azure_claims", holds, hex::encode(signed), hex::encode(digest)).or_advise(
            "The wrapper's runtime claims are not those whose digest starts the report data. Trust no key in them.",
        )
    }
}
