//! Rules, secret terms and subjects as gRPC messages.
//!
//! A *tied* CA is trusted for one destination only.
#![allow(clippy::unwrap_used, reason = "a failure here is a failed test")]

use sealroom_proto::v1;
use sealroom_proto::v1::selection::Kind;
use sealroom_rules::{Brokering, Details, MAX_BYTES, Protocol, Rules, SecretTerms, Subject};
use sealroom_util::Sha256Digest;

/// Sets every field, and uses every action and protocol.
const RULES: &str = "
version = 1
webhook = 'https://hook.test:8443/decide?a=b'
ask_timeout_seconds = 30
upstream_ca = ['AQID']
tied_ca = [{ host = '*.a.test', certificate = 'BAUG' }]
peer_ports = [80, 65535]
mirrors = ['apt=[trusted=yes] http://[::1]/debian ./']
cookies = { sites = ['c.a.test:8443'], readable = ['theme'] }

[[egress]]
host = '*.a.test'
port = 8443
methods = ['GET', 'POST']
paths = ['/v1/*', '/users/*/keys']
action = 'ask'
cleared_for = ['phi']
token_exchange = { endpoint = 'sts.test/token', svid_audience = 'sts', audience = 'api', scope = 'read' }

[[egress]]
host = '::1'
protocol = 'http'
only = 'download'

[[egress]]
host = 'b.test'
protocol = 'tcp'
action = 'deny'

[commands]
default = 'deny'
redact = true
rule = [{ starts_with = ['git', 'push'], action = 'webhook', manifest = 'm', redact = true }]

[manifest.m]
read = ['in']
write = ['out']
hosts = ['*.a.test']
secrets = ['key']

[[peer]]
domain = 'other.test'
workload = 'study'
cleared_for = ['pii']

[mcp.crm]
url = 'c.a.test:8443/v1/mcp'
secret = 'key'
header = 'x-key'
";

fn rules() -> Rules {
    Rules::from_toml(RULES.as_bytes()).unwrap()
}

#[test]
fn rules_keep_every_field_and_their_stored_form() {
    for rules in [rules(), Rules::default()] {
        let received = Rules::try_from(v1::Rules::from(&rules)).unwrap();
        assert_eq!(received.to_json(), rules.to_json());
        assert_eq!(received, rules);
    }
}

#[test]
fn a_receiver_of_version_1_gets_no_restriction_that_it_would_ignore() {
    for (text, version) in [
        ("egress = [{ host = 'a.test' }]", 1),
        ("egress = [{ host = 'a.test', only = 'download' }]", 2),
        ("egress = [{ host = 'a.test' }]\ncookies.sites = ['a.test']", 2),
    ] {
        let rules = Rules::from_toml(format!("version = 1\n{text}").as_bytes()).unwrap();
        assert_eq!(v1::Rules::from(&rules).version, version, "{text}");
    }
}

#[test]
fn rules_with_a_missing_unknown_or_invalid_part_are_refused() {
    let changes: &[fn(&mut v1::Rules)] = &[
        |it| *it = v1::Rules::default(),
        |it| it.version = 3,
        |it| it.commands = None,
        |it| it.commands.as_mut().unwrap().default_action = 0,
        |it| it.commands.as_mut().unwrap().redact = None,
        |it| it.commands.as_mut().unwrap().rules[0].action = 99,
        |it| it.commands.as_mut().unwrap().rules[0].redact = None,
        |it| it.egress[0].action = 0,
        |it| it.egress[0].protocol = 0,
        |it| it.egress[0].protocol = 99,
        |it| it.egress[0].methods = None,
        |it| it.egress[0].paths = Some(v1::Selection::default()),
        |it| it.egress[0].paths.as_mut().unwrap().kind = Some(Kind::Only(v1::Values::default())),
        |it| it.egress[0].host.clear(),
        |it| it.egress[0].port = Some(65536 + 443),
        |it| it.peer_ports.push(65536),
        // The checks of the rules as a whole.
        |it| it.egress[0].protocol = v1::Protocol::Http.into(),
        |it| it.webhook = None,
        |it| it.manifests.clear(),
        |it| it.upstream_ca.push(vec![0; MAX_BYTES]),
    ];
    for (index, change) in changes.iter().enumerate() {
        let mut message = v1::Rules::from(&rules());
        change(&mut message);
        assert!(Rules::try_from(message).is_err(), "change {index}");
    }
}

#[test]
fn secret_terms_keep_every_field_and_are_never_readable_by_default() {
    let mut brokering = Brokering::new(["a.test:1".parse().unwrap()], Some("x-key"));
    brokering.user = Some(String::new());
    brokering.headers.insert("x-other".into());
    brokering.query_parameters.insert("key".into());
    brokering.cookies.insert("session".into());
    brokering.path_prefixes.insert("/bot".into());
    brokering.aws_sigv4 = true;
    let mut brokered = SecretTerms::default();
    brokered.variables.insert("API_KEY".into());
    brokered.brokering = Some(brokering);
    brokered.labels.insert("phi".parse().unwrap());
    for terms in [brokered, SecretTerms::default()] {
        assert_eq!(serde_json::from_value(serde_json::json!(terms)).ok(), Some(terms.clone()));
        assert_eq!(SecretTerms::try_from(v1::SecretTerms::from(&terms)), Ok(terms));
    }
    let released = r#"{"brokering":{"destinations":["a.test:443"],"header":"x-key"},"labels":[]}"#;
    let terms: SecretTerms = serde_json::from_str(released).unwrap();
    assert_eq!(serde_json::to_string(&terms).unwrap(), released);
    assert!(SecretTerms::try_from(v1::SecretTerms::default()).is_err());
    assert!(Brokering::try_from(v1::Brokering::default()).is_err());
}

#[test]
fn each_kind_of_subject_keeps_every_field() {
    let request = |details| Subject::Request {
        protocol: Protocol::Http,
        destination: "a.test:80".parse().unwrap(),
        method: "POST".into(),
        path: "/pay?to=a".into(),
        details,
    };
    let details = Details {
        headers: vec![("a".into(), "1".into()), ("a".into(), "2".into())],
        body_bytes: 4,
        body_sha256: Sha256Digest::of(b"text"),
        body: "text".into(),
        body_base64: Some("/w==".into()),
    };
    let command = Subject::Command {
        arguments: vec!["ls".into(), String::new()],
        environment: [("A".into(), "b".into())].into(),
        directory: "/tmp".into(),
        manifest: Some("m".into()),
    };
    let tunnel = Subject::Tunnel { destination: "[::1]:5432".parse().unwrap() };
    for subject in [request(Some(details)), request(None), command, tunnel] {
        assert_eq!(Subject::try_from(v1::Subject::from(&subject)), Ok(subject));
    }
}

#[test]
fn a_malformed_subject_is_refused_without_being_quoted() {
    let tunnel = v1::subject::Tunnel { destination: "patient data".into() };
    let no_protocol = v1::subject::Request { destination: "a.test:1".into(), ..Default::default() };
    for kind in [
        None,
        Some(v1::subject::Kind::Tunnel(tunnel)),
        Some(v1::subject::Kind::Request(no_protocol)),
    ] {
        let error = Subject::try_from(v1::Subject { kind }).unwrap_err();
        assert!(!error.to_string().contains("patient"));
    }
}
