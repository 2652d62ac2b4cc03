//! The sandbox behind the tools. It starts at the first call, and ends with the server.

use std::sync::Arc;

use anyhow::{Context, bail};
use sealroom_sdk::{Client, ErrorKind, Sandbox, SandboxId, Workload};
use tokio::sync::Mutex;

use crate::interrupt::Interrupt;
use crate::sandbox::create::{CreateArgs, create};
use crate::sandbox::finish;

pub(super) enum Origin {
    Given(SandboxId),
    Made(Box<CreateArgs>),
}

impl Origin {
    pub(super) async fn workload(&self, client: &Client) -> anyhow::Result<Workload> {
        Ok(match self {
            Self::Given(id) => client.workload(&client.sandbox(*id).await?.workload).await?,
            Self::Made(arguments) => client.workload(&arguments.workload).await?,
        })
    }
}

pub(super) struct Session {
    pub(super) client: Client,
    origin: Origin,
    state: Mutex<State>,
}

enum State {
    Empty,
    Holding(Box<Sandbox>),
    Ended,
}

impl Session {
    pub(super) fn new(client: Client, origin: Origin) -> Self {
        Self { client, origin, state: Mutex::new(State::Empty) }
    }

    /// On a task of its own, so that a cancelled call leaves no sandbox that nobody knows of.
    pub(super) async fn sandbox(self: &Arc<Self>) -> anyhow::Result<Sandbox> {
        let session = Arc::clone(self);
        tokio::spawn(async move { session.open().await }).await?
    }

    async fn open(&self) -> anyhow::Result<Sandbox> {
        let (client, mut state) = (&self.client, self.state.lock().await);
        let sandbox = match (&*state, &self.origin) {
            (State::Ended, _) => bail!("the server is stopping"),
            (State::Holding(sandbox), _) if sandbox.is_connected() => {
                return Ok((**sandbox).clone());
            }
            (_, Origin::Given(id)) => client.connect(*id).await?,
            (State::Holding(sandbox), _) => match client.connect(sandbox.id()).await {
                Err(error) if error.kind() == ErrorKind::NotFound => {
                    drop(client.kill(sandbox.id()).await);
                    *state = State::Empty;
                    return Err(error).context("the sandbox has ended, with its files and variables; the next call starts a new one");
                }
                sandbox => sandbox?,
            },
            (State::Empty, Origin::Made(arguments)) => {
                create((**arguments).clone(), false, client, &mut Interrupt::catch()?).await?
            }
        };
        *state = State::Holding(Box::new(sandbox.clone()));
        Ok(sandbox)
    }

    pub(super) async fn end(&self) -> anyhow::Result<()> {
        let state = std::mem::replace(&mut *self.state.lock().await, State::Ended);
        match (state, &self.origin) {
            (State::Holding(sandbox), Origin::Made(arguments)) => {
                finish(&self.client, sandbox.id(), arguments.workspace.is_some()).await
            }
            _ => Ok(()),
        }
    }
}
