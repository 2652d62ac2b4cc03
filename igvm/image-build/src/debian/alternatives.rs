//! The links that packages' scripts ask `update-alternatives` for, such as `cc`, `awk` and `pager`.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use super::script;
use crate::tree::{Tree, unless_absent};

const LINKS: &str = "/etc/alternatives";
const RECORDS: &str = "/var/lib/dpkg/alternatives";

/// The link groups, by name.
#[derive(Default)]
pub(super) struct Alternatives(BTreeMap<String, Group>);

#[derive(Default)]
struct Group {
    link: String,
    /// The links that follow the main one, by name.
    slaves: BTreeMap<String, String>,
    /// By the target of the main link.
    choices: BTreeMap<String, Choice>,
}

struct Choice {
    priority: i32,
    /// Targets, by the name of the link.
    slaves: BTreeMap<String, String>,
}

impl Alternatives {
    /// Notes each `update-alternatives --install` in `script` whose target `tree` has.
    pub(super) fn read(&mut self, tree: &Tree, script: &str) -> io::Result<()> {
        if !script.contains("update-alternatives") {
            return Ok(());
        }
        for words in script::commands(script)? {
            if !words.first().is_some_and(|program| program.ends_with("update-alternatives")) {
                continue;
            }
            let Some([_, link, name, target, priority]) =
                words.windows(5).find(|it| it[0] == "--install" && is_link(it))
            else {
                continue;
            };
            let Ok(priority) = priority.parse() else { continue };
            if !tree.locate(target)?.is_file() {
                continue;
            }
            let group = self.0.entry(name.clone()).or_default();
            group.link.clone_from(link);
            let mut slaves = BTreeMap::new();
            for slave in words.windows(4).filter(|it| it[0] == "--slave" && is_link(it)) {
                group.slaves.insert(slave[2].clone(), slave[1].clone());
                slaves.insert(slave[2].clone(), slave[3].clone());
            }
            group.choices.insert(target.clone(), Choice { priority, slaves });
        }
        Ok(())
    }

    /// Links each group to its choice of highest priority, and records it as dpkg does.
    pub(super) fn install(&self, tree: &Tree) -> io::Result<()> {
        for (name, group) in &self.0 {
            let best = group.choices.iter().max_by_key(|(_, choice)| choice.priority);
            let Some((target, choice)) = best else { continue };
            add_links(tree, &group.link, name, target)?;
            for (name, link) in &group.slaves {
                if let Some(target) = choice.slaves.get(name) {
                    add_links(tree, link, name, target)?;
                }
            }
            tree.add_file(Path::new(RECORDS).join(name), group.record().as_bytes(), false)?;
        }
        Ok(())
    }
}

impl Group {
    fn record(&self) -> String {
        let mut record = format!("auto\n{}\n", self.link);
        record.extend(self.slaves.iter().map(|(name, link)| format!("{name}\n{link}\n")));
        record.push('\n');
        for (target, choice) in &self.choices {
            record += &format!("{target}\n{}\n", choice.priority);
            for name in self.slaves.keys() {
                record += choice.slaves.get(name).map_or("", String::as_str);
                record.push('\n');
            }
        }
        record + "\n"
    }
}

/// Whether an option is followed by a link's path, its name and its target.
fn is_link(words: &[String]) -> bool {
    matches!(words, [_, link, name, target, ..]
        if link.starts_with('/') && target.starts_with('/') && !name.contains('/'))
}

/// Like dpkg, links to nothing that is absent, such as a manual, and replaces no package's file.
fn add_links(tree: &Tree, link: &str, name: &str, target: &str) -> io::Result<()> {
    let is_free = unless_absent(tree.locate_unfollowed(link)?.symlink_metadata())?.is_none();
    if is_free && tree.locate(target)?.try_exists()? {
        let choice = Path::new(LINKS).join(name);
        tree.add_link(&choice, target)?;
        tree.add_link(link, choice)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn the_highest_priority_that_is_present_is_linked_and_all_are_recorded() {
        let folder = tempfile::tempdir().unwrap();
        let tree = Tree::create(folder.path().join("tree")).unwrap();
        for path in ["/bin/gawk", "/bin/mawk", "/bin/own"] {
            tree.add_file(path, io::empty(), true).unwrap();
        }
        let script = "update-alternatives --quiet --install /bin/awk awk /bin/gawk 10 \
                --slave /bin/nawk nawk /bin/gawk --slave /man/awk.1 awk.1 /man/gawk.1
            update-alternatives --install /bin/awk awk /bin/mawk 5
            update-alternatives --install /bin/awk awk /bin/absent 99
            update-alternatives --install /bin/own own /bin/mawk 5
            update-alternatives --install /bin/odd ../odd /bin/mawk 5
            echo update-alternatives --install /bin/said said /bin/mawk 5";
        let mut alternatives = Alternatives::default();
        alternatives.read(&tree, script).unwrap();
        alternatives.install(&tree).unwrap();

        for (path, target) in [("awk", "gawk"), ("nawk", "gawk"), ("own", "own")] {
            let bin = Path::new("/bin");
            assert_eq!(tree.resolve(bin.join(path)).unwrap(), bin.join(target));
        }
        assert_eq!(tree.list("/bin").unwrap().len(), 5);
        assert_eq!(tree.list(LINKS).unwrap().len(), 2);
        assert_eq!(
            fs::read_to_string(tree.locate(format!("{RECORDS}/awk")).unwrap()).unwrap(),
            "auto\n/bin/awk\nawk.1\n/man/awk.1\nnawk\n/bin/nawk\n\n\
             /bin/gawk\n10\n/man/gawk.1\n/bin/gawk\n/bin/mawk\n5\n\n\n\n"
        );
    }
}
