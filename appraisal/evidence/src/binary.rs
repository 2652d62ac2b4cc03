//! Reports, their wrappers, DER and certificate tables.

use sealroom_appraisal::{AzureClaims, Endorsements, Report, ReportError};

use crate::{Cause, Contents, Evidence};

/// The length of the firmware's response header, and of Azure's header too.
const HEADER_LEN: usize = 32;
const AZURE_MAGIC: &[u8] = b"HCLA";
const AZURE_SNP: u32 = 2;
const SIGNATURE_ALGORITHM: usize = 0x34;
const EMPTY_TABLE_LEN: usize = 24;
/// A sequence with a length of two bytes, as every certificate and CRL of AMD's has.
const DER_START: [u8; 2] = [0x30, 0x82];

/// `None` if the bytes begin like nothing known.
pub(crate) fn read(bytes: &[u8]) -> Result<Option<Contents>, Cause> {
    Ok(Some(if bytes.starts_with(AZURE_MAGIC) {
        Contents::Evidence(azure(bytes)?)
    } else if let Some(response) = after_response_header(bytes) {
        Contents::Evidence(report_and_table(response)?)
    } else if begins_report(bytes) {
        Contents::Evidence(report_and_table(bytes)?)
    } else if bytes.starts_with(&DER_START) {
        Contents::Endorsements(der_items(bytes)?)
    } else if Endorsements::begins_certificate_table(bytes) {
        let table = Endorsements::from_certificate_table(bytes)?;
        if table.is_empty() {
            return Err(Cause::unrecognised("an empty certificate table"));
        }
        Contents::Endorsements(table)
    } else {
        return Ok(None);
    }))
}

fn word(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

fn is_zero(bytes: &[u8]) -> bool {
    bytes.iter().all(|byte| *byte == 0)
}

/// Also true for an unknown version, which may have another length, so that the error can name the
/// version.
fn begins_report(bytes: &[u8]) -> bool {
    match word(bytes, 0) {
        Some(version) if Report::VERSIONS.contains(&version) => true,
        Some(1..=0xff) => word(bytes, SIGNATURE_ALGORITHM) == Some(1),
        _ => false,
    }
}

/// `SNP_GET_REPORT` answers with a status of zero, the report's size, and reserved bytes.
fn after_response_header(bytes: &[u8]) -> Option<&[u8]> {
    let (header, rest) = bytes.split_at_checked(HEADER_LEN)?;
    let is_header =
        word(header, 0)? == 0 && word(header, 4)? as usize == Report::LEN && is_zero(&header[8..]);
    is_header.then_some(rest)
}

fn split_report(bytes: &[u8]) -> Result<(Report, &[u8]), Cause> {
    match (bytes.split_at_checked(Report::LEN), word(bytes, 0)) {
        (Some((report, rest)), _) => Ok((Report::parse(report)?, rest)),
        (None, Some(version)) if !Report::VERSIONS.contains(&version) => {
            Err(ReportError::Version(version).into())
        }
        (None, _) => Err(Cause::Truncated(bytes.len())),
    }
}

fn report_and_table(bytes: &[u8]) -> Result<Evidence, Cause> {
    let (report, rest) = split_report(bytes)?;
    // Zeros are the unused part of a buffer, or the table of a host that has no certificates.
    let is_padding = rest.is_empty() || (rest.len() >= EMPTY_TABLE_LEN && is_zero(rest));
    if !is_padding && !Endorsements::begins_certificate_table(rest) {
        return Err(Cause::Trailing(rest.len()));
    }
    Ok(Evidence { endorsements: Endorsements::from_certificate_table(rest)?, ..report.into() })
}

/// Reads the wrapper of Azure's paravisor (HCL): a header, the report, five words that describe the
/// runtime claims, and the claims.
fn azure(bytes: &[u8]) -> Result<Evidence, Cause> {
    let truncated = || Cause::Azure(format!("is truncated at {} bytes", bytes.len()));
    let unknown = |field, value| Cause::Azure(format!("has the unknown {field} {value}"));
    let described = bytes.get(HEADER_LEN + Report::LEN..).ok_or_else(truncated)?;
    let field = |index: usize| word(described, 4 * index).ok_or_else(truncated);
    let version = field(1)?;
    let report_type = field(2)?;
    let hash_type = field(3)?;
    let length = field(4)?;
    if let Some(other @ (0 | 3..)) = word(bytes, AZURE_MAGIC.len()) {
        return Err(unknown("version", other));
    }
    if report_type != AZURE_SNP {
        return Err(Cause::Azure(format!(
            "holds report type {report_type}, not SEV-SNP's {AZURE_SNP}"
        )));
    }
    let start = match version {
        1 => 20,
        // A word of capabilities comes before the claims.
        2 => 24,
        other => return Err(unknown("data version", other)),
    };
    let claims = described.get(start..).and_then(|rest| rest.get(..length as usize));
    let claims = AzureClaims::new(hash_type, claims.ok_or_else(truncated)?)
        .ok_or_else(|| unknown("hash type", hash_type))?;
    let (report, _) = split_report(&bytes[HEADER_LEN..])?;
    Ok(Evidence { azure_claims: Some(claims), ..report.into() })
}

/// One item, or several that were joined, and then perhaps padding or a line end.
fn der_items(mut rest: &[u8]) -> Result<Endorsements, Cause> {
    let mut endorsements = Endorsements::default();
    while !rest.iter().all(|byte| matches!(byte, 0 | b'\r' | b'\n')) {
        let length = match rest.strip_prefix(&DER_START) {
            Some(&[high, low, ..]) => 4 + usize::from(u16::from_be_bytes([high, low])),
            _ => rest.len(),
        };
        let (item, tail) = rest
            .split_at_checked(length)
            .ok_or(Cause::TruncatedDer { expected: length, actual: rest.len() })?;
        endorsements.add_der(item)?;
        rest = tail;
    }
    Ok(endorsements)
}
