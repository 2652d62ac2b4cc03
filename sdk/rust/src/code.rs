//! Cells of code that keep their state between calls.

use std::collections::BTreeMap;
use std::str::FromStr;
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

const TABLE: &str = "application/vnd.sealroom.table+json";

/// The language of a cell. The sandbox needs `python3`, `node` or `bash` for it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Language {
    /// With IPython, if the sandbox has it.
    #[default]
    Python,
    /// On Node.js.
    JavaScript,
    /// In one shell.
    Bash,
}

impl FromStr for Language {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        match name.to_ascii_lowercase().as_str() {
            "python" | "python3" | "py" => Ok(Self::Python),
            "javascript" | "js" | "node" => Ok(Self::JavaScript),
            "bash" | "sh" | "shell" => Ok(Self::Bash),
            _ => Err(Error::input(format!("expected python, javascript or bash, found {name:?}"))),
        }
    }
}

/// A cell of code.
#[derive(Clone)]
pub struct Code(v1::RunCodeRequest);

impl Code {
    /// Python, to run in the default context.
    pub fn new(code: impl Into<String>) -> Self {
        Self(v1::RunCodeRequest {
            code: code.into(),
            context: "default".to_owned(),
            ..Default::default()
        })
    }

    /// Sets the language. A context keeps each language's state apart.
    #[must_use]
    pub fn language(mut self, language: Language) -> Self {
        self.0.set_language(match language {
            Language::Python => v1::Language::Python,
            Language::JavaScript => v1::Language::Javascript,
            Language::Bash => v1::Language::Bash,
        });
        self
    }

    /// Sets an environment variable for this cell alone. It replaces an earlier
    /// [`Self::context_env`] of that name.
    #[must_use]
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        let name = name.into();
        self.0.environment.remove(&name);
        self.0.cell_environment.insert(name, value.into());
        self
    }

    /// Sets an environment variable that stays set in the interpreter. One that starts for this
    /// cell has it from its start, as `PYTHONPATH` needs.
    #[must_use]
    pub fn context_env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        let name = name.into();
        self.0.cell_environment.remove(&name);
        self.0.environment.insert(name, value.into());
        self
    }

    /// Runs the code in this context, which is created on first use. A sandbox has at most 8.
    #[must_use]
    pub fn context(mut self, name: impl Into<String>) -> Self {
        self.0.context = name.into();
        self
    }

    /// Interrupts it after `timeout`. If it goes on for 5 s more, its interpreter is killed.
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

impl CodeResult {
    /// If it is a table, such as a DataFrame: a list of values for each column, in their order.
    pub fn table(&self) -> Option<serde_json::Map<String, serde_json::Value>> {
        serde_json::from_slice(self.formats.get(TABLE)?).ok()
    }
}

/// An exception that nothing caught, or the exit code of a bash cell that failed.
#[derive(Debug, Clone, serde::Serialize)]
#[non_exhaustive]
pub struct CodeError {
    /// Its class.
    pub name: String,
    /// Its message.
    pub value: String,
    /// The traceback, as the language prints it.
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

    /// The names of the sandbox's contexts.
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
