//! How a secret may be used.

use std::collections::BTreeSet;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{Destination, Egress, Error, Label, Labels, Protocol, RequestPath, expected, require};

const MAX_DESTINATIONS: usize = 32;
const MAX_USER_BYTES: usize = 256;
/// Headers, query parameters, cookies and path prefixes together.
const MAX_PLACES: usize = 16;
const MAX_NAME_BYTES: usize = 256;
const MAX_VARIABLES: usize = 4;
/// A command cannot start if its whole environment passes 2 MiB.
const MAX_VARIABLE_BYTES: usize = 8 << 10;
const CREDENTIAL_ENDINGS: [&str; 5] = ["KEY", "KEY_ID", "PASSWORD", "SECRET", "TOKEN"];
/// These frame or route a request.
const RESERVED_HEADERS: [&str; 9] = [
    "connection",
    "content-length",
    "expect",
    "host",
    "proxy-authorization",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

/// The terms of use of one version of a secret. The default is readable, with no label.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct SecretTerms {
    /// If set, the workload gets only a surrogate.
    pub brokering: Option<Brokering>,
    /// A sandbox that is given the secret gains these data-classification labels, which restrict where it may connect.
    pub labels: Labels,
    /// The environment variables that hold the value, or its surrogate.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub variables: BTreeSet<String>,
}

/// Where the guest's proxy swaps the real value in.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Brokering {
    /// Only for these destinations.
    pub destinations: BTreeSet<Destination>,
    /// In these headers. In JSON, one name stands without a list.
    #[serde(rename = "header", serialize_with = "write_names", deserialize_with = "read_names")]
    pub headers: BTreeSet<String>,
    /// In `Basic`, only as this user's password. If the workload chose the name, it could pad the
    /// value until a server echoes only a part of it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    /// As the value of these query parameters.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub query_parameters: BTreeSet<String>,
    /// As the value of these cookies.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub cookies: BTreeSet<String>,
    /// In a path that starts with one of these, such as `/v3/` or `/bot`, as the rest of that segment.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub path_prefixes: BTreeSet<String>,
    /// A request that is signed with the surrogate by AWS Signature Version 4 is signed again with the value.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub aws_sigv4: bool,
}

fn write_names<S: Serializer>(names: &BTreeSet<String>, output: S) -> Result<S::Ok, S::Error> {
    match names.first() {
        Some(name) if names.len() == 1 => name.serialize(output),
        _ => names.serialize(output),
    }
}

fn read_names<'de, D: Deserializer<'de>>(input: D) -> Result<BTreeSet<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Names {
        One(String),
        Many(BTreeSet<String>),
    }
    Ok(match Names::deserialize(input)? {
        Names::One(name) => [name].into(),
        Names::Many(names) => names,
    })
}

impl Brokering {
    /// In one header, by default `Authorization`.
    pub fn new(destinations: impl IntoIterator<Item = Destination>, header: Option<&str>) -> Self {
        Self {
            destinations: destinations.into_iter().collect(),
            headers: [header.unwrap_or("authorization").to_ascii_lowercase()].into(),
            user: None,
            query_parameters: BTreeSet::new(),
            cookies: BTreeSet::new(),
            path_prefixes: BTreeSet::new(),
            aws_sigv4: false,
        }
    }

    /// Whether the value itself may travel, and not only a signature that is made with it.
    pub fn is_sent(&self) -> bool {
        self.place_count() > 0
    }

    fn place_count(&self) -> usize {
        [&self.headers, &self.query_parameters, &self.cookies, &self.path_prefixes]
            .map(BTreeSet::len)
            .into_iter()
            .sum()
    }

    fn check(&self, egress: &Egress) -> Result<(), Error> {
        require(
            (1..=MAX_DESTINATIONS).contains(&self.destinations.len()),
            format_args!("a secret is brokered for 1 to {MAX_DESTINATIONS} destinations"),
        )?;
        require(
            self.place_count() <= MAX_PLACES && (self.is_sent() || self.aws_sigv4),
            format_args!(
                "a secret is brokered in 1 to {MAX_PLACES} headers, query parameters, cookies and paths"
            ),
        )?;
        for header in &self.headers {
            let is_name = (1..=64).contains(&header.len())
                && header.bytes().all(|byte| {
                    byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"-_".contains(&byte)
                });
            if !is_name || RESERVED_HEADERS.contains(&header.as_str()) {
                return Err(expected("the name of a header that carries a credential", header));
            }
        }
        self.query_parameters.iter().try_for_each(|name| check_name("a query parameter", name))?;
        self.cookies.iter().try_for_each(|name| check_name("a cookie", name))?;
        for prefix in &self.path_prefixes {
            let is_plain = prefix.len() <= MAX_NAME_BYTES
                && prefix.bytes().all(|byte| byte.is_ascii_graphic() && !b"?*{".contains(&byte));
            if !is_plain || prefix.parse::<RequestPath>().is_err() {
                return Err(expected("what comes before the secret, such as /v3/ or /bot", prefix));
            }
        }
        if let Some(user) = &self.user
            && (user.len() > MAX_USER_BYTES
                || user.contains(|it: char| it == ':' || it.is_control()))
        {
            return Err(expected("a user name of at most 256 bytes, with no colon", user));
        }
        self.destinations.iter().try_for_each(|it| require_https("a secret", it, egress))
    }
}

pub(crate) fn check_name(of: &str, name: &str) -> Result<(), Error> {
    let is_name = (1..=MAX_NAME_BYTES).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_graphic() && !b"=;&#,\"".contains(&byte));
    is_name.then_some(()).ok_or_else(|| expected(format_args!("the name of {of}"), name))
}

pub(crate) fn require_https(what: &str, to: &Destination, egress: &Egress) -> Result<(), Error> {
    match egress.protocol(to) {
        None | Some(Protocol::Https) => Ok(()),
        Some(protocol) => Err(Error(format!(
            "{what} cannot be brokered for {to}: its rule is {protocol}, which the host may read"
        ))),
    }
}

/// What an environment variable holds of a secret's `value`: its text, without a byte order mark or final line
/// ends.
pub fn variable_value(value: &[u8]) -> Result<&str, Error> {
    let text = str::from_utf8(value).ok();
    let text = text.filter(|it| it.len() <= MAX_VARIABLE_BYTES && !it.contains('\0'));
    let text = text.ok_or_else(|| {
        Error(format!("a secret in a variable is text of at most {MAX_VARIABLE_BYTES} bytes"))
    })?;
    Ok(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']))
}

/// A locked workload runs only its image, and a variable such as `BASH_ENV` would run code from elsewhere.
pub fn check_locked_variable(name: &str) -> Result<(), Error> {
    require(
        CREDENTIAL_ENDINGS.iter().any(|ending| name.ends_with(ending)),
        format_args!(
            "the variable {name} could change what a locked workload runs; its name must end in one of {}",
            CREDENTIAL_ENDINGS.join(", ")
        ),
    )
}

impl SecretTerms {
    /// Whether the real value may go to `destination` in a request.
    pub fn brokers_for(&self, destination: &Destination) -> bool {
        self.brokering.as_ref().is_some_and(|it| it.destinations.contains(destination))
    }

    /// Fails if the terms exceed a limit, or `egress` would show a brokered value to the host.
    pub fn check(&self, egress: &Egress) -> Result<(), Error> {
        require(
            self.labels.len() <= Label::MAX_COUNT,
            format_args!("a secret has at most {} labels", Label::MAX_COUNT),
        )?;
        require(
            self.variables.len() <= MAX_VARIABLES,
            format_args!("a secret is in at most {MAX_VARIABLES} variables"),
        )?;
        for name in &self.variables {
            let is_name = name.len() <= MAX_NAME_BYTES
                && name.starts_with(|first: char| !first.is_ascii_digit())
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
            if !is_name {
                return Err(expected("a variable's name, such as OPENAI_API_KEY", name));
            }
        }
        self.brokering.iter().try_for_each(|it| it.check(egress))
    }
}
