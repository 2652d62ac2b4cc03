//! Clients that were generated from version 1's public gRPC contracts keep working.
//!
//! The other services connect only our own programs, so they may change.
#![allow(clippy::unwrap_used, reason = "a failure here is a failed test")]

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use prost::Message;
use prost_types::{DescriptorProto, EnumDescriptorProto, FileDescriptorSet};
use sealroom_tests::repository;

/// The services that the gateway offers, which `docs/sandboxes.md` documents.
const PUBLIC_SERVICES: [&str; 2] = [".sealroom.v1.Gateway", ".sealroom.v1.Sandbox"];
/// The gateway offers no jobs, so only our own SDK can use these.
const INTERNAL_METHODS: [&str; 2] = ["StartJob", "GetJob"];

/// A service, a message or an enum.
#[derive(Default)]
struct Definition {
    /// One line for each method, field or value, with all that a generated client depends on.
    members: Vec<String>,
    /// The full names of the types that its members use.
    uses: Vec<String>,
}

/// By full name, with the leading dot that descriptors use in references.
type Definitions = BTreeMap<String, Definition>;

fn add_types(
    all: &mut Definitions,
    scope: &str,
    messages: &[DescriptorProto],
    enums: &[EnumDescriptorProto],
) {
    for message in messages {
        let name = format!("{scope}.{}", message.name());
        add_types(all, &name, &message.nested_type, &message.enum_type);
        let definition = all.entry(name).or_default();
        for field in &message.field {
            let oneof = field.oneof_index.and_then(|it| usize::try_from(it).ok());
            let oneof = oneof.map(|index| message.oneof_decl[index].name());
            let shape = (field.label(), field.r#type(), field.type_name(), oneof);
            definition.members.push(format!("{} = {}: {shape:?}", field.name(), field.number()));
            definition.uses.extend(field.type_name.clone());
        }
    }
    for enumeration in enums {
        let values = enumeration.value.iter().map(|it| format!("{} = {}", it.name(), it.number()));
        all.entry(format!("{scope}.{}", enumeration.name())).or_default().members.extend(values);
    }
}

fn definitions(descriptors: &[u8]) -> Definitions {
    let mut all = Definitions::new();
    for file in FileDescriptorSet::decode(descriptors).unwrap().file {
        let scope = format!(".{}", file.package());
        add_types(&mut all, &scope, &file.message_type, &file.enum_type);
        for service in &file.service {
            let definition = all.entry(format!("{scope}.{}", service.name())).or_default();
            for method in service.method.iter().filter(|it| !INTERNAL_METHODS.contains(&it.name()))
            {
                let request = (method.client_streaming(), method.input_type());
                let response = (method.server_streaming(), method.output_type());
                definition.members.push(format!("{}: {request:?} -> {response:?}", method.name()));
                definition.uses.extend([method.input_type().into(), method.output_type().into()]);
            }
        }
    }
    all
}

/// The members of the public services, and of every type that they reach.
fn public_contract(descriptors: &[u8]) -> BTreeSet<String> {
    let mut unvisited = definitions(descriptors);
    let mut pending = Vec::from(PUBLIC_SERVICES.map(String::from));
    let mut lines = BTreeSet::new();
    while let Some(name) = pending.pop() {
        if let Some(definition) = unvisited.remove(&name) {
            lines.extend(definition.members.iter().map(|member| format!("{name}.{member}")));
            pending.extend(definition.uses);
        }
    }
    lines
}

#[test]
fn no_method_field_or_value_has_gone_or_changed() {
    let released =
        public_contract(&fs::read(repository("tests/fixtures/v1/descriptors.bin")).unwrap());
    let is_pinned = |text: &str| released.iter().any(|line| line.contains(text));
    for public in [".Gateway.CreateSandbox: ", ".Sandbox.Exec: ", ".SANDBOX_STATE_KILLED = "] {
        assert!(is_pinned(public), "{public}");
    }
    assert!(!is_pinned("ClaimSandbox") && !is_pinned("StartJob"));

    let current = public_contract(sealroom_proto::DESCRIPTORS);
    assert_eq!(Vec::from_iter(released.difference(&current)), [""; 0]);
}
