//! Paths of requests. Servers differ in how they read one, so it is compared in two forms: a rule
//! grants only what it matches exactly, and restricts all that some server might take for it.

use std::fmt::{self, Write};
use std::str::FromStr;

use percent_encoding::percent_decode;

use crate::{Error, expected, require};

const MAX_DECODINGS: usize = 4;

/// A path in which no server would find a traversal such as `..`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RequestPath {
    /// As RFC 3986, section 6.2.2, normalises it.
    exact: String,
    /// Wholly decoded and in lower case, with no empty segment and no parameters.
    loose: Vec<u8>,
    /// No pattern looks at it.
    query: Option<String>,
}

impl RequestPath {
    /// Whether it is one of the two requests by which git's smart HTTP protocol fetches.
    pub(crate) fn is_git_fetch(&self, method: &str) -> bool {
        // A server that cut the path at a parameter or an encoded `?` would see another endpoint.
        let decoded = percent_decode(self.exact.as_bytes()).collect::<Vec<_>>();
        !decoded.iter().any(|byte| b";?#%".contains(byte))
            // GitLab's and Forgejo's APIs take any last segment as a name.
            && !self.loose.starts_with(b"/api/")
            && match (method, self.query.as_deref()) {
                ("GET", Some("service=git-upload-pack")) => self.exact.ends_with("/info/refs"),
                ("POST", None) => self.exact.ends_with("/git-upload-pack"),
                _ => false,
            }
    }
}

impl FromStr for RequestPath {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let (path, query) = text
            .split_once('?')
            .map_or((text, None), |(path, query)| (path, Some(query.to_owned())));
        require(
            path.starts_with('/') && !text.contains('#'),
            "a path starts with '/', and has no '#'",
        )?;
        Ok(Self { exact: exact(path)?, loose: loose(path)?, query })
    }
}

fn exact(path: &str) -> Result<String, Error> {
    let mut pieces = path.split('%');
    let mut exact = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let digits =
            piece.get(..2).filter(|digits| digits.bytes().all(|digit| digit.is_ascii_hexdigit()));
        let byte = digits
            .and_then(|digits| u8::from_str_radix(digits, 16).ok())
            .ok_or_else(|| Error("the path has a '%' without two hex digits".to_owned()))?;
        if byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) {
            exact.push(byte.into());
        } else {
            let _ = write!(exact, "%{byte:02X}");
        }
        exact += &piece[2..];
    }
    Ok(exact)
}

fn loose(path: &str) -> Result<Vec<u8>, Error> {
    let decode = |bytes: &[u8]| percent_decode(bytes).collect::<Vec<_>>();
    let decoded = (0..MAX_DECODINGS).fold(path.as_bytes().to_vec(), |bytes, _| decode(&bytes));
    require(decode(&decoded) == decoded, "the path is encoded too many times over")?;
    // 0xC0 and 0xC1 start only overlong UTF-8, in which a dot or a slash can hide.
    require(
        !decoded.iter().any(|byte| byte.is_ascii_control() || matches!(byte, 0xc0 | 0xc1)),
        "the path holds a control character",
    )?;
    let mut loose = Vec::new();
    for segment in decoded.split(|byte| b"/\\".contains(byte)) {
        let name =
            segment.split(|byte| b";?#".contains(byte)).next().unwrap_or_default().trim_ascii();
        require(
            !matches!(name, b"." | b".."),
            "the path has a segment '.' or '..', plain or encoded",
        )?;
        if !name.is_empty() {
            loose.push(b'/');
            loose.extend(name.to_ascii_lowercase());
        }
    }
    Ok(loose)
}

/// One path, or with a final `/*` that path and all below it. Any other `*` is one segment.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PathPattern {
    start: RequestPath,
    is_prefix: bool,
    has_wildcard: bool,
}

impl PathPattern {
    pub(crate) fn grants(&self, path: &RequestPath) -> bool {
        // A prefix ends in a slash.
        let start = self.start.exact.as_bytes();
        self.matches_form(&start[..start.len() - usize::from(self.is_prefix)], path.exact.as_bytes())
            // No encoded slash makes two segments of one.
            && (!self.has_wildcard || self.matches_form(&self.start.loose, &path.loose))
    }

    pub(crate) fn restricts(&self, path: &RequestPath) -> bool {
        self.matches_form(&self.start.loose, &path.loose)
            || self.has_wildcard && {
                // Some servers keep an encoded slash within its segment.
                let kept = path.exact.replace("%2F", "_").replace("%5C", "_");
                loose(&kept).is_ok_and(|kept| self.matches_form(&self.start.loose, &kept))
            }
    }

    /// Whether `path` matches the pattern's `start`. Both are in the same form, exact or loose.
    fn matches_form(&self, start: &[u8], path: &[u8]) -> bool {
        if self.has_wildcard {
            let mut segments = path.split(|byte| *byte == b'/');
            let fits = |wanted: &[u8]| {
                segments.next().is_some_and(|it| it == wanted || wanted == b"*" && !it.is_empty())
            };
            return start.split(|byte| *byte == b'/').all(fits)
                && (self.is_prefix || segments.next().is_none());
        }
        // The cheap test comes first, since one host may have a thousand rules.
        path.get(start.len()).is_none_or(|next| self.is_prefix && *next == b'/')
            && start.last() == path.get(..start.len()).and_then(<[u8]>::last)
            && path.starts_with(start)
    }
}

impl FromStr for PathPattern {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let prefix = text.strip_suffix('*').filter(|start| start.ends_with('/'));
        let start = prefix.unwrap_or(text);
        let parsed = start.parse().ok().filter(|_| {
            start.split('/').all(|segment| segment == "*" || !segment.contains(['*', '?']))
                && start.bytes().all(|byte| byte.is_ascii_graphic())
        });
        Ok(Self {
            start: parsed.ok_or_else(|| {
                expected("a path such as /v1/models, /v1/* or /users/*/keys", text)
            })?,
            is_prefix: prefix.is_some(),
            has_wildcard: start.contains('*'),
        })
    }
}

impl fmt::Display for PathPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.start.exact, if self.is_prefix { "*" } else { "" })
    }
}

sealroom_util::serde_as_text!(PathPattern);
