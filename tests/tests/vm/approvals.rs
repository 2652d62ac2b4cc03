//! Administrators and the webhook decide on commands and requests.

use sealroom_tests::{Stack, Upstream, eventually};

#[test]
fn nothing_runs_before_its_decision() {
    let stack = Stack::up();
    let api = Upstream::start(Some("localhost"));
    let set_rules = |verb, settings: &str| {
        let rules = format!(
            "version = 1\n{settings}
            egress = [
              {{ host = 'localhost', port = {0}, paths = ['/pay'], action = 'ask' }},
              {{ host = 'localhost', port = {0}, paths = ['/search'], action = 'webhook' }},
              {{ host = 'localhost', port = {0}, paths = ['/echo'], token_exchange = {{ endpoint = 'https://localhost:{0}/token', svid_audience = 'sts' }} }},
            ]
            commands.default = 'ask'
            commands.rule = [{{ starts_with = ['curl'] }}, {{ starts_with = ['rm'], action = 'deny' }}, {{ starts_with = ['echo'], action = 'webhook', redact = true }}, {{ starts_with = ['seq'], redact = true }}]",
            api.port
        );
        std::fs::write(stack.path("rules.toml"), rules).unwrap();
        stack
            .run(&[
                "workload",
                verb,
                "work",
                "--rules",
                &stack.path("rules.toml"),
                "--upstream-ca",
                &api.root_file(),
            ])
            .ok();
    };
    set_rules("create", &format!("webhook = 'https://localhost:{}/hook'", api.port));
    let id = &stack.create("work").ok();
    let start = |command: &[&str]| stack.start(&[&["sandbox", "exec", id, "--"], command].concat());
    let curl = |path: &str, body| {
        start(&["curl", "-sS", "-d", body, &format!("https://localhost:{}{path}", api.port)])
    };
    let answer = |text: &str, arguments: &[&str]| {
        let listed = eventually("an approval waits", || {
            Some(stack.run(&["approvals", "list"]).ok()).filter(|it| it.contains(text))
        });
        assert!(
            api.take_seen().iter().all(|seen| !seen.body.contains(text)),
            "it went out unapproved"
        );
        stack.run(&[&["approvals"], arguments, &[&listed[..16]]].concat()).ok();
    };

    let paying = curl("/pay", "sum=1");
    answer("sum=1", &["approve"]);
    assert_eq!((paying.finish().ok(), api.take_seen().len()), ("served".to_owned(), 1));
    let again = curl("/pay", "sum=1");
    answer("sum=1", &["deny"]);
    assert!(again.finish().ok().contains("an administrator denied it"));
    let working = start(&["printf", "\u{1b}[2J"]);
    answer(r#"["printf","\u001b[2J"]"#, &["approve", "--for-sandbox"]);
    assert_eq!(working.finish().ok(), start(&["printf", "\u{1b}[2J"]).finish().ok());
    start(&["/bin/rm", "x"]).finish().fails("deny this command");

    assert_eq!(curl("/search", "please").finish().ok(), "served");
    assert!(curl("/search", "now").finish().ok().contains("webhook denies"));
    assert!(curl("/search", "please mumble").finish().ok().contains("which means no"));
    assert_eq!(start(&["echo", "please", "call", "555"]).finish().ok(), "please call ###");
    start(&["echo", "555"]).finish().fails("webhook denies");
    start(&["seq", "-s", "mumble", "3"]).finish().fails("its output is withheld");
    start(&["seq", "99999"]).finish().fails("at most 131072 bytes");
    stack.sandbox("exec", id, &["--background", "--", "seq", "3"]).fails("no background");

    assert!(!curl("/echo", "").finish().ok().contains("exchanged-token"));
    let [.., exchange, signed_in] = &api.take_seen()[..] else { unreachable!() };
    assert!(
        exchange.body.contains("subject_token=ey")
            && signed_in.headers["authorization"] == "Bearer exchanged-token"
    );
    stack
        .run(&["workload", "update", "work", "--allow-audience", "sts"])
        .fails("must not be allowed it");

    // The verifier does not trust this one's certificate.
    let stranger = Upstream::start(Some("localhost"));
    set_rules(
        "update",
        &format!("webhook = 'https://localhost:{}/hook'\nask_timeout_seconds = 1", stranger.port),
    );
    assert!(curl("/search", "please").finish().ok().contains("did not answer"));
    start(&["true"]).finish().fails("nobody approved it within 1 s");
    stack.sandbox("python", id, &["1"]).fails("a script could run one");
    assert!(api.take_seen().is_empty());
    assert_eq!(crate::audit(&stack, "answered").len(), 3);
    assert!(!std::fs::read_to_string(stack.path("audit.jsonl")).unwrap().contains("sum=1"));
}
