//! `sealroom workload update`.
//!
//! A *tied* CA is trusted for one destination only.

use clap::{Args, ValueEnum};
use sealroom_sdk::rules::{EgressRule, Rules};
use sealroom_sdk::{Client, ClientName, IdentityList, State, WorkloadUpdate};

use super::{Common, report};
use crate::output::{Output, note};
use crate::rules::remove_egress;

#[derive(Args)]
pub(crate) struct UpdateArgs {
    #[command(flatten)]
    common: Common,
    /// Never accept this signed version again
    #[arg(long, value_name = "N")]
    revoke_version: Vec<u32>,
    /// Have the sandboxes of earlier images save their workspaces and stop. Without it they may finish
    #[arg(long)]
    cut_off: bool,
    /// Remove the rules that allow this destination
    #[arg(long, value_name = "HOST[:PORT]")]
    remove_egress: Vec<EgressRule>,
    /// Remove this client's access, and end its sandboxes
    #[arg(long, value_name = "NAME")]
    remove_client: Vec<ClientName>,
    /// Clear this setting before applying the other flags
    #[arg(long, value_name = "PART")]
    clear: Vec<Part>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Part {
    Audiences,
    /// The sites whose cookies are brokered, and the cookies that are readable
    Cookies,
    /// The rules that allow. Those that deny or ask stay
    Egress,
    Federation,
    /// The mirrors, and the rules that allow only downloads or fetches
    Packages,
    PeerPorts,
    Peers,
    /// Restore the default policy
    Policy,
    UpstreamCa,
}

impl UpdateArgs {
    /// The new rules, or `None` if they do not change.
    fn rules(&self, current: &Rules) -> anyhow::Result<Option<Rules>> {
        let mut rules = current.clone();
        for part in &self.clear {
            match part {
                Part::Cookies => rules.cookies = Default::default(),
                Part::Packages => rules.clear_packages(),
                Part::Egress => remove_egress(&mut rules, None)?,
                Part::PeerPorts => rules.peer_ports.clear(),
                Part::UpstreamCa => {
                    rules.upstream_ca.clear();
                    rules.tied_ca.clear();
                }
                _ => {}
            }
        }
        self.remove_egress.iter().try_for_each(|it| remove_egress(&mut rules, Some(it)))?;
        let changes = rules != *current || !self.common.rules.is_empty();
        changes.then(|| self.common.rules.applied_to(rules)).transpose()
    }
}

pub(super) async fn update(
    arguments: UpdateArgs,
    client: &Client,
    output: Output,
) -> anyhow::Result<()> {
    let common = &arguments.common;
    let mut update = WorkloadUpdate::default();
    if let Some(source) = &common.image {
        update.image = Some(crate::image::obtain(source).await?);
    }
    update.policy = common.policy()?;
    update.signers = common.signers()?;
    update.min_version = common.min_version;
    update.identity = common.identity();
    let before = client.workloads().get(&common.name).await?;
    update.rules = arguments.rules(&before.rules)?;
    // New rules are made from the old, and must not undo another administrator's change.
    update.expected_version = update.rules.is_some().then_some(before.version);
    let lists = [
        (Part::Audiences, IdentityList::Audiences),
        (Part::Federation, IdentityList::FederatesWith),
        (Part::Peers, IdentityList::Peers),
    ];
    update.clear = lists
        .into_iter()
        .filter(|(part, _)| arguments.clear.contains(part))
        .map(|(_, list)| list)
        .collect();
    update.clear_policy = arguments.clear.contains(&Part::Policy);
    update.add_clients.clone_from(&common.allow_client);
    update.remove_clients = arguments.remove_client;
    update.revoke_versions = arguments.revoke_version;
    update.cut_off = arguments.cut_off;

    let preview = client.workloads().try_update(&common.name, &update).await?;
    let after = client.workloads().update(&common.name, &update).await?;
    if after.image_id != before.image_id && preview.live > preview.cut_off {
        note("Running sandboxes keep their image, and may finish. --cut-off ends them.");
    }
    if preview.cut_off as usize > preview.sandboxes.len() {
        note(format!(
            "{} sandboxes are cut off. The first {} are listed.",
            preview.cut_off,
            preview.sandboxes.len()
        ));
    }
    // A guest that no client has claimed (taken as its sandbox) holds no work.
    let claimed = preview.sandboxes.iter().filter(|it| it.state != State::Waiting);
    let cut_off = Vec::from_iter(claimed.map(|it| it.id));
    report(Some(&before), &after, &cut_off, client, output).await
}
