//! `sealroom approvals`: answers the requests and commands that a workload's rules hold for an
//! administrator.

use std::fmt::Write;
use std::time::Duration;

use clap::Subcommand;
use sealroom_sdk::rules::Subject;
use sealroom_sdk::{Answer, Approval, Client};
use sealroom_util::Printable;

use crate::output::Output;
use crate::sandbox::values::seconds;

#[derive(Subcommand)]
pub(crate) enum ApprovalCommand {
    /// Show each pending request and command in full
    List {
        /// Also show the answers that are still in force
        #[arg(long)]
        all: bool,
    },
    /// Allow exactly that request or command: once, unless a flag says otherwise
    Approve {
        /// The approval's ID
        id: String,
        /// Allow it any number of times while its sandbox lives
        #[arg(long, conflicts_with = "time")]
        for_sandbox: bool,
        /// Allow it any number of times for this long
        #[arg(long = "for", value_name = "SECONDS", value_parser = seconds)]
        time: Option<Duration>,
    },
    /// Deny a request or command, or withdraw an earlier approval
    Deny {
        /// The approval's ID
        id: String,
    },
}

pub(crate) async fn run(
    command: ApprovalCommand,
    client: &Client,
    output: Output,
) -> anyhow::Result<()> {
    let (id, answer) = match command {
        ApprovalCommand::List { all } => {
            let mut approvals = client.approvals().list().await?;
            approvals.retain(|it| all || it.state == "pending");
            let text = approvals.iter().map(describe).collect::<Vec<_>>().join("\n");
            return output.report(
                &approvals,
                if text.is_empty() { "Nothing is waiting for approval." } else { &text },
            );
        }
        ApprovalCommand::Approve { id, for_sandbox: true, .. } => (id, Answer::ForSandbox),
        ApprovalCommand::Approve { id, time, .. } => (id, time.map_or(Answer::Once, Answer::For)),
        ApprovalCommand::Deny { id } => (id, Answer::Deny),
    };
    let approval = client.approvals().answer(&id, answer).await?;
    output.done(
        &approval,
        format_args!(
            "{}: {}",
            if answer == Answer::Deny { "Denied" } else { "Approved" },
            Printable(&approval.subject.line())
        ),
    )
}

/// The workload wrote the subject (the request or command), so nothing in it may control the
/// terminal or pose as a line of ours.
fn describe(Approval { id, sandbox, workload, subject, state, asked_at, .. }: &Approval) -> String {
    let mut lines = vec![subject.line()];
    match subject {
        Subject::Request { details: Some(details), .. } => {
            lines.extend(details.headers.iter().map(|(name, value)| format!("{name}: {value}")));
            lines.extend((details.body_bytes > 0).then(|| match &details.body_base64 {
                Some(encoded) => {
                    format!("a body of {} bytes, in base 64: {encoded}", details.body_bytes)
                }
                None => format!("a body of {} bytes: {:?}", details.body_bytes, details.body),
            }));
        }
        Subject::Command { environment, directory, manifest, .. } => {
            lines.extend(environment.iter().map(|(name, value)| format!("with {name}={value}")));
            lines.extend((!directory.is_empty()).then(|| format!("in {directory}")));
            lines.extend(manifest.iter().map(|name| format!("under the manifest {name}")));
        }
        _ => {}
    }
    lines.iter().fold(
        format!("{id}  {state}  {workload}  {sandbox}  {asked_at}\n"),
        |mut text, line| {
            let _ = writeln!(text, "    {}", Printable(line));
            text
        },
    )
}
