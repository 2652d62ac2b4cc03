//! Runs one VM on KVM, with or without SEV-SNP. hostd starts it as root, and it jails itself before
//! it makes the VM. The guest is hostile: whatever it does wrong ends this process, and no other.

mod console;
mod cpuid;
mod guest;
mod inherited;
mod jail;
mod kvm;
mod launch;
mod memory;
mod run;
mod seccomp;
mod snp;
mod stage;
mod virtio;

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use clap::Parser;
use sealroom_boot_layout::machine::{
    CHANNEL_PORT_NAME, ROOT_SLOT, SCRATCH_SLOT, SIMULATOR_PORT_NAME,
};
use sealroom_image::{INITRD_FILE, Image, KERNEL_FILE, Platform, ROOT_FILE};
use sealroom_util::Sha256Digest;

use crate::guest::Guest;
use crate::kvm::Vm;
use crate::memory::Memory;
use crate::virtio::{Block, Serial};

/// Runs one VM. Descriptor 3 is its channel, 4 its simulated security processor, and standard
/// output its console.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    /// The image's folder
    #[arg(long, value_name = "DIR")]
    image: PathBuf,
    /// "simulated" or "snp"
    #[arg(long)]
    platform: Platform,
    /// The number of vCPUs
    #[arg(long, value_name = "N")]
    vcpus: u32,
    /// RAM in MiB
    #[arg(long, value_name = "MIB")]
    memory: u32,
    /// HOST_DATA, in hex
    #[arg(long, value_name = "HEX")]
    host_data: Sha256Digest,
    /// A folder that may hold LAUNCH_DIGEST.bin: an ID block, then its authentication
    #[arg(long, value_name = "DIR")]
    id_blocks: Option<PathBuf>,
    /// A second disk, which the guest may write
    #[arg(long, value_name = "FILE")]
    scratch: Option<PathBuf>,
    #[command(flatten)]
    jail: jail::Jail,
}

fn main() -> ! {
    run::end(start(&Arguments::parse()).map(|never| match never {}))
}

fn start(arguments: &Arguments) -> anyhow::Result<std::convert::Infallible> {
    let names: &[&str] = match arguments.platform {
        Platform::Simulated => &[CHANNEL_PORT_NAME, SIMULATOR_PORT_NAME],
        Platform::Snp => &[CHANNEL_PORT_NAME],
    };
    let serial = Serial::new(names.iter().copied().zip(inherited::sockets(names.len())?))?;
    arguments.jail.join_cgroups()?;

    let image = Image::open(&arguments.image)?;
    let launch = image.launch(arguments.platform, arguments.vcpus)?;
    ensure!(launch.platform() == arguments.platform, "the image's pages are for another platform");
    let file = |name| open(&image.folder().join(name), false);
    let memory = Memory::new(arguments.memory, arguments.platform)?;
    memory.load(&launch, file(KERNEL_FILE)?, file(INITRD_FILE)?)?;
    let mut disks = vec![(ROOT_SLOT, Block::new(file(ROOT_FILE)?, false)?)];
    let mut scratch_bytes = 0;
    if let Some(path) = &arguments.scratch {
        let scratch = open(path, true)?;
        scratch_bytes = scratch.metadata()?.len();
        disks.push((SCRATCH_SLOT, Block::new(scratch, true)?));
    }
    let secure = match arguments.platform {
        Platform::Simulated => None,
        Platform::Snp => Some(snp::Settings {
            host_data: *arguments.host_data.as_bytes(),
            id_block: arguments
                .id_blocks
                .as_deref()
                .map(|folder| snp::IdBlock::find(folder, launch.measurement()))
                .transpose()?
                .flatten(),
        }),
    };
    let sev = secure.is_some().then(|| open("/dev/sev".as_ref(), true)).transpose()?;
    let kvm = kvm_ioctls::Kvm::new().context("cannot open /dev/kvm")?;

    arguments.jail.enter(scratch_bytes).context("cannot enter the jail")?;
    let (guest, vcpus) = Guest::launch(Vm::create(kvm, sev)?, memory, &launch, secure.as_ref())?;
    run::run(guest, vcpus, serial, disks)
}

fn open(path: &Path, write: bool) -> anyhow::Result<File> {
    File::options().read(true).write(write).open(path).with_context(|| path.display().to_string())
}
