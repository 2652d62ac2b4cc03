//! HTTP message signatures. The input's lines are the method, the URL and the three headers.

use std::sync::LazyLock;

use sealroom_credentials::Holder;
use sealroom_credentials::http_signature::{Checker, HttpRequest, SignatureHeaders};
use sealroom_util::{Sha256Digest, Timestamp};

use crate::Target;

const DID: &str = "did:wba:a.test";

static SIGNER: LazyLock<(Holder, Timestamp)> =
    LazyLock::new(|| (Holder::generate().unwrap(), Timestamp::now()));

fn request(method: &str, url: &str) -> HttpRequest {
    let body_sha256 = Some(Sha256Digest::of(b"body"));
    let nonce = Some("nonce".into());
    HttpRequest { method: method.into(), url: url.into(), body_sha256, nonce }
}

fn check(text: &str) -> Option<()> {
    let [method, url, input, signature, digest] =
        Vec::from_iter(text.splitn(5, '\n')).try_into().ok()?;
    let request = request(method, url);
    let (holder, now) = &*SIGNER;
    let headers = SignatureHeaders {
        input: input.into(),
        signature: signature.into(),
        content_digest: Some(digest.into()),
    };
    let mut checker = Checker::default();
    let mut check = || checker.check(&request, &headers, (DID, &holder.key()), *now);
    check().ok()?;
    assert!((method, url) == ("POST", "https://a.test:443/x?y") && check().is_err());
    Some(())
}

pub(crate) const SIGNATURES: Target = Target {
    name: "http-signatures",
    run: |input| str::from_utf8(input).ok().and_then(check).is_some(),
    seeds: || {
        let request = request("POST", "https://a.test:443/x?y");
        let (holder, now) = &*SIGNER;
        let SignatureHeaders { input, signature, content_digest } =
            holder.sign_request(DID, &request, *now).unwrap();
        vec![
            [request.method, request.url, input, signature, content_digest.unwrap()]
                .join("\n")
                .into(),
        ]
    },
};
