//! Wheels, and their installation as the binary distribution format lays it down.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Component, Path, PathBuf};

use sealroom_util::Sha256Digest;
use serde::{Deserialize, Serialize};
use zip::ZipArchive;

use super::Interpreter;
use crate::error::invalid;
use crate::tree::Tree;

/// For all of an image's wheels together.
const MAX_UNPACKED_BYTES: u64 = 16 << 30;
/// With the folders that they imply and the commands that they ask for.
const MAX_MEMBERS: usize = 500_000;
/// A wheel may unpack to this many times its size, and a MiB.
const MAX_RATIO: u64 = 100;
const MAX_TEXT_BYTES: u64 = 1 << 20;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Wheel {
    pub(super) file: FileName,
    pub(crate) sha256: Sha256Digest,
}

/// `NAME-VERSION-TAGS.whl`
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct FileName(String);

impl FileName {
    pub(super) fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for FileName {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let valid = name.ends_with(".whl")
            && name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.split('-').count() >= 5
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.+!".contains(c));
        if !valid {
            return Err(format!("expected the name of a wheel's file, found {name:.200?}"));
        }
        Ok(Self(name))
    }
}

impl Wheel {
    pub(crate) fn name(&self) -> String {
        self.file.0.split('-').next().unwrap_or_default().to_lowercase().replace(['_', '.'], "-")
    }

    pub(crate) fn version(&self) -> &str {
        self.file.0.split('-').nth(1).unwrap_or_default()
    }
}

pub(super) struct Installer<'a> {
    tree: &'a Tree,
    python: &'a Interpreter,
    bytes: u64,
    members: usize,
}

impl<'a> Installer<'a> {
    pub(super) fn new(tree: &'a Tree, python: &'a Interpreter) -> Self {
        Self { tree, python, bytes: 0, members: 0 }
    }

    pub(super) fn install(&mut self, wheel: &Path) -> io::Result<()> {
        let file = File::open(wheel)?;
        let in_ratio = self.bytes + file.metadata()?.len() * MAX_RATIO + (1 << 20);
        let limit = in_ratio.min(MAX_UNPACKED_BYTES);
        let mut archive = ZipArchive::new(BufReader::new(file))?;
        self.count(archive.len())?;
        for index in 0..archive.len() {
            let member = archive.by_index(index)?;
            self.bytes = self.bytes.saturating_add(member.size());
            if self.bytes > limit {
                return Err(invalid(format!(
                    "the wheel unpacks to more than {MAX_RATIO} times its size, or the wheels to more than {MAX_UNPACKED_BYTES} bytes"
                )));
            }
            if !member.is_dir() {
                let name = member.name().to_owned();
                let size = member.size();
                let executable = member.unix_mode().is_some_and(|mode| mode & 0o111 != 0);
                self.add(&name, member.take(size), executable)
                    .map_err(|cause| invalid(format!("{name:.200?}: {cause}")))?;
            }
        }
        Ok(())
    }

    fn add(&mut self, name: &str, mut content: impl Read, executable: bool) -> io::Result<()> {
        if !Path::new(name).components().all(|part| matches!(part, Component::Normal(_))) {
            return Err(invalid("expected a path inside the wheel"));
        }
        let Interpreter { prefix, site, .. } = self.python;
        let path: PathBuf = match name.splitn(3, '/').collect::<Vec<_>>()[..] {
            [top, scheme, rest] if top.ends_with(".data") => {
                let rest = rest.trim_start_matches('/');
                match scheme {
                    "purelib" | "platlib" => site.join(rest),
                    "data" => prefix.join(rest),
                    "headers" => prefix.join("include").join(rest),
                    "scripts" => return self.add_script(rest, content),
                    _ => {
                        return Err(invalid("expected purelib, platlib, data, headers or scripts"));
                    }
                }
            }
            [top, "entry_points.txt"] if top.ends_with(".dist-info") => {
                let mut text = String::new();
                content.by_ref().take(MAX_TEXT_BYTES).read_to_string(&mut text)?;
                for (command, script) in commands(&text)? {
                    self.count(1)?;
                    self.add_script(command, script.as_bytes())?;
                }
                return self.add_file(&site.join(name), text.as_bytes().chain(content), false);
            }
            _ => site.join(name),
        };
        self.add_file(&path, content, executable)
    }

    fn add_script(&mut self, name: &str, content: impl Read) -> io::Result<()> {
        let mut content = BufReader::new(content);
        let mut first = Vec::new();
        content.by_ref().take(MAX_TEXT_BYTES).read_until(b'\n', &mut first)?;
        if first.starts_with(b"#!python") {
            first = format!("#!{}\n", self.python.program.display()).into_bytes();
        }
        let path = self.python.prefix.join("bin").join(name);
        self.add_file(&path, first.as_slice().chain(content), true)
    }

    fn add_file(&mut self, path: &Path, content: impl Read, executable: bool) -> io::Result<()> {
        let host_path = self.tree.locate_unfollowed(path)?;
        self.count(host_path.ancestors().skip(1).take_while(|folder| !folder.is_dir()).count())?;
        self.tree.add_file(path, content, executable)
    }

    fn count(&mut self, members: usize) -> io::Result<()> {
        self.members += members;
        if self.members > MAX_MEMBERS {
            return Err(invalid(format!("the wheels have more than {MAX_MEMBERS} members")));
        }
        Ok(())
    }
}

/// The commands that `entry_points.txt` asks for, each with its script.
fn commands(entry_points: &str) -> io::Result<Vec<(&str, String)>> {
    let word = |text: &str, extra: &str| {
        text.starts_with(|c: char| c.is_alphanumeric() || c == '_')
            && text.chars().all(|c| c.is_alphanumeric() || extra.contains(c))
    };
    let mut commands = Vec::new();
    let mut wanted = false;
    for line in entry_points.lines().map(str::trim) {
        if line.starts_with('[') {
            wanted = matches!(line, "[console_scripts]" | "[gui_scripts]");
        } else if wanted && !line.is_empty() && !line.starts_with(['#', ';']) {
            let parts = line.split(['=', ':', '[']).map(str::trim).collect::<Vec<_>>();
            match parts[..] {
                [name, module, function, ..]
                    if word(name, "_.-+") && word(module, "_.") && word(function, "_.") =>
                {
                    let object = function.split('.').next().unwrap_or(function);
                    commands.push((
                        name,
                        format!(
                            "#!python\nimport sys\nfrom {module} import {object}\n\
                         if __name__ == \"__main__\":\n    sys.exit({function}())\n"
                        ),
                    ));
                }
                _ => {
                    return Err(invalid(format!(
                        "expected NAME = MODULE:FUNCTION, found {line:.80?}"
                    )));
                }
            }
        }
    }
    Ok(commands)
}

#[cfg(test)]
mod tests;
