//! Federated trust domains (partners), and the latest copy of each one's SPIFFE bundle.

use sealroom_credentials::spiffe::Bundle;
use sealroom_identity::TrustDomain;

use super::Tx;
use crate::database::params;
use crate::error::Error;
use crate::federation::Partner;

pub(crate) struct Partners<'t, 'c> {
    pub(super) tx: &'t Tx<'c>,
}

impl Partners<'_, '_> {
    pub(crate) fn put(
        &self,
        domain: &TrustDomain,
        partner: &Partner,
        bundle: &Bundle,
    ) -> Result<(), Error> {
        let statement = "INSERT INTO partners VALUES ($1, $2, $3) ON CONFLICT (domain) DO UPDATE SET partner = $2, bundle = $3";
        self.tx
            .execute(
                statement,
                params![domain.as_str(), serde_json::to_string(partner)?, bundle.to_json()],
            )
            .map(drop)
    }

    /// Returns whether it was federated.
    pub(crate) fn delete(&self, domain: &TrustDomain) -> Result<bool, Error> {
        Ok(self.tx.execute("DELETE FROM partners WHERE domain = $1", params![domain.as_str()])?
            == 1)
    }

    /// `None` if `domain` is not federated.
    pub(crate) fn find(&self, domain: &TrustDomain) -> Result<Option<Partner>, Error> {
        Ok(self
            .tx
            .rows(
                "SELECT partner FROM partners WHERE domain = $1",
                params![domain.as_str()],
                |row| row.json("partner"),
            )?
            .pop())
    }

    /// `None` if `domain` is not federated.
    pub(crate) fn bundle(&self, domain: &TrustDomain) -> Result<Option<Bundle>, Error> {
        let found = self.tx.rows(
            "SELECT bundle FROM partners WHERE domain = $1",
            params![domain.as_str()],
            |row| Bundle::parse(row.get::<String>("bundle")?.as_bytes()).map_err(Error::internal),
        );
        Ok(found?.pop())
    }

    pub(crate) fn list(&self) -> Result<Vec<(TrustDomain, Partner)>, Error> {
        self.tx.rows("SELECT domain, partner FROM partners", &[], |row| {
            Ok((row.parsed("domain")?, row.json("partner")?))
        })
    }
}
