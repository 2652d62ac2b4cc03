//! AWS Signature Version 4. The workload signs a request with the surrogate, and the proxy signs it again with the
//! real key, which never travels.

use aws_lc_rs::hmac;
use http::header::{AUTHORIZATION, DATE, HOST};
use http::request::Parts;
use http::{HeaderMap, Uri};
use percent_encoding::{percent_decode_str, percent_encode};
use sealroom_util::Sha256Digest;
use zeroize::Zeroizing;

use crate::credentials::sensitive;
use crate::messages::{HOP_BY_HOP, Refusal};
use crate::urls::{RESERVED, parameters};

const ALGORITHM: &str = "AWS4-HMAC-SHA256";
/// What stands before the ID of the key in `Authorization`.
pub(crate) const CREDENTIAL: &str = "AWS4-HMAC-SHA256 Credential=";
const SIGNED_CHUNKS: &str = "STREAMING-AWS4-";
/// With these in its query, a request's signature would also serve as that of a presigned URL.
const PRESIGNING: [&str; 3] = ["X-Amz-Algorithm", "X-Amz-Credential", "X-Amz-Expires"];

/// A request's signature, as the workload made it.
pub(crate) struct Signed {
    /// `DATE/REGION/SERVICE/aws4_request`.
    scope: String,
    time: String,
    names: Vec<String>,
    /// The signed headers in their canonical form, before the proxy changed any.
    headers: String,
    /// `None` until the body is hashed, unless a header states it.
    payload: Option<String>,
    signature: String,
}

/// Which of [`targets`] the workload signed.
#[derive(Clone, Copy)]
pub(crate) struct Form(usize);

fn field<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    let fields = headers.get(AUTHORIZATION)?.to_str().ok()?.strip_prefix(ALGORITHM)?;
    fields.split(',').find_map(|it| it.trim().strip_prefix(name)?.strip_prefix('='))
}

/// Fails with the name of a header that is missing.
fn canonical_headers<'a>(
    names: &'a [String],
    headers: &HeaderMap,
    host: &str,
) -> Result<String, &'a str> {
    let line = |name: &'a String| {
        if name == "host" {
            return Ok(format!("host:{host}\n"));
        }
        let values = headers.get_all(name.as_str()).iter().map(|value| {
            Vec::from_iter(String::from_utf8_lossy(value.as_bytes()).split_whitespace()).join(" ")
        });
        let values = Some(Vec::from_iter(values)).filter(|it| !it.is_empty());
        Ok(format!("{name}:{}\n", values.ok_or(name.as_str())?.join(",")))
    };
    let lines: String = names.iter().map(line).collect::<Result<_, &str>>()?;
    Ok(format!("{lines}\n{}", names.join(";")))
}

/// The canonical path and query. S3 takes the path as it is, other services normalise and encode it again, and
/// clients differ over the query. The proxy signs in the form that the workload did, and the server judges.
fn targets(uri: &Uri) -> Vec<String> {
    let encode = |bytes: &[u8]| percent_encode(bytes, RESERVED).to_string();
    let mut encoded =
        Vec::from_iter(uri.path().split('/').map(|it| encode(it.as_bytes()))).join("/");
    while encoded.contains("//") {
        encoded = encoded.replace("//", "/");
    }
    let sorted = |spell: &dyn Fn(&str) -> String| {
        let mut pairs = Vec::from_iter(parameters(uri).map(|(name, it)| (spell(name), spell(it))));
        pairs.sort();
        Vec::from_iter(pairs.iter().map(|(name, value)| format!("{name}={value}"))).join("&")
    };
    let queries = [
        sorted(&|text| encode(&Vec::from_iter(percent_decode_str(text)))),
        sorted(&|text| text.to_owned()),
        uri.query().unwrap_or_default().to_owned(),
    ];
    let with_queries = |path| queries.iter().map(move |query| format!("{path}\n{query}"));
    [encoded.as_str(), uri.path()].into_iter().flat_map(with_queries).collect()
}

impl Signed {
    /// `None` unless the request has such a signature, and it covers the host.
    pub(crate) fn parse(head: &Parts) -> Option<Self> {
        let text = |name: &str| head.headers.get(name)?.to_str().ok();
        let names =
            Vec::from_iter(field(&head.headers, "SignedHeaders")?.split(';').map(str::to_owned));
        // Each name once, or a small request could have a huge canonical form.
        if !names.is_sorted_by(|one, next| one < next) || !names.iter().any(|it| it == "host") {
            return None;
        }
        let host = text(HOST.as_str()).or(head.uri.authority().map(|it| it.as_str()))?;
        Some(Self {
            scope: field(&head.headers, "Credential")?.split_once('/')?.1.to_owned(),
            time: text("x-amz-date").or(text(DATE.as_str()))?.to_owned(),
            headers: canonical_headers(&names, &head.headers, host).ok()?,
            names,
            payload: text("x-amz-content-sha256").map(str::to_owned),
            signature: field(&head.headers, "Signature")?.to_owned(),
        })
        .filter(|it| it.scope.split('/').count() == 4)
    }

    /// Whether [`Self::hash_body`] must be called.
    pub(crate) fn needs_body(&self) -> bool {
        self.payload.is_none()
    }

    pub(crate) fn hash_body(&mut self, body: &[u8]) {
        self.payload.get_or_insert_with(|| Sha256Digest::of(body).to_string());
    }

    /// `None` if it was not made with `key`.
    pub(crate) fn made_with(&self, key: &str, head: &Parts) -> Option<Form> {
        let is_signed = |target: &String| {
            self.compute(key.as_bytes(), head, target, &self.headers) == self.signature
        };
        targets(&head.uri).iter().position(is_signed).map(Form)
    }

    /// Signs the request as it will go to `host`, and returns the signature.
    pub(crate) fn sign_again(
        &self,
        key: &[u8],
        Form(form): Form,
        host: &str,
        head: &mut Parts,
    ) -> Result<String, Refusal> {
        if self.payload.as_ref().is_some_and(|it| it.starts_with(SIGNED_CHUNKS)) {
            return Err(Refusal::denied(
                "a body with a signature for each chunk cannot be signed again; turn off the client's chunked encoding or payload signing",
            ));
        }
        for (name, _) in parameters(&head.uri) {
            let name = percent_decode_str(name).decode_utf8_lossy();
            if PRESIGNING.iter().any(|it| it.eq_ignore_ascii_case(&name)) {
                return Err(Refusal::denied(format_args!(
                    "the parameter {name} belongs to a presigned URL, which the proxy does not sign"
                )));
            }
        }
        let mut names = self.names.clone();
        names.retain(|name| !HOP_BY_HOP.contains(&name.as_str()));
        let headers = canonical_headers(&names, &head.headers, host).map_err(|name| {
            Refusal::denied(format_args!(
                "the signed header {name} cannot go to a destination that is sent a brokered secret; store the key's ID and a session token as readable secrets"
            ))
        })?;
        let signature = self.compute(key, head, &targets(&head.uri)[form], &headers);
        let credential = field(&head.headers, "Credential").unwrap_or_default();
        let names = names.join(";");
        let header =
            format!("{CREDENTIAL}{credential}, SignedHeaders={names}, Signature={signature}");
        head.headers.insert(AUTHORIZATION, sensitive(&[header.as_bytes()])?);
        Ok(signature)
    }

    fn compute(&self, key: &[u8], head: &Parts, target: &str, headers: &str) -> String {
        let Self { scope, time, payload, .. } = self;
        let payload = payload.as_deref().unwrap_or_default();
        let request = format!("{}\n{target}\n{headers}\n{payload}", head.method);
        let text =
            format!("{ALGORITHM}\n{time}\n{scope}\n{}", Sha256Digest::of(request.as_bytes()));
        // Each part of the scope derives the next key, and the last key signs.
        let first = Zeroizing::new([b"AWS4", key].concat());
        let signature = scope.split('/').chain([text.as_str()]).fold(first, |key, part| {
            let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), part.as_bytes());
            Zeroizing::new(tag.as_ref().to_vec())
        });
        hex::encode(&*signature)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn head(target: &str, authorization: &str) -> Parts {
        let request = http::Request::get(target)
            .header(HOST, "example.amazonaws.com")
            .header("x-amz-date", "20150830T123600Z")
            .header(AUTHORIZATION, authorization);
        request.body(()).unwrap().into_parts().0
    }

    /// The case `get-vanilla-query-order-key-case` of AWS's test suite.
    #[test]
    fn it_agrees_with_a_signature_that_aws_publishes() {
        let head = head(
            "/?Param2=value2&Param1=value1",
            "AWS4-HMAC-SHA256 Credential=AKIDEXAMPLE/20150830/us-east-1/service/aws4_request, \
             SignedHeaders=host;x-amz-date, \
             Signature=b97d918cfa904a5beff61c982a1b6f458b799221646efd99d3219ec94cdf2500",
        );
        let mut signed = Signed::parse(&head).unwrap();
        signed.hash_body(b"");
        assert!(signed.made_with("wJalrXUtnFEMI/K7MDENG+bPxRfiCYEXAMPLEKEY", &head).is_some());
        assert!(signed.made_with("another", &head).is_none());
    }

    proptest! {
        #[test]
        fn only_a_signature_over_the_host_is_read_and_none_is_guessed(
            names in "((host|x-amz-date|absent|A b|);?){0,4}", scope in "(/[a-z]{0,2}){0,6}", target in "/[a/%2?&=]{0,12}",
        ) {
            let head = head(&target, &format!("{CREDENTIAL}id{scope},SignedHeaders={names},Signature=00"));
            if let Some(signed) = Signed::parse(&head) {
                prop_assert!(["host", "host;x-amz-date"].contains(&names.as_str()));
                prop_assert!(signed.made_with("key", &head).is_none());
            }
        }
    }
}
