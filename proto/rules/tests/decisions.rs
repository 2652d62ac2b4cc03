//! What the rules decide.
#![allow(clippy::unwrap_used, reason = "a failure here is a failed test")]

use proptest::prelude::*;
use sealroom_rules::{
    Action, Brokering, Destination, EgressRule, Labels, PathPattern, Protocol, RequestPath, Rules,
    SecretTerms,
};

const RULES: &str = r#"version = 1
webhook = "https://hook.example/decide"
egress = [
  { host = "API.example.com.", methods = ["get"], paths = ["/v1/*", "/health"], cleared_for = ["PHI"] },
  { host = "api.example.com", paths = ["/v1/admin/*"], action = "deny" },
  { host = "api.example.com", paths = ["/v1/pay"], action = "ask" },
  { host = "*.files.example" },
  { host = "*.files.example", port = 8443 },
  { host = "secret.files.example", action = "deny" },
  { host = "db.example", port = 5432, protocol = "tcp" },
  { host = "both.example", port = 443, protocol = "tcp" },
  { host = "both.example" },
]
manifest.narrow = { read = ["in"] }
peer = [{ workload = "lab", cleared_for = ["phi"] }]
[commands]
default = "ask"
rule = [
  { starts_with = ["git"] },
  { starts_with = ["git", "push"], action = "deny" },
  { starts_with = ["tool"], manifest = "narrow", redact = true },
]"#;

fn rules() -> Rules {
    Rules::from_toml(RULES.as_bytes()).unwrap()
}

fn decide(method: &str, url: &str, labels: &[&str]) -> Result<Action, String> {
    let (authority, path) = url.split_at(url.find('/').unwrap());
    let labels: Labels = labels.iter().map(|label| label.parse().unwrap()).collect();
    let decide = || {
        Ok::<_, sealroom_rules::Error>(
            rules()
                .egress
                .decide(
                    Protocol::Https,
                    &authority.parse()?,
                    Some((method, &path.parse()?)),
                    &labels,
                )?
                .action,
        )
    };
    decide().map_err(|error| error.to_string())
}

#[test]
fn names_match_by_whole_labels_and_paths_by_whole_segments() {
    for url in [
        "api.example.com/v1",
        "Api.Example.COM.:443/%761/a%2Fb?x=../..",
        "api.example.com/health",
        "a.b.files.example/",
    ] {
        assert_eq!(decide("GET", url, &[]), Ok(Action::Allow), "{url}");
    }
    assert_eq!(decide("GET", "api.example.com/v1/PAY/", &[]), Ok(Action::Ask));
    for (urls, cause) in [
        (
            "api.example.com.evil.test/v1 xapi.example.com/v1 x.api.example.com/v1 files.example/ evilfiles.example/ api.example.com:444/v1 db.example:5432/",
            "ask the workload's owner for --allow-egress",
        ),
        (
            "аpi.example.com/v1 api.example.com@evil.test/ 2130706433/ 0x7f.1/ 127.1/ a..files.example/ *.files.example/",
            "expected a host",
        ),
        (
            "api.example.com/v1x api.example.com/V1/a api.example.com/health/x api.example.com//v1 api.example.com/v1%2fa",
            "this method and path",
        ),
        (
            "secret.files.example/ secret.files.example:8443/ api.example.com/v1/admin api.example.com/v1//Admin/x api.example.com/v1/admin%2fx api.example.com/v1/%2561dmin api.example.com/v1/admin;a/x",
            "denies",
        ),
        (
            "api.example.com/v1/../x api.example.com/v1/%2e%2E/x api.example.com/v1/%252e%252e/x api.example.com/v1/..%2fx api.example.com/v1/..;/x api.example.com/v1/a%5c..%5c../x api.example.com/v1/./admin",
            "segment",
        ),
        ("api.example.com/v1/a#b", "has no '#'"),
        ("api.example.com/v1/%00 api.example.com/v1/%c0%ae%c0%ae/x", "control character"),
        ("api.example.com/v1/%u002e api.example.com/v1/%", "two hex digits"),
        ("api.example.com/v1/%252525252e", "too many times"),
    ] {
        for url in urls.split(' ') {
            assert!(
                decide("GET", url, &[]).is_err_and(|error| error.contains(cause)),
                "{url}: {:?}",
                decide("GET", url, &[])
            );
        }
    }
    assert!(
        ["POST", "get", "WEBSOCKET"]
            .iter()
            .all(|method| decide(method, "api.example.com/v1", &[]).is_err())
    );
    assert_eq!(
        rules().egress.with_wildcard_masked(&"alice.b.files.example".parse().unwrap()).to_string(),
        "_.files.example:443"
    );
    let tunnel = |to: &str| {
        rules().egress.decide(Protocol::Tcp, &to.parse().unwrap(), None, &Labels::new()).is_ok()
    };
    assert_eq!(
        ["db.example:5432", "both.example:443", "a.files.example:443"].map(tunnel),
        [true, false, false]
    );
}

#[test]
fn labels_leave_only_what_is_cleared_for_all_of_them() {
    assert!(decide("GET", "api.example.com/v1", &["phi"]).is_ok());
    for (url, labels) in
        [("api.example.com/v1", &["phi", "card"][..]), ("a.files.example/", &["phi"])]
    {
        assert!(decide("GET", url, labels).unwrap_err().contains("cleared_for"));
    }
    let cleared = |(domain, workload, label): (&str, &str, &str)| {
        let peer = sealroom_identity::SpiffeId {
            domain: domain.parse().unwrap(),
            workload: workload.parse().unwrap(),
            sandbox: "0".repeat(32).parse().unwrap(),
        };
        rules()
            .check_peer_clearance(
                &peer,
                &"own.test".parse().unwrap(),
                &[label.parse().unwrap()].into(),
            )
            .is_ok()
    };
    assert_eq!(
        [
            ("own.test", "lab", "phi"),
            ("own.test", "lab", "card"),
            ("own.test", "web", "phi"),
            ("other.test", "lab", "phi")
        ]
        .map(cleared),
        [true, false, false, false]
    );
    let signs_in = |user: &str| {
        let mut terms = SecretTerms::default();
        let brokering = Brokering::new(["both.example".parse().unwrap()], None);
        terms.brokering.insert(brokering).user = Some(user.to_owned());
        terms.check(&rules().egress).is_ok()
    };
    let users = [&"u".repeat(256), &"u".repeat(257), "a:b", "a\n"];
    assert_eq!(users.map(signs_in), [true, false, false, false]);
}

#[test]
fn a_command_is_granted_exactly_and_restricted_in_any_folder() {
    let decide = |line: &str, variables, manifest| {
        rules()
            .commands
            .decide(&line.split(' ').map(str::to_owned).collect::<Vec<_>>(), variables, manifest)
            .ok()
    };
    let actions = ["git status", "/bin/git status", "git push x", "/usr/bin/git push", "ls"]
        .map(|line| decide(line, false, None).map(|it| it.action));
    assert_eq!(actions, [Some(Action::Allow), Some(Action::Ask), None, None, Some(Action::Ask)]);
    assert_eq!(decide("./git status", false, None), None, "it may be a script");
    assert_eq!(decide("git status", true, None), None, "a variable may make it one");
    assert!(
        decide("/bin/tool", false, None)
            .is_some_and(|it| it.redact && it.manifest.unwrap() == "narrow")
    );
    assert_eq!(decide("tool", false, Some("wider")), None);
}

#[test]
fn a_callers_variables_and_manifest_count_in_the_decision() {
    let decide = |variables: &[&str], manifest| {
        let environment = variables.iter().map(|name| ((*name).into(), String::new())).collect();
        rules().decide_command(&["git".into()], &environment, manifest).ok().map(|it| it.action)
    };
    assert_eq!(decide(&[], Some("narrow")), Some(Action::Allow));
    assert_eq!(decide(&["LD_PRELOAD"], None), None);
    assert_eq!(decide(&[], Some("other")), None);
    let hosts = b"version = 1\nmanifest.m.hosts = ['*.files.example']";
    let manifest = Rules::from_toml(hosts).unwrap().named_manifest("m").unwrap().clone();
    let reaches = |host: &str| manifest.reaches(&host.parse().unwrap());
    assert_eq!(["a.files.example", "files.example"].map(reaches), [true, false]);
}

#[test]
fn a_rule_grants_its_own_protocol_and_method_and_restricts_a_websocket_as_a_get() {
    let text = b"version = 1\negress = [
      { host = 'a.test' },
      { host = 'a.test', paths = ['/twice'] },
      { host = 'a.test', methods = ['GET'], paths = ['/get'], action = 'deny' },
      { host = 'b.test', methods = ['GET'] },
      { host = 'b.test', port = 443, protocol = 'http' },
      { host = 'c.test', port = 1, protocol = 'tcp' },
      { host = 'c.test', port = 1, protocol = 'http' },
      { host = 'd.test', protocol = 'http', action = 'deny' },
      { host = 'e.test', token_exchange = { endpoint = 'sts.test', svid_audience = 'sts' } },
    ]";
    let rules = Rules::from_toml(text).unwrap();
    let https = Protocol::Https;
    let http = Protocol::Http;
    let tcp = Protocol::Tcp;
    for (protocol, to, request, is_allowed) in [
        (https, "a.test", Some(("M-SEARCH", "/twice")), true),
        (https, "a.test", Some(("get", "/")), false),
        (https, "a.test", Some(("", "/")), false),
        (https, "a.test", None, false),
        (https, "a.test", Some(("POST", "/get")), true),
        (https, "a.test", Some(("WEBSOCKET", "/get")), false),
        (https, "b.test", Some(("POST", "/")), false),
        (http, "b.test:443", Some(("GET", "/")), false),
        (http, "c.test:1", Some(("GET", "/")), true),
        (tcp, "c.test:1", None, false),
    ] {
        let parsed = request.map(|(method, path)| (method, path.parse::<RequestPath>().unwrap()));
        let parsed = parsed.as_ref().map(|(method, path)| (*method, path));
        let ruling = rules.egress.decide(protocol, &to.parse().unwrap(), parsed, &Labels::new());
        assert_eq!(ruling.is_ok(), is_allowed, "{protocol}://{to} {request:?}");
    }
    let knows = |host: &str| rules.egress.knows(&host.parse().unwrap());
    assert_eq!(["a.test", "d.test", "z.test"].map(knows), [true, false, false]);
    let readable = rules.egress.rules().iter().filter(|rule| rule.host_may_read());
    assert_eq!(Vec::from_iter(readable.map(EgressRule::port)), [443, 1, 1]);
    assert_eq!(Vec::from_iter(rules.reserved_audiences()), ["sts"]);
}

#[test]
fn an_mcp_server_has_a_modules_name_and_grants_nothing() {
    let listing = |name: &str, more: &str| {
        Rules::from_toml(
            format!("version = 1\n[mcp.{name:?}]\nurl = 'https://crm.example/mcp'\n{more}")
                .as_bytes(),
        )
    };
    let rules = listing("crm_2", "").unwrap();
    assert!(rules.egress.rules().is_empty());
    assert_eq!(Rules::from_json(&rules.to_json()), Ok(rules));
    for name in
        ["", "a/../../secrets/key", "a.b", "_http", "Crm", "2crm", "import", &"a".repeat(64)]
    {
        assert!(
            listing(name, "").unwrap_err().to_string().contains("a Python module's name"),
            "{name}"
        );
    }
    assert!(listing("crm", "header = 'x-key'").unwrap_err().to_string().contains("no secret"));
    let many: String =
        (0..64).map(|index| format!("[mcp.a{index}]\nurl = 'https://a.example'\n")).collect();
    assert!(listing("crm", &many).unwrap_err().to_string().contains("at most 64"));
}

#[test]
fn mistakes_are_named_and_a_saved_file_reads_the_same() {
    assert_eq!(
        Rules::from_toml(format!("\u{feff}{}", RULES.replace('\n', "\r\n\r\n")).as_bytes())
            .unwrap(),
        rules()
    );
    assert_eq!(Rules::from_json(&rules().to_json()).unwrap(), rules());
    for (valid, faulty, cause) in [
        ("version = 1", "version = 2", "expected version 1"),
        ("webhook = \"https", "webhook = \"http", "an https URL"),
        ("webhook =", "#", "`webhook` is not set"),
        ("webhook =", "ask_timeout_seconds = 0\nwebhook =", "from 1 to 3600"),
        ("port = 5432,", "", "needs a port"),
        ("port = 5432,", "port = 1, paths = ['/'],", "no methods or paths"),
        (
            "port = 5432,",
            "port = 1, token_exchange = { endpoint = 'a.test', svid_audience = 'a' },",
            "only over https",
        ),
        ("/v1/*", "/v1*", "such as /v1/models"),
        ("\"get\"", "'g et'", "a method"),
        ("*.files.example", "*", "a host's name"),
        ("[\"in\"]", "['//run/secrets']", "neither / nor in /run"),
        ("[\"in\"]", "['/']", "neither / nor in /run"),
        ("[\"in\"]", "['../run']", "without '..'"),
        ("manifest.narrow", "manifest.other", "one of the workload's manifests"),
        ("[\"git\"]", "[]", "needs a program"),
        ("methods", "method", "unknown field"),
        (
            "\"tool\"",
            &format!("'{}'", "x".repeat(sealroom_rules::MAX_BYTES)),
            "at most 524288 bytes",
        ),
    ] {
        let error =
            Rules::from_toml(RULES.replacen(valid, faulty, 1).as_bytes()).unwrap_err().to_string();
        assert!(error.contains(cause), "{cause}: {error}");
    }
    let brokers = |(to, header): (&str, &str)| {
        let mut terms = SecretTerms::default();
        terms.brokering = Some(Brokering::new([to.parse().unwrap()], Some(header)));
        terms.check(&rules().egress).is_ok()
    };
    assert_eq!(
        [
            ("both.example", "X-Key"),
            ("db.example:5432", "x-key"),
            ("both.example", "Host"),
            ("both.example", "a b")
        ]
        .map(brokers),
        [true, false, false, false]
    );
}

proptest! {
    #[test]
    fn what_parses_prints_as_itself(text in r"(tcp://|http://)?(\*\.|\[::)?[a1A.\]]{0,5}(:[0-9+]{0,3})?(/[a/%2e5*;é]{0,8})?") {
        if let Ok(rule) = text.parse::<EgressRule>() {
            prop_assert_eq!(rule.to_string().parse::<EgressRule>().unwrap(), rule);
        }
        if let Ok(destination) = text.parse::<Destination>() {
            prop_assert_eq!(destination.to_string().parse::<Destination>().unwrap(), destination);
        }
    }

    #[test]
    fn no_accepted_path_decodes_to_one_that_climbs(path in r"(/|\.|%2e|%2f|%25|2e|a|é|%){0,9}") {
        let decoded = path.replace("%25", "%").replace("%2e", ".").replace("%2f", "/");
        let path = format!("/{path}");
        prop_assert_eq!(path.parse::<RequestPath>().is_ok() && path.is_ascii(), path.parse::<PathPattern>().is_ok());
        prop_assert!(path.parse::<RequestPath>().is_err() || decoded.split('/').all(|segment| segment != ".."));
    }
}

#[test]
fn a_new_rule_that_cannot_match_is_refused_with_its_spelling_and_a_stored_one_opens() {
    for (rule, advice) in [
        ("commands.rule = [{ starts_with = ['rm -rf'] }]", r#"write ["rm", "-rf"]"#),
        ("commands.rule = [{ starts_with = ['rm', '*'] }]", "has no wildcards"),
        (
            "commands.rule = [{ starts_with = ['sealroom', 'cp'] }]",
            r#"["read", "write", "forward"]"#,
        ),
        ("egress = [{ host = 'a.test', paths = ['/a/{id}/b'] }]", r#"write "/a/*/b""#),
        ("egress = [{ host = 'a.test', paths = ['/a/:id/b'] }]", r#"write "/a/*/b""#),
        ("egress = [{ host = 'a.test', methods = ['PSOT'] }]", r#"did you mean "POST"?"#),
        (
            "commands.rule = [{ starts_with = ['sealroom', 'read', '/a'], action = 'deny' }]",
            r#"write ["sealroom", "read"]"#,
        ),
        (
            "commands.rule = [{ starts_with = ['git', 'push -f'], action = 'deny' }]",
            r#"write ["git", "push", "-f"]"#,
        ),
        ("egress = [{ host = 'a.test', methods = [] }]", "leave it out"),
        ("egress = [{ host = 'a.test', paths = [] }]", "leave it out"),
        ("peer_ports = [0]", "from 1 to 65535"),
    ] {
        let error = Rules::from_toml(format!("version = 1\n{rule}").as_bytes()).unwrap_err();
        assert!(error.to_string().contains(advice), "{error}");
    }
    Rules::from_json(r#"{"version": 1, "egress": [{"host": "a.test", "methods": ["PSOT"]}]}"#)
        .unwrap();
}

#[test]
fn a_star_in_a_path_is_one_segment() {
    let text = "version = 1
egress = [{ host = 'a.test', paths = ['/a/*/b', '/open/*'] }, { host = 'a.test', paths = ['/open/*/keys/*'], action = 'deny' }]";
    let rules = Rules::from_toml(text.as_bytes()).unwrap();
    let is_allowed = |path: &str| {
        let request = Some(("GET", &path.parse().unwrap()));
        rules
            .egress
            .decide(Protocol::Https, &"a.test".parse().unwrap(), request, &Labels::new())
            .is_ok()
    };
    assert_eq!(["/a/7/b", "/open/7/other", "/open/7/8/keys"].map(is_allowed), [true; 3]);
    let refused = [
        "/a//b",
        "/a/7/8/b",
        "/a/7%2F8/b",
        "/a/7/b/c",
        "/open/7/keys",
        "/open//7/KEYS/1",
        "/open/7%2f8/keys/1",
    ];
    assert_eq!(refused.map(is_allowed), [false; 7]);
}

#[test]
fn a_script_is_as_restricted_as_any_command_unless_a_rule_names_its_interpreter() {
    let decide = |rule: &str, program: &str| {
        let text = format!(
            "version = 1\nwebhook = 'https://a.test'\nmanifest.narrow = {{}}\ncommands.rule = [{{ starts_with = ['git'], {rule} }}, {{ starts_with = ['bash'] }}]"
        );
        let rules = Rules::from_toml(text.as_bytes()).unwrap();
        rules
            .decide_command(&[program.into(), "-c".into()], &Default::default(), None)
            .ok()
            .map(|it| (it.action, it.redact))
    };
    for program in ["/bin/sh", "python3.11", "env"] {
        assert_eq!(decide("action = 'ask'", program), Some((Action::Ask, false)));
        assert_eq!(decide("redact = true", program), Some((Action::Allow, true)));
        assert_eq!(
            [decide("action = 'deny'", program), decide("manifest = 'narrow'", program)],
            [None; 2]
        );
    }
    assert_eq!(
        ["bash", "ls"].map(|it| decide("action = 'deny'", it)),
        [Some((Action::Allow, false)); 2]
    );
    let text = b"version = 1\ncommands.rule = [{ starts_with = ['git'], action = 'deny' }]";
    let commands = Rules::from_toml(text).unwrap().commands;
    let with_variables = |sets| commands.decide(&["tool".into()], sets, None).is_ok();
    assert_eq!([false, true].map(with_variables), [true, false]);
}

#[test]
fn a_servers_own_certificate_is_trusted_for_its_names_alone() {
    let own = rcgen::generate_simple_self_signed(["own.test".to_owned()]).unwrap();
    let mut rules = Rules::default();
    rules.upstream_ca.push(sealroom_rules::Certificate(own.cert.der().to_vec()));
    assert_eq!(
        ["own.test", "hook.test"].map(|host| rules.trusted_for(&host.parse().unwrap()).count()),
        [1, 0]
    );
}

#[test]
fn each_restriction_that_other_rules_lack_is_named() {
    assert_eq!(rules().restrictions_missing_from(&rules()), [""; 0]);
    assert_eq!(Rules::default().restrictions_missing_from(&rules()), [""; 0]);
    assert_eq!(rules().restrictions_missing_from(&Rules::default()).len(), 8);
}

#[test]
fn a_wider_grant_drops_a_restriction_and_another_host_does_not() {
    let rules =
        |egress| Rules::from_toml(format!("version = 1\negress = [{egress}]").as_bytes()).unwrap();
    let narrow = rules("{ host = 'a.test', methods = ['GET'] }");
    let lost =
        ["{ host = 'a.test' }", "{ host = 'b.test' }", "{ host = 'a.test', methods = ['GET'] }"]
            .map(|next| narrow.restrictions_missing_from(&rules(next)).len());
    assert_eq!(lost, [1, 0, 0]);
    let narrow = rules("{ host = 'api.a.test', methods = ['GET'] }");
    assert_eq!(narrow.restrictions_missing_from(&rules("{ host = '*.a.test' }")).len(), 1);
}
