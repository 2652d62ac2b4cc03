//! What administrators do with clients' certificates.

use sealroom_identity::ClientName;
use sealroom_util::{Sha256Digest, Timestamp};

use super::Verifier;
use crate::access::Caller;
use crate::error::Error;
use crate::store::ClientCertificate;

const PAGE_SIZE: usize = 1000;

impl Verifier {
    /// One page, and the key after which the next begins.
    pub(crate) fn clients(
        &self,
        caller: &Caller,
        after: Option<Sha256Digest>,
        now: Timestamp,
    ) -> Result<(Vec<ClientCertificate>, Option<Sha256Digest>), Error> {
        let page = self.inspect(caller, now, |tx| tx.clients().list(after, PAGE_SIZE))?;
        let next = page.get(PAGE_SIZE - 1).map(|last| last.holder.key);
        Ok((page, next))
    }

    /// Returns how many certificates it revoked, and how many sandboxes it killed.
    pub(crate) fn revoke_client(
        &self,
        caller: &Caller,
        name: &ClientName,
        key: Option<Sha256Digest>,
        now: Timestamp,
    ) -> Result<(usize, usize), Error> {
        self.administer(caller, now, |tx, permit| {
            let mut named = tx.clients().named(name)?;
            named.retain(|it| key.is_none_or(|key| key == it.holder.key));
            if named.is_empty() {
                return Err(Error::NotFound(format!("{name} has no such certificate")));
            }
            if named.iter().any(|it| it.holder == caller.actor()) {
                return Err(Error::Invalid("a certificate cannot revoke itself; use another administrator's, or name one key".to_owned()));
            }
            named.retain(|it| !it.is_revoked);
            let killed = named.iter().map(|it| tx.clients().revoke(permit, it.holder.clone()));
            Ok((named.len(), killed.sum::<Result<_, _>>()?))
        })
    }

    pub(crate) fn confirm_restore(&self, caller: &Caller, now: Timestamp) -> Result<(), Error> {
        self.administer(caller, now, |tx, permit| tx.epochs().confirm_restore(permit))
    }
}
