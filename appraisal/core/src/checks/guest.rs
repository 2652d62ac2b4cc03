//! Is this the expected guest, launched with safe settings?

use super::{Section, text_or};
use crate::policy::GuestPolicy;
use crate::{Check, Report};

const GUEST: Section = Section("guest");
const LAST_GUEST_VMPL: u32 = 3;

pub(crate) fn guest(report: &Report, policy: &GuestPolicy) -> Vec<Check> {
    // No `..`, so that a new policy key fails to compile until it is handled here.
    let GuestPolicy {
        measurement,
        host_data,
        report_data,
        vmpl,
        report_id,
        migration_agent_id,
        family_id,
        image_id,
        id_key,
        min_svn,
        min_abi,
        debug: _,
        migration_agent: _,
        cxl: _,
        smt: _,
        single_socket: _,
        aes_256_xts: _,
        rapl_disabled: _,
        ciphertext_hiding: _,
        page_swap_disabled: _,
    } = policy;
    let signer = report.id_key_digest();
    let author = report.author_key_digest();
    let keys = match author {
        Some(author) => format!("{} by author {author}", text_or(signer, "none")),
        None => text_or(signer, "no ID block"),
    };
    let mut checks = vec![
        GUEST.equals("measurement", measurement, &report.measurement()),
        GUEST.equals("host_data", host_data, &report.host_data()),
        GUEST.equals("report_data", report_data, &report.report_data()),
        match report.vmpl() {
            level @ 0..=LAST_GUEST_VMPL => GUEST.equals("vmpl", vmpl, &level),
            other => Check::that("vmpl", false, "a guest's level, 0 to 3", format!("{other:#x}"))
                .or_advise("The host asked for this report, not the guest. No policy accepts it."),
        },
        GUEST.equals("report_id", report_id, &report.report_id()),
        GUEST.equals("migration_agent_id", migration_agent_id, &report.migration_agent_id()),
        GUEST.equals("family_id", family_id, &report.family_id()),
        GUEST.equals("image_id", image_id, &report.image_id()),
        GUEST.matches("id_key", id_key, |key| [signer, author].contains(&Some(*key)), keys),
        GUEST.at_least("min_svn", min_svn, &report.guest_svn()),
        GUEST.at_least("min_abi", min_abi, &report.min_abi()),
    ];
    checks.extend(GUEST.features(policy.features(), report.guest_policy()));
    checks
}
