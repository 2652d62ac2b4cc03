//! `sealroom agent`: finds and calls the A2A (agent-to-agent protocol) agents in sandboxes.

use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, bail};
use clap::Subcommand;
use sealroom_sdk::{Agent, Client, ErrorKind, Sandbox, SandboxId, State};
use sealroom_util::Printable;
use serde_json::{Value, json};

use crate::output::{Output, evidence, note, warn};

#[derive(Subcommand)]
pub(crate) enum AgentCommand {
    /// Attest your running sandboxes, and list the A2A agents in them
    List {
        /// Only this sandbox
        id: Option<SandboxId>,
    },
    /// Print an agent's signed card
    Card {
        /// The sandbox, and the port if it has several agents
        #[arg(value_name = "ID[:PORT]")]
        agent: AgentAddress,
    },
    /// Send an agent a message, and print its answer
    Call {
        /// The sandbox, and the port if it has several agents
        #[arg(value_name = "ID[:PORT]")]
        agent: AgentAddress,
        /// The message
        text: String,
        /// How long to wait for the answer
        #[arg(long, value_name = "SECONDS", default_value_t = 300)]
        timeout: u32,
    },
}

#[derive(Clone)]
pub(crate) struct AgentAddress(SandboxId, Option<u16>);

impl FromStr for AgentAddress {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let (id, port) = text.split_once(':').map_or((text, None), |(id, port)| (id, Some(port)));
        Ok(Self(id.parse()?, port.map(str::parse).transpose().context("expected a port")?))
    }
}

pub(crate) async fn run(
    command: AgentCommand,
    client: &Client,
    output: Output,
) -> anyhow::Result<()> {
    match command {
        AgentCommand::List { id } => list(id, client, output).await,
        AgentCommand::Card { agent } => {
            Output { json: true }.report(find(agent, client).await?.1.card(), "")
        }
        AgentCommand::Call { agent, text, timeout } => {
            let (sandbox, agent) = find(agent, client).await?;
            let result =
                sandbox.send_message(&agent, &text, Duration::from_secs(timeout.into())).await?;
            let task = &result["task"];
            let state = result["task"]["status"]["state"].as_str();
            let artifacts = task["artifacts"].as_array().into_iter().flatten();
            let messages =
                [&result["message"], &task["status"]["message"]].into_iter().chain(artifacts);
            let parts = messages.filter_map(|message| message["parts"].as_array()).flatten();
            let texts: Vec<_> = parts
                .map(|part| part["text"].as_str().map_or(part.to_string(), str::to_owned))
                .collect();
            let lines: Vec<_> = texts
                .iter()
                .flat_map(|text| text.lines())
                .map(|line| Printable(line).to_string())
                .collect();
            output.report(
                &json!({ "simulated": client.is_simulated(), "result": result }),
                lines.join("\n"),
            )?;
            match state {
                Some("TASK_STATE_COMPLETED") | None => Ok(()),
                Some(state) => bail!("the agent's task is not completed, but {}", Printable(state)),
            }
        }
    }
}

async fn find(
    AgentAddress(id, port): AgentAddress,
    client: &Client,
) -> anyhow::Result<(Sandbox, Agent)> {
    let sandbox = client.connect(id).await?;
    note(format!("Attested on {}.", evidence(client.is_simulated())));
    match <[Agent; 1]>::try_from(sandbox.agents(port).await?) {
        Ok([agent]) => Ok((sandbox, agent)),
        Err(agents) if agents.is_empty() => bail!("nothing in sandbox {id} serves an A2A card"),
        Err(agents) => bail!(
            "sandbox {id} has several agents; give ID:PORT with one of {:?}",
            agents.iter().map(Agent::port).collect::<Vec<_>>()
        ),
    }
}

async fn list(only: Option<SandboxId>, client: &Client, output: Output) -> anyhow::Result<()> {
    let mut sandboxes = match only {
        Some(id) => vec![client.sandbox(id).await?],
        None => client.sandboxes(&Default::default()).await?,
    };
    sandboxes.retain(|sandbox| only.is_some() || sandbox.state == State::Running);
    let mut rows = Vec::<Value>::new();
    let mut text = String::new();
    let mut denied = 0;
    for sandbox in sandboxes {
        let agents = match async { client.connect(sandbox.id).await?.agents(None).await }.await {
            Ok(agents) => agents,
            Err(error) if only.is_some() => return Err(error.into()),
            // An owner sees the sandboxes that other clients have created, but may not connect to
            // them.
            Err(error) if error.kind() == ErrorKind::Denied => {
                denied += 1;
                continue;
            }
            Err(error) => {
                warn(format_args!("sandbox {} is left out: {error}", sandbox.id));
                continue;
            }
        };
        for agent in agents {
            let id = sandbox.id;
            let port = agent.port();
            let name = agent.card()["name"].as_str().unwrap_or_default();
            text += &format!("{id}:{port:<5}  {}  {}\n", sandbox.workload, Printable(name));
            rows.push(json!({ "id": id, "port": port, "workload": sandbox.workload, "name": name, "simulated": sandbox.simulated }));
        }
    }
    if denied > 0 {
        warn(format_args!("sandboxes left out, since this client was denied entry: {denied}"));
    }
    note(format!("Agents attested on {}: {}.", evidence(client.is_simulated()), rows.len()));
    output.report(&rows, text)
}
