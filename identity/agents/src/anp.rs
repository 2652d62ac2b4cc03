//! The agent description and discovery documents of ANP (Agent Network Protocol). They are
//! unsigned, since the sandbox's DID key signs nothing of a workload's choosing; the attested
//! connection authenticates them.

use sealroom_credentials::{Cause, Refusal, json};
use serde_json::{Value, json};

use crate::a2a::{CARD_PATH, Card};

/// Where the list of a host's agents is.
pub const DISCOVERY_PATH: &str = "/.well-known/agent-descriptions";
/// How the path of an agent description ends.
pub const DESCRIPTION_PATH: &str = "/ad.json";

/// An agent's own description, under the DID that its requests are really signed with.
pub fn described_as(written: &[u8], did_wba: &str) -> Result<Value, Refusal> {
    let mut description = json::parse(written)?;
    let members = description
        .as_object_mut()
        .ok_or_else(|| Cause::Malformed.refusal("an agent description", "other JSON"))?;
    if members.insert("did".to_owned(), did_wba.into()).is_none_or(|old| old != did_wba) {
        members.shift_remove("proof");
    }
    Ok(description)
}

/// The description of an agent at `origin` that has only an A2A card.
pub fn description_of(card: &Card, origin: &str, did_wba: &str) -> Value {
    json!({
        "protocolType": "ANP",
        "protocolVersion": "1.0.0",
        "type": "AgentDescription",
        "url": format!("{origin}{DESCRIPTION_PATH}"),
        "name": card.as_json()["name"],
        "description": card.as_json()["description"].as_str().unwrap_or_default(),
        "did": did_wba,
        "securityDefinitions": { "didwba_sc": { "scheme": "didwba", "in": "header", "name": "Signature" } },
        "security": "didwba_sc",
        "interfaces": [{ "type": "StructuredInterface", "protocol": "A2A", "url": format!("{origin}{CARD_PATH}") }],
    })
}

/// The discovery page of a host whose one agent has `description`.
pub fn discovery_page(description: &Value, origin: &str) -> Value {
    json!({
        "@context": { "@vocab": "https://schema.org/", "ad": "https://agent-network-protocol.com/ad#" },
        "@type": "CollectionPage",
        "url": format!("{origin}{DISCOVERY_PATH}"),
        "items": [{ "@type": "ad:AgentDescription", "name": description["name"], "@id": format!("{origin}{DESCRIPTION_PATH}") }],
    })
}
