//! Pointing the workload's package managers at the owner's mirrors.

use std::fs;
use std::io;
use std::path::Path;

use sealroom_rules::{Mirror, Protocol, Registry};

pub(crate) const FOLDER: &str = "/run/mirrors";
/// Every image has the link `/.cargo`, which leads here.
const CARGO_FOLDER: &str = "cargo";
const APT_CONFIGURATION: &str = "apt.conf";
const APT_SOURCES: &str = "sources.list";

pub(super) fn variables(mirrors: &[Mirror]) -> impl Iterator<Item = (String, String)> {
    let of_mirror = |mirror: &Mirror| match mirror.registry {
        Registry::Apt => vec![("APT_CONFIG", format!("{FOLDER}/{APT_CONFIGURATION}"))],
        Registry::Pypi => {
            let mut all = vec![("PIP_INDEX_URL", mirror.url()), ("UV_DEFAULT_INDEX", mirror.url())];
            // pip would ignore the index.
            if mirror.protocol == Protocol::Http {
                all.push(("PIP_TRUSTED_HOST", mirror.destination.authority(Protocol::Http)));
            }
            all
        }
        Registry::Npm => vec![("NPM_CONFIG_REGISTRY", mirror.url())],
        Registry::Cargo | Registry::Git => Vec::new(),
    };
    mirrors.iter().flat_map(of_mirror).map(|(name, value)| (name.to_owned(), value))
}

pub(super) fn publish(mirrors: &[Mirror]) -> io::Result<()> {
    let folder = Path::new(FOLDER);
    if mirrors.is_empty() && !folder.join(CARGO_FOLDER).try_exists()? {
        return fs::create_dir_all(folder);
    }
    fs::create_dir_all(folder.join(CARGO_FOLDER))?;
    for (name, text) in files(mirrors, &release().unwrap_or_else(|| "stable".to_owned())) {
        // A running command never reads half a file.
        fs::write(folder.join(".incoming"), text)?;
        fs::rename(folder.join(".incoming"), folder.join(name))?;
    }
    Ok(())
}

fn files(mirrors: &[Mirror], release: &str) -> [(String, String); 3] {
    let of = |registry| mirrors.iter().filter(move |it| it.registry == registry);
    let cargo = of(Registry::Cargo).map(|it| {
        format!(
            "[source.crates-io]\nreplace-with = \"sealroom-mirror\"\n\n\
             [source.sealroom-mirror]\nregistry = \"sparse+{}\"\n",
            it.url()
        )
    });
    // The image's own sources are out of reach, and would make `apt-get update` fail.
    let apt = of(Registry::Apt).take(1).map(|_| {
        format!(
            "Dir::Etc::SourceList \"{FOLDER}/{APT_SOURCES}\";\nDir::Etc::SourceParts \"/dev/null\";\n"
        )
    });
    [
        (APT_SOURCES.to_owned(), of(Registry::Apt).map(|it| it.apt_source(release)).collect()),
        (APT_CONFIGURATION.to_owned(), apt.collect()),
        (format!("{CARGO_FOLDER}/config.toml"), cargo.collect()),
    ]
}

/// The image's release, such as `bookworm`.
fn release() -> Option<String> {
    let text = fs::read_to_string("/usr/lib/os-release").ok()?;
    let name = text.lines().find_map(|line| line.strip_prefix("VERSION_CODENAME="))?;
    Some(name.trim_matches('"').to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_client_is_pointed_at_its_own_mirror_and_no_other_is_touched() {
        let mirrors = ["apt=m.test/debian", "pypi=http://m.test/simple", "cargo=m.test/index"]
            .map(|it| it.parse().unwrap());
        assert_eq!(
            Vec::from_iter(variables(&mirrors).map(|(name, value)| format!("{name}={value}"))),
            [
                "APT_CONFIG=/run/mirrors/apt.conf",
                "PIP_INDEX_URL=http://m.test/simple/",
                "UV_DEFAULT_INDEX=http://m.test/simple/",
                "PIP_TRUSTED_HOST=m.test"
            ]
        );
        let [sources, apt, cargo] = files(&mirrors, "trixie").map(|(_, text)| text);
        assert_eq!(sources, "deb https://m.test/debian/ trixie main\n");
        assert!(apt.contains("/run/mirrors/sources.list"), "{apt}");
        assert!(cargo.contains("\"sparse+https://m.test/index/\""), "{cargo}");
        assert!(files(&mirrors[1..2], "trixie").iter().all(|(_, text)| text.is_empty()));
    }
}
