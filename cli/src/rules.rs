//! A workload's rules, as flags and as text.

use std::path::PathBuf;

use anyhow::Context;
use clap::Args;
use sealroom_formats::file;
use sealroom_sdk::rules::{Action, Certificate, EgressRule, Rules};

#[derive(Args)]
pub(crate) struct RuleArgs {
    /// A destination that its sandboxes may reach over HTTPS, such as api.example.com, *.example.com
    /// or example.com/v1/*. With http:// or tcp:// the host may read what passes. In an update,
    /// these replace the list
    #[arg(long, value_name = "HOST[:PORT]")]
    allow_egress: Vec<EgressRule>,
    /// A private CA for its upstreams, in PEM. In an update, these replace the list
    #[arg(long, value_name = "FILE")]
    upstream_ca: Vec<PathBuf>,
    /// Rules for egress, commands, approvals, manifests, labels and MCP servers. The two flags above add to them
    #[arg(long, value_name = "FILE")]
    rules: Option<PathBuf>,
}

impl RuleArgs {
    pub(crate) fn is_empty(&self) -> bool {
        self.allow_egress.is_empty() && self.upstream_ca.is_empty() && self.rules.is_none()
    }

    pub(crate) fn applied_to(&self, mut current: Rules) -> anyhow::Result<Rules> {
        if !self.allow_egress.is_empty() {
            current.egress = Default::default();
        }
        if !self.upstream_ca.is_empty() {
            current.upstream_ca.clear();
        }
        let mut rules = match &self.rules {
            Some(path) => Rules::from_toml(&file::read(path, file::MAX_TOML_BYTES)?)
                .with_context(|| path.display().to_string())?,
            None => current.clone(),
        };
        // A file has no way to name the CAs' files, so it leaves them be.
        if rules.upstream_ca.is_empty() {
            rules.upstream_ca = current.upstream_ca;
        }
        rules.egress = [rules.egress.rules(), &self.allow_egress].concat().into();
        for path in &self.upstream_ca {
            rules.upstream_ca.extend(sealroom_web::read_roots(path)?.into_iter().map(Certificate));
        }
        Ok(rules)
    }
}

/// Each line starts with a line end.
pub(crate) fn describe(rules: &Rules) -> String {
    let egress = rules.egress.rules().iter().map(|rule| {
        let methods: String =
            rule.methods.iter().map(|method| method.to_ascii_uppercase() + " ").collect();
        let labels: String =
            rule.cleared_for.iter().map(|label| format!(", cleared for {label}")).collect();
        let warning = if rule.host_may_read() { " (the host may read this)" } else { "" };
        format!("\nIt {} {methods}{rule}{labels}{warning}.", verb(rule.action))
    });
    let commands = rules
        .commands
        .rule
        .iter()
        .map(|rule| format!("\nIt {} the command {:?}.", verb(rule.action), rule.starts_with));
    let others = (rules.commands.default != Action::Allow)
        .then(|| format!("\nIt {} any other command.", verb(rules.commands.default)));
    egress
        .chain(commands)
        .chain(others)
        .chain(rules.manifest.keys().map(|name| format!("\nIt has the manifest {name:?}.")))
        .chain(rules.mcp.iter().map(|(name, server)| {
            format!("\nIts Python can import mcp_servers.{name}, for {}.", server.url)
        }))
        .collect()
}

fn verb(action: Action) -> &'static str {
    match action {
        Action::Allow => "allows",
        Action::Webhook => "asks the webhook about",
        Action::Ask => "asks an administrator about",
        _ => "denies",
    }
}
