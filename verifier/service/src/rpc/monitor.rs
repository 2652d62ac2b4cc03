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

use super::{Authoriser, blocking};

const PROBE_INTERVAL: Duration = Duration::from_secs(2);

/// Probes the database at intervals, so that unauthenticated health requests never reach it.
pub(crate) async fn watch(authoriser: &Authoriser, health: &HealthReporter) -> Infallible {
    loop {
        tokio::time::sleep(PROBE_INTERVAL).await;
        probe(authoriser, health).await;
        authoriser.verifier.limits.sweep();
    }
}

pub(crate) async fn probe(authoriser: &Authoriser, health: &HealthReporter) {
    let facts = blocking(&authoriser.verifier, |verifier, now| {
        verifier.store.read(now, |tx| {
            Ok((
                tx.log().size()?,
                tx.sandboxes().count_live()?,
                tx.epochs().current()?.awaits_confirmation,
            ))
        })
    });
    let facts =
        facts.await.inspect_err(|error| tracing::error!(%error, "the database does not answer"));
    if let Ok((records, sandboxes, awaits_confirmation)) = facts {
        authoriser.metrics.records.set(records.cast_signed());
        authoriser.metrics.sandboxes.set(sandboxes);
        authoriser.metrics.held.set(awaits_confirmation.into());
    }
    report(authoriser, health, facts.is_ok()).await;
}

pub(crate) async fn report(authoriser: &Authoriser, health: &HealthReporter, is_healthy: bool) {
    // Each report wakes every watcher.
    if authoriser.metrics.healthy.set(is_healthy.into()) == i64::from(is_healthy) {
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

pub(crate) async fn listen(listener: TcpListener, authoriser: Arc<Authoriser>) -> Infallible {
    let answer = |stream| {
        let authoriser = Arc::clone(&authoriser);
        async move {
            plain::answer(stream, |request| {
                std::future::ready(respond(&authoriser, request.uri().path()))
            })
            .await;
            Ok::<_, Infallible>(std::future::ready(()))
        }
    };
    sealroom_rpc::listen(listener, answer).await
}

fn respond(authoriser: &Authoriser, path: &str) -> Answer {
    match path {
        "/metrics" => authoriser.metrics.to_text().map_or_else(
            |error| failure(StatusCode::INTERNAL_SERVER_ERROR, error),
            |text| document("application/openmetrics-text; version=1.0.0; charset=utf-8", text),
        ),
        "/healthz" if authoriser.metrics.healthy.get() == 1 => document("text/plain", "ok\n"),
        "/healthz" => failure(StatusCode::SERVICE_UNAVAILABLE, "not serving"),
        _ => failure(StatusCode::NOT_FOUND, "expected /metrics or /healthz"),
    }
}
