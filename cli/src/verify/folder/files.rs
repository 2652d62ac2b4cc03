//! Tells a folder's reports from its certificates and its other files.

use std::path::Path;

use sealroom_appraisal::Endorsements;
use sealroom_evidence::{Contents, Evidence, MAX_BYTES};
use sealroom_util::file::{self, Cause};

const EVIDENCE_EXTENSIONS: [&str; 12] =
    ["b64", "base64", "bin", "cer", "crl", "crt", "dat", "der", "gz", "hex", "raw", "report"];
/// These extensions, or none at all, suggest evidence if the name also holds one of the words
/// below.
const NEUTRAL_EXTENSIONS: [&str; 2] = ["json", "txt"];
const EVIDENCE_WORDS: [&str; 3] = ["attestation", "evidence", "report"];

pub(super) enum Found {
    Report(Evidence),
    Endorsements(Endorsements),
    /// It cannot be read, and its content or its name says that it is evidence.
    Damaged(String),
    Other(String),
}

pub(super) fn read(path: &Path) -> Found {
    let (is_other_kind, cause) = match file::read(path, MAX_BYTES as u64) {
        Err(error) => (matches!(error.cause, Cause::TooLarge(_)), error.cause.to_string()),
        Ok(bytes) => match sealroom_evidence::read(&bytes) {
            Ok(Contents::Evidence(evidence)) => return Found::Report(evidence),
            Ok(Contents::Endorsements(endorsements)) => return Found::Endorsements(endorsements),
            Err(error) => (error.is_other_kind_of_file(), error.to_string()),
        },
    };
    if is_other_kind && !is_named_as_evidence(path) {
        Found::Other(cause)
    } else {
        Found::Damaged(cause)
    }
}

/// A report that was emptied or overwritten has only its name left to show what it was.
fn is_named_as_evidence(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let has_word = EVIDENCE_WORDS.iter().any(|word| name.contains(word));
    match name.rsplit_once('.') {
        // Such as the ._NAME that macOS leaves beside each file.
        _ if name.starts_with('.') => false,
        Some((_, extension)) => {
            EVIDENCE_EXTENSIONS.contains(&extension)
                || (has_word && NEUTRAL_EXTENSIONS.contains(&extension))
        }
        None => has_word,
    }
}
