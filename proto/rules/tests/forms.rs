//! How each part of the rules is written, and where its limits lie.
#![allow(clippy::unwrap_used, reason = "a failure here is a failed test")]

use std::fmt::Display;
use std::str::FromStr;

use sealroom_rules::{
    Brokering, Destination, EgressRule, Host, HostPattern, Label, MAX_BYTES, Rules, SecretTerms,
    Subject, Url,
};

/// Each sound text prints as its partner.
#[track_caller]
fn reads<T: FromStr + Display>(valid: &[(&str, &str)], faulty: &[&str]) {
    let read = |text: &str| text.parse::<T>().ok().map(|it| it.to_string());
    for (text, printed) in valid {
        assert_eq!(read(text).as_deref(), Some(*printed), "{text}");
    }
    for text in faulty {
        assert_eq!(read(text), None, "{text}");
    }
}

fn is_sound(rules: &str) -> bool {
    Rules::from_toml(format!("version = 1\n{rules}").as_bytes()).is_ok()
}

#[test]
fn each_name_has_one_spelling() {
    let longest = "a.".repeat(126) + "a";
    reads::<Host>(
        &[("[::FFFF:1.2.3.4]", "1.2.3.4"), ("::1", "[::1]"), (&longest, &longest)],
        &[&format!("{longest}a"), "a.0xf", "a.1", "[1.2.3.4]"],
    );
    reads::<HostPattern>(&[("*.A.test", "*.a.test"), ("1.2.3.4", "1.2.3.4")], &["*.1.2.3.4"]);
    reads::<Destination>(
        &[("[::1]:1", "[::1]:1"), ("::1", "[::1]:443")],
        &["a.test:0", "a.test:+1", "a.test:65536"],
    );
    reads::<EgressRule>(
        &[
            ("HTTP://a.test/", "http://a.test:80"),
            ("a.test/v", "https://a.test:443/v"),
            ("tcp://a.test:1", "tcp://a.test:1"),
        ],
        &["ftp://a.test", "tcp://a.test", "tcp://a.test:1/v"],
    );
    reads::<Url>(
        &[("a.test:443", "https://a.test/"), ("https://a.test:1/v?w", "https://a.test:1/v?w")],
        &["http://a.test", "a.test/v w", "a.test/v#w"],
    );
    reads::<Label>(&[("PHI-2", "phi-2")], &["", "a b", &"a".repeat(64)]);
    let is_local = |host: &str| host.parse::<Host>().unwrap().is_local();
    assert_eq!(["LOCALHOST.", "::ffff:127.0.0.1", "127.0.0.2"].map(is_local), [true, true, false]);
    let exact = |host: &str| host.parse::<HostPattern>().unwrap().exact().map(Host::to_string);
    assert_eq!(["a.test", "*.a.test"].map(exact), [Some("a.test".to_owned()), None]);
}

#[test]
fn rules_end_at_their_limits() {
    let manifests = |count| String::from_iter((0..count).map(|it| format!("[manifest.m{it}]\n")));
    assert!(is_sound(&manifests(32)) && !is_sound(&manifests(33)));
    for path in ["''", r#""a\u0000""#] {
        assert!(!is_sound(&format!("manifest.m.write = [{path}]")), "{path}");
    }
    assert!(is_sound("manifest.m.write = ['run', '/tmp/run']"));
    let tcp = "egress = [{ host = 'a.test', protocol = 'tcp',";
    assert!(is_sound(&format!("{tcp} action = 'deny' }}]")));
    assert!(!is_sound(&format!("{tcp} port = 1, methods = ['GET'] }}]")));
    assert!(is_sound("[mcp.a]\nurl = 'a.test'\nsecret = 'key'\nheader = 'x-key'"));
    assert_eq!(Rules::default().ask_timeout_seconds, 120);
}

#[test]
fn certificates_keep_their_bytes_and_count_towards_the_size() {
    let rules = Rules::from_toml(b"version = 1\nupstream_ca = ['AQID']").unwrap();
    assert_eq!(Rules::from_json(&rules.to_json()).unwrap().upstream_ca[0].0, [1, 2, 3]);
    let large = format!("version = 1\nupstream_ca = ['{}']", "A".repeat(MAX_BYTES));
    let error = Rules::from_toml(large.as_bytes()).unwrap_err().to_string();
    assert!(error.contains("bytes as JSON"), "{error}");
}

#[test]
fn each_use_of_the_webhook_needs_its_address() {
    for rule in [
        "egress = [{ host = 'a.test', action = 'webhook' }]",
        "commands.default = 'webhook'",
        "commands.redact = true",
        "commands.rule = [{ starts_with = ['a'], action = 'webhook' }]",
        "commands.rule = [{ starts_with = ['a'], redact = true }]",
    ] {
        assert!(!is_sound(rule) && is_sound(&format!("webhook = 'a.test'\n{rule}")), "{rule}");
    }
}

#[test]
fn a_secret_is_brokered_for_its_few_destinations_alone() {
    let destination = |port| format!("a.test:{port}").parse::<Destination>().unwrap();
    let terms = |destinations: u16, header, labels| {
        let mut terms = SecretTerms::default();
        terms.brokering = Some(Brokering::new((1..=destinations).map(destination), header));
        terms.labels.extend((0..labels).map(|it: u8| it.to_string().parse().unwrap()));
        terms
    };
    let is_sound = |terms: SecretTerms| terms.check(&Rules::default().egress).is_ok();
    assert!(is_sound(terms(32, Some("x-key2"), 32)));
    for faulty in [terms(0, None, 0), terms(33, None, 0), terms(1, Some(""), 0), terms(1, None, 33)]
    {
        assert!(!is_sound(faulty));
    }
    let faults: [fn(&mut Brokering); 6] = [
        |it| it.headers.clear(),
        |it| it.cookies.extend((0..16).map(|number| number.to_string())),
        |it| it.cookies.extend(["a;b".into()]),
        |it| it.query_parameters.extend(["key=".into()]),
        |it| it.path_prefixes.extend(["bot".into()]),
        |it| it.path_prefixes.extend(["/*/".into()]),
    ];
    for (index, fault) in faults.into_iter().enumerate() {
        let mut faulty = terms(1, None, 0);
        faulty.brokering.iter_mut().for_each(fault);
        assert!(!is_sound(faulty), "fault {index}");
    }
    assert_eq!([1, 2].map(|port| terms(1, None, 0).brokers_for(&destination(port))), [true, false]);
    assert!(!SecretTerms::default().brokers_for(&destination(1)));
}

#[test]
fn a_subject_names_its_destination_in_its_line() {
    let destination: Destination = "a.test:1".parse().unwrap();
    let tunnel = Subject::Tunnel { destination: destination.clone() };
    assert_eq!((tunnel.destination(), &*tunnel.line()), (Some(&destination), "tcp://a.test:1"));
}
