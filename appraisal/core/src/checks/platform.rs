//! Is this an allowed machine, set up safely?

use super::{Section, awaiting_chain, text_or};
use crate::policy::PlatformPolicy;
use crate::x509::{Leaf, excerpt};
use crate::{Check, Outcome, Product, Report, Signer};

const PLATFORM: Section = Section("platform");

pub(crate) fn platform(
    report: &Report,
    product: Option<Product>,
    leaf: Option<&Leaf>,
    policy: &PlatformPolicy,
) -> Vec<Check> {
    let PlatformPolicy {
        product: products,
        chip_id,
        csp_id,
        masked_chip_id,
        crl: _,
        alias_check: _,
        tio: _,
        unknown_features: _,
        smt_enabled: _,
        tsme_enabled: _,
        ecc_enabled: _,
        rapl_off: _,
        ciphertext_hidden: _,
        iommu_write_safe: _,
    } = policy;
    let by_vlek = report.signer() == Some(Signer::Vlek);
    let is_masked = !by_vlek && report.chip_id().is_masked();
    // Only a VCEK proves the chip. Whoever has a VLEK could write any identifier into a report.
    let chip = (!by_vlek && !is_masked).then(|| report.chip_id());
    let provider = leaf.and_then(|leaf| leaf.csp_id.as_ref());
    let mut checks = vec![
        match product {
            Some(product) => PLATFORM.equals("product", products, &product),
            None => awaiting_chain("product", "a known product"),
        },
        PLATFORM.matches(
            "chip_id",
            chip_id,
            |id| Some(*id) == chip,
            text_or(chip, "no chip that a VCEK proves"),
        ),
        if by_vlek {
            let actual = text_or(provider.map(|name| excerpt(name)), "no provider");
            PLATFORM.matches("csp_id", csp_id, |name| Some(name) == provider, actual)
        } else {
            Check::new(
                "csp_id",
                Outcome::Skipped,
                "nothing: only a VLEK names a provider",
                "no VLEK",
            )
        },
        PLATFORM.feature(
            "masked_chip_id",
            *masked_chip_id,
            is_masked,
            "the host hides which chip this is",
        ),
    ];
    checks.extend(PLATFORM.features(policy.features(), report.platform_info()));
    checks
}
