//! The gRPC contracts of package `sealroom.v1`. The `.proto` files document them.
#![forbid(unsafe_code)]

mod folder;
mod secret;
mod status;

pub use folder::FolderBatches;
use sealroom_util::EvidenceKind;
pub use secret::SecretValue;

/// The request header that names the guest of a `Host.Relay` call, or of a call through the gateway.
pub const SANDBOX_ID_HEADER: &str = "sandbox-id";
/// Names the user of a file call.
pub const FILE_USER_HEADER: &str = "file-user";

/// The most bytes that a sender puts in one message of a stream.
pub const CHUNK_BYTES: usize = 64 << 10;

/// The revision of this version's guest programs. A verifier accepts no guest with a lower revision.
pub const GUEST_REVISION: u32 = 3;

/// Like [`CHUNK_BYTES`], for files. It is larger because each message costs the guest a switch
/// between threads.
pub const FILE_CHUNK_BYTES: usize = 256 << 10;

/// How long a new guest has to boot and enrol, which is its first attestation to the verifier. A packaged
/// kernel validates all RAM first, at an estimated 2 to 4 s for each GiB.
pub fn enrolment_deadline(memory_mib: u32) -> std::time::Duration {
    std::time::Duration::from_secs(120 + 4 * u64::from(memory_mib / 1024))
}

/// The first byte that a host sends to the verifier's guest listener to ask for revocations. No
/// handshake starts with it. TLS follows, in which the verifier writes the ID of each revoked key
/// on a line.
pub const ASK_FOR_REVOCATIONS: u8 = b'R';
/// The `FileDescriptorSet` of `sealroom.v1`, for gRPC reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// The generated types.
#[allow(missing_docs, clippy::all, clippy::unwrap_used)]
pub mod v1 {
    tonic::include_proto!("sealroom.v1");
}

/// The SPIFFE Workload API.
#[allow(missing_docs, clippy::all, clippy::unwrap_used)]
pub mod spiffe {
    use std::fmt;

    tonic::include_proto!("_");

    /// It holds a private key.
    impl fmt::Debug for X509svid {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("[secret]")
        }
    }

    /// It holds a bearer token.
    impl fmt::Debug for Jwtsvid {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("[secret]")
        }
    }
}

impl From<EvidenceKind> for v1::EvidenceKind {
    fn from(kind: EvidenceKind) -> Self {
        match kind {
            EvidenceKind::Amd => Self::Amd,
            EvidenceKind::Simulated => Self::Simulated,
            EvidenceKind::BringUp => Self::BringUp,
        }
    }
}

impl v1::EvidenceKind {
    /// `None` if the field was unset, or had a value that this version does not know.
    pub fn known(self) -> Option<EvidenceKind> {
        match self {
            Self::Amd => Some(EvidenceKind::Amd),
            Self::Simulated => Some(EvidenceKind::Simulated),
            Self::BringUp => Some(EvidenceKind::BringUp),
            Self::Unspecified => None,
        }
    }
}

impl v1::Forwarded {
    /// With `None`, the end of one direction.
    pub fn of(data: Option<prost::bytes::Bytes>) -> Self {
        Self { port: 0, end: data.is_none(), data: data.unwrap_or_default() }
    }

    /// The reverse of [`Self::of`].
    pub fn into_data(self) -> Option<prost::bytes::Bytes> {
        (!self.end).then_some(self.data)
    }
}
