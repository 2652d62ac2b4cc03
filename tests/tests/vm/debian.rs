//! Debian-based images behave as an ordinary Debian machine does.

use std::process::Command;

use sealroom_tests::{Run, Stack, Upstream, built};

use crate::scenarios::each_of;

/// A flat repository. The package's script uses each helper that Debian's own packages count on.
const MAKE_PACKAGE: &str = r#"set -e
mkdir -p p/DEBIAN p/usr/bin p/usr/lib/python3/dist-packages
printf 'Package: probe\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: probe\nDepends: adduser, debconf, libc6, python3:any\n' >p/DEBIAN/control
printf 'Template: probe/word\nType: string\nDefault: unasked\nDescription: word\n' >p/DEBIAN/templates
echo 'activate-noawait ldconfig' >p/DEBIAN/triggers
cat >p/DEBIAN/postinst <<'END'
#!/bin/sh -e
. /usr/share/debconf/confmodule
db_input critical probe/word || true
db_go
db_get probe/word
echo "$RET" >/etc/probe
adduser --quiet --system --group probe
py3compile -p probe
update-alternatives --install /usr/bin/pager pager /usr/bin/probe 99
END
printf '#!/bin/sh\necho probed\n' >p/usr/bin/probe
touch p/usr/lib/python3/dist-packages/probe.py
chmod -R 755 p
dpkg-deb --root-owner-group --build p probe.deb
{ cat p/DEBIAN/control; echo "Filename: probe.deb"; echo "Size: $(wc -c <probe.deb)"; echo "SHA256: $(sha256sum probe.deb | cut -c-64)"; } >Packages"#;

const USE_TOOLCHAINS: &str = r#"set -e
echo 'int main() { __builtin_puts("c++"); }' >a.cc && make -s a && ./a
cargo new -q --vcs none hello && (cd hello && cargo run -q)
mkdir tool && echo '{"name": "tool", "version": "1.0.0", "bin": {"tool": "tool.js"}}' >tool/package.json
printf '#!/usr/bin/env node\nconsole.log("node")\n' >tool/tool.js
npm install --global --silent --offline ./tool && tool
uv venv -q && .venv/bin/python -c 'print("uv")'
echo 'def test_it(): pass' >test_it.py && pytest -q >/dev/null
sudo dpkg --audit && . /etc/os-release && echo $VERSION_ID"#;

#[test]
fn the_default_image_is_a_debian_system() {
    let stack = Stack::up().slow();
    let mirror = Upstream::start(Some("localhost"));
    let mut make = Command::new("sh");
    Run::start(make.args(["-c", MAKE_PACKAGE]).current_dir(mirror.files()), b"").finish().ok();
    let source = format!("apt=[trusted=yes] https://localhost:{}/files/ ./", mirror.port);
    let flags = ["--package-mirror", &source, "--upstream-ca", &mirror.root_file()];
    stack.run(&[&["workload", "create", "work"][..], &flags].concat()).ok();
    let id = stack.create("work").ok();
    let sh = &|script: &str| stack.sh(&id, &format!("set -e\n{script}")).ok();
    each_of(scenarios![
        the_usual_commands_are_there(sh),
        sudo_asks_nothing_and_keeps_the_proxy(sh),
        a_package_installs_with_its_script_and_triggers(sh),
        bytecode_is_used_until_its_source_is_edited(sh),
    ]);
}

fn the_usual_commands_are_there(sh: &dyn Fn(&str) -> String) {
    sh("which awk diff editor git ipython jq pager patch pip ps python unzip wget");
    assert_eq!(sh("realpath ~ /home/user"), "/workspace\n/workspace");
    sh("touch /usr/local/bin/mine /usr/local/lib/python3.11/dist-packages/mine.py");
    assert_eq!(sh("find /usr/lib/python3.11 -maxdepth 1 -name EXTERNALLY-MANAGED"), "");
}

fn sudo_asks_nothing_and_keeps_the_proxy(sh: &dyn Fn(&str) -> String) {
    let show = "printenv https_proxy NO_PROXY SSL_CERT_FILE PIP_CERT APT_CONFIG";
    assert_eq!(sh(&format!("sudo sh -c 'id -u; {show}' 2>&1")), format!("0\n{}", sh(show)));
}

fn a_package_installs_with_its_script_and_triggers(sh: &dyn Fn(&str) -> String) {
    let log = sh("sudo apt-get update && sudo apt-get install probe");
    assert!(log.contains("Processing triggers for libc-bin"), "{log}");
    assert_eq!(sh("pager; cat /etc/probe; id -gn probe; dpkg --audit"), "probed\nunasked\nprobe");
    sh("ls /usr/lib/python3/dist-packages/__pycache__/probe.*");
}

fn bytecode_is_used_until_its_source_is_edited(sh: &dyn Fn(&str) -> String) {
    let imports = sh("python -v -c 'import colorsys' 2>&1");
    assert!(imports.contains("colorsys.cpython-311.pyc matches"), "{imports}");
    sh("echo 'print(42)' | sudo tee -a /usr/lib/python3.11/colorsys.py");
    assert_eq!(sh("python -c 'import colorsys'"), "42");
}

#[test]
#[ignore = "the image takes minutes to build"]
fn the_coding_image_builds_c_rust_node_and_python_projects_on_debian_13() {
    let stack = Stack::up().slow();
    let image = built("images/coding");
    stack.run(&["workload", "create", "work", "--image", image.to_str().unwrap()]).ok();
    let id = stack.run(&["sandbox", "create", "--workload", "work", "--memory", "1G"]).ok();
    assert_eq!(stack.sh(&id, USE_TOOLCHAINS).ok(), "c++\nHello, world!\nnode\nuv\n13");
}
