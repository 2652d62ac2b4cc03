//! The attestation report. It is kept as received, and each field is read in place.
//!
//! Field names follow AMD's SEV-SNP firmware ABI. The *ID block* is an optional signed description
//! of the guest, given at launch.

pub(crate) mod features;
mod values;

use std::fmt;
use std::ops::{Range, RangeInclusive};

use sealroom_util::Measurement;

pub use values::{
    ChipId, Cpuid, FamilyId, FirmwareVersion, HostData, ImageId, KeyDigest, Product, ReportData,
    ReportId, Signer, Tcb, TcbVersion,
};

const SIGNATURE_R: usize = 0x2a0;
const SIGNATURE_S: usize = 0x2e8;
const SIGNATURE_END: usize = 0x330;
const SCALAR_LEN: usize = 48;
const ECDSA_P384_SHA384: u32 = 1;

/// Why bytes are not a report that this version of Sealroom can read.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ReportError {
    /// The size is wrong.
    #[error("expected a raw SEV-SNP report of {} bytes, found {actual} bytes", Report::LEN)]
    Length {
        /// Bytes given.
        actual: usize,
    },
    /// The version is unknown.
    #[error("expected report version 2 to 6, found version {0}")]
    Version(u32),
    /// The processor is unknown.
    #[error("expected Milan, Genoa, Siena, Bergamo or Turin, found {} (CPUID {})", .0.unsupported_name(), .0)]
    Product(Cpuid),
}

/// A report of a known version. Until it is appraised, its fields are only claims.
#[derive(Clone, PartialEq, Eq)]
pub struct Report(Box<[u8; Self::LEN]>);

impl Report {
    /// The size in bytes.
    pub const LEN: usize = 1184;
    /// The supported report versions.
    pub const VERSIONS: RangeInclusive<u32> = 2..=6;

    /// Checks the size, the version and the product.
    pub fn parse(bytes: &[u8]) -> Result<Self, ReportError> {
        let actual = bytes.len();
        let report = Self(Box::new(bytes.try_into().map_err(|_| ReportError::Length { actual })?));
        if !Self::VERSIONS.contains(&report.version()) {
            return Err(ReportError::Version(report.version()));
        }
        match report.cpuid() {
            Some(cpuid) if cpuid.product().is_none() => Err(ReportError::Product(cpuid)),
            _ => Ok(report),
        }
    }

    /// The bytes as received.
    pub fn as_bytes(&self) -> &[u8; Self::LEN] {
        &self.0
    }

    /// The format version.
    pub fn version(&self) -> u32 {
        u32::from_le_bytes(self.field(0x000))
    }

    /// The security version number from the ID block.
    pub fn guest_svn(&self) -> u32 {
        u32::from_le_bytes(self.field(0x004))
    }

    /// The policy bits that the guest was launched with.
    pub fn guest_policy(&self) -> u64 {
        u64::from_le_bytes(self.field(0x008))
    }

    /// The oldest firmware ABI that the guest policy allows.
    pub fn min_abi(&self) -> FirmwareVersion {
        let [minor, major] = self.field(0x008);
        FirmwareVersion { major, minor, build: 0 }
    }

    /// The family from the ID block.
    pub fn family_id(&self) -> FamilyId {
        FamilyId::from_bytes(self.field(0x010))
    }

    /// The image from the ID block.
    pub fn image_id(&self) -> ImageId {
        ImageId::from_bytes(self.field(0x020))
    }

    /// The privilege level that the report is for: 0 to 3 if a guest asked for it.
    pub fn vmpl(&self) -> u32 {
        u32::from_le_bytes(self.field(0x030))
    }

    /// The patch levels that run now.
    pub fn current_tcb(&self) -> TcbVersion {
        TcbVersion(self.field(0x038))
    }

    /// The bits that describe the platform.
    pub fn platform_info(&self) -> u64 {
        u64::from_le_bytes(self.field(0x040))
    }

    /// The kind of key that signed, or `None` for an unsigned report.
    pub fn signer(&self) -> Option<Signer> {
        // Bit 1 says that the chip's key is masked. Bits 2 to 4 name the key.
        match self.key_info() & 0b11110 {
            0b00000 => Some(Signer::Vcek),
            0b00100 => Some(Signer::Vlek),
            _ => None,
        }
    }

    /// What the guest asked to have signed.
    pub fn report_data(&self) -> ReportData {
        ReportData::from_bytes(self.field(0x050))
    }

    /// The launch digest.
    pub fn measurement(&self) -> Measurement {
        Measurement::from_bytes(self.field(0x090))
    }

    /// What the host bound to the guest at launch.
    pub fn host_data(&self) -> HostData {
        HostData::from_bytes(self.field(0x0c0))
    }

    /// The key that signed the ID block, if there was one.
    pub fn id_key_digest(&self) -> Option<KeyDigest> {
        let digest = self.field(0x0e0);
        (digest != [0; KeyDigest::LEN]).then_some(KeyDigest::from_bytes(digest))
    }

    /// The key that signed the ID key, if there was one.
    pub fn author_key_digest(&self) -> Option<KeyDigest> {
        (self.key_info() & 1 == 1).then(|| KeyDigest::from_bytes(self.field(0x110)))
    }

    /// The identifier of this launch.
    pub fn report_id(&self) -> ReportId {
        ReportId::from_bytes(self.field(0x140))
    }

    /// The migration agent's report identifier: all ones if there is none.
    pub fn migration_agent_id(&self) -> ReportId {
        ReportId::from_bytes(self.field(0x160))
    }

    /// The patch levels from which the signing key is derived.
    pub fn reported_tcb(&self) -> TcbVersion {
        TcbVersion(self.field(0x180))
    }

    /// The processor, from version 3 on.
    pub fn cpuid(&self) -> Option<Cpuid> {
        let [family, model, stepping] = self.field(0x188);
        (self.version() >= 3).then_some(Cpuid { family, model, stepping })
    }

    /// The product line, from version 3 on. [`crate::Verdict::product`] knows it for version 2.
    pub fn product(&self) -> Option<Product> {
        self.cpuid()?.product()
    }

    /// The chip's identifier.
    pub fn chip_id(&self) -> ChipId {
        ChipId::from_bytes(self.field(0x1a0))
    }

    /// The patch levels below which the host cannot roll back.
    pub fn committed_tcb(&self) -> TcbVersion {
        TcbVersion(self.field(0x1e0))
    }

    /// The firmware that runs now.
    pub fn current_firmware(&self) -> FirmwareVersion {
        self.firmware(0x1e8)
    }

    /// The firmware below which the host cannot roll back.
    pub fn committed_firmware(&self) -> FirmwareVersion {
        self.firmware(0x1ec)
    }

    /// The patch levels when the guest was launched.
    pub fn launch_tcb(&self) -> TcbVersion {
        TcbVersion(self.field(0x1f0))
    }

    /// The mitigations verified when the guest was launched, from version 5 on.
    pub fn launch_mitigations(&self) -> Option<u64> {
        (self.version() >= 5).then(|| u64::from_le_bytes(self.field(0x1f8)))
    }

    /// The mitigations verified now, from version 5 on.
    pub fn current_mitigations(&self) -> Option<u64> {
        (self.version() >= 5).then(|| u64::from_le_bytes(self.field(0x200)))
    }

    pub(crate) fn signed_bytes(&self) -> &[u8] {
        &self.0[..SIGNATURE_R]
    }

    /// The signature's r and s, big-endian. [`Self::format_faults`] covers the padding above each.
    pub fn signature(&self) -> Vec<u8> {
        let scalars = [SIGNATURE_R, SIGNATURE_S].map(|offset| self.field::<SCALAR_LEN>(offset));
        scalars.iter().flat_map(|scalar| scalar.iter().rev()).copied().collect()
    }

    /// Each way in which the bytes depart from the format.
    pub fn format_faults(&self) -> Vec<String> {
        let mut faults = Vec::new();
        let algorithm = u32::from_le_bytes(self.field(0x034));
        if algorithm != ECDSA_P384_SHA384 {
            faults.push(format!("signature algorithm {algorithm}"));
        }
        let policy = self.guest_policy();
        if policy & (1 << 17) == 0 || policy >> 26 != 0 {
            faults.push(format!("reserved bits of guest policy {policy:#x}"));
        }
        if self.key_info() >> 5 != 0 {
            faults.push(format!("reserved bits of key info {:#x}", self.key_info()));
        }
        for mut range in self.reserved_ranges() {
            if let Some(offset) = range.find(|offset| self.0[*offset] != 0) {
                faults.push(format!("reserved byte {offset:#05x} is not zero"));
            }
        }
        faults
    }

    /// Version 6 adds three extended TCBs, from 0x220 to 0x27f. Only Venice, a later EPYC
    /// generation, uses them. On every supported product they are zero, so they count as reserved.
    fn reserved_ranges(&self) -> [Range<usize>; 8] {
        let after_cpuid = if self.version() >= 3 { 0x18b } else { 0x188 };
        let after_mitigations = if self.version() >= 5 { 0x208 } else { 0x1f8 };
        [
            0x04c..0x050,
            after_cpuid..0x1a0,
            0x1eb..0x1ec,
            0x1ef..0x1f0,
            after_mitigations..SIGNATURE_R,
            SIGNATURE_R + SCALAR_LEN..SIGNATURE_S,
            SIGNATURE_S + SCALAR_LEN..SIGNATURE_END,
            SIGNATURE_END..Self::LEN,
        ]
    }

    fn key_info(&self) -> u32 {
        u32::from_le_bytes(self.field(0x048))
    }

    fn firmware(&self, offset: usize) -> FirmwareVersion {
        let [build, minor, major] = self.field(offset);
        FirmwareVersion { major, minor, build }
    }

    fn field<const N: usize>(&self, offset: usize) -> [u8; N] {
        std::array::from_fn(|index| self.0[offset + index])
    }
}

impl fmt::Debug for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Report")
            .field("version", &self.version())
            .field("report_id", &self.report_id())
            .field("measurement", &self.measurement())
            .finish_non_exhaustive()
    }
}
