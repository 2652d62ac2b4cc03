//! Runs each page's `sh` and `python` blocks in order, with the programs of the Debian package and
//! outside the checkout. `tests/manual/PAGE.sh` first prepares what a page assumes.

use std::fs;
use std::path::Path;
use std::process::Command;

use sealroom_tests::{
    Run, Stack, Upstream, built, eventually, processes_under, repository, third_party,
};

use crate::scenarios::each_of;

/// Exempts the block on the next line. The reason follows it.
const NOT_RUN: &str = "<!-- Not run here: ";
/// The operators' guides. They serve on fixed ports, so they run one at a time, and as an unprivileged user.
const OPERATOR_PAGES: [&str; 4] = ["install", "verifier", "hostd", "audit"];

fn script(page: &str) -> String {
    let mut script = String::new();
    let mut lines = page.lines();
    let mut before = "";
    while let Some(line) = lines.next() {
        if let Some(language) = line.strip_prefix("```") {
            let block = lines.by_ref().take_while(|line| *line != "```");
            let block: String = block
                .map(|line| {
                    line.strip_suffix(" &")
                        .map_or(format!("{line}\n"), |server| format!("serve {server}\n"))
                })
                .collect();
            match language {
                _ if before.starts_with(NOT_RUN) => {}
                "sh" => script += &block,
                "python" => script += &format!("python - <<'END'\n{block}END\n"),
                _ => {}
            }
        }
        before = line;
    }
    script
}

fn follow(page: &Path) {
    let name = page.file_stem().unwrap().to_str().unwrap();
    let script = script(&fs::read_to_string(page).unwrap());
    if script.is_empty() || script.contains("grpcurl ") && third_party::conda("grpcurl").is_none() {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let key_service = Upstream::start(None);
    let read =
        |name: &str| fs::read_to_string(repository("tests/manual").join(format!("{name}.sh")));
    let script = read("common").unwrap() + &read(name).unwrap_or_default() + &script;
    fs::write(folder.path().join("page.sh"), script).unwrap();
    let mut bash = Command::new("bash");
    bash.arg("page.sh").current_dir(folder.path()).env_remove("SEALROOM_CONFIG");
    bash.env("SEALROOM_BACKEND", "emulated").env("SEALROOM_WARM", "0");
    bash.env("SEALROOM_KDS_URL", format!("http://127.0.0.1:{}/files", key_service.port));
    bash.env("CHECKOUT", repository("")).env("OVMF", third_party::debian("usr/share/ovmf"));
    bash.env("UNPRIVILEGED", if OPERATOR_PAGES.contains(&name) { "1" } else { "" });
    let outcome = Run::start(&mut bash, b"").slow().finish();
    assert_eq!(
        outcome.code,
        Some(0),
        "{name}: {}{}",
        String::from_utf8_lossy(&outcome.stdout),
        outcome.stderr
    );
    eventually("its processes have ended", || {
        processes_under(folder.path()).is_empty().then_some(())
    });
}

/// Follows every second page among those that have no test of their own.
fn follow_half(first: usize) {
    let mut pages = sealroom_tests::files_under(&repository("docs"));
    pages.retain(|page| OPERATOR_PAGES.iter().all(|name| page.file_stem().unwrap() != *name));
    pages.retain(|page| !page.ends_with("tutorial.md"));
    pages.sort();
    each_of(pages.iter().skip(first).step_by(2).map(|page| (page.display(), || follow(page))));
}

#[test]
fn the_readme_works() {
    follow(&repository("README.md"));
}

#[test]
fn the_tutorial_works() {
    follow(&repository("docs/tutorial.md"));
}

#[test]
fn the_guides_for_operators_work_without_root() {
    each_of(
        OPERATOR_PAGES.map(|name| (name, move || follow(&repository(&format!("docs/{name}.md"))))),
    );
}

#[test]
fn half_of_the_other_pages_work() {
    follow_half(0);
}

#[test]
fn the_other_half_works() {
    follow_half(1);
}

#[test]
fn an_error_says_what_to_do_next() {
    let stack = Stack::up();
    stack.create("absent").fails("Next: check its name");
    stack.sandbox("show", &"0".repeat(32), &[]).fails("Next: `sealroom sandbox list");
    stack.run(&["workspace", "delete", "absent"]).fails("Next: `sealroom workspace list");
    stack.dev("down").ok();
    stack.create("absent").fails("`sealroom dev up");
}

#[test]
fn the_package_has_sound_units_and_help_for_shells() {
    let root = tempfile::tempdir().unwrap();
    let check = r#"set -eux
        dpkg -x "$0"/*.deb .
        zgrep -q 'sealroom sandbox exec' usr/share/man/man1/sealroom-sandbox-exec.1.gz
        SEALROOM_CACHE=$PWD/cache usr/lib/sealroom/sealroom image build coding --locked --lock-file none --out o 2>&1 | grep 'none is missing'
        test -s usr/share/zsh/vendor-completions/_sealroom -a -s usr/share/fish/vendor_completions.d/sealroom.fish
        . usr/share/bash-completion/completions/sealroom
        COMP_WORDS=(sealroom sandbox kil) COMP_CWORD=2
        set +u; _sealroom sealroom kil sandbox; test "$COMPREPLY" = kill
        cp usr/lib/systemd/system/* . && sed -i "s|=/usr/lib|=$PWD/usr/lib|" *.service
        test -z "$(systemd-analyze verify --man=no ./*.service 2>&1 | grep sealroom)"
        systemd-analyze security --offline=true --threshold=20 ./sealroom-verifier.service
        systemd-analyze security --offline=true --threshold=45 ./sealroom-hostd.service"#;
    let mut bash = Command::new("bash");
    Run::start(bash.args(["-c", check]).arg(built("packages")).current_dir(root.path()), b"")
        .finish()
        .ok();
}
