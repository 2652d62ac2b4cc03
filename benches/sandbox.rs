//! Starting sandboxes and moving files, compared with a bare boot, the raw host-to-guest serial
//! channel and the speed of AES-GCM in the guest.
#![allow(clippy::unwrap_used, reason = "a failure here is a failed benchmark")]

mod support;

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use sealroom_qemu::{Ports, Shape, Staged};
use sealroom_sdk::{Client, FileInfo, Image};
use sealroom_tests::{Stack, repository};
use support::{at_least, at_most, cipher, median, proportional_kib, status_kib, succeed};

const BYTES: usize = 64 << 20;
const RUNS: usize = 5;

fn main() {
    cipher::measure_if_asked();
    let stack = Stack::up().slow();
    stack.workload("work", "value");
    let bare_image = bare_image(&stack);
    let mut bare = Vec::new();
    let mut cold = Vec::new();
    let mut channel = Vec::new();
    for _ in 0..RUNS {
        let (boot, speeds) = bare_boot(&bare_image);
        bare.push(boot);
        channel.push(speeds);
        cold.push(first_output(&stack));
    }
    let bare = median(bare);
    let cold = median(cold);
    let warm = warm_run();
    println!("bare boot {bare:.2} s, cold start {cold:.2} s, warm run {warm:.3} s");
    at_most("a cold start against a bare boot", cold / bare, 1.5);
    at_most("a warm run against a bare boot", warm / bare, 1.0 / 15.0);
    transfers(
        &stack,
        [0, 1].map(|direction| median(channel.iter().map(|it| it[direction]).collect())),
    );
    host_memory(&stack);
}

/// The default image, with an empty init in place of the attester.
fn bare_image(stack: &Stack) -> Image {
    let init = stack.path("init");
    let image = stack.path("bare");
    succeed(
        Command::new("cc")
            .args(["-static", "-O1", &format!("-DBYTES={BYTES}"), "-o", &init])
            .arg(repository("benches/empty_init.c")),
    );
    succeed(
        stack
            .command(&["image", "build", "--attester", &init, "--out", &image])
            .arg(repository("igvm/images/default.toml")),
    );
    Image::open(image.as_ref()).unwrap()
}

/// The seconds from QEMU's start to init's, and the channel's bytes per second in and out.
fn bare_boot(image: &Image) -> (f64, [f64; 2]) {
    let folder = tempfile::tempdir().unwrap();
    let staged =
        Staged::new(image, Shape { vcpus: 1, memory_mib: 512, disk_mib: 0 }, folder.path())
            .unwrap();
    let [(mut channel, theirs), (_simulator, unused), (console, screen)] =
        [(); 3].map(|()| UnixStream::pair().unwrap());
    let ports = Ports { channel: theirs.into(), simulator: unused.into(), console: screen.into() };
    let start = Instant::now();
    let mut qemu = staged.command("qemu-system-x86_64".as_ref(), ports).unwrap().spawn().unwrap();
    assert!(BufReader::new(&console).lines().any(|line| line.unwrap().contains("init runs")));
    let boot = start.elapsed().as_secs_f64();

    channel.read_exact(&mut [0]).unwrap();
    let mut data = vec![1; BYTES];
    let start = Instant::now();
    channel.write_all(&data).unwrap();
    let inward = start.elapsed();
    channel.read_exact(&mut data).unwrap();
    let speeds = [inward, start.elapsed() - inward].map(speed);
    qemu.kill().and_then(|()| qemu.wait()).unwrap();
    (boot, speeds)
}

fn speed(time: Duration) -> f64 {
    BYTES as f64 / time.as_secs_f64()
}

fn first_output(stack: &Stack) -> f64 {
    let start = Instant::now();
    let mut run = stack
        .command(&["run", "--workload", "work", "--", "echo"])
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    run.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
    let seconds = start.elapsed().as_secs_f64();
    assert!(run.wait().unwrap().success());
    seconds
}

/// The seconds of one `sealroom run` on a warm guest: one that was booted ahead of time.
fn warm_run() -> f64 {
    let stack = Stack::warm();
    stack.workload("work", "value");
    let run = |_| {
        let start = Instant::now();
        succeed(&mut stack.command(&["run", "--workload", "work", "--", "true"]));
        let seconds = start.elapsed().as_secs_f64();
        stack.await_vms("warm", 1);
        // Give the new guest time to warm up.
        std::thread::sleep(Duration::from_secs(2));
        seconds
    };
    median((0..=2 * RUNS).map(run).collect::<Vec<_>>().split_off(1))
}

#[tokio::main]
async fn transfers(stack: &Stack, channel: [f64; 2]) {
    let id = stack.create("work").ok();
    let sandbox = Client::from_config(&stack.state().join("client.toml"))
        .unwrap()
        .connect(id.parse().unwrap())
        .await
        .unwrap();
    let data = vec![7; BYTES];
    let mut inward = Vec::new();
    let mut outward = Vec::new();
    for _ in 0..RUNS {
        let start = Instant::now();
        sandbox.write_file("file", FileInfo::default(), &data[..]).await.unwrap();
        inward.push(speed(start.elapsed()));
        let start = Instant::now();
        sandbox.read_file("file", tokio::io::sink()).await.unwrap();
        outward.push(speed(start.elapsed()));
        sandbox.remove("file", false).await.unwrap();
    }
    stack.sandbox("exec", &id, &["--", "head", "-c", "200000000", "/dev/zero"]).ok();
    at_most(
        "the attester's peak MiB",
        sandbox.usage().await.unwrap().attester_bytes as f64 / f64::from(1 << 20),
        24.0,
    );
    let cipher = cipher::in_guest(stack, &id);
    for (direction, ours, raw) in
        [("in", median(inward), channel[0]), ("out", median(outward), channel[1])]
    {
        println!(
            "files {direction} {:.1} MB/s, raw channel {:.1} MB/s, cipher {:.1} MB/s",
            ours / 1e6,
            raw / 1e6,
            cipher / 1e6
        );
        at_least(&format!("files {direction} against the guest's cipher"), ours / cipher, 0.6);
    }
}

/// The daemon's peak, after those transfers, and what each further sandbox adds to the daemon and its VM supervisors.
fn host_memory(stack: &Stack) {
    const MORE: usize = 8;
    let total = || {
        ["sealroom-hostd", "sealroom-supervisor"]
            .into_iter()
            .flat_map(|name| stack.processes(name))
            .map(proportional_kib)
            .sum::<f64>()
            / 1024.0
    };
    let before = total();
    (0..MORE)
        .for_each(|_| drop(stack.sh(&stack.create("work").ok(), "head -c 9000000 /dev/zero").ok()));
    at_most("hostd's peak MiB", status_kib(stack.only("sealroom-hostd"), "VmHWM") / 1024.0, 30.0);
    at_most("MiB for each sandbox", (total() - before) / MORE as f64, 1.0);
}
