//! The TOML file that describes an image.

mod implied;
mod names;
mod process;
mod requirements;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use sealroom_boot_layout::machine::MAX_VCPUS;
use sealroom_util::file::{self, FileError};
use sealroom_util::text::{self, TextError};
use serde::{Deserialize, Serialize};

pub(crate) use self::names::{GuestPath, PackageName, require_visible};
use self::process::{Argument, ModuleName, VariableName};
pub(crate) use self::requirements::Requirement;
use crate::container::Container;
use crate::debian::Wanted;
use crate::error::{BuildError, WithPath};
use crate::oci::Process;
use crate::tree;

const VERSION: u32 = 1;

/// A description of an image, checked as far as it can be without building it.
#[derive(Debug, PartialEq, Eq)]
pub struct Manifest {
    path: PathBuf,
    lock: PathBuf,
    /// Whether it stands for a Dockerfile, an archive or a reference, and has no file of its own.
    is_implied: bool,
    pub(crate) document: Document,
    /// Those of the manifest itself, and those of the file that it names.
    pub(crate) requirements: BTreeSet<Requirement>,
}

#[derive(Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Document {
    version: Version,
    #[serde(default)]
    vcpus: VcpuCounts,
    entry: Option<Vec<Argument>>,
    user: Option<Argument>,
    directory: Option<Argument>,
    #[serde(default)]
    environment: BTreeMap<VariableName, Argument>,
    kernel: Option<Kernel>,
    base: Base,
    #[serde(default)]
    python: Python,
    #[serde(default)]
    pub(crate) files: BTreeMap<GuestPath, File>,
}

#[derive(Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
struct Kernel {
    package: PackageName,
}

#[derive(Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Python {
    requirements: BTreeSet<Requirement>,
    requirements_file: Option<PathBuf>,
    preload: Vec<ModuleName>,
}

/// Where the root's content comes from.
#[derive(Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase", deny_unknown_fields)]
enum Base {
    Debian {
        release: Suite,
        packages: BTreeSet<PackageName>,
    },
    #[serde(alias = "docker")]
    Oci(Container),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Suite {
    Bookworm,
    Trixie,
}

impl Suite {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Bookworm => "bookworm",
            Self::Trixie => "trixie",
        }
    }
}

#[derive(Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "FileFields")]
pub(crate) struct File {
    pub(crate) content: Content,
    pub(crate) executable: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Content {
    Text(String),
    Source(PathBuf),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct FileFields {
    text: Option<String>,
    source: Option<PathBuf>,
    #[serde(default)]
    executable: bool,
}

#[derive(Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "u32")]
struct Version;

#[derive(Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "BTreeSet<u32>")]
struct VcpuCounts(BTreeSet<u32>);

impl Manifest {
    /// Reads the manifest at `path`.
    pub fn read(path: &Path) -> Result<Self, FileError> {
        let bytes = file::read(path, file::MAX_TOML_BYTES)?;
        let document = Document::parse(&bytes).map_err(|cause| FileError::new(path, cause))?;
        let requirements = document.python.requirements.clone();
        let mut manifest = Self {
            path: path.to_owned(),
            lock: path.with_extension("lock"),
            is_implied: false,
            document,
            requirements,
        };
        if let Some(file) = &manifest.document.python.requirements_file {
            manifest.requirements.extend(requirements::read(&manifest.beside(file))?);
        }
        Ok(manifest)
    }

    /// Its lock file, which by default has its own path with the extension `lock`.
    pub fn lock_path(&self) -> PathBuf {
        self.lock.clone()
    }

    /// As [`Self::lock_path`], absolute and without links. The file need not exist.
    pub(crate) fn real_lock_path(&self) -> Result<PathBuf, BuildError> {
        let (folder, name) = tree::split(&self.lock).with_path(&self.lock)?;
        Ok(folder.join(".").canonicalize().with_path(folder)?.join(name))
    }

    /// The same manifest with another lock file.
    #[must_use]
    pub fn locked_by(self, lock: PathBuf) -> Self {
        Self { lock, ..self }
    }

    /// Resolves `path` against the manifest's folder.
    pub(crate) fn beside(&self, path: &Path) -> PathBuf {
        self.path.parent().unwrap_or(&self.path).join(path)
    }

    pub(crate) fn debian(&self) -> Wanted {
        let (release, packages) = match &self.document.base {
            Base::Debian { release, packages } => (*release, Some(packages.clone())),
            Base::Oci(_) => (Suite::Bookworm, None),
        };
        let kernel = self.document.kernel.as_ref().map(|kernel| kernel.package.clone());
        Wanted { release, kernel, packages }
    }

    pub(crate) fn container(&self) -> Option<&Container> {
        let Base::Oci(container) = &self.document.base else { return None };
        Some(container)
    }

    pub(crate) fn has_entry(&self) -> bool {
        self.document.entry.is_some()
    }

    pub(crate) fn preload(&self) -> Vec<String> {
        self.document.python.preload.iter().map(|name| name.0.clone()).collect()
    }

    pub(crate) fn is_implied(&self) -> bool {
        self.is_implied
    }

    /// What the manifest says replaces what its `base` says.
    pub(crate) fn over(&self, base: Process) -> Process {
        let Document { entry, user, directory, environment: own, .. } = &self.document;
        let text = |argument: &Argument| argument.0.clone();
        let mut environment = base.environment;
        environment.extend(own.iter().map(|(name, value)| (name.0.clone(), text(value))));
        Process {
            environment,
            entry: entry.as_ref().map_or(base.entry, |words| words.iter().map(text).collect()),
            user: user.as_ref().map(text).or(base.user),
            directory: directory.as_ref().map(text).or(base.directory),
        }
    }

    pub(crate) fn vcpus(&self) -> Vec<u32> {
        self.document.vcpus.0.iter().copied().collect()
    }
}

impl Document {
    fn parse(bytes: &[u8]) -> Result<Self, TextError> {
        #[derive(Deserialize)]
        struct Header {
            version: Version,
        }
        // A later version is refused as such, and not for the first key that it adds.
        let Header { version: Version } = text::parse_toml(bytes)?;
        text::parse_toml(bytes)
    }
}

impl TryFrom<u32> for Version {
    type Error = String;

    fn try_from(version: u32) -> Result<Self, String> {
        match version {
            VERSION => Ok(Self),
            _ => Err(format!("expected manifest version {VERSION}, found {version}")),
        }
    }
}

impl Default for VcpuCounts {
    fn default() -> Self {
        Self([1, 2, 4].into())
    }
}

impl TryFrom<BTreeSet<u32>> for VcpuCounts {
    type Error = String;

    fn try_from(counts: BTreeSet<u32>) -> Result<Self, String> {
        match counts.iter().find(|count| !(1..=MAX_VCPUS).contains(count)) {
            Some(count) => Err(format!("expected 1 to {MAX_VCPUS} vCPUs, found {count}")),
            None if counts.is_empty() => Err("expected at least one vCPU count".to_owned()),
            None => Ok(Self(counts)),
        }
    }
}

impl TryFrom<FileFields> for File {
    type Error = &'static str;

    fn try_from(fields: FileFields) -> Result<Self, Self::Error> {
        let content = match (fields.text, fields.source) {
            (Some(text), None) => Content::Text(text),
            (None, Some(source)) => Content::Source(source),
            _ => return Err("expected a file to have either `text` or `source`"),
        };
        Ok(Self { content, executable: fields.executable })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const DEFAULT: &str = include_str!("../../../images/default.toml");
    const SMALL: &str = r#"version = 1
[kernel]
package = "linux"
[base.debian]
release = "bookworm"
packages = ["dash", "curl"]
[files."/etc/motd"]
text = """a
b"""
"#;

    fn parse(text: &str) -> Result<Document, TextError> {
        Document::parse(text.as_bytes())
    }

    #[test]
    fn the_default_image_has_the_default_vcpu_counts() {
        assert_eq!(parse(DEFAULT).unwrap().vcpus, parse(SMALL).unwrap().vcpus);
    }

    #[test]
    fn order_repeats_and_line_ends_make_no_difference() {
        let untidy = SMALL
            .replace(r#""dash", "curl""#, r#""Curl", "dash", "curl""#)
            .replace("version = 1", "\u{feff}version = 1\n\nvcpus = [4, 1, 2, 1]")
            .replace('\n', "\r\n");
        assert_eq!(parse(&untidy).unwrap(), parse(SMALL).unwrap());
    }

    #[test]
    fn each_fault_gets_its_line_and_cause() {
        for (from, to, complaint) in [
            ("version = 1", "", "missing field `version`"),
            (
                "version = 1",
                "added = 1\nversion = 2",
                "line 2: expected manifest version 1, found 2",
            ),
            ("[kernel]", "cpus = 1\n[kernel]", "line 2: unknown field `cpus`"),
            ("[kernel]", "vcpus = []\n[kernel]", "line 2: expected at least one"),
            ("[kernel]", "vcpus = [1, 0]\n[kernel]", "vCPUs, found 0"),
            ("[kernel]", "vcpus = [9999]\n[kernel]", "vCPUs, found 9999"),
            ("[kernel]", "[kernel]\nargs = 1", "line 3: unknown field `args`"),
            ("base.debian", "base.alpine", "line 4: unknown variant `alpine`"),
            ("release =", "mirror = 1\nrelease =", "mirror"),
            ("bookworm", "sid", "line 5: unknown variant `sid`"),
            ("curl", "-y", "line 6: expected the name of a Debian package"),
            ("[kernel]", "entry = 'a b'\n[kernel]", "line 2: invalid type: string"),
            ("[kernel]", "entry = [\"\\u0000\"]\n[kernel]", "line 2: expected text without NUL"),
            ("[kernel]", "environment.'A=B' = ''\n[kernel]", "line 2: expected a variable's name"),
            (
                "[kernel]",
                "python.requirements = ['-e .']\n[kernel]",
                "line 2: expected a requirement",
            ),
            ("[kernel]", "python.preload = ['a..b']\n[kernel]", "line 2: expected a module"),
            ("[kernel]", "python.preload = ['a-b']\n[kernel]", "line 2: expected a module"),
            ("[kernel]", "python.index = ''\n[kernel]", "line 2: unknown field `index`"),
            ("/etc/motd", "/etc/sealroom/settings.json", "line 7: the build writes"),
            ("/etc/motd", "/run/motd", "line 7: the guest mounts over /run"),
            ("text =", "source = 'a'\ntext =", "line 7: expected a file to have either"),
            ("text =", "[files.'/a']\ntext =", "line 7: expected a file to have either"),
            ("text =", "mode = 1\ntext =", "line 8: unknown field `mode`"),
            ("text =", "[files.'/etc/motd']\ntext =", "line 8: duplicate key"),
        ] {
            let error = parse(&SMALL.replace(from, to)).unwrap_err().to_string();
            assert!(error.contains(complaint), "{to}: {error}");
        }
    }

    proptest! {
        #[test]
        fn a_damaged_manifest_reads_or_names_one_of_its_lines(
            at in 0..SMALL.len(),
            damage in "[ -~\n]{1,8}",
        ) {
            let text = format!("{}{damage}{}", &SMALL[..at], &SMALL[at + 1..]);
            if let Err(error) = parse(&text) {
                let lines = 1..=text.split('\n').count();
                let named = matches!(error, TextError::Toml { line, .. } if lines.contains(&line));
                prop_assert!(named);
            }
        }
    }
}
