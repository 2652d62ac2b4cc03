//! `sealroom workload`.

use std::path::PathBuf;

use anyhow::Context;
use clap::{Args, Subcommand};
use sealroom_appraisal::Policy;
use sealroom_formats::file;
use sealroom_sdk::{
    Client, ClientName, IdentityRules, Image, PeerRule, PublicKey, TrustDomain, Workload,
    WorkloadName, WorkloadOptions, WorkloadUpdate,
};

use crate::output::{Output, evidence};

#[derive(Subcommand)]
pub(crate) enum WorkloadCommand {
    /// Pin an image, or trust its signer, under a name
    Create {
        #[command(flatten)]
        common: Common,
        /// Another client that may create its sandboxes, and so read its secrets
        #[arg(long, value_name = "NAME")]
        allow_client: Vec<ClientName>,
        /// Define the workload anew if it exists, and keep its secrets
        #[arg(long)]
        replace: bool,
        /// Run only the image's entry command: no exec, terminal or port for anyone, ever
        #[arg(long)]
        locked: bool,
    },
    /// Change a workload's image, signers, policy or rules, and nothing else
    Update {
        #[command(flatten)]
        common: Common,
        /// Never accept this signed version again
        #[arg(long, value_name = "N")]
        revoke_version: Vec<u32>,
    },
    /// Show what a workload accepts
    Show {
        /// The workload's name
        name: WorkloadName,
    },
}

#[derive(Args)]
pub(crate) struct Common {
    /// The workload's name
    name: WorkloadName,
    /// A folder from `image build`. A new workload defaults to the configuration's image
    #[arg(long, value_name = "DIR")]
    image: Option<PathBuf>,
    /// Accept the releases that this public key signs, and no unsigned image
    #[arg(long, value_name = "FILE")]
    signer: Vec<PathBuf>,
    /// The lowest signed version to accept [default: that of the image]
    #[arg(long, value_name = "N")]
    min_version: Option<u32>,
    /// An appraisal policy in place of the default
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// How long SVIDs and credentials last: 15 to 3600 [default: 900]
    #[arg(long, value_name = "SECONDS")]
    identity_lifetime: Option<u32>,
    /// An audience that its JWT SVIDs may name. In an update, these replace the list
    #[arg(long, value_name = "AUDIENCE")]
    allow_audience: Vec<String>,
    /// A federated trust domain whose bundle its sandboxes get. In an update, these replace the list
    #[arg(long, value_name = "DOMAIN")]
    federate_with: Vec<TrustDomain>,
    /// A workload whose sandboxes may call its own and be called, if it lists this one too. In an
    /// update, these replace the list
    #[arg(long, value_name = "[DOMAIN/]W[=DIGEST]")]
    allow_peer: Vec<PeerRule>,
    #[command(flatten)]
    rules: crate::rules::RuleArgs,
}

impl Common {
    fn identity(&self) -> IdentityRules {
        let mut rules = IdentityRules::default();
        rules.lifetime_seconds = self.identity_lifetime;
        rules.audiences.clone_from(&self.allow_audience);
        rules.federates_with.clone_from(&self.federate_with);
        rules.peers.clone_from(&self.allow_peer);
        rules
    }

    fn signers(&self) -> anyhow::Result<Vec<PublicKey>> {
        Ok(self.signer.iter().map(|path| PublicKey::load(path)).collect::<Result<_, _>>()?)
    }

    fn policy(&self) -> anyhow::Result<Option<Policy>> {
        let read = |path: &PathBuf| {
            Policy::from_toml(&file::read(path, file::MAX_TOML_BYTES)?)
                .with_context(|| path.display().to_string())
        };
        self.policy.as_ref().map(read).transpose()
    }
}

pub(crate) async fn run(
    command: WorkloadCommand,
    client: &Client,
    output: Output,
) -> anyhow::Result<()> {
    let workload = match command {
        WorkloadCommand::Create { common, allow_client, replace, locked } => {
            let image = match common.image.as_deref().or(client.default_image()) {
                Some(folder) => Image::open(folder)?,
                None => {
                    Image::open(&crate::programs::part("images/default").context("give --image")?)?
                }
            };
            let mut options = WorkloadOptions::default();
            options.policy = common.policy()?;
            options.signers = common.signers()?;
            options.min_version = common.min_version;
            options.clients = allow_client;
            options.identity = common.identity();
            options.replace = replace;
            options.locked = locked;
            options.rules = common.rules.applied_to(Default::default())?;
            client.create_workload(&common.name, &image, &options).await?
        }
        WorkloadCommand::Update { common, revoke_version } => {
            let mut update = WorkloadUpdate::default();
            update.image = common.image.as_deref().map(Image::open).transpose()?;
            update.policy = common.policy()?;
            update.signers = common.signers()?;
            update.min_version = common.min_version;
            update.identity = common.identity();
            if !common.rules.is_empty() {
                update.rules =
                    Some(common.rules.applied_to(client.workload(&common.name).await?.rules)?);
            }
            update.revoke_versions = revoke_version;
            client.update_workload(&common.name, &update).await?
        }
        WorkloadCommand::Show { name } => {
            let workload = client.workload(&name).await?;
            let digests: String =
                workload.measurements.iter().map(|digest| format!("\n  {digest}")).collect();
            return output.report(
                &workload,
                summary(&workload)
                    + &digests
                    + &rules(&workload.identity)
                    + &crate::rules::describe(&workload.rules),
            );
        }
    };
    output.done(&workload, summary(&workload) + &crate::rules::describe(&workload.rules))
}

fn rules(
    IdentityRules { lifetime_seconds, audiences, federates_with, peers, .. }: &IdentityRules,
) -> String {
    let lifetime = lifetime_seconds.map(|seconds| format!("\nIdentities last {seconds} s."));
    let audiences = audiences.iter().map(|audience| format!("\nJWT SVIDs may name {audience:?}."));
    let domains = federates_with.iter().map(|domain| format!("\nIt federates with {domain}."));
    let peers = peers.iter().map(|peer| format!("\nIt allows the peer {peer}."));
    lifetime.into_iter().chain(audiences).chain(domains).chain(peers).collect()
}

fn summary(workload: &Workload) -> String {
    let accepted = match &workload.series {
        None => format!("image {:.12}", workload.image_id.to_string()),
        Some(series) if series.releases.is_empty() => format!("no version of {}", series.name),
        Some(series) => {
            let versions: Vec<_> =
                series.releases.iter().map(|release| release.version.to_string()).collect();
            format!("{} version {}", series.name, versions.join(" or "))
        }
    };
    let lock = if workload.locked { "is locked, and " } else { "" };
    format!(
        "Workload {} {lock}accepts {accepted} on {}.",
        workload.name,
        evidence(workload.simulated)
    )
}
