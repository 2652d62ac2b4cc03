//! A client's calls to the A2A agents in its sandbox.

use std::collections::BTreeSet;

use sealroom_ipc::{AgentReply, Bytes, CallError, Command};
use sealroom_proto::v1;
use tokio::task::JoinSet;
use tonic::Status;

use super::ports::port;
use crate::proxy::Proxy;

const MAX_PORTS: usize = 32;
/// An honest proxy sends less: a card of the largest size, and its signature.
const MAX_CARD_BYTES: usize = 2 * sealroom_credentials::MAX_BYTES;
const TCP_LISTEN: &str = "0A";

pub(super) async fn list(
    proxy: &Proxy,
    request: v1::ListAgentsRequest,
) -> Result<v1::ListAgentsResponse, Status> {
    let card = |port: u16| {
        let proxy = proxy.clone();
        async move {
            let card = proxy.ask(Command::GetCard(port)).await.and_then(bounded_card);
            Ok::<_, Status>((port.into(), card.map_err(status)?))
        }
    };
    if request.port != 0 {
        return Ok(v1::ListAgentsResponse { cards: [card(port(request.port)?).await?].into() });
    }
    let mut ports = BTreeSet::new();
    for table in ["/proc/net/tcp", "/proc/net/tcp6"] {
        ports.extend(listening(&tokio::fs::read_to_string(table).await?));
    }
    if ports.len() > MAX_PORTS {
        return Err(Status::invalid_argument(format!(
            "more than {MAX_PORTS} ports are open; name one"
        )));
    }
    let asked: JoinSet<_> = ports.into_iter().map(card).collect();
    // A port that serves no agent card is left out.
    Ok(v1::ListAgentsResponse { cards: asked.join_all().await.into_iter().flatten().collect() })
}

pub(super) async fn call(
    proxy: &Proxy,
    request: v1::CallAgentRequest,
) -> Result<v1::CallAgentResponse, Status> {
    let call = Command::CallAgent {
        port: port(request.port)?,
        path: request.path,
        body: Bytes(request.body),
    };
    let reply: AgentReply = proxy.ask(call).await.map_err(status)?;
    Ok(v1::CallAgentResponse { http_status: reply.status.into(), body: reply.body.0 })
}

/// The attester holds every card of a listing at once, and does not trust the proxy to keep them small.
fn bounded_card(card: String) -> Result<String, CallError> {
    if card.len() > MAX_CARD_BYTES {
        return Err(CallError::denied(format!("the agent card is over {MAX_CARD_BYTES} bytes")));
    }
    Ok(card)
}

fn status(error: CallError) -> Status {
    match error {
        CallError::Invalid(cause) => Status::invalid_argument(cause),
        CallError::Denied(cause) | CallError::Unavailable(cause) => Status::not_found(cause),
    }
}

/// The ports on which anyone but root listens, from a table that proc_net(5) describes.
fn listening(table: &str) -> impl Iterator<Item = u16> {
    table.lines().filter_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, local, _, TCP_LISTEN, _, _, _, user, ..] if user != "0" => {
            u16::from_str_radix(local.rsplit_once(':')?.1, 16).ok()
        }
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_oversized_card_from_the_proxy_is_dropped() {
        assert!(bounded_card(" ".repeat(MAX_CARD_BYTES)).is_ok());
        assert!(matches!(bounded_card(" ".repeat(MAX_CARD_BYTES + 1)), Err(CallError::Denied(_))));
    }

    #[test]
    fn only_ports_on_which_the_workload_listens_are_listed() {
        let table = [
            "sl local_address rem_address st tx_queue rx_queue tr tm->when retrnsmt uid timeout inode",
            "0: 0100007F:1F90 00000000:0000 0A 00000000:00000000 00:00000000 00000000 1000 0 11",
            // The attester's listener, and a connection.
            "1: 0300007F:0001 00000000:0000 0A 00000000:00000000 00:00000000 00000000 0 0 12",
            "2: 0100007F:9C40 0100007F:1F90 01 00000000:00000000 00:00000000 00000000 1000 0 13",
            "3: 00000000000000000000000001000000:FFFF 00000000000000000000000000000000:0000 0A 0:0 0:0 0 1000 0 14",
        ];
        assert_eq!(Vec::from_iter(listening(&table.join("\n"))), [8080, 65535]);
    }
}
