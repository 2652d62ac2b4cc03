//! A workload's rules, as flags and as text.
//!
//! A command manifest is a named list of the paths, secrets and hosts that one command may use.
//! Peers are other sandboxes that it may call or be called by. A sandbox that holds labelled data
//! reaches only destinations that are "cleared for" those labels. A tied CA is trusted only for the
//! hosts that it names.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use clap::Args;
use sealroom_sdk::rules::{
    Action, Certificate, Destination, EgressRule, HostPattern, Mirror, Only, Rules, TiedCa,
};
use sealroom_util::{Sha256Digest, file};

#[derive(Args)]
pub(crate) struct RuleArgs {
    /// Add a destination that its sandboxes may reach over HTTPS, such as api.example.com,
    /// *.example.com or example.com/v1/*. With http:// or tcp:// the host can read the traffic
    #[arg(long, value_name = "HOST[:PORT]")]
    allow_egress: Vec<EgressRule>,
    /// Allow downloads, and no uploads, from the public registries of apt, PyPI, npm and cargo, and
    /// fetches from the public git hosts
    #[arg(long)]
    allow_packages: bool,
    /// Allow downloads from a mirror in place of the public registry, and point the clients at it.
    /// KIND is apt, pypi, npm, cargo or git
    #[arg(long, value_name = "KIND=URL")]
    package_mirror: Vec<Mirror>,
    /// Give the workload only surrogates of the cookies that this site sets, as is done for each
    /// destination of a brokered secret
    #[arg(long, value_name = "HOST[:PORT]")]
    broker_cookies: Vec<Destination>,
    /// A private CA for its upstreams, or for HOST alone, or a server's own certificate, in PEM. In an
    /// update, these replace the list
    #[arg(long, value_name = "[HOST=]FILE")]
    upstream_ca: Vec<PathBuf>,
    /// A port on which its peers may call it. In an update, these replace the list
    #[arg(long, value_name = "PORT", value_parser = clap::value_parser!(u16).range(1..))]
    peer_port: Vec<u16>,
    /// A file of rules for egress, commands, approvals, command manifests, labels and MCP servers.
    /// It replaces the earlier rules, and the flags above add to it
    #[arg(long, value_name = "FILE")]
    rules: Option<PathBuf>,
}

impl RuleArgs {
    pub(crate) fn is_empty(&self) -> bool {
        self.allow_egress.is_empty()
            && !self.allow_packages
            && self.package_mirror.is_empty()
            && self.broker_cookies.is_empty()
            && self.upstream_ca.is_empty()
            && self.peer_port.is_empty()
            && self.rules.is_none()
    }

    pub(crate) fn applied_to(&self, mut current: Rules) -> anyhow::Result<Rules> {
        if !self.upstream_ca.is_empty() {
            current.upstream_ca.clear();
            current.tied_ca.clear();
        }
        if !self.peer_port.is_empty() {
            current.peer_ports.clear();
        }
        let mut rules = match &self.rules {
            Some(path) => Rules::from_toml(&file::read(path, file::MAX_TOML_BYTES)?)
                .with_context(|| path.display().to_string())?,
            None => current.clone(),
        };
        // Keep the CAs and peer ports that earlier flags have set, unless the file names its own.
        if rules.upstream_ca.is_empty() && rules.tied_ca.is_empty() {
            rules.upstream_ca = current.upstream_ca;
            rules.tied_ca = current.tied_ca;
        }
        if rules.peer_ports.is_empty() {
            rules.peer_ports = current.peer_ports;
        }
        rules.peer_ports.extend(&self.peer_port);
        rules.egress.extend(self.allow_egress.iter().cloned());
        rules.use_mirrors(&self.package_mirror);
        if self.allow_packages {
            rules.allow_public_packages();
        }
        rules.cookies.sites.extend(self.broker_cookies.iter().cloned());
        for (host, path) in self.upstream_ca.iter().map(|it| split_host(it)) {
            for certificate in sealroom_https::read_roots(path)?.into_iter().map(Certificate) {
                match host.clone() {
                    Some(host) => rules.tied_ca.push(TiedCa { host, certificate }),
                    None => rules.upstream_ca.push(certificate),
                }
            }
        }
        Ok(rules.require_matchable()?)
    }
}

/// Splits `HOST=FILE`. If a file exists under the whole argument, it is not split.
fn split_host(argument: &Path) -> (Option<HostPattern>, &Path) {
    let split = || {
        let (host, path) = argument.to_str().filter(|_| !argument.exists())?.split_once('=')?;
        Some((Some(host.parse().ok()?), Path::new(path)))
    };
    split().unwrap_or((None, argument))
}

/// Removes the rules that allow `unwanted`, or with `None` all rules that allow. Rules that
/// restrict are kept. So are the sites whose cookies are brokered, which a later flag may allow again.
pub(crate) fn remove_egress(
    rules: &mut Rules,
    unwanted: Option<&EgressRule>,
) -> anyhow::Result<()> {
    let is_named = |rule: &EgressRule| {
        unwanted.is_none_or(|it| {
            (&it.host, it.port(), it.protocol) == (&rule.host, rule.port(), rule.protocol)
                && (it.paths.is_empty() || it.paths == rule.paths)
        })
    };
    let (gone, kept): (Vec<_>, Vec<_>) = rules
        .egress
        .rules()
        .iter()
        .cloned()
        .partition(|rule| rule.action == Action::Allow && is_named(rule));
    if let Some(unwanted) = unwanted {
        ensure!(
            !gone.is_empty(),
            "no rule simply allows {unwanted}; --rules FILE changes any other"
        );
    }
    rules.egress = kept.into();
    rules.mirrors.retain(|it| rules.egress.protocol(&it.destination) == Some(it.protocol));
    Ok(())
}

/// Describes the rules, one sentence for each.
pub(crate) fn describe(rules: &Rules) -> Vec<String> {
    let mut lines = Vec::new();
    let mut add = |line: std::fmt::Arguments<'_>| lines.push(format!("It {line}."));
    for rule in rules.egress.rules() {
        let methods: String =
            rule.methods.iter().map(|method| method.to_ascii_uppercase() + " ").collect();
        let methods = match rule.only {
            Some(Only::Download) => "downloads from ",
            Some(Only::GitFetch) => "git fetches from ",
            None => &methods,
        };
        let labels: String =
            rule.cleared_for.iter().map(|label| format!(", cleared for {label}")).collect();
        let token = rule
            .token_exchange
            .as_ref()
            .map(|it| format!(", with a token by {}", serde_json::json!(it)));
        let warning = if rule.host_may_read() { " (the host may read this)" } else { "" };
        add(format_args!(
            "{} {methods}{rule}{labels}{}{warning}",
            verb(rule.action),
            token.unwrap_or_default()
        ));
    }
    rules.mirrors.iter().for_each(|mirror| add(format_args!("uses the mirror {mirror}")));
    rules.cookies.sites.iter().for_each(|site| add(format_args!("brokers the cookies of {site}")));
    (rules.cookies.readable.iter())
        .for_each(|name| add(format_args!("may read the cookie {name}")));
    for rule in &rules.commands.rule {
        let manifest = rule
            .manifest
            .as_ref()
            .map(|name| format!(", under the manifest {name:?}"))
            .unwrap_or_default();
        let redacted = if rule.redact { ", redacted" } else { "" };
        add(format_args!(
            "{} the command {:?}{manifest}{redacted}",
            verb(rule.action),
            rule.starts_with
        ));
    }
    if rules.commands.default != Action::Allow {
        add(format_args!("{} any other command", verb(rules.commands.default)));
    }
    if rules.commands.redact {
        add(format_args!("redacts the output of every command"));
    }
    if rules.ask_timeout_seconds != Rules::default().ask_timeout_seconds {
        add(format_args!("waits {} s for an administrator", rules.ask_timeout_seconds));
    }
    rules.webhook.iter().for_each(|url| add(format_args!("has the webhook {url}")));
    for (name, manifest) in &rules.manifest {
        add(format_args!("has the manifest {name:?}: {}", serde_json::json!(manifest)));
    }
    rules.peer.iter().for_each(|it| add(format_args!("clears the peer {}", serde_json::json!(it))));
    rules
        .peer_ports
        .iter()
        .for_each(|port| add(format_args!("takes its peers' calls on port {port}")));
    let tied = rules.tied_ca.iter().map(|it| (&it.certificate, it.host.to_string()));
    for (certificate, hosts) in
        rules.upstream_ca.iter().map(|it| (it, "any upstream".to_owned())).chain(tied)
    {
        let id = Sha256Digest::of(&certificate.0).to_string();
        if certificate.is_authority() {
            add(format_args!("trusts the CA {id:.16} for {hosts}"));
        } else {
            add(format_args!("trusts the server's certificate {id:.16}"));
        }
    }
    let servers = rules.mcp.iter().map(|(name, server)| {
        format!("Its Python can import mcp_servers.{name}, for {}.", server.url)
    });
    lines.extend(servers);
    lines
}

fn verb(action: Action) -> &'static str {
    match action {
        Action::Allow => "allows",
        Action::Webhook => "asks the webhook about",
        Action::Ask => "asks an administrator about",
        _ => "denies",
    }
}
