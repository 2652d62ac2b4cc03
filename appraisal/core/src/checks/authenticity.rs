//! Did a chip under a trusted root sign exactly these bytes? No policy affects these checks.

use sealroom_util::{EvidenceKind, Timestamp};

use super::{faultless, text_or};
use crate::chain::{Chain, Path};
use crate::x509::{Leaf, excerpt};
use crate::{Check, Outcome, Product, Report, Roots, Signer};

const FORGED: &str = "Do not trust this report.";
const UNREADABLE: &str = "nothing readable";

pub(crate) fn report_format(report: &Report) -> Check {
    faultless(
        "report_format",
        "ECDSA P-384, and reserved fields untouched",
        &report.format_faults(),
    )
    .or_advise("The report was changed or damaged, or its firmware is newer than this release.")
}

pub(crate) fn product_of(report: &Report, chain: Option<&Chain>) -> Option<Product> {
    report.product().or_else(|| Some(chain?.claimed_root()?.product))
}

pub(crate) fn authenticity(
    report: &Report,
    chain: &Chain,
    roots: &Roots,
    at: Timestamp,
) -> Vec<Check> {
    vec![
        path(chain, roots),
        profile(chain),
        dates(chain, at),
        signer(report, Some(chain.leaf)),
        product_binding(report, chain),
        chip_binding(report, chain.leaf),
        tcb_binding(report, chain),
        signature(report, chain.leaf),
    ]
}

pub(crate) fn without_leaf(report: &Report) -> [Check; 2] {
    let advice = match report.signer() {
        Some(Signer::Vlek) => "Supply the VLEK and its ASVK. Only the cloud provider has the VLEK.",
        _ => {
            "Supply the VCEK for this chip and its reported TCB, from the host or AMD's key service."
        }
    };
    let wanted = format!("a {} certificate", report.signer().unwrap_or(Signer::Vcek));
    [
        Check::new("chain", Outcome::Undecided, wanted, "none supplied").or_advise(advice),
        signer(report, None),
    ]
}

fn path(chain: &Chain, roots: &Roots) -> Check {
    let expected = if roots.evidence_kind() == EvidenceKind::Simulated {
        "a chain to the simulated root"
    } else {
        "a chain to a pinned AMD root"
    };
    let check = |outcome, actual: String| Check::new("chain", outcome, expected, actual);
    let kind = chain.leaf.kind;
    let issuer = &chain.certificate.signed.issuer;
    match chain.path {
        Path::Verified { root, .. } => {
            check(Outcome::Passed, format!("{kind} < {} < {}", issuer.common, root.certificate.subject))
        }
        Path::NoIntermediate(root) => check(Outcome::Undecided, format!("no certificate for {issuer}"))
            .or_advise(format_args!(
                "Supply the intermediate. AMD's key service has it at /{}/v1/{}/cert_chain.",
                kind.to_string().to_lowercase(),
                root.product
            )),
        Path::Broken(root) => {
            let root = &root.certificate.subject.common;
            check(Outcome::Failed, format!("no {} under {root} signed this {kind}", issuer.common))
                .or_advise("The certificate is forged or damaged. A root that comes with it proves nothing.")
        }
        Path::Foreign if issuer.says_simulated() && roots.evidence_kind() != EvidenceKind::Simulated => {
            check(Outcome::Failed, format!("a simulated {kind}, issued by {issuer}")).or_advise(
                "A simulator made this evidence, not an AMD chip. It verifies only under the root of its own installation.",
            )
        }
        Path::Foreign => check(Outcome::Failed, format!("a {kind} issued by {issuer}"))
            .or_advise("The issuer is not trusted. Simulated evidence and AMD's never verify under each other's roots."),
    }
}

/// Checks AMD's certificate profile: the names, algorithms and extensions that its certificates
/// have.
fn profile(chain: &Chain) -> Check {
    let mut faults = Vec::new();
    for certificate in chain.certificates() {
        let name = &certificate.subject.common;
        faults.extend(certificate.faults.iter().map(|fault| format!("{name} {fault}")));
    }
    let kind = chain.leaf.kind;
    let subject = &chain.certificate.subject;
    if !subject.has_owner_of(&chain.certificate.signed.issuer) {
        faults.push(format!("{subject} has another owner than its issuer"));
    }
    if let Path::Verified { root, intermediate, issues } = chain.path {
        let name = &intermediate.subject.common;
        if issues != kind {
            faults.push(format!("{name} may not issue a {kind}"));
        }
        if !root.crl_urls(issues).eq(intermediate.crl_urls.iter().map(String::as_str)) {
            faults.push(format!(
                "{name} has its CRL at [{}]",
                excerpt(&intermediate.crl_urls.join(" "))
            ));
        }
    }
    faultless("certificate_profile", "AMD's names, algorithms and extensions", &faults)
        .or_advise(FORGED)
}

fn dates(chain: &Chain, at: Timestamp) -> Check {
    let faults: Vec<String> = (chain.certificates().into_iter())
        .filter(|certificate| !certificate.signed.period.contains(at))
        .map(|certificate| {
            format!("{} is valid {}", certificate.subject.common, certificate.signed.period)
        })
        .collect();
    faultless("certificate_dates", format!("valid at {at}"), &faults).or_advise(
        "Check the clock and get a current certificate, or appraise an old report as of its own time.",
    )
}

fn signer(report: &Report, leaf: Option<&Leaf>) -> Check {
    let kind = leaf.map(|leaf| leaf.kind);
    let claimed = report.signer();
    let holds = claimed.is_some() && (kind.is_none() || kind == claimed);
    Check::that(
        "signer",
        holds,
        text_or(kind, "VCEK or VLEK"),
        text_or(claimed, "no key"),
    )
    .or_advise(
        "Supply the kind of certificate that the report names. An unsigned report proves nothing.",
    )
}

fn product_binding(report: &Report, chain: &Chain) -> Check {
    let certified = chain.leaf.product;
    let others =
        [("root", chain.claimed_root().map(|root| root.product)), ("report", report.product())];
    let faults: Vec<String> = others
        .into_iter()
        .filter_map(|(source, product)| Some((source, product?)))
        .filter(|(_, product)| Some(*product) != certified)
        .map(|(source, product)| format!("{product} in the {source}"))
        .collect();
    faultless("product_binding", text_or(certified, UNREADABLE), &faults)
        .or_advise("The certificate is for another product. Get the one for this chip.")
}

fn chip_binding(report: &Report, leaf: &Leaf) -> Check {
    const NAME: &str = "chip_binding";
    let certified = text_or(leaf.chip_id, UNREADABLE);
    let claimed = report.chip_id();
    match leaf.kind {
        Signer::Vlek => {
            Check::new(NAME, Outcome::Skipped, "nothing: a VLEK names no chip", claimed.to_string())
        }
        // The signature still shows which chip it was. The policy's masked_chip_id decides.
        Signer::Vcek if claimed.is_masked() && leaf.chip_id.is_some() => {
            Check::new(NAME, Outcome::Skipped, certified, "masked")
        }
        Signer::Vcek => {
            Check::that(NAME, leaf.chip_id == Some(claimed), certified, claimed.to_string())
                .or_advise("The VCEK is for another chip. Get the one for the report's chip.")
        }
    }
}

fn tcb_binding(report: &Report, chain: &Chain) -> Check {
    let certified = chain.leaf.tcb;
    let product = product_of(report, Some(chain)).or(chain.leaf.product);
    let claimed = product.map(|product| report.reported_tcb().decode(product));
    let holds = claimed.is_some() && claimed == certified;
    Check::that("tcb_binding", holds, text_or(certified, UNREADABLE), text_or(claimed, UNREADABLE)).or_advise(
        "The certificate is for other patch levels. Get the one for the report's reported TCB, not its current TCB.",
    )
}

fn signature(report: &Report, leaf: &Leaf) -> Check {
    let holds = leaf.signed(report);
    let actual = if holds { "it verifies" } else { "it does not verify" };
    Check::that("signature", holds, format!("a signature by the {}'s P-384 key", leaf.kind), actual)
        .or_advise("If a binding check failed too, the certificate is the wrong one. If not, the report was changed.")
}
