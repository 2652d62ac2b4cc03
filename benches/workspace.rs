//! Sealing a workspace (saving `/workspace` encrypted), compared with the speed of AES-GCM in the guest.
#![allow(clippy::unwrap_used, reason = "a failure here is a failed benchmark")]

mod support;

use std::time::Instant;

use sealroom_tests::Stack;
use support::{at_least, at_most, cipher, median};

const MIB: usize = 256;

fn main() {
    cipher::measure_if_asked();
    let stack = Stack::up().slow();
    stack.workload("work", "value");
    let open = |name: &str| {
        stack
            .run(&[
                "sandbox",
                "create",
                "--workload",
                "work",
                "--memory",
                "1G",
                "--workspace",
                name,
            ])
            .ok()
    };
    // A pause's bytes of files, bytes uploaded, and seconds.
    let pause = |id: &str| {
        let start = Instant::now();
        let paused = stack.sandbox("pause", id, &["--json"]).json();
        (
            paused["content_bytes"].as_f64().unwrap(),
            paused["uploaded_bytes"].as_f64().unwrap(),
            start.elapsed().as_secs_f64(),
        )
    };
    let write = |id: &str, files: usize, bytes: usize| {
        stack.sandbox("python", id, &[&format!("import os\nfor n in range({files}): open(str(n * 97 % 1000), 'wb').write(os.urandom(64) * {})", bytes / 64)]).ok()
    };

    let mut ciphers = Vec::new();
    let mut speeds = Vec::new();
    for run in 0..3 {
        let id = open(&format!("large-{run}"));
        ciphers.push(cipher::in_guest(&stack, &id));
        write(&id, 8, MIB << 17);
        let (content, _, seconds) = pause(&id);
        speeds.push(content / seconds);
    }
    let cipher = median(ciphers);
    let speed = median(speeds);
    println!("sealing {:.1} MB/s, cipher {:.1} MB/s", speed / 1e6, cipher / 1e6);
    at_least("sealing against the guest's cipher", speed / cipher, 0.6);

    let [small, large] = [MIB / 16, MIB].map(|mib| {
        let id = open(&format!("peak-{mib}"));
        write(&id, 8, mib << 17);
        stack.sandbox("pause", &id, &["--json"]).json()["usage"]["attester_bytes"].as_f64().unwrap()
    });
    println!(
        "the attester's peak is {:.1} MiB for {MIB} MiB, and {:.1} MiB for a sixteenth",
        large / 1048576.0,
        small / 1048576.0
    );
    at_most("memory to seal 256 MiB against 16 MiB", large / small, 1.1);

    let id = open("many");
    write(&id, 1000, 64 << 10);
    pause(&id);
    let id = open("many");
    write(&id, 10, 64 << 10);
    let (content, uploaded, seconds) = pause(&id);
    println!("a pause after 10 of 1,000 files were rewritten takes {seconds:.2} s");
    at_most(
        "the upload after 10 of 1,000 files changed against the workspace",
        uploaded / content,
        0.05,
    );
}
