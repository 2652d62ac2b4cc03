//! The HTML page of `sealroom audit report`, in headless Chromium.

use std::process::Command;

use sealroom_tests::{Guest, Run};

use crate::serving;

const MARKUP: &str =
    "</td></table><img src=x onerror=document.title=1><script>document.write(6*7)</script>&amp;";

#[tokio::test]
async fn the_page_shows_who_got_what_and_users_text_stays_text() {
    let (verifier, server, owner) = serving("").await;
    let (guest, _) = verifier.issue("user", "client").release(&server).await.unwrap();
    verifier.run(&["workload", "update", "job", "--allow-audience", MARKUP]).ok();
    guest.take_token(server.address("guests"), MARKUP).await.unwrap();
    let mut unfit = Guest::new(&owner.anchor);
    unfit.launch.measurement = [2; 48];
    unfit.connect(server.address("guests")).await.unwrap_err();
    verifier.audit(&[]);
    verifier.run(&["audit", "report", "log", "--out", "report.html"]).ok();

    let mut browser = Command::new("chromium");
    browser.args([
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
    ]);
    browser.args([
        "--host-resolver-rules=MAP * ~NOTFOUND",
        "--user-data-dir=browser",
        "--dump-dom",
    ]);
    browser.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
    let page =
        Run::start(browser.arg(verifier.path("report.html")).current_dir(verifier.path("")), b"")
            .finish()
            .ok();

    let escaped = MARKUP.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    for part in [
        "<title>Audit log of example.org (simulated)</title>",
        "default-src 'none'",
        "Completeness was not checked",
        &format!(
            "<td>key v1</td><td>job</td><td>user</td><td><code>{}</code></td>",
            "01".repeat(48)
        ),
        "<i class=\"release\"",
        "failed checks: measurement",
        &escaped,
    ] {
        assert!(page.contains(part), "{part} in {page}");
    }
    assert!(
        ["<img", "<script", "<link", "url(", "href="].iter().all(|active| !page.contains(active))
    );
}
