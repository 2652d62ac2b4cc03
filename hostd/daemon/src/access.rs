//! The one place that decides who may do what on this host.
//!
//! It guards the host's resources. Guests do not rely on it: they authorise clients themselves.

use std::sync::Arc;

use sealroom_identity::{Certified, Role};
use sealroom_util::Timestamp;
use tonic::Status;

use crate::tenant::Tenant;

/// An authenticated client of a tenant, which is a trust domain that this host serves.
#[derive(Debug)]
pub(crate) struct Caller {
    pub(crate) tenant: Arc<Tenant>,
    pub(crate) certificate: Certified,
}

#[derive(Clone, Copy)]
pub(crate) enum Action {
    UseImages,
    /// Read a storage prefix of the caller's tenant, or remove a prefix with its write token.
    UseStorage,
    Launch,
    /// Connect to a VM. Its guest decides whom to admit.
    Relay,
    /// Stop a VM that the caller launched.
    Stop,
    /// Stop a VM of any of the tenant's clients, as an administrator.
    StopAny,
}

impl Caller {
    /// The name under which the caller owns VMs.
    pub(crate) fn name(&self) -> &str {
        &self.certificate.label().name
    }

    /// Whether the caller may know that a VM of `tenant` exists.
    pub(crate) fn sees(&self, tenant: &Tenant) -> bool {
        tenant.config.anchor == self.tenant.config.anchor
    }

    /// `vm` is the tenant and the owner of the VM that the action is on, if it is on one.
    pub(crate) fn authorise(
        &self,
        action: Action,
        vm: Option<(&Tenant, &str)>,
        now: Timestamp,
    ) -> Result<(), Status> {
        let owner = vm.filter(|(tenant, _)| self.sees(tenant)).map(|(_, owner)| owner);
        let allowed = match action {
            Action::UseImages | Action::UseStorage | Action::Launch => true,
            Action::Relay => owner.is_some(),
            Action::Stop => owner == Some(self.name()),
            Action::StopAny => owner.is_some_and(|owner| {
                owner == self.name() || self.certificate.label().role == Role::Administrator
            }),
        };
        let certificate = &self.certificate;
        // A connection can outlast the certificate that opened it.
        let is_valid =
            now <= certificate.until() && !self.tenant.revoked.contain(&certificate.key().id());
        if !(allowed && is_valid && certificate.label().role.uses_sandboxes()) {
            return Err(Status::permission_denied("this client may not do that on this host"));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use sealroom_identity::{Anchor, Credentials, Terms};

    use super::*;
    use crate::config::TenantConfig;

    const DAY: Duration = Duration::from_secs(86_400);

    /// Two clients, an administrator, an auditor and a host of a new trust domain. Every such domain has the same names.
    fn callers(now: Timestamp) -> [Caller; 5] {
        let domain = || "same-name.test".parse().unwrap();
        let root =
            Credentials::new_anchor(domain(), sealroom_util::EvidenceKind::Simulated, now, DAY)
                .unwrap();
        let terms = |role, name| Terms { role, name, now, lifetime: DAY };
        let authority = root.issue(terms(Role::ClientCa, "")).unwrap();
        let anchor =
            Anchor { domain: domain(), non_confidential: true, key: root.key().public().clone() };
        let tenant = Tenant::new(TenantConfig {
            anchor,
            name: String::new(),
            quota: Default::default(),
            max_stored_mib: 0,
            warm: 0,
            verifier: String::new(),
            max_image_mib: 0,
        });
        [
            (Role::Client, "first"),
            (Role::Client, "second"),
            (Role::Administrator, "third"),
            (Role::Auditor, "first"),
            (Role::Host, "first"),
        ]
        .map(|(role, name)| {
            let client = authority.issue(terms(role, name)).unwrap();
            let certificate =
                tenant.config.anchor.check_client(client.chain()).unwrap().at(now).unwrap();
            Caller { tenant: Arc::clone(&tenant), certificate }
        })
    }

    #[test]
    fn a_vm_is_reached_by_its_tenant_and_stopped_by_its_launcher_or_an_administrator() {
        let now = Timestamp::now();
        let [launcher, colleague, administrator, auditor, host] = callers(now);
        let [namesake, ..] = callers(now);
        let rights = |caller: &Caller, at| {
            [Action::Relay, Action::Stop, Action::StopAny].map(|action| {
                caller.authorise(action, Some((&launcher.tenant, launcher.name())), at).is_ok()
            })
        };
        assert_eq!(rights(&launcher, now), [true; 3]);
        assert_eq!(rights(&colleague, now), [true, false, false]);
        assert_eq!(rights(&administrator, now), [true, false, true]);
        assert_eq!(rights(&namesake, now), [false; 3]);
        assert_eq!(rights(&launcher, now.plus(2 * DAY)), [false; 3]);
        assert_eq!([auditor, host].map(|caller| rights(&caller, now)), [[false; 3]; 2]);
        launcher.tenant.revoked.add([launcher.certificate.key().id()].into());
        assert_eq!(
            [launcher, colleague].map(|caller| caller.authorise(Action::Launch, None, now).is_ok()),
            [false, true]
        );
    }
}
