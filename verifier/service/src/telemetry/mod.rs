//! Metrics and traces. They contain no client, workload or secret names.

mod metrics;
mod traces;

pub(crate) use self::metrics::Metrics;
pub(crate) use self::traces::Traces;
