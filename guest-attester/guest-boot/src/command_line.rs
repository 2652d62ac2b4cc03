//! The guest's options on the kernel's command line, which is measured.

use std::fs;

use crate::error::{BootError, Step};
use sealroom_guest_contract::VerityRoot;

const PLATFORM_OPTION: &str = "sealroom.platform";
const VERBOSE_OPTION: &str = "sealroom.verbose";

/// What the image was built to run on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Platform {
    /// An ordinary VM with a simulated security processor.
    Simulated,
    /// AMD SEV-SNP.
    Snp,
    /// SEV-SNP that protects nothing, and is marked as simulated: under the OVMF firmware, which the host can
    /// take over, or on the software model of an SEV-SNP host that tests use.
    SnpOvmf,
}

/// The guest's options.
#[derive(Debug, PartialEq, Eq)]
pub struct CommandLine {
    /// Where its reports come from.
    pub platform: Platform,
    /// Whether the kernel logs to the console, which the host reads. Such a guest must never enrol with (attest
    /// to) a verifier.
    pub is_verbose: bool,
    /// What pins the root disk.
    pub root: VerityRoot,
}

impl CommandLine {
    pub(crate) fn read() -> Result<Self, BootError> {
        Self::parse(&fs::read_to_string("/proc/cmdline").step("read the kernel command line")?)
    }

    fn parse(line: &str) -> Result<Self, BootError> {
        let platform = |value: &str| match value {
            "simulated" => Some(Platform::Simulated),
            "snp" => Some(Platform::Snp),
            "snp-ovmf" => Some(Platform::SnpOvmf),
            _ => None,
        };
        Ok(Self {
            platform: only(line, PLATFORM_OPTION, "simulated|snp|snp-ovmf", platform)?,
            is_verbose: line.split_ascii_whitespace().any(|word| word == VERBOSE_OPTION),
            root: only(line, VerityRoot::OPTION, "BLOCKS:SHA256", VerityRoot::from_value)?,
        })
    }
}

/// A repeated option is refused, so that an auditor and the guest cannot read different ones.
fn only<T>(
    line: &str,
    option: &'static str,
    expected: &'static str,
    parse: impl Fn(&str) -> Option<T>,
) -> Result<T, BootError> {
    let values: Vec<&str> = line
        .split_ascii_whitespace()
        .filter_map(|word| word.strip_prefix(option)?.strip_prefix('='))
        .collect();
    let [value] = values[..] else {
        let count = values.len();
        return Err(BootError::OptionCount { option, count });
    };
    parse(value).ok_or_else(|| BootError::OptionValue {
        option,
        expected,
        actual: value.to_owned(),
    })
}

#[cfg(test)]
mod tests {
    use std::num::NonZeroU32;

    use proptest::prelude::*;
    use sealroom_util::Sha256Digest;

    use super::*;

    #[test]
    fn missing_repeated_and_malformed_options_are_refused() {
        let hash = Sha256Digest::of(b"");
        let root = format!("sealroom.root=7:{hash}");
        let snp = "sealroom.platform=snp";
        for (line, complaint) in [
            (root.clone(), "sealroom.platform once"),
            (snp.to_owned(), "sealroom.root once"),
            (format!("{root} x{snp} sealroom.platforms=snp"), "0 times"),
            (format!("{root} {snp} sealroom.platform=simulated"), "2 times"),
            (format!("{root} {root} {snp}"), "2 times"),
            (format!("{root} sealroom.platform=tdx"), "found \"tdx\""),
            (format!("{snp} sealroom.root=0:{hash}"), "BLOCKS:SHA256"),
            (format!("{snp} sealroom.root=7:abcd"), "found \"7:abcd\""),
        ] {
            let error = CommandLine::parse(&line).unwrap_err().to_string();
            assert!(error.contains(complaint), "{line}: {error}");
        }
    }

    proptest! {
        #[test]
        fn options_read_back_among_others(
            blocks in 1..=u32::MAX,
            hash: [u8; 32],
            others in "[a-z0-9=._ ]{0,60}",
        ) {
            let root = VerityRoot {
                data_blocks: NonZeroU32::new(blocks).unwrap(),
                hash: Sha256Digest::from_bytes(hash),
            };
            for (name, platform) in [("snp", Platform::Snp), ("simulated", Platform::Simulated)] {
                let line = format!("{others} {root} {others} sealroom.platform={name}\n");
                prop_assert_eq!(CommandLine::parse(&line).unwrap(), CommandLine { platform, is_verbose: false, root });
            }
        }

        #[test]
        fn a_short_root_value_is_never_accepted(value in "\\PC{0,60}") {
            let line = format!("sealroom.platform=snp sealroom.root={value}");
            prop_assert!(CommandLine::parse(&line).is_err());
        }
    }
}
