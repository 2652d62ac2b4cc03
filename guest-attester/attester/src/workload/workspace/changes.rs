//! Whether `/workspace` has changed, detected from metadata alone. The untrusted host controls the clock, so this only decides
//! when to save. What is saved is decided by content.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use sealroom_guest_boot::WORKSPACE;
use sealroom_proto::v1::Unsaved;

const MAX_NAMED: usize = 10;

type Time = (i64, i64);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Snapshot {
    /// A hash of each entry's inode, size and time of change, independent of their order.
    digest: u64,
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
        for entry in walkdir::WalkDir::new(WORKSPACE).same_file_system(true).into_iter().flatten() {
            let Ok(metadata) = entry.metadata() else { continue };
            let changed = (metadata.ctime(), metadata.ctime_nsec());
            let mut hasher = DefaultHasher::new();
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
            let name = path.strip_prefix(WORKSPACE).unwrap_or(path).to_string_lossy();
            unsaved.count += 1;
            if unsaved.paths.len() < MAX_NAMED {
                unsaved.paths.push(if name.is_empty() {
                    ".".to_owned()
                } else {
                    format!("{name:.256}")
                });
            }
        };
        let mut is_named = false;
        let now = Self::visiting(|path, changed| {
            if changed > self.latest {
                is_named = true;
                note(path);
            }
        });
        if !is_named && (now != self || now.was_mapped) {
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
            .any(|line| line.contains(" rw-s ") && line.contains(WORKSPACE))
    })
}
