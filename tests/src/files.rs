//! Searching folders that running daemons use: a temporary file, or a VM's folder, can go at any time.

use std::fs::{self, ReadDir};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

/// Every regular file below `folder`, which must exist. Links are not followed.
pub fn files_under(folder: &Path) -> Vec<PathBuf> {
    files_among(fs::read_dir(folder).unwrap())
}

fn files_among(entries: ReadDir) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in entries.filter_map(unless_gone) {
        match unless_gone(entry.file_type()) {
            Some(kind) if kind.is_dir() => {
                files.extend(
                    unless_gone(fs::read_dir(entry.path())).into_iter().flat_map(files_among),
                );
            }
            Some(kind) if kind.is_file() => files.push(entry.path()),
            _ => {}
        }
    }
    files
}

/// Whether a file that [`files_under`] found contains `text`. False if it has since been removed.
pub fn holds(file: &Path, text: &str) -> bool {
    unless_gone(fs::read(file))
        .is_some_and(|bytes| memchr::memmem::find(&bytes, text.as_bytes()).is_some())
}

fn unless_gone<T>(result: io::Result<T>) -> Option<T> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        result => Some(result.unwrap()),
    }
}
