//! `sbom.json`: an image's components in CycloneDX 1.6, with no time or serial number.

use std::fs::File;
use std::io::{self, Read};

use sealroom_util::Sha256Digest;
use serde_json::{Value, json};

use crate::debian::{Package, TOOLS_RELEASE};
use crate::error::invalid;
use crate::inputs::Inputs;
use crate::manifest::Suite;
use crate::tree::{self, Tree};

const MAX_DATABASE_BYTES: u64 = 64 << 20;
/// Several times what a full desktop installs.
const MAX_INSTALLED: usize = 10_000;
/// For a vendor, a name or a version. The vendor is repeated in every component.
const MAX_FIELD_BYTES: usize = 256;

const RELEASE_FILE: &str = "/etc/os-release";
/// A container's package databases: the file, the purl's type, and the name's and version's keys.
const DATABASES: [[&str; 4]; 2] = [
    ["/var/lib/dpkg/status", "deb", "Package: ", "Version: "],
    ["/lib/apk/db/installed", "apk", "P:", "V:"],
];

pub(crate) fn encode(inputs: &Inputs<'_>, base: &Tree) -> io::Result<Vec<u8>> {
    let debian = |package: &Package, release: Suite| {
        let name = package.name.as_str();
        let version = &package.version;
        let qualifiers = format!("?arch={}&distro={}", package.architecture(), release.name());
        library(name, version, "deb/debian", &qualifiers, Some(package.sha256))
    };
    let hashed =
        |kind, name: &str, digest| json!({ "type": kind, "name": name, "hashes": hashes(digest) });

    let mut components = Vec::new();
    let programs = [
        ("sealroom-stub", inputs.stub),
        ("sealroom-attester", inputs.attester),
        ("sealroom-proxy", inputs.proxy),
    ];
    let kernel = inputs.kernel_build;
    for (name, digest) in
        programs.into_iter().chain(kernel.map(|it| ("sealroom-kernel", it.sha256)))
    {
        let mut program = hashed("application", name, digest);
        program["version"] = inputs.sealroom.into();
        components.push(program);
    }
    components.push(debian(inputs.kernel, kernel.map_or(inputs.release, |it| it.release)));
    components.extend(inputs.packages.iter().map(|it| debian(it, inputs.release)));
    if let Some(image) = inputs.oci {
        components.push(hashed("container", "base", image.config));
        components.extend(installed(base)?);
    }
    for wheel in inputs.wheels {
        components.push(library(&wheel.name(), wheel.version(), "pypi", "", Some(wheel.sha256)));
    }
    components
        .extend(inputs.files.iter().map(|(path, digest)| hashed("file", path.as_str(), *digest)));

    let mut tools: Vec<_> = inputs.tools.iter().map(|it| debian(it, TOOLS_RELEASE)).collect();
    if let Some(kernel) = kernel {
        tools.extend(kernel.tools.iter().map(|it| debian(it, kernel.release)));
    }
    Ok(serde_json::to_vec_pretty(&json!({
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "version": 1,
        "metadata": { "tools": { "components": tools } },
        "components": components,
    }))?)
}

fn hashes(digest: Sha256Digest) -> Value {
    json!([{ "alg": "SHA-256", "content": digest }])
}

fn library(
    name: &str,
    version: &str,
    kind: &str,
    qualifiers: &str,
    digest: Option<Sha256Digest>,
) -> Value {
    let purl = format!("pkg:{kind}/{}@{}{qualifiers}", escape(name), escape(version));
    let mut component =
        json!({ "type": "library", "name": name, "version": version, "purl": purl });
    if let Some(digest) = digest {
        component["hashes"] = hashes(digest);
    }
    component
}

/// Percent-encodes as the purl specification does.
fn escape(text: &str) -> String {
    let escape = |byte: u8| match byte {
        b'.' | b'-' | b'_' | b'~' | b':' => char::from(byte).to_string(),
        _ if byte.is_ascii_alphanumeric() => char::from(byte).to_string(),
        _ => format!("%{byte:02X}"),
    };
    text.bytes().map(escape).collect()
}

/// The packages that a container says it has. Nothing checks that against its files.
fn installed(base: &Tree) -> io::Result<Vec<Value>> {
    let release = read_text(base, RELEASE_FILE)?;
    let vendor = field(&release, "ID=").unwrap_or("unknown").trim_matches('"');
    let vendor = escape(bounded(vendor, RELEASE_FILE)?);
    let mut components = Vec::new();
    for [path, kind, name, version] in DATABASES {
        for stanza in read_text(base, path)?.split("\n\n") {
            let present = field(stanza, "Status: ").is_none_or(|it| it.ends_with(" installed"));
            if let (true, Some(name), Some(version)) =
                (present, field(stanza, name), field(stanza, version))
            {
                if components.len() == MAX_INSTALLED {
                    return Err(invalid(format!(
                        "the base's {path}: expected at most {MAX_INSTALLED} packages"
                    )));
                }
                let name = bounded(name, path)?;
                let version = bounded(version, path)?;
                components.push(library(name, version, &format!("{kind}/{vendor}"), "", None));
            }
        }
    }
    Ok(components)
}

fn bounded<'a>(field: &'a str, path: &str) -> io::Result<&'a str> {
    if field.len() > MAX_FIELD_BYTES {
        return Err(invalid(format!(
            "the base's {path}: expected at most {MAX_FIELD_BYTES} bytes in a field, found {}",
            field.len()
        )));
    }
    Ok(field)
}

fn field<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    text.lines().find_map(|line| line.strip_prefix(key))
}

fn read_text(base: &Tree, path: &str) -> io::Result<String> {
    let mut bytes = Vec::new();
    if let Some(file) = tree::unless_absent(File::open(base.locate(path)?))? {
        file.take(MAX_DATABASE_BYTES).read_to_end(&mut bytes)?;
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_containers_own_packages_are_listed() {
        let folder = tempfile::tempdir().unwrap();
        let tree = Tree::open(folder.path().to_owned());
        let status = "Package: g++\nStatus: install ok installed\nVersion: 4:12+b1\n\n\
                      Package: gone\nStatus: deinstall ok config-files\nVersion: 1\n";
        for (path, text) in [
            ("/etc/os-release", "VERSION_ID=1\nID=\"mint\"\n"),
            ("/var/lib/dpkg/status", status),
            ("/lib/apk/db/installed", "P:musl\nV:1.2-r0\n"),
        ] {
            tree.add_file(path, text.as_bytes(), false).unwrap();
        }
        let purls: Vec<_> = installed(&tree).unwrap().iter().map(|it| it["purl"].clone()).collect();
        assert_eq!(purls, ["pkg:deb/mint/g%2B%2B@4:12%2Bb1", "pkg:apk/mint/musl@1.2-r0"]);
    }

    #[test]
    fn a_containers_word_is_bounded() {
        let list = |lengths: [usize; 3], packages| {
            let folder = tempfile::tempdir().unwrap();
            let tree = Tree::open(folder.path().to_owned());
            let [vendor, name, version] = lengths.map(|length| "a".repeat(length));
            let database = format!("P:{name}\nV:{version}\n\n").repeat(packages);
            tree.add_file(RELEASE_FILE, format!("ID={vendor}").as_bytes(), false).unwrap();
            tree.add_file("/lib/apk/db/installed", database.as_bytes(), false).unwrap();
            installed(&tree).map(|components| components.len()).map_err(|it| it.to_string())
        };
        assert_eq!(list([256; 3], 10_000), Ok(10_000));
        assert!(list([1; 3], 10_001).unwrap_err().contains("at most 10000 packages"));
        for lengths in [[257, 1, 1], [1, 257, 1], [1, 1, 257]] {
            assert!(list(lengths, 1).unwrap_err().contains("at most 256 bytes"));
        }
    }
}
