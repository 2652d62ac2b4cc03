//! A guest that was booted ahead of demand, and waits for a client, rehearses a client's first call against
//! itself. That reads the first programs from the disk and, under emulation, has their code translated.
//!
//! The warm-up runs only the image's `true` and the Python modules that the image names, and the host sees only a request for a report.

use std::sync::Arc;
use std::time::Duration;

use sealroom_channel::{Purpose, Side};
use sealroom_handshake::{Rejection, UnverifiedProof};
use sealroom_proto::v1::exec_request::Step;
use sealroom_proto::v1::sandbox_client::SandboxClient;
use sealroom_proto::v1::{ExecRequest, ExecStart};
use sealroom_prover::Identity;
use sealroom_rpc::Transport;

use crate::proxy::Proxy;
use crate::verifier::Verifier;
use crate::workload::Service;

/// After a cold start the client connects within this time, which cancels the warm-up.
const DELAY: Duration = Duration::from_millis(500);

pub(crate) async fn when_idle(
    identity: Arc<Identity>,
    verifier: Arc<Verifier>,
    service: Arc<Service>,
    proxy: Proxy,
) -> Option<()> {
    tokio::time::sleep(DELAY).await;
    verifier.warm_up().await;
    // Over a channel, since generic code is compiled anew for each type of stream.
    let (near, far) = tokio::io::duplex(1 << 16);
    let (opener, _near_end) = sealroom_channel::multiplex(near, Side::Host);
    let (_, mut far_end) = sealroom_channel::multiplex(far, Side::Guest);
    let near = opener.open(Purpose::Client).await.ok()?;
    let (_, far) = far_end.next().await?.label().await.ok()?;
    let accept = async |_: UnverifiedProof| Ok::<_, Rejection<()>>(());
    let ((near, ()), (far, ())) = tokio::try_join!(
        sealroom_handshake::initiate(near, &*identity, accept),
        sealroom_handshake::respond(far, &*identity, accept)
    )
    .ok()?;
    if verifier.is_locked() {
        return None;
    }
    tokio::spawn(sealroom_rpc::serve(far, Arc::clone(&service).for_warm_up(), ()));
    let start = ExecRequest {
        step: Some(Step::Start(ExecStart {
            arguments: vec![b"true".into()],
            ..Default::default()
        })),
    };
    let mut events = SandboxClient::new(Transport::new(near).await.ok()?)
        .exec(tokio_stream::once(start))
        .await
        .ok()?
        .into_inner();
    while events.message().await.ok()?.is_some() {}
    proxy.warm_up().await;
    service.preload().await.ok()
}
