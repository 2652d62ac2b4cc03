//! Exports and imports the certificate cache as plain PEM, for a machine without a network.

use pem::{EncodeConfig, LineEnding, Pem};
use sealroom_appraisal::{
    Appraiser, Endorsements, Signer, Subject, VerificationError, VerifiedEndorsement,
};
use sealroom_util::text;

use crate::{Error, KeyService, Stored};

/// The most bytes of a bundle: room for a full cache.
pub const MAX_BUNDLE_BYTES: u64 = 64 << 20;

const CERTIFICATE: &str = "CERTIFICATE";
const CRL: &str = "X509 CRL";

/// What became of each item of an import.
pub type Imported = Vec<(VerifiedEndorsement, Stored)>;

/// One PEM block for each item, after a line that says what it is.
pub fn to_pem(items: &[VerifiedEndorsement]) -> String {
    let block = |item: &VerifiedEndorsement| {
        let tag = if matches!(item.subject(), Subject::Crl(_)) { CRL } else { CERTIFICATE };
        let style = EncodeConfig::new().set_line_ending(LineEnding::LF);
        format!("{}\n{}", item.subject(), pem::encode_config(&Pem::new(tag, item.der()), style))
    };
    items.iter().map(block).collect()
}

impl KeyService {
    /// All that is cached under `appraiser`'s roots, verified again.
    pub fn export(&self, appraiser: &Appraiser) -> Result<Vec<VerifiedEndorsement>, Error> {
        let cache = self.cache(appraiser);
        let mut items = Vec::new();
        for (product, _) in appraiser.products() {
            for path in cache.files(product)? {
                items.extend(cache.load(&path)?);
            }
        }
        Ok(items)
    }

    /// Caches the content of named files, each DER or PEM, in any order. If anything fails to
    /// verify, nothing is stored. Trusted roots and VLEKs are skipped.
    pub fn import(
        &self,
        appraiser: &Appraiser,
        files: &[(String, Vec<u8>)],
    ) -> Result<Imported, Error> {
        let cache = self.cache(appraiser);
        let mut items = Vec::new();
        // VCEKs whose intermediate (ASK) is not known yet. It may be in a later file.
        let mut orphans = Vec::new();
        for (name, bytes) in files {
            let blocks = split(bytes).map_err(|cause| Error::Bundle(format!("{name}: {cause}")))?;
            for (number, der) in (1..).zip(blocks) {
                let with_location =
                    move |error| Error::Bundle(format!("{name}, item {number}: {error}"));
                match cache.verify(&der) {
                    Ok(item) => items.push(item),
                    Err(VerificationError::OtherKind(_)) => {}
                    Err(VerificationError::NoIntermediate(_)) => orphans.push((der, with_location)),
                    Err(error) => return Err(with_location(error)),
                }
            }
        }
        let mut asks = Endorsements::default();
        (items.iter())
            .filter(|item| matches!(item.subject(), Subject::Intermediate(_, Signer::Vcek)))
            .for_each(|ask| ask.add_to(&mut asks));
        for (der, with_location) in orphans {
            items.push(appraiser.verify_endorsement(&der, &asks).map_err(with_location)?);
        }
        items.into_iter().map(|item| cache.write(&item).map(|stored| (item, stored))).collect()
    }
}

fn split(bytes: &[u8]) -> Result<Vec<Vec<u8>>, String> {
    let Ok(text) = text::decode(bytes) else { return Ok(vec![bytes.to_vec()]) };
    let mut blocks = pem::parse_many(&text).map_err(|_| "its PEM is damaged")?;
    // The parser stops without complaint at a block that has no end.
    if text.matches("-----BEGIN ").count() != blocks.len() {
        return Err("its PEM is cut short".to_owned());
    }
    blocks.retain(|block| [CERTIFICATE, CRL].contains(&block.tag()));
    if blocks.is_empty() {
        return Err("expected certificates or CRLs, in DER or PEM".to_owned());
    }
    Ok(blocks.into_iter().map(Pem::into_contents).collect())
}
