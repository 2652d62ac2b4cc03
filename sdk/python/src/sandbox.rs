//! The calls inside a sandbox's attested connection.

use std::collections::BTreeMap;
use std::io::Cursor;
use std::path::PathBuf;
use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyString;
use sealroom_sdk::{Code, Command, FileInfo, Process};
use serde_json::json;
use tokio::sync::Mutex;

use crate::call::{Call, Events, ForPython};
use crate::client::{Client, labels};
use crate::failure::Failure;
use crate::values::{Json, duration, parse};

#[pyclass(frozen, module = "sealroom._native")]
#[derive(Clone)]
pub(crate) struct Sandbox {
    client: Client,
    connection: Arc<Mutex<sealroom_sdk::Sandbox>>,
    file_user: Option<String>,
}

#[derive(FromPyObject)]
struct Settings {
    envs: BTreeMap<String, String>,
    cwd: Option<String>,
    user: Option<String>,
    timeout: Option<f64>,
    /// The command manifest: a named list of the paths, secrets and hosts that the command may use.
    manifest: Option<String>,
    terminal: Option<(u16, u16)>,
}

impl Sandbox {
    pub(crate) fn new(client: Client, connection: sealroom_sdk::Sandbox) -> Self {
        Self { client, connection: Arc::new(Mutex::new(connection)), file_user: None }
    }

    /// The connection, which is attested again if it has broken.
    async fn connection(&self) -> Result<sealroom_sdk::Sandbox, Failure> {
        let mut connection = self.connection.lock().await;
        if !connection.is_connected() {
            *connection = self.client.inner.connect(connection.id()).await?;
        }
        Ok(match &self.file_user {
            Some(user) => connection.files_as(user)?,
            None => connection.clone(),
        })
    }

    fn with_connection<T: ForPython, F>(
        &self,
        work: impl FnOnce(sealroom_sdk::Sandbox, Events) -> F + Send + 'static,
    ) -> PyResult<Call>
    where
        F: Future<Output = Result<T, Failure>> + Send,
    {
        let own = self.clone();
        self.client.runtime.stream(|events| async move {
            let sandbox = own.connection().await?;
            let id = sandbox.id();
            match work(sandbox, events).await {
                Err(Failure { cause: Some(error), .. }) => {
                    Err(own.client.inner.explain_loss(id, *error).await.into())
                }
                outcome => outcome,
            }
        })
    }
}

/// Without `stdin` the input stays open.
async fn relay(
    process: Process,
    stdin: Option<PyBackedBytes>,
    events: Events,
) -> Result<Json, Failure> {
    events.send("started", (process.id(), process.offset())).await;
    let stdout = events.writer("stdout");
    let stderr = events.writer("stderr");
    let (silent, _open) = tokio::io::duplex(1);
    Ok(Json::of(match stdin {
        Some(bytes) => process.relay(Cursor::new(bytes), stdout, stderr).await?,
        None => process.relay(silent, stdout, stderr).await?,
    }))
}

#[pymethods]
impl Sandbox {
    fn run(
        &self,
        line: &Bound<'_, PyAny>,
        settings: Settings,
        stdin: Option<PyBackedBytes>,
        background: bool,
    ) -> PyResult<Call> {
        // A derived enum would build an exception, and so wait for the GIL, for every list.
        let command = match line.cast::<PyString>() {
            Ok(script) => Command::shell(script.to_str()?),
            Err(_) => Command::new(line.extract::<Vec<String>>()?),
        };
        let command =
            settings.envs.into_iter().fold(command, |it, (name, value)| it.env(name, value));
        let command = settings.cwd.into_iter().fold(command, Command::directory);
        let command = settings.user.into_iter().fold(command, Command::user);
        let command = settings.manifest.into_iter().fold(command, Command::manifest);
        let command = settings
            .terminal
            .into_iter()
            .fold(command, |it, (rows, columns)| it.terminal(rows, columns));
        let command =
            settings.timeout.map(duration).transpose()?.into_iter().fold(command, Command::timeout);
        let command = if background { command.background() } else { command };
        self.with_connection(|sandbox, events| async move {
            relay(sandbox.start(&command).await?, stdin, events).await
        })
    }

    fn attach(&self, command: u64, offset: u64) -> PyResult<Call> {
        self.with_connection(move |sandbox, events| async move {
            relay(sandbox.attach(command, offset).await?, None, events).await
        })
    }

    fn commands(&self) -> PyResult<Call> {
        self.with_connection(|sandbox, _| async move { Ok(Json::of(sandbox.commands().await?)) })
    }

    fn send_input(&self, command: u64, data: PyBackedBytes) -> PyResult<Call> {
        self.with_connection(move |sandbox, _| async move {
            Ok(sandbox.send_input(command, &data).await?)
        })
    }

    fn close_input(&self, command: u64) -> PyResult<Call> {
        self.with_connection(
            move |sandbox, _| async move { Ok(sandbox.close_input(command).await?) },
        )
    }

    fn signal(&self, command: u64, signal: u8) -> PyResult<Call> {
        self.with_connection(
            move |sandbox, _| async move { Ok(sandbox.signal(command, signal).await?) },
        )
    }

    fn resize(&self, command: u64, rows: u16, columns: u16) -> PyResult<Call> {
        self.with_connection(move |sandbox, _| async move {
            Ok(sandbox.resize(command, rows, columns).await?)
        })
    }

    fn run_code(
        &self,
        code: String,
        language: &str,
        context: String,
        timeout: Option<f64>,
        context_envs: BTreeMap<String, String>,
        envs: BTreeMap<String, String>,
    ) -> PyResult<Call> {
        let code = Code::new(code).language(parse("language", language)?).context(context);
        let code =
            context_envs.into_iter().fold(code, |it, (name, value)| it.context_env(name, value));
        let code = envs.into_iter().fold(code, |it, (name, value)| it.env(name, value));
        let code = timeout.map(duration).transpose()?.into_iter().fold(code, Code::timeout);
        self.with_connection(|sandbox, events| async move {
            let it = sandbox.run_code(&code, events.writer("stdout"), events.writer("stderr")).await?;
            let results: Vec<_> = it.results.into_iter().map(|result| (result.formats, result.is_value)).collect();
            Ok((results, Json(json!({ "error": it.error, "timed_out": it.timed_out, "context_lost": it.context_lost }))))
        })
    }

    fn code_contexts(&self) -> PyResult<Call> {
        self.with_connection(|sandbox, _| async move { Ok(sandbox.code_contexts().await?) })
    }

    fn remove_code_context(&self, name: String) -> PyResult<Call> {
        self.with_connection(
            |sandbox, _| async move { Ok(sandbox.remove_code_context(&name).await?) },
        )
    }

    fn files_as(&self, user: Option<String>) -> Self {
        Self { file_user: user, ..self.clone() }
    }

    fn read_file(&self, path: String) -> PyResult<Call> {
        self.with_connection(|sandbox, events| async move {
            Ok(sandbox.read_file(&path, events.writer("data")).await.map(drop)?)
        })
    }

    fn write_file(&self, path: String, data: PyBackedBytes, executable: bool) -> PyResult<Call> {
        let mut info = FileInfo::default();
        info.executable = executable;
        self.with_connection(|sandbox, _| async move {
            Ok(sandbox.write_file(&path, info, &data[..]).await?)
        })
    }

    fn upload(&self, local: PathBuf, path: String) -> PyResult<Call> {
        self.with_connection(
            |sandbox, _| async move { Ok(sandbox.copy_in(&local, &path, drop).await?) },
        )
    }

    fn download(&self, path: String, local: PathBuf) -> PyResult<Call> {
        self.with_connection(|sandbox, _| async move {
            Ok(sandbox.copy_out(&path, &local, drop).await?)
        })
    }

    fn stat(&self, path: String) -> PyResult<Call> {
        self.with_connection(|sandbox, _| async move { Ok(Json::of(sandbox.stat(&path).await?)) })
    }

    fn list_folder(&self, path: String) -> PyResult<Call> {
        self.with_connection(
            |sandbox, _| async move { Ok(Json::of(sandbox.list_folder(&path).await?)) },
        )
    }

    fn make_folder(&self, path: String) -> PyResult<Call> {
        self.with_connection(|sandbox, _| async move { Ok(sandbox.make_folder(&path).await?) })
    }

    fn move_file(&self, old: String, new: String) -> PyResult<Call> {
        self.with_connection(|sandbox, _| async move { Ok(sandbox.move_file(&old, &new).await?) })
    }

    fn remove(&self, path: String) -> PyResult<Call> {
        self.with_connection(|sandbox, _| async move { Ok(sandbox.remove(&path, true).await?) })
    }

    fn watch(&self, path: String, recursive: bool) -> PyResult<Call> {
        self.with_connection::<(), _>(move |sandbox, events| async move {
            let mut watch = sandbox.watch(&path, recursive).await?;
            events.send("started", ()).await;
            loop {
                let change = watch.next().await?;
                events.send("change", Json::of(change)).await;
            }
        })
    }

    fn usage(&self) -> PyResult<Call> {
        self.with_connection(|sandbox, _| async move { Ok(Json::of(sandbox.usage().await?)) })
    }

    fn add_data_labels(&self, names: Vec<String>) -> PyResult<Call> {
        self.with_connection(|sandbox, _| async move {
            Ok(sandbox.add_data_labels(&labels(&names)?).await?)
        })
    }

    fn forward(&self, port: u16, local_port: u16) -> PyResult<Call> {
        let client = Arc::clone(&self.client.inner);
        self.with_connection::<(), _>(move |sandbox, events| async move {
            let forward = client.forward(sandbox, port, local_port).await?;
            events.send("started", forward.address().port()).await;
            // A failure resets that one connection, which its user sees.
            match forward.serve(drop).await? {}
        })
    }
}
