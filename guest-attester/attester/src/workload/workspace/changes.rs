//! Whether `/workspace` or the system has changed, detected from metadata alone. The untrusted host controls the
//! clock, so this only decides when to save. What is saved is decided by content.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use sealroom_guest_boot::{LAYER, WORKSPACE};
use sealroom_proto::v1::Unsaved;
use walkdir::WalkDir;

const MAX_NAMED: usize = 10;
/// How the paths of other shared mappings start, after their slash.
const NEVER_SAVED: [&str; 6] = ["dev/", "run/", "tmp/", "memfd:", "SYSV", "["];

type Time = (i64, i64);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Snapshot {
    /// A hash of each entry's inode, size and time of change, independent of their order.
    digest: u64,
    /// The same for the layer's folders, by what the workload can change of them.
    system_folders: u64,
    latest: Time,
    /// Whether a file was mapped for writing. The process may be gone by the next snapshot.
    was_mapped: bool,
}

impl Snapshot {
    pub(super) fn take() -> Self {
        Self::visiting(|_, _| {})
    }

    fn visiting(mut visit: impl FnMut(&Path, Time)) -> Self {
        let mut snapshot = Self { was_mapped: is_mapped_for_writing(), ..Self::default() };
        // An entry that is deleted during the walk still shows as a change of its folder.
        for entry in [WORKSPACE, LAYER].into_iter().flat_map(WalkDir::new).flatten() {
            let Ok(metadata) = entry.metadata() else { continue };
            let mut hasher = DefaultHasher::new();
            // overlayfs marks a restored folder when it is first read, which is no change of the workload's.
            if metadata.is_dir() && entry.path().starts_with(LAYER) {
                let modified = (metadata.mtime(), metadata.mtime_nsec());
                (metadata.ino(), modified, metadata.mode(), metadata.uid(), metadata.gid())
                    .hash(&mut hasher);
                snapshot.system_folders = snapshot.system_folders.wrapping_add(hasher.finish());
                continue;
            }
            let changed = (metadata.ctime(), metadata.ctime_nsec());
            (metadata.ino(), metadata.len(), changed).hash(&mut hasher);
            snapshot.digest = snapshot.digest.wrapping_add(hasher.finish());
            snapshot.latest = snapshot.latest.max(changed);
            visit(entry.path(), changed);
        }
        snapshot
    }

    pub(super) fn changes_since(self) -> Unsaved {
        let mut unsaved = Unsaved::default();
        let mut note = |path: &Path| {
            let name = path.to_string_lossy();
            let name = name.strip_prefix(LAYER).unwrap_or_else(|| {
                name.strip_prefix(WORKSPACE).unwrap_or(&name).trim_start_matches('/')
            });
            unsaved.count += 1;
            if unsaved.paths.len() < MAX_NAMED {
                unsaved.paths.push(if name.is_empty() {
                    ".".to_owned()
                } else {
                    format!("{name:.256}")
                });
            }
        };
        let (mut is_named, mut is_system_named) = (false, false);
        let now = Self::visiting(|path, changed| {
            if changed > self.latest {
                is_named = true;
                is_system_named |= path.starts_with(LAYER);
                note(path);
            }
        });
        if now.system_folders != self.system_folders && !is_system_named {
            note(format!("{LAYER}/").as_ref());
        } else if !is_named && (now != self || now.was_mapped) {
            note(WORKSPACE.as_ref());
        }
        unsaved
    }
}

/// A write through a shared mapping updates no timestamp.
fn is_mapped_for_writing() -> bool {
    let processes = fs::read_dir("/proc").into_iter().flatten().flatten();
    let mut maps = processes.filter_map(|process| fs::read(process.path().join("maps")).ok());
    maps.any(|maps| {
        String::from_utf8_lossy(&maps)
            .lines()
            .filter(|line| line.contains(" rw-s "))
            .filter_map(|line| Some(line.split_once(" /")?.1))
            .any(|path| !NEVER_SAVED.iter().any(|start| path.starts_with(start)))
    })
}
