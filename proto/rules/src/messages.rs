//! Conversions to and from the messages of `rules.proto`. A part that is missing or unknown is an
//! error, and never gets the default that it has in a file.
//!
//! A `Manifest` lists what one command may use. A `Subject` is the request, connection or command that the
//! verifier is asked to decide on.
//!
//! A *tied* CA is trusted for one destination only.

use std::fmt::Display;
use std::str::FromStr;

use sealroom_proto::v1;
use sealroom_proto::v1::secret_terms::Access;
use sealroom_proto::v1::{selection, subject};

use crate::egress::EMPTY_LIST;
use crate::{
    Action, Brokering, Certificate, CommandRule, Commands, Cookies, Details, EgressRule, Error,
    Manifest, McpServer, Only, PeerClearance, Protocol, Rules, SecretTerms, Subject, TiedCa,
    TokenExchange, require,
};

/// The version of a message with `only` or `cookie_sites`. A receiver that would ignore them refuses it.
const NARROWED_VERSION: u32 = 2;

fn unset(name: &str) -> Error {
    Error(format!("{name} is unset or unknown"))
}

fn parse<T: FromStr<Err: Display>>(text: String) -> Result<T, Error> {
    text.parse().map_err(|error: T::Err| Error(error.to_string()))
}

fn parse_all<T: FromStr<Err: Display>, C: FromIterator<T>>(texts: Vec<String>) -> Result<C, Error> {
    texts.into_iter().map(parse).collect()
}

fn texts(values: impl IntoIterator<Item: Display>) -> Vec<String> {
    values.into_iter().map(|value| value.to_string()).collect()
}

fn convert_all<M, T: TryFrom<M, Error = Error>>(messages: Vec<M>) -> Result<Vec<T>, Error> {
    messages.into_iter().map(T::try_from).collect()
}

fn convert_named<M, T: TryFrom<M, Error = Error>>(
    (name, message): (String, M),
) -> Result<(String, T), Error> {
    Ok((name, message.try_into()?))
}

fn read_port(number: u32) -> Result<u16, Error> {
    number.try_into().map_err(|_| Error(format!("expected a port up to 65535, found {number}")))
}

fn write_action(action: Action) -> i32 {
    i32::from(match action {
        Action::Allow => v1::Action::Allow,
        Action::Webhook => v1::Action::Webhook,
        Action::Ask => v1::Action::Ask,
        Action::Deny => v1::Action::Deny,
    })
}

fn read_action(number: i32) -> Result<Action, Error> {
    match v1::Action::try_from(number) {
        Ok(v1::Action::Allow) => Ok(Action::Allow),
        Ok(v1::Action::Webhook) => Ok(Action::Webhook),
        Ok(v1::Action::Ask) => Ok(Action::Ask),
        Ok(v1::Action::Deny) => Ok(Action::Deny),
        Ok(v1::Action::Unspecified) | Err(_) => Err(unset("action")),
    }
}

fn write_protocol(protocol: Protocol) -> i32 {
    i32::from(match protocol {
        Protocol::Https => v1::Protocol::Https,
        Protocol::Http => v1::Protocol::Http,
        Protocol::Tcp => v1::Protocol::Tcp,
    })
}

fn read_protocol(number: i32) -> Result<Protocol, Error> {
    match v1::Protocol::try_from(number) {
        Ok(v1::Protocol::Https) => Ok(Protocol::Https),
        Ok(v1::Protocol::Http) => Ok(Protocol::Http),
        Ok(v1::Protocol::Tcp) => Ok(Protocol::Tcp),
        Ok(v1::Protocol::Unspecified) | Err(_) => Err(unset("protocol")),
    }
}

fn write_only(only: Only) -> i32 {
    i32::from(match only {
        Only::Download => v1::Only::Download,
        Only::GitFetch => v1::Only::GitFetch,
    })
}

fn read_only(number: i32) -> Result<Only, Error> {
    match v1::Only::try_from(number) {
        Ok(v1::Only::Download) => Ok(Only::Download),
        Ok(v1::Only::GitFetch) => Ok(Only::GitFetch),
        Ok(v1::Only::Unspecified) | Err(_) => Err(unset("only")),
    }
}

/// In an [`EgressRule`], an empty list matches everything.
fn write_selection(list: &[impl Display]) -> v1::Selection {
    let kind = if list.is_empty() {
        selection::Kind::All(v1::Empty {})
    } else {
        selection::Kind::Only(v1::Values { values: texts(list) })
    };
    v1::Selection { kind: Some(kind) }
}

fn read_selection<T: FromStr<Err: Display>>(
    message: Option<v1::Selection>,
    name: &str,
) -> Result<Vec<T>, Error> {
    match message.and_then(|it| it.kind).ok_or_else(|| unset(name))? {
        selection::Kind::All(_) => Ok(Vec::new()),
        selection::Kind::Only(list) => {
            require(!list.values.is_empty(), EMPTY_LIST)?;
            parse_all(list.values)
        }
    }
}

impl From<&Rules> for v1::Rules {
    fn from(rules: &Rules) -> Self {
        // With no `..`, a new field does not compile until it is sent too.
        let Rules {
            version,
            webhook,
            ask_timeout_seconds,
            upstream_ca,
            tied_ca,
            egress,
            commands,
            manifest,
            peer,
            peer_ports,
            mcp,
            mirrors,
            cookies,
        } = rules;
        let is_narrowed =
            !cookies.sites.is_empty() || egress.rules().iter().any(|it| it.only.is_some());
        Self {
            version: if is_narrowed { NARROWED_VERSION } else { *version },
            webhook: webhook.as_ref().map(ToString::to_string),
            ask_timeout_seconds: *ask_timeout_seconds,
            upstream_ca: upstream_ca.iter().map(|it| it.0.clone()).collect(),
            tied_ca: tied_ca.iter().map(Into::into).collect(),
            egress: egress.rules().iter().map(Into::into).collect(),
            commands: Some(commands.into()),
            manifests: manifest.iter().map(|(name, it)| (name.clone(), it.into())).collect(),
            peers: peer.iter().map(Into::into).collect(),
            peer_ports: peer_ports.iter().copied().map(u32::from).collect(),
            mcp_servers: mcp.iter().map(|(name, it)| (name.clone(), it.into())).collect(),
            mirrors: texts(mirrors),
            cookie_sites: texts(&cookies.sites),
            readable_cookies: texts(&cookies.readable),
        }
    }
}

impl TryFrom<v1::Rules> for Rules {
    type Error = Error;

    /// Runs the same checks as [`Rules::from_json`].
    fn try_from(it: v1::Rules) -> Result<Self, Error> {
        let rules = Self {
            version: if it.version == NARROWED_VERSION {
                crate::rules::VERSION
            } else {
                it.version
            },
            webhook: it.webhook.map(parse).transpose()?,
            ask_timeout_seconds: it.ask_timeout_seconds,
            upstream_ca: it.upstream_ca.into_iter().map(Certificate).collect(),
            tied_ca: convert_all(it.tied_ca)?,
            egress: convert_all::<_, EgressRule>(it.egress)?.into(),
            commands: it.commands.ok_or_else(|| unset("commands"))?.try_into()?,
            manifest: it.manifests.into_iter().map(convert_named).collect::<Result<_, _>>()?,
            peer: convert_all(it.peers)?,
            peer_ports: it.peer_ports.into_iter().map(read_port).collect::<Result<_, _>>()?,
            mcp: it.mcp_servers.into_iter().map(convert_named).collect::<Result<_, _>>()?,
            mirrors: parse_all(it.mirrors)?,
            cookies: Cookies {
                sites: parse_all(it.cookie_sites)?,
                readable: it.readable_cookies.into_iter().collect(),
            },
        };
        rules.checked()
    }
}

impl From<&TiedCa> for v1::TiedCa {
    fn from(it: &TiedCa) -> Self {
        Self { host: it.host.to_string(), certificate: it.certificate.0.clone() }
    }
}

impl TryFrom<v1::TiedCa> for TiedCa {
    type Error = Error;

    fn try_from(it: v1::TiedCa) -> Result<Self, Error> {
        Ok(Self { host: parse(it.host)?, certificate: Certificate(it.certificate) })
    }
}

impl From<&EgressRule> for v1::EgressRule {
    fn from(it: &EgressRule) -> Self {
        Self {
            host: it.host.to_string(),
            port: it.port.map(u32::from),
            protocol: write_protocol(it.protocol),
            methods: Some(write_selection(&it.methods)),
            paths: Some(write_selection(&it.paths)),
            only: it.only.map(write_only),
            action: write_action(it.action),
            cleared_for: texts(&it.cleared_for),
            token_exchange: it.token_exchange.as_ref().map(Into::into),
        }
    }
}

impl TryFrom<v1::EgressRule> for EgressRule {
    type Error = Error;

    fn try_from(it: v1::EgressRule) -> Result<Self, Error> {
        Ok(Self {
            host: parse(it.host)?,
            port: it.port.map(read_port).transpose()?,
            protocol: read_protocol(it.protocol)?,
            methods: read_selection(it.methods, "methods")?,
            paths: read_selection(it.paths, "paths")?,
            only: it.only.map(read_only).transpose()?,
            action: read_action(it.action)?,
            cleared_for: parse_all(it.cleared_for)?,
            token_exchange: it.token_exchange.map(TryInto::try_into).transpose()?,
        })
    }
}

impl From<&TokenExchange> for v1::TokenExchange {
    fn from(it: &TokenExchange) -> Self {
        Self {
            endpoint: it.endpoint.to_string(),
            svid_audience: it.svid_audience.clone(),
            audience: it.audience.clone(),
            scope: it.scope.clone(),
        }
    }
}

impl TryFrom<v1::TokenExchange> for TokenExchange {
    type Error = Error;

    fn try_from(it: v1::TokenExchange) -> Result<Self, Error> {
        let v1::TokenExchange { endpoint, svid_audience, audience, scope } = it;
        Ok(Self { endpoint: parse(endpoint)?, svid_audience, audience, scope })
    }
}

impl From<&Commands> for v1::CommandRules {
    fn from(it: &Commands) -> Self {
        Self {
            default_action: write_action(it.default),
            redact: Some(it.redact),
            rules: it.rule.iter().map(Into::into).collect(),
        }
    }
}

impl TryFrom<v1::CommandRules> for Commands {
    type Error = Error;

    fn try_from(it: v1::CommandRules) -> Result<Self, Error> {
        Ok(Self {
            default: read_action(it.default_action)?,
            redact: it.redact.ok_or_else(|| unset("redact"))?,
            rule: convert_all(it.rules)?,
        })
    }
}

impl From<&CommandRule> for v1::CommandRule {
    fn from(it: &CommandRule) -> Self {
        Self {
            starts_with: it.starts_with.clone(),
            action: write_action(it.action),
            manifest: it.manifest.clone(),
            redact: Some(it.redact),
        }
    }
}

impl TryFrom<v1::CommandRule> for CommandRule {
    type Error = Error;

    fn try_from(it: v1::CommandRule) -> Result<Self, Error> {
        Ok(Self {
            starts_with: it.starts_with,
            action: read_action(it.action)?,
            manifest: it.manifest,
            redact: it.redact.ok_or_else(|| unset("redact"))?,
        })
    }
}

impl From<&Manifest> for v1::CommandManifest {
    fn from(it: &Manifest) -> Self {
        Self {
            read: it.read.clone(),
            write: it.write.clone(),
            hosts: texts(&it.hosts),
            secrets: texts(&it.secrets),
        }
    }
}

impl TryFrom<v1::CommandManifest> for Manifest {
    type Error = Error;

    fn try_from(it: v1::CommandManifest) -> Result<Self, Error> {
        let v1::CommandManifest { read, write, hosts, secrets } = it;
        Ok(Self { read, write, hosts: parse_all(hosts)?, secrets: parse_all(secrets)? })
    }
}

impl From<&PeerClearance> for v1::PeerClearance {
    fn from(it: &PeerClearance) -> Self {
        Self {
            domain: it.domain.as_ref().map(ToString::to_string),
            workload: it.workload.to_string(),
            cleared_for: texts(&it.cleared_for),
        }
    }
}

impl TryFrom<v1::PeerClearance> for PeerClearance {
    type Error = Error;

    fn try_from(it: v1::PeerClearance) -> Result<Self, Error> {
        Ok(Self {
            domain: it.domain.map(parse).transpose()?,
            workload: parse(it.workload)?,
            cleared_for: parse_all(it.cleared_for)?,
        })
    }
}

impl From<&McpServer> for v1::McpServer {
    fn from(it: &McpServer) -> Self {
        Self {
            url: it.url.to_string(),
            secret: it.secret.as_ref().map(ToString::to_string),
            header: it.header.clone(),
        }
    }
}

impl TryFrom<v1::McpServer> for McpServer {
    type Error = Error;

    fn try_from(it: v1::McpServer) -> Result<Self, Error> {
        let v1::McpServer { url, secret, header } = it;
        Ok(Self { url: parse(url)?, secret: secret.map(parse).transpose()?, header })
    }
}

impl From<&SecretTerms> for v1::SecretTerms {
    fn from(it: &SecretTerms) -> Self {
        let access = match &it.brokering {
            Some(brokering) => Access::Brokered(brokering.into()),
            None => Access::Readable(v1::Empty {}),
        };
        Self {
            access: Some(access),
            data_labels: texts(&it.labels),
            variables: texts(&it.variables),
        }
    }
}

impl TryFrom<v1::SecretTerms> for SecretTerms {
    type Error = Error;

    fn try_from(it: v1::SecretTerms) -> Result<Self, Error> {
        let brokering = match it.access.ok_or_else(|| unset("access"))? {
            Access::Brokered(brokering) => Some(brokering.try_into()?),
            Access::Readable(_) => None,
        };
        Ok(Self {
            brokering,
            labels: parse_all(it.data_labels)?,
            variables: it.variables.into_iter().collect(),
        })
    }
}

impl From<&Brokering> for v1::Brokering {
    fn from(it: &Brokering) -> Self {
        Self {
            destinations: texts(&it.destinations),
            headers: texts(&it.headers),
            basic_user: it.user.clone(),
            query_parameters: texts(&it.query_parameters),
            cookies: texts(&it.cookies),
            path_prefixes: texts(&it.path_prefixes),
            aws_sigv4: it.aws_sigv4,
        }
    }
}

impl TryFrom<v1::Brokering> for Brokering {
    type Error = Error;

    fn try_from(it: v1::Brokering) -> Result<Self, Error> {
        require(!it.destinations.is_empty(), unset("destinations"))?;
        let brokering = Self {
            destinations: parse_all(it.destinations)?,
            headers: it.headers.into_iter().collect(),
            user: it.basic_user,
            query_parameters: it.query_parameters.into_iter().collect(),
            cookies: it.cookies.into_iter().collect(),
            path_prefixes: it.path_prefixes.into_iter().collect(),
            aws_sigv4: it.aws_sigv4,
        };
        require(brokering.is_sent() || brokering.aws_sigv4, unset("headers")).map(|()| brokering)
    }
}

impl From<&Subject> for v1::Subject {
    fn from(it: &Subject) -> Self {
        let kind = match it.clone() {
            Subject::Request { protocol, destination, method, path, details } => {
                subject::Kind::Request(subject::Request {
                    protocol: write_protocol(protocol),
                    destination: destination.to_string(),
                    method,
                    path,
                    details: details.map(write_details),
                })
            }
            Subject::Tunnel { destination } => {
                subject::Kind::Tunnel(subject::Tunnel { destination: destination.to_string() })
            }
            Subject::Command { arguments, environment, directory, manifest } => {
                subject::Kind::Command(subject::Command {
                    arguments,
                    environment,
                    directory,
                    manifest,
                })
            }
        };
        Self { kind: Some(kind) }
    }
}

impl TryFrom<v1::Subject> for Subject {
    type Error = Error;

    /// The error quotes nothing, since the workload chose the subject's content.
    fn try_from(it: v1::Subject) -> Result<Self, Error> {
        read_subject(it).map_err(|_| Error("expected a request or a command".to_owned()))
    }
}

fn read_subject(message: v1::Subject) -> Result<Subject, Error> {
    Ok(match message.kind.ok_or_else(|| unset("kind"))? {
        subject::Kind::Request(it) => Subject::Request {
            protocol: read_protocol(it.protocol)?,
            destination: parse(it.destination)?,
            method: it.method,
            path: it.path,
            details: it.details.map(read_details).transpose()?,
        },
        subject::Kind::Tunnel(it) => Subject::Tunnel { destination: parse(it.destination)? },
        subject::Kind::Command(subject::Command {
            arguments,
            environment,
            directory,
            manifest,
        }) => Subject::Command { arguments, environment, directory, manifest },
    })
}

fn write_details(it: Details) -> subject::Details {
    let header = |(name, value)| subject::Header { name, value };
    subject::Details {
        headers: it.headers.into_iter().map(header).collect(),
        body_bytes: it.body_bytes,
        body_sha256: it.body_sha256.as_bytes().to_vec(),
        body: it.body,
        body_base64: it.body_base64,
    }
}

fn read_details(it: subject::Details) -> Result<Details, Error> {
    Ok(Details {
        headers: it.headers.into_iter().map(|header| (header.name, header.value)).collect(),
        body_bytes: it.body_bytes,
        body_sha256: it.body_sha256.as_slice().try_into().map_err(|_| unset("body_sha256"))?,
        body: it.body,
        body_base64: it.body_base64,
    })
}
