//! `sealroom secret`.

use std::io::{self, IsTerminal, Read};

use anyhow::{Context, ensure};
use clap::{Args, Subcommand};
use sealroom_sdk::rules::{Destination, Label, SecretTerms};
use sealroom_sdk::{Client, SecretName, SecretOptions, SecretValue, SecretVersion, WorkloadName};
use serde_json::json;

use crate::output::{Output, warn};
use crate::table::table;

#[derive(Subcommand)]
pub(crate) enum SecretCommand {
    /// Store standard input, byte for byte, as a secret's new version
    Put {
        #[command(flatten)]
        secret: Secret,
        #[command(flatten)]
        terms: Box<Terms>,
    },
    /// List the versions that are kept, without their values
    List {
        /// The workload
        #[arg(long, value_name = "W")]
        workload: WorkloadName,
    },
    /// Make another stored version the current one
    Select {
        #[command(flatten)]
        secret: Secret,
        /// The version
        #[arg(long, value_name = "N")]
        version: u32,
    },
    /// Destroy a secret. Running sandboxes lose its file at their next re-attestation or connection
    Delete {
        #[command(flatten)]
        secret: Secret,
        /// Only this version, which must not be current
        #[arg(long, value_name = "N")]
        version: Option<u32>,
    },
}

#[derive(Args)]
pub(crate) struct Terms {
    /// Put the secret, or its surrogate, in this environment variable of each command that starts afterwards
    #[arg(long, value_name = "VARIABLE")]
    env: Vec<String>,
    /// Give the workload a surrogate, which is replaced by the real value only in requests to
    /// this destination
    #[arg(long, value_name = "HOST[:PORT]")]
    broker_for: Vec<Destination>,
    /// A header in which the surrogate is replaced [default: Authorization, if no other place is named]
    #[arg(long, value_name = "NAME", requires = "broker_for")]
    header: Vec<String>,
    /// A query parameter in which the surrogate is replaced
    #[arg(long, value_name = "NAME", requires = "broker_for")]
    query: Vec<String>,
    /// A cookie in which the surrogate is replaced
    #[arg(long, value_name = "NAME", requires = "broker_for")]
    cookie: Vec<String>,
    /// The start of a path after which the surrogate is replaced, such as /v3/ or /bot
    #[arg(long, value_name = "PREFIX", requires = "broker_for")]
    path_prefix: Vec<String>,
    /// The secret is an AWS secret access key: sign again what the workload signs with the surrogate.
    /// It is the default with --env AWS_SECRET_ACCESS_KEY
    #[arg(long, requires = "broker_for")]
    aws_sigv4: bool,
    /// The user name for HTTP Basic authentication. The secret is the password
    #[arg(long, value_name = "NAME", requires = "broker_for")]
    basic_user: Option<String>,
    /// A sandbox that is given the secret reaches only destinations whose rule lists this label
    /// in `cleared_for`
    #[arg(long, value_name = "LABEL")]
    data_label: Vec<Label>,
    /// Do not keep the current version's destinations, variables and labels
    #[arg(long)]
    replace_terms: bool,
}

impl Terms {
    fn into_options(self) -> SecretOptions {
        let mut options = SecretOptions::default();
        options.variables = self.env;
        options.broker_for = self.broker_for;
        options.headers = self.header;
        options.query_parameters = self.query;
        options.cookies = self.cookie;
        options.path_prefixes = self.path_prefix;
        options.aws_sigv4 = self.aws_sigv4;
        options.basic_user = self.basic_user;
        options.data_labels = self.data_label.into_iter().collect();
        options.replace_terms = self.replace_terms;
        options
    }
}

#[derive(Args)]
pub(crate) struct Secret {
    /// The secret's name. Sandboxes read it at /run/secrets/NAME
    name: SecretName,
    /// The workload whose sandboxes get it
    #[arg(long, value_name = "W")]
    workload: WorkloadName,
}

pub(crate) async fn run(
    command: SecretCommand,
    client: &Client,
    output: Output,
) -> anyhow::Result<()> {
    let (Secret { name, workload }, outcome, (key, versions)) = match command {
        SecretCommand::List { workload } => {
            let versions = client.secrets().list(&workload).await?;
            let row = |it: &SecretVersion| {
                [
                    it.name.to_string(),
                    it.version.to_string(),
                    it.stored_at.to_string(),
                    if it.current { "current" } else { "kept" }.to_owned(),
                    describe(&it.terms),
                ]
            };
            return output.report(
                &versions,
                table(["NAME", "VERSION", "STORED", "STATE", "TERMS"], versions.iter().map(row)),
            );
        }
        SecretCommand::Put { secret, terms } => {
            let options = terms.into_options();
            let version = client
                .secrets()
                .put(&secret.workload, &secret.name, checked_value(&secret.name)?, &options)
                .await?;
            if !options.broker_for.is_empty() {
                let egress = client.workloads().get(&secret.workload).await?.rules.egress;
                for unreachable in
                    options.broker_for.iter().filter(|it| egress.protocol(it).is_none())
                {
                    warn(format_args!(
                        "workload {} cannot reach {unreachable} yet; it needs --allow-egress",
                        secret.workload
                    ));
                }
            }
            (secret, format!("is stored as version {version}"), ("version", json!(version)))
        }
        SecretCommand::Select { secret, version } => {
            client.secrets().select(&secret.workload, &secret.name, version).await?;
            (secret, format!("is now version {version}"), ("version", json!(version)))
        }
        SecretCommand::Delete { secret, version } => {
            let destroyed =
                client.secrets().delete(&secret.workload, &secret.name, version).await?;
            (
                secret,
                version.map_or("is deleted".to_owned(), |version| {
                    format!("has lost version {version}")
                }),
                ("destroyed", json!(destroyed)),
            )
        }
    };
    let simulated = client.is_simulated();
    let unconfirmed =
        crate::confirmation::unconfirmed(client.workloads().await_confirmation(&workload).await);
    let domain = if simulated { ", in a simulated trust domain" } else { "" };
    output.done(
        &json!({ "name": name, "workload": workload, key: versions, "simulated": simulated, "unconfirmed": unconfirmed }),
        format!("Secret {name} of workload {workload} {outcome}{domain}."),
    )
}

fn describe(terms: &SecretTerms) -> String {
    let brokered = terms.brokering.iter().flat_map(|it| {
        let user = it.user.as_ref().map(|user| format!(" as {user:?}")).unwrap_or_default();
        let places = (it.headers.iter().cloned())
            .chain(it.query_parameters.iter().map(|name| format!("the query parameter {name}")))
            .chain(it.cookies.iter().map(|name| format!("the cookie {name}")))
            .chain(it.path_prefixes.iter().map(|prefix| format!("the path after {prefix}")))
            .chain(it.aws_sigv4.then(|| "AWS signatures".to_owned()));
        let places = Vec::from_iter(places).join(" or ");
        (it.destinations.iter())
            .map(move |destination| format!("brokered for {destination} in {places}{user}"))
    });
    let readable = terms.brokering.is_none().then(|| "readable".to_owned());
    brokered
        .chain(readable)
        .chain(terms.variables.iter().map(|name| format!("in ${name}")))
        .chain(terms.labels.iter().map(|label| format!("labelled {label}")))
        .collect::<Vec<_>>()
        .join(", ")
}

fn checked_value(name: &SecretName) -> anyhow::Result<SecretValue> {
    let value = read_value(name).context("cannot read the secret from standard input")?;
    ensure!(!value.expose().is_empty(), "standard input is empty; pipe the secret's value in");
    ensure!(
        value.expose().len() <= SecretValue::MAX_BYTES,
        "a secret has at most {} bytes",
        SecretValue::MAX_BYTES
    );
    Ok(value)
}

fn read_value(name: &SecretName) -> io::Result<SecretValue> {
    if io::stdin().is_terminal() {
        return Ok(SecretValue::new(
            rpassword::prompt_password(format!("Value of {name}: "))?.into_bytes(),
        ));
    }
    // With its capacity reserved the buffer is never reallocated, so it leaves no copy behind.
    let limit = SecretValue::MAX_BYTES + 1;
    let mut bytes = Vec::with_capacity(2 * limit);
    let read = io::stdin().take(limit as u64).read_to_end(&mut bytes);
    let value = SecretValue::new(bytes);
    read.map(|_| value)
}
