//! Administrators and the webhook decide on commands and requests.

use sealroom_tests::{Run, Stack, Upstream, eventually};

use crate::scenarios::each_of;

/// A sandbox, and the server that is both its API and its webhook.
struct Setup {
    stack: Stack,
    api: Upstream,
    id: String,
}

fn set_rules(stack: &Stack, api: &Upstream, verb: &str, settings: &str) {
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
    let path = stack.path("rules.toml");
    std::fs::write(&path, rules).unwrap();
    stack
        .run(&["workload", verb, "work", "--rules", &path, "--upstream-ca", &api.root_file()])
        .ok();
}

impl Setup {
    fn start(&self, command: &[&str]) -> Run {
        self.stack.start(&[&["sandbox", "exec", &self.id, "--"], command].concat())
    }

    fn curl(&self, path: &str, body: &str) -> Run {
        self.start(&[
            "curl",
            "-sS",
            "-d",
            body,
            &format!("https://localhost:{}{path}", self.api.port),
        ])
    }

    /// Waits for a pending approval that shows `text`, and runs `approvals ARGUMENTS` on it.
    fn answer(&self, text: &str, arguments: &[&str]) {
        let listed = eventually("an approval is pending", || {
            Some(self.stack.run(&["approvals", "list"]).ok()).filter(|it| it.contains(text))
        });
        assert!(
            self.api.take_seen().iter().all(|seen| !seen.body.contains(text)),
            "the request went out unapproved"
        );
        self.stack.run(&[&["approvals"], arguments, &[&listed[..16]]].concat()).ok();
    }
}

#[test]
fn nothing_runs_before_its_decision() {
    let stack = Stack::up();
    let api = Upstream::start(Some("localhost"));
    set_rules(&stack, &api, "create", &format!("webhook = 'https://localhost:{}/hook'", api.port));
    let setup = &Setup { id: stack.create("work").ok(), stack, api };
    each_of(scenarios![
        an_administrator_decides(setup),
        the_webhook_decides_and_redacts(setup),
        an_exchanged_token_stays_hidden(setup),
        no_answer_means_no(setup),
        the_log_has_each_answer_and_no_body(setup),
    ]);
}

fn an_administrator_decides(setup: &Setup) {
    let paying = setup.curl("/pay", "sum=1");
    setup.answer("sum=1", &["approve"]);
    assert_eq!((paying.finish().ok(), setup.api.take_seen().len()), ("served".to_owned(), 1));
    let again = setup.curl("/pay", "sum=1");
    setup.answer("sum=1", &["deny"]);
    assert!(again.finish().ok().contains("an administrator denied it"));
    let working = setup.start(&["printf", "\u{1b}[2J"]);
    setup.answer(r#"["printf","\u001b[2J"]"#, &["approve", "--for-sandbox"]);
    assert_eq!(working.finish().ok(), setup.start(&["printf", "\u{1b}[2J"]).finish().ok());
    setup.start(&["/bin/rm", "x"]).finish().fails("deny this command");
}

fn the_webhook_decides_and_redacts(setup: &Setup) {
    assert_eq!(setup.curl("/search", "please").finish().ok(), "served");
    assert!(setup.curl("/search", "now").finish().ok().contains("webhook denies"));
    assert!(setup.curl("/search", "please mumble").finish().ok().contains("which means no"));
    assert_eq!(setup.start(&["echo", "please", "call", "555"]).finish().ok(), "please call ###");
    setup.start(&["echo", "555"]).finish().fails("webhook denies");
    setup.start(&["seq", "-s", "mumble", "3"]).finish().fails("its output is withheld");
    setup.start(&["seq", "99999"]).finish().fails("at most 131072 bytes");
    setup
        .stack
        .sandbox("exec", &setup.id, &["--background", "--", "seq", "3"])
        .fails("no background");
}

fn an_exchanged_token_stays_hidden(setup: &Setup) {
    assert!(!setup.curl("/echo", "").finish().ok().contains("exchanged-token"));
    let [.., exchange, signed_in] = &setup.api.take_seen()[..] else { unreachable!() };
    assert!(
        exchange.body.contains("subject_token=ey")
            && signed_in.headers["authorization"] == "Bearer exchanged-token"
    );
    setup
        .stack
        .run(&["workload", "update", "work", "--allow-audience", "sts"])
        .fails("must not be allowed it");
}

fn no_answer_means_no(setup: &Setup) {
    setup.api.take_seen();
    // The verifier does not trust this webhook's certificate.
    let untrusted = Upstream::start(Some("localhost"));
    set_rules(
        &setup.stack,
        &setup.api,
        "update",
        &format!("webhook = 'https://localhost:{}/hook'\nask_timeout_seconds = 1", untrusted.port),
    );
    assert!(setup.curl("/search", "please").finish().ok().contains("did not answer"));
    setup.start(&["true"]).finish().fails("nobody approved it within 1 s");
    setup.stack.sandbox("python", &setup.id, &["1"]).fails("a script could run one");
    assert!(setup.api.take_seen().is_empty());
}

fn the_log_has_each_answer_and_no_body(setup: &Setup) {
    assert_eq!(crate::audit(&setup.stack, "answered").len(), 3);
    assert!(!std::fs::read_to_string(setup.stack.path("audit.jsonl")).unwrap().contains("sum=1"));
}
