//! Bitstring Status Lists.

use std::io::{Read, Write};

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::did::WebHost;
use crate::{Cause, Refusal, SigningError, jws};

/// The credentials on one list: the standard's minimum.
pub const LIST_LENGTH: u64 = 8 * LIST_BYTES as u64;
const LIST_BYTES: usize = 16 << 10;
pub(crate) const LIST_TYPES: [&str; 2] = ["VerifiableCredential", "BitstringStatusListCredential"];
const PURPOSE: &str = "revocation";

/// A credential's position in a status list.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StatusEntry {
    #[serde(rename = "type")]
    kind: String,
    status_purpose: String,
    status_list_index: String,
    pub(super) status_list_credential: String,
}

pub(crate) fn list_url(host: &WebHost, list: u64) -> String {
    format!("{}/status/{list}", host.origin())
}

/// The byte and the mask of a credential. The first one is the leftmost bit.
fn bit(serial: u64) -> (usize, u8) {
    let index = usize::try_from(serial % LIST_LENGTH).expect("a list is short");
    (index / 8, 0x80 >> (index % 8))
}

pub(crate) fn list_subject(url: &str, revoked: &[u64]) -> Result<Value, SigningError> {
    let mut bits = vec![0; LIST_BYTES];
    for (byte, mask) in revoked.iter().copied().map(bit) {
        bits[byte] |= mask;
    }
    let mut packer = GzEncoder::new(Vec::new(), Compression::default());
    let packed = packer.write_all(&bits).and_then(|()| packer.finish());
    let packed = packed.map_err(|_| SigningError::Unexpected("a list that compresses"))?;
    Ok(json!({
        "id": format!("{url}#list"),
        "type": "BitstringStatusList",
        "statusPurpose": PURPOSE,
        "encodedList": format!("u{}", jws::encode(packed)),
    }))
}

impl StatusEntry {
    pub(crate) fn new(host: &WebHost, serial: u64) -> Self {
        Self {
            kind: "BitstringStatusListEntry".to_owned(),
            status_purpose: PURPOSE.to_owned(),
            status_list_index: (serial % LIST_LENGTH).to_string(),
            status_list_credential: list_url(host, serial / LIST_LENGTH),
        }
    }

    /// `list` is the content of a list whose issuer was checked.
    pub(super) fn is_set_in(&self, list: &Value) -> Result<bool, Refusal> {
        Cause::Status.unless_equal(&self.status_list_credential, &list["id"])?;
        let unreadable = || Cause::Status.refusal("a list of 131,072 bits", "another");
        let encoded = list["credentialSubject"]["encodedList"].as_str();
        let packed =
            jws::decode(encoded.and_then(|it| it.strip_prefix('u')).ok_or_else(unreadable)?)?;
        let mut bits = vec![0; LIST_BYTES];
        GzDecoder::new(&packed[..]).read_exact(&mut bits).map_err(|_| unreadable())?;
        let (byte, mask) = bit(self.status_list_index.parse().map_err(|_| unreadable())?);
        Ok(bits[byte] & mask != 0)
    }
}
