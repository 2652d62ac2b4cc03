//! Why a guest cannot start.

use std::fmt::Display;
use std::io;
use std::time::Duration;

/// A step of the boot failed. The text holds nothing secret, so it may go to the console.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BootError {
    /// The caller is not the first process of a guest.
    #[error("expected to run as PID 1 of a guest, found PID {pid}")]
    NotInit {
        /// The caller's process ID.
        pid: u32,
    },
    /// An option is missing from the kernel's command line, or repeated.
    #[error("expected {option} once on the kernel command line, found it {count} times")]
    OptionCount {
        /// The option's name.
        option: &'static str,
        /// How often it appears.
        count: usize,
    },
    /// An option on the kernel's command line cannot be read.
    #[error("expected {option}={expected} on the kernel command line, found {actual:?}")]
    OptionValue {
        /// The option's name.
        option: &'static str,
        /// The form that it must have.
        expected: &'static str,
        /// The value given.
        actual: String,
    },
    /// The host did not attach a device.
    #[error("the host attached no {device} within {} s", .waited.as_secs())]
    MissingDevice {
        /// The device.
        device: String,
        /// How long the guest waited.
        waited: Duration,
    },
    /// The CPUID page lacks a feature that every SEV-SNP processor has.
    #[error("the host hides FSGSBASE, without which it could read the workload's registers")]
    NoFsgsbase,
    /// The kernel refused.
    #[error("cannot {step}: {cause}")]
    System {
        /// What was tried.
        step: String,
        /// The kernel's answer.
        cause: io::Error,
    },
}

/// Names the step that a system call belongs to.
pub(crate) trait Step<T> {
    fn step(self, step: impl Display) -> Result<T, BootError>;
}

impl<T, E: Into<io::Error>> Step<T> for Result<T, E> {
    fn step(self, step: impl Display) -> Result<T, BootError> {
        self.map_err(|cause| BootError::System { step: step.to_string(), cause: cause.into() })
    }
}
