//! Health and metrics.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use sealroom_proto::v1::{administration_server, audit_server, verifier_server};
use sealroom_rpc::plain::{self, Answer, document, failure};
use tokio::net::TcpListener;
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;

use super::{Gate, blocking};

const PROBE_INTERVAL: Duration = Duration::from_secs(2);

/// Asks the database at intervals, so that no stranger's request does.
pub(crate) async fn watch(gate: &Gate, health: &HealthReporter) -> Infallible {
    loop {
        tokio::time::sleep(PROBE_INTERVAL).await;
        probe(gate, health).await;
        gate.verifier.limits.sweep();
    }
}

pub(crate) async fn probe(gate: &Gate, health: &HealthReporter) {
    let facts = blocking(&gate.verifier, |verifier, now| {
        verifier
            .store
            .read(now, |tx| Ok((tx.log_size()?, tx.count_live_sandboxes()?, tx.epoch()?.is_held)))
    });
    let facts =
        facts.await.inspect_err(|error| tracing::error!(%error, "the database does not answer"));
    if let Ok((records, sandboxes, is_held)) = facts {
        gate.metrics.records.set(records.cast_signed());
        gate.metrics.sandboxes.set(sandboxes);
        gate.metrics.held.set(is_held.into());
    }
    report(gate, health, facts.is_ok()).await;
}

pub(crate) async fn report(gate: &Gate, health: &HealthReporter, is_healthy: bool) {
    // Each report wakes every watcher.
    if gate.metrics.healthy.set(is_healthy.into()) == i64::from(is_healthy) {
        return;
    }
    let status = if is_healthy { ServingStatus::Serving } else { ServingStatus::NotServing };
    for service in [
        "",
        verifier_server::SERVICE_NAME,
        administration_server::SERVICE_NAME,
        audit_server::SERVICE_NAME,
    ] {
        health.set_service_status(service, status).await;
    }
}

pub(crate) async fn listen(listener: TcpListener, gate: Arc<Gate>) -> Infallible {
    let answer = |stream| {
        let gate = Arc::clone(&gate);
        async move {
            plain::answer(stream, |request| {
                std::future::ready(respond(&gate, request.uri().path()))
            })
            .await;
            Ok::<_, Infallible>(std::future::ready(()))
        }
    };
    sealroom_rpc::listen(listener, answer).await
}

fn respond(gate: &Gate, path: &str) -> Answer {
    match path {
        "/metrics" => gate.metrics.to_text().map_or_else(
            |error| failure(StatusCode::INTERNAL_SERVER_ERROR, error),
            |text| document("application/openmetrics-text; version=1.0.0; charset=utf-8", text),
        ),
        "/healthz" if gate.metrics.healthy.get() == 1 => document("text/plain", "ok\n"),
        "/healthz" => failure(StatusCode::SERVICE_UNAVAILABLE, "not serving"),
        _ => failure(StatusCode::NOT_FOUND, "expected /metrics or /healthz"),
    }
}
