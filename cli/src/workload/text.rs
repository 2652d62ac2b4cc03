//! A workload, and a change of one, in words.
//!
//! A workload's `series` is the set of signed image versions that it accepts, if it trusts signers.

use std::collections::HashSet;

use sealroom_sdk::{IdentityRules, Workload};

use crate::output::evidence;

pub(super) fn summary(workload: &Workload) -> String {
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

pub(super) fn in_full(workload: &Workload) -> String {
    let digests = workload.measurements.iter().map(|digest| format!("  {digest}"));
    Vec::from_iter([summary(workload)].into_iter().chain(digests).chain(rights(workload)))
        .join("\n")
}

/// What `after` adds, and what it removes.
pub(super) fn differences(before: &Workload, after: &Workload) -> (Vec<String>, Vec<String>) {
    let [before, after] = [before, after].map(|it| [rights(it), trust(it)].concat());
    let only_in = |one: &[String], other: &[String]| {
        let other: HashSet<_> = other.iter().collect();
        one.iter().filter(|line| !other.contains(line)).cloned().collect()
    };
    (only_in(&after, &before), only_in(&before, &after))
}

fn rights(workload: &Workload) -> Vec<String> {
    let IdentityRules { lifetime_seconds, audiences, federates_with, peers, .. } =
        &workload.identity;
    let lifetime = lifetime_seconds.map(|seconds| format!("Identities last {seconds} s."));
    (workload.clients.iter().map(|name| format!("It allows the client {name}.")))
        .chain(lifetime)
        .chain(audiences.iter().map(|audience| format!("JWT SVIDs may name {audience:?}.")))
        .chain(federates_with.iter().map(|domain| format!("It federates with {domain}.")))
        .chain(peers.iter().map(|peer| format!("It allows the peer {peer}.")))
        .chain(crate::rules::describe(&workload.rules))
        .collect()
}

/// Its image, its signers and its policy.
fn trust(workload: &Workload) -> Vec<String> {
    let mut lines = vec![format!("It starts image {:.12}.", workload.image_id.to_string())];
    if let Some(series) = &workload.series {
        lines.push(format!("It takes no version below {}.", series.min_version));
        lines.extend(series.signers.iter().map(|id| format!("It trusts the signer {id}.")));
        lines.extend(series.revoked_versions.iter().map(|it| format!("Version {it} is revoked.")));
    }
    let policy: toml::Table =
        workload.policy().clone().skipping_measurement().to_toml().parse().unwrap_or_default();
    for (section, table) in policy.iter().filter_map(|(name, it)| Some((name, it.as_table()?))) {
        lines.extend(
            table.iter().map(|(key, value)| format!("Its policy has {section}.{key} = {value}.")),
        );
    }
    lines
}
