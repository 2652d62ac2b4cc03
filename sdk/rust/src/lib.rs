//! The Rust client of Sealroom.
//!
//! It trusts the owner's verifier and its own appraisal of each guest, and nothing that a host
//! says.
//!
//! [`Client`] creates, lists and ends sandboxes, and [`Sandbox`] works inside one. The other calls
//! are grouped by subject: [`Client::workloads`], [`Client::secrets`], [`Client::workspaces`],
//! [`Client::jobs`], [`Client::approvals`], [`Client::audit`] and [`Client::administration`].
//!
//! ```no_run
//! use sealroom_sdk::{Client, Command, LaunchOptions};
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let client = Client::from_config("client.toml".as_ref())?;
//! let sandbox = client.create_sandbox(&"reports".parse()?, &LaunchOptions::default()).await?;
//! let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
//! let exit = sandbox.exec(&Command::new(["uname", "-a"]), tokio::io::empty(), &mut stdout, &mut stderr).await?;
//! assert_eq!(exit.code, 0);
//! client.kill(sandbox.id()).await?;
//! # Ok(()) }
//! ```
#![forbid(unsafe_code)]

mod administration;
mod agents;
mod approvals;
mod attach;
mod audit;
mod client;
mod code;
mod config;
mod confirmations;
mod copies;
mod endings;
mod error;
mod exec;
mod files;
mod folders;
mod gateway;
mod hosts;
mod identity;
mod images;
mod jobs;
mod launch;
mod link;
mod logs;
mod placement;
mod ports;
mod records;
mod secrets;
mod storage;
mod streams;
#[cfg(target_os = "linux")]
mod trees;
mod usage;
mod workloads;
mod workspaces;

pub use administration::{Administration, Certificate, Revocation};
pub use agents::Agent;
pub use approvals::{Answer, Approval, Approvals};
pub use attach::Sandbox;
pub use audit::Audit;
pub use client::{Client, Filter};
pub use code::{Code, CodeError, CodeResult, Execution, Language};
pub use endings::Unsaved;
pub use error::{Error, ErrorKind, FileFault, Party, Resource};
pub use exec::{Command, CommandInfo, Exit, Output, Process};
pub use files::FileInfo;
pub use folders::{Change, Entry, EntryKind, Watch};
pub use gateway::Gateway;
pub use identity::{Identity, IdentityRules};
pub use jobs::{JobFollower, JobInputs, JobStage, JobState, JobStatus, Jobs};
pub use launch::LaunchOptions;
pub use logs::LogLine;
pub use ports::PortForward;
pub use records::{Check, SandboxInfo, Series, SignedVersion, State, Workload};
pub use sealroom_audit::{Checkpoint, InclusionProof};
pub use sealroom_credentials::PeerRule;
pub use sealroom_identity::{
    ClientName, ImageName, PublicKey, SandboxId, SecretName, SpiffeId, TrustBundle, TrustDomain,
    WorkloadName, WorkspaceName,
};
pub use sealroom_image::Image;
pub use sealroom_proto::SecretValue;
pub use sealroom_receipt as receipt;
pub use sealroom_rules as rules;
pub use sealroom_util::EvidenceKind;
pub use secrets::{SecretOptions, SecretVersion, Secrets};
pub use usage::Usage;
pub use workloads::{
    IdentityList, UpdatePreview, WorkloadOptions, WorkloadUpdate, WorkloadVersion, Workloads,
};
pub use workspaces::{Paused, Workspace, Workspaces};
