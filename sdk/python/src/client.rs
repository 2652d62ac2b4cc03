//! The calls that need no connection into a sandbox.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use pyo3::prelude::*;
use sealroom_sdk::rules::Label;
use sealroom_sdk::{Filter, Image, JobInputs, JobState, LaunchOptions, SandboxId};
use serde_json::json;

use crate::call::{Call, Events, ForPython, Runtime};
use crate::failure::Failure;
use crate::sandbox::Sandbox;
use crate::values::{Json, duration, parse};

#[pyclass(frozen, module = "sealroom._native")]
#[derive(Clone)]
pub(crate) struct Client {
    pub(crate) runtime: Runtime,
    pub(crate) inner: Arc<sealroom_sdk::Client>,
}

#[derive(FromPyObject)]
struct Launch {
    timeout: Option<f64>,
    checkpoint_interval: Option<f64>,
    metadata: BTreeMap<String, String>,
    cpus: u32,
    memory_mib: u32,
    disk_mib: u32,
    workspace: Option<String>,
    image: Option<PathBuf>,
    request_id: Option<String>,
    data_labels: Vec<String>,
}

impl Launch {
    fn options(self, is_job: bool) -> Result<(LaunchOptions, Vec<Label>), Failure> {
        let mut options = LaunchOptions::default();
        options.cpus = self.cpus;
        options.memory_mib = self.memory_mib;
        options.disk_mib = self.disk_mib;
        options.labels = self.metadata;
        options.request_id = self.request_id;
        options.job = is_job;
        options.lifetime = self.timeout.map(duration).transpose()?;
        options.checkpoint_interval = self.checkpoint_interval.map(duration).transpose()?;
        options.workspace = self.workspace.map(|name| parse("workspace", &name)).transpose()?;
        options.image =
            self.image.as_deref().map(Image::open).transpose().map_err(Failure::input)?;
        Ok((options, labels(&self.data_labels)?))
    }
}

pub(crate) fn labels(names: &[String]) -> Result<Vec<Label>, Failure> {
    names.iter().map(|name| parse("data label", name)).collect()
}

impl Client {
    fn for_sandbox<T: ForPython, F>(
        &self,
        id: &str,
        work: impl FnOnce(Arc<sealroom_sdk::Client>, SandboxId, Events) -> F,
    ) -> PyResult<Call>
    where
        F: Future<Output = Result<T, Failure>> + Send + 'static,
    {
        let id = parse("id", id)?;
        self.runtime.stream(|events| work(Arc::clone(&self.inner), id, events))
    }

    /// Runs work that cannot be cancelled, since clean-up often runs during a cancellation.
    fn clean_up<T: ForPython, F>(
        &self,
        id: &str,
        work: impl FnOnce(Arc<sealroom_sdk::Client>, SandboxId) -> F,
    ) -> PyResult<Call>
    where
        F: Future<Output = Result<T, Failure>> + Send + 'static,
    {
        let id = parse("id", id)?;
        self.runtime.start(|_, _| work(Arc::clone(&self.inner), id))
    }
}

#[pymethods]
impl Client {
    #[new]
    fn new(config: PathBuf) -> PyResult<Self> {
        let inner = sealroom_sdk::Client::from_config(&config).map_err(Failure::from)?;
        Ok(Self { runtime: Runtime::current()?, inner: Arc::new(inner) })
    }

    #[getter]
    fn simulated(&self) -> bool {
        self.inner.is_simulated()
    }

    /// Creates a sandbox, and with `input` starts a job in it. A cancellation kills the new sandbox
    /// before the call ends.
    fn create(&self, workload: &str, launch: Launch, input: Option<PathBuf>) -> PyResult<Call> {
        let workload = parse("workload", workload)?;
        let client = self.clone();
        self.runtime.start(|_, cancellation| async move {
            let (options, labels) = launch.options(input.is_some())?;
            let inner = &client.inner;
            let inputs = input.as_deref().map(JobInputs::of).transpose()?;
            let sandbox =
                inner.create_sandbox_unless(&workload, &options, cancellation.cancelled()).await?;
            let prepare = async {
                let info = inner.sandbox(sandbox.id()).await?;
                sandbox.add_data_labels(&labels).await?;
                if let Some(inputs) = &inputs {
                    inner.jobs().start(&sandbox, inputs, drop).await?;
                }
                Ok(info)
            };
            let failure = match cancellation.run_until_cancelled(prepare).await {
                Some(Ok(info)) => {
                    let mut info = Json::of(info);
                    info.0["notices"] = sandbox.notices().into();
                    return Ok((Sandbox::new(client, sandbox), info));
                }
                Some(Err(failure)) => failure,
                None => Failure::new("other", "the launch was cancelled"),
            };
            // With a request ID (an idempotency key) the sandbox may belong to an earlier call, and
            // can be found again.
            if options.request_id.is_none() && inner.jobs().remove(sandbox.id()).await.is_err() {
                drop(inner.kill(sandbox.id()).await);
            }
            Err(failure)
        })
    }

    fn connect(&self, id: &str) -> PyResult<Call> {
        let own = self.clone();
        self.for_sandbox(id, |client, id, _| async move {
            Ok((Sandbox::new(own, client.connect(id).await?), Json::of(client.sandbox(id).await?)))
        })
    }

    fn list(&self, labels: BTreeMap<String, String>, include_ended: bool) -> PyResult<Call> {
        let client = Arc::clone(&self.inner);
        let mut filter = Filter::default();
        filter.labels = labels;
        filter.include_ended = include_ended;
        self.runtime.stream(|_| async move { Ok(Json::of(client.sandboxes(&filter).await?)) })
    }

    fn info(&self, id: &str) -> PyResult<Call> {
        self.for_sandbox(id, |client, id, _| async move { Ok(Json::of(client.sandbox(id).await?)) })
    }

    fn extend(&self, id: &str, seconds: f64) -> PyResult<Call> {
        self.for_sandbox(id, |client, id, _| async move {
            Ok(Json::of(client.extend(id, duration(seconds)?).await?))
        })
    }

    fn kill(&self, id: &str) -> PyResult<Call> {
        self.clean_up(id, |client, id| async move { Ok(Json::of(client.kill(id).await?)) })
    }

    fn checkpoint(&self, id: &str) -> PyResult<Call> {
        self.for_sandbox(id, |client, id, _| async move {
            Ok(client.checkpoint_workspace(id).await?.version)
        })
    }

    fn pause(&self, id: &str) -> PyResult<Call> {
        self.clean_up(id, |client, id| async move { Ok(client.pause(id).await?.version) })
    }

    fn identity(&self, id: &str) -> PyResult<Call> {
        self.for_sandbox(id, |client, id, _| async move {
            let it = client.identity(id).await?;
            Ok(Json(json!({
                "spiffe_id": it.spiffe_id, "did_key": it.did_key, "did_wba": it.did_wba,
                "credential_jwt": it.credential_jwt, "expires_at": it.expires_at, "simulated": it.simulated,
            })))
        })
    }

    fn job_status(&self, id: &str) -> PyResult<Call> {
        self.for_sandbox(id, |client, id, _| async move {
            let status = client.jobs().status(id, 0).await?;
            Ok((Json::of(&status), status.log))
        })
    }

    fn follow_job(&self, id: &str) -> PyResult<Call> {
        self.for_sandbox(id, |client, id, events| async move {
            let mut follower = client.jobs().follow(id);
            loop {
                let status = follower.next().await?;
                events.send("log", status.log).await;
                if !matches!(status.state, JobState::Running { .. }) {
                    return Ok(Json::of(status.state));
                }
            }
        })
    }

    fn fetch_job(&self, id: &str, out: PathBuf) -> PyResult<Call> {
        self.for_sandbox(id, |client, id, _| async move {
            Ok(Json::of(client.jobs().fetch(id, &out, |_, _| {}).await?.statement()))
        })
    }

    fn remove_job(&self, id: &str) -> PyResult<Call> {
        self.clean_up(id, |client, id| async move { Ok(client.jobs().remove(id).await?) })
    }

    #[staticmethod]
    fn prepare_job_folder(out: PathBuf) -> PyResult<()> {
        Ok(sealroom_sdk::Jobs::prepare_folder(&out).map_err(Failure::from)?)
    }
}
