//! Putting real credentials in a request's path or query, and taking them out of a redirect.

use http::header::LOCATION;
use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderValue, Uri};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use zeroize::Zeroizing;

use crate::messages::Refusal;
use crate::{Surrogate, escapes};

/// All but the unreserved characters of RFC 3986.
pub(crate) const RESERVED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// Some servers do not decode their paths, and tokens often have these.
const IN_SEGMENT: &AsciiSet = &RESERVED.remove(b':').remove(b'=').remove(b'@').remove(b'+');

/// The name and the value of each parameter, still encoded.
pub(crate) fn parameters(uri: &Uri) -> impl Iterator<Item = (&str, &str)> {
    let pairs = uri.query().unwrap_or_default().split('&').filter(|pair| !pair.is_empty());
    pairs.map(|pair| pair.split_once('=').unwrap_or((pair, "")))
}

/// What stands before and after the surrogate, if it ends the segment in which one of its prefixes ends.
fn in_path<'a>(surrogate: &Surrogate, uri: &'a Uri) -> Option<(&'a str, &'a str)> {
    uri.path().split_once(&surrogate.text).filter(|(before, after)| {
        surrogate.brokering.path_prefixes.contains(*before)
            && (after.is_empty() || after.starts_with('/'))
    })
}

/// The name of the first of its parameters whose whole value is the surrogate.
fn in_query<'a>(surrogate: &Surrogate, uri: &'a Uri) -> Option<&'a str> {
    let names = &surrogate.brokering.query_parameters;
    let found = parameters(uri).find(|(name, value)| {
        *value == surrogate.text && names.contains(&*percent_decode_str(name).decode_utf8_lossy())
    });
    found.map(|(name, _)| name)
}

pub(crate) fn has(surrogate: &Surrogate, uri: &Uri) -> bool {
    in_path(surrogate, uri).is_some() || in_query(surrogate, uri).is_some()
}

/// The parameter goes first and only once, so that other parameters cannot pad the query until a server echoes a
/// part of the value. A long path still can, unless the rules name exact paths.
pub(crate) fn swap(surrogate: &Surrogate, real: &[u8], uri: &mut Uri) -> Result<(), Refusal> {
    let mut target = Zeroizing::new(match in_path(surrogate, uri) {
        Some((before, after)) => format!("{before}{}{after}", percent_encode(real, IN_SEGMENT)),
        None => uri.path().to_owned(),
    });
    if let Some(name) = in_query(surrogate, uri) {
        let replaced = format!("{name}={}", surrogate.text);
        target.extend(["?", name, "="].into_iter().chain(percent_encode(real, RESERVED)));
        let others = uri.query().unwrap_or_default().split('&').filter(|pair| *pair != replaced);
        target.extend(others.flat_map(|pair| ["&", pair]));
    } else {
        target.extend(uri.query().into_iter().flat_map(|query| ["?", query]));
    }
    let target = PathAndQuery::try_from(target.as_str());
    *uri = target.map_err(|_| Refusal::denied("the credential does not fit in a URL"))?.into();
    Ok(())
}

/// A redirect often repeats the URL. With the surrogate in it, and not a mask, the client can follow it.
pub(crate) fn restore_in_redirect(surrogate: &str, real: &[u8], headers: &mut HeaderMap) {
    let Some(header) = headers.get_mut(LOCATION) else { return };
    let text = header.as_bytes();
    let Some(found) = escapes::find_all(text, real).next() else { return };
    let restored = [&text[..found.start], surrogate.as_bytes(), &text[found.end..]].concat();
    if let Ok(restored) = HeaderValue::from_bytes(&restored) {
        *header = restored;
    }
}
