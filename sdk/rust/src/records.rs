//! The verifier's answers, parsed into types.
//!
//! A guest *enrols* when it first attests to the verifier, and *renews* by attesting again at
//! intervals. A client *claims* an enrolled guest to take it as its sandbox.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::str::FromStr;

use sealroom_appraisal::Policy;
use sealroom_identity::{ClientName, ImageName, PublicKey, SandboxId, WorkloadName, WorkspaceName};
use sealroom_proto::v1;
use sealroom_rules::{Labels, Rules};
use sealroom_util::{Measurement, Sha256Digest, Timestamp};
use serde::Serialize;

use crate::{Error, IdentityRules, Party, Unsaved};

/// An image, a policy and the secrets that guests which meet it receive.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Workload {
    /// Its name.
    pub name: WorkloadName,
    /// Starts at 1, and rises by one with each change.
    pub version: u32,
    /// The administrator that created it.
    pub owner: ClientName,
    /// The other clients that may claim its guests.
    pub clients: Vec<ClientName>,
    /// The image that hosts are asked to launch.
    pub image_id: Sha256Digest,
    /// The launch digests that are accepted.
    pub measurements: Vec<Measurement>,
    /// The signed images that it accepts, if it trusts signers.
    pub series: Option<Series>,
    /// The rules for its sandboxes' identities.
    pub identity: IdentityRules,
    /// What it may reach and run.
    pub rules: Rules,
    /// Whether its sandboxes run only the image's entry command.
    pub locked: bool,
    /// Whether it takes simulated evidence.
    pub simulated: bool,
    #[serde(skip)]
    pub(crate) policy: Policy,
    #[serde(skip)]
    pub(crate) launch_document: Vec<u8>,
}

/// The signed images that a workload follows.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Series {
    /// The name that they are signed under.
    pub name: ImageName,
    /// The IDs of the keys that may sign them.
    pub signers: Vec<Sha256Digest>,
    /// The lowest version that is accepted.
    pub min_version: u32,
    /// Versions that are never accepted.
    pub revoked_versions: Vec<u32>,
    /// The signed image versions that are accepted, oldest first.
    pub releases: Vec<SignedVersion>,
}

/// One signed image version.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct SignedVersion {
    /// Its number in the series.
    pub version: u32,
    /// The image.
    pub image_id: Sha256Digest,
}

/// What the verifier knows of a sandbox.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct SandboxInfo {
    /// Its ID.
    pub id: SandboxId,
    /// Its workload.
    pub workload: WorkloadName,
    /// Its lifecycle state.
    pub state: State,
    /// Whether its evidence is simulated.
    pub simulated: bool,
    /// The client that claimed it.
    pub claimant: Option<ClientName>,
    /// Its launch digest.
    pub measurement: Measurement,
    /// When it first attested.
    pub enrolled_at: Timestamp,
    /// When it last renewed.
    pub attested_at: Timestamp,
    /// When its lifetime is over, once it is claimed.
    pub ends_at: Option<Timestamp>,
    /// The labels that its claimant gave it.
    pub labels: BTreeMap<String, String>,
    /// The labels of the data that it has been given. They limit which destinations it may reach.
    pub data_labels: Labels,
    /// Whether its workload is locked.
    pub locked: bool,
    /// Whether it runs a job.
    pub job: bool,
    /// The size of its scratch disk, or 0.
    pub disk_mib: u32,
    /// The workspace (a saved, encrypted copy of `/workspace`) that it was created with.
    pub workspace: Option<WorkspaceName>,
    /// The checks of its latest attestation.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub checks: Vec<Check>,
    /// The workspace changes that were discarded. Only [`crate::Client::kill`] sets this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unsaved: Option<Unsaved>,
    #[serde(skip)]
    pub(crate) attester_key: PublicKey,
}

/// A sandbox's lifecycle state.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum State {
    /// Enrolled and not claimed. It holds no secret.
    Waiting,
    /// Claimed, and renewing on time.
    Running,
    /// Revoked.
    Killed,
    /// It missed its renewals.
    Silent,
    /// Its lifetime is over.
    Expired,
    /// An update of its workload has ended it.
    #[serde(rename = "cut_off")]
    CutOff,
    /// A state that only a newer client knows.
    Unknown,
}

impl Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase().replace("cutoff", "cut off"))
    }
}

/// One check of an appraisal.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Check {
    /// What was checked.
    pub name: String,
    /// The outcome, such as `passed` or `failed`.
    pub outcome: String,
    /// What the policy asks.
    pub expected: String,
    /// What the evidence says.
    pub actual: String,
}

pub(crate) fn malformed(cause: impl Display) -> Error {
    Error::malformed(Party::Verifier, cause)
}

pub(crate) fn parse<T: FromStr<Err: Display>>(text: impl AsRef<str>) -> Result<T, Error> {
    text.as_ref().parse().map_err(malformed)
}

pub(crate) fn optional<T: FromStr<Err: Display>>(text: &str) -> Result<Option<T>, Error> {
    (!text.is_empty()).then(|| parse(text)).transpose()
}

pub(crate) fn time(unix: i64) -> Result<Timestamp, Error> {
    Timestamp::from_unix(unix).map_err(malformed)
}

impl Workload {
    /// The whole policy that its guests must meet.
    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    pub(crate) fn parse(message: v1::Workload) -> Result<Self, Error> {
        Ok(Self {
            name: parse(message.name)?,
            version: message.version,
            owner: parse(message.owner)?,
            clients: message.clients.iter().map(parse).collect::<Result<_, _>>()?,
            image_id: parse(message.image_id)?,
            measurements: message.measurements.iter().map(parse).collect::<Result<_, _>>()?,
            series: message.series.map(Series::parse).transpose()?,
            identity: IdentityRules::parse(message.identity.unwrap_or_default())?,
            rules: message.rules.unwrap_or_default().try_into().map_err(malformed)?,
            simulated: message.simulated,
            locked: message.locked,
            policy: sealroom_policy::from_message(message.policy.unwrap_or_default())
                .map_err(malformed)?,
            launch_document: message.launch_document,
        })
    }
}

impl Series {
    fn parse(message: v1::Series) -> Result<Self, Error> {
        let release = |v1::Release { version, image_id }| {
            Ok(SignedVersion { version, image_id: parse(image_id)? })
        };
        Ok(Self {
            name: parse(message.name)?,
            signers: message.signers.iter().map(parse).collect::<Result<_, _>>()?,
            min_version: message.min_version,
            revoked_versions: message.revoked_versions,
            releases: message.releases.into_iter().map(release).collect::<Result<_, _>>()?,
        })
    }
}

impl SandboxInfo {
    pub(crate) fn require_alive(&self) -> Result<(), Error> {
        let cause = match self.state {
            State::Killed => format!("sandbox {} was killed", self.id),
            State::Expired => format!("the lifetime of sandbox {} is over", self.id),
            State::CutOff => format!(
                "sandbox {} was cut off by an update of workload {}",
                self.id, self.workload
            ),
            _ => return Ok(()),
        };
        Err(Error::new(crate::ErrorKind::NotFound, cause))
    }

    pub(crate) fn parse(record: v1::SandboxRecord) -> Result<Self, Error> {
        let setup = record.setup.clone().unwrap_or_default();
        Ok(Self {
            locked: record.locked,
            unsaved: None,
            job: setup.is_job,
            disk_mib: setup.disk_mib,
            workspace: optional(&setup.workspace)?,
            state: match record.state() {
                v1::SandboxState::Waiting => State::Waiting,
                v1::SandboxState::Running => State::Running,
                v1::SandboxState::Killed => State::Killed,
                v1::SandboxState::Silent => State::Silent,
                v1::SandboxState::Expired => State::Expired,
                v1::SandboxState::CutOff => State::CutOff,
                v1::SandboxState::Unspecified => State::Unknown,
            },
            id: parse(record.sandbox_id)?,
            workload: parse(record.workload)?,
            simulated: record.simulated,
            claimant: optional(&record.claimant)?,
            measurement: parse(record.measurement)?,
            enrolled_at: time(record.enrolled_at)?,
            attested_at: time(record.attested_at)?,
            ends_at: (record.ends_at != 0).then(|| time(record.ends_at)).transpose()?,
            labels: record.labels,
            data_labels: record.data_labels.iter().map(parse).collect::<Result<_, _>>()?,
            checks: record.checks.into_iter().map(Check::received).collect(),
            attester_key: PublicKey::from_der(&record.attester_key).map_err(malformed)?,
        })
    }
}

impl Check {
    pub(crate) fn received(v1::Check { name, outcome, expected, actual }: v1::Check) -> Self {
        Self { name, outcome, expected, actual }
    }

    pub(crate) fn failed(name: &str, expected: impl Display, actual: impl Display) -> Self {
        let outcome = sealroom_appraisal::Outcome::Failed.to_string();
        Self {
            name: name.to_owned(),
            outcome,
            expected: expected.to_string(),
            actual: actual.to_string(),
        }
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use sealroom_identity::PrivateKey;

    use super::*;
    use crate::ErrorKind;

    pub(crate) fn workload(name: &str) -> Workload {
        Workload::parse(v1::Workload {
            name: name.to_owned(),
            version: 7,
            owner: "owner".to_owned(),
            image_id: "1".repeat(64),
            rules: Some((&Rules::default()).into()),
            policy: Some(sealroom_policy::to_message(&Policy::default())),
            ..Default::default()
        })
        .unwrap()
    }

    fn record(state: v1::SandboxState) -> v1::SandboxRecord {
        v1::SandboxRecord {
            sandbox_id: "a".repeat(32),
            workload: "study".to_owned(),
            state: state.into(),
            measurement: "2".repeat(96),
            attester_key: PrivateKey::generate().unwrap().public().as_der().to_vec(),
            enrolled_at: 1_800_000_000,
            attested_at: 1_800_000_000,
            ..Default::default()
        }
    }

    #[test]
    fn empty_fields_of_a_record_are_absent() {
        let sandbox = SandboxInfo::parse(record(v1::SandboxState::Waiting)).unwrap();
        assert_eq!(sandbox.claimant, None);
        assert_eq!(sandbox.ends_at, None);
        assert_eq!(sandbox.workspace, None);
    }

    #[test]
    fn a_state_from_a_newer_verifier_is_unknown_and_not_an_ending() {
        let newer = v1::SandboxRecord { state: 99, ..record(v1::SandboxState::Running) };
        let sandbox = SandboxInfo::parse(newer).unwrap();
        assert_eq!(sandbox.state, State::Unknown);
        assert!(sandbox.require_alive().is_ok());
    }

    #[test]
    fn a_malformed_field_is_the_verifiers_failure() {
        let valid = record(v1::SandboxState::Running);
        for broken in [
            v1::SandboxRecord { sandbox_id: "a".to_owned(), ..valid.clone() },
            v1::SandboxRecord { claimant: "../x".to_owned(), ..valid.clone() },
            v1::SandboxRecord { ends_at: i64::MAX, ..valid.clone() },
            v1::SandboxRecord { attester_key: Vec::new(), ..valid },
        ] {
            assert_eq!(
                SandboxInfo::parse(broken).unwrap_err().kind(),
                ErrorKind::Failed(Party::Verifier)
            );
        }
    }

    #[test]
    fn each_ending_is_explained_and_silence_is_not_one() {
        let check = |state| SandboxInfo::parse(record(state)).unwrap().require_alive();
        for (state, cause) in [
            (v1::SandboxState::Killed, "was killed"),
            (v1::SandboxState::Expired, "lifetime"),
            (v1::SandboxState::CutOff, "update of workload study"),
        ] {
            let error = check(state).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::NotFound);
            assert!(error.to_string().contains(cause), "{error}");
        }
        assert!(check(v1::SandboxState::Silent).is_ok());
    }
}
