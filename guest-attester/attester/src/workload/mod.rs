//! The state of the `Sandbox` service. Everything done for a client runs under the workload's confinement.

mod access;
mod agents;
mod authoriser;
mod cgroups;
mod children;
mod code;
mod commands;
mod entry;
mod file_access;
mod files;
mod grant;
mod job;
mod launcher;
mod ports;
mod rpc;
mod setup;
mod workspace;

use std::sync::{Arc, Once, OnceLock};

use sealroom_channel::Opener;
use sealroom_guest_boot::Confinement;
use sealroom_guest_contract::Settings;
use sealroom_identity::{LaunchDocument, SandboxId};
use sealroom_prover::Identity;
use sealroom_util::{Measurement, Sha256Digest};
use tokio::sync::SetOnce;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use self::authoriser::Authoriser;
use self::children::Children;
pub(crate) use self::children::kill_all;
use self::code::Contexts;
use self::commands::Commands;
use self::files::Files;
use self::job::Job;
pub(crate) use self::launcher::launch_if_asked;
use self::setup::Disk;
use self::workspace::Workspace;
use crate::lock;
use crate::network::{self, Network};
use crate::proxy::Proxy;
use crate::reaper::Reaper;
use crate::verifier::Verifier;

/// Messages that may wait between a producer and the connection.
const QUEUE_LENGTH: usize = 2;

type Replies<T> = ReceiverStream<Result<T, Status>>;

/// What this guest was launched as, its keys, and its channel to the host.
pub(crate) struct LaunchContext {
    pub(crate) id: SandboxId,
    pub(crate) digest: Measurement,
    /// The root hash of the image's file system.
    pub(crate) image: Sha256Digest,
    pub(crate) document: LaunchDocument,
    pub(crate) identity: Arc<Identity>,
    pub(crate) opener: Opener,
}

pub(crate) struct Service {
    launch: LaunchContext,
    verifier: Arc<Verifier>,
    confinement: Arc<Confinement>,
    proxy: Proxy,
    children: Children,
    commands: Commands,
    contexts: Contexts,
    files: Files,
    authoriser: Authoriser,
    entry: Vec<String>,
    entry_directory: String,
    setup_begun: Once,
    /// The result of the set-up, which fills each of the next three fields if the client that created the
    /// sandbox asked for it.
    ready: SetOnce<Result<(), String>>,
    disk: Disk,
    workspace: OnceLock<Arc<Workspace>>,
    job: OnceLock<Job>,
    /// Lets a call start a task that outlives the call.
    weak_self: std::sync::Weak<Self>,
}

impl Service {
    pub(crate) fn new(
        launch: LaunchContext,
        proxy: Proxy,
        verifier: Arc<Verifier>,
        network: Arc<Network>,
        confinement: Arc<Confinement>,
        reaper: Reaper,
    ) -> anyhow::Result<Arc<Self>> {
        let Settings { mut environment, entry, entry_directory, .. } =
            confinement.settings().clone();
        environment.insert("SEALROOM_SANDBOX_ID".to_owned(), launch.id.to_string());
        environment
            .entry("PYTHONPATH".to_owned())
            .and_modify(|path| path.push(':'))
            .or_default()
            .push_str(network::PYTHON_FOLDER);
        let environment = network::variables().chain(environment).collect();
        let authoriser = Authoriser(Arc::clone(&verifier));
        let children = Children::start(
            Arc::clone(&confinement),
            network,
            Arc::clone(&verifier),
            environment,
            reaper,
        )?;
        let disk = Disk::default();
        Ok(Arc::new_cyclic(|weak_self| Self {
            launch,
            proxy,
            commands: Commands::new(children.clone(), authoriser.clone()),
            authoriser,
            contexts: Contexts::new(children.clone()),
            children,
            files: Files::new(Arc::clone(&confinement), Arc::clone(&verifier), disk.clone()),
            verifier,
            confinement,
            entry,
            entry_directory,
            setup_begun: Once::new(),
            ready: SetOnce::new(),
            disk,
            workspace: OnceLock::new(),
            job: OnceLock::new(),
            weak_self: weak_self.clone(),
        }))
    }
}
