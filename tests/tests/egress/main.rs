//! The egress proxy, run outside a VM against loopback servers.
//!
//! `proxy.dials` is the port that the fake host connects to, and `proxy.questions` holds what the fake verifier was
//! asked to permit.
#![allow(clippy::unwrap_used, reason = "a failure here is a failed test")]

mod connections;
mod packages;
mod places;

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use base64::prelude::{BASE64_STANDARD, Engine};
use sealroom_rules::{Brokering, Subject};
use sealroom_tests::{NativeProxy, Run, Upstream};

const RULES: &str = r#"egress = [
  { host = "api.test", paths = ["/v1/*", "/echo", "/drip", "/redirect", "/refused"] },
  { host = "api.test", paths = ["/v1/waits", "/v1/away"], action = "ask" },
  { host = "reads.test", protocol = "http", methods = ["GET"] },
  { host = "api.test", paths = ["/v1/pay"], action = "ask" },
  { host = "api.test", port = 8443 },
  { host = "api.test", port = 9443, token_exchange = { endpoint = "https://api.test/token", svid_audience = "sts", scope = "a b" } },
  { host = "other.test" },
  { host = "plain.test", protocol = "http", paths = ["/v1/*", "/socket"] },
]"#;

fn curl(proxy: &NativeProxy, arguments: &[&str]) -> String {
    Run::start(proxy.curl().args(arguments), b"").finish().ok()
}

/// A proxy, its upstream, and the surrogate of the secret `key`, which is brokered for `api.test`.
fn setup() -> (NativeProxy, Upstream, String) {
    let upstream = Upstream::start(Some("api.test"));
    let mut surrogate = String::new();
    let proxy = NativeProxy::start(RULES, &[&upstream]);
    let brokering = Brokering::new(["api.test".parse().unwrap()], None);
    proxy.policy.send_modify(|policy| {
        surrogate =
            Arc::make_mut(policy).broker("key".parse().unwrap(), brokering).unwrap().to_owned()
    });
    (proxy, upstream, surrogate)
}

#[test]
fn the_real_value_goes_only_into_its_header_at_its_destination() {
    let (proxy, upstream, surrogate) = setup();
    let bearer = format!("Authorization: Bearer {surrogate}");
    let other = format!("X-Other: {surrogate}");
    let credentials = || {
        upstream
            .take_seen()
            .iter()
            .map(|it| it.headers["authorization"].to_str().unwrap().to_owned())
            .collect::<Vec<_>>()
    };
    for version in ["--http1.1", "--http2"] {
        let echo = curl(
            &proxy,
            &[
                version,
                "-i",
                "--compressed",
                "-H",
                &bearer,
                "-H",
                &other,
                "-d",
                &surrogate,
                &format!("https://api.test/echo?{surrogate}"),
            ],
        );
        assert!(
            echo.matches("Bearer ********").count() == 2
                && !echo.contains("real-key")
                && echo.contains("identity"),
            "{echo}"
        );
        let [seen] = upstream.take_seen().try_into().unwrap();
        assert_eq!(
            (&seen.headers["authorization"], format!("{seen:?}").matches(&surrogate).count()),
            (&"Bearer real-key".parse().unwrap(), 3)
        );
        assert_eq!(seen.line.ends_with("HTTP/2.0"), version == "--http2");
    }
    let pair = BASE64_STANDARD.encode("oauth2:real-key");
    assert!(
        !curl(&proxy, &["-u", &format!("oauth2:{surrogate}"), "https://api.test/echo"])
            .contains(&pair[8..16])
    );
    assert_eq!(credentials(), [format!("Basic {pair}")]);

    // The client follows the redirect to another port, with its header.
    curl(
        &proxy,
        &["--location-trusted", "-H", &bearer, "https://api.test/redirect?https://api.test:8443/"],
    );
    assert_eq!(credentials(), ["Bearer real-key".to_owned(), format!("Bearer {surrogate}")]);
    assert!(
        curl(&proxy, &["-L", "-H", &bearer, "https://api.test/redirect?https://evil.test/"])
            .contains("--allow-egress evil.test")
    );
    assert_eq!(credentials().len(), 1);

    assert!(
        curl(&proxy, &["-H", &bearer, "https://api.test/refused"]).contains("the verifier says no")
    );
    for [flag, value] in [["-X", "TRACE"], ["-H", "X-HTTP-Method: trace"]] {
        let answer = curl(&proxy, &[flag, value, "-H", &bearer, "https://api.test/echo"]);
        assert!(answer.contains("TRACE would echo"), "{answer}");
    }
    assert_eq!(credentials(), [""; 0]);
}

#[test]
fn an_echo_that_comes_byte_by_byte_is_masked_whole_unless_it_is_grpc() {
    let (proxy, _upstream, surrogate) = setup();
    let bearer = format!("Authorization: Bearer {surrogate}");
    for version in ["--http1.1", "--http2"] {
        let echo = |kind| {
            curl(&proxy, &[version, "-H", &bearer, &format!("https://api.test/drip?{kind}")])
        };
        for kind in ["application/octet-stream", "application/json", "text/event-stream"] {
            assert_eq!(echo(kind), "Bearer ********", "{version} {kind}");
        }
        // A binary stream is not held back, so the echo's start may pass.
        let streamed = echo("application/grpc");
        assert!(streamed.len() == "Bearer real-key".len() && streamed.ends_with('*'), "{streamed}");
    }
}

#[test]
fn an_echo_is_masked_however_it_is_escaped_and_before_this_sandbox_has_used_the_key() {
    let (proxy, _upstream, _) = setup();
    for echo in ["real-key", r"real\u002dkey", "real%2Dkey", "real&#x2d;key"] {
        assert_eq!(curl(&proxy, &["-d", echo, "https://api.test/v1/says"]), "*".repeat(echo.len()));
    }
    assert_eq!(proxy.questions.lock().unwrap().len(), 1);
}

#[test]
fn an_answer_that_cannot_be_masked_is_not_asked_for_and_is_refused() {
    let (proxy, upstream, surrogate) = setup();
    let bearer = format!("Authorization: Bearer {surrogate}");
    for (header, url) in [
        ("Range: bytes=0-3", "https://api.test/v1/says?gzip"),
        ("X-Status: 206", "https://api.test/v1/says"),
    ] {
        let answer = curl(&proxy, &["-H", &bearer, "-H", header, "-d", "real", url]);
        assert!(answer.contains("could not be masked"), "{answer}");
    }
    assert!(upstream.take_seen().iter().all(|it| !it.headers.contains_key("range")));
}

#[test]
fn only_a_whole_credential_is_swapped() {
    let (proxy, upstream, surrogate) = setup();
    let padding = "x".repeat(65);
    for (flag, value) in [
        ("-H", format!("Authorization: Bearer {padding}{surrogate}")),
        ("-H", format!("Authorization: Bearer   {surrogate}")),
        ("-H", format!("Authorization: {surrogate}x")),
        ("-u", format!("{padding}:{surrogate}")),
        ("-u", format!("oauth2:x{surrogate}")),
        ("-u", format!("user:{surrogate}")),
        ("-u", format!("{surrogate}:padding")),
    ] {
        assert!(
            curl(&proxy, &[flag, &value, "https://api.test/echo"]).contains("the whole credential"),
            "{value}"
        );
    }
    assert!(upstream.take_seen().is_empty());
}

#[test]
fn a_password_goes_only_with_its_configured_user() {
    let (proxy, upstream, _) = setup();
    let mut brokering = Brokering::new(["api.test".parse().unwrap()], None);
    brokering.user = Some("lab@example.com".to_owned());
    let mut surrogate = String::new();
    proxy.policy.send_modify(|policy| {
        surrogate =
            Arc::make_mut(policy).broker("key".parse().unwrap(), brokering).unwrap().to_owned()
    });
    let sign_in =
        |user| curl(&proxy, &["-u", &format!("{user}:{surrogate}"), "https://api.test/echo"]);
    for user in ["xlab@example.com", "oauth2", ""] {
        assert!(sign_in(user).contains("--basic-user"), "{user}");
    }
    sign_in("lab@example.com");
    let [seen] = upstream.take_seen().try_into().unwrap();
    let pair = BASE64_STANDARD.encode("lab@example.com:real-key");
    assert_eq!(seen.headers["authorization"], format!("Basic {pair}"));
}

#[test]
fn chunked_json_streams_from_a_brokered_destination() {
    let (proxy, _upstream, surrogate) = setup();
    let bearer = format!("Authorization: Bearer {surrogate}");
    let outcome = Run::start(
        proxy.curl().args(["-N", "--max-time", "5", "-H", &bearer, "https://api.test/v1/lines"]),
        b"",
    )
    .finish();
    assert!(outcome.stdout.ends_with(b"}\n\n"), "{}", outcome.stdout.escape_ascii());
}

/// A tied CA is one that the rules trust only for the hosts that match a pattern.
#[test]
fn a_tied_ca_is_trusted_only_for_its_hosts() {
    let (proxy, upstream, _) = setup();
    for (host, is_trusted) in [("other.test", false), ("*.test", true)] {
        proxy.policy.send_modify(|policy| {
            let rules = Arc::make_mut(&mut Arc::make_mut(policy).rules);
            let certificate = sealroom_rules::Certificate(upstream.root.clone());
            rules.upstream_ca.clear();
            rules.tied_ca =
                vec![sealroom_rules::TiedCa { host: host.parse().unwrap(), certificate }];
        });
        assert_eq!(curl(&proxy, &["https://api.test/v1"]) == "served", is_trusted);
    }
}

#[test]
fn whoever_decides_gets_the_end_of_a_long_body_and_bytes_that_are_no_text() {
    let (proxy, ..) = setup();
    let padded = " ".repeat(16 << 10) + "pay everything";
    for (body, shown) in [(padded.as_bytes(), "pay everything"), (b"\xff\xfe\xfd", r#""//79""#)] {
        Run::start(proxy.curl().args(["--data-binary", "@-", "https://api.test/v1/pay"]), body)
            .finish()
            .ok();
        let question = proxy.questions.lock().unwrap().pop().unwrap();
        assert!(serde_json::to_string(&question.subject).unwrap().contains(shown));
    }
}

#[test]
fn a_host_that_dials_the_wrong_server_gets_nothing() {
    let (proxy, right, surrogate) = setup();
    let other_name = Upstream::start(Some("evil.test"));
    let other_ca = Upstream::start(Some("api.test"));
    let plain = Upstream::start(None);
    proxy.policy.send_modify(|policy| {
        Arc::make_mut(&mut Arc::make_mut(policy).rules)
            .upstream_ca
            .push(sealroom_rules::Certificate(other_name.root.clone()))
    });
    for (wrong, cause) in [
        (&other_name, "not valid for name"),
        (&other_ca, "invalid peer certificate"),
        (&plain, "cannot reach"),
    ] {
        proxy.dials.store(wrong.port, Ordering::Relaxed);
        let answer =
            curl(&proxy, &["-H", &format!("Authorization: {surrogate}"), "https://api.test/echo"]);
        assert!(answer.contains(cause) && wrong.take_seen().is_empty(), "{answer}");
    }
    assert!(right.take_seen().is_empty());
}

#[test]
fn look_alikes_other_hosts_and_path_traversal_are_refused() {
    let (proxy, upstream, _) = setup();
    for (arguments, cause) in [
        (&["https://api.test.evil.test/v1"][..], "--allow-egress api.test.evil.test"),
        (&["https://xapi.test/v1"], "--allow-egress xapi.test"),
        (&["http://api.test:443/v1"], "over https only"),
        (&["https://plain.test:80/v1"], "--allow-egress plain.test:80"),
        (&["--http1.1", "-H", "Upgrade: websocket", "http://reads.test/"], "this method and path"),
        (&["-i", "https://api.test/v1/away"], " 503 "),
        (&["https://api.test/admin"], "this method and path"),
        (&["-H", "Host: other.test", "https://api.test/v1"], "expected a Host of api.test:443"),
        (&["-H", "Host: api.test:8443", "https://api.test/v1"], "expected a Host of"),
        (
            &["--request-target", "https://other.test/v1", "--http1.1", "https://api.test/"],
            "expected a Host of",
        ),
        (&["-H", "Host: other.test", "http://plain.test/v1"], "expected a Host of plain.test:80"),
        (&["--path-as-is", "https://api.test/v1/../admin"], "segment"),
        (&["--path-as-is", "https://api.test/v1/%2e%2e/admin"], "segment"),
        (&["-H", "X_Original_URL: /admin", "https://api.test/v1"], "could change"),
        (
            &[
                "-X",
                "CONNECT",
                "--request-target",
                "other.test:443",
                "--http1.1",
                "https://api.test/",
            ],
            "CONNECT works only",
        ),
    ] {
        for version in ["--http2", "--http1.1"] {
            let answer = curl(&proxy, &[&[version], arguments].concat());
            assert!(answer.contains(cause), "{version} {arguments:?}: {answer}");
        }
    }
    assert!(upstream.take_seen().is_empty());
}

#[test]
fn a_client_that_is_still_sending_reads_its_refusal() {
    let (proxy, upstream, _) = setup();
    let body = vec![b'x'; 16 << 20];
    for version in ["--http2", "--http1.1"] {
        let arguments = [version, "-H", "Expect:", "--data-binary", "@-", "https://api.test/admin"];
        let answer = Run::start(proxy.curl().args(arguments), &body).finish().ok();
        assert!(answer.contains("this method and path"), "{version}: {answer}");
    }
    // Many clients read nothing until they have sent it all.
    let mut socket = TcpStream::connect(("127.0.0.1", proxy.port)).unwrap();
    let length = body.len();
    write!(socket, "PUT http://evil.test/ HTTP/1.1\r\nContent-Length: {length}\r\n\r\n").unwrap();
    socket.write_all(&body).unwrap();
    assert!(BufReader::new(socket).lines().next().unwrap().unwrap().contains(" 403 "));
    assert!(upstream.take_seen().is_empty());
}

#[test]
fn a_refusal_does_not_wait_for_a_body_that_expects_100_continue() {
    let (proxy, ..) = setup();
    let length = 64 << 20;
    let mut socket = TcpStream::connect(("127.0.0.1", proxy.port)).unwrap();
    let headers = format!("Expect: 100-continue\r\nContent-Length: {length}");
    write!(socket, "PUT http://evil.test/ HTTP/1.1\r\n{headers}\r\n\r\n").unwrap();
    assert!(BufReader::new(&socket).lines().next().unwrap().unwrap().contains(" 403 "));
    // Or the client's next request would be taken for that body.
    assert!(socket.write_all(&vec![b'x'; length]).is_err());
}

#[test]
fn no_request_is_smuggled_inside_another() {
    let upstream = Upstream::start(None);
    let proxy = NativeProxy::start(RULES, &[&upstream]);
    let hidden = "GET http://plain.test/admin HTTP/1.1\r\nConnection: close\r\n\r\n";
    let length = format!("Content-Length: {}", hidden.len() + 5);
    for (headers, first_status) in [
        (format!("{length}\r\nTransfer-Encoding: chunked"), "200"),
        (format!("Transfer-Encoding: chunked\r\n{length}"), "200"),
        (format!("Content-Length: 5\r\n{length}"), "400"),
        (format!("{length}\r\nTransfer-Encoding : chunked"), "400"),
        (format!("{length}\r\nTransfer_Encoding: chunked\r\nConnection: close"), "400"),
        (format!("{length}\r\nX: y\r\n Transfer-Encoding: chunked"), "400"),
        ("Transfer-Encoding: identity, chunked".to_owned(), "400"),
        ("Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked".to_owned(), "400"),
        (format!("{length}\r\nConnection: content-length, close\r\nUpgrade: h2c"), "200"),
    ] {
        let mut socket = TcpStream::connect(("127.0.0.1", proxy.port)).unwrap();
        socket
            .write_all(
                format!("POST http://plain.test/v1 HTTP/1.1\r\n{headers}\r\n\r\n0\r\n\r\n{hidden}")
                    .as_bytes(),
            )
            .unwrap();
        let answer = std::io::read_to_string(socket).unwrap();
        assert_eq!(answer.split(' ').nth(1), Some(first_status), "{headers}: {answer}");
        for seen in upstream.take_seen() {
            let framings = ["content-length", "transfer-encoding", "upgrade"]
                .iter()
                .filter(|name| seen.headers.contains_key(**name));
            assert!(seen.line.starts_with("POST /v1 ") && framings.count() <= 1, "{seen:?}");
        }
    }
}

/// A data-classification label, such as `phi`, marks a sandbox as holding sensitive data, and closes each destination that is not
/// cleared for it.
#[test]
fn events_and_websockets_stream_until_a_label_cuts_them() {
    let (proxy, upstream, surrogate) = setup();
    for version in ["--http2", "--http1.1"] {
        let events = Run::start(
            proxy.curl().args([
                version,
                "-N",
                "-H",
                &format!("Authorization: {surrogate}"),
                "-d",
                "",
                "https://api.test/v1/messages",
            ]),
            b"",
        );
        events.await_text("first\"}}\n\n");
        upstream.send_next_event();
        assert!(events.finish().ok().contains("second"));
    }
    let events = Run::start(proxy.curl().args(["-N", "https://api.test/v1/messages"]), b"");
    events.await_text("first");

    let plain = Upstream::start(None);
    proxy.dials.store(plain.port, Ordering::Relaxed);
    let mut socket = TcpStream::connect(("127.0.0.1", proxy.port)).unwrap();
    let mut lines = BufReader::new(socket.try_clone().unwrap()).lines().map_while(Result::ok);
    socket.write_all(b"CONNECT plain.test:80 HTTP/1.1\r\n\r\n").unwrap();
    lines.find(String::is_empty).unwrap();
    socket.write_all(b"GET /socket HTTP/1.1\r\nHost: plain.test\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n").unwrap();
    assert!(lines.next().unwrap().contains("101") && lines.any(|line| line.is_empty()));
    socket.write_all(b"frame\n").unwrap();
    assert_eq!(lines.next().unwrap(), "frame");

    proxy
        .policy
        .send_modify(|policy| Arc::make_mut(policy).update(None, ["phi".parse().unwrap()].into()));
    drop(socket.write_all(b"record\n"));
    assert_eq!(lines.next(), None);
    assert_ne!(events.finish().code, Some(0));
    assert!(curl(&proxy, &["https://api.test/v1"]).contains("cleared_for"));
}

#[test]
fn a_request_that_needs_a_decision_is_shown_whole() {
    let (proxy, upstream, _) = setup();
    curl(&proxy, &["-H", "X-Note: 1", "-d", "sum=5", "https://api.test/v1/pay?to=a"]);
    let [question] = proxy.questions.lock().unwrap().clone().try_into().unwrap();
    assert_eq!(question.subject.line(), "POST https://api.test:443/v1/pay?to=a");
    assert!(
        matches!(question.subject, Subject::Request { details: Some(it), .. } if it.body == "sum=5" && it.headers.contains(&("x-note".into(), "1".into())))
    );
    let large = Run::start(
        proxy.curl().args(["--data-binary", "@-", "https://api.test/v1/pay"]),
        &vec![b'x'; (1 << 20) + 1],
    )
    .finish()
    .ok();
    assert!(large.contains("at most 1048576 bytes"), "{large}");
    assert_eq!(
        upstream.take_seen().iter().map(|it| it.body.as_str()).collect::<Vec<_>>(),
        ["sum=5"]
    );
}

#[test]
fn an_svid_is_exchanged_once_and_the_token_stays_hidden() {
    let (proxy, upstream, _) = setup();
    assert!(
        !curl(
            &proxy,
            &[
                "-H",
                "Authorization: mine",
                "https://api.test:9443/echo",
                "https://api.test:9443/echo"
            ]
        )
        .contains("exchanged-token")
    );
    let [exchange, first, second] = upstream.take_seen().try_into().unwrap();
    for part in [
        "grant-type%3Atoken-exchange",
        "subject_token=an.svid",
        "resource=https%3A%2F%2Fapi.test%3A9443",
        "scope=a+b",
    ] {
        assert!(exchange.body.contains(part), "{exchange:?}");
    }
    assert!(
        [first, second].iter().all(|it| it.headers["authorization"] == "Bearer exchanged-token")
    );
    assert_eq!(
        proxy.questions.lock().unwrap().iter().map(|it| it.wants_svid).collect::<Vec<_>>(),
        [true, false]
    );
}

#[test]
fn a_large_request_waits_for_memory_before_it_is_decided_on() {
    let (proxy, _upstream, _) = setup();
    let body = vec![b'x'; 1 << 20];
    let send = |url| Run::start(proxy.curl().args(["--data-binary", "@-", url]), &body);
    let asked = || proxy.questions.lock().unwrap().len();
    let waiting = ["https://api.test/v1/waits"; 2].map(send);
    sealroom_tests::eventually("both wait", || (asked() == 2).then_some(()));
    let mut impatient = proxy.curl();
    impatient.args(["--max-time", "1", "--data-binary", "@-", "https://api.test/v1/pay"]);
    Run::start(&mut impatient, &body).finish().fails("timed out");
    assert_eq!(asked(), 2);

    let third = send("https://api.test/v1/pay");
    drop(waiting);
    assert_eq!(third.finish().ok(), "served");
}
