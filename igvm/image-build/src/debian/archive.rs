//! The servers that have Debian's packages. None is trusted: lists are signed, and files pinned.

use std::str::FromStr;

use sealroom_util::Timestamp;

use super::Package;

pub(super) const DEBIAN: &str = "http://deb.debian.org";

/// Where to look for Debian's lists and packages.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Archives {
    /// Has `debian/` and `debian-security/`. The default is Debian's own.
    pub mirror: Option<ServerUrl>,
    /// Laid out as `snapshot.debian.org` is. It is asked for what the mirror has dropped.
    pub snapshot: Option<ServerUrl>,
}

/// An HTTP or HTTPS address that apt can take for nothing else.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ServerUrl(String);

impl FromStr for ServerUrl {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let url = text.trim().trim_end_matches('/');
        let rest = url.strip_prefix("https://").or_else(|| url.strip_prefix("http://"));
        let plain = |c: char| c.is_ascii_alphanumeric() || "-._/:".contains(c);
        match rest {
            Some(rest) if rest.chars().all(plain) => Ok(Self(url.to_owned())),
            _ => Err(format!("expected an address like https://host/path, found {text:.200?}")),
        }
    }
}

impl Archives {
    pub(super) fn mirror(&self) -> &str {
        self.mirror.as_ref().map_or(DEBIAN, |url| &url.0)
    }

    /// The places to try, in order.
    pub(super) fn urls(&self, package: &Package, pinned_at: Timestamp) -> Vec<String> {
        // Some servers read a plus sign as a space.
        let path = package.path.replace('+', "%2b");
        let snapshot = self.snapshot.as_ref().zip(path.split_once('/'));
        let snapshot = snapshot.map(|(ServerUrl(server), (archive, file))| {
            let time = pinned_at.to_string().replace(['-', ':'], "");
            format!("{server}/archive/{archive}/{time}/{file}")
        });
        [format!("{}/{path}", self.mirror())].into_iter().chain(snapshot).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_cannot_add_to_apts_sources() {
        assert_eq!(" https://a:1/b/ ".parse(), Ok(ServerUrl("https://a:1/b".into())));
        for text in ["", "http://", "file:///a", "http://a b", "http://a\ndeb", "[trusted=yes]"] {
            assert!(text.parse::<ServerUrl>().is_err(), "{text}");
        }
    }
}
