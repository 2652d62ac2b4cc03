//! Where a workload may connect, and with which requests.

use std::collections::HashMap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, de};

use crate::destination::{host_and_port, keys};
use crate::label::uncleared;
use crate::{
    Action, Destination, Error, Host, HostPattern, Labels, PathPattern, Protocol, RequestPath, Url,
    expected, require,
};

/// The method of a GET that opens a WebSocket. A rule for GET restricts it, and does not grant it.
pub const WEBSOCKET: &str = "WEBSOCKET";

/// One `[[egress]]` table. It parses from, and shows as, `[tcp://|http://]HOST[:PORT][/PATH]`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct EgressRule {
    /// Matched by whole DNS labels.
    pub host: HostPattern,
    /// The default is the protocol's, or in a rule that denies, every port.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
    /// A rule that denies holds for every protocol.
    #[serde(default)]
    pub protocol: Protocol,
    /// Empty for all.
    #[serde(default, skip_serializing_if = "Vec::is_empty", deserialize_with = "not_empty")]
    pub methods: Vec<String>,
    /// Empty for all.
    #[serde(default, skip_serializing_if = "Vec::is_empty", deserialize_with = "not_empty")]
    pub paths: Vec<PathPattern>,
    /// In place of `methods`, in a rule that allows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub only: Option<Only>,
    /// What happens to a match.
    #[serde(default)]
    pub action: Action,
    /// The rule grants nothing to a sandbox that holds data with a data-classification label (such as `phi`) that is not listed
    /// here.
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    pub cleared_for: Labels,
    /// Has the guest's proxy authenticate each request with a token.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token_exchange: Option<TokenExchange>,
}

/// Requests that store nothing at their server.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Only {
    /// GET and HEAD.
    Download,
    /// Those of `git clone` and `git fetch`.
    GitFetch,
}

pub(crate) const EMPTY_LIST: &str =
    "an empty list matches nothing; leave it out to match everything";

/// A list that has lost its last entry must not come to mean all.
fn not_empty<'de, D: Deserializer<'de>, T: Deserialize<'de>>(input: D) -> Result<Vec<T>, D::Error> {
    Some(Vec::deserialize(input)?)
        .filter(|list| !list.is_empty())
        .ok_or_else(|| de::Error::custom(EMPTY_LIST))
}

/// How the guest's proxy trades a JWT SVID for a token, by RFC 8693.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct TokenExchange {
    /// The token service. The workload need not be able to reach it.
    pub endpoint: Url,
    /// The audience of the JWT SVID, which the workload cannot request.
    pub svid_audience: String,
    /// The RFC 8693 parameter of the same name.
    pub audience: Option<String>,
    /// The RFC 8693 parameter of the same name.
    pub scope: Option<String>,
}

impl EgressRule {
    /// The port that the rule applies to.
    pub fn port(&self) -> u16 {
        self.port.or(self.protocol.default_port()).unwrap_or_default()
    }

    /// Whether the rule lets out bytes that the guest's proxy has not encrypted.
    pub fn host_may_read(&self) -> bool {
        self.protocol != Protocol::Https && self.action != Action::Deny
    }

    pub(crate) fn limits_methods(&self) -> bool {
        !self.methods.is_empty() || self.only.is_some()
    }

    /// Whether the rule applies to `port`.
    fn is_for(&self, port: u16) -> bool {
        self.port() == port || (self.action == Action::Deny && self.port.is_none())
    }

    fn covers(
        &self,
        request: Option<(&str, &RequestPath)>,
        is_match: impl Fn(&PathPattern, &RequestPath) -> bool,
    ) -> bool {
        request.is_none_or(|(method, path)| {
            self.covers_path(path, is_match)
                && match self.only {
                    Some(Only::Download) => matches!(method, "GET" | "HEAD"),
                    Some(Only::GitFetch) => path.is_git_fetch(method),
                    None => {
                        self.methods.is_empty()
                            || self.methods.iter().any(|it| it.eq_ignore_ascii_case(method))
                    }
                }
        })
    }

    fn covers_path(
        &self,
        path: &RequestPath,
        is_match: impl Fn(&PathPattern, &RequestPath) -> bool,
    ) -> bool {
        self.paths.is_empty() || self.paths.iter().any(|pattern| is_match(pattern, path))
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        require(self.port() > 0 || self.is_for(1), format_args!("{self}: it needs a port"))?;
        require(
            self.protocol != Protocol::Tcp || (!self.limits_methods() && self.paths.is_empty()),
            format_args!("{self}: a TCP rule has no methods or paths"),
        )?;
        require(
            self.protocol == Protocol::Https || self.token_exchange.is_none(),
            format_args!("{self}: a token travels only over https"),
        )?;
        require(
            self.only.is_none() || (self.methods.is_empty() && self.action == Action::Allow),
            format_args!("{self}: a rule with `only` has no methods and no action"),
        )?;
        self.methods.iter().try_for_each(|method| {
            is_method(&method.to_ascii_uppercase())
                .then_some(())
                .ok_or_else(|| expected("a method such as GET", method))
        })
    }
}

fn is_method(text: &str) -> bool {
    (1..=20).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'-')
}

impl FromStr for EgressRule {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let (protocol, rest) = Protocol::split(text.trim())?;
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let (host, port) = host_and_port(authority, protocol)?;
        let paths = (path.len() > 1).then(|| path.parse()).into_iter().collect::<Result<_, _>>()?;
        let rule = Self {
            host,
            port: Some(port),
            protocol,
            methods: Vec::new(),
            paths,
            only: None,
            action: Action::Allow,
            cleared_for: Labels::new(),
            token_exchange: None,
        };
        rule.check().map(|()| rule)
    }
}

impl fmt::Display for EgressRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}:{}", self.protocol, self.host, self.port())?;
        self.paths
            .iter()
            .enumerate()
            .try_for_each(|(index, path)| write!(f, "{}{path}", if index > 0 { " " } else { "" }))
    }
}

/// A workload's egress rules, found by host.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Vec<EgressRule>", into = "Vec<EgressRule>")]
pub struct Egress {
    rules: Vec<EgressRule>,
    by_host: HashMap<String, Vec<usize>>,
}

impl From<Vec<EgressRule>> for Egress {
    fn from(rules: Vec<EgressRule>) -> Self {
        let mut by_host = HashMap::<_, Vec<_>>::new();
        rules
            .iter()
            .enumerate()
            .for_each(|(index, rule)| by_host.entry(rule.host.key()).or_default().push(index));
        Self { rules, by_host }
    }
}

impl From<Egress> for Vec<EgressRule> {
    fn from(egress: Egress) -> Self {
        egress.rules
    }
}

/// The rules' decision on a request or connection that they do not deny.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Ruling<'a> {
    /// Never [`Action::Deny`].
    pub action: Action,
    /// From the first rule that has one, starting with the most specific host.
    pub token_exchange: Option<&'a TokenExchange>,
    /// Whether the rules might decide otherwise on another method, so the request must not override its own.
    pub depends_on_method: bool,
    /// Whether only rules with [`Only::GitFetch`] grant it.
    pub is_git_fetch: bool,
}

impl Egress {
    /// The rules in their written order.
    pub fn rules(&self) -> &[EgressRule] {
        &self.rules
    }

    /// Adds those of `rules` that it lacks.
    pub fn extend(&mut self, rules: impl IntoIterator<Item = EgressRule>) {
        let mut all = std::mem::take(&mut self.rules);
        for rule in rules {
            if !all.contains(&rule) {
                all.push(rule);
            }
        }
        *self = all.into();
    }

    pub(crate) fn retain(&mut self, is_kept: impl Fn(&EgressRule) -> bool) {
        self.rules.retain(is_kept);
        *self = std::mem::take(&mut self.rules).into();
    }

    /// Where a plain HTTP request for `destination` goes over HTTPS instead. apt's sources are `http://` URLs,
    /// and a rule for plain HTTP would let the workload write to the host.
    pub fn secured(&self, destination: &Destination) -> Option<Destination> {
        let secure = Destination { host: destination.host.clone(), port: 443 };
        let downloads = |rule: &EgressRule| {
            rule.protocol == Protocol::Https && rule.only == Some(Only::Download)
        };
        (destination.port == 80
            && self.of(destination).all(|rule| rule.action == Action::Deny && rule.port.is_none())
            && self.of(&secure).any(downloads))
        .then_some(secure)
    }

    fn of_host<'a>(&'a self, host: &Host) -> impl Iterator<Item = &'a EgressRule> {
        keys(host)
            .filter_map(|key| self.by_host.get(key))
            .flatten()
            .map(|index| &self.rules[*index])
    }

    /// The rules that match `destination`, whatever their action.
    pub fn of<'a>(&'a self, destination: &Destination) -> impl Iterator<Item = &'a EgressRule> {
        self.of_host(&destination.host).filter(|rule| rule.is_for(destination.port))
    }

    /// Whether any rule grants anything at `host`.
    pub fn knows(&self, host: &Host) -> bool {
        self.of_host(host).any(|rule| rule.action != Action::Deny)
    }

    /// `destination` with `_` in place of the DNS labels that a wildcard leaves to the workload's choice.
    pub fn with_wildcard_masked(&self, destination: &Destination) -> Destination {
        let pattern =
            self.of(destination).next().map(|rule| rule.host.to_string().replace('*', "_"));
        Destination {
            host: pattern
                .and_then(|it| it.parse().ok())
                .unwrap_or_else(|| destination.host.clone()),
            port: destination.port,
        }
    }

    /// `None` if no rule grants anything there.
    pub fn protocol(&self, destination: &Destination) -> Option<Protocol> {
        let mut protocols = self
            .of(destination)
            .filter(|rule| rule.action != Action::Deny)
            .map(|rule| rule.protocol);
        let first = protocols.next()?;
        Some(if first == Protocol::Https { first } else { protocols.fold(first, Ord::min) })
    }

    /// Decides on a request, or without one on a TCP connection, for a sandbox that holds `labels`.
    pub fn decide(
        &self,
        protocol: Protocol,
        destination: &Destination,
        request: Option<(&str, &RequestPath)>,
        labels: &Labels,
    ) -> Result<Ruling<'_>, Error> {
        require(
            request.is_none_or(|(method, _)| is_method(method)),
            "a method has 1 to 20 capital letters",
        )?;
        require(
            request.is_none() == (protocol == Protocol::Tcp),
            "only HTTP has requests, and it always does",
        )?;
        let wanted = fmt::from_fn(|f| match protocol {
            Protocol::Https => f.write_str(&destination.authority(protocol)),
            _ => write!(f, "{protocol}://{}", destination.authority(protocol)),
        });
        let mut ruling = Ruling {
            action: Action::Allow,
            token_exchange: None,
            depends_on_method: false,
            is_git_fetch: true,
        };
        let mut grants_any_method = false;
        let mut is_granted = false;
        let mut is_cleared = false;
        let as_get =
            request.map(|(method, path)| (if method == WEBSOCKET { "GET" } else { method }, path));
        let chosen = self.protocol(destination);
        // Whether `protocol` is the one that the rules choose for this destination.
        let is_spoken = chosen == Some(protocol);
        for rule in self.of(destination) {
            if rule.action > ruling.action
                && [request, as_get].into_iter().any(|it| rule.covers(it, PathPattern::restricts))
            {
                ruling.action = rule.action;
            }
            ruling.depends_on_method |= rule.limits_methods()
                && (rule.action != Action::Allow || rule.token_exchange.is_some())
                && request.is_some_and(|(_, path)| rule.covers_path(path, PathPattern::restricts));
            if is_spoken && rule.protocol == protocol && rule.covers(request, PathPattern::grants) {
                is_granted = true;
                if labels.is_subset(&rule.cleared_for) {
                    is_cleared = true;
                    grants_any_method |= !rule.limits_methods();
                    ruling.is_git_fetch &= rule.only == Some(Only::GitFetch);
                }
                ruling.token_exchange = ruling.token_exchange.or(rule.token_exchange.as_ref());
            }
        }
        ruling.depends_on_method |= !grants_any_method;
        match ruling.action {
            Action::Deny => Err(Error(format!("a rule of this workload denies that at {wanted}"))),
            _ if is_cleared => Ok(ruling),
            _ if is_granted => Err(uncleared(format_args!("the rule for {wanted}"), labels)),
            _ if is_spoken && self.of(destination).all(|rule| rule.only.is_some()) => {
                Err(Error(format!(
                    "the rules allow only certain downloads from {wanted}; for more, ask the workload's owner for --allow-egress {wanted}/PATH"
                )))
            }
            _ if is_spoken => Err(Error(format!(
                "no rule allows this method and path; ask the workload's owner for --allow-egress {wanted}/PATH"
            ))),
            // A rule for this protocol would not help, since the safer protocol would still hold.
            _ => Err(Error(match chosen.filter(|chosen| *chosen < protocol) {
                Some(safer) => format!("the rules allow this destination over {safer} only"),
                None => format!(
                    "no rule allows this destination; ask the workload's owner for --allow-egress {wanted}"
                ),
            })),
        }
    }
}
