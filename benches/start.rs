//! Starting an attested sandbox, against a stock kernel's boot to an empty init.
#![allow(clippy::unwrap_used, reason = "a failure here is a failed benchmark")]

mod support;

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Instant;

use sealroom_fake_amd::Product;
use sealroom_image::{Image, KERNEL_FILE, Platform};
use sealroom_tests::snp::SnpStack;
use sealroom_tests::{Stack, built};
use support::{at_most, median, succeed};

const RUNS: usize = 7;
const EMPTY_INIT: &str =
    r#"long write(), pause(); int main() { write(1, "init runs\n", 10); pause(); }"#;

fn main() {
    let stack = Stack::up().slow();
    stack.workload("work", "value");
    write_empty_initrd(&stack);
    let image = Image::open(&built("images/default")).unwrap();
    let launch = image.launch(Platform::Simulated, 1).unwrap();

    let boots = (0..RUNS).map(|_| (stock_boot(&stack, &launch.command_line()), run_true(&stack)));
    let (baseline, cold) = boots.unzip();
    let [baseline, cold, warm] = [baseline, cold, warm_runs()].map(median);
    println!("stock boot {baseline:.2} s, cold run {cold:.2} s, warm run {warm:.3} s");
    at_most("a cold run against a stock boot", cold / baseline, 0.9);
    at_most("a warm run against a stock boot", warm / baseline, 1.0 / 25.0);

    let hashed = launch.plan().kernel.size.get() + launch.plan().initrd.size.get();
    at_most("MB that the stub hashes", f64::from(hashed) / 1e6, 12.0);
    for (memory, target) in [("512M", 35_000.0), ("4G", 50_000.0)] {
        let Some(model) = SnpStack::up(Product::Genoa) else { return };
        model.create_workload("work", image.folder(), &[]);
        let pages = model.pages_validated("work", memory);
        at_most(&format!("pages validated with {memory}"), pages as f64, target);
    }
}

fn write_empty_initrd(stack: &Stack) {
    fs::write(stack.path("init.c"), EMPTY_INIT).unwrap();
    succeed(
        Command::new("cc").args(["-static", "-s", "-oinit", "init.c"]).current_dir(stack.folder()),
    );
    let init =
        (cpio::NewcBuilder::new("init").mode(0o100_500), File::open(stack.path("init")).unwrap());
    cpio::write_cpio([init].into_iter(), File::create(stack.path("initrd")).unwrap()).unwrap();
}

/// The seconds in which QEMU's own loader boots Debian's cloud kernel to its init.
fn stock_boot(stack: &Stack, command_line: &str) -> f64 {
    let command_line = format!("tsc_early_khz={} {command_line}", sealroom_qemu::tsc_khz());
    let mut qemu = Command::new("qemu-system-x86_64");
    qemu.args(["-nodefaults", "-no-user-config", "-no-reboot", "-display", "none"])
        .args(["-machine", "microvm,pic=off,pit=off,rtc=on", "-accel", "tcg,tb-size=256"])
        .args(["-cpu", sealroom_qemu::CPU, "-m", "512M", "-serial", "stdio"])
        .args(["-initrd", &stack.path("initrd"), "-append", &command_line, "-kernel"])
        .arg(built("images/packaged-kernel").join(KERNEL_FILE));
    let start = Instant::now();
    let mut qemu = qemu.stdin(Stdio::null()).stdout(Stdio::piped()).spawn().unwrap();
    let mut console = BufReader::new(qemu.stdout.take().unwrap()).lines();
    assert!(console.any(|line| line.unwrap().contains("init runs")));
    let seconds = start.elapsed().as_secs_f64();
    qemu.kill().and_then(|()| qemu.wait()).unwrap();
    seconds
}

fn run_true(stack: &Stack) -> f64 {
    let start = Instant::now();
    succeed(&mut stack.command(&["run", "--workload", "work", "--", "true"]));
    start.elapsed().as_secs_f64()
}

/// Each on a guest that was booted ahead of time.
fn warm_runs() -> Vec<f64> {
    let stack = Stack::warm();
    stack.workload("work", "value");
    // A pool fills once its workload has been used.
    run_true(&stack);
    let run = |_| {
        stack.await_idle_pool(1);
        run_true(&stack)
    };
    (0..RUNS).map(run).collect()
}
