//! QEMU's command line.

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use command_fds::{CommandFdExt, FdMapping};
use sealroom_boot_layout::machine::{
    CHANNEL_PORT_NAME, EXIT_PORT, ROOT_SLOT, SCRATCH_SLOT, SERIAL_SLOT, SIMULATOR_PORT_NAME,
};
use sealroom_util::file::FileError;

use crate::shape::scratch_options;
use crate::staged::{ROM, ROOT};
use crate::{QemuError, Staged, die_with_parent};

const MACHINE: &str = "microvm,acpi=off,x-option-roms=off,ioapic2=off,pic=off,pit=off,rtc=on,\
    auto-kernel-cmdline=off,dump-guest-core=off";
/// The boot stub (the image's firmware) maps 1 GiB pages, the kernel seeds from RDRAND, and AES-GCM
/// wants the next two. The rest completes x86-64-v2, which NumPy needs.
pub const CPU: &str = "qemu64,+pdpe1gb,+rdrand,+aes,+pclmulqdq,+ssse3,+sse4.1,+sse4.2,+popcnt";
/// The translation cache would otherwise grow to 1 GiB for each VM.
const ACCELERATOR: &str = "tcg,tb-size=256";
pub(crate) const SANDBOX: &str =
    "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny";

/// QEMU's ends of three connected Unix stream sockets.
#[derive(Debug)]
pub struct Ports {
    /// Becomes the guest's port `sealroom.channel`.
    pub channel: OwnedFd,
    /// Becomes the guest's port `sealroom.simulator`.
    pub simulator: OwnedFd,
    /// Receives the guest's console, and is never read. Drain it, or the guest stalls.
    pub console: OwnedFd,
}

impl Staged {
    /// The command that runs this VM until the guest ends it or this process dies.
    ///
    /// Its standard input and output and its working folder are already set: do not change them.
    /// QEMU's own errors go to standard error. Drop the command after spawning it, since it
    /// holds the ports open, and see [`die_with_parent`] for the thread to spawn it from.
    pub fn command(&self, qemu: &Path, ports: Ports) -> Result<Command, QemuError> {
        let mut command = Command::new(program(qemu)?);
        command.current_dir(&self.folder).args(["-nodefaults", "-no-user-config", "-no-reboot"]);
        let mut option = |name: &str, value: &str| {
            command.args([name, value]);
        };
        option("-display", "none");
        option("-sandbox", SANDBOX);
        option("-machine", MACHINE);
        option("-accel", ACCELERATOR);
        option("-cpu", CPU);
        option("-smp", &self.shape.vcpus.to_string());
        option("-m", &format!("{}M", self.shape.memory_mib));
        option("-bios", &format!("./{ROM}"));
        for (file, address) in self.loads() {
            let loader = format!("loader,file={file},addr={address:#x},force-raw=on");
            option("-device", &loader);
        }
        let exit = format!("isa-debug-exit,iobase={EXIT_PORT:#x},iosize=1");
        option("-device", &exit);
        // A socket would carry input too. This reads /dev/null.
        option("-chardev", "stdio,id=console,signal=off");
        option("-serial", "chardev:console");

        option("-global", "virtio-mmio.force-legacy=false");
        // The guest then uses bounce buffers, as under SEV-SNP.
        option("-global", "virtio-device.iommu_platform=on");
        let serial = format!("virtio-serial-device,bus=virtio-mmio-bus.{SERIAL_SLOT},max_ports=3");
        option("-device", &serial);
        let mut mappings = Vec::new();
        for (child_fd, name, parent_fd) in
            [(3, CHANNEL_PORT_NAME, ports.channel), (4, SIMULATOR_PORT_NAME, ports.simulator)]
        {
            option("-chardev", &format!("socket,id={name},fd={child_fd}"));
            let port = format!("virtserialport,chardev={name},name={name}");
            option("-device", &port);
            mappings.push(FdMapping { parent_fd, child_fd });
        }
        let root = format!("driver=file,node-name=root,filename={ROOT},read-only=on,locking=off");
        option("-blockdev", &root);
        let disk = format!("virtio-blk-device,bus=virtio-mmio-bus.{ROOT_SLOT},drive=root");
        option("-device", &disk);

        command
            .args(scratch_options(
                self.shape,
                &format!("virtio-blk-device,bus=virtio-mmio-bus.{SCRATCH_SLOT}"),
            ))
            .stdin(Stdio::null())
            .stdout(ports.console)
            .fd_mappings(mappings)
            .map_err(|error| QemuError::Ports(io::Error::other(error)))?;
        die_with_parent(&mut command);
        Ok(command)
    }
}

/// A bare name is looked up in `PATH`. Any other must not depend on the working folder.
pub(crate) fn program(qemu: &Path) -> Result<PathBuf, FileError> {
    if qemu.components().count() == 1 {
        return Ok(qemu.to_owned());
    }
    std::path::absolute(qemu).map_err(|error| FileError::new(qemu, error))
}
