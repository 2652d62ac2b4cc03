//! All the rules of one workload.

use std::collections::{BTreeMap, BTreeSet};

use sealroom_identity::{SpiffeId, TrustDomain, WorkloadName};
use sealroom_util::text;
use serde::{Deserialize, Serialize};

use crate::label::uncleared;
use crate::{
    Action, Certificate, CommandRuling, Commands, Cookies, Egress, Error, Labels, Manifest,
    McpServer, Mirror, TiedCa, Url, expected, require,
};

pub(crate) const VERSION: u32 = 1;
/// The size limit of the rules as JSON.
pub const MAX_BYTES: usize = 512 << 10;
const MAX_MANIFESTS: usize = 32;
const MAX_ASK_SECONDS: u32 = 3600;

/// The default allows no egress, and every command.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Rules {
    pub(crate) version: u32,
    /// Decides where an action is `webhook`, and redacts.
    pub webhook: Option<Url>,
    /// How long a request or command waits for an administrator.
    #[serde(default = "two_minutes")]
    pub ask_timeout_seconds: u32,
    /// Trusted for upstreams and the webhook, besides the public roots.
    #[serde(default)]
    pub upstream_ca: Vec<Certificate>,
    /// CAs that are trusted only for some hosts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tied_ca: Vec<TiedCa>,
    /// What the workload may reach.
    #[serde(default)]
    pub egress: Egress,
    /// What a client may start in it.
    #[serde(default)]
    pub commands: Commands,
    /// The command manifests, by name. Each lists the files, hosts and secrets that a command may use.
    #[serde(default)]
    pub manifest: BTreeMap<String, Manifest>,
    /// The allowed peers (other sandboxes) that stay reachable for a sandbox that holds labelled data, such as
    /// `phi`.
    #[serde(default)]
    pub peer: Vec<PeerClearance>,
    /// The ports on which peers may call it.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub peer_ports: BTreeSet<u16>,
    /// The MCP servers, by the name of their Python module.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub mcp: BTreeMap<String, McpServer>,
    /// Where its package managers are pointed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub mirrors: Vec<Mirror>,
    /// Which cookies it gets only as surrogates.
    #[serde(default, skip_serializing_if = "Cookies::is_empty")]
    pub cookies: Cookies,
}

fn two_minutes() -> u32 {
    120
}

/// One `[[peer]]` table.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct PeerClearance {
    /// The default is the workload's own.
    pub domain: Option<TrustDomain>,
    /// The peer's workload.
    pub workload: WorkloadName,
    /// The labels that it may be given.
    pub cleared_for: Labels,
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            version: VERSION,
            webhook: None,
            ask_timeout_seconds: two_minutes(),
            upstream_ca: Vec::new(),
            tied_ca: Vec::new(),
            peer_ports: BTreeSet::new(),
            egress: Egress::default(),
            commands: Commands::default(),
            manifest: BTreeMap::new(),
            peer: Vec::new(),
            mcp: BTreeMap::new(),
            mirrors: Vec::new(),
            cookies: Cookies::default(),
        }
    }
}

impl Rules {
    /// Reads and checks a file of new rules.
    pub fn from_toml(bytes: &[u8]) -> Result<Self, Error> {
        let rules = text::parse_toml::<Self>(bytes).map_err(|error| Error(error.to_string()))?;
        rules.checked()?.require_matchable()
    }

    /// Reads and checks rules in the JSON form in which they are stored.
    pub fn from_json(text: &str) -> Result<Self, Error> {
        serde_json::from_str::<Self>(text).map_err(|error| Error(error.to_string()))?.checked()
    }

    /// The reverse of [`Self::from_json`].
    pub fn to_json(&self) -> String {
        serde_json::json!(self).to_string()
    }

    pub(crate) fn checked(self) -> Result<Self, Error> {
        let Self { version, egress, commands, manifest, .. } = &self;
        require(*version == VERSION, format_args!("expected version {VERSION}, found {version}"))?;
        require(
            self.to_json().len() <= MAX_BYTES && manifest.len() <= MAX_MANIFESTS,
            format_args!(
                "rules take at most {MAX_BYTES} bytes as JSON, and have at most {MAX_MANIFESTS} manifests"
            ),
        )?;
        require(
            (1..=MAX_ASK_SECONDS).contains(&self.ask_timeout_seconds),
            format_args!("ask_timeout_seconds is from 1 to {MAX_ASK_SECONDS}"),
        )?;
        egress.rules().iter().try_for_each(crate::EgressRule::check)?;
        manifest.values().try_for_each(Manifest::check)?;
        crate::mcp::check(&self.mcp)?;
        crate::packages::check(&self.mirrors)?;
        self.cookies.check(egress)?;
        for rule in &commands.rule {
            require(
                !rule.starts_with.is_empty(),
                "a command's rule needs a program in starts_with",
            )?;
            rule.manifest.iter().try_for_each(|name| self.named_manifest(name).map(drop))?;
        }
        let mut actions = egress
            .rules()
            .iter()
            .map(|rule| rule.action)
            .chain(commands.rule.iter().map(|rule| rule.action))
            .chain([commands.default]);
        let needs_webhook = actions.any(|action| action == Action::Webhook)
            || commands.redact
            || commands.rule.iter().any(|rule| rule.redact);
        require(
            self.webhook.is_some() || !needs_webhook,
            "a rule needs the webhook, and `webhook` is not set",
        )
        .map(|()| self)
    }

    /// Fails if no command manifest has that name.
    pub fn named_manifest(&self, name: &str) -> Result<&Manifest, Error> {
        self.manifest
            .get(name)
            .ok_or_else(|| expected("the name of one of the workload's manifests", name))
    }

    /// Decides on a command that a client asks to run under `manifest`.
    pub fn decide_command(
        &self,
        arguments: &[String],
        environment: &BTreeMap<String, String>,
        manifest: Option<&str>,
    ) -> Result<CommandRuling, Error> {
        require(
            manifest.is_none_or(|name| self.manifest.contains_key(name)),
            "the workload has no manifest of that name",
        )?;
        self.commands.decide(arguments, !environment.is_empty(), manifest)
    }

    /// The audiences of the JWT SVIDs that only the guest's proxy gets.
    pub fn reserved_audiences(&self) -> impl Iterator<Item = &str> {
        self.egress
            .rules()
            .iter()
            .filter_map(|rule| Some(rule.token_exchange.as_ref()?.svid_audience.as_str()))
    }

    /// Fails unless a sandbox of the domain `own` that holds `labels` may still talk to `peer`.
    pub fn check_peer_clearance(
        &self,
        peer: &SpiffeId,
        own: &TrustDomain,
        labels: &Labels,
    ) -> Result<(), Error> {
        let clears = |it: &PeerClearance| {
            it.workload == peer.workload
                && *it.domain.as_ref().unwrap_or(own) == peer.domain
                && labels.is_subset(&it.cleared_for)
        };
        (labels.is_empty() || self.peer.iter().any(clears)).then_some(()).ok_or_else(|| {
            uncleared(format_args!("a [[peer]] table for {}", peer.workload), labels)
        })
    }
}
