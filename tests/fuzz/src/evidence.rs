//! Attestation reports in every saved form, and certificate tables with what they hold.

use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use sealroom_appraisal::{Appraiser, Endorsements, Policy, Report, Roots};
use sealroom_fake_amd::{Blueprint, CrlSpec, Factory, FakeAmd, Guest, Model};
use sealroom_util::Timestamp;

use crate::{Target, gzip, split_selector, with_selector};

const SIGNED_BYTES: usize = 0x2a0;

pub(crate) struct Chip {
    pub(crate) fake: FakeAmd,
    pub(crate) report: Report,
    pub(crate) appraiser: Appraiser,
    crl: Vec<u8>,
    endorsements: Endorsements,
}

pub(crate) static CHIP: LazyLock<Chip> = LazyLock::new(|| {
    let factory = Factory::generate().unwrap();
    let blueprint = Blueprint::new(Model::default());
    let fake = factory.build(&blueprint).unwrap();
    let this_update = blueprint.root.not_before;
    let next_update = blueprint.root.not_after;
    let crl = CrlSpec { this_update, next_update, revoked: vec![99], extensions: Vec::new() };
    Chip {
        report: Report::parse(&fake.sign(&Guest::default())).unwrap(),
        appraiser: Appraiser::new(Roots::simulated(fake.root_der()).unwrap()),
        crl: factory.crl(&blueprint, &crl).unwrap(),
        endorsements: Endorsements::from_certificate_table(&fake.certificate_table()).unwrap(),
        fake,
    }
});

pub(crate) fn any_guest() -> Policy {
    Policy::default().skipping_measurement().skipping_host_data().skipping_report_data()
}

fn is_genuine(report: &Report, endorsements: &Endorsements) -> bool {
    CHIP.appraiser.appraise(report, endorsements, &any_guest(), Timestamp::now()).genuine()
        == Some(true)
}

pub(crate) const REPORTS: Target = Target {
    name: "reports",
    run: |input| match split_selector(input, 2) {
        (0, saved) => sealroom_evidence::read_report(saved).is_ok_and(|evidence| {
            if let Some(claims) = &evidence.azure_claims {
                let report = &evidence.report;
                let now = Timestamp::now();
                drop(CHIP.appraiser.appraise_azure(
                    report,
                    claims,
                    &CHIP.endorsements,
                    &any_guest(),
                    now,
                ));
            }
            let is_same = evidence.report.as_bytes()[..SIGNED_BYTES]
                == CHIP.report.as_bytes()[..SIGNED_BYTES];
            assert!(is_same || !is_genuine(&evidence.report, &CHIP.endorsements));
            true
        }),
        // The chip signs the input, so that it also reaches the policy's checks.
        (_, fields) => {
            let signed = CHIP.fake.sign_edited(&Guest::default(), |report| {
                report.iter_mut().zip(fields).take(SIGNED_BYTES).for_each(|(old, new)| *old = *new);
            });
            Report::parse(&signed).is_ok_and(|report| is_genuine(&report, &CHIP.endorsements))
        }
    },
    seeds: || {
        let report = &CHIP.report.as_bytes()[..];
        let base64 = BASE64_STANDARD.encode(report);
        let with_table = [report, &CHIP.fake.certificate_table()].concat();
        let json = serde_json::json!({ "evidence": { "report": base64, "vcek": hex::encode(CHIP.fake.leaf_der()) } });
        let utf16 = format!("\u{feff}{base64}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let saved = [
            report.to_vec(),
            with_table,
            hex::encode(report).into(),
            json.to_string().into(),
            gzip(base64.as_bytes()),
            utf16,
        ];
        saved
            .map(|bytes| with_selector(0, bytes))
            .into_iter()
            .chain([with_selector(1, &report[..SIGNED_BYTES])])
            .collect()
    },
};

pub(crate) const TABLES: Target = Target {
    name: "certificates",
    run: |input| {
        let (form, bytes) = split_selector(input, 2);
        let mut set = Endorsements::default();
        let is_read = match form {
            0 => Endorsements::from_certificate_table(bytes).map(|read| set = read),
            _ => set.add_der(CHIP.fake.intermediate_der()).and_then(|()| set.add_der_or_pem(bytes)),
        };
        if set.crl_count() > 0 {
            drop(set.add_der(CHIP.fake.leaf_der()));
        }
        let has_leaf = set.to_der().iter().any(|der| der == CHIP.fake.leaf_der());
        assert!(!is_genuine(&CHIP.report, &set) || has_leaf);
        is_read.is_ok()
    },
    seeds: || {
        let pem = sealroom_identity::certificates_to_pem(&CHIP.endorsements.to_der());
        let loose = [CHIP.fake.leaf_der(), CHIP.fake.root_der(), &CHIP.crl, pem.as_bytes()];
        loose
            .map(|bytes| with_selector(1, bytes))
            .into_iter()
            .chain([with_selector(0, CHIP.fake.certificate_table())])
            .collect()
    },
};
