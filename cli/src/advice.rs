//! The hint that is printed under an error from the SDK.

use sealroom_sdk::{Error, ErrorKind, Party, Resource};

pub(crate) fn after(error: &Error) -> Option<&'static str> {
    Some(match error.kind() {
        ErrorKind::Unavailable(Party::Verifier | Party::Host) => {
            "try again, or check the address in client.toml. `sealroom dev up --state DIR` starts a stack that is down."
        }
        ErrorKind::Unavailable(_) => {
            "try again. `sealroom sandbox show ID` tells whether the sandbox has ended."
        }
        ErrorKind::Attestation => {
            "if you meant to change the image or the platform, `sealroom workload update` accepts it. If not, distrust this host."
        }
        ErrorKind::Boot => {
            "`sealroom doctor --launch` on the host tries a guest, and names the fault."
        }
        ErrorKind::NotFound => match error.missing()? {
            Resource::Workload => "check its name, or make it with `sealroom workload create`.",
            Resource::Sandbox => "`sealroom sandbox list --all` shows yours.",
            Resource::Workspace => "`sealroom workspace list` shows yours.",
            _ => return None,
        },
        _ => return None,
    })
}
