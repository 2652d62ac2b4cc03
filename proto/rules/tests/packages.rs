//! Rules for package registries, and the owner's mirrors.
#![allow(clippy::unwrap_used, reason = "a failure here is a failed test")]

use proptest::prelude::*;
use sealroom_rules::{Labels, Mirror, Protocol, Rules};

fn allows(rules: &Rules, method: &str, url: &str) -> bool {
    let (host, path) = url.split_at(url.find('/').unwrap());
    let request = Some((method, &path.parse().unwrap()));
    rules.egress.decide(Protocol::Https, &host.parse().unwrap(), request, &Labels::new()).is_ok()
}

fn public() -> Rules {
    let mut rules = Rules::default();
    rules.allow_public_packages();
    rules
}

#[test]
fn the_public_registries_serve_downloads_and_the_host_reads_none() {
    let rules = public();
    for (method, url, is_allowed) in [
        ("GET", "registry.npmjs.org/@scope%2fname", true),
        ("HEAD", "files.pythonhosted.org/packages/a.whl", true),
        ("GET", "gitlab.com/a/b/c.git/info/refs?service=git-upload-pack", true),
        ("POST", "github.com/a/b/git-upload-pack", true),
        ("PUT", "registry.npmjs.org/@scope%2fname", false),
        ("POST", "pypi.org/legacy/git-upload-pack", false),
        ("GET", "upload.pypi.org/legacy/", false),
        ("GET", "github.com/a/b/info/refs?service=git-receive-pack", false),
        ("POST", "github.com/a/b/git-receive-pack", false),
        ("POST", "gitlab.com/api/v4/projects/1/repository/files/git-upload-pack", false),
        ("POST", "codeberg.org//%41pi/v1/repos/a/b/contents/git-upload-pack", false),
        ("GET", "github.com/a/b/issues", false),
    ] {
        assert_eq!(allows(&rules, method, url), is_allowed, "{method} {url}");
    }
    assert!(!rules.egress.rules().iter().any(|rule| rule.host_may_read()));
    assert_eq!(Rules::from_json(&rules.to_json()), Ok(rules));
}

#[test]
fn only_a_download_with_no_rule_for_port_80_is_moved_to_https() {
    let mut rules = public();
    rules.egress.extend(["http://pypi.org", "api.test"].map(|it| it.parse().unwrap()));
    let secured = |it: &str| rules.egress.secured(&it.parse().unwrap()).map(|it| it.to_string());
    assert_eq!(secured("deb.debian.org:80").unwrap(), "deb.debian.org:443");
    assert_eq!(
        ["pypi.org:80", "api.test:80", "deb.debian.org:81"].map(secured),
        [None, None, None]
    );
}

#[test]
fn a_mirror_replaces_the_registries_and_the_mirror_of_its_kind() {
    let mut rules = public();
    let mut use_mirrors = |texts: &[&str]| {
        rules.use_mirrors(&Vec::from_iter(texts.iter().map(|it| it.parse().unwrap())));
        rules.allow_public_packages();
        ["pypi.org/", "a.test/", "b.test/", "index.crates.io/"]
            .map(|url| allows(&rules, "GET", url))
    };
    assert_eq!(use_mirrors(&["pypi=a.test/simple", "npm=a.test/npm"]), [false, true, false, true]);
    assert_eq!(use_mirrors(&["PyPI=b.test"]), [false, true, true, true]);
    assert_eq!(use_mirrors(&["npm=b.test"]), [false, false, true, true]);
    rules.clear_packages();
    assert_eq!(rules, Rules::default());
}

#[test]
fn a_faulty_mirror_or_rule_is_refused_with_its_cause() {
    for (text, cause) in [
        ("mirrors = ['pip=a.test']", "a KIND of"),
        ("mirrors = ['npm=tcp://a.test:1']", "an https or http URL"),
        ("mirrors = ['npm=a.test/?a']", "no query"),
        ("mirrors = ['cargo=a.test/\"']", "an https or http URL"),
        ("mirrors = ['npm=https://me:word@a.test']", "holds no password"),
        ("mirrors = ['npm=a.test main']", "only a mirror for apt"),
        ("mirrors = ['npm=a.test', 'npm=b.test']", "at most one mirror"),
        ("mirrors = ['npm=a.test']", "no egress rule allows"),
        ("egress = [{ host = 'a.test', only = 'download', methods = ['PUT'] }]", "no methods"),
        ("egress = [{ host = 'a.test', only = 'download', action = 'deny' }]", "no action"),
        ("egress = [{ host = 'a.test', only = 'download', protocol = 'tcp', port = 1 }]", "TCP"),
        ("cookies.sites = ['a.test']\negress = [{ host = 'www.a.test' }]", "no egress rule allows"),
        ("cookies.readable = ['a=b']", "the name of a cookie"),
        (
            "cookies.sites = ['a.test:80']\negress = [{ host = 'a.test', protocol = 'http' }]",
            "may read",
        ),
    ] {
        let error = Rules::from_toml(format!("version = 1\n{text}").as_bytes()).unwrap_err();
        assert!(error.to_string().contains(cause), "{text}: {error}");
    }
}

proptest! {
    #[test]
    fn a_mirror_reads_back_as_it_is_shown(
        text in r"(apt|git|cargo)=(\[trusted=yes\] )?(http://|sparse\+https://)?a\.test(:81)?[/a.%2@]{0,6}( [a./]{1,3}){0,2}",
    ) {
        if let Ok(mirror) = text.parse::<Mirror>() {
            prop_assert_eq!(mirror.to_string().parse(), Ok(mirror));
        }
    }
}
