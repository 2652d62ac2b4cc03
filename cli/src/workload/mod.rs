//! `sealroom workload`.

mod text;
mod update;

use std::path::PathBuf;

use anyhow::{Context, ensure};
use clap::{Args, Subcommand};
use sealroom_appraisal::Policy;
use sealroom_sdk::{
    Client, ClientName, IdentityRules, Image, PeerRule, PublicKey, SandboxId, TrustDomain,
    Workload, WorkloadName, WorkloadOptions,
};
use sealroom_util::file;
use serde_json::json;

use crate::confirmation::unconfirmed;
use crate::output::{Output, note};

#[derive(Subcommand)]
pub(crate) enum WorkloadCommand {
    /// Create a workload that accepts one image, or the images of a trusted signer
    Create {
        #[command(flatten)]
        common: Common,
        /// Replace the workload if it exists, and keep its secrets
        #[arg(long)]
        replace: bool,
        /// Let --replace remove the policy, the signers, or rules that restrict the workload
        #[arg(long, requires = "replace")]
        drop_restrictions: bool,
        /// Run only the image's entry command: no exec, terminal or port for anyone, ever
        #[arg(long)]
        locked: bool,
    },
    /// Change the given settings of a workload, and keep the rest
    Update(update::UpdateArgs),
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
    /// A folder from `image build`, a shipped image (default, coding, data-science, browser), or anything
    /// that `image build` takes. A new workload defaults to the configuration's image
    #[arg(long, value_name = "IMAGE")]
    image: Option<PathBuf>,
    /// Accept the image versions that this public key signs, and no unsigned image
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
    /// Add a client that may create its sandboxes, and so read its secrets
    #[arg(long, value_name = "NAME")]
    allow_client: Vec<ClientName>,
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
    match command {
        WorkloadCommand::Create { common, replace, drop_restrictions, locked } => {
            let mut options = WorkloadOptions::default();
            options.policy = common.policy()?;
            options.signers = common.signers()?;
            options.min_version = common.min_version;
            options.clients.clone_from(&common.allow_client);
            options.identity = common.identity();
            options.replace = replace;
            options.drop_restrictions = drop_restrictions;
            options.locked = locked;
            options.rules = common.rules.applied_to(Default::default())?;
            // After the other flags are checked, since it may take a build.
            let image = match (&common.image, client.default_image()) {
                (Some(source), _) => crate::image::obtain(source).await?,
                (None, Some(folder)) => Image::open(folder)?,
                (None, None) => Image::open(
                    &crate::programs::installed_file("images/default").context("give --image")?,
                )?,
            };
            let before =
                if replace { client.workloads().get(&common.name).await.ok() } else { None };
            let resets_image = before.as_ref().is_some_and(|it| it.image_id != image.id());
            ensure!(
                !resets_image || common.image.is_some() || drop_restrictions,
                "workload {} would go from its image to the default one; give --image, or --drop-restrictions",
                common.name
            );
            let after = client.workloads().create(&common.name, &image, &options).await?;
            report(before.as_ref(), &after, &[], client, output).await
        }
        WorkloadCommand::Update(arguments) => update::update(arguments, client, output).await,
        WorkloadCommand::Show { name } => {
            let workload = client.workloads().get(&name).await?;
            output.report(&workload, text::in_full(&workload))
        }
    }
}

/// Says what a change has added and removed, and which sandboxes it has ended (`cut_off`).
async fn report(
    before: Option<&Workload>,
    after: &Workload,
    cut_off: &[SandboxId],
    client: &Client,
    output: Output,
) -> anyhow::Result<()> {
    if !after.identity.peers.is_empty() && after.rules.peer_ports.is_empty() {
        note("Its peers can call it on no port. --peer-port opens one.");
    }
    let Some(before) = before else {
        let lines = [vec![text::summary(after)], crate::rules::describe(&after.rules)].concat();
        return output.done(after, lines.join("\n"));
    };
    let (added, removed) = text::differences(before, after);
    let mut value = json!(after);
    value["added"] = json!(added);
    value["removed"] = json!(removed);
    value["cut_off"] = json!(cut_off);
    value["unconfirmed"] =
        json!(unconfirmed(client.workloads().await_confirmation(&after.name).await));
    let lines = [text::summary(after)]
        .into_iter()
        .chain(removed.iter().map(|line| format!("Removed: {line}")))
        .chain(added.iter().map(|line| format!("Added:   {line}")))
        .chain(cut_off.iter().map(|id| format!("Sandbox {id} is cut off.")));
    output.done(&value, Vec::from_iter(lines).join("\n"))
}
