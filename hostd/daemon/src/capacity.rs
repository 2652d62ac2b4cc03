//! Resource limits and usage, of the whole host or of one tenant.

use sealroom_qemu::Shape;
use tonic::Status;

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Amounts {
    pub(crate) vms: u64,
    pub(crate) vcpus: u64,
    pub(crate) memory_mib: u64,
    pub(crate) disk_mib: u64,
}

impl Amounts {
    pub(crate) fn of(shapes: impl IntoIterator<Item = Shape>) -> Self {
        shapes.into_iter().fold(Self::default(), |sum, shape| Self {
            vms: sum.vms + 1,
            vcpus: sum.vcpus + u64::from(shape.vcpus),
            memory_mib: sum.memory_mib + u64::from(shape.memory_mib),
            disk_mib: sum.disk_mib + u64::from(shape.disk_mib),
        })
    }

    /// Checks that `shape` fits within these limits on top of `used`. `whose` names the limits'
    /// owner in the error.
    pub(crate) fn admit(self, whose: &str, used: Self, shape: Shape) -> Result<(), Status> {
        let wanted = Self::of([shape]);
        for (unit, limit, used, wanted) in [
            ("VMs", self.vms, used.vms, wanted.vms),
            ("vCPUs", self.vcpus, used.vcpus, wanted.vcpus),
            ("MiB of memory", self.memory_mib, used.memory_mib, wanted.memory_mib),
            ("MiB of disk", self.disk_mib, used.disk_mib, wanted.disk_mib),
        ] {
            if used + wanted > limit {
                return Err(Status::resource_exhausted(format!(
                    "{whose} is full: {used} of {limit} {unit} are in use, and this sandbox needs {wanted}"
                )));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_launch_past_any_limit_is_refused_by_name() {
        let limits = Amounts { vms: 2, vcpus: 4, memory_mib: 1024, disk_mib: 99 };
        let shape = |vcpus, memory_mib| Shape { vcpus, memory_mib, disk_mib: 0 };
        let refusal = |running: usize, wanted| {
            limits
                .admit("it", Amounts::of(vec![shape(1, 256); running]), wanted)
                .err()
                .map(|status| status.message().to_owned())
        };
        assert_eq!(refusal(1, shape(3, 768)), None);
        assert_eq!(
            refusal(1, shape(3, 769)).unwrap(),
            "it is full: 256 of 1024 MiB of memory are in use, and this sandbox needs 769"
        );
        assert!(refusal(1, shape(4, 256)).unwrap().contains("1 of 4 vCPUs"));
        assert!(
            refusal(0, Shape { disk_mib: 100, ..shape(1, 256) })
                .unwrap()
                .contains("0 of 99 MiB of disk")
        );
        assert!(refusal(2, shape(1, 256)).unwrap().contains("2 of 2 VMs"));
    }
}
