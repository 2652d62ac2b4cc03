//! What an operator sees of a running verifier. No name of a client, workload or secret is in it.

mod metrics;
mod traces;

pub(crate) use self::metrics::Metrics;
pub(crate) use self::traces::Traces;
