//! Asks the owner's webhook to allow a request or command (the *subject*), or to redact a command's
//! output. Anything but a clear answer is a refusal.

use sealroom_identity::Anchor;
use sealroom_rules::Subject;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use crate::access::Claimed;
use crate::error::Error;

const VERSION: u32 = 1;
/// Each call occupies a worker thread, and a slow webhook must not take them all.
static CALLS: Semaphore = Semaphore::const_new(16);

#[derive(Deserialize)]
#[serde(tag = "decision", rename_all = "lowercase")]
enum Decision {
    Allow {},
    Deny {},
}

#[derive(Deserialize)]
struct Redacted {
    stdout: String,
    stderr: String,
}

pub(super) fn decide(guest: &Claimed, subject: &Subject, anchor: &Anchor) -> Result<(), Error> {
    match ask(guest, anchor, json!({ "event": "decide", "subject": subject }))? {
        Decision::Allow {} => Ok(()),
        Decision::Deny {} => Err(Error::Denied("the owner's webhook denies it".to_owned())),
    }
}

pub(super) fn redact(
    guest: &Claimed,
    subject: &Subject,
    output: [&[u8]; 2],
    anchor: &Anchor,
) -> Result<[String; 2], Error> {
    let [stdout, stderr] = output.map(String::from_utf8_lossy);
    let Redacted { stdout, stderr } = ask(
        guest,
        anchor,
        json!({ "event": "redact", "subject": subject, "stdout": stdout, "stderr": stderr }),
    )?;
    Ok([stdout, stderr])
}

/// The refusal is recorded and reaches the workload, so it holds nothing that the webhook said.
fn ask<T: DeserializeOwned>(
    guest: &Claimed,
    anchor: &Anchor,
    mut message: Value,
) -> Result<T, Error> {
    let workload = guest.workload();
    let denied =
        |cause: &str| Error::Denied(format!("the owner's webhook {cause}, which means no"));
    let rules = &workload.definition.rules;
    let url = rules.webhook.as_ref().ok_or_else(|| denied("is not set"))?;
    let _permit = CALLS.try_acquire().map_err(|_| denied("is busy"))?;
    let about = json!({ "version": VERSION, "workload": workload.name, "sandbox": guest.attested().sandbox_id(), "data_labels": guest.labels(), "simulated": anchor.non_confidential });
    about.as_object().into_iter().flatten().for_each(|(key, value)| message[key] = value.clone());

    let private = rules.trusted_for(&url.destination.host).map(|it| it.0.clone());
    let roots: Vec<_> = private.chain(sealroom_https::system_roots()).collect();
    let answer =
        sealroom_https::post(&url.to_string(), &roots, &message.to_string()).map_err(|error| {
            tracing::warn!(%error, "a webhook did not answer");
            denied("did not answer")
        })?;
    serde_json::from_slice(&answer).map_err(|_| denied("gave an answer that cannot be read"))
}
