//! The one place that decides who may do what on this host.
//!
//! It guards the host's resources. Guests do not rely on it: they authorise clients themselves.

use std::sync::Arc;

use sealroom_formats::Timestamp;
use sealroom_identity::Certified;
use tonic::Status;

use crate::config::Tenant;

/// An authenticated client of a tenant.
#[derive(Debug)]
pub(crate) struct Caller {
    pub(crate) tenant: Arc<Tenant>,
    pub(crate) certificate: Certified,
}

#[derive(Clone, Copy)]
pub(crate) enum Action {
    UseImages,
    Launch,
    /// Connect to a VM. Its guest decides whom to admit.
    Relay,
    Stop,
}

impl Caller {
    /// `launcher` is who started the VM that the action is on, if it is on one.
    pub(crate) fn authorise(
        &self,
        action: Action,
        launcher: Option<&Self>,
        now: Timestamp,
    ) -> Result<(), Status> {
        let launcher = launcher.filter(|launcher| launcher.tenant.anchor == self.tenant.anchor);
        let allowed = match action {
            Action::UseImages | Action::Launch => true,
            Action::Relay => launcher.is_some(),
            Action::Stop => launcher
                .is_some_and(|launcher| launcher.certificate.label() == self.certificate.label()),
        };
        let certificate = &self.certificate;
        // A connection can outlast the certificate that opened it.
        let stands =
            now <= certificate.until() && !self.tenant.revoked.contain(&certificate.key().id());
        if !(allowed && stands && certificate.label().role.uses_sandboxes()) {
            return Err(Status::permission_denied("this client may not do that on this host"));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use sealroom_identity::{Anchor, Credentials, Role, Terms};

    use super::*;

    const DAY: Duration = Duration::from_secs(86_400);

    /// Two clients, an auditor and a host of a new trust domain. Every such domain has the same names.
    fn callers(now: Timestamp) -> [Caller; 4] {
        let domain = || "same-name.test".parse().unwrap();
        let root = Credentials::new_anchor(domain(), true, now, DAY).unwrap();
        let terms = |role, name| Terms { role, name, now, lifetime: DAY };
        let authority = root.issue(terms(Role::ClientCa, "")).unwrap();
        let anchor = Anchor { domain: domain(), simulated: true, key: root.key().public().clone() };
        let tenant = Arc::new(Tenant {
            anchor,
            verifier: String::new(),
            access: None,
            revoked: Default::default(),
        });
        [
            (Role::Client, "first"),
            (Role::Administrator, "second"),
            (Role::Auditor, "first"),
            (Role::Host, "first"),
        ]
        .map(|(role, name)| {
            let client = authority.issue(terms(role, name)).unwrap();
            let certificate = tenant.anchor.check_client(client.chain()).unwrap().at(now).unwrap();
            Caller { tenant: Arc::clone(&tenant), certificate }
        })
    }

    #[test]
    fn a_vm_is_reached_by_its_tenant_and_stopped_by_its_launcher() {
        let now = Timestamp::now();
        let ([launcher, colleague, auditor, host], [namesake, ..]) = (callers(now), callers(now));
        let rights = |caller: &Caller, at| {
            [Action::Relay, Action::Stop]
                .map(|action| caller.authorise(action, Some(&launcher), at).is_ok())
        };
        assert_eq!(rights(&launcher, now), [true, true]);
        assert_eq!(rights(&colleague, now), [true, false]);
        assert_eq!(rights(&namesake, now), [false, false]);
        assert_eq!(rights(&launcher, now.plus(2 * DAY)), [false, false]);
        assert_eq!([auditor, host].map(|caller| rights(&caller, now)), [[false, false]; 2]);
        launcher.tenant.revoked.add([launcher.certificate.key().id()].into());
        assert_eq!(
            [launcher, colleague].map(|caller| caller.authorise(Action::Launch, None, now).is_ok()),
            [false, true]
        );
    }
}
