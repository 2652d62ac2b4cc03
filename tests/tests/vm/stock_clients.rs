//! Third-party clients work unmodified. Their image is large and they start slowly under
//! emulation, so outside `make soak` only curl runs, on the default image.

use std::process::Command;

use sealroom_tests::{Postgres, Run, Stack, Upstream, built, in_ci_or_soak, repository};

use crate::scenarios::each_of;

const MAKE_FILES: &str = r#"set -e
git init -q work && cd work && echo committed >file && git add . && git -c user.name=test -c user.email=test@example.test commit -qm first
git clone -q --bare . ../repo.git && git -C ../repo.git update-server-info && cd ..
mkdir tiny-1.dist-info && echo 'print("installed")' >tiny.py && touch tiny-1.dist-info/RECORD
printf 'Metadata-Version: 2.1\nName: tiny\nVersion: 1\n' >tiny-1.dist-info/METADATA
printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' >tiny-1.dist-info/WHEEL
python3 -m zipfile -c tiny-1-py3-none-any.whl tiny.py tiny-1.dist-info"#;
const MAKE_CERTIFICATE: &str = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost -addext subjectAltName=DNS:localhost \
    -keyout server.key -out server.crt && chown --reference=. server.* && echo 'ssl = on' >>postgresql.conf";
const STREAM: &str = r#"python3 -u -c '
import sys
key, ask = lambda name: open("/run/secrets/" + name).read(), dict(model="any", messages=[{"role": "user", "content": "hi"}], stream=True)
if sys.argv[1] == "openai":
    import openai
    for chunk in openai.OpenAI(api_key=key("openai"), base_url=sys.argv[2] + "/v1").chat.completions.create(**ask):
        print(chunk.choices[0].delta.content)
else:
    import anthropic
    for event in anthropic.Anthropic(api_key=key("anthropic"), base_url=sys.argv[2]).messages.create(max_tokens=9, **ask):
        print(event.delta.text)'"#;
const JAVA: &str = "echo 'class A { public static void main(String[] a) throws Exception { new java.net.URL(a[0]).openStream().transferTo(System.out); } }' >A.java
    /usr/lib/jvm/java-17-openjdk-amd64/bin/java -Xint A.java";

#[test]
fn stock_clients_work_unmodified() {
    let stack = Stack::up();
    let api = Upstream::start(Some("localhost"));
    let mut postgres = Postgres::start();
    let url = format!("https://localhost:{}", api.port);
    let data = postgres.data();
    postgres.crash(|| {
        drop(
            Run::start(Command::new("sh").args(["-c", MAKE_CERTIFICATE]).current_dir(&data), b"")
                .finish()
                .ok(),
        )
    });
    let database = postgres.connection().replace("127.0.0.1", "localhost");
    let tunnel = format!("tcp://localhost:{}", database.split([' ', '=']).nth(3).unwrap());
    let image = in_ci_or_soak(built("images/default").display().to_string(), stack.path("image"));
    if in_ci_or_soak(false, true) {
        stack
            .run(&[
                "image",
                "build",
                repository("tests/interop/clients.toml").to_str().unwrap(),
                "--repin-vanished",
                "--out",
                &image,
            ])
            .ok();
    }
    let database_ca = data.join("server.crt").display().to_string();
    stack
        .run(&[
            "workload",
            "create",
            "work",
            "--image",
            &image,
            "--allow-egress",
            &url,
            "--allow-egress",
            &tunnel,
            "--upstream-ca",
            &api.root_file(),
            "--upstream-ca",
            &database_ca,
        ])
        .ok();
    for (name, header) in
        [("openai", "Authorization"), ("anthropic", "Authorization"), ("curl", "X-Api-Key")]
    {
        stack
            .pipe(
                format!("real-{name}").as_bytes(),
                &[
                    "secret",
                    "put",
                    name,
                    "--workload",
                    "work",
                    "--broker-for",
                    &url[8..],
                    "--header",
                    header,
                ],
            )
            .ok();
    }
    let id = &stack.run(&["sandbox", "create", "--workload", "work", "--memory", "1G"]).ok();

    let curl = format!(r#"curl -sSN -H "X-Api-Key: $(cat /run/secrets/curl)" {url}/v1/messages"#);
    let streams = [
        (curl, "x-api-key", "real-curl"),
        (format!("{STREAM} openai {url}"), "authorization", "Bearer real-openai"),
        (format!("{STREAM} anthropic {url}"), "authorization", "Bearer real-anthropic"),
    ];
    for (script, header, real) in streams.into_iter().take(in_ci_or_soak(1, 3)) {
        let streaming = stack.start(&[
            "sandbox",
            "exec",
            id,
            "--",
            "sh",
            "-c",
            &format!("{script} || echo no first"),
        ]);
        streaming.await_text("first");
        api.send_next_event();
        let outcome = streaming.finish();
        assert!(String::from_utf8_lossy(&outcome.stdout).contains("second"), "{}", outcome.stderr);
        assert_eq!(api.take_seen()[0].headers[header], real);
    }

    Run::start(Command::new("sh").args(["-c", MAKE_FILES]).current_dir(api.files()), b"")
        .finish()
        .ok();
    let certifi = "import certifi, ssl, sys, urllib.request as r; print(r.urlopen(sys.argv[1], context=ssl.create_default_context(cafile=certifi.where())).read().decode())";
    let clients = [
        (format!("curl -sS {url}/files/work/file"), "committed"),
        (format!("git clone -q {url}/files/repo.git && cat repo/file"), "committed"),
        (
            format!(
                "python3 -m pip install -q --no-index --target . {url}/files/tiny-1-py3-none-any.whl && python3 -m tiny"
            ),
            "installed",
        ),
        (
            format!(
                r#"/usr/lib/postgresql/15/bin/psql -At "{database} sslmode=verify-full sslrootcert=$SSL_CERT_FILE" -c 'SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()'"#
            ),
            "t",
        ),
        (format!("env -i python3 -c '{certifi}' {url}"), "served"),
        (
            format!(
                "node -e 'https.get(process.argv[1], {{ family: 4 }}, answer => answer.pipe(process.stdout))' {url}"
            ),
            "served",
        ),
        (format!("{JAVA} {url}"), "served"),
    ];
    let clients = clients.iter().take(in_ci_or_soak(1, usize::MAX));
    each_of(
        clients.map(|(script, expected)| {
            (script, || assert_eq!(stack.sh(id, script).ok(), *expected))
        }),
    );
}
