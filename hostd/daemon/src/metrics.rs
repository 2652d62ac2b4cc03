//! Prometheus metrics, and the health check.
//!
//! A VM is `held` once a client has it, and `warm` while it waits, already booted, for a client.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use http::StatusCode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::Registry;
use sealroom_image::{Backend, Platform};
use sealroom_rpc::plain::{self, Answer, document, failure};
use tokio::net::TcpListener;

use crate::tenant::Tenant;
use crate::vms::Vms;

type Labels<const N: usize> = [(&'static str, String); N];

pub(crate) struct Metrics {
    backend: Backend,
    launches: Family<Labels<2>, Histogram, fn() -> Histogram>,
}

impl Metrics {
    pub(crate) fn new(backend: Backend) -> Arc<Self> {
        Arc::new(Self {
            backend,
            launches: Family::new_with_constructor(|| {
                Histogram::new(exponential_buckets(0.01, 4.0, 8))
            }),
        })
    }

    pub(crate) fn count_launch(&self, tenant: &Tenant, outcome: &str, time: Duration) {
        self.launches
            .get_or_create(&[
                ("tenant", tenant.config.name.clone()),
                ("outcome", outcome.to_owned()),
            ])
            .observe(time.as_secs_f64());
    }

    pub(crate) async fn listen(
        self: Arc<Self>,
        listener: TcpListener,
        vms: Arc<Vms>,
        tenants: Vec<Arc<Tenant>>,
    ) -> Infallible {
        let respond = Arc::new(move |path: &str| match (path, vms.is_draining()) {
            (_, Err(error)) => failure(StatusCode::INTERNAL_SERVER_ERROR, error),
            ("/metrics", Ok(is_draining)) => self.scrape(&vms, &tenants, is_draining),
            ("/healthz", Ok(false)) => document("text/plain", "ok\n"),
            ("/healthz", Ok(true)) => failure(StatusCode::SERVICE_UNAVAILABLE, "draining"),
            _ => failure(StatusCode::NOT_FOUND, "expected /metrics or /healthz"),
        });
        // Scrapers do not authenticate, so the whole exchange runs under the limits for
        // unauthenticated connections.
        let answer = |stream| {
            let respond = Arc::clone(&respond);
            async move {
                plain::answer(stream, |request| std::future::ready(respond(request.uri().path())))
                    .await;
                Ok::<_, Infallible>(async {})
            }
        };
        sealroom_rpc::listen(listener, answer).await
    }

    fn scrape(&self, vms: &Vms, tenants: &[Arc<Tenant>], is_draining: bool) -> Answer {
        let mut registry = Registry::with_prefix("sealroom_hostd");
        let evidence = if self.backend.platform() == Platform::Snp { "amd" } else { "simulated" };
        let about = [
            ("version", env!("CARGO_PKG_VERSION").to_owned()),
            ("backend", self.backend.to_string()),
            ("evidence", evidence.to_owned()),
        ];
        registry.register("build", "hostd's version and backend", Info::new(about));
        registry.register(
            "draining",
            "Whether the host refuses new sandboxes",
            ConstGauge::new(u64::from(is_draining)),
        );
        registry.register("max_vms", "The host's limit on VMs", ConstGauge::new(vms.limits.vms));
        registry.register(
            "max_memory_mib",
            "The host's limit on the memory of all VMs",
            ConstGauge::new(vms.limits.memory_mib),
        );
        registry.register(
            "launch_seconds",
            "Launches: cold, warm, stopped or refused",
            self.launches.clone(),
        );

        let gauges = [
            ("vms", "VMs that run"),
            ("vcpus", "vCPUs of running VMs"),
            ("memory_mib", "Memory of running VMs"),
        ]
        .map(|(name, help)| {
            let family = Family::<Labels<2>, Gauge<u64, AtomicU64>>::default();
            registry.register(name, help, family.clone());
            family
        });
        let counters = [
            ("cpu_seconds", "Processor time used"),
            ("vcpu_seconds", "vCPUs times the time they were held"),
            ("memory_mib_seconds", "Memory times the time it was held"),
        ]
        .map(|(name, help)| {
            let family = Family::<Labels<1>, Counter<f64, AtomicU64>>::default();
            registry.register(name, help, family.clone());
            family
        });
        for tenant in tenants {
            let label = ("tenant", tenant.config.name.clone());
            let totals = vms.ledger.totals(&tenant.config.name);
            for (state, amounts) in ["held", "warm"].into_iter().zip(vms.in_use(tenant)) {
                for (gauge, amount) in
                    gauges.iter().zip([amounts.vms, amounts.vcpus, amounts.memory_mib])
                {
                    gauge.get_or_create(&[label.clone(), ("state", state.to_owned())]).set(amount);
                }
            }
            for (counter, total) in counters.iter().zip([
                totals.cpu_seconds,
                totals.vcpu_seconds,
                totals.memory_mib_seconds,
            ]) {
                counter.get_or_create(std::array::from_ref(&label)).inc_by(total);
            }
        }
        let mut text = String::new();
        match prometheus_client::encoding::text::encode(&mut text, &registry) {
            Ok(()) => document("application/openmetrics-text; version=1.0.0; charset=utf-8", text),
            Err(error) => failure(StatusCode::INTERNAL_SERVER_ERROR, error),
        }
    }
}
