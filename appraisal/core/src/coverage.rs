//! Works out which certificates and CRLs a report still needs from AMD's key service.

use std::sync::Arc;

use sealroom_util::Timestamp;

use crate::chain::{Chain, Path};
use crate::x509::{Certificate, Crl};
use crate::{Appraiser, Endorsements, Product, Report, Signer, Subject};

/// How complete the certificate chain is for one report.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Coverage {
    /// The VCEK is missing, and is one of these. A version 2 report does not name its product.
    LacksVcek(Vec<Subject>),
    /// The leaf is present, but no intermediate has its issuer's name.
    LacksIntermediate(Subject),
    /// The leaf is forged, or comes from a newer intermediate than the known ones.
    Unlinked(Subject),
    /// The leaf leads to this product's root.
    Chained(Product),
    /// No lookup can help: the leaf belongs to an untrusted root, or is missing and cannot be
    /// requested.
    Unobtainable,
}

impl Appraiser {
    /// Says what to look up next for `report`. It does not appraise the report.
    pub fn coverage(&self, report: &Report, set: &Endorsements, at: Timestamp) -> Coverage {
        let vceks = self.possible_vceks(report);
        let fits = |certificate: &Certificate| match Subject::claimed_by(certificate) {
            _ if vceks.is_empty() => true,
            claimed => {
                claimed.is_some_and(|claimed| vceks.contains(&claimed))
                    && at <= certificate.signed.period.until
            }
        };
        let mut best = None;
        for certificate in set.certificates.iter().filter(|certificate| fits(certificate)) {
            let Some(chain) = Chain::follow(certificate, set, self.roots(), &self.signatures, at)
            else {
                continue;
            };
            let issuer = |product| Subject::Intermediate(product, chain.leaf.kind);
            best = match chain.path {
                Path::Verified { root, .. } => return Coverage::Chained(root.product),
                Path::NoIntermediate(root) => {
                    Some(Coverage::LacksIntermediate(issuer(root.product)))
                }
                Path::Broken(root) => best.or(Some(Coverage::Unlinked(issuer(root.product)))),
                Path::Foreign => best.or(Some(Coverage::Unobtainable)),
            };
        }
        best.unwrap_or(if vceks.is_empty() {
            Coverage::Unobtainable
        } else {
            Coverage::LacksVcek(vceks)
        })
    }

    /// Whether `set` holds a complete CRL from `product`'s root that is in date.
    pub fn has_current_crl(&self, product: Product, set: &Endorsements, at: Timestamp) -> bool {
        let mut current =
            set.crls.iter().filter(|crl| crl.fault.is_none() && crl.signed.period.contains(at));
        let root = self.roots().all().find(|root| root.product == product);
        root.is_some_and(|root| {
            current.any(|crl| self.signatures.verify(&crl.signed, &root.certificate))
        })
    }

    /// Removes each CRL that is out of date and revokes none of the known intermediates.
    pub fn drop_expired_crls(&self, set: &mut Endorsements, at: Timestamp) {
        set.crls.retain(|crl| self.is_crl_relevant(crl, &set.certificates, at));
    }

    pub(crate) fn is_crl_relevant(
        &self,
        crl: &Crl,
        certificates: &[Arc<Certificate>],
        at: Timestamp,
    ) -> bool {
        crl.signed.period.contains(at)
            || (certificates.iter().chain(&self.roots().intermediates))
                .any(|each| each.signed.issuer == crl.signed.issuer && crl.lists(each))
    }

    fn possible_vceks(&self, report: &Report) -> Vec<Subject> {
        let chip = report.chip_id();
        if report.signer() != Some(Signer::Vcek) || chip.is_masked() {
            return Vec::new();
        }
        // Turin's chip IDs have 8 bytes. Those of earlier products have 64.
        let is_short = chip.as_bytes()[8..].iter().all(|byte| *byte == 0);
        (self.products().map(|(product, _)| product))
            .filter(|product| match report.product() {
                Some(named) => *product == named && (is_short || named != Product::Turin),
                None => is_short == (*product == Product::Turin),
            })
            .map(|product| Subject::Vcek(product, chip, report.reported_tcb().decode(product)))
            .collect()
    }
}
