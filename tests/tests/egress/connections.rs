//! What ordinary clients and servers do with their connections.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::Ordering;

use sealroom_tests::{NativeProxy, Run, Upstream};

use crate::{RULES, curl};

#[test]
fn a_body_on_get_and_a_method_override_pass_unless_a_rule_limits_the_method() {
    let upstream = Upstream::start(Some("api.test"));
    let rules = "egress = [
      { host = 'api.test', paths = ['/v1/*', '/v2/*'] },
      { host = 'api.test', paths = ['/v2/*'], methods = ['DELETE'], action = 'deny' },
      { host = 'api.test', paths = ['/v3/*'], methods = ['GET', 'POST'] },
    ]";
    let proxy = NativeProxy::start(rules, &[&upstream]);
    for (arguments, cause) in [
        (&["-X", "GET", "-d", "query"][..], "has no body"),
        (&["-X", "GET", "-H", "Transfer-Encoding: chunked", "-d", "query"], "has no body"),
        (&["-H", "X-HTTP-Method-Override: DELETE", "-d", "query"], "could change"),
    ] {
        for version in ["--http1.1", "--http2"] {
            let send = |url| curl(&proxy, &[&[version, url], arguments].concat());
            for url in ["https://api.test/v2/a", "https://api.test/v3/a"] {
                assert!(send(url).contains(cause), "{url} {arguments:?}");
            }
            assert_eq!(send("https://api.test/v1/says"), "query");
            let [seen] = upstream.take_seen().try_into().unwrap();
            let is_get = seen.line.starts_with("GET");
            assert_eq!(seen.headers.contains_key("x-http-method-override"), !is_get);
            // Or a server that ignores the body would read it as a request that no rule has seen.
            let closes = seen.headers.get("connection").is_some_and(|it| it == "close");
            assert_eq!(closes, is_get && version == "--http1.1");
        }
    }
}

#[test]
fn a_request_after_a_graceful_goaway_goes_on_a_new_connection() {
    let upstream = Upstream::start(Some("api.test"));
    let proxy = NativeProxy::start(RULES, &[&upstream]);
    // The stream of events keeps its connection open after the GOAWAY, while the others follow one by one.
    let mut curl = proxy.curl();
    curl.args(["--http2", "-NZ", "--parallel-max", "2", "-H", "X-Close: 1", "-d", "body"]);
    curl.args(["-w", "%{stderr}[%{urlnum}]", "https://api.test/v1/messages"]);
    let run = Run::start(curl.args(["https://api.test/v1/says"; 20]), b"");
    run.await_text("[20]");
    upstream.send_next_event();
    let answers = run.finish();
    let text = String::from_utf8_lossy(&answers.stdout);
    assert!(text.matches("body").count() == 20 && text.contains("second"), "{text}");
    assert_eq!(upstream.take_seen().len(), 21);
}

#[test]
fn only_a_plain_read_is_repeated_when_a_kept_connection_closes_under_it() {
    let rules = "egress = [
      { host = 'plain.test', protocol = 'http' },
      { host = 'plain.test', protocol = 'http', paths = ['/asks'], action = 'ask' },
    ]";
    let proxy = NativeProxy::start(rules, &[&Upstream::start(None)]);
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    proxy.dials.store(server.local_addr().unwrap().port(), Ordering::Relaxed);
    std::thread::spawn(move || {
        for socket in server.incoming().map_while(Result::ok) {
            let mut lines = BufReader::new(&socket).lines().map_while(Result::ok);
            lines.find(String::is_empty);
            drop((&socket).write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"));
            lines.find(String::is_empty);
        }
    });
    // It is a race whether the proxy uses a connection again, so there are many chances.
    let send = |flag, path| {
        let url = format!("http://plain.test{path}");
        curl(&proxy, &[&[flag], &[url.as_str(); 20][..]].concat())
    };
    assert_eq!(send("-XGET", "/v1"), "ok".repeat(20));
    for (flag, path) in [
        ("-XPOST", "/v1"),
        ("-HX-HTTP-Method-Override: DELETE", "/v1"),
        ("-XGET", "/v1?_method=DELETE"),
        ("-XGET", "/asks"),
    ] {
        assert!(send(flag, path).contains("cannot reach"), "{flag} {path}");
    }
}

#[test]
fn requests_past_the_limits_wait_and_idle_connections_make_room() {
    let upstream = Upstream::start(None);
    let proxy = NativeProxy::start(RULES, &[&upstream]);
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    proxy.dials.store(server.local_addr().unwrap().port(), Ordering::Relaxed);
    let request = |_| {
        let mut socket = TcpStream::connect(("127.0.0.1", proxy.port)).unwrap();
        // Less than the 30 s after which an idle client is dropped anyway.
        socket.set_read_timeout(Some(std::time::Duration::from_secs(25))).unwrap();
        socket.write_all(b"GET http://plain.test/v1 HTTP/1.1\r\n\r\n").unwrap();
        socket
    };
    let clients: Vec<_> = (0..200).map(request).collect();
    let stalled: Vec<_> = (0..96).map(|_| server.accept().unwrap().0).collect();
    server.set_nonblocking(true).unwrap();
    assert!(server.accept().is_err());

    proxy.dials.store(upstream.port, Ordering::Relaxed);
    for mut socket in &stalled {
        BufReader::new(socket).lines().find(|line| line.as_ref().unwrap().is_empty());
        socket.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n").unwrap();
    }
    for client in &clients {
        assert_eq!(BufReader::new(client).lines().next().unwrap().unwrap(), "HTTP/1.1 200 OK");
    }
    assert_eq!(upstream.take_seen().len(), 104);
}

#[test]
fn two_hundred_brokered_requests_at_once_are_each_logged_and_answered() {
    let (proxy, upstream, surrogate) = crate::setup();
    let bearer = format!("Authorization: Bearer {surrogate}");
    for version in ["--http1.1", "--http2"] {
        let at_once = ["-Z", "--parallel-immediate", "--parallel-max", "200"];
        let request =
            [version, "-H", &bearer, "-d", "real-key", "https://api.test/v1/says#[1-200]"];
        assert_eq!(curl(&proxy, &[&at_once[..], &request].concat()), "*".repeat(8 * 200));
        let seen = upstream.take_seen();
        assert!(
            seen.len() == 200
                && seen.iter().all(|it| it.headers["authorization"] == "Bearer real-key")
        );
    }
    assert_eq!(proxy.questions.lock().unwrap().len(), 400);
}

#[test]
fn a_request_is_refused_once_those_that_wait_fill_their_memory() {
    let (proxy, _upstream, _) = crate::setup();
    let padding = "x".repeat(100 << 10);
    let request = format!("GET https://api.test/v1/waits HTTP/1.1\r\nX-Padding: {padding}\r\n\r\n");
    let (sender, answers) = std::sync::mpsc::channel();
    let send = |_| {
        let mut socket = TcpStream::connect(("127.0.0.1", proxy.port)).unwrap();
        socket.write_all(request.as_bytes()).unwrap();
        let (sender, reader) = (sender.clone(), BufReader::new(socket.try_clone().unwrap()));
        std::thread::spawn(move || drop(sender.send(reader.lines().next())));
        socket
    };
    // 96 are under way, and 163 fit in 16 MiB.
    let sockets = Vec::from_iter((0..260).map(send));
    let answer =
        answers.recv_timeout(std::time::Duration::from_secs(60)).unwrap().unwrap().unwrap();
    assert!(
        answer.contains("503") && answer.contains("16384 KiB of requests that wait"),
        "{answer}"
    );
    sockets.iter().for_each(|it| drop(it.shutdown(std::net::Shutdown::Both)));
}

/// The fake sandbox has no server of its own.
#[test]
fn a_request_for_the_sandboxs_own_address_fails_as_a_connection() {
    let upstream = Upstream::start(None);
    let proxy = NativeProxy::start(RULES, &[&upstream]);
    for host in
        ["localhost", "127.0.0.1", "127.0.0.9", "0.0.0.0", "[::1]", "sandbox", "a.localhost"]
    {
        for scheme in ["http", "https"] {
            let url = format!("{scheme}://{host}:8124/");
            Run::start(proxy.curl().arg(url), b"").finish().fails("curl: (5");
        }
    }
    assert!(upstream.take_seen().is_empty());
}
