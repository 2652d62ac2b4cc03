//! Every field of a report, decoded.

use sealroom_appraisal::{Feature, Product, TcbVersion};
use sealroom_evidence::Evidence;
use sealroom_offline::azure_claims;
use sealroom_util::{Printable, Sha256Digest};
use serde_json::{Map, Value, json};

const TURIN_CHIP_ID_LEN: usize = 8;

/// In the order of the report's layout. A field that its version lacks is null.
pub(super) fn decode(evidence: &Evidence) -> Value {
    let report = &evidence.report;
    let chip_id = report.chip_id();
    let (short_id, rest) = chip_id.as_bytes().split_at(TURIN_CHIP_ID_LEN);
    let is_set = |bytes: &[u8]| bytes.iter().any(|byte| *byte != 0);
    // Version 2 names no product. Milan and Genoa share a layout, and only Turin has a short id.
    let likely = if is_set(short_id) && !is_set(rest) { Product::Turin } else { Product::Milan };
    let tcb = |tcb: TcbVersion| {
        let mut levels = json!(tcb.decode(report.product().unwrap_or(likely)));
        levels["bytes"] = hex::encode(tcb.as_bytes()).into();
        levels
    };
    let mut policy = flags(report.guest_policy(), Feature::GUEST);
    policy["min_abi"] = json!(report.min_abi());
    json!({
        "version": report.version(),
        "guest_svn": report.guest_svn(),
        "policy": policy,
        "family_id": report.family_id(),
        "image_id": report.image_id(),
        "vmpl": report.vmpl(),
        "current_tcb": tcb(report.current_tcb()),
        "platform_info": flags(report.platform_info(), Feature::PLATFORM),
        "signer": report.signer().map(|signer| signer.to_string()),
        "report_data": report.report_data(),
        "measurement": report.measurement(),
        "host_data": report.host_data(),
        "id_key_digest": report.id_key_digest(),
        "author_key_digest": report.author_key_digest(),
        "report_id": report.report_id(),
        "migration_agent_id": report.migration_agent_id(),
        "reported_tcb": tcb(report.reported_tcb()),
        "cpuid": report.cpuid().map(|cpuid| cpuid.to_string()),
        "product": report.product(),
        "chip_id": chip_id,
        "committed_tcb": tcb(report.committed_tcb()),
        "current_firmware": report.current_firmware(),
        "committed_firmware": report.committed_firmware(),
        "launch_tcb": tcb(report.launch_tcb()),
        "launch_mitigations": report.launch_mitigations().map(in_hex),
        "current_mitigations": report.current_mitigations().map(in_hex),
        "signature": hex::encode(report.signature()),
        "format_faults": report.format_faults(),
        "sha256": Sha256Digest::of(report.as_bytes()),
        "azure_claims": azure_claims(evidence),
    })
}

fn flags(bits: u64, features: &[Feature]) -> Value {
    let mut flags = json!({ "bits": in_hex(bits) });
    for feature in features {
        flags[feature.name()] = feature.is_on(bits).into();
    }
    flags
}

fn in_hex(bits: u64) -> String {
    format!("{bits:#x}")
}

/// One entry for each innermost value, under a name such as `policy.debug`.
pub(super) fn flatten(fields: Value) -> Map<String, Value> {
    let mut flat = Map::new();
    let Value::Object(members) = fields else { return flat };
    for (name, value) in members {
        // The keys inside Azure's claims are untrusted text, so they are not flattened into field
        // names.
        if value.is_object() && name != "azure_claims" {
            flat.extend(
                flatten(value).into_iter().map(|(part, value)| (format!("{name}.{part}"), value)),
            );
        } else {
            flat.insert(name, value);
        }
    }
    flat
}

pub(super) fn show(value: &Value) -> String {
    match value {
        Value::Null => "none".to_owned(),
        Value::Array(items) if items.is_empty() => "none".to_owned(),
        Value::Bool(is_on) => if *is_on { "on" } else { "off" }.to_owned(),
        Value::String(text) => Printable(text).to_string(),
        other => Printable(&other.to_string()).to_string(),
    }
}
