//! Putting real credentials in a request's headers.

use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderValue};
use memchr::memmem;
use sealroom_identity::SecretName;
use sealroom_proto::SecretValue;
use sealroom_rules::Protocol;
use zeroize::Zeroizing;

use crate::messages::Refusal;
use crate::upstream::Route;
use crate::{Origin, Policy, Surrogate};

const BASIC: &[u8] = b"Basic ";
/// The authentication schemes that may come before a surrogate (the workload's placeholder for a secret). With
/// any other text, the workload could pad the header until a server that echoes it truncates the secret, and the
/// proxy cannot mask a partial secret in a response.
const SCHEMES: [&str; 11] = [
    "",
    "Api-Key",
    "ApiKey",
    "Bearer",
    "Bot",
    "DeepL-Auth-Key",
    "Key",
    "OAuth",
    "Splunk",
    "SSWS",
    "Token",
];
/// What services put beside a token in `Basic`, where they need no user name.
const PLACEHOLDERS: [&str; 11] = [
    "",
    "__token__",
    "api",
    "api_token",
    "apikey",
    "git",
    "oauth2",
    "token",
    "x",
    "x-access-token",
    "x-oauth-basic",
];

/// The encodings in which an upstream may echo a credential.
pub(crate) type Encodings = Vec<Zeroizing<Vec<u8>>>;

/// The value, and the part of its base 64 that is the same whatever stands around it, at each of three
/// alignments. None depends on input from the workload, which could otherwise push one out of the bounded list
/// of values to mask.
pub(crate) fn encodings_of(value: &[u8]) -> Encodings {
    let value = value.trim_ascii();
    // A value may bring its own scheme, such as `Token token=`, which an echo may leave out.
    let end = value.iter().rposition(|byte| *byte != b'=').unwrap_or(0);
    let bare = value[..end]
        .iter()
        .rposition(|byte| b" =".contains(byte))
        .map(|at| value[at + 1..].to_vec());
    let encoded = (0..3).map(|shift| {
        let text = Zeroizing::new(
            BASE64_STANDARD.encode(Zeroizing::new([&[0; 2][..shift], value].concat())).into_bytes(),
        );
        text.get((shift * 8).div_ceil(6)..(shift + value.len()) * 8 / 6)
            .unwrap_or_default()
            .to_vec()
    });
    std::iter::once(value.to_vec()).chain(bare).chain(encoded).map(Zeroizing::new).collect()
}

/// The user and password in a header, if it is of the scheme Basic.
fn basic(value: &[u8]) -> Option<Zeroizing<Vec<u8>>> {
    let (scheme, encoded) = value.split_at_checked(BASIC.len())?;
    BASE64_STANDARD
        .decode(scheme.eq_ignore_ascii_case(BASIC).then_some(encoded.trim_ascii())?)
        .ok()
        .map(Zeroizing::new)
}

/// Whether `surrogate` is the whole credential in a header.
fn is_whole(header: &[u8], surrogate: &[u8], user: Option<&str>) -> bool {
    match basic(header) {
        Some(pair) => {
            let password = pair.strip_prefix(surrogate).and_then(|it| it.strip_prefix(b":"));
            let name = pair.strip_suffix(surrogate).and_then(|it| it.strip_suffix(b":"));
            match user {
                Some(user) => name == Some(user.as_bytes()),
                None => name.or(password).is_some_and(|other| {
                    PLACEHOLDERS.iter().any(|known| known.as_bytes().eq_ignore_ascii_case(other))
                }),
            }
        }
        None => header.strip_suffix(surrogate).is_some_and(|start| {
            let scheme = start.strip_suffix(b" ").unwrap_or(start);
            SCHEMES
                .iter()
                .chain(&["Basic"])
                .any(|known| known.as_bytes().eq_ignore_ascii_case(scheme))
        }),
    }
}

/// The secrets that are brokered for the destination of `route`.
pub(crate) fn brokered_for<'a>(
    policy: &'a Policy,
    route: &Route,
) -> impl Iterator<Item = (&'a SecretName, &'a Surrogate)> {
    policy.surrogates.iter().filter(|(_, it)| {
        route.protocol == Protocol::Https && it.brokering.destinations.contains(&route.destination)
    })
}

/// The secrets that a request uses: it has their surrogate in the right header, for the right destination.
pub(crate) fn used_by_request(
    policy: &Policy,
    route: &Route,
    headers: &HeaderMap,
    origin: &Origin,
) -> Result<Vec<SecretName>, Refusal> {
    let mut names = Vec::new();
    for (name, Surrogate { text, brokering, .. }) in brokered_for(policy, route) {
        let holds = |bytes: &[u8]| memmem::find(bytes, text.as_bytes()).is_some();
        if let Some(value) = headers.get(&brokering.header).map(HeaderValue::as_bytes)
            && (holds(value) || basic(value).is_some_and(|it| holds(&it)))
        {
            if !is_whole(value, text.as_bytes(), brokering.user.as_deref()) {
                return Err(Refusal::denied(format_args!(
                    "the secret {name} must be the whole credential: alone, after a scheme such as Bearer, or in Basic with the user that `secret put --basic-user` names. Any other scheme belongs in its value"
                )));
            }
            // A command under a command manifest may use only the secrets that it lists.
            if let Some(manifest) = &origin.manifest
                && !policy.rules.manifest.get(manifest).is_some_and(|it| it.secrets.contains(name))
            {
                return Err(Refusal::denied(format_args!(
                    "the manifest {manifest} does not list the secret {name}"
                )));
            }
            names.push(name.clone());
        }
    }
    Ok(names)
}

/// Replaces the surrogate, once. The blanks around a value, such as a final newline, are left out.
pub(crate) fn swap(
    surrogate: &Surrogate,
    value: &SecretValue,
    headers: &mut HeaderMap,
) -> Result<(), Refusal> {
    let real = value.expose().trim_ascii();
    let placeholder = surrogate.text.as_bytes();
    let replaced = |text: &[u8]| {
        memmem::find(text, placeholder)
            .map(|at| Zeroizing::new([&text[..at], real, &text[at + placeholder.len()..]].concat()))
    };
    let lost = || Refusal::malformed("the surrogates in this request overlap");
    let header = headers.get_mut(&surrogate.brokering.header).ok_or_else(lost)?;
    *header = match basic(header.as_bytes()).and_then(|pair| replaced(&pair)) {
        Some(pair) => {
            sensitive(&[BASIC, Zeroizing::new(BASE64_STANDARD.encode(&*pair)).as_bytes()])?
        }
        None => sensitive(&[&replaced(header.as_bytes()).ok_or_else(lost)?])?,
    };
    Ok(())
}

pub(crate) fn set_bearer_token(
    token: &SecretValue,
    headers: &mut HeaderMap,
) -> Result<Encodings, Refusal> {
    headers.insert(AUTHORIZATION, sensitive(&[b"Bearer ", token.expose()])?);
    Ok(encodings_of(token.expose()))
}

/// HTTP/2 then keeps it out of its compression, where the workload's own headers could probe for it.
fn sensitive(parts: &[&[u8]]) -> Result<HeaderValue, Refusal> {
    let mut value = HeaderValue::from_bytes(&Zeroizing::new(parts.concat()))
        .map_err(|_| Refusal::denied("the credential is not a valid header value"))?;
    value.set_sensitive(true);
    Ok(value)
}
