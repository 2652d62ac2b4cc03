//! Whether a guest may have an identity, and use it.
//!
//! A guest is *claimed* once a client has taken it as its sandbox, with a signed request.

use std::ops::Deref;

use sealroom_appraisal::Appraiser;
use sealroom_credentials::vc::StatusUnknown;
use sealroom_credentials::{Cause, HandshakeClaims, Multikey, Refusal};
use sealroom_identity::{Anchor, PublicKey, SpiffeId, TrustDomain};
use sealroom_util::Timestamp;

use super::{Guest, GuestConnection};
use crate::error::Error;
use crate::store::{Tx, Workspace};

/// An authorised guest that a client has claimed, and whose evidence is recent.
pub(crate) struct Claimed {
    guest: Guest,
    did_key: Multikey,
    attested_at: Timestamp,
}

/// A claimed guest that has the lease of a workspace.
pub(crate) struct LeaseHolder {
    pub(crate) guest: Claimed,
    pub(crate) workspace: Workspace,
    _checked: (),
}

impl GuestConnection {
    pub(crate) fn authorise_claimed(
        &self,
        tx: &Tx<'_>,
        appraiser: &Appraiser,
        anchor: &Anchor,
    ) -> Result<Claimed, Error> {
        self.authorise(tx, appraiser, anchor)?.authorise_claim(tx)
    }
}

impl Guest {
    pub(crate) fn authorise_claim(self, tx: &Tx<'_>) -> Result<Claimed, Error> {
        if self.sandbox().is_none_or(|sandbox| sandbox.claimant.is_none()) {
            return Err(Error::GuestRefused("nobody has claimed this sandbox".to_owned()));
        }
        // An identity's expiry counts from the time of the evidence, so old evidence would leave
        // too little validity.
        let attested_at = self.connection().since;
        if tx.now.since(attested_at) > self.workload().definition.identity.lifetime() / 2 {
            return Err(Error::Stale);
        }
        let claims = HandshakeClaims::parse(self.attested().claims())
            .map_err(|refusal| Error::GuestRefused(format!("its claims: {refusal}")))?;
        Ok(Claimed { guest: self, did_key: claims.did_key, attested_at })
    }
}

impl Claimed {
    pub(crate) fn authorise_lease_holder(self, tx: &Tx<'_>) -> Result<LeaseHolder, Error> {
        let name = self.sandbox().and_then(|sandbox| sandbox.setup.workspace.as_ref());
        match name.map(|name| tx.workspaces().find(name)).transpose()?.flatten() {
            Some(workspace) if workspace.latest_lease_holder == self.attested().sandbox_id() => {
                Ok(LeaseHolder { guest: self, workspace, _checked: () })
            }
            _ => Err(Error::Denied("this sandbox holds no workspace".to_owned())),
        }
    }

    pub(crate) fn did_key(&self) -> Multikey {
        self.did_key
    }

    pub(crate) fn attested_at(&self) -> Timestamp {
        self.attested_at
    }

    /// When everything issued on this evidence expires.
    pub(crate) fn until(&self) -> Timestamp {
        let until = self.attested_at.plus(self.workload().definition.identity.lifetime());
        self.sandbox().and_then(|sandbox| sandbox.ends_at).map_or(until, |end| end.min(until))
    }

    /// Runs first, so that an unlisted domain in an unauthenticated credential causes no look-up
    /// and no signature check.
    pub(crate) fn authorise_domain(
        &self,
        domain: &TrustDomain,
        own: &Anchor,
    ) -> Result<(), Refusal> {
        let mut rules = self.workload().definition.identity.peers.iter();
        let is_named = rules.any(|rule| rule.domain().unwrap_or(&own.domain) == domain);
        is_named.then_some(()).ok_or_else(|| {
            Cause::Peer
                .refusal("a workload that is listed as a peer", format_args!("one of {domain}"))
        })
    }

    /// `key` is the one that the peer proved to this guest.
    pub(crate) fn authorise_peer(
        &self,
        credential: StatusUnknown,
        key: &PublicKey,
        own: &Anchor,
    ) -> Result<StatusUnknown, Refusal> {
        let rules: Vec<_> = self.workload().definition.identity.peers.iter().cloned().collect();
        credential.of_peer(key, &rules, &own.domain)
    }

    /// Whether this sandbox's data-classification labels (the kinds of data that it has received) let it talk to
    /// `peer`.
    pub(crate) fn authorise_labels(&self, peer: &SpiffeId, own: &Anchor) -> Result<(), Error> {
        let cleared = self.workload().definition.rules.check_peer_clearance(
            peer,
            &own.domain,
            &self.labels(),
        );
        cleared.map_err(|error| Error::Denied(error.to_string()))
    }

    pub(crate) fn authorise_audiences(&self, audiences: &[String]) -> Result<(), Error> {
        let workload = self.workload();
        let allowed = &workload.definition.identity.audiences;
        let is_listed = audiences.iter().all(|audience| allowed.contains(audience));
        // This is recorded, so it must not quote what the workload asked for.
        (is_listed && (1..=allowed.len()).contains(&audiences.len())).then_some(()).ok_or_else(|| {
            Error::Denied(format!(
                "expected at least one audience, and only those that workload {} lists; its owner can add one with --allow-audience",
                workload.name
            ))
        })
    }
}

impl Deref for Claimed {
    type Target = Guest;

    fn deref(&self) -> &Guest {
        &self.guest
    }
}
