//! Whether two sandboxes may talk, as the verifier of one of them sees it.

use std::collections::BTreeSet;
use std::fmt::Display;

use anyhow::Context;
use sealroom_appraisal::Policy;
use sealroom_credentials::vc::{Credential, Form, Signed, StatusUnknown};
use sealroom_credentials::{Cause, PeerRule, Refusal};
use sealroom_identity::{
    LaunchDocument, PublicKey, SandboxId, SpiffeId, TrustBundle, TrustDomain, WorkloadName,
};
use sealroom_util::{Sha256Digest, Timestamp};
use tokio::sync::Semaphore;

use super::Verifier;
use super::refusals::ADMIT_PEER;
use crate::access::{Claimed, GuestConnection};
use crate::error::Error;
use crate::federation::Partner;
use crate::store::{Durable, Tx};

const BUSY: &str = "too many are being fetched";

/// What the guest must check the peer's evidence against.
pub(crate) struct PeerTerms {
    pub(crate) trust: TrustBundle,
    pub(crate) policy: Policy,
    pub(crate) rule: PeerRule,
}

/// A credential, and the trust domain that signed it.
type Genuine = (StatusUnknown, TrustBundle, Option<Partner>);

impl Verifier {
    /// Succeeds if `id` names a running sandbox that the guest's workload lists as a peer and its
    /// labels allow. Until that is known, `id` is data that the workload chose, so it is neither
    /// logged nor sent to another domain.
    pub(crate) fn confirm_peer(
        &self,
        connection: &GuestConnection,
        id: SandboxId,
        now: Timestamp,
    ) -> Result<(), Error> {
        self.for_guest(connection, "ConfirmPeer", None, now, |connection| {
            let (guest, identity) = self
                .store
                .read(now, |tx| Ok((self.claimed(tx, connection)?, tx.identities().find(id)?)))?;
            let Some(identity) = identity else { return self.confirm_elsewhere(&guest, id, now) };
            let credential: Credential = serde_json::from_str(&identity.issued.json)?;
            let subject = &credential.credential_subject;
            let rules = Vec::from_iter(guest.workload().definition.identity.peers.iter().cloned());
            PeerRule::admit(&rules, &self.anchor.domain, subject).map_err(denied)?;
            guest.authorise_labels(&subject.spiffe_id, &self.anchor)
        })
    }

    /// Looks for `id` among the running sandboxes of the listed peers in other trust domains.
    fn confirm_elsewhere(
        &self,
        guest: &Claimed,
        id: SandboxId,
        now: Timestamp,
    ) -> Result<(), Error> {
        let rules = guest.workload().definition.identity.peers.iter();
        let listed: BTreeSet<_> =
            rules.filter_map(|rule| Some((rule.domain()?, rule.workload()))).collect();
        let mut failure = Error::Denied(
            "no running sandbox of a listed peer has this ID; both workloads need --allow-peer"
                .to_owned(),
        );
        for (domain, workload) in listed {
            let Some(partner) = self.store.read(now, |tx| tx.partners().find(domain))? else {
                continue;
            };
            let peer = SpiffeId { domain: domain.clone(), workload: workload.clone(), sandbox: id };
            if let Err(uncleared) = guest.authorise_labels(&peer, &self.anchor) {
                failure = uncleared;
                continue;
            }
            let what = format_args!("list of the sandboxes of {domain}/{workload}");
            let get = || {
                let own = Sha256Digest::of(guest.workload().name.as_str().as_bytes());
                let _permit = self.limits.list_fetches_of.try_acquire(own).context(BUSY)?;
                partner.running_sandboxes(workload)
            };
            match fetch(&self.limits.list_fetches, what, get) {
                Ok(list) if list.as_chunks().0.contains(listing_of(id).as_bytes()) => return Ok(()),
                Ok(_) => {}
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    /// For other domains' verifiers: the sorted hashes of the IDs of the sandboxes that have an
    /// identity. It is empty unless the workload lists a peer of another domain.
    pub(crate) fn running_sandboxes(
        &self,
        name: &WorkloadName,
        now: Timestamp,
    ) -> Result<Vec<u8>, Error> {
        let is_foreign =
            |rule: &PeerRule| rule.domain().is_some_and(|it| *it != self.anchor.domain);
        let ids = self.store.read(now, |tx| match tx.workloads().find(name)? {
            Some(it) if it.definition.identity.peers.iter().any(is_foreign) => {
                tx.identities().sandboxes_with_identity(name)
            }
            _ => Ok(Vec::new()),
        })?;
        let hashes: BTreeSet<_> = ids.into_iter().map(|id| *listing_of(id).as_bytes()).collect();
        Ok(hashes.into_iter().flatten().collect())
    }

    /// Fails with [`Error::Denied`] if the peer is at fault. Another domain's status list is
    /// fetched only for a listed peer, and with no transaction open.
    pub(crate) fn admit_peer(
        &self,
        connection: &GuestConnection,
        key: &PublicKey,
        credential: &[u8],
        now: Timestamp,
    ) -> Result<PeerTerms, Error> {
        // Anyone can call a guest, so a credential without a valid signature gets no audit record.
        let outcome = self.for_guest(connection, ADMIT_PEER, None, now, |connection| {
            let guest = self
                .store
                .read(now, |tx| connection.authorise_claimed(tx, &self.appraiser, &self.anchor))?;
            match self.authenticate_peer(&guest, credential, now) {
                Ok(genuine) => self.evaluate_peer(&guest, genuine, key, credential, now).map(Ok),
                Err(error) => Ok(Err(error)),
            }
        });
        outcome.flatten()
    }

    fn authenticate_peer(
        &self,
        guest: &Claimed,
        credential: &[u8],
        now: Timestamp,
    ) -> Result<Genuine, Error> {
        let signed = Signed::read(credential).map_err(denied)?;
        let domain = signed.claimed_domain().map_err(denied)?;
        guest.authorise_domain(&domain, &self.anchor).map_err(denied)?;
        let (trust, partner) =
            self.store.read(now, |tx| self.trust_in(tx, &domain))?.ok_or_else(|| {
                denied(Cause::Issuer.refusal("our trust domain or a federated one", &domain))
            })?;
        Ok((signed.verify(trust.anchor(), now).map_err(denied)?, trust, partner))
    }

    fn evaluate_peer(
        &self,
        guest: &Claimed,
        (genuine, trust, partner): Genuine,
        key: &PublicKey,
        credential: &[u8],
        now: Timestamp,
    ) -> Result<PeerTerms, Error> {
        let connection = guest.connection();
        let domain = trust.anchor().domain.clone();
        let listed = guest.authorise_peer(genuine.clone(), key, &self.anchor).map_err(denied)?;

        let url = listed.status_url();
        let list = match partner {
            Some(partner) => {
                fetch(&self.limits.status_fetches, format_args!("status list of {domain}"), || {
                    partner.status_list(url)
                })?
            }
            None => {
                let number = url.rsplit('/').next().unwrap_or_default().parse();
                self.status_list(number.map_err(Error::internal)?, Form::Jwt, now)?
            }
        };
        let peer = listed.check_status(&list).map_err(denied)?;
        let subject = &peer.credential().credential_subject;

        let admit = |tx: &Tx<'_>| {
            let guest = connection.authorise_claimed(tx, &self.appraiser, &self.anchor)?;
            drop(guest.authorise_peer(genuine, key, &self.anchor).map_err(denied)?);
            if self
                .trust_in(tx, &domain)?
                .is_none_or(|(latest, _)| latest.anchor() != trust.anchor())
            {
                return Err(denied(
                    Cause::Issuer.refusal("a domain that is still federated", &domain),
                ));
            }
            if domain == self.anchor.domain
                && tx.identities().is_withdrawn(subject.spiffe_id.sandbox, subject.audit_record)?
            {
                return Err(denied(
                    Cause::Revoked.refusal("a credential in force", "a withdrawn one"),
                ));
            }
            guest.authorise_labels(&subject.spiffe_id, &self.anchor)?;
            tx.identities().record_peer(&guest, &peer, key, credential)?;
            let launch = LaunchDocument::new(trust.anchor().clone(), subject.workload.clone());
            let policy = guest
                .workload()
                .policy_for([subject.launch_digest], &launch)
                .map_err(Error::internal)?;
            Ok(PeerTerms { trust, policy, rule: PeerRule::of(subject) })
        };
        self.store.write(now, admit).map(Durable::into_inner)
    }

    /// Fails unless this verifier has the root certificate of each peer's trust domain.
    pub(super) fn require_reachable(
        &self,
        tx: &Tx<'_>,
        peers: &BTreeSet<PeerRule>,
    ) -> Result<(), Error> {
        for domain in peers.iter().filter_map(PeerRule::domain) {
            if self.trust_in(tx, domain)?.is_none() {
                return Err(Error::Invalid(format!(
                    "this verifier has no anchor of {domain}; run `sealroom-verifier federate --trust` first"
                )));
            }
        }
        Ok(())
    }

    /// The root certificates of `domain`, and its federation settings, which are `None` for our own
    /// domain.
    fn trust_in(
        &self,
        tx: &Tx<'_>,
        domain: &TrustDomain,
    ) -> Result<Option<(TrustBundle, Option<Partner>)>, Error> {
        if *domain == self.anchor.domain {
            return Ok(Some((self.trust.clone(), None)));
        }
        let Some(partner) = tx.partners().find(domain)? else { return Ok(None) };
        Ok(partner.trust()?.map(|trust| (trust, Some(partner))))
    }
}

/// Gets a document of another trust domain.
fn fetch(
    semaphore: &Semaphore,
    what: impl Display,
    get: impl FnOnce() -> anyhow::Result<Vec<u8>>,
) -> Result<Vec<u8>, Error> {
    let lacking = |cause: &dyn Display| Error::Unavailable(format!("no {what}: {cause}"));
    let _permit = semaphore.try_acquire().map_err(|_| lacking(&BUSY))?;
    get().map_err(|error| lacking(&error))
}

/// An ID is all that it takes to open connections to a sandbox, so the public list has only hashes.
fn listing_of(id: SandboxId) -> Sha256Digest {
    Sha256Digest::of(id.as_bytes())
}

fn denied(refusal: Refusal) -> Error {
    Error::Denied(refusal.to_string())
}
