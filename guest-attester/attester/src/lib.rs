//! PID 1 of every guest. It attests the guest, keeps the keys, and obeys only its verifier and its claimant, the
//! client that has claimed the sandbox. It parses no network traffic of the workload or of a peer (another
//! sandbox): an unprivileged proxy does.
//!
//! The host reads the console, so nothing is printed once the guest has enrolled (first attested to its
//! verifier). From then on diagnostics go to a log that only the claimant can read.
#![forbid(unsafe_code)]

mod clients;
mod identity_sockets;
mod log;
mod network;
mod port;
mod proxy;
mod reaper;
mod report;
mod secrets;
mod storage;
mod verifier;
mod warm_up;
mod workload;

use std::process::ExitCode;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, bail};
use sealroom_appraisal::Report;
use sealroom_channel::{Purpose, Side};
use sealroom_guest_boot::{self as boot, CommandLine, Confinement, Platform, Port};
use sealroom_identity::{LaunchDocument, SandboxId, SpiffeId};
use sealroom_ipc::SandboxCa;
use sealroom_prover::{Identity, Reporter};

use crate::network::Network;
use crate::proxy::Proxy;
use crate::reaper::Reaper;
use crate::report::ReportSource;
use crate::verifier::{LinkError, Verifier};
use crate::workload::{LaunchContext, Service};

const ENROLMENT_RETRIES: usize = 2;
const RETRY_PAUSE: Duration = Duration::from_secs(10);

/// Runs the guest until it powers off. Outside PID 1, this program only launches a command or the proxy.
pub fn run() -> ExitCode {
    // Anywhere else this would mount over the system's folders and switch the machine off.
    if std::process::id() != 1 {
        return workload::launch_if_asked().or_else(proxy::launch_if_asked).unwrap_or_else(|| {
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
    let outcome = runtime.block_on(serve(options, confinement));
    runtime.shutdown_background();
    outcome
}

/// Returns an error only before the guest holds any client data, since errors go to the console.
async fn serve(options: CommandLine, confinement: Confinement) -> anyhow::Result<()> {
    let platform = options.platform;
    let mut source = ReportSource::open(platform)?;
    let own = Report::parse(&source.report(&[0; 64])?.report)?;
    let id = SandboxId::of_report_id(own.report_id().as_bytes());

    let mut port = port::asynchronous(boot::open_port(Port::Channel)?)?;
    let document = sealroom_channel::greet_host(&mut port, id.as_bytes())
        .await
        .context("no launch document")?;
    // The launch document names the workload and the anchor (the owner's root key). Its hash is in the report.
    let document = LaunchDocument::open(&document, own.host_data().as_bytes())?;
    if document.anchor().non_confidential != (platform != Platform::Snp) {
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

    let confinement = Arc::new(confinement);
    let reaper = Reaper::start()?;
    let ca = SandboxCa::generate()?;
    let proxy = Proxy::start(&ca, &identity, &verifier, &opener, &reaper)
        .context("cannot prepare the proxy")?;
    let network =
        Network::start(&proxy, &ca, verifier.policy()).context("cannot set up the network")?;
    identity_sockets::open(&proxy, &confinement.settings().user)
        .context("cannot open the identity sockets")?;
    let launch = LaunchContext {
        id,
        digest: own.measurement(),
        image: options.root.hash,
        document,
        identity: Arc::clone(&identity),
        opener: opener.clone(),
    };
    let service =
        Service::new(launch, proxy.clone(), Arc::clone(&verifier), network, confinement, reaper)?;
    boot::silence_console()?;
    std::panic::set_hook(Box::new(|_| boot::power_off()));
    let _ready = opener.open(Purpose::Ready).await?;

    tokio::select! {
        () = clients::serve(&mut incoming, identity, Arc::clone(&verifier), Arc::clone(&service), proxy) => {}
        () = verifier.refused() => {}
        () = verifier.watch() => {}
        () = verifier.lifetime_over() => {}
        never = verifier.renew_periodically() => match never {},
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
        // Drop new connections, so that no client waits for a handshake.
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

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
