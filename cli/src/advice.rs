//! What to do after a call has failed.

use sealroom_sdk::{Error, ErrorKind, Party};

/// Advice, keyed by the words with which the verifier says that something is missing.
const MISSING: [(&str, &str); 3] = [
    ("no workload", "check its name, or make it with `sealroom workload create`."),
    ("no sandbox", "`sealroom sandbox list --all` shows yours."),
    ("no workspace", "`sealroom workspace list` shows yours."),
];

pub(crate) fn after(error: &Error) -> Option<&'static str> {
    let message = error.to_string();
    let by_verifier = message.strip_prefix("the verifier says: ");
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
        ErrorKind::NotFound => {
            MISSING.iter().find(|(words, _)| by_verifier.is_some_and(|it| it.contains(words)))?.1
        }
        _ => return None,
    })
}
