//! Finding the devices that the host attaches.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use crate::error::{BootError, Step};
use crate::{require_init, settings};

/// The kernel's own device folder. Only root can enter it; `/dev` holds a chosen few.
pub(crate) const ALL_DEVICES: &str = "/run/devices";

pub(crate) const ROOT_DISK: &str = "vda";
const PORTS: &str = "/sys/class/virtio-ports";
const DEADLINE: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// A virtio-serial port. The host chooses the names, and is at the other end of both.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Port {
    /// The multiplexed channel to hostd.
    Channel,
    /// The simulated security processor.
    Simulator,
}

impl Port {
    fn name(self) -> &'static str {
        match self {
            Self::Channel => "sealroom.channel",
            Self::Simulator => "sealroom.simulator",
        }
    }
}

/// Opens a port for reading and writing, blocking and close-on-exec, once the host has named it.
///
/// The kernel lets a port be open only once at a time.
pub fn open_port(port: Port) -> Result<File, BootError> {
    require_init()?;
    let device = format!("port {}", port.name());
    let found = wait_for(&device, DEADLINE, || find_port(Path::new(PORTS), port))?;
    File::options().read(true).write(true).open(node(found)).step(format_args!("open {device}"))
}

pub(crate) fn wait_for_root_disk() -> Result<PathBuf, BootError> {
    let disk = node(ROOT_DISK);
    wait_for("root disk", DEADLINE, || Ok(disk.try_exists()?.then(|| disk.clone())))
}

/// Keeps a disk to a small part of the 16 MiB of bounce buffers, and each request to one page.
///
/// The channel's receive buffers stay mapped, and scatter over the pool as they are reused, until no two
/// free pages are adjacent. A larger request would then be retried for ever.
pub(crate) fn limit_requests(disk: &str) -> Result<(), BootError> {
    let queue = format!("/sys/block/{disk}/queue");
    settings::write(&format!("{queue}/nr_requests"), "64")?;
    settings::write(&format!("{queue}/max_sectors_kb"), "4")
}

pub(crate) fn node(name: impl AsRef<Path>) -> PathBuf {
    Path::new(ALL_DEVICES).join(name)
}

fn find_port(ports: &Path, port: Port) -> io::Result<Option<OsString>> {
    for entry in fs::read_dir(ports)? {
        let entry = entry?;
        match fs::read(entry.path().join("name")) {
            Ok(name) if name.trim_ascii_end() == port.name().as_bytes() => {
                return Ok(Some(entry.file_name()));
            }
            Ok(_) => {}
            // A port appears before its name does.
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => return Err(error),
        }
    }
    Ok(None)
}

fn wait_for<T>(
    device: &str,
    deadline: Duration,
    mut look: impl FnMut() -> io::Result<Option<T>>,
) -> Result<T, BootError> {
    let start = Instant::now();
    loop {
        if let Some(found) = look().step(format_args!("look for the {device}"))? {
            return Ok(found);
        }
        if start.elapsed() >= deadline {
            return Err(BootError::MissingDevice { device: device.to_owned(), waited: deadline });
        }
        thread::sleep(POLL_INTERVAL);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_is_found_by_its_whole_name() {
        let ports = tempfile::tempdir().unwrap();
        fs::create_dir(ports.path().join("unnamed")).unwrap();
        for (node, name) in [
            ("vport1p1", &b"sealroom.simulator2\n"[..]),
            ("vport1p2", b"\xff\n"),
            ("vport1p3", b"sealroom.channel\n"),
        ] {
            fs::create_dir(ports.path().join(node)).unwrap();
            fs::write(ports.path().join(node).join("name"), name).unwrap();
        }
        let find = |port| find_port(ports.path(), port).unwrap();
        assert_eq!(find(Port::Channel), Some("vport1p3".into()));
        assert_eq!(find(Port::Simulator), None);
    }

    #[test]
    fn waiting_ends_with_the_device_the_deadline_or_an_error() {
        let mut looks = [None, None, Some(7)].into_iter();
        let late = wait_for("disk", Duration::MAX, || Ok(looks.next().unwrap()));
        assert_eq!(late.unwrap(), 7);
        let absent = wait_for::<()>("disk", Duration::ZERO, || Ok(None));
        assert!(matches!(absent, Err(BootError::MissingDevice { .. })));
        let broken = wait_for::<()>("disk", Duration::ZERO, || Err(ErrorKind::Other.into()));
        assert!(matches!(broken, Err(BootError::System { .. })));
    }
}
