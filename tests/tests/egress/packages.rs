//! Rules that allow only downloads, against a mirror that would take an upload.

use std::sync::Arc;

use sealroom_tests::{Mirror, NativeProxy, Outcome, Run};

use crate::curl;

fn setup(kind: &str) -> (NativeProxy, Mirror) {
    let mirror = Mirror::named("mirror.test");
    let proxy = NativeProxy::start("", &[&mirror.upstream]);
    let used = format!("{kind}={}", mirror.url(kind)).parse().unwrap();
    proxy.policy.send_modify(|policy| {
        Arc::make_mut(&mut Arc::make_mut(policy).rules).use_mirrors(&[used]);
    });
    (proxy, mirror)
}

/// Runs `script` in the mirror's scratch folder, which is also its home.
fn sh(proxy: &NativeProxy, mirror: &Mirror, script: &str) -> Outcome {
    let folder = mirror.upstream.files();
    let mut shell = proxy.client("sh");
    Run::start(shell.args(["-ec", script]).env("HOME", &folder).current_dir(&folder), b"").finish()
}

#[test]
fn git_clones_and_fetches_and_cannot_push() {
    let (proxy, mirror) = setup("git");
    mirror.publish("git", "group/app", &[("file", "committed")]);
    let url = mirror.url("git") + "group/app.git";
    // git compresses a request that names this many commits.
    let clone = format!(
        "git config --global user.name Tests; git config --global user.email tests@example.test
        (cd mirror/git/group/app.git; for n in $(seq 40); do git branch b$n $(git commit-tree -m $n main^{{tree}}); done)
        git clone -q {url}; cd app; git -c protocol.version=0 fetch -q; cat file"
    );
    assert_eq!(sh(&proxy, &mirror, &clone).ok(), "committed");
    assert!(
        mirror.upstream.take_seen().iter().any(|it| it.headers.contains_key("content-encoding"))
    );

    sh(&proxy, &mirror, "cd app; git push -q origin main:stolen").fails("only certain downloads");
    let fetch = "Content-Type: application/x-git-upload-pack-request";
    for (arguments, path, cause) in [
        (&["-H", fetch, "-d", "x"][..], "/git-receive-pack", "only certain downloads"),
        (&["-H", fetch, "-d", "x"], "/git-upload-pack?content=x", "only certain downloads"),
        (&["-H", fetch, "-d", "x"], "/git-receive-pack;/git-upload-pack", "only certain downloads"),
        (&["-H", fetch, "-d", "x"], "/issues%3F/git-upload-pack", "only certain downloads"),
        (&["-H", fetch, "-X", "PUT"], "/git-upload-pack", "only certain downloads"),
        (&["-d", "content=x"], "/git-upload-pack", "Content-Type"),
        (&["-H", fetch, "-H", "X-HTTP-Method: PUT", "-d", "x"], "/git-upload-pack", "could change"),
        (&[], "/HEAD", "only certain downloads"),
    ] {
        let answer = curl(&proxy, &[arguments, &[&format!("{url}{path}")]].concat());
        assert!(answer.contains(cause), "{arguments:?} {path}: {answer}");
    }
    assert!(mirror.upstream.take_seen().is_empty());
}

#[test]
fn npm_installs_a_scoped_package_and_nothing_is_uploaded() {
    let (proxy, mirror) = setup("npm");
    mirror.publish("npm", "@scope/tiny", &[("index.js", "installed")]);
    let url = mirror.url("npm");
    let install = format!(
        "NPM_CONFIG_REGISTRY={url} npm install -s -g --prefix . @scope/tiny; cat lib/node_modules/@scope/tiny/index.js"
    );
    assert_eq!(sh(&proxy, &mirror, &install).ok(), "installed");
    assert!(mirror.upstream.take_seen().iter().any(|it| it.line.contains("@scope%2ftiny")));

    for (arguments, cause) in [
        (&["-X", "PUT", "-d", "x"][..], "only certain downloads"),
        (&["-d", "x"], "only certain downloads"),
        (&["-X", "DELETE"], "only certain downloads"),
        (&["--http1.1", "-H", "Upgrade: websocket"], "only certain downloads"),
        (&["-X", "GET", "-d", "x"], "has no body"),
        (&["-H", "X-HTTP-Method-Override: PUT"], "could change"),
        (&["-H", "X_Method_Override: PUT"], "could change"),
        (&["-G", "-d", "%5Fmethod=PUT"], "could change"),
    ] {
        let answer = curl(&proxy, &[arguments, &[&format!("{url}@scope%2ftiny")]].concat());
        assert!(answer.contains(cause), "{arguments:?}: {answer}");
    }
    assert!(mirror.upstream.take_seen().is_empty());
}

#[test]
fn cargo_fetches_through_a_configuration_in_a_parent_folder() {
    let (proxy, mirror) = setup("cargo");
    mirror.publish("cargo", "tiny", &[("src/lib.rs", "// fetched")]);
    let cargo = std::path::Path::new(env!("CARGO"));
    let script = format!(
        r#"PATH={}:$PATH; mkdir -p linked app/src; ln -s linked .cargo; touch app/src/lib.rs
        echo 'source = {{ crates-io.replace-with = "m", m.registry = "sparse+{}" }}' >linked/config.toml
        printf '[workspace]\n[package]\nname = "app"\n[dependencies]\ntiny = "1"' >app/Cargo.toml
        cd app; CARGO_HOME=$PWD/home cargo fetch -q; cat home/registry/src/*/tiny-1.0.0/src/lib.rs"#,
        cargo.parent().unwrap().display(),
        mirror.url("cargo")
    );
    assert_eq!(sh(&proxy, &mirror, &script).ok(), "// fetched");
}

/// The mirror speaks only TLS.
#[test]
fn a_plain_download_from_a_registry_leaves_the_sandbox_encrypted() {
    let (proxy, _mirror) = setup("apt");
    assert_eq!(curl(&proxy, &["http://mirror.test/debian/pool/a%2bb%7e1.deb"]), "served");
    assert!(curl(&proxy, &["-d", "x", "http://mirror.test/"]).contains("only certain downloads"));
    assert!(curl(&proxy, &["http://mirror.test:81/"]).contains("no rule allows"));
}

#[test]
fn the_dot_in_a_flat_repositorys_path_reaches_neither_the_rules_nor_the_server() {
    let (proxy, mirror) = setup("apt");
    let get = |path| curl(&proxy, &["--path-as-is", &format!("https://mirror.test{path}")]);
    assert_eq!(get("/flat/././Packages?a=/./"), "served");
    assert!(get("/flat/./../Packages").contains("segment"));
    let [seen] = mirror.upstream.take_seen().try_into().unwrap();
    assert!(seen.line.starts_with("GET /flat/Packages?a=/./ "), "{seen:?}");
}
