//! Surrogates in several headers, in URLs, in cookies and in AWS signatures.

use std::process::Command;
use std::sync::Arc;

use sealroom_rules::Brokering;
use sealroom_tests::{NativeProxy, Run, Upstream};

use crate::curl;

const RULES: &str = "egress = [{ host = 'api.test' }, { host = 'api.test', port = 8443 }, { host = 'api.test', port = 9443 }]
cookies = { sites = ['api.test:8443'], readable = ['timezone'] }";

/// Checks the signature of the request in its arguments, as AWS's documentation says a server does.
const CHECK_SIGNATURE: &str = r#"
import hashlib, hmac, json, re, sys
key, line, headers, body = sys.argv[1], sys.argv[2], json.loads(sys.argv[3]), sys.argv[4]
method, target, _ = line.split(" ")
path, _, query = target.partition("?")
scope, names, signature = re.fullmatch(r"AWS4-HMAC-SHA256 Credential=AKID/(.*), SignedHeaders=(.*), Signature=(.*)", headers["authorization"]).groups()
digest = lambda text: hashlib.sha256(text.encode()).hexdigest()
signed = "".join(f"{name}:{headers.get(name, 'api.test')}\n" for name in names.split(";"))
request = "\n".join([method, path, query, signed, names, headers.get("x-amz-content-sha256", digest(body))])
key = b"AWS4" + key.encode()
for part in scope.split("/") + ["\n".join(["AWS4-HMAC-SHA256", headers["x-amz-date"], scope, digest(request)])]:
    key = hmac.digest(key, part.encode(), "sha256")
print(key.hex() == signature)
"#;

/// The secret `key`, whose value is `real-key`, is brokered for `api.test` in the places that `name` adds.
fn setup(name: impl FnOnce(&mut Brokering)) -> (NativeProxy, Upstream, String) {
    let upstream = Upstream::start(Some("api.test"));
    let proxy = NativeProxy::start(RULES, &[&upstream]);
    let mut brokering = Brokering::new(["api.test".parse().unwrap()], None);
    brokering.headers.clear();
    name(&mut brokering);
    let mut surrogate = String::new();
    proxy.policy.send_modify(|policy| {
        let policy = Arc::make_mut(policy);
        surrogate = policy.broker("key".parse().unwrap(), brokering).unwrap().to_owned();
    });
    (proxy, upstream, surrogate)
}

#[test]
fn a_surrogate_is_swapped_in_each_named_place_and_in_no_other() {
    let (proxy, upstream, surrogate) = setup(|it| {
        it.headers.extend(["apikey".into(), "authorization".into()]);
        it.query_parameters.insert("key".into());
        it.cookies.insert("session".into());
        it.path_prefixes.insert("/bot".into());
    });
    // `@` is the surrogate, and `!` the value.
    let spell = |text: &str| text.replace('@', &surrogate).replace('!', "real-key");
    for (headers, target, expected) in [
        (
            "apikey: @|authorization: Bearer @|x-other: @",
            "/echo",
            "/echo apikey: !|authorization: Bearer !|x-other: @",
        ),
        ("", "/echo?a=@&key=@&key=@&b", "/echo?key=!&a=@&b "),
        ("", "/echo?key=x@", "/echo?key=x@ "),
        ("", "/bot@/send?a=@", "/bot!/send?a=@ "),
        ("", "/bot@x", "/bot@x "),
        ("", "/x/bot@", "/x/bot@ "),
        ("cookie: a=@; session=@; session=@", "/echo", "/echo cookie: session=!; a=@"),
        ("cookie: session=x@", "/echo", "/echo cookie: session=x@"),
    ] {
        for version in ["--http1.1", "--http2"] {
            let (headers, url) = (spell(headers), spell(&format!("https://api.test{target}")));
            let mut arguments = vec![version, "-i", &url];
            arguments.extend(headers.split_terminator('|').flat_map(|it| ["-H", it]));
            let answer = curl(&proxy, &arguments);
            assert!(!answer.contains("real-key"), "{answer}");
            let [seen] = upstream.take_seen().try_into().unwrap();
            let sent =
                ["apikey", "authorization", "cookie", "x-other"].into_iter().filter_map(|name| {
                    Some(format!("{name}: {}", seen.headers.get(name)?.to_str().unwrap()))
                });
            let target = seen.line.split(' ').nth(1).unwrap();
            assert_eq!(format!("{target} {}", Vec::from_iter(sent).join("|")), spell(expected));
        }
    }
    curl(&proxy, &["-b", &spell("session=@"), &spell("https://api.test:8443/bot@?key=@")]);
    assert!(!format!("{:?}", upstream.take_seen()).contains("real-key"));
    assert!(
        !format!(
            "{:?}",
            Vec::from_iter(proxy.questions.lock().unwrap().iter().map(|it| it.subject.line()))
        )
        .contains("real-key")
    );

    let answers = curl(&proxy, &["-iL", &spell("https://api.test/moved?key=@")]);
    assert!(answers.contains(&spell("/echo?key=@")) && !answers.contains("real-key"), "{answers}");
    assert!(upstream.take_seen()[1].line.contains("/echo?key=real-key"));
}

#[test]
fn a_login_cookie_reaches_the_workload_only_as_a_surrogate() {
    let (proxy, upstream, _) = setup(|it| it.cookies.extend(["pin".into()]));
    let jar = upstream.files().join("jar").display().to_string();
    let cookies = "id=s%3Areal-session; Path=/; Secure; HttpOnly\npin=1234\nlang=en\n\
        csrftoken=read-by-scripts\ntimezone=Europe/Oslo";
    // One is the destination of a secret, and the other is listed for its cookies.
    for site in ["https://api.test", "https://api.test:8443"] {
        let login = curl(
            &proxy,
            &["-i", "-c", &jar, "-d", &cookies.replace("real-", "!"), &format!("{site}/login")],
        );
        let kept = std::fs::read_to_string(&jar).unwrap();
        assert!(!login.contains("real-session") && !kept.contains("1234\n"), "{login}");
        assert!(login.contains("; Path=/; Secure; HttpOnly"), "{login}");
        assert_eq!(kept.matches("sealroom-surrogate-").count(), 2, "{kept}");

        upstream.take_seen();
        let echo = curl(&proxy, &["-i", "-b", &jar, "-d", "", &format!("{site}/echo")]);
        assert!(!echo.contains("real-session"), "{echo}");
        let sent = upstream.take_seen()[0].headers["cookie"].to_str().unwrap().to_owned();
        for cookie in cookies.lines().filter_map(|line| line.split(';').next()) {
            assert!(sent.split("; ").any(|it| it == cookie), "{cookie} in {sent}");
        }
        let decoded = curl(&proxy, &["-d", "s:real-session", &format!("{site}/v1/says")]);
        assert_eq!(decoded, "*".repeat(14));
        assert!(curl(&proxy, &["-b", &jar, "-X", "TRACE", site]).contains("TRACE would echo"));

        let surrogate = kept.lines().find(|it| it.contains("\tid\t")).unwrap().rsplit('\t').next();
        upstream.take_seen();
        curl(&proxy, &["-b", &format!("lang={}", surrogate.unwrap()), site]);
        curl(&proxy, &["-b", &jar, "https://api.test:9443/"]);
        assert!(
            upstream
                .take_seen()
                .iter()
                .all(|it| { it.headers["cookie"].to_str().unwrap().contains(surrogate.unwrap()) })
        );
    }
    let unlisted = curl(&proxy, &["-i", "-d", "id=other-session", "https://api.test:9443/login"]);
    assert!(unlisted.contains("id=other-session\r\n"), "{unlisted}");
}

/// Has the site set `cookie`, and returns the `name=value` that the workload gets.
fn log_in(proxy: &NativeProxy, sent: &str, cookie: &str) -> String {
    let shown = "\n%header{set-cookie}";
    let answer = curl(proxy, &["-b", sent, "-d", cookie, "-w", shown, "https://api.test/login"]);
    answer.lines().last().unwrap().to_owned()
}

#[test]
fn a_value_that_the_workload_chose_is_not_masked() {
    let (proxy, _upstream, _) = setup(|it| it.cookies.extend(["pin".into()]));
    for (sent, cookie, text) in [
        ("a=b", "next=%22id%22%3A%22r", r#""id":"r"#),
        ("a=real%2Dchoice", "next=!choice", "real-choice"),
        // Nor when the site sets it again.
        ("a=b", "next=!choice", "real-choice"),
    ] {
        assert!(log_in(&proxy, sent, cookie).contains("surrogate"));
        assert_eq!(curl(&proxy, &["-d", text, "https://api.test/v1/says"]), text);
    }
}

#[test]
fn a_cookie_stays_masked_in_a_response_that_outlasts_it() {
    let (proxy, upstream, _) = setup(|it| it.cookies.extend(["pin".into()]));
    let pair = log_in(&proxy, "a=b", "id=!session");
    let run = Run::start(proxy.curl().args(["-Nb", &pair, "https://api.test/stalls"]), b"");
    run.await_text("first");
    log_in(&proxy, "a=b", &String::from_iter((0..16).map(|it| format!("id=!other-{it}\n"))));
    upstream.send_next_event();
    let answer = run.finish();
    assert_eq!(String::from_utf8_lossy(&answer.stdout), "first\nid=************");
}

#[test]
fn a_session_that_a_secret_opened_stays_logged_and_ends_with_the_secret() {
    for is_deleted in [false, true] {
        let (proxy, upstream, surrogate) = setup(|it| it.cookies.extend(["id".into()]));
        let own = format!("id={surrogate}");
        assert_eq!(log_in(&proxy, &own, "id=!key"), own);
        let rotated = log_in(&proxy, &own, "id=!next");
        let sent = || {
            let answer =
                curl(&proxy, &["-b", &rotated, "-d", "real-next", "https://api.test/v1/says"]);
            assert_eq!(answer, "*********");
            upstream.take_seen().pop().unwrap().headers["cookie"].clone()
        };
        assert_eq!(sent(), "id=real-next");
        proxy.policy.send_modify(|policy| {
            let policy = Arc::make_mut(policy);
            Arc::make_mut(&mut policy.rules).cookies.sites.insert("api.test".parse().unwrap());
            if is_deleted {
                policy.surrogates.clear();
            } else {
                policy.surrogates.values_mut().for_each(|it| it.revision += 1);
            }
        });
        assert_eq!(sent(), rotated);
    }
}

#[test]
fn a_request_that_is_signed_with_the_surrogate_is_signed_again() {
    let (proxy, upstream, surrogate) = setup(|it| it.aws_sigv4 = true);
    let send = |key: &str, arguments: &[&str]| {
        let user = format!("AKID:{key}");
        curl(&proxy, &[&["--aws-sigv4", "aws:amz:eu-north-1:s3", "-u", &user], arguments].concat())
    };
    let is_signed_with = |key: &str| {
        let [seen] = upstream.take_seen().try_into().unwrap();
        assert!(!format!("{seen:?}").contains("real-key"));
        let headers = seen.headers.iter().map(|(name, it)| (name.as_str(), it.to_str().unwrap()));
        let headers = serde_json::Value::from_iter(headers).to_string();
        let mut python = Command::new("python3");
        python.args(["-c", CHECK_SIGNATURE, key, &seen.line, &headers, &seen.body]);
        (Run::start(&mut python, b"").finish().ok() == "True", seen)
    };
    let unsigned = "x-amz-content-sha256: UNSIGNED-PAYLOAD";
    for arguments in [
        &["--http1.1", "https://api.test/bucket/a%20b?list-type=2&prefix=a"][..],
        &["--http2", "-d", "Action=Send", "https://api.test/"],
        &["-H", unsigned, "-H", "Range: bytes=0-1", "-d", "x", "https://api.test/"],
    ] {
        assert_eq!(send(&surrogate, arguments), "served");
        let (is_valid, seen) = is_signed_with("real-key");
        assert!(is_valid, "{seen:?}");
        assert_eq!(seen.headers.contains_key("range"), arguments.contains(&unsigned));
    }
    assert_eq!(proxy.questions.lock().unwrap().len(), 3);

    for (key, url) in [("guessed", "https://api.test/"), (&surrogate, "https://api.test:8443/")] {
        send(key, &["--http1.1", url]);
        assert!(is_signed_with(key).0, "{url}");
    }
    let quoted = send(&surrogate, &["https://api.test/refuses"]);
    assert!(quoted.contains(&format!("Signature={}", "*".repeat(64))), "{quoted}");
    assert!(is_signed_with("real-key").0);

    let echoed = send(&surrogate, &["-i", "https://api.test/echo"]);
    assert_eq!(echoed.matches(&format!("Signature={}", "*".repeat(64))).count(), 2, "{echoed}");
    assert_eq!(send(&surrogate, &["https://api.test/packed"]), "packed");
    assert_eq!(send(&surrogate, &["-w", "%{http_code}", "https://api.test/refuses?gzip=1"]), "403");
    upstream.take_seen();

    for name in ["X-Amz-Algorithm", "x-amz-credential", "X-Amz-%45xpires"] {
        let answer = send(&surrogate, &[&format!("https://api.test/?{name}=1")]);
        assert!(answer.contains("a presigned URL"), "{name}: {answer}");
    }
    let chunks = "x-amz-content-sha256: STREAMING-AWS4-HMAC-SHA256-PAYLOAD";
    assert!(send(&surrogate, &["-H", chunks, "https://api.test/"]).contains("for each chunk"));
    let large = upstream.files().join("large");
    std::fs::write(&large, vec![b'x'; (10 << 20) + 1]).unwrap();
    let body = format!("@{}", large.display());
    assert!(
        send(&surrogate, &["--data-binary", &body, "https://api.test/"])
            .contains("at most 10485760")
    );
    assert!(upstream.take_seen().is_empty());
}

#[test]
fn the_id_of_an_aws_key_may_be_brokered_too() {
    let (proxy, upstream, key) = setup(|it| it.aws_sigv4 = true);
    let mut user = String::new();
    proxy.policy.send_modify(|policy| {
        let brokering = Brokering::new(["api.test".parse().unwrap()], None);
        let id = Arc::make_mut(policy).broker("id".parse().unwrap(), brokering).unwrap();
        user = format!("{id}:{key}");
    });
    let signed = ["--aws-sigv4", "aws:amz:eu-north-1:s3", "-u", &user, "https://api.test/echo"];
    assert!(curl(&proxy, &signed).contains("Credential=*******/"));
    let [seen] = upstream.take_seen().try_into().unwrap();
    assert!(seen.headers["authorization"].to_str().unwrap().contains("Credential=real-id/"));
    // Without its range, the client would take the whole object for a part.
    let ranged = curl(&proxy, &[&["-H", "Range: bytes=1-2"], &signed[..]].concat());
    assert!(ranged.contains("the signed header range"), "{ranged}");

    let unsigned = user.replace(&key, "guessed");
    let answer = curl(&proxy, &[signed[0], signed[1], "-u", &unsigned, signed[4]]);
    assert!(answer.contains("the whole credential"), "{answer}");
}
