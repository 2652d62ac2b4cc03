//! The VMs of this host, and which client gets which.

mod adoption;
mod allocation;
mod cores;
mod launch;
mod pools;
mod refill;
mod registry;
mod supervisors;
mod table;
mod vm;

pub(crate) use self::launch::Launch;
pub(crate) use self::registry::{DRAINING, FOLDER, Vms};
pub(crate) use self::vm::{Owner, Vm};
