//! Moving 1,000 small files with the host 20 ms away, compared with `tar` through `exec`.
#![allow(clippy::unwrap_used, reason = "a failure here is a failed benchmark")]

mod support;

use std::fs;
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use sealroom_sdk::{Client, Command, JobInputs, JobState, LaunchOptions, Sandbox};
use sealroom_tests::{Stack, built};
use support::{at_most, distance, median, succeed};
use tokio::io::{empty, sink};

const FILES: usize = 1000;
const ROUND_TRIP: Duration = Duration::from_millis(20);
const RUNS: usize = 5;

#[tokio::main]
async fn main() {
    let stack = Stack::up().slow();
    stack.workload("work", "value");
    let image = built("images/example-job");
    stack.run(&["workload", "create", "study", "--image", image.to_str().unwrap()]).ok();
    let input = stack.folder().join("input");
    for index in 0..FILES {
        let folder = input.join(format!("part-{}", index % 20));
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join(format!("{index}.txt")), "x".repeat(100 + index * 37 % 4000))
            .unwrap();
    }
    let client = distant_client(&stack);
    let sandbox = client.connect(stack.create("work").ok().parse().unwrap()).await.unwrap();

    let mut samples = [const { Vec::new() }; 5];
    for run in 0..RUNS {
        let [untarred, copied] =
            ["tar", "copy"].map(|it| stack.folder().join(format!("{it}{run}")));
        let times = [
            time(tar_in(&sandbox, &input)).await,
            time(async { sandbox.copy_in(&input, "copy", drop).await.unwrap() }).await,
            time(tar_out(&sandbox, &untarred)).await,
            time(async { sandbox.copy_out("copy", &copied, drop).await.unwrap() }).await,
            job_input(&client, &input).await,
        ];
        samples.iter_mut().zip(times).for_each(|(samples, time)| samples.push(time));
        succeed(std::process::Command::new("diff").arg("-r").args([&input, &copied]));
        for folder in ["tar", "copy"] {
            sandbox.remove(folder, true).await.unwrap();
        }
    }
    let [tar_in, copy_in, tar_out, copy_out, job] = samples.map(median);
    println!("in: tar {tar_in:.3} s, a copy {copy_in:.3} s, a job's input {job:.3} s");
    println!("out: tar {tar_out:.3} s, a copy {copy_out:.3} s");
    at_most("1,000 files in against tar", copy_in / tar_in, 1.5);
    at_most("1,000 files out against tar", copy_out / tar_out, 1.5);
    at_most("1,000 files as a job's input against tar", job / tar_in, 1.5);
}

fn distant_client(stack: &Stack) -> Client {
    let host = stack.hostd_addresses()["address"].as_str().unwrap().to_owned();
    let config = fs::read_to_string(stack.state().join("client.toml")).unwrap();
    assert!(config.contains(&host));
    let path = stack.state().join("distant.toml");
    fs::write(&path, config.replace(&host, &distance::relay(host.clone(), ROUND_TRIP))).unwrap();
    Client::from_config(&path).unwrap()
}

async fn time(work: impl Future<Output = ()>) -> f64 {
    let start = Instant::now();
    work.await;
    start.elapsed().as_secs_f64()
}

fn local_tar(mode: &str, folder: &Path) -> tokio::process::Command {
    let mut tar = tokio::process::Command::new("tar");
    tar.args([mode, "-C"]).arg(folder).arg(".");
    tar
}

async fn tar_in(sandbox: &Sandbox, folder: &Path) {
    let mut tar = local_tar("-c", folder).stdout(Stdio::piped()).spawn().unwrap();
    let unpack = Command::shell("mkdir tar && exec tar -xC tar");
    let exit = sandbox.exec(&unpack, tar.stdout.take().unwrap(), sink(), sink()).await.unwrap();
    assert!(exit.code == 0 && tar.wait().await.unwrap().success());
}

async fn tar_out(sandbox: &Sandbox, folder: &Path) {
    fs::create_dir(folder).unwrap();
    let mut tar = local_tar("-x", folder).stdin(Stdio::piped()).spawn().unwrap();
    let pack = Command::new(["tar", "-cC", "tar", "."]);
    let exit = sandbox.exec(&pack, empty(), tar.stdin.take().unwrap(), sink()).await.unwrap();
    assert!(exit.code == 0 && tar.wait().await.unwrap().success());
}

/// The seconds from listing the folder until the job has started, in a sandbox that is ready.
async fn job_input(client: &Client, folder: &Path) -> f64 {
    let mut options = LaunchOptions::default();
    options.job = true;
    let job = client.create_sandbox(&"study".parse().unwrap(), &options).await.unwrap();
    let seconds = time(async {
        client.jobs().start(&job, &JobInputs::of(folder).unwrap(), drop).await.unwrap();
    })
    .await;
    // It finishes only if the guest's hashes are those of the client.
    let mut follower = client.jobs().follow(job.id());
    loop {
        match follower.next().await.unwrap().state {
            JobState::Running { .. } => {}
            state => break assert!(matches!(state, JobState::Finished { .. }), "{state:?}"),
        }
    }
    client.jobs().remove(job.id()).await.unwrap();
    seconds
}
