//! The bits of the guest policy and of the platform information.

/// Something that a report shows as on or off. A policy has a rule of the same name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Feature {
    name: &'static str,
    mask: u64,
    meaning: &'static str,
}

impl Feature {
    /// The features in [`crate::Report::guest_policy`].
    pub const GUEST: &[Self] = &GUEST;
    /// The features in [`crate::Report::platform_info`].
    pub const PLATFORM: &[Self] = &PLATFORM;

    /// The feature's key in a policy.
    pub fn name(self) -> &'static str {
        self.name
    }

    /// Whether the feature is on in `field`, the guest policy or the platform information.
    pub fn is_on(self, field: u64) -> bool {
        field & self.mask != 0
    }

    /// What it means for the feature to be on.
    pub(crate) fn meaning(self) -> &'static str {
        self.meaning
    }
}

const fn bit(name: &'static str, bit: u32, meaning: &'static str) -> Feature {
    Feature { name, mask: 1 << bit, meaning }
}

pub(crate) const GUEST: [Feature; 9] = [
    bit("debug", 19, "the host can read and change the guest's memory"),
    bit("migration_agent", 18, "a migration agent can export the guest"),
    bit("cxl", 21, "the guest tolerates CXL devices and memory"),
    bit("smt", 16, "the guest tolerates sharing a core with another thread"),
    bit("single_socket", 20, "the guest runs on one socket only"),
    bit("aes_256_xts", 22, "the guest demands AES-256-XTS for its memory"),
    bit("rapl_disabled", 23, "the guest demands that power metering is off"),
    bit("ciphertext_hiding", 24, "the guest demands that its ciphertext is hidden"),
    bit("page_swap_disabled", 25, "the host cannot move or swap the guest's pages"),
];

pub(crate) const PLATFORM: [Feature; 9] = [
    bit("alias_check", 5, "the firmware has ruled out the aliased memory that BadRAM needs"),
    bit("tio", 7, "trusted I/O devices can reach guests' memory"),
    Feature {
        name: "unknown_features",
        mask: !0xff,
        meaning: "the platform has a feature unknown to this release",
    },
    bit("smt_enabled", 0, "threads share cores"),
    bit("tsme_enabled", 1, "all memory is transparently encrypted"),
    bit("ecc_enabled", 2, "memory corrects errors"),
    bit("rapl_off", 3, "power metering is disabled"),
    bit("ciphertext_hidden", 4, "the host cannot read guests' ciphertext"),
    bit("iommu_write_safe", 6, "the IOMMU's writes are safe for guests"),
];
