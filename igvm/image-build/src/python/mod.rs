//! Python requirements. Only wheels are taken, so no package's code runs on the build machine.

mod interpreter;
mod pip;
mod wheel;

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use self::interpreter::{Interpreter, Target};
use self::wheel::Installer;
pub(crate) use self::wheel::Wheel;
use crate::base::Base;
use crate::cache::Store;
use crate::error::{BuildError, WithPath};
use crate::manifest::{Manifest, Requirement};
use crate::tree::Tree;
use crate::{Progress, debian};

/// The source code that determines the installed files, for their cache key.
pub(crate) const RECIPE: [&str; 3] =
    [include_str!("mod.rs"), include_str!("interpreter.rs"), include_str!("wheel.rs")];

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Wanted {
    requirements: BTreeSet<Requirement>,
    target: Target,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Pins {
    pub(crate) wanted: Wanted,
    pub(crate) wheels: Vec<Wheel>,
}

impl Wanted {
    /// `None` if the manifest has no requirements.
    pub(crate) fn of(manifest: &Manifest, base: &Base) -> Result<Option<Self>, BuildError> {
        if manifest.requirements.is_empty() {
            return Ok(None);
        }
        let target = Interpreter::of(base)?.target;
        Ok(Some(Self { requirements: manifest.requirements.clone(), target }))
    }
}

impl Pins {
    /// Chooses the newest wheels that meet the requirements.
    pub(crate) fn newest(store: &Store<'_>, wanted: Wanted) -> Result<Self, BuildError> {
        store.report(Progress::ResolvingPython);
        Ok(Self { wheels: pip::resolve(&wanted)?, wanted })
    }

    /// A tree with the wheels' files alone, to lay over `base`.
    pub(crate) fn install(&self, store: &Store<'_>, base: &Base) -> Result<Tree, BuildError> {
        let entry = store.entry("sites", &(RECIPE, base.id(), &self.wheels), |entry| {
            let interpreter = Interpreter::of(base)?;
            let tree = Tree::create(entry.join("tree")).with_path(entry)?;
            let fetch = |wheel| pip::fetch(store, wheel, &self.wanted.target);
            let files = self.wheels.iter().map(fetch).collect::<Result<Vec<_>, _>>()?;
            store.report(Progress::InstallingWheels { wheels: files.len() });
            let mut installer = Installer::new(&tree, &interpreter);
            for file in &files {
                installer.install(file).with_path(file)?;
            }
            if base.is_debian {
                debian::compile_beneath(&tree, "/usr/local/lib", &base.tree)?;
            }
            Ok(())
        })?;
        Ok(Tree::open(entry.join("tree")))
    }
}
