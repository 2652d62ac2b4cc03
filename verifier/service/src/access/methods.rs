//! The roles that may call each method at all. A method that is not listed has no callers.

use sealroom_identity::Role::{self, Administrator, Attester, Auditor, Client, Host};

const ADMINISTRATORS: &[Role] = &[Administrator];
const USERS: &[Role] = &[Administrator, Client];
const AUDITORS: &[Role] = &[Administrator, Auditor];
const LOG_HOLDERS: &[Role] = &[Administrator, Auditor, Client];
const GUESTS: &[Role] = &[Attester];

const METHODS: &[(&str, &[Role])] = &[
    ("sealroom.v1.Verifier/CreateWorkload", ADMINISTRATORS),
    ("sealroom.v1.Verifier/UpdateWorkload", ADMINISTRATORS),
    ("sealroom.v1.Verifier/TryUpdateWorkload", ADMINISTRATORS),
    ("sealroom.v1.Verifier/GetWorkload", USERS),
    ("sealroom.v1.Verifier/ListWorkloadVersions", USERS),
    ("sealroom.v1.Verifier/PutSecret", ADMINISTRATORS),
    ("sealroom.v1.Verifier/ListSecrets", ADMINISTRATORS),
    ("sealroom.v1.Verifier/SelectSecret", ADMINISTRATORS),
    ("sealroom.v1.Verifier/DeleteSecret", ADMINISTRATORS),
    ("sealroom.v1.Verifier/ClaimSandbox", USERS),
    ("sealroom.v1.Verifier/GetSandbox", USERS),
    ("sealroom.v1.Verifier/ListSandboxes", USERS),
    ("sealroom.v1.Verifier/ExtendSandbox", USERS),
    ("sealroom.v1.Verifier/GetIdentity", USERS),
    ("sealroom.v1.Verifier/RevokeSandbox", USERS),
    ("sealroom.v1.Verifier/ListUnconfirmed", ADMINISTRATORS),
    ("sealroom.v1.Verifier/GetRefusal", USERS),
    ("sealroom.v1.Verifier/ListApprovals", ADMINISTRATORS),
    ("sealroom.v1.Verifier/AnswerApproval", ADMINISTRATORS),
    ("sealroom.v1.Verifier/GetWorkspace", USERS),
    ("sealroom.v1.Verifier/ListWorkspaces", USERS),
    ("sealroom.v1.Verifier/DeleteWorkspace", USERS),
    ("sealroom.v1.Verifier/RecoverWorkspace", ADMINISTRATORS),
    ("sealroom.v1.Administration/ListClients", ADMINISTRATORS),
    ("sealroom.v1.Administration/RevokeClient", ADMINISTRATORS),
    ("sealroom.v1.Administration/ConfirmRestore", ADMINISTRATORS),
    ("sealroom.v1.Administration/ListRevocations", &[Host]),
    ("sealroom.v1.Audit/GetCheckpoint", LOG_HOLDERS),
    ("sealroom.v1.Audit/ReadLog", AUDITORS),
    ("sealroom.v1.Audit/ListReceipts", LOG_HOLDERS),
    ("sealroom.v1.Audit/GetSalt", ADMINISTRATORS),
    ("sealroom.v1.Attestation/Enrol", GUESTS),
    ("sealroom.v1.Attestation/Admit", GUESTS),
    ("sealroom.v1.Attestation/RefreshSecrets", GUESTS),
    ("sealroom.v1.Attestation/IssueIdentity", GUESTS),
    ("sealroom.v1.Attestation/IssueJwtSvid", GUESTS),
    ("sealroom.v1.Attestation/ConfirmPeer", GUESTS),
    ("sealroom.v1.Attestation/AdmitPeer", GUESTS),
    ("sealroom.v1.Attestation/Decide", GUESTS),
    ("sealroom.v1.Attestation/Redact", GUESTS),
    ("sealroom.v1.Attestation/TakeLabels", GUESTS),
    ("sealroom.v1.Attestation/OpenWorkspace", GUESTS),
    ("sealroom.v1.Attestation/CloseWorkspace", GUESTS),
    ("sealroom.v1.Attestation/CommitWorkspace", GUESTS),
    ("sealroom.v1.Attestation/Watch", GUESTS),
    ("sealroom.v1.Attestation/Finish", GUESTS),
    ("sealroom.v1.Attestation/GetDate", GUESTS),
    ("grpc.health.v1.Health/Check", &Role::CLIENTS),
    ("grpc.health.v1.Health/Watch", &Role::CLIENTS),
    ("grpc.reflection.v1.ServerReflection/ServerReflectionInfo", &Role::CLIENTS),
    ("grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo", &Role::CLIENTS),
];

/// A listed method.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Method {
    pub(crate) path: &'static str,
    pub(crate) service: &'static str,
    pub(crate) name: &'static str,
    roles: &'static [Role],
}

impl Method {
    pub(crate) fn from_path(path: &str) -> Option<Self> {
        let (path, roles) =
            METHODS.iter().find(|(known, _)| path.strip_prefix('/') == Some(known))?;
        let (service, name) = path.split_once('/')?;
        Some(Self { path, service, name, roles })
    }

    pub(crate) fn admits(self, role: Role) -> bool {
        self.roles.contains(&role)
    }

    /// Whether the traffic of a guest's workload makes the guest call this.
    pub(crate) fn is_caused_by_workload(self) -> bool {
        matches!(self.name, "AdmitPeer" | "ConfirmPeer" | "Decide" | "GetDate" | "IssueJwtSvid")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_method_is_found_by_its_whole_path_and_admits_only_its_roles() {
        let method = Method::from_path("/sealroom.v1.Audit/ReadLog").unwrap();
        assert_eq!((method.service, method.name), ("sealroom.v1.Audit", "ReadLog"));
        assert_eq!([Auditor, Client].map(|role| method.admits(role)), [true, false]);
        assert!(Method::from_path("/sealroom.v1.Audit/ReadLog/").is_none());
    }
}
