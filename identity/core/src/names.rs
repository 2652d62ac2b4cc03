//! Names that are safe as a path segment, in a URI and on a terminal.

use std::fmt;
use std::str::FromStr;

use sealroom_util::{Sha256Digest, hex_bytes, serde_as_text};

use crate::length_prefixed;

/// Text is not a name of the wanted kind.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error(
    "expected a {kind} of 1 to {limit} {letters}, digits, '.', '_' or '-' that starts with neither '.' nor '-', found {actual:?}"
)]
pub struct NameError {
    kind: &'static str,
    limit: usize,
    letters: &'static str,
    actual: String,
}

struct Grammar {
    kind: &'static str,
    limit: usize,
    capitals: bool,
}

impl Grammar {
    fn check(&self, text: &str) -> Result<String, NameError> {
        let allowed = |c: char| {
            matches!(c, 'a'..='z' | '0'..='9' | '.' | '_' | '-')
                || (self.capitals && c.is_ascii_uppercase())
        };
        if (1..=self.limit).contains(&text.len())
            && !text.starts_with(['.', '-'])
            && text.chars().all(allowed)
        {
            return Ok(text.to_owned());
        }
        Err(NameError {
            kind: self.kind,
            limit: self.limit,
            letters: if self.capitals { "ASCII letters" } else { "lower-case ASCII letters" },
            actual: text.chars().take(self.limit + 1).collect(),
        })
    }
}

macro_rules! name {
    ($(#[$attribute:meta])* $name:ident, $grammar:expr) => {
        $(#[$attribute])*
        #[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(String);

        impl $name {
            /// The name as text.
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl FromStr for $name {
            type Err = NameError;

            fn from_str(text: &str) -> Result<Self, NameError> {
                $grammar.check(text).map(Self)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }

        serde_as_text!($name);
    };
}

name!(
    /// The name of a trust domain, as SPIFFE spells it.
    TrustDomain,
    Grammar { kind: "trust domain", limit: 255, capitals: false }
);
name!(
    /// The name of a workload, which is also a SPIFFE path segment.
    WorkloadName,
    Grammar { kind: "workload name", limit: 63, capitals: true }
);
name!(
    /// The name of a client within its trust domain.
    ClientName,
    Grammar { kind: "client name", limit: 63, capitals: true }
);
name!(
    /// The name that a signer gives a series of images.
    ImageName,
    Grammar { kind: "image name", limit: 63, capitals: true }
);
name!(
    /// The name, within its trust domain, of a workspace: an encrypted copy of `/workspace` that
    /// outlives its sandbox.
    WorkspaceName,
    Grammar { kind: "workspace name", limit: 63, capitals: true }
);
name!(
    /// The name of a secret, which is also its file name in the guest.
    SecretName,
    Grammar { kind: "secret name", limit: 128, capitals: true }
);

hex_bytes! {
    /// The ID of a sandbox. Its text form is a valid DNS label.
    pub struct SandboxId(16);
}

impl SandboxId {
    const HOST_SUFFIX: &str = ".sandbox.internal";

    /// The name by which other sandboxes call this one.
    pub fn host_name(&self) -> String {
        format!("{self}{}", Self::HOST_SUFFIX)
    }

    /// The sandbox that a host name stands for, in any letter case.
    pub fn of_host_name(name: &str) -> Option<Self> {
        let name = name.strip_suffix('.').unwrap_or(name).to_ascii_lowercase();
        let id: Self = name.strip_suffix(Self::HOST_SUFFIX)?.parse().ok()?;
        (id.host_name() == name).then_some(id)
    }

    /// Derives the ID from the REPORT_ID that the security processor gave the VM.
    pub fn of_report_id(report_id: &[u8; 32]) -> Self {
        let digest = Sha256Digest::of(&length_prefixed(&[b"sealroom sandbox id v1", report_id]));
        Self(std::array::from_fn(|index| digest.as_bytes()[index]))
    }
}
