//! OpenTelemetry traces: one span for each call, sent as OTLP over HTTP.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{Span as _, SpanKind, Status, Tracer, TracerProvider};
use opentelemetry::{Context, KeyValue};
use opentelemetry_http::{HeaderExtractor, HttpClient, HttpError};
use opentelemetry_otlp::{SpanExporter, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider, Span};
use tonic::Code;

use crate::access::Method;
use sealroom_https::{Route, client_config, system_roots};

const NAME: &str = "sealroom-verifier";
const DEADLINE: Duration = Duration::from_secs(4);

pub(crate) struct Traces {
    provider: SdkTracerProvider,
    tracer: SdkTracer,
}

/// The exporter has a thread of its own, which may block.
#[derive(Debug)]
struct Collector(ureq::Agent);

#[tonic::async_trait]
impl HttpClient for Collector {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let sent = self.0.run(request.map(|body| body.to_vec()));
        Ok(sent
            .inspect_err(|error| tracing::warn!(%error, "cannot send traces"))?
            .map(|_| Bytes::new()))
    }
}

impl Traces {
    pub(crate) fn to(endpoint: &str, non_confidential: bool) -> anyhow::Result<Self> {
        let agent = client_config(&system_roots(), Route::Direct)
            .http_status_as_error(true)
            .timeout_global(Some(DEADLINE));
        let exporter = SpanExporter::builder()
            .with_http()
            .with_http_client(Collector(agent.build().new_agent()))
            .with_endpoint(endpoint)
            .build()?;
        let resource = Resource::builder()
            .with_service_name(NAME)
            .with_attribute(KeyValue::new("sealroom.simulated", non_confidential));
        let provider = SdkTracerProvider::builder()
            .with_batch_exporter(exporter)
            .with_resource(resource.build())
            .build();
        Ok(Self { tracer: provider.tracer(NAME), provider })
    }

    /// Starts a span, in the trace that the caller's `traceparent` header names.
    pub(crate) fn begin(&self, method: Method, headers: &HeaderMap) -> Span {
        let parent = TraceContextPropagator::new()
            .extract_with_context(&Context::new(), &HeaderExtractor(headers));
        let attributes =
            [("rpc.system", "grpc"), ("rpc.service", method.service), ("rpc.method", method.name)];
        let span = self.tracer.span_builder(method.path).with_kind(SpanKind::Server);
        span.with_attributes(attributes.map(|(key, value)| KeyValue::new(key, value)))
            .start_with_context(&self.tracer, &parent)
    }

    pub(crate) fn end(mut span: Span, code: Code) {
        span.set_attribute(KeyValue::new("rpc.grpc.status_code", code as i64));
        if matches!(code, Code::Internal | Code::Unavailable | Code::Unknown) {
            span.set_status(Status::error(code.description()));
        }
    }

    /// Sends the remaining spans.
    pub(crate) fn finish(&self) {
        if let Err(error) = self.provider.shutdown() {
            tracing::warn!(%error, "cannot send the last traces");
        }
    }
}
