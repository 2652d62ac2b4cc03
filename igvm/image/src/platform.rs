//! The two kinds of machine that an image has IGVM files for.

use std::fmt;
use std::str::FromStr;

use sealroom_util::Printable;

/// Who signs a guest's reports.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Platform {
    /// The simulated security processor. Nothing is confidential.
    Simulated,
    /// AMD's security processor, under SEV-SNP.
    Snp,
}

/// Text names no platform.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("expected the platform \"simulated\" or \"snp\", found \"{}\"", Printable(.0))]
pub struct UnknownPlatform(String);

impl Platform {
    /// Every platform.
    pub const ALL: [Self; 2] = [Self::Simulated, Self::Snp];

    const fn name(self) -> &'static str {
        match self {
            Self::Simulated => "simulated",
            Self::Snp => "snp",
        }
    }

    /// The name of the IGVM file for `vcpus` vCPUs on this platform.
    pub fn igvm_file(self, vcpus: u32) -> String {
        format!("{self}-{vcpus}.igvm")
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Platform {
    type Err = UnknownPlatform;

    fn from_str(text: &str) -> Result<Self, UnknownPlatform> {
        Self::ALL
            .into_iter()
            .find(|platform| platform.name().eq_ignore_ascii_case(text.trim()))
            .ok_or_else(|| UnknownPlatform(text.to_owned()))
    }
}

sealroom_util::serde_as_text!(Platform);
