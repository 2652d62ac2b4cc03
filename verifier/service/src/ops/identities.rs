//! Issuing identities, and withdrawing them.

use std::collections::BTreeMap;

use sealroom_credentials::spiffe::Bundle;
use sealroom_credentials::vc::{Form, LIST_LENGTH};
use sealroom_credentials::{Grant, Issuer};
use sealroom_formats::{Sha256Digest, Timestamp};
use sealroom_identity::{PublicKey, SandboxId, SpiffeId, TrustDomain};
use sealroom_proto::SecretValue;

use super::Verifier;
use crate::access::{Action, Caller, Claimed, GuestConnection, Permit, still_deserves};
use crate::error::Error;
use crate::keyring::Published;
use crate::store::{Durable, Identity, Tx, Workload};

pub(crate) type Bundles = BTreeMap<TrustDomain, Bundle>;

/// An identity, and what it takes to check it offline.
pub(crate) struct Exported {
    pub(crate) identity: Identity,
    pub(crate) bundle: Bundle,
    pub(crate) status_list: Vec<u8>,
}

impl Verifier {
    pub(crate) fn issue_identity(
        &self,
        connection: &GuestConnection,
        svid_key: &PublicKey,
        did_document: String,
        now: Timestamp,
    ) -> Result<(Identity, Bundles), Error> {
        let (connection, keys) = (self.with_latest_crl(connection, now)?, self.keys(now)?);
        let issuer = self.issuer(&keys, now);
        let issue = |tx: &Tx<'_>| {
            let guest = connection.authorise_claimed(tx, &self.appraiser, &self.anchor)?;
            if svid_key == guest.attested().key() {
                return Err(Error::Invalid("the attester's key cannot be an SVID's".to_owned()));
            }
            issuer
                .check_document(did_document.as_bytes(), &self.spiffe_id(&guest), &guest.did_key())
                .map_err(|refusal| Error::Invalid(format!("DID document: {refusal}")))?;
            let bundles = self.bundles(&keys, guest.workload())?;
            let sign = |record, serial| {
                issuer
                    .issue(&self.grant(&guest, record)?, svid_key, serial)
                    .map_err(Error::internal)
            };
            Ok((tx.issue_identity(&guest, svid_key, did_document, sign)?, bundles))
        };
        self.store.write(now, issue).map(Durable::into_inner)
    }

    /// Fails with [`Error::Denied`] if only this request is at fault.
    pub(crate) fn issue_jwt_svid(
        &self,
        connection: &GuestConnection,
        audiences: &[String],
        now: Timestamp,
    ) -> Result<SecretValue, Error> {
        let (connection, keys) = (self.with_latest_crl(connection, now)?, self.keys(now)?);
        let issue = |tx: &Tx<'_>| {
            let guest = connection.authorise_claimed(tx, &self.appraiser, &self.anchor)?;
            guest.authorise_audiences(audiences)?;
            let grant = self.grant(&guest, tx.record_token(&guest, audiences)?)?;
            let token = self.issuer(&keys, now).jwt_svid(&grant, audiences);
            Ok(SecretValue::new(token.map_err(Error::internal)?.into_bytes()))
        };
        self.store.write(now, issue).map(Durable::into_inner)
    }

    pub(crate) fn export_identity(
        &self,
        caller: &Caller,
        id: SandboxId,
        now: Timestamp,
    ) -> Result<Exported, Error> {
        let identity = self.store.read(now, |tx| {
            let sandbox = tx.sandbox(id)?;
            caller.authorise(Action::View(&sandbox), now)?;
            let cause = match (sandbox.revoked, &sandbox.claimant) {
                (true, _) => "it was killed",
                (false, None) => "nobody has claimed it",
                (false, Some(_)) => "it has not attested under its workload's policy lately",
            };
            tx.identity(id)?
                .ok_or_else(|| Error::NotFound(format!("sandbox {id} has no identity: {cause}")))
        })?;
        Ok(Exported {
            status_list: self.status_list(identity.serial / LIST_LENGTH, Form::Jwt, now)?,
            bundle: self.keys(now)?.bundle(),
            identity,
        })
    }

    /// Withdraws the credentials that the new definition of `workload` would not have allowed.
    pub(super) fn withdraw_undeserved(
        &self,
        tx: &Tx<'_>,
        permit: &Permit<'_>,
        workload: &Workload,
    ) -> Result<(), Error> {
        let policy = workload.policy(&self.anchor).map_err(Error::internal)?;
        let mut credentials = tx.credentials_in_force(&workload.name)?;
        credentials
            .retain(|credential| !still_deserves(credential, workload, &policy, &self.appraiser));
        tx.withdraw(permit, &credentials.iter().map(|it| it.serial).collect::<Vec<_>>())
    }

    pub(crate) fn keys(&self, now: Timestamp) -> Result<Published, Error> {
        self.keyring.published(now).map_err(Error::from)
    }

    pub(super) fn issuer<'a>(&'a self, keys: &'a Published, now: Timestamp) -> Issuer<'a> {
        Issuer { anchor: &self.anchor, host: &self.web_host, keys: &keys.signer, now }
    }

    fn spiffe_id(&self, guest: &Claimed) -> SpiffeId {
        SpiffeId {
            domain: self.anchor.domain.clone(),
            workload: guest.workload().name.clone(),
            sandbox: guest.attested().sandbox_id(),
        }
    }

    fn grant<'a>(&self, guest: &'a Claimed, audit_record: u64) -> Result<Grant<'a>, Error> {
        let policy = guest.workload().policy(&self.anchor).map_err(Error::internal)?;
        Ok(Grant {
            accepted: guest.attested().accepted(),
            workload: &guest.workload().name,
            policy_hash: Sha256Digest::of(policy.to_toml().as_bytes()),
            attester_key: guest.attested().key(),
            did_key: guest.did_key(),
            attested_at: guest.attested_at(),
            until: guest.until(),
            audit_record,
        })
    }

    fn bundles(&self, keys: &Published, workload: &Workload) -> Result<Bundles, Error> {
        let mut bundles = Bundles::new();
        for domain in &workload.definition.identity.federates_with {
            bundles.extend(self.federation.bundle(domain)?.map(|bundle| (domain.clone(), bundle)));
        }
        bundles.insert(self.anchor.domain.clone(), keys.bundle());
        Ok(bundles)
    }
}
