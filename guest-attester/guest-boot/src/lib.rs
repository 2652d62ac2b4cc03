//! Takes a guest from its initrd to its root file system, which dm-verity verifies.
//!
//! Everything here acts on the whole machine, so each entry point refuses any caller but PID 1.

mod buffer;
mod command_line;
mod confinement;
mod console;
mod device_mapper;
mod devices;
mod disk;
mod error;
mod modules;
mod mounts;
mod network;
mod seccomp;
mod settings;
mod steering;
mod store;
mod users;
mod views;

use std::{fs, io};

use rustix::system::RebootCommand;
use rustix::time::{ClockId, Timespec};
use sealroom_guest_contract::{SETTINGS, Settings};
use sealroom_util::Timestamp;

use crate::buffer::{Buffer, Disk};
pub use crate::command_line::{CommandLine, Platform};
pub use crate::confinement::{CGROUP, Confinement};
pub use crate::console::silence_console;
pub use crate::devices::{Port, open_port};
pub use crate::disk::{Faults, mount_scratch_disk};
pub use crate::error::BootError;
use crate::error::Step;
pub use crate::network::{Network, add_local_route};
pub use crate::steering::{Steered, Steering, steer_every_port};
pub use crate::store::{IMAGE, LAYER};
pub use crate::users::{Entrance, WORKLOAD_ROOT, WorkloadRoot, become_user, outer_id};
pub use crate::views::{IDENTITY_FOLDER, View};
pub use sealroom_guest_contract::{SECRETS, WORKSPACE};

/// Moves into the verified root and closes the kernel to change.
///
/// Call it once, before any thread starts: some of its settings belong to the calling thread, and
/// only later threads inherit them. Standard output and error stay on the console, which the host
/// reads, so no workload may inherit them.
pub fn boot() -> Result<(CommandLine, Confinement), BootError> {
    require_init()?;
    mounts::mount_early()?;
    settings::apply_early()?;
    console::refuse_input()?;
    let options = CommandLine::read()?;
    let platform = options.platform;

    if platform != Platform::Simulated {
        require_fsgsbase()?;
    }
    modules::load(platform)?;
    let disk = devices::wait_for_root_disk()?;
    let verified = device_mapper::open_verified(&disk, &options.root)?;
    // Above dm-verity, so that the workload's pages never hold a block that is not verified yet.
    let buffer = Buffer::in_front_of(&verified, Disk::Root).step("buffer the root")?;
    mounts::switch_root(&buffer.device)?;
    let memory = confinement::memory_for_workload();
    let read = || -> io::Result<Settings> { Ok(serde_json::from_slice(&fs::read(SETTINGS)?)?) };
    let image = read().step("read the image's settings")?;
    mounts::mount_all(platform, memory, &image.user)?;

    devices::limit_requests(devices::ROOT_DISK)?;
    settings::start_loopback()?;
    settings::prefer_killing_to_thrashing()?;
    settings::lock_down()?;
    let confinement = Confinement::create(image, memory)?;
    buffer.keep_empty().step("buffer the root")?;
    Ok((options, confinement))
}

/// Sets the guest's date.
pub fn set_clock(now: Timestamp) -> Result<(), BootError> {
    require_init()?;
    let time = Timespec { tv_sec: now.unix(), tv_nsec: 0 };
    rustix::time::clock_settime(ClockId::Realtime, time).step("set the clock")
}

/// Ends the VM. Any process but PID 1 ends only itself, with status 1.
pub fn power_off() -> ! {
    if require_init().is_ok() {
        // The machine has no power switch. A reset ends it, since hostd never restarts a guest. Should the call
        // return, the exit of PID 1 makes the kernel panic, which resets too.
        let _ = rustix::system::reboot(RebootCommand::Restart);
    }
    std::process::exit(1)
}

/// The host chooses the CPUID page. Without these instructions Linux writes each thread's FS and GS
/// base to an MSR, and a host that intercepts the write is told the value.
fn require_fsgsbase() -> Result<(), BootError> {
    const HWCAP2_FSGSBASE: usize = 1 << 1;
    let (_, capabilities) = rustix::param::linux_hwcap();
    if capabilities & HWCAP2_FSGSBASE == 0 { Err(BootError::NoFsgsbase) } else { Ok(()) }
}

fn require_init() -> Result<(), BootError> {
    match std::process::id() {
        1 => Ok(()),
        pid => Err(BootError::NotInit { pid }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ordinary_process_is_not_init() {
        let own = std::process::id();
        assert!(matches!(require_init(), Err(BootError::NotInit { pid }) if pid == own));
    }
}
