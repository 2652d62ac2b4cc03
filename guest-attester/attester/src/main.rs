//! PID 1 of every guest. It proves what runs, and obeys only its verifier and its claimant.
//! Peers reach the workload through it, and nothing of its own.
//!
//! The host reads the console, so nothing is printed once the guest has enrolled.
#![forbid(unsafe_code)]

mod accept;
mod clients;
mod local;
mod network;
mod papers;
mod peers;
mod rehearsal;
mod report;
mod secrets;
mod shelf;
mod verifier;
mod workload;

use std::fs::File;
use std::os::fd::OwnedFd;
use std::process::ExitCode;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, bail};
use sealroom_appraisal::Report;
use sealroom_channel::{Purpose, Side};
use sealroom_guest_boot::{self as boot, CommandLine, Confinement, Platform, Port};
use sealroom_identity::{LaunchDocument, SandboxId, SpiffeId};
use sealroom_peer::{Identity, Reporter};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::unix::pipe;
use zeroizing_alloc::ZeroAlloc;

use crate::network::Network;
use crate::peers::{Agents, Peers};
use crate::report::ReportSource;
use crate::verifier::{LinkError, Verifier};
use crate::workload::{Origin, Service};

/// Secrets also pass through the buffers of TLS and HTTP/2, which do not wipe themselves.
#[global_allocator]
static ALLOCATOR: ZeroAlloc<std::alloc::System> = ZeroAlloc(std::alloc::System);

const ENROLMENT_RETRIES: usize = 2;
const RETRY_PAUSE: Duration = Duration::from_secs(10);

fn main() -> ExitCode {
    // Anywhere else this would mount over the system's folders and switch the machine off.
    if std::process::id() != 1 {
        return workload::launch_if_asked().unwrap_or_else(|| {
            eprintln!("the attester runs only as PID 1 of a Sealroom guest");
            ExitCode::FAILURE
        });
    }
    if let Err(error) = start() {
        eprintln!("attester: {error:#}");
    }
    boot::power_off()
}

fn start() -> anyhow::Result<()> {
    let (options, confinement) = boot::boot()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(live(options, confinement));
    runtime.shutdown_background();
    outcome
}

/// Returns an error only before the guest holds anything of a client's.
async fn live(options: CommandLine, confinement: Confinement) -> anyhow::Result<()> {
    let platform = options.platform;
    let mut source = ReportSource::open(platform)?;
    let own = Report::parse(&source.report(&[0; 64])?.report)?;
    let id = SandboxId::of_report_id(own.report_id().as_bytes());

    let mut port = asynchronous(boot::open_port(Port::Channel)?)?;
    let document = sealroom_channel::greet_host(&mut port, id.as_bytes())
        .await
        .context("no launch document")?;
    let document = LaunchDocument::open(&document, own.host_data().as_bytes())?;
    if document.anchor().simulated != (platform != Platform::Snp) {
        bail!(
            "the launch document's trust domain takes another kind of evidence than this image gives"
        );
    }
    if options.is_verbose {
        bail!("the verbose variant has booted, and never enrols");
    }
    let (opener, mut incoming) = sealroom_channel::multiplex(port, Side::Guest);

    let identity = Arc::new(Identity::new(source)?);
    let spiffe_id = SpiffeId {
        domain: document.anchor().domain.clone(),
        workload: document.workload().clone(),
        sandbox: id,
    };
    let verifier =
        Arc::new(Verifier::new(&document, spiffe_id, Arc::clone(&identity), opener.clone()));
    first_enrolment(&verifier).await?;

    let agents = Arc::new(Agents::new(Arc::clone(&identity), verifier.papers()));
    let confinement = Arc::new(confinement);
    let network = Network::start(opener.clone(), &verifier, Arc::clone(&confinement))
        .context("cannot set up the network")?;
    let service = Service::new(
        Origin {
            id,
            digest: own.measurement(),
            document,
            identity: Arc::clone(&identity),
            opener: opener.clone(),
        },
        Arc::clone(&agents),
        Arc::clone(&verifier),
        network,
        confinement,
    )?;
    let peers = Peers::new(Arc::clone(&identity), Arc::clone(&verifier), agents, opener.clone());
    peers.start_proxy().context("cannot start the proxy")?;
    local::start(Arc::clone(&identity), &verifier).context("cannot open the identity sockets")?;
    boot::silence_console()?;
    std::panic::set_hook(Box::new(|_| boot::power_off()));
    let _ready = opener.open(Purpose::Ready).await?;

    tokio::select! {
        () = clients::serve(&mut incoming, identity, Arc::clone(&verifier), Arc::clone(&service), peers) => {}
        () = verifier.refused() => {}
        () = verifier.watch() => {}
        () = verifier.lifetime_over() => {}
        never = verifier.renew_for_ever() => match never {},
        never = verifier.close_egress_on_expiry() => match never {},
    }
    workload::kill_all();
    verifier.close_egress();
    secrets::wipe();
    let end = async {
        service.save_at_the_end().await;
        verifier.report_stop().await;
    };
    tokio::select! {
        () = end => {}
        // Each is dropped, so that no client waits for a handshake.
        () = async { while incoming.next().await.is_some() {} } => {}
    }
    Ok(())
}

/// The verifier may be waiting out a back-off from AMD's key service.
async fn first_enrolment(verifier: &Verifier) -> Result<(), LinkError> {
    for _ in 0..ENROLMENT_RETRIES {
        match verifier.enrol().await {
            Err(LinkError::NoAnswer(_)) => tokio::time::sleep(RETRY_PAUSE).await,
            outcome => return outcome,
        }
    }
    verifier.enrol().await
}

fn asynchronous(port: File) -> std::io::Result<impl AsyncRead + AsyncWrite + Unpin> {
    rustix::fs::fcntl_setfl(&port, rustix::fs::OFlags::NONBLOCK)?;
    // A virtio port polls like a pipe, which is all that these types need.
    let reader = pipe::Receiver::from_owned_fd_unchecked(OwnedFd::from(port.try_clone()?))?;
    Ok(tokio::io::join(reader, pipe::Sender::from_owned_fd_unchecked(port.into())?))
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
