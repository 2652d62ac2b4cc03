//! Workloads.

use rusqlite::{Row, params};
use sealroom_appraisal::{HostData, Policy};
use sealroom_formats::{Measurement, Sha256Digest};
use sealroom_identity::{Anchor, ClientName, LaunchDocument, WorkloadName};
use sealroom_image::Platform;
use serde::{Deserialize, Serialize};

use super::audit::Event;
use super::{Change, IdentityRules, Series, Tx, json, parsed};
use crate::access::Permit;
use crate::error::Error;

#[derive(Debug, Clone)]
pub(crate) struct Workload {
    pub(crate) name: WorkloadName,
    pub(crate) definition: Definition,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Definition {
    pub(crate) owner: ClientName,
    pub(crate) clients: Vec<ClientName>,
    pub(crate) image_id: Sha256Digest,
    pub(crate) measurements: Vec<Measurement>,
    /// As the owner wrote it. Without one, each release's default applies, newer floors included.
    pub(crate) policy: Option<String>,
    /// If set, it decides `image_id` and `measurements`.
    pub(crate) series: Option<Series>,
    pub(crate) identity: IdentityRules,
}

impl Definition {
    /// Applies `change` to `series`, or starts one.
    pub(crate) fn follow(
        &mut self,
        series: Option<Series>,
        change: &Change,
        anchor: &Anchor,
    ) -> Result<(), Error> {
        let platform = if anchor.simulated { Platform::Simulated } else { Platform::Snp };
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

    pub(crate) fn launch_document(&self, anchor: &Anchor) -> LaunchDocument {
        LaunchDocument::new(anchor.clone(), self.name.clone())
    }

    /// The owner's policy, held to this workload's image and launch document.
    pub(crate) fn policy(
        &self,
        anchor: &Anchor,
    ) -> Result<Policy, sealroom_appraisal::PolicyError> {
        self.policy_for(self.definition.measurements.iter().copied(), &self.launch_document(anchor))
    }

    /// The owner's policy, held to any image and launch document, such as a peer's.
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

    pub(super) fn from_row(row: &Row<'_>) -> Result<Self, Error> {
        Ok(Self { name: parsed(row, "name")?, definition: json(row, "definition")? })
    }
}

impl Tx<'_> {
    pub(crate) fn find_workload(&self, name: &WorkloadName) -> Result<Option<Workload>, Error> {
        Ok(self
            .rows("SELECT * FROM workloads WHERE name = ?", [name.as_str()], Workload::from_row)?
            .pop())
    }

    pub(crate) fn workload(&self, name: &WorkloadName) -> Result<Workload, Error> {
        self.find_workload(name)?
            .ok_or_else(|| Error::NotFound(format!("there is no workload {name}")))
    }

    pub(crate) fn workload_launched_with(
        &self,
        host_data: HostData,
    ) -> Result<Option<Workload>, Error> {
        Ok(self
            .rows(
                "SELECT * FROM workloads WHERE host_data = ?",
                [host_data.as_bytes()],
                Workload::from_row,
            )?
            .pop())
    }

    pub(crate) fn define_workload(
        &self,
        _: &Permit<'_>,
        workload: &Workload,
        anchor: &Anchor,
        reference_values: &[u8],
    ) -> Result<(), Error> {
        let Workload { name, definition } = workload;
        if !reference_values.is_empty() {
            self.attach(reference_values)?;
        }
        self.record(Event::WorkloadDefined { workload: name, definition })?;
        self.execute(
            "INSERT INTO workloads VALUES (?1, ?2, ?3) ON CONFLICT (name) DO UPDATE SET definition = ?3",
            params![name.as_str(), workload.launch_document(anchor).host_data(), serde_json::to_string(definition)?],
        )?;
        Ok(())
    }
}
