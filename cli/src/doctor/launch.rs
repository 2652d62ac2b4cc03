//! A test launch, on a temporary local verifier and hostd.

use anyhow::Context;
use sealroom_image::{Backend, Image, Launch};
use sealroom_sdk::{Check, Client, ErrorKind, LaunchOptions, SandboxInfo, WorkloadOptions};
use sealroom_util::Measurement;
use serde::Serialize;

use super::mismatch::Prediction;
use crate::dev::{HostArgs, Stack};
use crate::interrupt::Interrupt;

const LOG_LINES: usize = 40;

#[derive(Serialize)]
pub(super) struct TestLaunch {
    pub(super) predicted: Measurement,
    /// `None` if no genuine report came.
    pub(super) reported: Option<Measurement>,
    vcpus: u32,
    /// Which input would give the reported digest, if that differs.
    pub(super) explanation: Option<String>,
    pub(super) error: Option<String>,
    /// If the guest stopped without a verdict: the last console lines of a second boot, with kernel
    /// logging on.
    pub(super) verbose_console: Option<Vec<String>>,
    /// Every check after a success, or else the checks that failed.
    checks: Vec<Check>,
    logs: Vec<String>,
}

pub(super) async fn try_one(
    host: &HostArgs,
    backend: Backend,
    vcpus: u32,
) -> anyhow::Result<TestLaunch> {
    let mut interrupt = Interrupt::catch()?;
    let folder = tempfile::Builder::new().prefix("sealroom-doctor-").tempdir()?;
    let stack = Stack::lock(folder.path())?;
    let attempt = async {
        stack.start(None, host, 0).await?;
        let client = Client::from_config(&stack.client_config())?;
        let image = Image::open(client.default_image().context("no default image")?)?;
        let prediction = Prediction::new(&image, backend, &host.ovmf, vcpus)?;
        let outcome = attest(&client, "doctor", &image, vcpus).await;
        let mut verbose_console = None;
        if outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Boot) {
            let verbose = image.derive(&folder.path().join("verbose"), Launch::verbose)?;
            let error = attest(&client, "verbose", &verbose, vcpus).await.err();
            verbose_console = error.map(|error| error.console().to_vec());
        }
        anyhow::Ok((prediction, outcome, verbose_console))
    };
    let attempt = interrupt.guard(attempt).await;
    stack.stop().await?;
    let (prediction, outcome, verbose_console) = attempt?;

    let predicted = prediction.digest;
    let (reported, error, checks) = match outcome {
        Ok(sandbox) => (Some(sandbox.measurement), None, sandbox.checks),
        Err(error) => {
            let checks = error.failed_checks().to_vec();
            // The verifier keeps failed checks only for genuine evidence.
            let reported = match checks.iter().find(|check| check.name == "measurement") {
                Some(check) => check.actual.parse().ok(),
                None => (!checks.is_empty()).then_some(predicted),
            };
            (reported, Some(error.to_string()), checks)
        }
    };
    let explanation =
        reported.filter(|digest| *digest != predicted).map(|digest| prediction.explain(digest));
    let error = error.or(explanation.as_ref().map(|_| "The digests differ.".to_owned()));
    let mut logs = Vec::new();
    for path in stack.logs() {
        let log = String::from_utf8_lossy(&std::fs::read(path)?).into_owned();
        logs.extend(
            log.lines().skip(log.lines().count().saturating_sub(LOG_LINES)).map(str::to_owned),
        );
    }
    Ok(TestLaunch { predicted, reported, vcpus, explanation, error, verbose_console, checks, logs })
}

async fn attest(
    client: &Client,
    workload: &str,
    image: &Image,
    vcpus: u32,
) -> Result<SandboxInfo, sealroom_sdk::Error> {
    let name = workload.parse().expect("it is a valid name");
    let mut options = LaunchOptions::default();
    options.cpus = vcpus;
    client.workloads().create(&name, image, &WorkloadOptions::default()).await?;
    let sandbox = client.create_sandbox(&name, &options).await?;
    client.sandbox(sandbox.id()).await
}
