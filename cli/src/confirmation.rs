//! Warns about running sandboxes that have not yet told the verifier that they applied a change,
//! such as new rules or secrets.

use sealroom_sdk::SandboxId;

use crate::output::warn;

/// Only warns, because the change is in force whether or not the sandboxes confirm it.
pub(crate) fn unconfirmed(
    asked: Result<Vec<SandboxId>, sealroom_sdk::Error>,
) -> Option<Vec<SandboxId>> {
    match &asked {
        Ok(ids) => ids.iter().for_each(|id| {
            warn(format_args!("sandbox {id} has not confirmed this; it follows once it reaches the verifier, and its egress closes when its credentials expire"))
        }),
        Err(error) => warn(format_args!("cannot tell which sandboxes have confirmed this: {error}")),
    }
    asked.ok()
}
