//! Workload definitions, and their earlier versions.
//!
//! A *series* is the signed versions of one image, which a workload accepts by trusting their signers.

use sealroom_appraisal::{HostData, Policy};
use sealroom_audit::record::Event;
use sealroom_identity::{Anchor, ClientName, LaunchDocument, WorkloadName};
use sealroom_image::Platform;
use sealroom_rules::Rules;
use sealroom_util::{Measurement, Sha256Digest, Timestamp};
use serde::{Deserialize, Serialize};

use super::{IdentityRules, Retired, Series, SeriesChange, Tx};
use crate::access::Permit;
use crate::database::{Row, params};
use crate::error::Error;

const MAX_VERSIONS_LISTED: u32 = 1000;

/// One change of a workload.
pub(crate) struct Version {
    pub(crate) number: u32,
    pub(crate) changed_at: Timestamp,
    pub(crate) changed_by: String,
    pub(crate) record: u64,
}

#[derive(Debug, Clone)]
pub(crate) struct Workload {
    pub(crate) name: WorkloadName,
    /// 0 until the workload is stored.
    pub(crate) version: u32,
    pub(crate) definition: Definition,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Definition {
    pub(crate) owner: ClientName,
    pub(crate) clients: Vec<ClientName>,
    pub(crate) image_id: Sha256Digest,
    pub(crate) measurements: Vec<Measurement>,
    /// The policy as the owner wrote it. Without one, the running verifier's default applies,
    /// including its newer minimum firmware versions.
    pub(crate) policy: Option<String>,
    /// The signed image versions that the workload follows. If set, it decides `image_id` and
    /// `measurements`.
    pub(crate) series: Option<Series>,
    pub(crate) identity: IdentityRules,
    pub(crate) rules: Rules,
    /// If set, its sandboxes run only the image's entry command.
    #[serde(default)]
    pub(crate) locked: bool,
    /// Earlier images that running sandboxes still use.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) retired: Vec<Retired>,
}

impl Definition {
    /// Applies `change` to `series`, or starts one.
    pub(crate) fn follow(
        &mut self,
        series: Option<Series>,
        change: &SeriesChange,
        anchor: &Anchor,
    ) -> Result<(), Error> {
        let platform = if anchor.non_confidential { Platform::Simulated } else { Platform::Snp };
        let series = match series {
            Some(series) => series.changed(change, platform)?,
            None if change.signers.is_empty() || change.document.is_empty() => {
                return Err(Error::Invalid(
                    "this workload trusts no signer yet; give a signer and a signed image"
                        .to_owned(),
                ));
            }
            None => Series::start(change, platform)?,
        };
        self.image_id = series.accepted().last().unwrap_or(&series.latest).image_id;
        self.measurements = series.measurements();
        self.series = Some(series);
        Ok(())
    }
}

impl Workload {
    pub(crate) fn allows(&self, client: &ClientName) -> bool {
        self.definition.owner == *client || self.definition.clients.contains(client)
    }

    /// The document that names the trust domain and this workload. Its hash is a guest's
    /// `HOST_DATA`.
    pub(crate) fn launch_document(&self, anchor: &Anchor) -> LaunchDocument {
        LaunchDocument::new(anchor.clone(), self.name.clone()).locked(self.definition.locked)
    }

    /// The owner's policy, expecting this workload's images and launch document.
    pub(crate) fn policy(
        &self,
        anchor: &Anchor,
    ) -> Result<Policy, sealroom_appraisal::PolicyError> {
        let Definition { measurements, retired, .. } = &self.definition;
        let trusted = measurements.iter().copied().chain(retired.iter().map(|it| it.measurement));
        self.policy_for(trusted, &self.launch_document(anchor))
    }

    /// The owner's policy, expecting the given images and launch document, such as a peer's.
    pub(crate) fn policy_for(
        &self,
        measurements: impl IntoIterator<Item = Measurement>,
        launch: &LaunchDocument,
    ) -> Result<Policy, sealroom_appraisal::PolicyError> {
        let written =
            self.definition.policy.as_ref().map(|text| Policy::from_toml(text.as_bytes()));
        Ok(written
            .transpose()?
            .unwrap_or_default()
            .expecting_measurements(measurements)
            .expecting_host_data(HostData::from_bytes(launch.host_data())))
    }

    pub(super) fn from_row(row: &Row) -> Result<Self, Error> {
        Ok(Self {
            name: row.parsed("name")?,
            version: row.get("version")?,
            definition: row.json("definition")?,
        })
    }
}

pub(crate) struct Workloads<'t, 'c> {
    pub(super) tx: &'t Tx<'c>,
}

impl Workloads<'_, '_> {
    pub(crate) fn find(&self, name: &WorkloadName) -> Result<Option<Workload>, Error> {
        Ok(self
            .tx
            .rows(
                "SELECT * FROM workloads WHERE name = $1",
                params![name.as_str()],
                Workload::from_row,
            )?
            .pop())
    }

    pub(crate) fn get(&self, name: &WorkloadName) -> Result<Workload, Error> {
        self.find(name)?.ok_or_else(|| Error::NoWorkload(name.to_string()))
    }

    pub(crate) fn get_version(&self, name: &WorkloadName, version: u32) -> Result<Workload, Error> {
        let query = "SELECT * FROM workload_versions WHERE name = $1 AND version = $2";
        let found = self.tx.rows(query, params![name.as_str(), version], Workload::from_row)?.pop();
        found.ok_or_else(|| Error::NotFound(format!("workload {name} has no version {version}")))
    }

    pub(crate) fn versions(&self, name: &WorkloadName) -> Result<Vec<Version>, Error> {
        let query = "SELECT version, changed_at, changed_by, audit FROM workload_versions WHERE name = $1 ORDER BY version DESC LIMIT $2";
        self.tx.rows(query, params![name.as_str(), MAX_VERSIONS_LISTED], |row| {
            Ok(Version {
                number: row.get("version")?,
                changed_at: row.time("changed_at")?,
                changed_by: row.get("changed_by")?,
                record: row.get("audit")?,
            })
        })
    }

    /// The audit record index of the workload's latest change.
    pub(super) fn revision(&self, name: &WorkloadName) -> Result<u64, Error> {
        self.tx.value(
            "SELECT audit FROM workload_versions WHERE name = $1 ORDER BY version DESC LIMIT 1",
            params![name.as_str()],
        )
    }

    pub(crate) fn find_by_host_data(&self, host_data: HostData) -> Result<Option<Workload>, Error> {
        Ok(self
            .tx
            .rows(
                "SELECT * FROM workloads WHERE host_data = $1",
                params![host_data.as_bytes().to_vec()],
                Workload::from_row,
            )?
            .pop())
    }

    /// Stores `workload` as its next version, and returns that number.
    pub(crate) fn define(
        &self,
        permit: &Permit<'_>,
        workload: &Workload,
        anchor: &Anchor,
        reference_values: &[u8],
    ) -> Result<u32, Error> {
        let name = workload.name.as_str();
        let by = permit.actor();
        let version = self.tx.value(
            "SELECT coalesce(max(version) + 1, 1) FROM workloads WHERE name = $1",
            params![name],
        )?;
        let record = self.tx.log().record(Event::WorkloadDefined {
            by: by.clone(),
            workload: workload.name.clone(),
            workload_version: version,
            definition: serde_json::to_value(&workload.definition)?,
            reference_values: (!reference_values.is_empty())
                .then(|| self.tx.log().attach(reference_values.to_vec()))
                .transpose()?,
        })?;
        let definition = serde_json::to_string(&workload.definition)?;
        self.tx.execute(
            "INSERT INTO workloads VALUES ($1, $2, $3, $4) ON CONFLICT (name) DO UPDATE SET version = $3, definition = $4",
            params![name, workload.launch_document(anchor).host_data().to_vec(), version, definition.as_str()],
        )?;
        let row =
            params![name, version, self.tx.now.unix(), by.client.as_str(), record, definition];
        self.tx
            .execute("INSERT INTO workload_versions VALUES ($1, $2, $3, $4, $5, $6)", row)
            .map(|_| version)
    }
}
