//! Reads the files that the appraisal commands take. Every error names its file.

use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, bail};
use sealroom_appraisal::{Endorsements, Policy, Roots};
use sealroom_evidence::{Evidence, MAX_BYTES};
use sealroom_util::{Printable, file};

pub(crate) const STANDARD_INPUT: &str = "-";
const LIMIT: u64 = MAX_BYTES as u64;

pub(crate) fn report(path: &Path) -> anyhow::Result<Evidence> {
    load(path, sealroom_evidence::read_report)
}

pub(crate) fn endorsements(path: &Path) -> anyhow::Result<Endorsements> {
    load(path, sealroom_evidence::read_endorsements)
}

pub(crate) fn policy(path: &Path) -> anyhow::Result<Policy> {
    load(path, Policy::from_toml)
}

/// Takes a trust domain's `trust.pem`, or a simulated root by itself.
pub(crate) fn roots(path: &Path) -> anyhow::Result<Roots> {
    load(path, sealroom_offline::read_roots)
}

/// At most `count` bytes from the start of a file or of standard input.
pub(crate) fn first_bytes(path: &Path, count: usize) -> anyhow::Result<Vec<u8>> {
    let read = || {
        let source: Box<dyn Read> = if path == STANDARD_INPUT {
            Box::new(io::stdin())
        } else {
            Box::new(std::fs::File::open(path)?)
        };
        let mut bytes = Vec::new();
        source.take(count as u64).read_to_end(&mut bytes).map(|_| bytes)
    };
    read().with_context(|| name(path))
}

/// A path as it is safe to print.
pub(crate) fn name(path: &Path) -> String {
    if path == STANDARD_INPUT {
        return "standard input".to_owned();
    }
    Printable(&path.to_string_lossy()).to_string()
}

fn load<T, E: Into<anyhow::Error>>(
    path: &Path,
    parse: impl FnOnce(&[u8]) -> Result<T, E>,
) -> anyhow::Result<T> {
    let bytes = if path == STANDARD_INPUT { standard_input()? } else { file::read(path, LIMIT)? };
    parse(&bytes).map_err(Into::into).with_context(|| name(path))
}

fn standard_input() -> anyhow::Result<Vec<u8>> {
    let bytes = first_bytes(STANDARD_INPUT.as_ref(), MAX_BYTES + 1)?;
    if bytes.len() > MAX_BYTES {
        bail!("standard input: {}", file::Cause::TooLarge(LIMIT));
    }
    Ok(bytes)
}
