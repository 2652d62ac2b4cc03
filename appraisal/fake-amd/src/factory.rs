//! The simulated certificate authorities, which stand in for AMD's root and intermediate.

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::rsa::{KeyPair, KeySize};
use aws_lc_rs::signature::KeyPair as _;
use p384::ecdsa::SigningKey;
use p384::pkcs8::EncodePublicKey;
use zeroize::Zeroizing;

use crate::{Blueprint, CrlSpec, Error, FakeAmd, report};

/// The keys of a root and an intermediate, from which any number of chips can be made.
#[derive(Debug)]
pub struct Factory {
    root: KeyPair,
    intermediate: KeyPair,
}

impl Factory {
    /// Makes new keys. They have 2048 bits where AMD's have 4096, which take seconds to find.
    pub fn generate() -> Result<Self, Error> {
        let key =
            || KeyPair::generate(KeySize::Rsa2048).map_err(|_| Error::Crypto("make an RSA key"));
        Ok(Self { root: key()?, intermediate: key()? })
    }

    /// Makes a chip with a new key, and signs its chain.
    pub fn build(&self, blueprint: &Blueprint) -> Result<FakeAmd, Error> {
        let Blueprint { model, root, intermediate, leaf } = blueprint;
        let key = SigningKey::from_slice(&*random::<48>()?)
            .map_err(|_| Error::Crypto("make a P-384 key"))?;
        let leaf_spki = key.verifying_key().to_public_key_der().map_err(|_| ENCODING)?;
        let spki = |key: &KeyPair| key.public_key().as_der().map_err(|_| ENCODING);
        Ok(FakeAmd {
            root: root.issue(spki(&self.root)?.as_ref(), root, &self.root)?,
            intermediate: intermediate.issue(
                spki(&self.intermediate)?.as_ref(),
                root,
                &self.root,
            )?,
            leaf: leaf.issue(leaf_spki.as_bytes(), intermediate, &self.intermediate)?,
            template: report::template(model),
            key,
        })
    }

    /// Signs a revocation list, in DER, in the name of `blueprint`'s root.
    pub fn crl(&self, blueprint: &Blueprint, crl: &CrlSpec) -> Result<Vec<u8>, Error> {
        crl.issue(&blueprint.root, &self.root)
    }
}

const ENCODING: Error = Error::Crypto("encode a public key");

pub(crate) fn random<const N: usize>() -> Result<Zeroizing<[u8; N]>, Error> {
    let mut bytes = Zeroizing::new([0; N]);
    aws_lc_rs::rand::fill(&mut *bytes).map_err(|_| Error::Crypto("get random bytes"))?;
    Ok(bytes)
}
