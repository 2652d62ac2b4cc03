//! Has `ssi` verify a credential or presentation: `ssi-check ISSUER_DOCUMENT FILE`.

use anyhow::{Context, bail};
use ssi::claims::cose::CoseSign1Bytes;
use ssi::claims::cose::coset::CoseKey;
use ssi::claims::cose::key::CoseKeyEncode;
use ssi::claims::vc_jose_cose::{CoseVc, JoseVc, JoseVp};
use ssi::claims::{JwsSlice, VerificationParameters};
use ssi::crypto::PublicKey;
use ssi::dids::resolution::Output;
use ssi::dids::{DIDKey, DIDResolver, Document, StaticDIDResolver};
use ssi::jwk::{JWKResolver, Params};
use ssi::verification_methods::AnyMethod;

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let [issuer, path] = &std::env::args().skip(1).collect::<Vec<_>>()[..] else {
        bail!("expected the issuer's DID document and a file");
    };
    let document = std::fs::read(issuer)?;
    let bytes = std::fs::read(path)?;
    let did = serde_json::from_slice::<Document>(&document)?.id;
    let mut issuer = StaticDIDResolver::new();
    issuer.insert(did, Output::from_content(document, Some("application/did+json".to_owned())));
    let keys = issuer.into_vm_resolver::<AnyMethod>();

    if path.ends_with(".cose") {
        let credential = CoseVc::decode_any(CoseSign1Bytes::new(&bytes), true)?;
        let method = std::str::from_utf8(&credential.signing_bytes.protected.header.key_id)?;
        let Params::EC(key) = keys.fetch_public_jwk(Some(method)).await?.into_owned().params else {
            bail!("expected an elliptic-curve key");
        };
        let (x, y) =
            key.x_coordinate.as_ref().zip(key.y_coordinate.as_ref()).context("no point")?;
        let key = CoseKey::encode_public(&PublicKey::new_p384(&x.0, &y.0)?)?;
        return Ok(credential.verify(VerificationParameters::from_resolver(key)).await??);
    }
    let token = JwsSlice::new(&bytes).ok().context("expected a JWT")?;
    if path.ends_with("presentation.jwt") {
        let holders = VerificationParameters::from_resolver(DIDKey.into_vm_resolver::<AnyMethod>());
        return Ok(JoseVp::decode_any(token)?.verify(holders).await??);
    }
    Ok(JoseVc::decode_any(token)?.verify(VerificationParameters::from_resolver(keys)).await??)
}
