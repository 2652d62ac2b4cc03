//! Python that keeps its state between calls.

use std::collections::BTreeMap;
use std::time::Duration;

use sealroom_proto::v1;
use sealroom_proto::v1::run_code_response::Event;
use tokio::io::AsyncWrite;

use crate::exec::millis;
use crate::link::call;
use crate::streams::{from_sandbox, next, write};
use crate::{Error, ErrorKind, Party, Sandbox};

/// The workload decides how many results there are, so what is kept of them is bounded.
const MAX_RESULTS_BYTES: usize = 256 << 20;

/// A piece of Python.
#[derive(Clone)]
pub struct Code(v1::RunCodeRequest);

impl Code {
    /// Code to run in the default context.
    pub fn new(code: impl Into<String>) -> Self {
        Self(v1::RunCodeRequest {
            code: code.into(),
            context: "default".to_owned(),
            timeout_millis: 0,
        })
    }

    /// Runs the code in this context, which is created on first use. A sandbox has at most 8.
    #[must_use]
    pub fn context(mut self, name: impl Into<String>) -> Self {
        self.0.context = name.into();
        self
    }

    /// Interrupts it after `timeout`. If it goes on for 5 s more, its context is killed.
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.0.timeout_millis = millis(timeout);
        self
    }
}

/// The result of running a piece of code.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Execution {
    /// The displayed values, in the order that they were shown.
    pub results: Vec<CodeResult>,
    /// The uncaught exception, or `None` if the code succeeded.
    pub error: Option<CodeError>,
    /// Whether the timeout ended it.
    pub timed_out: bool,
    /// The interpreter ended, and the next call starts a new one.
    pub context_lost: bool,
}

/// A figure, an argument of `display()`, or the value of the last expression.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct CodeResult {
    /// The content by media type, such as `text/plain` or `image/png`.
    pub formats: BTreeMap<String, Vec<u8>>,
    /// Whether it is the value of the last expression.
    pub is_value: bool,
}

/// An exception that nothing caught.
#[derive(Debug, Clone, serde::Serialize)]
#[non_exhaustive]
pub struct CodeError {
    /// Its class.
    pub name: String,
    /// Its message.
    pub value: String,
    /// The traceback, as Python prints it.
    pub traceback: String,
}

impl Sandbox {
    /// Runs `code` and streams what it prints. Dropping the future interrupts it.
    pub async fn run_code(
        &self,
        code: &Code,
        mut stdout: impl AsyncWrite + Unpin,
        mut stderr: impl AsyncWrite + Unpin,
    ) -> Result<Execution, Error> {
        let mut events =
            self.guest().run_code(code.0.clone()).await.map_err(from_sandbox)?.into_inner();
        let mut results = Vec::new();
        let mut size = 0;
        loop {
            match next(&mut events).await?.event {
                Some(Event::Stdout(bytes)) => write(&mut stdout, &bytes).await?,
                Some(Event::Stderr(bytes)) => write(&mut stderr, &bytes).await?,
                Some(Event::Result(v1::CodeResult { formats, is_value })) => {
                    size +=
                        formats.iter().map(|(name, bytes)| name.len() + bytes.len()).sum::<usize>()
                            + 1024;
                    if size > MAX_RESULTS_BYTES {
                        return Err(Error::new(
                            ErrorKind::Failed(Party::Sandbox),
                            format!(
                                "the code shows more than {MAX_RESULTS_BYTES} bytes of results"
                            ),
                        ));
                    }
                    results.push(CodeResult { formats, is_value });
                }
                Some(Event::End(v1::CodeEnd { error, timed_out, context_lost })) => {
                    let error = error.map(|v1::CodeError { name, value, traceback }| CodeError {
                        name,
                        value,
                        traceback,
                    });
                    return Ok(Execution { results, error, timed_out, context_lost });
                }
                None => {}
            }
        }
    }

    /// The names of the sandbox's Python contexts.
    pub async fn code_contexts(&self) -> Result<Vec<String>, Error> {
        Ok(call(Party::Sandbox, self.guest().list_code_contexts(v1::ListCodeContextsRequest {}))
            .await?
            .contexts)
    }

    /// Ends a context, and whatever runs in it.
    pub async fn remove_code_context(&self, name: &str) -> Result<(), Error> {
        call(
            Party::Sandbox,
            self.guest()
                .remove_code_context(v1::RemoveCodeContextRequest { context: name.to_owned() }),
        )
        .await
        .map(drop)
    }
}
