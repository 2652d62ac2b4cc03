//! The browser image: stock Playwright drives Chromium through the proxy.

use std::fs;

use sealroom_tests::{Stack, Upstream, built};

#[test]
#[ignore = "Chromium takes minutes to build into an image and to start under emulation"]
fn playwright_logs_in_and_never_holds_the_session_cookie() {
    let stack = Stack::up().slow();
    let site = Upstream::start(Some("localhost"));
    let address = format!("localhost:{}", site.port);
    let image = built("images/browser");
    let create = ["workload", "create", "web", "--image", image.to_str().unwrap()];
    let egress = ["--allow-egress", &address, "--broker-cookies", &address];
    stack.run(&[&create[..], &egress, &["--upstream-ca", &site.root_file()]].concat()).ok();
    let id = stack.run(&["sandbox", "create", "--workload", "web", "--memory", "2G"]).ok();

    let script = ["--", "python", "-c", include_str!("browser.py"), &format!("https://{address}")];
    let known = stack.sandbox("exec", &id, &script).json();
    assert_eq!(known["greeting"], "Welcome");
    assert!(!known.to_string().contains(Upstream::SESSION), "{known}");
    let cookie = &known["storage"]["cookies"][0];
    assert_eq!(known["document"], format!("session={}", cookie["value"].as_str().unwrap()));
    assert!(known["elsewhere"].as_str().unwrap().contains("no rule allows this destination"));

    let seen = site.take_seen();
    assert!(seen.iter().any(|it| it.line.starts_with("POST /site/") && it.body == "user=ada"));
    let account = seen.iter().find(|it| it.line.starts_with("GET /site/account")).unwrap();
    assert_eq!(account.headers["cookie"], format!("session={}", Upstream::SESSION));

    stack.run(&["sandbox", "cp", &format!("{id}:account.png"), &stack.path("account.png")]).ok();
    let picture = fs::read(stack.path("account.png")).unwrap();
    // The signature, then the width and height of Playwright's default viewport.
    assert!(picture.starts_with(b"\x89PNG"));
    assert_eq!(picture[16..24], [1280_u32, 720].map(u32::to_be_bytes).concat());
}
