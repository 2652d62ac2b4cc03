//! `sealroom audit`.
//!
//! An inclusion proof shows that one record is in the log under a signed checkpoint. A witness is
//! another party that cosigns a checkpoint only if it extends the last one that it saw.

mod checked;
mod fetch;
mod query;
mod report;
mod verify;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Subcommand;
use sealroom_sdk::{Client, SandboxId};

use self::checked::Source;
use self::query::{Filter, Format};
use crate::block_on;
use crate::output::{self, Output};
use crate::verify::Conclusion;

#[derive(Subcommand)]
pub(crate) enum AuditCommand {
    /// Write the whole log to a file
    Export {
        /// The file to write
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
    },
    /// Print the log's signed state. Keep it where the log's owner cannot change it
    Checkpoint,
    /// Write the inclusion proofs for a sandbox's claim by a client, its secret releases and its
    /// end
    Receipts {
        /// The sandbox
        id: SandboxId,
        /// The folder to write them in
        #[arg(long, value_name = "DIR")]
        out: PathBuf,
    },
    /// Print the salt of a record's hashed request or command, with which an auditor can check what
    /// it was
    Salt {
        /// The record's index
        record: u64,
    },
    /// Cosign and print the log's checkpoint, if it extends the one that this witness saw last
    Witness {
        /// The folder for the witness's key and last checkpoint. The first run creates it
        #[arg(long, value_name = "DIR")]
        state: PathBuf,
        /// The name of a new witness
        #[arg(long, default_value = "witness")]
        name: String,
    },
    /// Check every byte of an export and repeat each decision, offline. It also checks an inclusion
    /// proof
    Verify(Source),
    /// Check an export, then print the records that match
    Query {
        #[command(flatten)]
        source: Source,
        #[command(flatten)]
        filter: Filter,
        /// The form of the output
        #[arg(long, value_enum, default_value_t = Format::Jsonl)]
        format: Format,
    },
    /// Check an export, then write one HTML page on the records that match
    Report {
        #[command(flatten)]
        source: Source,
        #[command(flatten)]
        filter: Filter,
        /// The page to write
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
    },
}

pub(crate) fn run(
    command: AuditCommand,
    client: impl FnOnce() -> anyhow::Result<Client>,
    output: Output,
) -> anyhow::Result<ExitCode> {
    let succeeded = |()| ExitCode::SUCCESS;
    let outcome = match command {
        AuditCommand::Export { out } => {
            block_on(fetch::export(&out, &client()?, output)).map(succeeded)
        }
        AuditCommand::Checkpoint => block_on(fetch::checkpoint(&client()?, output)).map(succeeded),
        AuditCommand::Receipts { id, out } => {
            block_on(fetch::receipts(id, &out, &client()?, output)).map(succeeded)
        }
        AuditCommand::Salt { record } => {
            let client = client()?;
            let salt = hex::encode(block_on(async { Ok(client.audit().salt(record).await?) })?);
            output
                .report(&serde_json::json!({ "record": record, "salt": salt }), &salt)
                .map(succeeded)
        }
        AuditCommand::Witness { state, name } => {
            block_on(fetch::witness(&state, &name, &client()?, output)).map(succeeded)
        }
        AuditCommand::Verify(source) => verify::run(&source.with_trust(client)?, output),
        AuditCommand::Query { source, filter, format } => {
            query::run(&source.with_trust(client)?, &filter, format).map(succeeded)
        }
        AuditCommand::Report { source, filter, out } => {
            report::run(&source.with_trust(client)?, &filter, &out, output).map(succeeded)
        }
    };
    outcome.or_else(|error| {
        let Some(conclusion) = conclusion(&error) else { return Err(error) };
        output::error(format_args!("{error:#}"));
        Ok(ExitCode::from(conclusion.status()))
    })
}

/// `None` if the input could not even be read.
fn conclusion(error: &anyhow::Error) -> Option<Conclusion> {
    use sealroom_audit::Error;
    match error.downcast_ref()? {
        Error::NotGenuine(_) | Error::Wrong { .. } => Some(Conclusion::NotGenuine),
        Error::TooNew(_) => Some(Conclusion::Undecided),
        _ => None,
    }
}
