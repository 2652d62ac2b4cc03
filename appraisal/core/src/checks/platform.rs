//! Is this an allowed machine, set up safely?

use super::{Section, awaiting_chain, text_or};
use crate::policy::PlatformPolicy;
use crate::x509::{Leaf, excerpt};
use crate::{Check, Outcome, Product, Report, Signer};

const PLATFORM: Section = Section("platform");
const UNKNOWN_BITS: u64 = !0xff;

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
        alias_check,
        tio,
        unknown_features,
        smt_enabled,
        tsme_enabled,
        ecc_enabled,
        rapl_off,
        ciphertext_hidden,
        iommu_write_safe,
    } = policy;
    let by_vlek = report.signer() == Some(Signer::Vlek);
    let is_masked = !by_vlek && report.chip_id().is_masked();
    // Only a VCEK proves the chip. A VLEK's holder could write any identifier into a report.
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
    let features = [
        (
            "alias_check",
            alias_check,
            1 << 5,
            "the firmware found no aliased memory, as BadRAM needs",
        ),
        ("tio", tio, 1 << 7, "trusted I/O devices can reach guests' memory"),
        (
            "unknown_features",
            unknown_features,
            UNKNOWN_BITS,
            "the platform has a feature unknown to this release",
        ),
        ("smt_enabled", smt_enabled, 1 << 0, "threads share cores"),
        ("tsme_enabled", tsme_enabled, 1 << 1, "all memory is transparently encrypted"),
        ("ecc_enabled", ecc_enabled, 1 << 2, "memory corrects errors"),
        ("rapl_off", rapl_off, 1 << 3, "power metering is disabled"),
        ("ciphertext_hidden", ciphertext_hidden, 1 << 4, "the host cannot read guests' ciphertext"),
        ("iommu_write_safe", iommu_write_safe, 1 << 6, "the IOMMU's writes are safe for guests"),
    ];
    let bits = report.platform_info();
    checks.extend(
        features.map(|(key, rule, mask, meaning)| {
            PLATFORM.feature(key, *rule, bits & mask != 0, meaning)
        }),
    );
    checks
}
