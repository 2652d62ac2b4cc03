//! The keys that an appraiser trusts.
//!
//! AMD has one root (ARK) for each product. It signs two intermediates: the ASK, which certifies
//! each chip's key (VCEK), and the ASVK, which certifies cloud providers' keys (VLEK).

use std::sync::{Arc, LazyLock};

use sealroom_util::EvidenceKind;

use crate::x509::{Certificate, Name};
use crate::{Endorsements, Product, Signer};

/// AMD's ARKs and ASKs. The bundle earns no trust by being built in: the pins below decide.
const BUILT_IN: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/amd.pem"));

/// The SHA-256 of the DER of ARK-Milan, ARK-Genoa and ARK-Turin.
const PINS: [&str; 3] = [
    "69d063b45344d26a2e94e1f4210de49ef555308287d4c174445c95639a540bcd",
    "4c6598d19c18719c5dfd4a7d335f674e5bfe1d8f800cea2cf270c10d103db2f1",
    "1f084161a44bb6d93778a904877d4819cafa5d05ef4193b2ded9dd9c73dd3f6a",
];

static AMD: LazyLock<Roots> = LazyLock::new(|| {
    let mut bundle = Endorsements::default();
    // A damaged bundle leaves roots out, and so can only cause refusals.
    let _ = bundle.add_der_or_pem(BUILT_IN);
    let (roots, intermediates): (Vec<_>, Vec<_>) = bundle
        .certificates
        .into_iter()
        .partition(|each| PINS.contains(&each.signed.digest.to_string().as_str()));
    Roots {
        roots: roots.into_iter().filter_map(Root::new).collect(),
        intermediates,
        kind: EvidenceKind::Amd,
    }
});

/// Why a certificate cannot be a simulated root.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RootsError {
    /// The bytes are not a certificate.
    #[error("the simulated root is not a certificate: {0}")]
    Malformed(String),
    /// The certificate does not call itself simulated. None of AMD's does.
    #[error("expected a root whose organisation says \"simulated\", found {0}")]
    NotSimulated(String),
    /// The certificate is not shaped like an ARK.
    #[error("expected a self-signed ARK of a known product, found {0}")]
    NotARoot(String),
    /// Simulated evidence needs a simulated root, and the other kinds take none.
    #[error("expected a simulated root exactly if the evidence is simulated, and its kind is {0}")]
    WrongKind(EvidenceKind),
}

/// Either AMD's roots or one simulated root. No value holds both kinds.
#[derive(Debug, Clone)]
pub struct Roots {
    roots: Vec<Root>,
    pub(crate) intermediates: Vec<Arc<Certificate>>,
    kind: EvidenceKind,
}

impl Roots {
    /// AMD's roots for Milan, Genoa and Turin, with the ASK of each.
    ///
    /// A VCEK alone completes a chain. A VLEK must come with its ASVK.
    pub fn amd() -> Self {
        AMD.clone()
    }

    /// One simulated root, in DER. Every verdict under it says that it is simulated.
    pub fn simulated(root_der: &[u8]) -> Result<Self, RootsError> {
        let certificate = Certificate::parse(root_der).map_err(RootsError::Malformed)?;
        let name = certificate.subject.to_string();
        if !certificate.subject.says_simulated() {
            return Err(RootsError::NotSimulated(name));
        }
        // The self-signature also keeps out a key of AMD's under another name.
        let root = Root::new(Arc::new(certificate))
            .filter(|root| root.certificate.signed.is_signed_by(&root.certificate))
            .ok_or(RootsError::NotARoot(name))?;
        Ok(Self { roots: vec![root], intermediates: Vec::new(), kind: EvidenceKind::Simulated })
    }

    /// The roots of a trust domain. A bring-up domain, which only tests a new machine with guests
    /// that the host can enter, has AMD's roots, and its verdicts are marked as bring-up.
    pub fn of_domain(
        kind: EvidenceKind,
        simulated_root: Option<&[u8]>,
    ) -> Result<Self, RootsError> {
        match (kind, simulated_root) {
            (EvidenceKind::Simulated, Some(root)) => Self::simulated(root),
            (EvidenceKind::Amd | EvidenceKind::BringUp, None) => Ok(Self { kind, ..Self::amd() }),
            _ => Err(RootsError::WrongKind(kind)),
        }
    }

    /// The kind of evidence that these roots accept.
    pub fn evidence_kind(&self) -> EvidenceKind {
        self.kind
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &Root> {
        self.roots.iter()
    }

    /// The root under which an intermediate of this name belongs, and the kind of leaf it issues.
    pub(crate) fn above(&self, intermediate: &Name) -> Option<(&Root, Signer)> {
        let rest = intermediate.common.strip_prefix("SEV-")?;
        let (kind, product) = match rest.strip_prefix("VLEK-") {
            Some(product) => (Signer::Vlek, product),
            None => (Signer::Vcek, rest),
        };
        self.roots
            .iter()
            .find(|root| {
                root.product.name() == product
                    && intermediate.has_owner_of(&root.certificate.subject)
            })
            .map(|root| (root, kind))
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Root {
    pub(crate) product: Product,
    pub(crate) certificate: Arc<Certificate>,
}

impl Root {
    fn new(certificate: Arc<Certificate>) -> Option<Self> {
        let product = Product::named(certificate.subject.common.strip_prefix("ARK-")?)?;
        Some(Self { product, certificate })
    }

    /// Where the intermediate for `kind` must say that its CRL is.
    pub(crate) fn crl_urls(&self, kind: Signer) -> impl Iterator<Item = String> {
        self.certificate.crl_urls.iter().map(move |url| match kind {
            Signer::Vcek => url.clone(),
            Signer::Vlek => url.replace("/vcek/", "/vlek/"),
        })
    }
}
