//! The audit commands that ask the verifier.
//!
//! An inclusion proof shows that one record is in the log under a signed checkpoint. A witness is
//! another party that cosigns a checkpoint only if it extends the last one that it saw. The log's
//! epoch changes each time the verifier is restored from a backup.

use std::fs::{self, File};
use std::io::BufWriter;
use std::path::Path;

use anyhow::Context;
use sealroom_audit::{Checkpoint, MAX_NOTE_BYTES, Witness};
use sealroom_sdk::{Client, SandboxId};
use sealroom_util::{Timestamp, file, text};
use serde_json::{Value, json};

use crate::interrupt::Interrupt;
use crate::output::{self, Output, evidence};
use crate::progress::waiting;

fn described(checkpoint: &Checkpoint, client: &Client) -> Value {
    json!({
        "records": checkpoint.size(),
        "root": checkpoint.root(),
        "epoch": checkpoint.epoch(),
        "simulated": client.is_simulated(),
        "evidence_kind": client.evidence_kind(),
        "verifier_key": checkpoint.verifier_key(),
        "checkpoint": checkpoint.to_string(),
    })
}

pub(super) async fn export(out: &Path, client: &Client, output: Output) -> anyhow::Result<()> {
    let staged = file::Staged::private(out)?;
    let checkpoint = Interrupt::catch()?
        .guard(waiting("Exporting the log", client.audit().export(BufWriter::new(staged.file()))))
        .await?;
    staged.commit()?;
    let message = format!(
        "Wrote {} records to {}, on {}.",
        checkpoint.size(),
        out.display(),
        evidence(client.is_simulated())
    );
    output.done(&described(&checkpoint, client), message)
}

pub(super) async fn checkpoint(client: &Client, output: Output) -> anyhow::Result<()> {
    let (checkpoint, _) = client.audit().checkpoint(None).await?;
    output.report(&described(&checkpoint, client), checkpoint)
}

pub(super) async fn receipts(
    id: SandboxId,
    out: &Path,
    client: &Client,
    output: Output,
) -> anyhow::Result<()> {
    let receipts = client.audit().inclusion_proofs(id).await?;
    let mut files = Vec::new();
    fs::create_dir_all(out).with_context(|| out.display().to_string())?;
    for receipt in receipts {
        let path = out.join(format!(
            "{}-{}.tlog-proof",
            receipt.checkpoint().epoch(),
            receipt.record().index
        ));
        file::write_public(&path, receipt.to_string().as_bytes())?;
        files.push(path);
    }
    let simulated = client.is_simulated();
    let message = format!(
        "Wrote {} inclusion proofs to {}, on {}.",
        files.len(),
        out.display(),
        evidence(simulated)
    );
    output.done(
        &json!({ "files": files, "simulated": simulated, "evidence_kind": client.evidence_kind() }),
        message,
    )
}

pub(super) async fn witness(
    state: &Path,
    name: &str,
    client: &Client,
    output: Output,
) -> anyhow::Result<()> {
    let lock = fs::create_dir_all(state).and_then(|()| File::create(state.join("lock")));
    let _lock = lock
        .and_then(|lock| lock.lock().map(|()| lock))
        .with_context(|| state.display().to_string())?;
    let key_file = state.join("witness.key");
    let last_file = state.join("checkpoint");
    let read = |path: &Path| file::read(path, MAX_NOTE_BYTES as u64);

    // The key is written last, so a key without a checkpoint means that the witness lost its state.
    let is_new = !key_file.try_exists()?;
    let key =
        if is_new { Witness::generate(name)? } else { text::decode(&read(&key_file)?)?.into() };
    let witness = Witness::open(&key).with_context(|| key_file.display().to_string())?;
    let last = (!is_new || last_file.try_exists()?).then(|| read(&last_file)).transpose()?;
    let last = last.map(|last| Checkpoint::open(&last, client.trust().anchor())).transpose();
    let last = last.with_context(|| last_file.display().to_string())?;

    let (offered, proof) = client.audit().checkpoint(last.as_ref()).await?;
    let cosigned = witness
        .cosign(offered.clone(), last.as_ref(), &proof, Timestamp::now())
        .or_else(|error| {
            let proof = state.join(format!("refused-{}-{}", offered.epoch(), offered.size()));
            file::write_public(&proof, offered.to_string().as_bytes())?;
            Err(error).with_context(|| {
                format!(
                    "nothing was cosigned; keep {} and {}",
                    last_file.display(),
                    proof.display()
                )
            })
        })?;
    file::write_public(&last_file, cosigned.to_string().as_bytes())?;
    if is_new {
        file::write_public(
            &state.join("witness.vkey"),
            format!("{}\n", witness.public()).as_bytes(),
        )?;
        file::write_private(&key_file, key.as_bytes())?;
        output::note(format_args!(
            "This witness is new, and says nothing about the log before now. Its key is {}",
            witness.public()
        ));
    }
    let mut described = described(&cosigned, client);
    described["witness_key"] = witness.public().to_string().into();
    output.report(&described, cosigned)
}
