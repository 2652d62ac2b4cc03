//! The test fixture: a valid report, certificate chain and policy, of which each test breaks one
//! part.

use std::sync::LazyLock;

use sealroom_appraisal::{Appraiser, Check, Endorsements, Policy, Report, Roots, Verdict};
use sealroom_fake_amd::{Blueprint, CrlSpec, Factory, FakeAmd, Guest, Model};
use sealroom_util::{EvidenceKind, Timestamp};
use time::OffsetDateTime;
use time::macros::datetime;

pub(crate) const NOW: OffsetDateTime = datetime!(2030-06-01 12:00 UTC);
pub(crate) const PROVIDER: &str = "CN=cloud.example";

pub(crate) static FACTORY: LazyLock<Factory> = LazyLock::new(|| Factory::generate().unwrap());
/// Uses the same names as [`FACTORY`], with other keys.
pub(crate) static FORGER: LazyLock<Factory> = LazyLock::new(|| Factory::generate().unwrap());

pub(crate) struct Scene {
    pub(crate) blueprint: Blueprint,
    pub(crate) crls: Vec<Vec<u8>>,
    edits: Vec<(usize, Vec<u8>)>,
    rules: toml::Table,
}

impl Scene {
    pub(crate) fn new() -> Self {
        Self::of(Model::default())
    }

    pub(crate) fn vlek() -> Self {
        Self::of(Model { csp_id: Some(PROVIDER.into()), ..Model::default() })
            .rule("platform.csp_id", PROVIDER)
    }

    pub(crate) fn of(model: Model) -> Self {
        let rules = toml::toml! { version = 1 };
        Self { blueprint: Blueprint::new(model), crls: Vec::new(), edits: Vec::new(), rules }
            .rule("guest.measurement", hex(0, 48))
            .rule("guest.host_data", hex(0, 32))
            .rule("guest.report_data", hex(0, 64))
    }

    /// Has the chip sign `bytes` at `offset` of its report.
    pub(crate) fn writing(mut self, offset: usize, bytes: &[u8]) -> Self {
        self.edits.push((offset, bytes.to_vec()));
        self
    }

    pub(crate) fn version(self, version: u8) -> Self {
        match version {
            2 => self.writing(0x188, &[0; 3]).writing(0x1f8, &[0; 16]),
            3 | 4 => self.writing(0x1f8, &[0; 16]),
            _ => self,
        }
        .writing(0, &[version])
    }

    /// Sets the policy key at `path`, such as `guest.debug`.
    pub(crate) fn rule(mut self, path: &str, value: impl Into<toml::Value>) -> Self {
        let (section, key) = path.split_once('.').unwrap();
        let section = self.rules.entry(section).or_insert(toml::Table::new().into());
        section.as_table_mut().unwrap().insert(key.into(), value.into());
        self
    }

    /// Edits the certificates before they are signed.
    pub(crate) fn issuing(mut self, edit: impl FnOnce(&mut Blueprint)) -> Self {
        edit(&mut self.blueprint);
        self
    }

    pub(crate) fn crl(mut self, signer: &Factory, edit: impl FnOnce(&mut CrlSpec)) -> Self {
        let mut spec = CrlSpec {
            this_update: NOW - time::Duration::DAY,
            next_update: NOW + time::Duration::DAY,
            revoked: Vec::new(),
            extensions: Vec::new(),
        };
        edit(&mut spec);
        self.crls.push(signer.crl(&self.blueprint, &spec).unwrap());
        self
    }

    pub(crate) fn chip(&self) -> FakeAmd {
        FACTORY.build(&self.blueprint).unwrap()
    }

    pub(crate) fn report(&self, chip: &FakeAmd) -> Report {
        let bytes = chip.sign_edited(&Guest::default(), |report| {
            for (offset, bytes) in &self.edits {
                report[*offset..][..bytes.len()].copy_from_slice(bytes);
            }
        });
        Report::parse(&bytes).unwrap()
    }

    pub(crate) fn policy(&self) -> Policy {
        let policy = Policy::from_toml(self.rules.to_string().as_bytes()).unwrap();
        assert_eq!(Policy::from_toml(policy.to_toml().as_bytes()).as_ref(), Ok(&policy));
        policy
    }

    pub(crate) fn verdict(&self) -> Verdict {
        let chip = self.chip();
        let mut endorsements = table(&chip);
        self.crls.iter().for_each(|crl| endorsements.add_der(crl).unwrap());
        appraiser(&chip).appraise(&self.report(&chip), &endorsements, &self.policy(), now())
    }

    #[track_caller]
    pub(crate) fn is_accepted(&self) {
        let verdict = self.verdict();
        assert_eq!(verdict.genuine(), Some(true));
        assert_eq!(verdict.into_accepted().unwrap().evidence_kind(), EvidenceKind::Simulated);
    }

    #[track_caller]
    pub(crate) fn is_refused_by(&self, name: &str) -> Check {
        fails_alone(&self.verdict(), name, Some(true))
    }

    #[track_caller]
    pub(crate) fn is_not_genuine_by(&self, name: &str) -> Check {
        fails_alone(&self.verdict(), name, Some(false))
    }
}

#[track_caller]
pub(crate) fn fails_alone(verdict: &Verdict, name: &str, genuine: Option<bool>) -> Check {
    let refusals: Vec<&Check> = verdict.refusals().collect();
    assert_eq!(refused(verdict), [name], "{refusals:#?}");
    assert_eq!(verdict.genuine(), genuine);
    assert!(refusals[0].advice.is_some());
    assert!(verdict.clone().into_accepted().is_err());
    refusals[0].clone()
}

pub(crate) fn refused(verdict: &Verdict) -> Vec<&str> {
    verdict.refusals().map(|check| check.name.as_str()).collect()
}

pub(crate) fn appraiser(chip: &FakeAmd) -> Appraiser {
    Appraiser::new(Roots::simulated(chip.root_der()).unwrap())
}

/// The chip's whole chain, read from its certificate table.
pub(crate) fn table(chip: &FakeAmd) -> Endorsements {
    Endorsements::from_certificate_table(&chip.certificate_table()).unwrap()
}

/// Endorsements that hold exactly these DER items.
pub(crate) fn bag(items: &[&[u8]]) -> Endorsements {
    let mut endorsements = Endorsements::default();
    items.iter().for_each(|der| endorsements.add_der(der).unwrap());
    endorsements
}

pub(crate) fn now() -> Timestamp {
    Timestamp::from_unix(NOW.unix_timestamp()).unwrap()
}

pub(crate) fn hex(byte: u8, length: usize) -> String {
    format!("{byte:02x}").repeat(length)
}
