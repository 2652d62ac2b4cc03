//! The outputs that a receipt cannot name one by one: links, names that are reserved or not UTF-8,
//! and all of them if there are too many.

use std::io::{self, Write};
use std::path::Path;

use sealroom_receipt::Listing;
use sealroom_util::Printable;

use super::Job;
use crate::workload::files::OUTPUTS;

impl Job {
    /// Writes a tar archive of all the outputs but those that are `named`.
    pub(super) fn archive(&self, named: &Listing, out: impl Write) -> io::Result<()> {
        let mut archive = tar::Builder::new(out);
        archive.follow_symlinks(false);
        for entry in walkdir::WalkDir::new(OUTPUTS).min_depth(1) {
            let entry = entry?;
            let name = entry.path().strip_prefix(OUTPUTS).map_err(io::Error::other)?;
            let kind = entry.file_type();
            if !(kind.is_file() || kind.is_dir() || kind.is_symlink()) {
                self.log_note(format_args!(
                    "{} is left out: it is a pipe or a socket",
                    Printable(&name.to_string_lossy())
                ));
            } else if !is_among(name, named) {
                archive.append_path_with_name(entry.path(), name)?;
            }
        }
        archive.finish()
    }
}

fn is_among(name: &Path, named: &Listing) -> bool {
    name.to_str().is_some_and(|name| named.files.contains_key(name))
}
