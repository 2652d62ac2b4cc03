//! Moving files, compared with the speed of AES-GCM in the guest and with the raw host-to-guest serial channel.
//! Also the memory that sandboxes take, and a first cell of code.
#![allow(clippy::unwrap_used, reason = "a failure here is a failed benchmark")]

mod support;

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::process::Command;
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
    let channel = Vec::from_iter((0..RUNS).map(|_| raw_channel(&bare_image)));
    transfers(
        &stack,
        [0, 1].map(|direction| median(channel.iter().map(|it| it[direction]).collect())),
    );
    host_memory(&stack);
    first_cell(&stack);
}

/// Each in a new sandbox, which has read none of Python yet.
fn first_cell(stack: &Stack) {
    let seconds = |verb, arguments: &[&str]| {
        let id = stack.create("work").ok();
        let start = Instant::now();
        succeed(stack.command(&["sandbox", verb, &id]).args(arguments));
        let seconds = start.elapsed().as_secs_f64();
        stack.sandbox("kill", &id, &[]).ok();
        seconds
    };
    let import = ["--", "python3", "-c", "import IPython"];
    let (cell, import) =
        (0..3).map(|_| (seconds("code", &["1"]), seconds("exec", &import))).unzip();
    let [cell, import] = [cell, import].map(median);
    println!("a first cell {cell:.2} s, importing IPython {import:.2} s");
    at_most("a first cell against importing IPython", cell / import, 1.0);
}

/// The default image, with a minimal init in place of the attester.
fn bare_image(stack: &Stack) -> Image {
    let init = stack.path("init");
    let image = stack.path("bare");
    succeed(
        Command::new("cc")
            .args(["-static", "-O1", &format!("-DBYTES={BYTES}"), "-o", &init])
            .arg(repository("benches/raw_channel.c")),
    );
    succeed(
        stack
            .command(&["image", "build", "--attester", &init, "--out", &image])
            .arg(repository("igvm/images/default.toml")),
    );
    Image::open(image.as_ref()).unwrap()
}

/// The channel's bytes per second in and out.
fn raw_channel(image: &Image) -> [f64; 2] {
    let folder = tempfile::tempdir().unwrap();
    let staged =
        Staged::new(image, Shape { vcpus: 1, memory_mib: 512, disk_mib: 0 }, folder.path())
            .unwrap();
    let [(mut channel, theirs), (_simulator, unused), (_console, screen)] =
        [(); 3].map(|()| UnixStream::pair().unwrap());
    let ports = Ports { channel: theirs.into(), simulator: unused.into(), console: screen.into() };
    let mut qemu = staged.command("qemu-system-x86_64".as_ref(), ports).unwrap().spawn().unwrap();

    channel.read_exact(&mut [0]).unwrap();
    let mut data = vec![1; BYTES];
    let start = Instant::now();
    channel.write_all(&data).unwrap();
    let inward = start.elapsed();
    channel.read_exact(&mut data).unwrap();
    let speeds = [inward, start.elapsed() - inward].map(speed);
    qemu.kill().and_then(|()| qemu.wait()).unwrap();
    speeds
}

fn speed(time: Duration) -> f64 {
    BYTES as f64 / time.as_secs_f64()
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
