//! The values that a report's fields hold.
//!
//! An *ID block* is an optional description of the guest, given at launch. The *ID key* signs it,
//! and the *author key* signs the ID key.

use std::fmt;
use std::str::FromStr;

use sealroom_util::{hex_bytes, serde_as_text};
use serde::Serialize;

hex_bytes! {
    /// What the host bound to the guest at launch.
    pub struct HostData(32);
}

hex_bytes! {
    /// What the guest asked to have signed.
    pub struct ReportData(64);
}

hex_bytes! {
    /// The identifier that the security processor gave one launch.
    pub struct ReportId(32);
}

hex_bytes! {
    /// A chip's identifier. Turin's is 8 bytes and then zeros; a hidden one is all zeros.
    pub struct ChipId(64);
}

hex_bytes! {
    /// The family that an ID block names.
    pub struct FamilyId(16);
}

hex_bytes! {
    /// The image that an ID block names.
    pub struct ImageId(16);
}

hex_bytes! {
    /// The SHA-384 digest of an ID key or an author key.
    pub struct KeyDigest(48);
}

impl ChipId {
    pub(crate) fn is_masked(&self) -> bool {
        self.0 == [0; Self::LEN]
    }
}

/// A line of processors with its own root.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Product {
    /// Third-generation EPYC.
    Milan,
    /// Fourth-generation EPYC, Siena and Bergamo included.
    Genoa,
    /// Fifth-generation EPYC.
    Turin,
}

impl Product {
    /// The name in AMD's certificates.
    pub fn name(self) -> &'static str {
        match self {
            Self::Milan => "Milan",
            Self::Genoa => "Genoa",
            Self::Turin => "Turin",
        }
    }

    pub(crate) fn named(name: &str) -> Option<Self> {
        [Self::Milan, Self::Genoa, Self::Turin]
            .into_iter()
            .find(|product| product.name().eq_ignore_ascii_case(name))
    }
}

impl fmt::Display for Product {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Product {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::named(text.trim())
            .ok_or("expected Milan, Genoa (which covers Siena and Bergamo) or Turin")
    }
}

serde_as_text!(Product);

/// A processor, written as family/model/stepping in hex.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Cpuid {
    /// The family, extended family included.
    pub family: u8,
    /// The model, extended model included.
    pub model: u8,
    /// The stepping.
    pub stepping: u8,
}

impl Cpuid {
    /// The product line, if it is supported.
    pub fn product(self) -> Option<Product> {
        match (self.family, self.model) {
            (0x19, 0x00..=0x0f) => Some(Product::Milan),
            (0x19, 0x10..=0x1f | 0xa0..=0xaf) => Some(Product::Genoa),
            (0x1a, 0x00..=0x1f) => Some(Product::Turin),
            _ => None,
        }
    }

    pub(super) fn unsupported_name(self) -> &'static str {
        match (self.family, self.model) {
            (0x1a, 0x50..=0x5f) => "Venice",
            _ => "an unknown product",
        }
    }
}

impl fmt::Display for Cpuid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:02x}/{:02x}/{:x}", self.family, self.model, self.stepping)
    }
}

/// The kind of key that signs a report.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Signer {
    /// A key of one chip.
    Vcek,
    /// A key that a cloud provider loads into many chips.
    Vlek,
}

impl fmt::Display for Signer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Vcek => "VCEK",
            Self::Vlek => "VLEK",
        })
    }
}

/// The version of the SNP firmware.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct FirmwareVersion {
    /// The ABI's major version.
    pub major: u8,
    /// The ABI's minor version.
    pub minor: u8,
    /// The build.
    pub build: u8,
}

impl fmt::Display for FirmwareVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.major, self.minor, self.build)
    }
}

impl FromStr for FirmwareVersion {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts: Result<Vec<u8>, _> = text.trim().split('.').map(str::parse).collect();
        match parts.as_deref() {
            Ok(&[major, minor]) => Ok(Self { major, minor, build: 0 }),
            Ok(&[major, minor, build]) => Ok(Self { major, minor, build }),
            _ => Err("expected a version like 1.55 or 1.55.40"),
        }
    }
}

serde_as_text!(FirmwareVersion);

/// Patch levels as a report holds them. Their layout depends on the product.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TcbVersion(pub(super) [u8; 8]);

impl TcbVersion {
    /// The bytes as received.
    pub fn as_bytes(&self) -> &[u8; 8] {
        &self.0
    }

    /// Reads the levels as `product` lays them out.
    pub fn decode(self, product: Product) -> Tcb {
        let (fmc, bootloader, tee, snp) = match (product, self.0) {
            (Product::Milan | Product::Genoa, [boot, tee, .., snp, _]) => (None, boot, tee, snp),
            (Product::Turin, [fmc, boot, tee, snp, ..]) => (Some(fmc), boot, tee, snp),
        };
        Tcb { fmc, bootloader, tee, snp, microcode: self.0[7] }
    }
}

/// The patch level of each part of the trusted computing base.
///
/// It has no `Ord`: a high level in one part does not make up for a low level in another.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct Tcb {
    /// The security processor's first mutable code (FMC), from Turin on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fmc: Option<u8>,
    /// The security processor's boot loader.
    pub bootloader: u8,
    /// The security processor's operating system.
    pub tee: u8,
    /// The SNP firmware.
    pub snp: u8,
    /// The cores' microcode.
    pub microcode: u8,
}

impl Tcb {
    /// Whether every part is at `floor`'s level or above.
    pub fn meets(&self, floor: &Self) -> bool {
        self.fmc.unwrap_or(0) >= floor.fmc.unwrap_or(0)
            && self.bootloader >= floor.bootloader
            && self.tee >= floor.tee
            && self.snp >= floor.snp
            && self.microcode >= floor.microcode
    }
}

impl fmt::Display for Tcb {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { fmc, bootloader, tee, snp, microcode } = self;
        if let Some(fmc) = fmc {
            write!(f, "fmc={fmc} ")?;
        }
        write!(f, "bootloader={bootloader} tee={tee} snp={snp} microcode={microcode}")
    }
}
