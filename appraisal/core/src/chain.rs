//! Finds the path from a leaf certificate (the VCEK or VLEK that signs reports) to a trusted root.

use sealroom_util::Timestamp;

use crate::roots::Root;
use crate::x509::{Certificate, Leaf, Signed};
use crate::{Endorsements, Roots, Signer};

/// A leaf certificate, and how much of its path to a root was verified.
pub(crate) struct Chain<'a> {
    pub(crate) certificate: &'a Certificate,
    pub(crate) leaf: &'a Leaf,
    pub(crate) path: Path<'a>,
}

pub(crate) enum Path<'a> {
    /// The root signed the intermediate, which signed the leaf.
    Verified {
        root: &'a Root,
        intermediate: &'a Certificate,
        /// The kind of leaf that the intermediate is for.
        issues: Signer,
    },
    /// The leaf's issuer belongs under a trusted root, but no certificate of that name is
    /// available.
    NoIntermediate(&'a Root),
    /// Certificates of the issuer's name are available, but none links the leaf to the root.
    Broken(&'a Root),
    /// The leaf's issuer belongs under no trusted root.
    Foreign,
}

impl<'a> Chain<'a> {
    /// `None` unless `certificate` is a leaf.
    pub(crate) fn follow(
        certificate: &'a Certificate,
        endorsements: &'a Endorsements,
        roots: &'a Roots,
        signatures: &SignatureCache,
        at: Timestamp,
    ) -> Option<Self> {
        let leaf = certificate.leaf.as_ref()?;
        let chain = |path| Some(Self { certificate, leaf, path });
        let issuer = &certificate.signed.issuer;
        let Some((root, issues)) = roots.above(issuer) else {
            return chain(Path::Foreign);
        };
        let mut named = (roots.intermediates.iter().chain(&endorsements.certificates))
            .filter(|candidate| candidate.subject == *issuer)
            .peekable();
        if named.peek().is_none() {
            return chain(Path::NoIntermediate(root));
        }
        let best = named
            .filter(|candidate| {
                signatures.verify(&candidate.signed, &root.certificate)
                    && signatures.verify(&certificate.signed, candidate)
            })
            .min_by_key(|candidate| {
                (candidate.faults.len(), !candidate.signed.period.contains(at))
            });
        chain(best.map_or(Path::Broken(root), |intermediate| Path::Verified {
            root,
            intermediate,
            issues,
        }))
    }

    /// The root that the leaf claims, whether or not the claim holds.
    pub(crate) fn claimed_root(&self) -> Option<&'a Root> {
        match self.path {
            Path::Verified { root, .. } | Path::NoIntermediate(root) | Path::Broken(root) => {
                Some(root)
            }
            Path::Foreign => None,
        }
    }

    /// The leaf, and then whatever was verified above it.
    pub(crate) fn certificates(&self) -> Vec<&'a Certificate> {
        match self.path {
            Path::Verified { root, intermediate, .. } => {
                vec![self.certificate, intermediate, &root.certificate]
            }
            _ => vec![self.certificate],
        }
    }
}

/// The results of RSA signature checks on certificates and CRLs.
#[derive(Debug, Default)]
pub(crate) struct SignatureCache(sealroom_util::SignatureCache);

impl SignatureCache {
    pub(crate) fn verify(&self, signed: &Signed, issuer: &Certificate) -> bool {
        self.0.check(issuer.signed.digest, signed.digest, || signed.is_signed_by(issuer))
    }
}
