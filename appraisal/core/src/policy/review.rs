//! Lists where a policy is looser than the default, or is incomplete.

use serde::Serialize;

use super::{Expected, GuestPolicy, PlatformPolicy, Policy, Rule};
use crate::report::features::{self, Feature};

/// A rule that accepts something which the default refuses.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Loosening {
    /// The rule's key.
    pub key: &'static str,
    /// What now passes.
    pub risk: String,
}

impl Policy {
    /// Each rule that is looser than the default.
    pub fn loosenings(&self) -> Vec<Loosening> {
        let Self { guest, platform, firmware } = self;
        let default = Self::default();
        let other_levels = match &guest.vmpl {
            Expected::OneOf(levels) => levels.iter().any(|level| *level != 0),
            levels => *levels == Expected::Skip,
        };
        let expectations = [
            ("measurement", guest.measurement == Expected::Skip, "any image passes"),
            (
                "host_data",
                guest.host_data == Expected::Skip,
                "the host may bind anything at launch",
            ),
            ("report_data", guest.report_data == Expected::Skip, "an old, replayed report passes"),
            ("vmpl", other_levels, "less privileged code in the guest can ask for the report"),
            ("csp_id", platform.csp_id == Expected::Skip, "any cloud provider's VLEK passes"),
            (
                "masked_chip_id",
                platform.masked_chip_id != Rule::Forbidden,
                "a report passes even if the host hides which chip this is",
            ),
        ];
        let expectations = (expectations.into_iter())
            .filter(|(_, is_loose, _)| *is_loose)
            .map(|(key, _, risk)| (key, risk.to_owned()));
        let features = (self.features().zip(default.features()))
            .filter(|((_, rule), (_, usual))| rule != usual)
            .filter_map(|((feature, _), (_, usual))| {
                let condition = match usual {
                    Rule::Forbidden => "even if",
                    Rule::Required => "without proof that",
                    Rule::Allowed => return None,
                };
                Some((feature.name(), format!("a report passes {condition} {}", feature.meaning())))
            });
        let floors = firmware.tcb_floor.shortfalls().into_iter().map(|risk| ("tcb_floor", risk));
        expectations
            .chain(features)
            .chain(floors)
            .map(|(key, risk)| Loosening { key, risk })
            .collect()
    }

    /// The keys that have neither a value nor a skip. While there is one, no report is accepted.
    pub fn unset_keys(&self) -> Vec<&'static str> {
        let Self { guest, platform, .. } = self;
        let keys = [
            ("measurement", guest.measurement == Expected::Unset),
            ("host_data", guest.host_data == Expected::Unset),
            ("report_data", guest.report_data == Expected::Unset),
            ("vmpl", guest.vmpl == Expected::Unset),
            ("report_id", guest.report_id == Expected::Unset),
            ("migration_agent_id", guest.migration_agent_id == Expected::Unset),
            ("family_id", guest.family_id == Expected::Unset),
            ("image_id", guest.image_id == Expected::Unset),
            ("id_key", guest.id_key == Expected::Unset),
            ("product", platform.product == Expected::Unset),
            ("chip_id", platform.chip_id == Expected::Unset),
        ];
        keys.into_iter().filter_map(|(key, is_unset)| is_unset.then_some(key)).collect()
    }

    fn features(&self) -> impl Iterator<Item = (Feature, Rule)> {
        self.guest.features().chain(self.platform.features())
    }
}

impl GuestPolicy {
    pub(crate) fn features(&self) -> impl Iterator<Item = (Feature, Rule)> {
        let rules: [Rule; features::GUEST.len()] = [
            self.debug,
            self.migration_agent,
            self.cxl,
            self.smt,
            self.single_socket,
            self.aes_256_xts,
            self.rapl_disabled,
            self.ciphertext_hiding,
            self.page_swap_disabled,
        ];
        features::GUEST.into_iter().zip(rules)
    }
}

impl PlatformPolicy {
    pub(crate) fn features(&self) -> impl Iterator<Item = (Feature, Rule)> {
        let rules: [Rule; features::PLATFORM.len()] = [
            self.alias_check,
            self.tio,
            self.unknown_features,
            self.smt_enabled,
            self.tsme_enabled,
            self.ecc_enabled,
            self.rapl_off,
            self.ciphertext_hidden,
            self.iommu_write_safe,
        ];
        features::PLATFORM.into_iter().zip(rules)
    }
}
