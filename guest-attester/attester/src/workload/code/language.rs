//! The interpreter of each language, and how it starts.

use std::path::Path;
use std::sync::Mutex;
use std::{fs, io};

use sealroom_proto::v1::Language;

use crate::lock;

/// The workload sees no folder that is added to `/run` itself after its first command.
const FOLDER: &str = "/run/python/_cells";

macro_rules! sources {
    ($($path:literal),*) => { [$(($path, include_str!(concat!("interpreters/", $path)))),*] };
}

const SOURCES: [(&str, &str); 11] = sources![
    "cells.bash",
    "cells.js",
    "sealroom_cells/__init__.py",
    "sealroom_cells/channel.py",
    "sealroom_cells/figures.py",
    "sealroom_cells/ipython.py",
    "sealroom_cells/plain.py",
    "sealroom_cells/preload.py",
    "sealroom_cells/results.py",
    "sealroom_cells/running.py",
    "sealroom_cells/tables.py"
];

/// The program, and its option that takes code.
pub(in crate::workload) fn program(language: Language) -> [&'static str; 2] {
    match language {
        Language::Python => ["python3", "-c"],
        Language::Javascript => ["node", "-e"],
        Language::Bash => ["bash", "-c"],
    }
}

/// Starts an interpreter whose standard input is the socket of [`super::frames`].
pub(super) fn command_line(language: Language) -> io::Result<Vec<Vec<u8>>> {
    publish()?;
    let [program, option] = program(language);
    let line: &[&str] = match language {
        Language::Python => &[
            program,
            option,
            &format!(
                "import sys; sys.path.insert(0, '{FOLDER}'); import sealroom_cells as it; it.serve()"
            ),
        ],
        // Node cannot move a descriptor, and its parser is one of its internal modules.
        Language::Javascript => &[
            "/bin/sh",
            "-c",
            r#"exec "$0" "$@" 3<&0 </dev/null"#,
            program,
            "--expose-internals",
            option,
            &format!("require('{FOLDER}/cells.js')((name, options) => import(name, options))"),
        ],
        // With a socket as its input, bash would run `~/.bashrc`, which no rule or approver has seen.
        Language::Bash => {
            &[program, "--norc", option, &format!("source {FOLDER}/cells.bash"), program]
        }
    };
    Ok(line.iter().map(|argument| argument.as_bytes().to_vec()).collect())
}

/// Writes the interpreters' sources where the workload can read them, at the first use.
fn publish() -> io::Result<()> {
    static IS_PUBLISHED: Mutex<bool> = Mutex::new(false);
    let mut is_published = lock(&IS_PUBLISHED);
    if !*is_published {
        let folder = Path::new(FOLDER);
        fs::create_dir_all(folder.join("sealroom_cells"))?;
        SOURCES.iter().try_for_each(|(name, text)| fs::write(folder.join(name), text))?;
        *is_published = true;
    }
    Ok(())
}
