//! What QEMU is given. A shell script stands in for it here: the tests with VMs are in `tests/`.

#[path = "../../../igvm/image/tests/parts/mod.rs"]
mod parts;

use std::fs;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use parts::change;
use sealroom_image::Platform::Simulated;
use sealroom_image::{Image, assemble};
use sealroom_qemu::{Ports, QemuError, Shape, Staged, die_with_parent, loaded_digest};
use tempfile::TempDir;

struct Host {
    _folder: TempDir,
    image: Image,
    vm: PathBuf,
}

impl Host {
    fn new(edit: impl FnOnce(&mut sealroom_image::Parts)) -> Self {
        let folder = TempDir::new().expect("a temporary folder");
        let mut parts = parts::write(folder.path());
        edit(&mut parts);
        let awkward = folder.path().join(format!("a, b={}", "c".repeat(120)));
        Self {
            image: assemble(&parts, &awkward.join("image")).expect("the parts are valid"),
            vm: awkward.join("vm"),
            _folder: folder,
        }
    }

    fn stage(&self, vcpus: u32, memory_mib: u32) -> Result<Staged, QemuError> {
        Staged::new(&self.image, Shape { vcpus, memory_mib, disk_mib: 0 }, &self.vm)
    }
}

#[test]
fn the_loaded_digest_is_the_predicted_one() {
    let host = Host::new(|_| {});
    for (vcpus, memory_mib) in [(1, 256), (2, 256), (2, 5000)] {
        host.stage(vcpus, memory_mib).unwrap();
        let predicted = host.image.measure(Simulated, vcpus).unwrap();
        assert_eq!(loaded_digest(&host.vm).unwrap(), predicted);
    }
}

#[test]
fn the_loaded_digest_follows_what_is_loaded() {
    let host = Host::new(|_| {});
    let predicted = host.image.measure(Simulated, 1).unwrap();
    for (name, offset) in [("ram.bin", 0x4000), ("rom.bin", 0xfff0)] {
        host.stage(1, 256).unwrap();
        change(&host.vm.join(name), |bytes| bytes[offset] ^= 1);
        assert_ne!(loaded_digest(&host.vm).unwrap(), predicted);
        change(&host.vm.join(name), |bytes| bytes.truncate(10));
        let error = loaded_digest(&host.vm).unwrap_err().to_string();
        assert!(error.contains("bytes, found 10"), "{error}");
    }

    let other = Host::new(|parts| parts.command_line.push('d'));
    let file = |host: &Host| host.image.folder().join("simulated-1.igvm");
    fs::copy(file(&other), file(&host)).unwrap();
    host.stage(1, 256).unwrap();
    let swapped = other.image.measure(Simulated, 1).unwrap();
    assert_eq!(loaded_digest(&host.vm).unwrap(), swapped);
}

#[test]
fn a_changed_initrd_is_staged_in_the_room_that_the_stub_reads() {
    let host = Host::new(|_| {});
    for size in [1, 5000, 9000] {
        fs::write(host.image.folder().join("initrd"), vec![3; size]).unwrap();
        host.stage(1, 256).unwrap();
        let staged = fs::read(host.vm.join("initrd.bin")).unwrap();
        assert_eq!((staged.len(), staged[0]), (5000, 3));
    }
}

#[test]
fn a_shape_that_cannot_boot_is_named() {
    let host = Host::new(|parts| change(&parts.kernel, |bytes| bytes[0x263] = 0x10));
    for (vcpus, memory_mib, reason) in [
        (0, 512, "expected 1 to 64 vCPUs, found 0"),
        (3, 512, "only with [1, 2]"),
        (1, 255, "expected 256 to 262144 MiB of memory, found 255"),
        (1, 256, "needs at least 275 MiB"),
    ] {
        let error = host.stage(vcpus, memory_mib).unwrap_err().to_string();
        assert!(error.contains(reason), "{error}");
    }
}

#[test]
fn the_process_gets_its_ports_and_files_but_no_console_input() {
    let host = Host::new(|_| {});
    let staged = host.stage(1, 256).unwrap();
    // Another process writes it: were it open here, a parallel test's fork could make it busy.
    let script = host.vm.join("qemu");
    let body = "#!/bin/sh\necho channel >&3; echo simulator >&4; cat; wc -c <root.link\n";
    let mut writer = Command::new("sh")
        .args(["-c", "cat >\"$0\" && chmod +x \"$0\""])
        .arg(&script)
        .stdin(Stdio::piped())
        .spawn()
        .unwrap();
    let input = writer.stdin.take();
    input.unwrap().write_all(body.as_bytes()).unwrap();
    assert!(writer.wait().unwrap().success());

    let [channel, simulator, console] = [(); 3].map(|()| UnixStream::pair().unwrap());
    (&console.0).write_all(b"typed\n").unwrap();
    let _keeps_the_input_unread = console.1.try_clone().unwrap();
    let ports = Ports {
        channel: channel.1.into(),
        simulator: simulator.1.into(),
        console: console.1.into(),
    };
    let status = staged.command(&script, ports).unwrap().status();
    assert!(status.unwrap().success());
    for (mut socket, expected) in
        [(channel.0, "channel\n"), (simulator.0, "simulator\n"), (console.0, "4096\n")]
    {
        let mut actual = vec![0; expected.len()];
        socket.read_exact(&mut actual).unwrap();
        assert_eq!(actual, expected.as_bytes());
    }
}

#[test]
fn a_child_dies_with_the_thread_that_spawned_it() {
    let spawn = || {
        let mut command = Command::new("sleep");
        die_with_parent(command.arg("60"));
        command.spawn()
    };
    let mut child = std::thread::spawn(spawn).join().unwrap().unwrap();
    assert_eq!(child.wait().unwrap().signal(), Some(9));
}
