//! `sealroom job`: runs an image's fixed entry command on input files. The results wait on the
//! host, encrypted ("sealed").

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, bail, ensure};
use clap::{Args, Subcommand};
use sealroom_sdk::receipt::{ARCHIVE_NAME, FILE_NAME};
use sealroom_sdk::{Client, JobInputs, JobStage, JobState, JobStatus, Jobs, Sandbox, SandboxId};
use sealroom_util::Printable;
use serde_json::json;

use crate::input;
use crate::interrupt::{Interrupt, Interrupted};
use crate::output::{Output, evidence, note, warn};
use crate::sandbox::create::{CreateArgs, create};
use crate::sinks::{OutputBuffer, SafeStderr};
use crate::transfer::{Progress, size};

#[derive(Subcommand)]
pub(crate) enum JobCommand {
    /// Upload the inputs, run the job and fetch its outputs. It exits as the entry command does
    Run {
        #[command(flatten)]
        job: SubmitArgs,
        /// A new or empty folder for the outputs and receipt.cose
        #[arg(long, value_name = "DIR")]
        out: PathBuf,
    },
    /// Upload the inputs, start the job and print its ID. Its results wait on the host
    Submit(SubmitArgs),
    /// Show a job's state
    Status {
        /// The job
        id: SandboxId,
    },
    /// Print the last MiB of the entry command's output
    Logs {
        /// The job
        id: SandboxId,
        /// Keep printing until the job has ended
        #[arg(long)]
        follow: bool,
    },
    /// Fetch a job's outputs and receipt.cose. They stay on the host until `job remove`
    Fetch {
        /// The job
        id: SandboxId,
        /// A new or empty folder
        #[arg(long, value_name = "DIR")]
        out: PathBuf,
        /// Wait until the job has ended
        #[arg(long)]
        wait: bool,
    },
    /// Kill a job if it runs, and delete its results and their key
    Remove {
        /// The job
        id: SandboxId,
    },
}

#[derive(Args)]
pub(crate) struct SubmitArgs {
    /// The folder whose files go to /workspace/in
    #[arg(long, value_name = "DIR")]
    input: PathBuf,
    #[command(flatten)]
    sandbox: CreateArgs,
}

pub(crate) async fn run(
    command: JobCommand,
    client: &Client,
    output: Output,
) -> anyhow::Result<ExitCode> {
    let about = |id| json!({ "id": id, "simulated": client.is_simulated() });
    match command {
        JobCommand::Run { job, out } => return run_to_end(job, &out, client, output).await,
        JobCommand::Submit(job) => {
            let inputs = JobInputs::of(&job.input)?;
            let id = submit(job.sandbox, &inputs, client, &mut Interrupt::catch()?).await?.id();
            output.report(&about(id), id)?;
        }
        JobCommand::Status { id } => {
            let JobStatus { state, .. } = client.jobs().status(id, u64::MAX).await?;
            let mut value = serde_json::to_value(&state)?;
            value["id"] = json!(id);
            value["simulated"] = json!(client.is_simulated());
            output.report(
                &value,
                format!("{}\nIt rests on {}.", describe(&state), evidence(client.is_simulated())),
            )?;
        }
        JobCommand::Logs { id, follow: keeps_on } => {
            let mut log = OutputBuffer::default();
            let sink: &mut dyn Write = if output.json { &mut log } else { &mut io::stdout() };
            if keeps_on {
                follow(id, client, sink, None).await?;
            } else {
                write_log(&client.jobs().status(id, 0).await?, &mut 0, sink)?;
            }
            if output.json {
                output.report(
                    &json!({ "id": id, "simulated": client.is_simulated(), "log": log.text() }),
                    "",
                )?;
            }
        }
        JobCommand::Fetch { id, out, wait } => {
            if wait {
                follow(id, client, &mut io::sink(), Some(Progress::default())).await?;
            }
            fetch(id, None, &out, client, output).await?;
        }
        JobCommand::Remove { id } => {
            client.jobs().remove(id).await?;
            output.done(&about(id), format!("Job {id} is removed."))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

async fn submit(
    arguments: CreateArgs,
    inputs: &JobInputs,
    client: &Client,
    interrupt: &mut Interrupt,
) -> anyhow::Result<Sandbox> {
    ensure!(
        arguments.workspace.is_none(),
        "a job takes no workspace, since its receipt must name every input"
    );
    let is_repeatable = arguments.request_id.is_some();
    let sandbox = create(arguments, true, client, interrupt).await?;
    let mut progress = Progress::default();
    let total = inputs.bytes();
    let start = client
        .jobs()
        .start(&sandbox, inputs, |sent| progress.show(step(JobStage::Uploading), sent, total));
    match interrupt.guard(start).await {
        Ok(()) => Ok(sandbox),
        // With a request ID (an idempotency key) the job may belong to an earlier call, so it is
        // kept.
        Err(error) if is_repeatable => Err(error),
        Err(error) => {
            if client.jobs().remove(sandbox.id()).await.is_err() {
                drop(client.kill(sandbox.id()).await);
            }
            Err(error)
        }
    }
}

async fn run_to_end(
    job: SubmitArgs,
    out: &Path,
    client: &Client,
    output: Output,
) -> anyhow::Result<ExitCode> {
    let inputs = JobInputs::of(&job.input)?;
    let mut interrupt = Interrupt::catch()?;
    Jobs::prepare_folder(out)?;
    let id = submit(job.sandbox, &inputs, client, &mut interrupt).await?.id();
    note(format!("Job {id} has started."));
    let outcome = interrupt.guard(async {
        match follow(id, client, &mut SafeStderr, Some(Progress::default())).await? {
            JobState::Failed { cause, .. } => bail!("the job has failed: {}", Printable(&cause)),
            _ => fetch(id, Some(&inputs), out, client, output).await,
        }
    });
    let kept = format!(
        "job {id} is kept, for `sealroom job fetch {id} --wait --out DIR`, `job logs` or `job remove`"
    );
    let status = match outcome.await {
        Err(error) if error.is::<Interrupted>() => return Err(error).inspect_err(|_| warn(kept)),
        // Even a failure may be a host that withholds the results for now.
        outcome => outcome.context(kept)?,
    };
    if let Err(error) = client.jobs().remove(id).await {
        warn(format_args!("job {id} is not removed from the host: {error}"));
    }
    Ok(status.into())
}

/// Returns the state in which the job has ended.
async fn follow(
    id: SandboxId,
    client: &Client,
    log: &mut dyn Write,
    mut progress: Option<Progress>,
) -> anyhow::Result<JobState> {
    let mut follower = client.jobs().follow(id);
    let mut offset = 0;
    let mut warned = None;
    loop {
        let status = follower.next().await?;
        if let (JobState::Running { stage, done_bytes, total_bytes, .. }, Some(progress)) =
            (&status.state, &mut progress)
        {
            progress.show(step(*stage), *done_bytes, *total_bytes);
        }
        write_log(&status, &mut offset, log)?;
        let JobState::Running { problem, .. } = status.state else { return Ok(status.state) };
        if let Some(problem) =
            problem.filter(|problem| warned.replace(problem.clone()).as_ref() != Some(problem))
        {
            warn(format_args!(
                "the job cannot store its results, and keeps trying: {}",
                Printable(&problem)
            ));
        }
    }
}

fn write_log(status: &JobStatus, offset: &mut u64, log: &mut dyn Write) -> io::Result<()> {
    if status.log_offset > *offset {
        warn(format_args!("{} bytes of its output were not kept", status.log_offset - *offset));
    }
    *offset = status.log_offset + status.log.len() as u64;
    log.write_all(&status.log).and_then(|()| log.flush())
}

/// Returns the exit status.
async fn fetch(
    id: SandboxId,
    inputs: Option<&JobInputs>,
    out: &Path,
    client: &Client,
    output: Output,
) -> anyhow::Result<u8> {
    let mut progress = Progress::default();
    let proven = client
        .jobs()
        .fetch(id, out, |done, total| progress.show("Fetching the outputs", done, total))
        .await;
    drop(progress);
    let proven = proven.context("nothing was fetched")?;
    let receipt = out.join(FILE_NAME);
    let statement = proven.statement();
    inputs.iter().try_for_each(|inputs| inputs.require_named_by(&proven))?;
    if statement.outputs.contains_key(ARCHIVE_NAME) {
        warn(format_args!(
            "outputs that a receipt cannot name, such as links, are in {ARCHIVE_NAME}"
        ));
    }
    let value = json!({ "id": id, "simulated": proven.simulated(), "evidence_kind": proven.evidence_kind(), "exit_status": statement.exit_status, "outputs": statement.outputs, "receipt": receipt.to_string_lossy() });
    let message = format!(
        "The job exited with {}, on {}.\nIts outputs ({}) and {FILE_NAME} are in {}.",
        statement.exit_status,
        evidence(proven.simulated()),
        statement.outputs.len(),
        input::name(out)
    );
    output.done(&value, message).map(|()| statement.exit_status)
}

fn step(stage: JobStage) -> &'static str {
    match stage {
        JobStage::Uploading => "Uploading the inputs",
        JobStage::Hashing => "Hashing the inputs",
        JobStage::Sealing => "Sealing the outputs",
        _ => "Running the entry command",
    }
}

fn describe(state: &JobState) -> String {
    match state {
        JobState::Running { problem: Some(problem), .. } => format!(
            "running: it cannot store its results, and keeps trying: {}",
            Printable(problem)
        ),
        JobState::Running { stage, total_bytes: 0, .. } => {
            format!("running: {}", step(*stage).to_lowercase())
        }
        JobState::Running { stage, done_bytes, total_bytes, .. } => format!(
            "running: {}, {} of {}",
            step(*stage).to_lowercase(),
            size(*done_bytes),
            size(*total_bytes)
        ),
        JobState::Finished { exit_status, .. } => {
            format!("finished with exit status {exit_status}")
        }
        JobState::Failed { cause, .. } => format!("failed: {}", Printable(cause)),
        _ => "unknown".to_owned(),
    }
}
