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
pub(crate) enum Action<'a> {
    UseImages,
    Launch,
    /// Connect to a VM, or stop it.
    Reach {
        launcher: &'a Caller,
    },
}

impl Caller {
    pub(crate) fn authorise(&self, action: Action<'_>, now: Timestamp) -> Result<(), Status> {
        let allowed = match action {
            Action::UseImages | Action::Launch => true,
            Action::Reach { launcher } => launcher.tenant.anchor == self.tenant.anchor,
        };
        // A connection can outlast the certificate that opened it.
        if !allowed || now > self.certificate.until() {
            return Err(Status::permission_denied(
                "this client may not do that on this host",
            ));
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

    fn caller(now: Timestamp) -> Caller {
        let domain = || "same-name.test".parse().unwrap();
        let root = Credentials::new_anchor(domain(), true, now, DAY).unwrap();
        let terms = |role| Terms {
            role,
            name: "owner",
            now,
            lifetime: DAY,
        };
        let client = root
            .issue(terms(Role::ClientCa))
            .unwrap()
            .issue(terms(Role::Client))
            .unwrap();
        let anchor = Anchor {
            domain: domain(),
            simulated: true,
            key: root.key().public().clone(),
        };
        let certificate = anchor
            .check(client.chain(), Role::Client)
            .unwrap()
            .at(now)
            .unwrap();
        Caller {
            tenant: Arc::new(Tenant {
                anchor,
                verifier: String::new(),
            }),
            certificate,
        }
    }

    #[test]
    fn a_tenant_reaches_only_its_own_vms_while_its_certificate_lasts() {
        let now = Timestamp::now();
        let (launcher, stranger) = (caller(now), caller(now));
        let reach = Action::Reach {
            launcher: &launcher,
        };
        assert!(launcher.authorise(reach, now).is_ok());
        assert!(stranger.authorise(reach, now).is_err());
        assert!(launcher.authorise(reach, now.plus(2 * DAY)).is_err());
    }
}
