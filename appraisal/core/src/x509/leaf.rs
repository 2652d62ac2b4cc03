//! What a VCEK or a VLEK says of its key.

use aws_lc_rs::signature::{ECDSA_P384_SHA384_FIXED, ParsedPublicKey};
use x509_parser::asn1_rs::{Ia5String, Oid, oid};
use x509_parser::certificate::X509Certificate;
use x509_parser::prelude::FromDer;

use super::{Name, whole};
use crate::{ChipId, Product, Report, Signer, Tcb};

const PRODUCT: Oid = oid!(1.3.6.1.4.1.3704.1.2);
const BOOTLOADER: Oid = oid!(1.3.6.1.4.1.3704.1.3.1);
const TEE: Oid = oid!(1.3.6.1.4.1.3704.1.3.2);
const SNP: Oid = oid!(1.3.6.1.4.1.3704.1.3.3);
const MICROCODE: Oid = oid!(1.3.6.1.4.1.3704.1.3.8);
const FMC: Oid = oid!(1.3.6.1.4.1.3704.1.3.9);
const HARDWARE_ID: Oid = oid!(1.3.6.1.4.1.3704.1.4);
const CSP_ID: Oid = oid!(1.3.6.1.4.1.3704.1.5);

/// A field is `None` if it is absent or unreadable. The check that needs it then fails.
#[derive(Debug)]
pub(crate) struct Leaf {
    pub(crate) kind: Signer,
    pub(crate) product: Option<Product>,
    pub(crate) tcb: Option<Tcb>,
    pub(crate) chip_id: Option<ChipId>,
    pub(crate) csp_id: Option<String>,
    /// Whether it names only a chip (VCEK), or only a cloud provider (VLEK).
    pub(super) names_one_owner: bool,
    key: Option<ParsedPublicKey>,
}

impl Leaf {
    pub(super) fn read(subject: &Name, x509: &X509Certificate) -> Option<Self> {
        let (kind, owner, other_owner) = match subject.common.as_str() {
            "SEV-VCEK" => (Signer::Vcek, HARDWARE_ID, CSP_ID),
            "SEV-VLEK" => (Signer::Vlek, CSP_ID, HARDWARE_ID),
            _ => return None,
        };
        let value = |oid: &Oid| Some(x509.get_extension_unique(oid).ok()??.value);
        let text = |oid: &Oid| Some(whole(Ia5String::from_der(value(oid)?)).ok()?.string());
        let level = |oid: &Oid| whole(u8::from_der(value(oid)?)).ok();
        let tcb = || {
            Some(Tcb {
                fmc: level(&FMC),
                bootloader: level(&BOOTLOADER)?,
                tee: level(&TEE)?,
                snp: level(&SNP)?,
                microcode: level(&MICROCODE)?,
            })
        };
        Some(Self {
            kind,
            // A suffix, as in Milan-B0, does not follow the real stepping.
            product: text(&PRODUCT).and_then(|name| Product::named(name.split('-').next()?)),
            tcb: tcb(),
            chip_id: value(&HARDWARE_ID).and_then(chip_id),
            csp_id: text(&CSP_ID),
            names_one_owner: value(&owner).is_some() && value(&other_owner).is_none(),
            key: ParsedPublicKey::new(&ECDSA_P384_SHA384_FIXED, x509.public_key().raw).ok(),
        })
    }

    /// False too if the key is not on P-384.
    pub(crate) fn signed(&self, report: &Report) -> bool {
        self.key
            .as_ref()
            .is_some_and(|key| key.verify_sig(report.signed_bytes(), &report.signature()).is_ok())
    }
}

/// The chip ID may be bare or wrapped in a DER octet string. Only the length tells which, since a
/// bare one can begin with any byte.
fn chip_id(value: &[u8]) -> Option<ChipId> {
    let bare = match (value.len(), value) {
        (8 | 64, bare) | (10, [0x04, 8, bare @ ..]) | (66, [0x04, 64, bare @ ..]) => bare,
        _ => return None,
    };
    let mut padded = [0; ChipId::LEN];
    padded[..bare.len()].copy_from_slice(bare);
    Some(ChipId::from_bytes(padded))
}
