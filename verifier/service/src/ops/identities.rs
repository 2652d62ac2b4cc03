//! Issuing identities (SVIDs and Verifiable Credentials), and withdrawing (revoking) them.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};

use sealroom_appraisal::Policy;
use sealroom_credentials::spiffe::Bundle;
use sealroom_credentials::vc::{Form, LIST_LENGTH};
use sealroom_credentials::{Grant, Issuer};
use sealroom_identity::{PublicKey, SandboxId, SpiffeId, TrustDomain};
use sealroom_proto::SecretValue;
use sealroom_util::{Sha256Digest, Timestamp};

use super::Verifier;
use crate::access::{Action, Caller, Claimed, GuestConnection};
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
        let keys = self.keys(now)?;
        let issuer = self.issuer(&keys, now);
        let issue = |tx: &Tx<'_>, connection: &GuestConnection| {
            let guest = connection.authorise_claimed(tx, &self.appraiser, &self.anchor)?;
            if svid_key == guest.attested().key() {
                return Err(Error::Invalid("the attester's key cannot be an SVID's".to_owned()));
            }
            issuer
                .check_document(did_document.as_bytes(), &self.spiffe_id(&guest), &guest.did_key())
                .map_err(|refusal| Error::Invalid(format!("DID document: {refusal}")))?;
            let bundles = self.bundles(tx, &keys, guest.workload())?;
            let sign = |record, serial| {
                issuer.issue(&grant(&guest, record), svid_key, serial).map_err(Error::internal)
            };
            Ok((tx.identities().issue(&guest, svid_key, did_document, sign)?, bundles))
        };
        self.for_guest(connection, "IssueIdentity", None, now, |connection| {
            self.store.write(now, |tx| issue(tx, connection))
        })
        .map(Durable::into_inner)
    }

    /// Fails with [`Error::Denied`] if only this request is at fault.
    pub(crate) fn issue_jwt_svid(
        &self,
        connection: &GuestConnection,
        audiences: &[String],
        now: Timestamp,
    ) -> Result<SecretValue, Error> {
        let issue = |tx: &Tx<'_>, connection: &GuestConnection| {
            let guest = connection.authorise_claimed(tx, &self.appraiser, &self.anchor)?;
            guest.authorise_audiences(audiences)?;
            self.sign_token(tx, &guest, audiences)
        };
        self.for_guest(connection, "IssueJwtSvid", None, now, |connection| {
            self.store.write(now, |tx| issue(tx, connection))
        })
        .map(Durable::into_inner)
    }

    /// The caller has authorised `audiences`.
    pub(super) fn sign_token(
        &self,
        tx: &Tx<'_>,
        guest: &Claimed,
        audiences: &[String],
    ) -> Result<SecretValue, Error> {
        let keys = self.keyring.published(tx)?;
        let grant = grant(guest, tx.identities().record_token(guest, audiences)?);
        Ok(SecretValue::new(
            self.issuer(&keys, tx.now)
                .jwt_svid(&grant, audiences)
                .map_err(Error::internal)?
                .into_bytes(),
        ))
    }

    pub(crate) fn export_identity(
        &self,
        caller: &Caller,
        id: SandboxId,
        now: Timestamp,
    ) -> Result<Exported, Error> {
        let identity = self.store.read(now, |tx| {
            let sandbox = tx.sandboxes().get(id)?;
            caller.authorise(tx, Action::View(&sandbox))?;
            let cause = match (sandbox.revoked, &sandbox.claimant) {
                (true, _) => "it was killed",
                _ if sandbox.has_expired(now) => "its lifetime is over",
                (false, None) => "nobody has claimed it",
                (false, Some(_)) => "it has not attested under its workload's policy recently",
            };
            tx.identities()
                .find(id)?
                .ok_or_else(|| Error::NotFound(format!("sandbox {id} has no identity: {cause}")))
        })?;
        Ok(Exported {
            status_list: self.status_list(identity.serial / LIST_LENGTH, Form::Jwt, now)?,
            bundle: self.keys(now)?.bundle(),
            identity,
        })
    }

    /// The serials of the credentials in force that the new definition of `workload` would not have
    /// allowed. `accepted` caches each verdict under `policy`, by serial.
    pub(super) fn credentials_to_withdraw(
        &self,
        tx: &Tx<'_>,
        workload: &Workload,
        policy: &Policy,
        accepted: &mut HashMap<u64, bool>,
    ) -> Result<Vec<u64>, Error> {
        let mut serials = Vec::new();
        for credential in tx.identities().credentials_in_force(&workload.name)? {
            let is_accepted = match accepted.entry(credential.serial) {
                Entry::Occupied(known) => *known.get(),
                Entry::Vacant(entry) => *entry.insert(
                    tx.appraisals()
                        .evidence(credential.record)?
                        .under(policy, &self.appraiser)
                        .is_accepted(),
                ),
            };
            if !is_accepted || tx.sandboxes().get(credential.sandbox)?.under(workload).is_cut_off()
            {
                serials.push(credential.serial);
            }
        }
        Ok(serials)
    }

    pub(crate) fn keys(&self, now: Timestamp) -> Result<Published, Error> {
        self.store.read(now, |tx| Ok(self.keyring.published(tx)?))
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

    fn bundles(
        &self,
        tx: &Tx<'_>,
        keys: &Published,
        workload: &Workload,
    ) -> Result<Bundles, Error> {
        let mut bundles = Bundles::new();
        for domain in &workload.definition.identity.federates_with {
            bundles.extend(tx.partners().bundle(domain)?.map(|bundle| (domain.clone(), bundle)));
        }
        bundles.insert(self.anchor.domain.clone(), keys.bundle());
        Ok(bundles)
    }
}

fn grant(guest: &Claimed, audit_record: u64) -> Grant<'_> {
    Grant {
        accepted: guest.attested().accepted(),
        workload: &guest.workload().name,
        policy_hash: Sha256Digest::of(guest.policy().to_toml().as_bytes()),
        attester_key: guest.attested().key(),
        did_key: guest.did_key(),
        attested_at: guest.attested_at(),
        until: guest.until(),
        audit_record,
    }
}
