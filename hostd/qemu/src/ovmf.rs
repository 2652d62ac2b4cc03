//! The `snp-ovmf` backend: QEMU and OVMF, as other projects run them on hardware. It tells a fault
//! of the machine from a fault of our VMM.
//!
//! Stock OVMF runs what its host tells it to, so nothing is protected.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::{Command, Stdio};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use command_fds::{CommandFdExt, FdMapping};
use sealroom_boot_layout::machine::CHANNEL_PORT_NAME;
use sealroom_boot_layout::memory::C_BIT;
use sealroom_image::{GUEST_POLICY, INITRD_FILE, Image, KERNEL_FILE, Platform, ROOT_FILE};

use crate::command::{SANDBOX, program};
use crate::shape::scratch_options;
use crate::staged::link;
use crate::{QemuError, Shape, die_with_parent};

const FIRMWARE: &str = "ovmf.fd";
/// Every virtio device must pass its data through shared memory.
const SHARED_DMA: &str = "disable-legacy=on,iommu_platform=true,romfile=";

/// A VM that boots through OVMF.
#[derive(Debug, Clone, Copy)]
pub struct BringUp<'a> {
    /// QEMU 9.1 or later.
    pub qemu: &'a Path,
    /// An AmdSev build of OVMF.
    pub ovmf: &'a Path,
    /// The image.
    pub image: &'a Image,
    /// Its size.
    pub shape: Shape,
    /// HOST_DATA.
    pub host_data: &'a [u8; 32],
}

impl BringUp<'_> {
    /// Links the files into the VM's `folder`. The command is to be used as [`crate::Staged::command`]'s is.
    pub fn command(
        &self,
        folder: &Path,
        channel: OwnedFd,
        console: OwnedFd,
    ) -> Result<Command, QemuError> {
        self.shape.check()?;
        let line = self.image.launch(Platform::Snp, self.shape.vcpus)?.bring_up_command_line();
        link(self.ovmf, &folder.join(FIRMWARE))?;
        for name in [KERNEL_FILE, INITRD_FILE, ROOT_FILE] {
            link(&self.image.folder().join(name), &folder.join(name))?;
        }
        let memory = format!("{}M", self.shape.memory_mib);
        let host_data = STANDARD.encode(self.host_data);
        let guest = format!(
            "sev-snp-guest,id=sev,cbitpos={},reduced-phys-bits=1,policy={GUEST_POLICY:#x},kernel-hashes=on,host-data={host_data}",
            C_BIT.ilog2()
        );
        let options = [
            ["-display", "none"],
            ["-sandbox", SANDBOX],
            ["-accel", "kvm"],
            // Its signature is measured, so it is never `host`.
            ["-cpu", "EPYC-v4"],
            ["-smp", &self.shape.vcpus.to_string()],
            ["-m", &memory],
            [
                "-machine",
                "q35,confidential-guest-support=sev,memory-backend=ram,kernel-irqchip=split",
            ],
            ["-object", &format!("memory-backend-memfd,id=ram,size={memory},share=true")],
            ["-object", &guest],
            ["-bios", &format!("./{FIRMWARE}")],
            ["-kernel", KERNEL_FILE],
            ["-initrd", INITRD_FILE],
            ["-append", &line],
            ["-chardev", "stdio,id=console,signal=off"],
            ["-serial", "chardev:console"],
            ["-device", &format!("virtio-serial-pci,{SHARED_DMA}")],
            ["-chardev", "socket,id=channel,fd=3"],
            ["-device", &format!("virtserialport,chardev=channel,name={CHANNEL_PORT_NAME}")],
            [
                "-blockdev",
                &format!(
                    "driver=file,node-name=root,filename={ROOT_FILE},read-only=on,locking=off"
                ),
            ],
            ["-device", &format!("virtio-blk-pci,drive=root,{SHARED_DMA}")],
        ];
        let mut command = Command::new(program(self.qemu)?);
        command
            .current_dir(folder)
            .args(["-nodefaults", "-no-user-config", "-no-reboot"])
            .args(options.as_flattened())
            .args(scratch_options(self.shape, &format!("virtio-blk-pci,{SHARED_DMA}")));
        command
            .stdin(Stdio::null())
            .stdout(console)
            .fd_mappings(vec![FdMapping { parent_fd: channel, child_fd: 3 }])
            .map_err(|error| QemuError::Ports(io::Error::other(error)))?;
        die_with_parent(&mut command);
        Ok(command)
    }
}
