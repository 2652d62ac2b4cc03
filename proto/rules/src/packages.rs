//! Package registries: the public ones, and the owner's mirrors of them.

use std::fmt;
use std::str::FromStr;

use sealroom_util::serde_as_text;

use crate::{Destination, EgressRule, Error, Only, Protocol, Rules, expected, require};

const TRUSTED: &str = "[trusted=yes]";

/// Go's module proxy is left out. It fetches any URL that a module path names, so a download from it can
/// carry data to anyone.
const PUBLIC: [(Registry, &str); 14] = [
    (Registry::Apt, "deb.debian.org"),
    (Registry::Apt, "security.debian.org"),
    (Registry::Apt, "archive.ubuntu.com"),
    (Registry::Apt, "security.ubuntu.com"),
    (Registry::Pypi, "pypi.org"),
    (Registry::Pypi, "files.pythonhosted.org"),
    (Registry::Npm, "registry.npmjs.org"),
    (Registry::Npm, "registry.yarnpkg.com"),
    (Registry::Cargo, "index.crates.io"),
    (Registry::Cargo, "static.crates.io"),
    (Registry::Git, "github.com"),
    (Registry::Git, "gitlab.com"),
    (Registry::Git, "bitbucket.org"),
    (Registry::Git, "codeberg.org"),
];

/// A kind of package registry.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs, reason = "each bears the name of its client or index")]
pub enum Registry {
    Apt,
    Pypi,
    Npm,
    Cargo,
    Git,
}

impl Registry {
    const ALL: [Self; 5] = [Self::Apt, Self::Pypi, Self::Npm, Self::Cargo, Self::Git];

    fn name(self) -> &'static str {
        match self {
            Self::Apt => "apt",
            Self::Pypi => "pypi",
            Self::Npm => "npm",
            Self::Cargo => "cargo",
            Self::Git => "git",
        }
    }

    fn rule(self, target: &str) -> Result<EgressRule, Error> {
        let only = if self == Self::Git { Only::GitFetch } else { Only::Download };
        Ok(EgressRule { only: Some(only), ..target.parse()? })
    }

    fn public_rules(self) -> impl Iterator<Item = EgressRule> {
        (PUBLIC.into_iter().filter(move |(registry, _)| *registry == self))
            .map(move |(_, host)| self.rule(host).expect("it is a constant"))
    }
}

/// Where the clients of one kind of registry are pointed. It grants nothing: it needs an egress rule.
///
/// It parses from, and shows as, `KIND=URL`, or `apt=[trusted=yes] URL SUITE COMPONENT...` of which only the
/// URL is required.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Mirror {
    /// What it mirrors.
    pub registry: Registry,
    /// `https` or `http`.
    pub protocol: Protocol,
    /// Its server.
    pub destination: Destination,
    /// It starts and ends with a slash.
    path: String,
    /// For apt, the suite and the components.
    suite: Vec<String>,
    /// For apt, that it needs no signature.
    is_trusted: bool,
    rule: EgressRule,
}

impl Mirror {
    /// It ends with a slash, and needs no quoting in any client's configuration.
    pub fn url(&self) -> String {
        format!("{}://{}{}", self.protocol, self.destination.authority(self.protocol), self.path)
    }

    /// A line of apt's `sources.list`. Unless the mirror names a suite, it is `release`.
    pub fn apt_source(&self, release: &str) -> String {
        let options = if self.is_trusted { format!("{TRUSTED} ") } else { String::new() };
        let suite = match &self.suite[..] {
            [] => format!("{release} main"),
            [suite] if !suite.ends_with('/') => format!("{suite} main"),
            words => words.join(" "),
        };
        format!("deb {options}{} {suite}\n", self.url())
    }
}

impl FromStr for Mirror {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let named = text.split_once('=').and_then(|(kind, rest)| {
            let is_named = |it: &Registry| it.name().eq_ignore_ascii_case(kind.trim());
            Some((Registry::ALL.into_iter().find(is_named)?, rest))
        });
        let (registry, rest) = named.ok_or_else(|| {
            expected("KIND=URL, with a KIND of apt, pypi, npm, cargo or git", text)
        })?;
        let mut words = rest.split_whitespace().peekable();
        let is_trusted = words.next_if_eq(&TRUSTED).is_some();
        let url = words.next().unwrap_or_default();
        let url =
            url.strip_prefix("sparse+").filter(|_| registry == Registry::Cargo).unwrap_or(url);
        let suite: Vec<_> = words.map(str::to_owned).collect();
        require(
            registry == Registry::Apt || suite.is_empty() && !is_trusted,
            "only a mirror for apt has more than a URL",
        )?;
        let (protocol, rest) = Protocol::split(url)?;
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        require(
            !authority.contains('@'),
            "a mirror's URL is logged, so it holds no password; use `secret put --broker-for`",
        )?;
        let is_plain = |text: &str| {
            text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._~+/@%:".contains(&byte))
        };
        if protocol == Protocol::Tcp || !is_plain(path) || !suite.iter().all(|it| is_plain(it)) {
            return Err(expected("an https or http URL with no query", text));
        }
        let destination = Destination::parse(authority, protocol)?;
        let path = format!("/{path}").trim_end_matches('/').to_owned() + "/";
        // An index may name files anywhere on its server.
        let below = if registry == Registry::Git { format!("{path}*") } else { String::new() };
        let rule = registry.rule(&format!("{protocol}://{destination}{below}"))?;
        Ok(Self { registry, protocol, destination, path, suite, is_trusted, rule })
    }
}

impl fmt::Display for Mirror {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let url = self.url();
        let words = (self.is_trusted.then_some(TRUSTED).into_iter())
            .chain([url.as_str()])
            .chain(self.suite.iter().map(String::as_str));
        write!(f, "{}={}", self.registry.name(), Vec::from_iter(words).join(" "))
    }
}

serde_as_text!(Mirror);

/// pip, npm and cargo each take one registry.
pub(crate) fn check(mirrors: &[Mirror]) -> Result<(), Error> {
    [Registry::Pypi, Registry::Npm, Registry::Cargo].into_iter().try_for_each(|registry| {
        require(
            mirrors.iter().filter(|it| it.registry == registry).count() <= 1,
            format_args!("a workload has at most one mirror for {}", registry.name()),
        )
    })
}

impl Rules {
    /// Allows downloads from the public registries of each kind that has no mirror.
    pub fn allow_public_packages(&mut self) {
        let has_no_mirror = |kind: &Registry| self.mirrors.iter().all(|it| it.registry != *kind);
        let public = Registry::ALL.into_iter().filter(has_no_mirror);
        self.egress.extend(public.flat_map(Registry::public_rules));
    }

    /// Allows downloads from `mirrors`, in place of the earlier mirrors and public registries of their kinds.
    pub fn use_mirrors(&mut self, mirrors: &[Mirror]) {
        let is_replaced = |kind: Registry| mirrors.iter().any(|it| it.registry == kind);
        let (replaced, kept): (Vec<_>, Vec<_>) =
            self.mirrors.drain(..).partition(|it| is_replaced(it.registry));
        let public = mirrors.iter().flat_map(|it| it.registry.public_rules());
        let unused: Vec<_> = (replaced.into_iter().map(|it| it.rule).chain(public))
            .filter(|rule| kept.iter().all(|it| it.rule != *rule))
            .collect();
        self.egress.retain(|rule| !unused.contains(rule));
        self.egress.extend(mirrors.iter().map(|it| it.rule.clone()));
        self.mirrors = [&kept, mirrors].concat();
    }

    /// Removes the mirrors, and every rule that allows only downloads or fetches.
    pub fn clear_packages(&mut self) {
        self.mirrors.clear();
        self.egress.retain(|rule| rule.only.is_none());
    }
}
