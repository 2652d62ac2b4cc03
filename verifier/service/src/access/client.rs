//! What a client may do.

use sealroom_audit::record::Actor;
use sealroom_identity::{Certified, ClientName, Role};

use super::Method;
use crate::error::Error;
use crate::store::{Sandbox, Tx, Workload};

/// An authenticated client.
#[derive(Debug, Clone)]
pub(crate) struct Caller {
    actor: Actor,
    certificate: Certified,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Action<'a> {
    /// Call a method at all. This is checked before the request is read, and before any other
    /// action.
    Call(Method),
    /// Change workloads, secrets and clients.
    Administer,
    Read(&'a Workload),
    /// Take a newly attested guest of the workload as the caller's sandbox.
    Claim(&'a Workload),
    /// See and delete the workload's workspaces.
    ManageWorkspaces(&'a Workload),
    List,
    View(&'a Sandbox),
    Extend(&'a Sandbox),
    Revoke(&'a Sandbox),
    /// Connect to the sandbox, which releases the workload's secrets to it.
    Enter(&'a Sandbox),
    /// Get inclusion proofs for the sandbox's audit records.
    GetInclusionProofs(&'a Sandbox),
}

/// Proof that the caller is authorised for one action.
pub(crate) struct Permit<'a>(&'a Caller);

impl Permit<'_> {
    pub(crate) fn actor(&self) -> Actor {
        self.0.actor()
    }
}

impl Caller {
    pub(crate) fn new(certificate: Certified) -> Result<Self, Error> {
        let label = certificate.label();
        match label.name.parse() {
            Ok(client) if Role::CLIENTS.contains(&label.role) => {
                Ok(Self { actor: Actor { client, key: certificate.key().id() }, certificate })
            }
            _ => Err(Error::Denied(format!("{label} is not a client"))),
        }
    }

    pub(crate) fn name(&self) -> &ClientName {
        &self.actor.client
    }

    pub(crate) fn actor(&self) -> Actor {
        self.actor.clone()
    }

    pub(crate) fn certificate(&self) -> &Certified {
        &self.certificate
    }

    pub(crate) fn administers(&self) -> bool {
        self.certificate.label().role == Role::Administrator
    }

    /// Runs in the transaction that acts, so that nothing is done after a revocation.
    pub(crate) fn authorise(&self, tx: &Tx<'_>, action: Action<'_>) -> Result<Permit<'_>, Error> {
        self.require_valid_certificate(tx)?;
        let name = self.name();
        let role = self.certificate.label().role;
        let uses = |workload: &Workload| role.uses_sandboxes() && workload.allows(name);
        let claimed =
            |sandbox: &Sandbox| role.uses_sandboxes() && sandbox.claimant.as_ref() == Some(name);

        if matches!(action, Action::Claim(_)) && tx.epochs().current()?.awaits_confirmation {
            return Err(Error::Denied("the verifier was restored, and releases nothing until an administrator runs `sealroom restore confirm`".to_owned()));
        }
        let allowed = match action {
            Action::Call(method) => method.admits(role),
            Action::Administer => self.administers(),
            Action::Read(workload) | Action::ManageWorkspaces(workload) => {
                self.administers() || uses(workload)
            }
            Action::Claim(workload) => uses(workload),
            Action::List => role.uses_sandboxes(),
            Action::View(sandbox) | Action::Extend(sandbox) | Action::Revoke(sandbox) => {
                self.administers() || claimed(sandbox)
            }
            Action::Enter(sandbox) => claimed(sandbox) && uses(&sandbox.workload),
            Action::GetInclusionProofs(sandbox) => {
                self.administers() || role == Role::Auditor || claimed(sandbox)
            }
        };
        allowed
            .then_some(Permit(self))
            .ok_or_else(|| Error::Denied(format!("{role} {name} may not {action}")))
    }

    /// Checked on every call, because a connection can outlast the certificate that opened it.
    pub(crate) fn require_valid_certificate(&self, tx: &Tx<'_>) -> Result<(), Error> {
        let epoch = tx.epochs().current()?;
        let fault = match tx.clients().find(self.actor.key)? {
            None => "is not one that this verifier knows",
            Some(known) if known.is_revoked => "was revoked",
            // A restore from a backup may have lost this certificate's revocation.
            Some(known) if epoch.awaits_confirmation && known.record < epoch.first_record => {
                "is from before a restore, which an administrator with a new certificate has yet to confirm"
            }
            Some(_) if tx.now > self.certificate.until() => "has expired",
            Some(_) => return Ok(()),
        };
        Err(Error::Denied(format!("the certificate of {} {fault}", self.name())))
    }
}

impl std::fmt::Display for Action<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Call(method) => write!(f, "call {}", method.name),
            Self::Administer => f.write_str("change workloads, secrets or clients"),
            Self::Read(workload) | Self::Claim(workload) => {
                write!(f, "use workload {}", workload.name)
            }
            Self::ManageWorkspaces(_) => f.write_str("use that workspace"),
            Self::List => f.write_str("list sandboxes"),
            Self::View(sandbox) | Self::GetInclusionProofs(sandbox) => {
                write!(f, "see sandbox {}", sandbox.id)
            }
            Self::Extend(sandbox) => write!(f, "extend sandbox {}", sandbox.id),
            Self::Revoke(sandbox) => write!(f, "kill sandbox {}", sandbox.id),
            Self::Enter(sandbox) => {
                write!(f, "enter sandbox {}: only its claimant may", sandbox.id)
            }
        }
    }
}
