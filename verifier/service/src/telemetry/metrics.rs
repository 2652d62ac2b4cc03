//! Prometheus metrics.

use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::Registry;
use tonic::Code;

type Label<V = &'static str> = (&'static str, V);

pub(crate) struct Metrics {
    registry: Registry,
    calls: Family<[Label<String>; 2], Counter>,
    call_seconds: Family<[Label; 1], Histogram, fn() -> Histogram>,
    unauthenticated: Family<[Label; 1], Counter>,
    pub(crate) healthy: Gauge,
    /// 1 while a restore from a backup waits for an administrator's confirmation.
    pub(crate) held: Gauge,
    pub(crate) records: Gauge,
    pub(crate) sandboxes: Gauge,
}

impl Metrics {
    pub(crate) fn new(non_confidential: bool) -> Self {
        let mut metrics = Self {
            registry: Registry::with_prefix("sealroom_verifier"),
            calls: Family::default(),
            call_seconds: Family::new_with_constructor(|| {
                Histogram::new(exponential_buckets(0.001, 4.0, 8))
            }),
            unauthenticated: Family::default(),
            healthy: Gauge::default(),
            held: Gauge::default(),
            records: Gauge::default(),
            sandboxes: Gauge::default(),
        };
        let registry = &mut metrics.registry;
        let about = [
            ("version", env!("CARGO_PKG_VERSION")),
            ("evidence", if non_confidential { "simulated" } else { "amd" }),
        ];
        registry.register(
            "build",
            "The verifier's version, and the kind of evidence that it accepts",
            Info::new(about),
        );
        registry.register("calls", "Calls answered", metrics.calls.clone());
        registry.register(
            "call_seconds",
            "Time until the response starts",
            metrics.call_seconds.clone(),
        );
        registry.register(
            "unauthenticated_connections",
            "Connections that ended before they were accepted",
            metrics.unauthenticated.clone(),
        );
        registry.register("healthy", "Whether the database answers", metrics.healthy.clone());
        registry.register("held", "Whether a restore waits to be confirmed", metrics.held.clone());
        registry.register("audit_records", "The size of the log", metrics.records.clone());
        registry.register(
            "live_sandboxes",
            "Sandboxes that attested recently and were not killed",
            metrics.sandboxes.clone(),
        );
        metrics
    }

    pub(crate) fn count_call(&self, method: &'static str, code: Code, time: Duration) {
        self.calls
            .get_or_create(&[("method", method.to_owned()), ("code", format!("{code:?}"))])
            .inc();
        self.call_seconds.get_or_create(&[("method", method)]).observe(time.as_secs_f64());
    }

    pub(crate) fn unauthenticated(&self, listener: &'static str) -> Counter {
        self.unauthenticated.get_or_create(&[("listener", listener)]).clone()
    }

    pub(crate) fn to_text(&self) -> Result<String, std::fmt::Error> {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry).map(|()| text)
    }
}
