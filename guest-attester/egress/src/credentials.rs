//! Putting real credentials in a request.

use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::AUTHORIZATION;
use http::request::Parts;
use http::{HeaderMap, HeaderValue};
use memchr::memmem;
use sealroom_identity::SecretName;
use sealroom_proto::SecretValue;
use sealroom_rules::Protocol;
use zeroize::Zeroizing;

use crate::messages::Refusal;
use crate::upstream::Route;
use crate::{Policy, Surrogate, cookies, sigv4, urls};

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
    let in_form = (value.contains(&b' '))
        .then(|| value.iter().map(|byte| if *byte == b' ' { b'+' } else { *byte }).collect());
    std::iter::once(value.to_vec())
        .chain(bare)
        .chain(in_form)
        .chain(encoded)
        .map(Zeroizing::new)
        .collect()
}

/// The user and password in a header, if it is of the scheme Basic.
fn basic(value: &[u8]) -> Option<Zeroizing<Vec<u8>>> {
    let (scheme, encoded) = value.split_at_checked(BASIC.len())?;
    BASE64_STANDARD
        .decode(scheme.eq_ignore_ascii_case(BASIC).then_some(encoded.trim_ascii())?)
        .ok()
        .map(Zeroizing::new)
}

/// Whether `surrogate` is the whole credential in a header. It may be the ID of an AWS key only if the proxy signs.
fn is_whole(header: &[u8], surrogate: &[u8], user: Option<&str>, is_signed: bool) -> bool {
    if is_signed && let Some(key_id) = header.strip_prefix(sigv4::CREDENTIAL.as_bytes()) {
        return key_id.strip_prefix(surrogate).is_some_and(|scope| scope.starts_with(b"/"));
    }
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

/// Those of them that sign requests to AWS.
pub(crate) fn signers<'a>(
    policy: &'a Policy,
    route: &Route,
) -> impl Iterator<Item = (&'a SecretName, &'a Surrogate)> {
    brokered_for(policy, route).filter(|(_, it)| it.brokering.aws_sigv4)
}

/// Whether the destination is sent a credential, by this sandbox or by another of its workload, or is listed for its
/// cookies. Its responses are masked, and its cookies are brokered.
pub(crate) fn is_listed(policy: &Policy, route: &Route) -> bool {
    let Route { protocol, destination, .. } = route;
    brokered_for(policy, route).any(|(_, it)| it.brokering.is_sent())
        || *protocol == Protocol::Https
            && (policy.rules.cookies.sites.contains(destination)
                || policy.rules.egress.of(destination).any(|rule| rule.token_exchange.is_some()))
}

/// Those of the surrogate's headers that hold it, each with its value.
fn in_headers<'a>(surrogate: &'a Surrogate, headers: &HeaderMap) -> Vec<(&'a str, HeaderValue)> {
    let holds = |bytes: &[u8]| memmem::find(bytes, surrogate.text.as_bytes()).is_some();
    (surrogate.brokering.headers.iter())
        .filter_map(|name| Some((name.as_str(), headers.get(name)?.clone())))
        .filter(|(_, it)| holds(it.as_bytes()) || basic(it.as_bytes()).is_some_and(|it| holds(&it)))
        .collect()
}

fn in_cookies<'a>(surrogate: &'a Surrogate, headers: &HeaderMap) -> Vec<&'a [u8]> {
    let names = surrogate.brokering.cookies.iter().map(String::as_bytes);
    names.filter(|name| cookies::has(headers, name, surrogate.text.as_bytes())).collect()
}

/// The secrets that a request carries: it has their surrogate in the right place, for the right destination.
pub(crate) fn used_by_request(
    policy: &Policy,
    route: &Route,
    head: &Parts,
    is_signed: bool,
) -> Result<Vec<SecretName>, Refusal> {
    let mut names = Vec::new();
    for (name, surrogate @ Surrogate { text, brokering, .. }) in brokered_for(policy, route) {
        let headers = in_headers(surrogate, &head.headers);
        let user = brokering.user.as_deref();
        if !headers
            .iter()
            .all(|(_, value)| is_whole(value.as_bytes(), text.as_bytes(), user, is_signed))
        {
            return Err(Refusal::denied(format_args!(
                "the secret {name} must be the whole credential: alone, after a scheme such as Bearer, or in Basic with the user that `secret put --basic-user` names. Any other scheme belongs in its value"
            )));
        }
        if !headers.is_empty()
            || !in_cookies(surrogate, &head.headers).is_empty()
            || urls::has(surrogate, &head.uri)
        {
            names.push(name.clone());
        }
    }
    Ok(names)
}

/// Replaces the surrogate, once in each place. The blanks around a value, such as a final newline, are left out.
pub(crate) fn swap(
    surrogate: &Surrogate,
    value: &SecretValue,
    head: &mut Parts,
) -> Result<(), Refusal> {
    let real = value.expose().trim_ascii();
    let placeholder = surrogate.text.as_bytes();
    let replaced = |text: &[u8]| {
        memmem::find(text, placeholder)
            .map(|at| Zeroizing::new([&text[..at], real, &text[at + placeholder.len()..]].concat()))
    };
    let lost = || Refusal::malformed("the surrogates in this request overlap");
    for (name, header) in in_headers(surrogate, &head.headers) {
        *head.headers.get_mut(name).ok_or_else(lost)? =
            match basic(header.as_bytes()).and_then(|pair| replaced(&pair)) {
                Some(pair) => {
                    sensitive(&[BASIC, Zeroizing::new(BASE64_STANDARD.encode(&*pair)).as_bytes()])?
                }
                None => sensitive(&[&replaced(header.as_bytes()).ok_or_else(lost)?])?,
            };
    }
    for name in in_cookies(surrogate, &head.headers) {
        cookies::swap(&mut head.headers, name, placeholder, real)?;
    }
    if urls::has(surrogate, &head.uri) {
        urls::swap(surrogate, real, &mut head.uri)?;
    }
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
pub(crate) fn sensitive(parts: &[&[u8]]) -> Result<HeaderValue, Refusal> {
    let mut value = HeaderValue::from_bytes(&Zeroizing::new(parts.concat()))
        .map_err(|_| Refusal::denied("the credential is not a valid header value"))?;
    value.set_sensitive(true);
    Ok(value)
}
