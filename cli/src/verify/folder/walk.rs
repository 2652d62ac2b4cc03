//! Walks a tree of folders without holding all of it.

use std::fs::{self, DirEntry};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::EntryResult;
use super::neighbours::Neighbours;

const MAX_DEPTH: usize = 32;
/// A folder's entries are sorted in batches of this many.
const BATCH_LEN: usize = 1000;

pub(super) struct Entry {
    pub(super) path: PathBuf,
    pub(super) step: Step,
}

pub(super) enum Step {
    Read(Arc<Neighbours>),
    Done(EntryResult),
}

/// Hands each entry to `take`, until that returns false.
pub(super) fn walk(folder: &Path, take: &mut impl FnMut(Entry) -> bool) {
    descend(folder, 0, take);
}

fn descend(folder: &Path, depth: usize, take: &mut impl FnMut(Entry) -> bool) -> bool {
    list(folder, depth, take).unwrap_or_else(|error| {
        let step = Step::Done(EntryResult::Unreadable(format!("{error:#}")));
        take(Entry { path: folder.to_owned(), step })
    })
}

fn list(folder: &Path, depth: usize, take: &mut impl FnMut(Entry) -> bool) -> anyhow::Result<bool> {
    anyhow::ensure!(depth <= MAX_DEPTH, "lies deeper than the limit of {MAX_DEPTH} folders");
    let neighbours = Arc::new(Neighbours::index(folder)?);
    let mut entries = fs::read_dir(folder)?;
    loop {
        let mut batch = entries.by_ref().take(BATCH_LEN).collect::<io::Result<Vec<DirEntry>>>()?;
        if batch.is_empty() {
            return Ok(true);
        }
        batch.sort_by_cached_key(DirEntry::file_name);
        for entry in batch {
            let path = entry.path();
            let goes_on = if entry.file_type()?.is_dir() {
                descend(&path, depth + 1, take)
            } else {
                take(Entry { step: step(&path, &neighbours), path })
            };
            if !goes_on {
                return Ok(false);
            }
        }
    }
}

/// A link to a folder could lead in a circle, and opening a pipe could wait for ever.
fn step(path: &Path, neighbours: &Arc<Neighbours>) -> Step {
    Step::Done(match fs::metadata(path) {
        Ok(target) if target.is_file() => return Step::Read(neighbours.clone()),
        Ok(target) if target.is_dir() => {
            EntryResult::Ignored("a link to a folder is not followed".into())
        }
        Ok(_) => EntryResult::Ignored("not a regular file".into()),
        Err(error) => EntryResult::Unreadable(error.to_string()),
    })
}
