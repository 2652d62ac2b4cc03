//! apt, with a state of its own: it needs no root, and neither reads nor changes what is installed.

use std::fs;
use std::path::Path;
use std::process::Command;

use super::Package;
use super::package::Fields;
use crate::error::{BuildError, WithPath};
use crate::manifest::{PackageName, Suite};
use crate::scratch::Scratch;
use crate::tool;

pub(super) const HELPER: &str = "/usr/lib/apt/apt-helper";

pub(super) const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

/// All that is taken from the machine's configuration: its proxy, and whether its clock and its
/// mirror are good enough to check a list's age. Its hooks, keys and exemptions are not.
const INHERITED: [&str; 4] =
    ["Acquire::http", "Acquire::https", "Acquire::Check-Date", "Acquire::Check-Valid-Until"];

const SETTINGS: &str = r#"
Dir::Etc::main "/dev/null";
Dir::Etc::parts "/dev/null";
Dir::Etc::sourceparts "/dev/null";
Dir::Etc::preferences "/dev/null";
Dir::Etc::preferencesparts "/dev/null";
APT::Architecture "amd64";
APT::Architectures "amd64";
APT::Cmd::Pattern-Only "true";
APT::Install-Recommends "false";
Acquire::ForceHash "SHA256";
Acquire::Languages "none";
Acquire::Retries "3";
"#;

pub(super) struct Apt(Scratch);

/// apt, once it has fetched a Debian suite's package lists and checked their signatures.
pub(super) struct Lists {
    apt: Apt,
    mirror: String,
}

impl Apt {
    pub(super) fn new() -> Result<Self, BuildError> {
        let mut settings = tool::run(
            Command::new("apt-config").arg("dump").args(INHERITED),
            "read apt's network settings",
        )?;
        settings.extend_from_slice(SETTINGS.as_bytes());
        let state = Scratch::temporary()?;
        let folder = state.path();
        fs::write(folder.join("apt.conf"), settings)
            .and_then(|()| fs::write(folder.join("status"), ""))
            .and_then(|()| fs::create_dir_all(folder.join("lists/partial")))
            .and_then(|()| fs::create_dir_all(folder.join("archives/partial")))
            .with_path(folder)?;
        Ok(Self(state))
    }

    pub(super) fn update(self, mirror: &str, release: Suite) -> Result<Lists, BuildError> {
        let suite = release.name();
        let sources = format!(
            "deb [signed-by={KEYRING}] {mirror}/debian {suite} main\n\
             deb [signed-by={KEYRING}] {mirror}/debian-security {suite}-security main\n"
        );
        fs::write(self.0.path().join("sources.list"), sources).with_path(self.0.path())?;
        // By default, a list that cannot be fetched is only a warning.
        let update = ["update", "--error-on=any"];
        tool::run(self.command("apt-get").args(update), "fetch Debian's package lists")?;
        Ok(Lists { apt: self, mirror: mirror.to_owned() })
    }

    /// `false` if the server says that it has no such file.
    pub(super) fn download(
        &self,
        package: &Package,
        url: &str,
        to: &Path,
    ) -> Result<bool, BuildError> {
        let mut command = self.command(HELPER);
        command.args(["download-file", url]).arg(to);
        command.arg(format!("SHA256:{}", package.sha256));
        match tool::run(&mut command, format_args!("download {package}")) {
            // apt prints the status between the address and the reason.
            Err(BuildError::Tool { complaint, .. })
                if ["  404 ", "  410 "].iter().any(|status| complaint.contains(status)) =>
            {
                Ok(false)
            }
            result => result.map(|_| true),
        }
    }

    fn command(&self, program: &str) -> Command {
        let state = self.0.path();
        let mut command = Command::new(program);
        command.current_dir(state).env("APT_CONFIG", state.join("apt.conf"));
        for (setting, path) in [
            ("Dir::Cache", ""),
            ("Dir::Log", ""),
            ("Dir::State", ""),
            ("Dir::State::status", "status"),
            ("Dir::Etc::sourcelist", "sources.list"),
        ] {
            let mut assignment = std::ffi::OsString::from(format!("{setting}="));
            assignment.push(state.join(path));
            command.arg("-o").arg(assignment);
        }
        command
    }
}

impl Lists {
    /// The newest version of each of `names` and of all that they depend on, in order of name.
    pub(super) fn with_dependencies(&self, names: &[&str]) -> Result<Vec<Package>, BuildError> {
        self.select("install", names)
    }

    /// The newest version of `name`, without what it depends on.
    pub(super) fn alone(&self, name: &str) -> Result<Vec<Package>, BuildError> {
        self.select("download", &[name])
    }

    /// The package that holds the kernel: `name`, or the one that it stands for.
    pub(super) fn kernel(&self, name: &PackageName) -> Result<Package, BuildError> {
        let name = name.as_str();
        let task = format!("find the kernel package {name}");
        let depends = tool::run(self.apt.command("apt-cache").args(["depends", name]), &task)?;
        let depends = String::from_utf8_lossy(&depends);
        let image = depends
            .lines()
            .filter_map(|line| line.trim().strip_prefix("Depends: "))
            .find(|needed| needed.starts_with("linux-image-"));
        let mut found = self.select("download", &[image.unwrap_or(name)])?;
        found.pop().ok_or_else(|| tool::failure(task, "apt offers none"))
    }

    fn select(&self, action: &str, names: &[&str]) -> Result<Vec<Package>, BuildError> {
        let task = "choose the packages";
        let mut command = self.apt.command("apt-get");
        command.args([action, "-qq", "--print-uris", "--"]).args(names);
        let mut packages = String::from_utf8_lossy(&tool::run(&mut command, task)?)
            .lines()
            .map(|line| {
                parse_uri_line(line, &self.mirror).ok_or_else(|| {
                    tool::failure(
                        task,
                        format_args!("expected a URL and its SHA-256 from apt, found {line}"),
                    )
                })
            })
            .collect::<Result<Vec<_>, _>>()?;
        packages.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(packages)
    }
}

/// Reads `'URL' NAME_VERSION_ARCH.deb SIZE SHA256:DIGEST`.
fn parse_uri_line(line: &str, mirror: &str) -> Option<Package> {
    let [url, file, bytes, digest] = line.split(' ').collect::<Vec<_>>()[..] else {
        return None;
    };
    let [name, version, _] = file.split('_').collect::<Vec<_>>()[..] else {
        return None;
    };
    let url = url.strip_prefix('\'')?.strip_suffix('\'')?;
    let path = url.strip_prefix(mirror)?.strip_prefix('/')?;
    Package::try_from(Fields {
        name: name.to_owned().try_into().ok()?,
        version: version.replace("%3a", ":"),
        path: path.replace("%2b", "+").replace("%7e", "~"),
        bytes: bytes.parse().ok()?,
        sha256: digest.strip_prefix("SHA256:")?.parse().ok()?,
    })
    .ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use sealroom_util::Sha256Digest;

    use super::*;

    const MIRROR: &str = "http://mirror";

    #[test]
    fn a_package_needs_the_mirrors_address_and_a_strong_digest() {
        let digest = Sha256Digest::of(b"");
        let good = format!("'{MIRROR}/debian/pool/bc_1_all.deb' bc_1_all.deb 7 SHA256:{digest}");
        assert!(parse_uri_line(&good, MIRROR).is_some());
        for (from, to) in [("SHA256", "MD5Sum"), ("http:", "file:"), (" 7", ""), ("_1", "")] {
            assert_eq!(parse_uri_line(&good.replace(from, to), MIRROR), None, "{from}");
        }
    }

    proptest! {
        #[test]
        fn a_line_reads_whole_or_not_at_all(
            name in "[a-z][a-z0-9+-]{0,20}[a-z]",
            version in "[0-9][a-z0-9+~-]{0,12}",
            bytes: u64,
            digest: [u8; 32],
            cut: prop::sample::Index,
        ) {
            let sha256 = Sha256Digest::from_bytes(digest);
            let path = format!("debian/pool/{name}_{version}_amd64.deb");
            let url = format!("{MIRROR}/{}", path.replace('+', "%2b").replace('~', "%7e"));
            let line = format!("'{url}' {name}_1%3a{version}_amd64.deb {bytes} SHA256:{sha256}");
            let read = parse_uri_line(&line, MIRROR).unwrap();
            prop_assert_eq!((&read.path, read.bytes, read.sha256), (&path, bytes, sha256));
            prop_assert_eq!(read.to_string(), format!("{name} 1:{version}"));
            prop_assert_eq!(parse_uri_line(&line[..cut.index(line.len())], MIRROR), None);
        }
    }
}
