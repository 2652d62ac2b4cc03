//! The A2A (agent-to-agent protocol) agents in a sandbox, called from outside. An agent's card is its
//! self-description.

use std::time::Duration;

use http::Uri;
use sealroom_agents::a2a::Card;
use sealroom_proto::v1;
use serde_json::{Value, json};

use crate::link::{call, call_within};
use crate::{Error, ErrorKind, Party, Sandbox};

/// An agent whose card the attested sandbox signed.
#[derive(Debug, Clone)]
pub struct Agent {
    port: u16,
    card: Card,
}

impl Agent {
    /// The port that serves the agent's card.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Its card. The workload wrote all of it but the attestation extension.
    pub fn card(&self) -> &Value {
        self.card.as_json()
    }
}

impl Sandbox {
    /// The agent on `port`, or with `None` those on all ports, in order.
    pub async fn agents(&self, port: Option<u16>) -> Result<Vec<Agent>, Error> {
        let request = v1::ListAgentsRequest { port: port.unwrap_or(0).into() };
        let answer = call(Party::Sandbox, self.guest().list_agents(request)).await?;
        let mut agents = Vec::new();
        for (port, card) in answer.cards {
            let card = Card::verify(card.as_bytes(), &self.did_key).map_err(malformed)?;
            agents.push(Agent { port: port.try_into().map_err(malformed)?, card });
        }
        agents.sort_by_key(Agent::port);
        Ok(agents)
    }

    /// Sends `text` with A2A's `SendMessage`, and returns the result: a `message` or a `task`.
    pub async fn send_message(
        &self,
        agent: &Agent,
        text: &str,
        deadline: Duration,
    ) -> Result<Value, Error> {
        let (interface, url) = self.http_interface(agent).ok_or_else(|| {
            Error::input("the agent has no JSON-RPC or HTTP+JSON interface in its own sandbox")
        })?;
        let mut id = [0; 16];
        aws_lc_rs::rand::fill(&mut id).map_err(|_| Error::input("no random bytes"))?;
        let mut body = json!({ "message": { "messageId": hex::encode(id), "role": "ROLE_USER", "parts": [{ "text": text }] } });
        if let Some(tenant) = interface.get("tenant") {
            body["tenant"] = tenant.clone();
        }
        let is_rpc = interface["protocolBinding"] == "JSONRPC";
        let mut path = url.path().to_owned();
        if is_rpc {
            body = json!({ "jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": body });
        } else {
            path = format!("{}/message:send", path.trim_end_matches('/'));
        }

        let request = v1::CallAgentRequest {
            port: url.port_u16().unwrap_or(80).into(),
            path,
            body: body.to_string().into(),
        };
        let answer =
            call_within(deadline, Party::Sandbox, self.guest().call_agent(request)).await?;
        match serde_json::from_slice::<Value>(&answer.body) {
            Ok(mut reply)
                if answer.http_status == 200 && reply.is_object() && reply["error"].is_null() =>
            {
                Ok(if is_rpc { reply["result"].take() } else { reply })
            }
            _ => {
                let reply: String =
                    String::from_utf8_lossy(&answer.body).chars().take(1000).collect();
                Err(Error::new(
                    ErrorKind::Failed(Party::Sandbox),
                    format!("the agent answers {}: {reply}", answer.http_status),
                ))
            }
        }
    }

    fn http_interface<'a>(&self, agent: &'a Agent) -> Option<(&'a Value, Uri)> {
        agent.card()["supportedInterfaces"].as_array()?.iter().find_map(|interface| {
            let url: Uri = interface["url"].as_str()?.parse().ok()?;
            let is_http = matches!(interface["protocolBinding"].as_str()?, "JSONRPC" | "HTTP+JSON");
            (is_http && url.host()? == self.id().host_name()).then_some((interface, url))
        })
    }
}

fn malformed(cause: impl std::fmt::Display) -> Error {
    Error::malformed(Party::Sandbox, cause)
}
