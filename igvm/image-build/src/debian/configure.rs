//! What the scripts of Debian's core packages would have set up, and the settings that let an
//! unattended user install more. Each part applies only if its package is there.

use std::fs;
use std::io;
use std::path::Path;

use sealroom_guest_contract::{CHROMIUM_POLICY, WORKLOAD_UID, WORKSPACE};

use crate::system::{self, USER};
use crate::tree::{Tree, unless_absent};

/// `base-passwd` gives this group the same ID everywhere.
const SHADOW_GID: u32 = 42;

const FOLDERS: [&str; 14] = [
    "/etc/opt",
    "/media",
    "/mnt",
    "/opt",
    "/srv",
    "/usr/local/bin",
    "/usr/local/etc",
    "/usr/local/include",
    "/usr/local/lib",
    "/usr/local/sbin",
    "/usr/local/share/man",
    "/usr/local/src",
    "/var/mail",
    "/var/opt",
];

/// Files that start as a copy of a package's template.
const COPIES: [(&str, &str); 6] = [
    ("/usr/share/base-files/dot.bashrc", "/root/.bashrc"),
    ("/usr/share/base-files/dot.profile", "/root/.profile"),
    ("/usr/share/base-files/profile", "/etc/profile"),
    ("/usr/share/base-passwd/group.master", "/etc/group"),
    ("/usr/share/base-passwd/passwd.master", "/etc/passwd"),
    ("/usr/share/debianutils/shells", "/etc/shells"),
];

/// Links, each made if the image has its target and nothing in its place.
const LINKS: [(&str, &str); 5] = [
    ("/etc/dpkg/origins/default", "/etc/dpkg/origins/debian"),
    ("/etc/localtime", "/usr/share/zoneinfo/Etc/UTC"),
    ("/home/user", WORKSPACE),
    ("/usr/bin/ipython", "/usr/bin/ipython3"),
    ("/usr/bin/python", "/usr/bin/python3"),
];

/// Links to what the running guest makes. They also serve packages that are installed later.
const RUNTIME_LINKS: [(&str, &str); 3] = [
    ("/etc/chromium/policies/managed/sealroom.json", CHROMIUM_POLICY),
    ("/etc/opt/chrome/policies/managed/sealroom.json", CHROMIUM_POLICY),
    ("/var/lock", "/run/lock"),
];

/// Files, each written if the image has the first path.
const FILES: [(&str, &str, &str); 10] = [
    ("/etc/pam.d/other", "/etc/pam.d/common-account", "account required pam_unix.so\n"),
    ("/etc/pam.d/other", "/etc/pam.d/common-auth", "auth required pam_unix.so\n"),
    ("/etc/pam.d/other", "/etc/pam.d/common-password", "password required pam_unix.so yescrypt\n"),
    ("/etc/pam.d/other", "/etc/pam.d/common-session", PAM_SESSION),
    ("/etc/pam.d/other", "/etc/pam.d/common-session-noninteractive", PAM_SESSION),
    ("/etc/pam.d/other", "/etc/environment", ""),
    ("/etc/profile", "/etc/profile.d/sealroom.sh", "PATH=$HOME/.local/bin:$PATH\n"),
    ("/usr/bin/dpkg", "/etc/dpkg/dpkg.cfg.d/sealroom", DPKG_SETTINGS),
    ("/usr/bin/python3", "/etc/python3/debian_config", "[DEFAULT]\nbyte-compile = standard\n"),
    ("/usr/share/zoneinfo", "/etc/timezone", "Etc/UTC\n"),
];

const PAM_SESSION: &str = "session required pam_unix.so\n";

const DPKG_SETTINGS: &str = "\
# Nobody is there to answer a question, and a sandbox's disk does not outlive a crash.
force-confdef
force-confold
force-unsafe-io
# pip may install for the whole system, also after Python is upgraded.
path-exclude /usr/lib/python3*/EXTERNALLY-MANAGED
";

const APT_SETTINGS: &str = r#"// Nobody is there to answer a question, and files may take up memory.
APT::Get::Assume-Yes "true";
APT::Keep-Downloaded-Packages "false";
Acquire::Languages "none";
Dir::Cache::srcpkgcache "";
"#;

/// What `sudo` passes on: the proxy, the CA bundles, and the settings of package managers.
const KEPT_VARIABLES: &str = "*_PROXY *_proxy *_CA_BUNDLE *_CA_CERTS *_CERT SSL_CERT_* GRPC_* \
    APT_CONFIG CARGO_* DEBIAN_FRONTEND GIT_SSL_* GOPROXY GOSUMDB JAVA_TOOL_OPTIONS NODE_* \
    NPM_CONFIG_* npm_config_* PIP_* PLAYWRIGHT_* UV_* YARN_*";

pub(super) fn configure(tree: &Tree) -> io::Result<()> {
    FOLDERS.iter().try_for_each(|folder| tree.add_folder(folder).map(drop))?;
    for (template, path) in COPIES {
        if let Some(text) = read(tree, template)? {
            write(tree, path, &text)?;
        }
    }
    system::prepare_for_guest(tree)?;
    for (path, target) in LINKS {
        if has(tree, target)? && !has(tree, path)? {
            tree.add_link(path, target)?;
        }
    }
    for (path, target) in RUNTIME_LINKS {
        tree.remove(path)?;
        tree.add_link(path, target)?;
    }
    for (condition, path, text) in FILES {
        if has(tree, condition)? {
            write(tree, path, text)?;
        }
    }
    [accounts, apt, certificates, debconf, python, sudo].iter().try_for_each(|part| part(tree))
}

/// Gives the workload's user the folders of `/usr/local`, where pip and npm install.
pub(crate) fn share_usr_local(tree: &Tree) -> io::Result<()> {
    let top = tree.resolve("/usr/local")?;
    let beneath = tree.list(&top)?.into_iter().filter(|(_, kind)| kind.is_dir());
    let mut folders = beneath.map(|(path, _)| path).chain([top]);
    folders.try_for_each(|path| tree.set_owner_and_mode(&path, WORKLOAD_UID, WORKLOAD_UID, 0o755))
}

/// Turns on shadow passwords, which `adduser` expects, and makes bash the user's shell.
fn accounts(tree: &Tree) -> io::Result<()> {
    let mut passwd = read(tree, "/etc/passwd")?.unwrap_or_default();
    if has(tree, "/bin/bash")? {
        passwd = passwd.replace(&format!("{WORKSPACE}:/bin/sh"), &format!("{WORKSPACE}:/bin/bash"));
    }
    if has(tree, "/usr/share/base-passwd")? {
        let names = passwd.lines().filter_map(|line| line.split(':').next());
        let shadow: String = names.map(|name| name.to_owned() + ":*:::::::\n").collect();
        write(tree, "/etc/shadow", &shadow)?;
        tree.set_owner_and_mode("/etc/shadow", 0, SHADOW_GID, 0o640)?;
        passwd = passwd.replace(":*:", ":x:");
    }
    write(tree, "/etc/passwd", &passwd)
}

fn apt(tree: &Tree) -> io::Result<()> {
    if !has(tree, "/usr/bin/apt-get")? {
        return Ok(());
    }
    let release = read(tree, "/etc/os-release")?.unwrap_or_default();
    let suite = release.lines().find_map(|line| line.strip_prefix("VERSION_CODENAME="));
    let suite = suite.unwrap_or("stable");
    let source = |archive: &str, suites: String| {
        format!(
            "Types: deb\nURIs: {}/{archive}\nSuites: {suites}\nComponents: main\nSigned-By: {}\n",
            super::archive::DEBIAN,
            super::apt::KEYRING
        )
    };
    let sources = [
        source("debian", format!("{suite} {suite}-updates")),
        source("debian-security", format!("{suite}-security")),
    ];
    write(tree, "/etc/apt/sources.list.d/debian.sources", &sources.join("\n"))?;
    write(tree, "/etc/apt/apt.conf.d/50sealroom", APT_SETTINGS)?;
    // No init system supervises services, so installing one does not start it.
    tree.add_file("/usr/sbin/policy-rc.d", &b"#!/bin/sh\nexit 101\n"[..], true)
}

pub(super) fn certificates(tree: &Tree) -> io::Result<()> {
    const FOLDER: &str = "/usr/share/ca-certificates";
    let (mut bundle, mut names) = (String::new(), String::new());
    for (path, kind) in tree.list(FOLDER)? {
        if kind.is_file() && path.extension().is_some_and(|it| it == "crt") {
            bundle += read(tree, &path)?.unwrap_or_default().trim_end();
            bundle.push('\n');
            names += &format!("{}\n", path.strip_prefix(FOLDER).unwrap_or(&path).display());
        }
    }
    if bundle.is_empty() {
        return Ok(());
    }
    write(tree, "/etc/ca-certificates.conf", &names)?;
    write(tree, "/etc/ssl/certs/ca-certificates.crt", &bundle)
}

fn debconf(tree: &Tree) -> io::Result<()> {
    const SETTINGS: &str = "/etc/debconf.conf";
    let Some(text) = read(tree, SETTINGS)? else { return Ok(()) };
    write(tree, SETTINGS, &text.replacen("\nConfig:", "\nFrontend: noninteractive\nConfig:", 1))
}

/// Makes the folder that pip installs into.
fn python(tree: &Tree) -> io::Result<()> {
    let program = tree.resolve("/usr/bin/python3")?;
    if let Some(name) = program.file_name().filter(|name| *name != "python3") {
        tree.add_folder(Path::new("/usr/local/lib").join(name).join("dist-packages"))?;
    }
    Ok(())
}

fn sudo(tree: &Tree) -> io::Result<()> {
    const RULES: &str = "/etc/sudoers.d/sealroom";
    if !has(tree, "/etc/sudoers")? {
        return Ok(());
    }
    // With `fqdn`, each call would look up the host's name.
    let rules = format!(
        "Defaults !fqdn, !syslog\nDefaults env_keep += \"{KEPT_VARIABLES}\"\n\
         {USER} ALL=(ALL:ALL) NOPASSWD: ALL\n"
    );
    write(tree, RULES, &rules)?;
    ["/etc/sudoers", RULES].iter().try_for_each(|path| tree.set_owner_and_mode(path, 0, 0, 0o440))
}

pub(super) fn has(tree: &Tree, path: &str) -> io::Result<bool> {
    tree.locate(path)?.try_exists()
}

fn read(tree: &Tree, path: impl AsRef<Path>) -> io::Result<Option<String>> {
    unless_absent(fs::read_to_string(tree.locate(path)?))
}

fn write(tree: &Tree, path: &str, text: &str) -> io::Result<()> {
    tree.add_file(path, text.as_bytes(), false)
}

#[cfg(test)]
mod tests {
    use sealroom_guest_contract::MOUNT_POINTS;

    use super::*;

    fn configured(files: &[(&str, &str)]) -> (tempfile::TempDir, Tree) {
        let folder = tempfile::tempdir().unwrap();
        let tree = Tree::create(folder.path().join("tree")).unwrap();
        files.iter().for_each(|(path, text)| write(&tree, path, text).unwrap());
        configure(&tree).unwrap();
        (folder, tree)
    }

    #[test]
    fn unpacked_packages_become_a_system() {
        let (_folder, tree) = configured(&[
            ("/bin/bash", ""),
            ("/etc/os-release", "ID=debian\nVERSION_CODENAME=trixie\n"),
            ("/usr/bin/apt-get", ""),
            ("/usr/share/base-passwd/passwd.master", "_apt:*:42:65534::/:/bin/false\n"),
            ("/usr/share/ca-certificates/mozilla/b.crt", "B\n"),
            ("/usr/share/ca-certificates/mozilla/a.crt", "A"),
            ("/usr/share/ca-certificates/README", "no"),
        ]);
        let text = |path| read(&tree, path).unwrap().unwrap();
        assert_eq!(text("/etc/ssl/certs/ca-certificates.crt"), "A\nB\n");
        assert_eq!(text("/etc/ca-certificates.conf"), "mozilla/a.crt\nmozilla/b.crt\n");
        assert_eq!(
            text("/etc/passwd"),
            "_apt:x:42:65534::/:/bin/false\nsandbox:x:1000:1000:sandbox:/workspace:/bin/bash\n"
        );
        assert_eq!(text("/etc/shadow"), "_apt:*:::::::\nsandbox:*:::::::\n");
        assert!(text("/etc/apt/sources.list.d/debian.sources").contains(" trixie-security\n"));
        assert_eq!(tree.resolve("/home/user/a").unwrap(), Path::new("/workspace/a"));
        assert!(MOUNT_POINTS.iter().all(|path| tree.locate(path).unwrap().is_dir()));
    }

    #[test]
    fn an_absent_package_gets_no_settings() {
        let (_folder, tree) = configured(&[]);
        for path in ["/etc/apt", "/etc/pam.d", "/etc/shadow", "/etc/sudoers.d", "/usr/bin"] {
            assert!(!has(&tree, path).unwrap(), "{path}");
        }
    }
}
