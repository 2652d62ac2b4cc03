//! What a client may do.

use sealroom_formats::Timestamp;
use sealroom_identity::{Certified, ClientName, Role};

use crate::error::Error;
use crate::store::{Sandbox, Workload};

/// An authenticated client.
#[derive(Debug)]
pub(crate) struct Caller {
    name: ClientName,
    certificate: Certified,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Action<'a> {
    CreateWorkload,
    /// Replace its definition or store its secrets.
    Manage(&'a Workload),
    /// Read its definition and claim its guests.
    Use(&'a Workload),
    View(&'a Sandbox),
    Revoke(&'a Sandbox),
    /// Connect to it, which gives it the workload's secrets.
    Enter(&'a Sandbox),
}

/// Leave to carry out one action.
pub(crate) struct Permit<'a>(&'a Caller);

impl Permit<'_> {
    pub(crate) fn client(&self) -> &ClientName {
        &self.0.name
    }
}

impl Caller {
    pub(crate) fn new(certificate: Certified) -> Result<Self, Error> {
        let label = certificate.label();
        match (label.role, label.name.parse()) {
            (Role::Client, Ok(name)) => Ok(Self { name, certificate }),
            _ => Err(Error::Denied(format!("{label} is not a client"))),
        }
    }

    pub(crate) fn name(&self) -> &ClientName {
        &self.name
    }

    pub(crate) fn certificate(&self) -> &Certified {
        &self.certificate
    }

    pub(crate) fn authorise(
        &self,
        action: Action<'_>,
        now: Timestamp,
    ) -> Result<Permit<'_>, Error> {
        let name = &self.name;
        // A connection can outlast the certificate that opened it.
        if now > self.certificate.until() {
            return Err(Error::Denied(format!("the certificate of client {name} has expired")));
        }
        let owns = |workload: &Workload| workload.definition.owner == *name;
        let uses = |workload: &Workload| workload.allows(name);
        let claimed = |sandbox: &Sandbox| sandbox.claimant.as_ref() == Some(name);

        let allowed = match action {
            Action::CreateWorkload => true,
            Action::Manage(workload) => owns(workload),
            Action::Use(workload) => uses(workload),
            Action::View(sandbox) | Action::Revoke(sandbox) => {
                claimed(sandbox) || owns(&sandbox.workload)
            }
            Action::Enter(sandbox) => claimed(sandbox) && uses(&sandbox.workload),
        };
        allowed
            .then_some(Permit(self))
            .ok_or_else(|| Error::Denied(format!("client {name} may not {action}")))
    }
}

impl std::fmt::Display for Action<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::CreateWorkload => f.write_str("create workloads"),
            Self::Manage(workload) => write!(f, "change workload {}", workload.name),
            Self::Use(workload) => write!(f, "use workload {}", workload.name),
            Self::View(sandbox) => write!(f, "see sandbox {}", sandbox.id),
            Self::Revoke(sandbox) => write!(f, "kill sandbox {}", sandbox.id),
            Self::Enter(sandbox) => {
                write!(f, "enter sandbox {}: only its claimant may", sandbox.id)
            }
        }
    }
}
